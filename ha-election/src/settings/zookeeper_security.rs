//! The TLS and SASL settings for ZooKeeper. The keys are the Java client's system property names.

use std::fmt;

use ha_config::{Settings, SettingsError};
use ha_security::jaas::{self, Credentials, LoginModule};
use ha_security::kerberos::ServicePrincipal;
use ha_security::tls::{KeyStore, Tls, TrustStore};
use secrecy::SecretString;

const JAAS_SECTION_KEY: &str = "zookeeper.sasl.clientconfig";
const TRUST_STORE_KEY: &str = "zookeeper.ssl.trustStore.location";
const KEY_STORE_KEY: &str = "zookeeper.ssl.keyStore.location";

/// The TLS and SASL configuration of ZooKeeper connections. `Display` prints a phrase for `check`.
#[derive(Clone, Debug, Default)]
pub struct ZooKeeperSecurity {
    pub(crate) tls: Option<Tls>,
    pub(crate) sasl: Option<Credentials>,
    /// The first component of the servers' principals.
    server_primary: String,
    server_realm: Option<String>,
}

impl ZooKeeperSecurity {
    pub(super) fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        let is_secure = settings.flag("zookeeper.client.secure")?.unwrap_or(false);
        Ok(Self {
            tls: if is_secure { Some(read_tls(settings)?) } else { None },
            sasl: read_sasl_credentials(settings)?,
            server_primary: settings
                .get("zookeeper.sasl.client.username")
                .unwrap_or("zookeeper")
                .into(),
            server_realm: settings.get("zookeeper.server.realm").map(str::to_owned),
        })
    }

    /// Returns the Kerberos principal of the ZooKeeper server on `host`.
    pub(crate) fn build_server_principal(&self, host: &str) -> ServicePrincipal {
        ServicePrincipal::new(&self.server_primary, host, self.server_realm.as_deref())
    }

    pub(super) fn has_client_certificate(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.key_store().is_some())
    }
}

impl fmt::Display for ZooKeeperSecurity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sasl {
            Some(Credentials::Kerberos(login)) => write!(f, ", as {login} by Kerberos")?,
            Some(Credentials::Password { user, .. }) => write!(f, ", as {user} by SASL digest")?,
            None => {}
        }
        if let Some(tls) = &self.tls {
            write!(f, ", over TLS {tls}")?;
        }
        Ok(())
    }
}

fn read_tls(settings: &Settings) -> Result<Tls, SettingsError> {
    let trust_store_password = read_store_password(settings, "zookeeper.ssl.trustStore")?;
    let trust_store =
        TrustStore::from_settings(settings, TRUST_STORE_KEY, trust_store_password.as_ref())?;
    let key_store_password = read_store_password(settings, "zookeeper.ssl.keyStore")?;
    let key_store =
        KeyStore::from_settings(settings, KEY_STORE_KEY, key_store_password.as_ref(), None)?;
    Tls::new(settings, TRUST_STORE_KEY, trust_store, key_store)
}

/// Reads the file that `<prefix>.passwordPath` names, or else the secret `<prefix>.password`.
fn read_store_password(
    settings: &Settings,
    prefix: &str,
) -> Result<Option<SecretString>, SettingsError> {
    match settings.read_secret_file(&format!("{prefix}.passwordPath"))? {
        Some(password) => Ok(Some(password)),
        None => settings.secret(&format!("{prefix}.password")),
    }
}

/// Reads the credentials from the JAAS file. As in Java, a file without the default section
/// `Client` disables SASL, because the file may be meant for other clients.
fn read_sasl_credentials(settings: &Settings) -> Result<Option<Credentials>, SettingsError> {
    if settings.flag("zookeeper.sasl.client")? == Some(false) {
        return Ok(None);
    }
    let section_name = settings.get(JAAS_SECTION_KEY);
    match LoginModule::from_file(settings, section_name.unwrap_or("Client"))? {
        Some(login_module) => {
            login_module.to_credentials(settings, "zookeeper.sasl.password").map(Some)
        }
        None if section_name.is_none() => Ok(None),
        None => {
            let message = format!("no such section in the file that {} names", jaas::FILE_KEY);
            Err(settings.invalid(JAAS_SECTION_KEY, message))
        }
    }
}
