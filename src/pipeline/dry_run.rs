//! Runs a sample of the source through a stream, and writes nothing.

use arrow::array::RecordBatch;
use tokio::task::block_in_place;

use super::control::Unobserved;
use super::process::{Job, Sample};
use super::scan::{Fate, Fates};
use super::tally::Tally;
use super::{Plan, Stream};
use crate::error::Result;
use crate::sink::quarantine;
use crate::step::Moment;

pub struct DryRun {
    /// `None` if the schema is inferred and no file shows any columns.
    pub plan: Option<std::sync::Arc<Plan>>,
    pub files: usize,
    pub files_failed: usize,
    pub warnings: Vec<String>,
    pub tally: Tally,
    /// The first rows of the first sink, and of the quarantine.
    pub rows: Option<(RecordBatch, RecordBatch)>,
}

impl Stream {
    /// Whether the columns are known without a look at the files.
    pub fn is_planned(&self) -> bool {
        self.plan.is_some()
    }

    pub async fn dry_run(mut self, sample: Sample) -> Result<DryRun> {
        let files: Vec<_> = self.in_order(self.source.list().await?).into_iter().take(sample.files).collect();
        // A sample cannot wait, and is not held to what it reads.
        self.source.options.settle = Some(crate::definition::Span(std::time::Duration::ZERO));
        let moment = Moment { watermark: None, now: chrono::Utc::now().timestamp_micros(), seed: fastrand::u64(..) };
        let job = Job {
            files: &files,
            settled: Fates::new(),
            moment,
            sample: Some(sample),
            abandon: &Default::default(),
            observer: &Unobserved,
        };
        let processed = block_in_place(|| self.process(job))?;
        let rows = match (&processed.plan, &processed.payloads[..]) {
            (Some(plan), [first, .., last]) => {
                Some((first.preview.first_rows(&plan.steps.output)?, last.preview.first_rows(&quarantine::schema())?))
            }
            _ => None,
        };
        Ok(DryRun {
            files: files.len(),
            files_failed: processed.fates.values().filter(|fate| matches!(fate, Fate::Failed(_))).count(),
            warnings: self.warnings(&files, &processed.fates),
            plan: processed.plan,
            tally: processed.tally,
            rows,
        })
    }
}
