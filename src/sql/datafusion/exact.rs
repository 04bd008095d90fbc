//! Makes arithmetic on decimals follow Spark's rules. A literal with a point is a decimal, so that sums
//! of money stay exact.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast};
use datafusion::scalar::ScalarValue;

const MAX_PRECISION: i32 = 38;
const MIN_QUOTIENT_SCALE: i32 = 6;
/// Arrow gives a quotient this many more decimals than its dividend has, and cuts off the rest.
const ARROW_EXTRA_SCALE: i32 = 4;
/// These functions choose among their arguments or collect them, so the arguments must share a type.
const CHOOSING_FUNCTIONS: [&str; 7] = ["coalesce", "nvl", "nvl2", "nullif", "greatest", "least", "make_array"];

/// Whether a numeric literal is a double rather than a decimal: it has an exponent, like `1e3`, or is too long.
pub fn is_approximate(literal: &str) -> bool {
    literal.contains(['e', 'E']) || literal.len() > MAX_PRECISION as usize
}

/// Applies Spark's rules to one node of an expression. The node's operands must already have their final types.
pub fn apply_spark_rules(node: Expr, schema: &DFSchema) -> Result<Expr> {
    let mut types = Vec::new();
    node.apply_children(|operand| {
        types.push(operand.get_type(schema)?);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let has_float = types.iter().any(DataType::is_floating);
    let is_inexact = match &node {
        Expr::BinaryExpr(BinaryExpr { op: Operator::StringConcat, .. }) => false,
        // Text that is compared with `1.5` is read as a double, since it may hold a number with any count of decimals.
        Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_) => {
            has_float || (types.contains(&DataType::Utf8) && has_decimal_literal(&node)?)
        }
        Expr::Case(_) => has_float,
        Expr::ScalarFunction(call) => {
            matches!(call.name(), "power" | "log") || (has_float && CHOOSING_FUNCTIONS.contains(&call.name()))
        }
        _ => false,
    };
    match (node, &types[..]) {
        (node, _) if is_inexact => {
            let as_double = |operand: Expr| {
                Ok(Transformed::yes(if operand.get_type(schema)?.is_decimal() {
                    cast(operand, DataType::Float64)
                } else {
                    operand
                }))
            };
            Ok(node.map_children(as_double)?.data)
        }
        (Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right }), [dividend, divisor])
            if (dividend.is_decimal() || divisor.is_decimal())
                && let Some(digits) = digits(&left, dividend).zip(digits(&right, divisor)) =>
        {
            Ok(quotient(*left, *right, digits))
        }
        (node, _) => Ok(node),
    }
}

fn has_decimal_literal(node: &Expr) -> Result<bool> {
    node.exists(|part| Ok(matches!(part, Expr::Literal(ScalarValue::Decimal128(..), _))))
}

/// Whether the expression has a division that nothing rounds or casts. A double holds such a quotient to more places
/// than a decimal does.
pub fn has_unrounded_quotient(expr: &Expr) -> Result<bool> {
    let mut found = false;
    expr.apply(|part| {
        Ok(match part {
            Expr::Cast(_) => TreeNodeRecursion::Jump,
            Expr::ScalarFunction(call) if matches!(call.name(), "round" | "trunc" | "floor" | "ceil") => {
                TreeNodeRecursion::Jump
            }
            _ => {
                found |= matches!(part, Expr::BinaryExpr(BinaryExpr { op: Operator::Divide, .. }));
                TreeNodeRecursion::Continue
            }
        })
    })?;
    Ok(found)
}

/// Returns the precision and scale of an integer or decimal operand.
fn digits(operand: &Expr, data_type: &DataType) -> Option<(i32, i32)> {
    match (operand, data_type) {
        (Expr::Literal(ScalarValue::Int64(Some(value)), _), _) => {
            Some((value.unsigned_abs().to_string().len() as i32, 0))
        }
        (_, &DataType::Decimal128(precision, scale)) => Some((precision.into(), scale.into())),
        (_, DataType::Int8) => Some((3, 0)),
        (_, DataType::Int16) => Some((5, 0)),
        (_, DataType::Int32) => Some((10, 0)),
        _ => data_type.is_integer().then_some((20, 0)),
    }
}

/// Builds a division that has Spark's result type. It is computed with an extra decimal, and then rounded half up.
fn quotient(dividend: Expr, divisor: Expr, ((p1, s1), (p2, s2)): ((i32, i32), (i32, i32))) -> Expr {
    let whole = p1 - s1 + s2;
    let scale = (s1 + p2 + 1).min(MAX_PRECISION - whole).max(MIN_QUOTIENT_SCALE);
    let wide = |operand: Expr, scale: i32| cast(operand, DataType::Decimal256(76, scale as i8));
    let exact = wide(dividend, s1.max(scale + 1 - ARROW_EXTRA_SCALE)) / wide(divisor, s2);
    cast(exact, DataType::Decimal128((whole + scale).min(MAX_PRECISION) as u8, scale as i8))
}
