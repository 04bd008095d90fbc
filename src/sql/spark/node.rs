//! A planned expression is a tree of nodes, each of which computes one column from the columns of its operands.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Datum, StringBuilder, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use parking_lot::Mutex;

use super::fail;
use super::value::Value;
use crate::error::Result;
use crate::sql::{MAX_CALL_BYTES, size_of_values};

/// A larger constant is computed again for each chunk, since a plan stays in memory.
const MAX_FOLDED_BYTES: usize = 256 << 10;
const MAX_REMEMBERED_PATTERNS: usize = 64;

#[derive(Clone)]
pub struct Node {
    pub data_type: DataType,
    /// A node that cannot fail may also be evaluated for rows whose result does not depend on it.
    pub can_fail: bool,
    /// Whether the node is a literal in the text, as opposed to a constant that was computed from literals.
    pub is_written: bool,
    /// How many nodes are evaluated for this one. An operand counts each time that it is used, as `between` uses one twice.
    pub cost: usize,
    kind: Kind,
}

type Computation = dyn Fn(&Rows) -> Result<ArrayRef> + Send + Sync;

#[derive(Clone)]
enum Kind {
    /// An array of one value, which holds for every row.
    Constant(ArrayRef),
    Column(usize),
    Computed(Arc<Computation>),
}

/// The rows that a node is evaluated for.
pub enum Rows<'a> {
    All {
        columns: &'a [ArrayRef],
        count: usize,
    },
    /// Some of the outer rows. Within a lambda they repeat, and the lambda's variables follow the outer columns.
    Picked {
        outer: &'a Rows<'a>,
        positions: &'a UInt32Array,
        variables: &'a [ArrayRef],
    },
}

impl<'a> Rows<'a> {
    pub fn count(&self) -> usize {
        match self {
            Self::All { count, .. } => *count,
            Self::Picked { positions, .. } => positions.len(),
        }
    }

    fn width(&self) -> usize {
        match self {
            Self::All { columns, .. } => columns.len(),
            Self::Picked { outer, variables, .. } => outer.width() + variables.len(),
        }
    }

    fn column(&self, at: usize) -> Result<ArrayRef> {
        match self {
            Self::All { columns, .. } => Ok(Arc::clone(&columns[at])),
            Self::Picked { outer, positions, variables } => match at.checked_sub(outer.width()) {
                Some(variable) => Ok(Arc::clone(&variables[variable])),
                None => {
                    let values = outer.column(at)?;
                    require_room(
                        size_of_values(&values) / values.len().max(1) * positions.len().saturating_sub(values.len()),
                    )?;
                    Ok(take(&values, *positions, None)?)
                }
            },
        }
    }
}

/// A node's values. Unlike `Node::evaluate`, this does not repeat a constant for each row.
pub struct Operand {
    pub values: ArrayRef,
    pub is_constant: bool,
}

impl Datum for Operand {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.values, self.is_constant)
    }
}

impl Operand {
    fn for_each_of(self, rows: usize) -> Result<ArrayRef> {
        if !self.is_constant || rows == 1 {
            return Ok(self.values);
        }
        require_room(size_of_values(&self.values) * rows)?;
        Ok(take(&self.values, &UInt32Array::from_value(0, rows), None)?)
    }
}

impl Node {
    pub fn constant(value: &Value, data_type: DataType) -> Result<Self> {
        Ok(Self::of_constant(Value::array(&[value], &data_type)?))
    }

    pub fn of_constant(value: ArrayRef) -> Self {
        Self {
            data_type: value.data_type().clone(),
            can_fail: false,
            is_written: false,
            cost: 1,
            kind: Kind::Constant(value),
        }
    }

    pub fn column(at: usize, data_type: DataType) -> Self {
        Self { data_type, can_fail: false, is_written: false, cost: 1, kind: Kind::Column(at) }
    }

    /// Makes a node that computes its column from `operands`. If those are all constant, it is computed right away.
    pub fn computed(
        operands: Vec<Self>,
        data_type: DataType,
        compute: impl Fn(&[Self], &Rows) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        // A constant that fails stays as it is, since a condition may keep it from ever being evaluated.
        if operands.iter().all(|operand| matches!(operand.kind, Kind::Constant(_)))
            && let Ok(value) = compute(&operands, &Rows::All { columns: &[], count: 1 })
            && size_of_values(&value) <= MAX_FOLDED_BYTES
        {
            return Self::of_constant(value);
        }
        let cost = 1 + operands.iter().map(|operand| operand.cost).sum::<usize>();
        let kind = Kind::Computed(Arc::new(move |rows| compute(&operands, rows)));
        Self { data_type, can_fail: true, is_written: false, cost, kind }
    }

