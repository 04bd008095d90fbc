//! The commands with which a definition is written: `infer`, `check` and `test`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use super::args::{Infer, Test};
use super::exit::{self, Shortfalls};
use super::terminal::print;
use crate::definition::{Definition, FilesSource};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::operation::{check, families, fixtures, infer};
use crate::pipeline::Context;
use crate::settings::Settings;
use crate::storage::Location;

pub async fn infer(flags: &Infer, settings: &Settings) -> Result<ExitCode> {
    let context = Context::new(settings);
    let whole = flags.input.definition(settings).await?;
    let (Some(folder), Some(tables), Some(source)) = (&flags.split, &flags.tables, whole.files()) else {
        print(infer::infer(&whole, &format!("{}_table", whole.name), &context).await?)?;
        return Ok(ExitCode::SUCCESS);
    };
    let tables = Location::parse(tables)?;
    let definition_for = async |source: FilesSource| flags.input.definition_for("stream", source, settings).await;
    let families = families::families(source, definition_for, &context).await?;
    if families.is_empty() {
        return Err(Error::fatal(format!("nothing to infer from: {} has no files", source.path)));
    }
    let mut status = ExitCode::SUCCESS;
    for family in families {
        let path = folder.join(format!("{}.yaml", family.name));
        let definition = flags.input.definition_for(&family.name, family.source, settings).await?;
        let outcome = match infer::infer(&definition, &tables.join(&family.name).to_string(), &context).await {
            Ok(text) if write_new(&path, &text)? => format!("{} file(s)", family.files.len()),
            Ok(_) => "exists, and is left as it is".to_owned(),
            Err(error) if error.kind == ErrorKind::Transient => return Err(error),
            Err(error) => {
                status = exit::INCOMPLETE.into();
                format!("not written: {error}")
            }
        };
        print(printable(&format!("{}: {outcome}", path.display())) + "\n")?;
    }
    Ok(status)
}

/// Returns false if the file exists.
fn write_new(path: &Path, text: &str) -> Result<bool> {
    let create = || {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::File::create_new(path)?.write_all(text.as_bytes())
    };
    match create() {
        Ok(()) => Ok(true),
        Err(_) if path.is_file() => Ok(false),
        Err(cause) => Err(Error::fatal(format!("cannot write {}: {cause}", path.display()))),
    }
}

pub async fn check(path: &Path, as_json: bool, is_strict: bool, settings: &Settings) -> Result<ExitCode> {
    let context = Context::new(settings);
    let definition = context.load_definition(path).await?;
    let report = check::check(&definition, &context).await?;
    print(if as_json { serde_json::to_string(&report)? + "\n" } else { report.to_string() })?;
    if report.loads_nothing() {
        eprintln!("no row of the sample would load");
    }
    let shortfalls = Shortfalls {
        quarantined: report.counts.rows_quarantined,
        is_overdue: report.overdue,
        matches_nothing: report.matches_nothing,
        ..Shortfalls::default()
    };
    let is_incomplete =
        (is_strict && shortfalls.report(&definition.name)) || report.files_failed > 0 || report.loads_nothing();
    Ok(if is_incomplete { exit::INCOMPLETE.into() } else { ExitCode::SUCCESS })
}

pub async fn test(flags: &Test, settings: &Settings) -> Result<ExitCode> {
    // The variables that a test lacks name the real locations and their secrets, which it does not use.
    let definition = Definition::load_with(&flags.definition, Some("unset"))?;
    if !flags.input.exists() {
        return Err(Error::invalid(format!("--input {} does not exist", flags.input.display())));
    }
    let context = Context::new(settings);
    let (rows, totals) = fixtures::run(&definition, &flags.input, &context).await?;
    print(format!("Ran {totals}.\n"))?;
    let expected = flags.expect.display();
    if flags.update {
        std::fs::write(&flags.expect, rows.to_csv()?)
            .map_err(|cause| Error::fatal(format!("cannot write {expected}: {cause}")))?;
        print(format!("Wrote {} row(s) to {expected}.\n", rows.count()))?;
    } else if let Some(difference) = rows.compare(&flags.expect, &context).await? {
        print(difference.to_string())?;
        return Ok(ExitCode::FAILURE);
    } else {
        print(format!("The {} row(s) are as {expected} expects.\n", rows.count()))?;
    }
    Ok(if totals.files_failed > 0 { exit::INCOMPLETE.into() } else { ExitCode::SUCCESS })
}
