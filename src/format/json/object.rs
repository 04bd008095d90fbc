//! Routes the members of a JSON object to their columns.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use hashbrown::HashMap;

use super::column::Column;
use super::names::{Match, Names};
use super::parser::{Parser, WrittenKey};
use super::{ParseState, Stop};
use crate::definition::OnNewColumns;
use crate::error::Result;
use crate::format::decoded::Malformed;
use crate::format::{FolderColumn, Options};
use crate::value::is_null_marker;

pub struct Object<'a> {
    /// The path to this object, such as `data.address.`. It is empty at the top level.
    prefix: String,
    keys: Vec<WrittenKey>,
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
            keys: members.iter().map(|(name, ..)| WrittenKey::new(name)).collect(),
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

    /// Reads an object as row number `row`. After `None`, part of the row may have been appended, and the caller must
    /// truncate it.
    pub fn read(&mut self, parser: &mut Parser, row: usize, state: &mut ParseState<'a>) -> Option<()> {
        let mut next = 0;
        let mut loose = Vec::new();
        let mut known = 0;
        let mut unknown = 0;
        parser.object(
            #[inline(always)]
            |parser| {
                // Keys mostly come in the order of the columns, so the next column's key is tried first.
                if !self.keys.get(next).is_some_and(|key| parser.skip_key(key)) {
                    let key = parser.key()?;
                    match self.look_up(&key) {
                        Some(Match::Exact(at)) => next = at,
                        Some(Match::Loose(at)) => {
                            loose.push((at, key, *parser));
                            return parser.written().map(drop);
                        }
                        None => {
                            unknown += 1;
                            return self.handle_unknown_key(&key, parser.written()?, state);
                        }
                    }
                }
                let column = &mut self.columns[next];
                if column.len() > row {
                    return state.stop(Stop::Invalid(column.fault("the record has it twice")));
                }
                (next, known) = (next + 1, known + 1);
                column.read(parser, state)
            },
        )?;
        for (at, key, mut value) in loose {
            if self.columns[at].len() > row {
                self.handle_unknown_key(&key, value.written()?, state)?;
            } else {
                self.columns[at].read(&mut value, state)?;
                known += 1;
            }
        }
        state.members = (known, unknown);
        if known < self.columns.len()
            && let Err(fault) = self.fill(row)
        {
            return state.stop(Stop::Invalid(fault));
        }
        Some(())
    }

    /// Appends a row that has `text` in its first column, and defaults in the others.
    pub fn push_only(&mut self, text: &str, row: usize) -> Result<(), Malformed> {
        self.columns[0].push_str(text)?;
        self.fill(row)
    }

    /// Appends a default or a null to every column that has no value for `row` yet.
    pub fn fill(&mut self, row: usize) -> Result<(), Malformed> {
        for (column, default) in self.columns.iter_mut().zip(&self.defaults).filter(|(column, _)| column.len() == row) {
            match default.map(|text| (column.push_str(text), text)) {
                Some((Ok(()), _)) => {}
                Some((Err(fault), text)) if !is_null_marker(text) => return Err(fault),
                _ => column.push_null(),
            }
        }
        Ok(())
    }

    pub fn reserve_times(&mut self, factor: usize) {
        self.columns.iter_mut().for_each(|column| column.reserve_times(factor));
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

    #[inline(never)]
    fn look_up(&mut self, key: &str) -> Option<Match> {
        *self.seen.entry_ref(key).or_insert_with(|| self.names.find(key))
    }

    fn handle_unknown_key(&self, key: &str, value: &str, state: &mut ParseState) -> Option<()> {
        match state.new_columns {
            OnNewColumns::Ignore if self.prefix.is_empty() => state.note_ignored(key),
            OnNewColumns::Ignore => {}
            OnNewColumns::Rescue => {
                state.rescued.entry(format!("{}{key}", self.prefix)).or_default().push(value.to_owned())
            }
            OnNewColumns::Add | OnNewColumns::Fail => {
                return state.stop(Stop::NewColumn(format!("{}{key}", self.prefix)));
            }
        }
        Some(())
    }
}
