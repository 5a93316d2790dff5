//! Verifies server certificates by Java's rules, with error messages that state the fix.
//!
//! In addition to what rustls accepts, Java accepts a certificate that is itself in the trust
//! store, one that has its host name only in the common name, and an X.509 v1 certificate.
//! `keytool` and `openssl` create all three kinds by default.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
};

use super::certificate::{Certificate, is_host_match};
use super::provider::create_crypto_provider;
use super::stores::TrustStore;

/// The complete error message for a rejected server certificate.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct VerificationError(String);

#[derive(Debug)]
pub(super) struct ServerCertificateVerifier {
    trust_store: TrustStore,
    /// The key of the setting that names the trust store.
    trust_store_key: String,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertificateVerifier {
    pub fn new(trust_store: TrustStore, trust_store_key: &str) -> Self {
        let mut roots = RootCertStore::empty();
        let certificates = trust_store.certificates.iter().map(|der| der.as_ref().into());
        roots.add_parsable_certificates(certificates);
        let algorithms = create_crypto_provider().signature_verification_algorithms;
        Self { trust_store, trust_store_key: trust_store_key.to_owned(), roots, algorithms }
    }

    fn parse_trusted_certificates(&self) -> impl Iterator<Item = Certificate<'_>> {
        self.trust_store.certificates.iter().filter_map(|der| Certificate::from_der(der))
    }

    /// Checks that `leaf` is in the trust store or chains to a certificate in it. The error text
    /// follows "the certificate ..." in the final message.
    fn check_trust(
        &self,
        leaf: &Certificate,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), String> {
        if self.trust_store.certificates.iter().any(|der| der.as_ref() == leaf.der()) {
            return Ok(());
        }
        let origin = &self.trust_store.origin;
        let trust_store_key = &self.trust_store_key;
        self.verify_chain(leaf, intermediates, now).map_err(|error| match error {
            _ if leaf.is_self_issued() => format!(
                "is self-signed, and is not in {origin}; add it to a trust store that \
                 {trust_store_key} names"
            ),
            Error::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::BadSignature,
            ) => format!(
                "was issued by the unknown CA \"{}\", which is not in {origin}; add that CA to a \
                 trust store that {trust_store_key} names",
                leaf.issuer()
            ),
            error => format!(
                "has an invalid chain ({error}); reissue it, or add the certificate itself to a \
                 trust store that {trust_store_key} names"
            ),
        })
    }

    fn verify_chain(
        &self,
        leaf: &Certificate,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        let algorithms = self.algorithms.all;
        if leaf.is_version_1() {
            // rustls cannot parse X.509 v1, so only a direct signature of a trusted CA is accepted.
            let is_trusted = self
                .parse_trusted_certificates()
                .any(|ca| ca.is_unconstrained_ca() && leaf.is_signed_by(&ca, algorithms));
            return if is_trusted { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) };
        }
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(&leaf.der().into())?,
            &self.roots,
            intermediates,
            now,
            algorithms,
        )
    }

    /// Checks that `leaf` is valid for `host`. The error text follows "the certificate ..." in the
    /// final message.
    fn check_host_name(
        &self,
        leaf: &Certificate,
        intermediates: &[CertificateDer],
        host: &str,
    ) -> Result<(), String> {
        let has_match =
            |host_names: &[String]| host_names.iter().any(|name| is_host_match(name, host));
        let mut host_names = leaf.list_alternative_names();
        // Name constraints are enforced on alternative names only, so the fallback to the common
        // name would bypass them.
        if !has_match(&host_names) && !self.has_constrained_issuer(leaf, intermediates) {
            host_names = leaf.list_host_names();
        }
        if has_match(&host_names) {
            return Ok(());
        }
        let name_list =
            if host_names.is_empty() { "no host".to_owned() } else { host_names.join(", ") };
        Err(format!(
            "is valid only for the host names {name_list}; connect to one of those names, or reissue it with {host} as a \
             subject alternative name"
        ))
    }

    /// Whether one of `intermediates`, or a trusted issuer of the chain, has name constraints.
    fn has_constrained_issuer(&self, leaf: &Certificate, intermediates: &[CertificateDer]) -> bool {
        let intermediates: Vec<_> =
            intermediates.iter().filter_map(|der| Certificate::from_der(der)).collect();
        let is_issuer_in_chain = |ca: &Certificate| {
            intermediates.iter().chain([leaf]).any(|certificate| certificate.has_issuer(ca))
        };
        intermediates.iter().any(Certificate::has_name_constraints)
            || self
                .parse_trusted_certificates()
                .any(|ca| ca.has_name_constraints() && is_issuer_in_chain(&ca))
    }
}

/// Checks that `certificate` is valid at `now`. The error text follows "the certificate ..." in the
/// final message.
pub(super) fn check_validity_period(
    certificate: &Certificate,
    now: Timestamp,
) -> Result<(), String> {
    if now < certificate.not_before() {
        Err(format!("is not valid until {}; check the clocks", certificate.not_before()))
    } else if now > certificate.not_after() {
        Err(format!("expired at {}; renew it", certificate.not_after()))
    } else {
        Ok(())
    }
}

/// Parses `der` as exactly one certificate, without trailing bytes.
fn parse_exact_certificate<'a>(der: &'a CertificateDer) -> Result<Certificate<'a>, Error> {
    Certificate::from_der(der)
        .filter(|certificate| certificate.der().len() == der.len())
        .ok_or(CertificateError::BadEncoding.into())
}

impl ServerCertVerifier for ServerCertificateVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = parse_exact_certificate(leaf)?;
        let host = server_name.to_str();
        let timestamp =
            Timestamp::from_second(now.as_secs().cast_signed()).unwrap_or(Timestamp::MAX);
        check_validity_period(&leaf, timestamp)
            .and_then(|()| self.check_trust(&leaf, intermediates, now))
            .and_then(|()| self.check_host_name(&leaf, intermediates, &host))
            .map(|()| ServerCertVerified::assertion())
            .map_err(|reason| {
                let error = VerificationError(format!("the certificate {leaf} of {host} {reason}"));
                Error::Other(OtherError(Arc::new(error)))
            })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = parse_exact_certificate(leaf)?;
        let algorithms = self
            .algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signature.scheme)
            .flat_map(|(_, algorithms)| algorithms.iter().copied());
        if leaf.is_valid_signature(message, signature.signature(), algorithms) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = parse_exact_certificate(leaf)?;
        let public_key = leaf.public_key().into();
        verify_tls13_signature_with_raw_key(message, &public_key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
