//! Turns a definition's rule into probes. A probe is one test with one code, so a rule that covers several columns
//! usually becomes one probe for each column.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};

use super::rules::{ColumnRule, RULES, Test};
use crate::definition::{Check, Level, NullKeys, Rule};
use crate::error::{Error, Result, excerpt, suggest};
use crate::schema::find_columns;
use crate::sql::{Dialect, Expression};
use crate::step::dedup::Keys;

pub struct Probe {
    pub code: Arc<str>,
    pub level: Level,
    pub column: Option<String>,
    pub subject: Subject,
}

pub enum Subject {
    Column { column: usize, test: Test, null_fails: bool },
    Sql(Expression),
    Duplicates { keys: Keys, slot: usize },
}

enum Kind<'a> {
    Column(&'static ColumnRule),
    Sql(&'a str),
    Duplicates,
}

pub fn probes(
    rule: &Rule,
    schema: &SchemaRef,
    dialect: Dialect,
    new_slot: &mut dyn FnMut(&Keys) -> Result<usize>,
) -> Result<Vec<Probe>> {
    let code = rule.code.clone().unwrap_or_else(|| format!("check_{}", name(rule)));
    let probe = |code: String, column, subject| Probe { code: code.into(), level: rule.level, column, subject };
    let name_of = |&column: &usize| schema.field(column).name().as_str();
    match kind(rule)? {
        Kind::Sql(text) => Ok(vec![probe(code, None, Subject::Sql(Expression::condition(text, schema, dialect)?))]),
        Kind::Duplicates => {
            let keys = Keys::new(&rule.columns, NullKeys::Keep, schema)?;
            let columns = keys.columns.iter().map(name_of).collect::<Vec<_>>().join(",");
            Ok(vec![probe(
                format!("{code}({columns})"),
                Some(columns),
                Subject::Duplicates { slot: new_slot(&keys)?, keys },
            )])
        }
        Kind::Column(kind) => {
            let of_column = |column: usize| {
                let name = name_of(&column);
                let test = (kind.build)(rule, schema.field(column).data_type());
                let test =
                    test.map_err(|error| Error { message: format!("column `{name}`: {}", error.message), ..error })?;
                Ok(probe(
                    format!("{code}({name})"),
                    Some(name.to_owned()),
                    Subject::Column { column, test, null_fails: kind.null_fails },
                ))
            };
            find_columns(schema.fields(), &rule.columns)?.into_iter().map(of_column).collect()
        }
    }
}

/// Finds the mistakes in a `check` step that can be found before the input's columns are known.
pub fn precheck(check: &Check, dialect: Dialect) -> Result<()> {
    if check.max_error_rate.is_some_and(|rate| !(0.0..=1.0).contains(&rate)) {
        return Err(Error::invalid("is a share, from 0 to 1").at("max_error_rate"));
    }
    for (position, rule) in check.rules.iter().enumerate() {
        let checked = kind(rule).and_then(|kind| match kind {
            Kind::Column(kind) => (kind.build)(rule, &DataType::Utf8).map(drop),
            Kind::Sql(text) => dialect.check_syntax(text),
            Kind::Duplicates => Ok(()),
        });
        checked.map_err(|error| error.at(format!("rules[{position}]")))?;
    }
    Ok(())
}

fn name(rule: &Rule) -> &str {
    rule.rule.strip_prefix("check_").unwrap_or(&rule.rule)
}

fn kind(rule: &Rule) -> Result<Kind<'_>> {
    let (kind, options): (_, &[&str]) = match (name(rule), RULES.iter().find(|known| known.name == name(rule))) {
        (_, Some(known)) => (Kind::Column(known), known.options),
        ("sql", _) => {
            (Kind::Sql(rule.expr.as_deref().ok_or_else(|| Error::invalid("the rule needs `expr`"))?), &["expr"])
        }
        ("duplicates", _) => (Kind::Duplicates, &[]),
        (unknown, _) => {
            let known = RULES.iter().map(|known| known.name).chain(["sql", "duplicates"]);
            return Err(Error::invalid(format!("unknown rule `{}`{}", excerpt(unknown), suggest(unknown, known))));
        }
    };
    let given = [
        ("values", rule.values.is_some()),
        ("pattern", rule.pattern.is_some()),
        ("negate", rule.negate.is_some()),
        ("min", rule.min.is_some()),
        ("max", rule.max.is_some()),
        ("format", rule.format.is_some()),
        ("expr", rule.expr.is_some()),
    ];
    if let Some((option, _)) = given.iter().find(|(option, is_given)| *is_given && !options.contains(option)) {
        return Err(Error::invalid(format!("the rule `{}` takes no `{option}`", name(rule))));
    }
    if rule.columns.is_empty() && !matches!(kind, Kind::Sql(_)) {
        return Err(Error::invalid("the rule needs `columns`"));
    }
    if rule.code.as_ref().is_some_and(|code| code.is_empty() || code.len() > 100 || code.contains(char::is_control)) {
        return Err(Error::invalid("a code is 1 to 100 printable characters").at("code"));
    }
    Ok(kind)
}
