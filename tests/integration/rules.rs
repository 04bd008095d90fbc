//! The `check` step: each rule's verdicts, and what follows from them.

use serde_json::json;

use crate::sandbox::Sandbox;

const NULL: &str = "<null>";

/// Runs one rule over a column `v` of the given type.
#[track_caller]
fn assert_verdicts(data_type: &str, rule: &str, passing: &[&str], failing: &[&str]) {
    let values = [passing, failing].concat();
    let rows: String = values.iter().enumerate().map(|(id, value)| format!("{id},\"{value}\"\n")).collect();
    let stream = Sandbox::new();
    stream.schema(&format!("id int, v {data_type}")).csv(&format!("null_values: ['{NULL}'], keep_empty_strings: true"));
    stream.steps(&[&format!("check: {{on_error: keep, rules: [{{columns: [v], rule: {rule}}}]}}")]);
    stream.deliver("a.csv", format!("id,v\n{rows}")).run().counts(&format!("read={0} written={0}", values.len()));
    let failed = stream.column("select id from output where _errors is not null order by id");
    let failed: Vec<&str> = failed.as_array().unwrap().iter().map(|id| values[id.as_u64().unwrap() as usize]).collect();
    assert_eq!(failed, failing, "{rule} on {data_type}");
}

#[test]
fn not_null_fails_only_null() {
    assert_verdicts("string", "not_null", &["a", "", " ", "null"], &[NULL]);
    assert_verdicts("int", "check_not_null", &["0"], &[NULL]);
}

#[test]
fn not_blank_fails_null_and_white_space() {
    assert_verdicts("string", "not_blank", &["a", " a ", "0"], &[NULL, "", "  ", "\t", "\u{a0}"]);
    assert_verdicts("int", "not_blank", &["0"], &[NULL]);
}

#[test]
fn integer_takes_whole_numbers() {
    assert_verdicts("string", "integer", &[NULL, "0", "-12", "+7", "007"], &["", "1.5", "abc", "1 2", "-", "12a", "٣"]);
    assert_verdicts("double", "integer", &[NULL, "3", "-2.0"], &["0.5", "NaN", "Infinity"]);
    assert_verdicts("decimal(6,2)", "integer", &["3.00"], &["3.01"]);
}

#[test]
fn numeric_takes_finite_numbers() {
    let failing = ["", "NaN", "inf", "-Infinity", "1e999", "1e", "1.2.3", "0x10", "."];
    assert_verdicts("string", "numeric", &[NULL, "0", "-1.5", ".5", "1e3", "2.5E-3"], &failing);
    assert_verdicts("double", "numeric", &[NULL, "-1.5"], &["NaN", "Infinity"]);
}

#[test]
fn positive_number_takes_numbers_above_zero() {
    assert_verdicts("string", "positive_number", &[NULL, "1", "0.001", "1e-3"], &["0", "-0", "-1", "abc", "inf"]);
    assert_verdicts("int", "positive_number", &[NULL, "1"], &["0", "-1"]);
    assert_verdicts("double", "positive_number", &["0.5"], &["0", "NaN"]);
}

#[test]
fn date_takes_days_that_exist() {
    assert_verdicts("string", "date", &[NULL, "2024-02-29", "1999-12-31"], &["", "2023-02-29", "2024-13-01", "soon"]);
    assert_verdicts(
        "string",
        "date, format: dd/MM/yyyy",
        &["25/04/2024"],
        &["04/25/2024", "2024-04-25", "25/04/2024 x"],
    );
    assert_verdicts("date", "date", &[NULL, "2024-02-29"], &[]);
}

#[test]
fn date_range_includes_both_ends() {
    let rule = "date_range, min: 2024-01-01, max: 2024-12-31";
    assert_verdicts("string", rule, &[NULL, "2024-01-01", "2024-12-31"], &["2023-12-31", "2025-01-01", "soon"]);
    assert_verdicts("date", rule, &[NULL, "2024-01-01", "2024-12-31"], &["2023-12-31", "2025-01-01"]);
    assert_verdicts("timestamp", rule, &["2024-12-31 23:59:59"], &["2023-12-31 23:59:59", "2025-01-01 00:00:00"]);
    assert_verdicts("string", "date_range, min: 2024-02-01, format: dd/MM/yyyy", &["01/02/2024"], &["02/01/2024"]);
}

#[test]
fn specific_values_fails_the_stand_ins_for_a_missing_value() {
    assert_verdicts(
        "string",
        "specific_values, values: [N/A, NULL, '-']",
        &[NULL, "a", "N/A too"],
        &["N/A", "NULL", "-"],
    );
    assert_verdicts("int", "specific_values, values: [-1, 9999]", &[NULL, "1"], &["-1", "9999"]);
}

#[test]
fn allowed_values_takes_exactly_those_listed() {
    assert_verdicts("string", "allowed_values, values: [yes, no, 007]", &[NULL, "yes", "no", "007"], &["Yes", "7", ""]);
    assert_verdicts("double", "allowed_values, values: [1, 2.50]", &[NULL, "1.0", "2.5"], &["2"]);
}

