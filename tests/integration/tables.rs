//! The Delta and console sinks.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, embedded_json};

#[test]
fn declared_types_reach_the_delta_schema_and_come_back() {
    let stream = Sandbox::new();
    stream.schema(
        "a tinyint, b smallint, c int, d bigint, e float, f double, g decimal(8,2), h boolean, i date, j timestamp",
    );
    stream
        .deliver("a.csv", "a,b,c,d,e,f,g,h,i,j\n1,2,3,4,0.5,1e3,7.25,true,2024-02-29,2024-02-29 23:59:59.123456\n")
        .run();
    assert_eq!(
        stream.columns(),
        "a byte, b short, c integer, d long, e float, f double, g decimal(8,2), h boolean, i date, j timestamp"
    );
    assert_eq!(
        stream.sql("select a, b, c, d, e, f, cast(g as text), h, i, to_char(j, '%F %T%.f') from output"),
        json!([[1, 2, 3, 4, 0.5, 1000.0, "7.25", true, "2024-02-29", "2024-02-29 23:59:59.123456"]])
    );
    // Older readers must be able to open the table.
    assert_eq!(stream.actions("protocol").last().unwrap()["minReaderVersion"], 1);
}

#[test]
fn awkward_partition_values_come_back_and_stay_inside_the_table() {
    let stream = Sandbox::new();
    stream.schema("id int, part string").sink("partition_by: [part]");
    stream.deliver("a.csv", "id,part\n1,a/b\n2,a b\n3,%20\n4,13:00\n5,..\n6,é\n7,\n8,../../out\n9,a=b#c?\n").run();
    assert_eq!(
        stream.column("select part from output order by id"),
        json!(["a/b", "a b", "%20", "13:00", "..", "é", null, "../../out", "a=b#c?"])
    );
    let data: Vec<String> = stream.files_in("").into_iter().filter(|path| !path.starts_with("table/_")).collect();
    let in_partitions = data.iter().filter(|path| path.starts_with("table/part=") && path.split('/').count() == 3);
    assert_eq!((in_partitions.count(), data.len()), (9, 11), "{data:#?}");
}

#[test]
fn typed_columns_partition_a_table() {
    let stream = Sandbox::new();
    stream.schema("id int, day date, at timestamp, ok boolean, n long").sink("partition_by: [day, at, ok, n]");
    stream.deliver("a.csv", "id,day,at,ok,n\n1,2024-01-02,2024-01-02 03:04:05.5,true,-7\n2,,,,\n").run();
    assert_eq!(
        stream.sql("select id, day, to_char(at, '%F %T%.3f'), ok, n from output order by id"),
        json!([[1, "2024-01-02", "2024-01-02 03:04:05.500", true, -7], [2, null, null, null, null]])
    );
}

#[test]
fn every_codec_is_applied_and_reads_back() {
    let text = "compressible ".repeat(1000);
    for codec in ["none", "snappy", "zstd", "gzip", "lz4"] {
        let stream = Sandbox::new();
        stream.sink(&format!("compression: {codec}")).deliver("a.csv", format!("id,text\n1,{text}.\n")).run();
        assert_eq!(stream.sql("select length(text) from output"), json!([[13_001]]), "{codec}");
        assert_eq!(stream.actions("add")[0]["size"].as_u64().unwrap() > 13_000, codec == "none", "{codec}");
    }
}

#[test]
fn a_new_table_gets_zstd_and_one_that_exists_keeps_its_codec() {
    let codecs = |stream: &Sandbox| {
        let codec = |add: &serde_json::Value| {
            let file = std::fs::File::open(stream.path("table").join(add["path"].as_str().unwrap())).unwrap();
            let footer = parquet::file::metadata::ParquetMetaDataReader::new().parse_and_finish(&file).unwrap();
            footer.row_group(0).column(0).compression().to_string()
        };
        Vec::from_iter(stream.actions("add").iter().map(codec))
    };
    let new = Sandbox::new();
    new.deliver("a.csv", "id\n1\n").run();
    assert!(codecs(&new)[0].starts_with("ZSTD"));

    let existing = Sandbox::new();
    existing.sink("compression: snappy").deliver("a.csv", "id\n1\n").run();
    existing.sink("").deliver("b.csv", "id\n2\n").run();
    assert_eq!(codecs(&existing), ["SNAPPY", "SNAPPY"]);
}

