//! Runs read-only SQL over one stream's tables.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::config::Dialect;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

pub use super::tables::Tables;
use crate::error::{Error, Result, suggest};
use crate::schema::{DistinctNames, same_name};
use crate::sql::{self, error_cause};

pub const MAX_SQL_BYTES: usize = 16 << 10;

/// Plans and starts a query. Its sorts and joins spill to disk once they need more than `memory` bytes.
pub async fn run(tables: &Tables<'_>, sql: &str, memory: usize) -> Result<SendableRecordBatchStream> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(Error::invalid("a query is at most 16 KiB"));
    }
    let mut config = SessionConfig::new();
    config.options_mut().execution.time_zone = Some("UTC".to_owned());
    config.options_mut().execution.parquet.schema_force_view_types = false;
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(memory, 1.0).build_arc().map_err(Error::fatal)?;
    let session = SessionContext::new_with_config_rt(config, runtime);
    sql::spark_functions(&session.state()).into_iter().for_each(|function| session.register_udf(function));
    let mut statement = session.state().sql_to_statement(sql, &Dialect::Generic).map_err(refusal)?;
    let read_only = || Error::invalid("only a query can run here: the tables are read-only");
    let named = session.state().resolve_table_references(&statement).map_err(refusal)?;
    let query = match &mut statement {
        Statement::Statement(query)
            if matches!(**query, ast::Statement::Query(_) | ast::Statement::ExplainTable { .. }) =>
        {
            query
        }
        _ => return Err(read_only()),
    };
    let mut columns = Vec::new();
    for table in named {
        if !session.state().table_functions().contains_key(table.table()) {
            let provider = tables.provider(table.table(), &session).await?;
            columns.extend(provider.schema().fields().iter().map(|field| field.name().clone()));
            session.register_table(table.table(), provider).map_err(refusal)?;
        }
    }
    match_case(query, &columns);
    let plan = session.state().statement_to_plan(statement).await.map_err(refusal)?;
    let options = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    options.verify_plan(&plan).map_err(|_| read_only())?;
    let plan = sql::apply_patterns_in_query(plan).and_then(with_distinct_names).map_err(refusal)?;
    session.execute_logical_plan(plan).await.map_err(refusal)?.execute_stream().await.map_err(refusal)
}

/// Turns an error from DataFusion into a message for the query's author.
pub fn refusal(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::SchemaError(cause, _)
            if let datafusion::common::SchemaError::FieldNotFound { field, valid_fields } = &**cause =>
        {
            let name = crate::error::excerpt(&field.name);
            Error::invalid(format!(
                "unknown column `{name}`{}",
                suggest(&name, valid_fields.iter().map(|field| &field.name))
            ))
        }
        DataFusionError::ObjectStore(_) | DataFusionError::IoError(_) | DataFusionError::ParquetError(_) => {
            Error::transient("cannot read a file of the table; check the storage, and try again")
        }
        _ => Error::invalid(error_cause(&error)),
    }
}

/// Rewrites unquoted column names to the spelling that the table has. SQL folds such names to lower case, but columns
/// that come from files may be in any case.
fn match_case(query: &mut ast::Statement, columns: &[String]) {
    let _ = ast::visit_expressions_mut(query, |expr| {
        let name = match expr {
            ast::Expr::Identifier(name) => Some(name),
            ast::Expr::CompoundIdentifier(path) => path.last_mut(),
            _ => None,
        };
        if let Some(name) =
            name.filter(|name| name.quote_style.is_none() && !columns.contains(&name.value.to_lowercase()))
            && let Some(column) = columns.iter().find(|column| same_name(column, &name.value))
        {
            *name = ast::Ident::with_quote('"', column);
        }
        ControlFlow::<()>::Continue(())
    });
}

/// Renames result columns that share a name. A join can produce those, and a JSON object would keep only the second.
fn with_distinct_names(plan: LogicalPlan) -> datafusion::error::Result<LogicalPlan> {
    let columns = plan.schema().columns();
    let mut names = DistinctNames::default();
    let is_first: Vec<bool> = columns.iter().map(|column| names.claim(&column.name)).collect();
    if columns.iter().map(|column| &column.name).collect::<HashSet<_>>().len() == columns.len() {
        return Ok(plan);
    }
    let named = columns.into_iter().zip(is_first).map(|(column, is_first)| {
        let name = if is_first { column.name.clone() } else { names.claim_like(&column.name, 2) };
        Expr::Column(column).alias(name)
    });
    LogicalPlanBuilder::from(plan).project(named)?.build()
}
