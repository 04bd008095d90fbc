//! Files that are half written, grown, rewritten, sent again or cleared away.

use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use serde_json::json;

use crate::sandbox::Sandbox;

fn append(stream: &Sandbox, name: &str, text: &str) {
    File::options().append(true).open(stream.path("in").join(name)).unwrap().write_all(text.as_bytes()).unwrap();
}

#[test]
fn a_file_that_is_still_being_written_is_waited_for() {
    let stream = Sandbox::new();
    stream.set("trigger", "asap").source("poll_interval: 20ms, settle: 1h");
    let mut process = stream.deliver("first.csv", "id,v\n0,0\n").start();
    stream.await_rows(&mut process, 1);

    let mut writer = File::create(stream.path("in/slow.csv")).unwrap();
    writer.write_all(b"id,v\n1,12").unwrap();
    // The writer's pause, in which the stream looks many times.
    std::thread::sleep(Duration::from_secs(1));
    writer.write_all(b"34\n2,5\n").unwrap();
    drop(writer);
    stream.await_rows(&mut process, 3);
    assert_eq!(stream.output(), json!([[0, 0], [1, 1234], [2, 5]]));
}

#[test]
fn a_touched_file_is_not_loaded_again() {
    let stream = Sandbox::new();
    stream.deliver("a.csv", "id\n1\n").run();
    stream.deliver("a.csv", "id\n1\n").run().read_nothing();
    assert_eq!(stream.sql("select status, rows_written from files"), json!([["loaded", 1]]));
}

#[test]
fn a_grown_file_gives_only_its_new_records() {
    let stream = Sandbox::new();
    stream.source("metadata: true").deliver("a.csv", "id\n1\n").run();
    append(&stream, "a.csv", "2\n");
    stream.run().counts("read=1 written=1");
    stream.deliver("a.csv", "id\n1\n2\n3\n").run().counts("read=1 written=1");
    let rows = stream.sql("select id, _line, rows_written from output, files order by id");
    assert_eq!(rows, json!([[1, 2, 3], [2, 3, 3], [3, 4, 3]]));
}

#[test]
fn a_loaded_record_that_grows_fails_its_file() {
    let stream = Sandbox::new();
    stream.source("settle: 10ms").deliver("torn.csv", "id,v\n1,12").deliver("sound.csv", "id,v\n2,5").run();
    append(&stream, "torn.csv", "34\n");
    append(&stream, "sound.csv", "\n3,6\n");
    stream.run_exiting(3).counts("read=1 written=1");
    stream.assert_failed("torn.csv", &["line 2"]);
}

#[test]
fn a_record_that_was_cut_inside_its_quotes_fails_its_file_when_it_grows() {
    let stream = Sandbox::new();
    stream.source("settle: 10ms").deliver("a.csv", "id,text\n1,whole\n2,\"first line\n").run();
    append(&stream, "a.csv", "9,second line\"\n");
    stream.run_exiting(3).read_nothing();
    stream.assert_failed("a.csv", &["line 3"]);
}

#[test]
fn a_name_that_was_deleted_and_written_anew_loads_its_new_rows() {
    let stream = Sandbox::new();
    stream.deliver_dated("latest.csv", "id\n1\n", 1_700_000_000).run();
    stream.remove("in/latest.csv").run().read_nothing();
    // Neither its size nor its date gives it away.
    stream.deliver_dated("latest.csv", "id\n2\n", 1_700_000_000).run();
    assert_eq!(stream.ids(), json!([1, 2]));
}

#[test]
fn on_change_decides_what_becomes_of_a_rewritten_file() {
    for (policy, ids) in [("reload", json!([1, 2, 3, 9])), ("replace", json!([3, 9])), ("ignore", json!([1, 2, 9]))] {
        let stream = Sandbox::new();
        stream.source(&format!("metadata: true, on_change: {policy}"));
        stream.deliver("a.csv", "id\n1\n2\n").deliver("b.csv", "id\n9\n").run();
        let commits = stream.actions("commitInfo").len();
        let run = stream.deliver("a.csv", "id\n3\n").run();
        assert!(policy != "reload" || run.stderr.contains("on_change"), "{run}");
        assert!(stream.actions("commitInfo").len() <= commits + 1, "{policy}");
        assert_eq!(stream.ids(), ids, "{policy}");
    }
}

#[test]
fn replace_is_refused_where_it_could_not_take_rows_back() {
    let stream = Sandbox::new();
    stream.schema("id int, v int").source("on_change: replace").run_exiting(2).says(&["metadata: true"]);
    stream.source("on_change: replace, metadata: true");

    stream.steps(&["select: [id]"]).run_exiting(2).says(&["_file"]);
}

