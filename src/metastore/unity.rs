//! A table's entry in Unity Catalog, as an external Delta table.

use async_trait::async_trait;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use url::Url;

use super::{Client, Description, Entry, hive_type};
use crate::definition::UnityTable;
use crate::error::{Error, ErrorKind, Result, printable};
use crate::http::{self, Answer};
use crate::settings::StorageProfile;
use crate::storage::Location;

const API: [&str; 3] = ["api", "2.1", "unity-catalog"];
const TOKEN_VARIABLES: [&str; 2] = ["UNITY_CATALOG_TOKEN", "DATABRICKS_TOKEN"];

pub struct Unity {
    url: Url,
    /// The catalog, the schema and the table.
    name: [String; 3],
    token: Option<String>,
    client: reqwest::Client,
}

impl Unity {
    pub fn new(given: &UnityTable, profile: Option<&StorageProfile>) -> Result<Self> {
        let token = match profile {
            Some(profile) => profile.unity_token.as_ref().map(|token| token.reveal().to_owned()),
            None => TOKEN_VARIABLES.into_iter().find_map(|name| std::env::var(name).ok()),
        };
        Ok(Self {
            url: http::parse_url(&given.url)?,
            name: given.parts()?.map(String::from),
            token,
            client: http::client()?,
        })
    }

    async fn ask(&self, method: Method, path: &[&str], body: Option<Value>) -> Result<Answer> {
        let has_api = self.url.path().trim_end_matches('/').ends_with(API[2]);
        let api = if has_api { &[][..] } else { &API };
        let mut request = self.client.request(method, http::below(&self.url, api.iter().chain(path).copied()));
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.trim());
        }
        if let Some(body) = body {
            request = request.json(&body);
        }
        http::ask("Unity Catalog", request).await
    }

    fn require_success(&self, answer: Answer) -> Result<Value> {
        let Answer { status, body, .. } = &answer;
        let message = body["message"].as_str().or(body["error"]["message"].as_str()).unwrap_or_default();
        let (kind, message) = match status.as_u16() {
            _ if status.is_success() => return Ok(answer.body),
            // The message of a refused token may quote it.
            401 => (ErrorKind::Fatal, "set UNITY_CATALOG_TOKEN, or the storage profile's `unity_token`"),
            _ if answer.is_passing_fault() || body["error_code"] == "TABLE_ALREADY_EXISTS" => {
                (ErrorKind::Transient, message)
            }
            _ => (ErrorKind::Fatal, message),
        };
        let message = self
            .token
            .as_deref()
            .map(str::trim)
            .filter(|token| !token.is_empty())
            .map_or(message.to_owned(), |token| message.replace(token, "…"));
        Err(Error::new(kind, printable(&format!("Unity Catalog answers {status}: {message}"))))
    }
}

#[async_trait]
impl Client for Unity {
    fn url(&self) -> &Url {
        &self.url
    }

    async fn entry(&self) -> Result<Option<Entry>> {
        let answer = self.ask(Method::GET, &["tables", &self.name.join(".")], None).await?;
        if answer.status == StatusCode::NOT_FOUND && answer.body["error_code"].is_string() {
            return Ok(None);
        }
        let document = self.require_success(answer)?;
        // Unity itself decides who may write to a managed table's folder.
        let is_delta = document["data_source_format"] == "DELTA" && document["table_type"] == "EXTERNAL";
        let location = document["storage_location"].as_str().unwrap_or_default();
        let location = match location.starts_with("file:") {
            true => location.to_owned(),
            false => percent_encoding::percent_decode_str(location).decode_utf8_lossy().into_owned(),
        };
        Ok(Some(Entry { location, is_delta, document }))
    }

