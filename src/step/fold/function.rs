//! The functions of the `aggregate` step. Each keeps two cells for each group, in a form of our own, so that no library
//! upgrade can change stored state.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, SchemaRef};

use crate::error::{Error, Result, excerpt, suggest};
use crate::schema::type_name;
use crate::sql::{Dialect, Expression};
use crate::state::Cell;
use crate::step::Arrival;

pub const CELLS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Min,
    Max,
    Sum,
    Count,
    Avg,
    /// Spark's average of decimals, which is a decimal with this many more places.
    DecimalAvg(u8),
    First,
    Last,
    MaxBy,
    MinBy,
}

const KINDS: [(&str, Kind); 9] = [
    ("min", Kind::Min),
    ("max", Kind::Max),
    ("sum", Kind::Sum),
    ("count", Kind::Count),
    ("avg", Kind::Avg),
    ("first", Kind::First),
    ("last", Kind::Last),
    ("max_by", Kind::MaxBy),
    ("min_by", Kind::MinBy),
];

pub struct Function {
    /// The name by which the function was called, in lowercase.
    pub name: String,
    kind: Kind,
    /// Spark's `first` and `last` take a null like any other value.
    takes_nulls: bool,
    pub arguments: Vec<Expression>,
    pub data_type: DataType,
}

impl Function {
    pub fn new(text: &str, schema: &SchemaRef, dialect: Dialect) -> Result<Self> {
        let (name, mut arguments) = dialect.split_call(text)?.ok_or_else(|| not_a_plain_call(text))?;
        let known = KINDS.iter().find(|(known, _)| *known == name);
        let unknown = || {
            Error::invalid(format!(
                "unknown function `{}`{}",
                excerpt(&name),
                suggest(&name, KINDS.map(|(name, _)| name))
            ))
        };
        let &(_, mut kind) = known.ok_or_else(unknown)?;
        let wanted = if matches!(kind, Kind::MaxBy | Kind::MinBy) { 2 } else { 1 };
        if arguments.len() != wanted {
            return Err(Error::invalid(format!("`{name}` takes {wanted} argument(s)")));
        }
        if kind == Kind::Count && arguments[0] == "*" {
            arguments[0] = "1".to_owned();
        }
        let mut arguments =
            arguments.iter().map(|text| Expression::new(text, schema, dialect)).collect::<Result<Vec<_>>>()?;
        let given = arguments[0].data_type.clone();
        let data_type = match (kind, &given) {
            (Kind::Sum | Kind::Avg, given) if !given.is_numeric() => {
                return Err(Error::invalid(format!("`{name}` needs a number, not a {}", type_name(given))));
            }
            (Kind::Count, _) => DataType::Int64,
            (Kind::Sum, &DataType::Decimal128(precision, scale)) => {
                DataType::Decimal128((precision + 10).min(38), scale)
            }
            (Kind::Avg, &DataType::Decimal128(precision, scale)) if dialect == Dialect::Spark => {
                let places = (scale + 4).min(38);
                kind = Kind::DecimalAvg((places - scale) as u8);
                DataType::Decimal128((precision + 4).min(38), places)
            }
            (Kind::Sum, given) if given.is_integer() => DataType::Int64,
            (Kind::Sum | Kind::Avg, _) => DataType::Float64,
            _ => given.clone(),
        };
        if kind == Kind::Avg {
            arguments[0].data_type = DataType::Float64;
        }
        let takes_nulls = dialect == Dialect::Spark && matches!(kind, Kind::First | Kind::Last);
        Ok(Self { name, kind, takes_nulls, arguments, data_type })
    }

    pub fn can_overflow(&self) -> bool {
        matches!(self.kind, Kind::Sum | Kind::DecimalAvg(_)) && self.data_type != DataType::Float64
    }

    pub fn would_overflow(&self, cells: &[Cell], values: &[ArrayRef], row: usize) -> bool {
        let limit = match self.data_type {
            _ if let Kind::DecimalAvg(more_places) = self.kind => 10i128.pow(38 - u32::from(more_places)) - 1,
            DataType::Decimal128(precision, _) => 10i128.pow(precision.into()) - 1,
            _ => i64::MAX.into(),
        };
        let sum = || cells[0].exact().unwrap_or(0).checked_add(Cell::of(&values[0], row).exact().unwrap_or(0));
        self.can_overflow() && !sum().is_some_and(|sum| (-limit..=limit).contains(&sum))
    }

