//! Decompresses a file into streams of text: one for each member of an archive, and otherwise just one.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use super::ReadError;
use super::archive::{untar, unzip};
use super::names::{extension, peek};
use crate::definition::FileCompression;

/// Where a tar's first header names its format.
const TAR_MAGIC: (usize, [&[u8]; 2]) = (257, [b"ustar\0", b"ustar  \0"]);
const MAX_HADOOP_BLOCK: usize = 64 << 20;

pub fn compression_of(path: &str, declared: Option<FileCompression>) -> FileCompression {
    declared.unwrap_or_else(|| match extension(path).as_str() {
        "gz" | "gzip" | "tgz" => FileCompression::Gzip,
        "bz2" | "bzip2" => FileCompression::Bzip2,
        "zst" | "zstd" => FileCompression::Zstd,
        "lz4" => FileCompression::Lz4,
        "snappy" | "sz" => FileCompression::Snappy,
        "deflate" | "zz" | "zlib" => FileCompression::Deflate,
        "zip" => FileCompression::Zip,
        "tar" => FileCompression::Tar,
        _ => FileCompression::None,
    })
}

/// Calls `read` with each text and, for a member of an archive, its name. `extensions` are the file extensions of the
/// format being read. Returns a warning if any member is skipped.
pub fn unpack(
    raw: &mut dyn Read,
    compression: FileCompression,
    extensions: &[&str],
    mut read: impl FnMut(&mut dyn Read, Option<&str>) -> Result<(), ReadError>,
) -> Result<Option<String>, ReadError> {
    match compression {
        FileCompression::None => return read(raw, None).map(|()| None),
        FileCompression::Zip => return unzip(raw, extensions, &mut read),
        FileCompression::Tar => return untar(raw, extensions, &mut read),
        _ => {}
    }
    let mut raw = BufReader::with_capacity(128 << 10, raw);
    let start = raw.fill_buf()?;
    let unpacked: Box<dyn Read> = match compression {
        FileCompression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(raw)),
        FileCompression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(raw)),
        FileCompression::Zstd => Box::new(zstd::Decoder::with_buffer(raw)?),
        FileCompression::Lz4 if start.starts_with(b"\x04\x22\x4d\x18") => Box::new(Lz4Frames::new(raw)),
        FileCompression::Lz4 => Box::new(HadoopBlocks::new(raw, |packed, block| {
            lz4_flex::block::decompress_into(packed, block).map_err(io::Error::other)
        })),
        FileCompression::Snappy if start.starts_with(b"\xff\x06\0\0") => Box::new(snap::read::FrameDecoder::new(raw)),
        FileCompression::Snappy => {
            Box::new(HadoopBlocks::new(raw, |packed, block| Ok(snap::raw::Decoder::new().decompress(packed, block)?)))
        }
        _ => Box::new(flate2::bufread::ZlibDecoder::new(raw)),
    };
    let (start, mut unpacked) = peek(unpacked, 512)?;
    let (offset, magics) = TAR_MAGIC;
    if magics.iter().any(|magic| start.get(offset..).is_some_and(|rest| rest.starts_with(magic))) {
        return untar(&mut unpacked, extensions, &mut read);
    }
    read(&mut unpacked, None).map(|()| None)
}

/// Reads concatenated LZ4 frames. On its own, lz4_flex stops after one frame, and mistakes input that is cut off
/// between two blocks for a complete frame.
struct Lz4Frames<R: BufRead>(lz4_flex::frame::FrameDecoder<NoEnd<R>>);

impl<R: BufRead> Lz4Frames<R> {
    fn new(raw: R) -> Self {
        Self(lz4_flex::frame::FrameDecoder::new(NoEnd(raw)))
    }
}

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.0.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            if self.0.get_mut().0.fill_buf()?.is_empty() {
                return Ok(0);
            }
        }
    }
}

/// Turns the end of the input into an error, so that a truncated frame is noticed.
struct NoEnd<R>(R);

impl<R: Read> Read for NoEnd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::other("unexpected end of file")),
            count => Ok(count),
        }
    }
}

type Inflate = fn(&[u8], &mut [u8]) -> io::Result<usize>;

/// Reads the framing that Hadoop and Spark put around Snappy and LZ4: each block's uncompressed length, followed by its
/// compressed pieces.
struct HadoopBlocks<R> {
    raw: R,
    inflate: Inflate,
    block: Cursor<Vec<u8>>,
}

impl<R: BufRead> HadoopBlocks<R> {
    fn new(raw: R, inflate: Inflate) -> Self {
        Self { raw, inflate, block: Cursor::default() }
    }

    fn sized_buffer(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; 4];
        self.raw.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_HADOOP_BLOCK {
            return Err(io::Error::other("neither framed nor in Hadoop's blocks"));
        }
        Ok(vec![0; length])
    }
}

impl<R: BufRead> Read for HadoopBlocks<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.fill_buf()?.is_empty() && !self.raw.fill_buf()?.is_empty() {
            let mut block = self.sized_buffer()?;
            let mut filled = 0;
            while filled < block.len() {
                let mut packed = self.sized_buffer()?;
                self.raw.read_exact(&mut packed)?;
                filled += (self.inflate)(&packed, &mut block[filled..])?;
            }
            self.block = Cursor::new(block);
        }
        self.block.read(buffer)
    }
}
