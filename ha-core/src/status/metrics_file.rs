//! Writes the JSON metrics file of Ranger's Java daemons, from which monitors read the role.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use procfs::process::Process;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use ha_config::{Settings, SettingsError};
use ha_election::clock::BootInstant;
use ha_election::store::State;
use ha_election::{HaSettings, Handle, Status};

const DEFAULT_PERIOD: Duration = Duration::from_secs(10);
/// The maximum time by which a hung file system can delay the exit.
const FINAL_WRITE_TIMEOUT: Duration = Duration::from_secs(1);

/// The key prefix and default name of a Java daemon's metrics file, which contains `isRoleActive`.
#[derive(Clone, Copy, Debug)]
pub struct MetricsFile {
    /// The prefix of `.metrics.enabled` and the related keys, such as `ranger.usersync`.
    pub prefix: &'static str,
    /// The default of `metrics.filename`.
    pub name: &'static str,
}

impl MetricsFile {
    /// Returns `None` unless `metrics.enabled` is true.
    pub(crate) fn create_writer(
        self,
        settings: &Settings,
    ) -> Result<Option<MetricsWriter>, SettingsError> {
        let build_key = |suffix| format!("{}.{suffix}", self.prefix);
        if settings.flag(&build_key("metrics.enabled"))? != Some(true) {
            return Ok(None);
        }
        let frequency_key = build_key("metrics.frequencytimeinmillis");
        let period = settings.millis(&frequency_key)?.unwrap_or(DEFAULT_PERIOD);
        if period.is_zero() {
            return Err(settings.invalid(&frequency_key, "the period must be at least 1 ms"));
        }
        let directory_key = build_key("metrics.filepath");
        let directory =
            settings.path(&directory_key).or_else(|| settings.path(&build_key("logdir")));
        let file_name = settings.get(&build_key("metrics.filename")).unwrap_or(self.name);
        Ok(Some(MetricsWriter {
            path: directory.unwrap_or("/tmp".into()).join(file_name.trim_start_matches('/')),
            is_ha_enabled: HaSettings::read(settings)?.zookeeper.is_some(),
            started_at: BootInstant::now(),
            directory_key,
            period,
        }))
    }
}

/// Keeps one metrics file up to date.
#[derive(Clone, Debug)]
pub(crate) struct MetricsWriter {
    path: PathBuf,
    directory_key: String,
    period: Duration,
    is_ha_enabled: bool,
    started_at: BootInstant,
}

impl MetricsWriter {
    /// Writes the file at each role change, every `period`, and once more after `shutdown`.
    pub async fn write_periodically(self, election: Handle, shutdown: CancellationToken) {
        // With HA off the Java daemons report 0, although they are syncing.
        let is_active = |status: &Status| self.is_ha_enabled && status.state == State::Active;
        let write_loop = async {
            let mut status_receiver = election.watch_status();
            let mut has_warned = false;
            while !shutdown.is_cancelled() {
                let was_active = is_active(&status_receiver.borrow());
                let write_result = self.write_file(was_active).await;
                if let Err(error) = &write_result
                    && !has_warned
                {
                    let (path, directory_key) = (self.path.display(), &self.directory_key);
                    tracing::warn!(
                        "Cannot write {path}: {error} ({directory_key} sets another directory)"
                    );
                }
                has_warned = write_result.is_err();
                tokio::select! {
                    () = tokio::time::sleep(self.period) => {}
                    _ = status_receiver.wait_for(|status| is_active(status) != was_active) => {}
                    () = shutdown.cancelled() => {}
                }
            }
            self.write_inactive_role().await;
        };
        let shutdown_timeout = async {
            shutdown.cancelled().await;
            tokio::time::sleep(FINAL_WRITE_TIMEOUT).await;
        };
        tokio::select! {
            () = write_loop => {}
            () = shutdown_timeout => {}
        }
    }

    /// Writes `isRoleActive: 0`, so that a terminated instance is not reported as the leader.
    pub async fn write_inactive_role(&self) {
        _ = tokio::time::timeout(FINAL_WRITE_TIMEOUT, self.write_file(false)).await;
    }

