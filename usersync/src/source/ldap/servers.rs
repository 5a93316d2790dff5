//! The configured directory servers, and opening an authenticated connection to one.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ha_core::tls::Tls;
use ha_core::{Settings, SettingsError};
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, StdStream};
use tokio::net::TcpStream;

use super::address::{LDAP_PORT, LDAPS_PORT, ServerAddress};
use super::errors;
use super::login::BindCredentials;
use crate::keys::qualify_key;

const URL_HINT: &str =
    "the server's URL, such as ldaps://ldap.example.com; separate several with spaces";
const DEFAULT_PAGE_SIZE: i32 = 500;

/// The connection settings.
pub struct ServerConfig {
    /// The verbatim value of `ldap.url`, which rows store as their `ldap_url`.
    pub url: String,
    /// The servers in `ldap.url`, in failover order.
    pub addresses: Vec<ServerAddress>,
    /// `ldap.referral.urls`: further servers that a referral may point to.
    referral_addresses: Vec<ServerAddress>,
    pub follows_referrals: bool,
    pub login: BindCredentials,
    /// The TLS configuration, or `None` if no address is encrypted.
    pub tls: Option<Tls>,
    /// The number of entries per page, or `None` if paged results are disabled.
    pub page_size: Option<i32>,
    connect_timeout: Duration,
    pub read_timeout: Duration,
}

impl ServerConfig {
    /// Parses the URLs and the login, TLS, referral, paging and timeout settings.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        let url = settings.require(&qualify_key("ldap.url"), URL_HINT)?.to_owned();
        let login = BindCredentials::from_settings(settings)?;
        let uses_start_tls = settings.flag(&qualify_key("ldap.starttls"))?.unwrap_or(false);
        let addresses = read_addresses(settings, "ldap.url", uses_start_tls)?;
        // A password is sent to a referral server only over TLS.
        let referral_addresses =
            read_addresses(settings, "ldap.referral.urls", uses_start_tls || login.has_password())?;
        let needs_tls =
            addresses.iter().chain(&referral_addresses).any(ServerAddress::is_encrypted);

        let referral_key = qualify_key("ldap.referral");
        let referral_mode = settings.raw(&referral_key).unwrap_or("ignore").trim().to_lowercase();
        let follows_referrals = match referral_mode.as_str() {
            "ignore" => false,
            // Ranger 2.7 to 2.9 treat a blank value as `follow`.
            "follow" | "" => true,
            _ => return Err(settings.invalid(&referral_key, "write follow or ignore")),
        };
        let is_paged = settings.flag(&qualify_key("pagedresultsenabled"))?.unwrap_or(true);
        let page_size = settings.number(&qualify_key("pagedresultssize"))?.filter(|size| *size > 0);
        let read_duration = |suffix, default_seconds| {
            let key = qualify_key(suffix);
            match settings.millis(&key)? {
                Some(Duration::ZERO) => Err(settings.invalid(&key, "must be greater than 0")),
                duration => Ok(duration.unwrap_or(Duration::from_secs(default_seconds))),
            }
        };
        Ok(Self {
            url,
            addresses,
            referral_addresses,
            follows_referrals,
            login,
            tls: needs_tls.then(|| Tls::from_program_settings(settings, "usersync")).transpose()?,
            page_size: is_paged.then(|| page_size.unwrap_or(DEFAULT_PAGE_SIZE)),
            connect_timeout: read_duration("ldap.connect.timeout.ms", 10)?,
            read_timeout: read_duration("ldap.read.timeout.ms", 120)?,
        })
    }

    /// The configured address with the host and port of `referral`, or with only the same host if
    /// `referral` has a default port. The configured scheme applies, so a referral cannot disable
    /// TLS.
    pub fn find_configured_address(&self, referral: &ServerAddress) -> Option<&ServerAddress> {
        let mut same_host_addresses = (self.addresses.iter().chain(&self.referral_addresses))
            .filter(|address| address.host().eq_ignore_ascii_case(referral.host()));
        match same_host_addresses.clone().find(|address| address.port() == referral.port()) {
            None if matches!(referral.port(), LDAP_PORT | LDAPS_PORT) => same_host_addresses.next(),
            same_port_address => same_port_address,
        }
    }

    /// Connects to `address` and binds. With TLS, the server is verified before the bind.
    pub async fn connect_and_bind(&self, address: &ServerAddress) -> Result<Ldap> {
        let format_connect_context = || format!("cannot connect to {address}");
        let format_bind_context = || format!("cannot bind to {address} as {}", self.login);
        let connect_future =
            async { Ok(TcpStream::connect((address.host(), address.port())).await?) };
        let mut stream =
            self.run_with_timeout(connect_future).await.with_context(format_connect_context)?;
        let stream_bind_future = self.login.bind_tcp_stream(&mut stream, address);
        self.run_with_timeout(stream_bind_future).await.with_context(format_bind_context)?;
        let client_start_future = self.start_client(stream, address);
        let mut ldap = self
            .run_with_timeout(client_start_future)
            .await
            .with_context(format_connect_context)?;
        let client_bind_future = self.login.bind_client(&mut ldap, address);
        self.run_with_timeout(client_bind_future).await.with_context(format_bind_context)?;
        Ok(ldap)
    }

    /// Starts an `ldap3` client on `stream`, with a TLS handshake if `address` is encrypted.
    async fn start_client(&self, stream: TcpStream, address: &ServerAddress) -> Result<Ldap> {
        stream.set_nodelay(true)?;
        let mut connection_settings = LdapConnSettings::new()
            .set_std_stream(StdStream::Tcp(stream.into_std()?))
            .set_starttls(address.uses_start_tls);
        if let Some(tls) = &self.tls {
            connection_settings = connection_settings.set_config(tls.client_config());
        }
        let handshake_result =
            LdapConnAsync::from_url_with_settings(connection_settings, &address.url).await;
        let (connection, ldap) = handshake_result.map_err(errors::convert_handshake_error)?;
        // The task ends when the last `Ldap` handle is dropped. If it fails, every request fails.
        tokio::spawn(connection.drive());
        Ok(ldap)
    }

    /// Runs one `step` of connecting, for at most `ldap.connect.timeout.ms`.
    async fn run_with_timeout<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let timeout_result = tokio::time::timeout(self.connect_timeout, step).await;
        timeout_result.unwrap_or_else(|_| Err(anyhow!("timed out")))
    }
}

