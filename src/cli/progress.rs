//! The progress bar of a command that reads files.

use indicatif::{ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;

use super::terminal::BAR;
use crate::run::Observer;

/// The bar shows on a terminal until this is dropped.
pub struct ProgressBar {
    /// How many bytes of the backlog earlier batches have loaded.
    done: Mutex<u64>,
}

impl ProgressBar {
    pub fn show() -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {msg}");
        BAR.set_style(style.expect("the template is valid"));
        BAR.set_draw_target(ProgressDrawTarget::stderr());
        Self { done: Mutex::new(0) }
    }
}

impl Observer for ProgressBar {
    fn backlog(&self, files: usize, bytes: u64) {
        let mut done = self.done.lock();
        if files == 0 {
            BAR.finish_and_clear();
            return;
        }
        if BAR.is_finished() {
            BAR.reset();
            BAR.unset_length();
        }
        *done = BAR.length().unwrap_or(0).saturating_sub(bytes);
        BAR.set_length(*done + bytes);
        BAR.set_message(format!("{files} file(s) to go"));
        BAR.set_position(*done);
    }

    fn reading(&self, bytes: u64) {
        BAR.set_position(*self.done.lock() + bytes);
    }
}

impl Drop for ProgressBar {
    fn drop(&mut self) {
        BAR.finish_and_clear();
    }
}
