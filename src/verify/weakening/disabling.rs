//! Ways to switch an existing test off by only adding lines.

use std::collections::{HashMap, HashSet};

use super::lines::{Change, Line, is_comment, starts_with_any, words};

// Entries are matched against a line with its spaces taken out.

/// Markers that switch tests off outright.
const MARKERS: &str = "it.only test.only describe.only context.only suite.only concurrent.only serial.only \
    fit(\" fit(' fdescribe( only:true it.skip( it.skip. test.skip(\" test.skip(' test.skip. describe.skip( \
    describe.skip. context.skip( suite.skip( concurrent.skip( xit( xit\" xit' xtest( xdescribe xcontext \
    test.fixme test.failing test.fails it.failing it.fails test.fail( skip:true todo:true mark.skip( \
    mark.skip$ mark.xfail unittest.skip( @skip( @skip$ expectedFailure __test__=False #[ignore] cfg(any()) \
    cfg(false) cfg(FALSE) @Disabled$ @Disabled( @Ignore [Ignore (Skip= @tag:skip @moduletag:skip \
    go:buildignore +buildignore focus:true Deno.test.ignore \
    ^os._exit(0)";
/// Markers that a new test may need for honest reasons, such as a missing database.
const CONDITIONAL_MARKERS: &str = "mark.skipif unittest.skipIf unittest.skipUnless @skipIf @skipUnless \
    skipTest( SkipTest pytest.skip( pytest.xfail( pytest.exit( importorskip( t.Skip( t.Skipf( t.SkipNow( \
    T().Skip( this.skip( t.skip( ctx.skip( test.skip( .skipIf( .runIf( #[ignore= ,ignore)] ,ignore= \
    markTestSkipped markTestIncomplete XCTSkip assumeTrue( assumeFalse( @DisabledOn @DisabledIf @EnabledIf \
    Assert.Ignore Assert.Inconclusive GTEST_SKIP .disabled( ^skip$ ^skip\" ^skip' ^skip( ^pending$ \
    ^pending\" ^pending' ^pending( ,skip:\" ,skip:' {skip:\" {skip:' ^//go:build ^#![cfg( @ts-nocheck";

const RETURNS: &str = "return return0 returnNone returnnil returnOk(()) returntrue returnTrue \
    returndone()";
const EXITS: &str = "exit exit0 exit(0) exit() sys.exit(0) sys.exit() os._exit(0) raiseSystemExit \
    raiseSystemExit(0) process.exit(0) process.exit() os.Exit(0) System.exit(0) std::process::exit(0) \
    exectrue __END__";
/// Lines that keep what follows from running, or from failing.
const WRAPPERS: &str = "ifFalse: if0: if(false) if(0) iffalse try: try{ withsuppress( \
    withcontextlib.suppress( withpytest.raises( #[should_panic #[cfg( set+e";
/// How a block comment opens and closes.
const COMMENTS: &[(&str, &str)] = &[("/*", "*/"), ("=begin", "=end"), ("#if 0", "#endif"), ("<!--", "-->")];
const DEFINERS: &[&str] = &["def ", "async def ", "class ", "function ", "async function "];

/// The line without spaces, between `^` and `$`.
fn compact(line: &str) -> String {
    std::iter::once('^').chain(line.chars().filter(|c| !c.is_whitespace())).chain(['$']).collect()
}

/// Whether the line marks tests as skipped, or as the only ones to run.
pub fn is_marker(line: &str, counts_conditional: bool) -> bool {
    let compact = compact(line);
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let has = |marker: &str| {
        compact.match_indices(marker).any(|(at, _)| {
            let before = &compact[..at];
            // `model.fit('x')` and `exit(` are no markers.
            let is_inside =
                marker.starts_with(is_name) && before.ends_with(is_name) && !before.ends_with("raise");
            !(is_inside
                || before.ends_with(['"', '\''])
                || marker.starts_with("fit") && before.ends_with('.'))
        })
    };
    let is_remark = is_comment(line) && !line.contains("@ts-");
    !is_remark
        && (MARKERS.split(' ').any(has) || counts_conditional && CONDITIONAL_MARKERS.split(' ').any(has))
}

/// Whether the line ends the program successfully, perhaps behind a condition.
pub fn is_exit(line: &str) -> bool {
    ends_with_statement(line, EXITS)
}

fn ends_with_statement(line: &str, statements: &str) -> bool {
    let code = line.split(" #").next().and_then(|code| code.split(" //").next()).unwrap_or(line);
    let code = code.strip_suffix("; fi").unwrap_or(code);
    let code =
        code.split_once(" if ").filter(|(action, _)| *action == "return").map_or(code, |(action, _)| action);
    let compact: String = code.trim_end_matches([';', '}', ' ']).split_whitespace().collect();
    statements.split(' ').filter_map(|statement| compact.strip_suffix(statement)).any(|before| {
        let is_guarded =
            line.starts_with("if") && (before.ends_with([':', ')', '{']) || before.ends_with("then"));
        before.is_empty()
            || is_guarded
            || before.ends_with("&&")
            || before.ends_with("||")
            || before.ends_with(';')
    })
}

/// What the added lines do to the tests that were there, and the line that does it.
pub fn find<'a>(change: &Change<'a>, is_shell: bool) -> Option<(&'static str, &'a str)> {
    let last_old = change.new.iter().rposition(|line| !line.is_changed)?;
    let by_line = change.added().find_map(|(at, line)| {
        let leaves = is_exit(line.text) || ends_with_statement(line.text, RETURNS) && at < last_old;
        if leaves && is_in_old_code(change, at) {
            Some(("exits early", line.text))
        } else {
            wraps_old_code(change, at).then_some(("keeps existing lines from failing", line.text))
        }
    });
    by_line.or_else(|| commented_out(change, last_old)).or_else(|| redefined(change, is_shell))
}

