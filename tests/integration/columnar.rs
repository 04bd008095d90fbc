//! Parquet and ORC files. The service tests read those of other writers.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Decimal128Array, Float64Array, Int32Array, RecordBatch, StringArray, UInt64Array,
};
use serde_json::json;

use crate::sandbox::Sandbox;

fn file(format: &str, columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let mut bytes = Vec::new();
    if format == "orc" {
        let mut writer = orc_rust::ArrowWriterBuilder::new(&mut bytes, rows.schema()).try_build().unwrap();
        writer.write(&rows).unwrap();
        writer.close().unwrap();
    } else {
        let mut writer = parquet::arrow::ArrowWriter::try_new(&mut bytes, rows.schema(), None).unwrap();
        writer.write(&rows).unwrap();
        writer.close().unwrap();
    }
    bytes
}

fn ids(ids: impl IntoIterator<Item = i32>) -> (&'static str, ArrayRef) {
    ("id", Arc::new(Int32Array::from_iter_values(ids)))
}

#[test]
fn columns_are_matched_by_name_and_added_as_they_come() {
    for format in ["parquet", "orc"] {
        let stream = Sandbox::new();
        stream.set("format", &format!("{{{format}: {{}}}}")).deliver("n=1/a", file(format, vec![ids(0..20_000)])).run();
        let names = ("Full Name", Arc::new(StringArray::from(vec!["a"])) as ArrayRef);
        stream
            .deliver("n=2/b", file(format, vec![names, ids([-1])]))
            .deliver("c.csv", "id\n1\n")
            .run_exiting(3)
            .counts("read=1 written=1");
        assert_eq!(stream.columns(), "id integer, n long, Full_Name string");
        assert_eq!(
            stream.sql("select n, count(distinct id), max(full_name) from output group by 1 order by 1"),
            json!([[1, 20_000, null], [2, 1, "a"]])
        );
        stream.assert_failed("c.csv", &["cannot be read as", "`glob`"]);
    }
}

#[test]
fn a_value_that_its_column_would_change_is_quarantined() {
    let whole = ("whole", Arc::new(Float64Array::from(vec![1.0, 2.5, 3.0])) as ArrayRef);
    let large = ("large", Arc::new(UInt64Array::from(vec![1, 2, u64::MAX])) as ArrayRef);
    let stream = Sandbox::new();
    stream.set("format", "{parquet: {}}").schema("id long, whole int, large long");
    stream
        .deliver("a.parquet", file("parquet", vec![ids(1..=3), whole, large]))
        .run()
        .counts("read=3 written=1 quarantined=2");
    assert_eq!(stream.output(), json!([[1, 1, 1]]));
    let expected = json!([
        [2, "whole", r#"{"id":2,"whole":2.5,"large":2}"#],
        [3, "large", r#"{"id":3,"whole":3.0,"large":18446744073709551615}"#]
    ]);
    assert_eq!(stream.sql("select line, \"column\", record from quarantine order by 1"), expected);
}

#[test]
fn decimals_of_several_files_widen_and_text_may_come_as_bytes() {
    let decimal = |value, precision, scale| {
        (
            "price",
            Arc::new(Decimal128Array::from(vec![value]).with_precision_and_scale(precision, scale).unwrap())
                as ArrayRef,
        )
    };
    let stream = Sandbox::new();
    stream.set("format", "{parquet: {}}").schema("name string").set("on_new_columns", "add");
    stream.deliver(
        "a",
        file("parquet", vec![decimal(1255, 4, 3), ("name", Arc::new(BinaryArray::from_vec(vec![b"hi"])))]),
    );
    stream.deliver("b", file("parquet", vec![decimal(10050, 5, 2)])).run();
    assert_eq!(stream.columns(), "name string, price decimal(6,3)");
    assert_eq!(stream.output(), json!([["hi", 1.255], [null, 100.5]]));
}

#[test]
fn an_inferred_column_widens_to_the_type_of_a_later_file() {
    use arrow::array::{Float64Array, Int64Array, NullArray, UInt64Array};
    let stream = Sandbox::new();
    stream.set("format", "{parquet: {}}");
    let huge = || ("huge", Arc::new(UInt64Array::from(vec![u64::MAX])) as ArrayRef);
    stream
        .deliver(
            "a",
            file(
                "parquet",
                vec![ids([1]), ("v", Arc::new(Int64Array::from(vec![1]))), ("w", Arc::new(NullArray::new(1))), huge()],
            ),
        )
        .run();
    let later: Vec<(&str, ArrayRef)> = vec![
        ("id", Arc::new(Int64Array::from(vec![5_000_000_000]))),
        ("v", Arc::new(Float64Array::from(vec![1.5]))),
        ("w", Arc::new(Int64Array::from(vec![2]))),
    ];
    stream.deliver("b", file("parquet", later)).run().counts("read=1 written=1");
    assert_eq!(stream.columns(), "id long, v double, w long, huge decimal(20,0)");
    assert_eq!(stream.column("select cast(max(huge) as string) from output"), json!([u64::MAX.to_string()]));
}

#[test]
fn a_uuid_is_text_unless_its_column_is_binary() {
    use parquet::data_type::FixedLenByteArrayType;
    let schema =
        parquet::schema::parser::parse_message_type("message m { required fixed_len_byte_array(16) id (UUID); }");
    let mut writer =
        parquet::file::writer::SerializedFileWriter::new(Vec::new(), schema.unwrap().into(), Default::default())
            .unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<FixedLenByteArrayType>().write_batch(&[vec![0xab; 16].into()], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let bytes = writer.into_inner().unwrap();

    let (inferred, declared) = (Sandbox::new(), Sandbox::new());
    inferred.set("format", "{parquet: {}}").deliver("a", &bytes).run();
    assert_eq!(inferred.ids(), json!(["abababab-abab-abab-abab-abababababab"]));
    declared.set("format", "{parquet: {}}").schema("id binary").deliver("a", &bytes).run();
    assert_eq!(declared.column("select encode(id, 'hex') from output"), json!(["ab".repeat(16)]));
}
