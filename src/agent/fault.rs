//! Telling why a call failed from the CLI's own error text. Never give it the model's words.

use std::sync::LazyLock;

use chrono::{DateTime, TimeDelta, Utc};
use jiff::ZonedDateTime;
use regex::Regex;

use super::facts::Facts;
use super::{Outcome, reset};
use crate::base::text;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    Login,
    Credit,
    Model,
    Limit(Option<DateTime<Utc>>),
    Outage,
    /// The request itself is refused, so waiting won't help, whatever status comes with it.
    Refused,
    /// The conversation is too long for the model.
    Full,
    FullAutoRejected,
    NoSandbox,
    Root,
    /// The CLI refused its arguments or its configuration.
    Setup,
    /// The event says only that something went wrong.
    SeeStderr,
    Other,
}

impl Cause {
    /// Whether an allowance is used up, which no quick retry will change.
    pub fn is_used_up(self) -> bool {
        matches!(self, Self::Limit(_) | Self::Credit)
    }
}

/// An error that says to come back later than this is a limit, whatever it calls itself.
const LONGEST_OUTAGE: TimeDelta = TimeDelta::minutes(15);

/// Patterns over lower-case text. The first that matches decides.
type CausePatterns = Vec<(Cause, Regex)>;

static API_ERRORS: LazyLock<CausePatterns> = LazyLock::new(|| {
    compile(&[
        (Cause::Refused, r"content.(filter|policy)|usage polic|flagged|(for|with) (long|1m) context"),
        // These are matched early, because they pass in a moment although they speak of limits and budgets.
        (Cause::Outage, r"retry.budget|per.(second|min)"),
        (Cause::Credit, SPENDING),
        (
            Cause::Limit(None),
            r"usage.(limit|cap|quota|allowance)|(limit|cap) on [a-z ]*usage|out of (extra )?usage",
        ),
        (
            Cause::Limit(None),
            r"(hit|reached) your [^.]*limit|(hour|daily|weekly|monthly|session)[a-z ]{1,9}(limit|quota)",
        ),
        (Cause::Limit(None), r"exhausted your (capacity|quota)"),
        // This comes before the patterns for credit, because a limit per minute may mention quotas and billing.
        (Cause::Outage, r"(retry|try again) in [0-9]"),
        (
            Cause::Credit,
            r"status:? 402|quota exceeded|insufficient.(quota|credit|balance|funds)|credit balance",
        ),
        (
            Cause::Credit,
            r"out of credits|billing|payment required|upgrade to plus|exceeded your [a-z ]*quota",
        ),
        (Cause::Limit(None), r"per.(day|week|month)|(plan|subscription|account).{1,10}limit"),
        (Cause::Limit(None), r"(quota|allowance|usage).{1,20}(exhausted|exceeded|reached|used up|depleted)"),
        (Cause::Model, MODEL),
        (Cause::Login, r"(status|error):? 40[13]|unauthori[sz]ed|authentication|not logged in|/login"),
        (
            Cause::Login,
            r"(invalid|incorrect|missing) [a-z-]*api.key|api.key (is )?(not valid|missing|expired)",
        ),
        (
            Cause::Login,
            r"(log|sign) ?in again|token (has |was |is )?(expired|revoked)|could not be refreshed",
        ),
        (Cause::Full, r"context (window|length)|too long|too large"),
        (Cause::Outage, r"(status|error):? (408|429|5[0-9][0-9])|rate.limit|too many requests|overloaded"),
        (
            Cause::Outage,
            r"at capacity|high demand|server.error|bad gateway|unavailable|resource.{1,10}exhausted",
        ),
        (Cause::Outage, r"connect|network|timed out|timeout|fetch failed|error sending request|socket"),
        (Cause::Outage, r"econn|enotfound|eai_again|internal error|error occurred while processing"),
    ])
});

