//! The `lookup` step, which joins each row to the row of another table that has its key.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::pass::Failures;
use super::{Pass, Reject, Rows, Stage};
use crate::definition::{self, Level, OnMissing};
use crate::error::{Error, Result, excerpt, printable};
use crate::lookup::{Index, Joined};
use crate::record::Reason;
use crate::schema::{Column, DistinctNames, arrow_schema, find_column, type_name};
use crate::table::{conform_column, fitted};

pub struct Lookup {
    index: Arc<Index>,
    keys: Vec<usize>,
    missing: OnMissing,
    /// The code under which the rows without a match are counted.
    pub code: (Arc<str>, Level),
    key_names: String,
    /// Whether the stream has a `mask`, so that no error may quote a key.
    pub hides_keys: bool,
    pub schema: SchemaRef,
}

impl Lookup {
    pub fn new(given: &definition::Lookup, index: Arc<Index>, input: &SchemaRef) -> Result<Self> {
        let key = |(name, theirs): (&String, &Column)| {
            let column = find_column(input.fields(), name)?;
            let ours = input.field(column).data_type();
            if !(ours.is_integer() && theirs.data_type.is_integer())
                && fitted(&theirs.data_type, ours).as_ref() != Some(&theirs.data_type)
            {
                let (ours, wanted) = (type_name(ours), type_name(&theirs.data_type));
                return Err(Error::invalid(format!(
                    "`{name}` is a {ours}, and the table's `{}` a {wanted}; declare or cast it as {wanted}",
                    theirs.name
                )));
            }
            Ok(column)
        };
        let keys: Vec<usize> =
            given.keys.keys().zip(&index.keys).map(key).collect::<Result<_>>().map_err(|error| error.at("keys"))?;
        let columns = [Column::all_of(input), index.values.clone()].concat();
        let mut names = DistinctNames::default();
        if let Some(Column { name, .. }) = columns.iter().find(|column| !names.claim(&column.name)) {
            return Err(Error::invalid(format!(
                "the rows already have a column `{name}`; write `{name} as` another name"
            ))
            .at("columns"));
        }
        let key_names = Vec::from_iter(keys.iter().map(|&key| input.field(key).name().as_str())).join(",");
        let level = if given.missing == OnMissing::Quarantine { Level::Error } else { Level::Warning };
        let code = (format!("lookup_missing({key_names})").into(), level);
        Ok(Self {
            index,
            keys,
            missing: given.missing,
            code,
            key_names,
            hides_keys: false,
            schema: arrow_schema(&columns),
        })
    }

    /// Integers of all widths hash alike, so only other keys have to take the table's type.
    fn keys_of(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let key = |(&column, theirs): (&usize, &Column)| match rows.column(column) {
            values if theirs.data_type.is_integer() => Ok(Arc::clone(values)),
            values => conform_column(values, &theirs.data_type),
        };
        self.keys.iter().zip(&self.index.keys).map(key).collect()
    }

    /// Spells a row's key for a message, such as `id = 7`.
    fn describe(&self, keys: &[ArrayRef], row: usize) -> String {
        let part = |(values, column): (&ArrayRef, &Column)| {
            let value = ArrayFormatter::try_new(values, &FormatOptions::new().with_null("null"))
                .map(|values| values.value(row).to_string());
            format!("{} = {}", column.name, excerpt(&value.unwrap_or_default()))
        };
        Vec::from_iter(keys.iter().zip(&self.index.keys).map(part)).join(", ")
    }
}

impl Stage for Lookup {
    fn apply(&self, rows: Rows, pass: &mut Pass) -> Result<Rows> {
        let keys = self.keys_of(&rows.batch)?;
        let table = printable(&self.index.location);
        let Joined { values, is_missing } = self.index.join(&keys)?.map_err(|row| {
            let key = if self.hides_keys { "the same key".to_owned() } else { self.describe(&keys, row) };
            Error::fatal(format!(
                "the table {table} has several rows with {key}, and a lookup needs one; mend the table, or narrow it with `where`"
            ))
        })?;
        let columns = rows.batch.columns().iter().cloned().chain(values).collect();
        let rows = Rows { batch: RecordBatch::try_new(Arc::clone(&self.schema), columns)?, ..rows };
        let Some(first) = is_missing.set_indices().next() else { return Ok(rows) };
        let (code, level) = self.code.clone();
        pass.account.failures.push(Failures {
            code,
            level,
            count: is_missing.count_set_bits() as u64,
            origin: rows.origins[first],
        });
        match self.missing {
            OnMissing::Keep => Ok(rows),
            OnMissing::Drop => rows.retain(&!&is_missing, &mut pass.account.counts.rows_filtered),
            OnMissing::Quarantine => pass.reject(rows, &is_missing, |row| {
                let detail = format!("{}: {table} has no row with {}", self.code.0, self.describe(&keys, row));
                Reject::new(Reason::Check, Some(&self.key_names), detail).with_codes(vec![Arc::clone(&self.code.0)])
            }),
        }
    }
}
