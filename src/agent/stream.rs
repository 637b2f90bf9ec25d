//! What has been heard of one launch so far, within a fixed amount of memory.

use std::path::Path;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::Value;

use super::answer::AnswerFilter;
use super::facts::{Facts, Output};
use super::fault::{Cause, Fault};
use super::sessions::Reported;
use super::{Activity, Outcome, Reply, Usage, Window};
use crate::base::text;
use crate::process::{Ending, Flow, OutputLine};

const LONGEST_MESSAGE: usize = 256 << 10;
const LONGEST_STDERR: usize = 8 << 10;
const MOST_DENIALS: usize = 20;
/// The most activity lines that are shown in one second. The log has the rest.
const MOST_LINES_PER_SECOND: u32 = 20;

/// The keys of a tool's input that say what it works on, the most telling first.
const SUBJECTS: &[&str] =
    &["command", "file_path", "filePath", "notebook_path", "pattern", "path", "url", "query", "description"];

pub(super) struct Stream<'a> {
    facts: &'static Facts,
    observe: &'a dyn Fn(Activity),
    /// The working directory with a closing slash, which is left out of activity lines.
    dir: String,
    /// When this second of activity began, and how many lines it has had.
    pace: (Instant, u32),
    message: String,
    stderr: String,
    denied: Vec<String>,
    reply_id: String,
    has_worked: bool,
    /// An error that the CLI may still get over.
    trouble: Option<Fault>,
    json: AnswerFilter,
    result: Option<Result<(), Fault>>,
    flow: Flow,
    /// The id that the launch asked for, and then the one that the CLI has given.
    pub conversation: Option<String>,
    pub spent: Reported,
    pub windows: Vec<Window>,
    pub structured: Option<Value>,
}

impl<'a> Stream<'a> {
    pub fn new(facts: &'static Facts, dir: &Path, observe: &'a dyn Fn(Activity)) -> Self {
        Self {
            facts,
            observe,
            dir: dir.join("").display().to_string(),
            pace: (Instant::now(), 0),
            message: String::new(),
            stderr: String::new(),
            denied: Vec::new(),
            reply_id: String::new(),
            has_worked: false,
            trouble: None,
            json: AnswerFilter::default(),
            result: None,
            flow: Flow::Continue,
            conversation: None,
            spent: Reported::default(),
            windows: Vec::new(),
            structured: None,
        }
    }

    /// Keeps and shows a line of output. A JSON event is given back instead, for [`Cli::read`](super::cli::Cli::read).
    pub fn hear(&mut self, line: &OutputLine) -> Option<Value> {
        let is_text = self.facts.output == Output::Text;
        if is_text && (line.is_stderr || !self.json.hides(line.text)) {
            self.show("", line.text);
        }
        if line.is_stderr {
            append(&mut self.stderr, line.text, LONGEST_STDERR);
        } else if is_text {
            self.add_to_message(line.text);
        } else if self.flow != Flow::Abort
            && self.facts.output != Output::Conversation
            && line.text.starts_with('{')
        {
            return serde_json::from_str(line.text).ok();
        }
        None
    }

    /// Whether the CLI should go on being listened to.
    pub fn flow(&self) -> Flow {
        self.flow
    }

    /// Notes and shows that the model did something, which means that any earlier trouble is over.
    pub fn act(&mut self, verb: &str, subject: &str) {
        (self.has_worked, self.trouble) = (true, None);
        if self.flow == Flow::Busy {
            self.flow = Flow::Continue;
        }
        // Codex gives its passing remarks the JSON form of the answer too. One that a tool call follows is not the
        // answer.
        if !verb.is_empty() && self.message.starts_with('{') {
            self.message.clear();
        }
        self.show(verb, subject);
    }

    /// Notes that the agent is waiting, so that its silence until it next acts does not count as idleness.
    pub fn wait_for(&mut self, what: &str) {
        self.act("wait for", what);
        self.flow = Flow::Busy;
    }

