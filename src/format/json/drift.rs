//! Finds the records that do not fit their columns, but would if those were widened.

use std::borrow::Cow;

use arrow::datatypes::DataType;

use super::{Builder, non_finite};
use crate::definition::OnNewColumns;
use crate::format::ReadError;
use crate::format::context::DecodeContext;
use crate::record::InputSchema;
use crate::schema::{timestamp, with_leaves};

/// Returns those of the records that fit once each inferred whole number is a double, and each date a timestamp.
pub fn fit_if_widened<'r>(context: DecodeContext, records: &[&'r str]) -> Result<Vec<Cow<'r, str>>, ReadError> {
    let Some(schema) = (!records.is_empty()).then(|| widest(context.schema)).filter(|widest| widest != context.schema)
    else {
        return Ok(Vec::new());
    };
    let mut builder = Builder::for_trial(DecodeContext { schema: &schema, ..context })?;
    let mut fitting = Vec::new();
    for (origin, json) in (0..).zip(records) {
        builder.push_json(origin, json)?;
        if builder.origins.last() == Some(&origin) && builder.misfits.last() != Some(&origin) {
            fitting.push(as_json(json));
        }
    }
    Ok(fitting)
}

pub fn as_json(record: &str) -> Cow<'_, str> {
    non_finite::quoted(record).map_or(Cow::Borrowed(record), Cow::Owned)
}

fn widest(schema: &InputSchema) -> InputSchema {
    let wider = |leaf: &DataType| match leaf {
        DataType::Int64 => DataType::Float64,
        DataType::Date32 => timestamp(),
        other => other.clone(),
    };
    let mut widest = schema.clone();
    for input in widest.columns.iter_mut().filter(|input| input.may_widen()) {
        input.column.data_type = with_leaves(&input.column.data_type, &wider);
    }
    widest
}

impl<'a> Builder<'a> {
    /// Starts a builder that only tries whether records fit the columns that they have.
    pub(super) fn for_trial(context: DecodeContext<'a>) -> Result<Self, ReadError> {
        let mut builder = Self::new(context, &[])?;
        builder.is_partial = true;
        builder.state.new_columns = OnNewColumns::Ignore;
        Ok(builder)
    }
}
