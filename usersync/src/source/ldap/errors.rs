//! Conversion of LDAP results and client errors into messages with a probable cause and a hint.

use std::fmt;

use anyhow::{Error, anyhow};
use ldap3::{LdapError, LdapResult};

use crate::keys::qualify_key;

/// The LDAP result codes (RFC 4511, section 4.1.9) that get special handling.
pub mod result_code {
    pub const SUCCESS: u32 = 0;
    pub const OPERATIONS_ERROR: u32 = 1;
    pub const TIME_LIMIT_EXCEEDED: u32 = 3;
    pub const SIZE_LIMIT_EXCEEDED: u32 = 4;
    pub const AUTH_METHOD_NOT_SUPPORTED: u32 = 7;
    pub const STRONGER_AUTH_REQUIRED: u32 = 8;
    pub const REFERRAL: u32 = 10;
    pub const ADMIN_LIMIT_EXCEEDED: u32 = 11;
    pub const CONFIDENTIALITY_REQUIRED: u32 = 13;
    pub const SASL_BIND_IN_PROGRESS: u32 = 14;
    pub const NO_SUCH_OBJECT: u32 = 32;
    pub const INVALID_DN_SYNTAX: u32 = 34;
    pub const INAPPROPRIATE_AUTHENTICATION: u32 = 48;
    pub const INVALID_CREDENTIALS: u32 = 49;
    pub const INSUFFICIENT_ACCESS_RIGHTS: u32 = 50;
    pub const BUSY: u32 = 51;
    pub const UNAVAILABLE: u32 = 52;
    pub const OTHER: u32 = 80;
}

/// The message for a response that cannot be decoded.
pub const MALFORMED_RESPONSE: &str = "the server's response is malformed";

/// The Windows error codes in Active Directory's message for a failed bind, with their causes.
const BIND_FAILURE_CAUSES: [(&str, &str); 7] = [
    ("data 525", "there is no such account"),
    ("data 532", "the password has expired"),
    ("data 533", "the account is disabled"),
    ("data 701", "the account has expired"),
    ("data 773", "the password must be changed first"),
    ("data 775", "the account is locked out"),
    ("data 80090346", "the server requires channel binding, but a proxy terminates TLS"),
];

/// The server was reachable, and rejected the credentials.
#[derive(Debug)]
pub struct InvalidCredentials(String);

impl fmt::Display for InvalidCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for InvalidCredentials {}

/// Formats the result code and the server's diagnostic message on one line.
pub fn format_result(result: &LdapResult) -> String {
    match result.text.replace(char::is_control, " ").trim() {
        "" => format!("LDAP result {}", result.rc),
        message => format!("LDAP result {}: {message}", result.rc),
    }
}

/// The error for an unsuccessful `result`. For result code 49, the error is an
/// [`InvalidCredentials`].
pub fn convert_result(result: &LdapResult) -> Error {
    use result_code::*;

    let diagnostic = format_result(result);
    let cause = match result.rc {
        OPERATIONS_ERROR if diagnostic.contains("successful bind") => {
            "the server does not allow anonymous searches".into()
        }
        TIME_LIMIT_EXCEEDED => "the search exceeded the server's time limit".into(),
        SIZE_LIMIT_EXCEEDED | ADMIN_LIMIT_EXCEEDED => format!(
            "the search exceeded the server's size limit; raise it for this login, or enable {} \
             with a {} below the limit",
            qualify_key("pagedresultsenabled"),
            qualify_key("pagedresultssize")
        ),
        AUTH_METHOD_NOT_SUPPORTED | INAPPROPRIATE_AUTHENTICATION => format!(
            "the server does not support this {}",
            qualify_key("ldap.authentication.mechanism")
        ),
        STRONGER_AUTH_REQUIRED | CONFIDENTIALITY_REQUIRED => format!(
            "the server requires encryption; use an ldaps:// URL, or set {}",
            qualify_key("ldap.starttls")
        ),
        REFERRAL => format!(
            "the server returned a referral to {}; search that server, or set {} to follow",
            result.refs.join(" or "),
            qualify_key("ldap.referral")
        ),
        NO_SUCH_OBJECT => "the entry does not exist, or this login cannot read it".into(),
        INVALID_DN_SYNTAX => "a bind DN or search base is not a valid DN".into(),
        INVALID_CREDENTIALS => {
            let known_cause =
                BIND_FAILURE_CAUSES.iter().find(|(code, _)| diagnostic.contains(code));
            let cause = known_cause.map_or("the name or the password is wrong", |(_, cause)| cause);
            return InvalidCredentials(format!("{cause} ({diagnostic})")).into();
        }
        INSUFFICIENT_ACCESS_RIGHTS => "this login has no permission to search this base".into(),
        BUSY | UNAVAILABLE => "the server is busy or shutting down".into(),
        _ => "the server rejected the request".into(),
    };
    anyhow!("{cause} ({diagnostic})")
}

/// Converts an error of the `ldap3` client.
pub fn convert_client_error(error: LdapError) -> Error {
    if let Some(tls_message) = ha_core::tls::describe_error(&error) {
        return anyhow!(tls_message);
    }
    match error {
        LdapError::LdapResult { result } => convert_result(&result),
        LdapError::Timeout { .. } => anyhow!("timed out"),
        LdapError::Io { source } => source.into(),
        LdapError::EndOfStream
        | LdapError::OpSend { .. }
        | LdapError::ResultRecv { .. }
        | LdapError::IdScrubSend { .. } => anyhow!("the connection was closed"),
        error => anyhow!("{error}"),
    }
}

/// Converts an error from before the bind, when the only possible request is StartTLS.
pub fn convert_handshake_error(error: LdapError) -> Error {
    match error {
        LdapError::LdapResult { result } => anyhow!(
            "the server rejected StartTLS ({}); it may have no certificate",
            format_result(&result)
        ),
        LdapError::Io { source } if source.kind() == std::io::ErrorKind::UnexpectedEof => anyhow!(
            "the server closed the connection in the TLS handshake; check that this is its TLS \
             port, and whether it requires a client certificate"
        ),
        error => convert_client_error(error),
    }
}

/// The error for a referral in which none of `urls` is a configured server.
pub fn build_unknown_referral_error(urls: &[String]) -> Error {
    anyhow!(
        "the server returned a referral to {urls:?}, but credentials are sent only to configured \
         servers; add that server to {}, or set {} to ignore",
        qualify_key("ldap.referral.urls"),
        qualify_key("ldap.referral")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_active_directory_bind_error_code_is_translated() {
        let text = "80090308: LdapErr: DSID-0C09042F, data 775, v2580\0".to_owned();
        let result =
            LdapResult { rc: 49, matched: String::new(), text, refs: vec![], ctrls: vec![] };
        let error = convert_result(&result);
        assert!(error.is::<InvalidCredentials>());
        assert!(error.to_string().starts_with("the account is locked out (LDAP result 49: 8009"));
        assert!(error.to_string().ends_with("v2580)"));
    }
}
