//! Builds one column from JSON values. If a record turns out to be malformed, its values are removed again.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::object::Object;
use super::parser::{Parser, Text, Token};
use super::scalar::Scalars;
use super::{ParseState, Stop};
use crate::definition::Mode;
use crate::error::{Result, excerpt};
use crate::format::Options;
use crate::format::decoded::Malformed;
use crate::schema::{leaf_count, type_name};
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

    /// Reserves additional room for `factor` times the values that the column holds now.
    pub fn reserve_times(&mut self, factor: usize) {
        self.is_valid.reserve(self.is_valid.len() * factor);
        match &mut self.values {
            Values::Scalars(scalars) => scalars.reserve_times(factor),
            Values::Struct(object) => object.reserve_times(factor),
            Values::List { items, .. } => items.reserve_times(factor),
            Values::Map { keys, values, .. } => [keys, values].into_iter().for_each(|part| part.reserve_times(factor)),
        }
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

    /// Appends the parser's next value. After `None`, part of it may have been appended, and the caller must truncate.
    #[inline(always)]
    pub fn read(&mut self, parser: &mut Parser, state: &mut ParseState<'a>) -> Option<()> {
        let (start, row) = (parser.position(), self.len());
        let outcome = match self.values {
            Values::Scalars(_) => self.read_scalar(parser, state),
            _ => self.read_nested(parser, state),
        };
        if outcome.is_some() { outcome } else { self.read_as_null(row, start, parser, state) }
    }

    /// In permissive mode, replaces an invalid value, which starts at `start`, with null.
    #[cold]
    fn read_as_null(&mut self, row: usize, start: usize, parser: &mut Parser, state: &mut ParseState) -> Option<()> {
        state.stop.take_if(|stop| state.options.mode == Mode::Permissive && matches!(stop, Stop::Invalid(_)))?;
        self.truncate(row);
        self.push_null();
        parser.rewind(start);
        parser.written().map(drop)
    }

    #[inline(always)]
    fn read_scalar(&mut self, parser: &mut Parser, state: &mut ParseState) -> Option<()> {
        let pushed = match parser.token()? {
            Token::Null => {
                self.push_null();
                Ok(())
            }
            Token::Text(text) => self.push_text(text),
            Token::EscapedText(text) => self.push_str(&text),
            Token::BrokenText => Err(self.fault("it has half of a surrogate pair")),
            Token::Literal(json) => self.push_literal(json),
        };
        pushed.map_or_else(|fault| state.stop_at_misfit(fault), Some)
    }

    #[inline(never)]
    fn read_nested(&mut self, parser: &mut Parser, state: &mut ParseState<'a>) -> Option<()> {
        let row = self.len();
        match (&mut self.values, parser.peek()?) {
            (Values::Struct(object), b'{') => object.read(parser, row, state)?,
            (Values::List { offsets, items }, b'[') => {
                parser.array(|parser| items.read(parser, state).and_then(|()| state.take_cells(items.width)))?;
                offsets.push(items.len() as i32);
            }
            (Values::Map { offsets, keys, values }, b'{') => {
                // Spark and DuckDB cannot read a map that has a key twice.
                let mut seen = hashbrown::HashSet::new();
                parser.object(|parser| {
                    let key = parser.key()?;
                    let is_missing = key.is_empty() && *keys.data_type != DataType::Utf8;
                    let pushed = match is_missing || !seen.insert(key.clone()) {
                        true => Err(keys.fault("a key is missing, or is there twice")),
                        false => keys.push_str(&key),
                    };
                    pushed.map_or_else(|fault| state.stop(Stop::Invalid(fault)), Some)?;
                    values.read(parser, state)?;
                    state.take_cells(values.width)
                })?;
                offsets.push(keys.len() as i32);
            }
            (_, b'{') => return state.stop_at_misfit(self.type_mismatch("{…}")),
            (_, b'[') => return state.stop_at_misfit(self.type_mismatch("[…]")),
            _ => return self.read_scalar(parser, state),
        }
        self.is_valid.push(true);
        Some(())
    }

    /// Appends a value that was written as a string.
    pub fn push_str(&mut self, text: &str) -> Result<(), Malformed> {
        self.push_text(Text::whole(text))
    }

    #[inline(always)]
    fn push_text(&mut self, text: Text) -> Result<(), Malformed> {
        if let Values::Scalars(scalars) = &mut self.values
            && scalars.push_text(text).is_some()
        {
            self.is_valid.push(true);
            return Ok(());
        }
        let text = text.as_str();
        // Forms and exports write an empty string for a missing number or date.
        if text.is_empty() || (self.data_type.is_temporal() && is_zero_date(text)) {
            self.push_null();
            return Ok(());
        }
        Err(self.type_mismatch(text))
    }

    #[inline(always)]
    fn push_literal(&mut self, json: &str) -> Result<(), Malformed> {
        if let Values::Scalars(scalars) = &mut self.values
            && scalars.push_literal(json).is_some()
        {
            self.is_valid.push(true);
            return Ok(());
        }
        Err(self.type_mismatch(json))
    }

    #[cold]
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
