//! `replay`.

use serde_json::json;

use crate::broker::Broker;
use crate::daemon::{Daemon, definition_with};
use crate::process::Finished;
use crate::sandbox::Sandbox;

const STRICT: &str = "check: {rules: [{rule: range, columns: [v], min: 0}]}";
const LENIENT: &str = "check: {rules: [{rule: range, columns: [v], min: -5}]}";

#[track_caller]
fn replay(stream: &Sandbox, flags: &[&str]) -> Finished {
    let replayed = stream.alluvium(&[&["replay", "stream.yaml", "--json"], flags].concat()).exits(0);
    stream.alluvium(&["verify", "stream.yaml"]).exits(0);
    replayed
}

fn with_rejects() -> Sandbox {
    let stream = Sandbox::new();
    stream.schema("id int, v int").steps(&[STRICT]).deliver("a.csv", "id,v\n1,1\n2,-2\n3,-9\n4\n").run();
    stream.deliver("b.csv", "V;ID\n-5;5\n6;6\n").run();
    stream.steps(&[LENIENT]);
    stream
}

#[test]
fn records_that_get_through_leave_the_quarantine_and_the_rest_stay_as_they_were() {
    let stream = with_rejects();
    let all = "select batch, source, line, record, header, quarantined_at from quarantine";
    let staying = stream.sql(&format!("{all} where line > 3 order by line"));
    replay(&stream, &[]).counts("read=4 written=2 quarantined=2");
    assert_eq!(
        stream.output().as_array().unwrap().iter().map(|row| json!([row[0], row[1]])).collect::<Vec<_>>(),
        [json!([1, 1]), json!([2, -2]), json!([5, -5]), json!([6, 6])]
    );
    assert_eq!(stream.sql(&format!("{all} order by line")), staying);
    let counts = stream.sql("select path, rows_read, rows_written, rows_quarantined from files order by 1");
    assert_eq!(counts, json!([["a.csv", 4, 2, 2], ["b.csv", 2, 2, 0]]));

    replay(&stream, &[]).counts("read=2 quarantined=2");
    assert_eq!(stream.ids(), json!([1, 2, 5, 6]));
}

