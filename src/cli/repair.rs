//! The commands that audit and repair a stream: `verify`, `replay`, `rebuild` and `adopt`.

use std::process::ExitCode;

use super::terminal::print;
use super::{args, load, sql};
use crate::definition::Definition;
use crate::error::Result;
use crate::operation::verify;
use crate::pipeline::{Context, RepairJob};
use crate::record::Totals;
use crate::run::Control;
use crate::settings::Settings;
use crate::storage::Storage;

pub async fn verify(target: &str, as_json: bool, settings: &Settings) -> Result<ExitCode> {
    let report = verify::verify(&sql::tables_of(target, &Storage::new(settings.storage.clone())).await?).await?;
    print(if as_json { serde_json::to_string(&report)? + "\n" } else { report.to_string() })?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs a replay, a rebuild or an adoption, and prints its totals. Signals need no handler here, because the job is a
/// single batch, which is either committed or not.
pub async fn job(job: RepairJob<'_>, given: &args::RepairJob, settings: &Settings) -> Result<ExitCode> {
    let totals = job.run(&Definition::load(&given.definition)?, &Context::new(settings), &Control::default()).await?;
    let Totals { files, counts, .. } = totals;
    print(match job {
        _ if given.json => serde_json::to_string(&totals)? + "\n",
        RepairJob::Replay(_) if counts.rows_read == 0 => "Nothing to replay.\n".to_owned(),
        RepairJob::Replay(_) => format!("Replayed: {totals}.\n"),
        RepairJob::Rebuild => format!("Rebuilt from {totals}.\n"),
        RepairJob::Adopt(_) if files == 0 => "Adopted: the stream goes on from Spark's committed offsets.\n".to_owned(),
        RepairJob::Adopt(_) => format!("Adopted: the {files} file(s) that Spark committed count as loaded.\n"),
    })?;
    Ok(if totals.files_failed > 0 { load::SOME_FILES_FAILED.into() } else { ExitCode::SUCCESS })
}
