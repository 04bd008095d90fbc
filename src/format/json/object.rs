//! Routes the members of a JSON object to their columns.

use std::fmt;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use hashbrown::HashMap;
use serde::de::{self, DeserializeSeed, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::column::Column;
use super::names::{Match, Names, Text};
use super::{ParseState, Stop, flat};
use crate::definition::OnNewColumns;
use crate::error::Result;
use crate::format::decoded::Malformed;
use crate::format::{FolderColumn, Options};
use crate::value::is_null_marker;

pub struct Object<'a> {
    /// The path to this object, such as `data.address.`. It is empty at the top level.
    prefix: String,
    keys: Vec<&'a str>,
    columns: Vec<Column<'a>>,
    names: Names,
    seen: HashMap<String, Option<Match>>,
    /// For each column, the folder value that is used when a record lacks the member.
    defaults: Vec<Option<&'a str>>,
}

impl<'a> Object<'a> {
    /// Each of `members` is a name, a type, and whether that type was inferred.
    pub fn new(prefix: &str, members: Vec<(&'a str, &'a DataType, bool)>, options: &'a Options) -> Self {
        Self {
            prefix: prefix.to_owned(),
            keys: members.iter().map(|(name, ..)| *name).collect(),
            columns: members
                .iter()
                .map(|&(name, data_type, is_inferred)| {
                    Column::new(format!("{prefix}{name}"), data_type, is_inferred, options)
                })
                .collect(),
            names: Names::new(members.iter().map(|(name, ..)| *name)),
            seen: HashMap::new(),
            defaults: vec![None; members.len()],
        }
    }

    /// Makes each folder's value the default of its column. Returns false if a folder has no column.
    pub fn default_to(&mut self, folders: &'a [FolderColumn]) -> bool {
        let mut has_all = true;
        for folder in folders {
            match self.names.find(&folder.name) {
                Some(found) => self.defaults[found.at()] = folder.value.as_deref(),
                None => has_all = false,
            }
        }
        has_all
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn seed<'s>(&'s mut self, row: usize, state: &'s mut ParseState<'a>) -> Seed<'s, 'a> {
        Seed { object: self, row, state }
    }

    /// Reads an object as row number `row`.
    pub fn read<'de, A: MapAccess<'de>>(
        &mut self,
        mut members: A,
        row: usize,
        state: &mut ParseState<'a>,
    ) -> Result<(), A::Error> {
        let mut next = 0;
        let mut loose = Vec::new();
        let mut known = 0;
        let mut unknown = 0;
        while let Some(Text(key)) = members.next_key()? {
            match self.find(&key, next) {
                Some(Match::Exact(at)) if self.columns[at].len() > row => {
                    return Err(state.stop(Stop::Invalid(self.columns[at].fault("the record has it twice"))));
                }
                Some(Match::Exact(at)) => {
                    members.next_value_seed(self.columns[at].seed(state))?;
                    (next, known) = (at + 1, known + 1);
                }
                Some(Match::Loose(at)) => loose.push((at, key, members.next_value::<&RawValue>()?)),
                None => {
                    self.handle_unknown_key(&key, members.next_value()?, state)?;
                    unknown += 1;
                }
            }
        }
        for (at, key, value) in loose {
            if self.columns[at].len() > row {
                self.handle_unknown_key(&key, value, state)?;
            } else {
                self.columns[at].seed(state).deserialize(value).map_err(de::Error::custom)?;
                known += 1;
            }
        }
        state.members = (known, unknown);
        self.fill(row).map_err(|fault| state.stop(Stop::Invalid(fault)))
    }

    /// Reads a flat record whose members all fit a column, and returns how many there are. After `None`, part of the
    /// row may have been appended, and the caller must truncate it.
    pub fn read_flat(&mut self, json: &str, row: usize) -> Option<usize> {
        let mut next = 0;
        let mut known = 0;
        flat::members(json, |key, value| {
            let Match::Exact(at) = self.find(key, next)? else { return None };
            (next, known) = (at + 1, known + 1);
            self.columns.get_mut(at).filter(|column| column.len() == row)?.push_flat(value)
        })?;
        if known < self.columns.len() {
            self.fill(row).ok()?;
        }
        Some(known)
    }

    /// Appends a row that has `text` in its first column, and defaults in the others.
    pub fn push_only(&mut self, text: &str, row: usize) -> Result<(), Malformed> {
        self.columns[0].push_text(text)?;
        self.fill(row)
    }

    /// Appends a default or a null to every column that has no value for `row` yet.
    pub fn fill(&mut self, row: usize) -> Result<(), Malformed> {
        for (column, default) in self.columns.iter_mut().zip(&self.defaults).filter(|(column, _)| column.len() == row) {
            match default.map(|text| (column.push_text(text), text)) {
                Some((Ok(()), _)) => {}
                Some((Err(fault), text)) if !is_null_marker(text) => return Err(fault),
                _ => column.push_null(),
            }
        }
        Ok(())
    }

    pub fn push_nulls(&mut self) {
        self.columns.iter_mut().for_each(Column::push_null);
    }

    pub fn truncate(&mut self, rows: usize) {
        self.columns.iter_mut().for_each(|column| column.truncate(rows));
    }

    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        self.columns.into_iter().map(Column::finish).collect()
    }

    /// Keys mostly come in the order of the columns, so `next` is tried first.
    #[inline]
    fn find(&mut self, key: &str, next: usize) -> Option<Match> {
        if self.keys.get(next) == Some(&key) { Some(Match::Exact(next)) } else { self.look_up(key) }
    }

    #[inline(never)]
    fn look_up(&mut self, key: &str) -> Option<Match> {
        *self.seen.entry_ref(key).or_insert_with(|| self.names.find(key))
    }

    fn handle_unknown_key<E: de::Error>(&self, key: &str, value: &RawValue, state: &mut ParseState) -> Result<(), E> {
        match state.new_columns {
            OnNewColumns::Ignore if self.prefix.is_empty() => state.note_ignored(key),
            OnNewColumns::Ignore => {}
            OnNewColumns::Rescue => {
                state.rescued.entry(format!("{}{key}", self.prefix)).or_default().push(value.get().to_owned())
            }
            OnNewColumns::Add | OnNewColumns::Fail => {
                return Err(state.stop(Stop::NewColumn(format!("{}{key}", self.prefix))));
            }
        }
        Ok(())
    }
}

pub struct Seed<'s, 'a> {
    object: &'s mut Object<'a>,
    row: usize,
    state: &'s mut ParseState<'a>,
}

impl<'de> DeserializeSeed<'de> for Seed<'_, '_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Seed<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<(), A::Error> {
        self.object.read(members, self.row, self.state)
    }
}
