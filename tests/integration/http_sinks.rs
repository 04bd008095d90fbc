//! HTTP as a sink.

use std::time::Duration;

use serde_json::json;

use crate::endpoint::Endpoint;
use crate::sandbox::Sandbox;

fn posting_to(stream: &Sandbox, url: &str) {
    let sink = format!("[{{http: {{url: '{url}?key=hunter22', headers: {{Authorization: Bearer hunter22}}}}}}]");
    stream.set("sinks", &sink).set("checkpoint", "progress");
}

fn stream_to(endpoint: &Endpoint) -> Sandbox {
    let stream = Sandbox::new();
    posting_to(&stream, &endpoint.url);
    stream
}

#[test]
fn a_post_is_repeated_with_its_key_no_sooner_than_the_server_asks() {
    let endpoint = Endpoint::new(|earlier, _| [429, 503].get(earlier).copied().unwrap_or(200));
    let stream = stream_to(&endpoint);
    let run =
        stream.batch_per_file().deliver("a.csv", "id\n1\n2\n").deliver("b.csv", "id\n3\n").run().says(&["429", "503"]);

    let posts = endpoint.posts();
    let keys: Vec<_> = posts.iter().map(|post| &post.headers["idempotency-key"]).collect();
    assert!(keys.len() == 4 && keys[0] == keys[1] && keys[1] == keys[2] && keys[2] != keys[3], "{keys:?}");
    assert!(posts[1].at - posts[0].at >= Duration::from_secs(1));
    assert_eq!(posts[0].body, "{\"id\":1}\n{\"id\":2}\n");
    assert_eq!(posts[0].headers["authorization"], "Bearer hunter22");
    assert_eq!(endpoint.ids(), json!([1, 2, 3]));

    let stored =
        stream.files_in("progress").into_iter().map(|name| std::fs::read(stream.path("progress").join(name)).unwrap());
    assert!(!(run.stderr + &String::from_utf8_lossy(&stored.collect::<Vec<_>>().concat())).contains("hunter22"));
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs the crash points of a debug build")]
fn after_a_kill_the_batch_is_posted_from_the_checkpoint_with_the_same_key() {
    let endpoint = Endpoint::new(|_, _| 200);
    let stream = stream_to(&endpoint);
    stream.deliver("a.csv", "id\n1\n").crash_at("committed").remove("in/a.csv").crash_at("published_first").run();
    stream.run();
    let posts = endpoint.posts();
    assert_eq!(endpoint.ids(), json!([1, 1]));
    assert_eq!(posts[0].headers["idempotency-key"], posts[1].headers["idempotency-key"]);
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "needs the crash points of a debug build")]
fn a_body_that_is_too_large_is_halved_until_one_row_is_left_for_the_quarantine() {
    let endpoint = Endpoint::new(|_, body| if body.len() > 100 { 413 } else { 200 });
    let stream = stream_to(&endpoint);
    stream.deliver("a.csv", format!("id,text\n1,a\n2,b\n3,{}\n4,d\n5,e\n", "x".repeat(200)));
    stream.crash_at("committed:1").run();
    assert_eq!(endpoint.ids(), json!([1, 2, 4, 5]));
    assert_eq!(stream.sql("select source, line, reason from quarantine"), json!([["a.csv", 4, "check"]]));
}

#[test]
fn rows_for_a_wrong_url_wait_until_it_is_mended() {
    let endpoint = Endpoint::new(|_, _| 200);
    let stream = Sandbox::new();
    posting_to(&stream, &format!("{}-typo", endpoint.url));
    assert!(!stream.deliver("a.csv", "id\n1\n").run_exiting(1).says(&["404", "`url`"]).stderr.contains("hunter22"));
    posting_to(&stream, &endpoint.url);
    stream.run().read_nothing();
    assert_eq!(endpoint.ids(), json!([1]));
}

#[test]
fn rows_for_a_sink_that_was_removed_go_to_no_other() {
    let broken = Endpoint::new(|_, _| 403);
    let other = Endpoint::new(|_, _| 200);
    let sink = |endpoint: &Endpoint, id| format!("{{http: {{url: '{}', where: id = {id}}}}}", endpoint.url);
    let stream = stream_to(&broken);
    stream
        .set("sinks", &format!("[{}, {}]", sink(&broken, 1), sink(&other, 2)))
        .deliver("a.csv", "id\n1\n2\n")
        .run_exiting(1);
    stream.set("sinks", &format!("[{}]", sink(&other, 2))).run().says(&["removed"]);
    assert_eq!(other.ids(), json!([2]));
}

#[test]
fn a_row_that_the_server_rejects_stops_the_stream_until_its_status_is_listed() {
    let endpoint = Endpoint::new(|_, body| if body.contains('2') { 422 } else { 200 });
    let stream = stream_to(&endpoint);
    stream.deliver("a.csv", "id\n1\n2\n3\n").run_exiting(1).says(&["422", "quarantine_on"]);
    stream.set("sinks", &format!("[{{http: {{url: '{}', quarantine_on: [422]}}}}]", endpoint.url)).run();
    assert_eq!((endpoint.ids(), stream.column("select line from quarantine")), (json!([1, 3]), json!([3])));
}

#[test]
fn in_update_mode_the_sink_is_told_of_each_row_that_is_gone() {
    let sandbox = Sandbox::new();
    let endpoint = Endpoint::new(|_, _| 200);
    sandbox
        .set("sinks", &format!("[{{http: {{url: '{}', where: seq < 9}}}}]", endpoint.url))
        .set("checkpoint", "progress");
    sandbox
        .mode("update")
        .steps(&["dedup: {keys: id, keep: latest, by: seq, delete_when: op = 'D'}", "select: [id, seq]"]);
    sandbox.deliver("a.csv", "id,seq,op\n1,1,I\n2,1,I\n3,1,I\n").run();
    sandbox.deliver("b.csv", "id,seq,op\n1,2,D\n2,9,U\n3,2,U\n").run();
    sandbox.deliver("c.csv", "id,seq,op\n1,1,U\n2,10,U\n").run();
    let bodies: Vec<String> = endpoint.posts().into_iter().skip(1).map(|post| post.body).collect();
    assert_eq!(
        bodies,
        ["{\"id\":1,\"seq\":1,\"_deleted\":true}\n{\"id\":2,\"seq\":1,\"_deleted\":true}\n{\"id\":3,\"seq\":2}\n"]
    );
}
