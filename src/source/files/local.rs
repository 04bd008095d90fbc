//! Files on a disk: listing them, and telling whether one is still being written.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::panic::resume_unwind;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use walkdir::{DirEntry, WalkDir};

use super::links::{self, Links};
use super::scope::{Scope, with_parents};
use crate::error::{Error, Result};
use crate::record::FileVersion;
use crate::storage::{Allowlist, Location};

const LISTING_THREADS: usize = 4;
const FILES_PER_THREAD: usize = 2000;

/// Calls `found` for each input file at or below `start`. Returns a warning for each path that could not be examined.
pub fn walk(
    root: &Path,
    start: &Path,
    scope: &Scope,
    allowlist: Option<&Allowlist>,
    mut found: impl FnMut(FileVersion),
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    if let Some(name) = &scope.only {
        if let Ok(metadata) = fs::metadata(root.join(name)) {
            found(version(name.clone(), &metadata));
        }
        return Ok(warnings);
    }
    // A Delta table in the source is never input, even if another stream writes it.
    let is_table = |path: &Path| path.join("_delta_log").is_dir();
    let leads_outside = |path: &Path| {
        allowlist.is_some_and(|list| !path.canonicalize().is_ok_and(|target| list.permits(&Location::Local(target))))
    };
    let is_barred = |path: &Path| is_table(path) || (path.is_symlink() && leads_outside(path));
    if !scope.may_hold_input(start) || with_parents(start).any(|path| is_barred(&root.join(path))) {
        return Ok(warnings);
    }
    let depth = with_parents(start).count();
    let top = if depth == 0 { root.to_owned() } else { root.join(start) };
    // `strip_prefix` would parse the root again for each of a million files.
    let root_bytes = root.join("").as_os_str().len();
    let walk = WalkDir::new(top).follow_links(true).max_depth(scope.max_depth - depth).into_iter();
    let entries = walk.filter_entry(|entry| {
        let is_plain_file = entry.file_type().is_file() && !entry.path_is_symlink();
        entry.depth() == 0
            || !(scope.passes_over(below(entry.path(), root_bytes)) || (!is_plain_file && is_barred(entry.path())))
    });
    let is_input = |entry: &DirEntry| entry.file_type().is_file() && scope.matches(below(entry.path(), root_bytes));
    let mut links = Links::new(root, start);
    let entries = entries.map(|entry| entry.map(|entry| (links.leads_to(&entry), entry)));
    let describe = |entry: walkdir::Result<(bool, DirEntry)>| -> walkdir::Result<_> {
        let (is_linked, entry) = entry?;
        let path = below(entry.path(), root_bytes);
        let metadata = entry.metadata()?;
        Ok(path.to_str().map(|path| (version(path.to_owned(), &metadata), is_linked)).ok_or_else(|| path.to_owned()))
    };
    let mut linked = Vec::new();
    for described in
        map_on_threads(entries.filter(|entry| entry.as_ref().map_or(true, |(_, entry)| is_input(entry))), describe)
    {
        match described {
            Ok(Ok((file, false))) => found(file),
            Ok(Ok((file, true))) => linked.push(file),
            Ok(Err(path)) => warnings.push(format!("passed over {path:?}, whose name is not UTF-8; rename it")),
            Err(error) if depth + error.depth() == 0 => return Err(unreadable_root(root, &error.into())),
            Err(error) if error.io_error().is_some_and(|error| error.kind() == ErrorKind::NotFound) => {}
            Err(error) => warnings.push(format!("passed over a part of the source: {error}")),
        }
    }
    links::without_aliases(root, scope, linked).into_iter().for_each(found);
    Ok(warnings)
}

/// Maps `items` on several threads, keeping their order. Most of a listing's time goes to asking for each file's size
/// and times, above all on a network mount.
fn map_on_threads<T: Send, U: Send>(
    mut items: impl Iterator<Item = T>,
    work: impl Fn(T) -> U + Sync,
) -> impl Iterator<Item = U> {
    let round = move || {
        let mut share = || Vec::from_iter(items.by_ref().take(FILES_PER_THREAD));
        let work_on = |share: Vec<T>| Vec::from_iter(share.into_iter().map(&work));
        let done: Vec<U> = std::thread::scope(|scope| {
            let mut threads = Vec::new();
            let mut last = share();
            while last.len() == FILES_PER_THREAD && threads.len() + 1 < LISTING_THREADS {
                threads.push(scope.spawn(move || work_on(last)));
                last = share();
            }
            let own = work_on(last);
            let others =
                threads.into_iter().flat_map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
            others.chain(own).collect()
        });
        if done.is_empty() { None } else { Some(done) }
    };
    std::iter::from_fn(round).flatten()
}

fn below(path: &Path, root_bytes: usize) -> &Path {
    Path::new(OsStr::from_bytes(path.as_os_str().as_bytes().get(root_bytes..).unwrap_or_default()))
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

/// Describes a local file. The tag uses the change time, which unlike the modification time cannot be set back.
pub fn version(path: String, metadata: &Metadata) -> FileVersion {
    let modified = metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
    FileVersion {
        path,
        size: metadata.len(),
        modified,
        tag: format!("{}@{}.{:09}", metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
    }
}

/// Whether `earlier` is a prefix, and `now` is the same file and no shorter.
pub fn may_have_grown_from(now: &FileVersion, earlier: &FileVersion) -> bool {
    let inode = |tag: &str| tag.trim_start_matches(FileVersion::PREFIX_MARK).split('@').next().map(String::from);
    earlier.is_prefix() && now.size >= earlier.size && inode(&now.tag) == inode(&earlier.tag)
}

pub fn open(path: &Path) -> io::Result<File> {
    // The path may have become a pipe since it was listed, and opening a pipe would otherwise block.
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

pub fn unchanged_for(metadata: &Metadata) -> Duration {
    let changed = UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    SystemTime::now().duration_since(changed).unwrap_or_default()
}

/// Whether a process has the file open for writing, or `None` where the system cannot tell. The test is to ask for a
/// read lease, which the kernel grants only on a file that has no writer.
#[cfg(target_os = "linux")]
pub fn has_writer(file: &File) -> Option<bool> {
    use std::os::fd::AsRawFd;
    const F_SETSIG: libc::c_int = 10;
    // These are ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS. On a network mount a lease proves nothing, because
    // the writer may be on another machine.
    const LOCAL_FILE_SYSTEMS: [u32; 7] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010];
    let descriptor = file.as_raw_fd();
    // SAFETY: the descriptor stays open, and `statfs` is plain data for which zeroes are valid.
    unsafe {
        let mut system: libc::statfs = std::mem::zeroed();
        if libc::fstatfs(descriptor, &mut system) != 0 || !LOCAL_FILE_SYSTEMS.contains(&(system.f_type as u32)) {
            return None;
        }
        // A writer that opens the file during the lease would raise SIGIO, which kills the process. SIGURG is raised
        // instead, because it is ignored.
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

#[test]
fn threads_map_every_item_once_and_in_order() {
    let round = LISTING_THREADS * FILES_PER_THREAD;
    for count in [0, 1, FILES_PER_THREAD, FILES_PER_THREAD + 1, round, 2 * round + 7] {
        assert!(map_on_threads(0..count, |item| item * 2).eq((0..count).map(|item| item * 2)), "{count}");
    }
}
