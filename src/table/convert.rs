//! Describes the Parquet files that Spark wrote into a folder, so that they can be added to a table there.

use futures::{StreamExt, TryStreamExt};
use percent_encoding::percent_decode_str;

use super::partition::NULL_FOLDER;
use super::{Layout, partition, stored};
use crate::error::{Error, Result, printable};
use crate::record::DataFile;
use crate::schema::{Column, merged, same_name, storable, type_name};
use crate::storage::Folder;

const FILES_AT_ONCE: usize = 16;

pub async fn describe_spark_files(folder: &Folder, paths: Vec<String>, layout: &Layout) -> Result<Vec<DataFile>> {
    futures::stream::iter(paths).map(|path| describe(folder, path, layout)).buffered(FILES_AT_ONCE).try_collect().await
}

async fn describe(folder: &Folder, path: String, layout: &Layout) -> Result<DataFile> {
    let refusal =
        |cause: String| Error::conflict(format!("Spark's file {}/{} {cause}", folder.location, printable(&path)));
    if !path.ends_with(".parquet") {
        return Err(refusal("is not Parquet, so it cannot be part of a table; use another folder".to_owned()));
    }
    let size = folder.head(&path).await?.ok_or_else(|| refusal("is gone".to_owned()))?.size;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders: Vec<_> = path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('=')).collect();
    let names: Vec<String> = folders.iter().rev().map(|(name, _)| decoded(name)).collect();
    if names.len() != layout.partition_by.len() || !names.iter().zip(&layout.partition_by).all(|(a, b)| same_name(a, b))
    {
        return Err(refusal(format!("is partitioned by [{}]; set `partition_by` to that", names.join(", "))));
    }
    let mut values = std::collections::BTreeMap::new();
    for (name, (_, value)) in layout.partition_by.iter().zip(folders.iter().rev()) {
        let value = (*value != NULL_FOLDER).then(|| decoded(value));
        for column in layout.columns.iter().filter(|column| column.name == *name) {
            let typed = partition::column(value.as_deref(), &column.data_type, 1);
            typed.map_err(|_| {
                refusal(format!("is in a folder whose `{name}` is no {}", type_name(&column.data_type)))
            })?;
        }
        values.insert(name.clone(), value);
    }
    let footer = stored::open_path(folder, &path, size).await?;
    for field in footer.schema().fields() {
        let theirs =
            Column::new(field.name(), storable(field.data_type()).unwrap_or_else(|| field.data_type().clone()));
        let ours = layout.columns.iter().find(|ours| ours.name == theirs.name).map(|ours| &ours.data_type);
        // Spark's default timestamp type, INT96, does not say whether it has a zone, so either kind of timestamp fits.
        let fits = |ours: &arrow::datatypes::DataType| {
            merged(ours, &theirs.data_type).as_ref() == Some(ours)
                || (is_timestamp(ours) && is_timestamp(&theirs.data_type))
        };
        if !ours.is_some_and(fits) {
            let name = &theirs.name;
            let kind = type_name(&theirs.data_type);
            return Err(refusal(format!("has the column `{name}`, a {kind}; make the stream give it too")));
        }
    }
    let rows = footer.metadata().file_metadata().num_rows() as u64;
    Ok(DataFile { size, rows, partition: values, stats: format!(r#"{{"numRecords":{rows}}}"#), path })
}

fn is_timestamp(data_type: &arrow::datatypes::DataType) -> bool {
    matches!(data_type, arrow::datatypes::DataType::Timestamp(..))
}
