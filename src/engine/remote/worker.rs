//! Taking jobs from the queue, each into a worktree of this machine's own clone.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};

use anyhow::{Context as _, Result, ensure};

use super::protocol::{self, Order, Receipt, Report, Ticket, patiently};
use super::temporal::{Delivery, Handler, Server};
use crate::agent::{Activity, AgentChain};
use crate::attempt::{Context, Host, Progress, Tools, Verdict, setup};
use crate::base::{files, locked, text};
use crate::engine::executor::without_panic;
use crate::engine::story_job::{Kind, StoryDone};
use crate::process;
use crate::process::confine::Confinement;
use crate::settings::Options;
use crate::stop::{self, Stop};
use crate::tree::{Owner, SharedEdit, Tree, Writes};
use crate::workspace::parcel::{self, Files, Remote};
use crate::workspace::{self, Objects, Project};

struct Worker {
    name: String,
    options: Options,
    agents: AgentChain,
    folder: PathBuf,
    /// One clone for each repository and project in it, by its folder.
    clones: Mutex<HashMap<PathBuf, Arc<(Host, Remote)>>>,
    free: Mutex<mpsc::Receiver<Slot>>,
    freed: mpsc::Sender<Slot>,
    say: fn(&str),
}

/// One of `--slots`, with its worktree in each clone. They are kept, so that build caches stay warm.
struct Slot {
    number: usize,
    trees: HashMap<PathBuf, Tree>,
}

