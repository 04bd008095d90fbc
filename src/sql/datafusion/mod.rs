//! DataFusion's dialect, which is the default.

mod differences;
mod exact;
mod messages;
mod resolver;
mod size_limit;
mod spark_dates;
mod spark_functions;

use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, SchemaRef};
use datafusion::common::config::Dialect;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::DataFusionError;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{self as logical, ColumnarValue, ExprSchemable, Operator, Volatility, create_udf};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast::{self};

pub use self::messages::cause;
use self::messages::refusal;
pub use self::spark_dates::apply_patterns_in_query;
pub use self::spark_functions::spark_functions;
use super::Expression;
use crate::error::{Error, Result, excerpt};
use crate::record::LiteralTypes;
use crate::schema::{self, storable};

static SESSION: LazyLock<SessionState> = LazyLock::new(|| session(LiteralTypes::Decimal));
static SESSION_OF_DOUBLES: LazyLock<SessionState> = LazyLock::new(|| session(LiteralTypes::Double));

fn session(literals: LiteralTypes) -> SessionState {
    let mut config = SessionConfig::new();
    config.options_mut().sql_parser.parse_float_as_decimal = literals == LiteralTypes::Decimal;
    config.options_mut().sql_parser.map_string_types_to_utf8view = false;
    config.options_mut().execution.time_zone = Some("UTC".to_owned());
    let builder = SessionStateBuilder::new().with_config(config).with_default_features();
    let mut session = builder.with_type_planner(Arc::new(DeltaTimestamps)).build();
    // This function only stands for something that DataFusion's own file scans fill in.
    session.deregister_udf("input_file_name").expect("a session gives up any function");
    for function in spark_functions(&session) {
        session.register_udf(Arc::new(function)).expect("a session takes any function");
    }
    session
}

/// Plans SQL's `timestamp` as Delta's, in microseconds. DataFusion's default is nanoseconds, which end in 2262.
#[derive(Debug)]
struct DeltaTimestamps;

impl TypePlanner for DeltaTimestamps {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> datafusion::error::Result<Option<FieldRef>> {
        Ok(matches!(sql_type, ast::DataType::Timestamp(..))
            .then(|| Arc::new(Field::new("", schema::timestamp(), true))))
    }
}

pub fn parse(text: &str) -> Result<ast::ExprWithAlias> {
    SESSION.sql_to_expr_with_alias(text, &Dialect::Generic).map_err(|error| refusal(text, &error))
}

pub fn split_call(text: &str) -> Result<Option<(String, Vec<String>)>> {
    let parsed = parse(text)?;
    let ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) = &parsed.expr else {
        return Ok(None);
    };
    let arguments: Vec<String> = list.args.iter().map(ToString::to_string).collect();
    // A call with anything more, such as DISTINCT or FILTER, prints differently from its name and arguments alone.
    let is_plain = parsed.to_string() == format!("{name}({})", arguments.join(", "));
    Ok(is_plain.then(|| (name.to_string().to_lowercase(), arguments)))
}

pub fn plan(text: &str, schema: &SchemaRef, literals: LiteralTypes) -> Result<Expression> {
    let mut parsed = parse(text)?;
    let in_syntax = differences::in_syntax(&parsed.expr);
    resolver::resolve(&mut parsed.expr, schema)?;
    let (column, own_name) = match &parsed.expr {
        ast::Expr::Identifier(name) => (schema.index_of(&name.value).ok(), Some(name.value.clone())),
        ast::Expr::CompoundIdentifier(path) => (None, path.last().map(|name| name.value.clone())),
        _ => (None, None),
    };
    let name = parsed.alias.take().map(|alias| alias.value).or(own_name);
    let explain = |error: DataFusionError| refusal(text, &error);
    let columns = Arc::new(DFSchema::try_from(Arc::clone(schema)).map_err(explain)?);
    let logical = SESSION.create_logical_expr_from_sql_expr(parsed.clone(), &columns).map_err(explain)?;
    let difference = in_syntax.or_else(|| differences::in_meaning(&logical, &columns));
    let (physical, given, reads_clock) = plan_typed(parsed, logical, &columns, literals).map_err(explain)?;
    let data_type = match column {
        Some(_) => given,
        None => storable(&given).ok_or_else(|| {
            Error::invalid(format!("`{}` gives {given}, which a table cannot hold; cast it", excerpt(text)))
        })?,
    };
    let evaluator = Arc::new(move |batch: &RecordBatch| physical.evaluate(batch).map_err(|error| cause(&error)));
    Ok(Expression { evaluator, text: text.to_owned(), data_type, name, column, reads_clock, difference })
}

