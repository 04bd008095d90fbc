//! Watermarks, aggregates and output modes.

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

fn summing(window: &str, mode: &str) -> Sandbox {
    let stream = Sandbox::new();
    stream.schema("at timestamp, v int").set("watermark", "{column: at, delay: 5m}").mode(mode).batch_per_file();
    stream.steps(&[&format!("aggregate: {{{window}, columns: {{total: sum(v)}}}}")]);
    stream
}

/// A file of times of day and values.
fn events(rows: &[(&str, i32)]) -> String {
    format!("at,v\n{}", rows.iter().map(|(time, v)| format!("2024-01-01 {time}:00,{v}\n")).collect::<String>())
}

fn totals(stream: &Sandbox) -> Value {
    stream.sql("select to_char(window_start, '%R') || '-' || to_char(window_end, '%R'), total from output order by 1")
}

#[test]
fn the_output_mode_decides_when_a_window_is_written_and_what_is_late() {
    let cases = [
        ("append", "read=5 quarantined=1 aggregated=4", json!([["10:00-10:10", 3]])),
        ("update", "read=5 quarantined=1 aggregated=4", json!([["10:00-10:10", 3], ["10:10-10:20", 20]])),
        ("complete", "read=5 aggregated=5", json!([["10:00-10:10", 11], ["10:10-10:20", 20]])),
    ];
    for (mode, counts, expected) in cases {
        let stream = summing("window: 10m", mode);
        // 10:15 puts the watermark on the first window's end, but only for later batches.
        stream.deliver("a.csv", events(&[("10:00", 1)])).deliver("b.csv", events(&[("10:15", 4), ("10:09", 2)]));
        stream.deliver("c.csv", events(&[("10:09", 8), ("10:10", 16)])).run().counts(counts);
        assert_eq!(totals(&stream), expected, "{mode}");
    }
}

#[test]
fn a_record_joins_those_of_its_sliding_windows_that_are_open() {
    let stream = summing("window: 10m, slide: 5m", "update");
    stream.deliver("a.csv", events(&[("10:07", 1), ("10:15", 2)])).run();
    stream.deliver("b.csv", events(&[("10:07", 4), ("10:04", 8)])).run().counts("read=2 quarantined=1 aggregated=1");
    assert_eq!(
        totals(&stream),
        json!([["10:00-10:10", 1], ["10:05-10:15", 5], ["10:10-10:20", 2], ["10:15-10:25", 2]])
    );
    let late = stream.sql("select source, line, reason, record from quarantine");
    assert_eq!(late, json!([["b.csv", 3, "late", "2024-01-01 10:04:00,8"]]));
}

#[test]
fn windows_before_1970_start_on_the_same_grid() {
    let stream = summing("window: 10m", "complete");
    stream.deliver("a.csv", "at,v\n1969-12-31 23:55:00,1\n").run();
    assert_eq!(totals(&stream), json!([["23:50-00:00", 1]]));
}

#[test]
fn a_record_from_the_far_future_or_with_no_time_is_quarantined_and_makes_nothing_late() {
    let stream = summing("window: 10m", "update");
    stream.deliver("a.csv", "at,v\n2024-01-01 10:00:00,1\n2099-01-01 00:00:00,2\n,4\n");
    stream.deliver("b.csv", events(&[("10:01", 8)])).run().counts("read=4 quarantined=2 aggregated=2");
    assert_eq!(totals(&stream), json!([["10:00-10:10", 9]]));
}

#[test]
fn max_ahead_sets_how_far_past_the_clock_a_record_may_be() {
    let file = format!("at,v\n{},1\n", (Utc::now() + TimeDelta::hours(12)).to_rfc3339());
    summing("window: 10m", "update").deliver("a.csv", &file).run().counts("read=1 aggregated=1");
    let strict = summing("window: 10m", "update");
    strict.set("watermark", "{column: at, delay: 5m, max_ahead: 1h}");
    strict.deliver("a.csv", &file).run().counts("read=1 quarantined=1");
}

#[test]
fn every_function_folds_across_restarts_and_skips_nulls() {
    let stream = Sandbox::new();
    stream.schema("k string, v int, name string").mode("update");
    stream.steps(&[
        "aggregate: {by: [k], columns: {lo: min(v), hi: max(v), total: sum(v), n: count(*), known: count(v), \
        mean: avg(v), head: first(name), tail: last(name), best: 'max_by(name, v)', worst: 'min_by(name, v)'}}",
    ]);
    stream.deliver("a.csv", "k,v,name\nx,,\nx,2,Ann\nx,9,Bob\ny,,\n").run();
    stream.deliver("b.csv", "k,v,name\nx,1,Cy\nx,3,Di\nx,,\n,5,Ed\n").run();
    assert_eq!(
        stream.output(),
        json!([
            ["x", 1, 9, 15, 6, 4, 3.75, "Ann", "Di", "Bob", "Cy"],
            ["y", null, null, null, 1, 0, null, null, null, null, null],
            [null, 5, 5, 5, 1, 1, 5.0, "Ed", "Ed", "Ed", "Ed"]
        ])
    );
}

