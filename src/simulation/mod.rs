//! The real pipeline over a faulty store, compared with a plain model. See docs/development.md.

mod judge;
mod log;
mod model;
mod others;
mod store;
mod world;

use std::ops::Range;
use std::process::Command;

use futures::StreamExt;

use self::world::World;
use crate::safeguard;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const QUICK_SEEDS: Range<u64> = 0..12;
const SEEDS_FOR_TEETH: &str = "0..1000";

async fn simulate(seed: u64) -> Result<(), String> {
    let mut world = World::new(seed);
    let verdict = async {
        world.suffer().await?;
        world.judge().await?;
        world.sabotage().await
    };
    let verdict = verdict.await;
    verdict.map_err(|error| format!("{:?}\n{}\nseed {seed} fails: {error}", world.scenario, world.story.join("\n")))
}

#[test]
fn no_fault_loses_or_doubles_a_row() {
    let seeds = std::env::var("ALLUVIUM_SIM_SEEDS").map_or(QUICK_SEEDS, |range| {
        let (first, end) = range.split_once("..").expect("ALLUVIUM_SIM_SEEDS is like 0..100");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let at_once = std::thread::available_parallelism().map_or(1, usize::from) + 1;
    let runs = futures::stream::iter(seeds).map(|seed| async move {
        tokio::spawn(simulate(seed)).await.unwrap_or_else(|panic| Err(format!("seed {seed} fails: {panic}")))
    });
    let runtime = crate::resources::runtime().unwrap();
    let failure =
        runtime.block_on(runs.buffer_unordered(at_once).filter_map(|run| std::future::ready(run.err())).boxed().next());
    runtime.shutdown_background();
    assert!(failure.is_none(), "{}", failure.unwrap());
}

#[test]
#[ignore = "takes minutes; run it with --release"]
fn it_fails_without_any_one_safeguard() {
    let is_missed = |safeguard: &&safeguard::Safeguard| {
        let mut simulation = Command::new(std::env::current_exe().unwrap());
        simulation.arg("no_fault_loses_or_doubles_a_row").env("ALLUVIUM_SIM_SEEDS", SEEDS_FOR_TEETH);
        let output = simulation.env("ALLUVIUM_SIM_WITHOUT", format!("{safeguard:?}")).output().unwrap().stdout;
        let output = String::from_utf8_lossy(&output);
        let failure = output.lines().find(|line| line.starts_with("seed "));
        println!("{safeguard:?}: {}", crate::error::excerpt(failure.unwrap_or("no seed fails")));
        failure.is_none()
    };
    let missed: Vec<_> = safeguard::ALL.iter().filter(is_missed).collect();
    assert!(missed.is_empty(), "the simulation passes without {missed:?}");
}
