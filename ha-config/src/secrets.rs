//! Reads secrets from plaintext values, from separate files and from Hadoop credential stores.

use std::path::PathBuf;

use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};

use crate::java_store::{self, StoreError};
use crate::values::trim_non_blank;
use crate::{Settings, SettingsError, ranger};

/// The value that refers to a secret in a credential provider.
const SECRET_MASK: &str = "********";
const PROVIDER_PATH_KEY: &str = "hadoop.security.credential.provider.path";
const STORE_PASSWORD_VARIABLE: &str = "HADOOP_CREDSTORE_PASSWORD";
const STORE_PASSWORD_FILE_KEY: &str =
    "hadoop.security.credstore.java-keystore-provider.password-file";
/// Hadoop's default password for a credential store.
const DEFAULT_STORE_PASSWORD: &str = "none";

impl Settings {
    /// Returns the value of `key` as a secret, or the content of the file that `<key>.file` names.
    ///
    /// The value `********` resolves to the alias `key` in Hadoop's credential providers. The
    /// placeholders `_` and `crypted` of Ranger's installers count as unset.
    pub fn secret(&self, key: &str) -> Result<Option<SecretString>, SettingsError> {
        let value = self.get(key).filter(|value| !ranger::is_secret_placeholder(value));
        self.read_secret_or_file(key, value)
    }

    /// Returns `value`, which the caller has read from `key`, as a secret, or else the content of
    /// the file that `<key>.file` names. Fails if both are set.
    pub fn read_secret_or_file(
        &self,
        key: &str,
        value: Option<&str>,
    ) -> Result<Option<SecretString>, SettingsError> {
        match (value, self.read_secret_file(&format!("{key}.file"))?) {
            (Some(_), Some(_)) => {
                Err(self.invalid(key, format!("{key}.file is also set; set only one of them")))
            }
            (Some(value), None) => self.resolve_masked_secret(key, value, key).map(Some),
            (None, file_secret) => Ok(file_secret),
        }
    }

    /// Returns `value` unless it is `********`. In that case, returns the secret `alias` from the
    /// first local store in `hadoop.security.credential.provider.path` that has the alias. Errors
    /// refer to `key`.
    pub fn resolve_masked_secret(
        &self,
        key: &str,
        value: &str,
        alias: &str,
    ) -> Result<SecretString, SettingsError> {
        if value != SECRET_MASK {
            return Ok(value.into());
        }
        for store_uri in self.list(PROVIDER_PATH_KEY) {
            if parse_local_store_path(store_uri).is_some()
                && let Some(secret) = self.read_from_store(PROVIDER_PATH_KEY, store_uri, alias)?
            {
                return Ok(secret);
            }
        }
        let message =
            format!("is {SECRET_MASK}, but no store in {PROVIDER_PATH_KEY} has the alias {alias}");
        Err(self.invalid(key, message))
    }

    /// Returns the secret `alias` from the JCEKS store that `store_key` names.
    ///
    /// The result is `None` if `store_key` is unset, the file or the alias does not exist, or the
    /// secret is blank or `none`. A store that exists but cannot be opened is an error.
    pub fn stored_secret(
        &self,
        store_key: &str,
        alias: &str,
    ) -> Result<Option<SecretString>, SettingsError> {
        let Some(store_uri) = self.get(store_key) else { return Ok(None) };
        self.read_from_store(store_key, store_uri, alias)
    }

    /// Returns the trimmed content of the file that `key` names, or `None` if `key` is unset.
    pub fn read_secret_file(&self, key: &str) -> Result<Option<SecretString>, SettingsError> {
        let Some(path) = self.path(key) else { return Ok(None) };
        let build_error = |message| self.invalid(key, format!("{} {message}", path.display()));
        let bytes = Zeroizing::new(self.read_file(key, &path)?);
        let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(build_error("is not UTF-8 text; save it as UTF-8"));
        }
        let secret = trim_non_blank(&text).ok_or_else(|| build_error("is empty"))?;
        Ok(Some(secret.into()))
    }

    /// Reads the secret `alias` from the store at `store_uri`, which is part of the value of `key`.
    fn read_from_store(
        &self,
        key: &str,
        store_uri: &str,
        alias: &str,
    ) -> Result<Option<SecretString>, SettingsError> {
        let path = self.resolve_store_path(key, store_uri)?;
        if let Ok(false) = path.try_exists() {
            return Ok(None);
        }
        let store_bytes = self.read_file(key, &path)?;
        let store_password = self.read_store_password()?;
        let secret = java_store::read_secret(&store_bytes, store_password.expose_secret(), alias)
            .map_err(|error| {
            let hint = match error {
                StoreError::WrongStorePassword => format!("; set {STORE_PASSWORD_VARIABLE}"),
                _ => String::new(),
            };
            self.invalid(key, format!("{}: {error}{hint}", path.display()))
        })?;
        Ok(secret.filter(|secret| !ranger::is_unset_stored_secret(secret.expose_secret())))
    }

    fn resolve_store_path(&self, key: &str, store_uri: &str) -> Result<PathBuf, SettingsError> {
        let message = "only local JCEKS stores are supported; write a path or jceks://file/path";
        let path = parse_local_store_path(store_uri).ok_or_else(|| self.invalid(key, message))?;
        let resolved_path = self.resolve_path(key, path);
        Ok(if resolved_path.exists() { resolved_path } else { ranger::resolve_store_path(path) })
    }

    fn read_store_password(&self) -> Result<SecretString, SettingsError> {
        if let Ok(store_password) = std::env::var(STORE_PASSWORD_VARIABLE) {
            return Ok(store_password.into());
        }
        let store_password = self.read_secret_file(STORE_PASSWORD_FILE_KEY)?;
        Ok(store_password.unwrap_or_else(|| DEFAULT_STORE_PASSWORD.into()))
    }
}

/// Returns the path in `store_uri` if `store_uri` is a plain path or a local JCEKS provider URI.
fn parse_local_store_path(store_uri: &str) -> Option<&str> {
    match store_uri.split_once("://") {
        None => Some(store_uri),
        Some(("jceks" | "localjceks", location)) => {
            location.strip_prefix("file").filter(|path| path.starts_with('/'))
        }
        Some(_) => None,
    }
}
