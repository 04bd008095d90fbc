//! The `check` step tests rows against rules, marks the failing rows with codes, and applies `on_error`.

mod probe;
mod rules;

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanBufferBuilder, ListBuilder, RecordBatch, StringBuilder, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, SchemaRef};

pub use self::probe::precheck;
use self::probe::{Probe, Subject, probes};
pub use self::rules::{is_postcode, typed_value};
use super::dedup::Keys;
use super::pass::{ErrorRate, Failures};
use super::{Pass, Reject, Rows, Stage};
use crate::definition::{self, Level, OnError};
use crate::error::{Error, Result};
use crate::record::Reason;
use crate::schema::{Column, arrow_schema, list_of, same_name};
use crate::sql::{Dialect, Expression};
use crate::state::{Key, NEVER};

const MARK_COLUMNS: [(&str, Level); 2] = [("_errors", Level::Error), ("_warnings", Level::Warning)];

pub struct Check {
    step: usize,
    on_error: OnError,
    max_error_rate: Option<f64>,
    probes: Vec<Probe>,
    pub schema: SchemaRef,
    /// The positions of the `_errors` and `_warnings` columns. If an earlier check made them, this one appends to them.
    pub marks: [usize; 2],
}

/// The working data of one `duplicates` rule for one chunk.
struct DuplicatesRule<'a> {
    keys: Vec<Key>,
    keyless: BooleanBuffer,
    is_claimed: bool,
    rejects_repeats: bool,
    repeats: BooleanBufferBuilder,
    failing: &'a mut BooleanBuffer,
}

impl Check {
    /// `new_slot` is called for each `duplicates` rule, and returns the slot of that rule's state.
    pub fn new(
        check: &definition::Check,
        step: usize,
        input: &SchemaRef,
        dialect: Dialect,
        new_slot: &mut dyn FnMut(&Keys) -> Result<usize>,
    ) -> Result<Self> {
        let mut all = Vec::new();
        for (position, rule) in check.rules.iter().enumerate() {
            all.extend(probes(rule, input, dialect, new_slot).map_err(|error| error.at(format!("rules[{position}]")))?);
        }
        let mut columns = Column::all_of(input);
        let mut marks = [0; 2];
        for (mark, (name, _)) in marks.iter_mut().zip(MARK_COLUMNS) {
            *mark = columns.iter().position(|column| same_name(&column.name, name)).unwrap_or(columns.len());
            match columns.get(*mark) {
                None => columns.push(Column::new(name, list_of(DataType::Utf8))),
                Some(column) if column.data_type == list_of(DataType::Utf8) => {}
                Some(_) => {
                    return Err(Error::invalid(format!(
                        "`check` adds `{name}`, and the rows have one; rename it with `select`"
                    )));
                }
            }
        }
        let on_error = check.on_error;
        let max_error_rate = check.max_error_rate;
        Ok(Self { step, on_error, max_error_rate, probes: all, schema: arrow_schema(&columns), marks })
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.probes
            .iter()
            .filter_map(|probe| if let Subject::Sql(expression) = &probe.subject { Some(expression) } else { None })
    }

    pub fn codes(&self) -> impl Iterator<Item = (Arc<str>, Level)> {
        self.probes.iter().map(|probe| (Arc::clone(&probe.code), probe.level))
    }

    /// Returns, for each probe, the rows that fail it.
    fn failing(&self, batch: &RecordBatch, conditions: Vec<ArrayRef>, pass: &mut Pass) -> Result<Vec<BooleanBuffer>> {
        let mut conditions = conditions.into_iter();
        let none = BooleanBuffer::new_unset(batch.num_rows());
        let fails = |passes: &BooleanBuffer, values: &ArrayRef, null_fails: bool| match values.nulls() {
            None => !passes,
            Some(valid) if null_fails => !&(passes & valid.inner()),
            Some(valid) => &!passes & valid.inner(),
        };
        let mut failing = Vec::new();
        for probe in &self.probes {
            failing.push(match &probe.subject {
                Subject::Column { column, test, null_fails } => {
                    fails(&test(batch.column(*column))?, batch.column(*column), *null_fails)
                }
                Subject::Sql(_) => {
                    conditions.next().map_or(none.clone(), |values| fails(values.as_boolean().values(), &values, false))
                }
                Subject::Duplicates { .. } => none.clone(),
            });
        }
        // A rejected row does not claim its key, so that a corrected copy of the row is not taken for a duplicate.
        let rejected =
            if self.on_error == OnError::Keep { none } else { self.any(&failing, Level::Error, batch.num_rows()) };
        self.find_duplicates(batch, &rejected, &mut failing, pass)?;
        Ok(failing)
    }

