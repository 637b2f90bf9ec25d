//! All use of Temporal, behind calls that block. A job is a workflow of one activity.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use temporalio_client::errors::{WorkflowGetResultError, WorkflowStartError};
use temporalio_client::tonic::IntoRequest;
use temporalio_client::{Client, ClientOptions, Connection, WorkflowIdReusePolicy, WorkflowStartOptions};
use temporalio_common::RetryPolicy;
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    DescribeNamespaceRequest, DescribeTaskQueueRequest, DescribeWorkflowExecutionResponse,
};
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{
    ActivityCancellationType, ActivityExecutionError, ActivityOptions, Worker, WorkerOptions,
    WorkflowContext, WorkflowResult,
};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::access::ServerAccess;
use super::protocol::{Heartbeat, Receipt, Ticket};
use crate::base::locked;
use crate::process::{Cancel, halt};

/// How often a job is handed out. Each time may pay for an agent's call.
pub const DELIVERIES: u32 = 3;
/// The time between two heartbeats. A heartbeat also brings a worker the news that its job is cancelled.
const HEARTBEAT: Duration = Duration::from_secs(3);
/// A worker that is silent for this long is taken for dead. Another then has its job within half a minute.
const SILENCE: Duration = Duration::from_secs(20);
/// A worker that is alive asks for jobs at least this often. Temporal lists a dead one for five minutes.
const LONGEST_POLL: Duration = Duration::from_secs(75);
/// How long a run goes on without its server, or without ever having seen a worker.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a run that is ending waits for a worker to send back unfinished work.
const LAST_WAIT: Duration = Duration::from_secs(15);
const TICK: Duration = Duration::from_millis(100);

pub struct TemporalServer {
    runtime: tokio::runtime::Runtime,
    client: Client,
    address: String,
    namespace: String,
    has_seen_worker: AtomicBool,
}

/// One handing of a job to a worker.
#[derive(Default)]
pub struct JobDelivery {
    pub cancel: Cancel,
    heartbeat: Mutex<Heartbeat>,
    has_spent_more: Notify,
}

impl JobDelivery {
    pub fn number(&self) -> u32 {
        locked(&self.heartbeat).delivery
    }

    /// Changes what the next heartbeat says. What has been spent goes out at once, since the worker may die at any
    /// time.
    pub fn report(&self, change: impl FnOnce(&mut Heartbeat)) {
        let mut heartbeat = locked(&self.heartbeat);
        let before = heartbeat.spent.tokens;
        change(&mut heartbeat);
        if heartbeat.spent.tokens != before {
            self.has_spent_more.notify_one();
        }
    }
}

/// What a run hears of a job while it waits.
pub enum WorkerNews {
    Doing(String),
    /// A worker has died, and this was its last heartbeat.
    Died(Heartbeat),
}

pub type Handler = Arc<dyn Fn(&Ticket, &JobDelivery) -> Receipt + Send + Sync>;

