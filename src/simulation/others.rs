//! What other programs do around a stream: they fill its table first, give it features, and rename, rotate and
//! overwrite its files.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use deltalake::DeltaTable;
use deltalake::logstore::{StorageConfig, default_logstore};
use object_store::ObjectStoreExt;
use object_store::prefix::PrefixStore;
use serde_json::json;

use super::model::{File, Kind, Row};
use super::world::{Job, Verdict, World};

impl World {
    pub async fn fill_table(&self) {
        if let Some(Row { id, k, v, .. }) = self.scenario.first_row {
            self.append("out", &[("id", id), ("k", k), ("v", v)], self.scenario.is_partitioned).await;
        }
    }

    /// Adds the next value of `k` to the table that the stream looks up, unless that has them all.
    pub async fn extend_known_keys(&mut self) {
        if self.scenario.looks_up && self.known_keys < 3 {
            self.story.push(format!("the key {} becomes known", self.known_keys));
            self.append("known", &[("k", self.known_keys)], false).await;
            self.known_keys += 1;
        }
    }

    async fn append(&self, table: &str, row: &[(&str, i64)], is_partitioned: bool) {
        let folder = self.folder(table);
        let columns =
            row.iter().map(|&(name, value)| (name, Arc::new(Int64Array::from(vec![value])) as ArrayRef, true));
        let within = Arc::new(PrefixStore::new(Arc::clone(&folder.store), folder.prefix.clone()));
        let log =
            default_logstore(within, Arc::clone(&folder.store), &folder.url().unwrap(), &StorageConfig::default());
        let table = crate::table::load(&folder).await.unwrap().unwrap_or_else(|| DeltaTable::new(log));
        let write = table.write([RecordBatch::try_from_iter_with_nullable(columns).unwrap()]);
        write.with_partition_columns(is_partitioned.then_some("k")).await.unwrap();
    }

    /// Adds row ids and a constraint that every row meets, so that a batch which is on its way has to be written again.
    pub async fn constrain_table(&mut self) -> Verdict {
        let folder = self.folder("out");
        let Some(table) = crate::table::load(&folder).await.map_err(|error| error.to_string())? else { return Ok(()) };
        let version = table.version().unwrap() + 1;
        self.story.push(format!("another program adds a constraint in version {version}"));
        let mut metadata = json!(table.snapshot().unwrap().metadata());
        metadata["configuration"][format!("delta.constraints.c{version}")] = format!("{version} > 0").into();
        let mut features = vec!["appendOnly", "invariants", "checkConstraints", "domainMetadata", "rowTracking"];
        let mut protocol = json!({"minReaderVersion": 1, "minWriterVersion": 7});
        if self.scenario.has_vectors {
            features.push("deletionVectors");
            protocol["minReaderVersion"] = 3.into();
            protocol["readerFeatures"] = json!(["deletionVectors"]);
        }
        protocol["writerFeatures"] = features.into();
        let commit = format!("{}\n{}", json!({"protocol": protocol}), json!({"metaData": metadata}));
        let created = folder.create(&format!("_delta_log/{version:020}.json"), commit.into()).await;
        created.map(drop).map_err(|error| error.to_string())
    }

    /// Whether the ledger has all that the file holds now, under the name that it has now.
    pub async fn has_loaded(&self, file: usize) -> Verdict<bool> {
        let file = &self.files[file];
        let checkpoint = self.checkpoint().await?;
        let loaded = checkpoint.ledger().get(&file.name).and_then(|entry| entry.consumed);
        Ok(loaded
            .is_some_and(|loaded| loaded.content.hash[1] == xxhash_rust::xxh3::xxh3_128(file.text().as_bytes()) as u64))
    }

    pub async fn move_a_file(&mut self) -> Verdict {
        self.start_faulty(Job::Run).await?;
        let at = self.dice.usize(..self.files.len());
        let rows = self.sound_rows();
        let File { name, fails, is_overwritten, .. } = self.files[at].clone();
        let has_loaded = self.has_loaded(at).await?;
        let replaces = self.scenario.kind == Kind::Replace;
        match self.dice.u8(..4) {
            _ if fails || is_overwritten || (replaces && !has_loaded) => return Ok(()),
            0 if has_loaded && !replaces => {
                self.story.push(format!("{name} is overwritten with rows that overlap its own"));
                self.files[at].is_overwritten = true;
                let overlapping = File::new(name.clone(), [&self.files[at].rows[1..], &rows].concat());
                self.bucket.objects.put(&format!("in/{name}").into(), overlapping.text().into()).await.unwrap();
                return Ok(());
            }
            1 if has_loaded && !replaces => self.files[at].is_overwritten = true,
            choice => {
                self.files[at].name = format!("{}-{name}", self.story.len());
                self.story.push(format!("{name} is renamed to {}", self.files[at].name));
                let [from, to] = [&name, &self.files[at].name].map(|name| format!("in/{name}").into());
                self.bucket.objects.rename(&from, &to).await.unwrap();
                if choice == 2 {
                    return Ok(());
                }
            }
        }
        self.files.push(File::new(name, rows));
        self.put(self.files.len() - 1).await;
        Ok(())
    }
}
