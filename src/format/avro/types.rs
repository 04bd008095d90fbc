//! Turns the Arrow types that only Avro gives into those that a table can hold, as Spark does.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray, StructArray, UInt32Array, UnionArray,
    make_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, is_not_null, take};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, UnionFields};
use arrow::error::ArrowError;

use crate::format::write::texts;

type Result<T> = std::result::Result<T, ArrowError>;

pub fn storable_rows(rows: &RecordBatch) -> Result<RecordBatch> {
    let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(|(field, values)| storable(field, values));
    let (fields, columns): (Vec<_>, Vec<_>) = columns.collect::<Result<_>>()?;
    RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields)),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows.num_rows())),
    )
}

fn storable(field: &Field, values: &ArrayRef) -> Result<(FieldRef, ArrayRef)> {
    let is_uuid = field.metadata().get("logicalType").is_some_and(|name| name == "uuid");
    let values = match values.data_type() {
        DataType::FixedSizeBinary(16) if is_uuid => {
            let text = |bytes: Option<&[u8]>| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string());
            Arc::new(values.as_fixed_size_binary().iter().map(text).collect::<StringArray>())
        }
        DataType::FixedSizeBinary(_) => cast(values, &DataType::Binary)?,
        DataType::Dictionary(..) => cast(values, &DataType::Utf8)?,
        DataType::Interval(_) => Arc::new(texts(values).map_err(|error| ArrowError::CastError(error.message))?),
        DataType::Union(branches, _) => of_union(values.as_union(), branches)?,
        DataType::Struct(fields) => with_storable_children(values, fields, |fields| DataType::Struct(fields.into()))?,
        DataType::List(item) => {
            with_storable_children(values, std::slice::from_ref(item), |mut item| DataType::List(item.remove(0)))?
        }
        DataType::Map(entries, _) => with_storable_children(values, std::slice::from_ref(entries), |mut entries| {
            DataType::Map(entries.remove(0), false)
        })?,
        _ => Arc::clone(values),
    };
    let is_nullable = field.is_nullable() || matches!(field.data_type(), DataType::Union(..) | DataType::Null);
    Ok((Arc::new(Field::new(field.name(), values.data_type().clone(), is_nullable)), values))
}

fn with_storable_children(
    values: &ArrayRef,
    fields: &[FieldRef],
    data_type: fn(Vec<FieldRef>) -> DataType,
) -> Result<ArrayRef> {
    let data = values.to_data();
    let children =
        fields.iter().zip(data.child_data()).map(|(field, child)| storable(field, &make_array(child.clone())));
    let (fields, children): (Vec<_>, Vec<_>) = children.collect::<Result<_>>()?;
    let children = children.iter().map(|child| child.to_data()).collect();
    Ok(make_array(data.into_builder().data_type(data_type(fields)).child_data(children).build()?))
}

/// A union of `int` and `long` is a long, and one of `float` and `double` a double. Any other is a struct with the fields
/// `member0`, `member1` and so on, of which one has a value.
fn of_union(union: &UnionArray, branches: &UnionFields) -> Result<ArrayRef> {
    let mut members = Vec::new();
    for (id, field) in branches.iter().filter(|(_, field)| *field.data_type() != DataType::Null) {
        let place = |row| (union.type_id(row) == id).then(|| union.value_offset(row) as u32);
        let (_, values) = storable(field, union.child(id))?;
        members.push(take(&values, &(0..union.len()).map(place).collect::<UInt32Array>(), None)?);
    }
    let are_all =
        |types: [DataType; 2]| members.len() == 2 && members.iter().all(|member| types.contains(member.data_type()));
    let common = [[DataType::Int32, DataType::Int64], [DataType::Float32, DataType::Float64]]
        .into_iter()
        .find(|types| are_all(types.clone()));
    match (common, &members[..]) {
        (_, []) => Ok(arrow::array::new_null_array(&DataType::Null, union.len())),
        (_, [only]) => Ok(Arc::clone(only)),
        (Some([_, wider]), [first, second]) => zip(&is_not_null(first)?, &cast(first, &wider)?, &cast(second, &wider)?),
        _ => {
            let field =
                |(at, member): (usize, &ArrayRef)| Field::new(format!("member{at}"), member.data_type().clone(), true);
            let fields: Fields = members.iter().enumerate().map(field).collect();
            let has_value: NullBuffer =
                (0..union.len()).map(|row| members.iter().any(|member| member.is_valid(row))).collect();
            Ok(Arc::new(StructArray::try_new(fields, members, Some(has_value))?))
        }
    }
}
