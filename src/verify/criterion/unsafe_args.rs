//! The arguments and settings that turn a checker into something that must not be run.

use super::names::{LIVE_SYSTEMS, UNSAFE_NAMES, lists};
use crate::toolchain::gate::Gate;

/// Flags that make a checker write, wait, publish or merely print.
const UNSAFE_FLAGS: &str = "--watch --watchAll --watch-all --looponfail --continuous --fix --fix-only \
    --unsafe-fixes --write --apply --auto-correct --autocorrect --autocorrect-all --add-noqa -u --update \
    --updateSnapshot --update-snapshots --snapshot-update -update --bless --push --publish --ui --open \
    --serve --headed --interactive --pdb --inspect --inspect-brk --init --clean --install-types --help -h \
    --version --list --dry-run -fuzz -exec";

/// Short flags that are unsafe for one program only.
const UNSAFE_FOR: &[(&str, &str)] = &[
    ("tsc", "-w"),
    ("vue-tsc", "-w"),
    ("vitest", "-w watch dev init list"),
    ("mocha", "-w"),
    ("vite", "-w"),
    ("prettier", "-w"),
    ("rubocop", "-a -A -x"),
    ("ktlint", "-F --format"),
    ("playwright", "--debug"),
    ("cmake", "install"),
    ("xcodebuild", "install archive"),
];

/// Any long flag or environment variable with one of these words changes something.
const ACTIONS: &str = "reset recreate regen regenerate accept record overwrite bless update deploy publish \
    upload migrate";
const PLACEHOLDERS: &str = "NAME FILENAME PACKAGE MODULE";

/// Whether this word of a command makes `program` do more than check.
pub fn acts(word: &str, program: &str, gate: Option<Gate>) -> bool {
    let (key, value) = word.split_once('=').unwrap_or((word, word));
    if value == "false" || key.starts_with("--no-") {
        return false;
    }
    let is_option = key.starts_with("--") || key != word;
    let leaves_project = value.starts_with('/') && !value.starts_with("/tmp/") && value != "/dev/null";
    lists(UNSAFE_FLAGS, key)
        || UNSAFE_FOR.iter().any(|(name, flags)| *name == program && lists(flags, key))
        || lists("tox nox", program) && value.split([',', '-']).any(|name| lists(UNSAFE_NAMES, name))
        || is_option && key.to_ascii_lowercase().split(['-', '_']).any(|part| lists(ACTIONS, part))
        || if gate == Some(Gate::Build) {
            leaves_project
        } else {
            lists(LIVE_SYSTEMS, value.trim_start_matches('-'))
        }
}

/// Whether the word means itself: no placeholder, and nothing for the shell to expand or redirect.
///
/// This is stricter than a shell parser, to which `[file]`, `~` and `a\;b` are plain words.
pub fn is_literal(word: &str) -> bool {
    let mut quote = None;
    let mut chars = word.chars().peekable();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('"'), '`') => return false,
            (Some('"'), '$') if chars.peek() != Some(&'"') => return false,
            (Some('"'), '\\') if chars.peek() == Some(&'"') => return false,
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(c),
            (None, _) if "<>{}[]()$`|&;\\#~…".contains(c) || c.is_control() => return false,
            (None, _) => {}
        }
    }
    let bare = word.trim_matches(['\'', '"']);
    let is_placeholder = bare.contains("...") && !bare.ends_with("/...")
        || bare.starts_with('<') && bare.ends_with('>') && !bare.contains(' ') && bare.contains(['-', '_'])
        || ["path/to", "XXX", "xxx", "{{", "YOUR_", "your-", "://"].iter().any(|sign| bare.contains(sign));
    !is_placeholder && !bare.split(['/', ':', '.', '_']).any(|part| lists(PLACEHOLDERS, part))
}
