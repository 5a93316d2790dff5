//! The settings of a service, and the commands that run with those settings.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::net::Ipv4Addr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tempfile::TempDir;

use crate::cleanup::create_temp_dir;
use crate::instance::Instance;
use crate::ports::allocate_port;
use crate::process::{self, Output, Process};
use crate::zookeeper::ZooKeeper;

/// The settings that the instances of one service share. The instance ids are `id1`, `id2` and so
/// on.
///
/// A clone has the same ports, ZooKeeper root and directories, so it can override settings for one
/// instance: `deployment.clone().with_ha_setting("zookeeper.connect", proxy.address())`.
#[derive(Clone)]
pub struct Deployment {
    name: String,
    settings: BTreeMap<String, String>,
    config_files: Vec<PathBuf>,
    ports: BTreeMap<String, u16>,
    addresses: BTreeMap<String, Ipv4Addr>,
    dir: Arc<TempDir>,
    program_directory: Option<PathBuf>,
}

impl Deployment {
    /// Creates the service `name` with HA disabled and the single instance `id1`.
    pub fn without_ha(name: &str) -> Self {
        let deployment = Self::with_ids(name, 1);
        let port = deployment.get_port("id1");
        deployment.with_setting(&format!("{name}.service.http.port"), port)
    }

    /// Creates the service `name` with an election among `instance_count` instances, under an
    /// unused ZooKeeper root.
    pub fn with_election(name: &str, zookeeper: &ZooKeeper, instance_count: usize) -> Self {
        let mut deployment = Self::with_ids(name, instance_count);
        let ids: Vec<String> = deployment.ports.keys().cloned().collect();
        for id in &ids {
            let address = format!("127.0.0.1:{}", deployment.get_port(id));
            deployment = deployment.with_ha_setting(&format!("address.{id}"), address);
        }
        deployment
            .with_ha_setting("enabled", true)
            .with_ha_setting("ids", ids.join(","))
            .with_ha_setting("zookeeper.connect", zookeeper.connect_string())
            .with_ha_setting("zookeeper.zkroot", zookeeper.allocate_root())
    }

    fn with_ids(name: &str, instance_count: usize) -> Self {
        Self {
            name: name.to_owned(),
            settings: BTreeMap::from([("ranger.service.name".to_owned(), name.to_owned())]),
            config_files: Vec::new(),
            ports: (1..=instance_count)
                .map(|instance_number| (format!("id{instance_number}"), allocate_port()))
                .collect(),
            addresses: BTreeMap::new(),
            dir: Arc::new(create_temp_dir()),
            program_directory: None,
        }
    }

    /// Sets `key` to `value`.
    pub fn with_setting(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.insert(key.to_owned(), value.to_string());
        self
    }

    /// Sets each key in `settings` to its value.
    pub fn with_settings(
        self,
        settings: impl IntoIterator<Item = (impl AsRef<str>, impl ToString)>,
    ) -> Self {
        settings
            .into_iter()
            .fold(self, |deployment, (key, value)| deployment.with_setting(key.as_ref(), value))
    }

    /// Sets `<name>.server.ha.<key>`.
    pub fn with_ha_setting(self, key: &str, value: impl ToString) -> Self {
        let key = self.build_ha_key(key);
        self.with_setting(&key, value)
    }

    /// Sets the ZooKeeper session timeout.
    pub fn with_session_timeout(self, timeout: Duration) -> Self {
        self.with_ha_setting("zookeeper.session.timeout.ms", timeout.as_millis())
    }

    /// Sets the IP address of instance `id`, which defaults to loopback.
    pub fn with_address(mut self, id: &str, ip: Ipv4Addr) -> Self {
        self.addresses.insert(id.to_owned(), ip);
        let address = format!("{ip}:{}", self.get_port(id));
        self.with_ha_setting(&format!("address.{id}"), address)
    }

