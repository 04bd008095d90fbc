//! Lets SQL read a table.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::SessionContext;
use deltalake::kernel::transaction::PROTOCOL;

use super::{Table, load};
use crate::error::{Error, Result};
use crate::schema::arrow_schema;
use crate::storage::Folder;

/// Returns `None` if the folder holds no table.
pub async fn provider(folder: &Folder, session: &SessionContext) -> Result<Option<Arc<dyn TableProvider>>> {
    let Some(table) = load(folder).await? else { return Ok(None) };
    let explain = |error: deltalake::DeltaTableError| folder.explain(&error);
    // The scan of delta-rs skips files and columns, but refuses some features, such as type widening.
    if PROTOCOL.can_read_from(table.snapshot().map_err(explain)?.snapshot()).is_err() {
        let Some(table) = Table::open_to_audit(folder, "").await? else { return Ok(None) };
        let scan = FullScan { schema: arrow_schema(table.columns()), table };
        return Ok(Some(Arc::new(
            StreamingTable::try_new(Arc::clone(&scan.schema), vec![Arc::new(scan)]).map_err(Error::fatal)?,
        )));
    }
    table.update_datafusion_session(&session.state()).map_err(explain)?;
    let scan = table.table_provider().with_session(Arc::new(session.state())).build().await;
    Ok(Some(Arc::new(scan.map_err(|error| folder.explain(&error))?)))
}

struct FullScan {
    table: Table,
    schema: SchemaRef,
}

impl std::fmt::Debug for FullScan {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "a scan of {}", self.table.folder.location)
    }
}

impl PartitionStream for FullScan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStream::builder(Arc::clone(&self.schema), 2);
        let (table, schema, sender) = (self.table.clone(), Arc::clone(&self.schema), stream.tx());
        stream.spawn(async move {
            let scanned =
                table.scan_live(&schema, |rows| sender.blocking_send(Ok(rows)).map_err(|_| Error::abandoned())).await;
            scanned.map_err(|error| DataFusionError::External(error.into()))
        });
        stream.build()
    }
}
