//! Serves one client of the sentinel port.

use super::{
    door::{Guest, see_off},
    drain::Phase,
    worker::Worker,
};
use crate::{
    config::Shape,
    topology::{Primary, SentinelSession},
};
use std::{future::poll_fn, task::Poll};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub async fn serve(worker: &Worker, mut guest: Guest) {
    let settings = worker.monitor.settings();
    let (Shape::Sentinel { name, .. }, Some(listen)) =
        (&settings.upstream.shape, settings.listen.tcp())
    else {
        return;
    };
    let (host, mut session, mut input) =
        (guest.way_back(worker), SentinelSession::default(), [0; 1024]);
    while !session.has_ended {
        // Its worker wakes the task at each change of phase.
        let its_turn = poll_fn(|_| match worker.phase.get() {
            Phase::Serving | Phase::Draining { turn: 0 } => Poll::Pending,
            _ => Poll::Ready(()),
        });
        let len = tokio::select! {
            biased;
            len = guest.stream.read(&mut input) => len.unwrap_or(0),
            () = its_turn => 0,
        };
        let other_sentinels = worker.monitor.upstream.topology().other_sentinels;
        let primary = Primary { name, host: &host, port: listen.port(), other_sentinels };
        if len == 0
            || guest.stream.write_all(&session.client_sent(&input[..len], &primary)).await.is_err()
        {
            break;
        }
    }
    see_off(guest.stream, &[]).await;
}
