//! Spark's functions and operators. To add one, give it an entry in its topic's `FUNCTIONS`, a place in
//! docs/expressions.md, and cases among the expressions that tests/service/test_spark_sql.py compares with real Spark.

mod arithmetic;
mod arrays;
mod conditions;
mod dates;
mod encoding;
mod formatting;
mod hashes;
mod json;
mod maps;
mod numbers;
mod patterns;
mod text;

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use arrow::datatypes::DataType;

pub use self::arrays::finish_lambda;
pub use self::maps::field;
use super::fail;
use super::node::Node;
use super::types::{Type, common_type_of, is_ordered, name_of};
use super::value::Value;
use crate::error::{Error, Result, excerpt};
use crate::schema::leaf_count;
use crate::sql::unknown_function;

const MANY: usize = usize::MAX;
/// No expression of the allowed length costs this much, unless its cost doubles with each level.
const MAX_COST: usize = 50_000;

static BY_NAME: LazyLock<BTreeMap<&str, &Function>> = LazyLock::new(|| {
    let topics = [
        arithmetic::FUNCTIONS,
        arrays::FUNCTIONS,
        conditions::FUNCTIONS,
        dates::FUNCTIONS,
        encoding::FUNCTIONS,
        formatting::FUNCTIONS,
        hashes::FUNCTIONS,
        json::FUNCTIONS,
        maps::FUNCTIONS,
        numbers::FUNCTIONS,
        patterns::FUNCTIONS,
        text::FUNCTIONS,
    ];
    let functions = topics.into_iter().flatten();
    functions.flat_map(|function| function.names.split(' ').map(move |name| (name, function))).collect()
});

type RowFunction = for<'a> fn(&'a [Value<'a>]) -> Result<Value<'a>>;

struct Function {
    /// The function's name and its aliases, separated by spaces.
    names: &'static str,
    arguments: RangeInclusive<usize>,
    body: Body,
}

enum Body {
    Fixed { parameters: &'static [Type], result: Type, compute: RowFunction },
    Planned(fn(Call) -> Result<Node>),
}

/// A function whose types are fixed, and which is null wherever an argument is.
const fn fixed(names: &'static str, parameters: &'static [Type], result: Type, compute: RowFunction) -> Function {
    Function {
        names,
        arguments: parameters.len()..=parameters.len(),
        body: Body::Fixed { parameters, result, compute },
    }
}

/// A function that looks at its arguments' types or constants to plan its node.
const fn planned(names: &'static str, arguments: RangeInclusive<usize>, plan: fn(Call) -> Result<Node>) -> Function {
    Function { names, arguments, body: Body::Planned(plan) }
}

impl Function {
    /// Makes the parameters after the first `count` optional.
    const fn requiring(self, count: usize) -> Self {
        Self { arguments: count..=*self.arguments.end(), ..self }
    }
}

/// The names of the functions, without the operators.
pub fn supported_names() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().copied().filter(|name| is_known_to_spark(name))
}

/// Whether Spark has a function of this name, supported here or not. The list is the output of its `show functions`.
pub fn is_known_to_spark(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> =
        LazyLock::new(|| include_str!("spark_names.txt").split_whitespace().collect());
    NAMES.contains(name)
}

pub fn require_supported(name: &str) -> Result<()> {
    if BY_NAME.contains_key(name) { Ok(()) } else { Err(unknown_function(name, supported_names())) }
}

pub fn apply(name: &str, arguments: Vec<Node>) -> Result<Node> {
    require_supported(name)?;
    let Function { arguments: counts, body, .. } = BY_NAME[name];
    if !counts.contains(&arguments.len()) {
        let wanted = match (*counts.start(), *counts.end()) {
            (least, MANY) => format!("at least {least}"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} to {most}"),
        };
        return fail(format!("`{name}` takes {wanted} argument(s), not {}", arguments.len()));
    }
    if arguments.iter().map(|argument| argument.cost + leaf_count(&argument.data_type)).sum::<usize>() > MAX_COST {
        return fail("it repeats its parts too often; `derive` the inner ones as columns first");
    }
    let call = Call { name, arguments };
    match body {
        Body::Fixed { parameters, result, compute } => call.per_row(parameters, *result, *compute),
        Body::Planned(plan) => plan(call),
    }
}

struct Call<'a> {
    name: &'a str,
    arguments: Vec<Node>,
}

impl Call<'_> {
    fn type_of(&self, at: usize) -> &DataType {
        &self.arguments[at].data_type
    }

    fn mismatch(&self) -> Error {
        let types: Vec<String> = self.arguments.iter().map(|argument| name_of(&argument.data_type)).collect();
        Error::invalid(format!("`{}` cannot take ({})", self.name, excerpt(&types.join(", "))))
    }

    fn require(&self, is_fit: bool) -> Result<()> {
        if is_fit { Ok(()) } else { Err(self.mismatch()) }
    }

    fn cast(&self, at: usize, to: &DataType) -> Result<Node> {
        self.arguments[at].clone().cast(to).map_err(|_| self.mismatch())
    }

    /// Gives an argument as the type of its parameter, if Spark would cast it to that.
    fn argument(&self, at: usize, parameter: Type) -> Result<Node> {
        self.require(parameter.accepts(self.type_of(at)))?;
        self.cast(at, &parameter.data_type())
    }

    /// Gives the arguments as these types. The last type also serves for any further arguments.
    fn arguments_as(&self, parameters: &[Type]) -> Result<Vec<Node>> {
        (0..self.arguments.len()).map(|at| self.argument(at, parameters[at.min(parameters.len() - 1)])).collect()
    }

    fn per_row(
        &self,
        parameters: &[Type],
        result: Type,
        compute: impl for<'a> Fn(&'a [Value<'a>]) -> Result<Value<'a>> + Send + Sync + 'static,
    ) -> Result<Node> {
        Ok(Node::per_row(self.arguments_as(parameters)?, result.data_type(), compute))
    }

    /// Gives an argument that has to be a constant, and not null.
    fn constant(&self, at: usize, parameter: Type) -> Result<Value<'static>> {
        match self.argument(at, parameter)?.as_constant() {
            Some(Value::Null) | None => fail(format!("argument {} of `{}` must be a constant", at + 1, self.name)),
            Some(value) => Ok(value.into_owned()),
        }
    }

    /// Casts the nodes to their common type, and returns that too.
    fn unify(&self, nodes: &[Node]) -> Result<(Vec<Node>, DataType)> {
        let common = common_type_of(nodes.iter().map(|node| &node.data_type)).ok_or_else(|| self.mismatch())?;
        Ok((nodes.iter().map(|node| node.clone().cast(&common)).collect::<Result<_>>()?, common))
    }

    /// Like `unify`, for arguments that are going to be compared.
    fn comparable(&self) -> Result<(Vec<Node>, DataType)> {
        let (nodes, common) = self.unify(&self.arguments)?;
        self.require(is_ordered(&common)).map(|()| (nodes, common))
    }
}
