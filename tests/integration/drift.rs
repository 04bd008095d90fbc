//! Headers that differ from the schema.

use serde_json::json;

use crate::sandbox::Sandbox;

#[test]
fn values_land_under_their_names_whatever_the_order_case_and_spacing() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "sku,qty,starttime\na,1,early\n").deliver("b.csv", "Start Time,QTY, sku\nlate,2,b\n").run();
    assert_eq!(stream.columns(), "sku string, qty long, starttime string");
    assert_eq!(stream.output(), json!([["a", 1, "early"], ["b", 2, "late"]]));
}

#[test]
fn enforce_schema_matches_by_position() {
    let stream = Sandbox::new();
    stream.schema("a string, b string").csv("enforce_schema: true").deliver("a.csv", "b,a\nfirst,second\n").run();
    assert_eq!(stream.output(), json!([["first", "second"]]));
}

#[test]
fn a_missing_column_is_null_with_a_warning() {
    let stream = Sandbox::new();
    stream
        .schema("id int, name string, qty int")
        .deliver("a.csv", "id,name\n1,Ann\n")
        .run()
        .says(&["`qty` is missing"]);
    assert_eq!(stream.output(), json!([[1, "Ann", null]]));
}

#[test]
fn a_header_that_lacks_most_of_the_schema_fails_its_file() {
    let stream = Sandbox::new();
    stream.schema("id int, name string, qty int").deliver("a.csv", "id\n1\n").run_exiting(3).read_nothing();
    stream.assert_failed("a.csv", &["`name`", "`qty`"]);
}

#[test]
fn a_likely_rename_fails_its_file_until_an_alias_names_it() {
    let stream = Sandbox::new();
    stream.schema("id int, name string, qty int").deliver("a.csv", "id,name,amount\n1,Ann,5\n");
    stream.run_exiting(3).says(&["`qty`", "`amount`", "`aliases`"]);
    stream.csv("aliases: {qty: [amount]}").deliver("b.csv", "id,name,qty\n2,Bob,6\n").run();
    assert_eq!(stream.output(), json!([[1, "Ann", 5], [2, "Bob", 6]]));
}

#[test]
fn a_declared_schema_ignores_a_new_column_with_a_warning() {
    let stream = Sandbox::new();
    stream.schema("id int").deliver("a.csv", "id,extra\n1,x\n").run().says(&["`extra`", "`on_new_columns`"]);
    assert_eq!(stream.output(), json!([[1]]));
}

#[test]
fn on_new_columns_decides_what_becomes_of_a_new_column() {
    let cases = [
        ("add", 0, json!([{"id": 1, "extra": null}, {"id": 2, "extra": 7}])),
        ("rescue", 0, json!([{"id": 1, "_rescued": null}, {"id": 2, "_rescued": "{\"extra\":\"7\"}"}])),
        ("ignore", 0, json!([{"id": 1}, {"id": 2}])),
        ("fail", 3, json!([{"id": 1}])),
    ];
    for (policy, status, expected) in cases {
        let stream = Sandbox::new();
        stream.schema("id int").set("on_new_columns", policy).batch_per_file();
        stream.deliver("a.csv", "id\n1\n").deliver("b.csv", "extra,id\n7,2\n").run_exiting(status);
        assert_eq!(json!(stream.objects("table", "select * from output order by id")), expected, "{policy}");
    }
}

#[test]
fn a_running_stream_adds_a_column_in_the_commit_that_brings_its_rows() {
    let stream = Sandbox::new();
    let mut process = stream.set("trigger", "asap").steps(&["dedup: {keys: [id]}"]).start();
    stream.deliver("a.csv", "id\n1\n").await_rows(&mut process, 1);
    let commits = stream.actions("commitInfo").len();
    stream.deliver("b.csv", "id,city\n1,Rome\n2,Oslo\n").await_rows(&mut process, 2);
    assert_eq!(stream.actions("commitInfo").len(), commits + 1);
    stream.deliver("c.csv", "id\n3\n").await_rows(&mut process, 3);
    assert_eq!(stream.output(), json!([[1, null], [2, "Oslo"], [3, null]]));
}

#[test]
fn a_failed_file_brings_no_columns() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id\n1\n").deliver("b.csv", "id,day\n2,03/04/2024\n").run_exiting(3);
    assert_eq!(stream.columns(), "id long");
}

#[test]
fn a_new_column_that_clashes_with_one_of_the_streams_own_fails_only_its_file() {
    let cases = [
        ("_errors", "check: {rules: [{rule: not_null, columns: [id]}]}"),
        ("_file", "filter: id > 0"),
        ("next", "select: ['*', id + 1 as next]"),
    ];
    for (column, step) in cases {
        let stream = Sandbox::new();
        stream.source("metadata: true").steps(&[step]).deliver("a.csv", "id\n1\n").run();
        stream.deliver("b.csv", format!("id,{column}\n2,x\n")).deliver("c.csv", "id\n3\n");
        stream.run_exiting(3).counts("read=1 written=1");
        stream.assert_failed("b.csv", &[column]);
    }
}

#[test]
fn symbols_that_carry_meaning_tell_names_apart() {
    let sandbox = Sandbox::new();
    sandbox.deliver("a.csv", "id,n,Margin $\n1,1,250\n").run();
    sandbox.deliver("b.csv", "id,n,Margin %\n2,1,12\n").deliver("c.csv", "id,n,margin ($)\n3,1,300\n").run();
    assert_eq!(sandbox.output(), json!([[1, 1, 250, null], [2, 1, null, 12], [3, 1, 300, null]]));
}
