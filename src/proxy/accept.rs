//! Accepts clients, and tells them why when it cannot.

use super::worker::Worker;
use crate::upstream::{OUT_OF_DESCRIPTORS, is_out_of_descriptors};
use std::{
    fs::File,
    io::{ErrorKind, Read, Write},
    rc::Rc,
    time::Duration,
};
use tokio::{net::TcpListener, time::timeout};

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
                if let Ok(Ok((client, _))) = timeout(Duration::ZERO, listener.accept()).await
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
