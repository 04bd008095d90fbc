//! What a table's metadata demands of each row: its constraints, and the columns that are filled when a stream omits
//! them. `Enforcer` applies these rules.

use deltalake::kernel::{DataType as DeltaType, StructField};

use super::configuration::{Configuration, annotation};
use super::identity::Identity;
use crate::error::excerpt;
use crate::schema::Column;

const GENERATION: &str = "delta.generationExpression";
const DEFAULT: &str = "CURRENT_DEFAULT";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    /// The layout's last columns, which the stream does not give, each with its name.
    pub(super) fills: Vec<(String, Fill)>,
    /// The layout's columns that may not be null or that have a part that may not, each by its position.
    pub(super) required: Vec<(usize, StructField)>,
    pub(super) checks: Vec<Check>,
    /// The table's columns that the layout lacks, if an expression might name them. They are null.
    pub(super) absent: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fill {
    Default(String),
    Generated(String),
    Identity(Identity),
}

/// A condition in Spark's SQL that has to be true for each row. Null fails.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Check {
    /// How a message names the constraint.
    pub name: String,
    pub column: Option<String>,
    pub expression: String,
}

pub(super) fn is_filled(field: &StructField) -> bool {
    fill_of(field).is_some()
}

fn fill_of(field: &StructField) -> Option<Fill> {
    let expression = |key| annotation(field, key).map(str::to_owned);
    Identity::of(field)
        .map(Fill::Identity)
        .or(expression(GENERATION).map(Fill::Generated))
        .or(expression(DEFAULT).map(Fill::Default))
}

impl Rules {
    /// `columns` are the layout's, of which the stream gives the first `given`. An error is the rest of
    /// a sentence that starts with "the table".
    pub(super) fn of(table: &Configuration, columns: &[Column], given: usize) -> Result<Self, String> {
        let mut rules = Self::default();
        for (position, column) in columns.iter().enumerate() {
            let Some(field) = table.schema.field(&column.name) else { continue };
            let name = &column.name;
            match fill_of(field) {
                Some(fill) if position >= given => rules.fills.push((name.clone(), fill)),
                Some(Fill::Identity(identity)) if !identity.takes_given_values => {
                    return Err(format!(
                        "generates its identity column `{name}` itself, and the stream gives it too; leave it out"
                    ));
                }
                Some(Fill::Generated(expression)) => rules.checks.push(Check {
                    name: format!("the generated column `{name}`"),
                    column: Some(name.clone()),
                    expression: format!("{} <=> ({expression})", quoted(name)),
                }),
                _ => {}
            }
            if !field.is_nullable() || has_required_part(field.data_type()) {
                rules.required.push((position, StructField::new(name, field.data_type().clone(), field.is_nullable())));
            }
        }
        table.schema.fields().try_for_each(|field| rules.add_checks_of(field, &quoted(field.name()), field.name()))?;
        let mut constraints: Vec<_> = table.metadata.configuration().iter().collect();
        constraints.sort();
        rules.checks.extend(constraints.into_iter().filter_map(|(key, expression)| {
            let name = format!("the constraint `{}`", excerpt(key.strip_prefix("delta.constraints.")?));
            Some(Check { name, column: None, expression: expression.clone() })
        }));
        if !(rules.checks.is_empty() && rules.fills.is_empty()) {
            rules.absent = table
                .columns
                .iter()
                .filter(|stored| columns.iter().all(|ours| ours.name != stored.name))
                .cloned()
                .collect();
        }
        Ok(rules)
    }

