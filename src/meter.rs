//! How far a piece of work has got, for whoever watches it from another thread.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Kafka's partitions count as files. A load that has to read its input again starts from zero.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct WorkDone {
    pub files: u64,
    pub files_total: u64,
    pub rows: u64,
    pub bytes: u64,
    pub bytes_total: u64,
}

#[derive(Default)]
pub struct Meter(Mutex<WorkDone>);

impl Meter {
    pub fn update(&self, change: impl FnOnce(&mut WorkDone)) {
        change(&mut self.0.lock());
    }

    pub fn read(&self) -> WorkDone {
        *self.0.lock()
    }
}
