//! The settings that apply to every source.

use std::fmt::Debug;
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use ha_core::{Settings, SettingsError};
use ranger_client::ClientProfile;
use tracing::warn;

use crate::item::ItemKind;
use crate::keys::{qualify_key, reject_custom_class};
use crate::names::NameMapper;
use crate::roles::RoleRules;
use crate::source::IntervalLimits;

/// The keys and defaults of the connection to Ranger Admin.
pub const ADMIN_PROFILE: ClientProfile = ClientProfile {
    program: "usersync",
    urls_key: "ranger.usersync.policymanager.baseURL",
    prefix: "ranger.usersync.policymgr",
    default_user: "rangerusersync",
    store_key: "ranger.usersync.policymgr.keystore",
    default_alias: "ranger.usersync.policymgr.password",
};

const SINK_CLASS: &str = "org.apache.ranger.unixusersync.process.PolicyMgrUserGroupBuilder";
const TEST_RUN_KEY: &str = "policymanager.testrun";
const MOCK_RUN_KEY: &str = "policymanager.mockrun";
const DEFAULT_BATCH_SIZE: usize = 1000;
const MIN_DELETE_FREQUENCY: NonZeroU32 = NonZeroU32::new(10).unwrap();

/// The source-independent settings.
pub struct UserSyncConfig {
    /// `enabled`: if false, cycles neither read nor write.
    pub is_enabled: bool,
    /// `policymanager.mockrun`: cycles compute a plan but do not apply it.
    pub is_mock_run: bool,
    /// The delay between full cycles.
    pub interval: Duration,
    /// `policymanager.maxrecordsperapicall`: the maximum number of rows in one request.
    pub batch_size: usize,
    /// `syncsource.validation.enabled`: rows of other sources are skipped, not taken over.
    pub validates_sync_source: bool,
    /// `None` if `deletes.enabled` is false, so that no row is ever hidden.
    pub delete_config: Option<DeleteConfig>,
    pub user_name_mapper: NameMapper,
    pub group_name_mapper: NameMapper,
    /// `None` if no role rule is configured.
    pub role_rules: Option<RoleRules>,
}

/// The `deletes.*` settings. Ranger deletes a row by hiding it.
pub struct DeleteConfig {
    /// Rows are hidden in every `frequency`-th full cycle, or in every cycle if this is `None`.
    pub frequency: Option<NonZeroU32>,
    /// Whether a hidden row is made visible again when the source contains its entry.
    pub unhides_rows: bool,
}

impl UserSyncConfig {
    /// Parses the settings. `interval_limits` come from the configured source.
    pub fn from_settings(
        settings: &Settings,
        interval_limits: IntervalLimits,
    ) -> Result<Self, SettingsError> {
        reject_custom_class(settings, &qualify_key("sink.impl.class"), &[SINK_CLASS])?;
        let read_flag = |suffix, default| {
            settings.flag(&qualify_key(suffix)).map(|flag| flag.unwrap_or(default))
        };
        let is_test_run = read_flag(TEST_RUN_KEY, false)?;
        let delete_config = if read_flag("deletes.enabled", false)? {
            Some(DeleteConfig {
                frequency: read_delete_frequency(settings, is_test_run)?,
                unhides_rows: read_flag("deletes.unhide", true)?,
            })
        } else {
            None
        };
        let batch_size = settings.number(&qualify_key("policymanager.maxrecordsperapicall"))?;

        Ok(Self {
            // As in Ranger, a blank value means false, and an absent key means true.
            is_enabled: read_flag("enabled", settings.raw(&qualify_key("enabled")).is_none())?,
            is_mock_run: read_flag(MOCK_RUN_KEY, false)?,
            interval: read_interval(settings, interval_limits, is_test_run)?,
            batch_size: batch_size.map_or(DEFAULT_BATCH_SIZE, NonZeroUsize::get),
            validates_sync_source: read_flag("syncsource.validation.enabled", true)?,
            delete_config,
            user_name_mapper: NameMapper::from_settings(settings, ItemKind::User)?,
            group_name_mapper: NameMapper::from_settings(settings, ItemKind::Group)?,
            role_rules: RoleRules::from_settings(settings)?,
        })
    }

    /// A message that names the setting that disables writes, or `None` if cycles write.
    pub fn read_only_reason(&self) -> Option<String> {
        if !self.is_enabled {
            Some(format!("nothing is synced, since {} is false or blank", qualify_key("enabled")))
        } else if self.is_mock_run {
            Some(format!("nothing is written, since {} is true", qualify_key(MOCK_RUN_KEY)))
        } else {
            None
        }
    }
}