#[test]
fn properties_reach_the_table() {
    let stream = Sandbox::new();
    stream.sink("properties: {delta.checkpointInterval: 50, owner: finance}").deliver("a.csv", "id\n1\n").run();
    let properties = &stream.actions("metaData").pop().unwrap()["configuration"];
    assert_eq!([&properties["delta.checkpointInterval"], &properties["owner"]], ["50", "finance"]);
}

#[test]
fn the_log_holds_each_files_statistics() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id,name,day\n5,Bob,2024-03-01\n-2,,2024-01-31\n9,Ann,\n").run();
    let statistics = embedded_json(&stream.actions("add")[0]["stats"]);
    assert_eq!(statistics["numRecords"], 3);
    assert_eq!(statistics["minValues"], json!({"id": -2, "name": "Ann", "day": "2024-01-31"}));
    assert_eq!(statistics["maxValues"], json!({"id": 9, "name": "Bob", "day": "2024-03-01"}));
    assert_eq!(statistics["nullCount"], json!({"id": 0, "name": 1, "day": 1}));
}

#[test]
fn statistics_never_hide_a_row_from_a_reader_that_skips_files() {
    let stream = Sandbox::new();
    let long = "z".repeat(200);
    stream.schema("at timestamp, text string, amount decimal(38,2)");
    stream
        .deliver("a.csv", format!("at,text,amount\n2024-01-01 00:00:00.000999,{long},12345678901234567890.12\n"))
        .run();
    let query = format!(
        "select count(*) from output where at = '2024-01-01T00:00:00.000999Z' and text = '{long}' \
         and amount = cast('12345678901234567890.12' as decimal(38,2))"
    );
    assert_eq!(stream.sql(&query), json!([[1]]));
}

#[test]
fn the_log_is_checkpointed_every_ten_commits_and_the_stream_goes_on_from_there() {
    let stream = Sandbox::new();
    for id in 0..22 {
        stream.deliver(&format!("{id}.csv"), format!("id\n{id}\n"));
    }
    stream.batch_per_file().run();
    let log = stream.files_in("table/_delta_log");
    let checkpoints = log.iter().filter_map(|name| name.strip_suffix(".checkpoint.parquet"));
    assert_eq!(checkpoints.map(|version| version.parse().unwrap()).collect::<Vec<u64>>(), [10, 20]);

    for version in 0..20 {
        stream.remove(&format!("table/_delta_log/{version:020}.json"));
    }
    stream.deliver("22.csv", "id\n22\n").run().counts("read=1 written=1");
    assert_eq!(stream.ids(), (0..23).collect::<Value>());
}

#[test]
fn a_second_stream_adds_to_a_table_that_exists() {
    let stream = Sandbox::new();
    stream.schema("id int, kind string").sink("partition_by: [kind]").deliver("a.csv", "id,kind\n1,x\n").run();
    stream.write("other/a.csv", "kind,id\ny,2\n");
    stream.alluvium(&["ingest", "other", "table", "--name", "second"]).exits(0);
    stream.deliver("b.csv", "id,kind\n3,x\n").run();
    assert_eq!(stream.output(), json!([[1, "x"], [2, "y"], [3, "x"]]));
    assert_eq!(stream.columns(), "id integer, kind string");
    assert!(stream.path("table/kind=y").is_dir());
}

#[test]
fn a_stream_that_does_not_fit_an_existing_table_is_refused() {
    let stream = Sandbox::new();
    stream.schema("id int, kind string").deliver("a.csv", "id,kind\n1,x\n").run();
    stream.write("other/a.csv", "id,kind\n2,y\n");
    for (flag, value, word) in [("--schema", "id date, kind string", "`id`"), ("--partition-by", "kind", "partition")] {
        stream.alluvium(&["ingest", "other", "table", "--name", "second", flag, value]).exits(2).says(&[word]);
    }
    assert_eq!(stream.output(), json!([[1, "x"]]));
}

