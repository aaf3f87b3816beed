//! The tables, of now or, with `at`, of the step of history that holds a moment.

use super::{
    api::{Answer, Failure, Proxy},
    query::{Asked, Moment, checked_limit, parse_window},
};
use crate::{
    command::KeyType,
    detect::{Ranking, SECOND},
    history::{Gap, Span, TIERS},
    key::{bounded, escape, unescape},
    proxy::Monitor,
    report::{
        BigReport, CallersReport, FamiliesReport, HotReport, KeyReport, NodesReport, Overview,
        RulesReport, Step, timestamp,
    },
};
use axum::{Json, extract::Query, http::StatusCode};
use jiff::Timestamp;
use serde::Deserialize;

const USUAL_WINDOW: usize = 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RankedQuery {
    window: Option<String>,
    #[serde(default)]
    by: Ranking,
    limit: Option<usize>,
    at: Option<Moment>,
    node: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BigQuery {
    #[serde(rename = "type")]
    key_type: Option<KeyType>,
    node: Option<String>,
    limit: Option<usize>,
    at: Option<Moment>,
}

#[derive(Deserialize)]
pub struct MomentQuery {
    at: Option<Moment>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyQuery {
    key: String,
    #[serde(default)]
    db: u32,
    at: Option<Moment>,
}

/// The window in seconds, the ranking, the limit and the moment.
fn ranked(query: Asked<RankedQuery>) -> Result<(usize, Ranking, usize, Option<Moment>), Failure> {
    let Query(RankedQuery { window, by, limit, at, node }) = query?;
    if node.is_some() {
        return Err(Failure::bad_request("only hot and big take a node".into()));
    }
    let window = window.as_deref().map_or(Ok(USUAL_WINDOW), parse_window);
    Ok((window.map_err(Failure::bad_request)?, by, checked_limit(limit, 20)?, at))
}

/// The primary whose keys are wanted. In the past, a node that has since left will do.
fn shard(
    monitor: &Monitor,
    node: Option<String>,
    at: Option<Moment>,
) -> Result<Option<String>, Failure> {
    let Some(node) = node.clone().filter(|_| at.is_none()) else { return Ok(node) };
    let unknown = || {
        Failure(StatusCode::NOT_FOUND, format!("there is no node {node:?}; see `respguard nodes`"))
    };
    monitor.facts().shard_of(&node).map(Some).ok_or_else(unknown)
}

pub async fn nodes(monitor: Proxy, query: Asked<RankedQuery>) -> Answer<NodesReport> {
    let (window, by, _, at) = ranked(query)?;
    let unrecorded = || Failure(StatusCode::NOT_FOUND, "the nodes were not recorded then".into());
    let report = match at {
        Some(at) => recall(&monitor, at, window).await?.1.nodes.ok_or_else(unrecorded)?,
        None => monitor.facts().nodes(window, by),
    };
    Ok(Json(report.judged(by)))
}

pub async fn overview(monitor: Proxy, query: Asked<MomentQuery>) -> Answer<Overview> {
    Ok(Json(match query?.at {
        Some(at) => {
            let mut overview = recall(&monitor, at, USUAL_WINDOW).await?.1.overview;
            let alerts = monitor.history().read(move |history| history.alerts(at.0, 0)).await?;
            overview.add_alerts(monitor.facts().alerts(alerts, at.0, usize::MAX).alerts.iter());
            Overview { history: monitor.history().status(), ..overview }
        }
        None => monitor.facts().overview(),
    }))
}

pub async fn hot(monitor: Proxy, mut query: Asked<RankedQuery>) -> Answer<HotReport> {
    let node = query.as_mut().ok().and_then(|query| query.node.take());
    let (window, by, limit, at) = ranked(query)?;
    let shard = shard(&monitor, node, at)?;
    let Some(at) = at else {
        return Ok(Json(monitor.facts().hot_on(shard.as_deref(), window, by, limit)));
    };
    let (span, step) = recall(&monitor, at, window).await?;
    let mut hot = step.hot.ranked(shard.as_deref(), by, limit);
    let read = monitor
        .history()
        .read(move |history| history.add_sparklines(&mut hot, &span).map(|()| hot));
    Ok(Json(read.await?))
}

pub async fn groups(monitor: Proxy, query: Asked<RankedQuery>) -> Answer<FamiliesReport> {
    let (window, by, limit, at) = ranked(query)?;
    Ok(Json(match at {
        Some(at) => recall(&monitor, at, window).await?.1.families.ranked(by, limit),
        None => monitor.facts().families(window, by, limit),
    }))
}

pub async fn callers(monitor: Proxy, query: Asked<RankedQuery>) -> Answer<CallersReport> {
    let (window, by, limit, at) = ranked(query)?;
    Ok(Json(match at {
        Some(at) => recall(&monitor, at, window).await?.1.callers.ranked(by, limit),
        None => monitor.facts().callers(window, by, limit),
    }))
}

pub async fn big(monitor: Proxy, query: Asked<BigQuery>) -> Answer<BigReport> {
    let Query(BigQuery { key_type, node, limit, at }) = query?;
    let shard = shard(&monitor, node, at)?;
    let limit = checked_limit(limit, 100)?;
    let report = match at {
        Some(at) => recall(&monitor, at, USUAL_WINDOW).await?.1.big,
        None => monitor.facts().big(key_type, if shard.is_some() { usize::MAX } else { limit }),
    };
    Ok(Json(report.limited(shard.as_deref(), key_type, limit)))
}

pub async fn rules(monitor: Proxy, query: Asked<MomentQuery>) -> Answer<RulesReport> {
    Ok(Json(match query?.at {
        Some(at) => {
            let step = recall(&monitor, at, USUAL_WINDOW).await?.1;
            RulesReport { at: step.hot.at, ..step.rules }
        }
        None => monitor.facts().rules(),
    }))
}

pub async fn key(monitor: Proxy, query: Asked<KeyQuery>) -> Answer<KeyReport> {
    let Query(KeyQuery { key, db, at }) = query?;
    if let Some(at) = at {
        let ((span, mut step), key) =
            (recall(&monitor, at, USUAL_WINDOW).await?, as_shown(&monitor, &key));
        // A key that was deleted in this step still had its size when the last one ended.
        if !step.big.keys.iter().any(|big| big.db == db && big.key == key)
            && let Ok(began) = Timestamp::from_millisecond(span.began - 1)
            && let Ok((_, before)) = recall(&monitor, Moment(began), USUAL_WINDOW).await
        {
            step.big = before.big;
        }
        return Ok(Json(monitor.facts().past_key(step, &key, db)));
    }
    let unknown = || {
        Failure(StatusCode::NOT_FOUND, "no key that is still listed has that redacted name".into())
    };
    let key = monitor.facts().find_key(&key, db).ok_or_else(unknown)?;
    let reading = monitor.probe(key.clone()).await;
    Ok(Json(monitor.facts().key(&key, reading)))
}

/// The one spelling that the history has for a key, from any that a user may type.
pub fn as_shown(monitor: &Monitor, spelling: &str) -> String {
    let (names, name) = (&monitor.regime().names, unescape(spelling));
    if names.is_stand_in(spelling) { escape(&name) } else { names.key(&bounded(&name)) }
}

async fn recall(
    monitor: &Monitor,
    Moment(at): Moment,
    window: usize,
) -> Result<(Span, Step), Failure> {
    let found = monitor.history().read(move |history| history.step(at, window)).await?;
    let (facts, width) = (monitor.facts(), TIERS[0].width);
    let unwritten = facts.now.saturating_sub((width as u64 + 2) * SECOND).max(facts.started);
    match found {
        Ok((span, mut step)) => {
            facts.regime.names.hide_in_step(&mut step);
            Ok((span, step))
        }
        Err(Gap { after: None, .. }) if at >= timestamp(unwritten) => {
            let ended = (facts.now / 1000).cast_signed();
            Ok((Span { width, began: ended - width * 1000, ended }, facts.step(width as usize)))
        }
        Err(Gap { before, after }) => {
            let why = match (before, after) {
                (Some(before), Some(after)) => format!("there is a gap from {before} to {after}"),
                (Some(before), None) => format!("there is a gap from {before}"),
                (None, after) => {
                    format!("the history begins at {}", after.unwrap_or(timestamp(facts.started)))
                }
            };
            Err(Failure(StatusCode::NOT_FOUND, format!("nothing was recorded at {at:.0}: {why}")))
        }
    }
}
