//! Files in the data folder: for their owner's eyes only, and each proxy's apart.
//!
//! Proxies may share a folder, so their files are named after the upstream and their own port. In a
//! folder that was given, a proxy without a file takes over the one that a stopped proxy for the
//! same upstream has left: it is most likely itself, on another port.

use crate::{
    config::{ListenAddress, Settings, Shape},
    key::lasting_hash,
};
use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;

/// The ending of the file whose lock shows that a proxy is running. The others may be replaced.
const LOCK: &str = "lock";
const MAX_NAMESAKES: usize = 100;

/// Files that belong together: the start of their names, and their endings.
pub struct Family {
    pub name: &'static str,
    pub kinds: &'static [&'static str],
}

impl Family {
    /// This proxy's file of the first kind, after any taking over.
    pub fn path(&self, settings: &Settings) -> io::Result<PathBuf> {
        let dir =
            settings.data_folder().ok_or_else(|| io::Error::other("there is no data folder"))?;
        let upstream = match (&settings.upstream.shape, settings.upstream.hosts().first()) {
            (Shape::Sentinel { name, .. }, Some(first)) => {
                format!("{}-{}-{}", first.name, first.port, digest(name))
            }
            (_, Some(first)) => format!("{}-{}", first.name, first.port),
            (_, None) => digest(&settings.upstream),
        };
        let prefix = format!("{}-{upstream}-via-", self.name);
        let port = settings
            .listen
            .tcp()
            .map_or_else(|| digest(&settings.listen), |own| own.port().to_string());
        let path = dir.join(format!("{prefix}{port}.{}", self.kinds[0]));
        if settings.data_dir.is_some()
            && !self.exists(&path)
            && let Some(left) = only_one_left(&dir, &prefix)
        {
            for kind in self.kinds.iter().chain(&[LOCK]) {
                let _ = fs::rename(left.with_extension(kind), path.with_extension(kind));
            }
        }
        Ok(path)
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.kinds.iter().any(|kind| path.with_extension(kind).exists())
    }
}

/// Stands in a file's name for what could not, such as a path.
fn digest(text: &impl ToString) -> String {
    format!("{:08x}", lasting_hash(text.to_string().as_bytes()) as u32)
}

pub fn name_of(address: &ListenAddress) -> String {
    address.tcp().map_or_else(|| digest(address), |own| format!("{}-{}", own.ip(), own.port()))
}

/// A file that no other proxy has for as long as the lock is kept. Proxies on different addresses
/// may have the same port, so the second gets a number.
pub fn claim(settings: &Settings, family: &Family) -> io::Result<(PathBuf, File)> {
    let first = family.path(settings)?;
    let stem = first.file_stem().unwrap_or_default().to_string_lossy();
    let others = (2..=MAX_NAMESAKES)
        .map(|number| first.with_file_name(format!("{stem}-{number}.{}", family.kinds[0])));
    for path in [first.clone()].into_iter().chain(others) {
        let unusable =
            |error| io::Error::other(format!("cannot write beside {}: {error}", path.display()));
        let lock = lock_file(&path).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => return Ok((path, lock)),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
        }
    }
    Err(io::Error::other("too many proxies with this port share the data folder"))
}

pub fn lock_file(beside: &Path) -> io::Result<File> {
    create_parent(beside)?;
    OpenOptions::new().append(true).create(true).mode(0o600).open(beside.with_extension(LOCK))
}

fn only_one_left(dir: &Path, prefix: &str) -> Option<PathBuf> {
    let names =
        fs::read_dir(dir).ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let stored = names.filter(|name| name.starts_with(prefix) && !name.ends_with(LOCK));
    let mut locks: BTreeSet<_> = stored.map(|name| dir.join(name).with_extension(LOCK)).collect();
    let lock = locks.pop_first().filter(|_| locks.is_empty())?;
    lock_file(&lock).ok()?.try_lock().ok().map(|()| lock)
}

pub fn create_parent(file: &Path) -> io::Result<&Path> {
    let dir = file.parent().unwrap_or(Path::new("."));
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map(|()| dir)
}

/// Writes it whole or not at all, and replaces the old one whatever its mode was.
pub fn write(file: &Path, text: &str) -> io::Result<()> {
    draft(file, text)?.persist(file).map(drop).map_err(|error| error.error)
}

/// A temporary file is readable only by its owner.
fn draft(file: &Path, text: &str) -> io::Result<NamedTempFile> {
    let mut temporary = NamedTempFile::new_in(create_parent(file)?)?;
    temporary.write_all(text.as_bytes())?;
    temporary.as_file().sync_all().map(|()| temporary)
}

pub fn new_secret() -> io::Result<String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random)?;
    Ok(random.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The secret that all proxies of a folder keep under `name`, made by the first that needs it.
/// Where it cannot be kept, it lasts for this run.
pub fn lasting_secret(settings: &Settings, name: &str) -> io::Result<String> {
    let new = new_secret()?;
    let kept = settings.data_folder().map(|dir| dir.join(name)).and_then(|file| {
        if !file.exists() {
            let _ = draft(&file, &new).ok()?.persist_noclobber(&file);
        }
        Some(fs::read_to_string(file).ok()?.trim().to_string()).filter(|secret| !secret.is_empty())
    });
    Ok(kept.unwrap_or(new))
}
