//! Data files are named `part-<batch>-s<stream>-<attempt>`. A compacted file has `joined` in place of the batch. The
//! name ends in `.b<first>-<last>` if the file has only rows that this stream wrote in those batches.

use uuid::Uuid;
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
    /// This is `None` if the file may have rows from anywhere.
    pub rows_of: Option<BatchRange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchRange {
    pub first: u64,
    pub last: u64,
}

/// The other shards of a stream that is sharded by key. Their rows never have one of its keys.
pub type Siblings = std::sync::Arc<[Tag]>;

const VECTOR_PREFIX: &str = "deletion_vector_";
/// The protocol names a file of deletion vectors by a UUID alone. Ours is of version 8, whose bits are free to use: the
/// first 48 are the stream's tag, and the last 40 are the batch.
const VECTOR_TAG_SHIFT: u32 = 80;
const VECTOR_BATCH_MASK: u128 = (1 << 40) - 1;

impl Tag {
    pub fn of(stream: &str) -> Self {
        Self(xxh3_64(stream.as_bytes()) >> 16)
    }

    pub fn at(self, batch: Option<u64>) -> Author {
        Author { stream: self, batch, rows_of: None }
    }

    /// The batches whose rows these files hold, if all of them are known to be this stream's.
    pub(super) fn rows_in<'a>(self, paths: impl IntoIterator<Item = &'a str>) -> Option<BatchRange> {
        let ranges = paths.into_iter().map(|path| Author::of(path).filter(|author| author.stream == self)?.rows_of);
        ranges.reduce(|all, next| {
            all.zip(next).map(|(a, b)| BatchRange { first: a.first.min(b.first), last: a.last.max(b.last) })
        })?
    }

    pub(super) fn new_vector_id(self, batch: u64) -> Uuid {
        let random = Uuid::new_v4().as_u128() & ((1 << VECTOR_TAG_SHIFT) - 1) & !VECTOR_BATCH_MASK;
        let bits = u128::from(self.0) << VECTOR_TAG_SHIFT | random | u128::from(batch) & VECTOR_BATCH_MASK;
        uuid::Builder::from_custom_bytes(bits.to_be_bytes()).into_uuid()
    }
}

impl Author {
    /// Parses a data file's name. Returns `None` for a file that Alluvium did not write.
    pub fn of(path: &str) -> Option<Self> {
        let name = path.rsplit('/').next()?.trim_start_matches('.').strip_prefix("part-")?;
        let mut parts = name.split('.');
        let (batch, rest) = parts.next()?.split_once('-')?;
        let range = |text: &str| {
            let (first, last) = text.strip_prefix('b')?.split_once('-')?;
            Some(BatchRange { first: first.parse().ok()?, last: last.parse().ok()? })
        };
        let (tag, attempt) = rest.strip_prefix('s')?.split_once('-')?;
        let stream = Tag(u64::from_str_radix(tag, 16).ok()?);
        Uuid::try_parse(attempt).ok()?;
        let batch = if batch == "joined" { None } else { Some(batch.parse().ok()?) };
        Some(Self { stream, batch, rows_of: parts.next().and_then(range) })
    }

    /// Like `of`, for a file of deletion vectors.
    pub(super) fn of_vectors(path: &str) -> Option<Self> {
        let id = vector_id(path).filter(|id| id.get_version_num() == 8)?.as_u128();
        Some(Tag((id >> VECTOR_TAG_SHIFT) as u64).at(Some((id & VECTOR_BATCH_MASK) as u64)))
    }

    pub fn holding(self, rows_of: Option<BatchRange>) -> Self {
        Self { rows_of, ..self }
    }

    /// Returns a new, unique file name without an extension.
    pub(super) fn new_name(self) -> String {
        let batch = self.batch.map_or_else(|| "joined".to_owned(), |batch| format!("{batch:05}"));
        let Tag(tag) = self.stream;
        let is_new = Safeguard::NewNames.holds() || self.batch.is_none();
        let range = self.rows_of.map(|BatchRange { first, last }| format!(".b{first}-{last}")).unwrap_or_default();
        format!("part-{batch}-s{tag:012x}-{}{range}", if is_new { Uuid::new_v4() } else { Uuid::nil() })
    }

    /// Whether `stream` wrote the file for a batch up to `settled`, so that no later commit can add it. A file's age
    /// would not prove that, since its writer may be paused.
    pub fn is_settled(self, stream: Tag, settled: Option<u64>) -> bool {
        self.stream == stream
            && self.batch.is_some()
            && (self.batch <= settled || !Safeguard::OrphansAreSettled.holds())
    }
}

pub(super) fn vector_name(id: Uuid) -> String {
    format!("{VECTOR_PREFIX}{id}.bin")
}

pub(super) fn vector_id(path: &str) -> Option<Uuid> {
    Uuid::try_parse(path.rsplit('/').next()?.strip_prefix(VECTOR_PREFIX)?.strip_suffix(".bin")?).ok()
}

/// Returns the name that a file written under a hidden name gets when it is published.
pub fn visible_name(hidden: &str) -> String {
    let (folders, name) = hidden.split_at(hidden.rfind('/').map_or(0, |slash| slash + 1));
    format!("{folders}{}", name.trim_start_matches('.').trim_end_matches(".tmp"))
}

#[test]
fn only_our_own_names_have_an_author() {
    let id = "0b0e6f0c-51b7-4f0e-9d0b-3d1c1a7f2e55";
    for author in
        [Tag::of("a").at(Some(123_456)), Tag::of("b").at(None).holding(Some(BatchRange { first: 0, last: 12 }))]
    {
        assert_eq!(Author::of(&format!("k=v.1/.{}.csv.gz.tmp", author.new_name())), Some(author));
    }
    assert_eq!(Author::of_vectors(&vector_name(Tag::of("a").new_vector_id(7))), Some(Tag::of("a").at(Some(7))));
    assert_eq!(Author::of_vectors(&format!("deletion_vector_{id}.bin")), None);
    assert_eq!(Author::of(&format!("part-00007-{id}.parquet")), None);
    assert_eq!(Author::of(&format!("part-00007-{id}-c000.snappy.parquet")), None);
    assert_eq!(Author::of(&format!("k=v/part-00007-{id}.c000.snappy.parquet")), None);
}
