//! Who may use the daemon, which locations they may name, and what it keeps to itself.

use std::net::TcpListener;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::broker::Broker;
use crate::daemon::{Daemon, definition, definition_with};
use crate::endpoint::Endpoint;
use crate::process::assert_mentions;
use crate::sandbox::Sandbox;

#[test]
fn with_a_token_set_only_probes_and_metrics_are_open() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::start(sandbox.env("ALLUVIUM_TOKEN", "write-token"));
    for token in [None, Some("write"), Some("write-token2"), Some("")] {
        daemon.token = token;
        assert_mentions(daemon.call("GET /v1/streams").is(401).header("www-authenticate"), &["Bearer"]);
        daemon.put(&definition("s")).problem(401);
        for path in ["/livez", "/readyz", "/metrics"] {
            daemon.call(&format!("GET {path}")).is(200);
        }
    }
    daemon.token = Some("write-token");
    assert_eq!(daemon.names(), json!([]));
}

#[test]
fn the_read_token_may_only_look_and_query() {
    let sandbox = Sandbox::new();
    sandbox.env("ALLUVIUM_TOKEN", "write-token").env("ALLUVIUM_READ_TOKEN", "read-token").deliver("a.csv", "id\n1\n");
    let mut daemon = Daemon::start(&sandbox);
    daemon.token = Some("write-token");
    daemon.put(&definition_with("s", "trigger", json!("once"))).is(201);

    daemon.token = Some("read-token");
    daemon.await_state("s", "finished");
    daemon.query("s", "select id from output").is(200);
    daemon.put(&definition("other")).problem(403);
    daemon.send("POST /v1/check", |request| request.json(&definition("other"))).problem(403);
    for line in [
        "DELETE /v1/streams/s",
        "POST /v1/streams/s/stop",
        "POST /v1/streams/s/start",
        "POST /v1/streams/s/files/retry",
    ] {
        daemon.call(line).problem(403);
    }
    assert_eq!(daemon.names(), json!(["s"]));
}

#[test]
fn without_a_token_the_daemon_listens_on_loopback_only() {
    Sandbox::new().alluvium(&["serve", "--listen", "0.0.0.0:0"]).exits(2).says(&["ALLUVIUM_TOKEN"]);
}

#[test]
fn without_a_token_a_foreign_host_or_origin_is_refused() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let cases = [
        ("host", "localhost:8470", 200),
        ("host", "[::1]:8470", 200),
        ("origin", &daemon.url, 200),
        ("host", "elsewhere.example", 403),
        ("host", "127.0.0.1.elsewhere.example", 403),
        ("origin", "https://elsewhere.example", 403),
        ("origin", "http://localhost.elsewhere.example", 403),
        ("origin", "null", 403),
    ];
    for (header, value, status) in cases {
        assert_eq!(
            daemon.send("GET /v1/streams", |request| request.header(header, value)).status,
            status,
            "{header}: {value}"
        );
    }
}

#[test]
fn every_location_must_be_allowed_once_dots_and_links_are_resolved() {
    let sandbox = Sandbox::new();
    sandbox.write("lake/in/a.csv", "id\n1\n").write("lake-private/a.csv", "id\n2\n");
    symlink(sandbox.path("lake-private"), sandbox.path("lake/link")).unwrap();
    symlink(sandbox.path("lake-private/absent"), sandbox.path("lake/dangling")).unwrap();
    let daemon = Daemon::start(sandbox.env("ALLUVIUM_ALLOWED_LOCATIONS", "unused, lake"));
    let allowed = json!({
        "name": "s",
        "source": {"files": {"path": "lake/in", "clean_source": "archive", "archive_path": "lake/done"}},
        "sinks": [{"delta": {"path": "lake/table"}}],
        "quarantine": "lake/rejects",
        "checkpoint": "lake/in/../state"
    });
    let absolute = sandbox.path("lake-private").display().to_string();
    let outside = ["lake-private", "lake/../lake-private", "lake/new/../../lake-private", "lake/link/new", &absolute];
    for field in ["source.files.path", "source.files.archive_path", "sinks[0].delta.path", "quarantine", "checkpoint"] {
        for location in outside {
            let mut definition = allowed.clone();
            *definition.pointer_mut(&format!("/{}", field.replace("[0]", ".0").replace('.', "/"))).unwrap() =
                json!(location);
            assert_eq!(daemon.put(&definition).problem(403)["field"], field, "{location}");
            daemon.send("POST /v1/check", |request| request.json(&definition)).problem(403);
        }
    }
    let mut unresolvable = allowed.clone();
    unresolvable["checkpoint"] = json!("lake/dangling");
    assert_eq!(daemon.put(&unresolvable).problem(422)["field"], "checkpoint");
    daemon.put(&allowed).is(201);
    assert_eq!(sandbox.files_in("lake-private"), ["a.csv"]);
}

#[test]
fn by_default_only_the_working_directory_is_allowed_also_through_a_link_in_the_source() {
    let sandbox = Sandbox::new();
    let outside = Sandbox::new();
    let daemon = Daemon::start(sandbox.deliver("a.csv", "id\n1\n"));
    outside.deliver("private.csv", "id\n2\n");
    daemon.put(&definition_with("s", "source", json!({"files": {"path": outside.path("in")}}))).problem(403);

    symlink(outside.path("in/private.csv"), sandbox.path("in/file.csv")).unwrap();
    symlink(outside.path("in"), sandbox.path("in/folder")).unwrap();
    daemon.put(&definition_with("s", "trigger", json!("once"))).is(201);
    assert_eq!(daemon.await_state("s", "finished")["totals"]["rows_read"], 1);
}

