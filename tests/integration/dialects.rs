//! Separators, quotes, line breaks, encodings, and what stands above and below the records.

use std::fmt::Write;

use serde_json::json;

use crate::sandbox::Sandbox;

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn files_as_people_save_them_read_like_the_clean_one_with_no_options() {
    let clean = "id,name,qty\n1,Zoë,10\n2,Bob,20\n";
    let texts = [
        ("clean", clean),
        ("crlf", "id,name,qty\r\n1,Zoë,10\r\n2,Bob,20\r\n"),
        ("cr", "id,name,qty\r1,Zoë,10\r2,Bob,20\r"),
        ("bom", "\u{feff}\"id\",\"name\",\"qty\"\n1,Zoë,10\n2,Bob,20\n"),
        ("no final break", "id,name,qty\n1,Zoë,10\n2,Bob,20"),
        ("all quoted", "\"id\",\"name\",\"qty\"\n\"1\",\"Zoë\",\"10\"\n\"2\",\"Bob\",\"20\"\n"),
        ("semicolons", "id;name;qty\n1;Zoë;10\n2;Bob;20\n"),
        ("tabs", "id\tname\tqty\n1\tZoë\t10\n2\tBob\t20\n"),
        ("pipes", "id|name|qty\n1|Zoë|10\n2|Bob|20\n"),
        ("sep line", "sep=^\nid^name^qty\n1^Zoë^10\n2^Bob^20\n"),
        ("titles", "Stock report\nPrinted on 1 May, 2024\n\nid,name,qty\n1,Zoë,10\n2,Bob,20\n"),
        ("blank rows", "\nid,name,qty\n\n1,Zoë,10\n,,\n2,Bob,20\n,,\n\n"),
        ("trailing separators", "id,name,qty,\n1,Zoë,10,\n2,Bob,20,\n"),
        ("padding", "id, name, qty\n1, Zoë, 10\n2, Bob, 20\n"),
    ];
    let stream = Sandbox::new();
    for (name, text) in texts {
        stream.deliver(name, text);
    }
    stream.deliver("utf-16le", utf16(&format!("\u{feff}{clean}"), u16::to_le_bytes));
    stream.deliver("utf-16be", utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes));
    stream.run().counts("read=32 written=32");
    assert_eq!(stream.columns(), "id long, name string, qty long");
    let rows = stream.sql("select id, name, qty, count(*) from output group by 1, 2, 3 order by 1");
    assert_eq!(rows, json!([[1, "Zoë", 10, 16], [2, "Bob", 20, 16]]));
}

#[test]
fn quotes_are_doubled_and_a_backslash_is_plain_text() {
    let stream = Sandbox::new();
    stream
        .deliver("a.csv", "id,text,end\n1,\"say \"\"hi\"\", ok\",z\n2,\"C:\\dir\\\",z\n3,\"a\r\nb\",z\n4,5\" nail,z\n")
        .run();
    assert_eq!(
        stream.output(),
        json!([[1, "say \"hi\", ok", "z"], [2, "C:\\dir\\", "z"], [3, "a\r\nb", "z"], [4, "5\" nail", "z"]])
    );
}

#[test]
fn each_option_reads_its_dialect() {
    let cases: [(&str, &[u8], Option<&str>); 15] = [
        ("sep: '||'", b"id||text\n1||a|b\n", Some("a|b")),
        ("delimiter: '\\t'", b"id\ttext\n1\ta,b\n", Some("a,b")),
        ("header: false", b"1,a\n", Some("a")),
        ("skip_rows: 2", b"id,text\n0,old\nid,text\n1,a\n", Some("a")),
        ("skip_footer: 1", b"id,text\n1,a\n99,total\n", Some("a")),
        ("quote: \"'\"", b"id,text\n1,'a,\"b'\n", Some("a,\"b")),
        ("quote: ''", b"id,text\n1,\"a\n", Some("\"a")),
        ("escape: '\\'", b"id,text\n1,\"a\\\"b\"\n", Some("a\"b")),
        ("comment: '#'", b"# top\nid,text\n#2,b\n1,a#\n", Some("a#")),
        ("lineSep: '~'", b"id,text~1,a\nb~", Some("a\nb")),
        ("encoding: windows-1252", b"id,text\n1,\x80 caf\xe9\n", Some("€ café")),
        ("null_values: [none, '-']", b"id,text\n1,none\n", None),
        ("keep_empty_strings: false", b"id,text\n1,\"\"\n", None),
        ("keep_empty_strings: true", b"id,text\n1,\n", Some("")),
        ("trim: true", b"id,text\n1,\" a \"\n", Some("a")),
    ];
    for (options, content, text) in cases {
        let stream = Sandbox::new();
        stream.schema("id int, text string").csv(options).deliver("a.csv", content).run().counts("read=1 written=1");
        assert_eq!(stream.output(), json!([[1, text]]), "{options}");
    }
}

