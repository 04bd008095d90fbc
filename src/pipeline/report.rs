//! What a batch tells people: its log lines, and what its sinks show.

use super::Loader;
use super::process::Processed;
use crate::error::printable;
use crate::record::Summary;
use crate::source::BatchInput;
use crate::telemetry::best_effort;

impl Loader {
    pub(super) fn report(&self, input: &dyn BatchInput, processed: &Processed, summary: &Summary) {
        self.processor.warn_about_plan();
        for warning in input.warnings(&processed.results) {
            tracing::warn!("{warning}");
        }
        if let Some(warning) = processed.stats.ignored_columns() {
            self.warned.once(warning);
        }
        let Summary { totals, batch, duration_ms, .. } = summary;
        if totals.batches == 0 {
            return;
        }
        if let Some(first) = &processed.stats.first_reject {
            let quarantined = match totals.counts.rows_quarantined {
                0 => format!("{} result(s)", totals.results_quarantined),
                records => format!("{records} record(s)"),
            };
            tracing::warn!("{quarantined} quarantined; the first is {}: {}", first.place, printable(&first.text));
        }
        let checks: String = totals.checks.iter().map(|(code, failures)| format!("; {code}: {failures}")).collect();
        tracing::info!("batch {batch}: {totals} in {duration_ms} ms{checks}");

        let Some(plan) = &processed.plan else { return };
        for (sink, output) in self.sinks.defined.iter().zip(&processed.outputs) {
            best_effort("print the batch", sink.show(output, &plan.steps.output, *batch));
        }
    }
}
