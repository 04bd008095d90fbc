//! Places the stages that keep a shard's keys, and makes sure that every keyed step can work with those keys alone.

use super::Planner;
use crate::error::{Error, Result};
use crate::schema::find_columns;
use crate::step::shard::{AssignRows, DropForeignRows, KeyShard};

#[derive(Default)]
pub struct Sharding {
    /// Once the stages are placed, this has the current position of each `by` column that is still unchanged.
    columns: Option<Vec<Option<usize>>>,
    /// The rows of other shards are dropped no earlier than at this link.
    earliest_link: usize,
}

impl Sharding {
    /// Follows the columns through a stage. `sources` has, for each column of its output, the column that it copies.
    pub fn follow(&mut self, sources: &[Option<usize>]) {
        for place in self.columns.iter_mut().flatten() {
            *place = place.and_then(|column| sources.iter().position(|source| *source == Some(column)));
        }
    }
}

impl Planner<'_> {
    /// Returns the shard as a step with these keys sees it, if the stream is sharded by key.
    pub(super) fn shard_for(&mut self, keys: &[usize]) -> Result<Option<KeyShard>> {
        self.place_shard()?;
        let Some((shard, columns)) = self.definition.key_shard().zip(self.sharding.columns.as_ref()) else {
            return Ok(None);
        };
        let columns = columns.iter().map(|column| column.filter(|column| keys.contains(column))).collect::<Option<_>>();
        let columns = columns.ok_or_else(|| {
            Error::invalid("rows with the same keys would reach different shards; every keyed step needs the columns of `shard.by`, unchanged, among its keys")
        })?;
        Ok(Some(KeyShard { index: shard.index, count: shard.count, columns }))
    }

    /// Takes note of a check with `max_error_rate`, which has to judge a file alike in every shard.
    pub(super) fn require_all_rows(&mut self) -> Result<()> {
        if self.sharding.columns.is_some() {
            return Err(Error::invalid(
                "with `shard.by`, a check with `max_error_rate` must come before every step or rule that keeps state",
            ));
        }
        self.sharding.earliest_link = self.links.len();
        Ok(())
    }

    /// Adds the stages, unless they are there. Rows are dropped as early as possible, so that a shard spends little on
    /// those of others. With a watermark they are dropped late, so that every record moves it in every shard.
    pub(super) fn place_shard(&mut self) -> Result<()> {
        let (definition, schema) = (self.definition, self.schema());
        let Some(shard) =
            definition.key_shard().filter(|_| self.sharding.columns.is_none() && !schema.fields().is_empty())
        else {
            return Ok(());
        };
        let by = shard.by.as_ref().map_or(&[][..], |by| by);
        let columns =
            find_columns(schema.fields(), by).map_err(|error| error.at("shard.by").at(definition.source.field()))?;
        self.sharding.columns = Some(columns.iter().copied().map(Some).collect());
        let earliest = if definition.watermark.is_some() { self.links.len() } else { self.sharding.earliest_link };
        let (link, columns) = self.trace_back(columns, 0);
        self.insert(link.max(earliest), DropForeignRows(shard.index));
        self.insert(
            link,
            AssignRows { shard: KeyShard { index: shard.index, count: shard.count, columns }, is_first: link == 0 },
        );
        Ok(())
    }
}
