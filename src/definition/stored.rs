//! The parts of a definition that a checkpoint stores. They have types of their own there, so that the syntax of
//! definitions can change without changing the stored format.

use super::{Codec, OutputMode, Shard};
use crate::record::{StoredCodec, StoredOutputMode, StoredShard};

impl From<&Shard> for StoredShard {
    fn from(shard: &Shard) -> Self {
        let by = shard.by.iter().flat_map(|by| by.iter()).map(|name| name.to_lowercase()).collect();
        Self { index: shard.index, count: shard.count, by }
    }
}

impl From<OutputMode> for StoredOutputMode {
    fn from(mode: OutputMode) -> Self {
        match mode {
            OutputMode::Append => Self::Append,
            OutputMode::Update => Self::Update,
            OutputMode::Complete => Self::Complete,
        }
    }
}

impl From<Codec> for StoredCodec {
    fn from(codec: Codec) -> Self {
        match codec {
            Codec::Snappy => Self::Snappy,
            Codec::Zstd => Self::Zstd,
            Codec::Gzip => Self::Gzip,
            Codec::Lz4 => Self::Lz4,
            Codec::None => Self::None,
        }
    }
}

impl From<StoredCodec> for Codec {
    fn from(codec: StoredCodec) -> Self {
        match codec {
            StoredCodec::Snappy => Self::Snappy,
            StoredCodec::Zstd => Self::Zstd,
            StoredCodec::Gzip => Self::Gzip,
            StoredCodec::Lz4 => Self::Lz4,
            StoredCodec::None => Self::None,
        }
    }
}
