//! Turning a sentence into words with meanings, with its negations worked out.

use super::vocabulary::Meaning::{self, *};
use super::vocabulary::{exact, meaning};

/// The most characters that a vocabulary entry has, in a language that is written without spaces.
const LONGEST_ENTRY: usize = 7;
/// How far a negation reaches: "without any new import errors".
const REACH: usize = 5;

#[derive(Clone, Copy, Debug)]
pub struct Word<'a> {
    pub text: &'a str,
    pub meaning: Meaning,
}

impl Word<'_> {
    pub fn is_success(&self) -> bool {
        matches!(self.meaning, Pass | Fine)
    }

    /// Whether the word may stand between a check and its outcome without changing the claim.
    pub fn is_glue(&self) -> bool {
        matches!(
            self.meaning,
            Names(_) | Hints(_) | Compiles | Command(_) | Run | Verify | Exit | With | In | And | Filler
        ) || matches!(self.meaning, Comma | Colon | Open | Close)
    }
}

/// Appends the words of `text`.
pub fn read<'a>(text: &'a str, words: &mut Vec<Word<'a>>) {
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let length = if let Some(meaning) = punctuation(first, after) {
            words.push(Word { text: &rest[..first.len_utf8()], meaning });
            first.len_utf8()
        } else if is_unspaced(first) {
            read_unspaced(rest, words)
        } else if is_letter(first) || (first == '-' && after.starts_with('-')) {
            read_spaced(rest, words)
        } else {
            first.len_utf8()
        };
        rest = &rest[length..];
    }
}

fn punctuation(c: char, after: &str) -> Option<Meaning> {
    Some(match c {
        '.' | '!' | '?' if after.chars().next().is_none_or(char::is_whitespace) => Stop,
        ';' | '\n' | '。' | '；' => Stop,
        ',' | '，' | '、' => Comma,
        ':' | '：' | '—' | '–' | '→' => Colon,
        '-' if after.starts_with([' ', '>']) => Colon,
        '(' | '（' => Open,
        ')' | '）' => Close,
        '&' | '+' => And,
        '✓' | '✔' | '✅' => Fine,
        '≥' | '≤' | '|' => Other,
        _ => return None,
    })
}

/// Whether the character is Thai, kana, Han or Hangul, where spaces don't set each word apart.
pub fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{e7f}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

fn is_letter(c: char) -> bool {
    let is_mark = matches!(c, '\u{300}'..='\u{36f}' | '\u{900}'..='\u{963}');
    (c.is_alphanumeric() || is_mark) && !is_unspaced(c)
}

fn read_unspaced<'a>(text: &'a str, words: &mut Vec<Word<'a>>) -> usize {
    let ends = text.char_indices().take(LONGEST_ENTRY).map(|(at, c)| at + c.len_utf8());
    let known = ends.filter_map(|end| Some((end, exact(&text[..end])?))).last();
    let (length, meaning) = known.unwrap_or((text.ceil_char_boundary(1), Other));
    let continues =
        words.last().is_some_and(|last| last.meaning == Other && last.text.starts_with(is_unspaced));
    if meaning != Other || !continues {
        words.push(Word { text: &text[..length], meaning });
    }
    length
}

fn read_spaced<'a>(text: &'a str, words: &mut Vec<Word<'a>>) -> usize {
    let end = text.find(|c| !is_letter(c) && !"-_./'’%".contains(c)).unwrap_or(text.len());
    let word = text[..end].trim_end_matches(['.', '\'', '’']);
    let of = |text| Word { text, meaning: meaning(&str::to_lowercase(text).replace('’', "'")) };
    let gates =
        |separator| word.split(separator).filter(|part| matches!(of(part).meaning, Names(_) | Hints(_)));
    if word.contains('/') && !word.contains('.') && gates('/').count() > 1 {
        words.extend(word.split('/').map(of));
    } else if let Some((_, elided)) = word.split_once(['\'', '’']).filter(|(article, _)| article.len() == 1)
    {
        words.push(of(elided));
    } else if word.starts_with("--") {
        words.push(Word { text: word, meaning: Other });
    } else {
        words.push(of(word));
    }
    word.len()
}

/// Rewrites "no errors" and "exits 0" as a pass, and "does not pass" and "exits 1" as a failure.
pub fn resolve(clause: &mut [Word]) {
    for at in 0..clause.len() {
        let word = clause[at];
        let after = &clause[at + 1..];
        let next = after.iter().position(|word| !matches!(word.meaning, Filler | With | Colon));
        let next = next.map(|offset| (at + 1 + offset, after[offset]));
        match (word.meaning, next) {
            // "Returns 0 results" counts something.
            (Exit, Some((to, Word { meaning: Zero, .. }))) if is_counted(clause.get(to + 1)) => {}
            (Exit, Some((to, Word { meaning: Zero, .. }))) => {
                (clause[at].meaning, clause[to].meaning) = (Pass, Filler);
            }
            (Exit, Some((_, code))) if code.text.parse::<u8>().is_ok() => clause[at].meaning = Fail,
            (Fault | Fail, Some((to, negation))) if is_postfix_negation(negation) => {
                (clause[at].meaning, clause[to].meaning) = (Pass, Filler);
            }
            (Pass | Fine, Some((_, negation))) if negates_backward(negation, &clause[at + 1..]) => {
                clause[at].meaning = Fail;
            }
            (Pass, _)
                if after
                    .first()
                    .is_some_and(|word| word.meaning == Handed || word.text.starts_with("--")) =>
            {
                clause[at].meaning = Other;
            }
            (Not | Zero, _) => negate(&mut clause[at..]),
            _ => {}
        }
    }
}

fn is_counted(word: Option<&Word>) -> bool {
    word.is_some_and(|word| matches!(word.meaning, Other | Fault | Names(_)))
}

fn is_postfix_negation(word: Word) -> bool {
    word.meaning == Zero || (word.meaning == Not && (!word.text.is_ascii() || word.text == "yok"))
}

/// Whether the word negates the success before it, as in "ne passe pas" and "成功しない", but not in "passes, no errors" or
/// "通过无错误".
fn negates_backward(word: Word, after: &[Word]) -> bool {
    const POSTFIX: &[&str] = &["pas", "nicht", "niet", "ない", "ません", "않", "안됨"];
    POSTFIX.contains(&word.text) && !after.iter().take(REACH).any(|word| word.meaning == Fault)
}

/// Applies the negation that `words` starts with.
fn negate(words: &mut [Word]) {
    let ends =
        |word: &Word| matches!(word.meaning, Fault | Fail | Pass | Fine | Compiles | Comma | Command(_));
    let Some(to) = words.iter().take(REACH).position(ends) else { return };
    let is_direct = words[1..to].iter().all(Word::is_glue);
    match words[to].meaning {
        Fault | Fail => {
            (words[0].meaning, words[to].meaning) = (Filler, Pass);
            let listed =
                words[to + 1..].iter_mut().take_while(|word| word.is_glue() || word.meaning == Fault);
            listed.filter(|word| word.meaning == Fault).for_each(|word| word.meaning = Filler);
        }
        Pass | Fine | Compiles | Command(_) if is_direct && words[0].meaning == Not => {
            words[0].meaning = Fail;
            if words[to].is_success() {
                words[to].meaning = Fail;
            }
        }
        _ => {}
    }
}
