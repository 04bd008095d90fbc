//! Streams in the daemon: created, stopped, edited, deleted, and resumed after a restart.

use serde_json::{Value, json};

use crate::daemon::{Daemon, definition, definition_with};
use crate::process::assert_mentions;
use crate::sandbox::Sandbox;

fn ids(sandbox: &Sandbox, name: &str) -> Value {
    sandbox.sql_on(&format!("tables/{name}"), "select array_agg(id order by id) from output")[0][0].clone()
}

#[test]
fn a_stream_is_created_stopped_started_and_deleted() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", "id\n1\n"));
    assert_eq!(daemon.get("/v1/streams"), json!({"streams": []}));
    daemon.put(&definition("s")).is(201);
    daemon.put(&definition("s")).is(200);
    daemon.await_read("s", 1);
    let status = daemon.await_state("s", "running");
    assert_eq!(
        [&status["name"], &status["error"], &status["definition"]["schema"]],
        [&json!("s"), &json!(null), &json!("id int")]
    );

    for _ in 0..2 {
        assert_eq!(daemon.call("POST /v1/streams/s/stop").is(200).json()["state"], "stopped");
    }
    assert_eq!(ids(sandbox.deliver("b.csv", "id\n2\n"), "s"), json!([1]));
    for _ in 0..2 {
        daemon.call("POST /v1/streams/s/start").is(200);
    }
    assert_eq!(daemon.await_read("s", 2)["totals"]["batches"], 2);

    daemon.call("DELETE /v1/streams/s").is(204);
    daemon.call("GET /v1/streams/s").problem(404);
    assert_eq!(ids(&sandbox, "s"), json!([1, 2]));
}

#[test]
fn a_deleted_stream_that_is_created_again_goes_on_where_it_was() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", "id\n1\n"));
    daemon.put(&definition("s")).is(201);
    daemon.await_read("s", 1);
    daemon.call("DELETE /v1/streams/s").is(204);
    sandbox.deliver("b.csv", "id\n2\n");
    daemon.put(&definition_with("s", "trigger", json!("available_now"))).is(201);
    assert_eq!(daemon.await_state("s", "finished")["totals"]["rows_read"], 2);
    assert_eq!(ids(&sandbox, "s"), json!([1, 2]));
}

#[test]
fn a_definition_may_be_yaml_with_any_printable_name_and_need_not_start() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.set("name", "día / 1").deliver("a.csv", "id\n1\n"));
    let yaml = std::fs::read(sandbox.path("stream.yaml")).unwrap();
    let put = "PUT /v1/streams/d%C3%ADa%20%2F%201?start=false";
    let status =
        daemon.send(put, |request| request.header("content-type", "application/yaml").body(yaml)).is(201).json();
    assert_eq!([&status["name"], &status["state"]], ["día / 1", "stopped"]);
    assert!(!sandbox.path("table").exists());
}

#[test]
fn an_edit_applies_to_a_running_stream_and_a_refused_one_leaves_it_running() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", "id\n1\n"));
    daemon.put(&definition("s")).is(201);
    daemon.await_read("s", 1);
    daemon.put(&definition_with("s", "steps", json!([{"filter": "id > 2"}]))).is(200);
    let refusal = daemon.put(&definition_with("s", "schema", json!("id short"))).problem(409);
    assert_mentions(refusal["detail"].as_str().unwrap(), &["rebuild"]);

    sandbox.deliver("b.csv", "id\n2\n3\n");
    assert_eq!(daemon.await_read("s", 3)["definition"]["schema"], "id int");
    daemon.call("POST /v1/streams/s/stop").is(200);
    assert_eq!(ids(&sandbox, "s"), json!([1, 3]));
}

