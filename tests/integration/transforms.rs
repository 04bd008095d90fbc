//! The stateless steps, and expressions that are wrong or that fail on a row.

use serde_json::json;

use crate::sandbox::Sandbox;

fn people(steps: &[&str]) -> Sandbox {
    let stream = Sandbox::new();
    stream.schema("id int, Name string, age int").steps(steps);
    stream.deliver("a.csv", "id,Name,age\n1,Ann,30\n2,,0\n3,Cy,\n");
    stream
}

#[test]
fn filter_drops_rows_whose_condition_is_false_or_null() {
    let stream = people(&["filter: AGE > 0"]);
    stream.run().counts("read=3 written=1 filtered=2");
    assert_eq!(stream.ids(), json!([1]));
}

#[test]
fn select_picks_orders_and_computes_columns() {
    let stream = people(&["select: [upper(name) as shout, ID]"]);
    stream.run();
    assert_eq!(stream.columns(), "shout string, id integer");
    assert_eq!(stream.output(), json!([["ANN", 1], ["CY", 3], [null, 2]]));
}

#[test]
fn derive_replaces_a_column_in_place_and_adds_new_ones_at_the_end() {
    let stream = people(&["derive: {id: id * 10, adult: age >= 18}"]);
    stream.run();
    assert_eq!(stream.output(), json!([[10, "Ann", 30, true], [20, null, 0, false], [30, "Cy", null, null]]));
}

#[test]
fn fill_replaces_only_nulls_and_keeps_the_type() {
    let stream = people(&["fill: {name: Unknown, age: -1}"]);
    stream.run();
    assert_eq!(stream.columns(), "id integer, Name string, age integer");
    assert_eq!(stream.output(), json!([[1, "Ann", 30], [2, "Unknown", 0], [3, "Cy", -1]]));
}

#[test]
fn a_struct_is_opened_by_flatten_or_by_a_star() {
    let nest = "select: [id, \"case when id < 3 then named_struct('name', name, 'age', age) end as person\"]";
    let cases = [
        ("flatten: {column: person, prefix: p_}", "id integer, p_name string, p_age integer"),
        ("select: [id, 'person.*']", "id integer, name string, age integer"),
    ];
    for (step, columns) in cases {
        let stream = people(&[nest, step]);
        stream.run();
        assert_eq!(stream.columns(), columns);
        assert_eq!(stream.output(), json!([[1, "Ann", 30], [2, null, 0], [3, null, null]]), "{step}");
    }
}

#[test]
fn steps_apply_in_order() {
    let stream = people(&[
        "fill: {age: 7}",
        "derive: {twice: age * 2}",
        "filter: twice between 1 and 20",
        "select: [id, twice]",
    ]);
    stream.run().counts("read=3 written=1 filtered=2");
    assert_eq!(stream.output(), json!([[3, 14]]));
}

#[test]
fn an_expression_that_fails_on_one_row_quarantines_that_row() {
    let steps = [
        "derive: {share: 60 / age}",
        "filter: 60 / coalesce(age, 1) > 0",
        "select: [id, cast(age - 130 as tinyint) as small]",
        "check: {on_error: keep, rules: [{rule: sql, expr: 60 / age > 0, code: share}]}",
    ];
    for step in steps {
        let stream = people(&[step]);
        stream.run().counts("read=3 written=2 quarantined=1");
        assert_eq!(stream.sql("select line, record from quarantine"), json!([[3, "2,,0"]]), "{step}");
    }
}

#[test]
fn a_step_that_cannot_work_is_refused_before_any_data_moves() {
    let cases: [(&str, &[&str]); 14] = [
        ("filter: agee > 0", &["did you mean `age`"]),
        ("filter: age >", &[]),
        ("filter: name", &[]),
        ("fliter: age > 0", &["did you mean `filter`"]),
        ("select: [uper(name) as n]", &["uper", "upper"]),
        ("select: [id, age as ID]", &["ID"]),
        ("derive: {n: sum(age)}", &[]),
        ("derive: {n: name * true}", &[]),
        ("fill: {age: old}", &["old"]),
        ("flatten: {column: age}", &["struct"]),
        ("check: {rules: [{rule: not_nul, columns: [id]}]}", &["did you mean `not_null`"]),
        ("check: {rules: [{rule: not_null, columns: [nmae]}]}", &["did you mean `Name`"]),
        ("check: {rules: [{rule: regex, columns: [name], pattern: '('}]}", &["pattern"]),
        ("check: {rules: [{rule: range, columns: [age], min: low}]}", &["min"]),
    ];
    for (step, words) in cases {
        let stream = people(&["filter: id > 0", step]);
        stream.run_exiting(2).says(&["steps[1]"]).says(words);
        assert!(!stream.path("table").exists(), "{step}");
    }
}

#[test]
fn a_step_is_checked_against_an_inferred_schema_too() {
    let stream = Sandbox::new();
    stream.steps(&["filter: agee > 0"]).deliver("a.csv", "age\n1\n").run_exiting(2).says(&["did you mean `age`"]);
    stream.steps(&["filter: age > 0"]).run().counts("read=1 written=1");
}

#[test]
fn a_guard_keeps_its_row_from_a_division_by_zero() {
    let stream = Sandbox::new();
    stream.steps(&["filter: b <> 0 and id / b > 1"]).deliver("a.csv", "id,b\n1,0\n4,2\n6,2\n8,2\n3,3\n");
    stream.run().counts("read=5 written=3 filtered=2");
}
