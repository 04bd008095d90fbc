//! Workbooks, written here by hand. The service tests have those that other programs write.

use std::io::{Cursor, Write};

use serde_json::json;
use zip::write::{SimpleFileOptions, ZipWriter};

use crate::process::assert_mentions;
use crate::sandbox::Sandbox;

/// Each sheet is a name and its cells, such as `A1="text" B1=2.5 C1=@45292 D1=#N/A`. `@` marks a date.
fn workbook(sheets: &[(&str, &str)]) -> Vec<u8> {
    let cell = |given: &str| {
        let (place, value) = given.split_once('=').unwrap();
        match value.split_at(1) {
            ("\"", _) => format!(r#"<c r="{place}" t="inlineStr"><is><t>{}</t></is></c>"#, value.trim_matches('"')),
            ("@", serial) => format!(r#"<c r="{place}" s="1"><v>{serial}</v></c>"#),
            ("#", _) => format!(r#"<c r="{place}" t="e"><v>{value}</v></c>"#),
            _ => format!(r#"<c r="{place}"><v>{value}</v></c>"#),
        }
    };
    let (mut listed, mut related, mut parts) = (String::new(), String::new(), Vec::new());
    for (at, (name, cells)) in sheets.iter().enumerate() {
        listed += &format!(r#"<sheet name="{name}" sheetId="{at}" r:id="s{at}"/>"#);
        related += &format!(r#"<Relationship Id="s{at}" Type="{RELATION}/worksheet" Target="worksheets/{at}.xml"/>"#);
        let cells = String::from_iter(cells.split(' ').filter(|given| !given.is_empty()).map(cell));
        parts.push((
            format!("xl/worksheets/{at}.xml"),
            format!("<worksheet><sheetData><row>{cells}</row></sheetData></worksheet>"),
        ));
    }
    let root = format!(r#"<Relationship Id="w" Type="{RELATION}/officeDocument" Target="xl/workbook.xml"/>"#);
    parts.push(("_rels/.rels".into(), format!("<Relationships>{root}</Relationships>")));
    parts.push((
        "xl/workbook.xml".into(),
        format!(r#"<workbook xmlns:r="{RELATION}"><sheets>{listed}</sheets></workbook>"#),
    ));
    parts.push(("xl/_rels/workbook.xml.rels".into(), format!("<Relationships>{related}</Relationships>")));
    parts.push((
        "xl/styles.xml".into(),
        r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/></cellXfs></styleSheet>"#.into(),
    ));
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, xml) in parts {
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

const RELATION: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

#[test]
fn cells_keep_their_types_and_lines_are_the_rows_of_the_sheet() {
    let cells = "A1=\"Report\" B3=\"id\" C3=\"code\" D3=\"at\" E3=\"v\" F3=\"note\" \
                 B4=1 C4=\"501\" D4=@45292 E4=0.30000000000000004 F4=\"a,\nb\" \
                 B5=2 C5=\"502\" D5=@45292.5 E5=#DIV/0! \
                 B6=#N/A B7=\"Total\" E7=0.3";
    let stream = Sandbox::new();
    stream.set("format", "{excel: {}}").deliver("a.xlsx", workbook(&[("Empty", ""), ("Data", cells)])).run();
    assert_eq!(stream.columns(), "id long, code string, at timestamp, v double, note string");
    let rows = json!([
        [1, "501", "2024-01-01T00:00:00Z", 0.1 + 0.2, "a,\nb"],
        [2, "502", "2024-01-01T12:00:00Z", null, null],
        [null, null, null, null, null]
    ]);
    assert_eq!(stream.output(), rows);
    assert_eq!(stream.column("select line from quarantine"), json!([7]));
}

#[test]
fn several_sheets_need_a_name_and_a_row_of_one_can_be_replayed() {
    let book = workbook(&[("North", "A1=\"id\" A2=1"), ("South", "A1=\"id\" B1=\"v\" A2=2 B2=3 A3=3 B3=\"x\"")]);
    let unnamed = Sandbox::new();
    unnamed.set("format", "{excel: {}}").deliver("a.xlsx", &book).run_exiting(3);
    unnamed.assert_failed("a.xlsx", &["`North`, `South`", "`sheet`"]);

    let stream = Sandbox::new();
    stream.set("format", "{excel: {sheet: south}}").schema("id int, v int").deliver("a.xlsx", &book).run();
    stream.schema("id int, v string").alluvium(&["replay", "stream.yaml"]).exits(0);
    assert_eq!(stream.output(), json!([[2, "3"], [3, "x"]]));
}

#[test]
fn a_workbook_that_is_damaged_or_vast_fails_alone() {
    let sound = workbook(&[("S", "A1=\"id\" A2=1")]);
    let vast = String::from_iter((1..70_000).map(|row| format!("A{row}=1 "))) + "XFD70000=1";
    let stream = Sandbox::new();
    stream.set("format", "{excel: {}}").deliver("cut.xlsx", &sound[..sound.len() / 2]).deliver("text.xls", "id\n5\n");
    stream.deliver("vast.xlsx", workbook(&[("S", &vast)])).deliver("sound.xlsx", &sound).run_exiting(3);
    let causes = stream.column("select error from files order by path");
    for (at, words) in [(0, "cut short"), (2, "not a workbook"), (3, "1 GiB")] {
        assert_mentions(causes[at].as_str().unwrap(), &[words]);
    }
    assert_eq!(stream.ids(), json!([1]));
}
