//! Sending a story's job to a worker, and making its result look as if the job had run here.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use anyhow::{Context as _, Result, anyhow};

use super::access::ServerAccess;
use super::pending::{self, Pending, Sent};
use super::protocol::{self, Heartbeat, Order, Receipt, Report, Ticket, with_retries};
use super::temporal::{DELIVERIES, TemporalServer, WorkerNews};
use crate::agent::{Activity, Budget, Role, Usage};
use crate::attempt::{self, AttemptOutput, Context, Progress, Verdict};
use crate::backlog::{Backlog, StoryKey};
use crate::base::{files, locked, text};
use crate::engine::jobs::story_job::{JobKind, StoryDone, StoryJob};
use crate::git::parcel::Remote;
use crate::git::{self, Delta};
use crate::settings::Options;
use crate::stop::{self, Reason, Stop, StopOrFault};
use crate::verify::Failure;

/// The workers that serve this project's repository.
pub struct Workers {
    server: TemporalServer,
    queue: String,
    remote: Remote,
    /// How the ids of this run's jobs begin.
    run: String,
    sent: AtomicU32,
    pending: Pending,
    budget: Budget,
    spent: Mutex<Usage>,
}

fn remote_name(options: &Options) -> &str {
    options.remote.remote.as_deref().unwrap_or("origin")
}

/// How the ids of all jobs of this working tree and backlog begin.
fn own_prefix(options: &Options) -> String {
    format!("{}/", text::digest(git::parcel::sender_name(&options.project) + &options.backlog_name()))
}

fn unreachable(cause: impl std::fmt::Display) -> Stop {
    let next_step =
        "Nothing is lost. Fix that and run again, which takes up what the workers have done meanwhile.";
    Stop::new(Reason::AgentUnavailable, format!("{cause:#}"), next_step)
}

impl Workers {
    pub fn connect(address: &str, options: &Options) -> stop::Result<Self> {
        let (project, name, access) = (&options.project, remote_name(options), ServerAccess::to(address)?);
        let url = git::remote::push_url(project, name).map_err(|_| {
            anyhow!("--temporal sends work through the git remote `{name}`, and there is none; add it, or use --remote")
        })?;
        git::parcel::remote(project, &url)
            .probe()
            .map_err(|why| unreachable(format!("cannot reach the remote `{name}` ({why})")))?;
        let is_relative = project.root.join(&url).exists();
        let url = if is_relative { project.root.join(url).display().to_string() } else { url };
        Ok(Self {
            server: TemporalServer::connect(access).map_err(unreachable)?,
            queue: protocol::queue(options, &url),
            remote: git::parcel::remote(project, &url),
            run: format!("{}{}", own_prefix(options), chrono::Utc::now().format("%Y%m%d-%H%M%S%3f")),
            sent: AtomicU32::new(0),
            pending: Pending::of(options),
            budget: options.budget(),
            spent: Mutex::default(),
        })
    }

    pub fn check_budget(&self) -> Result<(), Stop> {
        self.budget.check(*locked(&self.spent))
    }

    /// Forgets what was sent for the story. Call it once the journal has the verdict, so that no later run asks for it.
    pub fn forget(&self, story: &StoryKey) -> Result<()> {
        self.pending.remove(story)
    }

    pub fn run(&self, job: &StoryJob, cx: &mut Context) -> Result<StoryDone> {
        let end = match stop::as_value(self.run_until_done(job, cx))? {
            Ok(Some(done)) => return Ok(done),
            Ok(None) => Ok(format!("it was cut off on a worker {DELIVERIES} times")),
            Err(stop) => Err(stop),
        };

        let verdict = end
            .clone()
            .map(|lost| Verdict::Fail(Failure::stopped(lost, "use less memory, in case it ran out")));
        let output = AttemptOutput {
            agent_error: end.clone().ok(),
            ..attempt::without_work(&job.input, verdict, cx)?
        };
        Ok(match job.kind {
            JobKind::Attempt | JobKind::Judge(_) => StoryDone::Attempted(output.into()),
            JobKind::CheckAgain { .. } => StoryDone::CheckedAgain(output.into()),
            JobKind::Split => StoryDone::Drafted(end.map(|_| None)),
        })
    }

