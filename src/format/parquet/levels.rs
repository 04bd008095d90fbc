//! Flattens a nested column as Parquet stores it: for each leaf, the values that are present, and for each entry a
//! definition level (how far down its path is not null or empty) and a repetition level (in which array it is the next).

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field};

use crate::error::Result;

#[derive(Clone, Default)]
pub struct Levels {
    pub values: Vec<u32>,
    /// The greatest level that the path allows.
    pub max: u32,
}

/// The entries that some rows have at one path of a column.
#[derive(Clone)]
pub struct Entries {
    pub definition: Levels,
    pub repetition: Levels,
    /// For each entry that has the greatest definition level, its position in the path's array.
    pub present: Vec<u32>,
}

impl Entries {
    pub fn of_rows(rows: &[u32]) -> Self {
        let zeros = Levels { values: vec![0; rows.len()], max: 0 };
        Self { definition: zeros.clone(), repetition: zeros, present: rows.to_vec() }
    }

    /// Calls `visit` with the array and the entries of each leaf under `field`, in the order of the schema.
    pub fn for_each_leaf(
        mut self,
        field: &Field,
        array: &ArrayRef,
        visit: &mut dyn FnMut(&ArrayRef, &Self) -> Result<()>,
    ) -> Result<()> {
        if field.is_nullable() {
            self.drop_nulls(array.nulls());
        }
        let (entries, fields, arrays) = match field.data_type() {
            DataType::Struct(fields) => (self, &fields[..], array.as_struct().columns()),
            DataType::List(item) => {
                let list = array.as_list::<i32>();
                return self.elements(list.value_offsets()).for_each_leaf(item, list.values(), visit);
            }
            DataType::Map(pairs, _) if let DataType::Struct(pair) = pairs.data_type() => {
                let map = array.as_map();
                (self.elements(map.value_offsets()), &pair[..], map.entries().columns())
            }
            _ => return visit(array, &self),
        };
        fields.iter().zip(arrays).try_for_each(|(field, array)| entries.clone().for_each_leaf(field, array, visit))
    }

    fn drop_nulls(&mut self, nulls: Option<&NullBuffer>) {
        let Levels { values, max } = &mut self.definition;
        let defined = *max;
        *max += 1;
        let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) else {
            return values.iter_mut().for_each(|level| *level += u32::from(*level == defined));
        };
        for (level, &position) in values.iter_mut().filter(|level| **level == defined).zip(&self.present) {
            *level += u32::from(nulls.is_valid(position as usize));
        }
        self.present.retain(|&position| nulls.is_valid(position as usize));
    }

    /// Replaces each entry that is an array with its elements. An empty array keeps one entry, without a value.
    fn elements(mut self, offsets: &[i32]) -> Self {
        if self.present.is_empty() {
            self.definition.max += 1;
            self.repetition.max += 1;
            return self;
        }
        let deeper = |levels: &Levels| Levels { values: Vec::with_capacity(levels.values.len()), max: levels.max + 1 };
        let (mut definition, mut repetition) = (deeper(&self.definition), deeper(&self.repetition));
        let mut present = Vec::new();
        let mut arrays = self.present.iter().map(|&at| offsets[at as usize] as u32..offsets[at as usize + 1] as u32);
        for (&defined, &repeated) in self.definition.values.iter().zip(&self.repetition.values) {
            let elements = if defined == self.definition.max { arrays.next().unwrap_or_default() } else { 0..0 };
            definition.values.push(defined + u32::from(!elements.is_empty()));
            repetition.values.push(repeated);
            for _ in 1..elements.len() {
                definition.values.push(definition.max);
                repetition.values.push(repetition.max);
            }
            present.extend(elements);
        }
        Self { definition, repetition, present }
    }
}