    /// Tests each row against all `duplicates` rules before claiming its key for any of them, since one of those rules
    /// may reject the row.
    fn find_duplicates(
        &self,
        batch: &RecordBatch,
        rejected: &BooleanBuffer,
        failing: &mut [BooleanBuffer],
        pass: &mut Pass,
    ) -> Result<()> {
        let mut rules = Vec::new();
        let mut slots = Vec::new();
        for (probe, failing) in self.probes.iter().zip(failing) {
            let Subject::Duplicates { keys, slot } = &probe.subject else { continue };
            slots.push(*slot);
            rules.push(DuplicatesRule {
                keys: keys.of(batch, pass.moment.seed),
                keyless: keys.all_null(batch),
                is_claimed: pass.claims.has(*slot),
                rejects_repeats: probe.level == Level::Error && self.on_error != OnError::Keep,
                repeats: BooleanBufferBuilder::new(batch.num_rows()),
                failing,
            });
        }
        if rules.is_empty() {
            return Ok(());
        }
        pass.with_states(&slots, |states| {
            rules.iter().zip(&mut *states).try_for_each(|(rule, state)| state.fetch(&rule.keys))?;
            for row in 0..batch.num_rows() {
                let mut is_rejected = rejected.value(row);
                for (rule, state) in rules.iter_mut().zip(&*states) {
                    state.look_ahead(&rule.keys, row);
                    let repeats = !rule.keyless.value(row) && !rule.is_claimed && state.get(rule.keys[row]).is_some();
                    rule.repeats.append(repeats);
                    is_rejected |= repeats && rule.rejects_repeats;
                }
                for (rule, state) in rules.iter().zip(&mut *states) {
                    if !is_rejected && !rule.keyless.value(row) {
                        state.claim(rule.keys[row], NEVER);
                    }
                }
            }
            Ok(())
        })?;
        rules.iter_mut().for_each(|rule| *rule.failing = rule.repeats.finish());
        Ok(())
    }

    fn at_level<'a>(
        &'a self,
        failing: &'a [BooleanBuffer],
        level: Level,
    ) -> impl Iterator<Item = (&'a Probe, &'a BooleanBuffer)> {
        self.probes.iter().zip(failing).filter(move |(probe, _)| probe.level == level)
    }

    fn any(&self, failing: &[BooleanBuffer], level: Level, rows: usize) -> BooleanBuffer {
        self.at_level(failing, level).fold(BooleanBuffer::new_unset(rows), |any, (_, failing)| &any | failing)
    }

    fn mark_column(
        &self,
        earlier: Option<&ArrayRef>,
        failing: &[BooleanBuffer],
        level: Level,
        rows: usize,
    ) -> ArrayRef {
        let any = self.any(failing, level, rows);
        if any.count_set_bits() == 0 || (level == Level::Error && self.on_error != OnError::Keep) {
            return earlier.cloned().unwrap_or_else(|| new_null_array(&list_of(DataType::Utf8), rows));
        }
        let mut lists = ListBuilder::with_capacity(StringBuilder::new(), rows).with_field(Field::new(
            "element",
            DataType::Utf8,
            true,
        ));
        for row in 0..rows {
            let earlier =
                earlier.filter(|earlier| earlier.is_valid(row)).map(|earlier| earlier.as_list::<i32>().value(row));
            if let Some(codes) = &earlier {
                lists.values().extend(codes.as_string::<i32>());
            }
            if any.value(row) {
                lists.values().extend(
                    self.at_level(failing, level)
                        .filter(|(_, failing)| failing.value(row))
                        .map(|(probe, _)| Some(&probe.code)),
                );
            }
            lists.append(earlier.is_some() || any.value(row));
        }
        Arc::new(lists.finish())
    }
}

impl Stage for Check {
    fn apply(&self, rows: Rows, pass: &mut Pass) -> Result<Rows> {
        let (Rows { batch, origins }, conditions) = pass.evaluate(rows, self.expressions())?;
        let failing = self.failing(&batch, conditions, pass)?;
        for (probe, failing) in self.probes.iter().zip(&failing) {
            if let Some(first) = failing.set_indices().next() {
                let code = Arc::clone(&probe.code);
                let count = failing.count_set_bits() as u64;
                pass.account.failures.push(Failures { code, level: probe.level, count, origin: origins[first] });
            }
        }
        let mut columns = batch.columns().to_vec();
        for (position, (_, level)) in self.marks.into_iter().zip(MARK_COLUMNS) {
            let marks = self.mark_column(batch.columns().get(position), &failing, level, origins.len());
            columns.resize(columns.len().max(position + 1), Arc::clone(&marks));
            columns[position] = marks;
        }
        let rows = Rows { batch: RecordBatch::try_new(Arc::clone(&self.schema), columns)?, origins };
        let failed = self.any(&failing, Level::Error, rows.count());
        if let Some(limit) = self.max_error_rate {
            pass.account.rates.push(ErrorRate {
                step: self.step,
                limit,
                failed: failed.count_set_bits() as u64 + pass.account.unevaluated,
                seen: rows.count() as u64 + pass.account.unevaluated,
            });
        }
        let failed_by = |row| {
            self.at_level(&failing, Level::Error).filter(move |(_, failing)| failing.value(row)).map(|(probe, _)| probe)
        };
        let codes = |row| failed_by(row).map(|probe| Arc::clone(&probe.code)).collect::<Vec<_>>();
        match self.on_error {
            OnError::Keep => Ok(rows),
            OnError::Drop => rows.retain(&!&failed, &mut pass.account.counts.rows_filtered),
            OnError::Quarantine => pass.reject(rows, &failed, |row| {
                Reject::new(
                    Reason::Check,
                    failed_by(row).find_map(|probe| probe.column.as_deref()),
                    codes(row).join(", "),
                )
                .with_codes(codes(row))
            }),
            OnError::Fail => {
                let first = failed.set_indices().next().map(|row| (rows.origins[row], codes(row)));
                pass.account.halt = pass.account.halt.take().or(first);
                Ok(rows)
            }
        }
    }
}
