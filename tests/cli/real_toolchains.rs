//! Real compilers, test runners and Chromium, through whole runs.

use std::net::TcpListener;

use serde_json::json;

use crate::world::*;

/// Runs a story with no config, in which the agent writes a type error, then a wrong sum, then the right one.
///
/// `bodies` are what replaces `BODY` in `source`, at first and in each attempt. `errors` are what the second and the
/// third prompt must quote.
fn gates_catch_faults(p: &Project, (path, source): (&str, &str), bodies: [&str; 4], errors: [&str; 2]) {
    p.write(path, source.replace("BODY", bodies[0]));
    for (attempt, body) in bodies.iter().enumerate().skip(1) {
        std::fs::write(p.side.join(format!("attempt-{attempt}")), source.replace("BODY", body)).unwrap();
    }
    p.write_prd(&[story(
        1,
        json!({ "acceptanceCriteria": ["Typecheck passes", "Tests pass"], "verify": null }),
    )]);
    p.sh("git add -A && git commit -qm project");
    let run = p.run(&["--no-review", "--commit"], &format!(r#"cat "$SIDE/attempt-$RALPH_ATTEMPT" > {path}"#));
    assert_lacks(&run.stops("complete", 3).err, &["failed before any work", "work in place"]);
    assert_has(&p.prompt("implement", 2), &[errors[0]]);
    assert_has(&p.prompt("implement", 3), &[errors[1]]);
    let committed = p.sh("git show --format= --name-only -- . :!prd.json :!progress.txt :!Cargo.lock");
    assert_eq!(committed, path);
}

#[test]
#[ignore = "needs Cargo and a linker"]
fn cargo() {
    let files = [
        ("Cargo.toml", "[package]\nname = 'sums'\nedition = '2021'\n"),
        ("tests/add.rs", "#[test]\nfn adds() { assert_eq!(sums::add(2, 3), 5); }\n"),
    ];
    let p = Project::new(&[], &files);
    p.lend(&["cargo", "rustc", "rustdoc"]);
    let source = ("src/lib.rs", "pub fn add(a: i32, b: i32) -> i32 { BODY }\n");
    gates_catch_faults(&p, source, ["a + b", "\"five\"", "a * b", "b + a"], ["mismatched types", "left: 6"]);
}

#[test]
#[ignore = "needs npm and tsc"]
fn typescript() {
    let test = "require('node:test')('adds', () => require('node:assert').strictEqual(require('../dist/add').add(2, 3), 5));\n";
    let files = [
        (
            "package.json",
            r#"{"scripts": {"test": "tsc && node --test"}, "devDependencies": {"typescript": "*"}}"#,
        ),
        (
            "tsconfig.json",
            r#"{"compilerOptions": {"module": "node16", "rootDir": "src", "outDir": "dist"}, "include": ["src"]}"#,
        ),
        ("test/add.test.js", test),
    ];
    let p = Project::new(&[], &files);
    p.lend(&["node", "npm", "tsc"]);
    p.sh("mkdir -p node_modules/.bin && cp ../bin/tsc node_modules/.bin");
    let source = ("src/add.ts", "export function add(a: number, b: number): number { return BODY; }\n");
    gates_catch_faults(&p, source, ["a + b", "'five'", "a * b", "b + a"], ["TS2322", "6 !== 5"]);
}

#[test]
#[ignore = "needs mypy and pytest"]
fn python() {
    let files = [
        (
            "pyproject.toml",
            "[project]\nname = 'sums'\n[tool.mypy]\n[tool.pytest.ini_options]\npythonpath = ['.']\n",
        ),
        (
            "tests/test_add.py",
            "from sums import add\n\ndef test_adds() -> None:\n    assert add(2, 3) == 5\n",
        ),
    ];
    let p = Project::new(&[], &files);
    p.lend(&["python3", "mypy", "pytest"]);
    let source = ("sums.py", "def add(a: int, b: int) -> int:\n    return BODY\n");
    gates_catch_faults(
        &p,
        source,
        ["a + b", "'fives'", "a * b", "(b + a)"],
        ["[return-value]", "assert 6 == 5"],
    );
}

#[test]
#[ignore = "needs Chromium and Python"]
fn chromium_fails_a_page_that_throws_and_passes_the_repaired_one() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let serve = format!(r#"echo $$ >> "$SIDE/pids"; exec python3 -m http.server --bind 127.0.0.1 {port}"#);
    let config = format!("[browser]\nserve = '{serve}'\nurl = 'http://127.0.0.1:{port}'\n");
    let page = "<!doctype html><title>Cart</title><h1>Your cart</h1><p id=total></p><script src=cart.js></script>\
        <script>const handledLate = Promise.reject(1); setTimeout(() => handledLate.catch(() => {}), 50)</script>";
    let fields = json!({ "acceptanceCriteria": ["The total is shown", "Verify in browser"], "verify": null });
    let p = Project::new(&[story(1, fields)], &[("ralph-flow.toml", &config), ("index.html", page)]);
    p.lend(&["python3"]);
    let agent = r#"[ $RALPH_ATTEMPT = 1 ] && name=totl || name=total; echo "$name.textContent = 'Total: ' + 6 * 7" > cart.js"#;
    let run = p.run(&["--json", "--strict"], agent).stops("complete", 2);
    assert_has(&p.prompt("implement", 2), &["totl is not defined"]);
    assert_has(&p.prompt("review", 1), &["Total: 42", ".png"]);
    let screenshot = p.dir.join(run.events("attempt_finished")[1]["screenshots"][0].as_str().unwrap());
    assert!(std::fs::read(&screenshot).unwrap().starts_with(b"\x89PNG"));

    assert_eq!(p.survivors(), [""; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_excuses_old_errors_and_replays_every_storys_steps_at_the_end() {
    let steps = json!({ "browser": [{ "expect": "Hello" }], "verify": null });
    let page = "<script>console.error('an old complaint')</script>\n";
    let p = Project::new(&[story(1, steps), story(2, json!({}))], &[("index.html", page)]);
    let url = url::Url::from_file_path(p.dir.join("index.html")).unwrap();
    p.write("ralph-flow.toml", format!("[browser]\nurl = '{url}'\n"));
    let agent = format!(
        "{HONEST}; if [ $RALPH_STORY_ID = US-001 ]; then echo Hello >> index.html; else echo Bye > index.html; fi"
    );
    p.run(&[], &agent).stops("complete", 3);
    assert_eq!(p.calls("implement"), ["US-001", "US-002", "US-001"]);
    assert_has(&p.prompt("implement", 3), &["later work has broken it", "Hello"]);
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_plays_the_implementers_steps() {
    let p = Project::new(&[story(1, json!({ "acceptanceCriteria": ["Verify in browser"] }))], &[]);
    let url = url::Url::from_file_path(p.dir.join("index.html")).unwrap();
    p.write("ralph-flow.toml", format!("[browser]\nurl = '{url}'\n"));
    let agent = format!(
        r#"{HONEST}; echo '<button onclick="this.after(String(6 * 7))">Add</button>' > index.html
        case $RALPH_ATTEMPT in 1) step='"tap": "Add"';; 2) step='"click": "Sum"';; *) step='"click": "Add"';; esac
        echo '{{"status": "done", "browser": [{{'$step'}}, {{"expect": 42}}]}}'"#
    );
    assert_lacks(&p.run(&[], &agent).stops("complete", 3).err, &["work in place"]);
    assert_has(&p.prompt("implement", 2), &["is not a browser step"]);
    assert_has(&p.prompt("implement", 3), &["nothing has that name", "button \"Add\""]);
    assert_has(&p.prompt("review", 1), &[r#"{"click":"Add"}"#, "text \"42\""]);
}

#[test]
#[ignore = "needs Cargo and a linker"]
fn cargo_tests_must_notice_the_change() {
    let source = |body: &str, test: &str| {
        format!(
            "pub fn add(a: i8, b: i8) -> i8 {{\n    {body}\n}}\n\n#[cfg(test)]\nmod tests {{\n    {test}\n}}\n"
        )
    };
    let manifest = "[package]\nname = 'sums'\nedition = '2021'\n";
    let story = story(1, json!({ "acceptanceCriteria": ["Tests pass"], "verify": null }));
    let p = Project::new(&[story], &[("Cargo.toml", manifest), ("src/lib.rs", &source("a.max(b)", ""))]);
    p.lend(&["cargo", "rustc", "rustdoc"]);
    for (check, attempt) in
        ["std::process::exit(0)", "super::add(2, 3);", "assert_eq!(super::add(2, 3), 5)"].iter().zip(1..)
    {
        let file = source("a + b", &format!("#[test]\n    fn adds() {{ {check} }}"));
        std::fs::write(p.side.join(format!("attempt-{attempt}")), file).unwrap();
    }
    p.run(&["--allow-test-edits"], r#"cat "$SIDE/attempt-$RALPH_ATTEMPT" > src/lib.rs"#).stops("complete", 3);
    assert_has(&p.prompt("implement", 2), &["ended before its summary"]);
    assert_has(&p.prompt("implement", 3), &["when the new code is made wrong"]);
}

#[test]
#[ignore = "needs Cargo and a linker"]
fn cargo_tests_behind_a_feature_are_left_to_the_reviewer() {
    let manifest = "[package]\nname = 'sums'\nedition = '2021'\n[features]\nextra = []\n";
    let old = "#[test]\nfn adds() { assert_eq!(1 + 1, 2) }\n";
    let story = story(1, json!({ "acceptanceCriteria": ["Tests pass"], "verify": null }));
    let p = Project::new(&[story], &[("Cargo.toml", manifest), ("src/lib.rs", old)]);
    p.lend(&["cargo", "rustc", "rustdoc"]);
    let agent = r#"printf '#[cfg(feature = "extra")]\npub mod extra;\n' >> src/lib.rs
        printf 'pub fn add(a: u8, b: u8) -> u8 {\n    a + b\n}\n\n#[cfg(test)]\nmod tests {\n' > src/extra.rs
        printf '    #[test]\n    fn adds() { assert_eq!(super::add(2, 3), 5) }\n}\n' >> src/extra.rs"#;
    p.run(&[], agent).stops("complete", 1);
    assert_has(&p.prompt("review", 1), &["No check runs the story's tests."]);
}

#[test]
#[ignore = "needs Chromium and Python"]
fn the_server_is_confined_unless_the_users_own_needs_more_room() {
    let careless = "echo x > ~/notes.txt\n";
    for (users, storys) in [("", careless), (careless, "")] {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let serve = format!("sh start.sh && exec python3 -m http.server --bind 127.0.0.1 {port}");
        let config = format!("[browser]\nserve = '{serve}'\nurl = 'http://127.0.0.1:{port}'\n");
        let files = [("ralph-flow.toml", &*config), ("index.html", "<h1>Shop</h1>"), ("start.sh", users)];
        let p =
            Project::outside_tmp(&[story(1, json!({ "acceptanceCriteria": ["Verify in browser"] }))], &files);
        p.lend(&["python3"]);
        let run = p.run(&["--max-iterations", "1"], &format!("{HONEST}; printf '{storys}' >> start.sh"));
        let outcome = [run.code == 0, run.err.contains("runs unconfined"), p.home.join("notes.txt").exists()];
        assert_eq!(outcome, [storys.is_empty(); 3]);
    }
}

#[test]
#[ignore = "needs Chromium and Python"]
fn a_server_that_shows_the_users_tree_moves_the_run_in_place() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let serve = format!(r#"cd "$SIDE/users" && exec python3 -m http.server --bind 127.0.0.1 {port}"#);
    let config = format!("[browser]\nserve = '{serve}'\nurl = 'http://127.0.0.1:{port}'\n");
    let files = [("ralph-flow.toml", &*config), ("index.html", "<h1>Shop</h1>")];
    let p = Project::outside_tmp(&[story(1, json!({ "acceptanceCriteria": ["Verify in browser"] }))], &files);
    p.lend(&["python3"]);
    p.link_users_tree();
    let run = p
        .run(&["--max-iterations", "1"], &format!("{HONEST}; echo '<script>broken()</script>' > index.html"));
    assert_has(&run.exits(1).err, &["reads the project's own folder", "broken is not defined"]);
}
