//! Bad requests: each gets its status and a problem document, and changes nothing.

use serde_json::json;

use crate::daemon::{Daemon, definition, definition_with};
use crate::process::assert_mentions;
use crate::sandbox::Sandbox;

#[test]
fn a_wrong_definition_is_refused_with_the_field_at_fault() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let cases = [
        ("format", json!({"csv": {"haeder": true}}), "format.csv.haeder", "did you mean `header`"),
        ("format", json!({"csv": {"header": "perhaps"}}), "format.csv.header", "bool"),
        ("schema", json!("id intt"), "schema", "intt"),
        ("steps", json!([{"filter": "idd > 0"}]), "steps[0].filter", "did you mean `id`"),
        ("sinks", json!([]), "sinks", "at least one"),
        ("output_mode", json!("complete"), "output_mode", "append"),
        ("storage", json!("absent"), "storage", "absent"),
    ];
    for (key, value, field, words) in cases {
        let problem = daemon.put(&definition_with("s", key, value)).problem(422);
        assert_eq!(problem["field"], field, "{problem}");
        assert_mentions(problem["detail"].as_str().unwrap(), &[words]);
    }
    assert_eq!(
        daemon.send("PUT /v1/streams/s", |request| request.json(&definition("other"))).problem(422)["field"],
        "name"
    );
    assert_eq!(daemon.names(), json!([]));
    assert!(!sandbox.path("tables").exists());
}

#[test]
fn a_body_that_is_broken_deep_or_too_large_is_refused() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let filtering =
        |condition: String| definition_with("s", "steps", json!([{"filter": condition}])).to_string().into();
    let cases: [(Vec<u8>, u16); 8] = [
        ("".into(), 400),
        ("{\"name\": ".into(), 400),
        ("name: s\n  source: [".into(), 400),
        (b"\xff\xfe".into(), 400),
        (format!("{{\"steps\": {}", "[".repeat(100_000)).into(), 400),
        (filtering(format!("{}id > 0{}", "(".repeat(5_000), ")".repeat(5_000))), 422),
        (filtering(format!("id{} > 0", "+1".repeat(8_000))), 422),
        (vec![b' '; (1 << 20) + 1], 413),
    ];
    for (body, status) in cases {
        daemon
            .send("PUT /v1/streams/s", |request| request.header("content-type", "application/json").body(body))
            .problem(status);
    }
    assert_eq!(daemon.names(), json!([]));
}

#[test]
fn an_unknown_stream_route_method_or_parameter_gets_a_problem_document() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    daemon.put(&definition("s")).is(201);
    let cases = [
        ("GET /v1/streams/absent", 404),
        ("DELETE /v1/streams/absent", 404),
        ("POST /v1/streams/absent/start", 404),
        ("POST /v1/streams/absent/stop", 404),
        ("GET /v1/streams/absent/progress", 404),
        ("GET /v1/streams/absent/files", 404),
        ("GET /v1/nothing", 404),
        ("PATCH /v1/streams/s", 405),
        ("GET /v1/streams/%FF", 400),
        ("GET /v1/streams/s/files?status=lost", 400),
        ("GET /v1/streams/s/files?limit=-1", 400),
    ];
    for (line, status) in cases {
        daemon.call(line).problem(status);
    }
    daemon.query("absent", "select 1").problem(404);
    daemon.send("POST /v1/streams/s/query", |request| request.json(&json!({"query": "select 1"}))).problem(422);
}
