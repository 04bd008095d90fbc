//! Reads and writes deletion vectors, which remove rows from a table without rewriting their files.

use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor as KernelDescriptor;
use delta_kernel::actions::deletion_vector_writer::{KernelDeletionVector, StreamingDeletionVectorWriter};
use deltalake::kernel::{Action, Add, DeletionVectorDescriptor, StorageType};
use indexmap::IndexMap;
use roaring::RoaringTreemap;
use serde_json::value::RawValue;
use tokio::task::block_in_place;
use uuid::Uuid;

use super::Table;
use super::locate::TouchedFile;
use super::name::vector_name;
use super::stored::{StoredFile, record_count};
use crate::error::{Error, Result};

/// The Z85 encoding of a UUID has this many characters. A folder's name may come before them.
const ENCODED_ID_CHARS: usize = 20;

/// Returns the name of the file that a descriptor points into, or `None` if it holds its vector itself.
pub(super) fn file_name(storage_type: &str, path_or_inline: &str) -> Option<String> {
    match storage_type {
        "u" => {
            let id = z85::decode(path_or_inline.get(path_or_inline.len().checked_sub(ENCODED_ID_CHARS)?..)?).ok()?;
            Uuid::from_slice(&id).ok().map(vector_name)
        }
        "p" => Some(path_or_inline.to_owned()),
        _ => None,
    }
}

impl Table {
    /// Returns the numbers of the rows that the file's deletion vector removes.
    pub(super) fn deleted_rows(&self, file: &StoredFile) -> Result<RoaringTreemap> {
        let Some(vector) = file.deletion_vector.clone() else { return Ok(RoaringTreemap::new()) };
        let url = self.folder.url()?;
        let read = || {
            let DeletionVectorDescriptor { storage_type, path_or_inline_dv, offset, size_in_bytes, cardinality } =
                vector;
            let vector = KernelDescriptor::try_new(
                storage_type.as_ref().parse()?,
                path_or_inline_dv,
                offset,
                size_in_bytes,
                cardinality,
            )?;
            vector.read(self.log.engine(None).storage_handler(), &url)
        };
        block_in_place(read).map_err(|error| self.folder.explain(&error))
    }

    /// Whether a deletion vector is the better way to remove the rows. Once most of a file is deleted, readers gain more
    /// from a rewrite than it costs.
    pub(super) fn prefers_vector(&self, file: &TouchedFile) -> bool {
        let deleted =
            file.add.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality as u64) + file.replaced.len();
        self.configuration.is_enabled("delta.enableDeletionVectors")
            && self.configuration.protocol.has("deletionVectors")
            && record_count(&file.add).is_some_and(|rows| 2 * deleted <= rows)
    }

    /// Stores a new vector for each of the files, and returns the actions that add the files again with those.
    pub(super) async fn add_vectors(&self, files: &[&TouchedFile], batch: u64) -> Result<Vec<Action>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let id = self.tag().new_vector_id(batch);
        let mut bytes = Vec::new();
        let mut writer = StreamingDeletionVectorWriter::new(&mut bytes);
        let mut actions = Vec::new();
        for file in files {
            let mut vector = KernelDeletionVector::new();
            vector.add_deleted_row_indexes(self.deleted_rows(&file.stored)? | &file.replaced);
            let written = writer.write_deletion_vector(vector).map_err(Error::fatal)?;
            let descriptor = DeletionVectorDescriptor {
                storage_type: StorageType::UuidRelativePath,
                path_or_inline_dv: z85::encode(id.as_bytes()),
                offset: Some(written.offset),
                size_in_bytes: written.size_in_bytes,
                cardinality: written.cardinality,
            };
            let stats = file.add.stats.as_deref().map(with_wide_bounds).transpose()?;
            actions.push(Action::Add(Add {
                deletion_vector: Some(descriptor),
                data_change: true,
                stats,
                ..file.add.clone()
            }));
        }
        writer.finalize().map_err(Error::fatal)?;
        self.folder.write(&vector_name(id), bytes.into()).await.map(|()| actions)
    }
}

/// Marks statistics as bounds that a deleted row may have set. The values stay text, since a decimal would lose digits
/// if it passed through a float.
fn with_wide_bounds(stats: &str) -> Result<String> {
    let mut members: IndexMap<String, &RawValue> = serde_json::from_str(stats)?;
    members.insert("tightBounds".to_owned(), RawValue::FALSE);
    Ok(serde_json::to_string(&members)?)
}
