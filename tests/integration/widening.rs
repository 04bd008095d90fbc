//! Types that follow the data, `schema_hints`, and edits that widen a column.

use serde_json::{Value, json};

use crate::process::assert_mentions;
use crate::sandbox::Sandbox;

fn stream_of(format: &str) -> Sandbox {
    let stream = Sandbox::new();
    stream.set("format", &format!("{{{format}: {{}}}}"));
    stream
}

fn detail(stream: &Sandbox) -> String {
    stream.column("select detail from quarantine")[0].as_str().unwrap().to_owned()
}

fn types(stream: &Sandbox) -> Value {
    stream.actions("metaData").last().unwrap()["schemaString"].clone()
}

#[test]
fn files_that_come_one_by_one_end_as_if_they_had_come_together() {
    let cases = [
        ("csv", ["id,v\n1,10\n2,20\n", "id,v\n3,12.5\n"]),
        ("csv", ["id;v\n1;10\n", "id;v\n2;12,5\n"]),
        ("csv", ["id,v\n1,2024-01-01\n", "id,v\n2,2024-01-02 03:04:05\n"]),
        ("csv", ["id,v,w\n1,,NA\n", "id,v,w\n2,5,2024-01-01\n"]),
        ("csv", ["id,v\n1,\n", "id,v\n2,007\n"]),
        ("json", [r#"{"id":1,"v":10}"#, r#"{"id":2,"v":12.5}"#]),
        ("json", [r#"{"id":1,"v":"2024-01-01"}"#, r#"{"id":2,"v":"2024-01-02T03:04:05Z"}"#]),
        ("json", [r#"{"id":1,"v":null,"w":[],"x":{}}"#, r#"{"id":2,"v":{"a":true},"w":[1],"x":{"b":1}}"#]),
        ("json", [r#"{"id":1,"v":{"a":[{"b":1,"c":null}]}}"#, r#"{"id":2,"v":{"a":[{"b":1.5,"c":2,"d":3}]}}"#]),
    ];
    for (format, files) in cases {
        let (apart, together) = (stream_of(format), stream_of(format));
        for (name, text) in ["a", "b"].into_iter().zip(files) {
            apart.deliver(name, text).run();
            together.deliver(name, text);
        }
        together.run();
        assert_eq!((types(&apart), apart.output()), (types(&together), together.output()), "{files:?}");
        assert_eq!(apart.files_in("table/_delta_log").len(), 3, "the rewrite has no commit of its own");
        apart.alluvium(&["verify", "table"]).exits(0);
    }
}

#[test]
fn a_typo_is_quarantined_and_a_hint_brings_it_in_without_the_source_files() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id,zip\n1,90210\n").run();
    stream.deliver("b.csv", "id,zip\n2,02134\n").run().counts("read=1 quarantined=1");
    assert_mentions(&detail(&stream), &["`schema_hints: zip string`", "`replay`"]);
    stream.remove("in/a.csv").remove("in/b.csv").set("schema_hints", "zip string");
    stream.alluvium(&["replay", "stream.yaml"]).exits(0);
    assert_eq!(stream.output(), json!([[1, "90210"], [2, "02134"]]));
    stream.alluvium(&["verify", "table"]).exits(0);
}

#[test]
fn hints_type_some_columns_and_fields_and_are_checked() {
    let stream = stream_of("json");
    stream.set("schema_hints", "'at struct<zip: string>, price decimal(6,2), typo int'");
    stream.deliver("a", r#"{"id":1,"at":{"zip":1,"n":2},"price":3}"#).run().says(&["`typo`"]);
    stream.deliver("b", r#"{"id":2,"at":{"zip":1.5,"n":2.5},"price":3.25}"#).run();
    assert_eq!(
        stream.sql("select at.zip, at.n, cast(price as string) from output order by id"),
        json!([["1", 2.0, "3.00"], ["1.5", 2.5, "3.25"]])
    );
    stream.schema("id long").run_exiting(2).says(&["schema_hints", "`schema`"]);
}

#[test]
fn a_widening_edit_applies_at_once_and_a_narrowing_one_is_refused() {
    let stream = Sandbox::new();
    stream.sink("partition_by: [p]").schema("id int, fare decimal(4,2), day date, p int");
    stream.deliver("a.csv", "id,fare,day,p\n1,1.5,2024-01-02,7\n").run();
    stream.remove("in/a.csv").schema("id long, fare decimal(9,3), day string, p long").run();
    assert_eq!(stream.columns(), "id long, fare decimal(9,3), day string, p long");
    assert_eq!(
        stream.sql("select id, cast(fare as string), day, p from output"),
        json!([[1, "1.500", "2024-01-02", 7]])
    );
    assert!(stream.actions("remove").iter().all(|remove| remove["dataChange"] == false));
    stream.schema("id int, fare decimal(9,3), day string, p long").run_exiting(2).says(&["from long to int"]);
}

#[test]
fn a_table_with_type_widening_keeps_its_files_for_the_changes_that_the_protocol_lists() {
    let stream = stream_of("json");
    stream.sink("properties: {delta.enableTypeWidening: true}").schema("id int, v array<int>");
    stream.deliver("a", r#"{"id":1,"v":[2]}"#).run();
    stream.schema("id long, v array<double>").run();
    assert_eq!((stream.actions("remove").len(), stream.output()), (0, json!([[1, [2.0]]])));
    assert_mentions(
        types(&stream).as_str().unwrap(),
        &[r#""fromType":"integer","toType":"double","fieldPath":"element""#],
    );
    stream.schema("id string, v string").run();
    assert_eq!((stream.actions("remove").len(), stream.output()), (1, json!([["1", "[2]"]])));
    assert!(!types(&stream).as_str().unwrap().contains("typeChanges"));
}

#[test]
fn a_column_does_not_widen_if_a_value_would_change_or_others_count_on_it() {
    let long_id = Sandbox::new();
    long_id.deliver("a.csv", "id,v\n1,9007199254740993\n").run();
    long_id.deliver("b.csv", "id,v\n2,1.5\n").run().counts("read=1 quarantined=1");
    assert_mentions(&detail(&long_id), &["cannot widen", "more digits"]);
    long_id.set("schema_hints", "v double").run_exiting(2).says(&["`v` as double", "more digits"]);

    let zoned = Sandbox::new();
    zoned.csv("time_zone: Europe/Oslo").deliver("a.csv", "id,v\n1,2024-01-01\n").run();
    zoned.deliver("b.csv", "id,v\n2,2024-01-01 08:00\n").run().counts("read=1 quarantined=1");
    assert_mentions(&detail(&zoned), &["cannot widen", "`time_zone`"]);

    let shared = Sandbox::new();
    shared.deliver("a.csv", "id,v\n1,1\n").run();
    shared.write("other/a.csv", "id,v\n2,2\n").alluvium(&["ingest", "other", "table", "--name", "other"]).exits(0);
    shared.deliver("b.csv", "id,v\n3,1.5\n").run().counts("read=1 quarantined=1");
    assert_mentions(&detail(&shared), &["cannot widen", "others write"]);
}

#[test]
fn a_key_widens_only_if_its_state_still_matches() {
    for step in ["dedup: {keys: [id]}", "check: {rules: [{rule: duplicates, columns: [id]}]}"] {
        let inferred = Sandbox::new();
        inferred.steps(&[step]).deliver("a.csv", "id,v\n1,1\n").run();
        inferred.deliver("b.csv", "id,v\n2,2.5\n1.5,1\n").run().counts("read=2 written=1 quarantined=1");
        assert_mentions(&detail(&inferred), &["cannot widen", "(id long)", "(id double)"]);
    }
    let declared = Sandbox::new();
    declared.steps(&["dedup: {keys: [id]}"]).schema("id int").deliver("a.csv", "id\n1\n").run();
    declared.schema("id string").run_exiting(2).says(&["(id int)", "(id string)"]);
    declared.schema("id long").deliver("b.csv", "id\n1\n5000000000\n").run().counts("read=2 written=1 duplicate=1");
}

#[test]
fn state_keeps_its_values_when_a_column_widens() {
    let latest = "dedup: {keys: [id], keep: latest, by: at}";
    let cases = [
        ("update", latest, "select id, v", json!([[1, 10.0], [2, 20.0], [3, 2.5]])),
        ("complete", latest, "select id, v", json!([[1, 10.0], [2, 20.0], [3, 2.5]])),
        (
            "update",
            "aggregate: {by: [id], columns: {s: sum(v), v: min(v)}}",
            "select id, s, v",
            json!([[1, 10.0, 10.0], [2, 40.0, 20.0], [3, 32.5, 2.5]]),
        ),
        (
            "update",
            "history: {keys: [id], by: at}",
            "select id, v, _valid_to",
            json!([[1, 10.0, null], [2, 20.0, null], [3, 2.5, null], [3, 30.0, 2]]),
        ),
    ];
    for (mode, step, select, expected) in cases {
        let stream = Sandbox::new();
        stream.mode(mode).steps(&[step]).sink("properties: {delta.enableChangeDataFeed: true}");
        stream.deliver("a.csv", "id,v,at\n1,10,1\n2,20,1\n3,30,1\n").run();
        stream.deliver("b.csv", "id,v,at\n2,20,2\n3,2.5,2\n").run();
        assert_eq!(stream.sql(&format!("{select} from output order by id, v")), expected, "{step}");
        stream.alluvium(&["verify", "table"]).exits(0);
    }
    let ranked = Sandbox::new();
    ranked.mode("update").steps(&["aggregate: {by: [id], columns: {v: 'max_by(v, at)'}}"]);
    ranked.deliver("a.csv", "id,v,at\n1,10,5\n").run();
    ranked.deliver("b.csv", "id,v,at\n1,20,1.5\n").run().counts("read=1 quarantined=1");
}

#[test]
fn a_kill_at_any_step_of_a_widening_loses_and_doubles_nothing() {
    for step in ["processed", "committed", "published"] {
        let stream = Sandbox::new();
        stream.deliver("a.csv", "id,v\n1,\n").crash_at("processed").run();
        stream.deliver("b.csv", "id,v\n2,10\n").crash_at(step).run();
        stream.deliver("c.csv", "id,v\n3,12.5\n").crash_at(step).run();
        assert_eq!(stream.output(), json!([[1, null], [2, 10.0], [3, 12.5]]), "{step}");
    }
}

#[test]
fn a_rewritten_file_is_known_by_its_records_after_a_widening() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id,v,day,w\n1,10,2024-01-01,NA\n").run();
    stream.deliver("a.csv", "id,v,day,w\n2,2.5,2024-01-01 08:00,5\n1,10,2024-01-01,NA\n").run_exiting(3);
    stream.assert_failed("a.csv", &["was rewritten"]);
}
