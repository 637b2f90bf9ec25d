//! The worker, which takes jobs from Temporal's queue and runs each in a copy of this machine's own clone.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};

use anyhow::{Context as _, Result, anyhow, ensure};

use super::access::{ServerAccess, without_credentials};
use super::protocol::{self, Order, Receipt, Report, Ticket, with_retries};
use super::temporal::{Handler, JobDelivery, TemporalServer};
use super::unsent;
use crate::agent::{Activity, AgentChain, Usage};
use crate::attempt::{Context, Host, Progress, Tools, Verdict, setup};
use crate::base::{files, locked, text};
use crate::engine::jobs::executor::without_panic;
use crate::engine::jobs::story_job::{JobKind, StoryDone};
use crate::git::parcel::{self, NamedFiles, Remote};
use crate::git::{self, Objects};
use crate::process;
use crate::sandbox::Sandbox;
use crate::settings::Options;
use crate::stop::{self, Stop};
use crate::tree::{CopySource, Copying, Owner, PrivateCopy, SharedEdit, Tree};

struct Worker {
    name: String,
    options: Options,
    agents: AgentChain,
    folder: PathBuf,
    /// One clone for each repository and project in it, by its folder.
    clones: Mutex<HashMap<PathBuf, Arc<(Host, Remote)>>>,
    free: Mutex<mpsc::Receiver<WorkerSlot>>,
    freed: mpsc::Sender<WorkerSlot>,
    say: fn(&str),
}

/// One of `--slots`, with its copy of each clone. The copies are kept between jobs, so that build caches stay warm.
struct WorkerSlot {
    number: usize,
    trees: HashMap<PathBuf, PrivateCopy>,
}

/// Runs a worker until a signal arrives.
pub fn serve(mut options: Options, repos: &[String], slots: usize, say: fn(&str)) -> stop::Result<()> {
    // A budget is for one run, and comes with its jobs.
    (options.limits.max_tokens, options.limits.max_cost) = (None, None);
    let access = ServerAccess::to(options.remote.temporal.as_deref().unwrap_or_default())?;
    let agents = options.find_agents()?;
    options.project.sandbox.require()?;
    let mut urls = Vec::new();
    for url in repos {
        let url = if Path::new(url).exists() {
            files::resolved(url.as_ref()).display().to_string()
        } else {
            url.clone()
        };
        let failed = |why| Stop::unavailable(format!("cannot reach {} ({why})", protocol::repository(&url)));
        Remote::at(&url, &options.project.dir).probe().map_err(failed)?;
        urls.push(url);
    }
    let server = TemporalServer::connect(access).map_err(|why| Stop::unavailable(format!("{why:#}")))?;
    let (number, folder, _lock) = own_folder()?;
    let name = format!("{}/{number}", sysinfo::System::host_name().unwrap_or_default());

    agents.warnings().iter().for_each(|warning| say(&format!("warning: {warning}")));
    let places: Vec<String> = urls.iter().map(|url| protocol::repository(url)).collect();
    let (agent, count) = (agents.implementer().name(), text::counted(slots, "slot"));
    say(&format!("Worker {name} is ready for {}. Agent: {agent}, {count}.", text::listed(&places, 5)));
    say(&format!("Its clones are in {}", folder.display()));

    let (freed, free) = mpsc::channel();
    (1..=slots).for_each(|number| _ = freed.send(WorkerSlot { number, trees: HashMap::new() }));
    let worker = Arc::new(Worker {
        name,
        options,
        agents,
        folder,
        clones: Mutex::default(),
        free: free.into(),
        freed,
        say,
    });
    let handler = |url: String| {
        let (queue, worker) = (protocol::queue(&worker.options, &url), worker.clone());
        let handler: Handler = Arc::new(move |ticket, delivery| worker.take(&url, ticket, delivery));
        (queue, handler)
    };
    let _awake = process::keep_awake();
    Ok(server.serve(urls.into_iter().map(handler).collect(), slots)?)
}

/// The first folder that no other worker on this machine has, and the lock that keeps it ours.
fn own_folder() -> Result<(u32, PathBuf, File)> {
    let mut number = 0;
    loop {
        number += 1;
        let folder = parcel::workers_folder().join(number.to_string());
        std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let lock = File::create(folder.join("lock"))?;
        match lock.try_lock() {
            Err(std::fs::TryLockError::WouldBlock) => {}
            locked => return Ok(locked.map(|()| (number, folder, lock))?),
        }
    }
}

