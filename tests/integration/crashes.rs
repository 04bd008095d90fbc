//! Exactly once, across killed processes, rival processes and lost folders.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const STEPS: [&str; 4] = ["processed", "committed", "published_first", "published"];

/// Three batches, each of which writes to the table and to the quarantine.
fn three_batches() -> Sandbox {
    let stream = Sandbox::new();
    stream.schema("id int, at timestamp, v int").batch_per_file();
    stream.deliver("a.csv", "id,at,v\n1,2024-01-01 10:01:00,1\n2,2024-01-01 10:02:00,2\nbad,,\n");
    stream.deliver("b.csv", "id,at,v\n1,2024-01-01 10:03:00,4\nbad,,\n3,2024-01-01 10:15:00,8\n");
    stream.deliver("c.csv", "id,at,v\nbad,,\n3,2024-01-01 10:16:00,16\n4,2024-01-01 10:25:00,32\n");
    stream
}

/// Kills a stream at each step, and expects these rows of `id, v` once it has run again.
#[track_caller]
fn assert_exact_after_kills(batch: u64, define: impl Fn(&Sandbox) -> &Sandbox, expected: Value) {
    for step in STEPS {
        let stream = three_batches();
        define(&stream).crash_at(&format!("{step}:{batch}")).run();
        assert_eq!(stream.sql("select id, v from output order by id, v"), expected, "{step}");
        let quarantine = stream.sql("select batch, source, line from quarantine order by batch");
        assert_eq!(quarantine, json!([[0, "a.csv", 4], [1, "b.csv", 3], [2, "c.csv", 2]]), "{step}");
    }
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs the crash points of a debug build")]
fn a_writer_killed_in_its_first_batch_loses_and_repeats_nothing() {
    assert_exact_after_kills(0, |stream| stream, json!([[1, 1], [1, 4], [2, 2], [3, 8], [3, 16], [4, 32]]));
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs the crash points of a debug build")]
fn a_killed_dedup_remembers_exactly_the_committed_keys() {
    let expected = json!([[1, 1], [2, 2], [3, 8], [4, 32]]);
    assert_exact_after_kills(1, |stream| stream.steps(&["dedup: {keys: [id]}"]), expected);
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs the crash points of a debug build")]
fn a_killed_upsert_leaves_one_row_per_key() {
    let steps = ["dedup: {keys: [id], keep: latest, by: at}"];
    let expected = json!([[1, 4], [2, 2], [3, 16], [4, 32]]);
    assert_exact_after_kills(1, |stream| stream.steps(&steps).mode("update"), expected);
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs the crash points of a debug build")]
fn a_killed_aggregate_counts_each_row_once() {
    let steps = ["aggregate: {window: 10m, by: [id], columns: {v: sum(v)}}"];
    for (mode, expected) in
        [("append", json!([[1, 5], [2, 2], [3, 24]])), ("complete", json!([[1, 5], [2, 2], [3, 24], [4, 32]]))]
    {
        assert_exact_after_kills(
            1,
            |stream| stream.set("watermark", "{column: at, delay: 1m}").steps(&steps).mode(mode),
            expected,
        );
    }
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs the crash points of a debug build")]
fn two_tables_agree_after_a_kill_between_them_in_every_batch() {
    let stream = three_batches();
    stream.set("sinks", "[{delta: {path: table}}, {delta: {path: copy, partition_by: [id]}}]");
    stream
        .crash_at("published_first:0")
        .crash_at("published_first:1")
        .crash_at("published_first:2")
        .run()
        .read_nothing();
    for table in ["table", "copy"] {
        assert_eq!(stream.sql_on(table, "select count(*), sum(v) from output"), json!([[6, 63]]), "{table}");
    }
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs the crash points of a debug build")]
fn nothing_is_visible_before_the_commit_and_no_input_is_needed_after_it() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id\n1\n").run();
    assert_eq!(stream.deliver("b.csv", "id\n2\n").crash_at("processed").ids(), json!([1]));
    stream.crash_at("committed").remove("in/b.csv").run();
    assert_eq!(stream.ids(), json!([1, 2]));
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs the crash points of a debug build")]
fn a_committed_batch_is_published_under_its_own_definition() {
    let stream = Sandbox::new();
    stream.set("sinks", "[{delta: {path: table}}, {delta: {path: copy}}]").deliver("a.csv", "id\n1\n");
    stream.crash_at("committed").sink("").steps(&["derive: {twice: id * 2}"]).deliver("b.csv", "id\n2\n").run();
    assert_eq!(stream.output(), json!([[1, null], [2, 4]]));
    assert_eq!(stream.sql_on("copy", "select * from output"), json!([[1]]));
}

#[test]
fn two_processes_at_once_load_each_record_once() {
    let stream = Sandbox::new();
    stream.schema("id int").batch_per_file();
    for id in 0..15 {
        stream.deliver(&format!("{id}.csv"), format!("id\n{id}\nbad\n"));
    }
    let rivals = [stream.start(), stream.start()].map(|rival| rival.finish().exits(0).totals());
    assert_eq!(rivals.iter().map(|totals| totals["rows_written"].as_u64().unwrap()).sum::<u64>(), 15);
    assert_eq!(stream.ids(), (0..15).collect::<Value>());
    assert_eq!(stream.sql("select count(*), count(distinct source) from quarantine"), json!([[15, 15]]));
}

#[test]
fn two_processes_at_once_share_one_state() {
    let stream = Sandbox::new();
    stream.steps(&["aggregate: {by: [id], columns: {total: sum(v)}}"]).mode("update").batch_per_file();
    for bit in 0..10 {
        stream.deliver(&format!("{bit}.csv"), format!("id,v\n1,{}\n", 1 << bit));
    }
    for rival in [stream.start(), stream.start()] {
        rival.finish().exits(0);
    }
    assert_eq!(stream.output(), json!([[1, 1023]]));
}

#[test]
fn a_deleted_quarantine_starts_again_empty() {
    let stream = Sandbox::new();
    stream.schema("id int").set("quarantine", "rejects").deliver("a.csv", "id\nold\n").run();
    stream.remove("rejects").deliver("b.csv", "id\nnew\n").run_exiting(0).says(&["rejects was deleted"]);
    assert_eq!(stream.column("select record from quarantine"), json!(["new"]));
}

#[test]
fn a_table_that_goes_while_the_stream_runs_only_needs_to_be_put_back() {
    let stream = Sandbox::new();
    let mut running = stream.set("checkpoint", "state").set("trigger", "asap").deliver("a.csv", "id\n1\n").start();
    running.until(|process| process.log().contains("batch 0:").then_some(()));
    std::fs::rename(stream.path("table"), stream.path("backup")).unwrap();
    stream.deliver("b.csv", "id\n2\n");
    running.finish().says(&["deleted or replaced"]);

    std::fs::rename(stream.remove("table").path("backup"), stream.path("table")).unwrap();
    stream.set("trigger", "available_now").run();
    assert_eq!(stream.ids(), json!([1, 2]));
}

#[test]
fn a_gap_in_the_log_of_a_table_is_named() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id\n1\n").run();
    stream.deliver("b.csv", "id\n2\n").run();
    stream.remove("table/_delta_log/00000000000000000001.json").run_exiting(1).says(&["lacks a commit; restore it"]);
}

#[test]
fn a_table_whose_checkpoint_is_gone_is_not_loaded_again() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id\n1\n").run();
    stream.remove("table/_alluvium").run_exiting(2).says(&["checkpoint"]);
    assert_eq!(stream.sql_on("table", "select id from output"), json!([[1]]));
}

#[test]
fn a_checkpoint_whose_table_is_gone_leaves_no_silent_gap() {
    let stream = Sandbox::new();
    stream.set("checkpoint", "state").deliver("a.csv", "id\n1\n").run();
    stream.remove("table").deliver("b.csv", "id\n2\n").run_exiting(2).says(&["table", "checkpoint"]);
    assert!(!stream.path("table/_delta_log").exists());
}

#[test]
fn a_renamed_stream_does_not_load_everything_twice() {
    let stream = Sandbox::new();
    stream.set("name", "before").deliver("a.csv", "id\n1\n").run();
    stream.set("name", "after").run_exiting(2).says(&["before"]);
    assert_eq!(stream.set("name", "before").ids(), json!([1]));
}

#[test]
fn a_checkpoint_follows_its_source_only_when_told_that_it_moved() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id\n1\n").run();
    stream.write("new/a.csv", "id\n1\n").write("new/b.csv", "id\n2\n");
    stream.set("source", "{files: {path: new}}").run_exiting(2).says(&["moved: true"]);
    stream.set("source", "{files: {path: new, moved: true}}").run().counts("read=1 written=1");
    assert_eq!(stream.ids(), json!([1, 2]));
}
