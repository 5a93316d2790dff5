//! A fake Atlas REST server, and builders for Atlas's entities and Kafka notifications.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::State;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use crate::http::bind_loopback_listener;
use crate::wait::RUNTIME;

/// The `Authorization` header for `admin:admin`, Atlas's default credentials.
const DEFAULT_AUTHORIZATION: &str = "Basic YWRtaW46YWRtaW4=";

/// A fake Atlas server with the type definition and basic search endpoints.
pub struct Atlas {
    state: Arc<Mutex<AtlasState>>,
    address: SocketAddr,
    server_task: AbortHandle,
}

/// The data that an [`Atlas`] serves. JSON is stored as text, to preserve the formatting of
/// numbers.
#[derive(Default)]
pub struct AtlasState {
    /// The response body of the type definition endpoint.
    pub type_definitions: String,
    /// The entities that a search returns.
    pub entities: Vec<String>,
    /// Caps the `limit` of a search, as `atlas.search.defaultlimit` does.
    pub max_page_size: Option<usize>,
    /// Called with the offset and the entities before each search. It may modify the entities, or
    /// return a status and body to send instead of the results.
    pub on_search: Option<SearchHook>,
    /// The request bodies of all searches so far.
    pub searches: Vec<Value>,
    /// Whether to accept requests without a password, as when an [`AuthProxy`](crate::AuthProxy)
    /// has already authenticated them.
    pub allows_anonymous: bool,
}

type SearchHook = Box<dyn FnMut(usize, &mut Vec<String>) -> Option<(u16, String)> + Send>;
type SharedState = State<Arc<Mutex<AtlasState>>>;

impl Atlas {
    /// Starts a server with no entities and the classification types `type_names`, which have no
    /// attributes.
    pub fn with_types(type_names: &[&str]) -> Self {
        let types: Value = type_names.iter().map(|name| json!({"name": name})).collect();
        let types = json!({"classificationDefs": types}).to_string();
        let state =
            Arc::new(Mutex::new(AtlasState { type_definitions: types, ..AtlasState::default() }));
        let routes = Router::new()
            .route("/api/atlas/v2/types/typedefs/", get(get_type_definitions))
            .route("/api/atlas/v2/search/basic", post(search_entities))
            .with_state(Arc::clone(&state));
        let (listener, address) = bind_loopback_listener();
        let server_task = RUNTIME.spawn(axum::serve(listener, routes).into_future()).abort_handle();
        Self { state, address, server_task }
    }

    /// The server's `http://` URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The settings that make TagSync download from this server.
    pub fn settings(&self) -> [(&'static str, String); 2] {
        [
            ("ranger.tagsync.source.atlasrest", true.to_string()),
            ("ranger.tagsync.source.atlasrest.endpoint", self.url()),
        ]
    }

    /// Locks the served data for reading or modification.
    pub fn lock_state(&self) -> MutexGuard<'_, AtlasState> {
        self.state.lock().unwrap()
    }

    /// Replaces all entities. Each item is in the format of [`build_entity`](Self::build_entity).
    pub fn set_entities(&self, entities: impl IntoIterator<Item = impl AsRef<str>>) {
        let json_texts =
            entities.into_iter().map(|spec| Self::build_entity(spec.as_ref()).to_string());
        self.lock_state().entities = json_texts.collect();
    }

    /// Builds a `hive_db` entity from a `spec` of the form `name@cluster+TAG+TAG`. Its guid is
    /// `guid-name`, or `guid-ID` if `spec` starts with `ID=`.
    pub fn build_entity(spec: &str) -> Value {
        let mut parts = spec.split('+');
        let identifier = parts.next().unwrap_or_default();
        let (guid, qualified_name) = identifier
            .split_once('=')
            .unwrap_or((identifier.split('@').next().unwrap(), identifier));
        let classifications: Value =
            parts.clone().map(|type_name| json!({"typeName": type_name})).collect();
        json!({
            "typeName": "hive_db", "guid": format!("guid-{guid}"), "status": "ACTIVE",
            "attributes": {"qualifiedName": qualified_name},
            "classificationNames": Vec::from_iter(parts), "classifications": classifications,
        })
    }

    /// Builds the Kafka record that Atlas sends for an `operation` such as `ENTITY_DELETE`.
    pub fn build_notification(operation: &str, entity: Value) -> String {
        let message = json!({
            "type": "ENTITY_NOTIFICATION_V2", "entity": entity, "operationType": operation,
            "eventTime": 1_767_225_600_000_u64,
        });
        let envelope = json!({
            "version": {"version": "1.0.0", "versionParts": [1]}, "msgCompressionKind": "NONE",
            "msgSplitIdx": 1, "msgSplitCount": 1, "msgCreatedBy": "atlas", "message": message,
        });
        envelope.to_string()
    }

    /// Builds a `CLASSIFICATION_ADD` record for the entity `spec`; see
    /// [`build_entity`](Self::build_entity).
    pub fn build_classification_notification(spec: &str) -> String {
        Self::build_notification("CLASSIFICATION_ADD", Self::build_entity(spec))
    }
}

impl Drop for Atlas {
    fn drop(&mut self) {
        self.server_task.abort();
    }
}

impl AtlasState {
    fn check_credentials(&self, headers: &HeaderMap) -> Result<(), StatusCode> {
        let is_authenticated =
            headers.get(AUTHORIZATION).is_some_and(|header| header == DEFAULT_AUTHORIZATION);
        if is_authenticated || self.allows_anonymous {
            Ok(())
        } else {
            Err(StatusCode::UNAUTHORIZED)
        }
    }
}

fn build_json_response(status: u16, body: String) -> impl IntoResponse {
    (
        StatusCode::from_u16(status).expect("a valid status code"),
        [("content-type", "application/json")],
        body,
    )
}

async fn get_type_definitions(
    State(state): SharedState,
    headers: HeaderMap,
) -> Result<impl IntoResponse, StatusCode> {
    let state = state.lock().unwrap();
    state
        .check_credentials(&headers)
        .map(|()| build_json_response(200, state.type_definitions.clone()))
}

async fn search_entities(
    State(state): SharedState,
    headers: HeaderMap,
    Json(search_request): Json<Value>,
) -> Result<impl IntoResponse, StatusCode> {
    let state = &mut *state.lock().unwrap();
    state.check_credentials(&headers)?;
    let offset = search_request["offset"].as_u64().unwrap_or(0) as usize;
    let limit = search_request["limit"].as_u64().unwrap_or(0) as usize;
    // Atlas rejects a search without criteria. Without `includeClassificationAttributes` it would
    // omit the classifications, which this server cannot remove from the stored JSON text.
    if search_request["classification"] != "*"
        || search_request["includeClassificationAttributes"] != true
    {
        return Err(StatusCode::BAD_REQUEST);
    }
    let query_fields = format!(r#""queryType":"BASIC","searchParameters":{search_request}"#);
    state.searches.push(search_request);
    let AtlasState { entities, max_page_size, on_search, .. } = state;
    if let Some((status, body)) = on_search.as_mut().and_then(|hook| hook(offset, entities)) {
        return Ok(build_json_response(status, body));
    }
    let end_index = entities.len().min(offset + limit.min(max_page_size.unwrap_or(usize::MAX)));
    let page = match entities.get(offset..end_index).unwrap_or_default() {
        [] => String::new(),
        page => format!(r#","entities":[{}]"#, page.join(",")),
    };
    Ok(build_json_response(
        200,
        format!(r#"{{{query_fields},"approximateCount":{}{page}}}"#, entities.len()),
    ))
}
