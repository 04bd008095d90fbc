//! Matches the fields of a CSV file, and the `key=value` folders on its path, to the columns of the stream's schema.

use std::collections::HashMap;

use super::FolderColumn;
use super::layout::Layout;
use super::options::Options;
use crate::definition::OnNewColumns;
use crate::error::excerpt;
use crate::record::{InputSchema, Origin};
use crate::schema::loose_name_with_symbols;
use crate::schema::{loose_name, safe_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnSource {
    Field(usize),
    Folder(usize),
    Missing,
}

#[derive(Debug)]
pub struct Binding {
    /// Where each of the schema's columns comes from.
    pub sources: Vec<ColumnSource>,
    /// The file's fields that match no column of the schema.
    pub new_fields: Vec<usize>,
    pub new_folders: Vec<usize>,
    pub warnings: Vec<String>,
}

impl Binding {
    pub fn new(
        layout: &Layout,
        folders: &[FolderColumn],
        schema: &InputSchema,
        options: &Options,
    ) -> Result<Self, String> {
        let mut sources = vec![ColumnSource::Missing; schema.columns.len()];
        let mut new_folders = Vec::new();
        for (position, folder) in folders.iter().enumerate() {
            let is_it = |name: &str| loose_name(name) == loose_name(&folder.name);
            match schema.columns.iter().position(|input| is_it(&input.column.name)) {
                _ if layout.names.iter().any(|name| is_it(name)) => {}
                Some(column) => sources[column] = ColumnSource::Folder(position),
                None => new_folders.push(position),
            }
        }
        let mut binding =
            Self { sources, new_fields: (0..layout.names.len()).collect(), new_folders, warnings: vec![] };
        if options.by_position() {
            binding.match_positions(layout, schema, options)?;
        } else {
            binding.match_names(layout, schema, options)?;
        }
        binding.validate(layout, schema, options)?;
        Ok(binding)
    }

    fn match_positions(&mut self, layout: &Layout, schema: &InputSchema, options: &Options) -> Result<(), String> {
        let columns = self.sources.iter_mut().zip(&schema.columns);
        let open =
            columns.filter(|(source, input)| **source == ColumnSource::Missing && input.origin != Origin::Folder);
        let mut taken = 0;
        let mut differing = Vec::new();
        for ((source, input), name) in open.zip(&layout.names) {
            *source = ColumnSource::Field(taken);
            taken += 1;
            if options.has_header() && loose_name(name) != loose_name(&input.column.name) {
                differing.push(format!("`{}` as `{}`", excerpt(name), excerpt(&input.column.name)));
            }
        }
        self.new_fields.drain(..taken);
        if layout.header_is_data && taken > 0 && differing.len() == taken {
            return Err(no_header(layout));
        }
        if !differing.is_empty() {
            self.warnings.push(format!("`enforce_schema` matches by position, and reads {}", listed(differing)));
        }
        Ok(())
    }

    /// Matches fields to columns in several passes: by exact name first, and then by ever looser spellings.
    fn match_names(&mut self, layout: &Layout, schema: &InputSchema, options: &Options) -> Result<(), String> {
        type Spelling = fn(&str) -> String;
        if layout.spelled.iter().eq(schema.columns.iter().map(|input| &input.column.name))
            && self.sources.iter().all(|source| *source == ColumnSource::Missing)
        {
            self.sources = self.new_fields.drain(..).map(ColumnSource::Field).collect();
            return Ok(());
        }
        let passes: [(&[String], Spelling); 5] = [
            (&layout.spelled, str::to_owned),
            (&layout.names, safe_name),
            (&layout.names, |name| safe_name(name).to_lowercase()),
            (&layout.names, loose_name_with_symbols),
            (&layout.names, loose_name),
        ];
        for (pass, (names, spell)) in passes.into_iter().enumerate() {
            let mut unmatched: HashMap<String, Vec<usize>> = HashMap::new();
            for &field in &self.new_fields {
                unmatched.entry(spell(&names[field])).or_default().push(field);
            }
            unmatched.remove("");
            let mut is_taken = vec![false; names.len()];
            let ignores_symbols = pass == passes.len() - 1;
            for (source, input) in
                self.sources.iter_mut().zip(&schema.columns).filter(|(s, _)| **s == ColumnSource::Missing)
            {
                let name = &input.column.name;
                // The last pass ignores symbols such as `%`. It is open only to names that the user gave (declared
                // columns and aliases) and that have no symbols themselves.
                let own = if !ignores_symbols || input.origin == Origin::Declared { Some(name) } else { None };
                let may_match =
                    |wanted: &&String| !ignores_symbols || loose_name(wanted) == loose_name_with_symbols(wanted);
                let mut wanted = own.into_iter().chain(options.aliases_of(name)).filter(may_match);
                match wanted.find_map(|wanted| unmatched.remove(&spell(wanted))).as_deref() {
                    Some([first, second, ..]) if pass > 0 => {
                        let [name, first, second] =
                            [name, &layout.spelled[*first], &layout.spelled[*second]].map(|n| excerpt(n));
                        return Err(format!("both `{first}` and `{second}` could be `{name}`; name one in `aliases`"));
                    }
                    Some(&[field, ..]) => (*source, is_taken[field]) = (ColumnSource::Field(field), true),
                    _ => {}
                }
            }
            self.new_fields.retain(|&field| !is_taken[field]);
            if self.new_fields.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Fails if the header is too unlike the schema, and adds warnings for smaller differences.
    fn validate(&mut self, layout: &Layout, schema: &InputSchema, options: &Options) -> Result<(), String> {
        let columns = || schema.columns.iter().zip(&self.sources);
        // A column that was added by a later file is not expected in every file.
        let expected = || columns().filter(|(input, _)| matches!(input.origin, Origin::Declared | Origin::Inferred));
        let quoted = |name: &str| format!("`{}`", excerpt(name));
        let lacking = expected().filter(|(_, source)| **source == ColumnSource::Missing);
        let lacking: Vec<String> = lacking.map(|(input, _)| quoted(&input.column.name)).collect();
        let new: Vec<String> = self.new_fields.iter().map(|&field| quoted(&layout.names[field])).collect();
        let count = lacking.len();
        let is_first = schema.columns.is_empty();
        let is_far_off = count * 2 > expected().count();
        if layout.header_is_data && (is_far_off || (is_first && options.given.header.is_none())) {
            return Err(no_header(layout));
        }
        let has_new = !new.is_empty() && !is_first;
        let lacking = listed(lacking);
        let new = listed(new);
        if is_far_off {
            return Err(format!(
                "the header `{}` lacks most of the schema: {lacking}. If the file has no header, set `header: false`; \
                 if its names differ, `aliases` or `enforce_schema: true`; if it is split wrongly, `sep` or `skip_rows`; \
                 if the folder holds files of several kinds, `glob`",
                excerpt(layout.header.as_deref().unwrap_or_default())
            ));
        }
        match (has_new, options.on_new_columns) {
            (true, None) if options.is_declared && count > 0 => {
                return Err(format!(
                    "the header lacks {lacking} and brings {new}, which looks like a rename; \
                     set `aliases` if it is one, and `on_new_columns` if not"
                ));
            }
            (true, Some(OnNewColumns::Fail)) => {
                return Err(format!(
                    "the header brings {new}, and `on_new_columns` is `fail`; extend `schema` or `aliases`"
                ));
            }
            (true, None) if options.is_declared => {
                self.warnings.push(format!("{new} is not in the schema and is ignored; see `on_new_columns`"));
            }
            _ => {}
        }
        if count > 0 {
            self.warnings.push(format!("{lacking} is missing and reads as null"));
        }
        Ok(())
    }
}

fn no_header(layout: &Layout) -> String {
    format!(
        "the first line, `{}`, looks like a record; set `header: false` if the file has no header \
         (with `skip_rows: 1` if that line is to be passed over), or `header: true` if those are names",
        excerpt(layout.header.as_deref().unwrap_or_default())
    )
}

fn listed(mut items: Vec<String>) -> String {
    const SHOWN: usize = 6;
    if items.len() > SHOWN {
        items[SHOWN] = format!("and {} more", items.len() - SHOWN);
        items.truncate(SHOWN + 1);
    }
    items.join(", ")
}
