//! Kafka as a sink.

use std::collections::BTreeMap;

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::sandbox::Sandbox;

fn from_files(broker: &Broker, options: &str) -> Sandbox {
    let stream = Sandbox::new();
    stream.set("sinks", &format!("[{{delta: {{path: table}}}}, {}]", broker.sink(options)));
    stream
}

fn ids(broker: &Broker) -> Value {
    broker.received().into_iter().map(|mut message| message.value["id"].take()).collect()
}

/// Asserts that each row has one id however often it came, and that no two rows share one.
fn distinct_rows(broker: &Broker) -> Value {
    let mut ids = BTreeMap::new();
    for message in broker.received() {
        assert_eq!(*ids.entry(message.value["id"].as_u64().unwrap()).or_insert(message.id.clone()), message.id);
    }
    assert_eq!(ids.values().collect::<std::collections::BTreeSet<_>>().len(), ids.len());
    ids.into_keys().collect()
}

#[test]
fn rows_go_out_once_as_json_with_their_key() {
    let broker = Broker::new(1);
    let stream = from_files(&broker, "key: name, where: id > 1");
    stream
        .deliver("a.csv", "id,name,score\n1,a,1.5\n2,b,NaN\n3,,2\n")
        .csv("null_values: [x]")
        .run()
        .counts("read=3 written=3");
    stream.run().read_nothing();
    let received: Vec<_> = broker.received().into_iter().map(|message| (message.key, message.value)).collect();
    let expected = [
        (Some("b".to_owned()), json!({"id": 2, "name": "b", "score": "NaN"})),
        (None, json!({"id": 3, "name": null, "score": 2.0})),
    ];
    assert_eq!(received, expected);
}

#[test]
fn rows_keep_their_order_however_many_threads_run() {
    let broker = Broker::new(1);
    let rows: String = (0..20_000).map(|id| format!("{id},{}\n", "x".repeat(300))).collect();
    let stream = from_files(&broker, "");
    stream.env("ALLUVIUM_THREADS", "4").steps(&["select: [id]"]).deliver("a.csv", format!("id,filler\n{rows}")).run();
    assert_eq!(ids(&broker), (0..20_000).collect::<Value>());
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs the crash points of a debug build")]
fn kills_lose_nothing_and_a_repeat_has_the_same_id() {
    for trigger in ["asap", "{continuous: 50ms}"] {
        let broker = Broker::new(2);
        (0..2).for_each(|partition| broker.send_ids(partition, (0..50).map(|id| id * 2 + partition as u64)));
        let stream = broker.stream("max_offsets_per_trigger: 10");
        stream.set("sinks", &format!("[{}]", broker.sink(""))).set("checkpoint", "progress").set("trigger", trigger);
        stream.crash_at("processed:1").crash_at("committed:2");
        stream.crash_at(if trigger == "asap" { "published_first:4" } else { "processed:4" }).crash_at("published:6");
        stream.set("trigger", "available_now").run();
        assert_eq!(distinct_rows(&broker), (0..100).collect::<Value>(), "{trigger}");
        assert!(broker.received().len() > 100, "no kill caused a repeat under {trigger}");
    }
}

#[test]
fn continuous_hands_rows_on_ahead_of_the_commit() {
    let broker = Broker::new(1);
    let stream = broker.stream("");
    stream
        .schema("id int")
        .set("sinks", &format!("[{}, {{console: {{}}}}]", broker.sink("")))
        .set("checkpoint", "progress");
    let mut running = stream.set("trigger", "{continuous: 1h}").start();
    for id in 1..=2 {
        broker.send_ids(0, [id]);
        running.until(|_| (broker.received().len() == id as usize).then_some(()));
    }
    assert!(!running.log().contains("rows read"));
    running.signal(libc::SIGTERM).exits(0).counts("read=2 written=2").prints(&["| 1  |", "| 2  |"]);
}

#[test]
fn a_row_too_large_for_the_producer_is_quarantined_and_no_sink_gets_it() {
    let broker = Broker::new(1);
    let stream = from_files(&broker, "options: {message.max.bytes: 2000}");
    stream
        .deliver("a.csv", format!("id,text\n1,a\n2,{}\n3,c\n", "x".repeat(3000)))
        .run()
        .counts("read=3 written=2 quarantined=1");
    assert_eq!((ids(&broker), stream.ids()), (json!([1, 3]), json!([1, 3])));
    assert_eq!(
        stream.sql("select line, length(record), detail like '%too large%' from quarantine"),
        json!([[3, 3002, true]])
    );
}

#[test]
fn a_row_that_the_broker_refuses_is_quarantined_and_the_stream_goes_on() {
    let broker = Broker::new(1);
    broker.cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE]);
    let stream = from_files(&broker, "");
    stream.batch_per_file().deliver("a.csv", "id\n1\n").deliver("b.csv", "id\n2\n").run().says(&["refuses 1 row"]);
    stream.run();
    assert_eq!(ids(&broker), json!([2]));
    assert_eq!(stream.sql("select source, line, record from quarantine"), json!([["a.csv", 2, "{\"id\":1}"]]));
}

#[test]
fn a_sink_that_is_down_pauses_the_stream() {
    let broker = Broker::new(1);
    broker.cluster.broker_down(1).unwrap();
    let stream = from_files(&broker, "options: {message.timeout.ms: 1000}");
    let mut running =
        stream.set("trigger", "asap").batch_per_file().deliver("a.csv", "id\n1\n").deliver("b.csv", "id\n2\n").start();
    running.until(|process| process.log().contains("trying again").then_some(()));
    assert_eq!(stream.ids(), json!([1]));
    broker.cluster.broker_up(1).unwrap();
    running.until(|process| process.log().contains("batch 1:").then_some(()));
    assert_eq!(distinct_rows(&broker), json!([1, 2]));
}

#[test]
fn a_stream_with_no_table_must_name_its_checkpoint() {
    let broker = Broker::new(1);
    let stream = Sandbox::new();
    stream
        .set("sinks", &format!("[{}]", broker.sink("key: nme")))
        .schema("name string")
        .run_exiting(2)
        .says(&["checkpoint"]);
    stream.set("checkpoint", "progress").run_exiting(2).says(&["sinks[0].kafka.key", "did you mean `name`"]);
}

#[test]
fn a_new_column_does_not_hold_rows_back_under_continuous() {
    let broker = Broker::new(1);
    let stream = broker.stream("");
    let mut running = stream
        .set("sinks", &format!("[{}]", broker.sink("")))
        .set("checkpoint", "progress")
        .set("trigger", "{continuous: 1h}")
        .start();
    for message in [r#"{"id":1}"#, r#"{"id":2,"new":1}"#] {
        broker.send(0, [message]);
        running.until(|_| {
            broker.received().last().filter(|last| serde_json::to_string(&last.value).unwrap() == message).map(drop)
        });
    }
}
