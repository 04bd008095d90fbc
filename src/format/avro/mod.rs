//! Reads Avro, from files and from messages whose schemas are in a registry. The rows then become the stream's columns as
//! those of a Parquet file do.

mod file;
mod messages;
mod registry;
mod types;

pub use self::file::open_file;
pub use self::messages::Messages;
pub use self::registry::Registry;
