//! Principal names, and the canonicalization of their host component.

use std::fmt;

/// The principal of a server: `name/host@realm`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServicePrincipal {
    name: String,
    host: String,
    realm: Option<String>,
}

/// A service's name, in one of the two forms that resolve to its canonical host name.
#[cfg(feature = "kerberos")]
pub(super) enum CanonicalName {
    /// `name/host@realm`, with the host name from a reverse DNS lookup.
    Principal(String),
    /// `name@host`, which the Kerberos library canonicalizes as krb5.conf specifies.
    HostBased(String),
}

impl ServicePrincipal {
    /// Creates the principal of the service `name` on `host`. If `realm` is `None`, the KDC
    /// determines the realm.
    pub fn new(name: &str, host: &str, realm: Option<&str>) -> Self {
        let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        Self { name: name.to_owned(), host, realm: realm.map(str::to_owned) }
    }

    /// Formats the principal with the host as configured. An empty realm lets the KDC determine it.
    ///
    /// This form is tried first, because canonicalizing a load balancer's name may yield the name
    /// of any of its backends.
    pub(super) fn to_literal_name(&self) -> String {
        format!("{}/{}@{}", self.name, self.host, self.realm.as_deref().unwrap_or_default())
    }

    /// Returns a principal name if the realm is known, and otherwise a host-based name.
    #[cfg(feature = "kerberos")]
    pub(super) fn to_canonical_name(&self) -> CanonicalName {
        match self.realm.as_deref() {
            Some(realm) => {
                let principal = Self::new(&self.name, &canonicalize_host(&self.host), Some(realm));
                CanonicalName::Principal(principal.to_literal_name())
            }
            None => CanonicalName::HostBased(format!("{}@{}", self.name, self.host)),
        }
    }
}

impl fmt::Display for ServicePrincipal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_literal_name().trim_end_matches('@'))
    }
}

/// Replaces `_HOST` in `name/_HOST@REALM` with the canonical local host name, as Hadoop does.
pub(super) fn expand_local_host(principal: &str) -> String {
    expand_host(principal, || canonicalize_host(&dns_lookup::get_hostname().unwrap_or_default()))
}

fn expand_host(principal: &str, get_host: impl FnOnce() -> String) -> String {
    match principal.split_once("/_HOST") {
        Some((primary, realm_suffix))
            if realm_suffix.is_empty() || realm_suffix.starts_with('@') =>
        {
            format!("{primary}/{}{realm_suffix}", get_host().to_ascii_lowercase())
        }
        _ => principal.to_owned(),
    }
}

/// Resolves `host`, preferring IPv4 as Java does, and returns the reverse DNS name of the address.
/// Returns `host` if either lookup fails.
fn canonicalize_host(host: &str) -> String {
    dns_lookup::lookup_host(host)
        .ok()
        .and_then(|addresses| addresses.min_by_key(std::net::IpAddr::is_ipv6))
        .and_then(|address| dns_lookup::lookup_addr(&address).ok())
        .unwrap_or_else(|| host.to_owned())
}

#[cfg(test)]
mod tests {
    use super::expand_host;

    #[test]
    fn host_placeholder_is_expanded_only_as_entire_host_component() {
        let expand_principal = |principal| expand_host(principal, || "Node1.Example.com".into());
        assert_eq!(
            expand_principal("sync/_HOST@EXAMPLE.COM"),
            "sync/node1.example.com@EXAMPLE.COM"
        );
        assert_eq!(expand_principal("sync/_HOST"), "sync/node1.example.com");
        for unexpanded_principal in ["_HOST@EXAMPLE.COM", "sync/_HOSTS@EXAMPLE.COM", "sync@_HOST"] {
            assert_eq!(expand_principal(unexpanded_principal), unexpanded_principal);
        }
    }
}
