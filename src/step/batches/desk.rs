//! A writer's batches: gathering calls into them, and following each for all the steps that wait on it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use atlas_core::model::ModelRef;
use atlas_core::step::task::CallTask;
use atlas_provider_sdk::FailureCode;
use tokio::sync::{SetOnce, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::queue::{Departure, Queue};
use super::vendor::{BatchAtVendor, BatchEnd};
use crate::blocking::locked;
use crate::exec::BatchExecutor;
use crate::step::breakdown::Breakdown;
use crate::store::Journal;

/// What the desk needs of its writer.
pub trait Writer: Send + Sync + 'static {
    fn desk(&self) -> &Desk;
    fn journal(&self) -> &Journal;
    fn batch_executor(&self) -> &dyn BatchExecutor;
    /// Work that is spawned on the first ends when the second is cancelled.
    fn tasks(&self) -> (&TaskTracker, &CancellationToken);
}

#[derive(Default)]
pub struct Desk {
    queues: Mutex<Queues>,
    /// The batches that an earlier writer opened.
    inherited: Mutex<HashMap<String, Arc<Followed>>>,
}

#[derive(Default)]
struct Queues {
    by_model: BTreeMap<ModelRef, Queue<Waiting>>,
    /// Those that a task is sending batches from.
    tended: BTreeSet<ModelRef>,
}

struct Waiting {
    task: CallTask,
    placed: oneshot::Sender<Arc<Followed>>,
}

pub struct Followed {
    pub name: String,
    pub end: SetOnce<Result<BatchEnd, Breakdown>>,
}

fn spawn(writer: &impl Writer, work: impl Future<Output = ()> + Send + 'static) {
    let (tasks, halted) = writer.tasks();
    tasks.spawn(halted.clone().run_until_cancelled_owned(work));
}

pub fn at_vendor<'a>(writer: &'a impl Writer, model: &'a ModelRef, name: &'a str) -> BatchAtVendor<'a> {
    BatchAtVendor { journal: writer.journal(), executor: writer.batch_executor(), model, name }
}

/// Gives the batch that the call is put in.
pub fn enqueue(writer: &Arc<impl Writer>, task: CallTask, bytes: u64) -> oneshot::Receiver<Arc<Followed>> {
    let model = task.binding.model.clone();
    let (placed, batch) = oneshot::channel();
    let mut queues = locked(&writer.desk().queues);
    queues.by_model.entry(model.clone()).or_default().join(Waiting { task, placed }, bytes);
    if queues.tended.insert(model.clone()) {
        spawn(&**writer, tend(writer.clone(), model));
    }
    batch
}

pub fn take_up(writer: &Arc<impl Writer>, model: &ModelRef, name: String) -> Arc<Followed> {
    let follow = |name: &String| {
        let batch = Arc::new(Followed { name: name.clone(), end: SetOnce::new() });
        let (own_writer, model, own_batch) = (writer.clone(), model.clone(), batch.clone());
        spawn(&**writer, async move {
            let _ = own_batch
                .end
                .set(at_vendor(&*own_writer, &model, &own_batch.name).follow(false).await.map(returned_if_too_large));
        });
        batch
    };
    locked(&writer.desk().inherited).entry(name).or_insert_with_key(follow).clone()
}

fn returned_if_too_large(end: BatchEnd) -> BatchEnd {
    match end {
        BatchEnd::Refused(failure) if failure.code == FailureCode::RequestTooLarge => BatchEnd::Returned,
        end => end,
    }
}

async fn tend(writer: Arc<impl Writer>, model: ModelRef) {
    loop {
        let departure = {
            let mut queues = locked(&writer.desk().queues);
            let departure = queues.by_model.entry(model.clone()).or_default().next();
            if matches!(departure, Departure::NothingWaits) {
                queues.tended.remove(&model);
            }
            departure
        };
        match departure {
            Departure::Now(calls) => spawn(&*writer, send(writer.clone(), model.clone(), calls)),
            Departure::NotBefore(time) => tokio::time::sleep_until(time).await,
            Departure::NothingWaits => return,
        }
    }
}

async fn send(writer: Arc<impl Writer>, model: ModelRef, calls: Vec<Waiting>) {
    let batch = Arc::new(Followed { name: format!("atlas-{:016x}", fastrand::u64(..)), end: SetOnce::new() });
    let item_count = calls.len();
    let place = |Waiting { task, placed }| {
        let _ = placed.send(batch.clone());
        task
    };
    let tasks = calls.into_iter().map(place).collect();
    let mut end = at_vendor(&*writer, &model, &batch.name).send(tasks).await;
    let mut queues = locked(&writer.desk().queues);
    let queue = queues.by_model.entry(model).or_default();
    match &mut end {
        Ok(BatchEnd::Refused(failure)) if failure.code == FailureCode::RequestTooLarge => {
            // One call that is too many is a limit like any other, which the step waits out.
            failure.code = FailureCode::RateLimited;
            if queue.note_too_large(item_count) {
                end = Ok(BatchEnd::Returned);
            }
        }
        _ => queue.note_end(),
    }
    let _ = batch.end.set(end);
}