/// Parses the space-separated URLs in the setting `key_suffix`. A URL with a password is invalid.
fn read_addresses(
    settings: &Settings,
    key_suffix: &str,
    uses_start_tls: bool,
) -> Result<Vec<ServerAddress>, SettingsError> {
    let key = qualify_key(key_suffix);
    let parse_address = |text| {
        let address =
            ServerAddress::from_url(text).filter(|address| address.url.password().is_none())?;
        Some(ServerAddress { uses_start_tls: uses_start_tls && !address.is_encrypted(), ..address })
    };
    let urls = settings.get(&key).unwrap_or_default().split_whitespace();
    let addresses: Option<_> = urls.map(parse_address).collect();
    addresses.ok_or_else(|| settings.invalid(&key, format!("is not valid; write {URL_HINT}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::build_test_settings;

    #[test]
    fn a_referral_resolves_only_to_a_configured_server_and_uses_tls_for_a_password() {
        let settings = build_test_settings(&[
            ("ldap.url", "ldaps://dc1.example.com ldap://dc2.example.com:3268"),
            ("ldap.referral.urls", "ldap://child.example.com"),
            ("ldap.binddn", "cn=sync"),
            ("ldap.ldapbindpassword", "secret"),
        ]);
        let servers = ServerConfig::from_settings(&settings).unwrap();
        let resolve_url = |url| {
            let referral = ServerAddress::from_url(url).unwrap();
            servers.find_configured_address(&referral).map(ServerAddress::to_string)
        };
        let first_server = resolve_url("ldap://DC1.example.com/dc=a").unwrap();
        assert_eq!(first_server, "ldaps://dc1.example.com:636");
        let referral_server = resolve_url("ldap://child.example.com/dc=child").unwrap();
        assert_eq!(referral_server, "ldap://child.example.com:389 with StartTLS");
        assert_eq!(resolve_url("ldaps://elsewhere.example.com"), None);
        assert_eq!(resolve_url("ldap://dc2.example.com:10389"), None);
    }

    #[test]
    fn an_invalid_url_is_rejected_and_omitted_from_the_error() {
        for url in
            ["ldap.example.com", "ldap:///dc=example", "ldap://a:hunter2@b", "ldap://a,ldap://b"]
        {
            let settings = build_test_settings(&[("ldap.url", url)]);
            let error = ServerConfig::from_settings(&settings).err().unwrap().to_string();
            assert!(error.contains("ldap.url: is not valid"), "{url}");
            assert!(!error.contains("hunter2"), "{url}");
        }
    }
}
