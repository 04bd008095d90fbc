//! A batch's messages, staged in the checkpoint until their sink has them.
//!
//! Each worker writes one file: for each chunk its place and length, and then its messages packed with LZ4.

use bytes::{Buf, BufMut};
use object_store::buffered::BufReader;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use super::Message;
use crate::error::{Error, Result};
use crate::storage::{Folder, Upload};

const ABSENT: u32 = u32::MAX;

pub struct Outbox {
    name: String,
    upload: Upload,
}

impl Outbox {
    pub fn new(checkpoint: &Folder, batch: u64) -> Result<Self> {
        let name = format!("staged/{batch:020}-{}.messages.v1", uuid::Uuid::new_v4());
        Ok(Self { upload: Upload::new(checkpoint, &name)?, name })
    }

    /// Appends the messages of one chunk. Chunks must be added in the order of the input.
    pub fn add(&mut self, messages: &[Message], chunk: u64) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let packed = lz4_flex::compress_prepend_size(&encode(messages));
        self.upload.send([chunk.to_be_bytes(), (packed.len() as u64).to_be_bytes()].concat())?;
        self.upload.send(packed)
    }

    /// Finishes the file and returns its name, or returns `None` if it has no messages.
    pub fn finish(self) -> Result<Option<String>> {
        if self.upload.length == 0 { Ok(None) } else { self.upload.finish_and_wait().map(|()| Some(self.name)) }
    }
}

/// Reads the files of one sink back, in the order of the input.
pub struct Staged<'a> {
    checkpoint: &'a Folder,
    /// Each file that has chunks left, with the number of its next chunk.
    files: Vec<(u64, BufReader)>,
}

impl<'a> Staged<'a> {
    /// Opens the staged files, or returns `None` if one of them is gone.
    pub async fn open(checkpoint: &'a Folder, names: &[String]) -> Result<Option<Self>> {
        let mut files = Vec::new();
        for name in names {
            let Some(object) = checkpoint.head(name).await? else { return Ok(None) };
            let mut file = BufReader::new(checkpoint.store.clone(), &object);
            files.push((file.read_u64().await.map_err(|error| checkpoint.explain(&error))?, file));
        }
        Ok(Some(Self { checkpoint, files }))
    }

    pub async fn next_chunk(&mut self) -> Result<Option<Vec<Message>>> {
        let Some(first) = (0..self.files.len()).min_by_key(|&at| self.files[at].0) else { return Ok(None) };
        let (_, mut file) = self.files.swap_remove(first);
        let mut packed = Vec::new();
        let next = async {
            let length = file.read_u64().await?;
            (&mut file).take(length).read_to_end(&mut packed).await?;
            if file.fill_buf().await?.is_empty() { Ok(None) } else { file.read_u64().await.map(Some) }
        };
        let next = next.await.map_err(|error| self.checkpoint.explain(&error))?;
        if let Some(chunk) = next {
            self.files.push((chunk, file));
        }
        let damaged =
            || Error::fatal(format!("the messages staged in {} are damaged; restore it", self.checkpoint.location));
        lz4_flex::decompress_size_prepended(&packed).ok().and_then(|bytes| decode(&bytes)).map(Some).ok_or_else(damaged)
    }
}

fn encode(messages: &[Message]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for Message { id, key, value, origin } in messages {
        let source = origin.as_ref().map(|(source, _)| source.as_bytes());
        for part in [Some(id.as_bytes()), key.as_deref(), Some(value.as_bytes()), source] {
            bytes.put_u32(part.map_or(ABSENT, |part| part.len() as u32));
            bytes.put_slice(part.unwrap_or_default());
        }
        bytes.put_u64(origin.as_ref().map_or(0, |(_, line)| *line));
    }
    bytes
}

fn decode(mut bytes: &[u8]) -> Option<Vec<Message>> {
    let mut messages = Vec::new();
    let text = |part: Vec<u8>| String::from_utf8(part).ok();
    while !bytes.is_empty() {
        let mut part = || match bytes.try_get_u32().ok()? {
            ABSENT => Some(None),
            length => Some(Some(bytes.split_off(..length as usize)?.to_vec())),
        };
        let id = text(part()??)?;
        let key = part()?;
        let value = text(part()??)?;
        let source = part()?.and_then(text);
        messages.push(Message { id, key, value, origin: source.zip(Some(bytes.try_get_u64().ok()?)) });
    }
    Some(messages)
}
