//! Decompresses a file into streams of text: one for each member of a zip, and otherwise just one.

use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};

use super::ReadError;
use crate::definition::FileCompression;
use crate::error::{Error, excerpt};

/// A zip's directory is at its end, so the whole zip is copied first: to memory up to this size, and beyond that to a
/// temporary file.
const ZIP_IN_MEMORY: usize = 32 << 20;
const MAX_HADOOP_BLOCK: usize = 64 << 20;

pub fn compression_of(path: &str, declared: Option<FileCompression>) -> FileCompression {
    declared.unwrap_or_else(|| match extension(path).as_str() {
        "gz" | "gzip" => FileCompression::Gzip,
        "bz2" | "bzip2" => FileCompression::Bzip2,
        "zst" | "zstd" => FileCompression::Zstd,
        "lz4" => FileCompression::Lz4,
        "snappy" | "sz" => FileCompression::Snappy,
        "deflate" | "zz" | "zlib" => FileCompression::Deflate,
        "zip" => FileCompression::Zip,
        _ => FileCompression::None,
    })
}

fn extension(path: &str) -> String {
    path.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase()).unwrap_or_default()
}

/// Calls `read` with each text and, for a member of a zip, its name. `extensions` are the file extensions of the format
/// being read. Returns a warning if any member of a zip is skipped.
pub fn unpack(
    raw: &mut dyn Read,
    compression: FileCompression,
    extensions: &[&str],
    mut read: impl FnMut(&mut dyn Read, Option<&str>) -> Result<(), ReadError>,
) -> Result<Option<String>, ReadError> {
    match compression {
        FileCompression::None => return read(raw, None).map(|()| None),
        FileCompression::Zip => return unzip(raw, extensions, read),
        _ => {}
    }
    let mut raw = BufReader::with_capacity(128 << 10, raw);
    let start = raw.fill_buf()?;
    let mut text: Box<dyn Read> = match compression {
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
    read(&mut text, None).map(|()| None)
}

/// Whether a path component names something that archivers, desktops or Hadoop's writers leave beside the data.
fn is_bookkeeping(part: &str) -> bool {
    (part != "." && part.starts_with('.'))
        || ["__MACOSX", "_temporary", "_SUCCESS", "_spark_metadata", "_delta_log"].contains(&part)
}

fn unzip(
    raw: &mut dyn Read,
    extensions: &[&str],
    mut read: impl FnMut(&mut dyn Read, Option<&str>) -> Result<(), ReadError>,
) -> Result<Option<String>, ReadError> {
    let mut spool = tempfile::spooled_tempfile(ZIP_IN_MEMORY);
    io::copy(raw, &mut spool)
        .and_then(|_| spool.rewind())
        .map_err(|error| Error::transient(format!("cannot set a zip file aside in the temporary folder: {error}")))?;
    let mut archive = zip::ZipArchive::new(BufReader::new(spool)).map_err(io::Error::other)?;
    let mut members = Vec::new();
    for position in 0..archive.len() {
        let member = archive.by_index_raw(position).map_err(io::Error::other)?;
        let name = String::from_utf8_lossy(member.name_raw()).into_owned();
        if !member.is_dir() && !name.split('/').any(is_bookkeeping) {
            members.push((position, name));
        }
    }
    // If any member has one of the format's extensions, the others are taken for read-me or licence files.
    let is_data = |name: &str| extensions.contains(&extension(name).as_str());
    let has_data = members.iter().any(|(_, name)| is_data(name));
    let is_wanted = |(_, name): &&(usize, String)| {
        is_data(name) || !(has_data || name.rsplit('/').next().is_some_and(|name| name.starts_with('_')))
    };
    let (wanted, others): (Vec<_>, Vec<_>) = members.iter().partition(is_wanted);
    for (position, name) in wanted {
        let member = archive.by_index(*position).map_err(|error| ReadError::Unreadable(error.to_string()));
        member.and_then(|mut member| read(&mut member, Some(name))).map_err(|error| match error {
            ReadError::Unreadable(cause) => ReadError::Unreadable(format!("{}: {cause}", excerpt(name))),
            other => other,
        })?;
    }
    Ok(others.first().map(|(_, name)| {
        format!("passed over {} member(s) that are not data by their names, such as {}", others.len(), excerpt(name))
    }))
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
