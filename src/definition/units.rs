//! Small value types of a definition that accept several spellings.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// A span is limited to about 1,000 years, which keeps all arithmetic on times far from overflow.
const LONGEST_SPAN: Duration = Duration::from_secs(1000 * 366 * 86_400);

/// A length of time, such as `10m` or `10 minutes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl Span {
    pub fn micros(self) -> i64 {
        self.0.as_micros() as i64
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let spelled = text.to_lowercase().replace("milliseconds", "ms").replace("millisecond", "ms");
        match humantime::parse_duration(spelled.trim().trim_start_matches("interval").trim()) {
            Ok(duration) if duration <= LONGEST_SPAN => Ok(Self(duration)),
            _ => Err(format!("`{text}` is not a length of time; write it like 500ms, 30s, 10m or 2 hours")),
        }
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        humantime::format_duration(span.0).to_string()
    }
}

/// A date or a time, such as `2024-05-01` or `2024-05-01T12:00:00+02:00`, or milliseconds since 1970. The default zone
/// is UTC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(extend("type" = ["string", "integer"]))]
pub struct Time {
    pub micros: i64,
    text: String,
}

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // A number of eight digits is a date, and not a time in the first days of 1970.
        let since_1970 =
            text.parse::<i64>().ok().filter(|_| text.len() != 8).and_then(|millis| millis.checked_mul(1000));
        let compact = || chrono::NaiveDate::parse_from_str(&text, "%Y%m%d").ok().map(|date| date.to_string());
        let spelled =
            || crate::value::time::unambiguous(&compact().unwrap_or(text.clone())).map(|moment| moment.micros(None));
        match since_1970.or_else(spelled) {
            Some(micros) => Ok(Self { micros, text }),
            None => Err(format!("`{text}` is not a date or a time; write it like 2024-05-01 or 2024-05-01T12:00:00Z")),
        }
    }
}

impl From<Time> for String {
    fn from(time: Time) -> Self {
        time.text
    }
}

/// A number of bytes, such as `1048576`, `500MB` or `1 GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(extend("type" = ["string", "integer"]))]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let size = text.parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.as_u64())).map_err(|_| format!("`{text}` is not a size; write it like 500MB"))
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.0.to_string()
    }
}

/// The JSON Schema of a value that is kept as text but may be written as a number or boolean.
#[derive(JsonSchema)]
#[schemars(extend("type" = ["string", "number", "boolean"]))]
pub struct Scalar;

/// A list of strings. A definition may also give a single string, without brackets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct List(pub Vec<String>);

impl List {
    /// Returns the items, split at commas too. It suits names that cannot hold a comma, which may then be written
    /// `a,b`.
    pub fn items(&self) -> Vec<&str> {
        self.0.iter().flat_map(|text| text.split(',')).map(str::trim).filter(|item| !item.is_empty()).collect()
    }
}

impl Deref for List {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ListVisitor)
    }
}

pub(super) struct ListVisitor;

impl<'de> Visitor<'de> for ListVisitor {
    type Value = List;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a text, or a list in [brackets]")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<List, E> {
        Ok(List(vec![text.to_owned()]))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<List, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<List, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<List, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(List)
    }
}

impl JsonSchema for List {
    fn schema_name() -> Cow<'static, str> {
        "List".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "integer", "array"], "items": generator.subschema_for::<Scalar>()})
    }
}
