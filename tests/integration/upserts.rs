//! What an upsert reads, writes and reports.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

fn stream(later_steps: &[&str]) -> Sandbox {
    let stream = Sandbox::new();
    stream.schema("id int, version int, v string").mode("update");
    stream.steps(&[&["dedup: {keys: [id], keep: latest, by: version, delete_when: v = 'gone'}"], later_steps].concat());
    stream
}

/// Delivers the records as one batch, and returns how many rows that inserted, updated and deleted.
fn changes(stream: &Sandbox, records: &str) -> Value {
    let name = format!("{}.csv", stream.files_in("in").len());
    let totals = stream.deliver(&name, format!("id,version,v\n{records}")).run().totals();
    json!([totals["rows_inserted"], totals["rows_updated"], totals["rows_deleted"]])
}

fn data_files(stream: &Sandbox) -> Vec<String> {
    stream.files_in("table").into_iter().filter(|name| name.starts_with("part-")).collect()
}

#[test]
fn each_batch_counts_its_inserts_updates_and_deletes() {
    let stream = stream(&[]);
    assert_eq!(changes(&stream, "1,1,a\n2,1,a\n2,2,b\n3,1,a\n4,1,a\n4,2,gone\n"), json!([3, 0, 0]));
    assert_eq!(changes(&stream, "1,2,gone\n2,3,c\n3,0,stale\n4,3,back\n5,1,gone\n"), json!([1, 1, 1]));
    assert_eq!(changes(&stream, "1,3,gone\n2,4,gone\n2,5,d\n"), json!([0, 1, 0]));
    assert_eq!(
        stream.sql("select sum(rows_inserted), sum(rows_updated), sum(rows_deleted) from batches"),
        json!([[4, 2, 1]])
    );
    assert_eq!(stream.ids(), json!([2, 3, 4]));
}

#[test]
fn a_result_that_a_later_step_drops_counts_as_what_it_does_to_the_table() {
    let stream = stream(&["filter: v != 'hidden'"]);
    assert_eq!(changes(&stream, "1,1,hidden\n2,1,a\n"), json!([1, 0, 0]));
    assert_eq!(changes(&stream, "1,2,hidden\n2,2,hidden\n"), json!([0, 0, 1]));
    assert_eq!(changes(&stream, "1,3,a\n2,3,hidden\n"), json!([1, 0, 0]));
    assert_eq!(stream.ids(), json!([1]));
}

#[test]
fn an_aggregate_counts_its_changes_too() {
    let stream = stream(&[]);
    stream.steps(&["aggregate: {by: [id], columns: {n: count(*)}}", "filter: n between 2 and 3"]);
    assert_eq!(changes(&stream, "1,1,a\n2,1,a\n2,1,a\n"), json!([1, 0, 0]));
    assert_eq!(changes(&stream, "1,1,a\n2,1,a\n"), json!([1, 1, 0]));
    assert_eq!(changes(&stream, "2,1,a\n"), json!([0, 0, 1]));
    assert_eq!(stream.output(), json!([[1, 2]]));
}

#[test]
fn an_upsert_does_not_open_files_that_cannot_hold_its_keys() {
    let stream = stream(&[]);
    changes(&stream, "1,1,a\n9,1,a\n");
    let first = format!("table/{}", data_files(&stream)[0]);
    let whole = std::fs::read(stream.path(&first)).unwrap();
    stream.write(&first, "unreadable");
    changes(&stream, "4,1,b\n5,1,b\n");
    changes(&stream, "5,2,c\n6,1,c\n");
    stream.write(&first, whole);
    assert_eq!(stream.column("select v from output order by id"), json!(["a", "b", "c", "c", "a"]));
}

#[test]
fn a_row_that_another_stream_has_added_is_replaced_although_its_key_is_new() {
    let stream = stream(&[]);
    changes(&stream, "1,1,a\n");
    stream.write("other/a.csv", "id,version,v\n2,1,theirs\n3,1,theirs\n");
    stream
        .alluvium(&["ingest", "other", "table", "--name", "other", "--schema", "id int, version int, v string"])
        .exits(0);
    changes(&stream, "2,2,ours\n");
    changes(&stream, "3,2,ours\n");
    assert_eq!(stream.column("select v from output order by id"), json!(["a", "ours", "ours"]));
}

#[test]
fn deletion_vectors_are_written_only_where_the_table_enables_them_and_compaction_purges_them() {
    let records = |ids: std::ops::Range<u32>, version| String::from_iter(ids.map(|id| format!("{id},{version},a\n")));
    for is_enabled in [false, true] {
        let stream = stream(&[]);
        stream.sink(&format!("properties: {{delta.enableDeletionVectors: {is_enabled}}}"));
        changes(&stream, &records(0..20, 1));
        changes(&stream, &records(0..1, 2));
        changes(&stream, &records(1..2, 2));
        let cardinalities = || {
            Vec::from_iter(stream.actions("add").iter().filter_map(|add| add["deletionVector"]["cardinality"].as_u64()))
        };
        assert_eq!(cardinalities(), if is_enabled { vec![1, 2] } else { vec![] });
        assert_eq!(stream.sql("select count(*), sum(version) from output"), json!([[20, 22]]));

        changes(&stream, &records(2..5, 2));
        assert_eq!(data_files(&stream).iter().any(|name| name.starts_with("part-joined")), is_enabled);
        assert_eq!(stream.sql("select count(*), sum(version) from output"), json!([[20, 25]]));
        stream.alluvium(&["verify", "table"]).exits(0);
    }
}

#[test]
fn state_keeps_no_rows_where_a_table_has_them() {
    let stream = stream(&[]);
    changes(&stream, "1,1,confidential\n");
    let state = Vec::from_iter(stream.files_in("table").into_iter().filter(|name| name.contains("/state/")));
    assert_eq!(state.len(), 1);
    let bytes = std::fs::read(stream.path(&format!("table/{}", state[0]))).unwrap();
    assert!(!String::from_utf8_lossy(&bytes).contains("confidential"));
}

#[test]
fn many_batches_leave_few_files_of_state() {
    let stream = stream(&[]);
    for id in 0..40 {
        stream.deliver(&format!("{id}.csv"), format!("id,version,v\n{},{id},a\n", id % 30));
    }
    stream.batch_per_file().run();
    assert!(stream.files_in("table").iter().filter(|name| name.contains("/state/")).count() <= 4);
    assert_eq!(stream.sql("select max(state_keys), sum(rows_updated) from batches"), json!([[30, 10]]));
}
