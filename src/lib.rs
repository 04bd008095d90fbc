//! Loads CSV and JSON from folders, buckets and Kafka into Delta Lake, exactly once.
//!
//! The product is the `alluvium` command and its HTTP API. This library is that command ([`main`]), and a way to run
//! one [`Stream`] inside another program, with a [`Sink`] of its own.

mod api;
mod aws;
mod catalog;
mod checkpoint;
mod cli;
mod cpu;
mod definition;
mod dictionary;
mod embed;
mod error;
mod failpoint;
mod format;
mod http;
mod kafka;
mod lookup;
mod metastore;
mod meter;
mod operation;
mod pipeline;
mod record;
mod resources;
mod run;
mod safeguard;
mod schema;
mod scratch;
mod settings;
#[cfg(test)]
mod simulation;
mod sink;
mod source;
mod spark;
mod sql;
mod state;
mod step;
mod storage;
mod supervisor;
mod table;
mod telemetry;
mod text_slice;
mod value;
mod varint;

pub use cli::main;
pub use embed::{Error, Row, Sink, Stopper, Stream, Totals};

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
