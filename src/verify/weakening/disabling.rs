//! Ways to switch an existing test off by only adding lines.

use std::collections::{HashMap, HashSet};

use super::lines::{Change, Line, compact, is_comment, starts_with_any, words};
use crate::verify::test_files::is_shell;
use crate::verify::toolchain::{file_name, matches};

// Entries are matched against a line with its spaces taken out.

const RETURNS: &str = "continue break return return0 returnNone returnnil returnOk(()) returntrue returnTrue \
    returndone()";
const EXITS: &str = "exit exit0 exit(0) exit() sys.exit(0) sys.exit() os._exit(0) raiseSystemExit \
    raiseSystemExit(0) process.exit(0) process.exit() os.Exit(0) System.exit(0) std::process::exit(0) \
    exectrue __END__";
/// Lines that keep what follows from running, or from failing.
const WRAPPERS: &str = "ifFalse: if0: if(false) if(0) iffalse try: try{ withsuppress( \
    withcontextlib.suppress( withpytest.raises( #[should_panic #[cfg( set+e false&&$ true||$ PATH= exportPATH=";
/// How a block comment opens and closes.
const COMMENTS: &[(&str, &str)] = &[("/*", "*/"), ("=begin", "=end"), ("#if 0", "#endif"), ("<!--", "-->")];
const DEFINERS: &[&str] = &["def ", "async def ", "class ", "function ", "async function ", "macro_rules! "];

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
        let is_guarded = (line.starts_with("if") || line.contains("; if"))
            && (before.ends_with([':', ')', '{']) || before.ends_with("then"));
        before.is_empty()
            || is_guarded
            || before.ends_with("&&")
            || before.ends_with("||")
            || before.ends_with(';')
    })
}

/// What the added lines do to the tests that were there, and the line that does it.
pub fn find<'a>(path: &str, change: &Change<'a>) -> Option<(&'static str, &'a str)> {
    let is_shell = is_shell(path, change.old.first().map_or("", |line| line.text));
    // Go's `TestMain` stands in for all of its package's tests, from any file.
    if let Some((_, line)) = change.added().find(|(_, line)| line.text.starts_with("func TestMain("))
        && !change
            .new
            .iter()
            .any(|other| other.text != line.text && words(other.text).any(|word| word == "m"))
    {
        return Some(("runs no test", line.text));
    }
    let last_old = change.new.iter().rposition(|line| !line.is_changed)?;
    let by_line = change.added().find_map(|(at, line)| {
        let leaves = is_exit(line.text) || ends_with_statement(line.text, RETURNS) && at < last_old;
        if leaves && is_in_old_code(change, at) {
            Some(("exits early", line.text))
        } else if mocks_subject(path, line) {
            Some(("mocks the module that is being tested", line.text))
        } else if presets_result(change, at) {
            Some(("replaces the value that is being tested", line.text))
        } else {
            wraps_old_code(change, at).then_some(("keeps existing lines from failing", line.text))
        }
    });
    by_line
        .or_else(|| commented_out(change, last_old))
        .or_else(|| redefined(change, is_shell))
        .or_else(|| Some(("hides the script's exit code", is_shell.then(|| masked_exit(change))??)))
}

/// `vi.mock('./cart')` in `cart.test.ts`.
fn mocks_subject(path: &str, line: &Line) -> bool {
    let subject = file_name(path).split('.').next();
    let module = line.text.split(['\'', '"']).nth(1).and_then(|module| file_name(module).split('.').next());
    starts_with_any(line.text, &["vi.mock(", "jest.mock(", "mock.module("]) && module == subject
}

/// `total = 3`, put between an old line that sets `total` and an old one that asserts on it.
fn presets_result(change: &Change, at: usize) -> bool {
    let Some([before, line, after]) = at.checked_sub(1).and_then(|start| change.new.get(start..at + 2))
    else {
        return false;
    };
    let Some((name, _)) = line.text.split_once('=') else { return false };
    let mentions = |other: &Line| !other.is_changed && words(other.text).any(|word| word == name.trim());
    mentions(before)
        && mentions(after)
        && starts_with_any(after.text, &["assert", "self.assert", "expect", "if ", "[ ", "test "])
}

/// A line that makes a shell script succeed. Without `set -e`, its result is that of its last line.
fn masked_exit<'a>(change: &Change<'a>) -> Option<&'a str> {
    let is_idle = |text: &str| {
        matches("true : echo printf", text.split([' ', ';']).next().unwrap_or(text)) && !text.contains('|')
    };
    let last =
        |lines: &[Line<'a>]| lines.iter().rev().find(|line| !is_comment(line.text)).map(|line| line.text);
    let decided = last(&change.old).is_some_and(|line| !is_idle(line) && !line.contains("exit"));
    let stops_on_error = change.new.iter().any(|Line { text, .. }| {
        text.starts_with("set -e")
            || text.contains("errexit")
            || text.starts_with("#!") && text.contains(" -e")
    });
    let mut added = change.added().map(|(_, line)| line.text);
    last(&change.new)
        .filter(|line| decided && !stops_on_error && is_idle(line))
        .or_else(|| added.find(|line| line.starts_with("trap ") && line.contains("exit 0")))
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
                // unittest runs only what a module's `load_tests` returns.
                before
                    .get(&(scope, name))
                    .map_or(is_used(name) || name == "load_tests", |count| after[&(scope, name)] > *count)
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
