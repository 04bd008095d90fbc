//! Parses an expression by Spark's grammar. The `sqlparser` crate reads Spark's literals and the precedence of some
//! of its operators differently, which would change values without an error.

use super::fail;
use super::node::Node;
use super::scanner::Scanner;
use super::value::Value;
use crate::error::{Result, excerpt};
use crate::sql::{MAX_DEPTH, too_deep};

use arrow::datatypes::DataType;

pub struct Ast {
    pub kind: Kind,
    height: usize,
}

pub enum Kind {
    Literal(Node),
    Name(String),
    Field(Box<Ast>, String),
    /// A function or an operator, by its name in lower case.
    Call(String, Vec<Ast>),
    Cast {
        operand: Box<Ast>,
        to: DataType,
        is_try: bool,
    },
    Lambda(Vec<String>, Box<Ast>),
}

/// The binary operators that bind tighter than `in` and `like`, loosest first. Within a level, a symbol comes before
/// the shorter ones that it starts with.
const OPERATORS: [&[&str]; 7] = [
    &["<=>", "<=", ">=", "<>", "!=", "==", "=", "<", ">"],
    &["|"],
    &["^"],
    &["&"],
    &["<<", ">>>", ">>"],
    &["||", "+", "-"],
    &["*", "/", "%", "div"],
];

/// These functions may take a unit such as `DAY` as their first argument, and are then `timestampadd` or
/// `timestampdiff`.
const WITH_UNIT: [(&[&str], &str); 2] = [
    (&["timestampadd", "dateadd", "date_add"], "timestampadd"),
    (&["timestampdiff", "datediff", "date_diff", "timediff"], "timestampdiff"),
];

/// Parses an expression and its alias, if it has one.
pub fn parse(text: &str) -> Result<(Ast, Option<String>)> {
    let mut parser = Parser { text: Scanner::new(text), depth: 0 };
    let expression = parser.expression()?;
    let alias = if parser.text.keyword("as") { Some(parser.text.require_name()?) } else { parser.text.name() };
    parser.text.require_end()?;
    Ok((expression, alias))
}

/// Splits a plain function call into its lowercase name and the texts of its arguments.
pub fn split_call(text: &str) -> Option<(String, Vec<String>)> {
    let mut parser = Parser { text: Scanner::new(text), depth: 0 };
    let name = parser.text.name()?.to_lowercase();
    parser.text.require("(").ok()?;
    let arguments = parser.list(")", |parser| {
        let start = parser.text.rest();
        if !parser.text.symbol("*") {
            parser.expression()?;
        }
        Ok(start[..start.len() - parser.text.rest().len()].trim().to_owned())
    });
    parser.text.require_end().and(arguments).ok().map(|arguments| (name, arguments))
}

impl Ast {
    fn new(kind: Kind) -> Result<Self> {
        let below = match &kind {
            Kind::Literal(_) | Kind::Name(_) => 0,
            Kind::Field(operand, _) | Kind::Cast { operand, .. } | Kind::Lambda(_, operand) => operand.height,
            Kind::Call(_, arguments) => arguments.iter().map(|argument| argument.height).max().unwrap_or(0),
        };
        if below >= MAX_DEPTH { too_deep() } else { Ok(Self { kind, height: below + 1 }) }
    }

    fn call(name: &str, arguments: Vec<Self>) -> Result<Self> {
        Self::new(Kind::Call(name.to_owned(), arguments))
    }

    fn text(text: &str) -> Result<Self> {
        Self::new(Kind::Literal(Node::constant(&Value::from(text), DataType::Utf8)?))
    }

    /// The name of the column or field, if the expression is nothing more than one.
    pub fn own_name(&self) -> Option<&str> {
        if let Kind::Name(name) | Kind::Field(_, name) = &self.kind { Some(name) } else { None }
    }
}

/// Joins the operands of `and` or `or` in their order, such that a long list of them is not deep.
fn balanced(operator: &str, mut operands: Vec<Ast>) -> Result<Ast> {
    if operands.len() == 1 {
        return Ok(operands.remove(0));
    }
    let second_half = operands.split_off(operands.len().div_ceil(2));
    Ast::call(operator, vec![balanced(operator, operands)?, balanced(operator, second_half)?])
}

struct Parser<'a> {
    text: Scanner<'a>,
    depth: usize,
}

