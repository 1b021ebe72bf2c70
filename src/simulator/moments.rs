//! Races too narrow for random worlds to meet often. Each test tries every moment of one run's start.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;

use super::checks;
use super::disk::{Machine, Mishap};
use super::process::Process;
use super::vendor::Vendor;
use super::workflows::{Fairness, random_job};
use super::world::start;
use crate::blocking::locked;

fn machine_and_vendor(seed: u64) -> (Arc<Mutex<Machine>>, Arc<Mutex<Vendor>>) {
    let machine = Machine::new(Rng::with_seed(seed));
    let vendor = Vendor::new(Rng::with_seed(seed), Fairness::Fair);
    (Arc::new(machine.into()), Arc::new(vendor.into()))
}

#[tokio::test(start_paused = true)]
async fn what_a_reader_vouches_for_survives_though_its_writer_died_before_the_sync() {
    for calls in 0..60 {
        let job = random_job(&mut Rng::with_seed(calls.into()), Fairness::Fair);
        let (machine, vendor) = machine_and_vendor(calls.into());
        let writer = Process::start(&machine, &vendor, &Arc::default(), None);
        let run_id = start(&writer, &job.plan, &job).await.unwrap();
        locked(&machine).looming = Some((calls, Mishap::Kill));
        writer.engine.idle().await;
        locked(&machine).looming = None;

        let reader = Process::start(&machine, &vendor, &Arc::default(), None);
        let mut follower = reader.engine.follow(&reader.engine.runs.folder(run_id.clone())).unwrap();
        follower.until(Duration::ZERO, |_, _| true).await.unwrap();
        let shown = follower.with_state(|state| (state.steps.len(), state.totals));
        locked(&machine).cut_power();

        let mut left =
            Process::start(&machine, &vendor, &Arc::default(), None).engine.runs.folder(run_id).reader().unwrap();
        left.catch_up().unwrap();
        assert_eq!((left.state.steps.len(), left.state.totals), shown, "killed at call {calls}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_stopped_while_its_reservation_is_synced_is_neither_sent_nor_charged() {
    let mut called_off = 0;
    for milliseconds in 0..40 {
        let job = random_job(&mut Rng::with_seed(milliseconds), Fairness::Fair);
        let (machine, vendor) = machine_and_vendor(milliseconds);
        let process = Process::start(&machine, &vendor, &Arc::default(), None);
        let run_id = start(&process, &job.plan, &job).await.unwrap();
        tokio::time::sleep(Duration::from_millis(milliseconds % 8)).await;
        let sent_before = locked(&vendor).bill.len();
        process.engine.interrupt_all().await;

        let (state, _) = process.engine.runs.folder(run_id).read().unwrap();
        assert_eq!(locked(&vendor).bill.len(), sent_before);
        checks::no_unsent_call_is_charged(&locked(&vendor), &state);
        let attempts = state.steps.values().flat_map(|step| &step.attempts);
        called_off += attempts.filter(|attempt| attempt.is_void()).count();
        assert!(sent_before > 0 || state.totals.accounted.0 == 0);
    }
    assert!(called_off > 0, "no stop landed during a commit");
}
