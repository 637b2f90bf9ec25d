//! Starting a command as its author meant it, and telling which commands can never start.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::programs;
use crate::base::{shell, text};
use crate::process::{self, Child, Ending};
use crate::toolchain::{file_name, matches};

/// The most bytes that the system takes in one argument.
const LONGEST: usize = if cfg!(target_os = "linux") { (128 << 10) - 1 } else { 1 << 20 };
/// The words that bash runs itself, and that `sh` may lack or treat in another way.
const BASH_WORDS: &str = ". alias bind builtin caller case command compgen complete coproc declare dirs disown \
    do done echo elif else enable esac eval exec export fi for function hash help history if in kill let local \
    mapfile popd printf pushd read readarray readonly select set shopt source test then time trap type \
    typeset ulimit until wait while";
/// A pipeline that ends in one of these asks what was printed, and not how the printer ended.
const SEARCHERS: &str = "grep egrep fgrep zgrep ggrep ugrep pcregrep pcre2grep rg ag ack";
/// These programs may stop reading before their input ends, and so may those in [`SEARCHERS`].
const EARLY_READERS: &str = "head ghead sed gsed awk gawk mawk";

/// Two shell functions that judge each pipeline in place of `pipefail`, which would also fail a writer whose reader has
/// merely stopped early.
///
/// `_rf_rest` follows a reader that may stop early. It reads on for a while, so that a writer which ends soon has its
/// true status. It gives 213 for one that goes on, because Python and Node answer a closed pipe with a plain failure.
/// `_rf_status` gives the last status that is a failure, but for SIGPIPE's 141 and the status before a 213.
///
/// The functions need only bash 3.2, and take no line of their own, so that errors name the user's lines.
const PIPELINE_FUNCTIONS: &str = "_rf_rest() { local status=$? rest; [ $status = 0 ] || return $status; \
    if read -r -d '' -t 1 -n 200000 rest || read -r -d '' -t 3 -n 1 rest; then return 213; fi; }; \
    _rf_status() { local failed=0 held=$1 next; shift; for next in \"$@\"; do \
    case $next:$held in 213:* | *:0 | *:141 | *:213) ;; *) failed=$held;; esac; held=$next; done; \
    [ $held = 0 ] || failed=$held; return $failed; }; ";
const PIPEFAIL: &str = "(set -o pipefail) 2>/dev/null && set -o pipefail; ";

static BASH: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| process::which("bash").or_else(|| process::which("/bin/bash")));

/// The child that runs a check, `setup` or a server.
pub fn child(command: &str) -> Child {
    let (program, arguments) = invocation(command);
    Child::new(program).args(arguments)
}

/// The shell for this command, and its arguments.
pub fn invocation(command: &str) -> (OsString, Vec<String>) {
    // A plain command means the same to `sh`, which starts sooner.
    let bash = if is_plain(command) { None } else { BASH.as_deref() };
    let strict = with_strict_pipes(command, bash.is_some()).filter(|strict| strict.len() <= LONGEST);
    shell_for(bash, &[], strict.as_deref().unwrap_or(command))
}

fn shell_for(bash: Option<&Path>, options: &[&str], code: &str) -> (OsString, Vec<String>) {
    let (program, arguments) = match bash {
        // These flags keep out BASH_ENV, SHELLOPTS and .bashrc, which could change what a check's result is.
        Some(bash) => (bash.into(), [&["--norc", "-p"], options, &["-c", "--", code]].concat()),
        None => ("/bin/sh".into(), [options, &["-c", code]].concat()),
    };
    (program, arguments.into_iter().map(str::to_owned).collect())
}

/// Whether the command only starts programs with literal arguments, one after another.
fn is_plain(command: &str) -> bool {
    command.split(" && ").all(|step| {
        let is_literal =
            step.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" _-./:,=@".contains(&byte));
        is_literal
            && match step.split_whitespace().collect::<Vec<_>>()[..] {
                ["test", "-d" | "-e" | "-f" | "-s", _] => true,
                [first, ..] => !first.contains('=') && !first.starts_with('-') && !matches(BASH_WORDS, first),
                [] => false,
            }
    })
}

