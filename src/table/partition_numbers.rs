//! Numbers the partitions that a writer meets, in the order in which their first rows arrive.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use arrow::row::{Row, RowConverter, SortField};

use crate::dictionary::TextDictionary;
use crate::error::Result;
use crate::text_slice::TextSlice;

pub enum PartitionNumbers {
    /// The table is partitioned by one column of text, which is the common case.
    ByText(TextDictionary),
    ByRow(RowConverter, hashbrown::HashMap<Vec<u8>, u32>),
}

impl PartitionNumbers {
    pub fn new(types: &[&DataType]) -> Result<Self> {
        if types == [&DataType::Utf8] {
            return Ok(Self::ByText(TextDictionary::default()));
        }
        let fields = types.iter().map(|&data_type| SortField::new(data_type.clone()));
        Ok(Self::ByRow(RowConverter::new(fields.collect())?, hashbrown::HashMap::new()))
    }

    /// Returns the number of each row's partition.
    pub fn of_rows(&mut self, columns: &[ArrayRef]) -> Result<Vec<u32>> {
        Ok(match self {
            Self::ByText(dictionary) => {
                let texts = columns[0].as_string::<i32>();
                let text = TextSlice::of_rows(texts);
                // Null and empty text belong to the same partition, since Delta reads both as null.
                let key = |row: u32| if texts.is_null(row as usize) { TextSlice::default() } else { text(row) };
                let mut numbers = Vec::new();
                dictionary.push_indices((0..texts.len() as u32).map(key), &mut numbers);
                numbers
            }
            Self::ByRow(converter, numbers) => {
                let number = |key: Row| {
                    let next = numbers.len() as u32;
                    *numbers.entry_ref(key.data()).or_insert(next)
                };
                converter.convert_columns(columns)?.iter().map(number).collect()
            }
        })
    }
}