#[test]
fn no_secret_reaches_a_reply_a_log_or_a_file() {
    // No bucket is named, so nothing connects to this port.
    let endpoint = TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = format!(
        "[storage.lake]\nendpoint = 'http://{}'\naccess_key_id = 'hush-id'\nsecret_access_key = 'hush-key'\n",
        endpoint.local_addr().unwrap()
    );
    let sandbox = Sandbox::new();
    sandbox.write("alluvium.toml", settings).env("ALLUVIUM_TOKEN", "hush-token").env("PASSWORD", "hush-variable");
    let mut daemon = Daemon::start_with(sandbox.deliver("a.csv", "id\n1\n"), &["--config", "alluvium.toml"]);
    daemon.token = Some("hush-token");
    let mut stream = definition_with("s", "steps", json!([{"derive": {"text": "'${PASSWORD}'"}}]));
    (stream["storage"], stream["trigger"]) = (json!("lake"), json!("once"));
    let mut shown = daemon.put(&stream).is(201).text();
    daemon.await_state("s", "finished");
    assert_eq!(daemon.query("s", "select text from output").json()["rows"], json!([{"text": "${PASSWORD}"}]));

    shown.extend(
        ["/v1/streams", "/v1/streams/s/progress", "/metrics"].map(|path| daemon.call(&format!("GET {path}")).text()),
    );
    shown += &daemon.signal(libc::SIGTERM).to_string();
    for file in sandbox.remove("alluvium.toml").files_in("") {
        shown += &String::from_utf8_lossy(&std::fs::read(sandbox.path(&file)).unwrap());
    }
    assert_eq!(shown.lines().find(|line| line.contains("hush-")), None);
}

#[test]
fn a_broken_settings_file_is_not_quoted() {
    let sandbox = Sandbox::new();
    sandbox.write("alluvium.toml", "token = 'hush-token\n");
    let refusal = sandbox.alluvium(&["serve", "--listen", "127.0.0.1:0", "--config", "alluvium.toml"]).exits(2);
    assert!(!refusal.says(&["line 1"]).stderr.contains("hush-"));
}

#[test]
fn brokers_urls_and_the_files_of_kafka_options_must_be_allowed() {
    let sandbox = Sandbox::new();
    let broker = Broker::new(1);
    let endpoint = Endpoint::new(|_, _| 200);
    let allowed = format!(".,{},{}", broker.address, endpoint.url);
    let daemon = Daemon::start(sandbox.env("ALLUVIUM_ALLOWED_LOCATIONS", &allowed));
    let put = |sink| {
        let mut definition = definition_with("s", "sinks", json!([sink]));
        definition["checkpoint"] = json!("progress");
        daemon.put(&definition)
    };
    let kafka =
        |servers: &str, options| json!({"kafka": {"bootstrap_servers": servers, "topic": "out", "options": options}});
    let other = Broker::new(1);
    for (sink, field) in [
        (kafka(&format!("{},{}", broker.address, other.address), json!({})), "kafka.bootstrap_servers"),
        (kafka(&broker.address, json!({"ssl.ca.location": "../ca.pem"})), "kafka.options.ssl.ca.location"),
        (kafka(&broker.address, json!({"plugin.library.paths": "x"})), "kafka.options"),
        (json!({"http": {"url": format!("{}/../other", endpoint.url)}}), "http.url"),
        (json!({"http": {"url": format!("{}2", endpoint.url)}}), "http.url"),
        (json!({"files": {"path": "../out"}}), "files.path"),
    ] {
        assert_eq!(put(sink).problem(403)["field"], format!("sinks[0].{field}"));
    }
    put(json!({"http": {"url": format!("{}?a=1", endpoint.url)}})).is(201);
    put(kafka(&broker.address, json!({}))).is(200);
}

#[test]
fn the_secrets_of_a_definition_are_neither_shown_nor_overwritten_by_their_stand_ins() {
    let sandbox = Sandbox::new();
    let broker = Broker::new(1);
    let endpoint = Endpoint::new(|_, _| 200);
    let daemon =
        Daemon::start(sandbox.env("ALLUVIUM_ALLOWED_LOCATIONS", &format!(".,{},{}", broker.address, endpoint.url)));
    let sinks = json!([
        {"delta": {"path": "table"}},
        {"http": {"url": format!("{}?key=hunter22", endpoint.url), "headers": {"X-Key": "hunter22"}}},
        {"kafka": {"bootstrap_servers": broker.address, "topic": "out", "options": {"sasl.password": "hunter22"}}},
    ]);
    sandbox.deliver("a.csv", "id\n1\n");
    let created = daemon.put(&definition_with("s", "sinks", sinks)).is(201).text();
    let status = daemon.await_read("s", 1);
    let record = std::fs::read_to_string(sandbox.path("table/_alluvium/s/log/00000000000000000000.json")).unwrap();
    assert!(!format!("{created}{status}{record}").contains("hunter22"));
    daemon.put(&status["definition"]).is(200);
    let mut elsewhere = status["definition"].clone();
    elsewhere["name"] = json!("other");
    assert_mentions(&daemon.put(&elsewhere).problem(422).to_string(), &["put the secret back"]);
}
