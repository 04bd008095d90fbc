//! Fits a stream's rows to a table: which columns its files have, under which names, and how they are partitioned.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use deltalake::kernel::DataType as DeltaType;
use xxhash_rust::xxh3::xxh3_64;

use super::Table;
use super::configuration::Configuration;
use super::conform::{fitted, widened};
use super::evolution::has_local_timestamp;
use super::rules::{Rules, is_filled};
use crate::error::{Error, Result};
use crate::record::{StoredMapping, WriteTerms};
use crate::schema::{Column, arrow_schema, find_columns, find_stored, type_name};

/// What a writer of files needs to know.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub columns: Vec<Column>,
    pub partition_by: Vec<String>,
    /// The same columns as the files name them.
    pub(super) physical: SchemaRef,
    /// Whether the files hold the partition columns too, and not just the log or the folders' names.
    pub(super) stores_partitions: bool,
    /// Whether every column and struct field gets statistics, and not just the first columns.
    pub(super) indexes_everything: bool,
}

impl Layout {
    /// The layout of plain files, or of a table that does not exist yet.
    pub fn new(rows: &Schema, partition_by: &[String]) -> Result<Self> {
        let columns = Column::all_of(rows);
        let partition_by = partition_names(&columns, partition_by)?;
        Ok(Self {
            physical: arrow_schema(&columns),
            columns,
            partition_by,
            stores_partitions: false,
            indexes_everything: false,
        })
    }

    pub fn schema(&self) -> SchemaRef {
        arrow_schema(&self.columns)
    }

    pub(super) fn partition_columns(&self) -> Result<Vec<usize>> {
        find_columns(self.schema().fields(), &self.partition_by)
    }

    /// The positions of the columns that the files hold, in the order in which they do.
    pub(super) fn data_columns(&self) -> Result<Vec<usize>> {
        let partition_columns = self.partition_columns()?;
        let others = (0..self.columns.len()).filter(|at| !partition_columns.contains(at));
        Ok(others.chain(partition_columns.iter().copied().filter(|_| self.stores_partitions)).collect())
    }
}

/// Spells the partition columns as `columns` does, and refuses those that cannot be partitioned by.
fn partition_names(columns: &[Column], given: &[String]) -> Result<Vec<String>> {
    let refuse = |message: String| Err(Error::invalid(message).at("partition_by"));
    let positions = find_columns(arrow_schema(columns).fields(), given).map_err(|error| error.at("partition_by"))?;
    let chosen = || positions.iter().map(|&position| &columns[position]);
    if let Some(column) = chosen().find(|column| column.data_type.is_nested() || column.data_type == DataType::Binary) {
        return refuse(format!("cannot partition by `{}`, a {}", column.name, type_name(&column.data_type)));
    }
    if positions.len() == columns.len() {
        return refuse("cannot partition by every column; leave one out".to_owned());
    }
    Ok(chosen().map(|column| column.name.clone()).collect())
}

impl Configuration {
    /// The layout of files that hold these columns, which the table must have or hide.
    pub fn layout_of(&self, columns: Vec<Column>) -> Layout {
        Layout {
            physical: self.mapping().physical_schema(&arrow_schema(&columns)),
            partition_by: self.partition_by().to_vec(),
            stores_partitions: self.protocol.has("materializePartitionColumns"),
            // A clustered table needs statistics for its clustering columns, and those can change at any time.
            indexes_everything: self.protocol.has("clustering"),
            columns,
        }
    }
}

/// What a stream wants of a table.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub columns: &'a [Column],
    /// If this is empty, a table that is not rebuilt keeps its partitioning.
    pub partition_by: &'a [String],
    pub properties: &'a BTreeMap<String, String>,
    /// These columns of the table take the stream's type if their own does not hold it.
    pub widened: &'a [String],
    /// A rebuild replaces the table's columns and partitioning.
    pub is_rebuild: bool,
}

/// How a stream's rows go into a table.
#[derive(Clone, Debug, PartialEq)]
pub struct Fit {
    /// The columns are the stream's, in its order and under the table's names and types, and then those that the
    /// table's rules fill.
    pub layout: Layout,
    pub rules: Rules,
}

impl Fit {
    pub fn of_new_table(request: Request) -> Result<Self> {
        let layout = Layout::new(&arrow_schema(request.columns), request.partition_by)?;
        Configuration::of_new_table(&layout.columns, &layout.partition_by, request.properties)?;
        Ok(Self { layout, rules: Rules::default() })
    }

    /// Sums up all that a file has to agree with, beside its columns. It is 0 for a table without features.
    pub(super) fn fingerprint(&self) -> u64 {
        let Layout { physical, stores_partitions, indexes_everything, .. } = &self.layout;
        if self.rules == Rules::default()
            && *physical == self.layout.schema()
            && !stores_partitions
            && !indexes_everything
        {
            return 0;
        }
        xxh3_64(
            format!("{:?} {stores_partitions} {indexes_everything} {}", physical.fields(), self.rules.description())
                .as_bytes(),
        )
    }
}

impl Table {
    pub fn fit(&self, request: Request) -> Result<Fit> {
        self.fit_and_evolve(request).map(|(fit, _)| fit)
    }