    pub fn use_tool(&mut self, name: &str, input: &Value) {
        let (verb, subject) = described(name, input);
        self.act(&verb, subject);
    }

    /// Notes a whole message, which is the final one unless another follows.
    pub fn say(&mut self, message: &str) {
        self.set_message(message);
        let mut json = AnswerFilter::default();
        self.act("", &message.lines().filter(|line| !json.hides(line)).join(" "));
    }

    pub fn set_message(&mut self, message: &str) {
        self.message.clear();
        self.add_to_message(message);
    }

    pub fn add_to_message(&mut self, piece: &str) {
        (self.has_worked, self.trouble) = (true, None);
        append(&mut self.message, piece, LONGEST_MESSAGE);
    }

    pub fn warn(&self, warning: String) {
        (self.observe)(Activity::Warning(warning));
    }

    pub fn deny(&mut self, verb: &str, subject: &str) {
        if self.denied.len() < MOST_DENIALS {
            let call = self.line(verb, subject);
            if !self.denied.contains(&call) {
                self.denied.push(call);
            }
        }
    }

    pub fn deny_tool(&mut self, name: &str, input: &Value) {
        self.deny(name, described(name, input).1);
    }

    pub fn is_new_reply(&mut self, id: &str) -> bool {
        std::mem::replace(&mut self.reply_id, id.to_owned()) != id
    }

    pub fn spend(&mut self, usage: Usage) {
        self.spent.seen.add(usage);
        (self.observe)(Activity::Spending(self.spent.seen));
    }

    pub fn has_worked(&self) -> bool {
        self.has_worked
    }

    /// Notes an error after which the CLI carries on.
    pub fn stumble(&mut self, fault: Fault) {
        self.show("", &fault.message);
        self.trouble = Some(self.most_exact(fault));
    }

    /// Notes an error that the CLI's retries can't fix, so that the launch is aborted.
    pub fn abandon(&mut self, fault: Fault) {
        (self.result, self.flow) = (Some(Err(fault)), Flow::Abort);
    }

    pub fn end(&mut self, result: Result<(), Fault>) {
        self.result = Some(result.map_err(|fault| self.most_exact(fault)));
        if self.facts.output != Output::OpenEndedEvents {
            self.flow = Flow::Finished;
        }
    }

    /// Picks between this fault and the previous one. One failure comes as several events, and an earlier event may
    /// have the more exact cause.
    fn most_exact(&mut self, fault: Fault) -> Fault {
        match (self.trouble.take(), fault.cause) {
            (Some(earlier), Cause::Limit(_) | Cause::Outage)
                if matches!(earlier.cause, Cause::Limit(Some(_))) =>
            {
                earlier
            }
            (Some(earlier), Cause::Outage) if earlier.cause.is_used_up() => earlier,
            (Some(earlier), _) if earlier.message == fault.message => earlier,
            _ => fault,
        }
    }

    fn show(&mut self, verb: &str, subject: &str) {
        if self.pace.0.elapsed() >= Duration::from_secs(1) {
            self.pace = (Instant::now(), 0);
        }
        if self.pace.1 < MOST_LINES_PER_SECOND && !(verb.is_empty() && subject.trim_start().is_empty()) {
            self.pace.1 += 1;
            (self.observe)(Activity::Doing(self.line(verb, subject)));
        }
    }

    fn line(&self, verb: &str, subject: &str) -> String {
        let subject = subject.strip_prefix(&self.dir).unwrap_or(subject);
        text::one_line(&format!("{verb} {}", text::head(subject, 4000)), 160)
    }

