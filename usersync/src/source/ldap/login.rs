//! The credentials with which UserSync binds to the directory.

use std::fmt;

use anyhow::Result;
use ha_core::{Settings, SettingsError, kerberos};
use ldap3::Ldap;
use secrecy::{ExposeSecret, SecretString};
use tokio::net::TcpStream;

use super::address::ServerAddress;
use super::{errors, gssapi};
use crate::keys::qualify_key;

/// The credential store alias under which Ranger's installer saves the bind password.
const PASSWORD_ALIAS: &str = "ranger.usersync.ldap.bindalias";

/// An authentication mechanism with its credentials. `Display` omits the secrets.
pub enum BindCredentials {
    Anonymous,
    /// A simple bind.
    Password {
        bind_dn: String,
        password: SecretString,
    },
    /// SASL EXTERNAL: the identity is the subject of the TLS client certificate.
    Certificate,
    /// SASL GSSAPI.
    Kerberos(kerberos::Login),
}

impl BindCredentials {
    /// Parses `ldap.authentication.mechanism` and the credentials that it needs.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        let mechanism_key = qualify_key("ldap.authentication.mechanism");
        match settings.get(&mechanism_key).unwrap_or("simple").to_lowercase().as_str() {
            "simple" => Self::from_simple_bind_settings(settings),
            "none" => Ok(Self::Anonymous),
            "external" => Ok(Self::Certificate),
            "gssapi" => {
                let principal_key = qualify_key("kerberos.principal");
                let keytab_key = qualify_key("kerberos.keytab");
                let kerberos_login =
                    kerberos::Login::from_settings(settings, &principal_key, &keytab_key)?;
                kerberos_login.map(Self::Kerberos).ok_or_else(|| {
                    let message = format!("GSSAPI needs {principal_key} and {keytab_key}");
                    settings.invalid(&mechanism_key, message)
                })
            }
            _ => Err(settings.invalid(&mechanism_key, "write simple, GSSAPI, EXTERNAL or none")),
        }
    }

    fn from_simple_bind_settings(settings: &Settings) -> Result<Self, SettingsError> {
        let password_key = qualify_key("ldap.ldapbindpassword");
        let store_key = qualify_key("credstore.filename");
        let password = match settings.stored_secret(&store_key, PASSWORD_ALIAS)? {
            None => settings.secret(&password_key)?,
            stored_password => stored_password,
        };
        match password {
            Some(password) => {
                let bind_dn = settings.require(&qualify_key("ldap.binddn"), "the bind DN")?;
                Ok(Self::Password { bind_dn: bind_dn.to_owned(), password })
            }
            // `ldap.binddn` may be set, since Ranger requires it even for an anonymous bind.
            None if settings.get(&password_key).is_none() => Ok(Self::Anonymous),
            None => Err(settings.invalid(
                &password_key,
                format!(
                    "refers to the alias {PASSWORD_ALIAS}, which is not in the {store_key} store"
                ),
            )),
        }
    }

    /// Whether the bind sends a password.
    pub fn has_password(&self) -> bool {
        matches!(self, Self::Password { .. })
    }

    /// Binds `stream` before `ldap3` takes it over. Only Kerberos without TLS binds at this stage.
    pub async fn bind_tcp_stream(
        &self,
        stream: &mut TcpStream,
        address: &ServerAddress,
    ) -> Result<()> {
        match self {
            Self::Kerberos(kerberos_login) if !address.is_encrypted() => {
                gssapi::bind_without_tls(kerberos_login, stream, address).await
            }
            _ => Ok(()),
        }
    }

    /// Binds `ldap`, unless [`bind_tcp_stream`](Self::bind_tcp_stream) has bound its connection.
    pub async fn bind_client(&self, ldap: &mut Ldap, address: &ServerAddress) -> Result<()> {
        let bind_result = match self {
            Self::Anonymous => ldap.simple_bind("", "").await,
            Self::Password { bind_dn, password } => {
                ldap.simple_bind(bind_dn, password.expose_secret()).await
            }
            Self::Certificate => ldap.sasl_external_bind().await,
            Self::Kerberos(kerberos_login) if address.is_encrypted() => {
                return gssapi::bind_over_tls(kerberos_login, ldap, address).await;
            }
            Self::Kerberos(_) => return Ok(()),
        };
        bind_result
            .and_then(ldap3::LdapResult::success)
            .map(drop)
            .map_err(errors::convert_client_error)
    }
}

impl fmt::Display for BindCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anonymous => f.write_str("an anonymous client"),
            Self::Password { bind_dn, .. } => f.write_str(bind_dn),
            Self::Certificate => f.write_str("the subject of the client certificate"),
            Self::Kerberos(kerberos_login) => kerberos_login.fmt(f),
        }
    }
}
