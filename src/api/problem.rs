//! Turns errors into HTTP responses, in the form of RFC 9457 problem documents.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::error::{Error, ErrorKind, excerpt};

pub const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Serialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    kind: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
    /// The part of the definition at fault, such as `steps[1].check`.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
    /// Where that part is in the text that was sent, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    column: Option<u32>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            kind: "about:blank",
            title,
            status: status.as_u16(),
            detail: detail.to_string(),
            field: None,
            line: None,
            column: None,
        }
    }

    pub fn at(self, line: usize, column: usize) -> Self {
        Self { line: Some(line as u32), column: Some(column.max(1) as u32), ..self }
    }

    pub fn no_stream(name: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no stream `{}`", excerpt(name)))
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            // The request itself is valid, but something that the stream names is not in the state that it needs.
            ErrorKind::Conflict | ErrorKind::Missing | ErrorKind::Fatal => StatusCode::CONFLICT,
            ErrorKind::Transient | ErrorKind::Abandoned => StatusCode::SERVICE_UNAVAILABLE,
        };
        let (line, column) = error.place.map(|place| (place.line, place.column)).unzip();
        Self { field: error.field.clone(), line, column, ..Self::new(status, error) }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], Json(self)).into_response()
    }
}

/// Rewrites the error responses that axum and its middleware make as problem documents, so that all errors look alike.
pub async fn convert_error_response(response: Response) -> Response {
    let is_problem = response.headers().get(header::CONTENT_TYPE).is_some_and(|given| given == MEDIA_TYPE);
    if is_problem || response.status().as_u16() < 400 {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let text = axum::body::to_bytes(body, 1024).await.unwrap_or_default();
    let detail = match parts.status {
        StatusCode::PAYLOAD_TOO_LARGE => "a request's body is at most 1 MiB".into(),
        status if text.is_empty() => format!("{status}; /openapi.json describes the routes").into(),
        _ => String::from_utf8_lossy(&text),
    };
    parts.headers.remove(header::CONTENT_LENGTH);
    parts.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
    let problem = Problem::new(parts.status, detail);
    Response::from_parts(parts, problem.into_response().into_body())
}
