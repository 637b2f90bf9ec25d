//! A model of the night: an agent, a user, hooks and a service share a repository while runs are killed.
//!
//! A seed gives a plan (`plan`). Each child of a run stops at set points and waits for orders (`run`). Such a stop is
//! called a meeting, and is when the others act (`play`). Every write by the user is a unique token, which `model`
//! then looks for. In copies the token must be just where the user put it. In place, which is every fifth night, it
//! may be on the shelf.
//! A seed fixes every choice, but not where a delayed kill lands, nor the order of parallel jobs.
//!
//! | Variable | Does |
//! |---|---|
//! | `NIGHTS=17`, `NIGHTS=100..300` | Plays these seeds instead |
//! | `NIGHT_KEEP=1` | Keeps each project, and gives its folder in the log |
//! | `NIGHT_BINARY=path` | Plays against another build |

mod agent;
mod dice;
mod ending;
mod log;
mod model;
mod plan;
mod play;
mod project;
mod repository;
mod run;
mod service;
mod tools;
mod user;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use model::Fault;
use play::Outcome;

/// How many failed nights have their log printed. More logs would bury the list of failed seeds.
const MAX_LOGS: usize = 8;

#[test]
fn a_few_nights_keep_every_promise() {
    assert_no_fault(&play_all(0..15));
}

#[test]
#[ignore = "takes minutes"]
fn soak_of_two_thousand_nights_in_copies_and_five_hundred_in_place() {
    let nights = play_all(0..2500);
    let mut counts = BTreeMap::<&String, usize>::new();
    for (kind, count) in nights.values().flat_map(|night| &night.log.counts) {
        *counts.entry(kind).or_default() += count;
    }
    for (kind, count) in &counts {
        println!("{count:>7}  {kind}");
    }
    assert_no_fault(&nights);
}

fn chosen_seeds() -> Option<Range<u64>> {
    let chosen = std::env::var("NIGHTS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("NIGHTS is a seed, or a range such as 100..300");
    Some(match chosen.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&chosen)..number(&chosen) + 1,
    })
}

fn play_all(usual: Range<u64>) -> BTreeMap<u64, Outcome> {
    let seeds = Mutex::new(chosen_seeds().unwrap_or(usual));
    let next_seed = || seeds.lock().unwrap().next();
    // A night spends part of its time waiting, so there are more threads than cores.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get() * 2);
    std::thread::scope(|scope| {
        let work = || std::iter::from_fn(next_seed).map(|seed| (seed, play_one(seed))).collect::<Vec<_>>();
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    })
}

/// Plays one night, and turns a panic into a fault, so that the other nights still run.
fn play_one(seed: u64) -> Outcome {
    std::panic::catch_unwind(|| play::play(seed)).unwrap_or_else(|_| Outcome {
        fault: Some(Fault::new("the test panicked", "")),
        log: Default::default(),
    })
}

fn assert_no_fault(nights: &BTreeMap<u64, Outcome>) {
    let mut causes = Vec::new();
    for (seed, night) in nights {
        if nights.len() == 1 || (night.fault.is_some() && causes.len() < MAX_LOGS) {
            println!("\n=== Night {seed}\n{}", night.log.lines.join("\n"));
        }
        if let Some(Fault { kind, detail }) = &night.fault {
            causes.push(format!("NIGHTS={seed}: {kind}: {}", detail.replace('\n', " ")));
        }
    }
    assert!(
        causes.is_empty(),
        "{} of {} nights failed. To replay one, run `NIGHTS=SEED cargo test --test cli a_few_nights`.\n{}",
        causes.len(),
        nights.len(),
        causes.join("\n")
    );
}
