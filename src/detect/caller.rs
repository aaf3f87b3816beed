//! Who sends a command.

use std::net::IpAddr;

/// An app, as well as the proxy can tell. It has no port, so reconnecting does not make a new one.
///
/// All but the address are untrusted bytes, and empty until the client says otherwise.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Caller {
    pub address: IpAddr,
    pub name: Box<[u8]>,
    pub library: Box<[u8]>,
    pub library_version: Box<[u8]>,
    pub user: Box<[u8]>,
}

impl Caller {
    pub fn new(address: IpAddr) -> Self {
        Self {
            address: address.to_canonical(),
            name: Box::default(),
            library: Box::default(),
            library_version: Box::default(),
            user: Box::default(),
        }
    }
}

/// A caller's place in one tally.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallerIndex(pub(super) u16);

impl CallerIndex {
    /// A caller that the tally had no room for.
    pub const UNLISTED: Self = Self(u16::MAX);
}
