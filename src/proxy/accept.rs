//! Accepts clients, and tells them why when it cannot.

use super::worker::Worker;
use crate::upstream::{OUT_OF_DESCRIPTORS, is_out_of_descriptors};
use std::{
    fs::File,
    future::poll_fn,
    io::{ErrorKind, Read, Write},
    rc::Rc,
    task::Poll,
    time::Duration,
};
use tokio::net::TcpListener;

/// How long to let a fault pass, rather than spin on it.
const PAUSE: Duration = Duration::from_millis(10);

pub async fn run(worker: Rc<Worker>, listener: TcpListener) {
    // With no descriptor left, a client would hang in the backlog. This one is given up to answer it.
    let reserve = || File::open("/dev/null").ok();
    let mut spare = reserve();
    loop {
        match listener.accept().await {
            Ok((client, address)) => worker.assign(client, address.ip()),
            Err(error) if is_out_of_descriptors(&error) && spare.take().is_some() => {
                // Polled once, so that no other task runs and takes the descriptor.
                let waiting = poll_fn(|task| Poll::Ready(listener.poll_accept(task))).await;
                if let Poll::Ready(Ok((client, _))) = waiting
                    && let Ok(mut client) = client.into_std()
                {
                    let _ = client.write(&worker.turn_away(OUT_OF_DESCRIPTORS.into()));
                    // Closing over unread input resets the connection, and the reply with it.
                    let _ = client.read(&mut worker.buffer.borrow_mut());
                }
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
        spare = spare.or_else(reserve);
    }
}
