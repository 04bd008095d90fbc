//! Runs a sample of the source through a stream, and writes nothing.

use std::sync::Arc;

use arrow::array::RecordBatch;
use tokio::task::block_in_place;

use crate::error::Result;
use crate::pipeline::Stream;
use crate::pipeline::plan::Plan;
use crate::pipeline::process::{Batch, BatchStats};
use crate::record::StreamProgress;
use crate::run::{Control, RunContext, Unobserved};
use crate::sink::quarantine;
use crate::source::{Health, SampleSize, SplitResult};
use crate::step::BatchContext;

pub struct DryRun {
    /// This is `None` if the schema is inferred and no record shows any columns.
    pub plan: Option<Arc<Plan>>,
    pub files: usize,
    pub files_failed: usize,
    pub warnings: Vec<String>,
    pub stats: BatchStats,
    /// The first rows of the first sink, and those of the quarantine.
    pub rows: Option<(RecordBatch, RecordBatch)>,
}

impl Stream {
    /// Whether the stream's columns are known without a look at its input.
    pub fn is_planned(&self) -> bool {
        self.loader.processor.has_columns()
    }

    pub fn progress(&self) -> Option<&StreamProgress> {
        self.loader.checkpoint.progress()
    }

    pub async fn dry_run(self, size: SampleSize) -> Result<DryRun> {
        let Self { mut source, mut loader } = self;
        let control = Control::default();
        let run = RunContext { control: &control, observer: &Unobserved, ends: true };
        let input = source.sample(size, loader.source_context(run, &Health::default())).await?;
        let context = BatchContext { watermark: None, ..loader.batch_context() };
        let batch = Batch {
            input: &*input,
            sinks: &loader.sinks,
            checkpoint: &loader.checkpoint,
            context,
            sample: Some(size),
            withdrawn: &[],
            run,
        };
        let mut processed = block_in_place(|| loader.processor.run(batch))?;

        let mut rows = None;
        if let Some(plan) = &processed.plan {
            let first = processed.outputs.drain(..).next().unwrap_or_default();
            rows = Some((
                first.preview.first_rows(&plan.steps.output)?,
                processed.quarantine.preview.first_rows(&quarantine::schema())?,
            ));
        }
        let mut warnings = processed.plan.as_ref().map(|plan| plan.warnings(&loader.definition)).unwrap_or_default();
        warnings.extend(input.warnings(&processed.results).into_iter().chain(processed.stats.ignored_columns()));
        Ok(DryRun {
            files: if input.splits_fail_alone() { input.splits().len() } else { 0 },
            files_failed: processed.results.values().filter(|result| matches!(result, SplitResult::Failed(_))).count(),
            warnings,
            plan: processed.plan,
            stats: processed.stats,
            rows,
        })
    }
}