    /// What a commit record has to keep of a fit, so that the table can be published to even if it changes first.
    pub fn terms_of(&self, request: Request, fit: &Fit) -> Result<WriteTerms> {
        let mapping: Option<StoredMapping> = match self.configuration.mapping().is_active() {
            true => self.fit_and_evolve(request)?.1.mapping().stored()?,
            false => None,
        };
        Ok(WriteTerms {
            fingerprint: fit.fingerprint(),
            filled: fit.rules.filled(),
            mapping,
            identities: BTreeMap::new(),
            widened: request.widened.to_vec(),
        })
    }

    /// Also returns the configuration that the table has once it holds the rows.
    pub(super) fn fit_and_evolve(&self, request: Request) -> Result<(Fit, Configuration)> {
        let mut table = Configuration::clone(&self.configuration);
        let mut columns =
            if request.is_rebuild { self.replace_columns(&mut table, request)? } else { self.adopt(request)? };
        if !table.protocol.has("timestampNtz") {
            self.refuse_local_timestamps(&columns)?;
        }
        table.set_properties(request.properties)?;
        table.add_columns(&columns)?;
        // A protocol that the kernel does not accept has to be found before a batch is committed with it.
        table.actions_since(Some(&self.configuration))?;

        let given = columns.len();
        for (field, column) in table.schema.fields().zip(table.columns.iter()) {
            let is_needed = !field.is_nullable() || table.partition_by().contains(&column.name);
            if (is_filled(field) || is_needed) && !columns[..given].iter().any(|ours| ours.name == column.name) {
                if !is_filled(field) {
                    return Err(self.refusal(format!(
                        "needs the column `{}`, which the stream lacks; add it with `derive`",
                        column.name
                    )));
                }
                columns.push(column.clone());
            }
        }
        let partition_by = partition_names(&columns, table.partition_by())?;
        if !request.partition_by.is_empty() && partition_names(&columns, request.partition_by)? != partition_by {
            let theirs = if partition_by.is_empty() { "nothing".to_owned() } else { partition_by.join(", ") };
            let remedy = if table.protocol.has("clustering") {
                "it is clustered, so leave `partition_by` out"
            } else {
                "to change `partition_by`, use `rebuild`"
            };
            return Err(self.refusal(format!("is partitioned by {theirs}; {remedy}")));
        }
        let rules = Rules::of(&table, &columns, given).map_err(|cause| self.refusal(cause))?;
        Ok((Fit { layout: table.layout_of(columns), rules }, table))
    }

    /// Gives the stream's columns the names and types that the table has for them, or will have once it is widened.
    fn adopt(&self, request: Request) -> Result<Vec<Column>> {
        let table = &self.configuration;
        let adopted = |(position, column): (usize, &Column)| {
            let is_in_place = table.columns.get(position).is_some_and(|stored| stored.name == column.name);
            let found = if is_in_place { Some(position) } else { find_stored(&table.columns, &column.name) };
            let Some(at) = found else { return Ok(column.clone()) };
            let stored = &table.columns[at];
            let field = table.schema.field(&stored.name);
            let is_variant = field.is_some_and(|field| matches!(field.data_type(), DeltaType::Variant(_)));
            let may_widen = request.widened.contains(&column.name) && !field.is_some_and(is_filled);
            let fit = if may_widen { widened } else { fitted };
            match fit(&stored.data_type, &column.data_type) {
                _ if is_variant => Err(self
                    .refusal(format!("has `{}` as a variant, which a stream cannot give; leave it out", stored.name))),
                Some(data_type) => Ok(Column::new(&stored.name, data_type)),
                None => {
                    let (theirs, ours) = (type_name(&stored.data_type), type_name(&column.data_type));
                    Err(self.refusal(format!(
                        "has `{}` as {theirs}, and the stream gives {ours}; declare or cast it as {theirs}, or use `rebuild`",
                        column.name
                    )))
                }
            }
        };
        request.columns.iter().enumerate().map(adopted).collect()
    }

    fn replace_columns(&self, table: &mut Configuration, request: Request) -> Result<Vec<Column>> {
        table.replace_columns(request.columns)?;
        let mapping = table.mapping();
        let is_kept = |physical: &String| {
            mapping.logical_name(physical).and_then(|name| find_stored(&table.columns, name)).is_some()
        };
        if !self.clustering_columns.iter().all(is_kept) {
            return Err(self.refusal(
                "is clustered by a column that the rebuild would drop or change; alter its CLUSTER BY first",
            ));
        }
        if !table.protocol.has("clustering") {
            table.set_partition_by(&partition_names(&table.columns, request.partition_by)?)?;
        }
        Ok(request.columns.to_vec())
    }

    /// The feature is not added to a table that has rows, because older readers could then no longer open it.
    fn refuse_local_timestamps(&self, columns: &[Column]) -> Result<()> {
        match columns.iter().find(|column| has_local_timestamp(&column.data_type)) {
            Some(Column { name, .. }) => {
                Err(self.refusal(format!("cannot take the timestamp_ntz column `{name}`; use timestamp")))
            }
            None => Ok(()),
        }
    }

    pub(super) fn refusal(&self, cause: impl std::fmt::Display) -> Error {
        Error::conflict(format!("the table {} {cause}", self.folder.location))
    }
}
