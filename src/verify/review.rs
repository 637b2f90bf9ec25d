//! What the reviewer is shown first, and reading its answers.

use serde::Deserialize;
use serde_json::Value;

use super::test_files;
use crate::base::text;
use crate::git::patch::Weight;
use crate::toolchain;

pub const REVIEW_SCHEMA: &str = include_str!("../../schemas/review.schema.json");

/// How much a file matters to somebody who judges a change.
pub fn weight_in_diff(path: &str) -> Weight {
    if toolchain::is_lock_file(path) || toolchain::is_generated(path) {
        Weight::NameOnly
    } else if test_files::is_code(path) {
        Weight::Code
    } else if toolchain::is_prose(path) {
        Weight::Prose
    } else {
        Weight::Other
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct ReviewAnswer {
    index: f64,
    /// `None` means that only a person can tell. The key itself must be there.
    #[serde(deserialize_with = "Option::deserialize")]
    pub met: Option<bool>,
    #[serde(default)]
    pub evidence: String,
    /// `files` and `test` take any JSON, so that a reply which has them in the wrong shape still gives its verdict.
    #[serde(default)]
    files: Value,
    #[serde(default)]
    test: Value,
}

impl ReviewAnswer {
    /// The files that make the statement true, as the reviewer wrote them.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.files.as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// The file and the name of the test that would fail were it untrue.
    pub fn test(&self) -> Option<(&str, &str)> {
        self.test["file"].as_str().zip(self.test["name"].as_str())
    }
}

/// The answer to each question, or what is wrong with the reply. One that is not needed may be missing.
pub fn read_answers(reply: Option<&Value>, is_needed: &[bool]) -> Result<Vec<Option<ReviewAnswer>>, String> {
    let listed = reply.and_then(|reply| reply.get("criteria")?.as_array());
    let listed = listed.ok_or("it held no JSON object with a `criteria` list")?;
    let answers: Vec<ReviewAnswer> =
        listed.iter().filter_map(|answer| ReviewAnswer::deserialize(answer).ok()).collect();
    let pick = |number: usize| {
        // Of two answers to one question, the less favourable stands.
        let given = answers.iter().filter(|answer| answer.index == number as f64);
        match given.min_by_key(|answer| answer.met.map_or(1, |met| u8::from(met) * 2)) {
            None => Err(format!("question {number} was not answered")),
            Some(answer) if answer.met.is_some() && answer.evidence.trim().is_empty() => {
                Err(format!("the answer to question {number} cited no evidence"))
            }
            Some(answer) => {
                Ok(ReviewAnswer { evidence: text::abridged(&answer.evidence, 1500), ..answer.clone() })
            }
        }
    };
    let read = |(is_needed, number): (&bool, usize)| match pick(number) {
        Err(_) if !is_needed => Ok(None),
        picked => picked.map(Some),
    };
    is_needed.iter().zip(1..).map(read).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_question_needs_an_answer_with_evidence() {
        let read = |criteria| {
            let answers = read_answers(Some(&json!({ "criteria": criteria })), &[true, false])?;
            Ok::<_, String>(answers[0].as_ref().unwrap().met)
        };
        let (yes, no) = (
            json!({"index": 1, "met": true, "evidence": "a.rs:1"}),
            json!({"index": 1, "met": false, "evidence": "gone"}),
        );
        assert_eq!(read(json!([{"index": 9, "met": false}, yes])), Ok(Some(true)));
        assert_eq!(read(json!([yes, no])), Ok(Some(false)));
        assert_eq!(read(json!([{"index": 1, "met": null}])), Ok(None));
        assert!(read(json!([{"index": 1, "met": true, "evidence": " "}])).is_err());
        assert!(read(json!([{"index": 1, "evidence": "x"}])).is_err());
        assert!(read(json!([])).is_err());
    }
}
