//! Accepts clients on every port, and tells them why when it cannot.

use super::{
    door::{self, Arrival, Entrance},
    ports::{Port, Ports, Role, Stage, port_number},
    worker::Worker,
};
use crate::net::{Acceptor, Listener, OUT_OF_DESCRIPTORS, Socket, is_out_of_descriptors};
use rustix::net::{RecvFlags, SendFlags, recv, send};
use std::{
    cell::RefCell, fs::File, future::poll_fn, io::ErrorKind, rc::Rc, sync::Arc, task::Poll,
    time::Duration,
};
use tokio::{
    task::{JoinHandle, spawn_local},
    time::sleep,
};

/// How long to let a fault pass, rather than spin on it.
const PAUSE: Duration = Duration::from_millis(10);
/// Past `max_clients`, so many at a time are told why. The rest are just closed.
const MAX_REFUSALS: usize = 256;

/// With no descriptor left, a client would hang in the backlog. This one is given up to answer it.
type Spare = Rc<RefCell<Option<File>>>;

fn reserve() -> Option<File> {
    File::open("/dev/null").ok()
}

pub async fn run(worker: Rc<Worker>, ports: Arc<Ports>) {
    let (mut changes, mut tasks) = (ports.watch(), Vec::<(Arc<Listener>, JoinHandle<()>)>::new());
    let (spare, refusals) = (Spare::new(reserve().into()), Rc::new(()));
    loop {
        let (stage, mut wanted) = changes.borrow_and_update().clone();
        wanted.retain(|port| stage == Stage::Accepting && port.role != Role::Admin);
        let is_unwanted = |(listener, _): &mut (_, _)| {
            !wanted.iter().any(|port| Arc::ptr_eq(&port.listener, listener))
        };
        tasks.extract_if(.., is_unwanted).for_each(|(_, task)| task.abort());
        wanted.retain(|port| {
            !tasks.iter().any(|(listener, _)| Arc::ptr_eq(&port.listener, listener))
        });
        for port in wanted {
            let listener = port.listener.clone();
            tasks.push((
                listener,
                spawn_local(accept(worker.clone(), port, spare.clone(), Rc::downgrade(&refusals))),
            ));
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}

/// Each refusal that is under way holds `refusals`.
async fn accept(worker: Rc<Worker>, port: Port, spare: Spare, refusals: std::rc::Weak<()>) {
    let entrance = match (port.role, port_number(&port)) {
        (role, Some(number)) if role.is_node() => Entrance::Node(number),
        (Role::Sentinel, _) => Entrance::Sentinel,
        _ => Entrance::Main,
    };
    let acceptor = loop {
        match port.listener.try_clone().and_then(Listener::into_acceptor) {
            Ok(acceptor) => break acceptor,
            Err(_) => sleep(PAUSE).await,
        }
    };
    let max_clients = worker.monitor.settings().listening.max_clients();
    loop {
        match acceptor.accept().await {
            Ok((socket, peer)) if worker.monitor.clients() < max_clients => {
                if port.role.is_activated() {
                    // It may have come before the listener had its options.
                    let _ = socket2::SockRef::from(&socket).set_tcp_nodelay(true);
                }
                worker.assign(socket, Arrival { peer, entrance })
            }
            Ok((socket, peer)) => {
                let turn = refusals.upgrade().filter(|_| refusals.strong_count() <= MAX_REFUSALS);
                door::refuse_excess(&worker, socket, peer, turn);
            }
            Err(error) if is_out_of_descriptors(&error) && spare.take().is_some() => {
                refuse_for_want_of_descriptors(&worker, &acceptor).await
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(_) => sleep(PAUSE).await,
        }
        spare.replace(spare.take().or_else(reserve));
    }
}

async fn refuse_for_want_of_descriptors(worker: &Worker, acceptor: &Acceptor) {
    // Polled once, so that no other task runs and takes the descriptor.
    let waiting: Poll<std::io::Result<(Socket, _)>> =
        poll_fn(|task| Poll::Ready(acceptor.poll_accept(task))).await;
    if let Poll::Ready(Ok((client, _))) = waiting {
        let _ = send(&client, &worker.turn_away(OUT_OF_DESCRIPTORS.into()), SendFlags::empty());
        // Closing over unread input resets the connection, and the reply with it.
        let _ = recv(&client, &mut **worker.buffer.borrow_mut(), RecvFlags::empty());
    }
}
