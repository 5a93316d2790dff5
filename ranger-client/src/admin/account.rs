//! Resolves the client's user name in Admin, and checks that it has the Admin role.

use futures_util::future::join_all;
use ha_core::daemon::Finding;

use super::{Admin, AttemptError};
use crate::error::Error;
use crate::request::ApiRequest;

/// The fields that a user's row and a session's profile have in common.
#[derive(serde::Deserialize)]
struct Account {
    #[serde(alias = "loginId")]
    name: String,
    #[serde(default, rename = "userRoleList")]
    roles: Vec<String>,
}

impl Admin {
    /// The client's user name in Admin. With Kerberos it is empty until
    /// [`resolve_login_name`](Self::resolve_login_name) has succeeded.
    pub fn login_name(&self) -> &str {
        let mapped_user = self.mapped_user.get().map(String::as_str);
        self.settings.auth.user().or(mapped_user).unwrap_or_default()
    }

    /// Fetches the [`login_name`](Self::login_name) if it depends on Admin's `auth_to_local` rules.
    pub async fn resolve_login_name(&self) -> Result<(), Error> {
        if self.login_name().is_empty() {
            let account: Account =
                self.send_read(self.build_account_request()).await?.parse_json()?;
            _ = self.mapped_user.set(account.name);
        }
        Ok(())
    }

    /// Returns one finding per URL for the `check` command. A failing URL is reported as a note if
    /// another URL works.
    pub async fn check_urls(&self) -> Vec<Finding> {
        let url_indexes = 0..self.settings.failover.urls().len();
        let results = join_all(url_indexes.map(|url_index| self.check_url(url_index))).await;
        Finding::any_of("Ranger Admin", results)
    }

    /// Logs in at the URL with index `url_index`, and returns a description of the success or
    /// failure.
    async fn check_url(&self, url_index: usize) -> Result<String, String> {
        let response = match self.try_url(url_index, &self.build_account_request(), None).await {
            Ok(response) => response,
            Err(AttemptError::TryNext(reason)) => {
                return Err(self.build_unavailable_error(reason).to_string());
            }
            Err(AttemptError::Fatal(error)) => return Err(error.to_string()),
        };
        let Account { name: user_name, roles } =
            response.parse_json().map_err(|error| error.to_string())?;
        let url = &self.settings.failover.urls()[url_index];
        let auth = &self.settings.auth;
        let tls_suffix = auth.tls().map(|tls| format!(", over TLS {tls}")).unwrap_or_default();
        let user_suffix = match auth.user() {
            Some(_) => String::new(),
            None => format!("; Admin maps it to the user {user_name}"),
        };
        if roles.iter().any(|role| role == "ROLE_SYS_ADMIN") {
            Ok(format!("{url} authenticates {auth} as an administrator{tls_suffix}{user_suffix}"))
        } else {
            Err(format!(
                "{url} authenticates {auth}, but the user needs the Admin role \
                 (ROLE_SYS_ADMIN){user_suffix}"
            ))
        }
    }

    fn build_account_request(&self) -> ApiRequest {
        match self.settings.auth.user() {
            Some(user) => ApiRequest::new_get("xusers/users/userName").with_segment(user),
            None => ApiRequest::new_get("users/profile"),
        }
    }
}