impl TemporalServer {
    pub fn connect(ServerAccess { address, connection, namespace }: ServerAccess) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let fix = match connection.tls_options {
            Some(_) => "check the address, the certificates and the API key",
            None => {
                "check the address, set TEMPORAL_TLS=true if it wants TLS, or run `temporal server start-dev`"
            }
        };
        let connect = async {
            let client =
                Client::new(Connection::connect(connection).await?, ClientOptions::new(&namespace).build())?;
            // A wrong key or namespace would otherwise look like a job that nobody takes.
            let request = DescribeNamespaceRequest { namespace: namespace.clone(), ..Default::default() };
            let found =
                client.connection().workflow_service().describe_namespace(request.into_request()).await;
            anyhow::Ok((client, found))
        };
        let connected = runtime.block_on(async { timeout(PATIENCE / 3, connect).await? });
        let (client, found) = connected
            .map_err(|why| anyhow!("cannot reach Temporal at {address} ({}); {fix}", why.root_cause()))?;
        if let Err(why) = found {
            let why = why.message();
            bail!(
                "Temporal at {address} refuses the namespace {namespace} ({why}); check TEMPORAL_NAMESPACE and the API key"
            );
        }
        Ok(Self { runtime, client, address, namespace, has_seen_worker: AtomicBool::new(false) })
    }

    /// Starts the job unless it has been started before, and waits for its end.
    pub fn run(
        &self,
        queue: &str,
        ticket: &Ticket,
        cancel: &Cancel,
        hear: &dyn Fn(WorkerNews),
    ) -> Result<Receipt> {
        let latest = RefCell::new(None);
        let receipt = self.runtime.block_on(async {
            tokio::select! {
                receipt = self.result(queue, ticket) => receipt,
                receipt = self.watch(queue, ticket, &latest, hear) => receipt,
                receipt = self.forward_cancel(cancel, ticket) => receipt,
            }
        })?;
        let has_died = |last: &Heartbeat| match receipt {
            Receipt::Done { delivery, .. } => delivery > last.delivery,
            _ => matches!(receipt, Receipt::Lost),
        };
        if let Some(last) = latest.take().filter(has_died) {
            hear(WorkerNews::Died(last));
        }
        self.has_seen_worker.fetch_or(matches!(receipt, Receipt::Done { .. }), SeqCst);
        Ok(receipt)
    }

    /// Starts the workflow and waits for its receipt. It retries for ever, and leaves it to [`Self::watch`] to give up.
    async fn result(&self, queue: &str, ticket: &Ticket) -> Result<Receipt> {
        loop {
            let options = WorkflowStartOptions::new(queue, &ticket.id)
                .id_reuse_policy(WorkflowIdReusePolicy::RejectDuplicate);
            let started = self.client.start_workflow(JobWorkflow::run, ticket.clone(), options.build()).await;
            if let Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) = started {
                match self
                    .client
                    .get_workflow_handle::<JobWorkflow>(&ticket.id)
                    .get_result(Default::default())
                    .await
                {
                    Ok(receipt) => return Ok(receipt),
                    // The workflow is started again, since a server that was restarted without a database has forgotten
                    // it.
                    Err(WorkflowGetResultError::NotFound(_) | WorkflowGetResultError::Rpc(_)) => {}
                    Err(
                        WorkflowGetResultError::Cancelled { .. } | WorkflowGetResultError::Terminated { .. },
                    ) => {
                        return Ok(Receipt::Cancelled);
                    }
                    Err(error) => {
                        return Ok(Receipt::Refused(format!("Temporal could not run the job: {error}")));
                    }
                }
            }
            sleep(HEARTBEAT).await;
        }
    }

    /// Shows what the worker is doing. Ends only when there is no point in waiting any longer.
    async fn watch(
        &self,
        queue: &str,
        ticket: &Ticket,
        latest: &RefCell<Option<Heartbeat>>,
        hear: &dyn Fn(WorkerNews),
    ) -> Result<Receipt> {
        let handle = self.client.get_workflow_handle::<JobWorkflow>(&ticket.id);
        let (started, mut answered, mut shown) = (Instant::now(), Instant::now(), String::new());
        loop {
            sleep(HEARTBEAT).await;
            let described =
                timeout(PATIENCE / 3, async { Ok(handle.describe(Default::default()).await?) }).await;
            let description = match described.map_err(anyhow::Error::from).flatten() {
                Ok(description) => description,
                Err(why) if answered.elapsed() > PATIENCE => {
                    bail!("Temporal at {} does not answer ({})", self.address, why.root_cause());
                }
                Err(_) => continue,
            };
            answered = Instant::now();
            let (delivery, heartbeat) = last_heartbeat(description.raw());
            let dead = latest.borrow_mut().take_if(|last| last.delivery < delivery);
            if let Some(last) = dead {
                hear(WorkerNews::Died(last));
            }
            if delivery > DELIVERIES {
                // The next worker to come will end the workflow, without running the job.
                return Ok(Receipt::Lost);
            }
            let line = heartbeat
                .as_ref()
                .map(|it| if it.doing.is_empty() { "on a worker" } else { &it.doing }.to_owned());
            if heartbeat.is_some() {
                self.has_seen_worker.store(true, SeqCst);
                latest.replace(heartbeat);
            }
            // Once there has been a worker, a run waits for it to come back.
            let may_have_no_worker = started.elapsed() > PATIENCE && !self.has_seen_worker.load(SeqCst);
            if may_have_no_worker
                && (is_unseen(description.history_length()) || !self.has_worker(queue).await)
            {
                let start = format!("`ralph-flow worker --temporal {} --repo URL`", self.address);
                let cause = format!("no worker takes from the queue {queue}; start one with {start}");
                return if self.withdraw(ticket).await {
                    Ok(Receipt::Refused(cause))
                } else {
                    Err(anyhow!(cause))
                };
            }
            let line = line.unwrap_or_else(|| "waiting for a worker".to_owned());
            if line != shown {
                hear(WorkerNews::Doing(line.clone()));
                shown = line;
            }
        }
    }

    async fn has_worker(&self, queue: &str) -> bool {
        let task_queue = Some(TaskQueue { name: queue.to_owned(), ..Default::default() });
        let request =
            DescribeTaskQueueRequest { namespace: self.namespace.clone(), task_queue, ..Default::default() };
        let answer =
            self.client.connection().workflow_service().describe_task_queue(request.into_request()).await;
        let pollers = answer.map(|answer| answer.into_inner().pollers).unwrap_or_default();
        let mut times =
            pollers.into_iter().filter_map(|poller| SystemTime::try_from(poller.last_access_time?).ok());
        times.any(|time| time.elapsed().unwrap_or_default() < LONGEST_POLL)
    }

    /// Cancels the job when the run is ending. Ends if the worker then takes too long to send its work back.
    async fn forward_cancel(&self, cancel: &Cancel, ticket: &Ticket) -> Result<Receipt> {
        until(|| cancel.is_requested()).await;
        let ask = async {
            if !self.withdraw(ticket).await {
                let _ = self
                    .client
                    .get_workflow_handle::<JobWorkflow>(&ticket.id)
                    .cancel(Default::default())
                    .await;
            }
            std::future::pending().await
        };
        tokio::select! {
            () = ask => {}
            _ = timeout(LAST_WAIT, until(halt::is_urgent)) => {}
        }
        bail!("the worker has not sent its work back")
    }

    /// Terminates the job if no worker has seen it, and says whether it did. Cancelling would need a worker to act.
    async fn withdraw(&self, ticket: &Ticket) -> bool {
        let handle = self.client.get_workflow_handle::<JobWorkflow>(&ticket.id);
        handle.describe(Default::default()).await.is_ok_and(|it| is_unseen(it.history_length()))
            && handle.terminate(Default::default()).await.is_ok()
    }

    /// Takes jobs from each queue until a signal arrives.
    pub fn serve(&self, queues: Vec<(String, Handler)>, slots: usize) -> Result<()> {
        let _entered = self.runtime.enter();
        let core = temporalio_sdk::Runtime::from_current_tokio(Default::default())?;
        let serve = async |(queue, handler): (String, Handler)| {
            let fixed = FixedSizeSlotSupplier::new;
            let tuner = TunerHolder::builder()
                .activity_task_slot_supplier(fixed(slots))
                .workflow_task_slot_supplier(fixed(16))
                .local_activity_task_slot_supplier(fixed(1))
                .nexus_task_slot_supplier(fixed(1));
            let options = WorkerOptions::new(queue)
                .register_activities(Activities(handler))
                .register_workflow::<JobWorkflow>()?
                .tuner(tuner.build())
                // A cached workflow would wait for its worker, even a dead one.
                .max_cached_workflows(0)
                .max_heartbeat_throttle_interval(TICK);
            let mut worker = Worker::new(&core, self.client.clone(), options.build())?;
            let shut_down = worker.shutdown_handle();
            let give_up = async {
                until(|| halt::requested().is_some()).await;
                shut_down();
                let _ = timeout(2 * LAST_WAIT, until(halt::is_urgent)).await;
            };
            tokio::select! {
                ended = worker.run() => ended.map_err(|error| anyhow!("{error}")).context("the worker has failed"),
                () = give_up => bail!("the worker was stopped before it could send its work back"),
            }
        };
        self.runtime.block_on(futures::future::try_join_all(queues.into_iter().map(serve))).map(drop)
    }
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(TICK).await;
    }
}