#[test]
fn racing_starts_stops_updates_and_deletes_load_each_record_once() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let edition =
        |limit: u8| definition_with("s", "source", json!({"files": {"path": "in", "max_files_per_trigger": limit}}));
    let race = |seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..15 {
            let reply = match random.u8(..6) {
                0 => daemon.call("POST /v1/streams/s/stop"),
                1 => daemon.call("DELETE /v1/streams/s"),
                2 | 3 => daemon.call("POST /v1/streams/s/start"),
                _ => daemon.put(&edition(random.u8(1..4))),
            };
            assert!(matches!(reply.status, 200 | 201 | 204 | 404), "{}", reply.text());
        }
    };
    std::thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || race(seed));
        }
        for id in 0..20 {
            sandbox.deliver(&format!("{id}.csv"), format!("id\n{id}\n"));
        }
    });
    daemon.put(&definition("s"));
    daemon.await_read("s", 20);
    assert_eq!(daemon.names(), json!(["s"]));
    daemon.signal(libc::SIGTERM).exits(0);
    assert_eq!(ids(&sandbox, "s"), (0..20).collect::<Value>());
}

#[test]
fn after_a_kill_running_streams_resume_and_stopped_ones_stay_stopped() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", "id\n1\n"));
    for name in ["running", "stopped", "deleted"] {
        daemon.put(&definition(name)).is(201);
        daemon.await_read(name, 1);
    }
    daemon.call("POST /v1/streams/stopped/stop").is(200);
    daemon.call("DELETE /v1/streams/deleted").is(204);
    daemon.signal(libc::SIGKILL).was_killed();

    let daemon = Daemon::start(sandbox.deliver("b.csv", "id\n2\n"));
    assert_eq!(daemon.await_read("running", 2)["totals"]["rows_written"], 2);
    assert_eq!(daemon.await_read("stopped", 1)["state"], "stopped");
    assert_eq!(daemon.names(), json!(["running", "stopped"]));
    daemon.signal(libc::SIGTERM).exits(0);
    assert_eq!([ids(&sandbox, "running"), ids(&sandbox, "stopped")], [json!([1, 2]), json!([1])]);
}

#[test]
fn sigterm_in_a_backlog_exits_0_and_the_next_start_finishes_it() {
    let sandbox = Sandbox::new();
    for id in 0..25 {
        sandbox.deliver(&format!("{id}.csv"), format!("id\n{id}\n"));
    }
    let daemon = Daemon::start(&sandbox);
    daemon.put(&definition_with("s", "source", json!({"files": {"path": "in", "max_files_per_trigger": 1}}))).is(201);
    daemon.await_read("s", 1);
    daemon.signal(libc::SIGTERM).exits(0);

    let daemon = Daemon::start(&sandbox);
    daemon.await_read("s", 25);
    daemon.signal(libc::SIGTERM).exits(0);
    assert_eq!(ids(&sandbox, "s"), (0..25).collect::<Value>());
}

#[test]
fn a_failed_stream_says_why_and_troubles_neither_its_neighbour_nor_the_probes() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", "id\nx\n"));
    daemon.put(&definition_with("strict", "format", json!({"csv": {"mode": "fail_fast"}}))).is(201);
    daemon.put(&definition("lenient")).is(201);
    assert_mentions(daemon.await_state("strict", "failed")["error"].as_str().unwrap(), &["a.csv", "line 2"]);
    daemon.await_read("lenient", 1);
    daemon.call("GET /readyz").is(200);
    daemon.call("GET /livez").is(200);

    sandbox.deliver("a.csv", "id\n1\n");
    daemon.call("POST /v1/streams/strict/start").is(200);
    assert_eq!(daemon.await_read("strict", 1)["error"], json!(null));
}

#[test]
fn a_source_that_goes_away_is_retried_until_it_is_back() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", "id\n1\n"));
    daemon.put(&definition_with("s", "source", json!({"files": {"path": "in", "poll_interval": "50ms"}}))).is(201);
    daemon.await_read("s", 1);
    sandbox.remove("in");
    assert!(daemon.await_state("s", "retrying")["error"].is_string());
    sandbox.deliver("b.csv", "id\n2\n");
    daemon.await_read("s", 2);
    assert_eq!(daemon.await_state("s", "running")["error"], json!(null));
}

