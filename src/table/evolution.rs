//! Adds a stream's columns to a table's schema, and widens their types. All else that the table has is kept, such as
//! its comments, constraints and physical names.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use deltalake::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake::kernel::{DataType as DeltaType, MetadataExt, MetadataValue, StructField, StructType, new_metadata};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::configuration::{Configuration, numeric_annotation};
use super::mapping::{FIELD_ID, PHYSICAL_NAME};
use super::protocol::Protocol;
use super::rules::is_filled;
use crate::error::{Error, Result};
use crate::schema::{Column, arrow_schema, has_leaf, same_name};

const MAX_FIELD_ID: &str = "delta.columnMapping.maxColumnId";
const TYPE_CHANGES: &str = "delta.typeChanges";

impl Configuration {
    pub fn of_new_table(
        columns: &[Column],
        partition_by: &[String],
        properties: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let metadata = new_metadata(&delta_schema(columns)?, partition_by, [("", ""); 0]).map_err(Error::fatal)?;
        let mut configuration = Self::new(Protocol::LOWEST, metadata)?;
        if columns.iter().any(|column| has_local_timestamp(&column.data_type)) {
            configuration.protocol.add("timestampNtz");
        }
        configuration.set_properties(properties).map(|()| configuration)
    }

    /// Adds the columns and struct fields that the table lacks. Those that it has take the given types.
    pub fn add_columns(&mut self, columns: &[Column]) -> Result<()> {
        if self.columns.starts_with(columns) {
            return Ok(());
        }
        let mut ids = FieldIds::of(self);
        ids.records_type_changes = self.widens_in_place(columns);
        let fields = ids.merge(&self.schema, &delta_schema(columns)?)?;
        ids.finish(self, fields)
    }

    /// Gives the table these columns in place of its own. A column that does not change stays as it is, and so does
    /// one that the table fills by itself.
    pub fn replace_columns(&mut self, columns: &[Column]) -> Result<()> {
        let mut ids = FieldIds::of(self);
        let mut fields = Vec::new();
        for (column, field) in columns.iter().zip(delta_schema(columns)?.into_fields()) {
            let kept = self.schema.fields().zip(self.columns.iter()).find(|(_, stored)| *stored == column);
            fields.push(kept.map_or_else(|| ids.assign(field), |(kept, _)| Ok(kept.clone()))?);
        }
        let is_omitted = |field: &StructField| !columns.iter().any(|column| same_name(&column.name, field.name()));
        fields.extend(self.schema.fields().filter(|field| is_filled(field) && is_omitted(field)).cloned());
        ids.finish(self, fields)
    }

    pub fn set_partition_by(&mut self, partition_by: &[String]) -> Result<()> {
        let mut metadata = serde_json::to_value(&self.metadata)?;
        metadata["partitionColumns"] = partition_by.into();
        self.metadata = serde_json::from_value(metadata)?;
        Ok(())
    }
}

fn delta_schema(columns: &[Column]) -> Result<StructType> {
    Ok(arrow_schema(columns).as_ref().try_into_kernel()?)
}

pub(super) fn has_local_timestamp(data_type: &DataType) -> bool {
    has_leaf(data_type, &|leaf| matches!(leaf, DataType::Timestamp(_, None)))
}

/// Gives each new field of a table with column mapping an id and a physical name.
struct FieldIds {
    table: String,
    /// The greatest id so far, or `None` if the table has no column mapping.
    greatest: Option<i64>,
    /// Whether the table keeps files of a field's earlier type, which its metadata then has to list.
    records_type_changes: bool,
}

impl FieldIds {
    fn of(configuration: &Configuration) -> Self {
        let in_use = configuration.schema.fields().filter_map(|field| numeric_annotation(field, FIELD_ID));
        let greatest = in_use.chain(configuration.property(MAX_FIELD_ID).and_then(|id| id.parse().ok())).max();
        let is_mapped = configuration.mapping().is_active();
        Self {
            table: configuration.metadata.id().to_owned(),
            greatest: is_mapped.then(|| greatest.unwrap_or(0)),
            records_type_changes: false,
        }
    }

