//! Infers types from JSON. A shape is what the values at one path have in common, and it gives the type that holds them
//! all without loss.

use std::collections::HashMap;
use std::fmt;

use arrow::datatypes::{DataType, Field};
use indexmap::IndexMap;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::names::{Match, Names, Text, collision_name, column_name};
use super::non_finite::is_quoted_word;
use crate::schema::{Column, MAX_COLUMNS, list_of, storable, timestamp, widens};
use crate::value::{is_null_marker, is_zero_date, number, time};

/// Values that are nested deeper than this are kept as JSON text.
const MAX_DEPTH: usize = 16;
/// A nested object with more keys is a map rather than a struct, and stays JSON text.
const MAX_FIELDS: usize = 1000;

#[derive(Clone, Default)]
pub enum Shape {
    #[default]
    Null,
    Whole {
        fits_double: bool,
    },
    Typed(DataType),
    List(Box<Shape>),
    Object(Members),
}

const TEXT: Shape = Shape::Typed(DataType::Utf8);

/// How a known type may change.
#[derive(Clone, Copy)]
pub struct Growth {
    /// Its structs may gain fields.
    pub adds: bool,
    pub widens: bool,
}

/// Where in a record a value is, and how strings are taken.
#[derive(Clone, Copy)]
struct Place {
    depth: usize,
    infers_times: bool,
}

impl Place {
    fn deeper(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }
}

/// Whether an inferred column takes a wider type for the values of a file that states theirs.
pub fn widens_for(observed: &DataType, stated: &DataType) -> bool {
    Shape::of_type(stated).data_type(observed, Growth { adds: false, widens: true }) != *observed
}

#[derive(Clone, Default)]
pub struct Members {
    all: IndexMap<String, Member>,
    /// For each lower-cased name, the position of the first key that has it.
    cases: HashMap<String, usize>,
    objects: u64,
}

#[derive(Clone, Default)]
struct Member {
    shape: Shape,
    /// The position of the first member whose key equals this one when case is ignored. Often that is this member
    /// itself.
    first_variant: usize,
    /// The number of the last object that had any variant of this key, and that variant's position. Only the first
    /// variant keeps this up to date.
    last_seen: (u64, usize),
    /// Whether this key has appeared in the same object as a key that differs from it only in case.
    has_case_collision: bool,
}

