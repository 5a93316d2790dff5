//! Parses `zookeeper.acl` and `zookeeper.auth`, and checks them against each other. With an ACL
//! that its credentials do not satisfy, an instance would create nodes that no client can delete.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::{ExposeSecret, SecretString};
use sha1::{Digest, Sha1};

use super::ZooKeeperSecurity;

/// Parses `digest:user:password` into the scheme and the credentials `user:password`.
pub(super) fn parse_auth(auth_text: &str) -> Result<(String, SecretString), &'static str> {
    match auth_text.split_once(':') {
        Some(("digest", credentials)) if credentials.contains(':') => {
            Ok(("digest".to_owned(), credentials.into()))
        }
        Some(("sasl", _)) => {
            Err("SASL is configured by java.security.auth.login.config; unset this key")
        }
        _ => Err("write digest:user:password"),
    }
}

/// Parses `scheme:id`, and checks that `auth` or `security` has credentials for that scheme.
pub(super) fn parse_acl(
    acl_text: &str,
    auth: Option<&(String, SecretString)>,
    security: &ZooKeeperSecurity,
) -> Result<(String, String), &'static str> {
    let (scheme, id) = acl_text.split_once(':').unwrap_or((acl_text, ""));
    let has_sasl = security.sasl.is_some();
    let has_certificate = security.has_client_certificate();
    match (scheme, auth) {
        ("world", _) if id == "anyone" => {}
        ("ip", _) if is_ip_network(id) => {}
        ("auth", _) if auth.is_some() || has_sasl || has_certificate => {}
        ("digest", Some((_, credentials))) => check_digest_id(id, credentials.expose_secret())?,
        ("auth" | "digest", None) => {
            return Err("would lock this instance out; set zookeeper.auth to digest:user:password");
        }
        ("sasl", _) if !id.is_empty() && has_sasl => {}
        ("sasl", _) if !id.is_empty() => {
            return Err("would lock this instance out; set java.security.auth.login.config to a \
                        JAAS file with a Client section");
        }
        ("x509", _) if !id.is_empty() && has_certificate => {}
        ("x509", _) if !id.is_empty() => {
            return Err("would lock this instance out; set zookeeper.client.secure and \
                        zookeeper.ssl.keyStore.location");
        }
        _ => {
            return Err("write auth:, sasl:name, x509:subject, digest:user:hash, ip:address/bits \
                        or world:anyone");
        }
    }
    Ok((scheme.to_owned(), id.to_owned()))
}

/// Whether `id` is an IP address with an optional `/prefix_length`.
fn is_ip_network(id: &str) -> bool {
    let (address, prefix_length) = id.split_once('/').unwrap_or((id, "0"));
    address.parse::<IpAddr>().is_ok() && prefix_length.parse::<u8>().is_ok()
}

/// Checks that the ACL's `id` (`user:hash`) matches `credentials` (`user:password`).
fn check_digest_id(id: &str, credentials: &str) -> Result<(), &'static str> {
    let (user, encoded_hash) = id.split_once(':').unwrap_or((id, ""));
    let hash = BASE64_STANDARD.decode(encoded_hash).unwrap_or_default();
    let is_hash_accepted = match hash.len() {
        20 => hash == Sha1::digest(credentials).as_slice(),
        // The server uses another digest algorithm. The length does not identify the algorithm, so
        // the hash cannot be verified.
        32 | 48 | 64 => true,
        _ => {
            return Err("write digest:user:hash, where hash is the base64 of the SHA-1 of \
                        user:password, or auth: for the credentials in zookeeper.auth");
        }
    };
    if is_hash_accepted && credentials.split(':').next() == Some(user) {
        return Ok(());
    }
    Err("is for another user or password than zookeeper.auth, and would lock this instance out; \
         correct one of them, or write auth: for the credentials in zookeeper.auth")
}
