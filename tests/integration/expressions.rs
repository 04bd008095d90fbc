//! Expressions give what they give in Spark.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

fn evaluated(cases: &[(&str, Value)]) {
    let sandbox = Sandbox::new();
    let columns: Vec<String> =
        cases.iter().enumerate().map(|(at, (sql, _))| format!("\"cast(({sql}) as string) as c{at}\"")).collect();
    sandbox.schema("net decimal(8,2), n long, d double, t string, ts timestamp, day string");
    sandbox.steps(&[&format!("select: [{}]", columns.join(", "))]);
    sandbox
        .deliver("a.csv", "net,n,d,t,ts,day\n1.40,2,1e20,123.45,2024-03-05 07:08:09.12,31/12/2023\n")
        .run()
        .counts("read=1 written=1");
    let found = sandbox.output();
    for (at, (sql, expected)) in cases.iter().enumerate() {
        assert_eq!(found[0][at], *expected, "{sql}");
    }
}

#[test]
fn a_literal_with_a_point_is_exact() {
    evaluated(&[
        ("round(net * 0.175, 2)", json!("0.25")),
        ("0.1 + 0.2 = 0.3", json!("true")),
        ("n * 1.1", json!("2.2")),
        ("n / 3.0", json!("0.666667")),
        ("net / 3", json!("0.466667")),
        ("d > 0.5 and d between 0.5 and 1e21 and d not in (0.5, 1.5)", json!("true")),
        ("coalesce(d, 0.5) = case when n = 1 then 0.5 else d end", json!("true")),
        ("t > 1.5", json!("true")),
        ("power(1.5, n)", json!("2.25")),
        ("sqrt(2.25) * 1e1", json!("15.0")),
    ]);
}

#[test]
fn a_date_pattern_without_a_percent_sign_is_sparks() {
    evaluated(&[
        ("date_format(ts, 'yyyy-MM')", json!("2024-03")),
        ("to_char(ts, 'EEE d MMM yy, h:mm:ss.SSS a XXX Q')", json!("Tue 5 Mar 24, 7:08:09.120 AM Z 1")),
        ("date_format(cast(ts as date), 'MMMM')", json!("March")),
        ("date_format(ts, '%Y/%m')", json!("2024/03")),
        ("to_date(day, 'dd/MM/yyyy')", json!("2023-12-31")),
        ("to_date(day, 'yyyy-MM-dd', 'dd/MM/yyyy')", json!("2023-12-31")),
        ("to_unixtime(day, 'dd/MM/yyyy')", json!("1703980800")),
        ("date_format(to_timestamp(day || ' 23:59', 'dd/MM/yyyy HH:mm'), 'yyyyMMddHHmm')", json!("202312312359")),
    ]);
}

#[test]
fn a_pattern_that_cannot_work_is_refused_before_any_row() {
    let sandbox = Sandbox::new();
    sandbox
        .schema("ts timestamp")
        .steps(&["derive: {m: \"date_format(ts, 'YYYY-MM')\"}"])
        .run_exiting(2)
        .says(&["the year is yyyy"]);
}

#[test]
fn a_query_takes_sparks_patterns_and_keeps_columns_of_one_name_apart() {
    let sandbox = Sandbox::new();
    sandbox.deliver("a.csv", "ts\n2024-03-05 07:08:09\n").deliver("b.csv", "ts\n2024-03-06 07:08:09\n").run();
    assert_eq!(
        sandbox.sql("select date_format(ts, 'yyyy-MM'), count(*) from output group by 1"),
        json!([["2024-03", 2]])
    );
    let joined =
        sandbox.objects("stream.yaml", "select f.rows_read, b.rows_read from files f join batches b using (batch)");
    assert_eq!(joined[0], json!({"rows_read": 1, "rows_read_2": 2}));
}

#[test]
fn a_value_that_does_not_fit_its_type_fails_its_own_row_and_no_other() {
    let cases = [
        ("n int", "-n", "-2147483648", "1"),
        ("n array<int>", "cast(n as array<tinyint>)", "[300]", "[1]"),
        ("n decimal(38,0)", "n + 1", &"9".repeat(38), "1"),
    ];
    for (schema, expression, bad, good) in cases {
        let sandbox = Sandbox::new();
        sandbox.set("format", "{json: {}}").schema(schema).steps(&[&format!("derive: {{m: \"{expression}\"}}")]);
        sandbox.deliver("a.json", format!("{{\"n\": {good}}}\n{{\"n\": {bad}}}\n"));
        sandbox.run().counts("read=2 written=1 quarantined=1");
    }
}

#[test]
fn a_column_may_be_called_user_in_both_dialects() {
    for dialect in ["spark", "datafusion"] {
        let sandbox = Sandbox::new();
        sandbox.set("dialect", dialect).set("format", "{json: {}}");
        sandbox.steps(&["filter: user is not null", "select: [user.name]"]);
        sandbox.deliver("a.json", "{\"user\": {\"name\": \"x\"}}\n").run();
        assert_eq!(sandbox.output(), json!([["x"]]));
    }
}

#[test]
fn an_expression_whose_cost_doubles_with_each_level_is_refused() {
    let nested = (0..30).fold("n > 0".to_owned(), |inner, _| format!("({inner}) between false and true"));
    for (dialect, words) in [("spark", "repeats its parts"), ("datafusion", "nest at most 14 deep")] {
        let sandbox = Sandbox::new();
        sandbox.set("dialect", dialect).schema("n int").steps(&[&format!("filter: \"{nested}\"")]);
        sandbox.run_exiting(2).says(&[words]);
    }
}

#[test]
fn a_struct_cannot_have_two_fields_of_one_name() {
    let sandbox = Sandbox::new();
    sandbox
        .schema("n int")
        .steps(&["derive: {s: \"named_struct('a', n, 'A', n)\"}"])
        .run_exiting(2)
        .says(&["two fields"]);
}
