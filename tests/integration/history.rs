//! The `history` step, from changes and from snapshots, and `path_columns`.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

fn changes(options: &str) -> Sandbox {
    let stream = Sandbox::new();
    stream.schema("id int, v string, at int").mode("update");
    stream.steps(&[&format!("history: {{keys: [id], by: at, delete_when: v = 'delete', {options}}}")]);
    stream
}

fn snapshots(earlier_steps: &[&str]) -> Sandbox {
    let stream = Sandbox::new();
    stream.source(r"snapshot: true, metadata: true, path_columns: 'day(?<day>\d+)'").mode("update");
    stream
        .schema("id int, v string, n int, day int")
        .steps(&[earlier_steps, &["history: {keys: [id], by: day}"]].concat());
    stream
}

fn deliver_day<'a>(stream: &'a Sandbox, day: u32, records: &str) -> &'a Sandbox {
    stream.deliver(&format!("day{day}.csv"), format!("id,v,n\n{}\n", records.replace(' ', "\n")))
}

/// Spells the table as `1A[1,5) 1B[5,)`.
fn versions(stream: &Sandbox) -> String {
    let spelled = stream
        .column("select concat(id, v, '[', _valid_from, ',', _valid_to, ')') from output order by id, _valid_from");
    Vec::from_iter(spelled.as_array().unwrap().iter().filter_map(Value::as_str)).join(" ")
}

#[test]
fn the_versions_depend_on_neither_the_order_of_the_records_nor_their_batches() {
    let cases = [
        ("A,1 C,6 B,5", "1A[1,5) 1B[5,6) 1C[6,)"),
        ("delete,6 A,1 B,5", "1A[1,5) 1B[5,6)"),
        ("A,1 A,5", "1A[1,)"),
        ("A,1 A,5 B,3", "1A[1,3) 1B[3,5) 1A[5,)"),
        ("A,5 A,1", "1A[1,)"),
        ("A,1 B,5 A,7 A,5", "1A[1,)"),
        ("A,1 A,5 delete,3", "1A[1,3) 1A[5,)"),
    ];
    for (records, expected) in cases {
        for is_one_batch in [false, true] {
            let stream = changes("");
            for (file, record) in records.split(' ').enumerate() {
                stream.deliver(&format!("{file}.csv"), format!("id,v,at\n1,{record}\n"));
            }
            if is_one_batch {
                stream.run()
            } else {
                stream.batch_per_file().run()
            };
            assert_eq!(versions(&stream), expected, "{records}");
        }
    }
}

#[test]
fn an_untracked_column_has_the_value_of_the_versions_latest_record() {
    let stream = changes("track: [v]");
    stream.schema("id int, v string, at int, note string");
    stream.deliver("a.csv", "id,v,at,note\n1,A,3,third\n1,B,4,fourth\n").run();
    let totals = stream.deliver("b.csv", "id,v,at,note\n1,A,1,first\n1,B,6,sixth\n1,B,4,fourth\n").run().totals();
    assert_eq!(
        stream.columns(),
        "id integer, v string, at integer, note string, _valid_from integer, _valid_to integer"
    );
    assert_eq!(
        stream.sql("select * from output order by at"),
        json!([[1, "A", 3, "third", 1, 4], [1, "B", 6, "sixth", 4, null]])
    );
    assert_eq!(json!([totals["rows_inserted"], totals["rows_updated"], totals["rows_deleted"]]), json!([1, 1, 1]));
    stream.alluvium(&["verify", "table"]).exits(0);
}

#[test]
fn a_new_column_and_metadata_start_no_version_by_themselves() {
    let stream = Sandbox::new();
    stream.source("metadata: true").mode("update").steps(&["history: {keys: [id], by: at}"]);
    stream.deliver("a.csv", "id,v,at\n1,A,1\n2,A,1\n").run();
    stream.deliver("b.csv", "id,v,at,tier\n1,A,2,\n2,A,2,gold\n").run();
    assert_eq!(versions(&stream), "1A[1,) 2A[1,2) 2A[2,)");
}

#[test]
fn a_record_without_a_key_or_a_time_is_quarantined() {
    let stream = changes("");
    stream.deliver("a.csv", "id,v,at\n1,A,1\n,A,1\n1,B,\n").run().counts("read=3 quarantined=2 aggregated=1");
    assert_eq!(versions(&stream), "1A[1,)");
}

