//! Packs a ledger entry into a few hundred bytes. The same bytes are kept in memory and in the
//! checkpoint, so this is a stored format.

use crate::record::{Consumed, Content, Counts, FileEntry, FileStatus, FileVersion, Resume};
use crate::record::{Departure, EarlierVersion, RecordSample, SampledRecord};
use crate::varint;

/// This is added to an entry's status number to mark that the fields of format 3 follow the entry's counts.
const EXTENDED: u64 = 16;

pub fn pack(entry: &FileEntry, out: &mut Vec<u8>) {
    let FileEntry {
        version,
        status,
        error,
        failed_under,
        batch,
        first_batch,
        counts,
        consumed,
        sample,
        earlier,
        departure,
    } = entry;
    let mut out = Packer(out);
    out.text(&version.path);
    out.optional(consumed.as_ref(), Packer::consumed);
    out.number(*status as u64 + EXTENDED);
    out.number(version.size);
    out.word(version.modified as u64);
    out.text(&version.tag);
    out.optional(error.as_deref(), Packer::text);
    out.optional(*failed_under, Packer::word);
    out.number(*batch);
    out.number(counts.rows_read);
    counts.outcomes().iter().for_each(|(_, rows)| out.number(*rows));
    out.number(*first_batch);
    out.optional(sample.as_ref(), Packer::sample);
    out.optional(departure.map(|departure| departure as u64), Packer::number);
    out.number(earlier.len() as u64);
    for version in earlier {
        out.optional(version.consumed.as_ref(), Packer::consumed);
        out.optional(version.sample.as_ref(), Packer::sample);
    }
}

struct Packer<'a>(&'a mut Vec<u8>);

impl Packer<'_> {
    fn consumed(&mut self, Consumed { content, resume, head }: &Consumed) {
        self.number(content.bytes);
        content.hash.iter().for_each(|&half| self.word(half));
        self.number(u64::from(resume.is_some()) | u64::from(head.is_some()) << 1);
        if let Some(resume) = resume {
            self.number(resume.offset);
            self.number(resume.unterminated.into());
            self.optional(resume.open_quote, Self::number);
        }
        if let Some(head) = head {
            self.word(*head);
        }
    }

    fn sample(&mut self, sample: &RecordSample) {
        self.number(sample.count);
        self.number(sample.records.len() as u64);
        for record in &sample.records {
            self.number(record.number);
            self.number(record.columns);
            self.word(record.hash);
        }
    }

    fn number(&mut self, number: u64) {
        varint::push(number, self.0);
    }

    fn word(&mut self, word: u64) {
        self.0.extend(word.to_le_bytes());
    }

    fn text(&mut self, text: &str) {
        self.number(text.len() as u64);
        self.0.extend(text.as_bytes());
    }

    fn optional<T>(&mut self, value: Option<T>, pack: impl FnOnce(&mut Self, T)) {
        self.0.push(value.is_some().into());
        if let Some(value) = value {
            pack(self, value);
        }
    }
}

/// Decodes bytes that begin at the start of an entry. Each method returns `None` for bytes that `pack` did not write.
pub struct Packed<'a>(pub &'a [u8]);

impl<'a> Packed<'a> {
    pub fn path(mut self) -> Option<&'a [u8]> {
        self.bytes()
    }

    pub fn entry(&mut self) -> Option<FileEntry> {
        let path = self.text()?;
        let consumed = self.optional(Self::consumed)?;
        let status = self.number()?;
        let mut entry = FileEntry {
            status: *FileStatus::ALL.get((status % EXTENDED) as usize)?,
            version: FileVersion { path, size: self.number()?, modified: self.word()? as i64, tag: self.text()? },
            error: self.optional(Self::text)?,
            failed_under: self.optional(Self::word)?,
            batch: self.number()?,
            counts: Counts {
                rows_read: self.number()?,
                rows_written: self.number()?,
                rows_duplicate: self.number()?,
                rows_filtered: self.number()?,
                rows_quarantined: self.number()?,
                rows_aggregated: self.number()?,
            },
            first_batch: 0,
            consumed,
            sample: None,
            earlier: Vec::new(),
            departure: None,
        };
        if status >= EXTENDED {
            entry.first_batch = self.number()?;
            entry.sample = self.optional(Self::sample)?;
            let departure =
                |rest: &mut Self| [Departure::Cleaned, Departure::Renamed].get(rest.number()? as usize).copied();
            entry.departure = self.optional(departure)?;
            entry.earlier = self.list(|rest| {
                Some(EarlierVersion { consumed: rest.optional(Self::consumed)?, sample: rest.optional(Self::sample)? })
            })?;
        }
        Some(entry)
    }

    fn consumed(&mut self) -> Option<Consumed> {
        let content = Content { bytes: self.number()?, hash: [self.word()?, self.word()?] };
        let parts = self.number()?;
        let mut consumed = Consumed { content, resume: None, head: None };
        if parts & 1 != 0 {
            let offset = self.number()?;
            let unterminated = self.number()? == 1;
            consumed.resume = Some(Resume { offset, unterminated, open_quote: self.optional(Self::number)? });
        }
        if parts & 2 != 0 {
            consumed.head = Some(self.word()?);
        }
        Some(consumed)
    }

    fn sample(&mut self) -> Option<RecordSample> {
        let record = |rest: &mut Self| {
            Some(SampledRecord { number: rest.number()?, columns: rest.number()?, hash: rest.word()? })
        };
        Some(RecordSample { count: self.number()?, records: self.list(record)? })
    }

    fn list<T>(&mut self, read: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| read(self)).collect()
    }

    fn number(&mut self) -> Option<u64> {
        varint::take(&mut self.0)
    }

    fn word(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        varint::take_bytes(&mut self.0)
    }

    fn text(&mut self) -> Option<String> {
        String::from_utf8(self.bytes()?.to_vec()).ok()
    }

    fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if self.number()? == 0 { Some(None) } else { read(self).map(Some) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn an_entry_reads_back_as_it_was(n: [u64; 14], texts: (String, String, Option<String>), has: [bool; 7], status in 0..4_usize) {
            let resume = has[0].then_some(Resume { offset: n[0], unterminated: has[1], open_quote: has[2].then_some(n[1]) });
            let consumed = has[4].then_some(Consumed { content: Content { bytes: n[11], hash: [n[12], n[13]] }, resume, head: has[5].then_some(n[0]) });
            let sample = has[6].then(|| RecordSample { count: n[1], records: vec![[n[2], n[3], n[4]].into(); status] });
            let entry = FileEntry {
                version: FileVersion { path: texts.0, size: n[2], modified: n[3] as i64, tag: texts.1 },
                status: FileStatus::ALL[status],
                error: texts.2,
                failed_under: has[3].then_some(n[4]),
                batch: n[5] >> 50,
                first_batch: n[5] >> 51,
                counts: Counts { rows_read: n[6], rows_written: n[7], rows_duplicate: n[8], rows_filtered: n[9], rows_quarantined: n[10], rows_aggregated: 0 },
                consumed,
                earlier: vec![EarlierVersion { consumed, sample: sample.clone() }; status],
                sample,
                departure: [None, Some(Departure::Cleaned), Some(Departure::Renamed)][n[5] as usize % 3],
            };
            let mut bytes = Vec::new();
            pack(&entry, &mut bytes);
            let mut packed = Packed(&bytes);
            prop_assert_eq!(format!("{:?}", packed.entry()), format!("{:?}", Some(entry)));
            prop_assert!(packed.0.is_empty());
        }
    }
}
