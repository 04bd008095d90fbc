//! Access control. A daemon with a token checks each request's bearer token. A daemon without one answers only requests
//! that are addressed to loopback and come from no foreign web page.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::Api;
use super::problem::Problem;
use crate::settings::Secret;

pub async fn guard(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    match refusal(&api, &request) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    }
}

/// Returns the response that refuses the request, or `None` if the request is allowed.
fn refusal(api: &Api, request: &Request) -> Option<Response> {
    let header = |name: HeaderName| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let Some(token) = &api.settings.token else {
        // Without the checks of Host and Origin, any web page could control a daemon on its visitor's machine.
        let host = header(header::HOST).or(request.uri().authority().map(Authority::as_str));
        let is_own_origin =
            header(header::ORIGIN).is_none_or(|origin| host.is_some() && origin.strip_prefix("http://") == host);
        if host.is_none_or(is_loopback) && is_own_origin {
            return None;
        }
        let problem =
            Problem::new(StatusCode::FORBIDDEN, "a foreign Host or Origin needs the daemon to have ALLUVIUM_TOKEN");
        return Some(problem.into_response());
    };
    let given = header(header::AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let holds = |secret: &Secret| {
        given.is_some_and(|(_, given)| given.trim().as_bytes().ct_eq(secret.reveal().trim().as_bytes()).into())
    };
    let route = request.extensions().get::<MatchedPath>().map(MatchedPath::as_str);
    let is_query = matches!(route, Some("/v1/streams/{name}/query" | "/v1/streams/{name}/verify"));
    let is_read_only = matches!(*request.method(), Method::GET | Method::HEAD) || is_query;
    match (holds(token), api.settings.read_token.as_ref().is_some_and(holds)) {
        _ if !request.uri().path().starts_with("/v1") => None,
        (true, _) => None,
        (_, true) if is_read_only => None,
        (_, true) => {
            Some(Problem::new(StatusCode::FORBIDDEN, "the read token may only look and query").into_response())
        }
        _ => {
            let problem =
                Problem::new(StatusCode::UNAUTHORIZED, "send the daemon's token as `Authorization: Bearer <token>`");
            Some(([(header::WWW_AUTHENTICATE, "Bearer")], problem).into_response())
        }
    }
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
