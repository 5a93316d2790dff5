//! Reading users and groups.
//!
//! Admin runs several database queries for each full user row, and more for larger pages. The name
//! list and the user store provide most of the same data about 100 times faster.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{Group, User};
use crate::request::{ApiRequest, ApiResponse};
use crate::{Admin, Error};

/// The page size at which Admin returns the most users per second.
const USER_PAGE_SIZE: usize = 50;
const GROUP_PAGE_SIZE: usize = 1000;
const MAX_CONCURRENT_PAGES: usize = 4;

/// Selects the users that [`Admin::for_each_user`] lists.
#[derive(Clone, Copy, Debug)]
pub enum UserFilter<'a> {
    /// Every user visible to the authenticated user.
    All,
    /// Users who have this role.
    Role(&'a str),
    /// Users whose name contains this substring.
    NameContains(&'a str),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    total_count: usize,
    #[serde(default = "Vec::new", alias = "vXUsers", alias = "vXGroups", alias = "vXStrings")]
    rows: Vec<T>,
}

impl Admin {
    /// Calls `visit_group` with each group.
    pub async fn for_each_group(&self, visit_group: impl FnMut(Group)) -> Result<(), Error> {
        self.for_each_row(|| ApiRequest::new_get("xusers/groups/"), GROUP_PAGE_SIZE, visit_group)
            .await
    }

    /// Calls `visit_user` with the full row of each user that matches `filter`.
    pub async fn for_each_user(
        &self,
        filter: UserFilter<'_>,
        visit_user: impl FnMut(User),
    ) -> Result<(), Error> {
        let build_request = || {
            let request = ApiRequest::new_get("xusers/users/");
            match filter {
                UserFilter::All => request,
                UserFilter::Role(role) => request.with_query("userRole", role),
                UserFilter::NameContains(substring) => {
                    request.with_query("name", to_like_pattern(substring))
                }
            }
        };
        self.for_each_row(build_request, USER_PAGE_SIZE, visit_user).await
    }

    /// Fetches the row of the user `name`, if it exists and is visible to the authenticated user.
    pub async fn fetch_user(&self, name: &str) -> Result<Option<User>, Error> {
        // Admin's web server rejects many characters in a URL path, even if percent-encoded.
        let is_path_safe = name.starts_with(char::is_alphanumeric)
            && name
                .chars()
                .all(|character| character.is_ascii_alphanumeric() || "._-@".contains(character));
        if is_path_safe {
            let request = ApiRequest::new_get("xusers/users/userName").with_segment(name);
            if let Some(response) = self.read_if_supported(request).await? {
                // A case-insensitive database also matches a name that differs in case.
                return Ok(Some(response.parse_json::<User>()?).filter(|user| user.name == name));
            }
        }
        let mut exact_match = None;
        let keep_exact_match = |user: User| {
            if user.name == name {
                exact_match = Some(user);
            }
        };
        self.for_each_user(UserFilter::NameContains(name), keep_exact_match).await?;
        Ok(exact_match)
    }

    /// Whether the user `name` exists, even if it is not visible to the authenticated user.
    pub async fn has_user(&self, name: &str) -> Result<bool, Error> {
        let request =
            ApiRequest::new_get("xusers/lookup/users").with_query("name", to_like_pattern(name));
        match self.fetch_names(request).await? {
            Some(names) => Ok(names.iter().any(|candidate| **candidate == *name)),
            None => Ok(self.fetch_user(name).await?.is_some()),
        }
    }

    /// Fetches the names of all users, or of the hidden users if `only_hidden` is true. Returns
    /// `None` if Admin's release does not support the lookup request.
    pub async fn fetch_user_names(
        &self,
        only_hidden: bool,
    ) -> Result<Option<Vec<Box<str>>>, Error> {
        let request = ApiRequest::new_get("xusers/lookup/users");
        self.fetch_names(if only_hidden { request.with_query("isVisible", 0) } else { request })
            .await
    }

    async fn fetch_names(&self, request: ApiRequest) -> Result<Option<Vec<Box<str>>>, Error> {
        #[derive(Deserialize)]
        struct Name {
            value: Box<str>,
        }
        let request = request.with_query("pageSize", i32::MAX);
        let Some(response) = self.read_if_supported(request).await? else { return Ok(None) };
        let Page::<Name> { total_count, rows } = response.parse_json()?;
        if rows.len() < total_count {
            return Err(
                response.build_error(format!("it contains {} of {total_count} names", rows.len()))
            );
        }
        Ok(Some(rows.into_iter().map(|row| row.value).collect()))
    }

    /// Fetches the user store that Ranger's plugins download. The request needs a service name, so
    /// the result is `None` if Admin has no service. The download is listed on Admin's plugin
    /// status page, under this program's name.
    pub async fn fetch_user_store(&self) -> Result<Option<UserStore>, Error> {
        #[derive(Deserialize)]
        struct Service {
            name: String,
        }
        let Some(response) =
            self.read_if_supported(ApiRequest::new_get("public/v2/api/service")).await?
        else {
            return Ok(None);
        };
        let services: Vec<Service> = response.parse_json()?;
        let Some(service) = services.first() else { return Ok(None) };
        let request = ApiRequest::new_get("xusers/secure/download")
            .with_segment(&service.name)
            .with_query("pluginId", format!("{}@ranger-ha", self.program()));
        Ok(self.read_if_supported(request).await?.map(UserStore))
    }

    /// Fetches the members of every group. Admin rejects this request if the user lacks the Admin
    /// role, whereas the list requests return empty results.
    pub async fn fetch_memberships(&self) -> Result<Memberships, Error> {
        self.send_read(ApiRequest::new_get("xusers/ugsync/groupusers")).await.map(Memberships)
    }

    /// Sends `request`, and returns `None` if Admin rejects it, for example because Admin's release
    /// lacks the endpoint.
    async fn read_if_supported(&self, request: ApiRequest) -> Result<Option<ApiResponse>, Error> {
        match self.send_read(request).await {
            Err(Error::Rejected { .. }) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Calls `visit_row` with each row of a paged list. Reads the first page, and then the
    /// remaining pages concurrently. A concurrent row deletion shifts the offsets, and a skipped
    /// row would be treated as absent, so that case returns [`Error::ListChanged`].
    async fn for_each_row<T: DeserializeOwned>(
        &self,
        build_request: impl Fn() -> ApiRequest,
        page_size: usize,
        mut visit_row: impl FnMut(T),
    ) -> Result<(), Error> {
        let fetch_page = async |start_index: usize| {
            let request = build_request()
                .with_query("pageSize", page_size)
                .with_query("startIndex", start_index);
            let response = self.send_read(request).await?;
            Ok::<_, Error>((response.parse_json::<Page<T>>()?, response))
        };
        let (first_page, first_response) = fetch_page(0).await?;
        let expected_count = first_page.total_count;
        let mut received_count = first_page.rows.len();
        first_page.rows.into_iter().for_each(&mut visit_row);

        // The step is the size of the first page, in case Admin returns fewer than `page_size`
        // rows.
        let start_indexes =
            (received_count..expected_count).step_by(received_count.clamp(1, page_size));
        let mut pages = stream::iter(start_indexes).map(fetch_page).buffered(MAX_CONCURRENT_PAGES);
        while let Some((page, _)) = pages.next().await.transpose()? {
            if page.rows.is_empty() || page.total_count < expected_count {
                break;
            }
            received_count += page.rows.len();
            page.rows.into_iter().for_each(&mut visit_row);
        }
        if received_count < expected_count {
            return Err(Error::ListChanged {
                request: first_response.request_line,
                received_count,
                total_count: expected_count,
            });
        }
        Ok(())
    }
}

/// Replaces `\` and `%` with the wildcard `_`. Admin passes the name to SQL `LIKE` unescaped, where
/// `DOMAIN\user` would not match itself.
fn to_like_pattern(name: &str) -> String {
    name.replace(['\\', '%'], "_")
}

/// A JSON string that borrows from the response body unless it contains escape sequences.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct JsonString<'a>(#[serde(borrow)] Cow<'a, str>);

/// The members of every group, kept as unparsed JSON so that the caller can store them without an
/// intermediate copy.
pub struct Memberships(ApiResponse);

impl Memberships {
    /// Calls `visit_group` with the name of each group and the names of its members. Omits empty
    /// groups.
    pub fn for_each(&self, mut visit_group: impl FnMut(&str, &[&str])) -> Result<(), Error> {
        for (group_name, members_json) in self.0.parse_json::<HashMap<JsonString, &RawValue>>()? {
            let member_names: Vec<JsonString> = self.0.parse_fragment(members_json)?;
            visit_group(
                &group_name.0,
                &member_names.iter().map(|name| &*name.0).collect::<Vec<_>>(),
            );
        }
        Ok(())
    }
}

/// The attributes of every user, from Admin's cache. A failed batch does not refresh that cache, so
/// the data can select the rows to read, but is not authoritative.
pub struct UserStore(ApiResponse);

impl UserStore {
    /// Calls `visit_user` for each user, with a row that has only the name, `user_source` and
    /// `sync_source`, and with the user's other attributes.
    pub fn for_each(
        &self,
        mut visit_user: impl FnMut(&User, &[(&str, &str)]),
    ) -> Result<(), Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Store<'a> {
            #[serde(borrow)]
            user_attr_mapping: Option<HashMap<JsonString<'a>, &'a RawValue>>,
        }
        for (name, attributes_json) in
            self.0.parse_json::<Store>()?.user_attr_mapping.unwrap_or_default()
        {
            let attributes: BTreeMap<JsonString, Option<JsonString>> =
                self.0.parse_fragment(attributes_json)?;
            let mut user = User { name: name.0.into_owned(), user_source: 1, ..User::default() };
            let mut other_attributes = Vec::new();
            for (key, value) in &attributes {
                match (&*key.0, value.as_ref().map(|value| &*value.0)) {
                    ("_isInternal", Some("true")) => user.user_source = 0,
                    ("_syncSource", sync_source) => {
                        user.common.sync_source = sync_source.map(str::to_owned)
                    }
                    ("_isInternal" | "_emailAddress", _) | (_, None) => {}
                    (key, Some(value)) => other_attributes.push((key, value)),
                }
            }
            visit_user(&user, &other_attributes);
        }
        Ok(())
    }
}

impl ApiResponse {
    /// Parses `json`, a fragment of this response.
    fn parse_fragment<'a, T: Deserialize<'a>>(&self, json: &'a RawValue) -> Result<T, Error> {
        serde_json::from_str(json.get()).map_err(|error| self.build_error(error))
    }
}
