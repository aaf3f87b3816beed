//! Secrets from the environment or from files. No error here holds one.

use std::path::Path;

/// The text of a file, without what an editor or `echo` puts around it.
pub fn read_secret(file: &Path) -> Result<String, String> {
    let text = std::fs::read_to_string(file)
        .map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err(format!("{} is empty", file.display())),
        secret if secret.contains('\n') => Err(format!("{} has several lines", file.display())),
        secret => Ok(secret.into()),
    }
}

/// `None` if the variable is not set, or is empty.
pub fn secret_variable(variable: &str) -> Result<Option<String>, String> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty());
    let text = value.map(|value| value.into_string()).transpose();
    text.map_err(|_| format!("{variable} is not UTF-8"))
}

/// What `env:VARIABLE` or `file:PATH` stands for. Any other text stands for itself.
pub(super) fn follow_reference(text: &str) -> Result<String, String> {
    match text.split_once(':') {
        Some(("env", name)) => secret_variable(name)?.ok_or_else(|| format!("{name} is not set")),
        Some(("file", path)) => read_secret(path.as_ref()),
        _ => Ok(text.into()),
    }
}
