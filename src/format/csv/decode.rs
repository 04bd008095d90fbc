//! Turns a chunk into a record batch, and says what was wrong with the records that are not in it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, new_null_array};

use arrow::datatypes::{DataType, SchemaRef};

use super::binding::ColumnSource;
use super::column::{Parser, ValueErrors};
use super::inference::may_widen_for;
use super::reading::ValueError;
use super::records::{Class, classify};
use super::suggestion::patterns_for;
use super::text::TextColumn;
use super::tokenize::Record;
use super::{ReadError, Reader, Text};
use crate::definition::{Mode, OnNewColumns};
use crate::error::{Error, excerpt};
use crate::format::decoded::{Decoded, Malformed};
use crate::record::InputColumn;
use crate::schema::{Column, type_name};

impl Reader<'_> {
    /// Decodes a chunk. `schema` has the input's columns, followed by `_rescued` if new columns are rescued.
    pub fn decode(&self, text: &Text, schema: &SchemaRef) -> Result<Decoded, ReadError> {
        let is_permissive = self.options.given.mode == Some(Mode::Permissive);
        let mut rows = Vec::with_capacity(text.index.records.len());
        let mut origins = Vec::with_capacity(text.index.records.len());
        let mut malformed = BTreeMap::new();
        let mut asides = 0;
        for (origin, (record, class)) in (0..).zip(text.index.records.iter().zip(classify(text, self.options))) {
            if class.is_loaded(self.options) {
                rows.push(*record);
                origins.push(origin);
            } else if class != Class::Nothing {
                asides += u64::from(matches!(
                    class,
                    Class::RepeatedHeader | Class::Underline | Class::Note | Class::Totals | Class::Units
                ));
                malformed.insert(origin, Malformed { column: None, cause: class.cause(record, &text.part.layout) });
            }
        }
        let mut columns = Vec::with_capacity(schema.fields().len());
        let mut currencies = Vec::new();
        let width = text.index.uniform_width(&rows);
        for (position, input) in self.schema.columns.iter().enumerate() {
            let mut reject = |row: usize, cause: String| {
                malformed.entry(origins[row]).or_insert(Malformed { column: Some(input.column.name.clone()), cause });
            };
            let mut value_errors = ValueErrors::new();
            let array = self.column(text, &rows, width, position, &mut value_errors, &mut currencies);
            for (row, value_error) in value_errors {
                let whole_value = value_of(text, text.part.binding.sources[position], &rows[row]);
                let value = excerpt(&whole_value);
                match value_error {
                    ValueError::Ambiguous if text.part.is_messages => reject(row, ambiguity_message(input, &value)),
                    ValueError::Ambiguous | ValueError::ContradictsAssumption if self.inference.is_none() => {
                        return Err(ReadError::NeedsInference);
                    }
                    ValueError::Ambiguous => {
                        let line = text.lines([origins[row]])[0];
                        return Err(ReadError::Unreadable(format!(
                            "line {line}, {}",
                            ambiguity_message(input, &value)
                        )));
                    }
                    ValueError::Invalid
                        if self.inference.is_none()
                            && may_widen_for(&whole_value, input, self.options, &text.part.layout.dialect.sep) =>
                    {
                        return Err(ReadError::NeedsInference);
                    }
                    _ if is_permissive => {}
                    ValueError::Currency(usual) => reject(
                        row,
                        format!(
                            "column `{}`: `{value}` is in another currency than the column's {usual}; declare it a string to keep the signs",
                            input.column.name
                        ),
                    ),
                    _ => reject(row, mismatch_message(input, &value)),
                }
            }
            columns.push(array);
        }
        if self.options.new_columns() == OnNewColumns::Rescue {
            columns.push(rescued(text, &rows));
        }
        let batch = RecordBatch::try_new(Arc::clone(schema), columns).map_err(Error::from)?;
        Ok(Decoded { malformed, asides, currencies, ..Decoded::new(batch, origins) })
    }

    fn column(
        &self,
        text: &Text,
        rows: &[Record],
        width: Option<usize>,
        position: usize,
        value_errors: &mut ValueErrors,
        currencies: &mut Vec<(String, char)>,
    ) -> ArrayRef {
        let input = &self.schema.columns[position];
        let part = &text.part;
        let fields = text.fields();
        let data_type = &input.column.data_type;

        match part.binding.sources[position] {
            ColumnSource::Missing => new_null_array(data_type, rows.len()),
            ColumnSource::Field(field) if matches!(data_type, DataType::Utf8 | DataType::Binary) => {
                let has_quotes = text.has_quotes;
                let is_padded = part.layout.padded[field];
                TextColumn { fields, rows, width, field, has_quotes, is_padded, given: &self.options.given }
                    .array(data_type)
            }
            source => {
                let name = input.column.name.to_lowercase();
                let mut parser = Parser::new(input, part.readings[position], self.options);
                parser.currency = self.schema.hints.currencies.get(&name).copied();
                let array = match source {
                    ColumnSource::Field(field) => parser.typed(
                        rows.len(),
                        #[inline(always)]
                        move |row| fields.bare(&rows[row], field),
                        value_errors,
                    ),
                    folder => parser.typed(rows.len(), |row| value_of(text, folder, &rows[row]), value_errors),
                };
                currencies.extend(parser.new_currencies.take().into_iter().map(|sign| (name.clone(), sign)));
                array
            }
        }
    }
}

fn value_of<'a>(text: &'a Text, source: ColumnSource, record: &Record) -> Cow<'a, str> {
    match source {
        ColumnSource::Field(field) => text.fields().bare(record, field),
        ColumnSource::Folder(folder) => text.part.folders[folder].value.as_deref().unwrap_or("").into(),
        ColumnSource::Missing => "".into(),
    }
}

fn rescued(text: &Text, rows: &[Record]) -> ArrayRef {
    let fields = text.fields();
    let part = &text.part;
    let json = |record: &Record| {
        let values =
            part.binding.new_fields.iter().map(|&field| (&part.layout.names[field], fields.bare(record, field)));
        let filled = values.filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.clone(), value.into()));
        Some(serde_json::Map::from_iter(filled))
            .filter(|map| !map.is_empty())
            .map(|map| serde_json::Value::Object(map).to_string())
    };
    Arc::new(rows.iter().map(json).collect::<StringArray>())
}

fn mismatch_message(input: &InputColumn, value: &str) -> String {
    let advice = match input.column.data_type {
        DataType::Date32 => "; see `date_format`",
        DataType::Timestamp(..) => "; see `timestamp_format`",
        _ => "",
    };
    let Column { name, data_type } = &input.column;
    format!("column `{name}`: `{value}` does not fit {}{advice}{}", type_name(data_type), input.way_out())
}

fn ambiguity_message(input: &InputColumn, value: &str) -> String {
    let advice = match input.column.data_type {
        DataType::Date32 | DataType::Timestamp(..) => {
            let option = if input.column.data_type == DataType::Date32 { "date_format" } else { "timestamp_format" };
            let examples =
                patterns_for(value).map(|[day_first, month_first]| format!(", such as {day_first} or {month_first}"));
            format!("the day or the month may come first; set `{option}`{}", examples.unwrap_or_default())
        }
        _ => "its mark may part decimals or thousands; set `decimal_separator`".to_owned(),
    };
    format!("column `{}`: `{value}` has two readings: {advice}", input.column.name)
}
