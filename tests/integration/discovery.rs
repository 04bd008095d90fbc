//! Which files of a source are loaded, and in which batches.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

/// Each file holds its own name, since equal files would count as repeats.
fn with_files(names: &[&str]) -> Sandbox {
    let stream = Sandbox::new();
    for name in names {
        stream.deliver(name, format!("id\n\"{name}\"\n"));
    }
    stream
}

fn batches(stream: &Sandbox) -> Value {
    stream.column("select array_agg(path order by path) from files group by batch order by batch")
}

#[test]
fn globs_and_recursive_choose_the_files() {
    let cases = [
        ("path: in", json!(["a.csv", "b.txt", "sub/c.csv", "sub/deep/d.csv"])),
        ("path: in, recursive: false", json!(["a.csv", "b.txt"])),
        ("path: in, glob: '*.csv'", json!(["a.csv", "sub/c.csv", "sub/deep/d.csv"])),
        ("path: in, glob: 'sub/*.csv'", json!(["sub/c.csv"])),
        ("path: 'in/*.txt'", json!(["b.txt"])),
        ("path: 'in/s*/**/*.csv'", json!(["sub/c.csv", "sub/deep/d.csv"])),
    ];
    for (source, expected) in cases {
        let stream = with_files(&["a.csv", "b.txt", "sub/c.csv", "sub/deep/d.csv"]);
        stream.set("source", &format!("{{files: {{{source}}}}}")).run();
        assert_eq!(stream.ids(), expected, "{source}");
    }
}

#[test]
fn hidden_half_delivered_and_stray_files_are_passed_over() {
    let hidden = [".a.csv", "_SUCCESS", "_temporary/0/a.csv", ".git/a.csv", "__MACOSX/._a.csv", ".DS_Store"];
    let unfinished = ["a.csv.tmp", "a.csv.part", "a.csv.crdownload", "a.csv._COPYING_"];
    let stray = ["Thumbs.db", "desktop.ini", "~$a.csv", ".~lock.a.csv#"];
    let stream = with_files(&[&hidden[..], &unfinished, &stray, &["a.csv"]].concat());
    stream.run().counts("read=1 written=1");
    assert_eq!(stream.ids(), json!(["a.csv"]));
}

#[test]
fn limits_cut_the_backlog_into_batches_in_order_of_age() {
    let cases = [
        ("max_files_per_trigger: 2", json!([["b", "c"], ["a"]])),
        ("maxFilesPerTrigger: 2, latestFirst: true", json!([["a", "b"], ["c"]])),
        ("max_bytes_per_trigger: 14", json!([["b", "c"], ["a"]])),
        // A file never spans batches, however low the limit.
        ("max_bytes_per_trigger: 1", json!([["c"], ["b"], ["a"]])),
    ];
    for (limits, expected) in cases {
        let stream = with_files(&["c", "b", "a"]);
        stream.source(limits).run();
        assert_eq!(batches(&stream), expected, "{limits}");
    }
}

#[test]
fn files_of_the_same_age_load_in_order_of_path() {
    let stream = Sandbox::new();
    for name in ["b", "c", "a"] {
        stream.deliver_dated(name, format!("id\n{name}\n"), 1_700_000_000);
    }
    stream.batch_per_file().run();
    assert_eq!(batches(&stream), json!([["a"], ["b"], ["c"]]));
}

#[test]
fn a_file_loads_though_it_is_no_newer_than_the_last() {
    let stream = Sandbox::new();
    stream.deliver_dated("m.csv", "id\n1\n", 1_700_000_000).run();
    stream.deliver_dated("a.csv", "id\n2\n", 1_700_000_000).deliver_dated("old.csv", "id\n3\n", 900_000_000).run();
    assert_eq!(stream.ids(), json!([1, 2, 3]));
}

#[test]
fn files_with_awkward_names_load_once() {
    let names = ["100%.csv", "a b.csv", "a#1.csv", "a%20b.csv", "a+b.csv", "a[1]?.csv", "café/été.csv"];
    let stream = with_files(&names);
    stream.run().counts("read=7 written=7");
    stream.run().read_nothing();
    assert_eq!(stream.column("select path from files join output on path = id order by path"), json!(names));
}

#[test]
fn the_streams_own_folders_inside_the_source_are_never_input() {
    let stream = Sandbox::new();
    stream.schema("id int").deliver("a.csv", "id\n1\n");
    stream.source("clean_source: archive, archive_path: in/done").set("sinks", "[{delta: {path: in/table}}]");
    stream.set("checkpoint", "in/state").set("quarantine", "in/rejects");
    stream.deliver("b.csv", "id\n2\nbad\n").run().counts("read=3 written=2 quarantined=1");
    stream.run().read_nothing();
    assert_eq!(stream.column("select path from files order by path"), json!(["a.csv", "b.csv"]));
}

#[test]
fn key_value_folders_become_columns() {
    let stream = Sandbox::new();
    stream.deliver("year=2024/city=New%20York/a.csv", "id\n1\n");
    stream.deliver("year=2025/city=__HIVE_DEFAULT_PARTITION__/b.csv", "id\n2\n").run();
    assert_eq!(stream.columns(), "id long, year long, city string");
    assert_eq!(stream.output(), json!([[1, 2024, "New York"], [2, 2025, null]]));
}

#[test]
fn metadata_gives_each_row_its_file_line_and_time() {
    let stream = Sandbox::new();
    stream.source("metadata: true").deliver("sub/a.csv", "id,note\n1,\"two\nlines\"\n\n2,x\n").run();
    let rows = stream.sql("select id, _file, _line, _ingested_at > '2024-01-01T00:00:00Z' from output order by id");
    assert_eq!(rows, json!([[1, "sub/a.csv", 2, true], [2, "sub/a.csv", 5, true]]));
}
