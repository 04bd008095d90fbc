//! Writes to the terminal. Results go to standard output. Logs go to standard error, above the progress bar.

use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::ProgressBar;

use crate::error::{Error, Result};

/// The progress bar, which stays hidden until a command shows it.
pub static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

/// Writes log lines to standard error, and hides the progress bar while it does.
pub struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BAR.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes to standard output. If the reader has closed the pipe, as `head` does, the command ends without a message.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes.as_ref()).and_then(|()| out.flush()).map_err(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => Error::abandoned(),
        _ => Error::fatal(format!("cannot write the output: {cause}")),
    })
}
