//! The routes. Only those that show no key name are open; everything else needs a token.

use super::{
    alerts, changes, charts,
    gate::{self, Gate},
    metrics, page, several, views,
};
use crate::{
    config::Fault,
    doctor,
    proxy::{Life, Monitor, Steward},
};
use axum::{
    Extension, Json, Router,
    extract::{
        DefaultBodyLimit, FromRef, State,
        rejection::{JsonRejection, PathRejection, QueryRejection},
    },
    http::{StatusCode, header},
    middleware::{from_fn, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use std::sync::Arc;

const MAX_BODY_BYTES: usize = 2 << 20;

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

pub type Proxy = State<Arc<Monitor>>;
pub type Answer<T> = Result<Json<T>, Failure>;

pub fn routes(admin: Admin, gate: Arc<Gate>) -> Router {
    let shared = Router::new()
        .route("/overview", get(views::overview))
        .route("/hot", get(views::hot))
        .route("/big", get(views::big))
        .route("/groups", get(views::groups))
        .route("/callers", get(views::callers))
        .route("/nodes", get(views::nodes))
        .route("/key", get(views::key))
        .route("/rules", get(views::rules))
        .route("/timeline", get(charts::timeline))
        .route("/stalls", get(alerts::stalls))
        .route("/alerts", get(alerts::alerts));
    let views =
        several::Views::new(admin.monitor.clone(), shared.clone().with_state(admin.clone()));
    let private = shared
        .route("/several", get(several::several).layer(Extension(views)))
        .route("/rules", post(changes::add))
        .route("/status", get(status))
        .route("/doctor", get(examine))
        .route("/access", get(gate::access).layer(Extension(gate.clone())))
        .route("/rules/{name}", delete(changes::remove))
        .route("/preview", post(changes::preview))
        .route("/pause", post(changes::set_paused::<true>))
        .route("/resume", post(changes::set_paused::<false>))
        .route("/silences", post(alerts::add_silence))
        .route("/silences/{id}", delete(alerts::remove_silence))
        .route("/alerts/test", post(alerts::test));
    let unknown = async || {
        let message =
            "no such path; try /api/v1/overview, hot, big, groups, nodes, key, stalls or rules";
        Failure(StatusCode::NOT_FOUND, message.into())
    };
    Router::new()
        .nest("/api/v1", private)
        .fallback(unknown)
        .layer(from_fn(gate::require_token))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .merge(page::routes())
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(gate, gate::admit))
        .with_state(admin)
}

pub struct Failure(pub StatusCode, pub String);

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

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::bad_request(fault.to_string())
    }
}

/// The history could not be read.
impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

async fn examine(monitor: Proxy) -> Answer<doctor::Diagnosis> {
    let diagnosis = doctor::examine(monitor.upstream()).await;
    Ok(Json(diagnosis.map_err(|cause| Failure(StatusCode::BAD_GATEWAY, cause))?))
}

async fn status(monitor: Proxy) -> Response {
    let health = monitor.upstream_health().await;
    Json(monitor.facts().status(health)).into_response()
}

async fn ready(monitor: Proxy) -> (StatusCode, String) {
    if *monitor.life().borrow() == Life::Stopping {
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
