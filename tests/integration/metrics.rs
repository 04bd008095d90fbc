//! The Prometheus series of a stream.

use serde_json::json;

use crate::daemon::{Daemon, definition, definition_with};
use crate::process::{assert_mentions, eventually};
use crate::sandbox::Sandbox;

/// The series of stream `s`, like `rows_total{outcome="written"} 2`: without the prefix and the `stream` label.
fn series(daemon: &Daemon) -> Vec<String> {
    let plain = |line: &str| {
        let line = line.trim_start_matches("alluvium_").replace("stream=\"s\"", "");
        line.replace("{,", "{").replace(",}", "}").replace(",,", ",").replace("{}", "")
    };
    daemon.call("GET /metrics").is(200).text().lines().filter(|line| line.contains("stream=\"s\"")).map(plain).collect()
}

#[track_caller]
fn await_series(daemon: &Daemon, expected: &[&str]) {
    eventually(|| {
        let found = series(daemon);
        let missing = expected.iter().find(|line| !found.iter().any(|found| found == *line));
        missing.map_or(Ok(()), |line| Err(format!("no {line} in {found:#?}")))
    });
}

#[test]
fn series_exist_from_a_streams_start_and_go_with_it() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    daemon.put(&definition("s")).is(201);
    await_series(
        &daemon,
        &[
            "rows_read_total 0",
            "rows_total{outcome=\"quarantined\"} 0",
            "bytes_read_total 0",
            "files_total{outcome=\"failed\"} 0",
            "errors_total{kind=\"transient\"} 0",
            "batch_duration_seconds_count 0",
            "ingest_latency_seconds_count 0",
            "stream_state{state=\"running\"} 1",
            "stream_state{state=\"failed\"} 0",
            "failed_files 0",
            "backlog_files 0",
            "backlog_bytes 0",
            "state_keys 0",
            "state_bytes 0",
        ],
    );
    daemon.call("DELETE /v1/streams/s").is(204);
    assert_eq!(series(&daemon), [""; 0]);
}

#[test]
fn counters_and_gauges_tell_what_a_batch_did() {
    let text = "id,at\n1,2024-01-01 00:01:00\n1,2024-01-01\n2,2024-01-01\n0,2024-01-01\n-1,2024-01-01\nx,\n";
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", text));
    let mut stream = definition_with("s", "schema", json!("id int, at timestamp"));
    stream["watermark"] = json!({"column": "at", "delay": "1m"});
    stream["steps"] = json!([
        {"filter": "id <> 0"},
        {"check": {"rules": [{"rule": "positive_number", "columns": ["id"]}]}},
        {"dedup": {"keys": ["id"], "within_watermark": true}}
    ]);
    daemon.put(&stream).is(201);
    await_series(
        &daemon,
        &[
            "rows_read_total 6",
            "rows_total{outcome=\"written\"} 2",
            "rows_total{outcome=\"duplicate\"} 1",
            "rows_total{outcome=\"filtered\"} 1",
            "rows_total{outcome=\"quarantined\"} 2",
            "rows_total{outcome=\"aggregated\"} 0",
            &format!("bytes_read_total {}", text.len()),
            "files_total{outcome=\"loaded\"} 1",
            "check_failures_total{code=\"check_positive_number(id)\",level=\"error\"} 1",
            "batch_duration_seconds_count 1",
            "ingest_latency_seconds_count 1",
            "watermark_timestamp_seconds 1704067200",
            "state_keys 2",
            "backlog_files 0",
        ],
    );
    assert!(
        series(&daemon).iter().any(|line| line.starts_with("last_commit_timestamp_seconds ") && !line.ends_with(" 0"))
    );
}

#[test]
fn the_count_of_failed_files_survives_a_restart_and_falls_when_one_is_mended() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", b"id\n\xff\n"));
    daemon.put(&definition("s")).is(201);
    await_series(&daemon, &["failed_files 1", "files_total{outcome=\"failed\"} 1"]);
    daemon.signal(libc::SIGKILL).was_killed();

    let daemon = Daemon::start(&sandbox);
    await_series(&daemon, &["failed_files 1"]);
    sandbox.deliver("a.csv", "id\n1\n");
    await_series(&daemon, &["failed_files 0", "rows_read_total 1"]);
}

#[test]
fn http_metrics_are_labelled_by_route_and_not_by_what_a_client_typed() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    for line in ["GET /v1/streams/typed", "GET /typed", "typed /livez"] {
        daemon.call(line);
    }
    let text = daemon.call("GET /metrics").is(200).text();
    assert_mentions(&text, &["/v1/streams/{name}", "alluvium_build_info"]);
    assert!(!text.contains("typed"), "{text}");
}

#[test]
fn latency_counts_from_a_files_arrival_not_from_its_date() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    daemon.put(&definition("s")).is(201);
    sandbox.deliver_dated("old.csv", "id\n1\n", 900_000_000);
    await_series(&daemon, &["ingest_latency_seconds_count 1"]);
    let within_an_hour = series(&daemon).into_iter().find(|line| line.contains("latency_seconds_bucket{le=\"3600\"}"));
    assert!(within_an_hour.unwrap().ends_with(" 1"));
}

#[test]
fn lag_is_a_metric_and_a_broker_that_is_down_shows_as_retrying() {
    let sandbox = Sandbox::new();
    let broker = crate::broker::Broker::new(2);
    let daemon = Daemon::start(sandbox.env("ALLUVIUM_ALLOWED_LOCATIONS", &format!(".,kafka://{}", broker.address)));
    let source = serde_json::json!({"kafka": {"bootstrap_servers": broker.address, "topics": "in", "starting_offsets": "earliest"}});
    let mut definition = crate::daemon::definition_with("s", "source", source);
    (definition["format"], definition["trigger"]) =
        (serde_json::json!({"json": {}}), serde_json::json!({"interval": "30d"}));
    broker.send_ids(0, [1]);
    daemon.put(&definition).is(201);
    daemon.await_read("s", 1);

    broker.send_ids(0, [2]);
    broker.send_ids(1, [3, 4]);
    crate::process::eventually(|| {
        let metrics = daemon.call("GET /metrics").text();
        if metrics.contains("alluvium_backlog_records{stream=\"s\"} 3\n") { Ok(()) } else { Err(metrics) }
    });
    broker.cluster.broker_down(1).unwrap();
    assert!(daemon.await_state("s", "retrying")["error"].as_str().unwrap().contains(&broker.address));
    broker.cluster.broker_up(1).unwrap();
    daemon.await_state("s", "running");
}
