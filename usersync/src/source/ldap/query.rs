//! The settings of the user search and the group search.

use std::sync::Arc;

use ha_core::{Settings, SettingsError};
use indexmap::IndexSet;
use ldap3::Scope;
use tracing::warn;

use super::filter;
use crate::dn::Dn;
use crate::item::ItemKind;
use crate::java_order::sort_in_java_map_order;
use crate::keys::qualify_key;

const SHARED_BASE_KEY: &str = "ldap.searchBase";
const USER_BASE_KEY: &str = "ldap.user.searchbase";
const GROUP_BASE_KEY: &str = "group.searchbase";

/// Which of the two searches are run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SearchMode {
    UsersAndGroups,
    /// Users are derived from the groups' member values.
    GroupsOnly,
    /// Groups are derived from the users' `memberOf` values.
    UsersOnly,
}

/// Both searches, and the settings that relate their results.
#[derive(Debug)]
pub struct SearchQueries {
    pub mode: SearchMode,
    pub users: SearchQuery,
    pub groups: SearchQuery,
    /// `ldap.grouphierarchylevels`.
    pub hierarchy_levels: usize,
    /// One filter per name in `ldap.groupnames`. If there are any, only members of the matching
    /// groups are synced.
    pub group_name_filters: Vec<String>,
}

/// The search for users, or for groups.
#[derive(Clone, Debug)]
pub struct SearchQuery {
    pub kind: ItemKind,
    pub bases: Vec<SearchBase>,
    pub scope: Scope,
    /// The `objectclass` condition alone.
    pub class_filter: String,
    /// `class_filter` combined with the configured `searchfilter`.
    pub filter: String,
    pub name_attribute: String,
    /// The attributes that list a group's members, or a user's groups.
    pub link_attributes: Vec<String>,
    pub extra_attributes: Vec<ExtraAttribute>,
}

/// The DN at which a search starts, as text and parsed.
#[derive(Clone, Debug)]
pub struct SearchBase {
    pub text: String,
    pub dn: Dn,
}

/// An LDAP attribute that is copied into a row's `otherAttributes`.
#[derive(Clone, Debug)]
pub struct ExtraAttribute {
    /// The attribute's key in `otherAttributes`.
    pub admin_key: Arc<str>,
    pub ldap_name: String,
    /// Whether the attribute's configured datatype is `byte[]`.
    pub is_binary: bool,
}

impl SearchQueries {
    /// Parses the settings. Search bases are relative to `url_dn`, the DN in the server's URL.
    pub fn from_settings(settings: &Settings, url_dn: &str) -> Result<Self, SettingsError> {
        let is_enabled =
            |suffix| settings.flag(&qualify_key(suffix)).map(|flag| flag.unwrap_or(true));
        let mode = if !is_enabled("group.searchenabled")? {
            SearchMode::UsersOnly
        } else if is_enabled("group.search.first.enabled")? && !is_enabled("user.searchenabled")? {
            SearchMode::GroupsOnly
        } else {
            SearchMode::UsersAndGroups
        };
        let user_base_keys: &[_] = match mode {
            SearchMode::GroupsOnly => &[USER_BASE_KEY, SHARED_BASE_KEY, GROUP_BASE_KEY],
            _ => &[USER_BASE_KEY, SHARED_BASE_KEY],
        };
        let user_bases = read_bases(settings, user_base_keys, url_dn)?;
        let group_bases =
            read_bases(settings, &[GROUP_BASE_KEY, SHARED_BASE_KEY, USER_BASE_KEY], url_dn)?;
        let mut user_query = SearchQuery::from_settings(settings, ItemKind::User, user_bases)?;
        if mode != SearchMode::UsersOnly {
            user_query.link_attributes.clear();
        }
        let has_user_filter = settings.get(&qualify_key("ldap.user.searchfilter")).is_some();
        Ok(Self {
            mode,
            users: user_query,
            groups: SearchQuery::from_settings(settings, ItemKind::Group, group_bases)?,
            hierarchy_levels: settings
                .number(&qualify_key("ldap.grouphierarchylevels"))?
                .unwrap_or(0),
            group_name_filters: if has_user_filter || mode == SearchMode::GroupsOnly {
                Vec::new()
            } else {
                read_group_name_filters(settings)?
            },
        })
    }

    /// The queries that `mode` runs, in the order in which they are run.
    pub fn enabled_queries(&self) -> Vec<&SearchQuery> {
        match self.mode {
            SearchMode::UsersAndGroups => vec![&self.groups, &self.users],
            SearchMode::GroupsOnly => vec![&self.groups],
            SearchMode::UsersOnly => vec![&self.users],
        }
    }
}

