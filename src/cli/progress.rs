//! The progress bars of the commands that read files.

use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::terminal::BAR;
use crate::meter::{Meter, WorkDone};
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

/// A bar that follows a job's meter until it is dropped.
pub struct MeterBar {
    _task: AbortOnDropHandle<()>,
    _bar: ProgressBar,
}

impl MeterBar {
    pub fn show(meter: Arc<Meter>) -> Self {
        let bar = ProgressBar::show();
        let follow = async move {
            loop {
                tokio::time::sleep(Duration::from_millis(100)).await;
                let WorkDone { files, files_total, rows, bytes, bytes_total } = meter.read();
                BAR.set_length(bytes_total);
                BAR.set_position(bytes);
                BAR.set_message(format!("{files}/{files_total} files, {rows} rows"));
            }
        };
        Self { _task: AbortOnDropHandle::new(tokio::spawn(follow)), _bar: bar }
    }
}