impl Parser<'_> {
    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Result<Ast>) -> Result<Ast> {
        if self.depth >= MAX_DEPTH {
            return too_deep();
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn expression(&mut self) -> Result<Ast> {
        self.nested(|parser| parser.chain("or", |parser| parser.chain("and", Self::negation)))
    }

    fn chain(&mut self, operator: &str, operand: fn(&mut Self) -> Result<Ast>) -> Result<Ast> {
        let mut operands = vec![operand(self)?];
        while self.text.keyword(operator) {
            operands.push(operand(self)?);
        }
        balanced(operator, operands)
    }

    fn negation(&mut self) -> Result<Ast> {
        if self.text.keyword("not") || self.text.symbol("!") {
            return Ast::call("not", vec![self.nested(Self::negation)?]);
        }
        let value = self.binary(0)?;
        let has_is = self.text.keyword("is");
        let is_negated = self.text.keyword("not");
        let tested = if has_is { self.is_test(value) } else { self.predicate(value, is_negated) }?;
        if is_negated { Ast::call("not", vec![tested]) } else { Ok(tested) }
    }

    fn is_test(&mut self, value: Ast) -> Result<Ast> {
        if self.text.keyword("distinct") {
            self.text.require("from")?;
            return Ast::call("not", vec![Ast::call("<=>", vec![value, self.binary(0)?])?]);
        }
        match self.text.one_of(&["null", "unknown", "true", "false"]) {
            Some("null" | "unknown") => Ast::call("isnull", vec![value]),
            Some(truth) => {
                let truth = Node::constant(&(truth == "true").into(), DataType::Boolean)?;
                Ast::call("<=>", vec![value, Ast::new(Kind::Literal(truth))?])
            }
            None => self.text.expected("`null`, `true`, `false` or `distinct from`"),
        }
    }

    fn predicate(&mut self, value: Ast, is_negated: bool) -> Result<Ast> {
        let Some(name) = self.text.one_of(&["between", "in", "like", "ilike", "rlike", "regexp"]) else {
            return if is_negated { self.text.expected("`between`, `in` or `like`") } else { Ok(value) };
        };
        let mut arguments = vec![value];
        if name == "in" {
            self.text.require("(")?;
            arguments.extend(self.list(")", Self::expression)?);
            return Ast::call(name, arguments);
        }
        if name.ends_with("like")
            && name != "rlike"
            && let Some(quantifier) = self.text.one_of(&["any", "some", "all"])
        {
            if is_negated {
                return fail(format!(
                    "`not {name} {quantifier}` is not supported; put `not` before the whole condition"
                ));
            }
            self.text.require("(")?;
            arguments.extend(self.list(")", Self::expression)?);
            return Ast::call(&format!("{name}…{}", if quantifier == "all" { "all" } else { "any" }), arguments);
        }
        arguments.push(self.binary(0)?);
        if name == "between" {
            self.text.require("and")?;
        }
        if name == "between" || self.text.keyword("escape") {
            arguments.push(self.binary(0)?);
        }
        Ast::call(name, arguments)
    }

    /// Parses operands joined by the operators of this level and tighter ones.
    fn binary(&mut self, level: usize) -> Result<Ast> {
        let mut left = self.unary()?;
        // The tighter levels are tried first, since `||` and `<<` start like operators of looser ones.
        while let Some((found, operator)) =
            (level..OPERATORS.len()).rev().find_map(|level| Some((level, self.text.one_of(OPERATORS[level])?)))
        {
            left = Ast::call(operator, vec![left, self.binary(found + 1)?])?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Ast> {
        let mut operand = match self.text.literal()? {
            Some(literal) => Ast::new(Kind::Literal(literal))?,
            None => match self.text.one_of(&["-", "+", "~"]) {
                Some("-") => return Ast::call("negative", vec![self.nested(Self::unary)?]),
                Some("+") => return Ast::call("positive", vec![self.nested(Self::unary)?]),
                Some(other) => return Ast::call(other, vec![self.nested(Self::unary)?]),
                None => self.primary()?,
            },
        };
        loop {
            operand = match self.text.one_of(&["::", "[", "."]) {
                Some("::") => {
                    Ast::new(Kind::Cast { operand: operand.into(), to: self.text.data_type()?, is_try: false })
                }
                Some("[") => Ast::call("[]", [operand].into_iter().chain(self.list("]", Self::expression)?).collect()),
                Some(_) => Ast::new(Kind::Field(operand.into(), self.text.require_name()?)),
                None => return Ok(operand),
            }?;
        }
    }

    fn primary(&mut self) -> Result<Ast> {
        if self.text.keyword("select") {
            return fail("a subquery (`select`) is not supported");
        }
        if self.text.keyword("case") {
            return self.case();
        }
        if self.text.symbol("(") {
            let inner = self.expression()?;
            return self.text.require(")").map(|()| inner);
        }
        let Some(name) = self.text.name() else { return self.text.expected("a value") };
        if !self.text.symbol("(") {
            return Ast::new(Kind::Name(name));
        }
        let call = self.call(&name.to_lowercase())?;
        if self.text.keyword("over") {
            return fail(format!("the window function `{}` looks at more than one row", excerpt(&name)));
        }
        Ok(call)
    }

    /// Gives `case when` as a call with its conditions and results in turns. `case x when` has `x` before those.
    fn case(&mut self) -> Result<Ast> {
        let mut arguments = Vec::new();
        let has_subject = !self.text.keyword("when");
        if has_subject {
            arguments.push(self.expression()?);
            self.text.require("when")?;
        }
        loop {
            arguments.push(self.expression()?);
            self.text.require("then")?;
            arguments.push(self.expression()?);
            if !self.text.keyword("when") {
                break;
            }
        }
        if self.text.keyword("else") {
            arguments.push(self.expression()?);
        }
        self.text.require("end")?;
        Ast::call(if has_subject { "case…when" } else { "case" }, arguments)
    }

    /// Parses what follows a function's opening bracket.
    fn call(&mut self, name: &str) -> Result<Ast> {
        match name {
            "cast" | "try_cast" => {
                let operand = self.expression()?.into();
                self.text.require("as")?;
                let to = self.text.data_type()?;
                self.text.require(")")?;
                Ast::new(Kind::Cast { operand, to, is_try: name == "try_cast" })
            }
            "extract" => {
                let field = Ast::text(&self.text.require_name()?)?;
                self.text.require("from")?;
                Ast::call("date_part", [field].into_iter().chain(self.list(")", Self::expression)?).collect())
            }
            "trim" => self.trim(),
            "struct" => self.structure(),
            "position" => {
                let sought = self.nested(|parser| parser.binary(0))?;
                let Some(_) = self.text.one_of(&["in", ","]) else { return self.text.expected("`in`") };
                Ast::call(name, [sought].into_iter().chain(self.list(")", Self::expression)?).collect())
            }
            _ if self.text.symbol("*") => fail(format!("`{}(*)` is not supported here", excerpt(name))),
            _ => {
                let mut arguments = self.arguments(name)?;
                if let Some((_, general)) = WITH_UNIT.iter().find(|(names, _)| names.contains(&name))
                    && let [Ast { kind: Kind::Name(unit), .. }, _, _] = &arguments[..]
                {
                    arguments[0] = Ast::text(unit)?;
                    return Ast::call(general, arguments);
                }
                Ast::call(name, arguments)
            }
        }
    }

    fn arguments(&mut self, function: &str) -> Result<Vec<Ast>> {
        let separators: &[&str] = match function {
            "substr" | "substring" | "overlay" => &[",", "placing", "from", "for"],
            _ => &[","],
        };
        self.separated(separators, ")", |parser| match parser.text.lambda_variables() {
            Some(variables) => Ast::new(Kind::Lambda(variables, parser.expression()?.into())),
            None => parser.expression(),
        })
    }

    /// Parses `[both | leading | trailing] [characters] from text`, or plain arguments.
    fn trim(&mut self) -> Result<Ast> {
        let name = match self.text.one_of(&["both", "leading", "trailing"]) {
            Some("leading") => "ltrim",
            Some("trailing") => "rtrim",
            _ => "trim",
        };
        self.text.keyword("from");
        Ast::call(name, self.separated(&[",", "from"], ")", Self::expression)?)
    }

    /// Gives `struct(a, b + 1 as c)` as a call of `named_struct`.
    fn structure(&mut self) -> Result<Ast> {
        let mut count = 0;
        let fields = self.list(")", |parser| {
            count += 1;
            let value = parser.expression()?;
            let name = match parser.text.keyword("as") {
                true => parser.text.require_name()?,
                false => value.own_name().map_or_else(|| format!("col{count}"), str::to_owned),
            };
            Ok([Ast::text(&name)?, value])
        })?;
        Ast::call("named_struct", fields.into_iter().flatten().collect())
    }

    fn list<T>(&mut self, end: &str, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.separated(&[","], end, item)
    }

    fn separated<T>(
        &mut self,
        separators: &[&'static str],
        end: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.text.symbol(end) {
            if !items.is_empty() && self.text.one_of(separators).is_none() {
                return self.text.expected(&format!("`,` or `{end}`"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }
}
