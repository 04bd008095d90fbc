//! Reads the members of a zip or a tar.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use tempfile::SpooledTempFile;

use super::ReadError;
use super::names::extension;
use crate::error::{Error, excerpt};

/// A temporary copy is held in memory up to this size, and beyond that in a file.
const COPY_IN_MEMORY: usize = 32 << 20;
const TAR_BLOCK: u64 = 512;

/// Takes the bytes of a file or, with its name, those of an archive's member.
pub type ReadMember<'a> = dyn FnMut(&mut dyn Read, Option<&str>) -> Result<(), ReadError> + 'a;

pub fn temporary_file() -> SpooledTempFile {
    tempfile::spooled_tempfile(COPY_IN_MEMORY)
}

pub fn no_room(error: io::Error) -> ReadError {
    Error::transient(format!("cannot set a file aside in the temporary folder: {error}")).into()
}

/// Copies a file that has to be read out of order.
pub fn set_aside(bytes: &mut dyn Read) -> Result<SpooledTempFile, ReadError> {
    let (mut copy, mut buffer) = (temporary_file(), vec![0; 128 << 10]);
    while let count @ 1.. = bytes.read(&mut buffer)? {
        io::Write::write_all(&mut copy, &buffer[..count]).map_err(no_room)?;
    }
    copy.rewind().map_err(no_room).map(|()| copy)
}

pub fn unzip(raw: &mut dyn Read, extensions: &[&str], read: &mut ReadMember) -> Result<Option<String>, ReadError> {
    let mut archive = zip::ZipArchive::new(BufReader::new(set_aside(raw)?)).map_err(io::Error::other)?;
    let mut members = Vec::new();
    for position in 0..archive.len() {
        let member = archive.by_index_raw(position).map_err(io::Error::other)?;
        if !member.is_dir() {
            members.push((position, String::from_utf8_lossy(member.name_raw()).into_owned()));
        }
    }
    read_data(members, extensions, |&position, name| {
        let member = archive.by_index(position).map_err(|error| ReadError::Unreadable(error.to_string()));
        read(&mut member?, Some(name))
    })
}

pub fn untar(raw: &mut dyn Read, extensions: &[&str], read: &mut ReadMember) -> Result<Option<String>, ReadError> {
    let mut archive = tar::Archive::new(set_aside(raw)?);
    let (mut members, mut end) = (Vec::new(), 0);
    for entry in archive.entries_with_seek()? {
        let entry = entry?;
        let (kind, start) = (entry.header().entry_type(), entry.raw_file_position());
        end = start + entry.size().next_multiple_of(TAR_BLOCK);
        if !kind.is_dir() && !kind.is_pax_global_extensions() {
            let bytes = (kind.is_file() || kind.is_contiguous()).then_some((start, entry.size()));
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            members.push((bytes, name.strip_prefix("./").unwrap_or(&name).to_owned()));
        }
    }
    // A tar has no directory, so only the empty block at its end shows that no member is missing.
    let mut copy = archive.into_inner();
    if copy.seek(SeekFrom::End(0))? < end + TAR_BLOCK {
        return Err(io::Error::other("the tar has no end").into());
    }
    read_data(members, extensions, |bytes, name| {
        let Some((start, size)) = *bytes else {
            return Err(ReadError::Unreadable("is a link or a sparse file; make the tar of plain files".to_owned()));
        };
        copy.seek(SeekFrom::Start(start))?;
        read(&mut copy.by_ref().take(size), Some(name))
    })
}

/// Reads the members that are data by their names. Returns a warning if there are others.
fn read_data<T>(
    mut members: Vec<(T, String)>,
    extensions: &[&str],
    mut read: impl FnMut(&T, &str) -> Result<(), ReadError>,
) -> Result<Option<String>, ReadError> {
    members.retain(|(_, name)| !name.split('/').any(is_bookkeeping));
    // If any member has one of the format's extensions, the others are taken for read-me or licence files.
    let is_data = |name: &str| extensions.contains(&extension(name).as_str());
    let has_data = members.iter().any(|(_, name)| is_data(name));
    let is_wanted = |(_, name): &&(T, String)| {
        is_data(name) || !(has_data || name.rsplit('/').next().is_some_and(|name| name.starts_with('_')))
    };
    let (wanted, others): (Vec<_>, Vec<_>) = members.iter().partition(is_wanted);
    for (member, name) in wanted {
        read(member, name).map_err(|error| match error {
            ReadError::Unreadable(cause) => ReadError::Unreadable(format!("{}: {cause}", excerpt(name))),
            other => other,
        })?;
    }
    Ok(others.first().map(|(_, name)| {
        format!("passed over {} member(s) that are not data by their names, such as {}", others.len(), excerpt(name))
    }))
}

/// Whether a path component names something that archivers, desktops or Hadoop's writers leave beside the data.
fn is_bookkeeping(part: &str) -> bool {
    (part != "." && part.starts_with('.'))
        || part.starts_with("~$")
        || ["__MACOSX", "_temporary", "_SUCCESS", "_spark_metadata", "_delta_log"].contains(&part)
}
