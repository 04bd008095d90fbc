//! Keeps an expression such as `repeat(text, 1000000000)` from exhausting the process's memory.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use crate::sql::{MAX_CALL_BYTES, size_of_values};

/// An upper bound on the bytes of one row's result, given the size and the numeric value of each argument.
type Estimate = fn(&[Argument]) -> f64;

#[derive(Clone, Copy, Default)]
struct Argument {
    bytes: f64,
    number: f64,
}

/// The functions whose result can be many times as large as their arguments together.
const ESTIMATES: [(&[&str], Estimate); 7] = [
    (&["repeat", "array_repeat"], |given| given[0].bytes.max(1.0) * given[1].number),
    (&["lpad", "rpad"], |given| given[1].number),
    (&["array_resize"], |given| given[1].number * given[2].bytes.max(8.0)),
    (&["range", "generate_series"], |given| {
        let length = (given[1].number - given[0].number).abs();
        let step = given[2].number.abs();
        8.0 * length / if step == 0.0 { 1.0 } else { step }
    }),
    (&["replace"], |given| given[0].bytes / given[1].bytes.max(1.0) * given[2].bytes),
    (&["regexp_replace"], |given| given[0].bytes * given[2].bytes / 8.0),
    (&["array_to_string"], |given| given[0].bytes / 4.0 * given[1].bytes),
];

/// Wraps a call of a function in `ESTIMATES`, so that it fails rather than produce more than `MAX_CALL_BYTES`.
pub fn limit(mut node: Expr) -> Expr {
    if let Expr::ScalarFunction(call) = &mut node
        && let Some(estimate) = ESTIMATES.iter().position(|(names, _)| names.contains(&call.name()))
    {
        call.func = Arc::new(Limited { function: Arc::clone(&call.func), estimate }.into());
    }
    node
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Limited {
    function: Arc<ScalarUDF>,
    estimate: usize,
}

impl ScalarUDFImpl for Limited {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(given)
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.function.return_type(given)
    }

    fn return_field_from_args(&self, given: ReturnFieldArgs) -> Result<arrow::datatypes::FieldRef> {
        self.function.return_field_from_args(given)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns: Vec<Vec<Argument>> = call.args.iter().map(arguments).collect::<Result<_>>()?;
        let rows = columns.iter().map(Vec::len).max().unwrap_or(0);
        let of_row = |row: usize| {
            let given: [Argument; 3] = std::array::from_fn(|at| {
                columns.get(at).and_then(|column| column.get(row).or(column.first())).copied().unwrap_or_default()
            });
            ESTIMATES[self.estimate].1(&given).max(0.0)
        };
        if (0..rows).map(of_row).sum::<f64>() > MAX_CALL_BYTES as f64 {
            return exec_err!("`{}` would make a value of over 64 MiB, the limit", self.name());
        }
        self.function.invoke_with_args(call)
    }
}

/// Measures one argument of a call. The result has an item for each row, or a single item if the argument is a scalar.
fn arguments(values: &ColumnarValue) -> Result<Vec<Argument>> {
    let values = match values {
        ColumnarValue::Array(values) => Arc::clone(values),
        ColumnarValue::Scalar(value) => value.to_array()?,
    };
    let numbers = match values.data_type() {
        DataType::Interval(_) => Some(micros_of_intervals(&values)?),
        DataType::Date32 | DataType::Timestamp(..) => {
            Some(cast(&cast(&values, &crate::schema::timestamp())?, &DataType::Int64)?)
        }
        other => other.is_numeric().then(|| Arc::clone(&values)),
    };
    let numbers = numbers.map(|numbers| cast(&numbers, &DataType::Float64)).transpose()?;
    let average = size_of_values(&values) / values.len().max(1);
    let argument = |row| Argument {
        bytes: values.as_string_opt::<i32>().map_or(average, |texts| texts.value(row).len()) as f64,
        number: numbers
            .as_ref()
            .filter(|numbers| numbers.is_valid(row))
            .map_or(0.0, |numbers| numbers.as_primitive::<Float64Type>().value(row)),
    };
    Ok((0..values.len()).map(argument).collect())
}

fn micros_of_intervals(values: &ArrayRef) -> Result<ArrayRef> {
    use arrow::datatypes::{IntervalMonthDayNanoType, IntervalUnit};

    let intervals = cast(values, &DataType::Interval(IntervalUnit::MonthDayNano))?;
    let micros = intervals.as_primitive::<IntervalMonthDayNanoType>().unary::<_, Float64Type>(|interval| {
        (f64::from(interval.months) * 28.0 + f64::from(interval.days)) * crate::value::time::MICROS_PER_DAY as f64
            + interval.nanoseconds as f64 / 1e3
    });
    Ok(Arc::new(micros))
}
