//! The error type of Admin requests.

use ha_core::LeaseError;

/// A failed request. The `request` field of a variant is the HTTP method and URL.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum Error {
    /// Every URL failed. A later retry is safe.
    #[error("Ranger Admin is unavailable: {reasons}; check that Admin is running, and {urls_key}")]
    Unavailable { reasons: String, urls_key: &'static str },

    /// Admin did not accept the credentials.
    #[error("Ranger Admin rejected the login of {user} ({request}: {response}); {hint}")]
    LoginRejected { user: String, request: String, response: String, hint: String },

    /// Admin responded with a 4xx status. Admin also reports a database error this way, as status
    /// 404 with an empty body.
    #[error("Ranger Admin rejected {request} with status {status}: {reason}")]
    Rejected { request: String, status: u16, reason: String },

    /// Admin rejected a write that is known to be valid. A later retry is safe.
    #[error("Ranger Admin currently cannot store data ({request}: status {status}: {reason})")]
    StorageFailure { request: String, status: u16, reason: String },

    /// A write was sent but got no response, so it may have been applied or may still be running.
    #[error("the outcome of {request} at Ranger Admin is unknown: {cause}")]
    WriteOutcomeUnknown { request: String, cause: String },

    /// The response does not have the format of Admin's API.
    #[error("invalid response to {request}: {reason}; check that the URL is a Ranger Admin")]
    InvalidResponse { request: String, reason: String },

    /// A list was incomplete, for example because rows were deleted between two pages. The caller
    /// can read the list again.
    #[error(
        "{request} returned {received_count} of {total_count} rows: the list changed while it was read"
    )]
    ListChanged { request: String, received_count: usize, total_count: usize },

    /// The lease allows no more writes. Nothing was sent.
    #[error(transparent)]
    Lease(#[from] LeaseError),
}

const MAX_REASON_CHARS: usize = 300;

/// Extracts the reason from the `body` of an error response, as one line of at most
/// `MAX_REASON_CHARS` characters. For an empty or HTML body, returns a hint based on `status`.
pub(crate) fn extract_reason(status: u16, body: &[u8]) -> String {
    let json = serde_json::from_slice::<serde_json::Value>(body).unwrap_or_default();
    let body_text = String::from_utf8_lossy(body);
    let reason = json["msgDesc"].as_str().unwrap_or(&body_text).trim();
    if !reason.is_empty() && !reason.starts_with('<') {
        return reason
            .chars()
            .take(MAX_REASON_CHARS)
            .collect::<String>()
            .replace(char::is_control, " ");
    }
    let hint = match status {
        403 => "the user needs the Admin role (ROLE_SYS_ADMIN)",
        404 => "an unknown path or a database error; see Admin's log",
        _ => "no reason given; see Admin's log",
    };
    hint.to_owned()
}

#[cfg(test)]
mod tests {
    use super::extract_reason;

    #[test]
    fn the_reason_is_one_truncated_line_or_a_hint_for_the_status() {
        assert_eq!(extract_reason(400, br#"{"statusCode":1,"msgDesc":"no\nway"}"#), "no way");
        assert_eq!(extract_reason(400, &[b'x'; 5000]).len(), 300);
        assert!(extract_reason(403, b"<html>Forbidden</html>").contains("ROLE_SYS_ADMIN"));
        assert!(extract_reason(404, b"").contains("database error"));
    }
}
