//! The bearer tokens that guard key names: from the environment, or made here.
//!
//! A generated token lies in a file named after the admin address, which is how the CLI finds it.

use crate::{
    config::{Settings, default_data_dir, read_secret, secret_variable},
    data_folder,
};
use anyhow::{Context, bail};

use std::{
    fs,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

pub const VARIABLE: &str = "RESPGUARD_TOKEN";
const READ_VARIABLE: &str = "RESPGUARD_READ_TOKEN";

pub struct Token {
    secret: String,
    /// The token's file and any link to it, removed on drop.
    files: Vec<PathBuf>,
    /// The process before this one, or after it, uses those files too.
    pub is_shared: bool,
}

impl Token {
    /// A process that takes over keeps the token, so that nobody is signed out.
    pub fn provide(
        admin: SocketAddr,
        data_dir: Option<&Path>,
        is_shared: bool,
    ) -> anyhow::Result<Self> {
        if let Some(secret) = from_environment(VARIABLE)? {
            return Ok(Self { secret, files: Vec::new(), is_shared });
        }
        let help =
            format!("help: give --data-dir a folder that this user can write, or set {VARIABLE}");
        let usual = default_data_dir().map(|dir| file_in(&dir, admin));
        let data_dir = data_dir.map(std::path::absolute).transpose()?;
        let file = data_dir.map(|dir| file_in(&dir, admin)).or(usual.clone());
        let file = file.with_context(|| {
            format!("there is no home folder to keep the admin token in\n  {help}")
        })?;
        let kept = fs::read_to_string(&file).ok().filter(|_| is_shared);
        let secret =
            kept.map_or_else(data_folder::new_secret, Ok).context("cannot make a token")?;
        if let Err(cause) = data_folder::write(&file, &secret) {
            bail!("cannot write the admin token to {}: {cause}\n  {help}", file.display());
        }
        let link = usual.filter(|usual| link(&file, usual).is_ok());
        Ok(Self { secret, files: [file].into_iter().chain(link).collect(), is_shared })
    }

    pub fn secret(&self) -> &str {
        &self.secret
    }

    pub fn file(&self) -> Option<&Path> {
        self.files.first().map(PathBuf::as_path)
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.files.iter().filter(|_| !self.is_shared).for_each(|file| drop(fs::remove_file(file)));
    }
}

/// It outlives a restart, since nobody is there to sign a wall screen in again.
pub fn for_reading(settings: &Settings, full: &str) -> anyhow::Result<String> {
    match from_environment(READ_VARIABLE)? {
        Some(token) if token == full => bail!(
            "{READ_VARIABLE} is the same as {VARIABLE}, so it could change rules\n  help: give each its own value"
        ),
        Some(token) => Ok(token),
        None => data_folder::lasting_secret(settings, "read-token").context("cannot make a token"),
    }
}

/// A browser sends no fragment, so the token stays out of every log on the way.
pub fn sign_in_link(page: &str, token: &str) -> String {
    format!(
        "{page}#token={}",
        url::form_urlencoded::byte_serialize(token.as_bytes()).collect::<String>()
    )
}

/// From the variable, or from the file that the same with `_FILE` names.
pub fn from_environment(variable: &str) -> anyhow::Result<Option<String>> {
    let from_file = |file: String| read_secret(file.as_ref());
    let value = match secret_variable(variable) {
        Ok(None) => secret_variable(&format!("{variable}_FILE"))
            .and_then(|file| file.map(from_file).transpose()),
        value => value,
    };
    // A token read from a file often keeps its line end.
    match value.map_err(anyhow::Error::msg)?.as_deref().map(str::trim) {
        None | Some("") => Ok(None),
        Some(token) if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Some(token.into())),
        _ => bail!(
            "{variable} cannot be sent in an HTTP header\n  help: use ASCII letters, digits and punctuation"
        ),
    }
}

/// The token that a proxy on this host made for `admin`. Never one for an address elsewhere.
pub fn find_local(admin: SocketAddr, data_dir: Option<&Path>) -> Option<String> {
    if !crate::net::is_loopback(admin.ip()) {
        return None;
    }
    let dir = data_dir.map(PathBuf::from).or_else(default_data_dir)?;
    let listeners = [admin.ip(), Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    listeners
        .into_iter()
        .find_map(|ip| fs::read_to_string(file_in(&dir, (ip, admin.port()).into())).ok())
}

fn file_in(dir: &Path, admin: SocketAddr) -> PathBuf {
    dir.join(format!("token-{}-{}", admin.ip(), admin.port()))
}

/// Lets the CLI find a token in another data folder without being told where that is.
fn link(file: &Path, usual: &Path) -> std::io::Result<()> {
    let file = file.canonicalize()?;
    if usual.canonicalize().is_ok_and(|usual| usual == file) {
        return Ok(());
    }
    data_folder::create_parent(usual)?;
    let _ = fs::remove_file(usual);
    symlink(file, usual)
}
