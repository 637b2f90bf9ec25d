//! What calls have spent, and how much of a subscription is left.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::base::text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Input, cached or not, plus output.
    pub tokens: u64,
    /// The part of the input that was read from the provider's cache.
    #[serde(default)]
    pub cached_tokens: u64,
    #[serde(default)]
    pub output_tokens: u64,
    pub cost_usd: Option<f64>,
}

impl Usage {
    /// Input that was written to the cache counts as uncached.
    pub(super) fn of(uncached: u64, cached: u64, output: u64) -> Self {
        let tokens = uncached.saturating_add(cached).saturating_add(output);
        Self { tokens, cached_tokens: cached, output_tokens: output, cost_usd: None }
    }

    pub fn add(&mut self, more: Self) {
        let cost_usd = self.cost_usd.into_iter().chain(more.cost_usd).reduce(|sum, cost| sum + cost);
        *self = Self { cost_usd, ..self.combined(more, u64::saturating_add) };
    }

    /// What a running total has gained since it was `earlier`.
    pub(super) fn since(self, earlier: Self) -> Self {
        let cost_usd = self.cost_usd.map(|cost| (cost - earlier.cost_usd.unwrap_or(0.0)).max(0.0));
        Self { cost_usd, ..self.combined(earlier, u64::saturating_sub) }
    }

    pub fn times(self, factor: f64) -> Self {
        let cost_usd = self.cost_usd.map(|cost| cost * factor);
        Self { cost_usd, ..self.combined(self, |count, _| (count as f64 * factor) as u64) }
    }

    fn combined(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            tokens: combine(self.tokens, other.tokens),
            cached_tokens: combine(self.cached_tokens, other.cached_tokens),
            output_tokens: combine(self.output_tokens, other.output_tokens),
            cost_usd: None,
        }
    }

    /// The tokens by kind, as in `900 uncached, 8,000 cached, 100 output`. `None` if the agent gave only their sum.
    pub fn by_kind(self) -> Option<String> {
        let known = self.cached_tokens.saturating_add(self.output_tokens);
        let [uncached, cached, output] =
            [self.tokens.saturating_sub(known), self.cached_tokens, self.output_tokens].map(text::thousands);
        (known > 0).then(|| format!("{uncached} uncached, {cached} cached, {output} output"))
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.tokens == 0 && self.cost_usd.is_none() {
            return formatter.write_str("none reported");
        }
        let kinds = self.by_kind().map(|kinds| format!(" ({kinds})")).unwrap_or_default();
        let cost = self.cost_usd.map(|cost| format!(", about ${cost:.2}")).unwrap_or_default();
        write!(formatter, "{}{kinds}{cost}", text::thousands(self.tokens))
    }
}

/// A period over which a subscription limits usage, such as five hours or a week.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub used_percent: f64,
    pub resets: DateTime<Utc>,
}

impl Window {
    pub(super) fn new(used_percent: Option<f64>, unix_reset: Option<i64>) -> Option<Self> {
        Some(Self { used_percent: used_percent?, resets: DateTime::from_timestamp(unix_reset?, 0)? })
    }
}
