//! Runs the real engine on random workflows, in one thread and in virtual time, while disks, vendors and processes fail.
//!
//! A seed decides everything, so `ATLAS_SEED=<seed> cargo test --lib simulator` shows a failure again exactly.
//! `ATLAS_SEED=<first>..<end>` runs a range.

mod batches;
mod checks;
mod disk;
mod moments;
mod process;
mod vendor;
mod weather;
mod workers;
mod workflows;
mod world;

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::panic::catch_unwind;

use atlas_core::digest::Digest;
use fastrand::Rng;

use self::workflows::{Fairness, random_job};
use self::world::{Trouble, World};

const SEEDS_DEFAULT: Range<u64> = 0..300;

/// What one seed came to.
struct Trace {
    /// Of every byte that was left on the disk, and of every call.
    digest: Digest,
    /// What happened on the way, so that a check which is never put to the test shows.
    happenings: BTreeMap<String, u64>,
}

fn simulate(seed: u64) -> Trace {
    // The engine's own ids come from this generator.
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut rng = Rng::with_seed(seed);
        let fairness = if rng.bool() { Fairness::Fair } else { Fairness::Hostile };
        let job = random_job(&mut rng, fairness);
        let mut world = World::new(&mut rng, fairness);
        let mut worlds = Vec::new();
        let first = world.carry_out(&job, None, Trouble::Stormy).await;
        match (fairness, rng.bool()) {
            (Fairness::Fair, true) => {
                let calm = world.carry_out(&job, None, Trouble::Calm).await;
                checks::same_reads(&first, &calm);
            }
            (_, false) => {
                let again = world.carry_out(&job, Some(&first), Trouble::Stormy).await;
                if fairness == Fairness::Fair {
                    checks::same_reads(&first, &again);
                    checks::paid_only_for_new_work(&first, &again);
                }
            }
            (Fairness::Hostile, true) => {
                let jobs = Vec::from_iter((0..rng.u32(2..6)).map(|_| random_job(&mut rng, fairness)));
                let mut busy_world = World::new(&mut rng, fairness);
                busy_world.share_a_day(&jobs).await;
                worlds.push(busy_world);
            }
        }
        let mut trace = Trace { digest: Digest::default(), happenings: BTreeMap::new() };
        for (digest, happenings) in worlds.into_iter().chain([world]).map(World::into_trace) {
            trace.digest = Digest::of(format!("{} {digest}", trace.digest));
            happenings.into_iter().for_each(|(name, count)| *trace.happenings.entry(name).or_default() += count);
        }
        trace
    })
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("ATLAS_SEED").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("ATLAS_SEED is a number, or a range such as 0..1000");
    Some(
        text.split_once("..")
            .map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end)),
    )
}

#[test]
fn the_engine_keeps_its_promises_in_every_world() {
    let mut happenings = BTreeMap::<String, u64>::new();
    for seed in chosen_seeds().unwrap_or(SEEDS_DEFAULT) {
        let Ok(trace) = catch_unwind(|| simulate(seed)) else { panic!("see it again with ATLAS_SEED={seed}") };
        for (name, count) in trace.happenings {
            *happenings.entry(name).or_default() += count;
        }
    }
    writeln!(std::io::stderr(), "{happenings:?}").unwrap();
    let expected = [
        "kill",
        "power cut",
        "torn write",
        "lost file",
        "disk error",
        "decision",
        "cancel",
        "writing tool",
        "rejoined call",
        "lost worker",
        "reused step",
        "done",
        "cancelled",
        "budget_exceeded",
        "max_iterations",
        "spell of unavailable",
        "spell of rate_limited",
        "wait",
        "retry",
        "unavailable",
        "daily cap",
        "prune",
        "act in doubt",
        "batch",
        "batch found again",
        "batch cancelled",
    ];
    for name in expected.into_iter().filter(|_| chosen_seeds().is_none()) {
        assert!(happenings.contains_key(name), "no world had a {name}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in chosen_seeds().unwrap_or(SEEDS_DEFAULT).take(40) {
        assert_eq!(simulate(seed).digest, simulate(seed).digest, "seed {seed}");
    }
    assert_ne!(simulate(0).digest, simulate(1).digest);
}