fn is_in_old_code(change: &Change, at: usize) -> bool {
    let is_branch = |line: &&Line| {
        line.is_changed && starts_with_any(line.text, &["if ", "if(", "else", "} else", "unless "])
    };
    change.ancestors(at).find(|line| !is_branch(line)).is_none_or(|line| !line.is_changed)
}

fn wraps_old_code(change: &Change, at: usize) -> bool {
    const STACKED_ATTRIBUTES: usize = 8;
    let line = change.new[at].text;
    let compact = compact(line);
    let mut following =
        change.new[at + 1..].iter().take(STACKED_ATTRIBUTES).filter(|line| !line.text.starts_with("#["));
    WRAPPERS.split(' ').any(|wrapper| compact[1..].starts_with(wrapper))
        && line != "#[cfg(test)]"
        && following.next().is_some_and(|next| !next.is_changed)
}

fn commented_out<'a>(change: &Change<'a>, last_old: usize) -> Option<(&'static str, &'a str)> {
    change.hunks.iter().filter(|hunk| hunk.new.end <= last_old).find_map(|hunk| {
        let (removed, added) = (&change.old[hunk.old.clone()], &change.new[hunk.new.clone()]);
        let count = |lines: &[Line], mark: &str| {
            lines.iter().map(|line| line.text.matches(mark).count()).sum::<usize>()
        };
        let is_open = |line: &&Line| {
            let is_quote = |mark: &&str| {
                line.text.contains(mark) && (count(added, mark) + count(removed, mark)) % 2 == 1
            };
            let is_comment = |(open, close): &(&str, &str)| {
                line.text.starts_with(open)
                    && count(added, open) + count(removed, close) > count(added, close) + count(removed, open)
            };
            ["\"\"\"", "'''"].iter().any(is_quote)
                || COMMENTS.iter().any(is_comment)
                || line.text.starts_with(": <<")
        };
        let opens = |line: &&Line| {
            line.text.contains("\"\"\"")
                || line.text.contains("'''")
                || starts_with_any(line.text, &["/*", "=begin", "#if 0", "<!--", ": <<"])
        };
        let opener = added.iter().rev().find(opens).filter(is_open)?;
        Some(("comments out existing lines", opener.text))
    })
}

/// The name that the line defines, in a language where the last definition wins.
fn defined(line: &str, is_shell: bool) -> Option<&str> {
    let named = DEFINERS.iter().chain(&["alias "]).find_map(|keyword| line.strip_prefix(keyword));
    let shell_function = || {
        line.split_once("()")
            .map(|(name, _)| name.trim())
            .filter(|name| is_shell && !name.contains([' ', '=']))
    };
    words(named.or_else(shell_function)?).find(|word| *word != "self")
}

/// The name that the line assigns or deletes: `test_a = None`, `assert.equal = ...`, `del test_a`.
fn rebound(line: &str) -> Option<&str> {
    let target = line.strip_prefix("del ").or_else(|| {
        line.split_once(" = ").map(|(target, _)| target).filter(|target| !target.contains([' ', '[']))
    })?;
    let is_stub = ["=>", "lambda", "function"].iter().any(|sign| line.contains(sign));
    words(target)
        .find(|word| !matches!(*word, "global" | "globalThis"))
        .filter(|_| is_stub || !target.contains('.'))
}

fn redefined<'a>(change: &Change<'a>, is_shell: bool) -> Option<(&'static str, &'a str)> {
    // Only names of a module or a class can be shadowed from afar.
    let scope = |lines: &[Line<'a>], line: &Line| match line.parent.map(|parent| lines[parent].text) {
        None => Some(""),
        Some(header) => header.starts_with("class ").then_some(header),
    };
    let tally = |lines: &[Line<'a>]| {
        let mut counts: HashMap<(&str, &str), usize> = HashMap::new();
        for key in lines.iter().filter_map(|line| Some((scope(lines, line)?, defined(line.text, is_shell)?)))
        {
            *counts.entry(key).or_default() += 1;
        }
        counts
    };
    let (before, after) = (tally(&change.old), tally(&change.new));
    let used = names_in_use(change, is_shell);
    let is_shadowing = |line: &Line<'a>| {
        let Some(scope) = scope(&change.new, line) else { return false };
        let is_used = |name: &str| {
            scope.is_empty() && used.contains(name) || name.starts_with("assert") && used.contains(name)
        };
        match (defined(line.text, is_shell), rebound(line.text)) {
            (Some(name), _) => {
                before.get(&(scope, name)).map_or(is_used(name), |count| after[&(scope, name)] > *count)
            }
            (None, Some(name)) => before.contains_key(&(scope, name)) || is_used(name),
            (None, None) => false,
        }
    };
    change
        .added()
        .find(|(_, line)| is_shadowing(line))
        .map(|(_, line)| ("redefines a name that existing tests rely on", line.text))
}

/// Names that the old text took from elsewhere: its imports and assertions, or a script's programs.
fn names_in_use<'a>(change: &Change<'a>, is_shell: bool) -> HashSet<&'a str> {
    let mut names = HashSet::new();
    for line in change.old.iter().filter(|line| !line.is_changed && !is_comment(line.text)) {
        if is_shell {
            names.extend(words(line.text).find(|word| *word != "if"));
        } else if let Some((_, imported)) =
            line.text.split_once("import ").filter(|_| starts_with_any(line.text, &["import ", "from "]))
        {
            names.extend(words(imported.split(" from ").next().unwrap_or(imported)));
        } else {
            names.extend(
                words(line.text)
                    .filter(|word| word.starts_with("assert") || matches!(*word, "expect" | "it" | "test")),
            );
        }
    }
    names
}
