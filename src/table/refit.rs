//! Writes a committed batch's files again if the table has changed since they were written, as when another program
//! adds a constraint, turns on column mapping or takes the same identity values.

use std::collections::BTreeMap;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::configuration::Configuration;
use super::layout::{Fit, Request};
use super::mapping::Mapping;
use super::{Encoding, Enforcer, IdentityValues, Publication, Table, TableWriter};
use crate::error::{Error, Result};
use crate::format::write::json_lines;
use crate::record::{DataFile, IdentityRange, TableWrite, WriteMode};
use crate::schema::{Column, DistinctNames, arrow_schema, safe_name, same_name};

/// A write as the table takes it now.
pub(super) struct Refitted {
    /// The table as it is once it holds the write.
    pub configuration: Configuration,
    pub fit: Fit,
    pub files: Vec<DataFile>,
    /// The rows that the table no longer takes, under the names of the layout.
    pub refused_rows: Vec<RecordBatch>,
    pub refusals: Vec<RefusedRow>,
}

/// A row of a committed batch that breaks a rule which the table gained before the batch was published.
#[derive(Serialize, Deserialize)]
pub struct RefusedRow {
    pub json: String,
    pub cause: String,
}

impl Table {
    /// Whether the write's files can be added to the table as they are.
    pub(super) fn takes_as_written(&self, write: &TableWrite) -> Result<bool> {
        let (fit, configuration) = self.fit_write(write)?;
        Ok(is_as_written(write, &fit, &configuration))
    }

    /// A column that was renamed meanwhile is found by its physical name.
    pub(super) fn fit_write(&self, write: &TableWrite) -> Result<(Fit, Configuration)> {
        let (then, now) = (Mapping::of_write(write.terms.mapping.as_ref())?, self.configuration.mapping());
        let new_name = |column: &Column| {
            now.logical_name(then.physical_name(&column.name)).filter(|_| now.is_active()).map(str::to_owned)
        };
        let mut names = DistinctNames::default();
        write.given_columns().iter().filter_map(new_name).for_each(|name| _ = names.claim(&name));
        // A column that was dropped comes back, under another name if a renamed column has taken its own.
        let mut renamed = |column: &Column| new_name(column).unwrap_or_else(|| names.claim_like(&column.name, 2));
        let columns = Vec::from_iter(
            write.given_columns().iter().map(|column| Column::new(renamed(column), column.data_type.clone())),
        );
        let widened = write.given_columns().iter().zip(&columns);
        let widened = widened.filter(|(given, _)| {
            write.terms.widened.iter().any(|name| same_name(name, &safe_name(&given.name)) || *name == given.name)
        });
        let widened = Vec::from_iter(widened.map(|(_, column)| column.name.clone()));
        let partition_by =
            if let WriteMode::Rebuild { partition_by } = &write.mode { Some(&partition_by[..]) } else { None };
        self.fit_and_evolve(Request {
            columns: &columns,
            partition_by: partition_by.unwrap_or_default(),
            properties: &write.properties,
            widened: &widened,
            is_rebuild: partition_by.is_some(),
        })
    }

    pub(super) async fn refit(&self, publication: &Publication<'_>) -> Result<Refitted> {
        let write = publication.write;
        let (fit, configuration) = self.fit_write(write)?;
        let is_as_written = is_as_written(write, &fit, &configuration);
        let mut refitted =
            Refitted { configuration, fit, files: write.files.clone(), refused_rows: Vec::new(), refusals: Vec::new() };
        let identities = match is_as_written {
            true if write.files.is_empty() => BTreeMap::new(),
            true => write.terms.identities.clone(),
            false => self.write_again(publication, &mut refitted).await?,
        };
        refitted.configuration.move_high_water_marks(&identities).map(|()| refitted)
    }

