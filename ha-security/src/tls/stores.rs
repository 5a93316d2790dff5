//! Trust stores and key stores, loaded from the files that a setting lists.

use std::fmt;
use std::sync::Arc;

use ha_config::{Settings, SettingsError};
use jiff::Timestamp;
use pem_rfc7468::LineEnding;
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::{ExposeSecret, SecretString};

use super::certificate::Certificate;
use super::formats::{self, StoreContents, StoreKind};
use super::provider::create_crypto_provider;

const MAX_CHAIN_LENGTH: usize = 8;

/// The trusted certificates. A server's certificate must be one of them or chain to one of them.
#[derive(Clone)]
pub struct TrustStore {
    /// The file paths, or a description such as "the system's trust store".
    pub(super) origin: String,
    pub(super) certificates: Arc<[CertificateDer<'static>]>,
}

impl TrustStore {
    /// Reads the comma-separated files that `setting_key` lists. Returns `None` if `setting_key` is
    /// unset.
    pub fn from_settings(
        settings: &Settings,
        setting_key: &str,
        password: Option<&SecretString>,
    ) -> Result<Option<Self>, SettingsError> {
        let loaded_store = read_store_files(settings, setting_key, password, StoreKind::Trust)?;
        Ok(loaded_store
            .map(|(origin, contents)| Self { origin, certificates: contents.certificates.into() }))
    }

    pub(super) fn new_empty() -> Self {
        Self { origin: "an empty trust store".into(), certificates: Arc::new([]) }
    }

    pub(super) fn from_system() -> Self {
        let certificates = rustls_native_certs::load_native_certs().certs.into();
        Self { origin: "the system's trust store".into(), certificates }
    }
}

impl fmt::Debug for TrustStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin)
    }
}

/// A private key and its certificate chain. `Display` prints the subject of the leaf certificate.
#[derive(Clone)]
pub struct KeyStore {
    pub(super) certified_key: Arc<CertifiedKey>,
    key_pem: SecretString,
}

impl KeyStore {
    /// Reads the first private key in the comma-separated files that `setting_key` lists. Returns
    /// `None` if `setting_key` is unset. `key_password` defaults to the store's `password`.
    pub fn from_settings(
        settings: &Settings,
        setting_key: &str,
        password: Option<&SecretString>,
        key_password: Option<&SecretString>,
    ) -> Result<Option<Self>, SettingsError> {
        let store_kind =
            StoreKind::Key { key_password: key_password.map(ExposeSecret::expose_secret) };
        let Some((origin, contents)) =
            read_store_files(settings, setting_key, password, store_kind)?
        else {
            return Ok(None);
        };
        Self::from_contents(contents, setting_key)
            .map(Some)
            .map_err(|error| settings.invalid(setting_key, format!("{origin}: {error}")))
    }

    fn from_contents(contents: StoreContents, setting_key: &str) -> Result<Self, String> {
        let hint = format!("is in a separate file, set {setting_key}=host.crt,host.key");
        let private_key = contents
            .private_key
            .ok_or_else(|| format!("contains no private key; if the key {hint}"))?;
        let pem_label = match private_key {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        let key_pem = encode_pem(pem_label, private_key.secret_der()).into();
        let signing_key =
            create_crypto_provider().key_provider.load_private_key(private_key).map_err(|_| {
                "the private key is invalid or unsupported; use RSA with 2048 to 4096 bits, \
                 P-256, P-384 or Ed25519, and generate an EC key with openssl, not keytool"
            })?;
        let chain = build_chain(&contents.certificates, signing_key.public_key().as_deref());
        if chain.is_empty() {
            return Err(format!("contains no certificate for its key; if the certificate {hint}"));
        }
        Ok(Self { certified_key: Arc::new(CertifiedKey::new(chain, signing_key)), key_pem })
    }

    /// The certificate chain in PEM format, leaf first.
    pub fn chain_pem(&self) -> String {
        encode_certificates_as_pem(&self.certified_key.cert)
    }

    /// The unencrypted private key in PEM format.
    pub fn key_pem(&self) -> SecretString {
        self.key_pem.clone()
    }

    /// The expiry time of the leaf certificate.
    pub fn expiry(&self) -> Timestamp {
        self.parse_leaf().not_after()
    }

    /// The configuration of a server that presents this key and requests no client certificate.
    pub fn server_config(&self) -> Arc<ServerConfig> {
        let builder = ServerConfig::builder_with_provider(create_crypto_provider())
            .with_safe_default_protocol_versions()
            .expect("the provider supports the default protocol versions");
        let resolver = Arc::new(SingleCertAndKey::from(self.certified_key.clone()));
        Arc::new(builder.with_no_client_auth().with_cert_resolver(resolver))
    }

    pub(super) fn parse_leaf(&self) -> Certificate<'_> {
        Certificate::from_der(&self.certified_key.cert[0])
            .expect("build_chain parsed the leaf certificate")
    }
}

