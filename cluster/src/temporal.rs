//! The queue, as Temporal's standalone activities.
//!
//! Only the client is used. The SDK's worker runs workflows, of which there are none here, and cannot share a few
//! slots among several queues.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{Code, Request, Response, Status};
use temporalio_client::{ClientKeepAliveOptions, Connection, ConnectionOptions, RetryOptions};
use temporalio_common::envconfig::{LoadClientConfigProfileOptions, load_client_config_profile};
use temporalio_common::protos::temporal::api::activity::v1::activity_execution_outcome::Value as Outcome;
use temporalio_common::protos::temporal::api::common::v1::{ActivityType, Payload, Payloads, RetryPolicy};
use temporalio_common::protos::temporal::api::enums::v1::{
    ActivityExecutionStatus, ActivityIdConflictPolicy, ActivityIdReusePolicy, DescribeTaskQueueMode,
    PendingActivityState, TaskQueueKind, TaskQueueType,
};
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1 as api;
use tokio::sync::Mutex;

use crate::{Activity, Addresses, Beat, Cursor, Fault, Job, Look, Poller, Queue, Result, Stage, root_cause};

const ACTIVITY_TYPE: &str = "atlas-attempt";
const COORDINATOR: &str = "atlas-coordinator";
const CONNECT_TIME: Duration = Duration::from_secs(5);
const REQUEST_TIME: Duration = Duration::from_secs(10);
const POLL_TIME: Duration = Duration::from_secs(20);
/// The server answers a long poll this long before its deadline.
const LONG_POLL_MARGIN: Duration = Duration::from_secs(1);
/// The server hangs up on a client that pings more often than every ten seconds.
const PING_INTERVAL: Duration = Duration::from_secs(12);
/// These only clear away what no coordinator comes back for. A short heartbeat timeout would end every running
/// activity as soon as the server came back from an outage.
const SILENCE_MAX: Duration = Duration::from_hours(24);
const LIFE_MAX: Duration = Duration::from_hours(30 * 24);

pub struct Temporal {
    options: ConnectionOptions,
    namespace: String,
    /// Made at its first use, and again after it has failed.
    connection: Mutex<Option<Connection>>,
}

impl Temporal {
    pub fn new(addresses: &Addresses<'_>, variables: &HashMap<String, String>) -> Result<Self> {
        let refused = |error| Fault::Refused(format!("Temporal's variables: {error}"));
        let sources = LoadClientConfigProfileOptions::builder().build();
        let mut profile = load_client_config_profile(sources, Some(variables)).map_err(refused)?;
        profile.address = Some(addresses.temporal.to_owned());
        let mut options = ConnectionOptions::try_from(profile).map_err(refused)?;
        options.retry_options = RetryOptions::no_retries();
        options.connect_timeout = Some(CONNECT_TIME);
        options.keep_alive =
            Some(ClientKeepAliveOptions::builder().interval(PING_INTERVAL).timeout(CONNECT_TIME).build());
        options.dns_load_balancing = None;
        Ok(Self { options, namespace: addresses.namespace.to_owned(), connection: Mutex::default() })
    }

    async fn connection(&self) -> Result<Connection> {
        let mut kept = self.connection.lock().await;
        if let Some(connection) = &*kept {
            return Ok(connection.clone());
        }
        let connected = Connection::connect(self.options.clone()).await;
        Ok(kept.insert(connected.map_err(|error| Fault::Unreachable(root_cause(&error)))?).clone())
    }

