//! Random streams, restarted at random, against a plain in-memory model of the stateful steps.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

/// Times are minutes since the epoch.
const DELAY: i64 = 5;
const WINDOW: i64 = 10;

#[derive(Clone, Copy)]
struct Event {
    key: i64,
    at: i64,
    /// Distinct, so that a result shows which records made it.
    v: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    First,
    FirstWithinWatermark,
    Latest,
    LatestPerWindow,
    Sum { slide: i64 },
}

impl Step {
    fn yaml(self) -> String {
        match self {
            Self::First => "dedup: {keys: [id]}".into(),
            Self::FirstWithinWatermark => "dedup: {keys: [id], within_watermark: true}".into(),
            Self::Latest => "dedup: {keys: [id], keep: latest}".into(),
            Self::LatestPerWindow => format!("dedup: {{keys: [id], keep: latest, window: {WINDOW}m}}"),
            Self::Sum { slide } => {
                format!("aggregate: {{window: {WINDOW}m, slide: {slide}m, by: [id], columns: {{v: sum(v)}}}}")
            }
        }
    }

    /// The ends of the windows that hold a time. A step with no window has one that never ends.
    fn window_ends(self, at: i64) -> Vec<i64> {
        let slide = match self {
            Self::LatestPerWindow => WINDOW,
            Self::Sum { slide } => slide,
            _ => return vec![i64::MAX],
        };
        (at + 1..=at + WINDOW).filter(|end| (end - WINDOW) % slide == 0).collect()
    }
}

struct Model {
    step: Step,
    mode: &'static str,
    watermark: i64,
    /// By key and window end.
    groups: BTreeMap<(i64, i64), Event>,
    firsts: Vec<Event>,
    late: u64,
}

impl Model {
    fn batch(&mut self, events: &[Event]) {
        events.iter().for_each(|&event| self.take(event));
        self.watermark = events.iter().map(|event| event.at - DELAY).fold(self.watermark, i64::max);
        if self.step == Step::FirstWithinWatermark {
            self.groups.retain(|_, first| first.at + DELAY > self.watermark);
        }
    }

    fn take(&mut self, event: Event) {
        let mut open = self.step.window_ends(event.at);
        open.retain(|&end| end > self.watermark || self.mode == "complete");
        if open.is_empty() || (self.step == Step::FirstWithinWatermark && event.at <= self.watermark) {
            self.late += 1;
            return;
        }
        for end in open {
            match (self.groups.get_mut(&(event.key, end)), self.step) {
                (Some(group), Step::Sum { .. }) => group.v += event.v,
                (Some(kept), Step::Latest | Step::LatestPerWindow) if event.at >= kept.at => *kept = event,
                (Some(_), _) => {}
                (None, _) => {
                    self.groups.insert((event.key, end), event);
                    self.firsts.push(event);
                }
            }
        }
    }

    /// Sorted rows of key, time (for a sum, the window's end) and value.
    fn table(&self) -> Value {
        let shown = self.groups.iter().filter(|((_, end), _)| self.mode != "append" || *end <= self.watermark);
        let mut rows: Vec<[i64; 3]> = match self.step {
            Step::First | Step::FirstWithinWatermark => {
                self.firsts.iter().map(|row| [row.key, row.at, row.v]).collect()
            }
            Step::Latest | Step::LatestPerWindow => shown.map(|(_, row)| [row.key, row.at, row.v]).collect(),
            Step::Sum { .. } => shown.map(|(&(key, end), group)| [key, end, group.v]).collect(),
        };
        rows.sort();
        json!(rows)
    }
}

fn assert_matches_model(step: Step, mode: &'static str, seed: u64) {
    let stream = Sandbox::new();
    let mut random = Rng::with_seed(seed);
    stream.schema("id int, at timestamp, v long").set("watermark", &format!("{{column: at, delay: {DELAY}m}}"));
    stream.steps(&[&step.yaml()]).mode(mode).batch_per_file();
    // One kibibyte moves the state out of memory.
    stream.env("ALLUVIUM_MEMORY_BUDGET", if seed.is_multiple_of(2) { "1GiB" } else { "1KiB" });
    let mut model = Model { step, mode, watermark: i64::MIN, groups: BTreeMap::new(), firsts: Vec::new(), late: 0 };
    let mut serials = 1..;
    let mut quarantined = 0;
    for file in 0..6 {
        let count = random.usize(1..25);
        let event = |v| Event { key: random.i64(0..6), at: 20 + file * 6 + random.i64(0..16), v };
        let events: Vec<Event> = serials.by_ref().take(count).map(event).collect();
        let line = |Event { key, at, v }: &Event| format!("{key},1970-01-01 {:02}:{:02}:00,{v}\n", at / 60, at % 60);
        stream.deliver(&format!("{file}.csv"), format!("id,at,v\n{}", events.iter().map(line).collect::<String>()));
        model.batch(&events);
        if file == 5 || random.u8(..3) == 0 {
            quarantined += stream.run().totals()["rows_quarantined"].as_u64().unwrap();
        }
    }
    let time = if matches!(step, Step::Sum { .. }) { "window_end" } else { "at" };
    let table = stream.sql(&format!("select id, to_unixtime({time}) / 60, v from output order by 1, 2, 3"));
    assert_eq!((table, quarantined), (model.table(), model.late), "{step:?} in {mode} mode, seed {seed}");
}

fn assert_all_match(first_seed: u64, cases: &[(Step, &'static str)]) {
    for (seed, &(step, mode)) in (first_seed..).zip(cases.iter().flat_map(|case| [case; 2])) {
        assert_matches_model(step, mode, seed);
    }
}

#[test]
fn keeping_the_first_row_matches_the_model() {
    assert_all_match(100, &[(Step::First, "append"), (Step::FirstWithinWatermark, "append")]);
}

#[test]
fn keeping_the_latest_row_matches_the_model() {
    assert_all_match(200, &["update", "complete"].map(|mode| (Step::Latest, mode)));
    assert_all_match(300, &["append", "update", "complete"].map(|mode| (Step::LatestPerWindow, mode)));
}

#[test]
fn windowed_sums_match_the_model() {
    assert_all_match(400, &[(Step::Sum { slide: WINDOW }, "append")]);
    assert_all_match(500, &["append", "update", "complete"].map(|mode| (Step::Sum { slide: 4 }, mode)));
}
