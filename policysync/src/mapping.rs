//! Maps the source's user names, group names and resource values to their equivalents at the
//! target.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use ha_core::{Settings, SettingsError};
use ranger_client::policies::{
    ItemList, Names, Policy, Role, RoleMember, Zone, ZoneServiceResources,
};

const KEY_PREFIX: &str = "ranger.policysync.map.";

/// All rules under `ranger.policysync.map.`.
#[derive(Default)]
pub struct NameMapping {
    users: RenameRules,
    groups: RenameRules,
    /// The rules by resource level, such as `database` or `path`.
    resources: BTreeMap<String, RenameRules>,
}

#[derive(Default)]
struct RenameRules {
    /// Replacements for exact matches.
    exact_rules: BTreeMap<String, String>,
    /// Replacements for path and URL prefixes, without a trailing slash.
    prefix_rules: BTreeMap<String, String>,
}

impl RenameRules {
    /// Applies an exact rule, or else the longest prefix rule that ends at a segment boundary.
    fn map_name(&self, name: String) -> String {
        if let Some(mapped_name) = self.exact_rules.get(&name) {
            return mapped_name.clone();
        }
        let slash_indexes = name.rmatch_indices('/').map(|(index, _)| index);
        for prefix_length in std::iter::once(name.len()).chain(slash_indexes) {
            let (prefix, suffix) = name.split_at(prefix_length);
            if let Some(replacement) = self.prefix_rules.get(prefix) {
                let mapped_name = format!("{replacement}{suffix}");
                return if mapped_name.is_empty() { "/".to_owned() } else { mapped_name };
            }
        }
        name
    }

    fn map_names(&self, names: &mut Names) {
        *names = take(names).into_iter().map(|name| self.map_name(name)).collect();
    }

    /// Maps the names of `members`. If several members map to one name, the result is an
    /// administrator if any of those members is an administrator.
    fn map_members(&self, members: &mut BTreeSet<RoleMember>) {
        let mut is_admin_by_name = BTreeMap::new();
        for RoleMember { name, is_admin } in take(members) {
            *is_admin_by_name.entry(self.map_name(name)).or_default() |= is_admin;
        }
        members.extend(
            is_admin_by_name.into_iter().map(|(name, is_admin)| RoleMember { name, is_admin }),
        );
    }
}

