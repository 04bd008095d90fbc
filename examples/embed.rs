//! Runs a stream inside this program, with a sink of its own: `cargo run --example embed`.

use alluvium::{Row, Sink, Stream};

struct Print;

impl Sink for Print {
    fn write(&self, rows: &[Row]) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        rows.iter().for_each(|row| println!("{} {}", row.id, row.json));
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A lasting folder would make the next run give only what is new.
    let checkpoint = tempfile::tempdir()?;
    let definition = format!(
        "
name: large-orders
source: {{files: {{path: {orders:?}}}}}
steps: [filter: quantity >= 4]
sinks: [custom: {{name: print}}]
checkpoint: {checkpoint:?}
trigger: available_now",
        orders = concat!(env!("CARGO_MANIFEST_DIR"), "/config/sample/orders"),
        checkpoint = checkpoint.path(),
    );
    let totals = Stream::from_yaml(&definition)?.sink("print", Print).run()?;
    println!("{} of {} orders", totals.rows_written, totals.rows_read);
    Ok(())
}
