//! With many cores, several threads read a batch's files. The result must be that of one thread.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::sandbox::Sandbox;

/// A batch gets a worker for each 2 MiB, and a second reader only with four workers.
const ROWS: usize = 1500;
const PADDING: usize = 1000;

fn with_many_threads() -> Sandbox {
    let stream = Sandbox::new();
    stream.env("ALLUVIUM_THREADS", "16").schema("id int, file int, padding string");
    stream
}

fn text(file: usize, ids: impl Iterator<Item = usize>) -> String {
    let padding = "x".repeat(PADDING);
    format!("id,file,padding\n{}", String::from_iter(ids.map(|id| format!("{id},{file},{padding}\n"))))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_first_row_of_a_key_wins_and_a_damaged_file_fails_alone() {
    let stream = with_many_threads();
    stream.steps(&["dedup: {keys: [id]}"]);
    // Each file starts with the keys that end the file before it, so a later file reaches them sooner.
    for file in 0..8 {
        let bytes = gzip(&text(file, file * 1000..file * 1000 + ROWS));
        stream.deliver(&format!("{file}.csv.gz"), &bytes[..if file == 7 { bytes.len() - 100 } else { bytes.len() }]);
    }
    let run = stream.run_exiting(3).counts("read=10500 written=7500 duplicate=3000");
    assert_eq!(run.totals()["files_failed"], 1);
    let firsts = stream.column("select min(id) from output group by file order by file");
    assert_eq!(firsts, json!([0, 1500, 2500, 3500, 4500, 5500, 6500]));
}

#[test]
fn a_repeated_file_is_skipped_even_if_its_original_is_still_being_read() {
    let stream = with_many_threads();
    stream.source("on_repeat: skip");
    for file in 0..8 {
        stream.deliver(&format!("{file}.csv"), text(file / 2, 0..ROWS));
    }
    stream.run().counts("read=6000 written=6000");
}

#[test]
fn a_large_file_is_hashed_on_its_own_thread_and_is_known_again_when_it_grows() {
    let stream = with_many_threads();
    stream.deliver("a.csv", text(0, 0..34_000)).run().counts("read=34000 written=34000");
    stream.deliver("a.csv", text(0, 0..34_001)).run().counts("read=1 written=1");
    assert_eq!(stream.sql("select count(distinct id), count(*) from output"), json!([[34_001, 34_001]]));
}