impl Worker {
    fn take(&self, url: &str, ticket: &Ticket, delivery: &JobDelivery) -> Receipt {
        delivery.report(|it| (it.worker, it.agent) = (self.name.clone(), self.agents.implementer().name()));
        let free = locked(&self.free).recv();
        let done = free.map_err(Into::into).and_then(|mut slot| {
            let done = without_panic(|| self.run(url, ticket, delivery, &mut slot));
            let _ = self.freed.send(slot);
            done
        });
        done.unwrap_or_else(|error| {
            (self.say)(&format!("error: {error:#}"));
            Receipt::Refused(text::one_line(&format!("On {}: {error:#}", self.name), 2000))
        })
    }

    fn run(
        &self,
        url: &str,
        ticket: &Ticket,
        delivery: &JobDelivery,
        slot: &mut WorkerSlot,
    ) -> Result<Receipt> {
        let (theirs, ours) = (&ticket.version, protocol::VERSION);
        ensure!(theirs == ours, "it runs ralph-flow {ours}, and the run {theirs}; install the same on both");
        let (host, remote) = &*self.clone_for(url, ticket)?;
        let (clone, own_name) = (&host.project, format!("slot-{}", slot.number));
        with_retries(&delivery.cancel, || remote.fetch(&ticket.parcel_name(), Some(&own_name)))?;
        let mut files = git::parcel::unpack(&Objects::open(clone), &ticket.parcel)?;
        let order: Order = protocol::take_message(&mut files)?;
        order.budget.refuse_unmeasured(&self.agents.agents)?;
        clone.set_users_code(order.users_code.clone());
        let (title, base) = (title_of(&order), order.base.clone());
        (self.say)(&format!("{title}: begun"));

        // After an error the tree is not returned to the slot, so the next job gets a new one.
        let mut tree = match slot.trees.remove(&clone.root) {
            Some(tree) => tree,
            None => {
                let source = CopySource::new(clone, Copying { only_commits: true, ..Copying::default() });
                let opened =
                    stop::as_value(PrivateCopy::open(source.into(), slot.number, Default::default()))?;
                opened.map_err(|stop| anyhow!(stop.message))?
            }
        };
        let logs = clone.logs().join(&own_name);
        files::remove(&logs)?;
        let report = self.work(order, &mut tree, host, &logs, delivery)?;
        let change = tree.ledger().change()?;
        slot.trees.insert(clone.root.clone(), tree);

        let parcel = git::parcel::pack(
            clone,
            &ticket.parcel,
            &change,
            &[protocol::as_files(&report, clone, &base)?, logs_in(&logs)].concat(),
        )?;
        let name = format!("{}/report-{}", ticket.id, &parcel[..12]);
        with_retries(&delivery.cancel, || remote.push(&parcel, &name)).with_context(|| {
            format!("cannot send the result, which is commit {parcel} in {}", clone.root.display())
        })?;
        (self.say)(&format!("{title}: {}", outcome_of(&report.done)));
        Ok(Receipt::Done { name, parcel, delivery: delivery.number() })
    }

    fn clone_for(&self, url: &str, ticket: &Ticket) -> Result<Arc<(Host, Remote)>> {
        let root = self.folder.join(text::digest(format!("{url} {}", ticket.prefix)));
        let mut clones = locked(&self.clones);
        if let Some(known) = clones.get(&root) {
            return Ok(known.clone());
        }
        let mut clone = git::parcel::make_repository(&root, &ticket.prefix, ticket.parcel.len())?;
        clone.sandbox = Sandbox::new(self.options.project.sandbox.settings().clone()).into();
        clone.prepare()?;
        git::worktrees::leftover(&clone)
            .into_iter()
            .try_for_each(|(_, worktree)| git::worktrees::remove(worktree))?;
        CopySource::remove_copies(&clone)?;
        git::housekeeping::tidy_snapshots(&clone)?;
        git::housekeeping::run_maintenance(&clone);
        let host = Host::new(&clone);
        Ok(clones.entry(root).or_insert(Arc::new((host, git::parcel::remote(&clone, url)))).clone())
    }

