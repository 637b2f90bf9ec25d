//! Confinement on macOS. It is compiled on every system, so that every build checks it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use super::WriteRules;
use crate::process::{Child, Ending};

/// The path is absolute, because a program that is found on `PATH` could be the project's own.
const PROGRAM: &str = "/usr/bin/sandbox-exec";

/// Whether `sandbox-exec` works. It does not where ralph-flow is itself in a sandbox.
pub(super) fn works() -> bool {
    let trial = Child::new(PROGRAM).args(["-p", "(version 1)(allow default)", "/usr/bin/true"]);
    trial.probe().is_ok_and(|(ending, _)| ending == Ending::Exited(0))
}

/// The program and the arguments that run a command under these rules.
pub(super) fn wrapper(writing: &WriteRules, reading: &WriteRules) -> Vec<OsString> {
    let (mut profile, mut words) = ("(version 1)(allow default)".to_owned(), vec![OsString::from(PROGRAM)]);
    // Of the rules that match, the last one counts.
    let mut add = |is_allowed: bool, operation: &str, filter: &str, path: &Path| {
        // Paths go in as parameters, so that no name is read as part of the profile.
        let (verb, name) = (if is_allowed { "allow" } else { "deny" }, format!("PATH{}", words.len() / 2));
        profile += &format!(r#"({verb} {operation} ({filter} (param "{name}")))"#);
        let mut definition = OsString::from(format!("{name}="));
        definition.push(path);
        words.extend(["-D".into(), definition]);
    };
    for (rules, operation) in [(writing, "file-write*"), (reading, "file-read-data")] {
        rules.iter().for_each(|(path, is_allowed)| add(is_allowed, operation, "subpath", path));
    }
    // Rules go by path, so a sealed folder must not be moved with one of the folders above it.
    let sealed = writing.iter().filter(|(_, is_allowed)| !is_allowed);
    let above: BTreeSet<&Path> = sealed.flat_map(|(path, _)| path.ancestors().skip(1)).collect();
    above.into_iter().for_each(|folder| add(false, "file-write-unlink", "literal", folder));
    words.extend(["-p".into(), profile.into()]);
    words
}

#[test]
fn inner_rules_come_last_and_paths_stay_out_of_the_profile() {
    let mut writing = WriteRules::all(false);
    writing.set(["/tmp/a\")".into()], false);
    writing.set(["/tmp".into()], true);
    let words: Vec<String> =
        wrapper(&writing, &WriteRules::all(true)).into_iter().flat_map(OsString::into_string).collect();
    let paths: Vec<&str> = words.iter().filter_map(|word| Some(word.split_once('=')?.1)).collect();
    assert_eq!(paths, ["/", "/tmp", "/tmp/a\")", "/", "/", "/tmp"]);
    let rules = [
        r#"(deny file-write* (subpath (param "PATH0")))"#,
        r#"(allow file-write* (subpath (param "PATH1")))"#,
        r#"(deny file-write* (subpath (param "PATH2")))"#,
        r#"(allow file-read-data (subpath (param "PATH3")))"#,
        r#"(deny file-write-unlink (literal (param "PATH4")))"#,
        r#"(deny file-write-unlink (literal (param "PATH5")))"#,
    ];
    assert_eq!(words.last().unwrap(), &format!("(version 1)(allow default){}", rules.concat()));
}
