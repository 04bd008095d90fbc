//! Marker files, by which a sender says that a file is complete.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use futures::{StreamExt, TryStreamExt};
use regex::Regex;

use super::SourceFolder;
use crate::definition::FileCompression;
use crate::error::{Error, Result};
use crate::format::compression_of;
use crate::record::FileVersion;

const FILE: &str = "{file}";
const STEM: &str = "{stem}";
const LOOKUPS_AT_ONCE: usize = 16;

/// How a file's marker is named.
#[derive(Clone)]
pub struct MarkerName {
    template: String,
    pattern: Regex,
}

impl MarkerName {
    pub fn new(template: &str) -> Result<Self> {
        let fixed = template.replace(FILE, "").replace(STEM, "");
        if fixed.is_empty() || fixed.contains(['/', '{', '}', '*']) || matches!(template, "." | "..") {
            return Err(Error::invalid(
                "write a name in the file's own folder, like \"{file}.done\", \"{stem}.ok\" or _SUCCESS",
            ));
        }
        let parts = Vec::from_iter(template.replace(STEM, FILE).split(FILE).map(regex::escape));
        let pattern = Regex::new(&format!("(?is)^{}$", parts.join(".+"))).map_err(Error::invalid)?;
        Ok(Self { template: template.to_owned(), pattern })
    }

    pub fn matches(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| self.pattern.is_match(&name.to_string_lossy()))
    }

    /// The path of a file's marker.
    pub fn of(&self, path: &str) -> String {
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        let extensions = if compression_of(name, None) == FileCompression::None { 1 } else { 2 };
        let stem = name.rsplitn(extensions + 1, '.').last().unwrap_or(name);
        let parts = Vec::from_iter(self.template.split(FILE).map(|part| part.replace(STEM, stem)));
        format!("{folder}{}", parts.join(name))
    }
}

impl SourceFolder {
    /// Takes the files whose marker is absent out of `files`, and returns them. Both lists keep their order.
    pub async fn hold_unmarked(&self, files: &mut Vec<FileVersion>) -> Result<Vec<FileVersion>> {
        let Some(name) = &self.scope.marker else { return Ok(Vec::new()) };
        let look = |marker: String| async move { Ok::<_, Error>(self.version_at(&marker).await?.map(|_| marker)) };
        let wanted = BTreeSet::from_iter(files.iter().map(|file| name.of(&file.path)));
        let found: HashSet<Option<String>> =
            futures::stream::iter(wanted).map(look).buffer_unordered(LOOKUPS_AT_ONCE).try_collect().await?;
        let mut is_holding = false;
        let waits = |file: &mut FileVersion| {
            // A snapshot could not load after a newer one, so the newer ones wait for it.
            is_holding = (is_holding && self.keeps_history) || !found.contains(&Some(name.of(&file.path)));
            is_holding
        };
        Ok(files.extract_if(.., waits).collect())
    }

    /// Returns the markers that no file needs once those at `leaving` are gone.
    pub async fn spent_markers(&self, leaving: &HashSet<&str>) -> Result<Vec<FileVersion>> {
        let Some(name) = &self.scope.marker else { return Ok(Vec::new()) };
        let mut by_folder = BTreeMap::<&str, BTreeSet<String>>::new();
        for path in leaving {
            by_folder.entry(path.rsplit_once('/').map_or("", |(folder, _)| folder)).or_default().insert(name.of(path));
        }
        let scope = self.scope.of_all_shards();
        let mut spent = Vec::new();
        for (folder, mut markers) in by_folder {
            if !name.template.contains(FILE) {
                for other in self.folder.files_in(folder).await? {
                    if scope.takes(Path::new(&other)) && !leaving.contains(other.as_str()) {
                        markers.remove(&name.of(&other));
                    }
                }
            }
            for marker in markers {
                spent.extend(self.version_at(&marker).await?);
            }
        }
        Ok(spent)
    }
}

#[test]
fn a_marker_is_named_after_its_file_and_is_never_input() {
    for (template, marker) in
        [("{file}.done", "d/a.b.csv.gz.done"), ("{stem}.ok", "d/a.b.ok"), ("_SUCCESS", "d/_SUCCESS")]
    {
        let name = MarkerName::new(template).unwrap();
        assert_eq!(name.of("d/a.b.csv.gz"), marker);
        assert!(name.matches(Path::new(marker)) && !name.matches(Path::new("d/a.b.csv.gz")));
    }
}
