//! The parts of a stream's plan that stored data depends on: its columns, output mode and state.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::InputSchema;
use crate::schema::Column;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredOutputMode {
    #[default]
    Append,
    Update,
    Complete,
}

/// The parts of a plan that stored data depends on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredPlan {
    pub input: InputSchema,
    pub output: Vec<Column>,
    pub output_mode: StoredOutputMode,
    /// The columns by which a table's rows are found.
    pub upsert_keys: Option<Vec<String>>,
    pub is_snapshot: bool,
    pub states: Vec<StoredState>,
    #[serde(default)]
    pub literals: LiteralTypes,
}

/// The type that an expression's result takes from a literal such as `0.175`. The arithmetic is exact either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LiteralTypes {
    /// A stream that began in format 2 keeps doubles, because its tables and state hold such results as doubles.
    #[default]
    Double,
    Decimal,
}

/// What earlier files have shown about their formats. It decides how to read a file whose own values are ambiguous.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FormatHints {
    pub date_order: HintCounts,
    /// The evidence for each decimal mark. It is kept by separator, which tells one kind of sender from another.
    pub decimal_mark: BTreeMap<String, HintCounts>,
    /// The only currency sign that each column's numbers may have, by the column's name in lower case.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub currencies: BTreeMap<String, char>,
}

impl AddAssign<&Self> for FormatHints {
    fn add_assign(&mut self, other: &Self) {
        self.date_order += other.date_order;
        for (column, sign) in &other.currencies {
            self.currencies.entry(column.clone()).or_insert(*sign);
        }
        for (sep, counts) in &other.decimal_mark {
            *self.decimal_mark.entry(sep.clone()).or_default() += *counts;
        }
    }
}

/// How many values fitted only the first, or only the second, of two readings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HintCounts(pub u64, pub u64);

impl AddAssign for HintCounts {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
        self.1 += other.1;
    }
}

/// A description of the state that one step stores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredState {
    /// The step's keys, windows and functions in words. State belongs to the step with the same signature.
    pub signature: String,
    /// Whether an edit may add or remove this state, as it may for the state of a rule.
    pub optional: bool,
    /// The columns of stored rows. New ones join at the end, so older rows stay readable. So does a column whose
    /// cells change with its type.
    pub columns: Vec<Column>,
}
