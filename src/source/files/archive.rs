//! The folder to which `clean_source: archive` moves files, and from which a rebuild reads them again.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::list::version_of;
use super::scope::Scope;
use super::{VersionReader, local};
use crate::error::Result;
use crate::format::ReadError;
use crate::record::{Content, FileEntry, FileVersion};
use crate::storage::{Allowlist, Folder, Listed, Location, Upload};

/// Copies a file into the archive. If its name is taken there, the batch is added to it. This function blocks.
pub fn store(archive: &Folder, source: &Folder, version: &FileVersion, batch: u64) -> Result<(), ReadError> {
    let mut name = version.path.clone();
    if Handle::current().block_on(archive.head(&name))?.is_some() {
        let stem = name.rfind('/').map_or(0, |slash| slash + 1);
        name.insert_str(name[stem..].find('.').map_or(name.len(), |dot| stem + dot), &format!("-batch{batch}"));
    }
    let mut upload = Upload::new(archive, &name)?;
    let mut bytes = VersionReader::open(source, version)?;
    let mut left = version.size;
    while left > 0 {
        let mut part = Vec::new();
        let count = bytes.by_ref().take(1 << 20).read_to_end(&mut part).map_err(ReadError::from);
        left -= bytes.with_real_cause(count)? as u64;
        upload.send(part)?;
    }
    Ok(upload.finish_and_wait()?)
}

/// Finds the archived copies of loaded files, by the paths that those had. A copy counts only if it holds the very bytes
/// that were loaded.
pub async fn find(
    archive: &Folder,
    loaded: &[&FileEntry],
    allowlist: Option<&Allowlist>,
) -> Result<HashMap<String, FileVersion>> {
    static BATCH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"-batch\d+((\.[^/]*)?)$").unwrap());
    let mut candidates = HashMap::<String, Vec<FileVersion>>::new();
    candidates.extend(loaded.iter().map(|entry| (entry.version.path.clone(), Vec::new())));
    let mut note = |copy: FileVersion| {
        for path in [BATCH.replace(&copy.path, "$1").as_ref(), &copy.path] {
            if let Some(copies) = candidates.get_mut(path) {
                copies.push(copy.clone());
            }
        }
    };
    match &archive.location {
        _ if loaded.is_empty() => {}
        Location::Local(root) if !root.exists() => {}
        Location::Local(root) => {
            drop(block_in_place(|| local::walk(root, Path::new(""), &Scope::everything(), allowlist, note))?)
        }
        Location::Cloud { .. } => {
            let each = |listed| {
                if let Listed::Object(object) = listed {
                    note(version_of(archive.relative(&object.location), &object));
                }
            };
            archive.list(each).await?;
        }
    }
    let mut found = HashMap::new();
    for entry in loaded {
        let (Some(consumed), Some(copies)) = (entry.consumed, candidates.remove(&entry.version.path)) else { continue };
        for copy in copies.into_iter().filter(|copy| copy.size == consumed.content.bytes) {
            if starts_with(archive, &copy, consumed.content)? {
                found.insert(entry.version.path.clone(), copy);
                break;
            }
        }
    }
    Ok(found)
}

/// Whether a file can be read, and starts with this content.
pub fn starts_with(folder: &Folder, version: &FileVersion, content: Content) -> Result<bool> {
    if version.size < content.bytes {
        return Ok(false);
    }
    match block_in_place(|| VersionReader::open(folder, version)?.content_to(content.bytes)) {
        Err(ReadError::Batch(error)) => Err(error),
        read => Ok(read.is_ok_and(|read| read == content)),
    }
}
