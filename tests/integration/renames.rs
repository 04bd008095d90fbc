//! A file that is renamed, rotated or linked is still the same file.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::sandbox::Sandbox;

fn rename(sandbox: &Sandbox, from: &str, to: &str) {
    fs::rename(sandbox.path("in").join(from), sandbox.path("in").join(to)).unwrap();
}

#[test]
fn each_row_of_a_rotated_log_loads_once() {
    let options =
        ["", "on_repeat: skip", "on_change: ignore", "on_change: reload", "on_change: replace, metadata: true"];
    for (option, order) in options
        .iter()
        .flat_map(|option| ["", "latest_first: true, max_files_per_trigger: 1,"].map(|order| (option, order)))
    {
        let sandbox = Sandbox::new();
        sandbox.source(&format!("{order} {option}")).deliver("app.csv", "id\n1\n").run();
        for id in 2..=4 {
            (1..id - 1)
                .rev()
                .for_each(|age| rename(&sandbox, &format!("app.csv.{age}"), &format!("app.csv.{}", age + 1)));
            rename(&sandbox, "app.csv", "app.csv.1");
            sandbox.deliver("app.csv", format!("id\n{id}\n")).run();
            sandbox.run();
        }
        assert_eq!(sandbox.ids(), json!([1, 2, 3, 4]), "{order} {option}");
        sandbox.alluvium(&["verify", "stream.yaml"]).exits(0);
    }
}

#[test]
fn a_file_that_grew_and_was_renamed_gives_only_its_new_rows() {
    let sandbox = Sandbox::new();
    sandbox.deliver("a.csv", "id\n1\n2\n").run();
    sandbox.remove("in/a.csv").deliver("b.csv", "id\n1\n2\n3\n").run().counts("read=1 written=1");
    rename(&sandbox, "b.csv", "c.csv");
    sandbox.run().read_nothing();
    sandbox.alluvium(&["rebuild", "stream.yaml"]).exits(0);
    assert_eq!(sandbox.ids(), json!([1, 2, 3]));
}

#[test]
fn a_copy_beside_its_original_and_a_second_copy_of_a_renamed_file_load() {
    let sandbox = Sandbox::new();
    sandbox.deliver("a.csv", "id\n1\n").run();
    sandbox.deliver("b.csv", "id\n1\n").run().counts("read=1 written=1").says(&["on_repeat"]);
    sandbox.remove("in/a.csv").deliver("c.csv", "id\n1\n").deliver("d.csv", "id\n1\n").run().counts("read=1 written=1");
}

#[test]
fn bytes_that_clean_source_removed_are_a_new_delivery() {
    let sandbox = Sandbox::new();
    sandbox.source("clean_source: delete").deliver("monday.csv", "id\n1\n").run();
    sandbox.deliver("tuesday.csv", "id\n1\n").run().counts("read=1 written=1");
}

#[test]
fn a_corrected_file_in_the_place_of_a_renamed_one_does_not_double() {
    let sandbox = Sandbox::new();
    sandbox.deliver("day.csv", "id\n1\n2\n").run();
    rename(&sandbox, "day.csv", "day-old.csv");
    sandbox.deliver("day.csv", "id\n1\n3\n").run_exiting(3).read_nothing();
}

#[test]
fn a_file_loads_once_however_many_links_lead_to_it() {
    let sandbox = Sandbox::new();
    sandbox.deliver("2024/a.csv", "id\n1\n").write("elsewhere/b.csv", "id\n2\n");
    for (target, link) in [("2024", "latest"), ("2024/a.csv", "0.csv"), ("../elsewhere", "x"), ("../elsewhere", "y")] {
        symlink(target, sandbox.path("in").join(link)).unwrap();
    }
    sandbox.run();
    symlink("../elsewhere", sandbox.path("in/w")).unwrap();
    sandbox.run();
    assert_eq!(sandbox.ids(), json!([1, 2]));
}

#[test]
fn twins_that_were_skipped_stay_skipped_when_they_are_renamed() {
    let sandbox = Sandbox::new();
    sandbox.source("on_repeat: skip, on_change: replace, metadata: true");
    for name in ["a.csv", "b.csv", "c.csv", "d.csv"] {
        sandbox.deliver(name, "id\n1\n");
    }
    sandbox.run();
    let records = sandbox.files_in("table/_alluvium/s/log");
    sandbox.run();
    assert_eq!(sandbox.files_in("table/_alluvium/s/log"), records);

    rename(&sandbox, "b.csv", "e.csv");
    sandbox.run().read_nothing();
}
