//! The fields of an X.509 certificate that verification and error messages use.

use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use rustls::pki_types::SignatureVerificationAlgorithm;
use x509_parser::asn1_rs::ToDer;
use x509_parser::prelude::{
    ASN1Time, AlgorithmIdentifier, GeneralName, X509Certificate, X509Version,
};

/// A parsed certificate. `Display` prints its subject.
pub(super) struct Certificate<'a> {
    der: &'a [u8],
    x509: X509Certificate<'a>,
}

impl<'a> Certificate<'a> {
    /// Parses the certificate at the start of `der`, and ignores any trailing bytes.
    pub fn from_der(der: &'a [u8]) -> Option<Self> {
        let (trailing_bytes, x509) = x509_parser::parse_x509_certificate(der).ok()?;
        Some(Self { der: &der[..der.len() - trailing_bytes.len()], x509 })
    }

    pub fn der(&self) -> &'a [u8] {
        self.der
    }

    /// The DER-encoded SubjectPublicKeyInfo.
    pub fn public_key(&self) -> &[u8] {
        self.x509.public_key().raw
    }

    pub fn issuer(&self) -> String {
        sanitize_for_log(&self.x509.issuer().to_string())
    }

    pub fn not_before(&self) -> Timestamp {
        to_timestamp(self.x509.validity().not_before)
    }

    pub fn not_after(&self) -> Timestamp {
        to_timestamp(self.x509.validity().not_after)
    }

    /// Whether this certificate's issuer name equals the subject of `issuer`. The signature is not
    /// verified.
    pub fn has_issuer(&self, issuer: &Certificate) -> bool {
        self.x509.issuer().as_raw() == issuer.x509.subject().as_raw()
    }

    pub fn is_self_issued(&self) -> bool {
        self.has_issuer(self)
    }

    /// Whether this is an X.509 v1 certificate, which `openssl x509 -req` creates when it is given
    /// no extensions.
    pub fn is_version_1(&self) -> bool {
        self.x509.version() == X509Version::V1
    }

    /// Whether this certificate may issue certificates for any name.
    pub fn is_unconstrained_ca(&self) -> bool {
        (self.x509.is_ca() || self.is_version_1()) && !self.has_name_constraints()
    }

    /// Whether this certificate has a name constraints extension, even a malformed extension.
    pub fn has_name_constraints(&self) -> bool {
        !matches!(self.x509.name_constraints(), Ok(None))
    }

    /// Lists the DNS names and IP addresses among the subject alternative names.
    pub fn list_alternative_names(&self) -> Vec<String> {
        let Ok(Some(extension)) = self.x509.subject_alternative_name() else { return Vec::new() };
        let format_name = |name: &GeneralName| match *name {
            GeneralName::DNSName(host) => Some(sanitize_for_log(host)),
            GeneralName::IPAddress(bytes) => parse_ip_address(bytes).map(|ip| ip.to_string()),
            _ => None,
        };
        extension.value.general_names.iter().filter_map(format_name).collect()
    }

    /// Lists the alternative names and, as in Java, the common name if none of them is a DNS name.
    pub fn list_host_names(&self) -> Vec<String> {
        let mut host_names = self.list_alternative_names();
        if host_names.iter().all(|name| name.parse::<IpAddr>().is_ok())
            && let Some(attribute) = self.x509.subject().iter_common_name().last()
            && let Ok(common_name) = attribute.as_str()
        {
            host_names.push(sanitize_for_log(common_name));
        }
        host_names
    }

    /// Whether `signature` over `message` is valid for this certificate's public key under one of
    /// `algorithms`.
    pub fn is_valid_signature(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithms: impl IntoIterator<Item = &'static dyn SignatureVerificationAlgorithm>,
    ) -> bool {
        let public_key = self.x509.public_key();
        let key_algorithm_id = encode_algorithm_id(&public_key.algorithm);
        algorithms.into_iter().any(|algorithm| {
            Some(algorithm.public_key_alg_id().as_ref()) == key_algorithm_id.as_deref()
                && algorithm
                    .verify_signature(&public_key.subject_public_key.data, message, signature)
                    .is_ok()
        })
    }

    /// Whether `issuer` issued and signed this certificate with one of `algorithms`.
    pub fn is_signed_by(
        &self,
        issuer: &Certificate,
        algorithms: &[&'static dyn SignatureVerificationAlgorithm],
    ) -> bool {
        let signature_algorithm_id = encode_algorithm_id(&self.x509.signature_algorithm);
        let matching_algorithms = algorithms.iter().copied().filter(|algorithm| {
            Some(algorithm.signature_alg_id().as_ref()) == signature_algorithm_id.as_deref()
        });
        let message = self.x509.tbs_certificate.as_ref();
        let signature = &self.x509.signature_value.data;
        self.has_issuer(issuer)
            && issuer.is_valid_signature(message, signature, matching_algorithms)
    }
}

impl fmt::Display for Certificate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", sanitize_for_log(&self.x509.subject().to_string()))
    }
}

/// Whether `certificate_name` matches `host`. A leading `*.` matches exactly one label.
pub(super) fn is_host_match(certificate_name: &str, host: &str) -> bool {
    let host = host.trim_end_matches('.');
    match (certificate_name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, host_domain))) if host.parse::<IpAddr>().is_err() => {
            domain.contains('.') && domain.eq_ignore_ascii_case(host_domain)
        }
        _ => certificate_name.eq_ignore_ascii_case(host),
    }
}

fn to_timestamp(time: ASN1Time) -> Timestamp {
    Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
}

fn parse_ip_address(bytes: &[u8]) -> Option<IpAddr> {
    let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    ipv4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// Encodes `algorithm` as rustls does: the DER of the OID and the parameters, without the enclosing
/// SEQUENCE.
fn encode_algorithm_id(algorithm: &AlgorithmIdentifier) -> Option<Vec<u8>> {
    let mut der = algorithm.algorithm.to_der_vec().ok()?;
    if let Some(parameters) = &algorithm.parameters {
        der.extend(parameters.to_der_vec().unwrap_or_default());
    }
    Some(der)
}

/// Replaces control characters in `text`, which the peer controls, to prevent log injection.
fn sanitize_for_log(text: &str) -> String {
    text.replace(char::is_control, "?")
}
