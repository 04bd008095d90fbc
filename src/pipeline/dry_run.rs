//! Runs a sample of the source through a stream, and writes nothing.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use tokio::task::block_in_place;

use super::control::{Control, RunContext, Unobserved};
use super::feed::Feed;
use super::process::{Job, Sample};
use super::scan::{Fate, Fates};
use super::tally::BatchStats;
use super::{Plan, Stream};
use crate::definition::Span;
use crate::error::Result;
use crate::sink::quarantine;
use crate::source::Source;
use crate::source::kafka::{Range, Until};
use crate::step::BatchContext;

const MESSAGES_PER_CHUNK: u64 = 1000;

pub struct DryRun {
    /// `None` if the schema is inferred and no file shows any columns.
    pub plan: Option<Arc<Plan>>,
    pub files: usize,
    pub files_failed: usize,
    pub warnings: Vec<String>,
    pub tally: BatchStats,
    /// The first rows of the first sink, and of the quarantine.
    pub rows: Option<(RecordBatch, RecordBatch)>,
}

impl Stream {
    /// Whether the columns are known without a look at the files.
    pub fn is_planned(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.has_columns())
    }

    pub async fn dry_run(mut self, sample: Sample) -> Result<DryRun> {
        let control = Control::default();
        let moment = BatchContext { watermark: None, ..self.moment() };
        let owner = RunContext { control: &control, observer: &Unobserved, ends: true };
        let job = |feed| Job { feed, settled: Fates::new(), moment, sample: Some(sample), owner };
        if let Source::Files(source) = &mut self.source
            && let Some(source) = Arc::get_mut(source)
        {
            // A sample cannot wait, and is not held to what it reads.
            source.options.settle = Some(Span(Duration::ZERO));
        }
        let source = self.source.clone();
        let mut files = Vec::new();
        let range = &mut None;
        let feed = match &source {
            Source::Files(source) => {
                files.extend(
                    Self::in_order(source, source.list(None, |_| true).await?.files).into_iter().take(sample.files),
                );
                Feed::Files(source, &files)
            }
            Source::Kafka(topics) => {
                let mut newest = block_in_place(|| topics.partitions())?;
                let each = (MESSAGES_PER_CHUNK * sample.chunks_per_file).div_ceil(newest.len().max(1) as u64) as i64;
                newest.iter_mut().for_each(|partition| partition.start = partition.start.max(partition.end - each));
                Feed::Kafka(range.insert(Range::new(topics, newest, Until::Exactly, &control.stop)))
            }
        };
        let processed = block_in_place(|| self.process(job(feed)))?;
        let rows = match (&processed.plan, &processed.payloads[..]) {
            (Some(plan), [first, .., last]) => {
                Some((first.preview.first_rows(&plan.steps.output)?, last.preview.first_rows(&quarantine::schema())?))
            }
            _ => None,
        };
        Ok(DryRun {
            files: files.len(),
            files_failed: processed.fates.values().filter(|fate| matches!(fate, Fate::Failed(_))).count(),
            warnings: self
                .warnings(&files, &processed.fates)
                .into_iter()
                .chain(processed.tally.ignored_columns())
                .collect(),
            plan: processed.plan,
            tally: processed.tally,
            rows,
        })
    }
}
