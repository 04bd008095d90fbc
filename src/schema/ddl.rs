//! Parses and prints schemas in Spark's DDL, such as `id long, tags array<string>, fare decimal(8,2)`.

use arrow::datatypes::{DataType, Field, TimeUnit};

use super::{DistinctNames, MAX_COLUMNS, list_of, map_of, timestamp};
use crate::error::{Error, Result, excerpt, suggest};

const MAX_DEPTH: usize = 32;
const TYPE_NAMES: &str =
    "string boolean byte short int long float double decimal date timestamp timestamp_ntz binary array map struct";

/// Parses a list of columns. A column is nullable unless it is declared `not null`.
pub fn parse_columns(text: &str) -> Result<Vec<Field>> {
    let mut parser = Parser { rest: text, takes_null: false };
    let fields = parser.fields(0)?;
    parser.end()?;
    Ok(fields)
}

pub fn parse_type(text: &str) -> Result<DataType> {
    Parser { rest: text, takes_null: false }.whole_type()
}

/// Parses a type in which `null` stands for the parts that have had no value.
pub fn parse_partial_type(text: &str) -> Result<DataType> {
    Parser { rest: text, takes_null: true }.whole_type()
}

pub fn type_name(data_type: &DataType) -> String {
    let simple = match data_type {
        DataType::Utf8 | DataType::Utf8View => "string",
        DataType::Boolean => "boolean",
        DataType::Int8 => "byte",
        DataType::Int16 => "short",
        DataType::Int32 => "int",
        DataType::Int64 => "long",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Date32 => "date",
        DataType::Timestamp(_, Some(_)) => "timestamp",
        DataType::Timestamp(_, None) => "timestamp_ntz",
        DataType::Binary => "binary",
        DataType::Decimal128(precision, scale) => return format!("decimal({precision},{scale})"),
        DataType::List(item) => return format!("array<{}>", type_name(item.data_type())),
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|f| format!("{}: {}", quote_name(f.name()), type_name(f.data_type())));
            return format!("struct<{}>", fields.collect::<Vec<_>>().join(", "));
        }
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            return format!("map<{}, {}>", type_name(pair[0].data_type()), type_name(pair[1].data_type()));
        }
        other => return other.to_string().to_lowercase(),
    };
    simple.to_owned()
}

pub fn quote_name(name: &str) -> String {
    if !name.is_empty() && name.chars().all(is_word) {
        name.to_owned()
    } else {
        format!("`{}`", name.replace('`', "``"))
    }
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

struct Parser<'a> {
    rest: &'a str,
    takes_null: bool,
}

impl<'a> Parser<'a> {
    fn whole_type(mut self) -> Result<DataType> {
        let data_type = self.data_type(0)?;
        self.end().map(|()| data_type)
    }

    fn fields(&mut self, depth: usize) -> Result<Vec<Field>> {
        let mut fields = Vec::new();
        let mut names = DistinctNames::default();
        loop {
            let name = self.name()?;
            if !names.claim(&name) {
                return Err(Error::invalid(format!("column `{}` is declared twice", excerpt(&name))));
            }
            self.take(':');
            let data_type = self.data_type(depth).map_err(|error| match depth {
                0 => Error::invalid(format!("column `{}`: {}", excerpt(&name), error.message)),
                _ => error,
            })?;
            let required = self.keyword("not");
            if required && !self.keyword("null") {
                return Err(self.expected("`null`"));
            }
            if self.keyword("comment") {
                self.quoted('\'')?;
            }
            fields.push(Field::new(name, data_type, !required || depth > 0));
            if fields.len() > MAX_COLUMNS {
                return Err(Error::invalid(format!("a schema has at most {MAX_COLUMNS} columns")));
            }
            if !self.take(',') || self.rest.trim().is_empty() {
                return Ok(fields);
            }
        }
    }

