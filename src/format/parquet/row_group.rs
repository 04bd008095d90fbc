//! A row group that is encoded, and not yet in a file.

use std::io::Write;
use std::ops::Range;

use bytes::Bytes;
use parquet::arrow::arrow_writer::ArrowColumnChunk;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::writer::SerializedFileWriter;

use crate::error::Result;

pub struct RowGroup {
    pub rows: u64,
    pub(super) chunks: Vec<ColumnChunk>,
}

pub(super) enum ColumnChunk {
    /// The offsets in the metadata are positions in the bytes.
    Bytes(Bytes, ColumnCloseResult),
    Library(ArrowColumnChunk),
}

impl RowGroup {
    /// Where a row group lies in its file.
    pub fn byte_range(group: &RowGroupMetaData) -> Range<u64> {
        let chunks =
            group.columns().iter().map(ColumnChunkMetaData::byte_range).map(|(start, length)| start..start + length);
        chunks.reduce(|all, chunk| all.start.min(chunk.start)..all.end.max(chunk.end)).unwrap_or_default()
    }

    /// Takes a row group from another file. `bytes` are those of its `byte_range`.
    pub fn stored(bytes: Bytes, footer: &ParquetMetaData, number: usize) -> Result<Self> {
        let group = footer.row_group(number);
        let (start, rows) = (Self::byte_range(group).start as i64, group.num_rows() as u64);
        let chunk = |(leaf, chunk): (usize, &ColumnChunkMetaData)| {
            let moved = chunk.clone().into_builder().set_data_page_offset(chunk.data_page_offset() - start);
            let metadata = moved
                .set_dictionary_page_offset(chunk.dictionary_page_offset().map(|offset| offset - start))
                .build()?;
            let bounds = footer.column_index().map(|index| index[number][leaf].clone());
            let column_index = bounds.filter(|bounds| !matches!(bounds, ColumnIndexMetaData::NONE));
            let mut offset_index = footer.offset_index().map(|index| index[number][leaf].clone());
            offset_index.iter_mut().flat_map(|index| &mut index.page_locations).for_each(|page| page.offset -= start);
            Ok(ColumnChunk::Bytes(
                bytes.clone(),
                ColumnCloseResult { column_index, offset_index, ..closed(metadata, rows) },
            ))
        };
        Ok(Self { rows, chunks: group.columns().iter().enumerate().map(chunk).collect::<Result<_>>()? })
    }

    pub(super) fn append_to(self, file: &mut SerializedFileWriter<impl Write + Send>) -> Result<()> {
        let mut group = file.next_row_group()?;
        for chunk in self.chunks {
            match chunk {
                ColumnChunk::Bytes(bytes, closed) => group.append_column(&bytes, closed)?,
                ColumnChunk::Library(chunk) => chunk.append_to_row_group(&mut group)?,
            }
        }
        Ok(group.close().map(drop)?)
    }
}

pub(super) fn closed(metadata: ColumnChunkMetaData, rows: u64) -> ColumnCloseResult {
    let bytes_written = metadata.compressed_size() as u64;
    ColumnCloseResult {
        bytes_written,
        rows_written: rows,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    }
}