impl SearchQuery {
    fn from_settings(
        settings: &Settings,
        kind: ItemKind,
        bases: Vec<SearchBase>,
    ) -> Result<Self, SettingsError> {
        let key_prefix = if kind == ItemKind::User { "ldap.user" } else { "group" };
        let build_key = |suffix| qualify_key(&format!("{key_prefix}.{suffix}"));
        let get_setting = |suffix, default| settings.get(&build_key(suffix)).unwrap_or(default);
        let parse_filter = |suffix, filter_text: &str| {
            let message = "is not valid in an LDAP filter; check the parentheses and backslashes";
            filter::normalize_filter(filter_text)
                .ok_or_else(|| settings.invalid(&build_key(suffix), message))
        };

        let default_class = if kind == ItemKind::User { "person" } else { "groupofnames" };
        let object_class = get_setting("objectclass", default_class);
        let class_filter = parse_filter("objectclass", &format!("objectclass={object_class}"))?;
        let mut filters = vec![class_filter.clone()];
        if let Some(custom_filter) = settings.get(&build_key("searchfilter")) {
            filters.push(parse_filter("searchfilter", custom_filter)?);
        }
        let scope = match get_setting("searchscope", "sub").to_lowercase() {
            scope if scope == "0" || scope.starts_with("base") => Scope::Base,
            scope if scope == "1" || scope.starts_with("one") => Scope::OneLevel,
            _ => Scope::Subtree,
        };
        let link_attributes = match kind {
            ItemKind::User => get_setting("groupnameattribute", "memberof,ismemberof"),
            _ => get_setting("memberattributename", "member"),
        };
        Ok(Self {
            kind,
            bases,
            scope,
            class_filter,
            filter: filter::build_and(filters),
            name_attribute: get_setting("nameattribute", "cn").to_owned(),
            link_attributes: split_list(link_attributes, ',').map(str::to_owned).collect(),
            extra_attributes: read_extra_attributes(settings, kind),
        })
    }

    /// Whether `dn` is within `scope` of one of `bases`. The filter is not evaluated.
    pub fn is_in_scope(&self, dn: &Dn) -> bool {
        self.bases.iter().filter_map(|base| dn.get_depth_below(&base.dn)).any(|depth| {
            matches!(
                (self.scope, depth),
                (Scope::Base, 0) | (Scope::OneLevel, 1) | (Scope::Subtree, _)
            )
        })
    }

    /// The names of all attributes that the settings refer to.
    pub fn attribute_names(&self) -> Vec<&str> {
        let mut names = vec![self.name_attribute.as_str()];
        names.extend(self.link_attributes.iter().map(String::as_str));
        names.extend(self.extra_attributes.iter().map(|attribute| attribute.ldap_name.as_str()));
        names
    }

    /// A filter for the entries that match the query and have one of `dns` in a link attribute.
    pub fn build_link_filter(&self, dns: &[impl AsRef<str>]) -> String {
        let conditions = self
            .link_attributes
            .iter()
            .map(|attribute_name| filter::build_equals_any(attribute_name, dns));
        filter::build_and([&self.filter, &filter::build_or(conditions)])
    }
}

fn split_list(list: &str, separator: char) -> impl Iterator<Item = &str> {
    list.split(separator).map(str::trim).filter(|item| !item.is_empty())
}

/// Parses the bases in the first of `key_suffixes` that is set, and appends `url_dn` to each.
fn read_bases(
    settings: &Settings,
    key_suffixes: &[&str],
    url_dn: &str,
) -> Result<Vec<SearchBase>, SettingsError> {
    const BASE_HINT: &str = "the search base, such as dc=example,dc=com; separate several with ;";
    let mut keys = key_suffixes.iter().map(|suffix| qualify_key(suffix));
    let key = keys.find(|key| settings.get(key).is_some()).unwrap_or(qualify_key(SHARED_BASE_KEY));
    let parse_base = |base: &str| {
        let text = if url_dn.is_empty() { base.to_owned() } else { format!("{base},{url_dn}") };
        Some(SearchBase { dn: Dn::from_text(&text)?, text })
    };
    let bases: Option<Vec<_>> =
        split_list(settings.require(&key, BASE_HINT)?, ';').map(parse_base).collect();
    bases
        .filter(|bases| !bases.is_empty())
        .ok_or_else(|| settings.invalid(&key, format!("is not a DN; write {BASE_HINT}")))
}

