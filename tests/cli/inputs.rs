//! PRDs, settings and templates as people write and save them.

use serde_json::{Value, json};

use crate::world::*;

const CONFIG: &str = "ralph-flow.toml";

/// The text as editors may save it: with CRLF, with a byte order mark too, and as UTF-16 in each byte order.
fn saved_forms(text: &str) -> [Vec<u8>; 4] {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.replace('\n', "\r\n").into(),
        marked.clone().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ]
}

#[test]
fn every_file_is_read_and_written_back_in_the_form_it_was_saved() {
    let prd = |done| {
        format!("// café\n{{\"stories\": [{{\"id\": \"US-001\", \"title\": \"é\", \"done\": {done},}},]}}\n")
    };
    let texts = [
        &prd(false),
        &prd(true),
        "no_review = true\nchecks = ['''\ntrue\ntest -f US-001.txt''']\n",
        "## Codebase Patterns\n- naïve\n",
    ];
    let [open, done, config, progress] = texts.map(saved_forms);
    for form in 0..open.len() {
        let p = Project::new(&[], &[]);
        for (name, forms) in [("prd.json", &open), (CONFIG, &config), ("progress.txt", &progress)] {
            p.write(name, &forms[form]);
        }
        p.run(&[], HONEST).stops("complete", 1);
        assert_has(&p.prompt("implement", 1), &["naïve"]);
        let bytes = |name| std::fs::read(p.dir.join(name)).unwrap();
        assert_eq!(bytes("prd.json"), done[form]);
        assert!(bytes("progress.txt").starts_with(&progress[form]));
        let ending = &saved_forms("\n---\n")[form][4..];
        assert!(bytes("progress.txt").ends_with(ending), "form {form}");
    }
}

