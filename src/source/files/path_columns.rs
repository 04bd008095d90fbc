//! The columns that a file's path gives to its records: those of `key=value` folders, and the groups of `path_columns`.

use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::definition::FilesSource;
use crate::error::{Error, Result, excerpt};
use crate::format::FolderColumn;
use crate::schema::same_name;

#[derive(Clone)]
pub struct PathColumns(Option<Regex>);

impl PathColumns {
    pub fn new(source: &FilesSource) -> Result<Self> {
        let compile = |pattern: &String| match Regex::new(pattern) {
            Ok(regex) if regex.capture_names().flatten().next().is_some() => Ok(regex),
            Ok(_) => Err(Error::invalid(r"name a group for each column, as in `orders_(?<day>\d{8})`")),
            Err(error) => {
                let cause = error.to_string();
                let cause = cause.lines().next_back().unwrap_or_default().trim_start_matches("error: ");
                Err(Error::invalid(format!("`{}` is not a valid regular expression: {cause}", excerpt(pattern))))
            }
        };
        source.path_columns.as_ref().map(compile).transpose().map(Self).map_err(|error| error.at("path_columns"))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(Regex::capture_names).flatten()
    }

    /// The error is the cause for which the file fails. A group wins over a folder of the same name.
    pub fn of(&self, path: &str) -> Result<Vec<FolderColumn>, String> {
        let mut columns = folder_columns(path);
        let Some(regex) = &self.0 else { return Ok(columns) };
        let groups = regex.captures(path).ok_or_else(|| {
            format!(
                "its path does not match `path_columns`, `{}`; rename it, or pass over it with `glob`",
                excerpt(regex.as_str())
            )
        })?;
        columns.retain(|column| !self.names().any(|name| same_name(name, &column.name)));
        let column = |name: &str| FolderColumn {
            name: name.to_owned(),
            value: groups.name(name).map(|text| text.as_str().to_owned()),
        };
        columns.extend(self.names().map(column));
        Ok(columns)
    }
}

pub fn folder_columns(path: &str) -> Vec<FolderColumn> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), String::from);
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders);
    let pairs = folders.split('/').filter_map(|folder| folder.split_once('=')).filter(|(name, _)| !name.is_empty());
    let column = |(name, value): (&str, &str)| FolderColumn {
        name: decoded(name),
        value: Some(decoded(value)).filter(|value| value != "__HIVE_DEFAULT_PARTITION__"),
    };
    pairs.map(column).collect()
}