    /// `None` if the activity is unknown, or has closed. A `start` that comes twice gives that too.
    async fn ask<M, T, F>(
        &self,
        message: M,
        time: Duration,
        send: impl FnOnce(Connection, Request<M>) -> F,
    ) -> Result<Option<T>>
    where
        F: Future<Output = std::result::Result<Response<T>, Status>>,
    {
        let mut request = Request::new(message);
        request.set_timeout(time);
        let answer = async { Ok(send(self.connection().await?, request).await) };
        let late = |_| Fault::Unreachable("it does not answer".to_owned());
        let status = match tokio::time::timeout(time + CONNECT_TIME, answer).await.map_err(late)?? {
            Ok(response) => return Ok(Some(response.into_inner())),
            Err(status) => status,
        };
        let is_about_namespace = status.message().starts_with("Namespace ");
        match status.code() {
            Code::NotFound | Code::AlreadyExists | Code::FailedPrecondition if !is_about_namespace => Ok(None),
            Code::Unimplemented => Err(Fault::Refused(format!(
                "{}. Atlas needs Temporal 1.31 or later, with activity.enableStandalone set",
                status.message().trim_end_matches('.')
            ))),
            Code::NotFound
            | Code::FailedPrecondition
            | Code::InvalidArgument
            | Code::PermissionDenied
            | Code::Unauthenticated => Err(Fault::Refused(status.message().to_owned())),
            code => {
                if let Some(mut kept) = self.connection.try_lock().ok().filter(|_| code != Code::ResourceExhausted) {
                    *kept = None;
                }
                let cause = std::error::Error::source(&status).map(root_cause);
                Err(Fault::Unreachable(cause.unwrap_or_else(|| status.message().to_owned())))
            }
        }
    }
}

/// Calls one of the service's methods through `Temporal::ask`.
macro_rules! ask {
    ($temporal:expr, $method:ident, $message:expr, $time:expr) => {
        $temporal.ask($message, $time, |mut connection, request| async move { connection.$method(request).await }).await
    };
}

fn json_payload(data: Vec<u8>) -> Option<Payloads> {
    let metadata = [("encoding".to_owned(), b"json/plain".to_vec())].into();
    Some(Payloads { payloads: vec![Payload { metadata, data, ..Payload::default() }] })
}

fn bytes_of(payloads: Option<Payloads>) -> Vec<u8> {
    payloads.and_then(|all| all.payloads.into_iter().next()).map(|first| first.data).unwrap_or_default()
}

fn task_queue(name: &str) -> Option<TaskQueue> {
    Some(TaskQueue { name: name.to_owned(), kind: TaskQueueKind::Normal.into(), ..TaskQueue::default() })
}

#[async_trait]
impl Queue for Temporal {
    async fn start(&self, id: &str, queue: &str, input: Vec<u8>) -> Result<()> {
        let message = api::StartActivityExecutionRequest {
            namespace: self.namespace.clone(),
            identity: COORDINATOR.to_owned(),
            activity_id: id.to_owned(),
            activity_type: Some(ActivityType { name: ACTIVITY_TYPE.to_owned() }),
            task_queue: task_queue(queue),
            schedule_to_close_timeout: LIFE_MAX.try_into().ok(),
            heartbeat_timeout: SILENCE_MAX.try_into().ok(),
            // A second try would spend money that nobody has reserved.
            retry_policy: Some(RetryPolicy { maximum_attempts: 1, ..RetryPolicy::default() }),
            input: json_payload(input),
            id_reuse_policy: ActivityIdReusePolicy::RejectDuplicate.into(),
            id_conflict_policy: ActivityIdConflictPolicy::UseExisting.into(),
            ..Default::default()
        };
        ask!(self, start_activity_execution, message, REQUEST_TIME).map(drop)
    }

    async fn look(&self, id: &str, after: Option<&Cursor>, wait: Duration) -> Result<Look> {
        let message = api::DescribeActivityExecutionRequest {
            namespace: self.namespace.clone(),
            activity_id: id.to_owned(),
            run_id: after.map(|cursor| cursor.run_id.clone()).unwrap_or_default(),
            long_poll_token: after.map(|cursor| cursor.token.clone()).unwrap_or_default(),
            include_outcome: true,
            include_heartbeat_details: true,
            ..Default::default()
        };
        let time = after.map_or(REQUEST_TIME, |_| wait + LONG_POLL_MARGIN);
        let Some(found) = ask!(self, describe_activity_execution, message, time)? else { return Ok(Look::Unknown) };
        let Some(info) = found.info else { return Ok(Look::Unchanged) };
        let stage = match (found.outcome.and_then(|outcome| outcome.value), info.status(), info.run_state()) {
            (Some(Outcome::Result(result)), ..) => Stage::Completed(bytes_of(Some(result))),
            (_, ActivityExecutionStatus::Running, PendingActivityState::Scheduled) => Stage::Queued,
            (_, ActivityExecutionStatus::Running, _) => Stage::Running,
            _ => Stage::Closed,
        };
        Ok(Look::Now(Activity {
            stage,
            worker: Some(info.last_worker_identity).filter(|identity| !identity.is_empty()),
            note: bytes_of(info.heartbeat_details),
            cursor: Cursor { run_id: found.run_id, token: found.long_poll_token },
        }))
    }

