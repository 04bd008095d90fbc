//! Column names and types: what Delta can store, and how names are matched.

mod ddl;
mod widening;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::ddl::{parse_columns, parse_partial_type, parse_type, quote_name, type_name};
pub use self::widening::{has_leaf, holds, overridden, widens, with_leaves};
use crate::error::{Error, Result, excerpt, suggest};

pub const MAX_COLUMNS: usize = 10_000;

/// A column as the checkpoint stores it, with its type in Spark DDL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type", serialize_with = "write_type", deserialize_with = "read_type")]
    pub data_type: DataType,
}

fn write_type<S: Serializer>(data_type: &DataType, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&type_name(data_type))
}

fn read_type<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DataType, D::Error> {
    ddl::parse_type(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl Column {
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Self { name: name.into(), data_type }
    }

    pub fn all_of(schema: &Schema) -> Vec<Self> {
        schema.fields().iter().map(|field| Self::new(field.name(), field.data_type().clone())).collect()
    }
}

pub fn arrow_schema<'a>(columns: impl IntoIterator<Item = &'a Column>) -> SchemaRef {
    let fields = columns.into_iter().map(|column| Field::new(&column.name, column.data_type.clone(), true));
    Arc::new(Schema::new(fields.collect::<Fields>()))
}

/// Delta's `timestamp`. Without the zone it would be `timestamp_ntz`, which older readers refuse.
pub fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub fn list_of(item: DataType) -> DataType {
    DataType::List(Arc::new(Field::new("element", item, true)))
}

pub fn map_of(key: DataType, value: DataType) -> DataType {
    let pair = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new("key_value", DataType::Struct(pair.into()), false)), false)
}

/// The Delta type that holds the values of an Arrow type, if there is one.
/// A timestamp without a zone is taken to be in UTC.
pub fn storable(data_type: &DataType) -> Option<DataType> {
    storable_with(data_type, &timestamp())
}

/// Like `storable`, for a type that says what it means: a timestamp without a zone stays one, at any depth.
pub fn storable_as_declared(data_type: &DataType) -> Option<DataType> {
    storable_with(data_type, &DataType::Timestamp(TimeUnit::Microsecond, None))
}

fn storable_with(data_type: &DataType, without_zone: &DataType) -> Option<DataType> {
    use DataType::*;
    let storable = |part| storable_with(part, without_zone);
    Some(match data_type {
        Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 => data_type.clone(),
        UInt8 | UInt16 | UInt32 | UInt64 => Int64,
        Null | Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date32 | Date64 => Date32,
        Timestamp(_, None) => without_zone.clone(),
        Timestamp(..) => timestamp(),
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale) if *scale >= 0 => {
            Decimal128(*precision, *scale)
        }
        Dictionary(_, values) => storable(values)?,
        List(item) | LargeList(item) | FixedSizeList(item, _) => list_of(storable(item.data_type())?),
        Struct(fields) => {
            let stored = fields.iter().map(|field| Some(Field::new(field.name(), storable(field.data_type())?, true)));
            Struct(stored.collect::<Option<Fields>>()?)
        }
        Map(entries, _) => match entries.data_type() {
            Struct(pair) => map_of(storable(pair[0].data_type())?, storable(pair[1].data_type())?),
            _ => return None,
        },
        _ => return None,
    })
}

/// How many cells one value takes, if each of its lists has one element.
pub fn leaf_count(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields.iter().map(|field| leaf_count(field.data_type())).sum::<usize>().max(1),
        DataType::List(item) | DataType::Map(item, _) => leaf_count(item.data_type()),
        _ => 1,
    }
}

pub fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// A name without its case, spaces and punctuation: `Start Time` is `starttime`.
pub fn loose_name(name: &str) -> String {
    let mut loose = name.to_owned();
    loose.retain(char::is_alphanumeric);
    if loose.is_ascii() {
        loose.make_ascii_lowercase();
        return loose;
    }
    loose.chars().flat_map(char::to_lowercase).collect()
}

