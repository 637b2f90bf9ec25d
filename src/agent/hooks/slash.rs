//! The commands that are typed into a conversation. No shell sees them, so the prompt stays as typed.

/// Options are looked for at this many places, which keeps a long pasted text cheap.
const MOST_TRIES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slash {
    Loop,
    Plan,
    Cancel,
}

impl Slash {
    pub const ALL: [Self; 3] = [Self::Loop, Self::Plan, Self::Cancel];

    pub fn name(self) -> &'static str {
        match self {
            Self::Loop => "ralph-loop",
            Self::Plan => "ralph-plan",
            Self::Cancel => "cancel-ralph",
        }
    }

    pub(super) fn description(self) -> &'static str {
        match self {
            Self::Loop => {
                "Repeat a prompt until its checks pass or its promise is given. Only the user can start it."
            }
            Self::Plan => "Plan a request in phases, and commit each one. Only the user can start it.",
            Self::Cancel => "End this conversation's loop. Only the user can do so.",
        }
    }

    /// The command that `typed` starts with, and the rest. Claude Code marks one with `/`, Codex with `$`.
    pub fn of(typed: &str) -> Option<(Self, &str)> {
        let line = typed.trim().strip_prefix(['/', '$'])?;
        let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        Some((Self::ALL.into_iter().find(|command| command.name() == name)?, rest.trim_start()))
    }
}

/// Turns `TEXT --option ...` into arguments. The options are split as a shell would, and the text is not.
pub fn arguments(rest: &str, is_option: impl Fn(&str) -> bool) -> Vec<String> {
    let starts_options = |at: &usize| {
        let text = &rest[..*at];
        let name = rest[at + 2..].split([' ', '=', '\t', '\n']).next();
        let follows_text = text.is_empty() || text.ends_with(char::is_whitespace);
        let is_inside_curly_quotes = text.starts_with('“') && !text.contains('”');
        let is_meant = unquoted(text.trim_end()).is_some() || name.is_some_and(&is_option);
        follows_text && is_meant && !is_inside_curly_quotes
    };
    // An option inside straight quotes is passed over too, since the closing quote makes the split fail.
    let split = |at: usize| Some((rest[..at].trim_end(), shell_words::split(&rest[at..]).ok()?));
    let places = rest.match_indices("--").map(|(at, _)| at).filter(starts_options);
    let (text, mut arguments) = places.take(MOST_TRIES).find_map(split).unwrap_or((rest, Vec::new()));
    if !text.is_empty() {
        arguments.extend(["--", unquoted(text).unwrap_or(text)].map(str::to_owned));
    }
    arguments
}

fn unquoted(text: &str) -> Option<&str> {
    let quotes = [('"', '"'), ('\'', '\''), ('“', '”')];
    quotes.iter().find_map(|(open, close)| text.strip_prefix(*open)?.strip_suffix(*close))
}

#[test]
fn the_text_arrives_as_typed() {
    let cases: &[(&str, &[&str])] = &[
        (
            "\"Fix it's \"bug\": $(x) `y`\n\\n\" --check 'a b'",
            &["--check", "a b", "--", "Fix it's \"bug\": $(x) `y`\n\\n"],
        ),
        ("don't use --force --check=\"a b\"", &["--check=a b", "--", "don't use --force"]),
        ("\"run fmt --check now\" --check \"a\"", &["--check", "a", "--", "run fmt --check now"]),
        ("\"run fmt --check now\"", &["--", "run fmt --check now"]),
        ("“고쳐줘” --chek a", &["--chek", "a", "--", "고쳐줘"]),
        ("--check a 'Go on'", &["--check", "a", "Go on"]),
        ("\"Save\" is broken --check \"a\"", &["--check", "a", "--", "\"Save\" is broken"]),
        ("“fmt --check it”", &["--", "fmt --check it"]),
        ("", &[]),
    ];
    for (typed, expected) in cases {
        assert_eq!(arguments(typed, |name| name == "check"), *expected, "{typed}");
    }
    assert_eq!(Slash::of("$ralph-loop\nGo"), Some((Slash::Loop, "Go")));
    assert_eq!([Slash::of("/ralph-loops"), Slash::of("see /ralph-loop")], [None, None]);
}
