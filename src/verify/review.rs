//! Reading the reviewer's answers.

use serde::Deserialize;

use crate::base::text;

pub const REVIEW_SCHEMA: &str = include_str!("../../schemas/review.schema.json");

#[derive(Clone, Debug, Deserialize)]
pub struct Answer {
    index: f64,
    /// `None` means that only a person can tell. The key itself must be there.
    #[serde(deserialize_with = "Option::deserialize")]
    pub met: Option<bool>,
    #[serde(default)]
    pub evidence: String,
}

/// One answer for each of `count` questions, or what is wrong with the reply.
pub fn read_answers(reply: Option<&serde_json::Value>, count: usize) -> Result<Vec<Answer>, String> {
    let listed = reply.and_then(|reply| reply.get("criteria")?.as_array());
    let listed = listed.ok_or("it held no JSON object with a `criteria` list")?;
    let answers: Vec<Answer> = listed.iter().filter_map(|answer| Answer::deserialize(answer).ok()).collect();
    let pick = |number: usize| {
        // Of two answers to one question, the less favourable stands.
        let given = answers.iter().filter(|answer| answer.index == number as f64);
        match given.min_by_key(|answer| answer.met.map_or(1, |met| u8::from(met) * 2)) {
            None => Err(format!("question {number} was not answered")),
            Some(answer) if answer.met.is_some() && answer.evidence.trim().is_empty() => {
                Err(format!("the answer to question {number} cited no evidence"))
            }
            Some(answer) => Ok(Answer { evidence: text::abridged(&answer.evidence, 1500), ..answer.clone() }),
        }
    };
    (1..=count).map(pick).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_question_needs_an_answer_with_evidence() {
        let read =
            |criteria| read_answers(Some(&json!({ "criteria": criteria })), 1).map(|answers| answers[0].met);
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
