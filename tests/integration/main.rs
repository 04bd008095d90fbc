//! Drives the real binary, as a user would. These tests need no server and no outside file.

// The harness.
mod broker;
mod daemon;
mod endpoint;
mod process;
mod sandbox;

// Loading.
mod commands;
mod crashes;
mod discovery;
mod docs;
mod tables;
mod triggers;

// Files as they arrive.
mod compression;
mod delivery;
mod dialects;
mod drift;
mod lookups;
mod malformed;
mod ordinary_files;
mod readers;
mod renames;
mod rewrites;
mod shards;
mod snapshots;
mod upserts;
mod values;
mod widening;

// Other formats, sources and sinks.
mod columnar;
mod embedding;
mod excel;
mod file_sinks;
mod history;
mod http_sinks;
mod json;
mod kafka_sinks;
mod kafka_sources;

// Steps.
mod accounting;
mod authoring;
mod dedup;
mod edits;
mod expressions;
mod model;
mod rules;
mod transforms;
mod windows;

// The long run.
mod growth;
mod limits;
mod rebuild;
mod replay;

// The daemon.
mod access;
mod client;
mod lifecycle;
mod metrics;
mod problems;
mod queries;
