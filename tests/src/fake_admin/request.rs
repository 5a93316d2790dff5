//! A parsed request from an authenticated user.

use std::collections::BTreeMap;

use axum::body::Bytes;
use axum::extract::Query;
use axum::http::Request;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;

use super::response::{ApiResponse, ErrorCode};

/// The authenticated user, with the privileges that it had at login.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) name: String,
    pub(super) is_admin: bool,
    pub(super) session_id: usize,
}

impl Caller {
    /// The name that Admin records as the author of this user's changes.
    pub(super) fn screen_name(&self) -> &str {
        if self.name == "admin" { "Admin" } else { &self.name }
    }
}

pub(super) struct ApiRequest<'a> {
    pub(super) caller: Caller,
    pub(super) method: &'a str,
    pub(super) path: Vec<String>,
    pub(super) query: BTreeMap<String, String>,
    pub(super) body: &'a [u8],
}

impl<'a> ApiRequest<'a> {
    pub(super) fn new(request: &'a Request<Bytes>, caller: Caller) -> Result<Self, ApiResponse> {
        let segments = request.uri().path().split('/').filter(|segment| !segment.is_empty());
        let path = segments.map(decode_path_segment).collect::<Result<_, _>>()?;
        let Query(query) =
            Query::try_from_uri(request.uri()).map_err(|_| ApiResponse::from_html_status(400))?;
        Ok(Self { caller, method: request.method().as_str(), path, query, body: request.body() })
    }

    /// Returns the trimmed query parameter `name`, or `None` if it is missing or blank.
    pub(super) fn get_parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(super) fn get_integer_parameter(&self, name: &str) -> Result<Option<i64>, ApiResponse> {
        self.get_parameter(name).map(str::parse).transpose().map_err(|_| {
            let message = format!("Invalid value for parameter {name}");
            ApiResponse::from_field_error(ErrorCode::InvalidInput, &message, Some(name))
        })
    }

    pub(super) fn parse_body<T: DeserializeOwned>(&self) -> Result<T, ApiResponse> {
        serde_json::from_slice(self.body).map_err(|error| ApiResponse::from_parse_error(&error))
    }
}

/// Percent-decodes `segment`, and rejects the characters that Admin does not accept in a path even
/// when escaped. Tomcat rejects `/`, `\` and NUL; Spring Security's firewall rejects `%`, `;`, CR
/// and LF.
fn decode_path_segment(segment: &str) -> Result<String, ApiResponse> {
    let decoded_segment = percent_decode_str(segment).decode_utf8_lossy();
    if decoded_segment.contains(['/', '\\', '\0']) {
        Err(ApiResponse::from_html_status(400))
    } else if decoded_segment.contains(['%', ';', '\r', '\n']) {
        Err(ApiResponse::from_status(404))
    } else {
        Ok(decoded_segment.into_owned())
    }
}
