//! Admin's user roles, and the configured rules that assign them.

use std::fmt;

use ha_core::{Settings, SettingsError};
use indexmap::IndexMap;

use crate::keys::qualify_key;

/// A user role in Ranger Admin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    User,
    SysAdmin,
    AdminAuditor,
    KeyAdmin,
    KeyAdminAuditor,
}

impl Role {
    /// Every role, in the order in which messages list them.
    pub const ALL: [Self; 5] =
        [Self::User, Self::SysAdmin, Self::AdminAuditor, Self::KeyAdmin, Self::KeyAdminAuditor];

    /// The role's name in Admin's API and in the rules.
    pub fn name(&self) -> &'static str {
        match self {
            Self::User => "ROLE_USER",
            Self::SysAdmin => "ROLE_SYS_ADMIN",
            Self::AdminAuditor => "ROLE_ADMIN_AUDITOR",
            Self::KeyAdmin => "ROLE_KEY_ADMIN",
            Self::KeyAdminAuditor => "ROLE_KEY_ADMIN_AUDITOR",
        }
    }

    /// The inverse of [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|role| role.name() == name)
    }
}

/// The roles of one user, as a bit set. Most users have exactly one role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoleSet(u8);

impl RoleSet {
    /// Whether the set contains `role`.
    pub fn has_role(self, role: Role) -> bool {
        self.0 & Self::from(role).0 != 0
    }
}

impl From<Role> for RoleSet {
    fn from(role: Role) -> Self {
        Self(1 << role as u8)
    }
}

impl FromIterator<Role> for RoleSet {
    fn from_iter<I: IntoIterator<Item = Role>>(roles: I) -> Self {
        Self(roles.into_iter().fold(0, |bits, role| bits | Self::from(role).0))
    }
}

impl fmt::Display for RoleSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let roles = Role::ALL.iter().filter(|role| self.has_role(**role));
        f.write_str(&roles.map(Role::name).collect::<Vec<_>>().join(" and "))
    }
}

/// The user or group to which a rule assigns a role.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Principal {
    User(String),
    Group(String),
}

/// The role assignment rules and the whitelist, which has the same form and takes precedence.
#[derive(Debug)]
pub struct RoleRules {
    rules: IndexMap<Principal, Role>,
    whitelist: IndexMap<Principal, Role>,
}

impl RoleRules {
    /// Returns `None` if neither list is configured. UserSync then changes no role.
    pub fn from_settings(settings: &Settings) -> Result<Option<Self>, SettingsError> {
        let rules = parse_rules(settings, "group.based.role.assignment.rules")?;
        let mut whitelist = parse_rules(settings, "whitelist.users.role.assignment.rules")?;
        if whitelist.is_empty() {
            if rules.is_empty() {
                return Ok(None);
            }
            // Ranger's default whitelist, without the two users that are never synced.
            whitelist.insert(Principal::User("rangertagsync".to_owned()), Role::SysAdmin);
            whitelist.insert(Principal::User("keyadmin".to_owned()), Role::KeyAdmin);
        }
        Ok(Some(Self { rules, whitelist }))
    }

    /// The role that a rule assigns to `user_name` directly. Group rules are ignored.
    pub fn find_user_role(&self, user_name: &str) -> Option<Role> {
        let user = Principal::User(user_name.to_owned());
        self.whitelist.get(&user).or(self.rules.get(&user)).copied()
    }

    /// Every rule, in ascending precedence. The whitelist overrides the other rules. Within each
    /// list a user rule overrides a group rule, and groups are ordered by their first occurrence.
    pub fn iter_by_precedence(&self) -> impl Iterator<Item = (&Principal, Role)> {
        [&self.rules, &self.whitelist].into_iter().flat_map(|rules| {
            let group_rules =
                rules.iter().filter(|(principal, _)| matches!(principal, Principal::Group(_)));
            let user_rules =
                rules.iter().filter(|(principal, _)| matches!(principal, Principal::User(_)));
            group_rules.chain(user_rules).map(|(principal, role)| (principal, *role))
        })
    }
}

/// Parses the list of the form `ROLE:u:USERS&ROLE:g:GROUPS` in the setting `key_suffix`.
fn parse_rules(
    settings: &Settings,
    key_suffix: &str,
) -> Result<IndexMap<Principal, Role>, SettingsError> {
    let get_setting = |suffix, default| settings.get(&qualify_key(suffix)).unwrap_or(default);
    let rule_delimiters = get_setting("role.assignment.list.delimiter", "&");
    let field_delimiters = get_setting("users.groups.assignment.list.delimiter", ":");
    let name_delimiters = get_setting("username.groupname.assignment.list.delimiter", ",");

    let mut rules = IndexMap::new();
    for rule in split_tokens(get_setting(key_suffix, ""), rule_delimiters) {
        let build_error = |message: String| {
            settings.invalid(&qualify_key(key_suffix), format!("{rule:?} {message}"))
        };
        let fields = split_tokens(rule, field_delimiters);
        let [role_name, principal_type @ ("u" | "U" | "g" | "G"), principal_names] = fields[..]
        else {
            let syntax = ["ROLE", "u", "USERS or ROLE", "g", "GROUPS"].join(field_delimiters);
            return Err(build_error(format!("is not of the form {syntax}")));
        };
        let Some(role) = Role::from_name(role_name) else {
            let role_names = Role::ALL.each_ref().map(Role::name).join(", ");
            return Err(build_error(format!("has an unknown role; use one of {role_names}")));
        };
        for name in split_tokens(principal_names, name_delimiters) {
            let principal = match principal_type {
                "u" | "U" => Principal::User(name.into()),
                _ => Principal::Group(name.into()),
            };
            rules.insert(principal, role);
        }
    }
    Ok(rules)
}

/// Splits `text` at any character in `delimiters`, trims the tokens, and drops the empty ones.
fn split_tokens<'a>(text: &'a str, delimiters: &str) -> Vec<&'a str> {
    let tokens = text.split(|c| delimiters.contains(c)).map(str::trim);
    tokens.filter(|token| !token.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::build_test_settings;

    const RULES_KEY: &str = "group.based.role.assignment.rules";

    #[test]
    fn an_empty_rule_list_disables_role_assignment() {
        let settings = build_test_settings(&[(RULES_KEY, " & ")]);
        assert!(RoleRules::from_settings(&settings).unwrap().is_none());
    }

    #[test]
    fn custom_delimiters_do_not_affect_the_default_whitelist() {
        let settings = build_test_settings(&[
            (RULES_KEY, "ROLE_USER#u#keyadmin"),
            ("users.groups.assignment.list.delimiter", "#"),
        ]);
        let rules = RoleRules::from_settings(&settings).unwrap().unwrap();
        let highest_rule = rules.iter_by_precedence().last().unwrap();
        assert_eq!(highest_rule, (&Principal::User("keyadmin".to_owned()), Role::KeyAdmin));
    }

    #[test]
    fn a_malformed_rule_is_rejected_and_quoted_in_the_error() {
        for rule in ["ROLE_USER:u:a:b", "ROLE_USER:u", "ROLE_USER:x:a", "ROLE_ADMIN:u:a"] {
            let rules = format!("ROLE_SYS_ADMIN:g:ops&{rule}");
            let settings = build_test_settings(&[(RULES_KEY, &rules)]);
            let error = RoleRules::from_settings(&settings).unwrap_err().to_string();
            assert!(error.contains(RULES_KEY) && error.contains(rule), "{error}");
        }
    }
}
