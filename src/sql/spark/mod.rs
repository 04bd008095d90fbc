//! Spark's dialect: expressions as Spark 4 reads them, in ANSI mode and with UTC as the session's time zone.
//!
//! An expression gives Spark's value or is refused. So nothing here falls back on DataFusion, whose operators, casts
//! and functions differ from Spark's in many small ways. tests/service/test_spark_sql.py compares with real Spark.

mod cast;
mod date_pattern;
mod decimal;
mod functions;
mod java_regex;
mod node;
mod parser;
mod planner;
mod scanner;
mod time;
mod types;
mod value;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};

pub use self::functions::{apply, is_known_to_spark, supported_names};
pub use self::node::{Node, Rows};
pub use self::parser::split_call;
use self::planner::Planner;
use super::Expression;
use crate::error::{Error, Result};
use crate::schema::storable_as_declared;

pub fn check_syntax(text: &str) -> Result<()> {
    parser::parse(text).map(drop)
}

/// If a type is `wanted`, the result is cast to it.
pub(super) fn plan(text: &str, schema: &SchemaRef, wanted: Option<&DataType>) -> Result<Expression> {
    let (ast, alias) = parser::parse(text)?;
    let mut planner = Planner::new(schema);
    let mut node = planner.plan(&ast)?;
    if let Some(wanted) = wanted {
        node = node.cast(wanted)?;
    }
    let Some(data_type) = storable_as_declared(&node.data_type) else {
        return fail(format!("a table cannot hold an {}; try `timestampdiff`", types::name_of(&node.data_type)));
    };
    let node = node.cast(&data_type)?;
    let evaluator = move |batch: &RecordBatch| {
        let values = node.evaluate(&Rows::All { columns: batch.columns(), count: batch.num_rows() });
        values.map(Into::into).map_err(|error| error.message)
    };
    Ok(Expression {
        evaluator: Arc::new(evaluator),
        text: text.to_owned(),
        data_type,
        name: alias.or_else(|| ast.own_name().map(str::to_owned)),
        column: planner.column_of(&ast),
        reads_clock: planner.reads_clock,
        difference: None,
    })
}

fn fail<T>(message: impl std::fmt::Display) -> Result<T> {
    Err(Error::invalid(message))
}