    /// Whether the result depends on the order in which rows arrived.
    pub fn is_ordered(&self) -> bool {
        matches!(self.kind, Kind::First | Kind::Last | Kind::MaxBy | Kind::MinBy)
    }

    /// Like `add`, for a function that `is_ordered`. `winner` is the arrival of the row that gave the current result.
    pub fn add_ordered(
        &self,
        cells: &mut [Cell],
        winner: &mut Cell,
        values: &[ArrayRef],
        row: usize,
        arrival: Arrival,
    ) {
        let [result, rank] = cells else { return };
        // A row is skipped if its last argument is null: the value for `first` and `last`, and the ordering for
        // `max_by` and `min_by`.
        if values[values.len() - 1].is_null(row) && !self.takes_nulls {
            return;
        }
        let arrival = Cell::Decimal(arrival.batch as i64, arrival.position);
        let order = values.get(1).map_or(Cell::Null, |order| Cell::of(order, row));
        let wins = match self.kind {
            Kind::First => (*result == Cell::Null && *winner == Cell::Null) || arrival < *winner,
            Kind::MinBy if *rank != Cell::Null && order != *rank => order < *rank,
            _ => (&order, &arrival) > (rank, winner),
        };
        if wins {
            (*result, *rank, *winner) = (Cell::of(&values[0], row), order, arrival);
        }
    }

    pub fn add(&self, cells: &mut [Cell], values: &[ArrayRef], row: usize) {
        let [result, other] = cells else { return };
        if values[0].is_null(row) {
            return;
        }
        let value = || Cell::of(&values[0], row);
        if self.data_type == DataType::Float64
            && let Some(whole) = result.exact()
        {
            // The result is from before the argument widened.
            *result = Cell::from_float(whole as f64);
        }
        let is_first = *result == Cell::Null;
        let count = |cell: &mut Cell| *cell = Cell::Integer(cell.exact().unwrap_or(0) as i64 + 1);
        match self.kind {
            Kind::Count => count(result),
            Kind::Min | Kind::Max if is_first => *result = value(),
            Kind::Min => *result = value().min(std::mem::replace(result, Cell::Null)),
            Kind::Max => *result = value().max(std::mem::replace(result, Cell::Null)),
            Kind::Sum if self.can_overflow() => {
                *result = Cell::from_decimal(result.exact().unwrap_or(0) + value().exact().unwrap_or(0));
            }
            Kind::DecimalAvg(_) => {
                *result = Cell::from_decimal(result.exact().unwrap_or(0) + value().exact().unwrap_or(0));
                count(other);
            }
            Kind::Sum | Kind::Avg => {
                *result = Cell::from_float(result.float().unwrap_or(0.0) + value().float().unwrap_or(0.0));
                count(other);
            }
            Kind::First | Kind::Last | Kind::MaxBy | Kind::MinBy => unreachable!("these are ordered"),
        }
    }

    pub fn result(&self, cells: &[Cell]) -> Cell {
        match (self.kind, cells[0].float().zip(cells[1].exact())) {
            (Kind::Avg, Some((sum, count))) => Cell::from_float(sum / count as f64),
            (Kind::DecimalAvg(more_places), _) if let Some((sum, count)) = cells[0].exact().zip(cells[1].exact()) => {
                let sum = sum * 10i128.pow(more_places.into());
                // Half the divisor is added so that the quotient is rounded half up.
                Cell::from_decimal((sum + sum.signum() * (count / 2)) / count)
            }
            (Kind::Count, _) if cells[0] == Cell::Null => Cell::Integer(0),
            _ => cells[0].clone(),
        }
    }
}

fn not_a_plain_call(text: &str) -> Error {
    let advice = "write one plain call, such as `max(value)`, and `derive` the rest in a later step";
    Error::invalid(format!("`{}`: {advice}", excerpt(text)))
}