    /// Sends the job out until it has a result. A job that is stopped on its worker brings back what it has done, and
    /// is sent out again from there. Returns `None` if every worker that took the job has died.
    fn run_until_done(&self, job: &StoryJob, cx: &mut Context) -> stop::Result<Option<StoryDone>> {
        let story = &job.input.story.key;
        // Only an attempt costs enough to be worth taking up after a restart, so no other job is remembered.
        let pending = matches!(job.kind, JobKind::Attempt).then_some(&self.pending);
        let terms = pending::terms(&job.input)?;
        loop {
            Stop::if_cancelled(&cx.tools.cancel)?;
            let earlier =
                pending.and_then(|pending| pending.get(story)).filter(|sent| sent.queue == self.queue);
            let is_earlier = earlier.is_some();
            let sent = match earlier {
                Some(sent) => {
                    let id = &job.input.story.id;
                    cx.tools.tell(Progress::Note(format!(
                        "{id}: taking up the attempt that an earlier run sent."
                    )));
                    sent
                }
                None => Sent {
                    ticket: self.send(job, cx)?,
                    queue: self.queue.clone(),
                    terms: terms.clone(),
                    is_heard: false,
                },
            };
            if let Some(pending) = pending {
                pending.put(story, &sent)?;
            }
            let done = match self.receive(&sent, cx) {
                // The earlier attempt is given up, or its fault would end every later run too.
                Err(StopOrFault::Fault(why)) if is_earlier => {
                    cx.tools.tell(Progress::Remark(format!(
                        "Its earlier attempt can't be used, so it starts anew: {why:#}"
                    )));
                    Err(Receipt::Cancelled)
                }
                done => done?,
            };
            // A job that was cut short, or was sent with other terms, has no usable verdict. Only its edits count, and
            // those are in the tree by this point.
            let is_stopped = |stop: &Stop| matches!(stop.reason, Reason::Interrupted | Reason::Cancelled);
            let is_usable =
                sent.terms == terms && done.as_ref().is_ok_and(|done| !stop_of(done).is_some_and(is_stopped));
            match pending {
                Some(pending) if is_usable && done.as_ref().is_ok_and(|done| stop_of(done).is_none()) => {
                    pending.put(story, &Sent { is_heard: true, ..sent })?;
                }
                Some(pending) => pending.remove(story)?,
                None => {}
            }
            match done {
                Ok(done) if is_usable => return Ok(Some(done)),
                Err(Receipt::Refused(cause)) => return Err(Stop::unavailable(cause).into()),
                Err(Receipt::Lost) => return Ok(None),
                _ => {}
            }
        }
    }

    fn send(&self, job: &StoryJob, cx: &Context) -> stop::Result<Ticket> {
        let (tree, project) = (&cx.tree, cx.tree.project());
        let base =
            tree.ledger().base().head.commit.clone().context("a worker needs a commit to start from")?;
        let mut change = tree.ledger().change()?;
        for leak in tree.ledger().leaks_in(&change) {
            change.retain(|delta| delta.path != leak.path);
            cx.tools.tell(Progress::Remark(format!(
                "{leak}, so the worker starts without the story's edits of it."
            )));
        }
        let order = Order {
            job: job.clone(),
            base,
            change,
            reserved: tree.ledger().reserved().clone(),
            budget: self.budget,
            users_code: project.users_code(),
        };
        let (story, attempt) = (text::slug(&job.input.story.id), job.input.number.of_story);
        let ticket = Ticket {
            id: format!("{}-{}-{story}-{attempt}", self.run, self.sent.fetch_add(1, SeqCst) + 1),
            parcel: git::parcel::pack(
                project,
                &order.base,
                &order.change,
                &protocol::as_files(&order, project, &order.base)?,
            )?,
            prefix: project.prefix(),
            version: protocol::VERSION.to_owned(),
        };
        with_retries(&cx.tools.cancel, || self.remote.push(&ticket.parcel, &ticket.parcel_name()))
            .map_err(|why| cut_off(why, cx))?;
        Ok(ticket)
    }

