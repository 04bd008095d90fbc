//! Decodes CSV records that arrive without a file: Kafka messages, whose fields are the schema's columns in order, and
//! records from the quarantine, which keep their file's header.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::binding::Binding;
use super::layout::Layout;
use super::tokenize::{Index, Record, SAMPLE_RECORDS, tokenize};
use super::{Part, ReadError, Reader, SchemaInference, Text, inference};
use crate::format::decoded::{Decoded, Malformed};
use crate::format::records::TextRecords;

impl Reader<'_> {
    pub fn decode_messages(&self, messages: TextRecords, schema: &SchemaRef) -> Result<Decoded, ReadError> {
        let part = Arc::new(self.part_for(messages)?);
        let dialect = &part.layout.dialect;
        let mut text = String::new();
        let mut index = Index::default();
        let mut origins = Vec::new();
        let mut malformed = BTreeMap::new();
        for (origin, message) in messages.iter() {
            let found = message.map(|message| (message, tokenize(message.as_bytes(), dialect, usize::MAX, true)));
            match found.as_ref().map(|(message, found)| (message, &found.records[..], &found.ends)) {
                Ok((_, [], _)) => {}
                Ok((message, [record], ends)) => {
                    let shift = text.len() as u32;
                    let first = index.ends.len() as u32;
                    index.records.push(Record {
                        start: record.start + shift,
                        end: record.end + shift,
                        first,
                        ..*record
                    });
                    index.ends.extend(ends[record.first as usize..].iter().map(|end| end + shift));
                    text.push_str(message);
                    origins.push(origin);
                }
                Ok(_) => {
                    malformed.insert(origin, Malformed::record("the message holds more than one line"));
                }
                Err(fault) => {
                    malformed.insert(origin, fault.clone());
                }
            }
        }
        let has_quotes = dialect.has_quotes(text.as_bytes());
        let text = Text { part, bytes: text.into(), index, first_line: 0, is_first: false, is_last: false, has_quotes };
        // Schema inference could add nothing here, so an empty result stops `decode` from asking for it.
        let decoded = Reader { inference: Some(&SchemaInference::default()), ..*self }.decode(&text, schema)?;
        malformed.extend(decoded.malformed.iter().map(|(&record, fault)| (origins[record as usize], fault.clone())));
        let origins = decoded.origins.iter().map(|&record| origins[record as usize]).collect();
        Ok(Decoded { malformed, origins, ..decoded })
    }

    /// Recovers the layout of the file that quarantined records came from. It uses the header and the first records, as
    /// the first read of that file did.
    fn layout_of_file(&self, texts: TextRecords) -> Result<Option<Layout>, String> {
        let Some(header) = texts.records.header.as_ref().filter(|header| header.is_some() == self.options.has_header())
        else {
            return Ok(None);
        };
        let line_sep = self.options.dialect.line_sep.as_deref().unwrap_or("\n");
        let find = |count: usize| {
            let lines = header.as_deref().into_iter().chain(texts.iter().filter_map(|(_, text)| text.ok()).take(count));
            Layout::find(&lines.flat_map(|line| [line, line_sep]).collect::<String>(), true, self.options, self.schema)
        };
        match find(SAMPLE_RECORDS) {
            Ok(Some(layout)) if layout.header.as_deref() == header.as_deref() => Ok(Some(layout)),
            _ => find(0),
        }
    }

    fn part_for(&self, texts: TextRecords) -> Result<Part, ReadError> {
        let records = texts.records;
        let names: Vec<String> = self.schema.columns.iter().map(|input| input.column.name.clone()).collect();
        let layout = self.layout_of_file(texts).map_err(ReadError::Unreadable)?.unwrap_or_else(|| Layout {
            dialect: self.options.dialect.clone(),
            header: None,
            spelled: names.clone(),
            max_fields: names.len(),
            padded: vec![false; names.len()],
            header_is_data: false,
            titles: 0,
            has_row_names: false,
            has_units: false,
            missed_sep: None,
            data_start: 0,
            names,
        });
        let binding =
            Binding::new(&layout, &records.folders, self.schema, self.options).map_err(ReadError::Unreadable)?;
        // Rejected records are not evidence of how dates and numbers are written, so the findings stay empty.
        let findings = vec![Default::default(); layout.names.len()];
        let (readings, _) =
            inference::readings(&binding, self.schema, &findings, &layout.dialect.sep, &self.schema.hints);
        Ok(Part {
            file: 0,
            member: 0,
            member_name: None,
            layout,
            folders: records.folders.clone(),
            binding,
            readings,
            is_messages: true,
        })
    }
}