    fn data_type(&mut self, depth: usize) -> Result<DataType> {
        if depth > MAX_DEPTH {
            return Err(Error::invalid(format!("types nest at most {MAX_DEPTH} deep")));
        }
        Ok(match self.word().to_lowercase().as_str() {
            "string" | "text" => DataType::Utf8,
            "varchar" | "char" => self.arguments().map(|_| DataType::Utf8)?,
            "boolean" | "bool" => DataType::Boolean,
            "byte" | "tinyint" => DataType::Int8,
            "short" | "smallint" => DataType::Int16,
            "int" | "integer" => DataType::Int32,
            "long" | "bigint" => DataType::Int64,
            "float" | "real" => DataType::Float32,
            "double" => DataType::Float64,
            "date" => DataType::Date32,
            "timestamp" | "timestamp_ltz" => timestamp(),
            "timestamp_ntz" => DataType::Timestamp(TimeUnit::Microsecond, None),
            "binary" => DataType::Binary,
            "null" if self.takes_null => DataType::Null,
            "decimal" | "dec" | "numeric" => match self.arguments()?[..] {
                [] => DataType::Decimal128(10, 0),
                [precision @ 1..=38] => DataType::Decimal128(precision as u8, 0),
                [precision @ 1..=38, scale] if scale <= precision => DataType::Decimal128(precision as u8, scale as i8),
                _ => return Err(Error::invalid("a decimal has 1 to 38 digits, and no more than that after the point")),
            },
            "array" => self.angled(|parser| parser.data_type(depth + 1).map(list_of))?,
            "struct" => self.angled(|parser| Ok(DataType::Struct(parser.fields(depth + 1)?.into())))?,
            "map" => self.angled(|parser| {
                let key = parser.data_type(depth + 1)?;
                parser.expect(',')?;
                Ok(map_of(key, parser.data_type(depth + 1)?))
            })?,
            "" => return Err(self.expected("a type")),
            unknown => {
                let advice = suggest(unknown, TYPE_NAMES.split(' '));
                return Err(Error::invalid(format!("unknown type `{}`{advice}", excerpt(unknown))));
            }
        })
    }

    fn angled(&mut self, inside: impl FnOnce(&mut Self) -> Result<DataType>) -> Result<DataType> {
        self.expect('<')?;
        let data_type = inside(self)?;
        self.expect('>')?;
        Ok(data_type)
    }

    fn arguments(&mut self) -> Result<Vec<u32>> {
        let mut numbers = Vec::new();
        if self.take('(') {
            while numbers.is_empty() || self.take(',') {
                numbers.push(self.word().parse().map_err(|_| self.expected("a number"))?);
            }
            self.expect(')')?;
        }
        Ok(numbers)
    }

    fn name(&mut self) -> Result<String> {
        let name = if self.rest.trim_start().starts_with('`') { self.quoted('`')? } else { self.word().to_owned() };
        if name.is_empty() { Err(self.expected("a column name")) } else { Ok(name) }
    }

    fn quoted(&mut self, quote: char) -> Result<String> {
        self.expect(quote)?;
        let mut text = String::new();
        loop {
            let (part, rest) =
                self.rest.split_once(quote).ok_or_else(|| self.expected(&format!("a closing {quote}")))?;
            text.push_str(part);
            self.rest = rest.strip_prefix(quote).unwrap_or(rest);
            if !rest.starts_with(quote) {
                return Ok(text);
            }
            text.push(quote);
        }
    }

    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let (word, rest) = text.split_at(text.find(|character| !is_word(character)).unwrap_or(text.len()));
        self.rest = rest;
        word
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        let before = self.rest;
        let found = self.word().eq_ignore_ascii_case(keyword);
        if !found {
            self.rest = before;
        }
        found
    }

    fn take(&mut self, symbol: char) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(symbol) else { return false };
        self.rest = rest;
        true
    }

    fn expect(&mut self, symbol: char) -> Result<()> {
        if self.take(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn end(&self) -> Result<()> {
        if self.rest.trim().is_empty() { Ok(()) } else { Err(self.expected("a comma")) }
    }

    fn expected(&self, what: &str) -> Error {
        match self.rest.trim() {
            "" => Error::invalid(format!("expected {what} at the end")),
            rest => Error::invalid(format!("expected {what} before `{}`", excerpt(rest))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_survives_being_written_and_read() {
        let text = "struct<a: byte, `b ``c`: array<decimal(8,2)>, m: map<string, timestamp>, n: timestamp_ntz>";
        assert_eq!(type_name(&parse_type(text).unwrap()), text);
    }

    #[test]
    fn sparks_other_spellings_are_read() {
        let fields = parse_columns("ID BIGINT NOT NULL COMMENT 'it''s', name: VARCHAR(20),").unwrap();
        assert_eq!(fields, [Field::new("ID", DataType::Int64, false), Field::new("name", DataType::Utf8, true)]);
    }

    #[test]
    fn a_wrong_schema_names_its_fault() {
        let deep = format!("a {}int", "array<".repeat(100));
        for (text, fault) in [
            ("a strng", "did you mean `string`"),
            ("a int, A int", "declared twice"),
            ("a decimal(40,2)", "1 to 38"),
            ("a int b int", "expected a comma before `b int`"),
            ("a", "expected a type"),
            (deep.as_str(), "nest at most"),
        ] {
            assert!(parse_columns(text).unwrap_err().message.contains(fault), "{text}");
        }
    }
}
