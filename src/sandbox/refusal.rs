//! Telling from a command's output that the fence may have refused it something. Neither Landlock nor Seatbelt reports
//! that.

/// How systems and languages say that they were refused.
const REFUSALS: &[&str] = &[
    "permission denied",
    "not permitted",
    "eacces",
    "eperm",
    "accessdenied",
    "cross-device",
    "no new privileges",
    "read-only file system",
    "not writable",
    "readonly database",
    "unable to open database file",
];

pub fn tells_of_refusal(line: &str) -> bool {
    let line = line.to_lowercase();
    REFUSALS.iter().any(|words| line.contains(words))
}

/// The first lines of the output that tell of a refusal.
pub fn refusals(output: &str) -> Vec<String> {
    output.lines().filter(|line| tells_of_refusal(line)).take(20).map(str::to_owned).collect()
}

/// Whether a line that tells of a refusal names a path, or has the words that only the system uses.
pub fn is_systems_refusal(line: &str) -> bool {
    let names_path =
        line.split([' ', '\'', '"', '‘', '(']).any(|word| word.starts_with('/') && word.len() > 1);
    names_path
        || ["Operation not permitted", "no new privileges", "database"]
            .iter()
            .any(|words| line.contains(words))
}
