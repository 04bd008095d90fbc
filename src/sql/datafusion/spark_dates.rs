//! Lets the SQL functions that print and parse dates take Spark's patterns. As in a format's options, a pattern without
//! `%` is read as Spark's.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, TimestampMicrosecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{exec_datafusion_err, exec_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    self as logical, ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::scalar::ScalarValue;

use crate::error::excerpt;
use crate::schema::timestamp;
use crate::value::pattern::{DatePatterns, DatePrinter};

const PARSERS: [&str; 7] = [
    "to_date",
    "to_timestamp",
    "to_timestamp_seconds",
    "to_timestamp_millis",
    "to_timestamp_micros",
    "to_timestamp_nanos",
    "to_unixtime",
];

/// Rewrites a call that has Spark's patterns, and leaves anything else as it is.
pub fn apply_patterns(node: Expr) -> Result<Expr> {
    let Expr::ScalarFunction(call) = &node else { return Ok(node) };
    let (prints, [value, patterns @ ..]) = (call.name() == "to_char", &call.args[..]) else { return Ok(node) };
    if !(prints || PARSERS.contains(&call.name())) || patterns.is_empty() {
        return Ok(node);
    }
    let literal = |pattern: &Expr| pattern.as_literal().and_then(ScalarValue::try_as_str).flatten().map(String::from);
    let Some(patterns): Option<Vec<String>> = patterns.iter().map(literal).collect() else {
        return Ok(Expr::ScalarFunction(with_checked_patterns(call)));
    };
    let spark_patterns = patterns.iter().filter(|pattern| !pattern.contains('%')).count();
    if spark_patterns == 0 {
        return Ok(node);
    }
    if spark_patterns < patterns.len() {
        return plan_err!("either all patterns have `%`, or none");
    }
    let refusal = |error: crate::error::Error| DataFusionError::Plan(error.message);
    if prints {
        DatePrinter::compile(&patterns[0]).map_err(refusal)?;
        return Ok(Call::of(Work::Print(patterns[0].clone())).call(vec![value.clone()]));
    }
    DatePatterns::compile(&patterns).map_err(refusal)?;
    let parsed = Call::of(Work::Parse(patterns, call.name() == "to_date")).call(vec![value.clone()]);
    Ok(match call.name() {
        "to_date" => logical::cast(parsed, DataType::Date32),
        "to_timestamp" | "to_timestamp_nanos" => parsed,
        _ => call.func.call(vec![parsed]),
    })
}

/// Runs `apply_patterns` on every call in a query, without changing the names of the result columns.
pub fn apply_patterns_in_query(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let names = NamePreserver::new(&node);
        let node = node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr
                .transform_up(|part| apply_patterns(part).map(Transformed::yes))?
                .update_data(|expr| name.restore(expr)))
        })?;
        node.map_data(LogicalPlan::recompute_schema)
    });
    Ok(rewritten?.data)
}

/// Makes a call fail if a pattern that is not a literal lacks `%`. Such a pattern cannot be compiled in advance, and
/// DataFusion would print Spark's letters as plain text.
fn with_checked_patterns(call: &ScalarFunction) -> ScalarFunction {
    let checked = call.args[1..].iter().map(|pattern| Call::of(Work::RequirePercent).call(vec![pattern.clone()]));
    ScalarFunction::new_udf(Arc::clone(&call.func), call.args[..1].iter().cloned().chain(checked).collect())
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Work {
    Print(String),
    /// Parses with these patterns. If the flag is set, the date is kept as written, whatever zone the text names.
    Parse(Vec<String>, bool),
    RequirePercent,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Call {
    work: Work,
    signature: Signature,
}

impl Call {
    fn of(work: Work) -> ScalarUDF {
        Self { work, signature: Signature::any(1, Volatility::Immutable) }.into()
    }
}

impl ScalarUDFImpl for Call {
    fn name(&self) -> &str {
        "date_pattern"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if matches!(self.work, Work::Parse(..)) { timestamp() } else { DataType::Utf8 })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        let failure = |error: crate::error::Error| DataFusionError::Execution(error.message);
        Ok(ColumnarValue::Array(match &self.work {
            Work::Print(pattern) => print(&values, &DatePrinter::compile(pattern).map_err(failure)?)?,
            Work::Parse(patterns, is_local) => {
                parse(&values, &DatePatterns::compile(patterns).map_err(failure)?, *is_local)?
            }
            Work::RequirePercent => {
                let patterns = cast(&values, &DataType::Utf8)?;
                if patterns.as_string::<i32>().iter().flatten().any(|pattern| !pattern.contains('%')) {
                    return exec_err!("a pattern in Spark's letters must be a literal");
                }
                patterns
            }
        }))
    }
}

fn print(values: &ArrayRef, printer: &DatePrinter) -> Result<ArrayRef> {
    let zone = if let DataType::Timestamp(_, zone) = values.data_type() { zone.clone() } else { None };
    let strict = arrow::compute::CastOptions { safe: false, ..Default::default() };
    let times =
        arrow::compute::cast_with_options(values, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()), &strict)?;
    let zone: arrow::array::timezone::Tz = zone.as_deref().unwrap_or("+00:00").parse()?;
    let text = |micros| {
        let time = chrono::DateTime::from_timestamp_micros(micros)
            .ok_or_else(|| exec_datafusion_err!("a time is out of range"))?;
        Ok(printer.print(time.with_timezone(&zone).fixed_offset()))
    };
    let texts = times.as_primitive::<TimestampMicrosecondType>().iter().map(|micros| micros.map(text).transpose());
    Ok(Arc::new(texts.collect::<Result<StringArray>>()?))
}

fn parse(values: &ArrayRef, patterns: &DatePatterns, is_local: bool) -> Result<ArrayRef> {
    if values.data_type().is_temporal() {
        return Ok(cast(values, &timestamp())?);
    }
    let micros = |text: &str| match patterns.parse(text) {
        Some(moment) if is_local => Ok(moment.local.and_utc().timestamp_micros()),
        Some(moment) => Ok(moment.micros(None)),
        None => exec_err!("`{}` does not fit the pattern", excerpt(text)),
    };
    let texts = cast(values, &DataType::Utf8)?;
    let times = texts.as_string::<i32>().iter().map(|text| text.map(micros).transpose());
    Ok(Arc::new(times.collect::<Result<TimestampMicrosecondArray>>()?.with_data_type(timestamp())))
}
