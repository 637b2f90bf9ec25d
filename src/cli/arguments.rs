//! The command line as it was typed, with the command put first.

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command};

use crate::settings::Flags;

/// Takes the arguments after the program's name, and moves the options that stand before the command behind it.
pub fn command_first(program: &Command, mut words: Vec<OsString>) -> Vec<OsString> {
    let option = |word: &OsString| {
        let word = word.to_string_lossy();
        let long = word.strip_prefix("--")?;
        let (name, has_value) = long.split_once('=').map_or((long, false), |(name, _)| (name, true));
        let option = program.get_arguments().find(|option| option.get_long() == Some(name))?;
        Some(1 + usize::from(option.get_action().takes_values() && !has_value))
    };
    let mut options = 0;
    while let Some(length) = words.get(options).and_then(option) {
        options += length;
    }
    let mut command = program;
    let mut end = options;
    while let Some(inner) = words.get(end).and_then(|word| command.find_subcommand(word)) {
        (command, end) = (inner, end + 1);
    }
    if end > options {
        words[..end].rotate_left(options);
    }
    words
}

/// The options of a run that were given to a command, as words for another command line.
pub fn options_of_run(matches: &ArgMatches) -> Vec<String> {
    let words = |option: &Arg| -> Vec<String> {
        let (id, long) = (option.get_id().as_str(), format!("--{}", option.get_long().unwrap_or_default()));
        if matches.value_source(id) != Some(ValueSource::CommandLine) {
            return Vec::new();
        }
        if !option.get_action().takes_values() {
            return vec![long];
        }
        let values = matches.get_raw(id).into_iter().flatten();
        values.flat_map(|value| [long.clone(), value.to_string_lossy().into_owned()]).collect()
    };
    Flags::augment_args(Command::new("run")).get_arguments().flat_map(words).collect()
}

#[test]
fn options_before_the_command_go_behind_it() {
    use clap::CommandFactory;

    for (typed, expected) in [
        ("--prd a.json status US-1", "status --prd a.json US-1"),
        ("--commit --project=x hook install", "hook install --commit --project=x"),
        ("--prd status", "--prd status"),
        ("--story run --commit", "--story run --commit"),
        ("status --prd a", "status --prd a"),
        ("--prd", "--prd"),
    ] {
        let words = command_first(&super::CommandLine::command(), typed.split(' ').map(Into::into).collect());
        assert_eq!(words.join(" ".as_ref()), expected);
    }
}
