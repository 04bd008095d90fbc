//! When batches run, and when a stream ends.

use serde_json::json;

use crate::sandbox::Sandbox;

#[test]
fn once_takes_one_batch_where_available_now_keeps_to_the_limits() {
    for (trigger, batches) in [("once", 1), ("available_now", 2), ("availableNow", 2)] {
        let stream = Sandbox::new();
        stream.set("trigger", "asap").batch_per_file().deliver("a.csv", "id\n1\n").deliver("b.csv", "id\n2\n");
        let run = stream.alluvium(&["run", "stream.yaml", "--trigger", trigger, "--json"]).exits(0);
        assert_eq!(run.counts("read=2 written=2").totals()["batches"], batches, "{trigger}");
    }
}

#[test]
fn endless_triggers_follow_the_source_and_commit_no_empty_batch() {
    for trigger in ["asap", "{interval: 50ms}", "{continuous: 50ms}"] {
        let stream = Sandbox::new();
        let mut process = stream.set("trigger", trigger).source("poll_interval: 50ms").start();
        stream.deliver("a.csv", "id\n1\n").await_rows(&mut process, 1);
        stream.deliver("b.csv", "id\n2\n").await_rows(&mut process, 2);
        assert_eq!(stream.ids(), json!([1, 2]), "{trigger}");
        let run = process.signal(libc::SIGTERM).exits(0).counts("read=2 written=2");
        assert_eq!(run.totals()["batches"], 2, "{trigger}");
    }
}

#[test]
fn a_new_file_is_noticed_without_polling() {
    let stream = Sandbox::new();
    let mut process = stream.set("trigger", "asap").source("poll_interval: 1h").deliver("a.csv", "id\n1\n").start();
    stream.await_rows(&mut process, 1);
    stream.write("in/b.csv", "id\n2\n").await_rows(&mut process, 2);
}

#[test]
fn an_interval_holds_new_files_until_its_next_tick() {
    let stream = Sandbox::new();
    stream.set("trigger", "{interval: 100 years}").source("poll_interval: 10ms");
    let mut process = stream.deliver("a.csv", "id\n1\n").start();
    stream.await_rows(&mut process, 1);
    assert_eq!(stream.deliver("b.csv", "id\n2\n").ids(), json!([1]));
    process.signal(libc::SIGTERM).exits(0).counts("read=1 written=1");
}
