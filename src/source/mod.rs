//! Where records come from.

pub mod files;
pub mod kafka;

use std::sync::Arc;

#[derive(Clone)]
pub enum Source {
    Files(Arc<files::SourceFolder>),
    Kafka(Arc<kafka::Topics>),
}

impl Source {
    /// As the checkpoint records it.
    pub fn name(&self) -> String {
        match self {
            Self::Files(files) => files.folder.location.to_string(),
            Self::Kafka(topics) => topics.name(),
        }
    }

    pub fn files(&self) -> Option<&files::SourceFolder> {
        if let Self::Files(files) = self { Some(files) } else { None }
    }
}
