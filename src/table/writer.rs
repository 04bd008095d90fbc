//! Sorts one thread's rows into partitions and files, in bounded memory however many partitions there are. A partition
//! with many rows has an open file. The rows of the other partitions are buffered together until there are enough.

use std::collections::VecDeque;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, interleave_record_batch, take_record_batch};
use arrow::datatypes::SchemaRef;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::conform::conform_in_order;
use super::file::{Encoding, OpenFile};
use super::mapping::relabel;
use super::partition_numbers::PartitionNumbers;
use super::{Author, Layout, partition};
use crate::error::Result;
use crate::record::DataFile;
use crate::storage::Folder;

const ROWS_PER_WRITE: usize = 1024;
const BYTES_PER_WRITE: usize = 1 << 20;
const ROWS_TO_OPEN_A_FILE: usize = 512;
const MAX_OPEN_FILES: usize = 12;
const MAX_CLOSING_FILES: usize = 16;
const MAX_ENCODING_BYTES: usize = 24 << 20;
const MAX_BUFFERED_BYTES: usize = 64 << 20;
const FILE_BYTES: u64 = 256 << 20;

pub struct TableWriter {
    schema: SchemaRef,
    /// The schema of the files, and the name under which the log or a folder has each column.
    physical: SchemaRef,
    indexes_everything: bool,
    partition_columns: Vec<usize>,
    data_columns: Vec<usize>,
    encoding: Encoding,
    author: Author,
    /// Small batches are collected here until together they are large enough to write.
    waiting: Vec<RecordBatch>,
    waiting_rows: usize,
    waiting_bytes: usize,
    numbers: PartitionNumbers,
    partitions: Vec<Partition>,
    open: Vec<(usize, OpenFile)>,
    buffered: Vec<RecordBatch>,
    buffered_bytes: usize,
    written: Written,
}

#[derive(Default)]
struct Partition {
    values: Vec<(String, Option<String>)>,
    /// The positions of the partition's rows in the batch that is being routed.
    rows: Vec<u32>,
    /// The partition's buffered rows, each as the position of a batch in the writer's buffer and a row in that batch.
    buffered: Vec<(usize, usize)>,
}

/// Files that were written, but that no commit names yet. Dropping this deletes them, unless `keep` was called.
pub struct Written {
    folder: Folder,
    files: Vec<DataFile>,
    closing: VecDeque<JoinHandle<Result<()>>>,
}

impl TableWriter {
    pub fn new(folder: &Folder, layout: &Layout, encoding: Encoding, author: Author) -> Result<Self> {
        let schema = layout.schema();
        let partition_columns = layout.partition_columns()?;
        let key_types = Vec::from_iter(partition_columns.iter().map(|&at| schema.field(at).data_type()));
        Ok(Self {
            numbers: PartitionNumbers::new(&key_types)?,
            physical: layout.physical.clone(),
            indexes_everything: layout.indexes_everything,
            data_columns: layout.data_columns()?,
            partition_columns,
            schema,
            encoding,
            author,
            waiting: Vec::new(),
            waiting_rows: 0,
            waiting_bytes: 0,
            partitions: Vec::new(),
            open: Vec::new(),
            buffered: Vec::new(),
            buffered_bytes: 0,
            written: Written { folder: folder.clone(), files: Vec::new(), closing: VecDeque::new() },
        })
    }

