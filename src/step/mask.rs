//! The `mask` step, which replaces values with a keyed hash or with a fixed text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, SchemaRef};
use hmac::{Hmac, KeyInit, Mac};
use indexmap::IndexMap;
use sha2::Sha256;

use super::{Pass, Rows, Stage};
use crate::definition::{Definition, Masking, Step};
use crate::error::{Error, Result};
use crate::format::write::texts;
use crate::schema::{Column, arrow_schema, find_column};

const KEY_VARIABLE: &str = "ALLUVIUM_MASK_KEY";
/// Whoever knows one value and its hash can try out short keys.
const MIN_KEY_BYTES: usize = 16;
const REDACTED: &str = "***";

#[derive(Clone)]
pub struct MaskKey(Hmac<Sha256>);

impl MaskKey {
    /// Gives `None` if no step of the definition hashes a column.
    pub fn of(definition: &Definition) -> Result<Option<Self>> {
        let hashes =
            |step: &Step| matches!(step, Step::Mask(columns) if columns.values().any(|how| *how == Masking::Hash));
        let Some(position) = definition.steps.iter().position(hashes) else { return Ok(None) };
        Self::from_environment().map(Some).map_err(|error| error.at(format!("steps[{position}].mask")))
    }

    fn from_environment() -> Result<Self> {
        let key = std::env::var_os(KEY_VARIABLE).unwrap_or_default();
        if key.len() < MIN_KEY_BYTES {
            return Err(Error::invalid(format!(
                "`hash` needs a secret of at least {MIN_KEY_BYTES} bytes in the environment variable {KEY_VARIABLE}"
            )));
        }
        Hmac::new_from_slice(key.as_encoded_bytes()).map(Self).map_err(Error::invalid)
    }

    /// A text that differs between keys, and may be stored.
    pub fn fingerprint(&self) -> String {
        self.hash(KEY_VARIABLE)[..16].to_owned()
    }

    fn hash(&self, text: &str) -> String {
        hex::encode(self.0.clone().chain_update(text).finalize().into_bytes())
    }
}

pub struct Mask {
    pub schema: SchemaRef,
    /// The position of each masked column, and the key if it is hashed.
    columns: Vec<(usize, Option<MaskKey>)>,
}

impl Mask {
    pub fn new(given: &IndexMap<String, Masking>, input: &SchemaRef) -> Result<Self> {
        let mut output = Column::all_of(input);
        let mut columns = Vec::new();
        for (name, how) in given {
            let at = find_column(input.fields(), name)?;
            output[at].data_type = DataType::Utf8;
            columns.push((at, (*how == Masking::Hash).then(MaskKey::from_environment).transpose()?));
        }
        Ok(Self { schema: arrow_schema(&output), columns })
    }

    pub fn positions(&self) -> Vec<usize> {
        self.columns.iter().map(|(at, _)| *at).collect()
    }
}

impl Stage for Mask {
    fn apply(&self, rows: Rows, _: &mut Pass) -> Result<Rows> {
        let mut columns = rows.batch.columns().to_vec();
        for (at, key) in &self.columns {
            let values = rows.batch.column(*at);
            let masked: StringArray = match key {
                Some(key) => texts(values)?.iter().map(|text| Some(key.hash(text?))).collect(),
                None => (0..values.len()).map(|row| values.is_valid(row).then_some(REDACTED)).collect(),
            };
            columns[*at] = Arc::new(masked) as ArrayRef;
        }
        Ok(Rows { batch: RecordBatch::try_new(Arc::clone(&self.schema), columns)?, ..rows })
    }
}
