//! The catalogs in which a definition registers its tables, and the `quarantine`, which may name one too.

use std::fmt;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::error::{Error, Result, printable};

/// Where a table is registered, as an external Delta table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TableCatalog {
    Glue(GlueTable),
    Unity(UnityTable),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GlueTable {
    pub database: String,
    pub table: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UnityTable {
    /// The server or the Databricks workspace.
    pub url: String,
    /// Such as `main.sales.orders`.
    pub name: String,
}

impl TableCatalog {
    pub fn name(&self) -> String {
        printable(&match self {
            Self::Glue(GlueTable { database, table }) => format!("glue:{database}.{table}"),
            Self::Unity(UnityTable { name, .. }) => format!("unity:{name}"),
        })
    }

    pub(super) fn validate(&self) -> Result<()> {
        match self {
            Self::Glue(GlueTable { database, table }) if database.is_empty() || table.is_empty() => {
                Err(Error::invalid("needs a `database` and a `table`").at("glue"))
            }
            Self::Glue(_) => Ok(()),
            Self::Unity(unity) => {
                let url = crate::http::parse_url(&unity.url).map_err(|error| error.at("unity.url"))?;
                if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
                    let message = "a token goes in UNITY_CATALOG_TOKEN or in a storage profile, and not in the URL";
                    return Err(Error::invalid(message).at("unity.url"));
                }
                unity.parts().map(drop).map_err(|error| error.at("unity.name"))
            }
        }
    }
}

impl UnityTable {
    pub fn parts(&self) -> Result<[&str; 3]> {
        let parts = <[&str; 3]>::try_from(Vec::from_iter(self.name.split('.'))).ok();
        let is_name = |part: &&str| !part.is_empty() && !part.contains(|c: char| c.is_control() || " /".contains(c));
        parts
            .filter(|parts| parts.iter().all(is_name))
            .ok_or_else(|| Error::invalid("write it like catalog.schema.table"))
    }
}

/// The table for rejected records: its path alone, or that and its catalog.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Quarantine {
    Path(String),
    Table(QuarantineTable),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QuarantineTable {
    pub path: Option<String>,
    pub catalog: Option<TableCatalog>,
}

impl Quarantine {
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Path(path) => Some(path),
            Self::Table(table) => table.path.as_deref(),
        }
    }

    pub fn path_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Path(path) => Some(path),
            Self::Table(table) => table.path.as_mut(),
        }
    }

    pub fn catalog(&self) -> Option<&TableCatalog> {
        if let Self::Table(table) = self { table.catalog.as_ref() } else { None }
    }
}

// An untagged enum would hide which key of the map is wrong.
impl<'de> Deserialize<'de> for Quarantine {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(QuarantineVisitor)
    }
}

struct QuarantineVisitor;

impl<'de> Visitor<'de> for QuarantineVisitor {
    type Value = Quarantine;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a path, or {path, catalog}")
    }

    fn visit_str<E: de::Error>(self, path: &str) -> Result<Quarantine, E> {
        Ok(Quarantine::Path(path.to_owned()))
    }

    fn visit_u64<E: de::Error>(self, name: u64) -> Result<Quarantine, E> {
        self.visit_str(&name.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Quarantine, A::Error> {
        QuarantineTable::deserialize(MapAccessDeserializer::new(map)).map(Quarantine::Table)
    }
}
