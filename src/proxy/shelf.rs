//! Where a proxy's rulebook is stored.
//!
//! Proxies may share a data folder, so each has a file named after its upstream and its own port.
//! In a folder that was given, a proxy without a file takes over the one that a stopped proxy for
//! the same upstream has left: it is most likely itself, on another port.

use crate::{
    config::{self, Settings},
    policy::Rulebook,
    private_file,
};
use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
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

pub struct Shelf {
    path: Option<PathBuf>,
    /// Shows others that the file's proxy is running.
    _lock: Option<File>,
}

impl Shelf {
    pub fn open(settings: &Settings) -> Result<(Self, Rulebook), BadRulebook> {
        let prefix = format!("rules-{}-{}-via-", settings.upstream.host, settings.upstream.port);
        let dir = settings.data_dir.clone().or_else(config::default_data_dir);
        let Some(path) =
            dir.map(|dir| dir.join(format!("{prefix}{}.json", settings.listen.port())))
        else {
            return Ok((Self { path: None, _lock: None }, Rulebook::default()));
        };
        let lock = settings.data_dir.as_ref().and_then(|dir| {
            if let (false, Some(left)) = (path.exists(), only_one_left(dir, &prefix)) {
                let _ = fs::rename(&left, &path)
                    .and_then(|()| fs::remove_file(left.with_extension("lock")));
            }
            lock_file(&path).ok().filter(|lock| lock.try_lock_shared().is_ok())
        });
        let book = match fs::read_to_string(&path) {
            Ok(text) => Rulebook::from_stored(&text),
            // A folder that cannot be entered holds nothing of ours.
            Err(_) if !path.exists() => Ok(Rulebook::default()),
            Err(error) => Err(error.to_string()),
        };
        let book = book.map_err(|cause| BadRulebook { path: path.clone(), cause })?;
        Ok((Self { path: Some(path), _lock: lock }, book))
    }

    pub async fn store(&self, book: &Rulebook) -> io::Result<()> {
        let no_folder = || io::Error::other("there is no data folder; give --data-dir");
        let (path, text) = (self.path.clone().ok_or_else(no_folder)?, book.to_stored());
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
    File::create(book.with_extension("lock"))
}

fn only_one_left(dir: &Path, prefix: &str) -> Option<PathBuf> {
    let names =
        fs::read_dir(dir).ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut books = names.filter(|name| name.starts_with(prefix) && name.ends_with(".json"));
    let book = dir.join(books.next().filter(|_| books.next().is_none())?);
    lock_file(&book).ok()?.try_lock().ok().map(|()| book)
}
