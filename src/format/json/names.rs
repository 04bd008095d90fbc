//! Matches the keys of an object to columns.

use std::borrow::Cow;

use hashbrown::HashMap;
use serde::Deserialize;

use crate::schema::safe_name;

/// A key or a string, copied only if it has escapes.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

#[derive(Default)]
pub struct Names {
    exact: HashMap<String, usize>,
    lower: HashMap<String, usize>,
}

#[derive(Clone, Copy)]
pub enum Match {
    Exact(usize),
    /// A loose match is used only if no other key of the object matches the column exactly.
    Loose(usize),
}

impl Match {
    pub fn at(self) -> usize {
        let (Self::Exact(at) | Self::Loose(at)) = self;
        at
    }
}

impl Names {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let mut all = Self::default();
        names.for_each(|name| all.add(name));
        all
    }

    pub fn add(&mut self, name: &str) {
        self.lower.insert(column_name(name).to_lowercase(), self.exact.len());
        self.exact.insert(name.to_owned(), self.exact.len());
    }

    pub fn find(&self, key: &str) -> Option<Match> {
        if let Some(&at) = self.exact.get(key) {
            return Some(Match::Exact(at));
        }
        let alike = *self.lower.get(&column_name(key).to_lowercase())?;
        Some(self.exact.get(&collision_name(key)).map_or(Match::Loose(alike), |&renamed| Match::Exact(renamed)))
    }
}

pub fn column_name(key: &str) -> String {
    if key.is_empty() { "_".to_owned() } else { safe_name(key) }
}

/// The column name for the second of two keys in one object that differ only in case, which Delta cannot tell apart.
pub fn collision_name(key: &str) -> String {
    format!("{}_2", column_name(key))
}
