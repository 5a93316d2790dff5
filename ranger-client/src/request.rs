//! An Admin API request that is independent of the base URL, and its response.

use std::fmt::Display;

use reqwest::{Method, Url};
use serde::{Deserialize, Serialize};

use crate::Error;

/// An HTTP method, a path under `/service`, query parameters and an optional JSON body.
pub(crate) struct ApiRequest {
    pub(crate) method: Method,
    segments: Vec<String>,
    query: Vec<(&'static str, String)>,
    pub(crate) body: Option<Vec<u8>>,
}

impl ApiRequest {
    /// Creates a request without a query or body. `path` is a constant, such as `xusers/groups/`.
    /// Append variable segments with [`Self::with_segment`].
    pub(crate) fn new(method: Method, path: &'static str) -> Self {
        let segments = path.split('/').map(str::to_owned).collect();
        Self { method, segments, query: Vec::new(), body: None }
    }

    pub(crate) fn new_get(path: &'static str) -> Self {
        Self::new(Method::GET, path)
    }

    pub(crate) fn new_post(path: &'static str, body: &impl Serialize) -> Self {
        Self::new(Method::POST, path).with_json(body)
    }

    pub(crate) fn with_json(mut self, body: &impl Serialize) -> Self {
        self.body = Some(serde_json::to_vec(body).expect("request types have only string keys"));
        self
    }

    /// Appends one path segment, which is percent-encoded in the URL.
    pub(crate) fn with_segment(mut self, segment: impl Display) -> Self {
        self.segments.push(segment.to_string());
        self
    }

    /// Appends one query parameter, which is percent-encoded in the URL.
    pub(crate) fn with_query(mut self, key: &'static str, value: impl Display) -> Self {
        self.query.push((key, value.to_string()));
        self
    }

    pub(crate) fn build_url(&self, base_url: &Url) -> Url {
        let mut url = base_url.clone();
        url.path_segments_mut()
            .expect("an http URL has a path")
            .pop_if_empty()
            .push("service")
            .extend(&self.segments);
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        url
    }
}

/// A successful response.
pub(crate) struct ApiResponse {
    /// The method and URL of the request, for error messages.
    pub(crate) request_line: String,
    pub(crate) body: Vec<u8>,
}

impl ApiResponse {
    pub(crate) fn parse_json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        serde_json::from_slice(&self.body).map_err(|error| self.build_error(error))
    }

    /// Returns an [`Error::InvalidResponse`] for this response.
    pub(crate) fn build_error(&self, reason: impl Display) -> Error {
        Error::InvalidResponse { request: self.request_line.clone(), reason: reason.to_string() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn path_segments_and_query_values_are_percent_encoded() {
        let request = ApiRequest::new_get("xusers/users")
            .with_segment("a/../b?c#d%")
            .with_query("name", "x&y=z +");
        assert_eq!(
            request.build_url(&"http://admin:6080/gateway/".parse().unwrap()).as_str(),
            "http://admin:6080/gateway/service/xusers/users/a%2F..%2Fb%3Fc%23d%25?name=x%26y%3Dz+%2B"
        );
    }

    #[test]
    fn a_trailing_slash_is_kept() {
        let url = ApiRequest::new_get("xusers/groups/").build_url(&"http://admin".parse().unwrap());
        assert_eq!(url.as_str(), "http://admin/service/xusers/groups/");
    }
}
