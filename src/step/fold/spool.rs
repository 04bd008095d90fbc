//! Holds the rows that `keep: latest` may emit, until the batch ends and shows which of them are still the latest. Rows
//! stay in columns, and move to the temporary disk once there are many.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, FixedSizeBinaryArray, RecordBatch, UInt64Array,
};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt64Type;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;

use crate::error::Result;
use crate::record::RowHint;
use crate::safeguard::scaled;
use crate::scratch::{self, Extent, Scratch};
use crate::state::Key;

const MEMORY_BYTES: usize = scaled(32 << 20, 2000) as usize;
/// A piece has this many columns after those of its rows: their numbers, and the fields of `SpooledRows`.
const OWN_COLUMNS: usize = 4;

pub struct Spool {
    /// For each row that has been given a number, whether it is still the latest of its key.
    pub(super) is_latest: Mutex<BooleanBufferBuilder>,
    /// The pieces, by the number of their first row.
    pieces: Mutex<BTreeMap<u64, Piece>>,
    memory: Mutex<usize>,
    scratch: Scratch,
}

pub(super) enum Piece {
    Memory(RecordBatch),
    Scratch(Extent),
}

pub(super) struct SpooledRows {
    pub rows: RecordBatch,
    pub keys: Vec<Key>,
    pub is_live: BooleanBuffer,
    pub before: Vec<RowHint>,
}

impl Default for Spool {
    fn default() -> Self {
        let (pieces, memory, scratch) = Default::default();
        Self { is_latest: BooleanBufferBuilder::new(0).into(), pieces, memory, scratch }
    }
}

impl Spool {
    /// Adds rows that have the numbers from `first` on.
    pub(super) fn add(&self, first: u64, spooled: SpooledRows, is_latest: BooleanBuffer) -> Result<()> {
        let (count, kept) = (is_latest.len(), is_latest.count_set_bits());
        if kept == 0 {
            return Ok(());
        }
        let own: [ArrayRef; OWN_COLUMNS] = [
            Arc::new(UInt64Array::from_iter_values(first..first + count as u64)),
            Arc::new(FixedSizeBinaryArray::try_from_iter(spooled.keys.iter().map(|key| key.to_bytes()))?),
            Arc::new(BooleanArray::new(spooled.is_live, None)),
            Arc::new(UInt64Array::from_iter_values(spooled.before.iter().map(|hint| hint.encode()))),
        ];
        let columns = spooled.rows.columns().iter().cloned().chain(own);
        let mut rows = RecordBatch::try_from_iter(columns.map(|column| ("", column)))?;
        // The rows are filtered again when they are taken, so a copy now has to save a good deal of room.
        if kept * 4 < count * 3 {
            rows = filter_record_batch(&rows, &BooleanArray::new(is_latest, None))?;
        }
        let piece = if self.takes_in_memory(rows.get_array_memory_size()) {
            Piece::Memory(rows)
        } else {
            let mut writer =
                StreamWriter::try_new(Vec::with_capacity(rows.get_array_memory_size()), rows.schema_ref())?;
            writer.write(&rows)?;
            Piece::Scratch(self.scratch.store(writer.get_ref())?)
        };
        self.pieces.lock().insert(first, piece);
        Ok(())
    }

    fn takes_in_memory(&self, bytes: usize) -> bool {
        let mut memory = self.memory.lock();
        *memory += bytes;
        *memory <= MEMORY_BYTES
    }

    /// Returns the pieces in the order of the input, and which numbers belong to the latest rows.
    pub(super) fn finish(self) -> (Vec<Piece>, BooleanBuffer) {
        (self.pieces.into_inner().into_values().collect(), self.is_latest.into_inner().finish())
    }
}

impl Piece {
    /// Reads those rows that are the latest of their keys. Their columns have no names.
    pub fn latest_rows(self, is_latest: &BooleanBuffer) -> Result<SpooledRows> {
        let rows = match self {
            Self::Memory(rows) => rows,
            Self::Scratch(extent) => {
                let decoded = StreamDecoder::new().decode(&mut Buffer::from(extent.read(0..extent.length)?))?;
                decoded.ok_or_else(|| scratch::failed("a file of rows is damaged"))?
            }
        };
        let width = rows.num_columns() - OWN_COLUMNS;
        let numbers = rows.column(width).as_primitive::<UInt64Type>().values();
        let kept = BooleanBuffer::collect_bool(numbers.len(), |row| is_latest.value(numbers[row] as usize));
        let rows = filter_record_batch(&rows, &BooleanArray::new(kept, None))?;
        let (keys, _) = rows.column(width + 1).as_fixed_size_binary().value_data().as_chunks();
        Ok(SpooledRows {
            keys: keys.iter().take(rows.num_rows()).map(|key| Key::from_bytes(*key)).collect(),
            is_live: rows.column(width + 2).as_boolean().values().clone(),
            before: rows
                .column(width + 3)
                .as_primitive::<UInt64Type>()
                .values()
                .iter()
                .map(|hint| RowHint::decode(*hint))
                .collect(),
            rows: rows.project(&Vec::from_iter(0..width))?,
        })
    }
}
