//! Files on a disk: listing them, and telling whether one is still being written.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use walkdir::WalkDir;

use super::scope::Scope;
use crate::error::{Error, Result};
use crate::record::FileVersion;
use crate::storage::{Allowlist, Location};

/// Returns the files, and a warning for each thing that could not be looked at.
pub fn list(root: &Path, scope: &Scope, allowlist: Option<&Allowlist>) -> Result<(Vec<FileVersion>, Vec<String>)> {
    let (mut files, mut warnings) = (Vec::new(), Vec::new());
    if let Some(name) = &scope.only {
        return Ok((
            Vec::from_iter(fs::metadata(root.join(name)).map(|metadata| version(name.clone(), &metadata))),
            warnings,
        ));
    }
    let relative = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
    let walk = WalkDir::new(root).follow_links(true).max_depth(scope.max_depth).into_iter();
    // Another stream's table is not input either.
    let is_table = |entry: &walkdir::DirEntry| entry.file_type().is_dir() && entry.path().join("_delta_log").is_dir();
    let leads_outside = |entry: &walkdir::DirEntry| {
        let is_outside =
            |list: &Allowlist| !entry.path().canonicalize().is_ok_and(|target| list.permits(&Location::Local(target)));
        entry.path_is_symlink() && allowlist.is_some_and(is_outside)
    };
    for entry in walk.filter_entry(|entry| {
        entry.depth() == 0 || !(scope.passes_over(&relative(entry.path())) || is_table(entry) || leads_outside(entry))
    }) {
        let described = entry.and_then(|entry| {
            let path = relative(entry.path());
            let is_input = entry.file_type().is_file() && scope.matches(&path);
            is_input.then(|| Ok((path, entry.metadata()?))).transpose()
        });
        match described {
            Ok(None) => {}
            Ok(Some((path, metadata))) => match path.into_os_string().into_string() {
                Ok(path) => files.push(version(path, &metadata)),
                Err(path) => warnings.push(format!("passed over {path:?}, whose name is not UTF-8; rename it")),
            },
            Err(error) if error.depth() == 0 => return Err(unreadable_root(root, &error.into())),
            Err(error) if error.io_error().is_some_and(|error| error.kind() == ErrorKind::NotFound) => {}
            Err(error) => warnings.push(format!("passed over a part of the source: {error}")),
        }
    }
    Ok((files, warnings))
}

pub fn unreadable_root(root: &Path, error: &io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => {
            Error::missing(format!("the source {} does not exist; create it, or correct the path", root.display()))
        }
        ErrorKind::PermissionDenied | ErrorKind::NotADirectory => {
            Error::fatal(format!("cannot read the source {}: {error}", root.display()))
        }
        _ => Error::transient(format!("cannot read the source {}: {error}", root.display())),
    }
}

/// The change time cannot be set back, as the modification time can.
pub fn version(path: String, metadata: &Metadata) -> FileVersion {
    let modified = metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
    FileVersion {
        path,
        size: metadata.len(),
        modified,
        tag: format!("{}@{}.{:09}", metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
    }
}

pub fn open(path: &Path) -> io::Result<File> {
    // The name may have become a pipe since it was listed.
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

pub fn unchanged_for(metadata: &Metadata) -> Duration {
    let changed = UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    SystemTime::now().duration_since(changed).unwrap_or_default()
}

/// `None` where the system cannot tell. The kernel grants a read lease only on a file that nobody has open to write.
#[cfg(target_os = "linux")]
pub fn has_writer(file: &File) -> Option<bool> {
    use std::os::fd::AsRawFd;
    const F_SETSIG: libc::c_int = 10;
    // ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS. On a network mount the writer may be elsewhere.
    const LOCAL_FILE_SYSTEMS: [u32; 7] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010];
    let descriptor = file.as_raw_fd();
    // SAFETY: the descriptor stays open, and `statfs` is plain data for which zeroes are valid.
    unsafe {
        let mut system: libc::statfs = std::mem::zeroed();
        if libc::fstatfs(descriptor, &mut system) != 0 || !LOCAL_FILE_SYSTEMS.contains(&(system.f_type as u32)) {
            return None;
        }
        // A writer that came during the lease would raise SIGIO, which kills. SIGURG is ignored.
        if libc::fcntl(descriptor, F_SETSIG, libc::SIGURG) != 0 {
            return None;
        }
        if libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_RDLCK) != 0 {
            return (io::Error::last_os_error().kind() == ErrorKind::WouldBlock).then_some(true);
        }
        libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_UNLCK);
    }
    Some(false)
}

#[cfg(not(target_os = "linux"))]
pub fn has_writer(_: &File) -> Option<bool> {
    None
}