    /// Adds the checks that are declared on a field or its parts. `path` is the field in SQL.
    fn add_checks_of(&mut self, field: &StructField, path: &str, column: &str) -> Result<(), String> {
        let mut add = |name: String, expression: String| {
            self.checks.push(Check { name, column: Some(column.to_owned()), expression })
        };
        if let Some(invariant) = annotation(field, "delta.invariants") {
            let json: serde_json::Value = serde_json::from_str(invariant).unwrap_or_default();
            let expression = json["expression"]["expression"].as_str();
            add(
                format!("the invariant of {path}"),
                expression.ok_or(format!("has an invariant on {path} that cannot be read"))?.to_owned(),
            );
        }
        if let Some(declared) = annotation(field, "__CHAR_VARCHAR_TYPE_STRING") {
            for limit in length_limits(path, declared, field.data_type()) {
                add(format!("the type {} of {path}", excerpt(declared)), limit);
            }
        }
        let DeltaType::Struct(members) = field.data_type() else { return Ok(()) };
        members
            .fields()
            .try_for_each(|member| self.add_checks_of(member, &format!("{path}.{}", quoted(member.name())), column))
    }

    /// How many of the layout's columns the rules fill.
    pub(super) fn filled(&self) -> usize {
        self.fills.len()
    }

    /// Describes the rules in a way that is the same in every process.
    pub(super) fn description(&self) -> String {
        let required =
            self.required.iter().map(|(at, field)| (at, field.is_nullable(), required_parts(field.data_type())));
        format!("{:?} {:?} {:?}", self.fills, self.checks, Vec::from_iter(required))
    }
}

/// Spark stores CHAR and VARCHAR as strings, and notes the type as it was `declared` on the outermost column. This gives
/// a condition for each such part of the value at `path`.
fn length_limits(path: &str, declared: &str, stored: &DeltaType) -> Vec<String> {
    let inner = declared.split_once('<').and_then(|(_, inner)| inner.strip_suffix('>')).unwrap_or_default();
    let mut depth = 0;
    let parts = inner.split(|character| {
        depth += i32::from(matches!(character, '<' | '(')) - i32::from(matches!(character, '>' | ')'));
        character == ',' && depth == 0
    });
    let for_each = |array: String, declared: &str, stored: &DeltaType| {
        length_limits("item", declared, stored)
            .into_iter()
            .map(move |limit| format!("forall({array}, item -> {limit}) is not false"))
    };
    match stored {
        DeltaType::Struct(members) => {
            let declared = parts.map(|part| part.split_once(':').map_or(part, |(_, declared)| declared));
            let limits = |(declared, member): (&str, &StructField)| {
                length_limits(&format!("{path}.{}", quoted(member.name())), declared, member.data_type())
            };
            declared.zip(members.fields()).flat_map(limits).collect()
        }
        DeltaType::Array(array) => for_each(path.to_owned(), inner, array.element_type()).collect(),
        DeltaType::Map(map) => {
            let sides = parts.zip([("map_keys", map.key_type()), ("map_values", map.value_type())]);
            sides.flat_map(|(declared, (side, stored))| for_each(format!("{side}({path})"), declared, stored)).collect()
        }
        _ => match declared.trim().trim_end_matches(')').split_once('(') {
            Some(("char" | "varchar", length)) => vec![format!("(length({path}) <= {length}) is not false")],
            _ => Vec::new(),
        },
    }
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn has_required_part(data_type: &DeltaType) -> bool {
    required_parts(data_type).contains(&true)
}

/// Says for each part of a type, at any depth, whether it may not be null.
fn required_parts(data_type: &DeltaType) -> Vec<bool> {
    let parts: Vec<(bool, &DeltaType)> = match data_type {
        DeltaType::Struct(members) => {
            members.fields().map(|member| (member.is_nullable(), member.data_type())).collect()
        }
        DeltaType::Array(array) => vec![(array.contains_null(), array.element_type())],
        DeltaType::Map(map) => vec![(map.value_contains_null(), map.value_type())],
        DeltaType::Primitive(_) | DeltaType::Variant(_) => Vec::new(),
    };
    parts.into_iter().flat_map(|(is_nullable, part)| [vec![!is_nullable], required_parts(part)].concat()).collect()
}
