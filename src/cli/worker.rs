//! `atlas worker`, and how it stops.

use atlas_core::text::counted;
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use super::{Exit, Front, terminal};
use crate::cluster::Worker;
use crate::error::Result;
use crate::platform::stop_signal;

/// How long attempts that are told to stop have to report what they spent.
const REPORT_TIME: Duration = Duration::from_secs(10);

fn log(line: &str) {
    terminal::note(&format!("{:.0} {}", jiff::Timestamp::now(), terminal::one_line(line)));
}

impl Front {
    /// One signal lets its attempts finish. A second stops them.
    pub(super) async fn work(&self, name: Option<&str>, labels: &[String], slots: Option<NonZeroU16>) -> Result<Exit> {
        let cores = std::thread::available_parallelism().ok().and_then(|cores| cores.try_into().ok());
        let slots = slots.map(NonZeroU32::from).or(cores).unwrap_or(NonZeroU32::MIN);
        let first_signal = stop_signal()?;
        let worker = Worker::start(self.service.home(), name, labels, slots, log).await?;
        log(&format!(
            "the worker {} is ready, with {slots} slots and the labels {}",
            worker.member.name,
            worker.member.labels.join(", ")
        ));
        let signals = async {
            first_signal.await;
            let second_signal = stop_signal()?;
            worker.draining.cancel();
            log(&format!(
                "takes no more work, and finishes {}. Another signal stops them",
                counted(worker.attempt_count(), "attempt")
            ));
            second_signal.await;
            worker.stopping.cancel();
            tokio::time::sleep(REPORT_TIME).await;
            Ok(Exit::Interrupted)
        };
        tokio::select! {
            () = worker.serve() => Ok(Exit::Done),
            exit = signals => exit,
        }
    }
}
