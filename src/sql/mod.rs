//! Plans a SQL expression once against a schema, in either dialect, and evaluates it on chunks of rows.

mod datafusion;
mod evaluation;
mod spark;

use std::sync::Arc;

use ::datafusion::logical_expr::ColumnarValue;
use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, SchemaRef};

pub use self::datafusion::{apply_patterns_in_query, cause as error_cause, spark_functions};
pub use self::evaluation::Evaluated;
use crate::definition::{Definition, SqlDialect};
use crate::error::{Error, Result, excerpt};
use crate::record::LiteralTypes;
use crate::schema::{DistinctNames, type_name};

const MAX_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 100;
/// The most that one call of a function may produce, for all its rows together.
const MAX_CALL_BYTES: usize = 64 << 20;

const OUT_OF_RANGE: &str = "a value is out of range";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Spark,
    DataFusion(LiteralTypes),
}

impl Dialect {
    /// The dialect of expressions that the program writes itself.
    pub const INTERNAL: Self = Self::DataFusion(LiteralTypes::Decimal);

    pub fn of(definition: &Definition, literals: LiteralTypes) -> Self {
        if definition.dialect == Some(SqlDialect::Spark) { Self::Spark } else { Self::DataFusion(literals) }
    }

    /// The dialect for conditions, whose type does not depend on that of their literals.
    pub fn for_conditions(definition: &Definition) -> Self {
        Self::of(definition, LiteralTypes::Decimal)
    }

    /// Finds the mistakes in an expression that can be found without knowing its columns.
    pub fn check_syntax(self, text: &str) -> Result<()> {
        require_short(text)?;
        match self {
            Self::Spark => spark::check_syntax(text).map_err(|error| quoting(text, error)),
            Self::DataFusion(_) => datafusion::parse(text).map(drop),
        }
    }

    /// Splits a plain function call into its lowercase name and its arguments. Gives `None` for any other expression.
    pub fn split_call(self, text: &str) -> Result<Option<(String, Vec<String>)>> {
        require_short(text)?;
        match self {
            Self::Spark => Ok(spark::split_call(text)),
            Self::DataFusion(_) => datafusion::split_call(text),
        }
    }
}

type Evaluator = dyn Fn(&RecordBatch) -> Result<ColumnarValue, String> + Send + Sync;

#[derive(Clone)]
pub struct Expression {
    evaluator: Arc<Evaluator>,
    pub text: String,
    /// The type of the result, which is always one that Delta can store.
    pub data_type: DataType,
    /// The expression's alias or, if it is a plain column or struct field, the name of that.
    pub name: Option<String>,
    /// The position of the input column, if the expression is nothing but a reference to one.
    pub column: Option<usize>,
    /// Whether the expression calls a function such as `now()`, whose value is fixed when it is planned.
    pub reads_clock: bool,
    /// How Spark would read the expression otherwise, if it is in DataFusion's dialect.
    difference: Option<&'static str>,
}

impl Expression {
    pub fn new(text: &str, schema: &SchemaRef, dialect: Dialect) -> Result<Self> {
        require_short(text)?;
        let in_spark = || spark::plan(text, schema, None).map_err(|error| quoting(text, error));
        let expression = match dialect {
            Dialect::Spark => in_spark()?,
            Dialect::DataFusion(literals) => {
                datafusion::plan(text, schema, literals).map_err(|error| match in_spark() {
                    Ok(_) => {
                        Error { message: format!("{}; it is valid with `dialect: spark`", error.message), ..error }
                    }
                    Err(_) => error,
                })?
            }
        };
        match repeated_field(&expression.data_type) {
            Some(name) => {
                Err(quoting(text, Error::invalid(format!("two fields would be named `{}`; rename one", excerpt(name)))))
            }
            None => Ok(expression),
        }
    }

    pub fn condition(text: &str, schema: &SchemaRef, dialect: Dialect) -> Result<Self> {
        let expression = Self::new(text, schema, if dialect == Dialect::Spark { dialect } else { Dialect::INTERNAL })?;
        if expression.data_type != DataType::Boolean {
            let found = type_name(&expression.data_type);
            return Err(Error::invalid(format!("`{}` gives a {found}, not true or false", excerpt(text))));
        }
        Ok(expression)
    }

