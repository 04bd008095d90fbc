//! Turns a parsed expression into nodes, by finding its columns and the functions for its types.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int32Array, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, SchemaRef};

use super::cast::OnError;
use super::node::{Node, Rows};
use super::parser::{Ast, Kind};
use super::types::{MICROS, item_type, name_of};
use super::{fail, functions};
use crate::error::{Result, excerpt};
use crate::schema::{find_column, list_of, same_name, timestamp};

/// The functions that give the time of planning. The first two may be written without brackets.
const CLOCK: [&str; 5] = ["current_date", "current_timestamp", "curdate", "now", "localtimestamp"];

pub struct Planner<'a> {
    schema: &'a SchemaRef,
    /// The variables of the enclosing lambdas, outermost first. Their values follow the schema's columns.
    variables: Vec<(String, DataType)>,
    now: i64,
    pub reads_clock: bool,
}

impl<'a> Planner<'a> {
    pub fn new(schema: &'a SchemaRef) -> Self {
        Self { schema, variables: Vec::new(), now: chrono::Utc::now().timestamp_micros(), reads_clock: false }
    }

    /// The position of the column, if the expression is nothing more than one.
    pub fn column_of(&self, ast: &Ast) -> Option<usize> {
        if let Kind::Name(name) = &ast.kind { find_column(self.schema.fields(), name).ok() } else { None }
    }

    pub fn plan(&mut self, ast: &Ast) -> Result<Node> {
        match &ast.kind {
            Kind::Literal(literal) => Ok(literal.clone()),
            Kind::Name(name) => self.name(name),
            Kind::Field(operand, name) => functions::field(self.plan(operand)?, name),
            Kind::Cast { operand, to, is_try } => {
                let mut node = self.plan(operand)?;
                // Spark counts an interval in its smallest unit, which is known only for a difference of timestamps.
                let is_difference = matches!(&operand.kind, Kind::Call(name, _) if name == "-");
                if node.data_type == MICROS && is_difference && node.as_constant().is_none() && to.is_integer() {
                    node =
                        Node::per_row(vec![node], DataType::Int64, |micros| Ok((micros[0].int() / 1_000_000).into()));
                }
                node.cast_or(to, if *is_try { OnError::Null } else { OnError::Fail })
            }
            Kind::Call(name, arguments) => self.call(name, arguments),
            Kind::Lambda(..) => fail("a lambda is supported only in `transform`, `filter`, `exists` and `forall`"),
        }
    }

    fn name(&mut self, name: &str) -> Result<Node> {
        if let Some(at) = self.variables.iter().rposition(|(variable, _)| same_name(variable, name)) {
            return Ok(Node::column(self.schema.fields().len() + at, self.variables[at].1.clone()));
        }
        match find_column(self.schema.fields(), name) {
            Ok(at) => Ok(Node::column(at, self.schema.field(at).data_type().clone())),
            Err(_) if CLOCK[..2].contains(&name.to_lowercase().as_str()) => self.call(&name.to_lowercase(), &[]),
            Err(unknown) => Err(unknown),
        }
    }

    fn call(&mut self, name: &str, arguments: &[Ast]) -> Result<Node> {
        match arguments {
            [] if CLOCK.contains(&name) || name == "unix_timestamp" => {
                self.reads_clock = true;
                let now = Node::constant(&self.now.into(), timestamp())?;
                match name {
                    "current_date" | "curdate" => functions::apply("to_date", vec![now]),
                    "localtimestamp" => functions::apply("to_timestamp_ntz", vec![now]),
                    "unix_timestamp" => functions::apply(name, vec![now]),
                    _ => Ok(now),
                }
            }
            [array, Ast { kind: Kind::Lambda(variables, body), .. }]
                if matches!(name, "transform" | "filter" | "exists" | "forall") =>
            {
                let array = self.plan(array)?;
                let results = self.for_each_item(array.clone(), variables, body)?;
                functions::finish_lambda(name, array, results)
            }
            _ => {
                functions::require_supported(name)?;
                functions::apply(name, arguments.iter().map(|argument| self.plan(argument)).collect::<Result<_>>()?)
            }
        }
    }

    /// Plans a node that gives, for each array, the array of the lambda's results for its items.
    fn for_each_item(&mut self, array: Node, variables: &[String], body: &Ast) -> Result<Node> {
        let Some(item) = item_type(&array.data_type) else {
            return fail(format!("a lambda needs an array, not a {}", name_of(&array.data_type)));
        };
        if let Some(third) = variables.get(2) {
            return fail(format!("a lambda has at most two variables, and `{}` is a third", excerpt(third)));
        }
        let outer = self.variables.len();
        let names = variables.iter().cloned().chain([String::new()]);
        self.variables.extend(names.zip([item.clone(), DataType::Int32]));
        let body = self.plan(body)?;
        self.variables.truncate(outer);

        let result = Arc::new(Field::new("element", body.data_type.clone(), true));
        Ok(Node::computed(vec![array, body], list_of(result.data_type().clone()), move |operands, rows| {
            let arrays = operands[0].evaluate(rows)?;
            let arrays = arrays.as_list::<i32>();
            let length = |row: usize| if arrays.is_valid(row) { arrays.value_length(row) } else { 0 };
            let places = || (0..arrays.len()).flat_map(|row| (0..length(row)).map(move |index| (row, index)));
            let items =
                UInt32Array::from_iter_values(places().map(|(row, index)| (arrays.offsets()[row] + index) as u32));
            let indices = Int32Array::from_iter_values(places().map(|(_, index)| index));
            let variables = [take(arrays.values(), &items, None)?, Arc::new(indices)];
            let positions = UInt32Array::from_iter_values(places().map(|(row, _)| row as u32));
            let results =
                operands[1].evaluate(&Rows::Picked { outer: rows, positions: &positions, variables: &variables })?;
            let offsets = OffsetBuffer::from_lengths((0..arrays.len()).map(|row| length(row) as usize));
            Ok(Arc::new(ListArray::try_new(Arc::clone(&result), offsets, results, arrays.nulls().cloned())?))
        }))
    }
}