#[test]
fn a_condition_picks_records_and_a_wrong_one_changes_nothing() {
    let stream = with_rejects();
    stream.alluvium(&["replay", "stream.yaml", "--where", "sorce = 1"]).exits(2).says(&["where", "source"]);
    replay(&stream, &["--where", "source = 'b.csv'"]).counts("read=1 written=1");
    assert_eq!(stream.ids(), json!([1, 5, 6]));
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs the crash points of a debug build")]
fn a_killed_replay_loses_and_repeats_nothing() {
    for step in ["processed:2", "committed:2", "published:2"] {
        let stream = with_rejects();
        let mut command = stream.command(&["replay", "stream.yaml"]);
        crate::process::Process::start(command.env("ALLUVIUM_CRASH_AT", step)).finish().was_killed();
        replay(&stream, &[]);
        assert_eq!(
            (stream.ids(), stream.column("select line from quarantine order by 1")),
            (json!([1, 2, 5, 6]), json!([4, 5]))
        );
    }
}

#[test]
fn records_keep_their_order_their_folders_and_their_lines() {
    let stream = Sandbox::new();
    stream.schema("id int, v int, note string").source("metadata: true").csv("skip_rows: 1");
    stream.steps(&[STRICT, "dedup: {keys: [id]}"]);
    stream.deliver("day=2/z.csv", "Title\nid,v,note\n1,-1,\"two\nlines\"\n1,-2,x\n");
    stream.deliver("day=1/a.csv", "Title\nid,v,note\n1,-3,y\n2,-4,z\n").run();
    stream.steps(&[LENIENT, "dedup: {keys: [id]}"]);
    replay(&stream, &[]).counts("read=4 written=2 duplicate=2");
    let rows = stream.sql("select v, note, day, _file, _line from output order by id");
    assert_eq!(rows, json!([[-1, "two\nlines", 2, "day=2/z.csv", 3], [-4, "z", 1, "day=1/a.csv", 4]]));
}

#[test]
fn a_record_that_got_past_dedup_is_no_duplicate_of_itself() {
    for first in ["dedup: {keys: [id]}", "check: {rules: [{rule: duplicates, columns: [id]}]}"] {
        let stream = Sandbox::new();
        stream.schema("id int, v int").steps(&[first, STRICT]).deliver("a.csv", "id,v\n1,-1\n1,7\n2,2\n").run();
        replay(&stream, &[]);
        replay(stream.steps(&[first, LENIENT]), &[]);
        assert_eq!(stream.sql("select id, v from output order by 1"), json!([[1, -1], [2, 2]]), "{first}");
    }
}

#[test]
fn a_stray_quote_takes_no_other_record_with_it() {
    let stream = Sandbox::new();
    stream.schema("id int, v int, note string").steps(&[STRICT]);
    stream.deliver("a.csv", "id,v,note\n1,1,\"open\n2,2,\"a\"\n3,-3,b\n4,-4,\"c\"\n").run();
    replay(stream.steps(&[LENIENT]), &[]).counts("read=3 written=2 quarantined=1");
    assert_eq!(stream.ids(), json!([2, 3, 4]));
}

#[test]
fn a_date_against_the_habit_of_the_files_needs_a_format_to_get_through() {
    let stream = Sandbox::new();
    let days: String = (13..29).map(|day| format!("{day},{day}/01/2024\n")).collect();
    stream.schema("id int, day date").deliver("a.csv", format!("id,day\n{days}1,01/30/2024\n")).run();
    replay(&stream, &[]).counts("read=1 quarantined=1");
    replay(stream.csv("date_format: [dd/MM/yyyy, MM/dd/yyyy]"), &[]).counts("read=1 written=1");
}

#[test]
fn the_records_of_a_file_that_was_replaced_stay() {
    let stream = Sandbox::new();
    stream.schema("id int, v int").source("metadata: true, on_change: replace").steps(&[STRICT]);
    stream.deliver("a.csv", "id,v\n1,-1\n2,2\n").run();
    stream.deliver("a.csv", "id,v\n1,1\n3,-3\n").run();
    replay(stream.steps(&[LENIENT]), &[]).counts("read=1 written=1");
    assert_eq!(stream.sql("select id, v from output order by 1"), json!([[1, 1], [3, -3]]));
}

#[test]
fn replayed_records_update_an_aggregate() {
    let stream = Sandbox::new();
    let sum = "aggregate: {by: [id], columns: {v: sum(v)}}";
    stream
        .schema("id int, v int")
        .mode("update")
        .steps(&[STRICT, sum])
        .deliver("a.csv", "id,v\n1,10\n1,-1\n2,5\n")
        .run();
    replay(stream.steps(&[LENIENT, sum]), &[]);
    assert_eq!(stream.output(), json!([[1, 9], [2, 5]]));
}

#[test]
fn messages_keep_their_offsets() {
    let broker = Broker::new(2);
    broker.send(1, [r#"{"id":1,"v":1}"#, r#"{"id":2,"v":-2}"#, "{"]);
    let stream = broker.stream("metadata: true");
    stream.schema("id int, v int").steps(&[STRICT]).run();
    replay(stream.steps(&[LENIENT]), &[]).counts("read=2 written=1 quarantined=1");
    let rows = stream.sql("select id, _topic, _partition, _offset from output order by 1");
    assert_eq!(rows, json!([[1, "in", 1, 0], [2, "in", 1, 1]]));
    stream.run().read_nothing();
}

#[test]
fn a_running_stream_goes_on_after_a_replay_over_http() {
    let sandbox = Sandbox::new();
    let rule = |min: i32| json!([{"check": {"rules": [{"rule": "range", "columns": ["id"], "min": min}]}}]);
    let daemon = Daemon::start(sandbox.deliver("a.csv", "id\n1\n-2\n-9\n"));
    daemon.put(&definition_with("s", "steps", rule(0))).is(201);
    daemon.await_read("s", 3);
    daemon.put(&definition_with("s", "steps", rule(-5))).is(200);
    daemon.send("POST /v1/streams/s/replay", |request| request.json(&json!({"where": "1 +"}))).problem(422);
    assert_eq!(daemon.call("POST /v1/streams/s/replay").is(200).json()["rows_written"], 1);

    sandbox.deliver("b.csv", "id\n4\n");
    let totals = &daemon.await_read("s", 4)["totals"];
    assert_eq!((&totals["rows_written"], &totals["rows_quarantined"]), (&json!(3), &json!(1)));
    assert_eq!(daemon.call("POST /v1/streams/s/verify").is(200).json()["ok"], true);
}

#[test]
fn a_replayed_record_keeps_its_first_place_in_the_order() {
    let strict = "check: {rules: [{rule: specific_values, columns: land, values: ['NO']}]}";
    let lenient = "filter: 'true'";
    let input = "id,day,land,op\n1,2024-07-01,NO,I\n1,2024-07-01,,D\n2,2024-07-01,SE,I\n2,2024-07-01,NO,U\n3,2024-07-01,NO,I\n3,2024-07-01,SE,U\n";
    let latest = "dedup: {keys: id, keep: latest, by: day, delete_when: op = 'D'}";
    let ordered =
        "aggregate: {by: id, columns: {a: first(op), b: last(op), c: \"max_by(op, day)\", d: \"min_by(op, day)\"}}";
    let cases = [
        (latest, "id, land", json!([[2, "NO"], [3, "SE"]])),
        (ordered, "a || b || c || d", json!([["IDDD"], ["IUUU"], ["IUUU"]])),
    ];
    for (fold, columns, expected) in cases {
        let sandbox = Sandbox::new();
        sandbox
            .mode("update")
            .steps(&[strict, fold])
            .deliver("a.csv", input)
            .run()
            .counts("read=6 quarantined=3 aggregated=3");
        sandbox.steps(&[lenient, fold]).alluvium(&["replay", "stream.yaml"]).exits(0);
        assert_eq!(sandbox.sql(&format!("select {columns} from output order by id")), expected);
    }
}
