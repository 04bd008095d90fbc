//! Collects a sheet's cells, and writes them as lines of equal width.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use calamine::Data;
use tempfile::SpooledTempFile;

use super::{MAX_BYTES, ROW_END, cell, too_large};
use crate::format::ReadError;
use crate::format::archive::{no_room, temporary_file};

/// A row that has cells. Its text runs from the first of them to the last.
struct Row {
    number: u32,
    first_column: u32,
    last_column: u32,
    bytes: u64,
}

pub struct Grid {
    rows: Vec<Row>,
    text: BufWriter<SpooledTempFile>,
    bytes: u64,
    field: String,
}

impl Grid {
    pub fn new() -> Self {
        Self { rows: Vec::new(), text: BufWriter::new(temporary_file()), bytes: 0, field: String::new() }
    }

    pub fn add(&mut self, (number, column): (u32, u32), value: &Data) -> Result<(), ReadError> {
        self.field.clear();
        match self.rows.last() {
            Some(row) if (row.number, row.last_column) >= (number, column) => {
                return Err(ReadError::Unreadable(format!(
                    "row {} has its cells out of order; save the workbook again",
                    u64::from(number) + 1
                )));
            }
            Some(row) if row.number == number => self.field.extend((row.last_column..column).map(|_| ',')),
            _ => self.rows.push(Row { number, first_column: column, last_column: column, bytes: 0 }),
        }
        cell::write(value, &mut self.field);
        let row = self.rows.last_mut().expect("the cell's row has been added");
        row.last_column = column;
        row.bytes += self.field.len() as u64;
        self.bytes += self.field.len() as u64;
        if self.bytes > MAX_BYTES {
            return Err(too_large());
        }
        self.text.write_all(self.field.as_bytes()).map_err(no_room)
    }

    /// The columns to the left of the table are left out, and a title there moves into its first. Empty rows are kept, so
    /// that lines have their rows' numbers.
    pub fn into_text(self) -> Result<impl Read, ReadError> {
        let titles = self.rows.iter().position(|row| row.first_column < row.last_column).unwrap_or(0);
        let left = self.rows[titles..].iter().map(|row| row.first_column).min().unwrap_or(0);
        let right = self.rows.iter().map(|row| row.last_column).max().unwrap_or(0);
        let lines = self.rows.last().map_or(0, |row| u64::from(row.number));
        if self.rows.len() as u64 * u64::from(right - left) + lines > MAX_BYTES {
            return Err(too_large());
        }
        let pad = || {
            let mut cells = BufReader::new(rewound(self.text)?);
            let mut text = BufWriter::new(temporary_file());
            let mut next_row = 0;
            for row in &self.rows {
                (next_row..row.number).try_for_each(|_| text.write_all(ROW_END.as_bytes()))?;
                (left..row.first_column).try_for_each(|_| text.write_all(b","))?;
                io::copy(&mut cells.by_ref().take(row.bytes), &mut text)?;
                (row.last_column.max(left)..right).try_for_each(|_| text.write_all(b","))?;
                text.write_all(ROW_END.as_bytes())?;
                next_row = row.number + 1;
            }
            rewound(text)
        };
        pad().map_err(no_room)
    }
}

fn rewound(text: BufWriter<SpooledTempFile>) -> io::Result<SpooledTempFile> {
    let mut file = text.into_inner().map_err(io::IntoInnerError::into_error)?;
    file.rewind().map(|()| file)
}
