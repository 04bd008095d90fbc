//! A hold asks a running stream to wait, so that a long replay or rebuild does not lose every commit to it. Holds only
//! prevent wasted work. They are stored in `snapshots/`, which every commit lists anyway.

use std::time::Duration;

use chrono::Utc;
use tokio_util::task::AbortOnDropHandle;

use crate::error::Result;
use crate::storage::Folder;
use crate::telemetry::best_effort;

const PREFIX: &str = "hold-until-";
const LIFE_SECONDS: i64 = 15;
const RENEWAL: Duration = Duration::from_secs(5);

pub struct Hold {
    folder: Folder,
    renewing: AbortOnDropHandle<()>,
}

impl Hold {
    pub async fn place(folder: &Folder) -> Result<Self> {
        write(folder).await?;
        let renewed = folder.clone();
        let renewing = tokio::spawn(async move {
            loop {
                tokio::time::sleep(RENEWAL).await;
                best_effort("keep the stream waiting", write(&renewed).await);
            }
        });
        Ok(Self { folder: folder.clone(), renewing: AbortOnDropHandle::new(renewing) })
    }

    /// Removes the hold at once. A hold that is never lifted expires by itself.
    pub async fn lift(self) {
        drop(self.renewing);
        let lifted = async {
            let holds = self.folder.names("snapshots").await?.into_iter().filter(|name| name.starts_with(PREFIX));
            self.folder.delete_all(holds.map(|name| format!("snapshots/{name}")).collect::<Vec<_>>()).await
        };
        best_effort("let the stream go on", lifted.await);
    }
}

async fn write(folder: &Folder) -> Result<()> {
    folder.write(&format!("snapshots/{PREFIX}{}", Utc::now().timestamp() + LIFE_SECONDS), "hold".into()).await
}

/// Whether `name` is a hold that has not expired. A hold written by a clock that is far ahead is ignored.
pub(super) fn is_in_force(name: &str) -> bool {
    let until = name.strip_prefix(PREFIX).and_then(|seconds| seconds.parse::<i64>().ok());
    until.is_some_and(|until| (0..4 * LIFE_SECONDS).contains(&until.saturating_sub(Utc::now().timestamp())))
}
