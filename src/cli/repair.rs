//! The commands that audit and repair a stream: `verify`, `replay`, `rebuild`, `unload` and `adopt`.

use std::process::ExitCode;
use std::sync::Arc;

use super::progress::MeterBar;
use super::terminal::print;
use super::{args, exit, sql};

use crate::error::Result;
use crate::operation::verify;
use crate::pipeline::{Context, Repair, RepairJob, Unloaded};
use crate::record::Totals;
use crate::run::{Control, Unobserved};
use crate::settings::Settings;
use crate::storage::Storage;

pub async fn verify(target: &str, as_json: bool, settings: &Settings) -> Result<ExitCode> {
    let (storage, meter) = (Storage::new(settings.storage.clone()), Arc::default());
    let bar = MeterBar::show(Arc::clone(&meter));
    let report = verify::verify(&sql::tables_of(target, &storage).await?, &meter).await?;
    drop(bar);
    print(if as_json { serde_json::to_string(&report)? + "\n" } else { report.to_string() })?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs a job, and prints its result. Signals need no handler here, because the job is a single batch, which is either
/// committed or not.
pub async fn job(job: RepairJob<'_>, given: &args::RepairJob, settings: &Settings) -> Result<ExitCode> {
    let (context, control) = (Context::new(settings), Control::default());
    let definition = context.load_definition(&given.definition).await?;
    let bar = MeterBar::show(Arc::clone(&control.meter));
    let repair = job.run(&definition, &context, &control, &Unobserved).await?;
    drop(bar);
    print(match &repair {
        _ if given.json => serde_json::to_string(&repair)? + "\n",
        Repair::Loaded(totals) => describe_load(job, totals),
        Repair::Unloaded(unloaded) => describe_unload(unloaded),
    })?;
    let has_failed_files = matches!(repair, Repair::Loaded(totals) if totals.files_failed > 0);
    Ok(if has_failed_files { exit::INCOMPLETE.into() } else { ExitCode::SUCCESS })
}

fn describe_load(job: RepairJob, totals: &Totals) -> String {
    let files = totals.files;
    match job {
        RepairJob::Replay(_) if totals.counts.rows_read == 0 => "Nothing to replay.\n".to_owned(),
        RepairJob::Replay(_) => format!("Replayed: {totals}.\n"),
        RepairJob::Adopt(_) if files == 0 => "Adopted: the stream goes on from Spark's committed offsets.\n".to_owned(),
        RepairJob::Adopt(_) => format!("Adopted: the {files} file(s) that Spark committed count as loaded.\n"),
        _ => format!("Rebuilt from {totals}.\n"),
    }
}

fn describe_unload(Unloaded { paths, reason, removed, .. }: &Unloaded) -> String {
    if paths.is_empty() {
        return "Nothing to unload: those files are out already.\n".to_owned();
    }
    if removed.rows_read == 0 {
        return format!("Dismissed {} file(s), and removed no row.\n", paths.len());
    }
    let removed = Totals { counts: *removed, ..Totals::default() };
    let how = reason.as_ref().map(|reason| format!(" That took a rebuild, since {reason}.")).unwrap_or_default();
    format!("Unloaded {} file(s), which had {removed}.{how}\n", paths.len())
}
