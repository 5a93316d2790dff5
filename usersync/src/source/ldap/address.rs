//! An LDAP URL, from the settings or from a referral.

use std::fmt;

use ldap3::Scope;
use percent_encoding::percent_decode_str;
use url::Url;

/// The default port of `ldap://` URLs.
pub const LDAP_PORT: u16 = 389;
/// The default port of `ldaps://` URLs.
pub const LDAPS_PORT: u16 = 636;

/// A server's URL, and whether connections to it use StartTLS.
#[derive(Clone, Debug)]
pub struct ServerAddress {
    pub url: Url,
    /// The percent-decoded path of `url`.
    pub dn: String,
    pub uses_start_tls: bool,
}

impl ServerAddress {
    /// Parses an `ldap://` or `ldaps://` URL, which must have exactly one host.
    pub fn from_url(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        let host = url.host_str()?;
        if !matches!(url.scheme(), "ldap" | "ldaps") || host.is_empty() || host.contains(',') {
            return None;
        }
        let dn = percent_decode_str(url.path().trim_start_matches('/')).decode_utf8().ok()?.into();
        Some(Self { url, dn, uses_start_tls: false })
    }

    /// The host, without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// The port in the URL, or the default port of its scheme.
    pub fn port(&self) -> u16 {
        self.url.port().unwrap_or(if self.url.scheme() == "ldaps" { LDAPS_PORT } else { LDAP_PORT })
    }

    /// Whether connections use TLS, through `ldaps://` or StartTLS.
    pub fn is_encrypted(&self) -> bool {
        self.uses_start_tls || self.url.scheme() == "ldaps"
    }

    /// The search scope in the URL, which a referral may specify.
    pub fn scope(&self) -> Option<Scope> {
        match self.url.query()?.split('?').nth(1)? {
            "base" => Some(Scope::Base),
            "one" => Some(Scope::OneLevel),
            "sub" => Some(Scope::Subtree),
            _ => None,
        }
    }
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.url.host_str().unwrap_or_default();
        write!(f, "{}://{host}:{}", self.url.scheme(), self.port())?;
        if self.uses_start_tls { f.write_str(" with StartTLS") } else { Ok(()) }
    }
}
