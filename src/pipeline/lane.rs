//! One worker's way to one sink.

use arrow::array::RecordBatch;

use super::Stream;
use super::plan::{self, Outlet, Plan};
use super::process::Sample;
use crate::definition::{FileCompression, FileFormat, Sink};
use crate::error::{Result, excerpt};
use crate::record::Reason;
use crate::sink::outbox::Outbox;
use crate::sink::{Message, Preview, RetryPolicy, Writer};
use crate::step::Reject;
use crate::table::{Encoding, TableWriter, Tag, fits_folder};

pub struct Lane<'a> {
    pub outlet: &'a Outlet,
    pub writer: Writer<'a>,
    /// Such as `sinks[0].kafka`.
    pub field: String,
    max_size: Option<usize>,
    /// Its partition values are kept nowhere but in the names of folders.
    is_plain: bool,
}

impl Stream {
    pub(super) fn lane<'a>(
        &'a self,
        plan: &'a Plan,
        position: usize,
        sample: Option<Sample>,
        patience: &'a RetryPolicy<'a>,
    ) -> Result<Lane<'a>> {
        let outlet = &plan.outlets[position];
        let sink = self.definition.sinks.get(position);
        let batch = self.checkpoint.next_batch();
        let client = self.couriers.get(&position);
        let is_live = plan::is_live(&self.definition);
        let files = |folder, layout, encoding, tag: Tag| {
            TableWriter::new(folder, layout, encoding, tag.at(Some(batch))).map(Box::new).map(Writer::Files)
        };
        let writer = match (sink, &self.places.destinations[position], &outlet.layout, client) {
            _ if let Some(sample) = sample => Writer::Preview(Preview::new(sample.rows_kept)),
            (_, Some(to), Some(layout), _) => files(
                &to.folder,
                layout,
                Encoding::Delta(to.options.compression),
                Tag::of(&self.definition.stream_id()),
            )?,
            (Some(Sink::Files(sink)), _, Some(layout), _) => {
                let encoding = match sink.format {
                    FileFormat::Parquet => Encoding::Parquet(sink.codec()?),
                    format => Encoding::Text(format, sink.compression.unwrap_or(FileCompression::None)),
                };
                files(&self.places.plain[&position], layout, encoding, self.plain_tag())?
            }
            (Some(Sink::Console(console)), ..) if is_live => Writer::LiveConsole(console, batch),
            (Some(Sink::Console(console)), ..) => Writer::Preview(Preview::new(console.row_limit())),
            (Some(Sink::Kafka(_)), .., Some(client)) if is_live => Writer::Live(&**client, patience),
            (.., Some(_)) => Writer::Outbox(Box::new(Outbox::new(&self.places.checkpoint, batch)?)),
            // A plan without columns gives its sinks nothing.
            _ => Writer::Preview(Preview::default()),
        };
        Ok(Lane {
            field: sink.map(|sink| sink.field(position)).unwrap_or_default(),
            max_size: client.and_then(|client| client.max_size()),
            is_plain: self.places.plain.contains_key(&position),
            outlet,
            writer,
        })
    }
}

impl Lane<'_> {
    /// The rows that the sink can never take. `messages` are those rows, if it takes messages.
    pub fn misfits(&self, rows: &RecordBatch, messages: &[Message]) -> Result<Vec<(usize, Reject)>> {
        let mut misfits = Vec::new();
        for &column in self.outlet.layout.iter().flat_map(|layout| &layout.required) {
            let name = rows.schema_ref().field(column).name();
            let values = rows.column(column);
            let missing = (0..values.len()).filter(|&row| values.is_null(row));
            misfits.extend(missing.map(|row| {
                (row, Reject::new(Reason::Check, Some(name), format!("the table declares `{name}` NOT NULL")))
            }));
        }
        for (row, message) in messages.iter().enumerate() {
            if let Some(limit) = self.max_size.filter(|&limit| message.size() > limit) {
                let size = message.size();
                let sink = &self.field;
                let detail = format!(
                    "its message of {size} bytes is too large for {sink}, which takes {limit}; see `message.max.bytes`"
                );
                misfits.push((row, Reject::new(Reason::Check, None, detail)));
            }
        }
        for name in self.outlet.layout.iter().filter(|_| self.is_plain).flat_map(|layout| &layout.partition_by) {
            let values = rows.column(rows.schema_ref().index_of(name)?);
            let detail = || format!("`{}` is too long for the name of a folder in {}", excerpt(name), self.field);
            let too_long = (0..rows.num_rows()).filter(|&row| !fits_folder(name, values, row));
            misfits.extend(too_long.map(|row| (row, Reject::new(Reason::Check, Some(name), detail()))));
        }
        Ok(misfits)
    }
}