#[test]
fn bytes_sent_again_under_a_new_name_load_with_a_warning() {
    let stream = Sandbox::new();
    stream.deliver("day.csv", "id\n1\n").run();
    stream.deliver("day_retry.csv", "id\n1\n").run().counts("read=1 written=1").says(&["day.csv", "on_repeat"]);
}

#[test]
fn on_repeat_skip_passes_over_copies_and_lists_them() {
    let stream = Sandbox::new();
    stream.source("on_repeat: skip").deliver("day.csv", "id\n1\n").deliver("day_copy.csv", "id\n1\n").run();
    stream.deliver("day_retry.csv", "id\n1\n").deliver("next.csv", "id\n2\n").run().counts("read=1 written=1");
    assert_eq!(
        stream.sql("select path, status from files order by path"),
        json!([
            ["day.csv", "loaded"],
            ["day_copy.csv", "skipped"],
            ["day_retry.csv", "skipped"],
            ["next.csv", "loaded"]
        ])
    );
    assert_eq!(stream.ids(), json!([1, 2]));
}

#[test]
fn the_newest_snapshot_replaces_the_table() {
    let stream = Sandbox::new();
    stream.source("snapshot: true").deliver("mon.csv", "id\n1\n").deliver("tue.csv", "id\n2\n3\n").run();
    assert_eq!(stream.ids(), json!([2, 3]));
    stream.deliver("wed.csv", "id\n4\n").run();
    assert_eq!(stream.ids(), json!([4]));
    // A snapshot that has grown is still the whole data set.
    stream.deliver("wed.csv", "id\n4\n5\n").run();
    assert_eq!(stream.ids(), json!([4, 5]));
}

#[test]
fn an_empty_failed_or_older_snapshot_replaces_nothing() {
    let stream = Sandbox::new();
    stream.source("snapshot: true").deliver("good.csv", "id\n1\n").run();
    stream.deliver_dated("older.csv", "id\n2\n", 900_000_000).run();
    stream.deliver("empty.csv", "").run();
    stream.deliver("header.csv", "id\n").run();
    stream.deliver("broken.csv", b"id\n3\n\xff\n").run_exiting(3);
    assert_eq!(stream.ids(), json!([1]));
}

#[test]
fn clean_source_clears_loaded_files_away_and_leaves_failed_ones() {
    for (options, archived) in [("delete", &[][..]), ("archive, archive_path: done", &["sub/a.csv"])] {
        let stream = Sandbox::new();
        stream.source(&format!("clean_source: {options}"));
        stream
            .deliver("sub/a.csv", "id\n1\n")
            .deliver("bad.csv", b"id\n\xff\n")
            .run_exiting(3)
            .counts("read=1 written=1");
        assert_eq!(stream.files_in("in"), ["bad.csv"]);
        assert_eq!(stream.files_in("done"), archived);
    }
}

#[test]
fn archiving_never_overwrites_an_earlier_file_of_the_same_name() {
    let stream = Sandbox::new();
    stream.source("clean_source: archive, archive_path: done").deliver("a.csv", "id\n1\n").run();
    stream.deliver("a.csv", "id\n2\n").run().counts("read=1 written=1");
    let read = |name: &String| fs::read_to_string(stream.path("done").join(name)).unwrap();
    let mut archived: Vec<String> = stream.files_in("done").iter().map(read).collect();
    archived.sort();
    assert_eq!(archived, ["id\n1\n", "id\n2\n"]);
}

#[test]
fn a_file_that_cannot_be_cleared_away_is_reported_and_not_loaded_twice() {
    // Permissions would not stop root, but a file where a folder is needed stops anyone.
    let stream = Sandbox::new();
    stream.source("clean_source: archive, archive_path: done").write("done/sub", "in the way");
    stream.deliver("sub/a.csv", "id\n1\n").run().counts("read=1 written=1").says(&["sub/a.csv", "cannot"]);
    stream.run().read_nothing();
    assert_eq!(stream.files_in("in"), ["sub/a.csv"]);
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs the crash points of a debug build")]
fn clean_source_never_deletes_bytes_that_were_not_read() {
    let stream = Sandbox::new();
    stream.source("clean_source: delete").deliver("a.csv", "id\n1\n").deliver("b.csv", "id\n3\n").crash_at("committed");
    append(&stream, "a.csv", "2\n");
    stream.run();
    assert_eq!(stream.ids(), json!([1, 2, 3]));
    assert_eq!(stream.files_in("in"), [""; 0]);
}