#[test]
fn a_streams_folder_overrides_definitions_starts_no_stopped_stream_and_deletes_nothing() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", "id\n1\n"));
    for name in ["kept", "stopped"] {
        daemon.send(&format!("PUT /v1/streams/{name}?start=false"), |request| request.json(&definition(name))).is(201);
    }
    daemon.signal(libc::SIGTERM).exits(0);

    let file = |name| {
        format!("name: {name}\nsource: {{files: {{path: ../in}}}}\nschema: id long\nsinks: [{{console: {{}}}}]\n")
    };
    sandbox.write("jobs/new.yaml", file("new")).write("jobs/stopped.yaml", file("stopped"));
    sandbox.write("jobs/broken.yaml", file("broken") + "tirgger: once\n");
    let daemon = Daemon::start_with(&sandbox, &["--streams", "jobs"]);
    daemon.await_read("new", 1);
    assert_mentions(daemon.await_state("broken", "failed")["error"].as_str().unwrap(), &["tirgger"]);
    let stopped = daemon.status("stopped");
    assert_eq!([&stopped["state"], &stopped["definition"]["schema"]], ["stopped", "id long"]);
    assert_eq!(daemon.names(), json!(["broken", "kept", "new", "stopped"]));
}

#[test]
fn progress_has_sparks_field_names() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", "id\n1\n2\n"));
    daemon.put(&definition_with("s", "trigger", json!("once"))).is(201);
    let last = daemon.await_state("s", "finished")["last_progress"].clone();
    assert_eq!(json!([last["name"], last["batchId"], last["numInputRows"]]), json!(["s", 0, 2]));
    assert!(last["durationMs"]["triggerExecution"].is_number() && last["sources"].is_array(), "{last}");
    assert_eq!(daemon.get("/v1/streams/s/progress")["progress"], json!([last]));
}

#[test]
fn files_are_listed_filtered_paged_and_retried() {
    let sandbox = Sandbox::new();
    sandbox.deliver("a.csv", "id\n1\n").deliver("b.csv", b"id\n\xff\n").deliver("c.csv", "id\n3\n");
    let daemon = Daemon::start(&sandbox);
    daemon.put(&definition("s")).is(201);
    daemon.await_read("s", 2);
    let paths = |query: &str| {
        let page = daemon.get(&format!("/v1/streams/s/files?{query}"));
        page["files"].as_array().unwrap().iter().map(|file| file["path"].clone()).collect::<Value>()
    };
    assert_eq!(paths("status=failed"), json!(["b.csv"]));
    assert_eq!(paths("limit=2"), json!(["a.csv", "b.csv"]));
    assert_eq!(paths("limit=2&after=b.csv"), json!(["c.csv"]));

    assert_eq!(daemon.call("POST /v1/streams/s/files/retry").is(200).json(), json!({"paths": ["b.csv"]}));
    assert_eq!(daemon.await_status("s", |status| status["totals"]["files_failed"] == 2)["totals"]["rows_read"], 2);
}

#[test]
fn check_over_http_runs_a_sample_and_creates_nothing() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", "id\n1\n-1\n"));
    let steps = json!([{"check": {"rules": [{"rule": "positive_number", "columns": ["id"]}]}}]);
    let report = daemon.send("POST /v1/check", |request| request.json(&definition_with("s", "steps", steps))).is(200);
    assert_mentions(&report.text(), &["check_positive_number(id)"]);
    assert_eq!(daemon.names(), json!([]));
    assert!(!sandbox.path("tables").exists());
}

#[test]
fn the_openapi_document_describes_every_route() {
    let sandbox = Sandbox::new();
    let document = Daemon::start(&sandbox).get("/openapi.json");
    for route in ["", "/start", "/stop", "/query", "/progress", "/files", "/files/retry"] {
        assert!(document["paths"][format!("/v1/streams/{{name}}{route}")].is_object(), "{route}");
    }
}

#[test]
fn a_variable_overrides_the_settings_file_and_a_wrong_setting_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("alluvium.toml", "log_format = 'text'\n").env("ALLUVIUM_LOG_FORMAT", "json");
    let log = Daemon::start_with(&sandbox, &["--config", "alluvium.toml"]).signal(libc::SIGTERM).exits(0).stderr;
    assert!(log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{log}");

    sandbox.write("alluvium.toml", "log_fromat = 'text'\n");
    sandbox.alluvium(&["serve", "--listen", "127.0.0.1:0", "--config", "alluvium.toml"]).exits(2).says(&["log_fromat"]);
}