    /// Plans an expression that a Delta table stores, which is always in Spark's dialect, and casts its result.
    pub fn of_table(text: &str, schema: &SchemaRef, result: &DataType) -> Result<Self> {
        spark::plan(text, schema, Some(result)).map_err(|error| quoting(text, error))
    }

    /// Says how Spark would read the expression otherwise, if it would.
    pub fn dialect_warning(&self) -> Option<String> {
        Some(format!(
            "Spark would read `{}` otherwise: {}. Set `dialect: spark` for Spark's meaning, or `dialect: datafusion` to \
             keep this one",
            excerpt(&self.text),
            self.difference?
        ))
    }

    /// Evaluates the expression for all rows. If any row fails, the whole call fails with that row's cause.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef, String> {
        self.evaluate_within(batch, usize::MAX)
    }

    /// Like `evaluate`, but also fails if the result is more than `room` bytes larger than the input rows.
    fn evaluate_within(&self, batch: &RecordBatch, room: usize) -> Result<ArrayRef, String> {
        let evaluate = || {
            let values = (self.evaluator)(batch)?;
            let bytes = match &values {
                ColumnarValue::Array(values) => size_of_values(values),
                ColumnarValue::Scalar(value) => {
                    value.to_array().map_or(0, |one| size_of_values(&one)) * batch.num_rows()
                }
            };
            if bytes > room && bytes - room > batch.columns().iter().map(size_of_values).sum() {
                return Err("its values for this part of the input take too much memory".to_owned());
            }
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            let values = values.into_array(batch.num_rows());
            let values = values.and_then(|values| Ok(cast_with_options(&values, &self.data_type, &strict)?));
            let values = values.map_err(|error| error_cause(&error))?;
            // Arrow's arithmetic checks a decimal only against its 128 bits, which hold a 39th digit.
            match values.as_primitive_opt::<Decimal128Type>() {
                Some(decimals) if decimals.validate_decimal_precision(decimals.precision()).is_err() => {
                    Err(OUT_OF_RANGE.to_owned())
                }
                _ => Ok(values),
            }
        };
        // Some functions panic on extreme values. The panic is caught, because one row must never block a stream.
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(evaluate));
        let result = result.unwrap_or_else(|_| Err(OUT_OF_RANGE.to_owned()));
        result.map_err(|cause| format!("`{}`: {cause}", excerpt(&self.text)))
    }
}

fn repeated_field(data_type: &DataType) -> Option<&str> {
    match data_type {
        DataType::Struct(fields) => {
            let mut names = DistinctNames::default();
            fields.iter().find_map(|field| {
                if names.claim(field.name()) { repeated_field(field.data_type()) } else { Some(field.name()) }
            })
        }
        DataType::List(item) | DataType::Map(item, _) => repeated_field(item.data_type()),
        _ => None,
    }
}

fn require_short(text: &str) -> Result<()> {
    if text.len() > MAX_BYTES { Err(Error::invalid("an expression is at most 16 KiB")) } else { Ok(()) }
}

fn too_deep<T>() -> Result<T> {
    Err(Error::invalid(format!("an expression nests at most {MAX_DEPTH} deep")))
}

fn quoting(text: &str, error: Error) -> Error {
    Error { message: format!("`{}`: {}", excerpt(text), error.message), ..error }
}

fn size_of_values(values: &ArrayRef) -> usize {
    values.to_data().get_slice_memory_size().unwrap_or_else(|_| values.get_buffer_memory_size())
}

/// Another name is suggested only for a typo. Among hundreds of functions, the one that is merely
/// nearest is seldom related.
fn unknown_function<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let shown = excerpt(name);
    if spark::is_known_to_spark(name) {
        return Error::invalid(format!("Spark's function `{shown}` is not supported"));
    }
    let nearest = known.map(|known| (strsim::osa_distance(&shown, known), known)).min();
    let suggestion = nearest.filter(|(typos, _)| *typos <= name.len().min(10) / 5 || (*typos == 1 && name.len() == 4));
    let suggestion = suggestion.map(|(_, known)| format!("; did you mean `{known}`?"));
    Error::invalid(format!("unknown function `{shown}`{}", suggestion.unwrap_or_default()))
}
