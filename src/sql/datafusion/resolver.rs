//! Prepares a parsed expression for planning: it finds the columns and functions, and enforces the limits of nesting.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::sql::sqlparser::ast::{self, VisitMut, VisitorMut};

use super::{SESSION, exact, parse};
use crate::error::{Error, Result};
use crate::schema::find_column;
use crate::sql::{MAX_DEPTH, too_deep, unknown_function};

const MAX_REPEATING: usize = 14;

pub fn resolve(expr: &mut ast::Expr, schema: &SchemaRef) -> Result<()> {
    expr.visit(&mut Resolver { schema, depth: 0, repeating: 0 }).break_value().map_or(Ok(()), Err)
}

/// Rewrites each column name to the schema's spelling, and refuses unknown columns and functions.
struct Resolver<'a> {
    schema: &'a SchemaRef,
    depth: usize,
    /// How many of the enclosing expressions repeat an operand.
    repeating: usize,
}

/// DataFusion plans these with an operand written twice, so the work doubles with each one that is nested in another.
fn repeats_operand(expr: &ast::Expr) -> bool {
    match expr {
        ast::Expr::Function(call) => {
            ["coalesce", "nvl", "ifnull"].contains(&call.name.to_string().to_lowercase().as_str())
        }
        other => matches!(other, ast::Expr::Between { .. }),
    }
}

/// The parser takes a few words, such as `user`, for a call without brackets. This gives such a word back as a name.
fn as_name(expr: &ast::Expr) -> Option<ast::Ident> {
    match expr {
        ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::None, .. }) => {
            name.0.first()?.as_ident().cloned()
        }
        ast::Expr::Identifier(name) => Some(name.clone()),
        _ => None,
    }
}

impl Resolver<'_> {
    /// Reads `user` and `user.name` as a column and its field.
    fn as_column(&self, expr: &ast::Expr) -> Option<ast::Expr> {
        let (root, accesses) = match expr {
            ast::Expr::CompoundFieldAccess { root, access_chain } => (&**root, &access_chain[..]),
            other => (other, &[][..]),
        };
        let column = as_name(root).filter(|name| {
            matches!(root, ast::Expr::Function(_))
                && !SESSION.scalar_functions().contains_key(&name.value.to_lowercase())
        })?;
        let fields =
            accesses.iter().map(|access| if let ast::AccessExpr::Dot(field) = access { as_name(field) } else { None });
        Some(match accesses {
            [] => ast::Expr::Identifier(column),
            _ => ast::Expr::CompoundIdentifier([Some(column)].into_iter().chain(fields).collect::<Option<_>>()?),
        })
    }

    fn resolve(&self, path: &mut [ast::Ident]) -> Result<()> {
        let mut fields = self.schema.fields().clone();
        for name in path {
            let field = Arc::clone(&fields[find_column(&fields, &name.value)?]);
            *name = ast::Ident::with_quote('"', field.name());
            fields = if let DataType::Struct(inner) = field.data_type() { inner.clone() } else { Default::default() };
        }
        Ok(())
    }
}

impl VisitorMut for Resolver<'_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        self.depth += 1;
        self.repeating += usize::from(repeats_operand(expr));
        if let Some(column) = self.as_column(expr) {
            *expr = column;
        }
        let resolved = match expr {
            _ if self.repeating > MAX_REPEATING => {
                Err(Error::invalid(format!("`between` and `coalesce` nest at most {MAX_REPEATING} deep")))
            }
            _ if self.depth > MAX_DEPTH => too_deep(),
            ast::Expr::Identifier(name) => self.resolve(std::slice::from_mut(name)),
            ast::Expr::CompoundIdentifier(path) => self.resolve(path),
            ast::Expr::Function(call) => known_function(&call.name.to_string().to_lowercase()),
            _ => Ok(()),
        };
        resolved.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        if let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = expr
            && exact::is_approximate(digits)
            && let Ok(double) = parse(&format!("cast('{digits}' as double)"))
        {
            *expr = double.expr;
        }
        self.depth -= 1;
        self.repeating -= usize::from(repeats_operand(expr));
        ControlFlow::Continue(())
    }
}

fn known_function(name: &str) -> Result<()> {
    let scalars = SESSION.scalar_functions();
    if scalars.contains_key(name) || SESSION.aggregate_functions().contains_key(name) {
        return Ok(());
    }
    Err(unknown_function(name, scalars.keys().map(String::as_str)))
}