    async fn cancel(&self, id: &str) -> Result<()> {
        let message = api::RequestCancelActivityExecutionRequest {
            namespace: self.namespace.clone(),
            identity: COORDINATOR.to_owned(),
            activity_id: id.to_owned(),
            ..Default::default()
        };
        ask!(self, request_cancel_activity_execution, message, REQUEST_TIME).map(drop)
    }

    async fn terminate(&self, id: &str) -> Result<()> {
        let message = api::TerminateActivityExecutionRequest {
            namespace: self.namespace.clone(),
            identity: COORDINATOR.to_owned(),
            activity_id: id.to_owned(),
            ..Default::default()
        };
        ask!(self, terminate_activity_execution, message, REQUEST_TIME).map(drop)
    }

    #[expect(deprecated, reason = "only this mode asks every partition of a queue")]
    async fn pollers(&self, queue: &str) -> Result<Vec<Poller>> {
        let message = api::DescribeTaskQueueRequest {
            namespace: self.namespace.clone(),
            task_queue: task_queue(queue),
            api_mode: DescribeTaskQueueMode::Enhanced.into(),
            task_queue_types: vec![TaskQueueType::Activity.into()],
            report_pollers: true,
            ..Default::default()
        };
        let found = ask!(self, describe_task_queue, message, REQUEST_TIME)?.unwrap_or_default();
        let types = found.versions_info.into_values().flat_map(|version| version.types_info.into_values());
        let pollers = types.flat_map(|of_type| of_type.pollers).map(|poller| Poller {
            identity: poller.identity,
            last_seen: poller.last_access_time.and_then(|time| time.try_into().ok()).unwrap_or(SystemTime::UNIX_EPOCH),
        });
        Ok(pollers.collect())
    }

    async fn poll(&self, queue: &str, identity: &str) -> Result<Option<Job>> {
        let message = api::PollActivityTaskQueueRequest {
            namespace: self.namespace.clone(),
            task_queue: task_queue(queue),
            identity: identity.to_owned(),
            ..Default::default()
        };
        let task = ask!(self, poll_activity_task_queue, message, POLL_TIME)?;
        let task = task.filter(|task| !task.task_token.is_empty());
        Ok(task.map(|task| Job { token: task.task_token, identity: identity.to_owned(), input: bytes_of(task.input) }))
    }

    async fn beat(&self, job: &Job, note: Vec<u8>) -> Result<Beat> {
        let message = api::RecordActivityTaskHeartbeatRequest {
            namespace: self.namespace.clone(),
            identity: job.identity.clone(),
            task_token: job.token.clone(),
            details: json_payload(note),
            ..Default::default()
        };
        Ok(match ask!(self, record_activity_task_heartbeat, message, REQUEST_TIME)? {
            None => Beat::Fenced,
            Some(answer) if answer.cancel_requested => Beat::Cancelled,
            Some(_) => Beat::GoOn,
        })
    }

    async fn complete(&self, job: &Job, result: Vec<u8>) -> Result<bool> {
        let message = api::RespondActivityTaskCompletedRequest {
            namespace: self.namespace.clone(),
            identity: job.identity.clone(),
            task_token: job.token.clone(),
            result: json_payload(result),
            ..Default::default()
        };
        Ok(ask!(self, respond_activity_task_completed, message, REQUEST_TIME)?.is_some())
    }
}