/// The cloud id and the `otherattributes`, in the order in which Ranger adds them to a row.
fn read_extra_attributes(settings: &Settings, kind: ItemKind) -> Vec<ExtraAttribute> {
    let get_setting = |suffix: &str| settings.get(&qualify_key(&format!("ldap.{kind}.{suffix}")));
    let mut attributes = Vec::new();
    let mut add_attribute = |admin_key: &str, ldap_name: &str, datatype: &str| match datatype {
        "String" | "byte[]" => attributes.push(ExtraAttribute {
            admin_key: admin_key.into(),
            ldap_name: ldap_name.into(),
            is_binary: datatype == "byte[]",
        }),
        _ => warn!("{ldap_name} is not synced, since its datatype is neither String nor byte[]"),
    };
    add_attribute(
        "cloud_id",
        get_setting("cloudid.attribute").unwrap_or("objectid"),
        get_setting("cloudid.attribute.datatype").unwrap_or("byte[]"),
    );

    let default_names = if kind == ItemKind::User { "" } else { "displayname" };
    let names: IndexSet<_> =
        split_list(get_setting("otherattributes").unwrap_or(default_names), ',').collect();
    let mut names = Vec::from_iter(names);
    sort_in_java_map_order(&mut names, |name| name);
    for name in names {
        let datatype = get_setting(&format!("otherattributes.{name}datatype"));
        add_attribute(name, name, datatype.unwrap_or("String"));
    }
    attributes
}

/// Converts each `cn=NAME` or `memberof=DN` in `ldap.groupnames` into a filter on `cn`.
fn read_group_name_filters(settings: &Settings) -> Result<Vec<String>, SettingsError> {
    const MEMBER_OF_PREFIX: &str = "memberof=";
    let group_names_key = qualify_key("ldap.groupnames");
    let build_filter = |item: &str| {
        let has_prefix = item.to_ascii_lowercase().starts_with(MEMBER_OF_PREFIX);
        let dn = Dn::from_text(if has_prefix { &item[MEMBER_OF_PREFIX.len()..] } else { item })?;
        let group_name = ldap3::ldap_escape(dn.find_first_value(&["cn"])?).replace(r"\2a", "*");
        filter::normalize_filter(&format!("cn={group_name}"))
    };
    let filters =
        split_list(settings.get(&group_names_key).unwrap_or_default(), ';').map(build_filter);
    let message = "write each group as cn=NAME or memberof=DN, and separate them with ;";
    filters.collect::<Option<_>>().ok_or_else(|| settings.invalid(&group_names_key, message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::build_test_settings;

    const SEARCH_BASE: (&str, &str) = ("ldap.searchBase", "dc=example");

    fn parse_queries(pairs: &[(&str, &str)]) -> Result<SearchQueries, String> {
        SearchQueries::from_settings(&build_test_settings(pairs), "")
            .map_err(|error| error.to_string())
    }

    #[test]
    fn the_user_search_can_be_disabled_only_if_groups_are_searched_first() {
        let get_mode = |pairs: &[_]| {
            let pairs = [&[SEARCH_BASE, ("user.searchenabled", "false")], pairs].concat();
            parse_queries(&pairs).unwrap().mode
        };
        assert_eq!(get_mode(&[]), SearchMode::GroupsOnly);
        assert_eq!(
            get_mode(&[("group.search.first.enabled", "false")]),
            SearchMode::UsersAndGroups
        );
        assert_eq!(get_mode(&[("group.searchenabled", "false")]), SearchMode::UsersOnly);
    }

    #[test]
    fn group_bases_default_to_the_user_bases_and_are_relative_to_the_url_dn() {
        let settings = build_test_settings(&[("ldap.user.searchbase", "ou=a ; ou=b;")]);
        let bases = SearchQueries::from_settings(&settings, "dc=x").unwrap().groups.bases;
        assert_eq!(Vec::from_iter(bases.iter().map(|base| &base.text)), ["ou=a,dc=x", "ou=b,dc=x"]);
    }

    #[test]
    fn groupnames_applies_only_without_a_user_filter() {
        let group_names = ("ldap.groupnames", "cn=data-*; memberOf=CN=R(D),ou=groups");
        let queries = parse_queries(&[SEARCH_BASE, group_names]).unwrap();
        assert_eq!(queries.group_name_filters, ["(cn=data-*)", r"(cn=R\28D\29)"]);
        let user_filter = ("ldap.user.searchfilter", "cn=*");
        let queries = parse_queries(&[SEARCH_BASE, group_names, user_filter]).unwrap();
        assert!(queries.group_name_filters.is_empty());
    }

    #[test]
    fn an_invalid_search_setting_is_rejected_with_its_key() {
        assert!(parse_queries(&[]).unwrap_err().contains("ldap.searchBase: not set"));
        for (key, value) in [
            ("group.searchbase", "groups"),
            ("group.searchfilter", "(cn=a"),
            ("ldap.groupnames", "ops"),
        ] {
            let error = parse_queries(&[SEARCH_BASE, (key, value)]).unwrap_err();
            assert!(error.contains(key), "{key}={value}: {error}");
        }
    }
}
