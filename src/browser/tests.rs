//! Tests of the whole browser check. Those that need Chromium and Python are run with `--ignored`.

use std::net::{TcpListener, TcpStream};

use super::*;

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn browser(serve: &str, port: u16) -> Browser {
    Browser { serve: Some(serve.into()), url: format!("http://127.0.0.1:{port}"), ..Browser::default() }
}

#[test]
fn a_check_that_cannot_begin_says_why() {
    let logs = tempfile::tempdir().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for (serve, port, seconds, words) in [
        ("echo no such script >&2; exit 1", free_port(), 30, "must keep running\nno such script"),
        ("sleep 60", free_port(), 0, "never answered"),
        ("true", taken.local_addr().unwrap().port(), 30, "already listens"),
        ("", 0, 30, "did not start"),
    ] {
        let mut browser = Browser { program: Some("false".into()), ..browser(serve, port) };
        browser.serve.take_if(|serve| serve.is_empty());
        let error = browser
            .check(&|command| Ok(Child::shell(command)), &[], logs.path(), Duration::from_secs(seconds))
            .unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
#[ignore = "needs Chromium and Python"]
fn chromium_reports_each_kind_of_fault() {
    let cases = [
        ("<script>console.warn('old'); alert('hi')</script>", ""),
        ("<script>setTimeout(() => null.x, 200)</script>", "Uncaught TypeError"),
        ("<script>Promise.reject(new Error('late'))</script>", "Error: late"),
        ("<script>let 1</script>", "3.html:1"),
        ("<script>console.error('%s is 5%', 'x', {a: 1})</script>", "console error: x is 5% {a: 1}"),
        ("<script>console.error('half \\ud83d')</script>", "console error: half"),
        ("<img src=gone.png>", "gone.png (HTTP 404)"),
        ("<script>location = '0.html'</script>", ""),
    ];
    let project = tempfile::tempdir().unwrap();
    let port = free_port();
    let mut browser = browser(&format!("python3 -m http.server -b 127.0.0.1 {port}"), port);
    let index = "<title>Shop</title><h1>Basket</h1><label><input type=checkbox checked>Gift</label>";
    std::fs::write(project.path().join("index.html"), index).unwrap();
    for (number, (html, _)) in cases.iter().enumerate() {
        browser.pages.push(format!("{number}.html"));
        std::fs::write(project.path().join(format!("{number}.html")), html).unwrap();
    }
    let server = |serve: &str| Ok(Child::shell(serve).dir(project.path()));
    let visits = browser.check(&server, &[], &project.path().join("logs"), Duration::from_secs(120)).unwrap();

    let home = &visits[0];
    assert!(home.errors.is_empty() && home.tree.contains("checkbox \"Gift\" checked"), "{home:?}");
    assert!(std::fs::read(home.screenshot.as_ref().unwrap()).unwrap().starts_with(b"\x89PNG"));
    assert_eq!(visits[1].warnings, ["console warning: old", "a dialog opened: hi"]);
    for (visit, (_, words)) in visits[1..].iter().zip(cases) {
        let errors = &visit.errors;
        assert!(
            errors.len() == usize::from(!words.is_empty()) && errors.concat().contains(words),
            "{visit:?}"
        );
    }
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}

const FORM: &str = r#"<form onsubmit="event.preventDefault(); setTimeout(() => o.innerHTML = `Hi, <b>${n.value}</b> ${s.value} ${d.value}`, 300)">
<label>Name: <input id=n value=old></label><label>Day <input id=d type=date></label>
<select id=s aria-label=Size><option>Small<option value=L>Large</select><button>Save</button></form><p id=o></p>
<button onclick="if (confirm('Sure?')) this.remove()">Delete</button><button disabled>Later</button>
<button onclick="null.x">Break</button><a href="next.html">Next</a><a href="http://127.0.0.1:1/">Away</a>
<div style="position: relative"><button>Under</button><div style="position: absolute; inset: 0"></div></div>
<p hidden>Secret</p><style>@media (min-width: 500px) { #m { display: none } }</style><p id=m>Menu</p>"#;

#[test]
#[ignore = "needs Chromium and Python"]
fn chromium_plays_each_kind_of_step() {
    use serde_json::json;
    let project = tempfile::tempdir().unwrap();
    let port = free_port();
    let browser = browser(&format!("python3 -m http.server -b 127.0.0.1 {port}"), port);
    std::fs::write(project.path().join("index.html"), FORM).unwrap();
    std::fs::write(project.path().join("next.html"), "<h1>Page two</h1>").unwrap();
    let whole = json!([
        {"fill": "Name", "with": "A'd\"a"}, {"select": "Size", "with": "Large"}, {"fill": "Day", "with": "2030-01-02"},
        {"click": "Save"}, {"expect": "Hi, A'd\"a L 2030-01-02"}, {"fill": "Name", "with": ""}, {"press": "b"},
        {"press": "Enter"}, {"expect": "Hi, b L"}, {"click": "Delete"}, {"expect_no": "Delete"}, {"expect_no": "Secret"},
        {"expect_no": "Menu"}, {"viewport": [390, 844]}, {"expect": "Menu"}, {"click": "Next"}, {"expect": "Page two"},
        {"goto": "/"}, {"goto": "#top"}, {"expect": "Delete"},
    ]);
    for (steps, error) in [
        (whole, ""),
        (json!([{"fill": "Name", "with": "Ada"}, {"expect": "Ada"}]), "step 2, {\"expect\":\"Ada\"}, failed"),
        (json!([{"click": "Save"}, {"expect_no": "Hi, old"}]), "the page shows it"),
        (json!([{"click": "Later"}]), "it is disabled"),
        (json!([{"click": "Under"}]), "a <div> covers it"),
        (json!([{"click": "Break"}]), "Uncaught TypeError"),
        (json!([{"click": "Away"}]), "leads off the site"),
        (json!([{"goto": "/gone.html"}]), "HTTP 404"),
    ] {
        let steps: Vec<BrowserStep> = serde_json::from_value(steps).unwrap();
        let server = |serve: &str| Ok(Child::shell(serve).dir(project.path()));
        let visits =
            browser.check(&server, &steps, &project.path().join("logs"), Duration::from_secs(120)).unwrap();
        let errors = visits[1].errors.concat();
        assert!(errors.contains(error) && errors.is_empty() == error.is_empty(), "{:?}", visits[1]);
    }
}
