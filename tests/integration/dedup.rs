//! The `dedup` step in all its forms, and upserts.

use serde_json::json;

use crate::sandbox::Sandbox;

fn latest(options: &str) -> Sandbox {
    let stream = Sandbox::new();
    stream.schema("id int, version int, v string").mode("update");
    stream.steps(&[&format!("dedup: {{keys: [id], keep: latest, {options}}}")]);
    stream
}

#[test]
fn the_first_row_of_a_key_is_kept_for_ever() {
    let stream = Sandbox::new();
    stream
        .steps(&["dedup: {keys: [id]}"])
        .deliver("z.csv", "id,v\n1,first\n1,second\n")
        .deliver("a.csv", "id,v\n1,third\n");
    stream.run().counts("read=3 written=1 duplicate=2");
    stream.deliver("b.csv", "id,v\n2,new\n1,fourth\n").run().counts("read=2 written=1 duplicate=1");
    assert_eq!(stream.output(), json!([[1, "first"], [2, "new"]]));
}

#[test]
fn keys_that_only_look_alike_stay_apart() {
    let stream = Sandbox::new();
    stream.csv("keep_empty_strings: true, null_values: [nil]").steps(&["dedup: {keys: [a, b]}"]);
    stream.deliver("a.csv", "id,a,b\n1,ab,c\n2,a,bc\n3,nil,x\n4,,x\n5,nil,x\n6,nil,nil\n7,nil,nil\n");
    stream.run().counts("read=7 written=4 duplicate=1 quarantined=2");
    assert_eq!(stream.ids(), json!([1, 2, 3, 4]));
}

#[test]
fn null_keys_decides_what_becomes_of_rows_with_no_key() {
    let cases = [("quarantine", "written=1 quarantined=2"), ("match", "written=2 duplicate=1"), ("keep", "written=3")];
    for (policy, counts) in cases {
        let stream = Sandbox::new();
        stream.steps(&[&format!("dedup: {{keys: [id], null_keys: {policy}}}")]);
        stream.deliver("a.csv", "id,v\n1,a\n,b\n,c\n").run().counts(&format!("read=3 {counts}"));
    }
}

#[test]
fn within_watermark_forgets_a_key_once_the_watermark_reaches_it() {
    let stream = Sandbox::new();
    stream.set("watermark", "{column: at, delay: 10m}").steps(&["dedup: {keys: [id], within_watermark: true}"]);
    stream.deliver("a.csv", "id,at\n1,2024-01-01 10:00:00\n2,2024-01-01 10:01:00\n3,2024-01-01 10:20:00\n").run();
    // The watermark is 10:10: key 1 has gone, key 2 has a minute left, and 10:10 itself is late.
    stream.deliver("b.csv", "id,at\n1,2024-01-01 10:11:00\n2,2024-01-01 10:11:00\n4,2024-01-01 10:10:00\n");
    stream.run().counts("read=3 written=1 duplicate=1 quarantined=1");
    assert_eq!(stream.ids(), json!([1, 1, 2, 3]));
}

#[test]
fn nothing_is_late_for_a_dedup_that_never_forgets() {
    let stream = Sandbox::new();
    stream.set("watermark", "{column: at, delay: 1m}").steps(&["dedup: {keys: [id]}"]).batch_per_file();
    stream.deliver("a.csv", "id,at\n1,2024-01-01 10:00:00\n").deliver("b.csv", "id,at\n2,2020-01-01 10:00:00\n");
    stream.run().counts("read=2 written=2");
}

#[test]
fn two_rows_for_a_new_key_in_one_batch_give_one_row() {
    let stream = latest("by: version");
    let run = stream.deliver("a.csv", "id,version,v\n1,2,newer\n1,1,older\n").run().counts("read=2 aggregated=2");
    assert_eq!(run.totals()["rows_emitted"], 1);
    assert_eq!(stream.output(), json!([[1, 2, "newer"]]));
}

#[test]
fn an_older_row_in_a_later_file_loses_and_a_tie_goes_to_the_later_record() {
    let stream = latest("by: version");
    stream.deliver("a.csv", "id,version,v\n1,5,stays\n2,5,tied\n3,5,whole\n").run();
    stream.deliver("b.csv", "id,version,v\n1,4,older\n2,5,second\n2,5,third\n3,6,\n").run();
    assert_eq!(stream.output(), json!([[1, 5, "stays"], [2, 5, "third"], [3, 6, null]]));
}

#[test]
fn latest_can_be_decided_by_several_columns() {
    let stream = latest("by: [version, v]");
    stream.deliver("a.csv", "id,version,v\n1,10,b\n1,10,a\n1,9,z\n").run();
    assert_eq!(stream.output(), json!([[1, 10, "b"]]));
}

