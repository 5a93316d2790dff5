//! Reads key stores, trust stores and their passwords from the keys that Ranger's daemons use.

use ha_config::{Settings, SettingsError};
use secrecy::{ExposeSecret, SecretString};

use super::{KeyStore, Tls, TrustStore};

const CLIENT_SSL_TRUST_STORE_KEY: &str = "xasecure.policymgr.clientssl.truststore";
const CLIENT_SSL_KEY_STORE_KEY: &str = "xasecure.policymgr.clientssl.keystore";

impl Tls {
    /// Reads `ranger.<program>.truststore.file` and `.keystore.file`, which is UserSync's scheme.
    pub fn from_program_settings(
        settings: &Settings,
        program: &str,
    ) -> Result<Self, SettingsError> {
        let trust_store_key = format!("ranger.{program}.truststore.file");
        let password = read_program_password(settings, program, "truststore", "truststore")?;
        let trust_store = TrustStore::from_settings(settings, &trust_store_key, password.as_ref())?;
        Self::new(
            settings,
            &trust_store_key,
            trust_store,
            KeyStore::from_program_settings(settings, program)?,
        )
    }

    /// Reads the `xasecure.policymgr.clientssl.*` keys, which is TagSync's scheme. They may be in
    /// the file that `file_key` names. If they are unset, falls back to
    /// [`from_program_settings`](Self::from_program_settings).
    pub fn from_ssl_config_file(
        settings: &Settings,
        file_key: &str,
        program: &str,
    ) -> Result<Self, SettingsError> {
        let settings = match settings.path(file_key) {
            Some(path) => &settings.with_file(&path)?,
            None => settings,
        };
        if settings.get(CLIENT_SSL_TRUST_STORE_KEY).is_none()
            && settings.get(CLIENT_SSL_KEY_STORE_KEY).is_none()
        {
            return Self::from_program_settings(settings, program);
        }
        let trust_store_password =
            read_client_ssl_password(settings, CLIENT_SSL_TRUST_STORE_KEY, "sslTrustStore")?;
        let trust_store = TrustStore::from_settings(
            settings,
            CLIENT_SSL_TRUST_STORE_KEY,
            trust_store_password.as_ref(),
        )?;
        let key_store_password =
            read_client_ssl_password(settings, CLIENT_SSL_KEY_STORE_KEY, "sslKeyStore")?;
        let key_store =
            read_optional_key_store(settings, CLIENT_SSL_KEY_STORE_KEY, key_store_password)?;
        Self::new(settings, CLIENT_SSL_TRUST_STORE_KEY, trust_store, key_store)
    }
}

impl KeyStore {
    /// Reads `ranger.<program>.keystore.file`. Returns `None` if it is unset.
    pub fn from_program_settings(
        settings: &Settings,
        program: &str,
    ) -> Result<Option<Self>, SettingsError> {
        let key_store_key = format!("ranger.{program}.keystore.file");
        if settings.get(&key_store_key).is_none() {
            return Ok(None);
        }
        let password = read_program_password(settings, program, "keystore", "key")?;
        read_optional_key_store(settings, &key_store_key, password)
    }
}

/// Reads the key store that `key_store_key` names. Returns `None` if there is no `password` and
/// none of the files in `key_store_key` exists. Ranger's templates set a key store path even if
/// there is no key store, and Ranger uses the path only if a password is set.
fn read_optional_key_store(
    settings: &Settings,
    key_store_key: &str,
    password: Option<SecretString>,
) -> Result<Option<KeyStore>, SettingsError> {
    let is_missing =
        |path| matches!(settings.resolve_path(key_store_key, path).try_exists(), Ok(false));
    if password.is_none() && settings.list(key_store_key).into_iter().all(is_missing) {
        return Ok(None);
    }
    KeyStore::from_settings(settings, key_store_key, password.as_ref(), None)
}

/// Reads the alias `<program>.ssl.<alias_infix>.password` from the program's credential store, or
/// else the setting `ranger.<program>.<key_infix>.password`.
fn read_program_password(
    settings: &Settings,
    program: &str,
    key_infix: &str,
    alias_infix: &str,
) -> Result<Option<SecretString>, SettingsError> {
    let credential_store_key = format!("ranger.{program}.credstore.filename");
    let alias = format!("{program}.ssl.{alias_infix}.password");
    match settings.stored_secret(&credential_store_key, &alias)? {
        // The installer stores `_` if there is no password.
        Some(password) if password.expose_secret() != "_" => Ok(Some(password)),
        _ => settings.secret(&format!("ranger.{program}.{key_infix}.password")),
    }
}

/// Reads `alias` from the store in `<store_key>.credential.file`, or else `<store_key>.password`.
fn read_client_ssl_password(
    settings: &Settings,
    store_key: &str,
    alias: &str,
) -> Result<Option<SecretString>, SettingsError> {
    match settings.stored_secret(&format!("{store_key}.credential.file"), alias)? {
        Some(password) => Ok(Some(password)),
        None => settings.secret(&format!("{store_key}.password")),
    }
}
