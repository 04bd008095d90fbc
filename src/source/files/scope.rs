//! Which files below a source's folder are input.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};

use super::marker::MarkerName;
use crate::definition::{FilesSource, Shard};
use crate::error::{Error, Result, excerpt};
use crate::record::FileVersion;
use crate::storage::Location;

const UNFINISHED: [&str; 7] = [".tmp", ".part", ".crdownload", "._copying_", ".partial", ".filepart", "~"];
const DESKTOP_FILES: [&str; 5] = ["thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "lost+found"];

#[derive(Clone, Default)]
pub struct Scope {
    /// The file's name, if the source is a single file.
    pub only: Option<String>,
    /// The pattern in the source's path. It matches a file, or a folder above one.
    pattern: Option<GlobMatcher>,
    glob: Option<GlobMatcher>,
    shard: Option<Shard>,
    pub max_depth: usize,
    /// The stream's own folders, where they lie in the source.
    pub excluded: Vec<PathBuf>,
    pub marker: Option<MarkerName>,
    pub cutoff: Option<Cutoff>,
}

/// The time before which files are not input, in microseconds since the epoch.
#[derive(Clone, Copy)]
pub enum Cutoff {
    Modified(i64),
    /// A file that is moved or copied in may keep an old modification time, and still arrives now.
    Arrived(i64),
}

/// Splits a source's path into the folder that it starts with and the pattern after that folder, if any.
pub fn split_pattern(path: &str) -> Result<(Location, Option<String>)> {
    let is_literal = |part: &str| Path::new(part).exists();
    let mut ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
    let mut start = 0;
    let found = ends.find(|&end| {
        let is_pattern = path[start..end].contains(['*', '?', '[', '{']) && !is_literal(&path[..end]);
        start = if is_pattern { start } else { end + 1 };
        is_pattern
    });
    match found {
        None => Ok((Location::parse(path)?, None)),
        Some(_) => Ok((
            Location::parse(if start == 0 { "." } else { &path[..start] })?,
            Some(path[start..].trim_end_matches('/').to_owned()),
        )),
    }
}

impl Scope {
    pub fn new(source: &FilesSource, pattern: Option<&str>) -> Result<Self> {
        let levels = |glob: Option<&str>| {
            glob.map_or(1, |glob| if glob.contains("**") { usize::MAX } else { glob.split('/').count() })
        };
        Ok(Self {
            pattern: pattern.map(glob_matcher).transpose().map_err(|error| error.at("path"))?,
            glob: source.glob.as_deref().map(glob_matcher).transpose().map_err(|error| error.at("glob"))?,
            shard: source.shard.clone(),
            marker: source.marker.as_deref().map(MarkerName::new).transpose().map_err(|error| error.at("marker"))?,
            max_depth: if source.recursive == Some(false) { levels(pattern) } else { usize::MAX },
            ..Self::default()
        })
    }

    pub fn everything() -> Self {
        Self { max_depth: usize::MAX, ..Self::default() }
    }

    pub fn is_marker(&self, relative: &Path) -> bool {
        self.marker.as_ref().is_some_and(|marker| marker.matches(relative))
    }

    pub fn is_recent(&self, file: &FileVersion) -> bool {
        match self.cutoff {
            Some(Cutoff::Modified(time)) => file.modified / 1000 > time,
            Some(Cutoff::Arrived(time)) => file.arrived() >= time as f64 / 1e6,
            None => true,
        }
    }

    /// Whether a file or folder is ignored, together with everything below it.
    pub fn passes_over(&self, relative: &Path) -> bool {
        let name = relative.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.starts_with(['.', '_'])
            || name.starts_with("~$")
            || name == "icon\r"
            || name.ends_with(":zone.identifier")
            || name.ends_with("_$folder$")
            || UNFINISHED.iter().any(|end| name.ends_with(end))
            || DESKTOP_FILES.contains(&name.as_str())
            || self.excluded.iter().any(|excluded| excluded == relative)
    }

    /// Whether a file matches the pattern, the glob and the shard. The caller checks `passes_over` separately.
    pub fn matches(&self, relative: &Path) -> bool {
        let in_glob = |glob: &GlobMatcher| {
            if glob.glob().glob().contains('/') {
                glob.is_match(relative)
            } else {
                glob.is_match(relative.file_name().unwrap_or_default())
            }
        };
        self.pattern.as_ref().is_none_or(|pattern| with_parents(relative).any(|path| pattern.is_match(path)))
            && self.glob.as_ref().is_none_or(in_glob)
            && self.is_in_shard(relative)
            && !self.is_marker(relative)
    }

    pub fn of_all_shards(&self) -> Self {
        Self { shard: None, ..self.clone() }
    }

    pub fn is_in_shard(&self, relative: &Path) -> bool {
        self.shard.as_ref().is_none_or(|shard| shard.takes(relative.as_os_str().as_encoded_bytes(), 0))
    }

    /// Whether a file may be input, or a folder may contain input, judging by its depth and the names in its path.
    pub fn may_hold_input(&self, relative: &Path) -> bool {
        self.only.is_some()
            || (with_parents(relative).count() <= self.max_depth
                && !with_parents(relative).any(|path| self.passes_over(path)))
    }

    pub fn takes(&self, relative: &Path) -> bool {
        self.may_hold_input(relative) && self.matches(relative)
    }
}

pub(super) fn with_parents(relative: &Path) -> impl Iterator<Item = &Path> {
    relative.ancestors().filter(|path| !path.as_os_str().is_empty())
}

/// Compiles a glob that ignores case, so that `*.csv` matches `DATA.CSV` too.
pub fn glob_matcher(glob: &str) -> Result<GlobMatcher> {
    let built = GlobBuilder::new(glob).literal_separator(true).case_insensitive(true).build();
    let glob =
        built.map_err(|error| Error::invalid(format!("`{}` is not a valid glob: {}", excerpt(glob), error.kind())))?;
    Ok(glob.compile_matcher())
}