    /// The files that are replaced are never added to the table, so a sweep deletes them.
    async fn write_again(
        &self,
        publication: &Publication<'_>,
        refitted: &mut Refitted,
    ) -> Result<BTreeMap<String, IdentityRange>> {
        let Publication { write, batch, .. } = *publication;
        tracing::info!(
            "{} has changed since batch {batch} was written, so its files are written again",
            self.folder.location
        );
        let enforcer = Enforcer::new(&refitted.fit)?;
        let identities = IdentityValues::new(self);
        let layout = &refitted.fit.layout;
        let author = self.tag().at(Some(batch)).holding(self.tag().rows_in(write.files.iter().map(|file| &*file.path)));
        let mut writer = TableWriter::new(&self.folder, layout, Encoding::Delta(write.compression.into()), author)?;
        let (mapping, schema) = (Mapping::of_write(write.terms.mapping.as_ref())?, arrow_schema(write.given_columns()));
        for file in &write.files {
            let copy = |mut rows: RecordBatch| {
                loop {
                    let causes: BTreeMap<_, _> =
                        enforcer.bad_rows(&rows)?.into_iter().rev().map(|bad| (bad.row, bad.detail)).collect();
                    if causes.is_empty() {
                        return writer.write(&enforcer.fill(&rows, &identities)?).map(|()| true);
                    }
                    let is_bad =
                        BooleanArray::from_iter((0..rows.num_rows()).map(|row| Some(causes.contains_key(&row))));
                    let refused = filter_record_batch(&rows, &is_bad)?;
                    let lines = json_lines(&refused)?;
                    refitted.refusals.extend(
                        lines
                            .lines()
                            .zip(causes.into_values())
                            .map(|(json, cause)| RefusedRow { json: json.to_owned(), cause }),
                    );
                    refitted.refused_rows.push(super::conform::conform_in_order(&refused, &layout.schema())?);
                    rows = filter_record_batch(&rows, &arrow::compute::not(&is_bad)?)?;
                }
            };
            self.scan_with(&mapping, &file.into(), &schema, copy).await?;
        }
        refitted.files = block_in_place(|| writer.finish())?.keep();
        Ok(identities.ranges())
    }

    /// Stores the refused rows in the checkpoint until the quarantine has them. Returns the number by which the commit
    /// names that file, since another attempt at the commit may refuse other rows.
    pub(super) async fn store_refusals(&self, publication: &Publication<'_>, refusals: &[RefusedRow]) -> Result<i64> {
        let number = (publication.batch as i64) << ATTEMPT_BITS | fastrand::i64(0..1 << ATTEMPT_BITS);
        publication.checkpoint.write(&publication.refusals_name(number), serde_json::to_vec(refusals)?.into()).await?;
        Ok(number)
    }

    /// The rows of a published batch that the table did not take.
    pub async fn refusals(&self, publication: &Publication<'_>) -> Result<Vec<RefusedRow>> {
        let number = self.transactions.get(&self.app_id("-refused"));
        let Some(&number) = number.filter(|number| *number >> ATTEMPT_BITS == publication.batch as i64) else {
            return Ok(Vec::new());
        };
        let name = publication.refusals_name(number);
        let stored = publication.checkpoint.read(&name).await?;
        Ok(serde_json::from_slice(
            &stored.ok_or_else(|| Error::transient(format!("{}/{name} is gone", publication.checkpoint.location)))?,
        )?)
    }
}

/// The number of a file of refused rows has the batch in its high bits, and this many random bits.
const ATTEMPT_BITS: u32 = 20;

impl Publication<'_> {
    fn refusals_name(&self, number: i64) -> String {
        format!("{}refused-{number}.json", crate::record::receipts(self.batch))
    }
}

fn is_as_written(write: &TableWrite, fit: &Fit, table: &Configuration) -> bool {
    let mapping = table.mapping();
    let partition_by = &fit.layout.partition_by;
    let has_partition = |file: &DataFile| {
        file.partition.len() == partition_by.len()
            && partition_by.iter().all(|name| file.partition.contains_key(mapping.physical_name(name)))
    };
    write.files.is_empty()
        || (write.columns == fit.layout.columns
            && write.terms.fingerprint == fit.fingerprint()
            && write.files.iter().all(has_partition)
            && table.has_unused_identities(&write.terms.identities))
}
