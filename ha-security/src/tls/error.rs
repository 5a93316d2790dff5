//! Converts rustls errors to messages that state the likely cause and the fix.

use std::error::Error;
use std::io;

use rustls::AlertDescription;

/// Describes the TLS error in the source chain of `error`. Returns `None` if there is none.
pub fn describe_error(error: &(dyn Error + 'static)) -> Option<String> {
    use AlertDescription::*;
    Some(match find_rustls_error(error)? {
        rustls::Error::Other(verification_error) => verification_error.to_string(),
        rustls::Error::AlertReceived(CertificateRequired) => {
            "the server requires a client certificate; set a key store".into()
        }
        rustls::Error::AlertReceived(
            alert @ (BadCertificate | CertificateUnknown | CertificateExpired | UnknownCA
            | DecryptError | AccessDenied),
        ) => format!(
            "the server requires a client certificate, and received none or rejected it \
             ({alert:?}); set a key store whose certificate the server trusts"
        ),
        rustls::Error::InvalidMessage(_) => {
            "the server's response is not TLS; check the port and the scheme".into()
        }
        error @ (rustls::Error::AlertReceived(HandshakeFailure | ProtocolVersion)
        | rustls::Error::PeerIncompatible(_)) => format!(
            "the TLS handshake failed ({error}); the server must offer TLS 1.3, or 1.2 with \
             ECDHE and GCM, and may require a client certificate"
        ),
        error => format!("TLS failed: {error}"),
    })
}

fn find_rustls_error<'a>(mut error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    loop {
        if let Some(rustls_error) = error.downcast_ref() {
            return Some(rustls_error);
        }
        // `io::Error::source` skips the wrapped error and returns that error's source.
        error = match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(wrapped_error) => wrapped_error,
            None => error.source()?,
        };
    }
}
