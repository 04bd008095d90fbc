//! Builds one column from JSON values. If a record turns out to be malformed, its values are removed again.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::flat::Scalar;
use super::names::Text;
use super::object::Object;
use super::scalar::Scalars;
use super::{ParseState, Stop};
use crate::definition::Mode;
use crate::error::{Result, excerpt};
use crate::format::Options;
use crate::format::decoded::Malformed;
use crate::schema::leaf_count;
use crate::schema::type_name;
use crate::value::is_zero_date;

pub struct Column<'a> {
    path: String,
    data_type: &'a DataType,
    is_valid: Vec<bool>,
    /// How many cells one value takes.
    width: usize,
    values: Values<'a>,
}

enum Values<'a> {
    Scalars(Scalars<'a>),
    Struct(Object<'a>),
    List { offsets: Vec<i32>, items: Box<Column<'a>> },
    Map { offsets: Vec<i32>, keys: Box<Column<'a>>, values: Box<Column<'a>> },
}

impl<'a> Column<'a> {
    pub fn new(path: String, data_type: &'a DataType, is_inferred: bool, options: &'a Options) -> Self {
        let part = |data_type| Box::new(Self::new(path.clone(), data_type, is_inferred, options));
        let values = match data_type {
            DataType::Struct(fields) => {
                let members = fields.iter().map(|field| (field.name().as_str(), field.data_type(), is_inferred));
                Values::Struct(Object::new(&format!("{path}."), members.collect(), options))
            }
            DataType::List(item) => Values::List { offsets: vec![0], items: part(item.data_type()) },
            DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
                Values::Map { offsets: vec![0], keys: part(pair[0].data_type()), values: part(pair[1].data_type()) }
            }
            _ => Values::Scalars(Scalars::new(data_type, &path, &options.times, is_inferred)),
        };
        Self { path, data_type, is_valid: Vec::new(), width: leaf_count(data_type), values }
    }

    pub fn len(&self) -> usize {
        self.is_valid.len()
    }

    pub fn seed<'s>(&'s mut self, state: &'s mut ParseState<'a>) -> Seed<'s, 'a> {
        Seed { column: self, state }
    }

    pub fn push_null(&mut self) {
        self.is_valid.push(false);
        match &mut self.values {
            Values::Scalars(scalars) => scalars.push_null(),
            Values::Struct(object) => object.push_nulls(),
            Values::List { offsets, items } | Values::Map { offsets, keys: items, .. } => {
                offsets.push(items.len() as i32)
            }
        }
    }

    /// Returns `None` if the value does not fit the column's type.
    #[inline(always)]
    fn push(&mut self, value: Scalar) -> Option<()> {
        let pushed = self.scalars().and_then(|scalars| match value {
            Scalar::Text(text) => scalars.push_text(text),
            Scalar::Literal(json) => scalars.push_literal(json),
            Scalar::Null => None,
        });
        match (pushed, value) {
            (Some(()), _) => self.is_valid.push(true),
            // Forms and exports write an empty string for a missing number or date.
            (None, Scalar::Null | Scalar::Text("")) => self.push_null(),
            (None, Scalar::Text(text)) if self.data_type.is_temporal() && is_zero_date(text) => self.push_null(),
            (None, _) => return None,
        }
        Some(())
    }

    /// Appends a value that was written as a string.
    #[inline]
    pub fn push_text(&mut self, text: &str) -> Result<(), Malformed> {
        self.push(Scalar::Text(text)).ok_or_else(|| self.type_mismatch(text))
    }

    /// Returns `None` if the value does not fit the column's type, or if the column is nested.
    #[inline(always)]
    pub fn push_flat(&mut self, value: Scalar) -> Option<()> {
        self.scalars()?;
        self.push(value)
    }

    #[inline]
    fn push_scalar(&mut self, json: &str) -> Result<(), Malformed> {
        match json.as_bytes() {
            b"null" => self.push_null(),
            [b'"', inner @ .., _] if memchr::memchr(b'\\', inner).is_none() => {
                self.push_text(&json[1..json.len() - 1])?
            }
            [b'"', ..] => {
                let text: String =
                    serde_json::from_str(json).map_err(|_| self.fault("it has half of a surrogate pair"))?;
                self.push_text(&text)?;
            }
            _ => self.push(Scalar::Literal(json)).ok_or_else(|| self.type_mismatch(json))?,
        }
        Ok(())
    }

    fn scalars(&mut self) -> Option<&mut Scalars<'a>> {
        if let Values::Scalars(scalars) = &mut self.values { Some(scalars) } else { None }
    }

    fn type_mismatch(&self, value: &str) -> Malformed {
        let advice = match self.data_type {
            DataType::Date32 => "; see `date_format`",
            DataType::Timestamp(..) => "; see `timestamp_format`, or for a number `epoch_unit`",
            _ => "",
        };
        self.fault(&format!("`{}` does not fit {}{advice}", excerpt(value), excerpt(&type_name(self.data_type))))
    }

    pub fn fault(&self, cause: &str) -> Malformed {
        Malformed { column: Some(self.path.clone()), cause: format!("column `{}`: {cause}", self.path) }
    }

    pub fn truncate(&mut self, rows: usize) {
        self.is_valid.truncate(rows);
        match &mut self.values {
            Values::Scalars(scalars) => scalars.truncate(rows),
            Values::Struct(object) => object.truncate(rows),
            Values::List { offsets, items } => {
                offsets.truncate(rows + 1);
                items.truncate(offsets[rows] as usize);
            }
            Values::Map { offsets, keys, values } => {
                offsets.truncate(rows + 1);
                keys.truncate(offsets[rows] as usize);
                values.truncate(offsets[rows] as usize);
            }
        }
    }

    pub fn finish(self) -> Result<ArrayRef> {
        let nulls = self.is_valid.contains(&false).then(|| NullBuffer::from(self.is_valid));
        Ok(match (self.values, self.data_type) {
            (Values::Scalars(scalars), _) => scalars.finish(nulls)?,
            (Values::Struct(object), DataType::Struct(fields)) => {
                Arc::new(StructArray::try_new(fields.clone(), object.finish()?, nulls)?)
            }
            (Values::List { offsets, items }, DataType::List(item)) => Arc::new(ListArray::try_new(
                Arc::clone(item),
                OffsetBuffer::new(offsets.into()),
                items.finish()?,
                nulls,
            )?),
            (Values::Map { offsets, keys, values }, DataType::Map(entries, _))
                if let DataType::Struct(pair) = entries.data_type() =>
            {
                let pairs = StructArray::try_new(pair.clone(), vec![keys.finish()?, values.finish()?], None)?;
                Arc::new(MapArray::try_new(
                    Arc::clone(entries),
                    OffsetBuffer::new(offsets.into()),
                    pairs,
                    nulls,
                    false,
                )?)
            }
            _ => unreachable!("`new` chooses the values by the type"),
        })
    }
}

