//! JSON and text files.

use serde_json::json;

use crate::sandbox::Sandbox;

fn of_json(options: &str) -> Sandbox {
    let stream = Sandbox::new();
    stream.set("format", &format!("{{json: {{{options}}}}}"));
    stream
}

fn schema(stream: &Sandbox) -> String {
    let report = stream.alluvium(&["check", "stream.yaml"]).exits(0).stdout;
    report.lines().skip(1).take_while(|line| !line.is_empty()).map(str::trim).collect::<Vec<_>>().join("; ")
}

#[test]
fn files_as_people_save_them_read_alike_with_no_options() {
    let stream = of_json("");
    let texts = [
        "{\"id\":1,\"name\":\"a]}\\\"\"}\n{\"id\":2,\"name\":\"b\"}\n",
        "\u{feff}{\"id\":1,\"name\":\"a]}\\\"\"}\r\n\r\n {\"name\":\"\\u0062\",\"id\":2}",
        "{\"id\":1,\"name\":\"a]}\\\"\"}{\"id\":2,\"name\":\"b\"}",
        "[{\"id\":1,\"name\":\"a]}\\\"\"},{\"id\":2,\"name\":\"b\"}]",
        "[\n  {\n    \"id\": 1,\n    \"name\": \"a]}\\\"\"\n  },\n  {\"ID\": 2, \"Name\": \"b\"}\n]\n",
        "{\n  \"id\": 1,\n  \"name\": \"a]}\\\"\"\n}\n{\n  \"id\": 2,\n  \"name\": \"b\"\n}\n",
    ];
    texts.iter().enumerate().for_each(|(number, text)| _ = stream.deliver(&format!("{number}.json"), text));
    stream.deliver("empty.json", "[]\n").deliver("packed.json.zst", zstd::encode_all(texts[0].as_bytes(), 1).unwrap());
    stream.run().counts("read=14 written=14");
    assert_eq!(
        stream.sql("select *, count(*) from output group by 1, 2 order by 1"),
        json!([[1, "a]}\"", 7], [2, "b", 7]])
    );
}

#[test]
fn declared_types_are_read_from_values_and_from_strings() {
    let stream = of_json("date_format: dd/MM/yyyy, time_zone: Europe/Paris");
    stream.schema(
        "'id int, m map<int, array<double>>, s struct<d: date, t: timestamp, b: binary>, p decimal(22,2), x string'",
    );
    let first = r#"{"id":1,"m":{"7":[1.5,null,"NaN"]},"s":{"d":"03/04/2024","t":"2024-01-01 10:00:00","b":"aGk="},"p":12345678901234567890.12,"x":{"a": 1.10}}"#;
    let second = r#"{"id":"2","m":{},"s":{"t":1700000000.5,"d":""},"p":"0.5","x":12345678901234567890123}"#;
    stream
        .deliver("a.json", format!("{first}\n{second}\n{{\"id\":3.0,\"m\":null}}\n"))
        .run()
        .counts("read=3 written=3");
    let expected = json!([
        [1, {"7": [1.5, null, "NaN"]}, {"d": "2024-04-03", "t": "2024-01-01T09:00:00Z", "b": "aGk="}, "12345678901234567890.12", "{\"a\": 1.10}"],
        [2, {}, {"d": null, "t": "2023-11-14T22:13:20.500Z", "b": null}, "0.50", "12345678901234567890123"],
        [3, null, null, null, null],
    ]);
    assert_eq!(stream.sql("select id, m, s, cast(p as string), x from output order by 1"), expected);
}