    /// The columns of `rows` must be in the order of the layout.
    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        if rows.num_rows() > 0 {
            self.waiting.push(conform_in_order(rows, &self.schema)?);
            self.waiting_rows += rows.num_rows();
            self.waiting_bytes += rows.get_array_memory_size();
        }
        if self.waiting_rows >= ROWS_PER_WRITE || self.waiting_bytes >= BYTES_PER_WRITE { self.route() } else { Ok(()) }
    }

    pub fn held(&self) -> usize {
        self.buffered_bytes + self.open.iter().map(|(_, file)| file.held()).sum::<usize>()
    }

    /// Writes all remaining rows, and returns once every file is durable.
    pub fn finish(mut self) -> Result<Written> {
        self.route()?;
        self.write_buffered()?;
        while let Some((_, file)) = self.open.pop() {
            self.written.close(file)?;
        }
        self.written.wait_for_all_but(0)?;
        Ok(self.written)
    }

    fn route(&mut self) -> Result<()> {
        (self.waiting_rows, self.waiting_bytes) = (0, 0);
        let rows = match std::mem::take(&mut self.waiting).as_slice() {
            [] => return Ok(()),
            [only] => only.clone(),
            several => concat_batches(&self.schema, several)?,
        };
        let data = relabel(&rows, &self.physical)?.project(&self.data_columns)?;
        let mut to_buffer = Vec::new();
        for partition in self.sort_into_partitions(&rows)? {
            let own = std::mem::take(&mut self.partitions[partition].rows);
            let is_busy = own.len() + self.partitions[partition].buffered.len() >= ROWS_TO_OPEN_A_FILE;
            let mut slot = self.open.iter().position(|(owner, _)| *owner == partition);
            if slot.is_none() && is_busy && self.open.len() < MAX_OPEN_FILES {
                let file = self.start_file(partition, data.schema())?;
                slot = Some(self.open.len());
                self.open.push((partition, file));
            }
            match slot {
                Some(slot) => self.open[slot].1.write(&data, &own)?,
                None => {
                    let places = (to_buffer.len()..to_buffer.len() + own.len()).map(|row| (self.buffered.len(), row));
                    self.partitions[partition].buffered.extend(places);
                    to_buffer.extend(own);
                }
            }
        }
        if !to_buffer.is_empty() {
            let buffered = take_record_batch(&data, &UInt32Array::from(to_buffer))?;
            self.buffered_bytes += buffered.get_array_memory_size() + buffered.num_rows() * size_of::<(usize, usize)>();
            self.buffered.push(buffered);
        }
        self.keep_within_limits()
    }

    /// Assigns each row to its partition, and returns the partitions that received rows.
    fn sort_into_partitions(&mut self, rows: &RecordBatch) -> Result<Vec<usize>> {
        if self.partition_columns.is_empty() {
            self.partitions.resize_with(1, Partition::default);
            self.partitions[0].rows = (0..rows.num_rows() as u32).collect();
            return Ok(vec![0]);
        }
        let columns: Vec<ArrayRef> = self.partition_columns.iter().map(|&at| rows.column(at).clone()).collect();
        let mut present = Vec::new();
        for (row, partition) in self.numbers.of_rows(&columns)?.into_iter().enumerate() {
            let partition = partition as usize;
            if partition == self.partitions.len() {
                let value =
                    |&at: &usize| Ok((self.physical.field(at).name().clone(), partition::value(rows.column(at), row)?));
                let values = self.partition_columns.iter().map(value).collect::<Result<_>>()?;
                self.partitions.push(Partition { values, ..Partition::default() });
            }
            if self.partitions[partition].rows.is_empty() {
                present.push(partition);
            }
            self.partitions[partition].rows.push(row as u32);
        }
        Ok(present)
    }

    /// Opens a file for the partition, and moves its buffered rows into that file.
    fn start_file(&mut self, partition: usize, schema: SchemaRef) -> Result<OpenFile> {
        let Partition { values, buffered, .. } = &mut self.partitions[partition];

        let mut file =
            OpenFile::new(&self.written.folder, values, self.author, schema, self.encoding, self.indexes_everything)?;
        for places in std::mem::take(buffered).chunks(8192) {
            // Interleaving takes time in proportion to the number of batches given, so only those with
            // rows here are passed.
            let mut batches = Vec::new();
            let mut last = usize::MAX;
            let renumber = |&(batch, row): &(usize, usize)| {
                if std::mem::replace(&mut last, batch) != batch {
                    batches.push(&self.buffered[batch]);
                }
                (batches.len() - 1, row)
            };
            let places: Vec<_> = places.iter().map(renumber).collect();
            file.write(&interleave_record_batch(&batches, &places)?, &Vec::from_iter(0..places.len() as u32))?;
        }
        Ok(file)
    }

    fn write_buffered(&mut self) -> Result<()> {
        for partition in 0..self.partitions.len() {
            if !self.partitions[partition].buffered.is_empty() {
                let file = self.start_file(partition, self.buffered[0].schema())?;
                self.written.close(file)?;
            }
        }
        (self.buffered, self.buffered_bytes) = (Vec::new(), 0);
        Ok(())
    }

    fn keep_within_limits(&mut self) -> Result<()> {
        if self.buffered_bytes > MAX_BUFFERED_BYTES {
            self.write_buffered()?;
        }
        if self.held() - self.buffered_bytes > MAX_ENCODING_BYTES
            && let Some((_, largest)) = self.open.iter_mut().max_by_key(|(_, file)| file.held())
        {
            largest.end_row_group()?;
        }
        while let Some(full) = self.open.iter().position(|(_, file)| file.length() >= FILE_BYTES) {
            self.written.close(self.open.swap_remove(full).1)?;
        }
        Ok(())
    }
}

impl Written {
    fn close(&mut self, file: OpenFile) -> Result<()> {
        let (entry, closing) = file.close()?;
        self.files.push(entry);
        self.closing.push_back(closing);
        self.wait_for_all_but(MAX_CLOSING_FILES)
    }

    fn wait_for_all_but(&mut self, count: usize) -> Result<()> {
        while self.closing.len() > count
            && let Some(closing) = self.closing.pop_front()
        {
            Handle::current().block_on(closing)??;
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn keep(mut self) -> Vec<DataFile> {
        std::mem::take(&mut self.files)
    }
}

impl Drop for Written {
    fn drop(&mut self) {
        if self.files.is_empty() {
            return;
        }
        let discard = async {
            futures::future::join_all(self.closing.drain(..)).await;
            for file in &self.files {
                // Giving up is safe, because no reader sees a file that is left behind, and upkeep removes it later.
                if self.folder.delete(&file.path).await.is_err() {
                    break;
                }
            }
        };
        tokio::task::block_in_place(|| Handle::current().block_on(discard));
    }
}