    /// Why the CLI itself says that it failed, if it does.
    pub fn fault(&self, ending: Ending) -> Option<Fault> {
        match (&self.result, ending) {
            (_, Ending::Halted) | (Some(Ok(())), _) => None,
            (Some(Err(fault)), _) if fault.cause == Cause::SeeStderr && !self.stderr.is_empty() => {
                Some(Fault::from_start_up(&self.stderr))
            }
            (Some(Err(fault)), _) => Some(fault.clone()),
            (None, _) if self.trouble.is_some() => {
                self.trouble.clone().filter(|fault| fault.cause != Cause::Other)
            }
            (None, Ending::Exited(1..)) if !self.has_worked && self.facts.output != Output::Text => {
                Some(Fault::from_start_up(&self.stderr)).filter(|fault| fault.cause != Cause::Other)
            }
            (None, _) => None,
        }
    }

    fn outcome(&self, ending: Ending) -> Outcome {
        let facts = self.facts;
        if let Some(fault) = self.fault(ending) {
            return fault.outcome(facts);
        }
        let is_complete = self.result.is_some();
        let last_words = self.trouble.as_ref().map_or(self.stderr.trim_end(), |fault| &fault.message);
        let account = match text::one_line(&text::safe_tail(last_words, 400), 400) {
            words if words.is_empty() => ending.to_string(),
            words => format!("{ending}: {words}"),
        };
        match ending {
            Ending::Halted => Outcome::Halted,
            Ending::Exited(0) if is_complete || facts.output == Output::Text => Outcome::Finished,
            Ending::Exited(0) => Outcome::Failed("exit 0, but with no result".into()),
            Ending::Exited(126 | 127) => Outcome::Unavailable(format!(
                "the {} can't be run ({account}); check that it is installed and executable",
                if facts.package.is_empty() { "agent's command" } else { "agent" }
            )),
            Ending::Exited(_) => Outcome::Failed(account),
            _ if is_complete => Outcome::Finished,
            _ => Outcome::TimedOut(ending.to_string()),
        }
    }

    /// The reply, whose answer is the CLI's structured output, not yet validated.
    pub fn finish(self, ending: Ending) -> Reply {
        Reply {
            outcome: self.outcome(ending),
            message: text::tail(&self.message, LONGEST_MESSAGE).to_owned(),
            answer: self.structured,
            usage: self.spent.total.unwrap_or(self.spent.seen),
            denied: self.denied,
            model: None,
            conversation: self.conversation,
            windows: self.windows,
        }
    }
}

fn described<'v>(tool: &str, input: &'v Value) -> (String, &'v str) {
    let subject = SUBJECTS.iter().find_map(|key| input[*key].as_str()).unwrap_or_default();
    (if input["command"].is_string() { "$".to_owned() } else { tool.to_lowercase() }, subject)
}

/// Keeps at least the last `limit` bytes, and trims seldom enough to stay linear.
fn append(buffer: &mut String, piece: &str, limit: usize) {
    buffer.push_str(text::tail(piece, limit));
    if buffer.len() > 2 * limit {
        buffer.drain(..buffer.len() - text::tail(buffer, limit).len());
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::agent::cli::Cli;
    use crate::agent::cli::custom::Custom;

    #[test]
    fn a_flood_is_bounded_in_memory_and_in_activity() {
        let cli = Custom(String::new());
        let shown = Cell::new(0);
        let count = |_| shown.set(shown.get() + 1);
        let mut stream = Stream::new(cli.facts(), Path::new("/project"), &count);
        let started = Instant::now();
        let text = "한글 ".repeat(100) + "\n";
        for is_stderr in [true, false].repeat(5000) {
            stream.hear(&OutputLine { text: &text, is_stderr });
            assert!(stream.message.len() <= 2 * LONGEST_MESSAGE && stream.stderr.len() <= 2 * LONGEST_STDERR);
        }
        stream.hear(&OutputLine { text: "last", is_stderr: false });
        let message = stream.finish(Ending::Exited(0)).message;
        assert!(message.len() <= LONGEST_MESSAGE && message.ends_with("\nlast"));
        assert!(shown.get() <= u64::from(MOST_LINES_PER_SECOND) * (started.elapsed().as_secs() + 1));
    }
}