impl Shape {
    pub fn of_type(data_type: &DataType) -> Self {
        match data_type {
            DataType::Struct(fields) => Self::Object(Members::of_fields(fields)),
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                Self::List(Box::new(Self::of_type(item.data_type())))
            }
            DataType::Null => Self::Null,
            DataType::UInt64 => Self::Typed(DataType::Decimal128(20, 0)),
            _ => storable(data_type).map_or(TEXT, Self::Typed),
        }
    }

    /// Widens the shape to cover one more value. `json` must be valid JSON.
    fn observe(&mut self, json: &str, place: Place) {
        let first = json.as_bytes()[0];
        match (&mut *self, first) {
            (_, b'n') | (Self::Typed(DataType::Utf8), _) => {}
            (_, b'{' | b'[') if place.depth > MAX_DEPTH => *self = TEXT,
            (Self::Null, b'{' | b'[') => {
                *self = if first == b'{' { Self::Object(Members::default()) } else { Self::List(Box::default()) };
                self.observe(json, place);
            }
            (Self::Object(members), b'{') => members.observe(json, place),
            (Self::List(item), b'[') => {
                let elements: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
                elements.iter().for_each(|element| item.observe(element.get(), place.deeper()));
            }
            (_, b't' | b'f') => self.merge(&Self::Typed(DataType::Boolean)),
            (_, b'-' | b'0'..=b'9') => self.merge(&Self::of_number(json)),
            _ if is_quoted_word(json) => self.merge(&Self::Typed(DataType::Float64)),
            (_, b'"') if place.infers_times => self.merge(&Self::of_string(&json[1..json.len() - 1])),
            _ => *self = TEXT,
        }
        if matches!(self, Self::Object(members) if members.all.len() > MAX_FIELDS) {
            *self = TEXT;
        }
    }

    fn of_string(text: &str) -> Self {
        match time::iso(text).filter(|moment| moment.is_certain) {
            Some(moment) => Self::Typed(if moment.has_time { timestamp() } else { DataType::Date32 }),
            None if is_zero_date(text) => Self::Typed(DataType::Date32),
            None => TEXT,
        }
    }

    fn of_number(json: &str) -> Self {
        let fits_double = number::fits_double(json);
        match json.parse::<i64>() {
            Ok(_) => Self::Whole { fits_double },
            Err(_) if fits_double && json.parse().is_ok_and(f64::is_finite) => Self::Typed(DataType::Float64),
            Err(_) => TEXT,
        }
    }

    pub fn merge(&mut self, other: &Self) {
        const DOUBLE: Shape = Shape::Typed(DataType::Float64);
        match (&mut *self, other) {
            (_, Self::Null) | (Self::Typed(DataType::Float64), Self::Whole { fits_double: true }) => {}
            (Self::Null, _) => *self = other.clone(),
            (Self::Whole { fits_double }, Self::Whole { fits_double: too }) => *fits_double &= too,
            (Self::Whole { fits_double: true }, Self::Typed(DataType::Float64)) => *self = DOUBLE,
            (Self::Typed(ours), Self::Typed(theirs)) if ours == theirs => {}
            (Self::Typed(ours), Self::Typed(theirs)) if ours.is_temporal() && theirs.is_temporal() => {
                *ours = timestamp()
            }
            (Self::Typed(ours), Self::Typed(theirs)) if ours.is_integer() && theirs.is_integer() => {
                *ours = DataType::Int64
            }
            (Self::Typed(ours), Self::Typed(theirs)) if let (Some(a), Some(b)) = (digits(ours), digits(theirs)) => {
                let whole = a.0.max(b.0);
                let scale = a.1.max(b.1);
                *ours = DataType::Decimal128((whole + scale).min(38) as u8, scale);
            }
            (Self::Typed(ours), Self::Typed(theirs)) if ours.is_numeric() && theirs.is_floating() => *self = DOUBLE,
            (Self::Typed(ours), Self::Typed(theirs)) if ours.is_floating() && theirs.is_numeric() => *self = DOUBLE,
            (Self::List(ours), Self::List(theirs)) => ours.merge(theirs),
            (Self::Object(ours), Self::Object(theirs)) if ours.all.len() <= MAX_FIELDS => ours.merge(theirs),
            _ => *self = TEXT,
        }
    }

    /// Returns the type that a column of the type `known` needs for these values too. In both, `Null` stands for a part
    /// that has had no value.
    fn data_type(&self, known: &DataType, growth: Growth) -> DataType {
        let as_struct = |members: &Members, mut columns: Vec<Column>, growth: Growth| {
            members.grow(&mut columns, &[], if growth.adds { MAX_FIELDS } else { 0 }, |_| growth);
            DataType::Struct(
                columns.into_iter().map(|column| Field::new(column.name, column.data_type, true)).collect(),
            )
        };
        match (self, known) {
            (Self::Object(members), DataType::Struct(fields)) => as_struct(
                members,
                fields.iter().map(|field| Column::new(field.name(), field.data_type().clone())).collect(),
                growth,
            ),
            (Self::List(item), DataType::List(known)) => list_of(item.data_type(known.data_type(), growth)),
            (Self::Object(members), DataType::Null) => match members.all.len() {
                0 => DataType::Null,
                1..=MAX_FIELDS => as_struct(members, Vec::new(), Growth { adds: true, ..growth }),
                _ => DataType::Utf8,
            },
            (Self::List(item), DataType::Null) => list_of(item.data_type(known, growth)),
            (Self::Whole { .. }, DataType::Null) => DataType::Int64,
            (Self::Typed(data_type), DataType::Null) => data_type.clone(),
            (Self::Typed(_), _) if growth.widens => {
                let mut both = Self::Typed(known.clone());
                both.merge(self);
                match both {
                    Self::Typed(wider) if wider != DataType::Utf8 && widens(known, &wider) => wider,
                    _ => known.clone(),
                }
            }
            _ => known.clone(),
        }
    }
}

/// How many digits an integer or decimal type has before and after the point.
fn digits(data_type: &DataType) -> Option<(i8, i8)> {
    match *data_type {
        DataType::Decimal128(precision, scale) => Some((precision as i8 - scale, scale)),
        _ => data_type.is_integer().then_some((19, 0)),
    }
}

impl Members {
    pub fn of_fields(fields: &arrow::datatypes::Fields) -> Self {
        let mut members = Self { objects: 1, ..Self::default() };
        for field in fields {
            if let Some(shape) = members.observe_key(field.name()) {
                *shape = Shape::of_type(field.data_type());
            }
        }
        members
    }

    /// Adds the members of one object. `json` must be a valid JSON object.
    fn observe(&mut self, json: &str, place: Place) {
        self.objects += 1;
        // Only a key with half of a surrogate pair fails, and its record is quarantined when it is decoded.
        let _ = serde_json::Deserializer::from_str(json).deserialize_map(Observer { members: self, place });
    }

