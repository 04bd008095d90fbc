//! Applies a table's rules to rows: fills the columns that the stream omits, and finds the rows that the table cannot
//! take.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use deltalake::kernel::DataType as DeltaType;

use super::conform::conform_in_order;
use super::identity::{Identity, IdentityValues};
use super::layout::Fit;
use super::rules::{Check, Fill, Rules};
use crate::error::{Error, Result, excerpt};
use crate::schema::arrow_schema;
use crate::sql::Expression;

/// A row that a sink can never store.
pub struct BadRow {
    pub row: usize,
    pub column: Option<String>,
    pub detail: String,
}

pub struct Enforcer {
    rules: Rules,
    /// The layout's columns, and after them the table's other columns.
    schema: SchemaRef,
    /// The columns to fill by their positions. Generated ones come last, since they may depend on the others.
    fills: Vec<(usize, Filler)>,
    checks: Vec<Expression>,
}

enum Filler {
    Identity(Identity),
    Expression(Expression),
}

impl Enforcer {
    /// Fails if one of the table's expressions is not supported.
    pub fn new(fit: &Fit) -> Result<Self> {
        let rules = fit.rules.clone();
        let schema = arrow_schema(fit.layout.columns.iter().chain(&rules.absent));
        let plan = |name: &str, text: &str, result: &DataType| {
            Expression::of_table(text, &schema, result).map_err(|error| {
                Error::conflict(format!("cannot uphold {name} of the table: {}", error.message))
                    .with_advice("Change or drop it, or load into another table")
            })
        };
        let mut pending: Vec<_> = (fit.layout.columns.len() - rules.filled()..).zip(&rules.fills).collect();
        pending.sort_by_key(|(_, (_, fill))| matches!(fill, Fill::Generated(_)));
        let mut fills = Vec::new();
        for (at, (name, fill)) in pending {
            let result = schema.field(at).data_type();
            fills.push((
                at,
                match fill {
                    Fill::Identity(identity) => Filler::Identity(*identity),
                    Fill::Default(text) => {
                        Filler::Expression(plan(&format!("the default for `{name}`"), text, result)?)
                    }
                    Fill::Generated(text) => {
                        Filler::Expression(plan(&format!("the generated column `{name}`"), text, result)?)
                    }
                },
            ));
        }
        let checks = rules
            .checks
            .iter()
            .map(|check| plan(&check.name, &check.expression, &DataType::Boolean))
            .collect::<Result<_>>()?;
        // Rows are checked before they get their identity values, so no check may depend on those.
        for (at, _) in fills.iter().filter(|(_, filler)| matches!(filler, Filler::Identity(_))) {
            let others =
                Arc::new(schema.project(&Vec::from_iter((0..schema.fields().len()).filter(|other| other != at)))?);
            if let Some(check) = rules
                .checks
                .iter()
                .find(|check| Expression::of_table(&check.expression, &others, &DataType::Boolean).is_err())
            {
                let (name, column) = (&check.name, schema.field(*at).name());
                return Err(Error::conflict(format!(
                    "cannot uphold {name} of the table, which is about the identity column `{column}`; drop it"
                )));
            }
        }
        Ok(Self { rules, schema, fills, checks })
    }

    pub fn checks_or_fills(&self) -> bool {
        !(self.checks.is_empty() && self.fills.is_empty())
    }

    /// Whether an expression has the time of planning built in, as a default of `current_timestamp()` does.
    pub fn reads_clock(&self) -> bool {
        let filling = self.fills.iter().filter_map(|(_, filler)| {
            if let Filler::Expression(expression) = filler { Some(expression) } else { None }
        });
        filling.chain(&self.checks).any(|expression| expression.reads_clock)
    }

