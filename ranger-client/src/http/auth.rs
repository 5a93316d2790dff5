//! TLS and authentication for one HTTP service, configured by keys in the format of Ranger's
//! daemons.

use std::fmt;
use std::time::Duration;

use ha_core::kerberos::{KerberosError, Login, TICKET_REJECTION_CAUSES};
use ha_core::tls::Tls;
use ha_core::{Settings, SettingsError};
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Url, redirect};
use secrecy::{ExposeSecret, SecretString};

/// The settings keys and defaults of a [`ClientAuth`].
#[derive(Clone, Copy, Debug)]
pub struct ClientAuthKeys {
    /// The `<program>` of `ranger.<program>.kerberos.*`, `.truststore.*` and `.keystore.*`.
    pub program: &'static str,
    /// The prefix of `.username`, `.password`, `.alias`, `.doAs` and `.ssl.config.filename`.
    pub prefix: &'static str,
    /// The user name if `.username` is not set.
    pub default_user: &'static str,
    /// The password if none is set or stored.
    pub default_password: Option<&'static str>,
    /// The key whose value is the path of the credential store.
    pub store_key: &'static str,
    /// The password's alias in the credential store if `.alias` is not set.
    pub default_alias: &'static str,
}

enum Credentials {
    Basic { user: String, password: SecretString },
    Spnego { login: Login, do_as: Option<String> },
}

/// A client's credentials and TLS configuration. `Display` prints the authenticated identity.
pub struct ClientAuth {
    keys: ClientAuthKeys,
    credentials: Credentials,
    /// The TLS configuration, or `None` if no URL is `https`.
    tls: Option<Tls>,
}

impl ClientAuth {
    /// Reads Kerberos credentials if the program has a principal, and otherwise a user name and
    /// password. Reads the TLS settings if any of `urls` is `https`. Opens no connection.
    pub fn from_settings(
        settings: &Settings,
        keys: &ClientAuthKeys,
        urls: &[Url],
    ) -> Result<Self, SettingsError> {
        let build_key = |key_suffix: &str| format!("{}.{key_suffix}", keys.prefix);
        let do_as = settings.get(&build_key("doAs")).map(str::to_owned);
        let credentials = match Login::from_program_settings(settings, keys.program)? {
            Some(login) => Credentials::Spnego { login, do_as },
            None if do_as.is_some() => {
                let error_message = format!(
                    "needs Kerberos; set hadoop.security.authentication to kerberos, and \
                     ranger.{}.kerberos.principal and .keytab",
                    keys.program
                );
                return Err(settings.invalid(&build_key("doAs"), error_message));
            }
            None => Credentials::Basic {
                user: settings.get(&build_key("username")).unwrap_or(keys.default_user).to_owned(),
                password: read_password(settings, keys)?,
            },
        };
        let read_tls_settings =
            || Tls::from_ssl_config_file(settings, &build_key("ssl.config.filename"), keys.program);
        let tls =
            urls.iter().any(|url| url.scheme() == "https").then(read_tls_settings).transpose()?;
        Ok(Self { keys: *keys, credentials, tls })
    }

    /// The effective user name, or `None` if the server derives it from a Kerberos principal.
    pub fn user(&self) -> Option<&str> {
        match &self.credentials {
            Credentials::Basic { user, .. } => Some(user),
            Credentials::Spnego { do_as, .. } => do_as.as_deref(),
        }
    }

    /// The trust store and client certificate, if any URL is `https`.
    pub fn tls(&self) -> Option<&Tls> {
        self.tls.as_ref()
    }

    /// Returns a builder with this TLS configuration, and with proxies, redirects and retries
    /// disabled.
    pub fn client_builder(&self) -> ClientBuilder {
        let tls = self.tls.clone().unwrap_or_else(Tls::without_trust).client_config();
        Client::builder()
            .tls_backend_preconfigured((*tls).clone())
            // With a nonzero linger time, the kernel would continue to transmit an abandoned
            // request, even after this process has exited, and the request could arrive during a
            // later term.
            .tcp_linger(Duration::ZERO)
            .no_proxy()
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
    }

    /// Builds an authenticated request, which can be sent once.
    ///
    /// If `has_session` is true, no SPNEGO token is attached, which reduces the server's load and
    /// needs no KDC; on status 401, the caller retries without the session. A password is always
    /// attached, so that the server can replace an expired session in the same request.
    pub async fn build_request(
        &self,
        client: &Client,
        method: Method,
        mut url: Url,
        has_session: bool,
    ) -> Result<RequestBuilder, KerberosError> {
        let login = match &self.credentials {
            Credentials::Basic { user, password } => {
                return Ok(client
                    .request(method, url)
                    .basic_auth(user, Some(password.expose_secret())));
            }
            Credentials::Spnego { login, do_as } => {
                if let Some(do_as_user) = do_as {
                    url.query_pairs_mut().append_pair("doAs", do_as_user);
                }
                login
            }
        };
        if has_session {
            return Ok(client.request(method, url));
        }
        let spnego_token = login.build_spnego_header(url.host_str().unwrap_or_default()).await?;
        let mut header_value = HeaderValue::from_str(spnego_token.expose_secret())
            .expect("a base64 token is a valid header value");
        header_value.set_sensitive(true);
        Ok(client.request(method, url).header(AUTHORIZATION, header_value))
    }

    /// Handles an authentication failure: renews the Kerberos tickets, if any, and returns a
    /// description of the likely causes.
    pub fn handle_rejected_login(&self) -> String {
        let ClientAuthKeys { prefix, store_key, .. } = self.keys;
        match &self.credentials {
            Credentials::Basic { .. } => {
                format!("check {prefix}.username, and {prefix}.password or {store_key}")
            }
            Credentials::Spnego { login, do_as } => {
                login.renew_tickets();
                let proxy_hint =
                    if do_as.is_some() { "its proxy user rules may forbid doAs, " } else { "" };
                format!(
                    "SPNEGO may be disabled on the server, {proxy_hint}{TICKET_REJECTION_CAUSES}"
                )
            }
        }
    }
}

impl fmt::Display for ClientAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.credentials {
            Credentials::Basic { user, .. } => f.write_str(user),
            Credentials::Spnego { login, do_as: None } => write!(f, "{login}"),
            Credentials::Spnego { login, do_as: Some(user) } => {
                write!(f, "{login} on behalf of {user}")
            }
        }
    }
}

/// Reads the password. As in Ranger, a clear-text setting takes precedence over the credential
/// store.
fn read_password(
    settings: &Settings,
    keys: &ClientAuthKeys,
) -> Result<SecretString, SettingsError> {
    let ClientAuthKeys { prefix, store_key, default_alias, default_password, .. } = *keys;
    let password_key = format!("{prefix}.password");
    if let Some(password) = settings.secret(&password_key)? {
        return Ok(password);
    }
    let alias = settings.get(&format!("{prefix}.alias")).unwrap_or(default_alias);
    let stored_password = settings.stored_secret(store_key, alias)?;
    stored_password.or(default_password.map(SecretString::from)).ok_or_else(|| {
        let error_message = format!(
            "no password; set it here, in the file that {password_key}.file names, or under \
             the alias {alias} in the credential store that {store_key} names"
        );
        settings.invalid(&password_key, error_message)
    })
}