static START_UP_ERRORS: LazyLock<CausePatterns> = LazyLock::new(|| {
    compile(&[
        (Cause::FullAutoRejected, r"(?m)^error.*--full-auto"),
        (Cause::NoSandbox, r"sandbox required but unavailable"),
        (Cause::Root, r"cannot be used with root"),
        (Cause::Model, MODEL),
        (Cause::Login, r"set an auth method|not logged in|invalid api.key|error authenticating|_api_key"),
        (Cause::Setup, r"unexpected argument|unknown (option|argument)|invalid value|multiple times"),
        (
            Cause::Setup,
            r"unknown (configuration|field|feature|variant)|unrecognized subcommand|invalid type|is invalid",
        ),
        (Cause::Setup, r"error loading config|not inside a trusted directory|required mcp server"),
    ])
});

const SPENDING: &str = concat!(
    r"(spend|spending|cost|budget|credit|billing|key).(hard.)?(limit|cap\b|threshold)|(limit|cap) on [a-z ]*spend|",
    r"(budget|credits|funds).{0,12}(exceeded|exhausted|reached|used up|depleted)|",
    r"(exceeded|exhausted|over|used all).{0,20}(budget|credits)",
);

const MODEL: &str = concat!(
    r"model.not.found|(unknown|invalid|unsupported) model|issue with the selected model|",
    r"model\S*( \S+)? (does not exist|is not found|not found|is not supported)",
);

fn compile(table: &[(Cause, &str)]) -> CausePatterns {
    table.iter().filter_map(|(cause, pattern)| Some((*cause, Regex::new(pattern).ok()?))).collect()
}

