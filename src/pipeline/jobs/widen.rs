//! Gives the tables the wider types of an edited definition, in a batch without records.

use crate::error::Result;
use crate::pipeline::{BatchResult, Loader};
use crate::record::StreamProgress;
use crate::run::RunContext;
use crate::source::{BatchInput, ChunkSender, ProcessedSplits, SourceProgress, Split, SplitResults};

/// Does nothing unless the definition widens a column.
pub async fn run(loader: &mut Loader, run: RunContext<'_>) -> Result<BatchResult> {
    if loader.processor.has_widening_edit() { loader.load(&mut NoInput, run).await } else { Ok(BatchResult::Done) }
}

struct NoInput;

impl BatchInput for NoInput {
    fn splits(&self) -> &[Split] {
        &[]
    }

    fn splits_fail_alone(&self) -> bool {
        true
    }

    fn read(&self, _: &SplitResults, _: &mut ChunkSender) {}

    fn finish(&mut self, _: ProcessedSplits, _: &mut StreamProgress) -> Result<Option<SourceProgress>> {
        Ok(Some(SourceProgress::default()))
    }
}