    /// Finds rows that break a rule. Once those are left out, the rest has to be looked at again.
    pub fn bad_rows(&self, rows: &RecordBatch) -> Result<Vec<BadRow>> {
        if self.rules == Rules::default() {
            return Ok(Vec::new());
        }
        // No identity value is used up for a row that may not be written.
        let rows = match self.filled(rows, |_, identity| Ok(Int64Array::from_value(identity.start, rows.num_rows())))? {
            Ok(rows) => rows,
            Err(bad) => return Ok(bad),
        };
        let mut bad = Vec::new();
        for (at, field) in &self.rules.required {
            let values = rows.column(*at);
            bad.extend((0..rows.num_rows()).filter_map(|row| {
                let part = null_part(values, row, field.data_type(), field.is_nullable())?;
                let detail = format!("the table declares `{}{part}` NOT NULL", field.name());
                Some(BadRow { row, column: Some(field.name().clone()), detail })
            }));
        }
        for (Check { name, column, expression }, condition) in self.rules.checks.iter().zip(&self.checks) {
            let broken = |row, cause: &str| BadRow {
                row,
                column: column.clone(),
                detail: format!("the row breaks {name}: {cause}"),
            };
            let evaluated = condition.evaluate_each(&rows)?;
            if evaluated.failures.is_empty() {
                let failing =
                    evaluated.values.as_boolean().iter().enumerate().filter(|(_, holds)| *holds != Some(true));
                bad.extend(failing.map(|(row, _)| broken(row, &excerpt(expression))));
            }
            bad.extend(evaluated.failures.iter().map(|(row, cause)| broken(*row, cause)));
        }
        Ok(bad)
    }

    /// Adds the columns that the table fills to rows in which `bad_rows` has found nothing.
    pub fn fill(&self, rows: &RecordBatch, identities: &IdentityValues) -> Result<RecordBatch> {
        if self.fills.is_empty() {
            return Ok(rows.clone());
        }
        let filled = self.filled(rows, |name, _| identities.take(name, rows.num_rows()))?;
        filled.map_err(|bad| Error::fatal(&bad[0].detail))
    }

    /// The inner error has the rows for which a column cannot be computed.
    fn filled(
        &self,
        rows: &RecordBatch,
        identities: impl Fn(&str, Identity) -> Result<Int64Array>,
    ) -> Result<Result<RecordBatch, Vec<BadRow>>> {
        let mut rows = conform_in_order(rows, &self.schema)?;
        for (at, filler) in &self.fills {
            let name = self.schema.field(*at).name();
            let mut columns = rows.columns().to_vec();
            columns[*at] = match filler {
                Filler::Identity(identity) => Arc::new(identities(name, *identity)?),
                Filler::Expression(expression) => {
                    let evaluated = expression.evaluate_each(&rows)?;
                    if !evaluated.failures.is_empty() {
                        let bad = |(row, cause)| BadRow {
                            row,
                            column: Some(name.clone()),
                            detail: format!("the table cannot compute `{name}`: {cause}"),
                        };
                        return Ok(Err(evaluated.failures.into_iter().map(bad).collect()));
                    }
                    evaluated.values
                }
            };
            rows = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
        }
        Ok(Ok(rows))
    }
}

/// Finds a part of a value that is null and may not be, and gives its path below the value. As in Spark, a field that
/// may not be null also needs the struct around it.
fn null_part(values: &ArrayRef, row: usize, declared: &DeltaType, is_nullable: bool) -> Option<String> {
    let in_any = |items: &ArrayRef, of: &DeltaType, is_nullable: bool| {
        (0..items.len()).find_map(|item| null_part(items, item, of, is_nullable)).map(|part| format!("[]{part}"))
    };
    match declared {
        _ if values.is_null(row) && !is_nullable => Some(String::new()),
        DeltaType::Struct(members) => members.fields().zip(values.as_struct().columns()).find_map(|(member, part)| {
            let part = if values.is_null(row) && !member.is_nullable() {
                String::new()
            } else {
                null_part(part, row, member.data_type(), member.is_nullable())?
            };
            Some(format!(".{}{part}", member.name()))
        }),
        _ if values.is_null(row) => None,
        DeltaType::Array(array) => {
            in_any(&values.as_list::<i32>().value(row), array.element_type(), array.contains_null())
        }
        DeltaType::Map(map) => {
            in_any(values.as_map().value(row).column(1), map.value_type(), map.value_contains_null())
        }
        DeltaType::Primitive(_) | DeltaType::Variant(_) => None,
    }
}