#[test]
fn ten_thousand_keys_upserted_twice_are_ten_thousand_rows() {
    let stream = latest("by: version");
    for version in 1..=2 {
        let rows: String = (0..10_000).map(|id| format!("{id},{version},x\n")).collect();
        stream.deliver(&format!("{version}.csv"), format!("id,version,v\n{rows}")).run();
    }
    assert_eq!(
        stream.sql("select count(*), count(distinct id), min(version) from output"),
        json!([[10_000, 10_000, 2]])
    );
}

#[test]
fn an_upsert_rewrites_only_the_files_that_hold_its_keys() {
    let stream = latest("by: version");
    stream
        .batch_per_file()
        .deliver("a.csv", "id,version,v\n1,1,a\n9,1,a\n")
        .deliver("b.csv", "id,version,v\n4,1,b\n5,1,b\n");
    stream.deliver("c.csv", "id,version,v\n5,2,c\n").run();
    let removed: Vec<_> = stream.actions("remove").iter().map(|remove| remove["path"].clone()).collect();
    assert_eq!(removed, [stream.actions("add")[1]["path"].clone()]);
    assert_eq!(stream.column("select v from output order by id"), json!(["a", "b", "c", "a"]));
}

#[test]
fn an_upsert_moves_a_row_between_partitions_and_matches_null_keys() {
    let stream = latest("by: version, null_keys: match");
    stream.sink("partition_by: [v]").deliver("a.csv", "id,version,v\n1,1,a/b\n2,1,a/b\n,1,\n").run();
    stream.deliver("b.csv", "id,version,v\n1,2,new\n,2,new\n").run();
    assert_eq!(stream.sql("select id, v from output order by id"), json!([[1, "new"], [2, "a/b"], [null, "new"]]));
}

#[test]
fn delete_when_deletes_a_key_and_only_a_newer_row_brings_it_back() {
    for mode in ["update", "complete"] {
        let stream = latest("by: version, delete_when: v = 'gone'");
        stream.mode(mode).batch_per_file().deliver("a.csv", "id,version,v\n1,1,a\n2,1,b\n3,1,c\n");
        stream.deliver("b.csv", "id,version,v\n1,5,gone\n2,5,gone\n3,0,gone\n4,5,gone\n").run();
        stream.deliver("c.csv", "id,version,v\n1,4,stale\n2,6,back\n4,4,stale\n").run();
        assert_eq!(stream.output(), json!([[2, 6, "back"], [3, 1, "c"]]), "{mode}");
    }
}

#[test]
fn latest_per_window_is_appended_when_the_window_closes() {
    let stream = Sandbox::new();
    stream.set("watermark", "{column: at, delay: 0s}").steps(&["dedup: {keys: [id], keep: latest, window: 10m}"]);
    stream.deliver("a.csv", "id,at,v\n1,2024-01-01 10:05:00,newer\n1,2024-01-01 10:01:00,older\n").run();
    stream.deliver("b.csv", "id,at,v\n1,2024-01-01 10:10:00,open\n").run();
    assert_eq!(stream.columns(), "id long, at timestamp, v string");
    assert_eq!(stream.column("select v from output"), json!(["newer"]));
}

#[test]
fn results_depend_on_neither_the_threads_nor_the_memory_budget() {
    const KEYS: u64 = 3001;
    const ROWS: u64 = 10 * KEYS;
    let early = KEYS * (KEYS - 1) / 2;
    let late = KEYS * (2 * ROWS - KEYS - 1) / 2;
    let cases = [
        ("append", "dedup: {keys: [id]}", early),
        ("update", "dedup: {keys: [id], keep: latest, by: pad}", late),
        ("update", "aggregate: {by: [id], columns: {n: last(n)}}", late),
    ];
    // The padding makes the second file several chunks long.
    let file = |rows: std::ops::Range<u64>| {
        format!("id,n,pad\n{}", rows.map(|n| format!("{},{n},{:x<50}\n", n % KEYS, "")).collect::<String>())
    };
    for (mode, step, sum) in cases {
        for (threads, budget) in [("1", "1GiB"), ("4", "1GiB"), ("4", "1KiB")] {
            let stream = Sandbox::new();
            stream.env("ALLUVIUM_THREADS", threads).env("ALLUVIUM_MEMORY_BUDGET", budget);
            stream.schema("id int, n long, pad string").steps(&[step]).mode(mode).batch_per_file();
            stream.deliver("a.csv", file(0..KEYS / 2)).deliver("b.csv", file(KEYS / 2..ROWS)).run();
            let rows = stream.sql("select count(*), sum(n) from output");
            assert_eq!(rows, json!([[KEYS, sum]]), "{step} on {threads} threads in {budget}");
        }
    }
}

#[test]
fn an_empty_key_in_a_partition_column_is_upserted_once() {
    let stream = Sandbox::new();
    stream.csv("keep_empty_strings: true").sink("partition_by: [key]").mode("update").batch_per_file();
    stream.steps(&["dedup: {keys: [key], keep: latest, by: id}"]);
    stream.deliver("a.csv", "id,key\n1,\n").deliver("b.csv", "id,key\n2,\n").run();
    assert_eq!(stream.ids(), json!([2]));
}

