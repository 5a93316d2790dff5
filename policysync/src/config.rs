//! The settings under `ranger.policysync.`, except the source's settings.

use std::time::Duration;

use ha_core::daemon::{Schedule, time};
use ha_core::{Settings, SettingsError};
use ranger_client::ClientProfile;

use crate::mapping::NameMapping;

/// Expands to the [`ClientProfile`] for the keys under `ranger.policysync.<side>.`.
macro_rules! build_client_profile {
    ($side:literal) => {
        ranger_client::ClientProfile {
            program: concat!("policysync.", $side),
            urls_key: concat!("ranger.policysync.", $side, ".endpoint"),
            prefix: concat!("ranger.policysync.", $side),
            default_user: "admin",
            store_key: concat!("ranger.policysync.", $side, ".credstore.filename"),
            default_alias: concat!("ranger.policysync.", $side, ".password"),
        }
    };
}
pub(crate) use build_client_profile;

/// The keys of the target Admin.
pub const TARGET_PROFILE: ClientProfile = build_client_profile!("dest");

/// The key that lists the services to copy.
pub const SERVICES_KEY: &str = "ranger.policysync.services";
const METHOD_KEY: &str = "ranger.policysync.method";
const DELETE_EXTRA_KEY: &str = "ranger.policysync.delete.extra";
const INTERVAL_KEY: &str = "ranger.policysync.interval";
const START_KEY: &str = "ranger.policysync.start";

const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);

/// The settings that apply to every source type.
pub struct ReplicationConfig {
    pub service_pairs: Vec<ServicePair>,
    pub method: SyncMethod,
    pub mapping: NameMapping,
    pub schedule: Schedule,
}

/// One item of `SERVICES_KEY`: the names of a source service and of its target service.
#[derive(Debug, PartialEq)]
pub struct ServicePair {
    pub source: String,
    pub target: String,
}

/// How to update a policy, role or zone that exists in both the source and the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncMethod {
    /// Adds the source's content to the target's content, and removes nothing.
    Merge,
    /// Replaces the target's content with the source's content.
    Override,
    /// Replaces the target's content, and also deletes the policies that exist only in the target.
    Mirror,
}

impl ReplicationConfig {
    /// Reads and validates the settings.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        let interval = parse_setting(settings, INTERVAL_KEY, time::parse_period)?;
        let start_time = parse_setting(settings, START_KEY, time::parse_start_time)?;
        Ok(Self {
            service_pairs: read_service_pairs(settings)?,
            method: read_method(settings)?,
            mapping: NameMapping::from_settings(settings)?,
            schedule: Schedule::fixed_rate(interval.unwrap_or(DEFAULT_INTERVAL), start_time),
        })
    }
}

fn parse_setting<T>(
    settings: &Settings,
    key: &str,
    parse_value: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, SettingsError> {
    settings.get(key).map(parse_value).transpose().map_err(|reason| settings.invalid(key, reason))
}

fn read_method(settings: &Settings) -> Result<SyncMethod, SettingsError> {
    let method_name = settings.get(METHOD_KEY).unwrap_or("merge").to_lowercase();
    match (method_name.as_str(), settings.flag(DELETE_EXTRA_KEY)?.unwrap_or(false)) {
        ("merge", false) => Ok(SyncMethod::Merge),
        ("override", false) => Ok(SyncMethod::Override),
        ("override", true) => Ok(SyncMethod::Mirror),
        ("merge", true) => {
            let reason = format!("a merge deletes nothing; set {METHOD_KEY} to override");
            Err(settings.invalid(DELETE_EXTRA_KEY, reason))
        }
        _ => {
            let reason = format!("{method_name:?} is not a valid method; write merge or override");
            Err(settings.invalid(METHOD_KEY, reason))
        }
    }
}

/// Parses `SERVICES_KEY`, a non-empty list of `NAME` or `SOURCE:TARGET` items with unique targets.
pub fn read_service_pairs(settings: &Settings) -> Result<Vec<ServicePair>, SettingsError> {
    const FORMAT_HINT: &str = "the services to copy, such as hdfs, prod_hive:dr_hive";
    let reject_setting = |reason: String| Err(settings.invalid(SERVICES_KEY, reason));
    let mut pairs: Vec<ServicePair> = Vec::new();
    for item in settings.list(SERVICES_KEY) {
        let (source_name, target_name) = item.split_once(':').unwrap_or((item, item));
        let (source_name, target_name) = (source_name.trim(), target_name.trim());
        if source_name.is_empty() || target_name.is_empty() || target_name.contains(':') {
            return reject_setting(format!(
                "{item:?} is neither NAME nor SOURCE:TARGET; write {FORMAT_HINT}"
            ));
        }
        if pairs.iter().any(|pair| pair.target == target_name) {
            return reject_setting(format!(
                "{target_name} is a duplicate target; give each source service a different target"
            ));
        }
        pairs.push(ServicePair { source: source_name.to_owned(), target: target_name.to_owned() });
    }
    if pairs.is_empty() {
        reject_setting(format!("not set; write {FORMAT_HINT}"))
    } else {
        Ok(pairs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_config(key: &str, value: &str) -> Result<ReplicationConfig, String> {
        let settings = Settings::from_pairs([(SERVICES_KEY, "hive"), (key, value)]);
        ReplicationConfig::from_settings(&settings).map_err(|error| error.to_string())
    }

    #[test]
    fn the_target_service_name_defaults_to_the_source_service_name() {
        let config = read_config(SERVICES_KEY, "hdfs, hive : dr_hive,").unwrap();
        let expected = [("hdfs", "hdfs"), ("hive", "dr_hive")]
            .map(|(source, target)| ServicePair { source: source.into(), target: target.into() });
        assert_eq!((config.service_pairs, config.method), (expected.into(), SyncMethod::Merge));
    }

    #[test]
    fn invalid_values_are_rejected_with_the_key_and_a_hint() {
        for (key, value, hint) in [
            (SERVICES_KEY, " , ", "not set"),
            (SERVICES_KEY, "a:b:c", "neither NAME nor"),
            (SERVICES_KEY, "a:c,b:c", "c is a duplicate target"),
            (METHOD_KEY, "overwrite", "merge or override"),
            (DELETE_EXTRA_KEY, "true", "method to override"),
            (INTERVAL_KEY, "30", "such as 30s"),
            (START_KEY, "noon", "such as 02:00"),
        ] {
            let message = read_config(key, value).err().unwrap();
            assert!(message.contains(key) && message.contains(hint), "{message}");
        }
    }
}
