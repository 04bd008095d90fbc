//! Spreads the reading of files over threads, and keeps the order of what they read.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread::{Builder, Scope};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::error::Error;
use crate::format::{CHUNK_BYTES, Chunk, ReadError};
use crate::resources::STACK_BYTES;

const BLOCKS_AHEAD: usize = 4;

pub type Emit<'a> = dyn FnMut(Chunk) -> Result<(), ReadError> + 'a;

type Task<'scope> = Box<dyn FnOnce() + Send + 'scope>;

/// Threads that each read one file at a time. Files are started in order, so the earliest never waits for a thread.
pub struct ReadAhead<'scope, T> {
    tasks: Sender<Task<'scope>>,
    /// How many chunks a file may be ahead of its turn.
    chunks_ahead: usize,
    started: VecDeque<(usize, Receiver<Event<T>>)>,
}

enum Event<T> {
    Chunk(Chunk),
    End(Result<T, ReadError>),
}

impl<'scope, T: Send + 'scope> ReadAhead<'scope, T> {
    /// `bytes` limits the text that all threads together hold.
    pub fn new(scope: &'scope Scope<'scope, '_>, threads: usize, bytes: usize) -> io::Result<Self> {
        let (tasks, queue) = channel::<Task>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..threads {
            let queue = Arc::clone(&queue);
            spawn(scope, move || std::iter::from_fn(|| queue.lock().recv().ok()).for_each(|task| task()))?;
        }
        Ok(Self { tasks, chunks_ahead: bytes / CHUNK_BYTES / threads.max(1), started: VecDeque::new() })
    }

    pub fn start(&mut self, file: usize, read: impl FnOnce(&mut Emit) -> Result<T, ReadError> + Send + 'scope) {
        let (sender, events) = sync_channel(self.chunks_ahead);
        let task = move || {
            let end = read(&mut |chunk| sender.send(Event::Chunk(chunk)).map_err(|_| Error::abandoned().into()));
            // Nobody waits for the end of a file that has been given up.
            sender.send(Event::End(end)).ok();
        };
        // A task that no thread takes closes its channel, which `finish_earliest` reports.
        self.tasks.send(Box::new(task)).ok();
        self.started.push_back((file, events));
    }

    /// The files that have been started and not finished.
    pub fn files(&self) -> impl ExactSizeIterator<Item = usize> {
        self.started.iter().map(|(file, _)| *file)
    }

    /// Passes on the chunks of the earliest file, and returns how its reading ended.
    pub fn finish_earliest(&mut self, emit: &mut Emit) -> Option<(usize, Result<T, ReadError>)> {
        let (file, events) = self.started.pop_front()?;
        let end = events.into_iter().find_map(|event| match event {
            Event::Chunk(chunk) => emit(chunk).err().map(Err),
            Event::End(end) => Some(end),
        });
        Some((file, end.unwrap_or_else(|| Err(Error::panicked().into()))))
    }
}

/// Calls `consume` with the bytes of `input`, which another thread reads a little ahead.
pub fn on_own_thread<T>(
    input: &mut (dyn Read + Send),
    consume: impl FnOnce(&mut dyn Read) -> Result<T, ReadError>,
) -> Result<T, ReadError> {
    std::thread::scope(|scope| {
        let (sender, blocks) = sync_channel(BLOCKS_AHEAD);
        let produce = move || loop {
            let mut block = vec![0; CHUNK_BYTES];
            let read = input.read(&mut block).map(|count| Bytes::from(block).slice(..count));
            let is_last = !read.as_ref().is_ok_and(|block| !block.is_empty());
            if sender.send(read).is_err() || is_last {
                break;
            }
        };
        spawn(scope, produce).map_err(Error::transient)?;
        consume(&mut Blocks { blocks, current: Bytes::new() })
    })
}

struct Blocks {
    blocks: Receiver<io::Result<Bytes>>,
    current: Bytes,
}

impl Read for Blocks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current = self.blocks.recv().unwrap_or(Ok(Bytes::new()))?;
        }
        (&mut self.current).reader().read(buffer)
    }
}

fn spawn<'scope>(scope: &'scope Scope<'scope, '_>, work: impl FnOnce() + Send + 'scope) -> io::Result<()> {
    let runtime = Handle::current();
    let in_runtime = move || {
        let _entered = runtime.enter();
        work();
    };
    Builder::new().name("reader".to_owned()).stack_size(STACK_BYTES).spawn_scoped(scope, in_runtime).map(drop)
}
