//! A table's entry in the AWS Glue Data Catalog, in the form that Athena, Trino and Spark all know as Delta.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Client, Description, Entry, hive_type};
use crate::aws::{Account, JsonService};
use crate::definition::GlueTable;
use crate::error::{ErrorKind, Result};
use crate::settings::StorageProfile;
use crate::storage::Location;

const PROVIDER: &str = "spark.sql.sources.provider";
/// An update replaces the whole entry, and takes only these of the keys that Glue gives.
const INPUT_KEYS: [&str; 8] =
    ["Name", "Description", "Owner", "Retention", "StorageDescriptor", "PartitionKeys", "TableType", "Parameters"];

pub struct Glue {
    service: JsonService,
    database: String,
    table: String,
}

impl Glue {
    pub fn new(given: &GlueTable, profile: Option<&StorageProfile>) -> Result<Self> {
        let service = JsonService::glue(Account::of(profile))?;
        Ok(Self { service, database: given.database.to_lowercase(), table: given.table.to_lowercase() })
    }
}

#[async_trait]
impl Client for Glue {
    fn url(&self) -> &url::Url {
        &self.service.endpoint
    }

    async fn entry(&self) -> Result<Option<Entry>> {
        let document =
            match self.service.call("GetTable", &json!({"DatabaseName": self.database, "Name": self.table})).await {
                Err(error) if error.kind == ErrorKind::Missing => return Ok(None),
                answer => answer?["Table"].take(),
            };
        let says_delta =
            |key: &str| document["Parameters"][key].as_str().is_some_and(|value| value.eq_ignore_ascii_case("delta"));
        // Spark puts a placeholder in `Location`, and the true one here.
        let storage = &document["StorageDescriptor"];
        let location = storage["SerdeInfo"]["Parameters"]["path"].as_str().or(storage["Location"].as_str());
        let is_delta = ["table_type", PROVIDER, "classification"].into_iter().any(says_delta);
        Ok(Some(Entry { location: location.unwrap_or_default().to_owned(), is_delta, document }))
    }

    async fn create(&self, location: &Location, table: &Description) -> Result<()> {
        let mut input = json!({
            "Name": self.table,
            "TableType": "EXTERNAL_TABLE",
            "PartitionKeys": [],
            "Parameters": {
                "EXTERNAL": "TRUE",
                "spark.sql.partitionProvider": "catalog",
                // Spark wants a schema here, and refuses one that differs from the log's unless it is empty.
                "spark.sql.sources.schema": r#"{"type":"struct","fields":[]}"#,
            },
            "StorageDescriptor": {
                "Location": location.to_string(),
                "NumberOfBuckets": -1,
                "InputFormat": "org.apache.hadoop.mapred.SequenceFileInputFormat",
                "OutputFormat": "org.apache.hadoop.hive.ql.io.HiveSequenceFileOutputFormat",
                "SerdeInfo": {
                    "SerializationLibrary": "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
                    "Parameters": {"serialization.format": "1"},
                },
            },
        });
        describe_in(&mut input, location, table);
        self.service.call("CreateTable", &json!({"DatabaseName": self.database, "TableInput": input})).await.map(drop)
    }

    async fn update(&self, entry: &Entry, location: &Location, table: &Description) -> Result<()> {
        let kept = INPUT_KEYS.into_iter().filter_map(|key| Some((key, entry.document.get(key)?.clone())));
        let before: Value = kept.collect();
        let mut input = before.clone();
        describe_in(&mut input, location, table);
        if input == before {
            return Ok(());
        }
        // Glue limits how many versions of a table it keeps.
        let mut request = json!({"DatabaseName": self.database, "TableInput": input, "SkipArchive": true});
        if let Some(version) = entry.document.get("VersionId") {
            request["VersionId"] = version.clone();
        }
        self.service.call("UpdateTable", &request).await.map(drop)
    }
}

/// Sets what an entry has to say about the table, and keeps what people have added, such as comments.
fn describe_in(input: &mut Value, location: &Location, table: &Description) {
    let listed = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let keys = listed(&input["PartitionKeys"]);
    let known = [listed(&input["StorageDescriptor"]["Columns"]), keys.clone()].concat();
    let is_named =
        |listed: &Value, name: &str| listed["Name"].as_str().is_some_and(|listed| listed.to_lowercase() == name);
    let (mut columns, mut partition_keys) = (Vec::new(), Vec::new());
    for column in &table.columns {
        let name = column.name.to_lowercase();
        let mut listed =
            known.iter().find(|listed| is_named(listed, &name)).cloned().unwrap_or_else(|| json!({"Name": name}));
        listed["Type"] = hive_type(&column.data_type).into();
        // Athena lists the partition columns apart, and an entry that it has made stays that way.
        let is_key = !keys.is_empty() && table.partition_by.contains(&column.name);
        if is_key { &mut partition_keys } else { &mut columns }.push(listed);
    }
    input["PartitionKeys"] = partition_keys.into();
    input["Parameters"]["table_type"] = "DELTA".into();
    input["Parameters"][PROVIDER] = "delta".into();
    let storage = &mut input["StorageDescriptor"];
    storage["Columns"] = columns.into();
    if storage["SerdeInfo"]["Parameters"]["path"].is_null() {
        storage["SerdeInfo"]["Parameters"]["path"] = location.to_string().into();
    }
    if storage["Location"].as_str().is_none_or(|given| given.ends_with("__PLACEHOLDER__")) {
        storage["Location"] = location.to_string().into();
    }
}
