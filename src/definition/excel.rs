//! The options of the Excel format.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{List, Mode, Patterns};

/// One sheet of each .xlsx, .xls or .ods workbook.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExcelOptions {
    /// The sheet's name. Default: the only visible sheet that has data.
    #[serde(alias = "sheetName", alias = "sheet_name")]
    pub sheet: Option<String>,
    /// Whether the sheet has a row of column names. Default: true.
    pub header: Option<bool>,
    /// Rows to pass over at the top. Default: titles above the header are found.
    #[serde(alias = "skipRows")]
    pub skip_rows: Option<usize>,
    /// Rows to pass over at the end. Default: notes and totals there are quarantined.
    #[serde(alias = "skipFooter")]
    pub skip_footer: Option<usize>,
    /// Values that are null in every column. They replace the usual markers.
    #[serde(alias = "nullValue", alias = "nullValues", alias = "null_value")]
    pub null_values: Option<List>,
    /// How dates are written in cells that hold text.
    #[serde(alias = "dateFormat")]
    pub date_format: Option<Patterns>,
    /// How timestamps are written in cells that hold text.
    #[serde(alias = "timestampFormat")]
    pub timestamp_format: Option<Patterns>,
    /// The zone of the workbook's times. Default: UTC.
    #[serde(alias = "timeZone", alias = "timezone")]
    pub time_zone: Option<String>,
    /// True matches columns by position; false (the default) by header name.
    #[serde(alias = "enforceSchema")]
    pub enforce_schema: Option<bool>,
    /// Other header names of a column.
    pub aliases: Option<IndexMap<String, List>>,
    /// False makes every inferred column text. Default: true.
    #[serde(alias = "inferSchema")]
    pub infer_schema: Option<bool>,
    pub mode: Option<Mode>,
}