/// Returns `loose_name` followed by those symbols in the name that carry meaning, so that `Margin $` differs from
/// `Margin %`.
pub fn loose_name_with_symbols(name: &str) -> String {
    loose_name(name) + &name.replace(|character| !"$€£¥₹¢₩₽₺₪₫₴₦₱฿%‰#+<>≤≥±°".contains(character), "")
}

/// Whether a name that the user gave refers to `column`. A name without symbols matches whatever symbols the column
/// has.
pub fn names_column(given: &str, column: &str) -> bool {
    [loose_name, loose_name_with_symbols].iter().any(|spell| spell(column) == loose_name_with_symbols(given))
}

/// Replaces the characters that Spark refuses in a Delta column name.
pub fn safe_name(name: &str) -> String {
    name.replace(|mark: char| mark.is_control() || matches!(mark, ' ' | ',' | ';' | '{' | '}' | '(' | ')' | '='), "_")
}

/// Hands out names that differ even when case is ignored, as Delta demands.
#[derive(Default)]
pub struct DistinctNames(HashSet<String>);

impl DistinctNames {
    /// Reserves a name. Returns false if it is already taken.
    pub fn claim(&mut self, name: &str) -> bool {
        self.0.insert(name.to_lowercase())
    }

    /// Reserves and returns `name` or, if that is taken, the first free `name_N`, with N counting up from `from`.
    pub fn claim_like(&mut self, name: &str, from: usize) -> String {
        let mut candidates = std::iter::once(name.to_owned()).chain((from..).map(|number| format!("{name}_{number}")));
        candidates.find(|candidate| self.claim(candidate)).expect("the numbers do not end")
    }
}

/// Finds a column that the user named, without regard to case.
pub fn find_column(fields: &Fields, name: &str) -> Result<usize> {
    let safe = safe_name(name);
    fields.iter().position(|field| same_name(field.name(), &safe) || same_name(field.name(), name)).ok_or_else(|| {
        let names = fields.iter().map(|field| field.name());
        Error::invalid(format!("unknown column `{}`{}", excerpt(name), suggest(name, names)))
    })
}

/// Finds a table's column for one of a stream. Under column mapping, a table's name may have characters that a
/// stream's cannot.
pub fn find_stored(stored: &[Column], name: &str) -> Option<usize> {
    let position = |is_it: &dyn Fn(&str) -> bool| stored.iter().position(|column| is_it(&column.name));
    position(&|stored| same_name(stored, name)).or_else(|| position(&|stored| same_name(&safe_name(stored), name)))
}

pub fn find_columns(fields: &Fields, names: &[String]) -> Result<Vec<usize>> {
    let mut seen = HashSet::new();
    let find = |name: &String| match find_column(fields, name)? {
        position if seen.insert(position) => Ok(position),
        _ => Err(Error::invalid(format!("column `{}` is listed twice", excerpt(name)))),
    };
    names.iter().map(find).collect()
}

/// Returns a type that has the struct fields of both types, with those of `stored` first. Returns `None` if the types
/// differ in any other way.
pub fn merged(stored: &DataType, other: &DataType) -> Option<DataType> {
    merged_with(stored, other, |stored, other| (stored == other).then(|| stored.clone()))
}

/// Like `merged`, but `merge_leaves` decides about the parts that are not both structs or both arrays.
pub fn merged_with(
    stored: &DataType,
    other: &DataType,
    merge_leaves: fn(&DataType, &DataType) -> Option<DataType>,
) -> Option<DataType> {
    use DataType::*;
    let merged = |stored: &DataType, other: &DataType| merged_with(stored, other, merge_leaves);
    match (stored, other) {
        (Struct(stored), Struct(others)) => {
            let mut fields: Vec<Field> = stored.iter().map(|field| Field::clone(field)).collect();
            for other in others {
                match fields.iter_mut().find(|field| same_name(field.name(), other.name())) {
                    Some(field) => field.set_data_type(merged(field.data_type(), other.data_type())?),
                    None => fields.push(Field::clone(other)),
                }
            }
            Some(Struct(fields.into()))
        }
        (List(stored), List(other)) => merged(stored.data_type(), other.data_type()).map(list_of),
        _ => merge_leaves(stored, other),
    }
}
