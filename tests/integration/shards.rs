//! Streams that are sharded by key.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const TOTALS: &str = "select sum(rows_read), sum(rows_written), sum(rows_duplicate), sum(rows_filtered), sum(rows_quarantined), \
                      sum(rows_aggregated), sum(rows_inserted), sum(rows_updated) from batches";

fn shard(stream: &Sandbox, index: u32) -> &Sandbox {
    stream.source(&format!("max_files_per_trigger: 1, shard: {{index: {index}, count: 3, by: [id]}}"))
}

fn on_table(stream: &Sandbox, query: &str) -> Value {
    stream.sql_on("table", query)
}

#[test]
fn the_shards_together_do_what_one_stream_does() {
    let check = "check: {max_error_rate: 0.5, rules: [{rule: range, columns: [n], max: 55}]}";
    let cases: [(&str, &[&str]); 5] = [
        ("append", &["filter: n != 7"]),
        ("append", &[check, "dedup: {keys: [id]}"]),
        ("append", &["derive: {id: id % 7}", "check: {rules: [{rule: duplicates, columns: [id]}]}", "select: [id, n]"]),
        ("update", &["filter: n != 7", "dedup: {keys: [id], keep: latest, by: n}"]),
        ("update", &["dedup: {keys: [n, id]}", "aggregate: {by: [id], columns: {n: sum(n)}}"]),
    ];
    for (mode, steps) in cases {
        let [whole, sharded] = [(); 2].map(|()| {
            let stream = Sandbox::new();
            for file in 0..2 {
                let rows = String::from_iter((30 * file..30 * file + 30).map(|n| format!("{},{n}\n", n % 23)));
                stream.deliver(&format!("{file}.csv"), format!("id,n\n{rows}x,1\n,2\n"));
            }
            stream.schema("id int, n long").mode(mode).steps(steps);
            stream
        });
        whole.batch_per_file().run();
        for index in [2, 0, 1] {
            assert!(shard(&sharded, index).run().totals()["rows_read"].as_u64() < Some(64));
        }
        for query in
            [TOTALS, "select id, n from output order by id, n", "select record, reason from quarantine order by 1, 2"]
        {
            assert_eq!(on_table(&sharded, query), on_table(&whole, query), "{steps:?}: {query}");
        }
        sharded.alluvium(&["verify", "table"]).exits(0);
    }
}

#[test]
fn a_rejected_record_is_quarantined_by_the_shard_that_owns_its_key() {
    let stream = Sandbox::new();
    let steps = |max: u32| {
        stream.steps(&[
            &format!("check: {{max_error_rate: 1, rules: [{{rule: range, columns: n, max: {max}}}]}}"),
            "dedup: {keys: id}",
        ])
    };
    let rows = String::from_iter((0..30).map(|id| format!("{id},{}\n", if id % 2 == 0 { "5" } else { "x" })));
    stream.schema("id int, n int").deliver("a.csv", format!("id,n\n{rows}"));
    for (index, max) in [(1, 1), (2, 1), (0, 9)] {
        shard(steps(max), index).run();
    }
    let count = |table: &str| on_table(&stream, &format!("select count(*) from {table}"))[0][0].as_u64().unwrap();
    assert_eq!(count("output") + count("quarantine"), 30);
    assert_eq!(on_table(&stream, "select count(distinct stream) from files where rows_quarantined > 0"), json!([[3]]));
}

#[test]
fn every_record_moves_the_watermark_of_every_shard() {
    let stream = Sandbox::new();
    stream
        .set("watermark", "{column: at, delay: 0s}")
        .steps(&["aggregate: {window: 1h, by: [id], columns: {n: count(*)}}"]);
    let rows = String::from_iter((0..9).map(|id| format!("{id},2024-01-01 10:00:00\n")));
    stream.deliver("a.csv", format!("id,at\n{rows}0,2024-01-01 12:00:00\n"));
    (0..3).for_each(|index| drop(shard(&stream, index).run()));
    assert_eq!(on_table(&stream, "select count(*) from output"), json!([[9]]));
}

#[test]
fn a_shard_refuses_what_it_cannot_do_with_its_own_keys() {
    let stream = Sandbox::new();
    shard(&stream, 0).schema("id int, n int").deliver("a.csv", "id,n\n1,1\n2,2\n3,3\n");
    let dedup = "dedup: {keys: [id]}";
    stream.steps(&["dedup: {keys: [n]}"]).run_exiting(2).says(&["steps[0]", "`shard.by`"]);
    stream.steps(&[dedup, "derive: {id: id + 1}", dedup]).run_exiting(2).says(&["steps[2]", "unchanged"]);
    stream
        .steps(&[dedup, "check: {max_error_rate: 0.1, rules: [{rule: not_null, columns: n}]}"])
        .run_exiting(2)
        .says(&["before"]);
    stream.steps(&[dedup]).source("shard: {index: 0, count: 3, by: [idd]}").run_exiting(2).says(&["shard.by", "`id`"]);
    stream.source("clean_source: delete, shard: {index: 0, count: 3, by: [id]}").run_exiting(2).says(&["clean_source"]);
    shard(&stream, 0).steps(&["dedup: {keys: [id, n]}"]).run();
    stream.source("shard: {index: 0, count: 3, by: [n]}").run_exiting(2).says(&["another `by`"]);
    stream.source("shard: {index: 1, count: 3, by: [n]}").run_exiting(2).says(&["twice"]);
}

#[test]
fn a_replayed_record_of_another_shard_stays_in_the_quarantine() {
    let stream = Sandbox::new();
    let rows = String::from_iter((0..9).map(|id| format!("{id}\n")));
    stream.schema("id int, day date").steps(&["dedup: {keys: [id]}"]).deliver("a.csv", format!("id,day\n{rows}"));
    shard(&stream, 0).run().counts("read=9 quarantined=9");
    stream.csv("short_rows: pad").alluvium(&["replay", "stream.yaml"]).exits(0);
    let loaded = on_table(&stream, "select count(*) from output")[0][0].as_u64().unwrap();
    assert!((1..9).contains(&loaded));
    assert_eq!(
        on_table(&stream, "select count(*) from quarantine where detail like '%belongs to shard%'"),
        json!([[9 - loaded]])
    );
}
