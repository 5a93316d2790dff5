//! HTTP client code shared by the Admin client and the clients of other services, such as Atlas.

mod auth;
mod failover;

use ha_core::{Settings, SettingsError};
use reqwest::{Response, Url};

pub use self::auth::{ClientAuth, ClientAuthKeys};
pub use self::failover::{Attempt, UrlFailover};

/// Reads the comma-separated URLs in `key`. If the value is missing or invalid, the error message
/// ends in "write `example`".
pub fn read_urls(settings: &Settings, key: &str, example: &str) -> Result<Vec<Url>, SettingsError> {
    settings.require(key, example)?;
    let url_texts = settings.list(key);
    if url_texts.is_empty() {
        return Err(settings.invalid(key, format!("write {example}")));
    }
    // Errors identify a URL by its 1-based index, because `url_text` may contain a password.
    let parse_url = |(index, url_text): (usize, &str)| {
        let error_message = match Url::parse(url_text) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                "contains credentials; move them to the user name and password keys".to_owned()
            }
            Ok(url) if matches!(url.scheme(), "http" | "https") && url.query().is_none() => {
                return Ok(url);
            }
            _ => format!("is not valid; write {example}"),
        };
        Err(settings.invalid(key, format!("URL {} {error_message}", index + 1)))
    };
    url_texts.into_iter().enumerate().map(parse_url).collect()
}

/// Reads the body of `response`. Returns `None` as soon as the body is known to exceed `max_bytes`.
pub async fn read_limited_body(
    mut response: Response,
    max_bytes: usize,
) -> reqwest::Result<Option<Vec<u8>>> {
    if response.content_length().is_some_and(|length| length > max_bytes as u64) {
        return Ok(None);
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > max_bytes {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}

/// Describes the innermost cause of `error`, since its outer layers only repeat the URL.
pub fn describe_root_cause(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "timed out".to_owned();
    }
    if let Some(description) = ha_core::tls::describe_error(error) {
        return description;
    }
    let error_chain =
        std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    error_chain.last().map(ToString::to_string).unwrap_or_default()
}