#[test]
fn without_multi_line_a_record_ends_with_its_line() {
    let stream = Sandbox::new();
    stream.schema("id int, text string").csv("multi_line: false").deliver("a.csv", "id,text\n1,\"a\nb\"\n2,c\n");
    stream.run().counts("read=3 written=1 quarantined=2");
    assert_eq!(stream.output(), json!([[2, "c"]]));
}

#[test]
fn quoted_line_breaks_survive_where_a_large_file_is_split_between_threads() {
    // The quoted lines look like records, so a cut at the wrong line break would go unnoticed by the field count.
    let note = "x\n0,y\n0,\"\"z\"\"\n".repeat(6);
    let mut text = String::from("id,note\n");
    for id in 1..=25_000 {
        writeln!(text, "{id},\"{note}\"").unwrap();
    }
    text.push_str("too,many,fields\n");
    let stream = Sandbox::new();
    stream.env("ALLUVIUM_THREADS", "4").schema("id int, note string").source("metadata: true").deliver("big.csv", text);
    stream.run().counts("read=25001 written=25000 quarantined=1");
    let query = "select count(distinct id), min(note), max(note), bool_and(_line = 19 * id - 17), \
                 (select max(line) from quarantine) from output group by note";
    let note = note.replace("\"\"", "\"");
    assert_eq!(stream.sql(query), json!([[25_000, note, note, true, 475_002]]));
}

#[test]
fn awkward_column_names_become_distinct_names_that_spark_accepts() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "Order Id,Net (EUR),,id,ID\n1,2,3,4,5\n").run();
    stream.deliver("b.csv", "Order Id,Net (EUR),,id,ID\n6,7,8,9,10\n").run();
    assert_eq!(stream.columns(), "Order_Id long, Net__EUR_ long, _c2 long, id long, ID_4 long");
    assert_eq!(stream.output(), json!([[1, 2, 3, 4, 5], [6, 7, 8, 9, 10]]));
}

#[test]
fn columns_of_a_file_with_no_header_are_numbered() {
    let stream = Sandbox::new();
    stream.csv("header: false").deliver("a.csv", "1,a\n2,b\n").run().counts("read=2 written=2");
    assert_eq!(stream.columns(), "_c0 long, _c1 string");
}

#[test]
fn notes_below_the_data_are_quarantined_and_spoil_no_type() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id,name,qty\n1,a,10\n2,b,20\n3,c,30\n,,\nSource: our own survey,,\n").run();
    assert_eq!(stream.output(), json!([[1, "a", 10], [2, "b", 20], [3, "c", 30]]));
    assert_eq!(stream.sql("select line, record from quarantine"), json!([[6, "Source: our own survey,,"]]));
}

#[test]
fn a_quoted_empty_field_alone_on_its_line_is_a_null_record() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id\n1\n\"\"\n\n2\n").run();
    assert_eq!(stream.ids(), json!([1, 2, null]));
}

#[test]
fn a_title_is_passed_over_whatever_it_holds() {
    let titles = [
        "Stock report,,\n,,\n",
        "Stock report, May 2024\n",
        "Exported:,2024-05-01\nBy:,system\n\n",
        "# made by the stock system, version 2\n",
    ];
    for title in titles {
        let stream = Sandbox::new();
        stream
            .deliver("a.csv", format!("{title}id,name,qty\n1,a,10\n2,b,20\n3,c,30\n"))
            .run()
            .says(&["above the header"]);
        assert_eq!(stream.output(), json!([[1, "a", 10], [2, "b", 20], [3, "c", 30]]), "{title}");
    }
}

#[test]
fn a_header_of_years_or_with_an_unnamed_index_is_a_header() {
    for (text, columns) in [
        ("country,2022,2023\nDE,1.5,2.5\nFR,3.5,4.5\n", "country string, 2022 double, 2023 double"),
        (",name\n0,a\n1,b\n", "_c0 long, name string"),
    ] {
        let stream = Sandbox::new();
        stream.deliver("a.csv", text).run().counts("read=2 written=2");
        assert_eq!(stream.columns(), columns);
    }
}

#[test]
fn values_of_a_single_column_may_hold_commas() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "company\nAcme, Inc.\nBeta\nGamma, Ltd.\n").run();
    assert_eq!(stream.output(), json!([["Acme, Inc."], ["Beta"], ["Gamma, Ltd."]]));
}

#[test]
fn a_row_of_totals_or_a_trailer_is_quarantined() {
    for footer in ["Total,,60", "EOF,,", "* provisional,,"] {
        let stream = Sandbox::new();
        stream.deliver("a.csv", format!("id,name,qty\n1,a,10\n2,b,20\n3,c,30\n{footer}\n"));
        stream.run().counts("read=4 written=3 quarantined=1").says(&["skip_footer"]);
        assert_eq!(stream.columns(), "id long, name string, qty long", "{footer}");
    }
}
