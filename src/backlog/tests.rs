//! Tests of reading, marking and guarding a PRD, in its various dialects and encodings.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::base::encoding::Encoding;

const CANONICAL: &str = include_str!("../../fixtures/prds/canonical.json");
const STATUSES: &str = include_str!("../../fixtures/prds/statuses.json");
const BARE_LIST: &str = include_str!("../../fixtures/prds/bare-list.json");
const PHASES: &str = include_str!("../../fixtures/prds/phases.jsonc");
const CHECKLIST: &str =
    "# Plan é\n- [X] old\n- [ ] new\n  - [ ] tested\n```\n- [ ] example\n```\n1. [ ] new\n";

const SAMPLES: &[(Format, &str)] = &[
    (Format::Prd, CANONICAL),
    (Format::Prd, STATUSES),
    (Format::Prd, BARE_LIST),
    (Format::Prd, PHASES),
    (Format::Checklist, CHECKLIST),
];

fn path() -> &'static Path {
    Path::new("prd.json")
}

/// Single quotes stand for double ones, to keep the tables readable.
fn json(text: &str) -> String {
    text.replace('\'', "\"")
}

fn parse(text: &str) -> Result<Backlog> {
    Backlog::parse(&Format::Prd, path(), json(text).as_bytes())
}

fn ready(backlog: &Backlog) -> Vec<&str> {
    backlog.ready().iter().map(|story| &*story.id).collect()
}

#[test]
fn every_dialect_gives_its_order() {
    let cases: &[(&str, &[&str])] = &[
        (CANONICAL, &["US-003"]),
        (STATUSES, &["3", "2"]),
        (BARE_LIST, &["#2", "#3"]),
        (PHASES, &["search", "holds"]),
        ("Here it is:\n```json\n[{'id':'a'}]\n```\nEnjoy", &["a"]),
        ("{'userStories':[],'issues':['x'],'items':[{'id':'a'}]}", &["a"]),
        (
            "[{'id':'a'},{'id':'b','priority':0},{'id':'c','priority':-0},{'id':'d','priority':-1}]",
            &["d", "b", "c", "a"],
        ),
        ("[{'id':'a','priority':'Should'},{'id':'b','priority':'must-have'}]", &["b", "a"]),
        ("[{'id':'a','type':'hitl'},{'id':'b','type':'html'},{'id':'c','deps':'A, b'}]", &["b"]),
        ("[{'title':'a','deps':[2]},{'title':'b','deps':['none']},{'title':'c','deps':['a']}]", &["#2"]),
        ("[{'id':'a','passes':false,'status':'done'},{'id':'b','passes':null,'status':'DONE'}]", &["a"]),
        ("[{'id':'a','completed':'2026-01-01','blockdBy':['the board']}]", &["a"]),
    ];
    for (text, expected) in cases {
        assert_eq!(ready(&parse(text).unwrap()), *expected, "{text}");
    }
}

#[test]
fn commands_and_criteria_are_read_in_any_shape() {
    assert_eq!(parse(STATUSES).unwrap().declared, ["cargo check", "cargo test"]);
    assert_eq!(parse(PHASES).unwrap().stories[2].criteria[0].command.as_deref(), Some("make test-search"));
    let cases: &[(&str, &[&str])] = &[
        ("'one\\ntwo'", &["one\ntwo"]),
        ("'- [ ] one\\n- two'", &["one", "two"]),
        ("['one', '', null, {'description':'two','passes':true}]", &["one", "two"]),
        ("{'fast':['one'],'safe':[{'given':'a','then':'b'}]}", &["one", "given: a; then: b"]),
    ];
    for (criteria, expected) in cases {
        let backlog = parse(&format!("[{{'id':1,'acceptance':{criteria}}}]")).unwrap();
        assert_eq!(backlog.stories[0].criteria.iter().map(|c| &c.text).collect::<Vec<_>>(), *expected);
    }
}

#[test]
fn a_refusal_gives_every_cause_and_its_place() {
    let deep = "[".repeat(100_000);
    let cases: &[(&str, &[&str])] = &[
        ("", &["empty"]),
        ("# Tags", &["not JSON", "convert"]),
        ("[\n{'id': }]", &["prd.json:2:8: invalid JSON"]),
        ("[{'id':1,'passes':True}]", &["true, false or null"]),
        ("[\n<<<<<<< HEAD\n]", &["merge conflict"]),
        (&deep, &["nesting"]),
        ("{'stories':[]}", &["no stories", "empty list"]),
        ("{'plan':{'epics':[{}]}}", &["no stories", "`epics`"]),
        ("[{}, 'b']", &["1:2: this story has no title", "1:6: a story must be an object"]),
        ("[{'id':1,'passes':false,'passes':true}]", &["duplicate key `passes`"]),
        ("[{'id':1,'passes':false,'done':true}]", &["ambiguous", "`passes` and `done`"]),
        ("[{'id':1,'priority':1},{'id':2,'priority':'low'}]", &["ambiguous priority"]),
        (
            "[{'id':1,'passes':[],'priority':'soon','verify':['a',2]}]",
            &["1:19: `passes`", "soon", "1:54: `verify`"],
        ),
        ("[{'id':1},{'id':'1','deps':['US-9']}]", &["duplicate id 1", "`US-9`"]),
        (
            "[{'id':'a','deps':['b']},{'id':'b','deps':['a']},{'id':'c','deps':['c']}]",
            &["a -> b -> a", "c -> c"],
        ),
        (
            "[{'id':1,'blockdBy':[2]},{'id':2,'type':'HILT'},{'id':3,'tpye':'HITL'}]",
            &["`blockedBy`", "HILT", "`type`"],
        ),
    ];
    for (text, causes) in cases {
        let message = parse(text).unwrap_err().to_string();
        assert!(causes.iter().all(|cause| message.contains(cause)), "{causes:?} in {message}");
    }
}