/// Returns the planned expression, the type of its result, and whether it reads the clock.
fn plan_typed(
    parsed: ast::ExprWithAlias,
    expr: logical::Expr,
    columns: &Arc<DFSchema>,
    literals: LiteralTypes,
) -> datafusion::error::Result<(Arc<dyn PhysicalExpr>, DataType, bool)> {
    let planned = |expr, literals| {
        let (physical, reads_clock) = plan_physical(expr, columns, literals)?;
        physical.data_type(columns.as_arrow()).map(|data_type| (physical, data_type, reads_clock))
    };
    if literals == LiteralTypes::Decimal {
        return planned(expr, literals);
    }
    let in_doubles = planned(SESSION_OF_DOUBLES.create_logical_expr_from_sql_expr(parsed, columns)?, literals)?;
    if in_doubles.1.is_floating() && exact::has_unrounded_quotient(&expr)? {
        return Ok(in_doubles);
    }
    planned(expr, LiteralTypes::Decimal).map(|(physical, _, reads_clock)| (physical, in_doubles.1, reads_clock))
}

fn plan_physical(
    expr: logical::Expr,
    schema: &Arc<DFSchema>,
    literals: LiteralTypes,
) -> datafusion::error::Result<(Arc<dyn PhysicalExpr>, bool)> {
    if expr.exists(|part| Ok(matches!(part, logical::Expr::AggregateFunction(_) | logical::Expr::WindowFunction(_))))? {
        return Err(DataFusionError::Plan("it looks at more than one row; use an `aggregate` step".to_owned()));
    }
    let is_clock = |part: &logical::Expr| matches!(part, logical::Expr::ScalarFunction(call) if call.args.is_empty() && call.func.signature().volatility == Volatility::Stable);
    let reads_clock = expr.exists(|part| Ok(is_clock(part)))?;
    let context = SimplifyContext::builder()
        .with_schema(Arc::clone(schema))
        .with_config_options(Arc::clone(SESSION.config_options()));
    let simplifier = ExprSimplifier::new(context.with_current_time().build());
    let as_in_spark = |part| {
        let part = spark_dates::apply_patterns(part)?;
        let part = if literals == LiteralTypes::Decimal { exact::apply_spark_rules(part, schema)? } else { part };
        simplifier.coerce(part, schema).map(Transformed::yes)
    };
    let expr = expr
        .transform_up(as_in_spark)
        .data()?
        .transform_up(|part| guard_arithmetic(size_limit::limit(part), schema))
        .data()?;
    let physical = SESSION.create_physical_expr(simplifier.simplify(expr)?, schema)?;
    let checked = physical.transform_up(|part| {
        Ok(match part.downcast_ref::<BinaryExpr>() {
            Some(binary) => {
                let plain = BinaryExpr::new(Arc::clone(binary.left()), *binary.op(), Arc::clone(binary.right()));
                Transformed::yes(Arc::new(plain.with_fail_on_overflow(true)) as Arc<dyn PhysicalExpr>)
            }
            None => Transformed::no(part),
        })
    });
    Ok((checked.data()?, reads_clock))
}

/// Makes errors of a floating-point division by zero and of a negation that overflows, which would pass unnoticed.
fn guard_arithmetic(expr: logical::Expr, schema: &DFSchema) -> datafusion::error::Result<Transformed<logical::Expr>> {
    match expr {
        logical::Expr::BinaryExpr(mut binary)
            if matches!(binary.op, Operator::Divide | Operator::Modulo)
                && binary.right.get_type(schema)?.is_floating() =>
        {
            let check = |arguments: &[ColumnarValue]| {
                let values = ColumnarValue::values_to_arrays(arguments)?;
                if values[0].as_primitive::<Float64Type>().iter().any(|value| value == Some(0.0)) {
                    return Err(arrow::error::ArrowError::DivideByZero.into());
                }
                Ok(arguments[0].clone())
            };
            let nonzero = create_udf(
                "nonzero",
                vec![DataType::Float64],
                DataType::Float64,
                Volatility::Immutable,
                Arc::new(check),
            );
            *binary.left = binary.left.cast_to(&DataType::Float64, schema)?;
            *binary.right = nonzero.call(vec![binary.right.cast_to(&DataType::Float64, schema)?]);
            Ok(Transformed::yes(logical::Expr::BinaryExpr(binary)))
        }
        // Negation wraps around at the least integer, where subtraction fails.
        logical::Expr::Negative(operand) if operand.get_type(schema)?.is_signed_integer() => {
            let zero = ScalarValue::new_zero(&operand.get_type(schema)?)?;
            Ok(Transformed::yes(logical::lit(zero) - *operand))
        }
        other => Ok(Transformed::no(other)),
    }
}