    fn merge(&mut self, stored: &StructType, given: &StructType) -> Result<Vec<StructField>> {
        let mut fields: Vec<StructField> = stored.fields().cloned().collect();
        for field in given.fields() {
            match fields.iter_mut().find(|stored| same_name(stored.name(), field.name())) {
                Some(stored) => self.merge_field(stored, field.data_type())?,
                None => fields.push(self.assign(field.clone())?),
            }
        }
        Ok(fields)
    }

    fn merge_field(&mut self, stored: &mut StructField, given: &DeltaType) -> Result<()> {
        let changes = self.merge_type(&mut stored.data_type, given, &[])?;
        if changes.is_empty() {
            return Ok(());
        }
        let earlier = match stored.metadata.remove(TYPE_CHANGES) {
            Some(MetadataValue::Other(Value::Array(earlier))) => earlier,
            _ => Vec::new(),
        };
        if self.records_type_changes {
            stored.metadata.insert(TYPE_CHANGES.to_owned(), MetadataValue::Other([earlier, changes].concat().into()));
        }
        Ok(())
    }

    /// Returns the changes of type as `TYPE_CHANGES` lists them. `path` leads from the field through its arrays and maps.
    fn merge_type(&mut self, stored: &mut DeltaType, given: &DeltaType, path: &[&str]) -> Result<Vec<Value>> {
        let mut within =
            |part, stored: &mut DeltaType, given| self.merge_type(stored, given, &[path, &[part]].concat());
        match (stored, given) {
            (DeltaType::Struct(stored), DeltaType::Struct(given)) => {
                **stored = StructType::try_new(self.merge(stored, given)?).map_err(Error::fatal)?;
                Ok(Vec::new())
            }
            (DeltaType::Array(stored), DeltaType::Array(given)) => {
                within("element", &mut stored.element_type, &given.element_type)
            }
            (DeltaType::Map(stored), DeltaType::Map(given)) => Ok([
                within("key", &mut stored.key_type, &given.key_type)?,
                within("value", &mut stored.value_type, &given.value_type)?,
            ]
            .concat()),
            (stored, given) if stored == given => Ok(Vec::new()),
            (stored, given) => {
                let mut change = json!({"fromType": stored, "toType": given});
                if !path.is_empty() {
                    change["fieldPath"] = path.join(".").into();
                }
                *stored = given.clone();
                self.assign_within(stored).map(|()| vec![change])
            }
        }
    }

    /// The physical name follows from the table, the id and the name, because a batch chooses it when it writes its
    /// files, and has to choose the same when it is published.
    fn assign(&mut self, mut field: StructField) -> Result<StructField> {
        let Some(id) = self.greatest.map(|greatest| greatest + 1) else { return Ok(field) };
        self.greatest = Some(id);
        let name = uuid::Uuid::from_u128(xxh3_128(format!("{}/{id}/{}", self.table, field.name()).as_bytes()));
        field.metadata.insert(FIELD_ID.to_owned(), MetadataValue::Number(id));
        field.metadata.insert(PHYSICAL_NAME.to_owned(), MetadataValue::String(format!("col-{name}")));
        self.assign_within(&mut field.data_type).map(|()| field)
    }

    fn assign_within(&mut self, data_type: &mut DeltaType) -> Result<()> {
        match data_type {
            DeltaType::Struct(members) => {
                let fields = members.fields().map(|field| self.assign(field.clone())).collect::<Result<Vec<_>>>()?;
                **members = StructType::try_new(fields).map_err(Error::fatal)?;
            }
            DeltaType::Array(array) => self.assign_within(&mut array.element_type)?,
            DeltaType::Map(map) => {
                self.assign_within(&mut map.key_type).and(self.assign_within(&mut map.value_type))?
            }
            DeltaType::Primitive(_) | DeltaType::Variant(_) => {}
        }
        Ok(())
    }

    fn finish(self, configuration: &mut Configuration, fields: Vec<StructField>) -> Result<()> {
        if let Some(greatest) = self.greatest {
            let metadata = configuration.metadata.clone().add_config_key(MAX_FIELD_ID.to_owned(), greatest.to_string());
            configuration.metadata = metadata.map_err(Error::fatal)?;
        }
        configuration.set_fields(fields)
    }
}
