//! The `steps` of a definition.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::units::{List, Scalar, Span};
use crate::schema::same_name;

/// One thing done to every row. Expressions are DataFusion SQL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Keeps the rows for which a condition is true.
    #[serde(alias = "where")]
    Filter(String),
    /// Keeps these columns and expressions, in this order.
    Select(List),
    /// Adds or replaces columns.
    Derive(#[schemars(with = "IndexMap<String, Scalar>")] IndexMap<String, String>),
    /// Replaces nulls with a value.
    #[serde(alias = "fillna")]
    Fill(#[schemars(with = "IndexMap<String, Scalar>")] IndexMap<String, String>),
    Flatten(Flatten),
    Check(Check),
    Dedup(Dedup),
    Aggregate(Aggregate),
    History(History),
    Lookup(Lookup),
    /// Replaces the values of columns, so that they reach no sink.
    Mask(IndexMap<String, Masking>),
}

impl Step {
    /// Whether the step combines several rows into one result, as `aggregate`, `history` and `keep: latest` do.
    pub fn folds(&self) -> bool {
        matches!(self, Self::Aggregate(_) | Self::History(_) | Self::Dedup(Dedup { keep: Keep::Latest, .. }))
    }

    /// Whether the step remembers anything from one batch to the next.
    pub fn keeps_state(&self) -> bool {
        match self {
            Self::Check(check) => check.rules.iter().any(Rule::finds_duplicates),
            step => matches!(step, Self::Dedup(_) | Self::Aggregate(_) | Self::History(_)),
        }
    }

    /// Whether the step can count a row as filtered.
    pub fn filters(&self) -> bool {
        matches!(
            self,
            Self::Filter(_)
                | Self::Check(Check { on_error: OnError::Drop, .. })
                | Self::Lookup(Lookup { missing: OnMissing::Drop, .. })
        )
    }

    /// Whether a column of this name is certain to pass through the step unchanged.
    pub fn keeps(&self, column: &str) -> bool {
        let is_it = |name: &String| same_name(name.trim(), column);
        match self {
            Self::Select(items) => items.iter().any(|item| item == "*" || is_it(item)),
            Self::Derive(columns) => !columns.keys().any(is_it),
            Self::Mask(columns) => !columns.keys().any(is_it),
            Self::Aggregate(aggregate) => aggregate.by.iter().any(is_it),
            _ => true,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Filter(_) => "filter",
            Self::Select(_) => "select",
            Self::Derive(_) => "derive",
            Self::Fill(_) => "fill",
            Self::Flatten(_) => "flatten",
            Self::Check(_) => "check",
            Self::Dedup(_) => "dedup",
            Self::Aggregate(_) => "aggregate",
            Self::History(_) => "history",
            Self::Lookup(_) => "lookup",
            Self::Mask(_) => "mask",
        }
    }
}

/// What a masked value becomes. A null stays null.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Masking {
    /// Its HMAC-SHA256 under the key in `ALLUVIUM_MASK_KEY`, so that equal values can still be joined.
    Hash,
    /// `***`.
    Redact,
}

/// Replaces a struct column with its fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Flatten {
    pub column: String,
    #[serde(default)]
    pub prefix: String,
}

/// Tests rows against rules, and adds `_errors` and `_warnings`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    #[serde(default, alias = "onError")]
    pub on_error: OnError,
    /// A file with a greater share of failing rows fails as a whole.
    #[serde(alias = "maxErrorRate")]
    pub max_error_rate: Option<f64>,
    pub rules: Vec<Rule>,
}

/// What happens to a row that fails a rule of level `error`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    #[default]
    Quarantine,
    Keep,
    Drop,
    Fail,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// The rule's name, such as `not_null`.
    pub rule: String,
    #[serde(default, alias = "column")]
    pub columns: List,
    #[serde(default)]
    pub level: Level,
    /// Replaces `check_<rule>` in the failure's code.
    pub code: Option<String>,
    pub values: Option<List>,
    pub pattern: Option<String>,
    pub negate: Option<bool>,
    #[schemars(with = "Option<Scalar>")]
    pub min: Option<String>,
    #[schemars(with = "Option<Scalar>")]
    pub max: Option<String>,
    /// Spark's date patterns.
    pub format: Option<List>,
    pub expr: Option<String>,
}

impl Rule {
    pub fn finds_duplicates(&self) -> bool {
        self.rule.ends_with("duplicates")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    #[default]
    Error,
    #[serde(alias = "warn")]
    Warning,
}

impl Level {
    pub fn label(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
        }
    }
}

/// Keeps one row per key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dedup {
    pub keys: List,
    #[serde(default)]
    pub keep: Keep,
    /// Forgets a key as the watermark passes it.
    #[serde(default, alias = "withinWatermark")]
    pub within_watermark: bool,
    /// The columns that say which row is latest. Default: the event time.
    pub by: Option<List>,
    /// Keeps the latest row per key and event-time window.
    pub window: Option<Span>,
    /// A row for which this SQL condition is true deletes its key.
    #[serde(alias = "deleteWhen")]
    pub delete_when: Option<String>,
    #[serde(default, alias = "nullKeys")]
    pub null_keys: NullKeys,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Keep {
    #[default]
    First,
    Latest,
}

/// What happens to a row whose keys are all null.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NullKeys {
    #[default]
    Quarantine,
    Match,
    Keep,
}

/// Folds rows into groups, by event-time window and columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Aggregate {
    pub window: Option<Span>,
    /// How far apart windows start. Default: their length.
    pub slide: Option<Span>,
    #[serde(default, alias = "groupBy")]
    pub by: List,
    /// Each result's name and function, such as `n: count(*)`.
    pub columns: IndexMap<String, String>,
}

/// Keeps every version of each key, with `_valid_from` and `_valid_to`: a slowly changing dimension of type 2.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct History {
    pub keys: List,
    /// The column that says from when a record holds.
    pub by: String,
    /// The columns whose changes start a new version. Default: all but the keys, `by` and the source's metadata.
    pub track: Option<List>,
    /// A row for which this SQL condition is true ends its key's version.
    #[serde(alias = "deleteWhen")]
    pub delete_when: Option<String>,
}

/// Joins each row to the row of a Delta table that has its key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    /// The table's folder; local, `s3://`, `az://` or `gs://`.
    pub table: String,
    /// Each of the stream's key columns, and the table's column that it has to equal.
    pub keys: IndexMap<String, String>,
    /// The table's columns to add, such as `tier` or `name as customer_name`.
    #[serde(default)]
    pub columns: List,
    #[serde(default)]
    pub missing: OnMissing,
    /// Only the table's rows for which this SQL condition is true can match.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// A storage profile from the settings.
    pub storage: Option<String>,
}

/// What happens to a row that has no match.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnMissing {
    #[default]
    Keep,
    Quarantine,
    Drop,
}