#[test]
fn the_catalog_is_readable_only_by_its_owner() {
    use std::os::unix::fs::PermissionsExt;

    let sandbox = Sandbox::new();
    let _daemon = Daemon::start(sandbox.write("data/catalog.db", ""));
    assert_eq!(std::fs::metadata(sandbox.path("data/catalog.db")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_rebuild_that_was_committed_as_the_daemon_died_goes_on_under_its_definition() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", "id\n1\n2\n").env("ALLUVIUM_CRASH_AT", "committed:1"));
    daemon.put(&definition("s")).is(201);
    daemon.await_read("s", 2);
    let edited = definition_with("s", "steps", json!([{"filter": "id > 1"}]));
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    client.post(format!("{}/v1/streams/s/rebuild", daemon.url)).json(&edited).send().unwrap_err();
    drop(daemon);
    // The rebuild's hold would keep the stream waiting until it expires.
    sandbox.remove("tables/s/_alluvium/s/snapshots").deliver("b.csv", "id\n0\n3\n");

    let daemon = Daemon::start(sandbox.env("ALLUVIUM_CRASH_AT", ""));
    assert_eq!(daemon.await_read("s", 4)["definition"]["steps"], edited["steps"]);
    assert_eq!(sandbox.sql_on("tables/s", "select id from output order by id"), json!([[2], [3]]));
}

/// Enough rows that requests arrive while their batch is in flight.
fn many_rows() -> String {
    (0..1_000_000).fold("id\n".to_owned(), |text, id| text + &format!("{id}\n"))
}

#[test]
fn a_stream_cannot_be_deleted_while_it_is_rebuilt() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", many_rows()));
    daemon.put(&definition("s")).is(201);
    daemon.await_read("s", 1);
    let statuses = std::thread::scope(|scope| {
        let requests =
            ["POST /v1/streams/s/rebuild", "DELETE /v1/streams/s", "POST /v1/streams/s/rebuild"].map(|line| {
                let daemon = &daemon;
                let request = scope.spawn(move || daemon.call(line).status);
                std::thread::sleep(std::time::Duration::from_millis(150));
                request
            });
        requests.map(|request| request.join().unwrap())
    });
    assert_eq!(statuses, [200, 409, 200]);
    daemon.call("DELETE /v1/streams/s").is(204);
    daemon.call("POST /v1/streams/s/rebuild").is(404);
}

#[test]
fn a_type_change_during_the_first_batch_is_refused_or_applied() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", many_rows()));
    daemon.put(&definition("s")).is(201);
    daemon.await_state("s", "running");
    let status = daemon.put(&definition_with("s", "schema", json!("id float"))).status;
    sandbox.deliver("b.csv", "id\n-1\n");
    let schema = daemon.await_read("s", 1_000_001)["definition"]["schema"].clone();
    assert!([(200, json!("id float")), (409, json!("id int"))].contains(&(status, schema)));
}

#[test]
fn streams_from_files_start_even_if_the_catalog_is_slow() {
    use sqlx::{Connection, Executor};

    let sandbox = Sandbox::new();
    drop(Daemon::start(&sandbox));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let url = format!("sqlite:{}", sandbox.path("data/catalog.db").display());
    let mut rival = runtime.block_on(sqlx::SqliteConnection::connect(&url)).unwrap();
    runtime.block_on(rival.execute("BEGIN IMMEDIATE")).unwrap();
    sandbox
        .deliver("a.csv", "id\n1\n")
        .write("streams/s.yaml", "{name: s, source: {files: {path: ../in}}, sinks: [{delta: {path: ../table}}]}");

    let daemon = Daemon::start_with(&sandbox, &["--streams", "streams"]);
    crate::process::eventually(|| {
        if daemon.log().contains("the catalog is unavailable") { Ok(()) } else { Err(daemon.log()) }
    });
    runtime.block_on(rival.execute("COMMIT")).unwrap();
    daemon.await_read("s", 1);
}
