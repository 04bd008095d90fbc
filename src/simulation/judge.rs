//! The end of a seed's run: compares the sinks with the model, and then damages the stored data in one way, which must
//! stop the stream.

use std::collections::{BTreeMap, BTreeSet};

use arrow::json::ArrayWriter;
use deltalake::kernel::LogicalFileView;
use object_store::ObjectStoreExt;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use roaring::RoaringTreemap;
use serde_json::Value;

use super::model::{Kind, Row, sorted};
use super::store::{Faults, Life, Trap, Verb};
use super::world::{Job, Verdict, World};
use crate::operation::query::Tables;
use crate::operation::verify::verify;
use crate::storage::Folder;

fn numbers<'a>(rows: impl IntoIterator<Item = &'a Value>) -> Vec<[i64; 3]> {
    let number = |value: &Value| value.as_i64().or_else(|| value.as_str()?.parse().ok()).unwrap_or(i64::MIN);
    sorted(rows.into_iter().map(|row| ["id", "k", "v"].map(|name| number(&row[name]))))
}

fn same<T: PartialEq + std::fmt::Debug>(what: &str, found: &[T], expected: &[T]) -> Verdict {
    if found == expected { Ok(()) } else { Err(format!("{what} has {found:?}\nand should have {expected:?}")) }
}

/// Decodes a file's deletion vector as the protocol describes it: a size and a magic number, and then the bitmap.
async fn deleted_rows(table: &Folder, file: &LogicalFileView) -> Verdict<RoaringTreemap> {
    let Some(vector) = file.deletion_vector_descriptor() else { return Ok(RoaringTreemap::new()) };
    let id = uuid::Uuid::from_slice(&z85::decode(&vector.path_or_inline_dv).unwrap()).unwrap();
    let bytes = table.read(&format!("deletion_vector_{id}.bin")).await.unwrap().ok_or("a deletion vector is gone")?;
    Ok(RoaringTreemap::deserialize_from(&bytes[vector.offset.unwrap() as usize + 8..]).unwrap())
}

impl World {
    async fn run_well(&mut self, job: Job, faults: Faults) -> Verdict {
        self.run(job, faults).await.map_err(|error| format!("{job:?} fails on a sound store: {error}"))
    }

    pub async fn judge(&mut self) -> Verdict {
        self.deliver_sound().await;
        // Only upkeep and the renaming of plain files need to delete, so other streams must work without deleting.
        let cannot_delete = !self.scenario.has_other_sinks && self.dice.u8(..4) == 0;
        self.run_well(Job::Run, Faults { cannot_delete, ..Faults::default() }).await?;
        for _ in self.known_keys..3 {
            self.extend_known_keys().await;
        }
        if self.scenario.replays {
            self.run_well(Job::Replay, Faults::default()).await?;
        }
        let (rows, rejected) = self.scenario.expected(&self.files);
        same("the table", &numbers(&self.read("out").await?), &rows)?;
        if self.scenario.drifts {
            self.judge_drifting_column().await?;
        }
        if let Some(versions) = self.scenario.versions(&self.files) {
            let validity = |row: Value| ["id", "_valid_from", "_valid_to"].map(|name| row[name].as_i64());
            let expected = versions.into_iter().map(|version| [Some(version.row.id), Some(version.from), version.to]);
            same("the history", &sorted(self.read("out").await?.into_iter().map(validity)), &sorted(expected))?;
        }
        let records = self.read("bad").await?.into_iter().map(|row| row["record"].as_str().unwrap_or("").to_owned());
        same("the quarantine", &sorted(records), &rejected)?;
        if self.has_second_table {
            let even: Vec<_> = rows.iter().copied().filter(|[_, k, _]| k % 2 == 0).collect();
            same("the second table", &numbers(&self.read("even").await?), &even)?;
        }
        if let Some(owed) = self.owed_to_second_table
            && self.second_table().await?.and_then(|table| table.batch()) < Some(owed)
        {
            return Err(format!("the dropped table lacks batch {owed}, which was committed for it"));
        }
        if self.scenario.has_other_sinks {
            same("the plain folder", &numbers(&self.read_plain().await?), &rows)?;
            let sent = BTreeSet::from_iter(
                self.sent.0.lock().iter().map(|message| (message.id.clone(), message.value.clone())),
            );
            let values: Vec<Value> = sent.iter().map(|(_, json)| serde_json::from_str(json).unwrap()).collect();
            same("the custom sink, by id,", &numbers(&values), &rows)?;
        }
        if !matches!(self.scenario.kind, Kind::Replace | Kind::Snapshot) {
            let delivered: usize = self.files.iter().filter(|file| !file.fails).map(|file| file.rows.len()).sum();
            let read = self.checkpoint().await?.progress().map(|progress| progress.totals.counts.rows_read);
            same("`rows_read`", &[read], &[Some(delivered as u64)])?;
        }
        let definition = self.scenario.definition(false, self.has_second_table);
        let storage = self.storage();
        let report =
            async { verify(&Tables::of_stream(&definition, &storage).await?, &Default::default()).await }.await;
        report
            .map_err(|error| error.to_string())
            .and_then(|report| if report.ok { Ok(()) } else { Err(report.to_string()) })
    }