#[test]
fn a_malformed_record_leaves_nothing_behind_in_the_columns() {
    let bad = [
        (r#"{"tags":[{"n":1},{"n":"x"}],"id":9}"#, json!("tags.n")),
        (r#"{"id":9,"tags":{"n":1}}"#, json!("tags")),
        (r#"{"id":9,"tags":[{"n":1}"#, json!(null)),
        (r#"{"id":9.5}"#, json!("id")),
        (r#"{"id":9,"id":9}"#, json!("id")),
        (r#"{"id":9,"at":1700000000000}"#, json!("at")),
        (r#"{"id":9} trailing"#, json!(null)),
        (r#"{"results":[{"id":9}]}"#, json!(null)),
        (r#"{"tags":[]}"#, json!("id")),
        ("[1]", json!(null)),
    ];
    let stream = of_json("");
    let text: String =
        bad.iter().map(|(record, _)| format!("{{\"id\":1,\"tags\":[{{\"n\":2}}]}}\n{record}\n")).collect();
    stream.schema("'id int not null, tags array<struct<n: int>>, at timestamp'").deliver("a.json", text).run();
    assert_eq!(stream.output(), json!(vec![json!([1, [{"n": 2}], null]); 10]));
    let expected: Vec<_> = bad.iter().zip(1..).map(|((record, column), at)| json!([2 * at, record, column])).collect();
    assert_eq!(stream.sql("select line, record, \"column\" from quarantine order by 1"), json!(expected));
}

#[test]
fn flat_records_read_as_those_with_an_escape_do() {
    let members = [
        r#""id":1,"price":2.5,"sold":true"#,
        r#""sold": false, "price": "", "id": "2""#,
        r#""id":3,"price":null"#,
        r#""ID":4,"other":1"#,
        r#""id":5,"price":"x""#,
        r#""id":6,"id":6"#,
        r#""id":07"#,
        r#""id":8,"price":9007199254740993"#,
    ];
    // A file for each, since one that is not flat would send the next the slow way.
    let load = |name: &str| {
        let stream = of_json("");
        stream.schema("'name string, id int, price double, sold boolean'");
        for (number, members) in members.iter().enumerate() {
            stream.deliver(&format!("{number}.json"), format!("{{\"name\":\"{name}\",{members}}}\n{{\"id\":0}}\n"));
        }
        stream.run().counts("read=16 written=12 quarantined=4");
        stream.sql("select * from output where name is not null or id > 0 order by id")
    };
    let expected = json!([["a", 1, 2.5, true], ["a", 2, null, false], ["a", 3, null, null], ["a", 4, null, null]]);
    assert_eq!([load("a"), load("\\u0061")], [expected.clone(), expected]);
}

#[test]
fn permissive_mode_loads_what_fits() {
    let stream = of_json("mode: permissive");
    stream
        .schema("'id int, n int, s struct<a: int>'")
        .deliver("a.json", "{\"id\":1,\"n\":\"x\",\"s\":[1]}\n{\"id\":\n");
    stream.run().counts("read=2 written=1 quarantined=1");
    assert_eq!(stream.output(), json!([[1, null, null]]));
}

#[test]
fn inference_loses_nothing() {
    let stream = of_json("");
    let first = r#"{"n":1,"x":1,"mixed":1,"big":9007199254740993,"huge":18446744073709551616,"list":[],"a b":{"c":[{"d":true}]},"e":1,"E":"z"}"#;
    stream.deliver(
        "a.json",
        format!("{first}\n{}\n", r#"{"x":2.5,"mixed":{"a":1},"big":0.5,"list":[1],"none":null,"E":"y"}"#),
    );
    let expected = "n long; x double; mixed string; big string; huge string; list array<long>; \
                    a_b struct<c: array<struct<d: boolean>>>; e long; E_2 string; none string";
    assert_eq!(schema(&stream), expected);
    stream.run().counts("read=2 written=2");
    let rows = stream.sql("select mixed, big, e, e_2 from output order by x");
    assert_eq!(rows, json!([["1", "9007199254740993", 1, "z"], ["{\"a\":1}", "0.5", null, "y"]]));
}

#[test]
fn on_new_columns_applies_at_any_depth() {
    let later = r#"{"id":2,"s":[{"a":2,"b":"x"}],"new":[1]}"#;
    let load = |policy: &str| {
        let stream = of_json("");
        stream.schema("'id int, s array<struct<a: int>>'").set("on_new_columns", policy);
        stream.deliver("a.json", "{\"id\":1,\"s\":[{\"a\":1}]}\n").run();
        stream.deliver("b.json", format!("{later}\n"));
        stream
    };
    let adding = load("add");
    adding.run();
    adding.deliver("c.json", "{\"id\":3,\"s\":[{\"b\":\"y\"}]}\n").run();
    let expected =
        json!([[1, [{"a": 1, "b": null}], null], [2, [{"a": 2, "b": "x"}], [1]], [3, [{"a": null, "b": "y"}], null]]);
    assert_eq!(adding.output(), expected);

    let rescuing = load("rescue");
    rescuing.run();
    assert_eq!(rescuing.column("select _rescued from output order by id"), json!([null, r#"{"s.b":"x","new":[1]}"#]));

    let failing = load("fail");
    failing.run_exiting(3);
    failing.assert_failed("b.json", &["`s.b`", "on_new_columns"]);
}

#[test]
fn the_latest_row_per_key_may_hold_a_struct_that_gains_fields() {
    let stream = of_json("");
    stream.mode("update").steps(&["dedup: {keys: [id], keep: latest, by: v}"]);
    stream.deliver("a.json", "{\"id\":1,\"v\":1,\"s\":{\"a\":1}}\n{\"id\":2,\"v\":1,\"s\":{\"a\":2}}\n").run();
    stream.deliver("b.json", "{\"id\":2,\"v\":2,\"s\":{\"b\":3}}\n").run().counts("read=1 aggregated=1");
    assert_eq!(stream.output(), json!([[1, 1, {"a": 1, "b": null}], [2, 2, {"a": null, "b": 3}]]));
}

#[test]
fn a_grown_file_gives_its_new_lines_and_folders_give_columns() {
    let stream = of_json("");
    stream.source("metadata: true").deliver("day=2024-05-01/a.json", "{\"id\":1}").run();
    stream.deliver("day=2024-05-01/a.json", "{\"id\":1}\n{\"id\":2}\n").run().counts("read=1 written=1");
    assert_eq!(
        stream.sql("select id, day + interval '1 day', _line from output order by 1"),
        json!([[1, "2024-05-02", 1], [2, "2024-05-02", 2]])
    );
}

#[test]
fn a_file_that_is_cut_short_or_in_another_encoding_fails() {
    for (content, words) in [
        (&b"[{\"id\":1},\n{\"id\":"[..], "cut short"),
        (b"{\"id\":1}\n{\"id\":\"caf\xe9\"}\n", "line 2 is not valid UTF-8"),
    ] {
        let stream = of_json("");
        stream.deliver("a.json", content).run_exiting(3).read_nothing();
        stream.assert_failed("a.json", &[words]);
    }
}

#[test]
fn text_gives_each_line_as_it_is() {
    let stream = Sandbox::new();
    stream
        .set("format", "{text: {encoding: latin-1}}")
        .source("metadata: true")
        .deliver("a.log", b"a,\"b\r\n\n caf\xe9\n")
        .run();
    assert_eq!(stream.column("select value from output order by _line"), json!(["a,\"b", "", " café"]));
}

#[test]
fn infer_writes_a_definition_that_runs() {
    let stream = Sandbox::new();
    stream.deliver("a.json", "{\"id\":1,\"at\":{\"x y\":[1]}}\n");
    let definition =
        stream.alluvium(&["infer", "in", "--format", "json"]).exits(0).prints(&["at struct<x_y: array<long>>"]).stdout;
    stream.write("stream.yaml", definition).run().counts("read=1 written=1");
}

#[test]
fn epoch_unit_says_what_a_number_counts() {
    for (unit, count) in [("millis", "1700000000123"), ("micros", "1700000000123000"), ("nanos", "1700000000123000001")]
    {
        let stream = of_json(&format!("epoch_unit: {unit}"));
        stream.schema("at timestamp").deliver("a.json", format!("{{\"at\":{count}}}\n")).run();
        assert_eq!(stream.output(), json!([["2023-11-14T22:13:20.123Z"]]), "{unit}");
    }
}

#[test]
fn json_is_not_read_as_csv() {
    let stream = Sandbox::new();
    stream
        .deliver("a.JSON", "[\n{\n\"a\": 1\n}\n]\n")
        .alluvium(&["ingest", "in", "table", "--format", "csv"])
        .exits(3)
        .says(&["--format json"]);
}

#[test]
fn an_inferred_number_takes_no_string_that_would_lose_its_zeros() {
    let sandbox = Sandbox::new();
    sandbox.set("format", "{json: {}}").deliver("a.json", r#"{"zip":94105,"to":{"zip":1}}"#).run();
    sandbox
        .deliver("b.json", "{\"zip\":\"02134\"}\n{\"zip\":\"10001\"}\n{\"to\":{\"zip\":\"007\"}}\n")
        .run()
        .counts("read=3 written=1 quarantined=2");
}
