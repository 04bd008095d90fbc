//! How text becomes numbers, dates and nulls, and which types are inferred.

use serde_json::json;

use crate::sandbox::Sandbox;

#[test]
fn types_are_inferred_only_where_nothing_is_lost() {
    let stream = Sandbox::new();
    let text = "n,x,ok,day,at,zip,serial,none\n\
                1,1.5,true,2024-01-02,2024-01-02T03:04:05Z,00501,1234567890123456789012345,\n\
                2,2,FALSE,2024-01-03,2024-01-03 00:00:00,10001,1,\n";
    stream.deliver("a.csv", text).run();
    assert_eq!(
        stream.columns(),
        "n long, x double, ok boolean, day date, at timestamp, zip string, serial string, none string"
    );
    let rows = stream.sql("select zip, serial from output order by n");
    assert_eq!(rows, json!([["00501", "1234567890123456789012345"], ["10001", "1"]]));
}

#[test]
fn a_fraction_after_many_whole_numbers_is_never_cut_off() {
    let text = format!("n\n{}1.5\n", "1000000\n".repeat(100_000));
    let stream = Sandbox::new();
    stream.deliver("a.csv", &text).run().counts("read=100001 written=100001");
    assert_eq!(stream.sql("select min(n) from output"), json!([[1.5]]));

    let sampled = Sandbox::new();
    sampled
        .csv("sampling_ratio: 0.01")
        .deliver("a.csv", &text)
        .run()
        .counts("read=100001 written=100000 quarantined=1");
}

#[test]
fn inferred_types_are_kept_for_later_runs() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id,code\n1,x\n").run();
    stream.deliver("b.csv", "id,code\n2,7\ntwo,8\n007,9\n").run().counts("read=3 written=1 quarantined=2");
    assert_eq!(stream.output(), json!([[1, "x"], [2, "7"]]));
}

#[test]
fn null_markers_are_null_among_numbers_and_text_among_text() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id,n,country\n1,7,FR\n2,NA,NA\n3,null,DE\n4,\\N,\n").run();
    assert_eq!(stream.output(), json!([[1, 7, "FR"], [2, null, "NA"], [3, null, "DE"], [4, null, null]]));
}

#[test]
fn a_decimal_is_rounded_and_an_overflow_is_quarantined() {
    let stream = Sandbox::new();
    stream
        .schema("id int, fare decimal(8,2)")
        .deliver("a.csv", "id,fare\n1,1.239\n2,-1.235\n3000000000,1\n4,1000000\n")
        .run();
    assert_eq!(stream.sql("select id, cast(fare as text) from output order by id"), json!([[1, "1.24"], [2, "-1.24"]]));
    assert_eq!(stream.column("select line from quarantine order by line"), json!([4, 5]));
}

#[test]
fn each_file_has_its_own_decimal_mark() {
    let stream = Sandbox::new();
    stream
        .deliver("de.csv", "id;amount\n1;1.234,5\n2;0,25\n")
        .deliver("us.csv", "id,amount\n3,\"1,234.5\"\n4,0.25\n")
        .run();
    assert_eq!(stream.output(), json!([[1, 1234.5], [2, 0.25], [3, 1234.5], [4, 0.25]]));
}

#[test]
fn a_number_with_two_readings_fails_its_file_until_an_option_decides() {
    for (options, amount) in [("decimal_separator: ','", 1.234), ("thousands_separator: ','", 1234.0)] {
        let stream = Sandbox::new();
        stream.schema("id int, amount double").deliver("a.csv", "id;amount\n1;1,234\n");
        stream.run_exiting(3).says(&["`decimal_separator`"]);
        stream.csv(options).run();
        assert_eq!(stream.output(), json!([[1, amount]]), "{options}");
    }
}

#[test]
fn a_date_with_two_readings_fails_its_file_until_an_option_decides() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id,day\n1,03/04/2024\n").run_exiting(3).says(&["`date_format`"]);
    stream.csv("date_format: MM/dd/yyyy").run();
    assert_eq!(stream.output(), json!([[1, "2024-03-04"]]));
}

#[test]
fn one_unmistakable_date_sets_the_order_for_its_file_and_for_later_ones() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id,day\n1,03/04/2024\n2,25/04/2024\n").run();
    stream.deliver("b.csv", "id,day\n3,05/06/2024\n").run();
    assert_eq!(stream.output(), json!([[1, "2024-04-03"], [2, "2024-04-25"], [3, "2024-06-05"]]));
}

#[test]
fn times_are_read_by_pattern_and_zone() {
    let cases = [
        ("", "2024-07-01T12:00:00+02:00", "2024-07-01 10:00"),
        ("", "7/25/2024 1:05 PM", "2024-07-25 13:05"),
        ("time_zone: Europe/London", "2024-07-01 12:00:00", "2024-07-01 11:00"),
        ("timestampFormat: yyyyMMddHHmm", "202407011200", "2024-07-01 12:00"),
        ("timestamp_format: [yyyyMMddHHmm, 'd/M/yyyy H:mm']", "1/7/2024 9:30", "2024-07-01 09:30"),
        ("timestamp_format: {at: 'M/d/yyyy H:mm'}", "1/7/2024 9:30", "2024-01-07 09:30"),
    ];
    for (options, text, expected) in cases {
        let stream = Sandbox::new();
        stream.schema("id int, at timestamp").csv(options).deliver("a.csv", format!("id,at\n1,{text}\n")).run();
        assert_eq!(stream.column("select to_char(at, '%F %R') from output"), json!([expected]), "{options} {text}");
    }
}

#[test]
fn a_file_that_proves_no_decimal_mark_follows_earlier_files_with_its_separator() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id;price\n1;2,5\n").run();
    stream.deliver("b.csv", "id;price\n2;1,250\n").run();
    assert_eq!(stream.output(), json!([[1, 2.5], [2, 1.25]]));
}

#[test]
fn a_lone_header_binds_the_stream_to_no_types() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id,price\n").run();
    stream.deliver("b.csv", "id,price\n1,2.5\n").run();
    assert_eq!(stream.columns(), "id long, price double");
}

#[test]
fn a_column_takes_one_currency_sign_across_files() {
    let sandbox = Sandbox::new();
    sandbox.schema("id int, price decimal(8,2), fee decimal(8,2)");
    sandbox
        .deliver("a.csv", "id,price,fee\n1,$7.50,1\n2,¥750,2\n3,8,€3\n")
        .run()
        .counts("read=3 written=2 quarantined=1");
    sandbox.deliver("b.csv", "id,price,fee\n4,€1,1\n5,$1,$1\n6,$1,€1\n").run().says(&["another currency"]);
    assert_eq!(sandbox.ids(), json!([1, 3, 6]));
}
