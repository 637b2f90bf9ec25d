//! Running each job on a thread of its own, from which a story's job may go on to a worker. A job shares nothing with
//! the dispatcher but messages.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::Scope;

use anyhow::{Context as _, Result, anyhow};

use super::job::{Done, Job};
use crate::agent::AgentChain;
use crate::attempt::{Context, Host, Progress, Tools};
use crate::backlog::{StoryId, StoryKey};
use crate::engine::remote::Workers;
use crate::engine::story::active::ActiveStory;
use crate::git::Delta;
use crate::journal::control::{Replier, Request};
use crate::process::Cancel;
use crate::settings::Options;
use crate::stop::{self, Stop};
use crate::tree::{Base, Loan, OwnChanges, Owner, SharedEdit, Slot, Tree};

/// Everything that the dispatcher hears.
pub enum Message {
    Progress(Option<StoryId>, Progress),
    Question(Question),
    Finished(Option<StoryKey>, Result<(Option<Box<dyn Tree>>, Done)>),
    FromPerson(Request, Replier),
}

/// A call of one of [`Owner`]'s methods, with where to send the answer.
pub enum Question {
    RestoreSharedFiles(Sender<Result<Vec<String>>>),
    Adopt(SharedEdit, Sender<Result<bool>>),
    BaseMoved(Slot, Base, Sender<Result<()>>),
    ByproductsWritten(Vec<Delta>, Sender<Result<()>>),
    OwnChanges(Sender<Result<OwnChanges>>),
    MarkLanding(Sender<Result<bool>>),
}

/// Where a run's agents are.
pub enum Agents {
    Local(Box<AgentChain>),
    OnWorkers(Box<Workers>),
}

impl Agents {
    pub fn find(options: &Options) -> stop::Result<Self> {
        match &options.remote.temporal {
            Some(address) => {
                Workers::connect(address, options).map(|workers| Self::OnWorkers(workers.into()))
            }
            None => options.find_agents().map(|agents| Self::Local(agents.into())),
        }
    }

    pub fn local(&self) -> Option<&AgentChain> {
        if let Self::Local(agents) = self { Some(agents) } else { None }
    }

    pub fn workers(&self) -> Option<&Workers> {
        if let Self::OnWorkers(workers) = self { Some(workers) } else { None }
    }

    pub fn name(&self) -> String {
        self.local().map_or("each worker's own".to_owned(), |agents| agents.implementer().name())
    }

    pub fn check_budget(&self) -> Result<(), Stop> {
        match self {
            Self::Local(agents) => agents.check_budget(),
            Self::OnWorkers(workers) => workers.check_budget(),
        }
    }
}

pub struct Executor<'scope, 'env> {
    pub scope: &'scope Scope<'scope, 'env>,
    pub dispatcher: Sender<Message>,
    pub host: &'env Host,
    /// The agents are found when first needed, since a finished backlog needs none.
    pub agents: Option<Arc<Agents>>,
    /// The git settings that agents and checks get.
    pub env: Vec<(&'static str, String)>,
    /// The folder for this run's logs.
    pub logs: PathBuf,
    pub cancel: Cancel,
}

impl Executor<'_, '_> {
    pub fn workers(&self) -> Option<&Workers> {
        self.agents.as_deref()?.workers()
    }

    /// Starts the job on a new thread. The lent tree comes back with [`Message::Finished`].
    pub fn start(&self, job: Job, tree: Loan, story: Option<&ActiveStory>) {
        let host = self.host;
        let agents = self.agents.clone();
        let mut env = self.env.clone();
        let logs = story.filter(|_| job.belongs_to_story()).map_or(&self.logs, |story| &story.logs).clone();
        let cancel = self.cancel.clone();
        let (key, id) = story.map(|active| (active.story.key.clone(), active.story.id.clone())).unzip();
        let id = id.filter(|_| job.belongs_to_story());
        let dispatcher = self.dispatcher.clone();
        self.scope.spawn(move || {
            // A failed send is ignored: the dispatcher has then met a fault, and is cancelling this job.
            let listener = |progress| _ = dispatcher.send(Message::Progress(id.clone(), progress));
            let finished = without_panic(|| {
                let mut tree = match stop::as_value(tree())? {
                    Ok(tree) => tree,
                    Err(stop) => return Ok((None, Done::NoCopy(stop))),
                };
                env.push(("RALPH_SLOT", tree.slot().number().to_string()));
                env.extend(tree.as_copy().into_iter().flat_map(|copy| copy.variables().to_vec()));
                let tools = Tools {
                    agents: agents.as_deref().and_then(Agents::local),
                    env,
                    logs,
                    logs_checks: true,
                    cancel,
                    ..Tools::new(host, &listener)
                };
                let done = job.run(
                    agents.as_deref().and_then(Agents::workers),
                    &mut Context { tree: &mut *tree, owner: &mut AskDispatcher(&dispatcher), tools },
                )?;
                Ok((Some(tree), done))
            });
            let _ = dispatcher.send(Message::Finished(key, finished));
        });
    }
}

impl Drop for Executor<'_, '_> {
    /// Cancels every job, since none may go on without a dispatcher.
    fn drop(&mut self) {
        self.cancel.request();
    }
}

/// Turns a panic into an error, so that a bug ends the run with a report and leaves no thread waiting for this one.
pub fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(anyhow!("ralph-flow has met a bug of its own")))
}

struct AskDispatcher<'a>(&'a Sender<Message>);

impl AskDispatcher<'_> {
    fn ask<T>(&self, question: impl FnOnce(Sender<Result<T>>) -> Question) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        let _ = self.0.send(Message::Question(question(reply)));
        answer.recv().context("the run has ended")?
    }
}

impl Owner for AskDispatcher<'_> {
    fn restore_shared_files(&mut self) -> Result<Vec<String>> {
        self.ask(Question::RestoreSharedFiles)
    }

    fn adopt(&mut self, edit: SharedEdit) -> Result<bool> {
        self.ask(|reply| Question::Adopt(edit, reply))
    }

    fn base_moved(&mut self, slot: Slot, base: Base) -> Result<()> {
        self.ask(|reply| Question::BaseMoved(slot, base, reply))
    }

    fn byproducts_written(&mut self, deltas: Vec<Delta>) -> Result<()> {
        self.ask(|reply| Question::ByproductsWritten(deltas, reply))
    }

    fn own_changes(&mut self) -> Result<OwnChanges> {
        self.ask(Question::OwnChanges)
    }

    fn mark_landing(&mut self) -> Result<bool> {
        self.ask(Question::MarkLanding)
    }
}
