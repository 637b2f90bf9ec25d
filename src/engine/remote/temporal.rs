//! All use of Temporal, behind calls that block. A job is a workflow of one activity.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use temporalio_client::errors::{WorkflowGetResultError, WorkflowStartError};
use temporalio_client::tonic::IntoRequest;
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, Url, WorkflowIdReusePolicy, WorkflowStartOptions,
};
use temporalio_common::RetryPolicy;
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    DescribeTaskQueueRequest, DescribeWorkflowExecutionResponse,
};
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{
    ActivityCancellationType, ActivityExecutionError, ActivityOptions, Worker, WorkerOptions,
    WorkflowContext, WorkflowResult,
};
use tokio::time::{sleep, timeout};

use super::protocol::{Receipt, Ticket};
use crate::base::{locked, text};
use crate::process::{Cancel, halt};

/// How often a job is handed out. Each time may pay for an agent's call.
pub const DELIVERIES: u32 = 3;
const NAMESPACE: &str = "default";
/// A heartbeat also brings a worker the news that its job is cancelled.
const HEARTBEAT: Duration = Duration::from_secs(3);
/// A worker that is silent for this long is taken for dead.
const SILENCE: Duration = Duration::from_secs(30);
/// How long a run goes on without its server, or without ever having seen a worker.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a run that is ending waits for a worker to send back unfinished work.
const LAST_WAIT: Duration = Duration::from_secs(15);
const TICK: Duration = Duration::from_millis(100);

pub struct Server {
    runtime: tokio::runtime::Runtime,
    client: Client,
    address: String,
    has_seen_worker: AtomicBool,
}

/// One handing of a job to a worker.
#[derive(Default)]
pub struct Delivery {
    pub cancel: Cancel,
    doing: Mutex<String>,
}

impl Delivery {
    /// Has the coordinator shown this line, unless another follows before the next heartbeat.
    pub fn show(&self, line: String) {
        *locked(&self.doing) = text::one_line(&line, 300);
    }
}

pub type Handler = Arc<dyn Fn(&Ticket, &Delivery) -> Receipt + Send + Sync>;

impl Server {
    pub fn connect(address: &str) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let connect = async {
            let url = Url::parse(&format!("http://{}", address.trim_start_matches("http://")))?;
            let connection =
                timeout(Duration::from_secs(10), Connection::connect(ConnectionOptions::new(url).build()))
                    .await??;
            anyhow::Ok(Client::new(connection, ClientOptions::new(NAMESPACE).build())?)
        };
        let client = runtime.block_on(connect).map_err(|error| {
            let why = error.root_cause();
            anyhow!("cannot reach Temporal at {address} ({why}); check the address, or run `temporal server start-dev`")
        })?;
        Ok(Self { runtime, client, address: address.to_owned(), has_seen_worker: AtomicBool::new(false) })
    }

    /// Starts the job unless it has been started before, and waits for its end.
    pub fn run(
        &self,
        queue: &str,
        ticket: &Ticket,
        cancel: &Cancel,
        doing: &dyn Fn(String),
    ) -> Result<Receipt> {
        self.runtime.block_on(async {
            tokio::select! {
                receipt = self.result(queue, ticket) => receipt,
                receipt = self.watch(queue, ticket, doing) => receipt,
                receipt = self.pass_on(cancel, ticket) => receipt,
            }
        })
    }

    /// It tries for ever, and leaves it to [`Self::watch`] to give up.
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
                    // A server that was restarted without a database has forgotten it.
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
    async fn watch(&self, queue: &str, ticket: &Ticket, doing: &dyn Fn(String)) -> Result<Receipt> {
        let handle = self.client.get_workflow_handle::<JobWorkflow>(&ticket.id);
        let (started, mut answered, mut shown) = (Instant::now(), Instant::now(), String::new());
        loop {
            sleep(HEARTBEAT).await;
            let described =
                timeout(PATIENCE / 3, async { Ok(handle.describe(Default::default()).await?) }).await;
            let line = match described.map_err(anyhow::Error::from).flatten() {
                Ok(description) => last_heartbeat(description.raw()),
                Err(why) if answered.elapsed() > PATIENCE => {
                    bail!("Temporal at {} does not answer ({})", self.address, why.root_cause());
                }
                Err(_) => continue,
            };
            answered = Instant::now();
            if line.is_none() && started.elapsed() > PATIENCE && !self.has_had_worker(queue).await {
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
                doing(line.clone());
                shown = line;
            }
        }
    }

    /// Once there has been one, a run waits for it to come back.
    async fn has_had_worker(&self, queue: &str) -> bool {
        let task_queue = Some(TaskQueue { name: queue.to_owned(), ..Default::default() });
        let request =
            DescribeTaskQueueRequest { namespace: NAMESPACE.to_owned(), task_queue, ..Default::default() };
        let answer =
            self.client.connection().workflow_service().describe_task_queue(request.into_request()).await;
        let has_worker = answer.is_ok_and(|answer| !answer.get_ref().pollers.is_empty());
        self.has_seen_worker.fetch_or(has_worker, SeqCst) || has_worker
    }

    /// Cancels the job when the run is ending. Ends if the worker then takes too long to send its work back.
    async fn pass_on(&self, cancel: &Cancel, ticket: &Ticket) -> Result<Receipt> {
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

    /// Ends a job that no worker has seen, and says whether it was one. To cancel it would take a worker.
    async fn withdraw(&self, ticket: &Ticket) -> bool {
        let handle = self.client.get_workflow_handle::<JobWorkflow>(&ticket.id);
        // Starting a workflow writes two events.
        let is_unseen = handle.describe(Default::default()).await.is_ok_and(|it| it.history_length() <= 2);
        is_unseen && handle.terminate(Default::default()).await.is_ok()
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
                .max_heartbeat_throttle_interval(HEARTBEAT);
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

/// `None` while no worker has the job.
fn last_heartbeat(workflow: &DescribeWorkflowExecutionResponse) -> Option<String> {
    let activity =
        workflow.pending_activities.first().filter(|activity| activity.last_started_time.is_some())?;
    let line = activity.heartbeat_details.as_ref().and_then(|details| details.payloads.first());
    let line = line.and_then(|line| serde_json::from_slice::<String>(&line.data).ok());
    Some(line.filter(|line| !line.is_empty()).unwrap_or_else(|| "on a worker".to_owned()))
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
        let delivery = Arc::new(Delivery::default());
        let theirs = delivery.clone();
        let mut work = tokio::task::spawn_blocking(move || (self.0)(&ticket, &theirs));
        loop {
            if let Ok(ended) = timeout(HEARTBEAT, &mut work).await {
                return Ok(match ended? {
                    // A job that is stopped fails in whatever it was doing, which is no reason to end the run.
                    Receipt::Refused(_) if delivery.cancel.is_requested() => Receipt::Cancelled,
                    receipt => receipt,
                });
            }
            // The server also cancels a delivery that it has given to another worker.
            if context.is_cancelled() {
                delivery.cancel.request();
            }
            let line = locked(&delivery.doing).clone();
            context.record_heartbeat(line).await?;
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
            .retry_policy(RetryPolicy::builder().maximum_attempts(DELIVERIES).build())
            .cancellation_type(ActivityCancellationType::WaitCancellationCompleted);
        Ok(match context.execute_activity(Activities::work, ticket, options.build()).await {
            Ok(receipt) => receipt,
            Err(ActivityExecutionError::Cancelled(_)) => Receipt::Cancelled,
            Err(_) => Receipt::Lost,
        })
    }
}
