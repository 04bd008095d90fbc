//! Wraps the log store of delta-rs, so that it reads only a few commits at once.

use std::num::NonZero;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use delta_kernel::{Engine, Version};
use delta_kernel_engine::DefaultEngineBuilder;
use delta_kernel_engine::executor::tokio::TokioMultiThreadExecutor;
use deltalake::DeltaResult;
use deltalake::kernel::transaction::TransactionError;
use deltalake::logstore::{CommitOrBytes, LogStore, LogStoreConfig, LogStoreRef, StorageConfig, default_logstore};
use object_store::ObjectStore;
use object_store::prefix::PrefixStore;
use tokio::runtime::{Handle, RuntimeFlavor};
use uuid::Uuid;

use crate::error::Result;
use crate::storage::Folder;

/// The kernel's default is 1,000 commits, and each of them holds an open file and a decoder sized for 1,000 actions.
pub(super) const COMMITS_READ_AT_ONCE: NonZero<usize> = NonZero::new(16).unwrap();

struct ThrottledLogStore(LogStoreRef);

pub fn log_store(folder: &Folder) -> Result<LogStoreRef> {
    let within = Arc::new(PrefixStore::new(Arc::clone(&folder.store), folder.prefix.clone()));
    let usual = default_logstore(within, Arc::clone(&folder.store), &folder.url()?, &StorageConfig::default());
    Ok(Arc::new(ThrottledLogStore(usual)))
}

#[async_trait]
impl LogStore for ThrottledLogStore {
    fn engine(&self, operation: Option<Uuid>) -> Arc<dyn Engine> {
        let runtime = Handle::current();
        if runtime.runtime_flavor() != RuntimeFlavor::MultiThread {
            return self.0.engine(operation);
        }
        let builder = DefaultEngineBuilder::new(self.root_object_store(operation));
        let executor = Arc::new(TokioMultiThreadExecutor::new(runtime));
        Arc::new(builder.with_task_executor(executor).with_buffer_size(COMMITS_READ_AT_ONCE).build())
    }

    fn name(&self) -> String {
        self.0.name()
    }

    async fn read_commit_entry(&self, version: Version) -> DeltaResult<Option<Bytes>> {
        self.0.read_commit_entry(version).await
    }

    async fn write_commit_entry(
        &self,
        version: Version,
        commit: CommitOrBytes,
        operation: Uuid,
    ) -> Result<(), TransactionError> {
        self.0.write_commit_entry(version, commit, operation).await
    }

    async fn abort_commit_entry(
        &self,
        version: Version,
        commit: CommitOrBytes,
        operation: Uuid,
    ) -> Result<(), TransactionError> {
        self.0.abort_commit_entry(version, commit, operation).await
    }

    async fn get_latest_version(&self, start: Version) -> DeltaResult<Version> {
        self.0.get_latest_version(start).await
    }

    fn object_store(&self, operation: Option<Uuid>) -> Arc<dyn ObjectStore> {
        self.0.object_store(operation)
    }

    fn root_object_store(&self, operation: Option<Uuid>) -> Arc<dyn ObjectStore> {
        self.0.root_object_store(operation)
    }

    fn config(&self) -> &LogStoreConfig {
        self.0.config()
    }
}