fn read_delete_frequency(
    settings: &Settings,
    is_test_run: bool,
) -> Result<Option<NonZeroU32>, SettingsError> {
    let frequency_key = qualify_key("deletes.frequency");
    let Some(frequency) = settings.number::<u32>(&frequency_key)? else { return Ok(None) };
    let frequency = NonZeroU32::new(frequency).unwrap_or(NonZeroU32::MIN);
    if is_test_run {
        return Ok(Some(frequency));
    }
    Ok(Some(raise_to_minimum(&frequency_key, frequency, MIN_DELETE_FREQUENCY, TEST_RUN_KEY)))
}

fn read_interval(
    settings: &Settings,
    limits: IntervalLimits,
    is_test_run: bool,
) -> Result<Duration, SettingsError> {
    let override_key = limits.override_key.unwrap_or(TEST_RUN_KEY);
    let is_overridden = is_test_run || settings.flag(&qualify_key(override_key))? == Some(true);
    let interval_key = qualify_key("sleeptimeinmillisbetweensynccycle");
    let mut interval = settings.millis(&interval_key)?.unwrap_or(limits.minimum);
    if !is_overridden {
        interval = raise_to_minimum(&interval_key, interval, limits.minimum, override_key);
    }
    Ok(interval.max(limits.hard_minimum))
}

/// Returns the greater of `value` and `minimum`. If `value` is below `minimum`, this logs a warning
/// that names `key` and `override_key`, the flag that disables the minimum.
fn raise_to_minimum<T: Ord + Debug>(key: &str, value: T, minimum: T, override_key: &str) -> T {
    if value >= minimum {
        return value;
    }
    let override_key = qualify_key(override_key);
    warn!("{key} is raised to Ranger's minimum, {minimum:?}; {override_key}=true disables it");
    minimum
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::build_test_settings;
    use crate::source::create_source;

    const MINUTE: Duration = Duration::from_secs(60);
    const HOUR: Duration = Duration::from_secs(3600);

    fn parse_config(pairs: &[(&str, &str)]) -> UserSyncConfig {
        UserSyncConfig::from_settings(&build_test_settings(pairs), IntervalLimits::default())
            .unwrap()
    }

    /// The interval for the source that `source_pairs` select, with the further settings `pairs`.
    fn get_interval(source_pairs: &[(&str, &str)], pairs: &[(&str, &str)]) -> Duration {
        let settings = build_test_settings(&[source_pairs, pairs].concat());
        let limits = create_source(&settings).unwrap().interval_limits();
        UserSyncConfig::from_settings(&settings, limits).unwrap().interval
    }

    #[test]
    fn minimum_interval_and_delete_frequency_apply_except_in_a_test_run() {
        let pairs = [
            ("policymanager.testrun", "true"),
            ("sleeptimeinmillisbetweensynccycle", "500"),
            ("deletes.enabled", "true"),
            ("deletes.frequency", "2"),
        ];
        let get_interval_and_frequency = |config: UserSyncConfig| {
            (config.interval.as_millis(), config.delete_config.unwrap().frequency.unwrap().get())
        };
        assert_eq!(get_interval_and_frequency(parse_config(&pairs)), (500, 2));
        assert_eq!(get_interval_and_frequency(parse_config(&pairs[1..])), (60_000, 10));
    }

    #[test]
    fn the_ldap_interval_is_at_least_an_hour_unless_forced() {
        let ldap_settings = [
            ("sync.source", "ldap"),
            ("ldap.url", "ldap://example.com"),
            ("ldap.searchBase", "o=x"),
        ];
        let force_setting = ("ldap.force.sleeptimeinmillisbetweensynccycle.enabled", "true");
        let one_minute_setting = ("sleeptimeinmillisbetweensynccycle", "60000");
        assert_eq!(get_interval(&ldap_settings, &[force_setting, one_minute_setting]), MINUTE);
        assert_eq!(get_interval(&ldap_settings, &[one_minute_setting]), HOUR);
        assert_eq!(get_interval(&ldap_settings, &[]), HOUR);
    }

    #[test]
    fn updatemillismin_raises_only_the_nss_interval_even_in_a_test_run() {
        let unix_setting = ("sync.source", "unix");
        let pairs = [("unix.updatemillismin", "3600000"), ("policymanager.testrun", "true")];
        assert_eq!(get_interval(&[unix_setting, ("unix.backend", "nss")], &pairs), HOUR);
        assert_eq!(get_interval(&[unix_setting], &pairs), MINUTE);
    }

    #[test]
    fn sync_is_enabled_unless_the_key_is_false_or_blank() {
        assert!(parse_config(&[]).is_enabled);
        assert!(parse_config(&[("enabled", "TRUE")]).is_enabled);
        assert!(!parse_config(&[("enabled", "false")]).is_enabled);
        assert!(!parse_config(&[("enabled", "")]).is_enabled);
    }
}
