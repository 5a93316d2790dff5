//! Extracts the certificates and the private key from a JKS, JCEKS, PKCS12, DER or PEM file.
//!
//! The format is detected from the content, because Java opens both JKS and PKCS12 files whichever
//! of the two types is configured.

use ha_config::java_store::{self, Entry, StoreError};
use p12_keystore::error::Error as Pkcs12Error;
use p12_keystore::{Pkcs12Archive, Pkcs12Limits};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::pem::Pem;

use super::certificate::Certificate;

/// The key derivation limit of `p12_keystore`, which is also applied to PEM keys.
const MAX_ITERATIONS: u32 = 1_000_000;

/// A hint that is appended to the errors that a disabled cipher can cause.
const LEGACY_CIPHER_HINT: &str = if cfg!(feature = "legacy-ciphers") {
    ""
} else {
    "; if it is encrypted with 3DES or RC2, build with the feature `legacy-ciphers`"
};

/// Whether a file is read as a trust store or as a key store.
#[derive(Clone, Copy)]
pub(super) enum StoreKind<'a> {
    Trust,
    Key {
        /// The password of the private key. It defaults to the store's password.
        key_password: Option<&'a str>,
    },
}

#[derive(Default)]
pub(super) struct StoreContents {
    /// The trusted certificates, or the certificates from which the key's chain is built.
    pub certificates: Vec<CertificateDer<'static>>,
    /// The first private key.
    pub private_key: Option<PrivateKeyDer<'static>>,
}

pub(super) fn parse_store(
    bytes: &[u8],
    password: Option<&str>,
    store_kind: StoreKind,
) -> Result<StoreContents, String> {
    let contents = if java_store::is_java_store(bytes) {
        parse_java_store(bytes, password, store_kind).map_err(|error| error.to_string())?
    } else if let Some(certificate) = parse_leading_certificate(bytes) {
        StoreContents { certificates: vec![certificate], private_key: None }
    } else if has_pkcs12_prefix(bytes) {
        parse_pkcs12(bytes, password, store_kind)?
    } else {
        parse_pem(bytes, password, store_kind)?
    };
    if contents.certificates.is_empty() && contents.private_key.is_none() {
        return Err("contains no certificate; expected a JKS, JCEKS, PKCS12 or PEM file".into());
    }
    Ok(contents)
}

/// Whether `bytes` start with an ASN.1 SEQUENCE tag and an indefinite or long-form length.
fn has_pkcs12_prefix(bytes: &[u8]) -> bool {
    matches!(bytes, [0x30, 0x80..=0x84, ..])
}

/// Parses the certificate at the start of `der`. In OpenSSL's `TRUSTED CERTIFICATE` format, trust
/// settings follow it.
fn parse_leading_certificate(der: &[u8]) -> Option<CertificateDer<'static>> {
    Certificate::from_der(der).map(|certificate| certificate.der().to_vec().into())
}

fn parse_java_store(
    bytes: &[u8],
    password: Option<&str>,
    store_kind: StoreKind,
) -> Result<StoreContents, StoreError> {
    let mut certificates = Vec::new();
    let mut private_key = None;
    for (_alias, entry) in java_store::read_entries(bytes, password)? {
        match (entry, store_kind) {
            (Entry::Certificate(certificate), StoreKind::Trust) => certificates.push(certificate),
            // Java trusts the leaf certificate of a key entry, but not its issuers.
            (Entry::PrivateKey { chain, .. }, StoreKind::Trust) => {
                certificates.extend(chain.first());
            }
            (Entry::PrivateKey { encrypted_key, chain }, StoreKind::Key { key_password })
                if private_key.is_none() =>
            {
                let password = key_password.or(password).unwrap_or_default();
                let der = java_store::decrypt_private_key(encrypted_key, password)?;
                private_key = Some(to_pkcs8_key(&der));
                certificates = chain;
            }
            _ => {}
        }
    }
    let certificates = certificates.iter().map(|der| der.to_vec().into()).collect();
    Ok(StoreContents { certificates, private_key })
}

