//! The browser check with no config. These tests need Chromium, and most need Node.

use serde_json::json;

use crate::world::*;

/// A web server that notes each post in a file that git ignores. [`site`] fills in `ADDRESS` and `ANNOUNCE`.
const SERVER: &str = r#"const fs = require('fs');
require('http').createServer((request, response) => {
  if (request.method == 'POST') fs.appendFileSync('data', 'Example ');
  response.setHeader('content-type', 'text/html');
  response.end((fs.existsSync('data') ? fs.readFileSync('data') : 'No bookmarks') + fs.readFileSync('page.html'));
}).listen(ADDRESS, function () { ANNOUNCE });"#;
const ANNOUNCE: &str = "console.log(`Local: http://localhost:${this.address().port}/`)";
const FORM: &str = "echo '<form method=post><button>Add</button></form>' > page.html";

fn site(count: usize, address: &str, announce: &str) -> Project {
    let steps = json!([{ "expect": "No bookmarks" }, { "click": "Add" }, { "expect": "Example" }]);
    let stories: Vec<_> = (1..=count).map(|number| story(number, json!({ "browser": steps }))).collect();
    let server = SERVER.replace("ADDRESS", address).replace("ANNOUNCE", announce);
    let manifest = r#"{"scripts": {"dev": "node server.js"}}"#;
    let files =
        [("package.json", manifest), ("server.js", &server), ("page.html", ""), (".gitignore", "data")];
    let p = Project::new(&stories, &files);
    p.lend(&["node", "npm"]);
    p
}

#[test]
#[ignore = "needs Chromium and Node"]
fn the_dev_script_serves_each_job_from_the_same_data() {
    let free = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    for (address, announce) in [("0", ANNOUNCE), ("process.env.PORT", ""), (&free, ANNOUNCE)] {
        let p = site(2, address, announce);
        p.run(&["--jobs=2"], &format!("{HONEST}; {FORM}")).stops("complete", 2);
        assert_has(&p.prompt("implement", 1), &["run `npm run dev`"]);
        assert!(!p.has("data"));
    }
}

#[test]
#[ignore = "needs Chromium and Node"]
fn the_users_own_server_is_never_taken_for_the_storys() {
    let users = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = users.local_addr().unwrap().port();
    let p = site(1, &format!("(console.log('http://localhost:{port}'), {port})"), "");
    let run = p.run(&[], &format!("{HONEST}; {FORM}")).stops("blocked", 1);
    assert_has(&run.err, &["does not work on the old source either"]);
    users.set_nonblocking(true).unwrap();
    assert!(users.accept().is_err());
}

#[test]
#[ignore = "needs Chromium and Node"]
fn a_story_that_breaks_the_server_is_told_so() {
    let p = site(1, "0", ANNOUNCE);
    p.run(&["--max-attempts=2"], &format!("{HONEST}; {FORM}; echo 'boom()' >> server.js")).exits(1);
    assert_has(&p.prompt("implement", 2), &["boom is not defined"]);
}

#[test]
#[ignore = "needs Chromium and Node"]
fn a_later_story_cannot_take_the_site_away() {
    let p = site(1, "0", ANNOUNCE);
    p.run(&["--commit"], &format!("{HONEST}; {FORM}")).stops("complete", 1);
    p.run(&["add", "Tidy", "--yes"], &drafting(&["Tidy"], json!({}))).exits(0);
    let run = p.run(&["--commit", "--max-attempts=1"], "echo {} > package.json").exits(1);
    assert_has(&run.err, &["US-001 reopened", "no dev script"]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_page_that_a_story_creates_is_opened_as_a_file() {
    let p = Project::new(&[story(1, json!({ "browser": [{ "expect": "From a module" }] }))], &[]);
    let page = r#"echo '<body><script type=module src=/main.js></script>' > index.html
        echo 'document.body.append("From a module")' > main.js"#;
    p.run(&[], &format!("{HONEST}; {page}")).stops("complete", 1);
}
