//! The many ways to write one command.

use super::{file_name, matches};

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
    let steps =
        command.trim().split("&&").map(|step| plain_step(step.split(' ').filter(|it| !it.is_empty())));
    steps.collect::<Vec<_>>().join(" && ")
}

fn plain_step<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let mut words: Vec<&str> = words.collect();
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
        ("cd a && tsc", "cd a && npx tsc|cd a && ./node_modules/.bin/tsc|cd a && pnpm exec tsc"),
        ("bun test", "bun test"),
        ("python3.9 -m pytest", "python3.9 -m pytest"),
    ] {
        spellings.split('|').for_each(|command| assert_eq!(plain(command), plainly, "{command}"));
    }
}
