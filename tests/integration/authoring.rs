//! `check`, `infer` and `schema`, which help to write a definition.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

#[test]
fn check_shows_schema_rows_and_failures_and_writes_nothing() {
    let stream = Sandbox::new();
    stream.source("clean_source: delete");
    stream.steps(&["derive: {shout: upper(name)}", "check: {rules: [{rule: postcode, columns: [code]}]}"]);
    stream.deliver("a.csv", "name,code\nAnn,M1 1AE\nBob,nowhere\n");
    stream.alluvium(&["check", "stream.yaml"]).exits(0).prints(&[
        "shout",
        "string",
        "ANN",
        "check_postcode(code)",
        "nowhere",
    ]);
    assert_eq!(stream.files_in(""), ["in/a.csv", "stream.yaml"]);
    assert!(!stream.path("table").exists());
}

#[test]
fn check_leaves_a_streams_progress_and_state_alone() {
    let stream = Sandbox::new();
    stream.steps(&["dedup: {keys: [id]}"]).deliver("a.csv", "id\n1\n").run();
    let before = stream.deliver("b.csv", "id\n2\n").files_in("");
    stream.alluvium(&["check", "stream.yaml"]).exits(0);
    assert_eq!(stream.files_in(""), before);
    stream.run().counts("read=1 written=1");
}

#[test]
fn check_refuses_what_run_would_refuse() {
    let stream = Sandbox::new();
    stream.steps(&["filter: agee > 0"]).deliver("a.csv", "age\n1\n");
    stream.alluvium(&["check", "stream.yaml"]).exits(2).says(&["steps[0]", "did you mean `age`"]);
}

#[test]
fn infer_prints_a_commented_definition_that_loads_its_source() {
    let stream = Sandbox::new();
    let row = |id: u32| format!("{id};{id},5;25/04/2024;{};M1 1AE;a: #{id}\n", ["new", "paid"][id as usize % 2]);
    stream.deliver(
        "a.csv",
        format!("Order Id;net (EUR);day;state;code;it's: #odd\n{}", (1..=40).map(row).collect::<String>()),
    );
    let inferred = stream.alluvium(&["infer", "in"]).exits(0).prints(&["# ", "schema:", "not_null", "postcode"]);
    assert_eq!(stream.files_in(""), ["in/a.csv", "stream.yaml"]);

    let run =
        stream.write("stream.yaml", inferred.stdout).alluvium(&["run", "stream.yaml", "--trigger", "once", "--json"]);
    assert_eq!(run.exits(0).counts("read=40 written=40").totals()["checks"], json!({}));
    let rows = stream.sql("select * except (_ingested_at) from output order by 1");
    assert_eq!(rows[0], json!([1, 1.5, "2024-04-25", "paid", "M1 1AE", "a: #1", "a.csv", 2, null, null]));
}

#[test]
fn schema_prints_a_json_schema_that_refuses_unknown_keys() {
    let schema: Value = serde_json::from_str(&Sandbox::new().alluvium(&["schema"]).exits(0).stdout).unwrap();
    assert!(schema["properties"]["steps"].is_object(), "{schema}");
    assert_eq!(schema["additionalProperties"], false);
}