#[test]
fn a_history_refuses_what_it_cannot_keep() {
    let stream = changes("");
    stream.deliver("a.csv", "id,v,at\n1,A,1\n");
    stream.mode("append").run_exiting(2).says(&["history", "update"]);
    stream.mode("update").steps(&["history: {keys: [id], by: id}"]).run_exiting(2).says(&["history.by", "a key"]);
    stream.steps(&["history: {keys: [id], by: at, track: [vv]}"]).run_exiting(2).says(&["history.track", "`v`"]);
    stream.steps(&["history: {keys: [id], by: at}"]).run();
    stream.steps(&["history: {keys: [id], by: at, track: [v]}"]).run_exiting(2).says(&["rebuild"]);
    stream.set("name", "other").source("glob: b.csv").deliver("b.csv", "id,v,at\n1,B,2\n").run_exiting(2);
    assert_eq!(versions(&stream), "1A[1,)");
}

#[test]
fn snapshots_apply_one_by_one_and_an_unchanged_one_writes_nothing() {
    let stream = snapshots(&["dedup: {keys: [id]}"]);
    deliver_day(&stream, 1, "1,A,0 2,A,0 3,A,0");
    deliver_day(&stream, 2, "1,A,0 2,B,0 4,A,0");
    deliver_day(&stream, 3, "1,A,0 2,B,0 3,A,0").run().counts("read=9 aggregated=9");
    let expected = "1A[1,) 2A[1,2) 2B[2,) 3A[1,2) 3A[3,) 4A[2,3)";
    assert_eq!(versions(&stream), expected);

    let adds = stream.actions("add").len();
    assert_eq!(deliver_day(&stream, 4, "3,A,0 2,B,0 1,A,0").run().totals()["rows_emitted"], 0);
    assert_eq!(stream.actions("add").len(), adds);
    stream.alluvium(&["rebuild", "stream.yaml"]).exits(0);
    assert_eq!(versions(&stream), expected);
    stream.alluvium(&["verify", "table"]).exits(0);
}

#[test]
fn the_dates_in_the_names_of_snapshots_outrank_their_times() {
    let stream = Sandbox::new();
    stream.source(r"snapshot: true, path_columns: '_(?<day>\d{8})'").schema("id int, v string, day date");
    stream.mode("update").steps(&["history: {keys: [id], by: day}"]);
    stream.deliver("c_20240502.csv", "id,v\n1,B\n").deliver("c_20240501.csv", "id,v\n1,A\n").run();
    assert_eq!(versions(&stream), "1A[2024-05-01,2024-05-02) 1B[2024-05-02,)");
}

#[test]
fn a_snapshot_fails_if_it_is_older_or_has_no_single_time_and_a_rebuild_puts_it_in_its_place() {
    let stream = snapshots(&[]);
    deliver_day(&stream, 1, "1,A,0");
    deliver_day(&stream, 3, "1,A,0").run();
    stream.deliver("day4.csv", "id,v,n,day\n1,C,0,4\n2,C,0,5\n").run_exiting(3);
    stream.assert_failed("day4.csv", &["both 4 and 5", "`day`"]);
    stream.remove("in/day4.csv").deliver("today.csv", "id,v,n\n1,D,0\n").run_exiting(3);
    stream.assert_failed("today.csv", &["does not match `path_columns`"]);
    deliver_day(stream.remove("in/today.csv"), 2, "1,B,0").run_exiting(3);
    stream.assert_failed("day2.csv", &["older", "is 2", "3"]);
    assert_eq!(versions(&stream), "1A[1,)");
    stream
        .source(r"snapshot: true, order: name, path_columns: 'day(?<day>\d+)'")
        .alluvium(&["rebuild", "stream.yaml"])
        .exits(0);
    assert_eq!(versions(&stream), "1A[1,2) 1B[2,3) 1A[3,)");
}

#[test]
fn a_second_file_of_the_same_time_corrects_the_first() {
    let stream = snapshots(&[]);
    deliver_day(&stream, 1, "1,A,0 2,A,0").run();
    deliver_day(&stream, 2, "1,B,0 3,B,0").run();
    deliver_day(&stream, 2, "1,A,0 2,A,0 4,B,0").run();
    assert_eq!(versions(&stream), "1A[1,) 2A[1,) 4B[2,)");
}

