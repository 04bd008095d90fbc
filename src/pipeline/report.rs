//! What a batch tells people: its log lines, and the console sinks.

use std::collections::BTreeMap;

use super::Stream;
use super::process::Processed;
use super::scan::{Fate, Fates};
use crate::definition::{OnChange, Sink};
use crate::error::{Result, printable};
use crate::record::{FileVersion, Summary};
use crate::sink::print;
use crate::source::files::Change;
use crate::telemetry::best_effort;

impl Stream {
    pub(super) fn report(&self, files: &[FileVersion], processed: &Processed, summary: &Summary) {
        self.warnings(files, &processed.fates).iter().for_each(|warning| tracing::warn!("{warning}"));
        processed.tally.ignored_columns().into_iter().for_each(|warning| self.warned.once(warning));
        if summary.totals.batches == 0 {
            return;
        }
        let totals = &summary.totals;
        let batch = summary.batch;
        if let Some(first) = &processed.tally.first_reject {
            let quarantined = match totals.counts.rows_quarantined {
                0 => format!("{} result(s)", totals.results_quarantined),
                records => format!("{records} record(s)"),
            };
            tracing::warn!("{} quarantined; the first is {}: {}", quarantined, first.place, printable(&first.text));
        }
        let checks: String = totals.checks.iter().map(|(code, failures)| format!("; {code}: {failures}")).collect();
        tracing::info!("batch {batch}: {totals} in {} ms{checks}", summary.duration_ms);
        best_effort("print the batch", self.print(processed, batch));
    }

    /// One that many files share is given once.
    pub(super) fn warnings(&self, files: &[FileVersion], fates: &Fates) -> Vec<String> {
        let mut paths: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for (&file, fate) in fates {
            let warnings = match fate {
                Fate::Failed(cause) => vec![format!("failed: {cause}")],
                Fate::Skipped { reason, .. } => vec![format!("skipped: {reason}")],
                Fate::Read { change, outcome, .. } => {
                    let on_change = self.definition.files().and_then(|files| files.on_change);
                    let reloads = *change == Change::Rewritten && on_change != Some(OnChange::Replace);
                    let reloaded = reloads
                        .then(|| "was rewritten, and loads again beside its earlier rows; see `on_change`".to_owned());
                    outcome.warnings.iter().cloned().chain(reloaded).collect()
                }
                Fate::Touched | Fate::Renamed(_) | Fate::Deferred => continue,
            };
            warnings.into_iter().for_each(|warning| paths.entry(warning).or_default().push(&files[file].path));
        }
        let line = |(warning, paths): (String, Vec<&str>)| match paths.len() {
            ..=3 => format!("{}: {warning}", paths.join(", ")),
            count => format!("{} and {} more: {warning}", paths[0], count - 1),
        };
        paths.into_iter().map(|warned| printable(&line(warned))).collect()
    }

    fn print(&self, processed: &Processed, batch: u64) -> Result<()> {
        let is_printed = super::plan::is_live(&self.definition);
        let Some(plan) = processed.plan.as_ref().filter(|plan| plan.has_columns() && !is_printed) else {
            return Ok(());
        };
        for (sink, payload) in self.definition.sinks.iter().zip(&processed.payloads) {
            let Sink::Console(console) = sink else { continue };
            print(console, batch, &payload.preview.first_rows(&plan.steps.output)?, payload.preview.rows)?;
        }
        Ok(())
    }
}
