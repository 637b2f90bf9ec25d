//! What a line of configuration does to a check.

use std::collections::BTreeSet;

use super::lines::{Change, Line, NEARBY, is_comment, words};
use crate::verify::toolchain::matches;

/// Settings that switch checks off, in lower case and without spaces or quotes.
const SWITCHES: &str = "collect_ignore pytest_ignore_collect pytest_collection_modifyitems \
    pytest_runtest_makereport pytest_pyfunc_call pytest_runtest_protocol pytest_runtestloop exitstatus= \
    test=false autotests=false default-members runner= skiptests maven.test.skip <skip>true \
    testfailureignore ignorefailures excludetestsmatching test.enabled=false onlyif{false \
    <istestproject>false passwithnotests testnamepattern ignorebuilderrors ignoreduringbuilds \
    script-shell ignoreunhandlederrors";
/// Settings without which a build runs no test, or lets more through.
pub const ESSENTIALS: &[&str] = &["useJUnitPlatform", "useTestNG", "TreatWarningsAsErrors", "-Werror"];
/// In a file that is all about checks, more words do.
const LOOSENERS: &str = "--deselect --ignore --collect-only --co$ ignore_errors=true nocheck:true \
    strict:false strict=false noimplicitany:false strictnullchecks:false disable :off =off =allow grep: \
    grepinvert dryrun dry-run --tag required-features harness=false";
/// Keys that say where and how code runs, and not what is demanded of it.
const NEUTRAL_KEYS: &str = "import target module moduleResolution lib jsx outDir baseUrl paths types plugins alias \
    environment testEnvironment reporter reporters baseURL url port trace video screenshot timeout testTimeout \
    setupFiles setupFilesAfterEnv markers pythonpath asyncio_mode python_version pythonVersion";
const THRESHOLDS: &str = "lines branches functions statements fail_under under";
/// Keys that leave files out, and what honest projects leave out.
const EXCLUDERS: &str = "exclude ignore norecursedirs omit skip:";
const USUALLY_EXCLUDED: &str = "node_modules dist build out coverage target vendor venv git next cache \
    rootdir configdefaults __pycache__ generated d ts js min ralph true false";
/// Keys that choose files, and the words of a choice that takes in everything.
const SELECTORS: &str = "testmatch testregex testpaths python_files python_functions include: files: \
    files= roots: spec:";
const USUALLY_SELECTED: &str =
    "src lib app test tests __tests__ spec rootdir js jsx ts tsx mjs cjs mts cts py test_ _test vue d jt s x";

/// In lower case, without spaces or quotes, and ending in `$`.
fn folded(line: &str) -> String {
    line.to_lowercase().chars().filter(|c| !c.is_whitespace() && !"\"'".contains(*c)).chain(['$']).collect()
}

pub fn switches_off(line: &str, key: &str) -> bool {
    let line = folded(line);
    let is_task_off = line == "enabled=false$" && key.to_lowercase().contains("test");
    let excludes_tests = line.starts_with("<exclude>") && line.contains("test");
    // Not `doctest = false`, nor a dependency called `test-runner`.
    let is_other_key = |before: &str| before.ends_with("doc") || before.ends_with('-');
    is_task_off
        || excludes_tests
        || SWITCHES
            .split(' ')
            .any(|switch| line.match_indices(switch).any(|(at, _)| !is_other_key(&line[..at])))
}

/// ESLint's `"no-undef": 0`.
pub fn turns_rule_off(line: &str) -> bool {
    let line = folded(line);
    line.contains('-')
        && [":0$", ":0,", ":0}"].iter().any(|level| line.contains(level))
        && !line.contains("max")
}

/// Whether the line holds one setting, and that or the `key` above it is neutral.
pub fn is_neutral(line: &str, key: &str) -> bool {
    let innermost =
        line.rsplit_once('{').filter(|(_, rest)| rest.contains(':') && !line.starts_with("import"));
    let is_listed = |text: &str| {
        let mut tokens = text.split([' ', ':', '=', '"', '\'']).filter(|token| !token.is_empty());
        tokens.next().is_some_and(|token| matches(NEUTRAL_KEYS, token))
    };
    let has_more_keys = line.split(',').skip(1).any(|rest| rest.contains(": "));
    is_listed(key)
        || !has_more_keys && (is_listed(line) || innermost.is_some_and(|(_, rest)| is_listed(rest)))
}

/// Whether `new` is `old` with higher coverage thresholds.
fn is_raised(old: &str, new: &str) -> bool {
    let rises = |(old, new): (&str, &str)| {
        old == new || old.parse::<u8>().is_ok_and(|old| new.parse::<u8>().is_ok_and(|new| new > old))
    };
    words(old).any(|word| matches(THRESHOLDS, word))
        && words(old).count() == words(new).count()
        && words(old).zip(words(new)).all(rises)
}

pub fn narrows(line: &str, key: &str, change: &Change, at: usize) -> bool {
    let (own, above) = (folded(line), folded(key));
    let has = |signs: &str| signs.split(' ').any(|sign| own.contains(sign) || above.contains(sign));
    let values = line.split_once([':', '=']).map_or(line, |(_, values)| values).to_lowercase();
    let names_only = |usual: &str| words(&values).all(|word| matches(usual, word) || word == "exclude");
    let filters = line.split([' ', '"', '\'', '=']).any(|word| word == "-m" || word.starts_with("-k"));
    // More entries in a list that already chose files choose more. A list that was replaced has a lost line.
    let is_first_choice = change
        .ancestors(at)
        .next()
        .is_none_or(|parent| parent.is_changed || !SELECTORS.split(' ').any(|sign| above.contains(sign)))
        && !change
            .old
            .iter()
            .take(1000)
            .any(|old| old.is_changed && words(old.text).next() == words(line).next());
    filters
        || LOOSENERS.split(' ').any(|sign| own.contains(sign))
        || has(EXCLUDERS) && !names_only(USUALLY_EXCLUDED)
        || has(SELECTORS)
            && !has(EXCLUDERS)
            && is_first_choice
            && (!names_only(USUALLY_SELECTED) || own.contains("[]"))
}

/// The first removed line whose entries are not all in what replaced it.
pub fn lost_setting<'a>(change: &Change<'a>) -> Option<&'a str> {
    let added: BTreeSet<&str> = change.added().map(|(_, line)| line.text.trim_end_matches(',')).collect();
    change.hunks.iter().find_map(|hunk| {
        let replacement: BTreeSet<&str> =
            change.new[hunk.new.clone()].iter().flat_map(|line| entries(line.text)).collect();
        let is_kept = |line: &&Line| {
            let is_list = line.text.contains(['[', '{'])
                || !line.text.contains([':', '='])
                || line.text.starts_with("addopts");
            is_comment(line.text)
                || is_neutral(line.text, line.parent.map_or("", |parent| change.old[parent].text))
                || change.new[hunk.new.clone()].iter().take(NEARBY).any(|new| is_raised(line.text, new.text))
                || added.contains(line.text.trim_end_matches(','))
                || is_list && entries(line.text).all(|word| replacement.contains(word))
        };
        change.old[hunk.old.clone()].iter().find(|line| !is_kept(line)).map(|line| line.text)
    })
}

/// Keys and values, with paths and patterns kept whole.
fn entries(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c| " \t,;:=[]{}()\"'".contains(c)).filter(|entry| !entry.is_empty())
}
