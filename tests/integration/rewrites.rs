//! A file that comes again under its name, with `on_change` unset.

use std::fs::OpenOptions;
use std::io::Write;

use serde_json::json;

use crate::process::eventually;
use crate::sandbox::Sandbox;

fn rows(ids: std::ops::Range<u32>) -> String {
    ids.fold("id,v\n".to_owned(), |text, id| text + &format!("{id},x\n"))
}

#[test]
fn a_corrected_file_fails_until_on_change_says_what_to_do() {
    let sandbox = Sandbox::new();
    sandbox.source("metadata: true").deliver("day.csv", "id,v\n1,a\n2,b\n3,c\n").run();
    sandbox.deliver("day.csv", "id,v\n1,a\n2,B\n3,c\n").deliver("other.csv", "id,v\n4,d\n");
    sandbox.run_exiting(3).counts("read=1 written=1");
    sandbox.assert_failed("day.csv", &["line 2", "`on_change: replace`", "`on_change: reload`"]);

    sandbox.source("metadata: true, on_change: replace").run();
    assert_eq!(sandbox.column("select v from output order by id"), json!(["a", "B", "c", "d"]));
}

#[test]
fn an_overlap_is_found_anywhere_in_a_large_file() {
    for next in [rows(199_999..400_000), rows(300_000..500_000) + &rows(50_000..80_000)[5..]] {
        let sandbox = Sandbox::new();
        sandbox.deliver("week.csv", rows(0..200_000)).run();
        sandbox.deliver("week.csv", next).run_exiting(3).read_nothing();
    }
}

#[test]
fn a_record_is_the_same_however_it_is_saved_and_with_a_new_column() {
    let sandbox = Sandbox::new();
    sandbox.deliver("day.csv", "id,v\n1,a\n2,b\n").run();
    sandbox.deliver("day.csv", "V;ID;note\r\n\"b\";2;new\r\n").run_exiting(3).read_nothing();
}

#[test]
fn a_new_delivery_under_the_same_name_loads_and_an_earlier_one_does_not_come_back() {
    let sandbox = Sandbox::new();
    for day in 0..3 {
        sandbox.deliver("day.csv", rows(day * 2..day * 2 + 2)).run().counts("read=2 written=2");
    }
    sandbox.alluvium(&["rebuild", "stream.yaml"]).exits(2).says(&["day.csv", "earlier delivery"]);
    sandbox.deliver("day.csv", rows(0..2)).run_exiting(3).read_nothing();
}

#[test]
fn a_file_that_is_emptied_and_filled_again_does_not_double_but_an_appended_repeat_loads() {
    let sandbox = Sandbox::new();
    sandbox.deliver("day.csv", "id\n1\n").run();
    sandbox.deliver("day.csv", "id\n1\n1\n").run().counts("read=1 written=1");
    sandbox.deliver("day.csv", "id\n").run();
    sandbox.deliver("day.csv", "id\n1\n2\n").run_exiting(3).read_nothing();
}

#[test]
fn a_stream_that_deduplicates_reloads() {
    let sandbox = Sandbox::new();
    sandbox.steps(&["dedup: {keys: id}"]).deliver("week.csv", rows(0..3)).run();
    sandbox.deliver("week.csv", rows(2..5)).run().counts("read=3 written=2 duplicate=1");
}

#[test]
fn every_run_exits_with_3_while_a_failed_file_is_in_the_source() {
    let ways_out: [fn(&Sandbox); 3] = [
        |sandbox| {
            sandbox.remove("in/bad.csv");
        },
        |sandbox| std::fs::rename(sandbox.path("in/bad.csv"), sandbox.path("in/_bad.csv")).unwrap(),
        |sandbox| {
            sandbox.source("glob: good*");
        },
    ];
    for take_out in ways_out {
        let sandbox = Sandbox::new();
        sandbox.schema("id int").deliver("good.csv", "id\n1\n").deliver("bad.csv", b"\0\0\0").run_exiting(3);
        sandbox.run_exiting(3).says(&["bad.csv"]);
        take_out(&sandbox);
        sandbox.run();
        assert_eq!(sandbox.column("select status from files order by path"), json!(["skipped", "loaded"]));
    }
}

#[test]
fn the_whole_records_of_a_file_that_never_rests_load() {
    let sandbox = Sandbox::new();
    sandbox.set("trigger", "asap").source("settle: 100ms").deliver("app.csv", "id,v\n1");
    let mut log = OpenOptions::new().append(true).open(sandbox.path("in/app.csv")).unwrap();
    let process = sandbox.start();
    let mut last = 1;
    eventually(|| {
        last += 1;
        write!(log, ",whole\n{last}").unwrap();
        if sandbox.actions("add").len() >= 2 { Ok(()) } else { Err(process.log()) }
    });
    writeln!(log, ",whole").unwrap();
    drop(log);
    let mut process = process;
    sandbox.await_rows(&mut process, last);
    assert_eq!(
        sandbox.sql("select count(*), count(distinct id), min(v), count(v) from output"),
        json!([[last, last, "whole", last]])
    );
}

#[test]
fn a_slow_upload_of_bytes_that_were_loaded_adds_no_rows() {
    for (options, name) in
        [("on_repeat: skip", "b.csv"), ("on_change: reload", "a.csv"), ("on_change: replace, metadata: true", "a.csv")]
    {
        let sandbox = Sandbox::new();
        let text = rows(0..5000);
        sandbox.source(&format!("settle: 50ms, {options}")).deliver("a.csv", &text).run();
        let mut upload = std::fs::File::create(sandbox.path("in").join(name)).unwrap();
        let process = sandbox.set("trigger", "asap").start();
        let mut lines = text.split_inclusive('\n');
        eventually(|| {
            upload.write_all(lines.next().unwrap().as_bytes()).unwrap();
            if process.log().contains("keeps changing") { Ok(()) } else { Err(process.log()) }
        });
        upload.write_all(lines.collect::<String>().as_bytes()).unwrap();
        drop((upload, process));
        sandbox.set("trigger", "available_now").run().read_nothing();
    }
}