    fn work(
        &self,
        order: Order,
        tree: &mut PrivateCopy,
        host: &Host,
        logs: &Path,
        delivery: &JobDelivery,
    ) -> Result<Report> {
        let (progress, finished) = (Mutex::new(Vec::new()), Mutex::new(Usage::default()));
        let show = |line: String| delivery.report(|heartbeat| heartbeat.doing = text::one_line(&line, 300));
        let listener = |news| match news {
            Progress::Doing(line) | Progress::Agent(Activity::Doing(line)) => show(line),
            Progress::Agent(Activity::Spending(mut so_far)) => {
                so_far.add(*locked(&finished));
                delivery.report(|heartbeat| heartbeat.spent = so_far);
            }
            Progress::Agent(Activity::Finished { usage, .. }) => {
                locked(&finished).add(usage);
                delivery.report(|heartbeat| heartbeat.spent = *locked(&finished));
                locked(&progress).push(news);
            }
            Progress::Agent(Activity::Waiting { reason, until }) => {
                let line = format!("{reason}; {} waits until {}", self.name, until.format("%H:%M %Z"));
                (self.say)(&line);
                show(line);
            }
            news => locked(&progress).push(news),
        };
        let mut env =
            git::agent_environment(host.project.config()?, self.options.agents.implementer.dangerous);
        env.push(("RALPH_SLOT", tree.slot().number().to_string()));
        env.extend(tree.variables().iter().cloned().chain(without_credentials()));
        let tools = Tools {
            agents: Some(&self.agents),
            env,
            logs: logs.to_owned(),
            logs_checks: true,
            cancel: delivery.cancel.clone(),
            ..Tools::new(host, &listener)
        };
        let mut edits = Edits::default();
        tree.start_over(&order.base, order.reserved.clone())?;
        let cx = &mut Context { tree, owner: &mut edits, tools };
        let input = &order.job.input;
        // The result is ignored, because a `setup` that fails or is stopped here does so again before the checks, and
        // counts there.
        let _ = stop::as_value(setup::between_stories(&input.rules, cx))?;
        cx.tree.begin_here()?;
        cx.tree.as_copy().context("a worker has only copies")?.take_change(
            &order.base,
            &order.change,
            cx.owner,
        )?;
        if !order.change.is_empty() {
            let _ = stop::as_value(setup::in_story(&input.rules, cx))?;
        }

        let mut done = order.job.run(cx)?;
        unsent::hold_back(&mut done, &order, cx)?;
        if let Some(stored) = cx.tree.as_copy().map(PrivateCopy::put_away_left_out).transpose()?.flatten() {
            cx.tools.tell(Progress::Remark(format!(
                "Files that git ignores can't come back from a worker. {stored}"
            )));
        }
        let progress = std::mem::take(&mut *locked(&progress));
        Ok(Report { worker: self.name.clone(), done, progress, edits: edits.0 })
    }
}

fn logs_in(folder: &Path) -> NamedFiles {
    let read = |path: PathBuf| Some((path.file_name()?.to_str()?.to_owned(), std::fs::read(&path).ok()?));
    files::entries(folder).into_iter().filter_map(read).collect()
}

fn title_of(Order { job, .. }: &Order) -> String {
    let id = &job.input.story.id;
    match job.kind {
        JobKind::Attempt => format!("{id}, attempt {}", job.input.number.of_story),
        JobKind::Judge(_) => format!("{id}, to be judged again"),
        JobKind::CheckAgain { .. } => format!("{id}, on top of other stories"),
        JobKind::Split => format!("{id}, to be split"),
    }
}

fn outcome_of(done: &StoryDone) -> &str {
    let (StoryDone::Attempted(output) | StoryDone::CheckedAgain(output)) = done else { return "done" };
    match &output.end {
        Ok(Verdict::Pass) => "passed",
        Ok(Verdict::Fail(failure)) => &failure.summary,
        Ok(Verdict::Park(reason)) => reason,
        Err(stop) => &stop.message,
    }
}

/// Keeps the edits of shared files for the coordinator, which alone can tell whether to take them.
#[derive(Default)]
struct Edits(Vec<SharedEdit>);

impl Owner for Edits {
    fn adopt(&mut self, edit: SharedEdit) -> Result<bool> {
        self.0.push(edit);
        Ok(true)
    }
}
