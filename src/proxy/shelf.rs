//! Where a proxy stores its rulebook, and the keys that are near a limit.
//!
//! Proxies may share a data folder, so each has a file named after its upstream and its own port.
//! In a folder that was given, a proxy without a file takes over the one that a stopped proxy for
//! the same upstream has left: it is most likely itself, on another port.

use crate::{
    config::{self, Settings},
    detect::Keepsake,
    policy::Rulebook,
    private_file,
};
use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::OnceLock,
};

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot read the rules that were added, in {}: {cause}\n  help: repair the file, or move it away to start without them",
    path.display()
)]
pub struct BadRulebook {
    path: PathBuf,
    cause: String,
}

/// The endings of a proxy's files.
const RULES: &str = "json";
const KEYS: &str = "keys";
const LOCK: &str = "lock";

pub struct Shelf {
    path: Option<PathBuf>,
    /// Taken once there is a file, to show others that its proxy is running.
    lock: OnceLock<Option<File>>,
}

impl Shelf {
    pub fn open(settings: &Settings) -> Result<(Self, Rulebook), BadRulebook> {
        let prefix = format!("rules-{}-{}-via-", settings.upstream.host, settings.upstream.port);
        let dir = settings.data_dir.clone().or_else(config::default_data_dir);
        let path = dir.map(|dir| dir.join(format!("{prefix}{}.{RULES}", settings.listen.port())));
        let shelf = Self { path, lock: OnceLock::new() };
        let Some(path) = &shelf.path else { return Ok((shelf, Rulebook::default())) };
        let has_files = || [RULES, KEYS].iter().any(|kind| path.with_extension(kind).exists());
        if let Some(dir) = settings.data_dir.as_ref().filter(|_| !has_files())
            && let Some(left) = only_one_left(dir, &prefix)
        {
            for kind in [RULES, KEYS, LOCK] {
                let _ = fs::rename(left.with_extension(kind), path.with_extension(kind));
            }
        }
        if has_files() {
            shelf.claim(path);
        }
        let book = match fs::read_to_string(path) {
            Ok(text) => Rulebook::from_stored(&text),
            // A folder that cannot be entered holds nothing of ours.
            Err(_) if !path.exists() => Ok(Rulebook::default()),
            Err(error) => Err(error.to_string()),
        };
        let book = book.map_err(|cause| BadRulebook { path: path.clone(), cause })?;
        Ok((shelf, book))
    }

    fn claim(&self, path: &Path) {
        self.lock
            .get_or_init(|| lock_file(path).ok().filter(|lock| lock.try_lock_shared().is_ok()));
    }

    /// Losing these only lets each key's first harmful read through, so it stops nothing.
    pub fn keepsake(&self) -> Option<Keepsake> {
        let path = self.path.as_ref()?.with_extension(KEYS);
        let keepsake = Keepsake::from_stored(&fs::read_to_string(&path).ok()?);
        keepsake
            .inspect_err(|cause| {
                tracing::warn!("ignoring the key sizes in {}: {cause}", path.display())
            })
            .ok()
    }

    pub async fn store_rules(&self, book: &Rulebook) -> io::Result<()> {
        self.store(RULES, book.to_stored()).await
    }

    pub async fn store_keys(&self, text: String) -> io::Result<()> {
        self.store(KEYS, text).await
    }

    async fn store(&self, kind: &str, text: String) -> io::Result<()> {
        let no_folder = || io::Error::other("there is no data folder; give --data-dir");
        let path = self.path.as_ref().ok_or_else(no_folder)?.with_extension(kind);
        self.claim(&path);
        let write = move || {
            private_file::write(&path, &text).map_err(|error| {
                io::Error::other(format!("cannot write {}: {error}", path.display()))
            })
        };
        tokio::task::spawn_blocking(write).await?
    }
}

/// The rulebook itself is replaced at each change, and a lock on it would go with it.
fn lock_file(book: &Path) -> io::Result<File> {
    private_file::create_parent(book)?;
    File::create(book.with_extension(LOCK))
}

fn only_one_left(dir: &Path, prefix: &str) -> Option<PathBuf> {
    let names =
        fs::read_dir(dir).ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let stored = names.filter(|name| name.starts_with(prefix) && !name.ends_with(LOCK));
    let mut books: BTreeSet<_> = stored.map(|name| dir.join(name).with_extension(RULES)).collect();
    let book = books.pop_first().filter(|_| books.is_empty())?;
    lock_file(&book).ok()?.try_lock().ok().map(|()| book)
}
