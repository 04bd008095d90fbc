//! Finds where Spark would give another value for an expression than DataFusion does.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use datafusion::sql::sqlparser::ast;

/// Finds a difference in the way that the expression is written.
pub fn in_syntax(expression: &ast::Expr) -> Option<&'static str> {
    let is_index = |access: &ast::AccessExpr| match access {
        ast::AccessExpr::Subscript(ast::Subscript::Index { index }) => {
            !matches!(index, ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(_), .. }))
        }
        _ => false,
    };
    let found = ast::visit_expressions(expression, |part| {
        ControlFlow::Break(match part {
            ast::Expr::Identifier(name) if name.quote_style == Some('"') => {
                "there, double quotes make text, not a column's name"
            }
            ast::Expr::Value(literal) if literal.to_string().contains('\\') => {
                "there, a backslash in a literal starts an escape"
            }
            ast::Expr::CompoundFieldAccess { access_chain, .. } if access_chain.iter().any(is_index) => {
                "there, an array's first item is `[0]`"
            }
            ast::Expr::Cast { data_type: ast::DataType::Decimal(ast::ExactNumberInfo::None), .. } => {
                "there, `decimal` alone has no decimals"
            }
            ast::Expr::Struct { .. } => "there, a struct's fields are named after its columns",
            ast::Expr::Trim { trim_characters: Some(_), .. } => TRIM,
            ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. })
                if list.args.len() == 2 && ["ltrim", "rtrim"].contains(&name.to_string().to_lowercase().as_str()) =>
            {
                TRIM
            }
            _ => return ControlFlow::Continue(()),
        })
    });
    found.break_value()
}

const TRIM: &str = "there, the characters to trim come first";
const AS_WRITTEN: &str = "there, a double such as 1.005 is rounded as it is written, and not as it is stored";
const AS_TEXT: &str = "there, timestamps and floats are spelled differently as text";

/// Finds a difference that depends on the expression's functions and types.
pub fn in_meaning(expression: &Expr, schema: &DFSchema) -> Option<&'static str> {
    let type_of = |operand: &Expr| operand.get_type(schema).unwrap_or(DataType::Null);
    let mut found = None;
    let _ = expression.apply(|part| {
        found = match part {
            Expr::BinaryExpr(BinaryExpr { left, right, .. })
                if type_of(left) == DataType::Date32
                    && matches!(right.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(interval))) if interval.nanoseconds != 0) =>
            {
                Some("there, a date plus hours is a timestamp")
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => of_operator(*op, [type_of(left), type_of(right)]),
            Expr::Cast(cast) => of_cast(&type_of(&cast.expr), &type_of(part)),
            Expr::TryCast(cast) if type_of(&cast.expr) == DataType::Utf8 && type_of(part).is_temporal() => {
                Some("there, more spellings of a date can be cast, such as `2024-1-5`")
            }
            Expr::TryCast(cast) => of_cast(&type_of(&cast.expr), &type_of(part)),
            Expr::ScalarFunction(call) => of_function(call.name(), &call.args, &Vec::from_iter(call.args.iter().map(type_of))),
            _ => None,
        };
        Ok(if found.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    found
}

fn is_spelled_differently(data_type: &DataType) -> bool {
    data_type.is_floating() || data_type.is_nested() || matches!(data_type, DataType::Timestamp(..))
}

fn of_operator(operator: Operator, operands: [DataType; 2]) -> Option<&'static str> {
    match operator {
        Operator::Divide if operands.iter().all(DataType::is_integer) => {
            Some("there, `/` keeps the fraction of two integers")
        }
        Operator::StringConcat if operands.iter().any(|of| is_spelled_differently(of) && !of.is_nested()) => {
            Some(AS_TEXT)
        }
        _ => None,
    }
}

fn of_cast(from: &DataType, to: &DataType) -> Option<&'static str> {
    match (from, to) {
        (DataType::Timestamp(..), other) | (other, DataType::Timestamp(..)) if other.is_numeric() => {
            Some("there, a cast between a timestamp and a number counts seconds")
        }
        _ if from.is_floating() && to.is_decimal() => Some(AS_WRITTEN),
        (_, DataType::Utf8) if is_spelled_differently(from) => Some(AS_TEXT),
        _ => None,
    }
}

fn has_integer_literal(expression: &Expr) -> bool {
    expression.exists(|part| Ok(matches!(part, Expr::Literal(ScalarValue::Int64(_), _)))).unwrap_or(false)
}

fn of_function(name: &str, arguments: &[Expr], types: &[DataType]) -> Option<&'static str> {
    let literal = |at: usize| arguments.get(at).and_then(Expr::as_literal);
    let is_at_least =
        |at: usize, least: i64| matches!(literal(at), Some(ScalarValue::Int64(Some(value))) if *value >= least);
    let text = |at: usize| literal(at).and_then(ScalarValue::try_as_str).flatten().map(str::to_lowercase);
    Some(match name {
        "concat" if arguments.iter().any(|argument| argument.as_literal().is_none_or(ScalarValue::is_null)) => {
            "there, `concat` is null if any of its arguments is"
        }
        "regexp_replace" if arguments.len() == 3 => {
            "there, `regexp_replace` replaces every match, and not just the first"
        }
        "substr" if !is_at_least(1, 1) => {
            "there, `substring` takes 0 for 1, and counts a negative position from the end"
        }
        "left" | "right" if !is_at_least(1, 0) => "there, a negative length gives empty text",
        "log" if arguments.len() == 1 => "there, `log` is the natural logarithm",
        "date_part" if text(0).is_some_and(|part| part == "dow") => "there, Sunday is day 1 of the week, not 0",
        "date_part" if text(0).is_some_and(|part| part.starts_with('s')) => "there, the seconds have their fraction",
        "concat_ws" if types.iter().any(is_spelled_differently) => {
            "there, arrays, timestamps and floats are joined differently"
        }
        "hash" | "xxhash64" if arguments.iter().any(has_integer_literal) => {
            "there, a literal such as 1 is an int, which hashes differently"
        }
        "round" if types.first().is_some_and(DataType::is_floating) => AS_WRITTEN,
        "ln" | "log" | "log2" | "log10" if arguments.iter().any(|argument| argument.as_literal().is_none()) => {
            "there, the logarithm of 0 or less is null"
        }
        "map_extract" => "there, `element_at` gives the value itself, and not an array of it",
        "character_length" if types.contains(&DataType::Binary) => {
            "there, the length of a binary value counts its bytes"
        }
        "chr" if literal(0).is_none() || is_at_least(0, 256) => "there, `chr` takes its number modulo 256",
        "isnan" | "array_has" | "array_append" | "flatten" => "there, this function treats nulls differently",
        "initcap" => "there, only a space starts a new word",
        "from_unixtime" => "there, `from_unixtime` gives text",
        "array_position" => "there, `array_position` is 0 for an item that is missing",
        "array_slice" | "array_remove" | "array_sort" => {
            "there, this function takes or treats its arguments differently"
        }
        _ => return None,
    })
}
