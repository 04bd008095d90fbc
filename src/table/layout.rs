//! Fits a stream's rows to a table's column names, types, partitioning and NOT NULL constraints.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, RecordBatch, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use deltalake::kernel::{DataType as DeltaType, Metadata, StructField, StructType};

use super::Table;
use crate::error::{Error, Result, excerpt};
use crate::schema::{Column, arrow_schema, find_columns, merged, same_name, storable, type_name};

#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    /// The stream's columns in the stream's order, under the table's names and types.
    pub columns: Vec<Column>,
    pub partition_by: Vec<String>,
    /// The positions of columns that the table declares NOT NULL.
    pub required: Vec<usize>,
}

impl Layout {
    /// Fits the rows to `table`, which is `None` if the table does not exist yet.
    pub fn new(rows: &Schema, partition_by: &[String], table: Option<&Table>) -> Result<Self> {
        let mut layout = Self { columns: Column::all_of(rows), partition_by: Vec::new(), required: Vec::new() };
        let mut partitions = find_columns(rows.fields(), partition_by).map_err(|error| error.at("partition_by"))?;
        if let Some(table) = table {
            partitions = layout.adopt(table, &partitions)?;
        }
        for column in partitions.iter().map(|&position| &layout.columns[position]) {
            if column.data_type.is_nested() || column.data_type == DataType::Binary {
                let message = format!("cannot partition by `{}`, a {}", column.name, type_name(&column.data_type));
                return Err(Error::invalid(message).at("partition_by"));
            }
            layout.partition_by.push(column.name.clone());
        }
        if partitions.len() == layout.columns.len() {
            return Err(Error::invalid("cannot partition by every column; leave one out").at("partition_by"));
        }
        Ok(layout)
    }

    /// Makes the layout for a rebuild, which replaces the table's schema. Only the table's features still constrain it,
    /// and NOT NULL on the columns that do not change.
    pub fn replacing(rows: &Schema, partition_by: &[String], table: &Table) -> Result<Self> {
        let mut layout = Self::new(rows, partition_by, None)?;
        let stored = table.columns();
        for (position, column) in layout.columns.iter().enumerate() {
            table.require_type_of(column)?;
            if stored.iter().position(|other| other == column).is_some_and(|at| !table.schema.field(at).is_nullable()) {
                layout.required.push(position);
            }
        }
        Ok(layout)
    }

    /// Takes over the table's names, types and NOT NULL constraints. Returns the positions of its partition columns.
    fn adopt(&mut self, table: &Table, wanted: &[usize]) -> Result<Vec<usize>> {
        let refuse = |message: String| Err(Error::conflict(format!("the table {} {message}", table.folder.location)));
        let stored = table.columns();
        for (position, column) in self.columns.iter_mut().enumerate() {
            let Some(at) = stored.iter().position(|other| same_name(&other.name, &column.name)) else {
                table.require_type_of(column)?;
                continue;
            };
            let merged = merged(&stored[at].data_type, &column.data_type);
            if merged.is_none() && !widens(&column.data_type, &stored[at].data_type) {
                let theirs = type_name(&stored[at].data_type);
                let ours = type_name(&column.data_type);
                return refuse(format!(
                    "has `{}` as {theirs}, and the stream gives {ours}; declare or cast it as {theirs}, or use `rebuild`",
                    column.name
                ));
            }
            *column = Column::new(&stored[at].name, merged.unwrap_or_else(|| stored[at].data_type.clone()));
            if !table.schema.field(at).is_nullable() {
                self.required.push(position);
            }
        }
        let position_of = |name: &String| self.columns.iter().position(|column| same_name(&column.name, name));
        let partition_by = table.metadata.partition_columns();
        let required = table.schema.fields().iter().filter(|field| !field.is_nullable()).map(|field| field.name());
        if let Some(name) = required.chain(partition_by.iter()).find(|name| position_of(name).is_none()) {
            return refuse(format!("needs the column `{name}`, which the stream lacks; add it with `derive`"));
        }
        let partitions: Vec<usize> = partition_by.iter().filter_map(position_of).collect();
        if !wanted.is_empty() && wanted != partitions {
            let theirs = if partition_by.is_empty() { "nothing".to_owned() } else { partition_by.join(", ") };
            return refuse(format!("is partitioned by {theirs}; to change `partition_by`, use `rebuild`"));
        }
        Ok(partitions)
    }

    pub fn schema(&self) -> SchemaRef {
        arrow_schema(&self.columns)
    }
}

impl Table {
    fn require_type_of(&self, column: &Column) -> Result<()> {
        if matches!(column.data_type, DataType::Timestamp(_, None)) && !self.has_local_timestamps {
            let table = &self.folder.location;
            let name = &column.name;
            return Err(Error::conflict(format!(
                "the table {table} cannot take the timestamp_ntz column `{name}`; use timestamp"
            )));
        }
        Ok(())
    }
}

