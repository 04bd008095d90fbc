//! Where something is: a local path or an S3 key, in one canonical spelling.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Result, excerpt};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// Absolute, with `..` and links resolved.
    Local(PathBuf),
    /// The key has no slash at either end.
    S3 { bucket: String, key: String },
}

impl Location {
    pub fn parse(text: &str) -> Result<Self> {
        if text.is_empty() || text.contains(char::is_control) {
            return Err(Error::invalid("a path cannot be empty or hold control characters"));
        }
        match text.split_once("://") {
            None => resolve(Path::new(text)).map(Self::Local),
            Some(("file", _)) => match url::Url::parse(text).ok().and_then(|url| url.to_file_path().ok()) {
                Some(path) => resolve(&path).map(Self::Local),
                None => Err(Error::invalid("a file URL starts with file:///")),
            },
            Some(("s3" | "s3a" | "s3n", rest)) => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                let is_name = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
                if !bucket.starts_with(|first: char| first.is_ascii_alphanumeric()) || !bucket.chars().all(is_name) {
                    // Not quoted: what stands there may be a key and secret.
                    return Err(Error::invalid(
                        "the bucket's name is not valid; keys go in AWS_* variables or a profile",
                    ));
                }
                let parts: Vec<&str> = key.split('/').filter(|part| !part.is_empty()).collect();
                if parts.iter().any(|part| matches!(*part, "." | "..")) {
                    return Err(Error::invalid("an S3 path cannot hold `.` or `..`"));
                }
                Ok(Self::S3 { bucket: bucket.to_owned(), key: parts.join("/") })
            }
            Some((scheme, _)) => {
                Err(Error::invalid(format!("`{}://` is not supported; use a local path or s3://", excerpt(scheme))))
            }
        }
    }

    /// `relative` is trusted to hold no `..`.
    pub fn join(&self, relative: &str) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.join(relative)),
            Self::S3 { bucket, key } => {
                Self::S3 { bucket: bucket.clone(), key: format!("{key}/{relative}").trim_start_matches('/').to_owned() }
            }
        }
    }

    /// The folder above, and the name within it.
    pub fn split_last(&self) -> Option<(Self, String)> {
        match self {
            Self::Local(path) => Some((Self::Local(path.parent()?.into()), path.file_name()?.to_str()?.to_owned())),
            Self::S3 { key, .. } if key.is_empty() => None,
            Self::S3 { bucket, key } => {
                let (folder, name) = key.rsplit_once('/').unwrap_or(("", key));
                Some((Self::S3 { bucket: bucket.clone(), key: folder.to_owned() }, name.to_owned()))
            }
        }
    }

    /// The way from here down to `inner`, if it lies here.
    pub fn path_to(&self, inner: &Self) -> Option<PathBuf> {
        match (self, inner) {
            (Self::Local(outer), Self::Local(inner)) => inner.strip_prefix(outer).ok().map(PathBuf::from),
            (Self::S3 { bucket, key }, Self::S3 { bucket: other, key: inner }) if bucket == other => {
                Path::new(inner).strip_prefix(key).ok().map(PathBuf::from)
            }
            _ => None,
        }
    }

    pub fn contains(&self, inner: &Self) -> bool {
        self.path_to(inner).is_some()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(formatter),
            Self::S3 { bucket, key } if key.is_empty() => write!(formatter, "s3://{bucket}"),
            Self::S3 { bucket, key } => write!(formatter, "s3://{bucket}/{key}"),
        }
    }
}

/// Like `canonicalize`, for a path whose end may not exist yet.
fn resolve(path: &Path) -> Result<PathBuf> {
    const MAX_PATH_BYTES: usize = 4096;
    let refuse = |cause: &dyn fmt::Display| {
        Error::invalid(format!("cannot resolve {}: {cause}", excerpt(&path.to_string_lossy())))
    };
    if path.as_os_str().len() > MAX_PATH_BYTES {
        return Err(refuse(&"the path is too long"));
    }
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path).map_err(|cause| refuse(&cause))?.components() {
        if component == Component::ParentDir {
            resolved.pop();
            continue;
        }
        resolved.push(component);
        if resolved.is_symlink() {
            resolved = resolved.canonicalize().map_err(|cause| refuse(&cause))?;
        }
    }
    Ok(resolved)
}

/// The locations that a definition from an untrusted sender may name.
#[derive(Clone, Debug)]
pub struct Allowlist {
    pub allowed: Vec<Location>,
    /// The daemon's own files.
    pub denied: Vec<Location>,
}

impl Allowlist {
    pub fn permits(&self, location: &Location) -> bool {
        let is_in = |list: &[Location]| list.iter().any(|listed| listed.contains(location));
        is_in(&self.allowed) && !is_in(&self.denied)
    }
}
