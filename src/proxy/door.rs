//! A client's way in and out: the PROXY header and the TLS handshake, and a last word before the close.

use super::{relay, sentinel_port, worker::Worker};
use crate::{
    detect::Limit,
    net::{Socket, Stream, is_proxy_header, read_proxy_header},
    resp::encode_error,
    tls::{self, Peer},
};
use std::{io, net::IpAddr, rc::Rc, task::Waker, time::Duration};
use tokio::{io::AsyncWriteExt, task::spawn_local, time::timeout};

/// How long a client's input is drained after the last reply. Closing over unread input would reset
/// the connection, and could take that reply with it.
const LINGER: Duration = Duration::from_millis(500);

const TLS_HANDSHAKE: u8 = 0x16;
const WITHOUT_TLS: &str =
    "it does not use TLS, which this port needs; connect with rediss:// or --tls";
pub const UNLISTED_BALANCER: &str =
    "it sent a PROXY header, but proxy_protocol_from does not list its address";

#[derive(Clone, Copy)]
pub enum Entrance {
    Main,
    Node(u16),
    Sentinel,
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub peer: IpAddr,
    pub entrance: Entrance,
}

pub struct Guest {
    pub stream: Stream,
    pub address: IpAddr,
    /// The balancer's address that it connected to, if it came through one.
    dialed: Option<IpAddr>,
}

impl Guest {
    /// The host by which it can reach the proxy's other ports.
    pub fn way_back(&self, worker: &Worker) -> String {
        let local =
            || self.dialed.or_else(|| Some(self.stream.local_address()?.ip().to_canonical()));
        let announced = worker.monitor.settings().listening.announce_host.as_deref();
        let name = announced.or(self.stream.asked_name()).map(String::from);
        name.or_else(|| Some(local()?.to_string())).unwrap_or_default()
    }
}

pub async fn serve(worker: &Rc<Worker>, socket: Socket, arrival: Arrival, task: &Waker) {
    // These futures are boxed, so that an idle client does not carry them.
    let Some(guest) = Box::pin(admit(worker, socket, arrival.peer)).await else { return };
    match arrival.entrance {
        Entrance::Main => relay::serve(worker, guest, None, task).await,
        Entrance::Node(port) => relay::serve(worker, guest, Some(port), task).await,
        Entrance::Sentinel => Box::pin(sentinel_port::serve(worker, guest)).await,
    }
}

/// Refuses a client over `max_clients`, and if it has a `turn`, tells it why.
pub fn refuse_excess(worker: &Rc<Worker>, socket: Socket, peer: IpAddr, turn: Option<Rc<()>>) {
    worker.count(|counts| &mut counts.over_limit[Limit::Clients as usize]);
    let (worker, Some(turn)) = (worker.clone(), turn) else { return };
    spawn_local(async move {
        let most = worker.monitor.settings().listening.max_clients();
        // Clients know this error by its start.
        let error = format!("ERR max number of clients reached: respguard's max_clients is {most}");
        if let Some(guest) = admit(&worker, socket, peer).await {
            see_off(guest.stream, &encode_error(&error)).await;
        }
        drop(turn);
    });
}

/// Waits for a slow reader to take what the kernel holds for it, as a popped job may be there. Once
/// the socket is closed, any word from the client would make the kernel drop that.
pub async fn await_delivery(client: &mut Stream) {
    while client.has_unsent() {
        let discard = async {
            let _ = tokio::io::copy(client, &mut tokio::io::sink()).await;
            std::future::pending::<()>().await
        };
        let _ = timeout(LINGER / 20, discard).await;
    }
}

/// Closes a client so that it gets all that was sent, and `last_word`.
pub async fn see_off(mut client: Stream, last_word: &[u8]) {
    let farewell = async {
        client.write_all(last_word).await?;
        client.half_close();
        tokio::io::copy(&mut client, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, farewell).await;
}

#[cold]
pub fn note_bad_handshake(worker: &Worker, client: IpAddr, cause: &str) {
    worker.count(|counts| &mut counts.bad_handshakes);
    worker.tally.borrow_mut().bad_handshake = Some(format!("{client}: {cause}"));
}

async fn admit(worker: &Worker, socket: Socket, peer: IpAddr) -> Option<Guest> {
    let (listening, tls) = (&worker.monitor.settings().listening, &worker.monitor.tls);
    let is_balancer = listening.proxy_protocol_from.iter().any(|network| network.contains(&peer));
    if !is_balancer && tls.is_none() {
        return Some(Guest { stream: socket.into(), address: peer, dialed: None });
    }
    let mut address = peer;
    let handshake = async {
        let mut dialed = None;
        match if is_balancer { read_proxy_header(&socket).await } else { Ok(None) } {
            Ok(header) => header
                .into_iter()
                .for_each(|header| (address, dialed) = (header.client, Some(header.dialed))),
            Err(error) => return Err((error, Some(socket))),
        }
        let Some(tls) = tls else { return Ok((socket.into(), dialed)) };
        let mut start = [TLS_HANDSHAKE; 16];
        if socket.peek(&mut start).await.is_ok() && start[0] != TLS_HANDSHAKE {
            let cause = if is_proxy_header(&start) { UNLISTED_BALANCER } else { WITHOUT_TLS };
            return Err((io::Error::new(io::ErrorKind::InvalidData, cause), Some(socket)));
        }
        let stream = Box::pin(Stream::from(socket).accept_tls(tls.current())).await;
        Ok((stream.map_err(|error| (error, None))?, dialed))
    };
    match timeout(listening.handshake_timeout(), handshake).await {
        Ok(Ok((stream, dialed))) => return Some(Guest { stream, address, dialed }),
        // One that merely leaves is a balancer's health check.
        Ok(Err((error, _))) if error.kind() != io::ErrorKind::InvalidData => {}
        Ok(Err((error, plain))) => {
            let cause = tls::explain(&error, Peer::Client).unwrap_or_else(|| error.to_string());
            note_bad_handshake(worker, address, &cause);
            if let Some(socket) = plain {
                see_off(
                    socket.into(),
                    &encode_error(&format!("ERR respguard refused this client: {cause}")),
                )
                .await;
            }
        }
        Err(_) => worker.count(|counts| &mut counts.over_limit[Limit::HandshakeTime as usize]),
    }
    None
}
