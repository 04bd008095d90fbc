//! Places the stage that keeps a shard's keys, and makes sure that every keyed step can work with those keys alone.

use super::Planner;
use crate::error::{Error, Result};
use crate::schema::find_columns;
use crate::step::shard::KeyShard;

#[derive(Default)]
pub struct Sharding {
    /// Once the stage is placed, this has the current position of each `by` column that is still unchanged.
    columns: Option<Vec<Option<usize>>>,
    /// The stage goes no earlier than this link.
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

    /// Adds the stage, unless it is there. It goes as early as its columns have the same values, so that a shard spends
    /// little on the rows of others. With a watermark it stays late, so that every record moves that in every shard.
    pub(super) fn place_shard(&mut self) -> Result<()> {
        let (definition, schema) = (self.definition, self.schema());
        let Some(shard) =
            definition.key_shard().filter(|_| self.sharding.columns.is_none() && !schema.fields().is_empty())
        else {
            return Ok(());
        };
        let by = shard.by.as_ref().map_or(&[][..], |by| by);
        let mut columns =
            find_columns(schema.fields(), by).map_err(|error| error.at("shard.by").at(definition.source.field()))?;
        self.sharding.columns = Some(columns.iter().copied().map(Some).collect());
        let mut link = self.links.len();
        while link > self.sharding.earliest_link
            && definition.watermark.is_none()
            && let Some(sources) = columns.iter().map(|&column| self.links[link - 1].sources[column]).collect()
        {
            (columns, link) = (sources, link - 1);
        }
        self.insert(link, KeyShard { index: shard.index, count: shard.count, columns });
        Ok(())
    }
}