/// Whether `to` can hold every value of `from` exactly.
fn widens(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Int8, Int16 | Int32 | Int64 | Float64) | (Int16, Int32 | Int64 | Float64) => true,
        (Int32, Int64 | Float64) | (Float32, Float64) => true,
        (Decimal128(p, s), Decimal128(wider_p, wider_s)) => wider_s >= s && *wider_p as i8 - wider_s >= *p as i8 - s,
        _ => from == to,
    }
}

pub(super) fn columns_of(schema: &Schema) -> Vec<Column> {
    let ours = |data_type: &DataType| match data_type {
        DataType::Timestamp(_, None) => data_type.clone(),
        _ => storable(data_type).unwrap_or_else(|| data_type.clone()),
    };
    schema.fields().iter().map(|field| Column::new(field.name(), ours(field.data_type()))).collect()
}

/// Gives `batch` the columns of `schema`, matched by name. A column that `batch` lacks is filled with nulls.
pub(super) fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let given = batch.schema_ref().fields();
    let columns = schema.fields().iter().enumerate().map(|(at, field)| {
        let is_it = |&position: &usize| given.get(position).is_some_and(|other| same_name(other.name(), field.name()));
        match std::iter::once(at).chain(0..given.len()).find(is_it) {
            Some(position) => conform_column(batch.column(position), field.data_type()),
            None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        }
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<Vec<ArrayRef>>>()?)?)
}

pub fn conform_column(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(match (column.data_type(), to) {
        (from, to) if from == to => Arc::clone(column),
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let (given, members, nulls) = column.as_struct().clone().into_parts();
            let members = RecordBatch::try_new(Arc::new(Schema::new(given)), members)?;
            let members = conform(&members, &Arc::new(Schema::new(fields.clone())))?;
            Arc::new(StructArray::try_new(fields.clone(), members.columns().to_vec(), nulls)?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let (_, offsets, items, nulls) = column.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, conform_column(&items, item.data_type())?, nulls)?)
        }
        _ => cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })?,
    })
}

/// Refuses a table that has constraints or features which every writer must uphold, and Alluvium does not.
pub(super) fn refuse_unenforced(schema: &StructType, metadata: &Metadata) -> Result<(), String> {
    const COLUMN_FEATURES: [(&str, &str); 3] = [
        ("delta.invariants", "has an invariant"),
        ("delta.generationExpression", "is generated"),
        ("delta.identity.start", "is an identity column"),
    ];
    for field in schema.fields() {
        if let Some((_, feature)) = COLUMN_FEATURES.iter().find(|(key, _)| field.metadata().contains_key(*key)) {
            return Err(format!("its column `{}` {feature}, which Alluvium does not support", field.name()));
        }
    }
    if let Some(field) = schema.fields().find(|field| has_required_part(field.data_type())) {
        return Err(format!(
            "its column `{}` has a part that is NOT NULL, which Alluvium does not enforce",
            field.name()
        ));
    }
    let unenforced = metadata.configuration().iter().find_map(|(key, value)| unenforced_property(key, value));
    unenforced.map_or(Ok(()), Err)
}

fn has_required_part(data_type: &DeltaType) -> bool {
    let is_bound = |field: &StructField| !field.is_nullable() || field.metadata().contains_key("delta.invariants");
    match data_type {
        DeltaType::Struct(members) => {
            members.fields().any(|field| is_bound(field) || has_required_part(field.data_type()))
        }
        DeltaType::Array(list) => !list.contains_null() || has_required_part(list.element_type()),
        DeltaType::Map(map) => !map.value_contains_null() || has_required_part(map.value_type()),
        _ => false,
    }
}

fn unenforced_property(key: &str, value: &str) -> Option<String> {
    if let Some(name) = key.strip_prefix("delta.constraints.") {
        return Some(format!("Alluvium does not enforce the CHECK constraint `{}`; a `sql` rule can", excerpt(name)));
    }
    (key == "delta.columnMapping.mode" && value != "none").then(|| "Alluvium does not write column mapping".to_owned())
}

pub fn check_properties(properties: &BTreeMap<String, String>) -> Result<()> {
    for (key, value) in properties {
        if let Some(cause) = unenforced_property(key, value) {
            return Err(Error::invalid(cause).at("properties"));
        }
        if key == "delta.checkpointInterval" && !value.parse::<u32>().is_ok_and(|commits| commits > 0) {
            return Err(Error::invalid("`delta.checkpointInterval` is a whole number above 0").at("properties"));
        }
    }
    Ok(())
}