    /// Every file must hold `w` under the table's type, whichever type the column had when its row came.
    async fn judge_drifting_column(&self) -> Verdict {
        let rows = self.read("out").await?;
        let expected = Vec::from_iter(rows.iter().map(|row| row["id"].as_i64().and_then(Row::w)));
        same("the column `w`", &Vec::from_iter(rows.iter().map(|row| row["w"].as_f64())), &expected)?;
        let kinds = BTreeSet::from_iter(rows.iter().filter(|row| !row["w"].is_null()).map(|row| row["w"].is_f64()));
        if kinds.len() > 1 { Err("the table has files with `w` under two types".to_owned()) } else { Ok(()) }
    }

    pub async fn sabotage(&mut self) -> Verdict {
        let objects = self.bucket.objects.clone();
        let act = self.dice.u8(..8);
        let lost = match act {
            0 => self.paths("progress").await,
            1 => self.paths("out").await,
            // The table is restored from a backup that is two batches old.
            2 | 3 if self.scenario.kind == Kind::Append => {
                let mut backup = BTreeMap::new();
                for path in self.paths("out").await {
                    backup.insert(path.clone(), objects.get(&path).await.unwrap().bytes().await.unwrap());
                }
                for _ in 0..2 {
                    self.deliver_sound().await;
                    self.run_well(Job::Run, Faults::default()).await?;
                }
                for (path, bytes) in &backup {
                    objects.put(path, bytes.clone().into()).await.unwrap();
                }
                self.paths("out/_delta_log").await.into_iter().filter(|path| !backup.contains_key(path)).collect()
            }
            // Another program's vacuum takes the files of a batch that is committed but not published.
            4 | 5 if self.scenario.kind == Kind::Append => {
                self.deliver_sound().await;
                let traps = vec![Trap { request: (Verb::Put, "/log"), nth: 0, is_after: true, then: Life::Dead }];
                self.run(Job::Run, Faults { traps, ..Faults::default() })
                    .await
                    .err()
                    .ok_or("a dead process went on")?;
                let checkpoint = self.checkpoint().await?;
                let files = &checkpoint.last().ok_or("there is no record")?.writes[0].files;
                files.iter().map(|file| self.folder("out").path(&file.path).unwrap()).collect()
            }
            _ => return Ok(()),
        };
        self.story.push(format!("sabotage {act} deletes {} objects", lost.len()));
        for path in lost {
            objects.delete(&path).await.unwrap();
        }
        self.deliver_sound().await;
        match self.run(Job::Run, Faults::default()).await {
            Err(error) if error.message.to_lowercase().contains("restore") => Ok(()),
            other => Err(format!("after sabotage {act}, the stream should stop and say what to do: {other:?}")),
        }
    }

    /// Reads a table's rows with delta-rs and the Parquet crate alone, independently of the stream's own reader.
    async fn read(&self, name: &str) -> Verdict<Vec<Value>> {
        let folder = self.folder(name);
        let mut rows = Vec::new();
        let Some(table) = crate::table::load(&folder).await.map_err(|error| error.to_string())? else {
            return Ok(rows);
        };
        for file in Vec::from_iter(table.snapshot().unwrap().log_data()) {
            let bytes =
                folder.read(&file.path()).await.unwrap().ok_or_else(|| format!("{name}/{} is gone", file.path()))?;
            let mut json = ArrayWriter::new(Vec::new());
            let reader = ParquetRecordBatchReaderBuilder::try_new(bytes).and_then(|builder| builder.build());
            reader.map_err(|error| error.to_string())?.for_each(|batch| json.write(&batch.unwrap()).unwrap());
            json.finish().unwrap();
            let deleted = deleted_rows(&folder, &file).await?;
            let stored = serde_json::from_slice::<Vec<Value>>(&json.into_inner()).unwrap();
            for (_, mut row) in (0..).zip(stored).filter(|(number, _)| !deleted.contains(*number)) {
                for (name, value) in file.partition_values_map() {
                    row[name] = value.into();
                }
                rows.push(row);
            }
        }
        Ok(rows)
    }

    async fn read_plain(&self) -> Verdict<Vec<Value>> {
        let mut rows = Vec::new();
        for path in self.paths("plain").await.iter().filter(|path| path.extension() == Some("json")) {
            let bytes = self.bucket.objects.get(path).await.unwrap().bytes().await.unwrap();
            rows.extend(serde_json::Deserializer::from_slice(&bytes).into_iter().map(Result::<Value, _>::unwrap));
        }
        Ok(rows)
    }
}
