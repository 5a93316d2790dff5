//! [`HaSettings`]: the settings that all instances of a service share.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use ha_config::values::{parse_millis, parse_number, trim_non_blank};
use ha_config::{Settings, SettingsError};
use secrecy::{ExposeSecret, SecretString};

use super::keys::{self, KeyDefinition};
use super::scope::ServiceScope;
use super::{ZooKeeperSecurity, acl, address};

const DEFAULT_DRAIN: Duration = Duration::from_secs(3);

/// The `<name>.server.ha.*` settings, except those in the instance's [`Identity`](super::Identity).
#[derive(Clone, Debug)]
pub struct HaSettings {
    /// The service name, which is the prefix of its keys.
    pub name: String,
    /// The configured instance ids. The list may be incomplete.
    pub ids: Vec<String>,
    /// The ZooKeeper settings, or `None` if HA is disabled.
    pub zookeeper: Option<ZooKeeperSettings>,
    /// The time limit for the transition to passive.
    pub stop_timeout: Duration,
    /// The delay before a handover while a write may still be in flight, if `drain.ms` is set.
    pub drain_period: Option<Duration>,
    /// The directory of the runtime state file. It may not exist yet.
    pub runtime_dir: PathBuf,
    /// The directory of the memo file when HA is disabled. It may not exist yet.
    pub state_dir: PathBuf,
    /// The shell command that checks this instance's health.
    pub health_command: Option<String>,
    /// The interval between runs of `health_command`.
    pub health_interval: Duration,
    /// The time without progress after which the work counts as stalled.
    pub stall_timeout: Option<Duration>,
    /// The shell command that runs on each role change or failed run.
    pub notify_command: Option<String>,
    /// The time limit for one run of `notify_command`.
    pub notify_timeout: Duration,
    /// The bearer token that authorizes commands over HTTP.
    pub http_token: Option<SecretString>,
}

/// The settings of the ZooKeeper client.
#[derive(Clone)]
pub struct ZooKeeperSettings {
    /// The connect string: `host:port,host:port` and an optional chroot.
    pub connect_string: String,
    /// The path of the election's root node, without a trailing slash.
    pub root: String,
    /// The requested session timeout. The server may negotiate a different one.
    pub session_timeout: Duration,
    /// The backoff delay after a failed operation.
    pub retry_delay: Duration,
    /// The number of retries for one operation.
    pub max_retries: u32,
    /// The ACL scheme and id that get all permissions on the election's nodes.
    pub acl: Option<(String, String)>,
    /// The authentication scheme and its credentials.
    pub auth: Option<(String, SecretString)>,
    /// The TLS and SASL settings.
    pub security: ZooKeeperSecurity,
}

impl HaSettings {
    /// Reads and validates the settings. Opens no connection.
    pub fn read(settings: &Settings) -> Result<Self, SettingsError> {
        let scope = ServiceScope::from_settings(settings)?;
        let configured_runtime_dir = read_directory(&scope, keys::RUNTIME_DIR)?;
        let runtime_dir = configured_runtime_dir
            .clone()
            .or_else(|| read_directory_variable("RUNTIME_DIRECTORY"))
            .unwrap_or_else(get_default_runtime_dir);
        let state_dir = read_directory(&scope, keys::STATE_DIR)?
            .or_else(|| read_directory_variable("STATE_DIRECTORY"))
            .or(configured_runtime_dir)
            .or_else(|| Some(read_directory_variable("XDG_STATE_HOME")?.join("ranger-ha")))
            .or_else(|| Some(read_directory_variable("HOME")?.join(".local/state/ranger-ha")))
            .unwrap_or_else(|| runtime_dir.clone());
        let zookeeper = if scope.is_ha_enabled()? {
            Some(ZooKeeperSettings::from_scope(&scope)?)
        } else {
            None
        };
        Ok(Self {
            zookeeper,
            ids: scope.read_ids()?,
            stop_timeout: scope.read_required(keys::STOP_TIMEOUT, parse_positive_millis)?,
            drain_period: scope.read_optional(keys::DRAIN, parse_millis)?,
            runtime_dir,
            state_dir,
            health_command: scope.read_string(keys::HEALTH_COMMAND)?,
            health_interval: scope.read_required(keys::HEALTH_INTERVAL, parse_positive_millis)?,
            stall_timeout: scope.read_optional(keys::STALL_TIMEOUT, parse_positive_millis)?,
            notify_command: scope.read_string(keys::NOTIFY_COMMAND)?,
            notify_timeout: scope.read_required(keys::NOTIFY_TIMEOUT, parse_positive_millis)?,
            http_token: scope.read_secret(keys::HTTP_TOKEN)?,
            name: scope.service_name,
        })
    }

