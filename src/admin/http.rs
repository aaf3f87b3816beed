//! Accepts HTTP connections, within bounds on their number, their headers and their patience.

use crate::{
    net::{Acceptor, Stream},
    proxy::Life,
    tls::Serving,
};
use axum::Router;
use hyper::{Request, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::{io, net::IpAddr, pin::pin, sync::Arc, time::Duration};
use tokio::{
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};
use tower::ServiceExt;

/// Each takes a descriptor that a client of the proxy might need.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEADER_BYTES: usize = 128 << 10;

/// For a handshake, and for the next request's headers.
const IDLE: Duration = Duration::from_secs(20);
const FIRST_REQUEST: Duration = Duration::from_millis(100);
/// For a body and the answer to it.
const BUSY: Duration = Duration::from_secs(30);

/// Once a successor has the port, it takes no more, and closes each connection between requests.
pub async fn serve(
    listener: Acceptor,
    tls: Option<Serving>,
    routes: Router,
    life: watch::Receiver<Life>,
) {
    let seats = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let accept = async {
        while let Ok(seat) = seats.clone().acquire_owned().await {
            let Ok((socket, peer)) = listener.accept().await else {
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            // A peer that takes no more of an answer must not keep its seat.
            #[cfg(target_os = "linux")]
            let _ = socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(BUSY));
            let (tls, routes, life) = (tls.clone(), routes.clone(), life.clone());
            tokio::spawn(async move {
                let (_seat, mut stream) = (seat, Stream::from(socket));
                if let Some(tls) = tls {
                    stream = timeout(IDLE, stream.accept_tls(tls.current())).await??;
                }
                converse(stream, peer, routes, life).await
            });
        }
    };
    tokio::select! {
        () = accept => {}
        () = succession(life.clone()) => {}
    }
}

async fn succession(mut life: watch::Receiver<Life>) {
    let _ = life.wait_for(|life| *life == Life::Succeeded).await;
}

async fn converse(
    stream: Stream,
    peer: IpAddr,
    routes: Router,
    life: watch::Receiver<Life>,
) -> io::Result<()> {
    let answer = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(peer);
        let answer = timeout(BUSY, routes.clone().oneshot(request));
        async { answer.await.map(|Ok(response)| response) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(MAX_HEADER_BYTES);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), answer));
    let outcome = tokio::select! {
        outcome = &mut connection => outcome,
        // One that has just come gets to send its request.
        () = async { succession(life).await; sleep(FIRST_REQUEST).await } => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    outcome.map_err(io::Error::other)
}
