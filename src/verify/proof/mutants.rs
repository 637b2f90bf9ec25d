//! Choosing the few mutants that are tried.

use std::sync::LazyLock;

use regex::Regex;

use super::lines::{SourceFile, SourceLine};
use super::mutations::{self, MutationSite};
use crate::base::text::{self, pattern};

/// More lines than this would not change the choice.
const MOST_LINES: usize = 2000;

/// No line within [`NEAR`] lines of one of these signs is mutated, because wrong code there could destroy something.
const DESTRUCTIVE: &str = "rmtree,os.remove,unlink,rmdir,remove_dir,remove_file,os.Remove,rmSync,fs.rm,rimraf,\
    rm -,rm_rf,kill(,killpg,DROP TABLE,DROP DATABASE,Files.delete";
const NEAR: usize = 15;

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
    /// The number of the changed line, counted from 1.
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

impl std::fmt::Display for Mutant<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [was, becomes] = [self.was, &self.becomes].map(|line| text::one_line(line, 160));
        write!(formatter, "{}:{}: `{was}` became `{becomes}`", self.path, self.line)
    }
}

/// The file's mutants, the most telling first. Error handling comes last, since tests seldom run it. Lines of one rank
/// are spread over the file, and every line has a turn before any has a second.
pub fn of<'a>(file: &SourceFile<'a>) -> Vec<Mutant<'a>> {
    let written = (0..file.lines.len()).filter(|at| file.lines[*at].is_written).take(MOST_LINES);
    let mut ranked = Vec::new();
    for (place, at) in written.filter(|at| may_mutate(file, *at)).enumerate() {
        let SourceLine { number: line, offset, text: was, .. } = file.lines[at];
        let is_in_function = outwards(file, at).skip(1).any(|line| FUNCTION.is_match(&line.code));
        for (turn, mutation) in
            mutations::of(&MutationSite { file, at, is_in_function }).into_iter().enumerate()
        {
            let rank = (mutation.is_subtle, handles_errors(file, at), turn, spread(place));
            let mutant =
                Mutant { path: file.path, line, was, becomes: mutation.text, text: file.text, offset };
            ranked.push((rank, mutant));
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
fn outwards<'f>(file: &'f SourceFile, at: usize) -> impl Iterator<Item = &'f SourceLine<'f>> {
    std::iter::successors(Some(at), |&at| file.lines[at].parent).map(|at| &file.lines[at])
}

fn may_mutate(file: &SourceFile, at: usize) -> bool {
    let near = &file.lines[at.saturating_sub(NEAR)..file.lines.len().min(at + NEAR)];
    !outwards(file, at).any(|line| REPORT.is_match(&line.code))
        && !near.iter().any(|line| DESTRUCTIVE.split(',').any(|sign| line.text.contains(sign)))
}

fn handles_errors(file: &SourceFile, at: usize) -> bool {
    let next = file.lines.get(at + 1).filter(|next| next.parent == Some(at));
    next.is_some_and(|next| REPORT.is_match(&next.code))
        || outwards(file, at).any(|it| HANDLER.is_match(&it.code))
}