#[test]
fn a_quarantined_record_keeps_its_key_open_and_an_unreadable_key_keeps_all_open() {
    let check = "check: {rules: [{rule: range, columns: [n], max: 5}]}";
    let cases = [
        ("2,B,9", "1A[1,) 2A[1,) 3A[1,2)"),
        ("2,B,x", "1A[1,) 2A[1,) 3A[1,2)"),
        ("x,B,0", "1A[1,) 2A[1,) 3A[1,)"),
        (",B,0", "1A[1,) 2A[1,) 3A[1,)"),
        ("2,B,0,0", "1A[1,) 2A[1,) 3A[1,)"),
        ("id,v,n", "1A[1,) 2A[1,2) 3A[1,2)"),
    ];
    for (record, expected) in cases {
        let stream = snapshots(&[check]);
        deliver_day(&stream, 1, "1,A,0 2,A,0 3,A,0");
        deliver_day(&stream, 2, &format!("1,A,0 {record}")).run();
        assert_eq!(versions(&stream), expected, "{record}");
    }
}

#[test]
fn a_replayed_record_takes_its_place_between_the_snapshots() {
    let stream = snapshots(&["check: {rules: [{rule: allowed_values, columns: [v], values: [A]}]}"]);
    deliver_day(&stream, 1, "1,A,0 2,A,0 9,A,0");
    deliver_day(&stream, 2, "1,B,0 2,B,0 3,B,0 9,A,0");
    deliver_day(&stream, 3, "1,A,0 2,B,0 9,A,0");
    deliver_day(&stream, 4, "1,A,0 2,A,0 9,A,0").run();
    assert_eq!(versions(&stream), "1A[1,) 2A[1,) 9A[1,)");
    stream.steps(&["history: {keys: [id], by: day}"]);
    for condition in ["source = 'day2.csv'", "true"] {
        stream.alluvium(&["replay", "stream.yaml", "--where", condition]).exits(0);
        assert_eq!(versions(&stream), "1A[1,2) 1B[2,3) 1A[3,) 2A[1,2) 2B[2,4) 2A[4,) 3B[2,3) 9A[1,)");
    }
    stream.alluvium(&["verify", "table"]).exits(0);
}

#[test]
fn a_replayed_record_stays_current_through_a_snapshot_that_closes_no_key() {
    let stream = snapshots(&["check: {rules: [{rule: allowed_values, columns: [v], values: [A]}]}"]);
    deliver_day(&stream, 1, "1,A,0 9,A,0");
    deliver_day(&stream, 2, "1,B,0 2,B,0 9,A,0");
    deliver_day(&stream, 3, "x,A,0 9,A,0");
    deliver_day(&stream, 4, "9,A,0").run();
    stream.steps(&["history: {keys: [id], by: day}"]).alluvium(&["replay", "stream.yaml"]).exits(0);
    assert_eq!(versions(&stream), "1A[1,2) 1B[2,4) 2B[2,4) 9A[1,)");
}

#[test]
fn a_dry_run_shows_the_versions_and_writes_nothing() {
    let stream = snapshots(&[]);
    deliver_day(&stream, 1, "1,Alpha,0");
    deliver_day(&stream, 2, "1,Beta,0").alluvium(&["check", "stream.yaml"]).exits(0).prints(&[
        "_valid_to",
        "Alpha",
        "Beta",
    ]);
    assert!(!stream.path("table").exists());
}

#[test]
fn path_columns_are_typed_by_the_schema_in_every_format() {
    for (format, name, content) in [("{csv: {}}", "csv", "id\n1\n"), ("{json: {}}", "json", "{\"id\": 1}\n")] {
        let stream = Sandbox::new();
        stream.source(r"path_columns: '(?<shop>[a-z]+)_(?<day>\d{8})(_(?<part>\d))?'").set("format", format);
        stream.schema("id int, day date, part int").deliver(&format!("region=eu/rome_20240501.{name}"), content).run();
        assert_eq!(
            stream.sql("select id, day, part, region, shop from output"),
            json!([[1, "2024-05-01", null, "eu", "rome"]])
        );
    }
    let stream = Sandbox::new();
    stream.source("path_columns: '(a)'").run_exiting(2).says(&["path_columns", "name a group"]);
    stream.source("path_columns: '(?<a>'").run_exiting(2).says(&["path_columns", "unclosed group"]);
}
