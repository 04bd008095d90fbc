//! Decides which edits to a definition are compatible with what the stream has stored.

use crate::error::{Error, Result};
use crate::record::{StoredPlan, StoredState};
use crate::schema::{Column, merged, same_name, type_name};

/// Refuses an edited plan that contradicts the stored one. `file_column` is set for `on_change: replace`.
pub fn allow(stored: &StoredPlan, edited: &StoredPlan, file_column: Option<&str>) -> Result<()> {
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
    let inputs = |plan: &StoredPlan| plan.input.columns.iter().map(|input| input.column.clone()).collect::<Vec<_>>();
    same_types(&inputs(stored), &inputs(edited)).map_err(|error| error.at("schema"))?;
    let states = |plan: &StoredPlan| {
        let binding =
            plan.states.iter().filter(|state| !state.optional).map(|state: &StoredState| state.signature.as_str());
        Some(binding.collect::<Vec<_>>().join("; then "))
            .filter(|states| !states.is_empty())
            .unwrap_or_else(|| "no state".to_owned())
    };
    if states(stored) != states(edited) {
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
    same_types(&stored.output, &edited.output).map_err(|error| error.at("steps"))
}

fn same_types(stored: &[Column], edited: &[Column]) -> Result<()> {
    for column in edited {
        if let Some(earlier) = stored.iter().find(|earlier| {
            same_name(&earlier.name, &column.name) && merged(&earlier.data_type, &column.data_type).is_none()
        }) {
            let from = type_name(&earlier.data_type);
            let to = type_name(&column.data_type);
            return Err(refusal(format!("the type of `{}` would change from {from} to {to}", column.name)));
        }
    }
    Ok(())
}

fn refusal(change: String) -> Error {
    Error::conflict(format!(
        "{change}. Undo the edit, or use `rebuild`, which loads the source again under the new definition"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    use arrow::datatypes::DataType;

    use crate::record::InputSchema;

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
    fn columns_may_come_and_go_but_not_change_their_type() {
        let stored = plan(&[("id", DataType::Int32), ("old", DataType::Utf8)], &[]);
        assert!(allow(&stored, &plan(&[("ID", DataType::Int32), ("new", DataType::Utf8)], &[]), None).is_ok());
        let refusal = allow(&stored, &plan(&[("id", DataType::Int64)], &[]), None).unwrap_err();
        assert!(refusal.message.contains("from int to long"), "{refusal}");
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
