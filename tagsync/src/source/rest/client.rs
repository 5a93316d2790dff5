//! The HTTP client for Atlas's REST API, with failover between its URLs.

use std::cell::OnceCell;
use std::time::Duration;

use anyhow::{Result, anyhow};
use ha_core::{Settings, SettingsError};
use ranger_client::http::{
    Attempt, ClientAuth, ClientAuthKeys, UrlFailover, describe_root_cause, read_limited_body,
    read_urls,
};
use reqwest::header::ACCEPT;
use reqwest::{Client, Method, Url};
use serde_json::{Value, json};

use crate::config;

const ENDPOINT_KEY: &str = "ranger.tagsync.source.atlasrest.endpoint";
const READ_TIMEOUT_KEY: &str = "ranger.tagsync.source.atlasrest.read.timeout.ms";
const AUTH_KEYS: ClientAuthKeys = ClientAuthKeys {
    program: "tagsync",
    prefix: "ranger.tagsync.source.atlasrest",
    default_user: "admin",
    default_password: Some("admin"),
    store_key: "ranger.tagsync.source.atlasrest.keystore.filename",
    default_alias: "atlas.user.password",
};
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The maximum size of a response body. A full page of 10,000 entities is about 10 MiB.
const MAX_RESPONSE_MIB: usize = 256;

/// A request to Atlas.
pub struct AtlasRequest {
    /// The URL path, relative to `/api/atlas/v2/`.
    path: &'static str,
    /// The JSON body of a POST request, or `None` for a GET request.
    body: Option<Value>,
}

impl AtlasRequest {
    /// Requests the definitions of all classification types.
    pub fn for_classification_types() -> Self {
        Self { path: "types/typedefs/?type=classification", body: None }
    }

    /// Requests one page of the entities that have a classification: at most `limit` entities,
    /// starting at `offset`.
    pub fn for_search_page(offset: usize, limit: usize) -> Self {
        let body = json!({
            "classification": "*",
            "excludeDeletedEntities": true,
            "includeClassificationAttributes": true,
            "includeSubTypes": true,
            "includeSubClassifications": true,
            "attributes": ["clusterName", "nameServiceId", "path"],
            "offset": offset,
            "limit": limit,
        });
        Self { path: "search/basic", body: Some(body) }
    }
}

/// A client for one Atlas deployment.
pub struct AtlasClient {
    /// The URLs of the Atlas servers.
    pub failover: UrlFailover,
    /// The credentials and the TLS configuration.
    pub auth: ClientAuth,
    read_timeout: Duration,
    http_client: OnceCell<Client>,
}

impl AtlasClient {
    /// Reads the client's settings, and opens no connection.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        let description = "Atlas's URL, such as http://atlas.example.com:21000";
        let urls = read_urls(settings, ENDPOINT_KEY, description)?;
        Ok(Self {
            auth: ClientAuth::from_settings(settings, &AUTH_KEYS, &urls)?,
            read_timeout: config::read_duration(settings, READ_TIMEOUT_KEY, 300_000)?,
            http_client: OnceCell::new(),
            failover: UrlFailover::new(urls),
        })
    }

    /// Sends `request` to each URL until one succeeds, starting with the URL that succeeded last,
    /// and returns the response body.
    pub async fn send_request(&self, request: &AtlasRequest) -> Result<Vec<u8>> {
        let try_url = async |index: usize| match self
            .send_request_to(&self.failover.urls()[index], request)
            .await
        {
            Ok(body) => Attempt::Responded(body),
            Err(error) => Attempt::TryNext(error.to_string()),
        };
        let failover_result = self.failover.try_urls(try_url).await;
        failover_result.map_err(|errors| anyhow!("the request failed at every Atlas URL: {errors}"))
    }

    /// Returns the response body of the server at `base_url`. Any status but 200 is an error.
    pub async fn send_request_to(&self, base_url: &Url, request: &AtlasRequest) -> Result<Vec<u8>> {
        let auth = &self.auth;
        let http_client = self.http_client.get_or_init(|| {
            let builder = auth.client_builder().connect_timeout(CONNECT_TIMEOUT);
            let builder = builder.read_timeout(self.read_timeout);
            builder.build().expect("ClientAuth has validated the TLS configuration")
        });
        let base_url = base_url.as_str().trim_end_matches('/');
        let url = format!("{base_url}/api/atlas/v2/{}", request.path);
        let method = if request.body.is_some() { Method::POST } else { Method::GET };
        let mut request_builder =
            auth.build_request(http_client, method, url.parse()?, false).await?;
        if let Some(body) = &request.body {
            request_builder = request_builder.json(body);
        }
        let response_future = async {
            let response = request_builder.header(ACCEPT, "application/json").send().await?;
            let status = response.status().as_u16();
            Ok((status, read_limited_body(response, MAX_RESPONSE_MIB << 20).await?))
        };
        let message = match response_future.await {
            Ok((200, Some(body))) => return Ok(body),
            Ok((200, None)) => format!("the response exceeds the limit of {MAX_RESPONSE_MIB} MiB"),
            Ok((300..=399, _)) => {
                "the response is an HTTP redirect; the server may be a passive Atlas or require a login".to_owned()
            }
            Ok((401, _)) => {
                format!("authentication failed for {auth}; {}", auth.handle_rejected_login())
            }
            Ok((403, _)) => format!("{auth} is not authorized to read entities or types in Atlas"),
            Ok((status, _)) => format!("status {status}"),
            Err(error) => describe_root_cause(&error),
        };
        Err(anyhow!("{url}: {message}"))
    }
}
