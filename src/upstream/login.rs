//! The logins for respguard's own queries: from a file, the environment or the address.

use crate::{
    config::{Login, read_secret, secret_variable},
    renewable::Renewable,
};
use anyhow::{anyhow, bail};
use std::{path::PathBuf, sync::Arc};

pub(super) type Logins = Arc<Renewable<Option<Login>>>;

/// `side` starts the names of the settings, and `written` is what the address has.
pub(super) fn logins(
    side: &'static str,
    user: &Option<String>,
    file: &Option<PathBuf>,
    written: Option<Login>,
) -> anyhow::Result<Logins> {
    let (user, own_file) = (user.clone().map(String::into_bytes), file.clone());
    let variable = format!("RESPGUARD_{}_PASSWORD", side.to_uppercase());
    Renewable::new(file, move || {
        let given = own_file
            .as_deref()
            .map_or_else(|| secret_variable(&variable), |file| read_secret(file).map(Some));
        let given = given.map_err(|cause| {
            anyhow!("{cause}\n  help: give the {side} password alone, on one line")
        })?;
        let (written_user, written_password) =
            written.clone().map(|login| (login.user, login.password)).unzip();
        let Some(password) = given.map(String::into_bytes).or(written_password) else {
            if user.is_some() {
                bail!(
                    "{side}_user has no password\n  help: set {variable}, or give --{side}-password-file"
                );
            }
            return Ok(None);
        };
        Ok(Some(Login {
            user: user.clone().or(written_user).unwrap_or_else(|| "default".into()),
            password,
        }))
    })
}
