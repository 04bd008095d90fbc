//! Sealed JSON states its format and ends in a checksum, so that a damaged file is never read as progress.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result};
use crate::record::{FORMAT, OLDEST_FORMAT};
use crate::storage::Folder;

const ENDING_BYTES: usize = r#","checksum":"0123456789abcdef"}"#.len();

fn ending(body: &[u8]) -> String {
    format!(r#","checksum":"{:016x}"}}"#, xxh3_64(body))
}

/// Serializes `object`, which must have a member named `format`, and appends the checksum as its last member.
pub fn seal(object: &impl Serialize) -> Result<Vec<u8>> {
    let mut json = serde_json::to_vec(object)?;
    json.pop();
    json.extend(ending(&json).bytes());
    Ok(json)
}

pub fn unseal<T: DeserializeOwned>(folder: &Folder, name: &str, json: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Envelope {
        format: u32,
    }
    let Envelope { format } = serde_json::from_slice(json).map_err(|cause| damaged(folder, name, cause))?;
    if format > FORMAT {
        return Err(Error::fatal(format!(
            "the checkpoint {} has format {format}, and this release reads up to {FORMAT}; upgrade Alluvium",
            folder.location
        )));
    }
    if format < OLDEST_FORMAT {
        return Err(Error::fatal(format!(
            "the checkpoint {} has format {format}, which no release stored; load into a new table and checkpoint",
            folder.location
        )));
    }
    let (body, end) = json.split_at(json.len().saturating_sub(ENDING_BYTES));
    if end != ending(body).as_bytes() {
        return Err(damaged(folder, name, "its checksum is wrong"));
    }
    serde_json::from_slice(json).map_err(|cause| damaged(folder, name, cause))
}

pub fn damaged(folder: &Folder, name: &str, cause: impl std::fmt::Display) -> Error {
    Error::fatal(format!("{}/{name} is damaged ({cause}); restore it from a backup", folder.location))
}
