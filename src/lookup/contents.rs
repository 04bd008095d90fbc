//! The rows of an index, in a form from which those of one file can be taken out again.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::compute::interleave;
use deltalake::kernel::DeletionVectorDescriptor;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use roaring::RoaringTreemap;

use crate::error::{Error, Result};
use crate::resources::{Reservation, Resources};
use crate::schema::Column;
use crate::state::Key;
use crate::table::StoredFile;

/// The first batch of values is one row of nulls.
const NULLS: Place = Place { batch: 0, row: 0 };

pub struct Contents {
    /// The version of the table whose rows these are.
    pub version: Option<u64>,
    by_key: HashMap<Key, Rows>,
    /// The values of the rows, batch by batch and then column by column.
    batches: Vec<Vec<ArrayRef>>,
    free_batches: Vec<u32>,
    files: HashMap<String, IndexedFile>,
    part_bytes: usize,
    reservation: Reservation,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Place {
    batch: u32,
    row: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Match {
    None,
    One(Place),
    Several,
}

/// The rows of one key. Their places are combined by exclusive or, which leaves the right place whenever one row is
/// left, however many there have been.
#[derive(Default)]
struct Rows {
    count: u32,
    places: Place,
}

impl Rows {
    fn toggle(&mut self, batch: u32, row: u32) {
        self.places = Place { batch: self.places.batch ^ batch, row: self.places.row ^ row };
    }
}

#[derive(Default)]
struct IndexedFile {
    vector: Option<DeletionVectorDescriptor>,
    deleted: RoaringTreemap,
    parts: Vec<Part>,
}

/// The rows of a file that share a batch of values.
struct Part {
    batch: u32,
    keys: Vec<Key>,
    /// The rows' numbers in their file.
    numbers: Vec<u64>,
    bytes: usize,
}

impl Contents {
    pub fn new(values: &[Column], resources: &Arc<Resources>) -> Self {
        Self {
            version: None,
            by_key: HashMap::new(),
            batches: vec![values.iter().map(|column| new_null_array(&column.data_type, 1)).collect()],
            free_batches: Vec::new(),
            files: HashMap::new(),
            part_bytes: 0,
            reservation: resources.reserve(),
        }
    }

    pub fn has(&self, file: &StoredFile) -> bool {
        self.files.get(&file.path).is_some_and(|known| known.vector == file.deletion_vector)
    }

    /// Takes note of a file's deleted rows. Returns false if the file's rows have to be added, because it is new or has
    /// regained some.
    pub fn delete_rows(&mut self, file: &StoredFile, deleted: RoaringTreemap) -> bool {
        let mut parts = None;
        match self.files.remove(&file.path) {
            Some(known) if known.deleted.is_subset(&deleted) => {
                let newly_deleted = &deleted - &known.deleted;
                known.parts.iter().for_each(|part| self.unlink(part, |number| newly_deleted.contains(number)));
                parts = Some(known.parts);
            }
            Some(known) => self.remove(known),
            None => {}
        }
        let is_complete = parts.is_some();
        self.files.insert(
            file.path.clone(),
            IndexedFile { vector: file.deletion_vector.clone(), deleted, parts: parts.unwrap_or_default() },
        );
        is_complete
    }

    pub fn retain_files(&mut self, is_live: impl Fn(&str) -> bool) {
        for (_, file) in Vec::from_iter(self.files.extract_if(|path, _| !is_live(path))) {
            self.remove(file);
        }
    }

    fn remove(&mut self, file: IndexedFile) {
        for part in file.parts {
            self.unlink(&part, |number| !file.deleted.contains(number));
            self.batches[part.batch as usize] = self.batches[NULLS.batch as usize].clone();
            self.free_batches.push(part.batch);
            self.part_bytes -= part.bytes;
        }
    }

    fn unlink(&mut self, part: &Part, is_gone: impl Fn(u64) -> bool) {
        for (row, (key, _)) in
            (0..).zip(part.keys.iter().zip(&part.numbers)).filter(|(_, (_, number))| is_gone(**number))
        {
            if let Entry::Occupied(mut rows) = self.by_key.entry(*key) {
                rows.get_mut().toggle(part.batch, row);
                rows.get_mut().count -= 1;
                if rows.get().count == 0 {
                    rows.remove();
                }
            }
        }
    }

    pub fn add(&mut self, path: &str, keys: Vec<Key>, numbers: Vec<u64>, values: Vec<ArrayRef>) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let bytes = size_of_val(&*keys)
            + size_of_val(&*numbers)
            + values.iter().map(Array::get_array_memory_size).sum::<usize>();
        let batch = self.free_batches.pop().unwrap_or_else(|| {
            self.batches.push(Vec::new());
            self.batches.len() as u32 - 1
        });
        self.batches[batch as usize] = values;
        for (row, key) in (0..).zip(&keys) {
            let rows = self.by_key.entry(*key).or_default();
            rows.toggle(batch, row);
            rows.count += 1;
        }
        self.files.entry_ref(path).or_default().parts.push(Part { batch, keys, numbers, bytes });
        self.part_bytes += bytes;
        self.reservation.set(self.part_bytes + self.by_key.allocation_size());
        if self.reservation.bytes() > self.reservation.resources.budget() {
            return Err(Error::fatal(
                "the table does not fit into `memory_budget`; raise that, or narrow the table with `where` or `columns`",
            ));
        }
        Ok(())
    }

    #[inline]
    pub fn find(&self, key: Key) -> Match {
        match self.by_key.get(&key) {
            None => Match::None,
            Some(Rows { count: 1, places }) => Match::One(*places),
            Some(_) => Match::Several,
        }
    }

    pub fn values_of(&self, matches: &[Match]) -> Result<Vec<ArrayRef>> {
        let place = |found: &Match| if let Match::One(place) = *found { place } else { NULLS };
        let places = Vec::from_iter(matches.iter().map(place).map(|place| (place.batch as usize, place.row as usize)));
        let column =
            |column: usize| Ok(interleave(&Vec::from_iter(self.batches.iter().map(|batch| &*batch[column])), &places)?);
        (0..self.batches[0].len()).map(column).collect()
    }
}