#[test]
fn each_sink_takes_the_rows_of_its_where() {
    let stream = Sandbox::new();
    stream.set(
        "sinks",
        "[{delta: {path: table, where: id < 2}}, {delta: {path: big, where: id > 2}}, {console: {where: id = 2}}]",
    );
    let run = stream.deliver("a.csv", "id\n1\n2\n3\n").run().counts("read=3 written=3");
    assert_eq!(run.cells(), [["id"], ["2"]]);
    assert_eq!(stream.ids(), json!([1]));
    assert_eq!(stream.sql_on("big", "select id from output"), json!([[3]]));
}

#[test]
fn the_console_shows_the_first_rows_and_keeps_no_checkpoint() {
    let stream = Sandbox::new();
    let long = "abcdefghijklmnopqrstuvwxyz";
    stream.deliver("a.csv", format!("id,text\n1,{long}\n2,b\n3,c\n"));
    let whole = stream.set("sinks", "[{console: {rows: 2, truncate: false}}]").run();
    assert_eq!(whole.cells(), [["id", "text"], ["1", long], ["2", "b"]]);
    let cut = stream.set("sinks", "[{console: {}}]").run().counts("read=3 written=3");
    assert_eq!(cut.cells()[1][1].chars().count(), 20);
    assert_eq!(stream.files_in(""), ["in/a.csv", "stream.yaml"]);
}

#[test]
fn an_append_only_table_is_refused_before_a_stream_that_replaces_rows_commits() {
    let stream = Sandbox::new();
    stream.sink("properties: {delta.appendOnly: true}").mode("update").batch_per_file();
    stream.steps(&["dedup: {keys: [id], keep: latest, by: v}"]).deliver("a.csv", "id,v\n1,1\n");
    stream.deliver("b.csv", "id,v\n1,2\n").run_exiting(2).says(&["delta.appendOnly"]);
    stream.sink("properties: {delta.appendOnly: false}").run();
    assert_eq!(stream.output(), json!([[1, 2]]));
}

#[test]
fn a_partition_value_too_long_for_a_folders_name_comes_back() {
    let stream = Sandbox::new();
    let long = "é".repeat(300);
    stream.sink("partition_by: [part]").deliver("a.csv", format!("id,part\n1,{long}\n")).run();
    assert_eq!(stream.output(), json!([[1, long]]));
}

#[test]
fn a_long_partition_folder_may_start_with_any_letter() {
    let sandbox = Sandbox::new();
    let long = "é".repeat(120);
    sandbox.sink("partition_by: Ärea").deliver("a.csv", format!("id,Ärea\n1,{long}\n")).run();
    assert_eq!(sandbox.output(), json!([[1, long]]));
}

#[test]
fn not_null_binds_only_the_rows_that_its_table_gets() {
    let sandbox = Sandbox::new();
    sandbox.schema("id int, v int").deliver("a.csv", "id,v\n1,1\n").run();
    let first = sandbox.path("table/_delta_log/00000000000000000000.json");
    let required = std::fs::read_to_string(&first)
        .unwrap()
        .replace(r#"\"v\",\"type\":\"integer\",\"nullable\":true"#, r#"\"v\",\"type\":\"integer\",\"nullable\":false"#);
    std::fs::write(first, required).unwrap();
    sandbox.deliver("b.csv", "id,v\n2,\n").run().counts("read=1 quarantined=1");

    sandbox.set("sinks", "[{delta: {path: table, where: v is not null}}, {delta: {path: all}}]");
    sandbox.deliver("c.csv", "id,v\n3,\n").run().counts("read=1 written=1");
    assert_eq!(sandbox.sql_on("all", "select id from output"), json!([[3]]));
}
