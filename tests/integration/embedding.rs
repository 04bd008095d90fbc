//! The library's public face.

use std::sync::{Arc, Mutex};

use alluvium::{Row, Sink, Stopper, Stream};

use crate::sandbox::Sandbox;

/// Fails its first write, and stops the stream at its second.
struct Flaky(Arc<Mutex<Vec<(String, String)>>>, Stopper);

impl Sink for Flaky {
    fn write(&self, rows: &[Row]) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let mut seen = self.0.lock().unwrap();
        let is_first = seen.is_empty();
        seen.extend(rows.iter().map(|row| (row.id.to_owned(), row.json.to_owned())));
        if is_first {
            return Err("not yet".into());
        }
        self.1.stop();
        Ok(())
    }
}

#[test]
fn a_sink_of_ones_own_gets_its_rows_again_until_it_takes_them() {
    let sandbox = Sandbox::new();
    let seen = Arc::default();
    sandbox
        .set("sinks", "[{custom: {name: mine, where: id > 1}}]")
        .set("checkpoint", "progress")
        .set("trigger", "asap");
    sandbox.schema("id int").deliver("a.csv", "id\n1\n2\nx\n");
    let open = || Stream::from_file(sandbox.path("stream.yaml")).unwrap();
    assert!(open().run().unwrap_err().to_string().contains("must supply `mine`"));

    let stream = open();
    let sink = Flaky(Arc::clone(&seen), stream.stopper());
    let totals = stream.sink("mine", sink).run().unwrap();
    assert_eq!((totals.rows_read, totals.rows_written, totals.rows_quarantined), (3, 2, 1));
    let seen = seen.lock().unwrap();
    assert!(seen.len() == 2 && seen[0] == seen[1] && seen[0].1 == r#"{"id":2}"#, "{seen:?}");
}
