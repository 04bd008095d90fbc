//! `alluvium streams`, the daemon's client, and shell completions.

use std::net::TcpListener;

use serde_json::json;

use crate::daemon::Daemon;
use crate::sandbox::Sandbox;

#[test]
fn the_client_takes_a_stream_through_its_life() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::start(sandbox.env("ALLUVIUM_TOKEN", "write-token").deliver("a.csv", "id\n1\n"));
    daemon.token = Some("write-token");
    sandbox.env("ALLUVIUM_URL", &daemon.url).env("TABLE", "table");
    // The client resolves the file's relative paths and variables, since the daemon will not.
    sandbox.write(
        "jobs/job.yaml",
        "name: a/b c\nsource: {files: {path: ../in}}\nsinks: [{delta: {path: '../${TABLE}'}}]\n",
    );
    let streams = |arguments: &[&str]| sandbox.alluvium(&[&["streams"], arguments].concat());

    streams(&["apply", "jobs/job.yaml"]).exits(0);
    daemon.await_read("a%2Fb%20c", 1);
    streams(&["stop", "a/b c"]).exits(0);
    streams(&["status", "a/b c"]).exits(0).prints(&["stopped"]);
    streams(&["start", "a/b c"]).exits(0);
    daemon.await_state("a%2Fb%20c", "running");
    streams(&["list"]).exits(0).prints(&["a/b c", "running"]);
    streams(&["delete", "a/b c"]).exits(0);
    assert_eq!(daemon.names(), json!([]));
    assert_eq!(sandbox.sql_on("table", "select id from output"), json!([[1]]));
}

#[test]
fn the_client_passes_on_the_daemons_refusals() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(sandbox.env("ALLUVIUM_TOKEN", "write-token"));
    let streams = |arguments: &[&str]| sandbox.alluvium(&[&["streams"], arguments, &["--url", &daemon.url]].concat());
    streams(&["status", "absent"]).exits(1).says(&["absent"]);
    sandbox.schema("id int").steps(&["filter: idd > 0"]);
    streams(&["apply", "stream.yaml"]).exits(2).says(&["steps[0]", "did you mean `id`"]);
    sandbox.env("ALLUVIUM_TOKEN", "wrong");
    streams(&["list"]).exits(1).says(&["token"]);
}

#[test]
fn the_client_names_a_daemon_that_does_not_answer() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    Sandbox::new().alluvium(&["streams", "list", "--url", &url]).exits(1).says(&[&url]);
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    Sandbox::new().alluvium(&["completions", "bash"]).exits(0).prints(&["complete ", "ingest", "--partition-by"]);
}
