//! The steps that look at each row on its own: `filter`, `select`, `derive`, `fill` and `flatten`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use indexmap::IndexMap;

use super::pass::is_true;
use super::{Pass, Rows, Stage};
use crate::definition::Flatten;
use crate::error::{Error, Result, excerpt};
use crate::schema::{Column, DistinctNames, arrow_schema, find_column, safe_name, same_name, type_name};
use crate::sql::{Dialect, Expression};

pub struct Filter(pub Expression);

impl Stage for Filter {
    fn apply(&self, rows: Rows, pass: &mut Pass) -> Result<Rows> {
        let (rows, values) = pass.evaluate(rows, [&self.0])?;
        rows.retain(&is_true(&values[0]), &mut pass.account.counts.rows_filtered)
    }
}

pub struct Projection {
    pub schema: SchemaRef,
    /// For each output column, the input column that it copies, if any. The other columns are `computed`, in order.
    pub sources: Vec<Option<usize>>,
    pub computed: Vec<Expression>,
    /// The expressions that only name a column, and so are not computed.
    pub references: Vec<Expression>,
}

enum Source {
    Input(usize),
    Computed(Expression),
}

type Columns = Vec<(String, Source)>;

impl Projection {
    pub fn select(items: &[String], input: &SchemaRef, dialect: Dialect) -> Result<Self> {
        let mut columns = Columns::new();
        for item in items.iter().map(|item| item.trim()) {
            if item == "*" {
                columns.extend(unchanged(input));
            } else if let Some(path) = item.strip_suffix(".*") {
                columns.extend(fields_of(path, "", input)?);
            } else if let Some(position) =
                input.fields().iter().position(|field| same_name(field.name(), &safe_name(item)))
            {
                columns.push((input.field(position).name().clone(), Source::Input(position)));
            } else {
                let expression = Expression::new(item, input, dialect)?;
                let unnamed = || Error::invalid(format!("`{}` needs a name; end it with `as name`", excerpt(item)));
                columns.push((expression.name.clone().ok_or_else(unnamed)?, Source::Computed(expression)));
            }
        }
        Self::new(columns, input)
    }

    pub fn derive(name: &str, text: &str, input: &SchemaRef, dialect: Dialect) -> Result<Self> {
        let mut columns = unchanged(input);
        let source = Source::Computed(Expression::new(text, input, dialect)?);
        match find_column(input.fields(), name) {
            Ok(position) => columns[position].1 = source,
            Err(_) => columns.push((name.to_owned(), source)),
        }
        Self::new(columns, input)
    }

    pub fn fill(values: &IndexMap<String, String>, input: &SchemaRef) -> Result<Self> {
        let mut columns = unchanged(input);
        for (name, value) in values {
            let position = find_column(input.fields(), name)?;
            let field = input.field(position);
            let misfit = |_| {
                Error::invalid(format!(
                    "`{}` does not fit `{}`, a {}",
                    excerpt(value),
                    field.name(),
                    type_name(field.data_type())
                ))
            };
            super::check::typed_value(value, field.data_type()).map_err(misfit)?;
            let literal = format!("arrow_cast('{}', '{}')", value.replace('\'', "''"), field.data_type());
            columns[position].1 = Source::Computed(Expression::new(
                &format!("coalesce({}, {literal})", quoted(field.name())),
                input,
                Dialect::INTERNAL,
            )?);
        }
        Self::new(columns, input)
    }

    pub fn flatten(flatten: &Flatten, input: &SchemaRef) -> Result<Self> {
        let position = find_column(input.fields(), &flatten.column)?;
        let mut columns = unchanged(input);
        columns.splice(position..=position, fields_of(&quoted(input.field(position).name()), &flatten.prefix, input)?);
        Self::new(columns, input)
    }

    fn new(columns: Columns, input: &SchemaRef) -> Result<Self> {
        if columns.is_empty() {
            return Err(Error::invalid("name at least one column"));
        }
        let mut names = DistinctNames::default();
        let mut output = vec![];
        let mut sources = vec![];
        let mut computed = vec![];
        let mut references = vec![];
        for (name, source) in columns {
            if let Source::Computed(reference @ Expression { column: Some(_), .. }) = &source {
                references.push(reference.clone());
            }
            let name = safe_name(&name);
            if name.is_empty() || !names.claim(&name) {
                return Err(Error::invalid(format!("two columns would be named `{}`; rename one", excerpt(&name))));
            }
            match source {
                Source::Input(position) | Source::Computed(Expression { column: Some(position), .. }) => {
                    output.push(Column::new(name, input.field(position).data_type().clone()));
                    sources.push(Some(position));
                }
                Source::Computed(expression) => {
                    output.push(Column::new(name, expression.data_type.clone()));
                    sources.push(None);
                    computed.push(expression);
                }
            }
        }
        Ok(Self { schema: arrow_schema(&output), sources, computed, references })
    }
}

impl Stage for Projection {
    fn apply(&self, rows: Rows, pass: &mut Pass) -> Result<Rows> {
        let (rows, computed) = pass.evaluate(rows, &self.computed)?;
        let mut computed = computed.into_iter();
        let column =
            |source: &Option<usize>| source.map(|at| Arc::clone(rows.batch.column(at))).or_else(|| computed.next());
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), self.sources.iter().filter_map(column).collect())?;
        Ok(Rows { batch, origins: rows.origins })
    }
}

fn unchanged(input: &SchemaRef) -> Columns {
    input.fields().iter().enumerate().map(|(position, field)| (field.name().clone(), Source::Input(position))).collect()
}

fn fields_of(path: &str, prefix: &str, input: &SchemaRef) -> Result<Columns> {
    let whole = Expression::new(path, input, Dialect::INTERNAL)?;
    let DataType::Struct(fields) = &whole.data_type else {
        return Err(Error::invalid(format!("{} is a {}, not a struct", excerpt(path), type_name(&whole.data_type))));
    };
    let column = |name: &String| {
        // The struct is tested first, because Arrow may hold values in the fields of a struct that is null.
        let text = format!("case when {path} is not null then {path}.{} end", quoted(name));
        Ok((format!("{prefix}{name}"), Source::Computed(Expression::new(&text, input, Dialect::INTERNAL)?)))
    };
    fields.iter().map(|field| column(field.name())).collect()
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
