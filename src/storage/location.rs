//! A `Location` is a local path or a key in a bucket. Each has one canonical spelling, so that locations can be
//! compared.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Result, excerpt};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// The path is absolute, with `..` and links resolved.
    Local(PathBuf),
    /// The key has no slash at either end.
    Cloud { bucket: Bucket, key: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bucket {
    pub service: Service,
    pub name: String,
    /// The Azure storage account, if the location names it.
    pub account: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    S3,
    Azure,
    Google,
}

impl fmt::Display for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Some(account) = &self.account {
            return write!(formatter, "abfss://{}@{account}.dfs.core.windows.net", self.name);
        }
        let scheme = match self.service {
            Service::S3 => "s3",
            Service::Azure => "az",
            Service::Google => "gs",
        };
        write!(formatter, "{scheme}://{}", self.name)
    }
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
            Some((scheme @ ("s3" | "s3a" | "s3n" | "az" | "abfs" | "abfss" | "wasb" | "wasbs" | "gs"), rest)) => {
                let service = match scheme {
                    "s3" | "s3a" | "s3n" => Service::S3,
                    "gs" => Service::Google,
                    _ => Service::Azure,
                };
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                let (bucket, account) = match bucket.split_once('@') {
                    Some((container, host)) if service == Service::Azure => (container, Some(azure_account(host)?)),
                    _ => (bucket, None),
                };
                let is_name = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
                if !bucket.starts_with(|first: char| first.is_ascii_alphanumeric()) || !bucket.chars().all(is_name) {
                    // The message does not quote the name, because a user may have put an access key and its secret
                    // there.
                    return Err(Error::invalid("the bucket's name is not valid; keys go in variables or a profile"));
                }
                let parts: Vec<&str> = key.split('/').filter(|part| !part.is_empty()).collect();
                if parts.iter().any(|part| matches!(*part, "." | "..")) {
                    return Err(Error::invalid("a bucket's path cannot hold `.` or `..`"));
                }
                Ok(Self::Cloud { bucket: Bucket { service, name: bucket.to_owned(), account }, key: parts.join("/") })
            }
            Some((scheme, _)) => Err(Error::invalid(format!(
                "`{}://` is not supported; use a local path, s3://, az://, abfss:// or gs://",
                excerpt(scheme)
            ))),
        }
    }

    /// Appends `relative`, which the caller must ensure holds no `..`.
    pub fn join(&self, relative: &str) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.join(relative)),
            Self::Cloud { bucket, key } => Self::Cloud {
                bucket: bucket.clone(),
                key: format!("{key}/{relative}").trim_start_matches('/').to_owned(),
            },
        }
    }

    /// Splits the location into its parent folder and its name. Returns `None` for a root.
    pub fn split_last(&self) -> Option<(Self, String)> {
        match self {
            Self::Local(path) => Some((Self::Local(path.parent()?.into()), path.file_name()?.to_str()?.to_owned())),
            Self::Cloud { key, .. } if key.is_empty() => None,
            Self::Cloud { bucket, key } => {
                let (folder, name) = key.rsplit_once('/').unwrap_or(("", key));
                Some((Self::Cloud { bucket: bucket.clone(), key: folder.to_owned() }, name.to_owned()))
            }
        }
    }

    /// Returns the path of `inner` relative to this location, or `None` if `inner` lies outside it.
    pub fn path_to(&self, inner: &Self) -> Option<PathBuf> {
        match (self, inner) {
            (Self::Local(outer), Self::Local(inner)) => inner.strip_prefix(outer).ok().map(PathBuf::from),
            (Self::Cloud { bucket, key }, Self::Cloud { bucket: other, key: inner }) if bucket == other => {
                Path::new(inner).strip_prefix(key).ok().map(PathBuf::from)
            }
            _ => None,
        }
    }

    /// Whether an object here can be seen while it still grows. That is true of Azure's append blobs and Data Lake
    /// Storage files. Objects in other buckets appear whole.
    pub fn has_growing_objects(&self) -> bool {
        matches!(self, Self::Cloud { bucket, .. } if bucket.service == Service::Azure)
    }

    /// The location as a URL, with a slash at its end.
    pub fn url(&self) -> Result<url::Url> {
        match self {
            Self::Local(path) => {
                url::Url::from_directory_path(path).map_err(|()| Error::invalid("the path is not absolute"))
            }
            Self::Cloud { bucket, key } => {
                let root = url::Url::parse(&format!("{bucket}/")).map_err(Error::invalid)?;
                Ok(crate::http::below(&root, key.split_terminator('/').chain([""])))
            }
        }
    }

    /// Whether the two are equal, but for an Azure account that only one of them names.
    pub fn is_same_place(&self, other: &Self) -> bool {
        let (Self::Cloud { bucket: ours, key }, Self::Cloud { bucket: theirs, key: other_key }) = (self, other) else {
            return self == other;
        };
        let is_same_account = ours.account.is_none() || theirs.account.is_none() || ours.account == theirs.account;
        (ours.service, &ours.name, key) == (theirs.service, &theirs.name, other_key) && is_same_account
    }

    pub fn contains(&self, inner: &Self) -> bool {
        self.path_to(inner).is_some()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(formatter),
            Self::Cloud { bucket, key } if key.is_empty() => write!(formatter, "{bucket}"),
            Self::Cloud { bucket, key } => write!(formatter, "{bucket}/{key}"),
        }
    }
}

fn azure_account(host: &str) -> Result<String> {
    let account =
        [".dfs.core.windows.net", ".blob.core.windows.net"].iter().find_map(|domain| host.strip_suffix(domain));
    let account = account.filter(|account| !account.is_empty() && account.chars().all(|c| c.is_ascii_alphanumeric()));
    account
        .map(str::to_lowercase)
        .ok_or_else(|| Error::invalid("write it like abfss://container@account.dfs.core.windows.net/path"))
}

/// Works like `canonicalize`, but accepts a path whose last parts do not exist yet.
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