/// Whether no worker has seen a workflow that has this many events. Starting it writes two, and any worker that is
/// alive adds more at once, even if its slots are full.
fn is_unseen(events: usize) -> bool {
    events <= 2
}

/// Which delivery the job is at, and the last heartbeat of that one if a worker has it.
fn last_heartbeat(workflow: &DescribeWorkflowExecutionResponse) -> (u32, Option<Heartbeat>) {
    let Some(activity) = workflow.pending_activities.first() else { return (0, None) };
    let delivery = activity.attempt.unsigned_abs();
    let payload = activity.heartbeat_details.as_ref().and_then(|details| details.payloads.first());
    let heartbeat = payload.and_then(|payload| serde_json::from_slice::<Heartbeat>(&payload.data).ok());
    // Temporal keeps a dead worker's last heartbeat until the next worker sends one.
    (delivery, heartbeat.filter(|heartbeat| heartbeat.delivery == delivery))
}

struct Activities(Handler);

#[activities]
impl Activities {
    #[activity]
    async fn work(
        self: Arc<Self>,
        context: ActivityContext,
        ticket: Ticket,
    ) -> Result<Receipt, ActivityError> {
        if context.info().attempt > DELIVERIES {
            return Ok(Receipt::Lost);
        }
        let delivery = Arc::new(JobDelivery::default());
        delivery.report(|heartbeat| heartbeat.delivery = context.info().attempt);
        let theirs = delivery.clone();
        let mut work = tokio::task::spawn_blocking(move || (self.0)(&ticket, &theirs));
        loop {
            tokio::select! {
                ended = &mut work => return Ok(match ended? {
                    // A job that is stopped fails in whatever it was doing, which is no reason to end the run.
                    Receipt::Refused(_) if delivery.cancel.is_requested() => Receipt::Cancelled,
                    receipt => receipt,
                }),
                _ = timeout(HEARTBEAT, delivery.has_spent_more.notified()) => {}
            }
            // The server also cancels a delivery that it has given to another worker.
            if context.is_cancelled() {
                delivery.cancel.request();
            }
            let heartbeat = locked(&delivery.heartbeat).clone();
            context.record_heartbeat(heartbeat).await?;
        }
    }
}

#[workflow]
#[derive(Default)]
struct JobWorkflow;

#[workflow_methods]
impl JobWorkflow {
    #[run]
    async fn run(context: &mut WorkflowContext<Self>, ticket: Ticket) -> WorkflowResult<Receipt> {
        // The job keeps its own time limits, and may wait days for a usage limit.
        let options = ActivityOptions::with_start_to_close_timeout(Duration::from_hours(24 * 14))
            .heartbeat_timeout(SILENCE)
            // The server counts one more delivery by itself, which shows the last death even if no worker is left.
            .retry_policy(RetryPolicy::builder().maximum_attempts(DELIVERIES + 1).build())
            .cancellation_type(ActivityCancellationType::WaitCancellationCompleted);
        Ok(match context.execute_activity(Activities::work, ticket, options.build()).await {
            Ok(receipt) => receipt,
            Err(ActivityExecutionError::Cancelled(_)) => Receipt::Cancelled,
            Err(_) => Receipt::Lost,
        })
    }
}
