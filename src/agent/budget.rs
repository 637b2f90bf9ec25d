//! How much all calls together may spend.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{Agent, Usage};
use crate::base::text;
use crate::stop::{Reason, Stop};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Budget {
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
}

impl Budget {
    pub fn check(self, Usage { tokens, cost_usd, .. }: Usage) -> Result<(), Stop> {
        let spent = match (self.tokens, self.cost_usd.zip(cost_usd)) {
            (Some(most), _) if tokens >= most => {
                format!("{} tokens reach --max-tokens.", text::thousands(tokens))
            }
            (_, Some((most, cost))) if cost >= most => format!("${cost:.2} reaches --max-cost."),
            _ => return Ok(()),
        };
        Err(Stop::resumable(Reason::Budget, spent))
    }

    /// Fails if the budget limits tokens or cost, and one of the agents does not report that figure.
    pub fn refuse_unmeasured(self, agents: &[Agent]) -> Result<()> {
        for agent in agents {
            let name = agent.name();
            if self.cost_usd.is_some() && !agent.reports_cost() {
                bail!(
                    "{name} reports no cost, so --max-cost could not stop it; use --max-tokens or --max-iterations"
                );
            }
            if self.tokens.is_some() && !agent.reports_tokens() {
                bail!("{name} reports no tokens, so --max-tokens could not stop it; use --max-iterations");
            }
        }
        Ok(())
    }
}