#[test]
fn each_dialect_is_marked_in_its_own_way() {
    let cases = [
        (r#"[{"title": "A", "passes": false}]"#, r#"[{"title": "A", "passes": true}]"#),
        (
            r#"{"tasks": [{"id": 1, "name": "A", "status": "pending"}, {"id": 2, "name": "B", "status": "completed"}]}"#,
            r#""A", "status": "completed""#,
        ),
        (r#"{"features": [{"description": "A", "passes": "false"}]}"#, r#""passes": "true""#),
        (r#"{"userStories": [{"id": "A", "title": "A"}]}"#, r#""passes": true"#),
    ];
    for (before, after) in cases {
        let p = Project::new(&[], &[("prd.json", before)]);
        p.run(&[], "touch work").stops("complete", 1);
        assert_has(&p.read("prd.json"), &[after]);
        p.cli(&[]).stops("complete", 0);
    }
}

#[test]
fn all_faults_of_a_prd_are_shown_with_their_lines_before_any_agent_call() {
    let prd = r#"{"userStories": [
{"id": "A", "title": "a", "blockedBy": ["B"]},
{"id": "B", "title": "b", "blockedBy": ["A"]},
{"id": "C", "title": "c", "blockedBy": ["Z"]},
{"id": "C", "title": "d", "priority": []},
{"id": "E", "title": "e", "type": "HILT"},
{"id": "F", "title": "f", "blockdBy": ["A"]}
]}"#;
    let p = Project::new(&[], &[("prd.json", prd)]);
    for run in [p.run(&[], HONEST), p.cli(&["validate"]), p.cli(&["--dry-run"]), p.cli(&["status"])] {
        let places =
            ["prd.json:4:", "prd.json:5:", "prd.json:6:", "prd.json:7:", "cycle", "HITL", "blockedBy"];
        assert_has(&run.exits(2).err, &places);
    }
    assert_eq!(p.trace("calls") + &p.sh("git status --porcelain"), "");
}

#[test]
fn a_file_that_is_not_a_prd_is_refused_by_name() {
    for content in ["", "null", "{}", "# A title", "{\"userStories\": [", "{\"userStories\": 7}", "\0\0\x01"]
    {
        let p = Project::empty();
        p.write("prd.json", content);
        assert_has(&p.run(&[], HONEST).exits(2).err, &["prd.json"]);
    }
    assert_has(&Project::empty().cli(&[]).exits(2).err, &["prd.json", "init"]);
}

#[test]
fn bad_flags_are_exit_2() {
    let p = Project::new(&stories(1), &[]);
    let flags = [
        "--timeout=soon",
        "--timeout=-1",
        "--stall=0",
        "--max-attempts=0",
        "--max-iterations=0",
        "--jobs=0",
        "--sandbox=open",
        "--on-fail=panic",
        "--max-cost=NaN",
        "--protect=[",
        "--project=nowhere",
        "--check=",
        "--progress=prd.json",
        "--progress=.",
    ];
    for flag in flags {
        assert_eq!(p.run(&[flag], HONEST).code, 2, "{flag}");
    }
    assert_eq!(p.trace("calls"), "");
}

#[test]
fn huge_limits_are_no_limits() {
    let p = Project::new(&stories(1), &[]);
    let flags = ["timeout", "agent-timeout", "idle-timeout", "check-timeout"]
        .map(|name| format!("--{name}={}", i64::MAX));
    p.run(&flags.each_ref().map(String::as_str), HONEST).stops("complete", 1);
}

#[test]
fn flags_override_the_config_file() {
    let config = "agent = 'claude'\nmax_iterations = 1\nstall = 2\ntimeout = '1h'\n";
    let p = Project::new(&stories(1), &[(CONFIG, config)]);
    assert_has(&p.cli(&[]).exits(3).err, &["claude"]);
    p.run(&[], ":").stops("max_iterations", 1);
    p.run(&["--max-iterations", "9"], ":").stops("convergence", 2);
}

#[test]
fn a_fault_in_the_config_has_a_place_and_a_fix() {
    let cases = [
        ("\nmax_iteratons = 3", "2:1", "max_iterations"),
        ("timeout = 30m", "1:", "quotes"),
        ("\n\nstall = 'often'", "3:", "--stall"),
        ("[gates]\nlint = 'a'\ntets = 'b'", "3:1", "`test`"),
        ("[browser]\nurl = 'http://localhost'\nsevre = 'x'", "3:1", "serve"),
    ];
    for (config, place, fix) in cases {
        let p = Project::new(&stories(1), &[(CONFIG, config)]);
        assert_has(&p.run(&[], HONEST).exits(2).err, &[&format!("{CONFIG}:{place}"), fix]);
    }
}

#[test]
fn a_dot_env_file_is_never_loaded() {
    let p = Project::new(
        &[story(1, json!({ "verify": "test -z \"$FROM_FILE\"" }))],
        &[(".env", "FROM_FILE=1\n")],
    );
    p.run(&[], "echo \"[$FROM_FILE]\" > seen").exits(0);
    assert_eq!(p.read("seen"), "[]\n");
}

#[test]
fn a_project_may_override_a_prompt_and_the_commit_message() {
    let files = [
        (".ralph-flow/prompts/implement.md", "Do {{ story.id }}: {{ story.title }}"),
        (CONFIG, "commit_message = '{{ project }}({{ id }}): {{ title }}'"),
    ];
    let p = Project::new(&[story(1, json!({ "title": "{{ 1 + 1 }} $(id) `id`" }))], &files);
    p.run(&["--commit"], HONEST).exits(0);
    assert_eq!(p.prompt("implement", 1), "Do US-001: {{ 1 + 1 }} $(id) `id`");
    assert_eq!(p.subjects(), ["Demo(US-001): {{ 1 + 1 }} $(id) `id`"]);
}

#[test]
fn a_broken_template_is_refused_before_any_agent_call() {
    let cases = [
        (".ralph-flow/prompts/implement.md", "{% if %}", "implement.md"),
        (".ralph-flow/prompts/implement.md", "{{ stroy.id }}", "implement.md"),
        (".ralph-flow/prompts/review.md", "{{ stroy.id }}", "review.md"),
        (".ralph-flow/prompts/implment.md", "", "implement.md"),
        (CONFIG, "commit_message = '{{ titel }}'", "commit_message"),
        (CONFIG, "commit_message = '{id}'", "write {{ id }}"),
        (CONFIG, "commit_message = ' '", "commit_message"),
    ];
    for (name, text, named) in cases {
        let p = Project::new(&stories(1), &[(name, text)]);
        assert_has(&p.run(&["--commit"], HONEST).exits(2).err, &[named]);
        assert_eq!(p.trace("calls"), "", "{name}");
    }
}

#[test]
fn an_odd_id_is_only_text() {
    let ids = ["../../up", "a b/c..lock", "-rf", "한글", &"x".repeat(300)];
    let stories: Vec<Value> =
        ids.iter().map(|id| story(1, json!({ "id": id, "verify": "test -f work" }))).collect();
    let p = Project::new(&stories, &[]);
    p.run(&["--stall", "1"], "touch draft").stops("convergence", 5);
    for id in ids {
        assert_has(&p.cli(&["shelf", "show", "--", id]).exits(0).out, &["draft"]);
    }
    p.run(&["--commit"], "echo more >> work").stops("complete", 5);
}

#[test]
fn text_that_only_looks_like_a_command_is_never_run() {
    let criteria = [
        "`npm run dev` starts",
        "Run `npm install`",
        "`npm run deploy` succeeds",
        "`npm run <name>` passes",
        "`npm run broken` exits with 1",
        "npm run build passes",
    ];
    let p = Project::new(&[story(1, json!({ "acceptanceCriteria": criteria }))], &[]);
    p.program(&p.bin.join("npm"), r#"echo "$*" >> "$SIDE/npm""#);
    p.run(&[], HONEST).stops("complete", 1);
    assert_eq!(p.sh(r#"sort -u "$SIDE/npm""#), "run build");
}
