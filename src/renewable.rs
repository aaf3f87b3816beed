//! Something that is made from files, and made anew when they change: a TLS setup or a login.

use arc_swap::{ArcSwap, ArcSwapOption};
use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

type Contents = Vec<Option<Vec<u8>>>;

pub struct Renewable<T> {
    files: Vec<PathBuf>,
    make: Box<dyn Fn() -> anyhow::Result<T> + Send + Sync>,
    current: ArcSwap<T>,
    seen: Mutex<Contents>,
    trouble: ArcSwapOption<String>,
}

/// The same, whatever it holds.
pub trait Renew: Send + Sync {
    /// Reads the files, which blocks. Returns their names if they have changed and are now in use.
    fn renew(&self) -> Option<String>;
    /// Why what the files hold now is not in use.
    fn trouble(&self) -> Option<String>;
}

fn read(files: &[PathBuf]) -> Contents {
    files.iter().map(|file| std::fs::read(file).ok()).collect()
}

impl<T> Renewable<T> {
    pub fn new<'a>(
        files: impl IntoIterator<Item = &'a PathBuf>,
        make: impl Fn() -> anyhow::Result<T> + Send + Sync + 'static,
    ) -> anyhow::Result<Arc<Self>> {
        // A pipe can be read only once.
        let files: Vec<_> = files.into_iter().filter(|file| file.is_file()).cloned().collect();
        let seen = Mutex::new(read(&files));
        let current = ArcSwap::from_pointee(make()?);
        Ok(Arc::new(Self {
            files,
            make: Box::new(make),
            current,
            seen,
            trouble: ArcSwapOption::empty(),
        }))
    }

    pub fn current(&self) -> Arc<T> {
        self.current.load_full()
    }
}

impl<T: Send + Sync> Renew for Renewable<T> {
    fn renew(&self) -> Option<String> {
        let (contents, mut seen) =
            (read(&self.files), self.seen.lock().unwrap_or_else(PoisonError::into_inner));
        (contents != *seen).then(|| *seen = contents)?;
        let made = (self.make)().map_err(|error| format!("{error:#}").replace("\n ", ";"));
        self.trouble.store(made.as_ref().err().cloned().map(Arc::new));
        self.current.store(Arc::new(made.ok()?));
        Some(Vec::from_iter(self.files.iter().map(|file| file.display().to_string())).join(", "))
    }

    fn trouble(&self) -> Option<String> {
        self.trouble.load().as_deref().cloned()
    }
}