    /// Waits for the job, and takes in its edits, logs and news. The inner error is a receipt with no result.
    fn receive(&self, sent: &Sent, cx: &mut Context) -> stop::Result<Result<StoryDone, Receipt>> {
        let hear = |news| match news {
            WorkerNews::Doing(line) => cx.tools.tell(Progress::Doing(line)),
            WorkerNews::Died(Heartbeat { worker, agent, spent, .. }) => {
                cx.tools.tell(Progress::Remark(format!(
                    "The worker {worker} fell silent, and its work on this job is lost."
                )));
                if spent.tokens > 0 {
                    let call = Activity::Finished { role: Role::Implement, agent, model: None, usage: spent };
                    self.hear(Progress::Agent(call), &worker, cx);
                }
            }
        };
        let receipt = self
            .server
            .run(&self.queue, &sent.ticket, &cx.tools.cancel, &hear)
            .map_err(|why| cut_off(why, cx))?;
        let Receipt::Done { name, parcel, .. } = receipt else { return Ok(Err(receipt)) };
        with_retries(&cx.tools.cancel, || self.remote.fetch(&name, None)).map_err(|why| {
            match self.remote.probe() {
                Ok(()) if !cx.tools.cancel.is_requested() => StopOrFault::Fault(why),
                _ => cut_off(why, cx),
            }
        })?;
        let mut logs = git::parcel::unpack(&cx.tree.ledger().checkout().objects, &parcel)?;
        let Report { worker, mut done, progress, edits } = protocol::take_message(&mut logs)?;

        git::logs::create_ignored_folder(&cx.tools.host.project);
        for (name, bytes) in logs {
            // A log that can't be stored is no reason to lose a result that has been paid for.
            let _ = files::store(&cx.tools.logs.join(name.replace('/', "-")), &bytes);
        }
        if let StoryDone::Attempted(output) | StoryDone::CheckedAgain(output) = &mut done {
            take_change(output, cx)
                .with_context(|| format!("cannot take in the result, which is commit {parcel}"))?;
            if let Err(stop) = &mut output.end {
                stop.message.insert_str(0, &format!("On {worker}: "));
            }
        }
        if !sent.is_heard {
            progress.into_iter().for_each(|news| self.hear(news, &worker, cx));
            for edit in edits {
                if !cx.owner.adopt(edit.clone())? {
                    let copy = cx.tools.logs.join(format!("edited-{}", edit.path.replace('/', "-")));
                    files::store(&copy, edit.new.as_bytes())?;
                    let remark =
                        format!("Its edit of {} was not taken over, and is in {}", edit.path, copy.display());
                    cx.tools.tell(Progress::Remark(remark));
                }
            }
        }
        Ok(Ok(done))
    }

    fn hear(&self, news: Progress, worker: &str, cx: &Context) {
        if let Progress::Agent(Activity::Finished { usage, .. }) = &news {
            locked(&self.spent).add(*usage);
        }
        cx.tools.tell(match news {
            // A remark may name a file or a shelf entry that is on the worker's machine.
            Progress::Remark(remark) => Progress::Remark(format!("on {worker}: {remark}")),
            news => news,
        });
    }
}

fn stop_of(done: &StoryDone) -> Option<&Stop> {
    match done {
        StoryDone::Attempted(output) | StoryDone::CheckedAgain(output) => output.end.as_ref().err(),
        StoryDone::Drafted(draft) => draft.as_ref().err(),
    }
}

/// The stop for a failed transfer. A halt cuts transfers short, so after one it is given as the cause.
fn cut_off(why: anyhow::Error, cx: &Context) -> StopOrFault {
    Stop::if_cancelled(&cx.tools.cancel).err().unwrap_or_else(|| unreachable(why)).into()
}

fn take_change(output: &mut AttemptOutput, cx: &mut Context) -> Result<()> {
    let base = output.base.as_ref().context("the worker's result stands on no commit")?;
    cx.tree.as_copy().context("a job for a worker has no copy")?.take_change(
        base,
        &output.files,
        cx.owner,
    )?;
    let checked = std::mem::replace(&mut output.files, cx.tree.ledger().change()?);
    output.tree = cx.tree.ledger().snapshot().tree.clone();
    // The worker measures from what its `setup` left, so only the new side of each file can be compared.
    let is_here = |delta: &Delta| {
        cx.tree
            .ledger()
            .checkout()
            .objects
            .file(&output.tree, &delta.path)
            .is_ok_and(|here| here == delta.new)
    };
    if output.end == Ok(Verdict::Pass) && !checked.iter().all(is_here) {
        let detail = "A submodule or a nested repository can't travel between machines.";
        output.end = Ok(Verdict::Fail(Failure::new(
            "not all that passed has come back",
            detail,
            "change only plain files",
        )));
    }
    Ok(())
}

/// Forgets what was sent for stories that are done, as when this run has finished a killed one's landing.
pub fn forget_finished(options: &Options, backlog: &Backlog) -> Result<()> {
    Pending::of(options).keep_open(backlog).map(drop)
}

/// Removes this project's refs from the remote, apart from those that a later run will ask for. Returns a remark if
/// that fails.
pub fn clear_up(options: &Options, backlog: &Backlog) -> Option<String> {
    let name = remote_name(options);
    let remove = || {
        let needed = Pending::of(options).keep_open(backlog)?;
        let is_needed = |parcel: &str| needed.iter().any(|id| parcel.starts_with(&format!("{id}/")));
        git::parcel::remote(&options.project, &git::remote::push_url(&options.project, name)?)
            .remove(&own_prefix(options), is_needed)
    };
    remove().err().map(|why| format!("The next run will remove this one's refs from `{name}`: {why:#}"))
}
