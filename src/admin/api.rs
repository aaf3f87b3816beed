//! The routes. Only those that show no key name are open; everything else needs the token.

use super::{changes, metrics, token};
use crate::{
    config::{Fault, parse_duration},
    detect::{MAX_WINDOW_SECONDS, Ranking},
    doctor,
    proxy::{Monitor, Steward},
};
use axum::{
    Json, Router,
    extract::{
        FromRef, Query, Request, State,
        rejection::{JsonRejection, QueryRejection},
    },
    http::{HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use serde::Deserialize;
use std::sync::Arc;
use subtle::ConstantTimeEq;

pub const MAX_LIMIT: usize = 1000;

#[derive(Clone)]
pub struct Admin {
    pub monitor: Arc<Monitor>,
    pub steward: Arc<Steward>,
}

impl FromRef<Admin> for Arc<Monitor> {
    fn from_ref(admin: &Admin) -> Self {
        admin.monitor.clone()
    }
}

type Proxy = State<Arc<Monitor>>;

pub fn routes(admin: Admin, token: &str) -> Router {
    let rules = async |monitor: Proxy| Json(monitor.facts().rules());
    let private = Router::new()
        .route("/api/v1/hot", get(hot))
        .route("/api/v1/big", get(big))
        .route("/api/v1/groups", get(groups))
        .route("/api/v1/key", get(key))
        .route("/api/v1/status", get(status))
        .route("/api/v1/doctor", get(examine))
        .route("/api/v1/rules", get(rules).post(changes::add))
        .route("/api/v1/rules/{name}", delete(changes::remove))
        .route("/api/v1/preview", post(changes::preview))
        .route("/api/v1/pause", post(changes::set_paused::<true>))
        .route("/api/v1/resume", post(changes::set_paused::<false>))
        .fallback(async || {
            Failure(
                StatusCode::NOT_FOUND,
                "no such path; try /api/v1/hot, big, groups, key, rules or status".into(),
            )
        })
        .layer(middleware::from_fn_with_state(Arc::<str>::from(token), require_token));
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .merge(private)
        .with_state(admin)
}

/// Parses a window, in whole seconds.
pub fn parse_window(text: &str) -> Result<usize, String> {
    let window = parse_duration(text).ok().filter(|window| window.subsec_nanos() == 0);
    let seconds = window.map(|window| window.as_secs() as usize);
    seconds.filter(|seconds| (1..=MAX_WINDOW_SECONDS).contains(seconds)).ok_or_else(|| {
        format!("{text:?} is not a window; write whole seconds or minutes from 1s to 5m")
    })
}

pub struct Failure(StatusCode, String);

impl Failure {
    pub fn bad_request(message: String) -> Self {
        Self(StatusCode::BAD_REQUEST, message)
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Self {
        Self::bad_request(
            rejection.body_text().replace("Failed to deserialize query string", "bad query"),
        )
    }
}

impl From<JsonRejection> for Failure {
    fn from(rejection: JsonRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::bad_request(fault.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

async fn require_token(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    let credentials = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let is_valid = credentials.is_some_and(|(scheme, offered)| {
        scheme.eq_ignore_ascii_case("bearer")
            && offered.trim().as_bytes().ct_eq(token.as_bytes()).into()
    });
    if !is_valid {
        let message = format!(
            "send `Authorization: Bearer TOKEN`, with {} or the token file that start-up names",
            token::VARIABLE
        );
        return (
            [(header::WWW_AUTHENTICATE, "Bearer")],
            Failure(StatusCode::UNAUTHORIZED, message),
        )
            .into_response();
    }
    let mut response = next.run(request).await;
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HotQuery {
    window: Option<String>,
    #[serde(default)]
    by: Ranking,
    limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BigQuery {
    limit: Option<usize>,
}

fn checked_limit(limit: usize) -> Result<usize, Failure> {
    match limit {
        1..=MAX_LIMIT => Ok(limit),
        _ => Err(Failure::bad_request(format!("limit must be from 1 to {MAX_LIMIT}"))),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyQuery {
    key: String,
    #[serde(default)]
    db: u32,
}

/// The window in seconds, the ranking and the limit.
fn ranked(
    query: Result<Query<HotQuery>, QueryRejection>,
) -> Result<(usize, Ranking, usize), Failure> {
    let Query(HotQuery { window, by, limit }) = query?;
    let window = parse_window(window.as_deref().unwrap_or("10s")).map_err(Failure::bad_request)?;
    Ok((window, by, checked_limit(limit.unwrap_or(20))?))
}

async fn hot(
    monitor: Proxy,
    query: Result<Query<HotQuery>, QueryRejection>,
) -> Result<Response, Failure> {
    let (window, by, limit) = ranked(query)?;
    Ok(Json(monitor.facts().hot(window, by, limit)).into_response())
}

async fn groups(
    monitor: Proxy,
    query: Result<Query<HotQuery>, QueryRejection>,
) -> Result<Response, Failure> {
    let (window, by, limit) = ranked(query)?;
    Ok(Json(monitor.facts().families(window, by, limit)).into_response())
}

async fn key(
    monitor: Proxy,
    query: Result<Query<KeyQuery>, QueryRejection>,
) -> Result<Response, Failure> {
    let Query(KeyQuery { key, db }) = query?;
    let unknown = || {
        Failure(StatusCode::NOT_FOUND, "no key that is still listed has that redacted name".into())
    };
    let key = monitor.facts().find_key(&key, db).ok_or_else(unknown)?;
    let reading = monitor.probe(key.clone()).await;
    Ok(Json(monitor.facts().key(&key, reading)).into_response())
}

async fn examine(monitor: Proxy) -> Result<Response, Failure> {
    let diagnosis = doctor::examine(monitor.upstream()).await;
    Ok(Json(diagnosis.map_err(|cause| Failure(StatusCode::BAD_GATEWAY, cause))?).into_response())
}

async fn big(
    monitor: Proxy,
    query: Result<Query<BigQuery>, QueryRejection>,
) -> Result<Response, Failure> {
    Ok(Json(monitor.facts().big(checked_limit(query?.limit.unwrap_or(100))?)).into_response())
}

async fn status(monitor: Proxy) -> Response {
    let health = monitor.upstream_health().await;
    Json(monitor.facts().status(health)).into_response()
}

async fn ready(monitor: Proxy) -> (StatusCode, String) {
    if monitor.is_draining() {
        return (StatusCode::SERVICE_UNAVAILABLE, "the proxy is stopping\n".into());
    }
    match monitor.upstream_health().await {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(cause) => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("the upstream is not available: {cause}\n"))
        }
    }
}

async fn scrape(monitor: Proxy) -> Response {
    let content_type = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    (content_type, metrics::render(&monitor.facts())).into_response()
}
