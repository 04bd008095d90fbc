//! Column mapping: a table's files, statistics and partition values name each field by a physical name and an id, so
//! that a column can be renamed or dropped without rewriting them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayData, RecordBatch, RecordBatchOptions, make_array};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use deltalake::kernel::{DataType as DeltaType, StructField, StructType};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::configuration::{annotation, numeric_annotation};
use crate::error::Result;
use crate::record::StoredMapping;
use crate::schema::same_name;

pub(super) const FIELD_ID: &str = "delta.columnMapping.id";
pub(super) const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";

#[derive(Clone)]
pub(super) struct Mapping {
    schema: Arc<StructType>,
    mode: Mode,
    /// Files may hold these columns beside the schema's, under their own names.
    hidden: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    None,
    Name,
    Id,
}

/// Gives the field that takes the place of one in a struct, and the table's field that it stands for.
type Renaming<'r> = &'r dyn for<'a> Fn(&Field, &'a StructType) -> (Field, Option<&'a StructField>);

impl Mapping {
    pub fn new(schema: Arc<StructType>, mode: &str, hidden: Vec<String>) -> Self {
        let mode = match mode.to_lowercase().as_str() {
            "name" => Mode::Name,
            "id" => Mode::Id,
            _ => Mode::None,
        };
        Self { schema, mode, hidden }
    }

    /// The mapping by which a write's files are read, whatever has become of the table since.
    pub fn of_write(stored: Option<&StoredMapping>) -> Result<Self> {
        let schema =
            stored.map_or(Ok(StructType::new_unchecked([])), |stored| serde_json::from_value(stored.0.clone()))?;
        Ok(Self {
            schema: Arc::new(schema),
            mode: if stored.is_some() { Mode::Name } else { Mode::None },
            hidden: Vec::new(),
        })
    }

    pub fn stored(&self) -> Result<Option<StoredMapping>> {
        Ok(self.is_active().then(|| serde_json::to_value(&*self.schema)).transpose()?.map(StoredMapping))
    }

    pub fn is_active(&self) -> bool {
        self.mode != Mode::None
    }

    pub fn physical_name<'a>(&'a self, column: &'a str) -> &'a str {
        self.schema.field(column).filter(|_| self.is_active()).map_or(column, physical_name)
    }

    /// The name that the column with this physical name has now, if the table still has it.
    pub fn logical_name<'a>(&'a self, physical: &'a str) -> Option<&'a str> {
        if !self.is_active() {
            return Some(physical);
        }
        self.schema.fields().find(|field| physical_name(field) == physical).map(|field| field.name().as_str())
    }

    /// The schema with which rows of `logical` are written to files. A column that the table lacks keeps its name.
    pub fn physical_schema(&self, logical: &Schema) -> SchemaRef {
        let fields = rename_all(logical.fields(), &self.schema, &|field, members| {
            let Some(member) = members.field(field.name()) else { return (field.clone(), None) };
            let mut physical = field.clone();
            if self.is_active() {
                let id = numeric_annotation(member, FIELD_ID)
                    .map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
                physical = physical.with_name(physical_name(member)).with_metadata(HashMap::from_iter(id));
            }
            (physical, Some(member))
        });
        Arc::new(Schema::new(fields))
    }

    /// A file's schema under the table's names. A field that the table has dropped gets an empty name, so that it is not
    /// taken for a later one of the same name.
    pub fn logical_schema(&self, physical: &SchemaRef) -> SchemaRef {
        if !self.is_active() {
            return Arc::clone(physical);
        }
        let fields = rename_all(physical.fields(), &self.schema, &|field, members| {
            let id = field.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| id.parse().ok());
            let member = members.fields().find(|member| match id {
                Some(_) if self.mode == Mode::Id => numeric_annotation(member, FIELD_ID) == id,
                _ => same_name(physical_name(member), field.name()),
            });
            let name =
                member.map(StructField::name).or_else(|| self.hidden.iter().find(|hidden| *hidden == field.name()));
            (field.clone().with_name(name.map_or("", String::as_str)), member)
        });
        Arc::new(Schema::new(fields))
    }
}

fn physical_name(field: &StructField) -> &str {
    annotation(field, PHYSICAL_NAME).unwrap_or(field.name())
}

fn rename_all(fields: &Fields, members: &StructType, renaming: Renaming) -> Fields {
    let rename = |field: &Arc<Field>| match renaming(field, members) {
        (renamed, Some(member)) => rename_within(&renamed, member.data_type(), renaming),
        (renamed, None) => renamed,
    };
    fields.iter().map(rename).collect()
}

fn rename_within(field: &Field, declared: &DeltaType, renaming: Renaming) -> Field {
    let data_type = match (field.data_type(), declared) {
        (DataType::Struct(fields), DeltaType::Struct(members)) => {
            DataType::Struct(rename_all(fields, members, renaming))
        }
        // The two parts of a variant have no physical names, and Spark requires them to be there.
        (DataType::Struct(parts), DeltaType::Variant(_)) => {
            DataType::Struct(parts.iter().map(|part| Field::clone(part).with_nullable(false)).collect())
        }
        (DataType::List(item), DeltaType::Array(array)) => {
            DataType::List(rename_within(item, array.element_type(), renaming).into())
        }
        (DataType::Map(entries, is_sorted), DeltaType::Map(map))
            if let DataType::Struct(pair) = entries.data_type() =>
        {
            let pair =
                pair.iter().zip([map.key_type(), map.value_type()]).map(|(side, of)| rename_within(side, of, renaming));
            DataType::Map(Field::clone(entries).with_data_type(DataType::Struct(pair.collect())).into(), *is_sorted)
        }
        (other, _) => other.clone(),
    };
    field.clone().with_data_type(data_type)
}

/// Gives the rows the names of `schema`, at every depth. The two schemas must have the same shape.
pub(super) fn relabel(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    fn relabeled(data: ArrayData, to: &DataType) -> Result<ArrayData> {
        let parts: Vec<&DataType> = match to {
            _ if data.data_type() == to => return Ok(data),
            DataType::Struct(fields) => fields.iter().map(|field| field.data_type()).collect(),
            DataType::List(item) | DataType::Map(item, _) => vec![item.data_type()],
            _ => Vec::new(),
        };
        let children = data
            .child_data()
            .iter()
            .zip(parts)
            .map(|(child, to)| relabeled(child.clone(), to))
            .collect::<Result<_>>()?;
        Ok(data.into_builder().data_type(to.clone()).child_data(children).build()?)
    }
    if rows.schema_ref() == schema {
        return Ok(rows.clone());
    }
    let columns = rows
        .columns()
        .iter()
        .zip(schema.fields())
        .map(|(column, field)| relabeled(column.to_data(), field.data_type()).map(make_array));
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_>>()?, &options)?)
}
