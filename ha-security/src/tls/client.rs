//! [`Tls`]: the configuration of a TLS client, and connections made with it.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use ha_config::{Settings, SettingsError};
use jiff::Timestamp;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::certificate::Certificate;
use super::error::describe_error;
use super::provider::create_crypto_provider;
use super::stores::{KeyStore, TrustStore, encode_certificates_as_pem};
use super::verifier::{ServerCertificateVerifier, check_validity_period};

const JVM_TRUST_STORE_KEY: &str = "javax.net.ssl.trustStore";
const JVM_TRUST_STORE_PASSWORD_KEY: &str = "javax.net.ssl.trustStorePassword";
const JVM_KEY_STORE_KEY: &str = "javax.net.ssl.keyStore";
const JVM_KEY_STORE_PASSWORD_KEY: &str = "javax.net.ssl.keyStorePassword";

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a probe waits for an alert. In TLS 1.3, a server rejects a client certificate only
/// after the client has completed the handshake.
const POST_HANDSHAKE_ALERT_TIMEOUT: Duration = Duration::from_millis(200);

/// A TLS client configuration: the trusted certificates and an optional client certificate.
///
/// `Display` prints a phrase for the `check` command, which starts with "trusting".
#[derive(Clone)]
pub struct Tls {
    trust_store: TrustStore,
    key_store: Option<KeyStore>,
    config: Arc<ClientConfig>,
}

impl Tls {
    /// Creates a configuration from the given stores.
    ///
    /// `trust_store` defaults to `javax.net.ssl.trustStore`, and then to the system's trust store.
    /// `key_store` defaults to `javax.net.ssl.keyStore`. The error for an untrusted server refers
    /// to the setting `trust_store_key`.
    pub fn new(
        settings: &Settings,
        trust_store_key: &str,
        trust_store: Option<TrustStore>,
        key_store: Option<KeyStore>,
    ) -> Result<Self, SettingsError> {
        let trust_store = match trust_store {
            Some(trust_store) => trust_store,
            None => {
                let trust_store_password = settings.secret(JVM_TRUST_STORE_PASSWORD_KEY)?;
                TrustStore::from_settings(
                    settings,
                    JVM_TRUST_STORE_KEY,
                    trust_store_password.as_ref(),
                )?
                .unwrap_or_else(TrustStore::from_system)
            }
        };
        let key_store = match key_store {
            Some(key_store) => Some(key_store),
            None => {
                let key_store_password = settings.secret(JVM_KEY_STORE_PASSWORD_KEY)?;
                KeyStore::from_settings(
                    settings,
                    JVM_KEY_STORE_KEY,
                    key_store_password.as_ref(),
                    None,
                )?
            }
        };
        Ok(Self::from_stores(trust_store, trust_store_key, key_store))
    }

    /// Creates a configuration that trusts no server, for a client that has only plaintext URLs but
    /// requires a TLS configuration.
    pub fn without_trust() -> Self {
        Self::from_stores(TrustStore::new_empty(), "no setting", None)
    }

    fn from_stores(
        trust_store: TrustStore,
        trust_store_key: &str,
        key_store: Option<KeyStore>,
    ) -> Self {
        let verifier = ServerCertificateVerifier::new(trust_store.clone(), trust_store_key);
        let builder = ClientConfig::builder_with_provider(create_crypto_provider())
            .with_safe_default_protocol_versions()
            .expect("the provider supports the default protocol versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match &key_store {
            Some(key_store) => {
                let resolver = SingleCertAndKey::from(key_store.certified_key.clone());
                builder.with_client_cert_resolver(Arc::new(resolver))
            }
            None => builder.with_no_client_auth(),
        };
        Self { trust_store, key_store, config: Arc::new(config) }
    }

    /// The rustls configuration, for libraries that accept one.
    pub fn client_config(&self) -> Arc<ClientConfig> {
        self.config.clone()
    }

    /// The trusted certificates in PEM format, for libraries that do their own verification.
    pub fn trusted_pem(&self) -> String {
        encode_certificates_as_pem(&self.trust_store.certificates)
    }

    /// The client certificate and its private key.
    pub fn key_store(&self) -> Option<&KeyStore> {
        self.key_store.as_ref()
    }

    /// Performs one handshake with `host:port`, and describes its certificate or the error.
    pub async fn probe_server(&self, host: &str, port: u16) -> Result<String, String> {
        let probe_result = timeout(PROBE_TIMEOUT, self.fetch_server_certificate(host, port)).await;
        match probe_result.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
            Ok(der) => {
                let leaf =
                    Certificate::from_der(&der).expect("the verifier parsed this certificate");
                let not_after = leaf.not_after();
                Ok(format!("{host}:{port} has the certificate {leaf}, valid until {not_after}"))
            }
            Err(error) => Err(describe_error(&error).unwrap_or_else(|| match error.kind() {
                io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => format!(
                    "{host}:{port} closed the connection during the TLS handshake; check that \
                     this is its TLS port, and whether it requires a client certificate"
                ),
                _ => format!("cannot connect to {host}:{port}: {error}"),
            })),
        }
    }

    /// Performs the TLS handshake on `tcp_stream`, which is connected to `host`.
    pub async fn start_session(
        &self,
        host: &str,
        tcp_stream: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let server_name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(io::Error::other)?;
        TlsConnector::from(self.client_config()).connect(server_name, tcp_stream).await
    }

    /// Connects to `host:port`, and returns the server's leaf certificate as DER.
    async fn fetch_server_certificate(&self, host: &str, port: u16) -> io::Result<Vec<u8>> {
        let tcp_stream = TcpStream::connect(format!("{host}:{port}")).await?;
        let mut stream = self.start_session(host, tcp_stream).await?;
        if let Ok(Err(error)) = timeout(POST_HANDSHAKE_ALERT_TIMEOUT, stream.read(&mut [0])).await {
            return Err(error);
        }
        let (_, connection) = stream.get_ref();
        match connection.peer_certificates() {
            Some([leaf, ..]) => Ok(leaf.to_vec()),
            _ => Err(io::Error::other("the server sent no certificate")),
        }
    }
}

impl fmt::Display for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "trusting {}", self.trust_store.origin)?;
        let Some(key_store) = &self.key_store else { return Ok(()) };
        write!(f, ", with the client certificate {key_store}")?;
        match check_validity_period(&key_store.parse_leaf(), Timestamp::now()) {
            Ok(()) => Ok(()),
            Err(reason) => write!(f, " (it {reason})"),
        }
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tls({self})")
    }
}
