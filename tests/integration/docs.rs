//! The examples of docs/ and config/ do what they say.

use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use serde_json::Value;

use crate::daemon::Daemon;
use crate::process::Process;
use crate::sandbox::Sandbox;

fn shipped(relative: &str) -> String {
    format!("{}/{relative}", env!("CARGO_MANIFEST_DIR"))
}

fn text_of(relative: &str) -> String {
    fs::read_to_string(shipped(relative)).unwrap()
}

#[test]
fn each_rule_of_the_reference_passes_and_fails_its_examples() {
    let page = text_of("docs/rules.md");
    let value = Regex::new("`([^`]*)`|null").unwrap();
    let rows: Vec<Vec<&str>> =
        page.lines().filter(|line| line.contains("| `{rule:")).map(|line| line.split('|').collect()).collect();
    assert_eq!(rows.len(), 15);
    for row in rows {
        let values =
            |cell| value.captures_iter(cell).map(|found| found.get(1).map_or("", |text| text.as_str())).collect();
        let (passing, failing): (Vec<_>, Vec<_>) = (values(row[4]), values(row[5]));
        let records = passing.iter().chain(&failing).enumerate().map(|(id, value)| format!("{id},\"{value}\"\n"));
        let sandbox = Sandbox::new();
        sandbox
            .schema("id int, v string")
            .steps(&[&format!("check: {{rules: [{}]}}", row[3].trim_matches([' ', '`']))]);
        sandbox.deliver("a.csv", "id,v\n".to_owned() + &records.collect::<String>());

        assert_eq!(sandbox.run().totals()["rows_written"], passing.len(), "{}", row[1]);
        let turned_away = sandbox.column("select line - 2 from quarantine where reason = 'check' order by line");
        assert_eq!(turned_away, (passing.len()..passing.len() + failing.len()).collect::<Value>(), "{}", row[1]);
    }
}

#[test]
fn the_curl_walk_through_prints_what_its_comments_say() {
    let page = text_of("docs/daemon.md");
    let script = page.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox);
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(sandbox.path("")).env("ALLUVIUM_URL", &daemon.url).env("no_proxy", "*");

    let promised: Vec<&str> = script.lines().filter_map(|line| line.strip_prefix("# ")).collect();
    assert_eq!(promised.len(), 4);
    Process::start(&mut shell).finish().exits(0).prints(&promised);
    assert_eq!(daemon.names(), Value::Array(Vec::new()));
}

#[test]
fn the_tutorial_prints_what_its_comments_say() {
    let page = text_of("docs/tutorial.md");
    let script: String = page.split("```sh\n").skip(1).filter_map(|block| block.split("```").next()).collect();
    let sandbox = Sandbox::new();
    let binaries = Path::new(env!("CARGO_BIN_EXE_alluvium")).parent().unwrap();
    let mut shell = Command::new("sh");
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    shell.args(["-ec", &script]).current_dir(sandbox.path("")).env("PATH", path);

    let promised: Vec<&str> = script.lines().filter_map(|line| line.strip_prefix("# ")).collect();
    assert!(promised.len() > 5);
    Process::start(&mut shell).finish().exits(0).prints(&promised);
}

#[test]
fn the_shipped_json_schema_is_that_of_this_release() {
    let generated = Sandbox::new().alluvium(&["schema"]).exits(0).stdout;
    assert!(generated == text_of("config/stream.schema.json"), "run `alluvium schema > config/stream.schema.json`");
}

#[test]
fn the_sample_orders_load_under_the_example_settings() {
    let sandbox = Sandbox::new();
    sandbox.env("TABLE", sandbox.path("table").to_str().unwrap());
    let run = sandbox.alluvium(&[
        "run",
        &shipped("config/orders.yaml"),
        "--config",
        &shipped("config/alluvium.toml"),
        "--json",
    ]);
    assert_eq!(run.exits(0).totals()["rows_written"], 99);
    assert_eq!(
        sandbox.sql_on("table", "select reason from quarantine order by 1"),
        serde_json::json!([["check"], ["malformed"]])
    );
}

#[test]
fn the_sample_companies_are_flattened_marked_and_sent_on() {
    let sandbox = Sandbox::new();
    let broker = crate::broker::Broker::new(1);
    for line in text_of("config/sample/companies/events.tsv").lines() {
        let (key, value) = line.split_once('\t').unwrap();
        broker.send_record(rdkafka::producer::BaseRecord::to("in").key(key).payload(value));
    }
    let definition = text_of("config/companies.yaml").replace("[companies]", "[in]").replace("ch-address", "out");
    sandbox.write("stream.yaml", definition).env("BROKERS", &broker.address).env("CHECKPOINT", "progress");
    let counts = [
        "check_postcode(postal_code): 1",
        "check_not_null(postal_code): 1",
        "check_postcode_in_address(address_line_2): 1",
    ];
    sandbox.alluvium(&["run", "stream.yaml", "--trigger", "once"]).exits(0).says(&counts);

    let received = broker.received();
    let fourth = &received[3];
    let codes = received[3].value["sic_codes"].as_str().unwrap();
    assert_eq!((received.len(), fourth.key.as_deref(), codes.split(',').count()), (20, Some("SA000004"), 2));
    assert_eq!(fourth.value["postal_code"], "NOT KNOWN");
    assert_eq!(fourth.value["_errors"], serde_json::json!(["check_postcode(postal_code)"]));
}
