//! Basic authentication and session cookies.

use std::collections::HashMap;

use axum::http::header::{AUTHORIZATION, COOKIE};
use axum::http::{HeaderMap, HeaderValue};
use base64::prelude::{BASE64_STANDARD, Engine};
use uuid::Uuid;

use super::directory::Directory;
use super::request::Caller;

const COOKIE_NAME: &str = "RANGERADMINSESSIONID";

pub(super) struct AuthenticationResult {
    /// `None` if authentication failed.
    pub(super) caller: Option<Caller>,
    /// The `Set-Cookie` value, unless an existing session was used.
    pub(super) cookie: Option<HeaderValue>,
}

#[derive(Default)]
pub(super) struct Sessions(HashMap<String, Caller>);

impl Sessions {
    /// A valid session takes precedence, even over a wrong password, unless the Basic credentials
    /// name another user. Every other request gets a new cookie, which is invalid if authentication
    /// failed.
    pub(super) fn authenticate_request(
        &mut self,
        headers: &HeaderMap,
        directory: &Directory,
    ) -> AuthenticationResult {
        let credentials = parse_basic_credentials(headers);
        let session_caller = parse_session_cookie(headers).and_then(|id| self.0.get(id));
        let is_same_user = |caller: &&Caller| {
            credentials.as_ref().is_none_or(|(user_name, _)| *user_name == caller.name)
        };
        if let Some(caller) = session_caller.filter(is_same_user) {
            return AuthenticationResult { caller: Some(caller.clone()), cookie: None };
        }
        let caller = credentials
            .filter(|(user_name, password)| directory.is_valid_login(user_name, password))
            .map(|(user_name, _)| Caller {
                is_admin: directory.is_admin(&user_name),
                name: user_name,
                session_id: self.0.len() + 1,
            });
        let session_cookie_id = format!("{:X}", Uuid::new_v4().simple());
        let cookie = format!("{COOKIE_NAME}={session_cookie_id}; Path=/; HttpOnly").parse().ok();
        if let Some(caller) = &caller {
            self.0.insert(session_cookie_id, caller.clone());
        }
        AuthenticationResult { caller, cookie }
    }
}

fn parse_basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let encoded_credentials = headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Basic ")?;
    let decoded_credentials =
        String::from_utf8(BASE64_STANDARD.decode(encoded_credentials).ok()?).ok()?;
    decoded_credentials
        .split_once(':')
        .map(|(user_name, password)| (user_name.to_owned(), password.to_owned()))
}

fn parse_session_cookie(headers: &HeaderMap) -> Option<&str> {
    let mut cookies = headers.get(COOKIE)?.to_str().ok()?.split(';');
    cookies.find_map(|cookie| cookie.trim().strip_prefix(COOKIE_NAME)?.strip_prefix('='))
}
