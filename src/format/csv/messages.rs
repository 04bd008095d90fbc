//! CSV in Kafka: each message is one record, whose fields are the schema's columns in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::binding::Binding;
use super::layout::Layout;
use super::tokenize::{Index, Record, tokenize};
use super::{Part, ReadError, Reader, Survey, Text, survey};
use crate::format::Records;
use crate::format::decoded::{Decoded, Malformed};

impl Reader<'_> {
    pub fn decode_messages(&self, messages: &Records, schema: &SchemaRef) -> Result<Decoded, ReadError> {
        let dialect = &self.options.dialect;
        let (mut text, mut index, mut origins, mut malformed) =
            (String::new(), Index::default(), Vec::new(), BTreeMap::new());
        for (origin, message) in messages.texts() {
            let found = message.map(|message| (message, tokenize(message.as_bytes(), dialect, usize::MAX, true)));
            match found.as_ref().map(|(message, found)| (message, &found.records[..], &found.ends)) {
                Ok((_, [], _)) => {}
                Ok((message, [record], ends)) => {
                    let (shift, first) = (text.len() as u32, index.ends.len() as u32);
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
                Ok(_) => drop(malformed.insert(origin, Malformed::record("the message holds more than one line"))),
                Err(fault) => drop(malformed.insert(origin, fault.clone())),
            }
        }
        let (part, has_quotes) = (Arc::new(self.part_for_messages()?), dialect.has_quotes(text.as_bytes()));
        let text = Text { part, bytes: text.into(), index, first_line: 0, is_last: false, has_quotes };
        // There is nothing that a survey could add.
        let decoded = Reader { survey: Some(&Survey::default()), ..*self }.decode(&text, schema)?;
        malformed.extend(decoded.malformed.into_iter().map(|(record, fault)| (origins[record as usize], fault)));
        let origins = decoded.origins.iter().map(|&record| origins[record as usize]).collect();
        Ok(Decoded { malformed, ..Decoded::new(decoded.batch, origins) })
    }

    fn part_for_messages(&self) -> Result<Part, ReadError> {
        let names: Vec<String> = self.schema.columns.iter().map(|input| input.column.name.clone()).collect();
        let layout = Layout {
            dialect: self.options.dialect.clone(),
            header: None,
            spelled: names.clone(),
            max_fields: names.len(),
            padded: vec![false; names.len()],
            header_is_data: false,
            titles: 0,
            missed_sep: None,
            data_start: 0,
            names,
        };
        let binding = Binding::new(&layout, &[], self.schema, self.options).map_err(ReadError::Unreadable)?;
        let findings = vec![Default::default(); layout.names.len()];
        let (readings, _) =
            survey::readings(&binding, self.schema, &findings, &layout.dialect.sep, &Default::default());
        Ok(Part {
            file: 0,
            member: 0,
            member_name: None,
            layout,
            folders: Vec::new(),
            binding,
            readings,
            is_messages: true,
        })
    }
}