    /// Adds a settings file. Settings made with the other methods override it.
    pub fn with_config_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.config_files.push(file.into());
        self
    }

    /// Runs the programs in `directory`, such as those of an earlier release, instead of the
    /// workspace's.
    pub fn with_program_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.program_directory = Some(directory.into());
        self
    }

    /// The election's root znode.
    pub fn zookeeper_root(&self) -> &str {
        self.settings.get(&self.build_ha_key("zookeeper.zkroot")).expect("HA is enabled")
    }

    /// A temporary directory for the test's files, and the working directory of each command.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Returns the status port of instance `id`.
    #[track_caller]
    pub fn get_port(&self, id: &str) -> u16 {
        *self.ports.get(id).unwrap_or_else(|| panic!("{} has no instance {id}", self.name))
    }

    /// Returns the runtime directory of instance `id`, and creates it with mode 0700 if it is
    /// missing. The path is the same across restarts.
    pub fn ensure_runtime_dir(&self, id: &str) -> PathBuf {
        let dir = self.dir().join(format!("run-{id}"));
        DirBuilder::new().recursive(true).mode(0o700).create(&dir).expect("create a runtime dir");
        dir
    }

    /// Returns all settings of instance `id`, for example to run an election inside the test
    /// process.
    pub fn list_settings(&self, id: &str) -> BTreeMap<String, String> {
        let mut settings = self.settings.clone();
        let create_runtime_dir = || self.ensure_runtime_dir(id).display().to_string();
        settings.entry(self.build_ha_key("runtime.dir")).or_insert_with(create_runtime_dir);
        settings
    }

    /// Writes a new site file for instance `id`, and returns its path.
    pub fn write_site_file(&self, id: &str) -> PathBuf {
        static NEXT_FILE_NUMBER: AtomicU32 = AtomicU32::new(0);
        let mut xml = String::from("<configuration>\n");
        for (key, value) in self.list_settings(id) {
            let (key, value) = (escape_xml(&key), escape_xml(&value));
            xml += &format!("  <property><name>{key}</name><value>{value}</value></property>\n");
        }
        let file_number = NEXT_FILE_NUMBER.fetch_add(1, Ordering::Relaxed);
        let path = self.dir().join(format!("{id}-site-{file_number}.xml"));
        fs::write(&path, xml + "</configuration>\n").expect("write a site file");
        path
    }

    /// Builds `PROGRAM ARGUMENTS... --config SITE_FILE --id ID` for a workspace binary or example.
    #[track_caller]
    pub fn build_command(&self, program: &str, arguments: &[&str], id: &str) -> Command {
        let mut command = Command::new(match &self.program_directory {
            Some(directory) => directory.join(program),
            None => process::locate_program(program),
        });
        command.args(arguments).current_dir(self.dir());
        for config_file in self.config_files.iter().chain([&self.write_site_file(id)]) {
            command.arg("--config").arg(config_file);
        }
        command.args(["--id", id]);
        command
    }

    /// Runs the command from [`Deployment::build_command`] until it exits.
    #[track_caller]
    pub fn run_program(&self, program: &str, arguments: &[&str], id: &str) -> Output {
        process::run_to_completion(&mut self.build_command(program, arguments, id))
    }

    /// Starts `PROGRAM run` as instance `id`, without waiting for it.
    #[track_caller]
    pub fn start_daemon(&self, program: &str, id: &str) -> Instance {
        self.spawn_instance(&mut self.build_command(program, &["run"], id), id)
    }

    /// Starts `PROGRAM run` once for each id.
    #[track_caller]
    pub fn start_all(&self, program: &str) -> Vec<Instance> {
        self.ports.keys().map(|id| self.start_daemon(program, id)).collect()
    }

    /// Starts `command` as instance `id`. The command is expected to serve that instance's status
    /// port.
    #[track_caller]
    pub fn spawn_instance(&self, command: &mut Command, id: &str) -> Instance {
        let guard = Process::spawn_with_label(format!("{} {id}", self.name), command);
        Instance { id: id.to_owned(), url: self.build_url(id), guard }
    }

    pub(crate) fn build_url(&self, id: &str) -> String {
        let ip = self.addresses.get(id).unwrap_or(&Ipv4Addr::LOCALHOST);
        format!("http://{ip}:{}", self.get_port(id))
    }

    pub(crate) fn build_ha_key(&self, key: &str) -> String {
        format!("{}.server.ha.{key}", self.name)
    }
}

/// Escapes `text` for use as the content of an XML element.
pub fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
