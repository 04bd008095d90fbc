//! Data files are named `part-<batch>-s<stream>-<attempt>`. A compacted file has `joined` in place of the batch.

use xxhash_rust::xxh3::xxh3_64;

use crate::safeguard::Safeguard;

/// A hash of a stream's name, which tells its files from those of other streams in the same folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(u64);

/// The stream and the batch that wrote a data file, as its name records them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Author {
    pub stream: Tag,
    /// The batch is `None` for a file that compaction wrote.
    pub batch: Option<u64>,
}

impl Tag {
    pub fn of(stream: &str) -> Self {
        Self(xxh3_64(stream.as_bytes()) >> 16)
    }

    pub fn at(self, batch: Option<u64>) -> Author {
        Author { stream: self, batch }
    }
}

impl Author {
    /// Parses a data file's name. Returns `None` for a file that Alluvium did not write.
    pub fn of(path: &str) -> Option<Self> {
        let name = path.rsplit('/').next()?.trim_start_matches('.').strip_prefix("part-")?;
        let (batch, rest) = name.split('.').next()?.split_once('-')?;
        let (tag, attempt) = rest.strip_prefix('s')?.split_once('-')?;
        let stream = Tag(u64::from_str_radix(tag, 16).ok()?);
        uuid::Uuid::try_parse(attempt).ok()?;
        Some(Self { stream, batch: if batch == "joined" { None } else { Some(batch.parse().ok()?) } })
    }

    /// Returns a new, unique file name without an extension.
    pub(super) fn new_name(self) -> String {
        let batch = self.batch.map_or_else(|| "joined".to_owned(), |batch| format!("{batch:05}"));
        let Tag(tag) = self.stream;
        let is_new = Safeguard::NewNames.holds() || self.batch.is_none();
        format!("part-{batch}-s{tag:012x}-{}", if is_new { uuid::Uuid::new_v4() } else { uuid::Uuid::nil() })
    }

    /// Whether `stream` wrote the file for a batch up to `settled`, so that no later commit can add it. A file's age
    /// would not prove that, since its writer may be paused.
    pub fn is_settled(self, stream: Tag, settled: Option<u64>) -> bool {
        self.stream == stream
            && self.batch.is_some()
            && (self.batch <= settled || !Safeguard::OrphansAreSettled.holds())
    }
}

/// Returns the name that a file written under a hidden name gets when it is published.
pub fn visible_name(hidden: &str) -> String {
    let (folders, name) = hidden.split_at(hidden.rfind('/').map_or(0, |slash| slash + 1));
    format!("{folders}{}", name.trim_start_matches('.').trim_end_matches(".tmp"))
}

#[test]
fn only_our_own_names_have_an_author() {
    let id = "0b0e6f0c-51b7-4f0e-9d0b-3d1c1a7f2e55";
    for author in [Tag::of("a").at(Some(123_456)), Tag::of("b").at(None)] {
        assert_eq!(Author::of(&format!("k=v.1/.{}.csv.gz.tmp", author.new_name())), Some(author));
    }
    assert_eq!(Author::of(&format!("part-00007-{id}.parquet")), None);
    assert_eq!(Author::of(&format!("part-00007-{id}-c000.snappy.parquet")), None);
    assert_eq!(Author::of(&format!("k=v/part-00007-{id}.c000.snappy.parquet")), None);
}