#[test]
fn an_upsert_finds_keys_that_statistics_cannot_hold_exactly() {
    let long = "\u{10ffff}".repeat(70);
    let cases = [
        ("double", "NaN"),
        ("decimal(38,2)", "123456789012345678901234.56"),
        ("timestamp", "2024-01-01 00:00:00.000999"),
        ("string", &long),
    ];
    for (data_type, key) in cases {
        let stream = Sandbox::new();
        stream.schema(&format!("id int, key {data_type}")).mode("update").batch_per_file();
        stream.steps(&["dedup: {keys: [key], keep: latest, by: id}"]);
        stream.deliver("a.csv", format!("id,key\n1,{key}\n")).deliver("b.csv", format!("id,key\n2,{key}\n")).run();
        assert_eq!(stream.ids(), json!([2]), "{data_type}");
    }
}

#[test]
fn keys_start_from_the_rows_that_another_stream_put_into_the_table() {
    let cases = [
        ("dedup: {keys: id}", "append", json!([[1, 9], [2, 1]])),
        ("check: {rules: [{rule: duplicates, columns: id}]}", "append", json!([[1, 9], [2, 1]])),
        ("dedup: {keys: id, keep: latest, by: seq}", "update", json!([[1, 9], [2, 1]])),
        ("dedup: {keys: id, keep: latest, by: seq}", "complete", json!([[1, 9], [2, 1]])),
    ];
    for (step, mode, expected) in cases {
        let sandbox = Sandbox::new();
        sandbox.write("old/a.csv", "id,seq\n1,9\n").alluvium(&["ingest", "old", "table"]).exits(0);
        sandbox.mode(mode).steps(&[step]).deliver("a.csv", "id,seq\n2,1\n").run();
        sandbox.deliver("b.csv", "id,seq\n1,3\n").run();
        assert_eq!(sandbox.sql("select id, seq from output order by id"), expected, "{step}");
    }
}

#[test]
fn a_table_with_rows_is_refused_if_state_cannot_start_from_it() {
    let sandbox = Sandbox::new();
    sandbox.write("old/a.csv", "id,n\n1,9\n").alluvium(&["ingest", "old", "table"]).exits(0);
    sandbox
        .deliver("a.csv", "id,mail\n1,a\n")
        .steps(&["dedup: {keys: mail}"])
        .run_exiting(2)
        .says(&["`mail`", "lacks"]);
    sandbox.mode("update").steps(&["aggregate: {by: id, columns: {n: count(*)}}"]).run_exiting(2).says(&["partial"]);
    assert_eq!(sandbox.output(), json!([[1, 9]]));
}

#[test]
fn a_record_that_follows_the_last_batch_of_a_run_keeps_its_keys() {
    let sandbox = Sandbox::new();
    let rows = (0..2000).fold("id\n".to_owned(), |text, id| text + &format!("{id}\n"));
    // The twin is sampled after the last batch, which takes one more record.
    sandbox
        .source("on_repeat: skip")
        .steps(&["dedup: {keys: id}"])
        .deliver("a.csv", &rows)
        .deliver("twin.csv", &rows)
        .run();
    sandbox.deliver("b.csv", "id\n7\n").run().counts("read=1 duplicate=1");
}

#[test]
fn keys_from_the_table_hold_even_if_the_first_batch_has_to_wait() {
    let sandbox = Sandbox::new();
    sandbox.write("old/a.csv", "id\n1\n").alluvium(&["ingest", "old", "table"]).exits(0);
    sandbox.schema("id long").steps(&["dedup: {keys: id}"]).deliver("a.csv", "id\n1\n2\n");
    let writer = std::fs::OpenOptions::new().append(true).open(sandbox.path("in/a.csv")).unwrap();
    let mut process = sandbox.set("trigger", "asap").start();
    process.until(|process| process.log().contains("starts from the rows").then_some(()));
    std::thread::sleep(std::time::Duration::from_millis(200));
    drop(writer);
    sandbox.await_rows(&mut process, 2);
    assert_eq!(sandbox.ids(), json!([1, 2]));
}

#[test]
fn keys_start_from_a_table_that_appears_while_the_stream_waits() {
    let sandbox = latest("by: version");
    std::fs::create_dir_all(sandbox.path("in")).unwrap();
    let mut process = sandbox.set("trigger", "asap").start();
    std::thread::sleep(std::time::Duration::from_millis(500));
    sandbox.write("old/a.csv", "id,version,v\n1,1,old\n2,9,old\n");
    sandbox.alluvium(&["ingest", "old", "table", "--schema", "id int, version int, v string"]).exits(0);
    sandbox.deliver("a.csv", "id,version,v\n1,5,new\n2,5,new\n3,5,new\n");
    process.until(|process| process.log().contains("batch 0").then_some(()));
    assert_eq!(sandbox.column("select v from output order by id"), json!(["new", "old", "new"]));
}
