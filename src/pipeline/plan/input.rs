//! The columns that a stream reads, from its `schema`, its `schema_hints` and what earlier batches found.

use crate::definition::OnNewColumns;
use crate::format::Options;
use crate::record::{FixedBy, InputColumn, InputSchema, Origin, StoredPlan};
use crate::schema::{Column, merged, overridden, same_name};

/// Returns the declared columns and those that earlier batches found. The schema is empty if there are neither.
pub fn known_input(options: &Options, stored: Option<&StoredPlan>) -> InputSchema {
    let of_new_stream = InputSchema { infers_times: true, ..InputSchema::default() };
    let mut input = stored.map_or(of_new_stream, |plan| plan.input.clone());
    if options.declared.is_empty() {
        return with_hints(input, options);
    }
    let declared = options.declared.iter().map(|field| {
        let mut declared = InputColumn::new(Column::new(field.name(), field.data_type().clone()), Origin::Declared);
        declared.required = !field.is_nullable();
        // A declared struct keeps the fields that were added to it.
        if field.data_type().is_nested()
            && options.new_columns == OnNewColumns::Add
            && let Some(earlier) = input.columns.iter().find(|found| same_name(field.name(), &found.column.name))
        {
            let widened = overridden(earlier.observed_type(), field.data_type());
            declared.set_observed_type(merged(field.data_type(), &widened).unwrap_or(widened));
        }
        declared
    });
    let declared: Vec<InputColumn> = declared.collect();
    input.columns.retain(|found| {
        matches!(found.origin, Origin::Added | Origin::Folder)
            && !options.declared.iter().any(|field| same_name(field.name(), &found.column.name))
    });
    input.columns.splice(..0, declared);
    with_hints(input, options)
}

/// Gives the columns that `schema_hints` names their types. The fields of a struct that it leaves out stay inferred.
pub fn with_hints(mut input: InputSchema, options: &Options) -> InputSchema {
    for column in &mut input.columns {
        if let Some(hint) = options.hints.type_of(&column.column.name) {
            column.set_observed_type(overridden(column.observed_type(), hint));
            column.fixed_by = if hint.is_nested() { column.fixed_by } else { Some(FixedBy::Hint) };
        }
    }
    input
}