impl NameMapping {
    /// Reads and validates the rules.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        let mut mapping = Self::default();
        for key in settings.keys_under(KEY_PREFIX) {
            let target_name = settings.require(&key, "the name at the target")?;
            mapping
                .add_rule(&key[KEY_PREFIX.len()..], target_name)
                .map_err(|reason| settings.invalid(&key, reason))?;
        }
        Ok(mapping)
    }

    /// Adds a rule that maps to `target_name`. `key_suffix` is the part of the settings key after
    /// `KEY_PREFIX`.
    fn add_rule(&mut self, key_suffix: &str, target_name: &str) -> Result<(), &'static str> {
        const KEY_FORMAT_HINT: &str = "write map.user.NAME, map.group.NAME or \
            map.resource.LEVEL.VALUE, such as map.resource.database.sales";
        let (rules, source_name) = match key_suffix.split_once('.').ok_or(KEY_FORMAT_HINT)? {
            ("user", name) => (&mut self.users, name),
            ("group", name) => (&mut self.groups, name),
            ("resource", level_and_value) => {
                let (level, resource_value) =
                    level_and_value.split_once('.').ok_or(KEY_FORMAT_HINT)?;
                let rules = self.resources.entry(level.to_owned()).or_default();
                if target_name.starts_with("//") && target_name.contains('=') {
                    return Err(r"a colon ends a key in a .properties file; write it as \:");
                }
                if resource_value.contains('/') {
                    let trim_slashes = |path: &str| path.trim_end_matches('/').to_owned();
                    rules
                        .prefix_rules
                        .insert(trim_slashes(resource_value), trim_slashes(target_name));
                    return Ok(());
                }
                (rules, resource_value)
            }
            _ => return Err(KEY_FORMAT_HINT),
        };
        rules.exact_rules.insert(source_name.to_owned(), target_name.to_owned());
        Ok(())
    }

    /// Returns the resource levels that have rules but occur in none of `policies`, which usually
    /// indicates a typo.
    pub fn find_unused_levels<'a>(
        &self,
        policies: impl Iterator<Item = &'a Policy> + Clone,
    ) -> impl Iterator<Item = &String> {
        self.resources.keys().filter(move |level| {
            let mut all_resources = policies.clone().flat_map(Policy::all_resources);
            !all_resources.any(|resources| resources.contains_key(*level))
        })
    }

    /// Maps the resource values, users and groups of `policy`.
    pub fn map_policy(&self, policy: &mut Policy) {
        let all_resources = policy.additional_resources.iter_mut().chain([&mut policy.resources]);
        for (level, resource) in all_resources.flatten() {
            self.map_resource_values(level, &mut resource.values);
        }
        for item_list in ItemList::ALL {
            for item in policy.get_items_mut(item_list) {
                self.users.map_names(&mut item.users);
                self.groups.map_names(&mut item.groups);
            }
        }
    }

    /// Maps the users and groups of `role`.
    pub fn map_role(&self, role: &mut Role) {
        self.users.map_members(&mut role.users);
        self.groups.map_members(&mut role.groups);
    }

    /// Maps the resource values, users and groups of `zone`.
    pub fn map_zone(&self, zone: &mut Zone) {
        self.users.map_names(&mut zone.admin_users);
        self.users.map_names(&mut zone.audit_users);
        self.groups.map_names(&mut zone.admin_user_groups);
        self.groups.map_names(&mut zone.audit_user_groups);
        for ZoneServiceResources { resources } in zone.services.values_mut() {
            for mut resource in take(resources) {
                for (level, values) in &mut resource {
                    self.map_resource_values(level, values);
                }
                resources.insert(resource);
            }
        }
    }

    fn map_resource_values(&self, level: &str, values: &mut Names) {
        if let Some(rules) = self.resources.get(level) {
            rules.map_names(values);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map_path(rules: &[(&str, &str)], path: &str) -> String {
        let mut mapping = NameMapping::default();
        for (source_path, target_path) in rules {
            mapping.add_rule(&format!("resource.path.{source_path}"), target_path).unwrap();
        }
        mapping.resources["path"].map_name(path.to_owned())
    }

    #[test]
    fn the_longest_prefix_at_a_segment_boundary_is_replaced() {
        let rules = [("/data/", "/dr"), ("/data/hot", "/ssd/"), ("hdfs://nn:8020/w", "s3a://b")];
        for (path, expected_path) in [
            ("/data", "/dr"),
            ("/data/", "/dr/"),
            ("/data/hotel/*", "/dr/hotel/*"),
            ("/data/hot/é", "/ssd/é"),
            ("/database", "/database"),
            ("/x/data", "/x/data"),
            ("hdfs://nn:8020/w/t.db", "s3a://b/t.db"),
        ] {
            assert_eq!(map_path(&rules, path), expected_path);
        }
    }

    #[test]
    fn the_root_path_can_be_the_source_or_the_target_prefix() {
        assert_eq!(map_path(&[("/", "/dr")], "/a"), "/dr/a");
        assert_eq!(map_path(&[("/", "/dr")], "*"), "*");
        assert_eq!(map_path(&[("/dr", "/")], "/dr"), "/");
        assert_eq!(map_path(&[("/dr", "/")], "/dr/a"), "/a");
    }

    #[test]
    fn rules_without_a_slash_match_exactly_and_are_applied_once() {
        let rules = [("a.b", "c"), ("c", "a.b")];
        assert_eq!(
            ["a.b", "c", "a.bc", "c/d"].map(|value| map_path(&rules, value)),
            ["c", "a.b", "a.bc", "c/d"]
        );
    }

    #[test]
    fn a_malformed_key_is_rejected() {
        let get_error = |key, value| NameMapping::default().add_rule(key, value).unwrap_err();
        assert!(get_error("users.ann", "anna").contains("map.user.NAME"));
        assert!(get_error("resource.sales", "dr").contains("LEVEL.VALUE"));
        assert!(get_error("resource.url.hdfs", "//nn:8020/w=s3a://b").contains("colon"));
    }
}
