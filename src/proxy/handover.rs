//! Passes the listening sockets to a new process, so that a restart refuses no connection.
//!
//! The successor connects to a Unix socket in the data folder. It gets each socket with a byte for
//! its role, and then `END`. When nothing more can stop it, it says `READY`, and is told `GO` unless
//! it has been given up on. Once it says `SERVING`, this process lets go of the ports and the files,
//! answers `RELEASED` and drains. If the successor fails before that, nothing has changed.
//! Other versions are at the other end, so this exchange may only ever be added to.

use super::ports::{Port, Ports, Role};
use crate::{config::Settings, data_folder};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use std::{
    fs,
    io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::PermissionsExt,
    },
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::{UnixListener, UnixStream},
    time::timeout,
};

const END: u8 = b'.';
const READY: u8 = b'R';
const GO: u8 = b'G';
const TOO_LATE: u8 = b'L';
const SERVING: u8 = b'S';
const RELEASED: u8 = b'!';
const PATIENCE: Duration = Duration::from_secs(30);

/// Where the proxy with these settings waits for a successor.
pub fn socket_path(settings: &Settings) -> Option<PathBuf> {
    Some(
        settings
            .data_folder()?
            .join(format!("handover-{}", data_folder::name_of(&settings.listen))),
    )
}

/// Sockets that are open already, and the process that still serves them, if one does.
#[derive(Default)]
pub struct Heritage {
    pub sockets: Vec<(Role, OwnedFd)>,
    pub predecessor: Option<Predecessor>,
}

/// The process before this one.
pub struct Predecessor(std::os::unix::net::UnixStream);

impl Predecessor {
    /// `None` if nothing runs there. It blocks, which is no matter before any client is served.
    pub fn meet(path: &Path) -> io::Result<Option<Heritage>> {
        let stream = match std::os::unix::net::UnixStream::connect(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
            {
                return Ok(None);
            }
            stream => stream?,
        };
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut sockets = Vec::new();
        loop {
            let (mut byte, mut space) =
                ([0], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let len = recvmsg(
                &stream,
                &mut [IoSliceMut::new(&mut byte)],
                &mut control,
                RecvFlags::empty(),
            )?
            .bytes;
            match (len, byte[0], control.drain().next()) {
                (1, END, _) => {
                    return Ok(Some(Heritage { sockets, predecessor: Some(Self(stream)) }));
                }
                (1, role, Some(RecvAncillaryMessage::ScmRights(mut passed))) => {
                    sockets.extend(Role::ALL.get(usize::from(role)).copied().zip(passed.next()))
                }
                _ => {
                    return Err(io::Error::other(
                        "it did not pass them; it may be stopping, or run as another user",
                    ));
                }
            }
        }
    }

    /// Whether this process may start to serve. It may if the other has died.
    pub fn consents(&mut self) -> bool {
        self.exchange(READY) != Some(TOO_LATE)
    }

    /// Returns once it has let go of the data folder.
    pub fn relieve(mut self) {
        self.exchange(SERVING);
    }

    fn exchange(&mut self, word: u8) -> Option<u8> {
        // It may have left an answer and closed.
        let (_, mut answer) = (self.0.write_all(&[word]), [0]);
        self.0.read_exact(&mut answer).ok().map(|()| answer[0])
    }
}

/// The socket at which a successor can call.
pub struct Bell {
    listener: UnixListener,
    path: PathBuf,
}

pub struct Successor(UnixStream);

impl Bell {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        data_folder::create_parent(&path)?;
        // We have the port that it is named after, so nobody else has a use for it.
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, PermissionsExt::from_mode(0o600))?;
        Ok(Self { listener, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Waits for a process of this user's, or of root's.
    pub async fn answer(&self) -> Successor {
        let allowed = [rustix::process::geteuid().as_raw(), 0];
        loop {
            match self.listener.accept().await {
                Ok((stream, _))
                    if stream.peer_cred().is_ok_and(|peer| allowed.contains(&peer.uid())) =>
                {
                    return Successor(stream);
                }
                _ => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Successor {
    /// Gives it the sockets, and waits until it serves them too.
    pub async fn equip(&mut self, ports: &Ports) -> io::Result<()> {
        let exchange = async {
            for port in ports.all() {
                self.0.async_io(Interest::WRITABLE, || pass(&self.0, &port)).await?;
            }
            self.0.write_all(&[END]).await?;
            self.0.read_u8().await
        };
        let ended = |_| io::Error::other("it ended before it served");
        let Ok(ready) = timeout(PATIENCE, exchange).await else {
            let _ = self.0.write_all(&[TOO_LATE]).await;
            return Err(io::Error::other(format!("it was not ready in {} s", PATIENCE.as_secs())));
        };
        ready.and(self.0.write_all(&[GO]).await).map_err(ended)?;
        self.0.read_u8().await.map(drop).map_err(ended)
    }

    pub async fn release(mut self) {
        let _ = self.0.write_all(&[RELEASED]).await;
    }
}

fn pass(stream: &UnixStream, port: &Port) -> io::Result<usize> {
    let (sockets, mut space) =
        ([port.listener.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&sockets));
    Ok(sendmsg(stream, &[IoSlice::new(&[port.role as u8])], &mut control, SendFlags::empty())?)
}
