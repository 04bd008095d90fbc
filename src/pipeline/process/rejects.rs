//! Accounts for the records of a chunk that failed a rule or were rejected, and writes the latter to the quarantine.

use super::origins::Origins;
use super::stats::Example;
use super::worker::Worker;
use crate::error::{Error, Result, excerpt};
use crate::format::Originals;
use crate::sink::quarantine::{self, Provenance, Rejected};
use crate::step::{Account, Reject};

/// Each row of the quarantine repeats its file's header, so rejected records are written this many bytes at a time.
const SLICE_BYTES: usize = 4 << 20;

const NOT_SHOWN: &str = "(not shown, because the stream masks a column; see the quarantine)";

impl Worker<'_, '_> {
    /// Returns text that may quote a record, for a log or a report, unless the stream masks a column.
    pub(super) fn quote(&self, text: &str) -> String {
        if self.processor.definition.masks() { NOT_SHOWN } else { text }.to_owned()
    }

    pub(super) fn account_for(&mut self, mut account: Account, chunk: u64, origins: &Origins) -> Result<()> {
        if let Some((origin, codes)) = account.halt {
            return Err(Error::fatal(format!(
                "{} fails {}; `on_error: fail` stops the stream",
                origins.place(origin),
                codes.join(", ")
            ))
            .with_halt(origins.halt(origin, &codes)));
        }
        for failures in account.failures {
            let rule = (failures.code, failures.level);
            if let Some((count, _)) = self.stats.checks.get_mut(&rule) {
                *count += failures.count;
            } else {
                let text = self.quote(&excerpt(&origins.record(failures.origin)));
                let example = Example { chunk, place: origins.place(failures.origin), text };
                self.stats.checks.insert(rule, (failures.count, example));
            }
        }
        account.rejects.sort_by_key(|reject| reject.origin);
        let Some(first) = account.rejects.first() else { return Ok(()) };
        if self.stats.first_reject.is_none() {
            let text = self.quote(&first.detail);
            self.stats.first_reject = Some(Example { chunk, place: origins.place(first.origin), text });
        }
        self.write_rejects(account.rejects, chunk, origins)
    }

    fn write_rejects(&mut self, rejects: Vec<Reject>, chunk: u64, origins: &Origins) -> Result<()> {
        let mut provenance = Provenance {
            batch: self.batch.checkpoint.next_batch(),
            source: None,
            header: None,
            now: self.batch.context.now,
        };
        let mut lines = Vec::new().into_iter();
        let originals = if let Origins::Records { originals, .. } = origins { Some(*originals) } else { None };
        let member = originals.and_then(Originals::member);
        if let Origins::Records { originals, split, .. } = origins {
            provenance.source = Some(&split.name);
            provenance.header = originals.header();
            // A record that fails again in a replay goes back under its first batch and time.
            if let Some(first) = &split.first_arrival {
                provenance.batch = first.batch;
                provenance.now = first.quarantined_at;
            }
            lines = originals.lines(rejects.iter().map(|reject| reject.origin)).into_iter();
        }

        let shared_bytes = provenance.source.map_or(0, str::len) + provenance.header.map_or(0, str::len);
        let mut slice = Vec::new();
        let mut bytes = 0;
        for Reject { origin, position, reason, column, detail, codes, claims } in rejects {
            let record = origins.record(origin);
            let exact =
                originals.and_then(|originals| originals.bytes(origin)).filter(|bytes| *bytes != record.as_bytes());
            let envelope = originals.and_then(|originals| originals.envelopes().get(origin as usize));
            let row = Rejected {
                position: provenance.source.is_some().then_some(position),
                claimed: claims.spell(&self.plan.steps.states),
                line: lines.next(),
                bytes: exact.map(<[u8]>::to_vec),
                envelope: envelope.cloned().unwrap_or_default(),
                record,
                codes,
                detail: match member {
                    Some(member) => format!("{detail} (in {member})"),
                    None => detail,
                },
                reason,
                column,
            };
            bytes += shared_bytes + row.record.len() + row.detail.len();
            slice.push(row);
            if bytes >= SLICE_BYTES {
                self.quarantine.write(&quarantine::rows(&std::mem::take(&mut slice), &provenance)?, chunk)?;
                bytes = 0;
            }
        }
        self.quarantine.write(&quarantine::rows(&slice, &provenance)?, chunk).map(drop)
    }
}
