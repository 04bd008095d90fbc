//! Files as common programs write them.

use serde_json::json;

use crate::process::assert_mentions;
use crate::sandbox::Sandbox;

fn loaded(format: &str, text: &str) -> Sandbox {
    let stream = Sandbox::new();
    stream.set("format", &format!("{{{format}: {{}}}}")).deliver("a", text).run();
    stream
}

#[test]
fn keys_that_share_a_safe_name_are_two_columns() {
    for record in [r#"{"net amt":1,"net_amt":2}"#, r#"{"net_amt":2,"net amt":1}"#] {
        assert_eq!(loaded("json", record).sql("select net_amt_2, net_amt from output"), json!([[1, 2]]));
    }
}

#[test]
fn pythons_words_for_numbers_are_numbers_and_the_same_words_in_strings_are_text() {
    let stream =
        loaded("json", "{\"v\":NaN,\"t\":\"NaN\"}\n{\"v\":Infinity}\n{\"v\":-Infinity,\"t\":\"a NaN\"}\n{\"v\":1}");
    assert_eq!(stream.columns(), "v double, t string");
    let rows = stream.sql("select cast(v as string) as spelled, t from output order by v");
    assert_eq!(rows, json!([["-inf", "a NaN"], ["1.0", null], ["inf", null], ["NaN", "NaN"]]));
}

#[test]
fn strings_that_are_all_iso_dates_or_times_get_that_type() {
    let stream = loaded(
        "json",
        r#"{"a":"2024-01-02","b":"2024-01-02T03:04:05Z","c":"2024-01-02"}
        {"a":"2024-01-03","b":"0000-00-00 00:00:00","c":"soon"}"#,
    );
    assert_eq!(stream.columns(), "a date, b timestamp, c string");
}

#[test]
fn a_last_row_named_total_is_totals_only_if_it_adds_up() {
    for (last, rows) in [("Total,100", 3), ("Total,160", 2), ("Total:,100", 2)] {
        let stream = loaded("csv", &format!("firm,n\nShell,90\nBP,70\n{last}\n"));
        assert_eq!(stream.column("select count(*) from output"), json!([rows]), "{last}");
    }
}

#[test]
fn quoting_is_found_from_the_file() {
    let tabs = loaded("csv", "kind\tname\na\t\"Open end\nb\tplain\nc\tpipe 12\"\n");
    assert_eq!(tabs.output(), json!([["a", "\"Open end"], ["b", "plain"], ["c", "pipe 12\""]]));
    let escaped = loaded("csv", "id,name\n1,\"W. H. \\\"Bud\\\" Field\"\n2,\"a, b\"\n");
    assert_eq!(escaped.output(), json!([[1, "W. H. \"Bud\" Field"], [2, "a, b"]]));
}

#[test]
fn a_row_of_units_is_quarantined_and_a_header_of_two_lines_is_reported() {
    let units = loaded("csv", "site,temp\n,degC\nA,4.5\n");
    assert_eq!(units.output(), json!([["A", 4.5]]));
    assert_mentions(units.column("select detail from quarantine")[0].as_str().unwrap(), &["units"]);
    assert_eq!(loaded("csv", "name,age\nBo,unknown\nAl,5\n").column("select count(*) from output"), json!([2]));
    Sandbox::new().deliver("a.csv", "site,temp,,wind\n,min,max,\nA,1,2,3\n").run().says(&["two lines"]);
}

#[test]
fn row_names_get_a_first_column_and_a_decimal_comma_is_not_taken_for_them() {
    let stream = loaded("csv", "city,team\nr1,Oslo,red\nr2,Bern,blue\n");
    stream.deliver("b", "city,team\nr3,Rome,green\n").run();
    assert_eq!(stream.sql("select _c0, city, team from output order by 1")[2], json!(["r3", "Rome", "green"]));
    Sandbox::new().deliver("a.csv", "item,price\ntea,2,5\njam,3,75\n").run_exiting(3).says(&["more fields"]);
}

#[test]
fn null_folders_and_zero_dates_leave_a_column_its_type() {
    for (format, text) in [
        ("csv", "id,at\n1,2024-01-02 03:04:05\n2,0000-00-00 00:00:00\n"),
        ("json", r#"{"id":1,"at":"2024-01-02 03:04:05"}"#),
    ] {
        let stream = Sandbox::new();
        stream
            .set("format", &format!("{{{format}: {{}}}}"))
            .deliver("k=5/a", text)
            .deliver("k=NULL/b", text.replace("id", "ID"))
            .run();
        assert_eq!(stream.columns(), "id long, at timestamp, k long");
        assert_eq!(stream.column("select distinct k from output order by k"), json!([5, null]));
    }
}

#[test]
fn one_nul_is_text() {
    assert_eq!(loaded("csv", "id,v\n1,a\0b\n").output(), json!([[1, "a\0b"]]));
}

#[test]
fn the_pattern_that_is_suggested_for_an_ambiguous_time_reads_it() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id,at\n1,10/1/2015 00:00:02\n").run_exiting(3).says(&["M/d/yyyy H:mm:ss"]);
    let stream = Sandbox::new();
    stream.csv("timestamp_format: 'M/d/yyyy H:mm:ss'").deliver("a.csv", "id,at\n1,10/1/2015 00:00:02\n").run();
    assert_eq!(stream.output(), json!([[1, "2015-10-01T00:00:02Z"]]));
}

#[test]
fn ingest_and_infer_take_the_format_from_the_extension() {
    let stream = Sandbox::new();
    stream.write("in/a.JSONL", r#"{"id":1}"#).alluvium(&["infer", "in"]).exits(0).prints(&["json: {}"]);
    stream.alluvium(&["ingest", "in/a.JSONL", "table"]).exits(0);
    assert_eq!(stream.ids(), json!([1]));
    stream.write("in/b.csv", "id\n2\n").alluvium(&["infer", "in"]).exits(0).prints(&["csv:"]);
}
