//! The records of one key, in the order of `by`, and the versions that follow from them.

use crate::state::Cell;
use crate::step::Arrival;
use crate::varint;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Row,
    Deletion,
    /// A snapshot did not tell what became of the key: its record was quarantined, or it was absent from a file that closes
    /// no key. The record has no effect on the versions.
    Unknown,
}

#[derive(Clone)]
pub struct Record<'a> {
    pub by: Cell,
    pub kind: Kind,
    pub arrival: Arrival,
    /// The batch that stored the record. It is later than that of its arrival if the record was replayed.
    pub batch: u64,
    /// A hash of the tracked columns. It is stored, so that an edit to the stream's columns moves no earlier version.
    pub tracked: u64,
    /// A hash of all the columns by which a snapshot's row counts as changed.
    pub digest: u64,
    pub row: &'a [u8],
}

impl Record<'_> {
    pub fn without_row(kind: Kind, by: Cell, batch: u64) -> Self {
        Self { by, kind, arrival: Arrival { batch, position: 0 }, batch, tracked: 0, digest: 0, row: &[] }
    }

    /// What the record says of its key: the digest of its row, or `None` if the key has no row.
    pub fn content(&self) -> Option<u64> {
        (self.kind == Kind::Row).then_some(self.digest)
    }
}

pub struct Version<'t> {
    pub from: &'t Cell,
    pub to: Option<&'t Cell>,
    /// The record whose values the version has.
    pub latest: &'t Record<'t>,
    /// The last batch that stored one of the version's records, or one next to them. That batch will have written it.
    pub batch: u64,
}

impl Version<'_> {
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.from, self.to, &self.latest.by, self.latest.row)
            == (other.from, other.to, &other.latest.by, other.latest.row)
    }
}

#[derive(Default)]
pub struct Timeline<'a> {
    /// No two records have the same `by`.
    pub records: Vec<Record<'a>>,
}

impl<'a> Timeline<'a> {
    pub fn decode(mut payload: &'a [u8]) -> Option<Self> {
        let mut records = Vec::new();
        while let Some(&kind) = payload.split_off_first() {
            let input = &mut payload;
            let hash = |input: &mut &[u8]| input.split_off(..8)?.try_into().ok().map(u64::from_le_bytes);
            records.push(Record {
                kind: *[Kind::Row, Kind::Deletion, Kind::Unknown].get(usize::from(kind))?,
                by: Cell::decode(input)?,
                arrival: Arrival::decode(input)?,
                batch: varint::take(input)?,
                tracked: hash(input)?,
                digest: hash(input)?,
                row: varint::take_bytes(input)?,
            });
        }
        Some(Self { records })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        for record in &self.records {
            out.push(record.kind as u8);
            record.by.encode(out);
            record.arrival.encode(out);
            varint::push(record.batch, out);
            out.extend(record.tracked.to_le_bytes());
            out.extend(record.digest.to_le_bytes());
            varint::push_bytes(record.row, out);
        }
    }

    fn position(&self, by: &Cell) -> Result<usize, usize> {
        self.records.binary_search_by(|record| record.by.cmp(by))
    }

    pub fn at(&self, by: &Cell) -> Option<&Record<'a>> {
        self.position(by).ok().map(|at| &self.records[at])
    }

    /// The record that holds at `by`, if any does.
    pub fn in_effect(&self, by: &Cell) -> Option<&Record<'a>> {
        let end = self.position(by).map_or_else(|next| next, |at| at + 1);
        self.records[..end].iter().rfind(|record| record.kind != Kind::Unknown)
    }

    /// Whether a snapshot of this time that has this content for the key would tell nothing new.
    pub fn agrees_with(&self, by: &Cell, content: Option<u64>) -> bool {
        self.in_effect(by).and_then(Record::content) == content
            && self.at(by).is_none_or(|record| record.kind != Kind::Unknown)
    }

    pub fn replace(&mut self, record: Record<'a>) {
        match self.position(&record.by) {
            Ok(at) => self.records[at] = record,
            Err(at) => self.records.insert(at, record),
        }
    }

    /// Adds a record from a feed of changes. Of two with the same `by`, the later to arrive wins.
    pub fn add(&mut self, mut record: Record<'a>) {
        match self.at(&record.by) {
            Some(known) if known.arrival > record.arrival => return,
            Some(known) if (known.kind, known.row) == (record.kind, record.row) => record.batch = known.batch,
            _ => {}
        }
        self.replace(record);
    }

    /// Takes in what a snapshot says of the key, in the place of what an earlier one of the same time said. A record that
    /// repeats the one before it is not kept.
    pub fn observe(&mut self, record: Record<'a>) {
        if record.kind == Kind::Unknown && self.at(&record.by).is_some() {
            return;
        }
        self.replace(record);
        let mut content = None;
        self.records.retain(|record| {
            record.kind == Kind::Unknown || std::mem::replace(&mut content, record.content()) != content
        });
    }

    /// Takes in a replayed record of a snapshot. The next snapshot that saw the key may have stored nothing, because it
    /// showed no change then, so what it showed is stored first.
    pub fn fill_in(&mut self, record: Record<'a>, snapshots: &Timeline) {
        let later = &snapshots.records[snapshots.position(&record.by).map_or_else(|next| next, |at| at + 1)..];
        for snapshot in later {
            if self.at(&snapshot.by).is_none() {
                let absent = Record::without_row(snapshot.kind, Cell::Null, record.batch);
                let shown = self.in_effect(&snapshot.by).filter(|shown| shown.kind == Kind::Row).cloned();
                self.replace(Record { by: snapshot.by.clone(), batch: record.batch, ..shown.unwrap_or(absent) });
            }
            if self.at(&snapshot.by).is_some_and(|known| known.kind != Kind::Unknown) {
                break;
            }
        }
        self.observe(record);
    }

    pub fn versions(&self) -> Vec<Version<'_>> {
        let mut versions: Vec<Version> = Vec::new();
        let mut previous_batch = 0;
        for record in self.records.iter().filter(|record| record.kind != Kind::Unknown) {
            let is_row = record.kind == Kind::Row;
            let batch = record.batch.max(std::mem::replace(&mut previous_batch, record.batch));
            if let Some(open) = versions.last_mut().filter(|version| version.to.is_none()) {
                open.batch = open.batch.max(batch);
                if is_row && record.tracked == open.latest.tracked {
                    open.latest = record;
                    continue;
                }
                open.to = Some(&record.by);
            }
            if is_row {
                versions.push(Version { from: &record.by, to: None, latest: record, batch });
            }
        }
        versions
    }
}
