//! An in-memory fake of Ranger Admin 2.9.0. It implements the endpoints that the daemons and tests
//! use, including the real server's nonstandard behaviour. The recorded exchanges in
//! `tests/recorded` verify it.

mod audit;
mod directory;
mod lenient;
mod page;
mod policies;
mod request;
mod response;
mod services;
mod sessions;
mod table;
mod tags;

use axum::body::Bytes;
use axum::http::header::{SET_COOKIE, USER_AGENT};
use axum::http::{Request, Response};

use self::audit::AuditLog;
use self::directory::Directory;
pub(crate) use self::directory::{BUILT_IN_USERS, PLACEHOLDER_USERS};
use self::page::SearchCache;
use self::policies::{Policies, PolicyApi};
use self::request::ApiRequest;
use self::response::{ApiResponse, ApiResult};
use self::services::Services;
use self::sessions::Sessions;
use self::tags::Tags;

/// The complete state of one Admin. The default value is a new installation.
#[derive(Default)]
pub(crate) struct FakeAdmin {
    sessions: Sessions,
    directory: Directory,
    audit: AuditLog,
    services: Services,
    policies: Policies,
    tags: Tags,
    search_cache: SearchCache,
}

impl FakeAdmin {
    pub(crate) fn handle_request(&mut self, http_request: &Request<Bytes>) -> Response<Bytes> {
        let authentication =
            self.sessions.authenticate_request(http_request.headers(), &self.directory);
        let api_result = match authentication.caller {
            Some(caller) => check_csrf(http_request)
                .and_then(|()| ApiRequest::new(http_request, caller))
                .and_then(|request| self.route_request(&request)),
            None => Err(ApiResponse::from_error_message(401, "Authentication Failed")),
        };
        let mut response = api_result.unwrap_or_else(|error| error).into_response();
        if let Some(cookie) = authentication.cookie {
            response.headers_mut().insert(SET_COOKIE, cookie);
        }
        response
    }

    fn route_request(&mut self, request: &ApiRequest) -> ApiResult {
        let Self { directory, audit, services, policies, tags, search_cache, .. } = self;
        if request.method != "GET" {
            search_cache.invalidate_all();
        }
        let path: Vec<&str> = request.path.iter().map(String::as_str).collect();
        match (request.method, path.as_slice()) {
            (method, ["service", "xusers", path @ ..]) => match (method, path) {
                ("GET", ["users"]) => directory.list_users(request, search_cache),
                ("GET", ["users", "userName", name]) => directory.get_user(request, name),
                ("GET", ["lookup", "users"]) => directory.list_user_names(request, search_cache),
                ("GET", ["groups"]) => directory.list_groups(request, search_cache),
                ("GET", ["groups", "groupName", name]) => directory.get_group(name),
                ("GET", ["secure", "download", service_name]) => {
                    services.find_by_name(service_name)?;
                    directory.download_user_store(request)
                }
                _ if !request.caller.is_admin => Err(ApiResponse::from_html_status(403)),
                ("GET", ["ugsync", "groupusers"]) => directory.list_members(),
                ("POST", ["ugsync", "users"]) => directory.upsert_users(request),
                ("POST", ["ugsync", "users", "visibility"]) => directory.hide_users(request),
                ("POST", ["ugsync", "groups"]) => directory.upsert_groups(request),
                ("POST", ["ugsync", "groups", "visibility"]) => directory.hide_groups(request),
                ("POST", ["ugsync", "groupusers"]) => directory.change_members(request),
                ("POST", ["ugsync", "auditinfo"]) => audit.add_record(request),
                ("POST", ["users", "roleassignments"]) => directory.assign_roles(request),
                ("POST", ["users", "external"]) => directory.create_external_user(request),
                ("POST", ["groups"]) => directory.create_group(request),
                ("POST", ["secure", "users"]) => directory.create_internal_user(request),
                ("DELETE", ["users", "userName", name]) => directory.delete_user(name),
                ("DELETE", ["groups", "groupName", name]) => directory.delete_group(name),
                _ => Err(ApiResponse::from_status(404)),
            },
            ("GET", ["service", "users", "profile"]) => directory.get_profile(request),
            ("PUT", ["service", "tags", ..]) if !request.caller.is_admin => {
                Err(ApiResponse::from_html_status(405))
            }
            _ if !request.caller.is_admin => Err(ApiResponse::from_html_status(403)),
            ("GET", ["service", "assets", "ugsyncAudits"]) => audit.list_records(request),
            (_, ["service", "public", "v2", "api", path @ ..]) => {
                PolicyApi { store: policies, services, directory, request }.route_request(path)
            }
            ("GET", ["service", "plugins", "policies"]) => {
                PolicyApi { store: policies, services, directory, request }.list_policy_page()
            }
            ("GET", ["service", "plugins", "services"]) => services.list_service_page(request),
            (method, ["service", "tags", path @ ..]) => match (method, path) {
                ("PUT", ["importservicetags"]) => tags.import_service_tags(request, services),
                ("GET", ["resources", "paginated"]) => tags.list_resources(request, search_cache),
                ("GET", ["tagdefs"]) => tags.list_definitions(),
                ("GET", ["types"]) => tags.list_types(),
                ("GET", ["tags"]) => tags.list_tags(),
                _ => Err(ApiResponse::from_status(404)),
            },
            _ => Err(ApiResponse::from_status(404)),
        }
    }
}

/// Rejects writes from browser user agents: Admin requires a CSRF token for them, and the fake
/// issues none.
fn check_csrf(request: &Request<Bytes>) -> Result<(), ApiResponse> {
    let user_agent =
        request.headers().get(USER_AGENT).and_then(|user_agent| user_agent.to_str().ok());
    let user_agent = user_agent.unwrap_or_default().to_lowercase();
    let is_browser = ["mozilla", "opera", "chrome"]
        .iter()
        .any(|browser_prefix| user_agent.starts_with(browser_prefix));
    if is_browser && !request.method().is_safe() {
        Err(ApiResponse::from_html_status(400))
    } else {
        Ok(())
    }
}