fn parse_pkcs12(
    bytes: &[u8],
    password: Option<&str>,
    store_kind: StoreKind,
) -> Result<StoreContents, String> {
    let limits = Pkcs12Limits::default().allow_scrypt(false);
    let archive_result =
        Pkcs12Archive::from_pkcs12_with_limits(bytes, password.unwrap_or(""), &limits);
    let archive = archive_result.map_err(|error| match error {
        Pkcs12Error::MacError(_) if password.is_none() => {
            "needs a password, and none is set".into()
        }
        Pkcs12Error::MacError(_) => StoreError::WrongStorePassword.to_string(),
        Pkcs12Error::InvalidParameters => {
            format!("uses scrypt, or exceeds the limit of {MAX_ITERATIONS} iterations")
        }
        error => format!("cannot be read as PKCS12: {error}{LEGACY_CIPHER_HINT}"),
    })?;
    // In a trust store that contains keys, the issuers in a key's chain are not trusted.
    let include_all_certificates =
        archive.keys.is_empty() || matches!(store_kind, StoreKind::Key { .. });
    let certificate_bags = archive
        .certs
        .iter()
        .filter(|bag| include_all_certificates || bag.trusted || bag.local_key_id.is_some());
    Ok(StoreContents {
        certificates: certificate_bags.map(|bag| bag.cert.as_der().to_vec().into()).collect(),
        private_key: archive.keys.first().map(|bag| to_pkcs8_key(bag.key.as_der())),
    })
}

fn parse_pem(
    bytes: &[u8],
    password: Option<&str>,
    store_kind: StoreKind,
) -> Result<StoreContents, String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err("contains a key in OpenSSL's legacy encrypted format; convert it with \
                    `openssl pkcs8 -topk8`"
            .into());
    }
    let lines: Vec<&str> = text.split(['\r', '\n']).map(str::trim).collect();
    let mut contents = StoreContents::default();
    for block in Pem::iter_from_buffer(lines.join("\n").as_bytes()) {
        let Pem { label, contents: der } =
            block.map_err(|error| format!("contains a malformed PEM block: {error}"))?;
        if matches!(label.as_str(), "CERTIFICATE" | "TRUSTED CERTIFICATE" | "X509 CERTIFICATE") {
            let certificate =
                parse_leading_certificate(&der).ok_or("contains a malformed certificate")?;
            contents.certificates.push(certificate);
        } else if let StoreKind::Key { key_password } = store_kind
            && contents.private_key.is_none()
        {
            contents.private_key = match label.as_str() {
                "PRIVATE KEY" => Some(to_pkcs8_key(&der)),
                "RSA PRIVATE KEY" => Some(PrivateKeyDer::Pkcs1(der.into())),
                "EC PRIVATE KEY" => Some(PrivateKeyDer::Sec1(der.into())),
                "ENCRYPTED PRIVATE KEY" => {
                    Some(decrypt_pkcs8_key(&der, key_password.or(password))?)
                }
                _ => None,
            };
        }
    }
    Ok(contents)
}

fn decrypt_pkcs8_key(der: &[u8], password: Option<&str>) -> Result<PrivateKeyDer<'static>, String> {
    let password = password.ok_or("contains an encrypted key, and no password is set")?;
    let has_supported_kdf = |key_info: &EncryptedPrivateKeyInfoRef| {
        let pbkdf2 = key_info.encryption_algorithm.pbes2().and_then(|scheme| scheme.kdf.pbkdf2());
        pbkdf2.is_some_and(|parameters| parameters.iteration_count <= MAX_ITERATIONS)
    };
    let Some(key_info) = EncryptedPrivateKeyInfoRef::try_from(der).ok().filter(has_supported_kdf)
    else {
        return Err(format!(
            "contains a key with unsupported encryption (expected PBKDF2, within the limit of \
             {MAX_ITERATIONS} iterations); convert it with `openssl pkcs8 -topk8`\
             {LEGACY_CIPHER_HINT}"
        ));
    };
    let plaintext = key_info.decrypt(password).map_err(|_| "the key's password is wrong")?;
    Ok(to_pkcs8_key(plaintext.as_bytes()))
}

fn to_pkcs8_key(der: &[u8]) -> PrivateKeyDer<'static> {
    PrivateKeyDer::Pkcs8(der.to_vec().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_key_stores() {
        ha_fuzz::run_fuzz_target("key_stores", |bytes| {
            const PASSWORD: &str = "test-only";
            // Without a store password the checksum is not verified, so every input is parsed.
            _ = parse_store(bytes, None, StoreKind::Trust);
            _ = parse_store(bytes, None, StoreKind::Key { key_password: Some(PASSWORD) });
            for (_alias, entry) in java_store::read_entries(bytes, None).unwrap_or_default() {
                if let Entry::Secret(sealed_secret) = entry {
                    _ = sealed_secret.decrypt_secret(PASSWORD);
                }
            }
        });
    }
}
