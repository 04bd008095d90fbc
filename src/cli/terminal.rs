//! Standard output for results; standard error for logs, under which the progress bar stays.

use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::ProgressBar;

use crate::error::{Error, Result};

/// Hidden until a load shows it.
pub static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

pub struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BAR.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A reader that has had enough, such as `head`, ends the command quietly.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes.as_ref()).and_then(|()| out.flush()).map_err(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => Error::abandoned(),
        _ => Error::fatal(format!("cannot write the output: {cause}")),
    })
}
