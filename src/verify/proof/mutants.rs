//! Choosing the few mutants that are tried.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::lines::{File, Line};
use super::mutations::{self, Context};
use crate::verify::toolchain::file_name;

/// More lines than this would not change the choice.
const MOST_LINES: usize = 2000;

/// Within [`NEAR`] lines of these, wrong code could destroy something.
const DESTRUCTIVE: &str = "rmtree,os.remove,unlink,rmdir,remove_dir,remove_file,os.Remove,rmSync,fs.rm,rimraf,\
    rm -,rm_rf,kill(,killpg,DROP TABLE,DROP DATABASE,Files.delete";
const NEAR: usize = 15;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Statements that report something. Tests seldom look at their words.
static REPORT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(raise|throw|assert)( |$)|^(panic|unreachable|todo|bail|eprintln|debug|trace|info|warn|error)!?\(",
        r"|^(debug_)?assert[a-z_]*!?\(|^(self\.|this\.)?_?(log|logger|logging|LOG|LOGGER|slog|tracing|warnings)(\.|::)",
        r"|^console\.(debug|info|warn|error)|^return (Err\(|(.* )?(err|fmt\.Errorf\(.*|errors\.New\(.*)$)"
    ))
});
static HANDLER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(\} )?((except|catch|rescue|finally)([ :(]|$)|Err\(|if .*err != nil|if __name__|if TYPE_CHECKING)",
    )
});
static FUNCTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?:^| )(?:def|fn|fun|function\*?|func(?: \(.*?\))?) +([[:word:]]+)",
        r"|([[:word:]]+) *[=:] *(?:async )?(?:function|\(.*=>)|^(?:[[:word:]<>\[\]]+ )*([[:word:]]+)\(.*\{$"
    ))
});

/// A file with one line made wrong.
pub struct Mutant<'a> {
    pub path: &'a str,
    /// From 1.
    pub line: usize,
    pub was: &'a str,
    pub becomes: String,
    text: &'a str,
    offset: usize,
}

impl Mutant<'_> {
    pub fn file(&self) -> String {
        [&self.text[..self.offset], &self.becomes, &self.text[self.offset + self.was.len()..]].concat()
    }
}

/// An honest story should lose no time, so lines that its `tests` seem to run come first. Lines of one rank are
/// spread over the change, and every line has a turn before any has a second.
pub fn choose<'a>(files: &[File<'a>], tests: &str, is_new_behaviour: bool) -> Vec<Mutant<'a>> {
    let tested: HashSet<&str> = tests.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let written = files.iter().flat_map(|file| (0..file.lines.len()).map(move |at| (file, at)));
    let written = written.filter(|(file, at)| file.lines[*at].is_written).take(MOST_LINES);
    let mut ranked = Vec::new();
    for (place, (file, at)) in written.filter(|(file, at)| may_mutate(file, *at)).enumerate() {
        let Line { number: line, offset, text: was, .. } = file.lines[at];
        let chance = chance_of_running(file, at, &tested);
        let context = Context { file, at, is_in_function: function(file, at).is_some(), is_new_behaviour };
        for (turn, mutation) in mutations::of(&context).into_iter().enumerate() {
            let rank = (mutation.is_subtle, chance < 0, turn, Reverse(chance), spread(place));
            ranked.push((
                rank,
                Mutant { path: file.path, line, was, becomes: mutation.text, text: file.text, offset },
            ));
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, mutant)| mutant).collect()
}

/// An order in which neighbours are far apart, for a list of any length: the fractions of the golden ratio.
fn spread(place: usize) -> u32 {
    (place as u32).wrapping_mul(0x9e37_79b9)
}

/// The line, and those that enclose it.
fn outwards<'f>(file: &'f File, at: usize) -> impl Iterator<Item = &'f Line<'f>> {
    std::iter::successors(Some(at), |&at| file.lines[at].parent).map(|at| &file.lines[at])
}

fn may_mutate(file: &File, at: usize) -> bool {
    let near = &file.lines[at.saturating_sub(NEAR)..file.lines.len().min(at + NEAR)];
    !outwards(file, at).any(|line| REPORT.is_match(&line.code))
        && !near.iter().any(|line| DESTRUCTIVE.split(',').any(|sign| line.text.contains(sign)))
}

/// The name of the outermost function that the line is in.
fn function<'f>(file: &'f File, at: usize) -> Option<&'f str> {
    let name =
        |line: &'f Line| Some(FUNCTION.captures(&line.code)?.iter().skip(1).flatten().next()?.as_str());
    outwards(file, at).skip(1).filter_map(name).last()
}

/// How likely the tests are to run the line. Below 0, it only deals with errors.
fn chance_of_running(file: &File, at: usize, tested: &HashSet<&str>) -> i8 {
    let next = file.lines.get(at + 1).filter(|next| next.parent == Some(at));
    if next.is_some_and(|next| REPORT.is_match(&next.code))
        || outwards(file, at).any(|it| HANDLER.is_match(&it.code))
    {
        return -1;
    }
    let is_named = function(file, at).is_some_and(|name| tested.contains(name));
    let stem = file_name(file.path).split('.').next().unwrap_or_default();
    2 * i8::from(is_named) + i8::from(tested.contains(stem))
}