pub struct Seed<'s, 'a> {
    column: &'s mut Column<'a>,
    state: &'s mut ParseState<'a>,
}

impl Seed<'_, '_> {
    fn refuse<E: de::Error>(self, value: &str) -> Result<(), E> {
        Err(self.state.stop_at_misfit(self.column.type_mismatch(value)))
    }
}

impl<'de> DeserializeSeed<'de> for Seed<'_, '_> {
    type Value = ();

    #[inline]
    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        let is_scalar = matches!(self.column.values, Values::Scalars(_));
        let is_permissive = self.state.options.mode == Mode::Permissive;
        if !is_scalar && !is_permissive {
            return json.deserialize_any(self);
        }
        // The value is taken as raw text, so that a number keeps all its digits.
        let Self { column, state } = self;
        let raw = <&RawValue>::deserialize(json)?;
        let row = column.len();
        let outcome = if is_scalar {
            column.push_scalar(raw.get()).map_err(|fault| state.stop_at_misfit(fault))
        } else {
            de::Deserializer::deserialize_any(raw, column.seed(state)).map_err(de::Error::custom)
        };
        if outcome.is_err() && is_permissive && state.stop.take_if(|stop| matches!(stop, Stop::Invalid(_))).is_some() {
            column.truncate(row);
            column.push_null();
            return Ok(());
        }
        outcome
    }
}

impl<'de> Visitor<'de> for Seed<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object or an array")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.column.push_null();
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let row = self.column.len();
        match &mut self.column.values {
            Values::Struct(object) => object.read(members, row, self.state)?,
            Values::Map { offsets, keys, values } => {
                // Spark and DuckDB cannot read a map that has a key twice.
                let mut seen = hashbrown::HashSet::new();
                while let Some(Text(key)) = members.next_key()? {
                    let is_missing = key.is_empty() && *keys.data_type != DataType::Utf8;
                    let pushed = match is_missing || !seen.insert(key.clone()) {
                        true => Err(keys.fault("a key is missing, or is there twice")),
                        false => keys.push_text(&key),
                    };
                    pushed.map_err(|fault| self.state.stop(Stop::Invalid(fault)))?;
                    members.next_value_seed(values.seed(self.state))?;
                    self.state.take_cells(values.width)?;
                }
                offsets.push(keys.len() as i32);
            }
            _ => return self.refuse("{…}"),
        }
        self.column.is_valid.push(true);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        match &mut self.column.values {
            Values::List { offsets, items } => {
                while elements.next_element_seed(items.seed(self.state))?.is_some() {
                    self.state.take_cells(items.width)?;
                }
                offsets.push(items.len() as i32);
            }
            _ => return self.refuse("[…]"),
        }
        self.column.is_valid.push(true);
        Ok(())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.refuse(text)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.refuse(&value.to_string())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.refuse(&value.to_string())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.refuse(&value.to_string())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.refuse(&value.to_string())
    }
}
