//! What is fixed about an agent CLI, such as its name and the form of its output.

pub(super) struct Facts {
    pub name: &'static str,
    /// Its npm package.
    pub package: &'static str,
    /// How to log in, as advice.
    pub login: &'static str,
    /// A variable whose key is billed in place of a subscription.
    pub billed_key: Option<&'static str>,
    pub confinement: Confinement,
    pub output: Output,
    pub reports_cost: bool,
    /// Whether a new conversation finds nothing cached, unless it [branches](Cli::branch) from another.
    pub caches_by_conversation: bool,
    pub takes_effort: bool,
    pub reports_windows: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Confinement {
    None,
    Sandbox,
    /// The CLI has a sandbox. If that can't start, its permission rules still hold it to edits and a list of commands.
    SandboxOrRules,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Output {
    /// JSON lines, with an event that closes the turn.
    Events,
    /// JSON lines, with no event that is sure to be the last.
    OpenEndedEvents,
    /// Requests and replies, which need not say what was spent.
    Conversation,
    Text,
}
