//! Builds the OpenAPI document.

use serde_json::{Value, json};
use utoipa::OpenApi;

use super::problem::{MEDIA_TYPE, Problem};
use crate::definition::Definition;

#[derive(OpenApi)]
#[openapi(
    info(title = "Alluvium", description = "Starts, stops and queries streams that load CSV into Delta Lake."),
    components(schemas(Problem))
)]
pub struct Base;

/// Adds to what the routes declare the parts that they share: the schema of a definition, the error responses, the
/// answer of a job, and the bearer token.
pub fn document(routes: &utoipa::openapi::OpenApi) -> Value {
    let mut document = json!(routes);
    let mut definition = Definition::json_schema("/components/schemas/");
    let parts = definition.as_object_mut().and_then(|root| root.remove("$schema").and(root.remove("components")));
    let components = &mut document["components"];
    for (name, schema) in parts.iter().filter_map(|parts| parts["schemas"].as_object()).flatten() {
        assert!(components["schemas"][name].is_null(), "two types are named {name}");
        components["schemas"][name] = schema.clone();
    }
    components["schemas"]["Definition"] = definition;
    components["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer", "description": "Needed once the daemon has ALLUVIUM_TOKEN."}});
    let reference = |name: &str| json!({"schema": {"$ref": format!("#/components/schemas/{name}")}});
    for (path, operations) in document["paths"].as_object_mut().into_iter().flatten() {
        for operation in operations.as_object_mut().into_iter().flat_map(|operations| operations.values_mut()) {
            operation["responses"]["4XX"] =
                json!({"description": "The request is refused", "content": {MEDIA_TYPE: reference("Problem")}});
            operation["responses"]["503"] =
                json!({"description": "Try again later", "content": {MEDIA_TYPE: reference("Problem")}});
            if path.starts_with("/v1") {
                operation["security"] = json!([{"token": []}, {}]);
            }
            if ["verify_stream", "replay_stream", "rebuild_stream", "unload_files"]
                .iter()
                .any(|id| operation["operationId"] == *id)
            {
                let prefer = json!({"name": "Prefer", "in": "header", "schema": {"type": "string", "examples": ["respond-async"]}});
                operation["parameters"].as_array_mut().expect("the route has a name").push(prefer);
                operation["responses"]["202"] = json!({
                    "description": "The job, under `Prefer: respond-async`",
                    "headers": {"Location": {"schema": {"type": "string"}}},
                    "content": {"application/json": reference("Job")},
                });
            }
            if ["put_stream", "check_definition", "rebuild_stream"].iter().any(|id| operation["operationId"] == *id) {
                operation["requestBody"]["content"] =
                    json!({"application/json": reference("Definition"), "application/yaml": reference("Definition")});
            }
        }
    }
    document
}