    async fn create(&self, location: &Location, table: &Description) -> Result<()> {
        let [catalog, schema, name] = &self.name;
        let entry = json!({
            "catalog_name": catalog,
            "schema_name": schema,
            "name": name,
            "table_type": "EXTERNAL",
            "data_source_format": "DELTA",
            "storage_location": location.url()?.as_str().trim_end_matches('/'),
            "columns": columns(table),
        });
        self.require_success(self.ask(Method::POST, &["tables"], Some(entry)).await?).map(drop)
    }

    async fn update(&self, entry: &Entry, _: &Location, table: &Description) -> Result<()> {
        let outline = |column: &Value| {
            let field: Value =
                serde_json::from_str(column["type_json"].as_str().unwrap_or_default()).unwrap_or_default();
            (column["name"].clone(), in_kebab_case(&field["type"]), column["partition_index"].as_u64())
        };
        let listed = entry.document["columns"].as_array().map_or(&[][..], Vec::as_slice);
        if listed.iter().map(outline).eq(columns(table).iter().map(outline)) {
            return Ok(());
        }
        let with_comment = |field: &Value| {
            let mut field = in_kebab_case(field);
            let comment = listed.iter().find(|column| column["name"] == field["name"]).map(|column| &column["comment"]);
            if let Some(comment) =
                comment.filter(|comment| comment.is_string() && field["metadata"]["comment"].is_null())
            {
                field["metadata"]["comment"] = comment.clone();
            }
            field
        };
        let change = json!({
            "requirements": [{"type": "assert-table-uuid", "uuid": entry.document["table_id"]}],
            "updates": [
                {"action": "set-columns", "columns": {"type": "struct", "fields": Vec::from_iter(table.fields.iter().map(with_comment))}},
                {"action": "set-partition-columns", "partition-columns": table.partition_by},
            ],
        });
        let [catalog, schema, name] = &self.name;
        let path = ["delta", "v1", "catalogs", catalog, "schemas", schema, "tables", name];
        let answer = self.ask(Method::POST, &path, Some(change)).await?;
        // Dropping the entry to make it anew would lose its grants, and readers take the columns from the table's log.
        if matches!(answer.status.as_u16(), 404 | 405 | 501) {
            tracing::warn!(
                "this Unity Catalog cannot be told of new columns; run `REPAIR TABLE {} SYNC METADATA`",
                self.name.join(".")
            );
            return Ok(());
        }
        self.require_success(answer).map(drop)
    }
}

fn columns(table: &Description) -> Vec<Value> {
    let column = |(position, (column, field)): (usize, (&crate::schema::Column, &Value))| {
        let kind = field["type"].as_str().or(field["type"]["type"].as_str()).unwrap_or_default();
        let kind = kind.split('(').next().unwrap_or(kind).replace("integer", "int").to_uppercase();
        let mut listed = json!({
            "name": column.name,
            "type_text": if kind == "TIMESTAMP_NTZ" { kind.to_lowercase() } else { hive_type(&column.data_type) },
            "type_name": kind,
            "type_json": field.to_string(),
            "position": position,
            "nullable": field["nullable"],
        });
        if let Some(index) = table.partition_by.iter().position(|name| *name == column.name) {
            listed["partition_index"] = index.into();
        }
        listed
    };
    table.columns.iter().zip(&table.fields).enumerate().map(column).collect()
}

/// Spells the keys of a Delta type as the API for changing a table wants them.
fn in_kebab_case(json: &Value) -> Value {
    const KEYS: [(&str, &str); 5] = [
        ("elementType", "element-type"),
        ("containsNull", "contains-null"),
        ("keyType", "key-type"),
        ("valueType", "value-type"),
        ("valueContainsNull", "value-contains-null"),
    ];
    let member = |(key, value): (&String, &Value)| {
        let key = KEYS.iter().find(|(delta, _)| delta == key).map_or(key.as_str(), |(_, unity)| unity);
        (key.to_owned(), in_kebab_case(value))
    };
    match json {
        Value::Object(members) => members.iter().map(member).collect(),
        Value::Array(items) => items.iter().map(in_kebab_case).collect(),
        other => other.clone(),
    }
}