    pub(crate) fn drain_or_default(&self) -> Duration {
        self.drain_period.unwrap_or(DEFAULT_DRAIN)
    }
}

impl ZooKeeperSettings {
    fn from_scope(scope: &ServiceScope) -> Result<Self, SettingsError> {
        let Some(connect_string) =
            scope.read_optional(keys::CONNECT, address::parse_connect_string)?
        else {
            let message = "not set, and HA is on; write host:2181,host:2181";
            return Err(scope.build_error(keys::CONNECT, message));
        };
        let auth = scope
            .read_secret(keys::AUTH)?
            .map(|secret| acl::parse_auth(secret.expose_secret()))
            .transpose()
            .map_err(|error| scope.build_error(keys::AUTH, error))?;
        let security = ZooKeeperSecurity::from_settings(scope.settings)?;
        let parse_acl = |text: &str| acl::parse_acl(text, auth.as_ref(), &security);
        Ok(Self {
            connect_string,
            root: scope.read_required(keys::ROOT, address::parse_node_path)?,
            session_timeout: scope.read_required(keys::SESSION_TIMEOUT, parse_positive_millis)?,
            retry_delay: scope.read_required(keys::RETRY_DELAY, parse_positive_millis)?,
            max_retries: scope.read_required(keys::MAX_RETRIES, parse_number)?,
            acl: scope.read_optional(keys::ACL, parse_acl)?,
            auth,
            security,
        })
    }
}

/// Omits `acl`, because the id of a digest ACL is an unsalted hash of the password.
impl fmt::Debug for ZooKeeperSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ZooKeeperSettings")
            .field("connect", &self.connect_string)
            .field("root", &self.root)
            .field("session_timeout", &self.session_timeout)
            .finish_non_exhaustive()
    }
}

/// Parses a positive number of milliseconds that fits in the `i32` of ZooKeeper's protocol.
fn parse_positive_millis(text: &str) -> Result<Duration, &'static str> {
    let duration = parse_millis(text)?;
    if !(1..=i32::MAX as u128).contains(&duration.as_millis()) {
        return Err("write from 1 to 2147483647 milliseconds");
    }
    Ok(duration)
}

/// Reads `key` as an absolute path. A relative path is resolved against the directory of the file
/// that set it, so that a daemon and `hactl release` agree whatever their working directories are.
fn read_directory(
    scope: &ServiceScope,
    key: &KeyDefinition,
) -> Result<Option<PathBuf>, SettingsError> {
    let origin_directory = scope.settings.get_origin_directory(&scope.qualify_key(key.name));
    scope.read_optional(key, |path| std::path::absolute(origin_directory.join(path)))
}

/// Returns the first directory in the colon-separated environment variable `variable_name`.
fn read_directory_variable(variable_name: &str) -> Option<PathBuf> {
    std::env::var(variable_name).ok()?.split(':').find_map(trim_non_blank).map(PathBuf::from)
}

/// Returns the effective user's default runtime directory. It does not depend on `XDG_RUNTIME_DIR`,
/// which is unset under cron and `sudo` and is deleted at logout.
fn get_default_runtime_dir() -> PathBuf {
    let uid = nix::unistd::geteuid();
    if uid.is_root() { "/run/ranger-ha".into() } else { format!("/tmp/ranger-ha-{uid}").into() }
}
