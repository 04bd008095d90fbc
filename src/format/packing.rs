//! Compresses text output as it is written, in the formats that Spark writes.

use std::io::{self, Write};

use crate::definition::FileCompression;

/// Hadoop's readers accept blocks of up to 256 KiB, before or after compression. This size leaves room for a block that
/// grows.
const HADOOP_BLOCK: usize = 192 << 10;

pub enum Packer {
    Plain(Vec<u8>),
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
    Deflate(flate2::write::ZlibEncoder<Vec<u8>>),
    Bzip2(bzip2::write::BzEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Hadoop(Vec<u8>, fn(&[u8]) -> io::Result<Vec<u8>>),
}

impl Packer {
    /// Returns the packer and the extension that its files take.
    pub fn new(compression: FileCompression) -> io::Result<(Self, &'static str)> {
        let out = Vec::new();
        Ok(match compression {
            FileCompression::None => (Self::Plain(out), ""),
            FileCompression::Gzip => (Self::Gzip(flate2::write::GzEncoder::new(out, Default::default())), ".gz"),
            FileCompression::Deflate => {
                (Self::Deflate(flate2::write::ZlibEncoder::new(out, Default::default())), ".deflate")
            }
            FileCompression::Bzip2 => (Self::Bzip2(bzip2::write::BzEncoder::new(out, Default::default())), ".bz2"),
            FileCompression::Zstd => (Self::Zstd(zstd::Encoder::new(out, 0)?), ".zst"),
            FileCompression::Lz4 => (Self::Hadoop(out, |block| Ok(lz4_flex::compress(block))), ".lz4"),
            FileCompression::Snappy => {
                (Self::Hadoop(out, |block| Ok(snap::raw::Encoder::new().compress_vec(block)?)), ".snappy")
            }
            FileCompression::Zip | FileCompression::Tar => return Err(io::ErrorKind::Unsupported.into()),
        })
    }

    /// Compresses `text`, and returns whatever output is ready so far.
    pub fn pack(&mut self, text: &[u8]) -> io::Result<Vec<u8>> {
        let out = match self {
            Self::Plain(out) => out.write_all(text).map(|()| out)?,
            Self::Gzip(encoder) => encoder.write_all(text).map(|()| encoder.get_mut())?,
            Self::Deflate(encoder) => encoder.write_all(text).map(|()| encoder.get_mut())?,
            Self::Bzip2(encoder) => encoder.write_all(text).map(|()| encoder.get_mut())?,
            Self::Zstd(encoder) => encoder.write_all(text).map(|()| encoder.get_mut())?,
            Self::Hadoop(out, compress) => {
                for block in text.chunks(HADOOP_BLOCK) {
                    let packed = compress(block)?;
                    out.extend(
                        [block.len(), packed.len()].into_iter().flat_map(|length| (length as u32).to_be_bytes()),
                    );
                    out.extend(packed);
                }
                out
            }
        };
        Ok(std::mem::take(out))
    }

    /// Ends the stream, and returns the remaining output.
    pub fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Plain(out) | Self::Hadoop(out, _) => Ok(out),
            Self::Gzip(encoder) => encoder.finish(),
            Self::Deflate(encoder) => encoder.finish(),
            Self::Bzip2(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}