#[test]
fn doubts_are_warnings() {
    let backlog = parse("[{'id':1,'verfy':'make','status':'closed','notes':1,'notes':2}]").unwrap();
    let warnings = backlog.warnings(path()).unwrap();
    assert!(["`verify`", "counts as not done", "duplicate key"].iter().all(|doubt| warnings.contains(doubt)));
    let legacy = Backlog::parse(&Format::Prd, path(), b"[{\"id\":\"caf\xe9\"}]").unwrap();
    assert!(legacy.warnings(path()).unwrap().contains("Windows-1252"));
}

#[test]
fn a_long_chain_needs_no_stack() {
    let stories: String = (0..20_000).map(|n| format!("{{'id':{n},'deps':[{}]}},", n + 1)).collect();
    assert_eq!(ready(&parse(&format!("[{stories}{{'id':20000}}]")).unwrap()), ["20000"]);
}

#[test]
fn strict_adds_the_house_rules() {
    parse(CANONICAL).unwrap().check_strict(path()).unwrap();
    for (from, to, cause) in [
        ("ralph/loans", "main", "`ralph/`"),
        ("US-003", "3", "US-NNN"),
        ("'priority': 3", "'priority': 1", "duplicate priority"),
        (", 'Typecheck passes'", "", "Typecheck passes"),
        ("blockedBy", "deps", "rename it to `blockedBy`"),
        ("'passes': false,", "", "`passes` is missing"),
    ] {
        let backlog = parse(&CANONICAL.replace(&json(from), to)).unwrap();
        assert!(backlog.check_strict(path()).unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn ids_are_found_as_people_type_them() {
    assert_eq!(parse(BARE_LIST).unwrap().find("2").unwrap().id, "#2");
    let backlog = parse(CANONICAL).unwrap();
    assert_eq!(backlog.find("us-002").unwrap().id, "US-002");
    assert!(backlog.find("US-03").unwrap_err().to_string().contains("did you mean US-003?"));
}

#[test]
fn a_marker_is_written_in_the_files_own_form() {
    for (before, after) in [
        ("[{'id':1,'passes' :  false}]", "[{'id':1,'passes' :  true}]"),
        ("[{'id':1,'Done':'No','tested':false}]", "[{'id':1,'Done':'Yes','tested':true}]"),
        ("[{'id':1,'passes':0,'status':'todo'}]", "[{'id':1,'passes':1,'status':'todo'}]"),
        ("[{'id':1,'status':'TODO'}]", "[{'id':1,'status':'DONE'}]"),
        ("[{'id':1,'passes':null}]", "[{'id':1,'passes':true}]"),
        (
            "[{'id':1},{'id':2,'status':'complete'}]",
            "[{'id':1,'status':'complete'},{'id':2,'status':'complete'}]",
        ),
        ("[{\r\n\t'id': 1,\r\n}]", "[{\r\n\t'id': 1,\r\n\t'passes': true,\r\n}]"),
    ] {
        let mut backlog = parse(before).unwrap();
        backlog.mark(&"1".into(), true).unwrap();
        assert_eq!(backlog.document.text, json(after));
    }
}

/// The file's text after the guard, with the ids whose markers were put back, or else why the file was rejected.
fn guarded(before: &str, after: &str) -> Result<(String, Vec<String>), String> {
    match parse(before).unwrap().reconcile(path(), Some(json(after).as_bytes()), Editor::Agent) {
        Reconciled::Unchanged => Ok((json(after), Vec::new())),
        Reconciled::Edited { backlog, unmarked } => Ok((backlog.document.text, unmarked)),
        Reconciled::Rejected(why) => Err(why),
    }
}

#[test]
fn the_guard_undoes_markers_and_keeps_other_edits() {
    let open = "[{'id':1,'passes':false,'n':1}]";
    let todo = "[{'id':1,'status':'todo'}]";
    let cases: &[(&str, &str, &str, &[&str])] = &[
        (open, "[ {'id': 1, 'passes': true, 'n': 1} ]", open, &["1"]),
        (open, "[{'id':1,'n':1}]", open, &["1"]),
        (open, "[{'id':1,'passes':true,'n':2}]", "[{'id':1,'passes':false,'n':2}]", &["1"]),
        (open, "[{'id':1,'n':2}]", "[{'id':1,'n':2,'passes':false}]", &["1"]),
        (todo, "[{'id':1,'status':'done','passes':true}]", todo, &["1"]),
        (todo, "[{'id':1,'status':'in_progress'}]", "[{'id':1,'status':'in_progress'}]", &[]),
        ("[{'id':1}]", "[{'id':1},{'id':2,'done':true}]", "[{'id':1},{'id':2,'done':false}]", &["2"]),
        ("[{'id':1,'done':true}]", "[{'id':1,'done':false}]", "[{'id':1,'done':true}]", &["1"]),
        ("[{'name':'a'}]", "[{'name':'b'},{'name':'a'}]", "[{'name':'b'},{'name':'a'}]", &[]),
    ];
    for (before, after, kept, ids) in cases {
        let (text, unmarked) = guarded(before, after).unwrap();
        assert!(text == json(kept) && unmarked == *ids, "{after} gave {text} {unmarked:?}");
    }
}

#[test]
fn the_guard_rejects_changed_terms() {
    for (before, from, to, why) in [
        (CANONICAL, "oldest", "newest", "the criteria of US-003 changed"),
        (CANONICAL, "npm test", "true", "verify commands of US-003"),
        (CANONICAL, "HITL", "AFK", "type of US-002"),
        (CANONICAL, "['US-001']", "[]", "dependencies of US-003"),
        (CANONICAL, "US-003", "US-004", "US-003 was removed"),
        (CANONICAL, "'notes': ''", "'testCommands': 'true'", "test commands of US-001"),
        (CANONICAL, "]", "", "no longer loads: prd.json:"),
        (STATUSES, "cargo test", "true", "commands for every story"),
        (STATUSES, "Renew a loan", "Do nothing", "title of 2"),
        (PHASES, "make test-search", "true", "criteria of search"),
    ] {
        assert!(guarded(before, &before.replace(&json(from), to)).unwrap_err().contains(why), "{why}");
    }
    assert!(matches!(
        parse(CANONICAL).unwrap().reconcile(path(), None, Editor::Agent),
        Reconciled::Rejected(_)
    ));
}

/// The text with every done marker taken out, by a rule that shares nothing with the code under test.
fn without_markers(text: &str) -> String {
    static MARKER: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
        regex::Regex::new(r#"(?i),\s*"(passes|done|tested|status)": "?[a-z_]+"?|\[[ x]\]"#).unwrap()
    });
    MARKER.replace_all(text, "").into_owned()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn marking_changes_nothing_else_in_any_dialect_or_encoding(
        (format, sample) in prop::sample::select(SAMPLES),
        charset in prop::sample::select(&[Charset::Utf8, Charset::Utf16Le, Charset::Utf16Be, Charset::Windows1252]),
        (byte_order_mark, crlf, fenced) in any::<(bool, bool, bool)>(),
        marks in prop::collection::vec((0..3_usize, any::<bool>()), 1..6),
    ) {
        let text = if fenced && format == Format::Prd { text::fenced(sample, "json") } else { sample.into() };
        let text = text.replace('\n', if crlf { "\r\n" } else { "\n" });
        let encoding = Encoding { charset, byte_order_mark: byte_order_mark && charset != Charset::Windows1252 };
        let original = Backlog::parse(&format, path(), &encoding.encode(&text)).unwrap();
        let mut backlog = original.clone();
        for (from_end, done) in marks {
            let key = &original.stories[original.stories.len() - 1 - from_end].key;
            backlog.mark(key, done).unwrap();
            let reread = Backlog::parse(&format, path(), &backlog.bytes()).unwrap();
            prop_assert_eq!(reread.by_key(key).unwrap().done, done);
            prop_assert_eq!(&reread.stories, &backlog.stories);
        }
        prop_assert_eq!(backlog.bytes(), encoding.encode(&backlog.document.text));
        prop_assert_eq!(without_markers(&backlog.document.text), without_markers(&text));
    }

    #[test]
    fn no_damage_panics_or_gets_a_story_done(
        (format, sample) in prop::sample::select(SAMPLES),
        (at, length) in (any::<prop::sample::Index>(), 0..20_usize),
        insert in prop::sample::select(&["", "한", "\"", "true", "null", "{}", "\"done\": true,", "\n- [x] ", "\n"]),
    ) {
        let original = Backlog::parse(&format, path(), sample.as_bytes()).unwrap();
        let mut damaged = sample.replace("false", "true").into_bytes();
        let start = at.index(damaged.len());
        damaged.splice(start..damaged.len().min(start + length), insert.bytes());
        if let Reconciled::Edited { backlog, .. } = original.reconcile(path(), Some(&damaged), Editor::Agent) {
            let done = |backlog: &Backlog| backlog.stories.iter().filter(|story| story.done).count();
            prop_assert_eq!(done(&backlog), done(&original));
        }
    }
}
