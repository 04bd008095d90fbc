//! Kafka to Delta.

use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::process::Process;

fn await_log(process: &mut Process, words: &str) {
    process.until(|process| process.log().contains(words).then_some(()));
}

#[test]
fn each_message_loads_once_with_its_metadata() {
    let broker = Broker::new(2);
    broker.send_record(BaseRecord::to("in").partition(1).key("k").payload(r#"{"id":1}"#).timestamp(1_700_000_000_123));
    let stream = broker.stream("metadata: true");
    stream.run().counts("read=1 written=1");
    stream.run().read_nothing();
    assert_eq!(stream.output(), json!([[1, "in", 1, 0, "2023-11-14T22:13:20.123Z", 0, "k", null]]));

    broker.send_ids(0, [2]);
    broker.send_ids(1, [3]);
    stream.run().counts("read=2 written=2");
    assert_eq!(
        stream.sql("select id, _partition, _offset from output order by 1"),
        json!([[1, 1, 0], [2, 0, 0], [3, 1, 1]])
    );
}

#[test]
fn latest_is_pinned_at_the_first_start() {
    let broker = Broker::new(2);
    broker.send_ids(0, [1, 2]);
    let stream = broker.stream("");
    stream.set("source", &broker.source("")).run().read_nothing();
    broker.send_ids(0, [3]);
    broker.send_ids(1, [4]);
    stream.run().counts("read=2 written=2");
    assert_eq!(stream.ids(), json!([3, 4]));
}

#[test]
fn starting_offsets_may_name_each_partition() {
    let broker = Broker::new(3);
    (0..3).for_each(|partition| broker.send_ids(partition, (0..3).map(|id| id + 10 * partition as u64)));
    for offsets in ["{in: {0: 2, 1: -1}}", r#"'{"in":{"0":2,"1":-1,"2":-2}}'"#] {
        let stream = broker.stream("");
        stream.set("source", &broker.source(&format!("startingOffsets: {offsets}"))).run();
        assert_eq!(stream.ids(), json!([2, 20, 21, 22]));
    }
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs the crash points of a debug build")]
fn a_limit_is_shared_between_partitions_by_their_backlog() {
    let broker = Broker::new(2);
    broker.send_ids(0, 0..30);
    broker.send_ids(1, 30..40);
    let stream = broker.stream("max_offsets_per_trigger: 20");
    stream.crash_at("published:0");
    assert_eq!(stream.ids(), (0..15).chain(30..35).collect::<Value>());
    assert_eq!(stream.run().counts("read=20 written=20").totals()["batches"], 1);
    assert_eq!(stream.ids(), (0..40).collect::<Value>());
}

#[test]
fn a_bad_message_is_quarantined_with_its_topic_partition_and_offset() {
    let broker = Broker::new(2);
    let deep = format!("{{\"x\":{}{}}}", "[".repeat(5000), "]".repeat(5000));
    broker.send(1, [&b"{\"id\":1}"[..], b"hello", b"{\"id\":\"x\"}", deep.as_bytes(), b"\xff\x00", b"", b"{\"id\":2}"]);
    let stream = broker.stream("");
    stream.schema("id int").run().counts("read=7 written=2 quarantined=5").says(&["in/1, offset 1"]);
    let rows = stream.sql("select source, line, left(record, 10), left(detail, 21) from quarantine order by line");
    let expected = json!([
        ["in/1", 1, "hello", "it is not JSON: expec"],
        ["in/1", 2, "{\"id\":\"x\"}", "column `id`: `x` does"],
        ["in/1", 3, "{\"x\":[[[[[", "it is nested too deep"],
        ["in/1", 4, "\\xff\0", "it is not UTF-8 text;"],
        ["in/1", 5, "", "it is not JSON: EOF w"],
    ]);
    assert_eq!(rows, expected);
}

#[test]
fn bad_messages_before_any_column_is_known_are_quarantined_too() {
    let broker = Broker::new(1);
    broker.send(0, ["hello", "{}"]);
    let stream = broker.stream("");
    stream.steps(&["filter: id > 0"]).run().counts("read=2 quarantined=2");
    broker.send_ids(0, [1]);
    stream.run().counts("read=1 written=1");
    assert_eq!(stream.sql("select count(*) from quarantine"), json!([[2]]));
}

#[test]
fn a_tombstone_is_filtered_or_kept_to_delete_its_key() {
    let broker = Broker::new(1);
    for (key, value) in [("a", Some(r#"{"id":1}"#)), ("b", Some(r#"{"id":2}"#)), ("a", None)] {
        broker.send_record(BaseRecord { payload: value, ..BaseRecord::to("in").key(key) });
    }
    broker.stream("").run().counts("read=3 written=2 filtered=1");

    let stream = broker.stream("metadata: true, tombstones: keep");
    stream.mode("update").steps(&["dedup: {keys: [_key], keep: latest, by: _offset, delete_when: id is null}"]).run();
    assert_eq!(stream.ids(), json!([2]));
}

#[test]
fn csv_and_text_are_read_from_messages() {
    let broker = Broker::new(1);
    broker.send(0, ["1,\"a,b\",2024-05-01\n", "2,c", "3,d,03/04/2024", "4,e,\n5,f,", "6,,"]);
    let stream = broker.stream("");
    stream.csv("").run_exiting(2).says(&["needs a `schema`"]);
    stream.schema("id int, name string, day date").run().counts("read=5 written=2 quarantined=3");
    assert_eq!(stream.output(), json!([[1, "a,b", "2024-05-01"], [6, null, null]]));
    assert_eq!(stream.column("select line from quarantine order by 1"), json!([1, 2, 3]));

    let stream = broker.stream("");
    stream.set("format", "{text: {}}").run().counts("read=5 written=5");
    assert_eq!(stream.column("select value from output order by 1 limit 1 offset 1"), json!(["2,c"]));
}

#[test]
fn offsets_lost_to_retention_stop_the_stream_unless_that_is_accepted() {
    let broker = Broker::new(1);
    broker.send_ids(0, [0]);
    let stream = broker.stream("");
    stream.schema("id int").run();
    // The mock keeps 5 MiB of a partition.
    (1..=10).for_each(|id| broker.send(0, [format!("{{\"id\":{id}{}}}", " ".repeat(900_000))]));
    stream.run_exiting(1).says(&["offsets 1 to", "in/0", "fail_on_data_loss"]);
    stream.set("source", &broker.source("fail_on_data_loss: false")).run().says(&["deleted before they were read"]);
    assert_eq!(stream.sql("select max(id), count(*) < 11 from output"), json!([[10, true]]));
}

#[test]
fn moved_offsets_hold_on_other_brokers_and_new_partitions_are_read_from_their_start() {
    let old = Broker::new(1);
    let new = Broker::new(2);
    old.send_ids(0, [1]);
    new.send_ids(0, [1, 2]);
    new.send_ids(1, [3]);
    let stream = old.stream("");
    stream.run();
    stream.set("source", &new.source("")).run_exiting(2).says(&["moved: true"]);
    stream.set("source", &new.source("moved: true")).run();
    assert_eq!(stream.ids(), json!([1, 2, 3]));
    stream.set("name", "renamed").run_exiting(2).says(&["twice"]);
}

#[test]
fn a_broker_that_is_down_is_waited_for_at_the_start_and_later() {
    let broker = Broker::new(1);
    broker.send_ids(0, [1]);
    broker.cluster.broker_down(1).unwrap();
    let stream = broker.stream("");
    let mut running = stream.set("trigger", "asap").start();
    for (outage, id) in [(1, 2), (2, 3)] {
        let seen = if outage == 1 { 0 } else { running.log().matches("trying again").count() };
        broker.cluster.broker_down(1).unwrap();
        running.until(|process| (process.log().matches("trying again").count() > seen).then_some(()));
        broker.cluster.broker_up(1).unwrap();
        broker.send_ids(0, [id]);
        stream.await_rows(&mut running, id);
    }
    running.signal(libc::SIGTERM).exits(0).says(&["cannot reach Kafka", &broker.address]);
    assert_eq!(stream.ids(), json!([1, 2, 3]));
}

#[test]
fn a_running_stream_gains_the_columns_that_messages_bring() {
    for trigger in ["asap", "{interval: 200ms}", "{continuous: 200ms}"] {
        let broker = Broker::new(1);
        let stream = broker.stream("");
        let mut running = stream.set("trigger", trigger).start();
        broker.send(0, [r#"{"id":1,"at":{"x":1}}"#]);
        stream.await_rows(&mut running, 1);
        broker.send(0, [r#"{"id":2,"at":{"y":"b"},"new":true}"#]);
        stream.await_rows(&mut running, 2);
        assert_eq!(
            stream.output(),
            json!([[1, {"x": 1, "y": null}, null], [2, {"x": null, "y": "b"}, true]]),
            "{trigger}"
        );
    }
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs the crash points of a debug build")]
fn kills_at_each_step_and_at_any_time_leave_table_and_quarantine_exact() {
    let broker = Broker::new(3);
    let message = |id: u64| if id % 50 == 7 { format!("bad {id}") } else { format!("{{\"id\":{}}}", id / 2) };
    (0..3).for_each(|partition| broker.send(partition, (0..3000).filter(|id| id % 3 == partition as u64).map(message)));
    let stream = broker.stream("max_offsets_per_trigger: 60");
    stream.steps(&["dedup: {keys: [id]}"]);
    for step in ["processed:0", "committed:1", "published_first:3", "published:5", "processed:7"] {
        stream.crash_at(step);
    }
    let mut random = fastrand::Rng::with_seed(7);
    stream.set("trigger", "asap");
    for _ in 0..8 {
        let mut running = stream.start();
        await_log(&mut running, "rows read");
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..40)));
        running.signal(libc::SIGKILL).was_killed();
    }
    stream.set("trigger", "available_now").run();
    assert_eq!(stream.ids(), (0..1500).collect::<Value>());
    assert_eq!(stream.sql("select count(*), count(distinct record) from quarantine"), json!([[60, 60]]));
    assert_eq!(stream.sql("select sum(rows_read), sum(rows_duplicate) from batches"), json!([[3000, 1440]]));
}

#[test]
fn check_shows_the_newest_messages_and_writes_nothing() {
    let broker = Broker::new(1);
    broker.send(0, [r#"{"id":1}"#, "bad"]);
    let stream = broker.stream("");
    stream
        .set("source", &broker.source(""))
        .alluvium(&["check", "stream.yaml"])
        .exits(0)
        .prints(&["id long", "2 rows read, 1 written"]);
    assert_eq!(stream.files_in("table"), Vec::<String>::new());
}

#[test]
fn a_wrong_option_is_refused_without_showing_its_value() {
    let broker = Broker::new(1);
    for (options, words) in [
        ("{sasl.pasword: hunter22}", "sasl.pasword"),
        ("{auto.offset.reset: latest}", "sets `auto.offset.reset` itself"),
    ] {
        let refused =
            broker.stream(&format!("options: {options}")).run_exiting(2).says(&["source.kafka.options", words]);
        assert!(!refused.stderr.contains("hunter22"));
    }
}

#[test]
fn a_message_that_is_quarantined_or_would_break_the_stream_brings_no_columns() {
    let broker = Broker::new(1);
    let stream = broker.stream("metadata: true");
    broker.send_ids(0, [1]);
    stream.run();
    let flood: Vec<String> = (0..300).map(|key| format!("\"k{key}\":1")).collect();
    broker.send(
        0,
        [
            r#"{"amount":true,"id":"x"}"#,
            r#"{"id":9,"_key":"x"}"#,
            &format!("{{{}}}", flood.join(",")),
            r#"{"id":2,"n":1}"#,
        ],
    );
    stream.run().counts("read=4 written=1 quarantined=3");
    broker.send(0, [r#"{"id":3,"amount":5}"#]);
    stream.run();
    assert_eq!(
        stream.sql("select id, n, amount from output order by 1"),
        json!([[1, null, null], [2, 1, null], [3, null, 5]])
    );
}

#[test]
fn the_error_rate_is_that_of_a_whole_batch() {
    let broker = Broker::new(2);
    let stream = broker.stream("");
    stream.steps(&["check: {max_error_rate: 0.2, rules: [{rule: positive_number, columns: [id]}]}"]);
    broker.send_ids(0, 1..=100);
    broker.send_ids(1, [0]);
    stream.run().counts("read=101 written=100 quarantined=1");
    broker.send_ids(1, [0; 100]);
    stream.run_exiting(1).says(&["100 of 100", "max_error_rate"]);
}
