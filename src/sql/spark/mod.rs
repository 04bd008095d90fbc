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

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int32Array};
    use arrow::util::display::array_value_to_string;

    use super::*;
    use crate::schema::type_name;
    use crate::sql::{Dialect, MAX_DEPTH};

    /// Evaluates the expression where `n` is 0 and 4, and gives its type with each row's value or failure.
    fn evaluated(text: &str) -> Result<String> {
        let rows = RecordBatch::try_from_iter([("n", Arc::new(Int32Array::from(vec![0, 4])) as ArrayRef)])?;
        let expression = Expression::new(text, &rows.schema(), Dialect::Spark)?;
        let value = |row| match expression.evaluate(&rows.slice(row, 1)) {
            Ok(value) => array_value_to_string(&value, 0).unwrap(),
            Err(_) => "error".to_owned(),
        };
        Ok(format!("{}: {}, {}", type_name(&expression.data_type), value(0), value(1)))
    }

    #[test]
    fn operators_have_sparks_types_precedence_and_errors() {
        for (text, expected) in [
            ("10 / n", "double: error, 2.5"),
            ("n != 0 and 10 / n > 1", "boolean: false, true"),
            ("n + 9 div 2 * 2", "long: 8, 12"),
            ("n * 1.50 / 3", "decimal(18,6): 0.000000, 2.000000"),
            ("2147483644 + n", "int: 2147483644, error"),
            ("transform(array(1, 2), x -> x * n)[1]", "int: 0, 8"),
        ] {
            assert_eq!(evaluated(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn an_expression_is_evaluated_up_to_the_limit_of_depth_and_refused_beyond_it() {
        let shapes: [fn(usize) -> String; 4] = [
            |depth| format!("{}n{}", "abs(".repeat(depth), ")".repeat(depth)),
            |depth| format!("{}n{}", "if(n < 0, 0, ".repeat(depth), ")".repeat(depth)),
            |depth| format!("n{}", " + 0".repeat(depth)),
            |depth| format!("{}n", "+ ".repeat(depth)),
        ];
        let check = move || {
            for shape in shapes {
                assert_eq!(evaluated(&shape(MAX_DEPTH - 2)).unwrap(), "int: 0, 4");
                assert!(evaluated(&shape(1000)).unwrap_err().message.contains("nests at most"));
            }
        };
        // A test's own thread has a smaller stack than the threads that evaluate SQL.
        std::thread::Builder::new().stack_size(crate::resources::STACK_BYTES).spawn(check).unwrap().join().unwrap();
    }

    #[test]
    fn the_manual_lists_every_function() {
        let manual = include_str!("../../../docs/expressions.md");
        assert_eq!(Vec::from_iter(supported_names().filter(|name| !manual.contains(&format!("`{name}`")))), [""; 0]);
    }
}