/// The command with each of its pipelines made to fail if a part of it does, or `None` if it needs no change.
fn with_strict_pipes(command: &str, has_bash: bool) -> Option<String> {
    // An author who reads the statuses, or sets the option either way, has chosen what a failure is.
    let sets_option =
        |it: &shell::ShellCommand| it.words.starts_with(&["set".into()]) && it.text.contains("pipefail");
    if !command.contains('|')
        || command.contains("PIPESTATUS")
        || command.contains("pipefail") && shell::commands(command).iter().any(sets_option)
    {
        return None;
    }
    let Some(pipelines) = shell::pipelines(command).filter(|_| has_bash) else {
        // Without the two functions, only `pipefail` is left. It would wrongly fail a pipeline with a searcher or
        // `head`, so such a command is left as it is.
        let is_exception = |word| matches(SEARCHERS, file_name(word)) || file_name(word) == "head";
        let needs_exception = command.split([' ', '|', '\n', ';', ')']).any(is_exception);
        return (!needs_exception).then(|| format!("{PIPEFAIL}{command}"));
    };
    let mut insertions = Vec::new();
    for stages in &pipelines {
        let runs = |programs, stage: &shell::PipeStage| {
            let mut words = stage.words.iter().map(|word| file_name(word));
            let program =
                words.find(|word| !matches("command env time busybox -*", word) && !word.contains('='));
            program.is_some_and(|program| matches(programs, program))
        };
        let [first, .., last] = &stages[..] else { continue };
        if runs(SEARCHERS, last) {
            continue;
        }
        insertions.push((first.range.start, "{ "));
        for stage in stages.iter().skip(1).filter(|it| runs(EARLY_READERS, it) || runs(SEARCHERS, it)) {
            // A 213 must not be the pipeline's own status, at which `set -e` would end the shell.
            let end = if stage.range == last.range { "; _rf_rest; } | cat" } else { "; _rf_rest; }" };
            insertions.extend([(stage.range.start, "{ "), (stage.range.end, end)]);
        }
        insertions.push((last.range.end, "; _rf_status ${PIPESTATUS[@]}; }"));
    }
    insertions.sort_by_key(|(at, _)| *at);
    let (mut strict, mut done) = (PIPELINE_FUNCTIONS.to_owned(), 0);
    for (at, insertion) in insertions {
        strict.extend([command.get(done..at)?, insertion]);
        done = at;
    }
    (done > 0).then_some(strict + command.get(done..)?)
}

