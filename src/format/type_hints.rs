//! The types that `schema_hints` gives to some columns.

use arrow::datatypes::{DataType, Field};

use crate::record::InputSchema;
use crate::schema::{safe_name, same_name};

#[derive(Clone, Default)]
pub struct TypeHints(pub(super) Vec<Field>);

impl TypeHints {
    pub fn type_of(&self, column: &str) -> Option<&DataType> {
        self.0.iter().find(|hint| names(hint, column)).map(Field::data_type)
    }

    /// The names of the hints that no column has.
    pub fn unused(&self, input: &InputSchema) -> Vec<String> {
        let is_unused = |hint: &&Field| !input.columns.iter().any(|input| names(hint, &input.column.name));
        self.0.iter().filter(is_unused).map(|hint| hint.name().clone()).collect()
    }
}

fn names(hint: &Field, column: &str) -> bool {
    same_name(&safe_name(hint.name()), column)
}
