//! The columns that a stream reads its source into, and what is known about their types.

use arrow::datatypes::{DataType, Schema};
use serde::{Deserialize, Serialize};

use super::FormatHints;
use crate::schema::{
    Column, has_leaf, leaf_count, merged, parse_partial_type, same_name, storable_as_declared, type_name, with_leaves,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InputSchema {
    pub columns: Vec<InputColumn>,
    #[serde(rename = "habits")]
    pub hints: FormatHints,
    /// Whether JSON strings may be inferred as dates and timestamps. In a stream that began in format 2 they are text.
    #[serde(default)]
    pub infers_times: bool,
}

impl InputSchema {
    /// How many cells a row takes: one for each leaf of each column.
    pub fn cells_per_row(&self) -> usize {
        self.columns.iter().map(|input| leaf_count(&input.column.data_type)).sum()
    }

    /// Compares these columns with those that the stream reads now.
    pub fn retyping_to(&self, now: &Schema) -> Retyping {
        let mut retyping = Retyping::default();
        for (at, input) in self.columns.iter().enumerate() {
            let mut fields = now.fields().get(at).into_iter().chain(now.fields());
            let field = fields.find(|field| same_name(field.name(), &input.column.name));
            if field.is_some_and(|field| merged(&input.column.data_type, field.data_type()).is_none()) {
                retyping.has_changes = true;
                retyping.has_first_values |= input.partial_type.is_some();
            }
        }
        retyping
    }
}

/// How the types of the input's columns differ from those of the last batch.
#[derive(Clone, Copy, Default)]
pub struct Retyping {
    pub has_changes: bool,
    /// Whether a column that was text only for want of values has got its type.
    pub has_first_values: bool,
}

impl Retyping {
    /// Returns the type from which a column that steps make widens. It is not known which of those columns follow from
    /// one without values, so all text counts as such here, and the values in the table decide.
    pub fn earlier_type(self, stored: &DataType) -> DataType {
        with_leaves(stored, &|leaf| {
            if self.has_first_values && *leaf == DataType::Utf8 { DataType::Null } else { leaf.clone() }
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputColumn {
    #[serde(flatten)]
    pub column: Column,
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fixed_by: Option<FixedBy>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    partial_type: Option<PartialType>,
    /// Why the column could not widen when its values asked for it. A new process tries again.
    #[serde(skip)]
    pub obstacle: Option<String>,
}

impl InputColumn {
    pub fn new(column: Column, origin: Origin) -> Self {
        Self { column, origin, required: false, fixed_by: None, partial_type: None, obstacle: None }
    }

    /// The column's type, with `Null` for the parts that have had no value. The column stores those as text.
    pub fn observed_type(&self) -> &DataType {
        self.partial_type.as_ref().map_or(&self.column.data_type, |partial| &partial.0)
    }

    pub fn set_observed_type(&mut self, observed: DataType) {
        self.column.data_type = storable_as_declared(&observed).unwrap_or(DataType::Utf8);
        self.partial_type = has_leaf(&observed, &DataType::is_null).then_some(PartialType(observed));
    }

    /// Makes text the lasting type of the parts that have had no value.
    pub fn settle_type(&mut self) {
        self.partial_type = None;
    }

    /// Whether the column's type follows its values.
    pub fn may_widen(&self) -> bool {
        matches!(self.origin, Origin::Inferred | Origin::Added) && self.fixed_by.is_none() && self.obstacle.is_none()
    }

    /// Whether the user has named the column's type, so that a value need not be one that inference would give it.
    pub fn is_typed_by_user(&self) -> bool {
        self.origin == Origin::Declared || self.fixed_by == Some(FixedBy::Hint)
    }

    /// Ends the message about a value that does not fit the column.
    pub fn way_out(&self) -> String {
        let example = match self.column.data_type.is_nested() {
            true => String::new(),
            false => format!(", such as `schema_hints: {} string`", crate::schema::quote_name(&self.column.name)),
        };
        match &self.obstacle {
            _ if self.is_typed_by_user() => String::new(),
            Some(obstacle) => format!("; the column cannot widen, because {obstacle}"),
            None => format!("; to load it, name a wider type in `schema_hints`{example}, and `replay`"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Declared,
    /// The column was in the first file of a stream with no declared schema.
    Inferred,
    /// A later file added the column.
    Added,
    /// The column comes from a `key=value` folder.
    Folder,
}

/// What gave its type to a column that `schema` does not declare, if its values did not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FixedBy {
    Hint,
    /// The table had the column before the stream did.
    Table,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct PartialType(DataType);

impl From<PartialType> for String {
    fn from(partial: PartialType) -> Self {
        type_name(&partial.0)
    }
}

impl TryFrom<String> for PartialType {
    type Error = crate::error::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        parse_partial_type(&text).map(Self)
    }
}