    /// Adds the members of a top-level record. A record whose keys would exceed the column limit is going to the
    /// quarantine, so it adds none.
    pub fn observe_record(&mut self, json: &str, infers_times: bool) {
        // A member takes at least five bytes, so most records need no counting.
        if self.all.len() + json.len() / 5 > MAX_COLUMNS {
            let keys: IndexMap<String, serde::de::IgnoredAny> = serde_json::from_str(json).unwrap_or_default();
            if self.all.len() + keys.keys().filter(|key| !self.all.contains_key(*key)).count() > MAX_COLUMNS {
                return;
            }
        }
        self.observe(json, Place { depth: 0, infers_times });
    }

    /// Notes that the current object has `key`, and returns the key's shape. Returns `None` if there is no room for
    /// another key.
    fn observe_key(&mut self, key: &str) -> Option<&mut Shape> {
        let at = self.position(key)?;
        let first_variant = self.all[at].first_variant;
        let (object, sibling) = std::mem::replace(&mut self.all[first_variant].last_seen, (self.objects, at));
        if object == self.objects && sibling != at {
            (self.all[at].has_case_collision, self.all[sibling].has_case_collision) = (true, true);
        }
        Some(&mut self.all[at].shape)
    }

    fn position(&mut self, key: &str) -> Option<usize> {
        if let Some(at) = self.all.get_index_of(key) {
            return Some(at);
        }
        let next = self.all.len();
        if next >= MAX_COLUMNS {
            return None;
        }
        let first_variant = *self.cases.entry(column_name(key).to_lowercase()).or_insert(next);
        Some(self.all.insert_full(key.to_owned(), Member { first_variant, ..Member::default() }).0)
    }

    pub fn merge(&mut self, other: &Self) {
        for (key, theirs) in &other.all {
            if let Some(at) = self.position(key) {
                self.all[at].shape.merge(&theirs.shape);
                self.all[at].has_case_collision |= theirs.has_case_collision;
            }
        }
    }

    /// Adds a column for each key that has none, up to `limit` columns. A new column that `table` already has takes its
    /// type from there. `growth` says how the column at each position may change.
    pub fn grow(&self, columns: &mut Vec<Column>, table: &[Column], limit: usize, growth: impl Fn(usize) -> Growth) {
        let mut names = Names::new(columns.iter().map(|column| column.name.as_str()));
        let known = columns.len();
        let mut shapes = vec![Shape::Null; known];
        for (key, member) in &self.all {
            let name = match names.find(key) {
                Some(Match::Loose(_)) if member.has_case_collision && names.find(&collision_name(key)).is_none() => {
                    collision_name(key)
                }
                Some(found) => {
                    shapes[found.at()].merge(&member.shape);
                    continue;
                }
                // A key that is a column's name as it stands has the first claim to that name.
                None if member.has_case_collision
                    && column_name(key) != *key
                    && self.all.contains_key(&column_name(key)) =>
                {
                    collision_name(key)
                }
                None => column_name(key),
            };
            if columns.len() < limit {
                names.add(&name);
                columns.push(Column::new(name, DataType::Null));
                shapes.push(member.shape.clone());
            }
        }
        let stored = Names::new(table.iter().map(|column| column.name.as_str()));
        for (at, (column, shape)) in columns.iter_mut().zip(shapes).enumerate() {
            column.data_type = match stored.find(&column.name).filter(|_| at >= known) {
                Some(found) => shape.data_type(&table[found.at()].data_type, Growth { adds: true, widens: false }),
                None => shape.data_type(&column.data_type, growth(at)),
            };
        }
    }

    /// Adds the value of a `key=value` folder.
    pub fn observe_folder(&mut self, key: &str, value: Option<&str>) {
        let shape = value.filter(|text| !is_null_marker(text)).map_or(Shape::Null, |text| match time::iso(text) {
            Some(moment) if !moment.has_time => Shape::Typed(DataType::Date32),
            _ if text.parse::<i64>().is_ok_and(|number| number.to_string() == text) => Shape::of_number(text),
            _ => TEXT,
        });
        if let Some(at) = self.position(key) {
            self.all[at].shape.merge(&shape);
        }
    }
}

struct Observer<'a> {
    members: &'a mut Members,
    place: Place,
}

impl<'de> Visitor<'de> for Observer<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some((Text(key), value)) = object.next_entry::<Text, &RawValue>()? {
            if let Some(shape) = self.members.observe_key(&key) {
                shape.observe(value.get(), self.place.deeper());
            }
        }
        Ok(())
    }
}