/// Works until it is signalled.
pub fn serve(mut options: Options, repos: &[String], slots: usize, say: fn(&str)) -> stop::Result<()> {
    // A budget is for one run, and comes with its jobs.
    (options.limits.max_tokens, options.limits.max_cost) = (None, None);
    let agents = options.find_agents()?;
    options.verifying.confine_checks.then(|| Confinement::new(&options.project.dir)).transpose()?;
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
    let address = options.remote.temporal.as_deref().unwrap_or_default();
    let server = Server::connect(address).map_err(|why| Stop::unavailable(format!("{why:#}")))?;
    let (number, folder, _lock) = own_folder()?;
    let name = format!("{}/{number}", sysinfo::System::host_name().unwrap_or_default());

    agents.warnings().iter().for_each(|warning| say(&format!("warning: {warning}")));
    let places: Vec<String> = urls.iter().map(|url| protocol::repository(url)).collect();
    let (agent, count) = (agents.implementer().name(), text::counted(slots, "slot"));
    say(&format!("Worker {name} is ready for {}. Agent: {agent}, {count}.", text::listed(&places, 5)));
    say(&format!("Its clones are in {}", folder.display()));

    let (freed, free) = mpsc::channel();
    (1..=slots).for_each(|number| _ = freed.send(Slot { number, trees: HashMap::new() }));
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
    fn take(&self, url: &str, ticket: &Ticket, delivery: &Delivery) -> Receipt {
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

    fn run(&self, url: &str, ticket: &Ticket, delivery: &Delivery, slot: &mut Slot) -> Result<Receipt> {
        let (theirs, ours) = (&ticket.version, protocol::VERSION);
        ensure!(theirs == ours, "it runs ralph-flow {ours}, and the run {theirs}; install the same on both");
        let (host, remote) = &*self.clone_for(url, ticket)?;
        let (clone, own_name) = (&host.project, format!("slot-{}", slot.number));
        patiently(&delivery.cancel, || remote.fetch(&ticket.parcel_name(), Some(&own_name)))?;
        let order: Order = protocol::take_message(&mut Objects::open(clone).unpack(&ticket.parcel)?)?;
        order.budget.refuse_unmeasured(&self.agents.agents)?;
        let title = title_of(&order);
        (self.say)(&format!("{title}: begun"));

        // A tree in which something went wrong is not put back, so the next job gets a new one.
        let mut tree = match slot.trees.remove(&clone.root) {
            Some(tree) => tree,
            None => Tree::on_worker(clone, slot.number, &order.base)?,
        };
        let logs = clone.logs().join(&own_name);
        files::remove(&logs)?;
        let report = self.work(order, &mut tree, host, &logs, delivery)?;
        let change = tree.change()?;
        slot.trees.insert(clone.root.clone(), tree);

        let parcel =
            clone.pack(&ticket.parcel, &change, &[protocol::as_files(&report)?, logs_in(&logs)].concat())?;
        let name = format!("{}/report-{}", ticket.id, &parcel[..12]);
        patiently(&delivery.cancel, || remote.push(&parcel, &name)).with_context(|| {
            format!("cannot send the result, which is commit {parcel} in {}", clone.root.display())
        })?;
        (self.say)(&format!("{title}: {}", outcome_of(&report.done)));
        Ok(Receipt::Done { name, parcel })
    }

    fn clone_for(&self, url: &str, ticket: &Ticket) -> Result<Arc<(Host, Remote)>> {
        let root = self.folder.join(text::digest(format!("{url} {}", ticket.prefix)));
        let mut clones = locked(&self.clones);
        if let Some(known) = clones.get(&root) {
            return Ok(known.clone());
        }
        let clone = Project::for_parcels(&root, &ticket.prefix, ticket.parcel.len())?;
        clone.prepare()?;
        clone.remove_worktrees()?;
        clone.keep_house();
        let host = Host::new(&clone, self.options.verifying.confine_checks)?;
        Ok(clones.entry(root).or_insert(Arc::new((host, clone.remote(url)))).clone())
    }

    fn work(
        &self,
        mut order: Order,
        tree: &mut Tree,
        host: &Host,
        logs: &Path,
        delivery: &Delivery,
    ) -> Result<Report> {
        let progress = Mutex::new(Vec::new());
        let listener = |news| match news {
            Progress::Doing(line) | Progress::Agent(Activity::Doing(line)) => delivery.show(line),
            Progress::Agent(Activity::Waiting { reason, until }) => {
                let line = format!("{reason}; {} waits until {}", self.name, until.format("%H:%M %Z"));
                (self.say)(&line);
                delivery.show(line);
            }
            news => locked(&progress).push(news),
        };
        let mut env =
            workspace::agent_environment(host.project.config()?, self.options.agents.implementer.dangerous);
        env.push(("RALPH_SLOT", tree.slot().number().to_string()));
        env.extend(tree.project().trace_environment());
        let tools = Tools {
            agents: Some(&self.agents),
            env,
            logs: logs.to_owned(),
            logs_checks: true,
            cancel: delivery.cancel.clone(),
            ..Tools::new(host, &listener)
        };
        let mut edits = Edits::default();
        let cx = &mut Context { tree, owner: &mut edits, tools };

        let input = &mut order.job.input;
        cx.tree.start_over(&order.base, order.reserved)?;
        // A `setup` that fails or is stopped here does so again before the checks, where that has its effect.
        let _ = stop::as_value(setup::between_stories(&input.rules, cx))?;
        cx.tree.begin_here()?;
        cx.tree.take_change(&order.base, &order.change, cx.owner)?;
        if !order.change.is_empty() {
            let _ = stop::as_value(setup::if_due(&input.rules, Writes::Byproduct, cx))?;
        }
        (input.base, input.start) = (Some(order.base), cx.tree.snapshot().tree.clone());
        let done = order.job.run(cx)?;
        let progress = std::mem::take(&mut *locked(&progress));
        Ok(Report { worker: self.name.clone(), done, progress, edits: edits.0 })
    }
}

fn logs_in(folder: &Path) -> Files {
    let read = |path: PathBuf| Some((path.file_name()?.to_str()?.to_owned(), std::fs::read(&path).ok()?));
    files::entries(folder).into_iter().filter_map(read).collect()
}

fn title_of(Order { job, .. }: &Order) -> String {
    let id = &job.input.story.id;
    match job.kind {
        Kind::Attempt => format!("{id}, attempt {}", job.input.number.of_story),
        Kind::CheckAgain { .. } => format!("{id}, on top of other stories"),
        Kind::Split => format!("{id}, to be split"),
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
