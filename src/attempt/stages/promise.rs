//! A prompt loop with a completion promise is not done until the agent gives it.

use crate::attempt::Attempt;
use crate::attempt::finding::{Finding, Standing};
use crate::attempt::stage_order::Stage;
use crate::stop;
use crate::verify::promise;

pub fn run(attempt: &mut Attempt) -> stop::Result<()> {
    let Some(promise) = attempt.input.rules.task.promise() else { return Ok(()) };
    let standing = promise::missing(&attempt.answer.message, promise).map_or(Standing::Met, Standing::NotMet);
    // With no checks, the agent's word is all that the user asked for.
    let is_proof = attempt.plan().checks.iter().all(|check| check.implied);
    attempt.findings.all.push(Finding { is_proof, ..Finding::new(Stage::Promise, promise, standing) });
    Ok(())
}