fn first_cause(patterns: &CausePatterns, text: &str) -> Cause {
    let text = text::head(text, 4000).to_lowercase();
    patterns.iter().find(|(_, sign)| sign.is_match(&text)).map_or(Cause::Other, |(cause, _)| *cause)
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fault {
    pub cause: Cause,
    pub message: String,
}

impl Fault {
    pub fn new(cause: Cause, message: &str) -> Self {
        Self { cause, message: text::one_line(text::head(message, 8000), 400) }
    }

    /// Makes a fault from an error event, with the HTTP status if the event has one.
    pub fn from_error(message: &str, status: Option<u64>) -> Self {
        let status = status.map(|status| format!("status {status}. ")).unwrap_or_default();
        let now = Utc::now();
        let reset =
            || DateTime::from_timestamp(reset::stated(message, &ZonedDateTime::now())?.as_second(), 0);
        let cause = match first_cause(&API_ERRORS, &(status + message)) {
            Cause::Limit(_) => Cause::Limit(reset()),
            Cause::Outage | Cause::Credit if reset().is_some_and(|it| it > now + LONGEST_OUTAGE) => {
                Cause::Limit(reset())
            }
            cause => cause,
        };
        Self::new(cause, message)
    }

    /// Makes a fault from the stderr of a CLI that gave up before it did any work.
    pub fn from_start_up(stderr: &str) -> Self {
        let mut faults = stderr.lines().map(|line| (first_cause(&START_UP_ERRORS, line), line));
        match faults.find(|(cause, _)| *cause != Cause::Other) {
            Some((cause, line)) => Self::new(cause, line),
            None => Self::new(Cause::Other, &text::safe_tail(stderr, 400)),
        }
    }

    pub fn outcome(self, facts: &Facts) -> Outcome {
        let name = facts.name;
        let message = self.message;
        let (problem, fix) = match self.cause {
            Cause::Limit(reset) => return Outcome::Limited(reset),
            Cause::Outage => return Outcome::Outage(message),
            Cause::Refused | Cause::Full | Cause::Other | Cause::SeeStderr => {
                return Outcome::Failed(message);
            }
            Cause::Login => ("is not logged in, or its key was refused", facts.login),
            Cause::Credit => (
                "has no credit, or has reached a limit on spending",
                "add credit or raise the limit, or log in to another account",
            ),
            Cause::Model => ("does not know the model", "name another with --model or --reviewer-model"),
            Cause::NoSandbox => ("can't start its sandbox", "run `ralph-flow doctor`"),
            Cause::Root => ("refuses --dangerous as root", "run as another user, or drop --dangerous"),
            Cause::Setup | Cause::FullAutoRejected => {
                ("refused to start", "check --agent-arg and its own configuration, or update it")
            }
        };
        Outcome::Unavailable(format!("{name} {problem} ({message}); {fix}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles() {
        assert_eq!((API_ERRORS.len(), START_UP_ERRORS.len()), (20, 8));
    }

    #[test]
    fn errors_are_sorted_by_cause() {
        for (message, status, cause) in [
            ("You've hit your usage limit. Try again later.", None, Cause::Limit(None)),
            ("Weekly limit reached", Some(429), Cause::Limit(None)),
            ("You exceeded your quota, check billing. Please retry in 20.5s.", None, Cause::Outage),
            ("unexpected status 502 Bad Gateway", None, Cause::Outage),
            ("stream disconnected before completion", None, Cause::Outage),
            ("no words of note", Some(529), Cause::Outage),
            ("unexpected status 402 Payment Required", None, Cause::Credit),
            ("Your access token could not be refreshed. Please sign in again.", None, Cause::Login),
            ("OAuth token has expired", None, Cause::Login),
            ("The 'x' model is not supported when using Codex with a ChatGPT account.", None, Cause::Model),
            ("stream disconnected: input exceeds the context window of 500000", None, Cause::Full),
            (
                "stream disconnected: Incomplete response returned, reason: content_filter",
                None,
                Cause::Refused,
            ),
            ("Extra usage is required for long context requests.", Some(429), Cause::Refused),
            ("You've hit your monthly spend limit.", Some(429), Cause::Credit),
            ("organization_spend_limit_exceeded", Some(429), Cause::Credit),
            ("Budget has been exceeded! Current cost: 10.2, Max budget: 10", Some(429), Cause::Credit),
            ("Key limit exceeded (total limit)", Some(403), Cause::Credit),
            ("You exceeded your current quota", Some(429), Cause::Credit),
            ("You're out of extra usage", Some(429), Cause::Limit(None)),
            ("Your team has reached its monthly usage cap", Some(503), Cause::Limit(None)),
            ("Rate limit reached on tokens per day", Some(429), Cause::Limit(None)),
            ("Rate limit reached on tokens per min", Some(429), Cause::Outage),
            ("Plan limit reached", Some(429), Cause::Limit(None)),
            ("Quota exhausted", Some(429), Cause::Limit(None)),
            ("Usage exceeded for this account", Some(429), Cause::Limit(None)),
            ("You have used all your credits", Some(429), Cause::Credit),
            ("Daily token budget used up", Some(429), Cause::Credit),
            ("retry budget exhausted", Some(503), Cause::Outage),
            ("Per-key limit of 60 requests per minute exceeded", Some(429), Cause::Outage),
            ("Invalid schema at line 429", Some(400), Cause::Other),
            ("", None, Cause::Other),
        ] {
            assert_eq!(Fault::from_error(message, status).cause, cause, "{message}");
        }
    }

    #[test]
    fn a_refusal_that_gives_a_distant_time_is_a_limit_until_then() {
        for message in [
            "Rate limit exceeded. Please try again in 3 hours.",
            "Spend limit reached. It resets in 2 days",
            "You have reached your specified API usage limits. You will regain access on 2999-02-01 at 00:00 UTC.",
        ] {
            assert!(
                matches!(Fault::from_error(message, Some(429)).cause, Cause::Limit(Some(_))),
                "{message}"
            );
        }
    }

    #[test]
    fn stderr_never_gives_a_limit_or_an_outage() {
        let fault = Fault::from_start_up("You've hit your usage limit\nstatus 503\n");
        assert_eq!(fault.cause, Cause::Other);
    }
}