    /// Like `computed`, for a computation that fails only if one of its operands does.
    pub fn infallible(
        operands: Vec<Self>,
        data_type: DataType,
        compute: impl Fn(&[Self], &Rows) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let can_fail = operands.iter().any(|operand| operand.can_fail);
        Self { can_fail, ..Self::computed(operands, data_type, compute) }
    }

    /// Makes a node that is computed row by row, and is null wherever an operand is.
    pub fn per_row(
        operands: Vec<Self>,
        data_type: DataType,
        compute: impl for<'a> Fn(&'a [Value<'a>]) -> Result<Value<'a>> + Send + Sync + 'static,
    ) -> Self {
        Self::per_row_with_nulls(operands, data_type, move |values| {
            if values.iter().any(Value::is_null) { Ok(Value::Null) } else { compute(values) }
        })
    }

    pub fn per_row_with_nulls(
        operands: Vec<Self>,
        data_type: DataType,
        compute: impl for<'a> Fn(&'a [Value<'a>]) -> Result<Value<'a>> + Send + Sync + 'static,
    ) -> Self {
        Self::computed(operands, data_type.clone(), move |operands, rows| {
            let operands = operands.iter().map(|operand| operand.operand(rows)).collect::<Result<Vec<_>>>()?;
            let given_bytes: usize = operands.iter().map(|operand| size_of_values(&operand.values)).sum();
            let mut values = vec![Value::Null; operands.len()];
            let mut texts = (data_type == DataType::Utf8).then(StringBuilder::new);
            let mut others = Vec::new();
            let mut bytes = 0;
            for row in 0..rows.count() {
                for (value, operand) in values.iter_mut().zip(&operands) {
                    if row == 0 || !operand.is_constant {
                        *value = Value::of(&operand.values, row);
                    }
                }
                let result = compute(&values)?;
                bytes += result.size();
                require_room(bytes.saturating_sub(given_bytes))?;
                match &mut texts {
                    Some(texts) => texts.append_option(result.present().map(Value::text)),
                    None => others.push(result.into_owned()),
                }
            }
            match texts {
                Some(mut texts) => Ok(Arc::new(texts.finish())),
                None => Value::array(&Vec::from_iter(&others), &data_type),
            }
        })
    }

    pub fn as_constant(&self) -> Option<Value<'_>> {
        if let Kind::Constant(value) = &self.kind { Some(Value::of(value, 0)) } else { None }
    }

    pub fn operand(&self, rows: &Rows) -> Result<Operand> {
        Ok(match &self.kind {
            Kind::Constant(value) => Operand { values: Arc::clone(value), is_constant: true },
            Kind::Column(at) => Operand { values: rows.column(*at)?, is_constant: false },
            Kind::Computed(compute) => Operand { values: compute(rows)?, is_constant: false },
        })
    }

    pub fn evaluate(&self, rows: &Rows) -> Result<ArrayRef> {
        self.operand(rows)?.for_each_of(rows.count())
    }

    /// Evaluates the node for the rows at these positions, which must ascend.
    pub fn evaluate_at(&self, rows: &Rows, positions: &[u32]) -> Result<ArrayRef> {
        if positions.len() == rows.count() {
            return self.evaluate(rows);
        }
        self.evaluate(&Rows::Picked { outer: rows, positions: &positions.to_vec().into(), variables: &[] })
    }
}

/// Fails if a function is about to make more bytes than one call may.
pub fn require_room(bytes: usize) -> Result<()> {
    if bytes > MAX_CALL_BYTES { fail("it would make a value of over 64 MiB, the limit") } else { Ok(()) }
}

/// Something that a function compiles from a text argument, such as a regular expression.
pub enum Compiled<T> {
    Constant(T),
    ForEachRow { compile: fn(&str) -> Result<T>, recent: Mutex<HashMap<String, Arc<T>>> },
}

impl<T> Compiled<T> {
    /// Compiles a constant argument at once, so that a mistake in it refuses the expression and not every row.
    pub fn new(argument: &Node, compile: fn(&str) -> Result<T>) -> Result<Self> {
        Ok(match argument.as_constant() {
            Some(Value::Text(text)) => Self::Constant(compile(&text)?),
            _ => Self::ForEachRow { compile, recent: Mutex::default() },
        })
    }

    pub fn with<R>(&self, argument: &Value, work: impl FnOnce(&T) -> Result<R>) -> Result<R> {
        match self {
            Self::Constant(compiled) => work(compiled),
            Self::ForEachRow { compile, recent } => {
                let known = recent.lock().get(argument.text()).cloned();
                if let Some(compiled) = known {
                    return work(&compiled);
                }
                let compiled = Arc::new(compile(argument.text())?);
                let result = work(&compiled);
                let mut recent = recent.lock();
                if recent.len() == MAX_REMEMBERED_PATTERNS {
                    recent.clear();
                }
                recent.insert(argument.text().to_owned(), compiled);
                result
            }
        }
    }
}
