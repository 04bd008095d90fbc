//! What the JSON, Parquet and ORC decoders need to know about the batch that they read.

use super::options::Options;
use crate::record::InputSchema;

#[derive(Clone, Copy)]
pub struct DecodeContext<'a> {
    pub options: &'a Options,
    pub schema: &'a InputSchema,
    /// Whether schema inference has already run over the batch, so that a column which `schema` lacks cannot be added.
    pub is_inferred: bool,
}