#[test]
fn regex_looks_for_its_pattern_and_can_be_negated() {
    assert_verdicts("string", r"regex, pattern: '^[A-Z]\d+$'", &[NULL, "A1", "Z99"], &["a1", "A", "A1 ", ""]);
    assert_verdicts("string", r"regex, pattern: '\d', negate: true", &[NULL, "abc", ""], &["a1c"]);
    assert_verdicts("int", r"regex, pattern: '^\d{3}$'", &[NULL, "123"], &["12"]);
}

#[test]
fn postcode_matches_the_whole_value() {
    let passing = [NULL, "SW1A 1AA", "sw1a1aa", "M1 1AE", "B33 8TH", "CR2 6XH", "DN55 1PT", "W1A 0AX", "GIR 0AA"];
    let failing = ["", "SW1A", "12345", "London SW1A 1AA", "SW1A 1AAA", "SW1A-1AA", "SW1A 1AA\n", "1W1 1AA"];
    assert_verdicts("string", "postcode", &passing, &failing);
}

#[test]
fn range_includes_both_ends_and_compares_numbers_as_numbers() {
    assert_verdicts("string", "range, min: 2, max: 10", &[NULL, "2", "9.5", "10"], &["1.99", "100", "abc"]);
    assert_verdicts("double", "range, min: -0.5", &[NULL, "-0.5", "1e300"], &["-0.51", "NaN"]);
    assert_verdicts("decimal(6,2)", "range, max: 0.3", &["0.30", "-9"], &["0.31"]);
    assert_verdicts("long", "range, max: 9007199254740992", &["9007199254740992"], &["9007199254740993"]);
}

#[test]
fn length_counts_characters() {
    assert_verdicts("string", "length, min: 2, max: 3", &[NULL, "ab", "abc", "ééé"], &["", "é", "abcd"]);
    assert_verdicts("int", "length, max: 2", &[NULL, "99"], &["100"]);
}

#[test]
fn sql_fails_a_false_condition_under_its_code_alone() {
    let stream = Sandbox::new();
    stream.steps(&["check: {on_error: keep, rules: [{rule: sql, expr: b > a, code: ascending}]}"]);
    stream.deliver("a.csv", "id,a,b\n1,1,2\n2,2,2\n3,1,\n").run();
    assert_eq!(stream.column("select _errors from output order by id"), json!([null, ["ascending"], null]));
}

#[test]
fn duplicates_marks_the_second_use_of_a_key_across_restarts() {
    let stream = Sandbox::new();
    stream.steps(&["check: {on_error: keep, rules: [{rule: duplicates, columns: [key]}]}"]);
    stream.deliver("a.csv", "id,key\n1,x\n2,x\n3,\n").run();
    stream.deliver("b.csv", "id,key\n4,x\n5,y\n6,\n").run().counts("read=3 written=3");
    let marked = stream.sql("select id, _errors from output where _errors is not null order by id");
    assert_eq!(marked, json!([[2, ["check_duplicates(key)"]], [4, ["check_duplicates(key)"]]]));
}

#[test]
fn duplicates_takes_its_columns_together() {
    let stream = Sandbox::new();
    stream.steps(&["check: {rules: [{rule: duplicates, columns: [a, b]}]}"]);
    stream.deliver("a.csv", "id,a,b\n1,x,p\n2,x,q\n3,y,p\n4,x,q\n").run().counts("read=4 written=3 quarantined=1");
    assert_eq!(stream.ids(), json!([1, 2, 3]));
}

#[test]
fn codes_are_listed_by_level_in_rule_order_and_counted() {
    let stream = Sandbox::new();
    stream.steps(&["check: {on_error: keep, rules: [{rule: positive_number, columns: [b, a], code: sign}, \
        {rule: not_null, columns: [c], level: warning}, {rule: check_range, columns: [a], min: 0}]}"]);
    let run = stream.deliver("a.csv", "id,a,b,c\n1,1,1,x\n2,-1,-1,\n3,1,1,\n").run().says(&["check_not_null(c)"]);
    assert_eq!(
        run.totals()["checks"],
        json!({"sign(a)": 1, "sign(b)": 1, "check_not_null(c)": 2, "check_range(a)": 1})
    );
    assert_eq!(
        stream.sql("select _errors, _warnings from output order by id"),
        json!([
            [null, null],
            [["sign(b)", "sign(a)", "check_range(a)"], ["check_not_null(c)"]],
            [null, ["check_not_null(c)"]]
        ])
    );
}

fn with_policy(policy: &str) -> Sandbox {
    let stream = Sandbox::new();
    let rules = "[{rule: positive_number, columns: [id]}, {rule: not_null, columns: [note], level: warning}]";
    stream.schema("id int, note string").steps(&[&format!("check: {{{policy}, rules: {rules}}}")]);
    stream
}