#[test]
fn an_aggregate_with_no_window_and_no_keys_is_one_row() {
    for mode in ["update", "complete"] {
        let stream = Sandbox::new();
        stream.schema("fare decimal(4,2)").mode(mode).batch_per_file();
        stream.steps(&["aggregate: {columns: {n: count(*), total: sum(fare)}}"]);
        stream.deliver("a.csv", "fare\n99.99\n").deliver("b.csv", "fare\n0.1\n0.2\n").run();
        assert_eq!(stream.sql("select n, cast(total as text) from output"), json!([[3, "100.29"]]), "{mode}");
    }
}

#[test]
fn a_group_that_a_later_filter_no_longer_passes_leaves_the_table() {
    for mode in ["update", "complete"] {
        let stream = Sandbox::new();
        stream
            .steps(&["aggregate: {by: [id], columns: {total: sum(v)}}", "filter: total > 0"])
            .mode(mode)
            .batch_per_file();
        stream.deliver("a.csv", "id,v\n1,5\n2,5\n").deliver("b.csv", "id,v\n1,-5\n").run();
        assert_eq!(stream.output(), json!([[2, 5]]), "{mode}");
        stream.deliver("c.csv", "id,v\n2,-5\n").run();
        assert_eq!(stream.output(), json!([]), "{mode}");
    }
}

#[test]
fn the_console_shows_changed_groups_in_update_and_all_groups_in_complete() {
    for (mode, expected) in
        [("update", &[["1", "2"], ["id", "n"]][..]), ("complete", &[["1", "2"], ["2", "1"], ["id", "n"]])]
    {
        let stream = Sandbox::new();
        stream.steps(&["aggregate: {by: [id], columns: {n: count(*)}}"]).mode(mode);
        stream.set("sinks", "[{console: {}}]").set("checkpoint", "state").deliver("a.csv", "id\n1\n2\n").run();
        let run = stream.deliver("b.csv", "id\n1\n").run();
        let mut cells = run.cells();
        cells.sort();
        assert_eq!(cells, expected, "{mode}");
    }
}

#[test]
fn update_is_append_where_no_step_folds_rows() {
    let stream = Sandbox::new();
    stream.mode("update").batch_per_file().deliver("a.csv", "id\n1\n").deliver("b.csv", "id\n1\n2\n").run();
    assert_eq!(stream.ids(), json!([1, 1, 2]));
}

#[test]
fn a_mode_or_watermark_that_does_not_fit_the_steps_is_refused_with_the_remedy() {
    let windowed = "aggregate: {window: 10m, by: [id], columns: {n: count(*)}}";
    let cases: [(&str, Option<&str>, &[&str], &str); 10] = [
        ("complete", None, &["filter: id > 0"], "append"),
        ("append", None, &["aggregate: {by: [id], columns: {n: count(*)}}"], "update"),
        ("append", Some("at"), &["dedup: {keys: [id], keep: latest}"], "update"),
        ("update", None, &["dedup: {keys: [id], keep: latest}"], "`by`"),
        ("append", None, &["dedup: {keys: [id], within_watermark: true}"], "watermark"),
        ("append", None, &["dedup: {keys: [id], delete_when: id > 0}"], "latest"),
        ("append", None, &[windowed], "watermark"),
        ("append", Some("id"), &[windowed], "timestamp"),
        ("update", Some("at"), &[windowed, "select: [n]"], "`window_start`"),
        ("update", None, &["aggregate: {by: [id], columns: {n: summ(id)}}"], "did you mean `sum`"),
    ];
    for (mode, event_time, steps, remedy) in cases {
        let stream = Sandbox::new();
        if let Some(column) = event_time {
            stream.set("watermark", &format!("{{column: {column}, delay: 1m}}"));
        }
        stream.schema("id int, at timestamp").mode(mode).steps(steps).run_exiting(2).says(&[remedy]);
    }
}

#[test]
fn the_events_example_prints_its_two_rows() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/config/events.yaml");
    let run = Sandbox::new().alluvium(&["run", example, "--trigger", "once"]).exits(0);
    let mut cells = run.cells();
    cells[1..].sort();
    assert_eq!(
        cells,
        [
            ["event_id", "timestamp", "value", "name"],
            ["1", "2024-12-10 10:05:00", "60", "John"],
            ["2", "2024-12-10 10:03:00", "30", "Alice"]
        ]
    );
}

#[test]
fn earlier_steps_see_a_record_with_no_event_time_before_it_is_quarantined() {
    let drop_nulls = "check: {on_error: drop, rules: [{rule: not_null, columns: [at]}]}";
    for step in ["filter: at is not null", drop_nulls] {
        let stream = summing("window: 10m", "update");
        stream.steps(&[step, "aggregate: {window: 10m, columns: {total: sum(v)}}"]);
        stream.deliver("a.csv", events(&[("10:00", 1)]) + ",2\n").run().counts("read=2 filtered=1 aggregated=1");
    }
}

#[test]
fn a_record_that_would_overflow_its_sum_is_quarantined() {
    let stream = Sandbox::new();
    stream.steps(&["aggregate: {columns: {total: sum(v)}}"]).mode("complete");
    stream.deliver("a.csv", format!("v\n{}\n1\n-1\n", i64::MAX)).run().counts("read=3 quarantined=1 aggregated=2");
    assert_eq!(stream.output(), json!([[i64::MAX - 1]]));
}
