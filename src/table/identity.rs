//! Identity columns. A batch takes values beyond the column's high water mark, and its commit moves the mark past them.

use std::collections::BTreeMap;

use arrow::array::Int64Array;
use deltalake::kernel::{Metadata, MetadataValue, StructField};
use parking_lot::Mutex;

use super::Table;
use super::configuration::{Configuration, numeric_annotation};
use crate::error::{Error, Result};
use crate::record::IdentityRange;

const HIGH_WATER_MARK: &str = "delta.identity.highWaterMark";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Identity {
    pub start: i64,
    step: i64,
    pub takes_given_values: bool,
}

impl Identity {
    pub fn of(field: &StructField) -> Option<Self> {
        Some(Self {
            start: numeric_annotation(field, "delta.identity.start")?,
            step: numeric_annotation(field, "delta.identity.step").filter(|step| *step != 0)?,
            takes_given_values: field.metadata().get("delta.identity.allowExplicitInsert")
                == Some(&MetadataValue::Boolean(true)),
        })
    }

    /// The first of the column's values that lies beyond its high water mark.
    fn next(self, field: &StructField) -> i128 {
        let (start, step) = (i128::from(self.start), i128::from(self.step));
        let steps_to = |mark: i64| ((i128::from(mark) - start) * step.signum()).div_euclid(step.abs());
        start + step * numeric_annotation(field, HIGH_WATER_MARK).map_or(0, |mark| (steps_to(mark) + 1).max(0))
    }
}

/// Hands out the values of one batch to all its writers.
#[derive(Default)]
pub struct IdentityValues(Mutex<BTreeMap<String, Counter>>);

struct Counter {
    first: i128,
    step: i128,
    taken: i128,
}

impl IdentityValues {
    pub fn new(table: &Table) -> Self {
        let counter = |field: &StructField| {
            let identity = Identity::of(field)?;
            Some((field.name().clone(), Counter { first: identity.next(field), step: identity.step.into(), taken: 0 }))
        };
        Self(Mutex::new(table.configuration.schema.fields().filter_map(counter).collect()))
    }

    pub(super) fn take(&self, column: &str, count: usize) -> Result<Int64Array> {
        let mut counters = self.0.lock();
        let counter = counters
            .get_mut(column)
            .ok_or_else(|| Error::transient(format!("`{column}` is no identity column any more")))?;
        let taken = counter.taken..counter.taken + count as i128;
        counter.taken = taken.end;
        let values =
            taken.map(|steps| i64::try_from(counter.first + steps * counter.step)).collect::<Result<Vec<_>, _>>();
        values
            .map(Int64Array::from)
            .map_err(|_| Error::fatal(format!("the identity column `{column}` has no values left")))
    }

    /// The values that were taken, by column.
    pub fn ranges(&self) -> BTreeMap<String, IdentityRange> {
        let range = |Counter { first, step, taken }: &Counter| IdentityRange {
            first: *first as i64,
            last: (first + (taken - 1) * step) as i64,
        };
        self.0
            .lock()
            .iter()
            .filter(|(_, counter)| counter.taken > 0)
            .map(|(column, counter)| (column.clone(), range(counter)))
            .collect()
    }
}

impl Configuration {
    /// Whether no other writer can have taken any of these values.
    pub fn has_unused_identities(&self, ranges: &BTreeMap<String, IdentityRange>) -> bool {
        ranges.iter().all(|(column, range)| {
            let Some((field, identity)) =
                self.schema.field(column).and_then(|field| Some((field, Identity::of(field)?)))
            else {
                return false;
            };
            (i128::from(range.first) - identity.next(field)) * i128::from(identity.step.signum()) >= 0
        })
    }

    pub fn move_high_water_marks(&mut self, ranges: &BTreeMap<String, IdentityRange>) -> Result<()> {
        if ranges.is_empty() {
            return Ok(());
        }
        let moved = |field: &StructField| match ranges.get(field.name()) {
            Some(range) => field.clone().add_metadata([(HIGH_WATER_MARK, MetadataValue::Number(range.last))]),
            None => field.clone(),
        };
        self.set_fields(self.schema.fields().map(moved).collect())
    }
}

/// The metadata as JSON, with its schema parsed, for comparing it with another.
pub(super) fn without_high_water_marks(metadata: &Metadata) -> serde_json::Value {
    let mut json = serde_json::to_value(metadata).unwrap_or_default();
    json["schemaString"] = serde_json::from_str(metadata.schema_string()).unwrap_or_default();
    for field in json["schemaString"]["fields"].as_array_mut().into_iter().flatten() {
        field["metadata"].as_object_mut().map(|annotations| annotations.remove(HIGH_WATER_MARK));
    }
    json
}

#[test]
fn the_next_value_is_on_the_sequence_and_beyond_the_mark() {
    let next = |start, step, mark: Option<i64>| {
        let marks = mark.map(|mark| (HIGH_WATER_MARK, MetadataValue::Number(mark)));
        let field = StructField::nullable("id", deltalake::kernel::DataType::LONG).with_metadata(marks);
        Identity { start, step, takes_given_values: false }.next(&field)
    };
    assert_eq!(
        [next(100, 10, None), next(100, 10, Some(120)), next(100, 10, Some(125)), next(100, 10, Some(7))],
        [100, 130, 130, 100]
    );
    assert_eq!([next(-1, -5, None), next(-1, -5, Some(-6)), next(-1, -5, Some(-7))], [-1, -11, -11]);
}
