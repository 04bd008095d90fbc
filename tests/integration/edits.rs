//! Changing the definition of a stream that has already loaded something.

use serde_json::json;

use crate::sandbox::Sandbox;

#[test]
fn new_rules_steps_options_and_columns_apply_from_the_next_batch() {
    let stream = Sandbox::new();
    stream.schema("id int").deliver("a.csv", "id\n-1\n").run();
    stream.schema("id int, name string").csv("sep: ':'");
    stream.steps(&["check: {rules: [{rule: positive_number, columns: [id]}]}", "derive: {twice: id * 2}"]);
    stream.deliver("b.csv", "id:name\n2:Bob\n-3:Cy\n").run().counts("read=2 written=1 quarantined=1");
    assert_eq!(stream.sql("select id, name, twice from output order by id"), json!([[-1, null, null], [2, "Bob", 4]]));
}

#[test]
fn an_added_sink_gets_the_batches_from_then_on() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id\n1\n").run();
    stream.set("sinks", "[{delta: {path: table}}, {delta: {path: copy}}]").deliver("b.csv", "id\n2\n").run();
    assert_eq!(stream.ids(), json!([1, 2]));
    assert_eq!(stream.sql_on("copy", "select id from output"), json!([[2]]));
}

#[test]
fn state_survives_a_new_step_in_front_of_it() {
    let stream = Sandbox::new();
    stream.steps(&["dedup: {keys: [id]}"]).deliver("a.csv", "id\n1\n").run();
    stream.steps(&["filter: id > 0", "dedup: {keys: [id]}"]).deliver("b.csv", "id\n0\n1\n2\n");
    stream.run().counts("read=3 written=1 duplicate=1 filtered=1");
}

#[test]
fn an_edit_that_would_make_stored_data_wrong_is_refused_and_harms_nothing() {
    let steps = |aggregate: &str| format!("[{{aggregate: {{{aggregate}}}}}]");
    let stream = Sandbox::new();
    let define = || {
        stream.schema("id int, kind string, at timestamp, v int").sink("").mode("update");
        stream.set("watermark", "{column: at, delay: 1h}");
        stream.set("steps", &steps("window: 10m, by: [id], columns: {v: sum(v)}"))
    };
    define().deliver("a.csv", "id,kind,at,v\n1,x,2024-01-01 10:00:00,1\n").run();
    stream.deliver("b.csv", "id,kind,at,v\n1,x,2024-01-01 10:01:00,2\n");
    let edits = [
        ("schema", "id string, kind string, at timestamp, v int".to_owned()),
        ("sinks", "[{delta: {path: table, partition_by: [id]}}]".to_owned()),
        ("output_mode", "complete".to_owned()),
        ("steps", steps("window: 5m, by: [id], columns: {v: sum(v)}")),
        ("steps", steps("window: 10m, by: [id, kind], columns: {v: sum(v)}")),
        ("steps", steps("window: 10m, by: [id], columns: {v: count(v)}")),
    ];
    for (key, yaml) in edits {
        define().set(key, &yaml).run_exiting(2).says(&["rebuild"]);
    }
    define().run().counts("read=1 aggregated=1");
    assert_eq!(stream.sql("select id, v from output"), json!([[1, 3]]));
}

#[test]
fn other_dedup_keys_or_a_narrower_type_for_a_derived_column_are_refused() {
    let stream = Sandbox::new();
    stream.steps(&["dedup: {keys: [id]}", "derive: {n: id + 1}"]).deliver("a.csv", "id,kind\n1,x\n").run();
    stream.steps(&["dedup: {keys: [kind]}", "derive: {n: id + 1}"]).run_exiting(2).says(&["rebuild"]);
    stream.steps(&["dedup: {keys: [id]}", "derive: {n: cast(id as int)}"]).run_exiting(2).says(&["`n`", "rebuild"]);
}

#[test]
fn a_sink_added_in_front_does_not_move_the_checkpoint() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id\n1\n").run();
    stream.set("sinks", "[{delta: {path: copy}}, {delta: {path: table}}]").deliver("b.csv", "id\n2\n");
    stream.run().counts("read=1 written=1");
    assert_eq!(stream.sql_on("table", "select id from output order by id"), json!([[1], [2]]));
}

#[test]
fn a_stream_that_has_appended_cannot_turn_to_replacing_rows() {
    for options in ["snapshot: true", "metadata: true, on_change: replace"] {
        let stream = Sandbox::new();
        stream.deliver("a.csv", "id\n1\n").run();
        stream.source(options).run_exiting(2).says(&["rebuild"]);
    }
}

#[test]
fn the_keys_of_an_upsert_cannot_be_renamed() {
    let stream = Sandbox::new();
    let latest = "dedup: {keys: [id], keep: latest, by: v}";
    stream.mode("update").steps(&[latest]).deliver("a.csv", "id,v\n1,1\n").run();
    stream.steps(&[latest, "select: [id as key, v]"]).run_exiting(2).says(&["renamed", "rebuild"]);
}

#[test]
fn moved_is_needed_for_one_run_only() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id\n1\n").run();
    std::fs::rename(stream.path("in"), stream.path("new")).unwrap();
    stream.set("source", "{files: {path: new, moved: true}}").run().read_nothing();
    stream.set("source", "{files: {path: new}}").run().read_nothing();
}

#[test]
fn a_second_stream_may_not_load_a_subfolder_again_or_replace_in_a_shared_table() {
    let stream = Sandbox::new();
    stream.source("metadata: true").deliver("sub/a.csv", "id\n1\n").write("other/a.csv", "id\n2\n").run();
    stream.set("name", "second").set("source", "{files: {path: in/sub}}").run_exiting(2).says(&["twice"]);
    stream.set("source", "{files: {path: other, metadata: true, on_change: replace}}").run_exiting(2).says(&["too"]);
}