/// Why no change to the project could make this command start, and what to do about it.
pub fn why_unstartable(command: &str, project: &Path) -> Option<String> {
    if command.contains('\0') {
        return Some("it holds a NUL byte; take that out".to_owned());
    }
    if command.len() > LONGEST {
        let [length, most] = [command.len(), LONGEST].map(|bytes| text::thousands(bytes as u64));
        return Some(format!(
            "it is too long, at {length} bytes where the system takes {most}; put it in a script, and run that"
        ));
    }
    if programs::is_prose(command, project) {
        let fix = "write a shell command there, and move the words to the acceptance criteria";
        return Some(format!("it is prose, and not a command; {fix}"));
    }
    if command.trim().is_empty() || is_plain(command) {
        return None;
    }
    // With `-n` nothing is run, so an option that the command would set for itself is set here.
    let has_extglob = BASH.is_some() && command.contains("extglob");
    let options: &[&str] = if has_extglob { &["-n", "-O", "extglob"] } else { &["-n"] };
    let (program, arguments) = shell_for(BASH.as_deref(), options, command);
    let (ending, said) = Child::new(program).args(arguments).env("LC_ALL", "C").probe().ok()?;
    // bash reports an error within `[[ ]]`, and yet exits with 0.
    let said = said.lines().find(|line| !line.contains("warning: "))?;
    let said = text::one_line(said.split_once(": -c: ").map_or(said, |(_, error)| error), 200);
    matches!(ending, Ending::Exited(0..=2)).then(|| {
        format!(
            "it has a syntax error ({said}); correct it, or move it to the acceptance criteria if it is prose"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(command: &str) -> (Ending, String) {
        child(command).probe().unwrap()
    }

    #[test]
    fn a_pipeline_fails_if_a_command_in_it_does() {
        let ignores_sigpipe = "(trap '' PIPE; while echo y; do :; done; exit 1) 2>/dev/null";
        for (command, code) in [
            ("(exit 3) 2>&1 | tail -5", 3),
            ("true | (exit 3) | cat", 3),
            ("true | (exit 141)", 141),
            ("(seq 2000; sleep 0.1; echo more; exit 3) | head -1", 3),
            ("cd . && false 2>&1 | tee /dev/null >/dev/null && exit 9", 1),
            ("false | cat || exit 9", 9),
            ("! false | cat", 0),
            ("if false | cat; then exit 9; fi", 0),
            ("set -e; false | cat; exit 9", 1),
            ("x=$(false | cat) && exit 9", 1),
            ("f() { false | cat; }; f # | grep", 1),
            ("false |\n  # why\n  cat\n", 1),
            ("sh <<END | cat && exit 9\nexit 3\nEND", 3),
            ("false | cat <<END\na | b\nEND", 1),
            ("sh <<END |\nexit 3\nEND\ncat", 3),
            (
                "true | cat | sed 1q\ncd / >/dev/null\ntest $PWD = / && false | cat || exit $((5 + ${#PWD}))",
                6,
            ),
            ("echo a | grep b | cat", 1),
            ("(echo a; false) | LC_ALL=C grep -q a", 0),
            ("(echo a; false) | grep a || false 2>&1 | cat", 0),
            ("(echo a; false) | grep a && false | cat", 1),
            ("yes | head -1", 0),
            ("set -eu; yes | cat | head -1 | wc -l; yes | sed 1q", 0),
            ("yes | head -1 && false | cat", 1),
            (&format!("{ignores_sigpipe} | head -1"), 0),
            ("false | cat; exit $((PIPESTATUS[0] + 4))", 5),
            ("set +o pipefail; false | cat", 0),
        ] {
            let (ending, said) = run(command);
            assert_eq!(ending, Ending::Exited(code), "{command}: {said}");
        }
    }

    #[test]
    fn text_that_is_no_pipeline_stays_as_it_is() {
        let command = "echo 'é | b' \"c | d\" e\\|f $((1 | 2)) | cat; case a in a|b) echo \"`echo g | cat`\";; esac\n\
                       cat <<'END' | cat\nh | i\nEND\n[[ a =~ a|b ]] && cat <(echo j | cat)";
        assert_eq!(run(command).1.trim_end(), "é | b c | d e|f 3\ng\nh | i\nj");
    }

    #[test]
    fn only_what_can_never_start_is_refused() {
        let why = |command: &str| why_unstartable(command, Path::new(".")).unwrap_or_default();
        for (cause, commands) in [
            ("syntax", &["echo 'a", "true &&", "if true; then", "fi", "[[ a b ]]", "ls (all of them)"][..]),
            ("prose", &["Run the tests", "All tests pass.", "the user's page loads", "make sure it works"]),
            ("prose", &["Typecheck passes", "Open the page; it should load", "N/A", "运行所有测试"]),
            ("NUL", &["echo \0"]),
            ("too long", &[&"true; ".repeat(200_000)]),
        ] {
            commands
                .iter()
                .for_each(|command| assert!(why(command).contains(cause), "{cause}: {command:.50}"));
        }
        for command in [
            "kiln fire the pots",
            "./Check the page",
            "Rscript tests/all.R",
            "Godot --headless",
            "verify all",
            "echo the tests should pass",
            "Not a program || true",
            "shopt -s extglob\nls !(a)",
            "cat <<END\nopen",
            "# nothing",
            "",
        ] {
            assert_eq!(why(command), "", "{command}");
        }
    }
}