#[test]
fn on_error_decides_what_becomes_of_an_error_and_never_of_a_warning() {
    let cases = [
        ("quarantine", "read=2 written=1 quarantined=1", json!([1])),
        ("keep", "read=2 written=2", json!([-1, 1])),
        ("drop", "read=2 written=1 filtered=1", json!([1])),
    ];
    for (policy, counts, ids) in cases {
        let stream = with_policy(&format!("on_error: {policy}"));
        let run = stream.deliver("a.csv", "id,note\n1,\n-1,x\n").run().counts(counts);
        assert_eq!(run.totals()["checks"], json!({"check_positive_number(id)": 1, "check_not_null(note)": 1}));
        assert_eq!(stream.ids(), ids, "{policy}");
    }
}

#[test]
fn on_error_fail_stops_the_stream_and_commits_nothing_of_the_batch() {
    let stream = with_policy("on_error: fail");
    stream.deliver("a.csv", "id,note\n1,\n").run();
    stream.deliver("b.csv", "id,note\n2,x\n-1,x\n").run_exiting(1).says(&[
        "b.csv",
        "line 3",
        "check_positive_number(id)",
    ]);
    assert_eq!(stream.ids(), json!([1]));
}

#[test]
fn a_file_above_max_error_rate_fails_as_a_whole() {
    let stream = with_policy("max_error_rate: 0.25");
    stream.deliver("at.csv", "id,note\n1,\n2,\n3,\n-1,\n").deliver("above.csv", "id,note\n4,\n5,\n-2,\n");
    stream.run_exiting(3).counts("read=4 written=3 quarantined=1").says(&["above.csv", "max_error_rate"]);
    assert_eq!(stream.ids(), json!([1, 2, 3]));
    assert_eq!(stream.column("select source from quarantine"), json!(["at.csv"]));
}

#[test]
fn the_quarantine_keeps_the_record_as_it_arrived_whatever_earlier_steps_did() {
    let stream = Sandbox::new();
    let check = "check: {rules: [{rule: length, columns: [shout], max: 3}]}";
    stream.steps(&["filter: id > 1", "dedup: {keys: [id]}", "select: [upper(name) as shout]", check]);
    stream.deliver("a.csv", "id;name\n1;dropped\n2;Bob\n2;again\n3;\"Cy; Jr\"\n").run();
    let rows = stream.sql("select source, line, reason, record, detail like '%check_length(shout)%' from quarantine");
    assert_eq!(rows, json!([["a.csv", 5, "check", "3;\"Cy; Jr\"", true]]));
}

#[test]
fn malformed_records_count_against_max_error_rate() {
    let sandbox = Sandbox::new();
    sandbox.schema("id int, v int").steps(&["check: {max_error_rate: 0.1, rules: [{rule: not_null, columns: id}]}"]);
    sandbox
        .deliver("bad.csv", "id,v\n1,1\n2,x\n3\n4,4,4\n")
        .deliver("noted.csv", "id,v\n5,5\n\nSource: the ledger\n")
        .run_exiting(3);
    sandbox.assert_failed("bad.csv", &["3 of 4"]);
    assert_eq!(sandbox.ids(), json!([5]));
}

#[test]
fn a_good_file_does_not_fail_for_the_keys_of_any_number_of_failed_ones() {
    let sandbox = Sandbox::new();
    sandbox.schema("id int, v int");
    sandbox.steps(&[
        "check: {max_error_rate: 0.4, rules: [{rule: not_null, columns: v}, {rule: duplicates, columns: id}]}",
    ]);
    for file in 0..21 {
        sandbox.deliver(&format!("bad{file}.csv"), format!("id,v\n{file},1\n100,\n"));
    }
    sandbox.deliver("good.csv", "id,v\n20,1\n").deliver("repeat.csv", "id,v\n20,2\n").run_exiting(3);
    assert_eq!(sandbox.column("select path from files where status = 'loaded'"), json!(["good.csv"]));
}

#[test]
fn a_row_that_one_duplicates_rule_rejects_claims_no_key_of_another() {
    let sandbox = Sandbox::new();
    sandbox.steps(&["check: {rules: [{rule: duplicates, columns: id}, {rule: duplicates, columns: mail}]}"]);
    sandbox.deliver("a.csv", "id,mail\n1,a\n2,a\n2,b\n1,c\n3,c\n").run();
    assert_eq!(sandbox.sql("select id, mail from output order by id"), json!([[1, "a"], [2, "b"], [3, "c"]]));
}

#[test]
fn results_that_are_rejected_after_a_fold_are_counted() {
    let sandbox = Sandbox::new();
    let steps = [
        "aggregate: {by: k, columns: {n: count(*)}}",
        "filter: n > 1",
        "check: {rules: [{rule: range, columns: n, max: 2}]}",
    ];
    let totals = sandbox.mode("update").steps(&steps).deliver("a.csv", "k\n1\n2\n2\n3\n3\n3\n").run().totals();
    assert_eq!(
        ["rows_emitted", "results_filtered", "results_quarantined"].map(|count| totals[count].clone()),
        [3, 1, 1]
    );
}
