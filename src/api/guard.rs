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

/// What a request's token allows. Handlers get it as an extension.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Operator,
    Reader,
}

pub async fn guard(State(api): State<Arc<Api>>, mut request: Request, next: Next) -> Response {
    match role_of(&api, &request) {
        Ok(role) => {
            request.extensions_mut().insert(role);
            next.run(request).await
        }
        Err(refusal) => *refusal,
    }
}

/// The error is the response that refuses the request.
fn role_of(api: &Api, request: &Request) -> Result<Role, Box<Response>> {
    let header = |name: HeaderName| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let Some(token) = &api.settings.token else {
        // Without the checks of Host and Origin, any web page could control a daemon on its visitor's machine.
        let host = header(header::HOST).or(request.uri().authority().map(Authority::as_str));
        let is_own_origin =
            header(header::ORIGIN).is_none_or(|origin| host.is_some() && origin.strip_prefix("http://") == host);
        if host.is_none_or(is_loopback) && is_own_origin {
            return Ok(Role::Operator);
        }
        let problem =
            Problem::new(StatusCode::FORBIDDEN, "a foreign Host or Origin needs the daemon to have ALLUVIUM_TOKEN");
        return Err(problem.into_response().into());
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
        (true, _) => Ok(Role::Operator),
        _ if !request.uri().path().starts_with("/v1") => Ok(Role::Reader),
        (_, true) if is_read_only => Ok(Role::Reader),
        (_, true) => {
            Err(Problem::new(StatusCode::FORBIDDEN, "the read token may only look and query").into_response().into())
        }
        _ => {
            let problem =
                Problem::new(StatusCode::UNAUTHORIZED, "send the daemon's token as `Authorization: Bearer <token>`");
            Err(([(header::WWW_AUTHENTICATE, "Bearer")], problem).into_response().into())
        }
    }
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
