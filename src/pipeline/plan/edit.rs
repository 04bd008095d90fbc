//! Decides which edits to a definition are compatible with what the stream has stored.

use arrow::datatypes::DataType;

use crate::error::{Error, Result};
use crate::record::{InputColumn, StoredPlan};
use crate::schema::{Column, arrow_schema, merged, merged_with, same_name, timestamp, type_name, widens};

/// Refuses an edited plan that contradicts the stored one, and returns the columns of the output that it widens.
/// `file_column` is set for `on_change: replace`.
pub fn allow(stored: &StoredPlan, edited: &StoredPlan, file_column: Option<&str>) -> Result<Vec<String>> {
    if stored.is_snapshot != edited.is_snapshot {
        return Err(
            refusal(format!("the stream has run with `snapshot: {}`", stored.is_snapshot)).at("source.files.snapshot")
        );
    }
    if let Some(name) = file_column.filter(|name| !stored.output.iter().any(|column| same_name(&column.name, name))) {
        return Err(refusal(format!("the rows so far have no `{name}` to be replaced by")).at("source.files.on_change"));
    }
    if stored.output_mode != edited.output_mode {
        let mode = format!("{:?}", stored.output_mode).to_lowercase();
        return Err(refusal(format!("the stream has run in `{mode}` mode")).at("output_mode"));
    }
    let observed = |input: &InputColumn| Column::new(&input.column.name, input.observed_type().clone());
    let edited_input = Vec::from_iter(edited.input.columns.iter().map(|input| input.column.clone()));
    widened(&Vec::from_iter(stored.input.columns.iter().map(observed)), &edited_input, DataType::clone)
        .map_err(|error| error.at("schema"))?;
    let retyping = stored.input.retyping_to(&arrow_schema(&edited_input));
    let states = |plan: &StoredPlan| {
        // A rule's state may come and go, but it must not be lost because the type of its key has changed.
        let binding = plan.states.iter().filter(|state| !state.optional || retyping.has_changes);
        Some(binding.map(|state| state.signature.as_str()).collect::<Vec<_>>().join("; then "))
            .filter(|states| !states.is_empty())
            .unwrap_or_else(|| "no state".to_owned())
    };
    // The state of a snapshot lasts for one batch, so it need not match a column's new type.
    if states(stored) != states(edited) && !(stored.is_snapshot && retyping.has_changes) {
        return Err(refusal(format!("the stream has kept {}, and would now need {}", states(stored), states(edited)))
            .at("steps"));
    }
    if let Some((keys, _)) =
        stored.upsert_keys.as_ref().zip(edited.upsert_keys.as_ref()).filter(|(stored, edited)| stored != edited)
    {
        return Err(
            refusal(format!("the table's rows are found by {}, which would be renamed", keys.join(", "))).at("steps")
        );
    }
    widened(&stored.output, &edited.output, |stored| retyping.earlier_type(stored)).map_err(|error| error.at("steps"))
}

/// Returns the names of the columns whose types differ. Each must widen from `earlier_type` of its stored type.
fn widened(stored: &[Column], edited: &[Column], earlier_type: impl Fn(&DataType) -> DataType) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for (earlier, column) in retyped(stored, edited) {
        if !widens(&earlier_type(&earlier.data_type), &column.data_type) {
            let from = type_name(&earlier.data_type);
            let to = type_name(&column.data_type);
            return Err(refusal(format!("the type of `{}` would change from {from} to {to}", column.name)));
        }
        names.push(column.name.clone());
    }
    Ok(names)
}

fn retyped<'a>(stored: &'a [Column], edited: &'a [Column]) -> impl Iterator<Item = (&'a Column, &'a Column)> {
    edited.iter().enumerate().filter_map(move |(at, column)| {
        let earlier =
            stored.get(at).into_iter().chain(stored).find(|earlier| same_name(&earlier.name, &column.name))?;
        merged(&earlier.data_type, &column.data_type).is_none().then_some((earlier, column))
    })
}

/// A stored date becomes midnight in UTC, which is not what the reader makes of it under another `time_zone`.
pub fn refuse_dates_to_timestamps(stored: &StoredPlan, edited: &StoredPlan) -> Result<()> {
    let other_change =
        |from: &DataType, to: &DataType| ((from, to) != (&DataType::Date32, &timestamp())).then(|| to.clone());
    let mut columns = retyped(&stored.output, &edited.output);
    match columns.find(|(earlier, column)| merged_with(&earlier.data_type, &column.data_type, other_change).is_none()) {
        Some((_, column)) => {
            Err(refusal(format!("the dates in `{}` would become midnight in UTC, and not in `time_zone`", column.name)))
        }
        None => Ok(()),
    }
}

fn refusal(change: String) -> Error {
    Error::conflict(change)
        .with_advice("Undo the edit, or use `rebuild`, which loads the source again under the new definition")
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::record::{InputSchema, StoredState};

    fn plan(output: &[(&str, DataType)], signatures: &[(&str, bool)]) -> StoredPlan {
        let state = |&(signature, optional): &(&str, bool)| StoredState {
            signature: signature.to_owned(),
            optional,
            columns: Vec::new(),
        };
        StoredPlan {
            input: InputSchema::default(),
            output: output.iter().map(|(name, data_type)| Column::new(*name, data_type.clone())).collect(),
            output_mode: Default::default(),
            upsert_keys: None,
            is_snapshot: false,
            states: signatures.iter().map(state).collect(),
            literals: Default::default(),
        }
    }

    #[test]
    fn columns_may_come_and_go_and_widen_but_not_narrow() {
        let stored = plan(&[("id", DataType::Int32), ("old", DataType::Utf8)], &[]);
        assert!(allow(&stored, &plan(&[("ID", DataType::Int32), ("new", DataType::Utf8)], &[]), None).is_ok());
        assert_eq!(allow(&stored, &plan(&[("id", DataType::Int64)], &[]), None).unwrap(), ["id"]);
        let refusal = allow(&stored, &plan(&[("id", DataType::Int16)], &[]), None).unwrap_err();
        assert!(refusal.message.contains("from int to short"), "{refusal}");
    }

    #[test]
    fn only_a_rules_state_may_come_and_go() {
        let stored = plan(&[], &[("first per (id long)", false)]);
        assert!(
            allow(&stored, &plan(&[], &[("duplicates (v long)", true), ("first per (id long)", false)]), None).is_ok()
        );
        assert!(allow(&stored, &plan(&[], &[("first per (v long)", false)]), None).is_err());
    }
}
