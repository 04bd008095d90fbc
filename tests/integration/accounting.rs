//! The row-count promise, over random definitions and inputs: every record ends in exactly one place.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const OUTCOMES: &str = "rows_written + rows_duplicate + rows_filtered + rows_quarantined + rows_aggregated";

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Gives the definition in words, and whether it folds rows.
fn define(stream: &Sandbox, random: &mut Rng) -> (String, bool) {
    let policy = pick(random, &["quarantine", "keep", "drop"]);
    let rules = "[{rule: not_null, columns: [tag]}, {rule: duplicates, columns: [id, v]}]";
    let check = format!("check: {{on_error: {policy}, rules: {rules}}}");
    let mut steps = vec!["filter: v <> 3", "derive: {share: 12 / v}", "fill: {v: 1}", "dedup: {keys: [id]}", &check];
    random.shuffle(&mut steps);
    steps.truncate(random.usize(1..=steps.len()));
    let folds = random.u8(..3) == 0;
    if folds {
        steps.push(pick(
            random,
            &["aggregate: {by: [tag], columns: {n: count(*)}}", "dedup: {keys: [tag], keep: latest, by: v}"],
        ));
        stream.mode(pick(random, &["update", "complete"]));
    }
    let options = pick(random, &["mode: quarantine", "mode: permissive", "mode: drop_malformed", "short_rows: pad"]);
    stream.schema("id int, v int, tag string").csv(options).steps(&steps);
    stream.source(&format!("max_files_per_trigger: {}", random.u8(1..4)));
    (format!("{options} {steps:?}"), folds)
}

fn record(random: &mut Rng) -> String {
    let id = random.u8(..30);
    let v = pick(random, &["0", "1", "2", "3", "4", "", "x"]);
    let tag = pick(random, &["a", "b", "", "\"two\nlines\""]);
    match random.u8(..12) {
        0 => format!("{id},{v}\n"),
        1 => format!("{id},{v},{tag},surplus\n"),
        2 => format!(",1,{tag}\n"),
        _ => format!("{id},{v},{tag}\n"),
    }
}

#[test]
fn every_record_is_accounted_for_per_file_per_batch_and_in_the_tables() {
    for seed in 0..16 {
        let stream = Sandbox::new();
        let mut random = Rng::with_seed(seed);
        let (definition, folds) = define(&stream, &mut random);
        let sizes: Vec<u64> = (0..4).map(|_| random.u64(0..25)).collect();
        for (file, &size) in sizes.iter().enumerate() {
            let records: String = (0..size).map(|_| record(&mut random)).collect();
            stream.deliver(&format!("{file}.csv"), format!("id,v,tag\n{records}"));
        }
        let totals = stream.run().totals();
        let case = format!("seed {seed}: {definition}");

        let per_file = format!(
            "select rows_read, {OUTCOMES}, rows_quarantined - coalesce(n, 0) as unlisted from files \
             left join (select source, count(distinct line) as n from quarantine group by source) on source = path \
             order by path"
        );
        assert_eq!(stream.sql(&per_file), sizes.iter().map(|size| json!([size, size, 0])).collect::<Value>(), "{case}");

        let overall = stream.sql(&format!(
            "select bool_and(rows_read = {OUTCOMES}), sum(rows_read), sum(rows_written), quarantined, stored \
             from batches, (select count(*) as quarantined from quarantine), (select count(*) as stored from output) \
             group by quarantined, stored"
        ));
        let stored = if folds { &overall[0][4] } else { &totals["rows_written"] };
        let read: u64 = sizes.iter().sum();
        assert_eq!(
            overall,
            json!([[true, read, totals["rows_written"], totals["rows_quarantined"], stored]]),
            "{case}"
        );
    }
}