impl fmt::Display for KeyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parse_leaf().fmt(f)
    }
}

impl fmt::Debug for KeyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeyStore({self})")
    }
}

/// Returns the certificate for `public_key` in `certificates`, followed by its issuers. The result
/// is empty if no certificate has that key.
fn build_chain(
    certificates: &[CertificateDer],
    public_key: Option<&[u8]>,
) -> Vec<CertificateDer<'static>> {
    let candidates: Vec<_> =
        certificates.iter().filter_map(|der| Certificate::from_der(der)).collect();
    let leaf = candidates.iter().find(|candidate| Some(candidate.public_key()) == public_key);
    let chain = std::iter::successors(leaf, |subject| {
        candidates.iter().find(|issuer| !subject.is_self_issued() && subject.has_issuer(issuer))
    });
    chain.take(MAX_CHAIN_LENGTH).map(|certificate| certificate.der().to_vec().into()).collect()
}

/// Reads the files that `setting_key` lists. Returns their paths, joined for messages, and their
/// merged contents, or `None` if the list is empty.
fn read_store_files(
    settings: &Settings,
    setting_key: &str,
    password: Option<&SecretString>,
    store_kind: StoreKind,
) -> Result<Option<(String, StoreContents)>, SettingsError> {
    let mut paths = Vec::new();
    let mut merged_contents = StoreContents::default();
    for configured_path in settings.list(setting_key) {
        let path = settings.resolve_path(setting_key, configured_path);
        let bytes = settings.read_file(setting_key, &path)?;
        let contents =
            formats::parse_store(&bytes, password.map(ExposeSecret::expose_secret), store_kind)
                .map_err(|error| {
                    settings.invalid(setting_key, format!("{}: {error}", path.display()))
                })?;
        merged_contents.certificates.extend(contents.certificates);
        merged_contents.private_key = merged_contents.private_key.or(contents.private_key);
        paths.push(path.display().to_string());
    }
    Ok((!paths.is_empty()).then(|| (paths.join(" and "), merged_contents)))
}

pub(super) fn encode_certificates_as_pem(certificates: &[CertificateDer]) -> String {
    certificates.iter().map(|der| encode_pem("CERTIFICATE", der)).collect()
}

fn encode_pem(label: &'static str, der: &[u8]) -> String {
    pem_rfc7468::encode_string(label, LineEnding::LF, der)
        .expect("the label is valid and the encoded length fits in usize")
}

#[cfg(test)]
mod tests {
    use x509_parser::pem::parse_x509_pem;

    use super::encode_pem;

    /// A corrupt JKS store can contain a certificate of any length, including zero.
    #[test]
    fn pem_encoding_round_trips_at_line_boundaries() {
        for length in [0, 1, 47, 48, 49, 96] {
            let der = vec![0xA5; length];
            let pem = encode_pem("CERTIFICATE", &der);
            let (_, block) = parse_x509_pem(pem.as_bytes()).unwrap();
            assert_eq!(block.contents, der);
        }
    }
}
