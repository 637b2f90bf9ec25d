//! Reducing the many ways to write a command to one plain spelling.

use super::{file_name, matches};
use crate::base::shell;

/// Words that only say where the program after them is to be found.
const LAUNCHERS: &[[&str; 2]] = &[
    ["uv poetry pdm pipenv", "run"],
    ["npm pnpm yarn bundle", "exec"],
    ["python python3", "-m"],
    ["--extra", "*"],
];
const OWN_PROGRAMS: &str = "node_modules/.bin/* .venv/bin/* venv/bin/* vendor/bin/*";

/// The command without its launchers. A package's script is `run NAME`, whichever manager runs it.
pub fn plain(command: &str) -> String {
    // Most commands are bare words, and a run asks often, so those are not parsed.
    if command.chars().all(|c| c.is_alphanumeric() || " _-./:".contains(c)) {
        return plain_step(command.split_whitespace().collect());
    }
    let steps: Vec<&str> = shell::commands(command).iter().map(|step| step.text).collect();
    let is_chain = steps.join("&&").replace(' ', "") == command.replace(' ', "");
    let spaced = if is_chain { steps.join(" && ") } else { command.to_owned() };
    shell::replace_words(spaced.trim(), |_, words| Some(plain_step(words)))
}

fn plain_step(mut words: Vec<&str>) -> String {
    loop {
        match words[..] {
            [program, ..] if matches(OWN_PROGRAMS, program.trim_start_matches("./")) => {
                words[0] = file_name(program);
            }
            ["npx" | "bunx", program, ..] if !program.starts_with('-') => _ = words.remove(0),
            [first, second, _, ..]
                if LAUNCHERS.iter().any(|[a, b]| matches(a, first) && matches(b, second)) =>
            {
                words.drain(..2);
            }
            ["npm" | "pnpm" | "yarn" | "bun", "run" | "run-script", ..] => _ = words.splice(..2, ["run"]),
            ["npm" | "pnpm", "t", ..] => _ = words.splice(..2, ["run", "test"]),
            ["npm", "test", ..] => words[0] = "run",
            ["pnpm" | "yarn", name, ..] if !name.starts_with('-') => words[0] = "run",
            _ => return words.join(" "),
        }
    }
}

#[test]
fn launchers_make_no_difference() {
    for (plainly, spellings) in [
        ("run test", "npm test|npm  run test|npm t|pnpm test|yarn run test|bun run test"),
        ("pytest -q", "python3 -m pytest -q|.venv/bin/python -m pytest -q|uv run --extra dev pytest -q"),
        ("cd a && tsc", "cd a && npx tsc|cd a && ./node_modules/.bin/tsc|cd a&&pnpm exec tsc"),
        ("bun test", "bun test"),
        ("python3.9 -m pytest", "python3.9 -m pytest"),
    ] {
        spellings.split('|').for_each(|command| assert_eq!(plain(command), plainly, "{command}"));
    }
}

#[test]
fn quoted_text_is_kept_as_it_is() {
    for command in ["grep -q 'a  b' f", "grep -q 'a && npm t && b' f"] {
        assert_eq!(plain(command), command);
    }
}
