//! `ingest`, `run` and `sql`: what they load, print and exit with.

use serde_json::json;

use crate::process::Process;
use crate::sandbox::Sandbox;

#[test]
fn ingest_loads_a_folder_and_then_only_what_is_new() {
    let stream = Sandbox::new();
    let ingest = || stream.alluvium(&["ingest", "in", "table", "--json"]).exits(0);
    stream.deliver("a.csv", "id,name\n1,Ann\n2,Bob\n").deliver("b.csv", "id,name\n3,Cy\n");
    assert_eq!(
        ingest().totals(),
        json!({
            "batches": 1, "files": 2, "files_failed": 0, "rows_read": 3, "rows_written": 3, "rows_duplicate": 0,
            "rows_filtered": 0, "rows_quarantined": 0, "rows_aggregated": 0, "rows_emitted": 0,
            "rows_inserted": 0, "rows_updated": 0, "rows_deleted": 0, "checks": {}
        })
    );

    let before = stream.files_in("table");
    assert_eq!(ingest().read_nothing().totals()["batches"], 0);
    assert_eq!(stream.files_in("table"), before);

    stream.deliver("c.csv", "id,name\n4,Di\n");
    ingest().counts("read=1 written=1");
    let rows = stream.sql_on("table", "select * from output order by id");
    assert_eq!(rows, json!([[1, "Ann"], [2, "Bob"], [3, "Cy"], [4, "Di"]]));
}

#[test]
fn ingest_takes_one_file_as_its_source() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id\n1\n").deliver("b.csv", "id\n2\n");
    stream.alluvium(&["ingest", "in/b.csv", "table"]).exits(0);
    assert_eq!(stream.sql_on("table", "select id from output"), json!([[2]]));
}

#[test]
fn ingest_flags_stand_for_a_definition() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "1:x\n1:y\n2:y\n");
    let mut arguments = vec!["ingest", "in", "table", "--schema", "id int, kind string"];
    arguments
        .extend("--json --partition-by kind --dedup id --name mine --option sep=: --option header=false".split(' '));
    stream.alluvium(&arguments).exits(0).counts("read=3 written=2 duplicate=1");
    assert_eq!(stream.sql_on("table", "select id, kind from output order by id"), json!([[1, "x"], [2, "y"]]));
    for folder in ["table/kind=x", "table/kind=y", "table/_alluvium/mine"] {
        assert!(stream.path(folder).is_dir(), "{folder}");
    }
}

#[test]
fn ingest_with_watch_loads_files_as_they_arrive() {
    let stream = Sandbox::new();
    let mut watcher = Process::start(&mut stream.command(&["ingest", "in", "table", "--watch", "--json"]));
    stream.deliver("a.csv", "id\n1\n").await_rows(&mut watcher, 1);
    stream.deliver("new folder/b.csv", "id\n2\n").await_rows(&mut watcher, 2);
    watcher.signal(libc::SIGINT).exits(0).counts("read=2 written=2");
    assert_eq!(stream.sql_on("table", "select id from output order by id"), json!([[1], [2]]));
}

#[test]
fn an_empty_folder_is_no_error() {
    Sandbox::new().run().read_nothing();
}

#[test]
fn paths_start_at_the_definitions_folder_and_variables_are_expanded() {
    let stream = Sandbox::new();
    let definition = "name: s\nsource: {files: {path: '${FROM}'}}\nsinks: [{delta: {path: out}}]\n";
    stream.write("jobs/job.yaml", definition).deliver("a.csv", "id\n1\n");
    let run = || stream.alluvium(&["run", "jobs/job.yaml", "--trigger", "once"]);
    run().exits(2).says(&["FROM", "not set"]);
    stream.env("FROM", "../in");
    run().exits(0);
    assert_eq!(stream.sql_on("jobs/out", "select id from output"), json!([[1]]));
}

#[test]
fn a_name_never_becomes_a_path() {
    let stream = Sandbox::new();
    stream.set("name", "../../up and/out").deliver("a.csv", "id\n1\n").run();
    stream.run().read_nothing();
    let checkpoints = std::fs::read_dir(stream.path("table/_alluvium")).unwrap();
    assert_eq!(checkpoints.count(), 1);
    assert!(!stream.path("up and").exists());
}

