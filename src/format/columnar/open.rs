//! Opens Parquet and ORC files so that no timestamp overflows. Both libraries default to nanoseconds, which cannot hold
//! a date such as 9999-12-31.

use std::error::Error;
use std::fs::File;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchIterator, RecordBatchReader, StringArray, StructArray, make_array,
};
use arrow::datatypes::{DataType, Decimal128Type, FieldRef, Fields, Schema, TimeUnit, TimestampMicrosecondType};
use arrow::error::ArrowError;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{LogicalType, Type};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::LegacyCalendar;
use crate::format::CHUNK_BYTES;

const MAX_ROWS_PER_CHUNK: usize = 8192;
/// A timestamp as a decimal number of seconds, exact to the nanosecond.
const EXACT_TIME: DataType = DataType::Decimal128(38, 9);
const MICROS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

type Opened = Result<Box<dyn RecordBatchReader>, Box<dyn Error>>;

/// Returns metadata that makes the Parquet reader decode INT96 timestamps as microseconds.
pub fn parquet_metadata(footer: Arc<ParquetMetaData>) -> parquet::errors::Result<ArrowReaderMetadata> {
    let plain =
        ArrowReaderMetadata::try_new(Arc::clone(&footer), ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
    let mut is_int96 = plain.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Type::INT96);
    let fields =
        retyped(plain.schema().fields(), &mut |leaf| if is_int96.next() == Some(true) { MICROS } else { leaf.clone() });
    ArrowReaderMetadata::try_new(footer, ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields))))
}

/// A UUID is read as text, except in the columns for which `takes_bytes` says otherwise.
pub fn parquet(file: File, takes_bytes: impl Fn(&str) -> bool) -> Opened {
    let metadata = parquet_metadata(ParquetMetaDataReader::new().parse_and_finish(&file)?.into())?;
    let calendar = LegacyCalendar::of(metadata.metadata().file_metadata());

    let row_bytes =
        metadata.metadata().row_groups().iter().map(|group| group.total_byte_size() / group.num_rows().max(1));
    let rows = (4 * CHUNK_BYTES / row_bytes.max().unwrap_or(1).max(1) as usize).clamp(1, MAX_ROWS_PER_CHUNK);
    let mut is_text = metadata
        .parquet_schema()
        .columns()
        .iter()
        .map(|leaf| leaf.logical_type_ref() == Some(&LogicalType::Uuid) && !takes_bytes(&leaf.path().parts()[0]));
    let given = retyped(metadata.schema().fields(), &mut |leaf| {
        if is_text.next() == Some(true) { DataType::Utf8 } else { leaf.clone() }
    });
    let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata).with_batch_size(rows).build()?;
    let rebased = move |rows| match &calendar {
        Some(calendar) => calendar.rebase(&rows?),
        None => rows,
    };
    Ok(converted(batches.map(rebased), given))
}

/// Reads timestamps as `EXACT_TIME` and truncates them afterwards, because orc-rust, if asked for microseconds, refuses
/// a timestamp that has more digits.
pub fn orc(file: File) -> Opened {
    let builder = orc_rust::ArrowReaderBuilder::try_new(file)?.with_batch_size(MAX_ROWS_PER_CHUNK / 2);
    let with_times = |time: DataType| {
        retyped(builder.schema().fields(), &mut |leaf| {
            if let DataType::Timestamp(..) = leaf { time.clone() } else { leaf.clone() }
        })
    };
    let read = with_times(EXACT_TIME);
    let given = with_times(MICROS);
    Ok(converted(builder.with_schema(Arc::new(Schema::new(read))).build(), given))
}

fn converted(
    batches: impl Iterator<Item = Result<RecordBatch, ArrowError>> + 'static,
    fields: Fields,
) -> Box<dyn RecordBatchReader> {
    let schema = Arc::new(Schema::new(fields.clone()));
    let row = DataType::Struct(fields);
    let each = move |rows: Result<RecordBatch, ArrowError>| {
        Ok(convert(Arc::new(StructArray::from(rows?)), &row)?.as_struct().into())
    };
    Box::new(RecordBatchIterator::new(batches.map(each), schema))
}

/// Returns `fields` with each leaf type replaced by the result of `leaf`, which is called in schema order.
fn retyped(fields: &Fields, leaf: &mut dyn FnMut(&DataType) -> DataType) -> Fields {
    fields.iter().map(|field| retyped_field(field, leaf)).collect()
}

fn retyped_field(field: &FieldRef, leaf: &mut dyn FnMut(&DataType) -> DataType) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(retyped(fields, leaf)),
        DataType::List(item) => DataType::List(retyped_field(item, leaf)),
        DataType::Map(entries, is_sorted) => DataType::Map(retyped_field(entries, leaf), *is_sorted),
        other => leaf(other),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// Turns UUIDs into text and `EXACT_TIME` into microseconds, at any depth.
fn convert(values: ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let children = match to {
        _ if values.data_type() == to => return Ok(values),
        DataType::Struct(fields) => fields.to_vec(),
        DataType::List(child) | DataType::Map(child, _) => vec![Arc::clone(child)],
        DataType::Utf8 => {
            let text = |bytes: Option<&[u8]>| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string());
            return Ok(Arc::new(values.as_fixed_size_binary().iter().map(text).collect::<StringArray>()));
        }
        _ => {
            let micros = |nanos: i128| {
                i64::try_from(nanos.div_euclid(1000)).map_err(|error| ArrowError::ExternalError(error.into()))
            };
            return Ok(Arc::new(
                values.as_primitive::<Decimal128Type>().try_unary::<_, TimestampMicrosecondType, _>(micros)?,
            ));
        }
    };
    let data = values.to_data();
    let cut = data
        .child_data()
        .iter()
        .zip(children)
        .map(|(child, field)| Ok(convert(make_array(child.clone()), field.data_type())?.to_data()));
    let children = cut.collect::<Result<_, ArrowError>>()?;
    Ok(make_array(data.into_builder().data_type(to.clone()).child_data(children).build()?))
}

/// Whether a field holds an interval at any depth. Such a field is refused, because the Parquet reader drops an
/// interval's months.
pub fn holds_interval(field: &FieldRef) -> bool {
    let mut found = false;
    retyped_field(field, &mut |leaf| {
        found |= matches!(leaf, DataType::Interval(_));
        leaf.clone()
    });
    found
}