    async fn write_file(&self, is_active: bool) -> io::Result<()> {
        let path = self.path.clone();
        let uptime = BootInstant::now() - self.started_at;
        tokio::task::spawn_blocking(move || {
            replace_file(&path, &build_document(is_active, uptime)?)
        })
        .await?
    }
}

/// Replaces `path` atomically, so that a reader never gets a partial file.
fn replace_file(path: &Path, document: &Value) -> io::Result<()> {
    let mut temporary_file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
    temporary_file.write_all(document.to_string().as_bytes())?;
    temporary_file.persist(path)?;
    Ok(())
}

/// Builds the metrics document with the Java daemons' keys and types. `RssAnon` is reported as
/// heap, and `RssFile` as non-heap.
fn build_document(is_active: bool, uptime: Duration) -> io::Result<Value> {
    let system_info = nix::sys::utsname::uname()?;
    let [os, arch, release, host] = [
        system_info.sysname(),
        system_info.machine(),
        system_info.release(),
        system_info.nodename(),
    ]
    .map(|uname_field| uname_field.display());
    let process_status =
        Process::myself().and_then(|process| process.status()).map_err(io::Error::other)?;
    let [heap_bytes, non_heap_bytes] = [process_status.rssanon, process_status.rssfile]
        .map(|kib| (kib.unwrap_or(0) * 1024).to_string());
    Ok(json!({"data": {"jvm": {
        "JVM Machine Actual Name": "ranger-ha",
        "version": env!("CARGO_PKG_VERSION"),
        "JVM Machine Representation Name": format!("{}@{host}", std::process::id()),
        "Up time of JVM": uptime.as_millis() as u64,
        "JVM Vendor Name": "ranger-ha",
        "os.spec": format!("{os}, {arch}, {release}"),
        "os.vcpus": std::thread::available_parallelism()?.to_string(),
        "memory": {
            "heapInit": "0",
            "heapMax": "-1",
            "heapCommitted": heap_bytes,
            "heapUsed": heap_bytes,
            "nonHeapInit": "0",
            "nonHeapMax": "-1",
            "nonHeapCommitted": non_heap_bytes,
            "nonHeapUsed": non_heap_bytes,
            "memory_pool_usages": {},
        },
        "isRoleActive": u8::from(is_active),
    }}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve_path(pairs: &[(&str, &str)]) -> Result<Option<PathBuf>, SettingsError> {
        let pairs = pairs.iter().map(|(key, value)| (format!("demo.{key}"), *value));
        let settings = Settings::from_pairs(pairs.chain([("ranger.service.name".into(), "demo")]));
        let writer = MetricsFile { prefix: "demo", name: "demo.json" }.create_writer(&settings)?;
        Ok(writer.map(|writer| writer.path))
    }

    #[test]
    fn path_has_the_same_defaults_as_in_java() {
        let enabled_setting = ("metrics.enabled", "true");
        let log_directory_setting = ("logdir", "/logs");
        assert_eq!(resolve_path(&[log_directory_setting]).unwrap(), None);
        assert_eq!(resolve_path(&[enabled_setting]).unwrap(), Some("/tmp/demo.json".into()));
        assert_eq!(
            resolve_path(&[enabled_setting, log_directory_setting]).unwrap(),
            Some("/logs/demo.json".into())
        );
        let explicit_path_settings = [
            enabled_setting,
            log_directory_setting,
            ("metrics.filepath", "/m/"),
            ("metrics.filename", "role.json"),
        ];
        assert_eq!(resolve_path(&explicit_path_settings).unwrap(), Some("/m/role.json".into()));
    }

    #[test]
    fn zero_period_is_rejected() {
        let result =
            resolve_path(&[("metrics.enabled", "true"), ("metrics.frequencytimeinmillis", "0")]);
        assert!(result.unwrap_err().to_string().contains("demo.metrics.frequencytimeinmillis"));
    }
}