#[test]
fn sql_prints_a_table_csv_or_json_lines() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id,name\n1,\"Ann, Jr\"\n2,\n").run();
    let print = |format| stream.alluvium(&["sql", "table", "select * from output order by id", "--format", format]);
    assert_eq!(print("csv").stdout, "id,name\n1,\"Ann, Jr\"\n2,\n");
    assert_eq!(print("json").stdout, "{\"id\":1,\"name\":\"Ann, Jr\"}\n{\"id\":2,\"name\":null}\n");
    assert_eq!(print("table").cells()[..2], [["id", "name"], ["1", "Ann, Jr"]]);
}

#[test]
fn sql_shows_the_files_batches_and_quarantine_behind_a_table() {
    let stream = Sandbox::new();
    stream.schema("id int").batch_per_file().deliver("a.csv", "id\n1\nx\n").deliver("b.csv", "id\n2\n").run();
    let query = "select path, size, to_unixtime(modified), status, error, batch, rows_read, rows_written from files";
    assert_eq!(
        stream.sql_on("table", &format!("{query} order by path")),
        json!([
            ["a.csv", 7, 1_700_000_001, "loaded", null, 0, 2, 1],
            ["b.csv", 5, 1_700_000_002, "loaded", null, 1, 1, 1]
        ])
    );
    let batches = stream.sql_on("table", "select batch, rows_read, rows_quarantined from batches order by batch");
    assert_eq!(batches, json!([[0, 2, 1], [1, 1, 0]]));
    assert_eq!(stream.sql_on("table", "select record from quarantine"), json!([["x"]]));
}

#[test]
fn a_wrong_query_exits_2_and_names_the_fault() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "amount\n1\n").run();
    for (query, word) in
        [("select amuont from output", "amount"), ("select * from outptu", "outptu"), ("selec", "selec")]
    {
        stream.alluvium(&["sql", "table", query]).exits(2).says(&[word]);
    }
}

#[test]
fn wrong_usage_exits_2() {
    let stream = Sandbox::new();
    let cases: [(&[&str], &str); 6] = [
        (&["ingest", "in"], "TABLE"),
        (&["ingest", "in", "table", "--option", "haeder=true"], "did you mean `header`"),
        (&["ingest", "in", "table", "--option", "header"], "KEY=VALUE"),
        (&["ingest", "in", "table", "--schema", "id intt"], "intt"),
        (&["run", "stream.yaml", "--trigger", "onec"], "did you mean `once`"),
        (&["run", "absent.yaml"], "absent.yaml"),
    ];
    for (arguments, words) in cases {
        assert_eq!(stream.alluvium(arguments).exits(2).says(&[words]).stdout, "");
    }
    assert!(!stream.path("table").exists());
}

#[test]
fn a_wrong_definition_exits_2_and_writes_nothing() {
    let cases: [(&str, &str, &[&str]); 8] = [
        ("shcema", "id int", &["unknown key `shcema` on line 3", "did you mean `schema`"]),
        ("source", "{files: {path: in, max_files_per_trigger: 0}}", &["source.files.max_files_per_trigger"]),
        ("format", "{csv: {encoding: klingon}}", &["format.csv.encoding", "klingon"]),
        ("trigger", "{interval: soon}", &["trigger", "soon"]),
        ("sinks", "[]", &["sinks"]),
        ("sinks", "[{delta: {path: table, partition_by: [knid]}}]", &["partition_by", "did you mean `kind`"]),
        ("steps", "[{filter: id > 0", &["line"]),
        ("version", "2", &["version"]),
    ];
    for (key, yaml, words) in cases {
        let stream = Sandbox::new();
        stream.schema("id int, kind string").set(key, yaml);
        stream.deliver("a.csv", "id,kind\n1,x\n").run_exiting(2).says(words);
        assert!(!stream.path("table").exists(), "{key}");
    }
}

#[test]
fn a_missing_folder_or_table_gives_one_message_and_creates_nothing() {
    let stream = Sandbox::new();
    for arguments in [["ingest", "nowhere", "table"], ["sql", "nowhere", "select * from output"]] {
        let failure = stream.alluvium(&arguments).exits(1).says(&["nowhere"]);
        assert_eq!(failure.stderr.lines().count(), 1, "{failure}");
    }
    assert!(!stream.path("nowhere").exists() && !stream.path("table").exists());
}
