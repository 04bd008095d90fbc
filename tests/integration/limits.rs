//! Input and expressions that would take far more memory than they look.

use serde_json::json;

use crate::sandbox::Sandbox;

fn listed(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

#[test]
fn short_rows_under_a_very_long_header_are_quarantined() {
    let sandbox = Sandbox::new();
    // The header, once for each row, is more than an Arrow array can hold.
    let header = listed(2000, |at| format!("{}_{at}", "n".repeat(100)));
    sandbox
        .csv("sep: ',', header: true")
        .deliver("a.csv", header + "\n" + &"1,2\n".repeat(11_000))
        .run()
        .counts("read=11000 quarantined=11000");
}

#[test]
fn a_wide_file_that_is_decoded_in_parts_keeps_its_rows_lines_and_footer() {
    let sandbox = Sandbox::new();
    let rows: String =
        (2..3000).map(|line| if line == 2500 { "x\n".to_owned() } else { format!("{line}\n") }).collect();
    sandbox
        .schema(&listed(2000, |at| format!("c{at} int")))
        .source("metadata: true")
        .csv("short_rows: pad, skip_footer: 1")
        .steps(&["select: [c0, _line]"]);
    sandbox
        .deliver("a.csv", listed(2000, |at| format!("c{at}")) + "\n" + &rows + "end\n")
        .run()
        .counts("read=2998 written=2997 quarantined=1");
    assert_eq!(sandbox.column("select count(*) from output where c0 = _line"), json!([2997]));
    assert_eq!(sandbox.column("select line from quarantine"), json!([2500]));
}

#[test]
fn an_array_of_empty_objects_under_a_wide_struct_is_quarantined() {
    let sandbox = Sandbox::new();
    let wide = format!("{{\"a\":[{{{}}}]}}\n", listed(100, |at| format!("\"k{at}\":1")));
    sandbox.set("format", "{json: {}}").deliver("a.json", &wide).run();
    sandbox.deliver("b.json", format!("{{\"a\":[{}]}}\n{{\"a\":[{{}},{{}}]}}\n", listed(100_000, |_| "{}".to_owned())));
    sandbox.run().counts("read=2 written=1 quarantined=1");
}

#[test]
fn a_record_with_too_many_keys_adds_no_column() {
    let sandbox = Sandbox::new();
    let flood = listed(12_000, |at| format!("\"k{at}\":1"));
    sandbox
        .set("format", "{json: {}}")
        .deliver("a.json", format!("{{{flood}}}\n{{\"id\":1}}\n"))
        .run()
        .counts("read=2 written=1 quarantined=1");
    assert_eq!(sandbox.columns(), "id long");
}

#[test]
fn a_row_whose_expression_would_be_huge_is_quarantined() {
    for sql in [
        "repeat('ab', n)",
        "lpad('a', n)",
        "array_repeat(1, n)",
        "range(n)",
        "generate_series(1, n)",
        "array_resize([1], n)",
    ] {
        let sandbox = Sandbox::new();
        sandbox.steps(&[&format!("derive: {{v: \"{sql}\"}}")]).deliver("a.csv", "n\n2\n1000000000\n");
        sandbox.run().counts("read=2 written=1 quarantined=1").says(&["64 MiB"]);
    }
}

#[test]
fn windows_that_outgrow_the_budget_close_once_each() {
    let sandbox = Sandbox::new();
    let rows: String = (0..300).map(|key| format!("{key},2024-01-01 00:00:00\n")).collect();
    sandbox.env("ALLUVIUM_MEMORY_BUDGET", "16MiB").batch_per_file().set("watermark", "{column: at, delay: 0s}");
    sandbox
        .steps(&["aggregate: {window: 500s, slide: 1s, by: k, columns: {n: count(*)}}"])
        .deliver("a.csv", format!("k,at\n{rows}"));
    sandbox.deliver("b.csv", "k,at\n-1,2024-01-01 00:04:00\n").deliver("c.csv", "k,at\n-1,2024-01-01 00:10:00\n").run();
    assert_eq!(sandbox.sql("select count(*), max(n) from output where k >= 0"), json!([[150_000, 1]]));
}
