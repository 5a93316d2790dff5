//! Launches Apache Ranger's Java UserSync and TagSync.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::deployment::Deployment;
use crate::instance::Instance;

const LOGBACK_CONFIG: &str = r#"<configuration>
  <appender name="stderr" class="ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder><pattern>%d{"yyyy-MM-dd'T'HH:mm:ss.SSSX", UTC} %level %logger{0} %msg%n</pattern></encoder>
  </appender>
  <root level="info"><appender-ref ref="stderr"/></root>
</configuration>
"#;

/// One of Ranger's Java daemons.
///
/// | Variable | Meaning |
/// |---|---|
/// | `RANGER_USERSYNC_HOME`, `RANGER_TAGSYNC_HOME` | an unpacked release: the directory with `dist`, `lib` and `conf.dist` |
/// | `RANGER_JAVA_HOME` | the JDK that runs it; the default is the `java` in `PATH` |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JavaDaemon {
    /// Ranger UserSync.
    UserSync,
    /// Ranger TagSync.
    TagSync,
}

impl JavaDaemon {
    /// The environment variable that names the daemon's installation directory.
    pub fn home_variable(self) -> &'static str {
        match self {
            Self::UserSync => "RANGER_USERSYNC_HOME",
            Self::TagSync => "RANGER_TAGSYNC_HOME",
        }
    }

    /// Returns the installation directory, or `None` if its environment variable is unset.
    pub fn find_home_directory(self) -> Option<PathBuf> {
        read_directory_variable(self.home_variable())
    }

    fn site_file_name(self) -> &'static str {
        match self {
            Self::UserSync => "ranger-ugsync-site.xml",
            Self::TagSync => "ranger-tagsync-site.xml",
        }
    }

    fn main_class(self) -> &'static str {
        match self {
            Self::UserSync => "org.apache.ranger.authentication.UnixAuthenticationService",
            Self::TagSync => "org.apache.ranger.tagsync.process.TagSynchronizer",
        }
    }
}

impl Deployment {
    /// Starts `daemon` as instance `id`. It is a single process with no status port, so observe it
    /// through its log, ZooKeeper or Admin's journal.
    #[track_caller]
    pub fn start_java(&self, daemon: JavaDaemon, id: &str) -> Instance {
        self.spawn_instance(&mut self.build_java_command(daemon, id), id)
    }

    /// Builds the command that Ranger's start script would run for `daemon`, but in the foreground.
    ///
    /// The daemon gets this deployment's settings, but not the files added with
    /// [`Deployment::with_config_file`]. Settings that start with `atlas.` are also written to
    /// `atlas-application.properties`.
    #[track_caller]
    pub fn build_java_command(&self, daemon: JavaDaemon, id: &str) -> Command {
        let home_directory = daemon
            .find_home_directory()
            .unwrap_or_else(|| panic!("{} is not set", daemon.home_variable()));
        let config_dir = self.write_java_config(daemon, id);
        let java_executable = read_directory_variable("RANGER_JAVA_HOME")
            .map_or("java".into(), |jdk| jdk.join("bin/java"));
        let class_path = [
            config_dir.clone(),
            home_directory.join("dist/*"),
            home_directory.join("lib/*"),
            home_directory.join("conf.dist"),
        ];
        let mut command = Command::new(java_executable);
        command.current_dir(self.dir()).args(["-Xmx1g", "-Dfile.encoding=UTF-8"]);
        command.arg(format!(
            "-Dlogback.configurationFile={}",
            config_dir.join("logback.xml").display()
        ));
        command
            .args(["atlas.conf", "logdir"].map(|key| format!("-D{key}={}", config_dir.display())));
        command.arg("-cp").arg(env::join_paths(class_path).expect("paths without a colon"));
        command.arg(daemon.main_class());
        if daemon == JavaDaemon::UserSync
            && self.list_settings(id).contains_key(&self.build_ha_key("ids"))
        {
            // Without this flag, UserSync's main thread exits after 5 s and leaves the election.
            command.arg("-enableUnixAuth");
        }
        command
    }

    /// Writes the daemon's configuration files, and returns their directory.
    fn write_java_config(&self, daemon: JavaDaemon, id: &str) -> PathBuf {
        let config_dir = self.dir().join(format!("java-{id}"));
        fs::create_dir_all(&config_dir).expect("create a configuration directory");
        let write_file = |file_name: &str, contents: &str| {
            fs::write(config_dir.join(file_name), contents).expect("write a configuration file");
            config_dir.join(file_name).display().to_string()
        };
        let settings = self.list_settings(id);
        let empty_store_path = write_file("empty.jceks", "");
        let default_settings = [
            // The Java daemon derives its instance id from this port.
            (
                format!("{}.service.http.port", settings["ranger.service.name"]),
                self.get_port(id).to_string(),
            ),
            // UserSync ignores a plaintext password unless a key store is also configured.
            ("ranger.usersync.policymgr.keystore".into(), empty_store_path.clone()),
            // The Unix authentication service requires a store and a port. The store has no key, so
            // no client can connect.
            ("ranger.usersync.credstore.filename".into(), empty_store_path),
            ("ranger.usersync.port".into(), "0".into()),
        ];
        let deployment = self.clone().with_settings(
            default_settings.iter().filter(|(key, _)| !settings.contains_key(key)).cloned(),
        );
        fs::rename(deployment.write_site_file(id), config_dir.join(daemon.site_file_name()))
            .expect("move a site file");

        let atlas_properties: String = settings
            .iter()
            .filter(|(key, _)| key.starts_with("atlas."))
            .map(|(key, value)| format!("{key}={}\n", value.replace('\\', r"\\")))
            .collect();
        write_file("atlas-application.properties", &atlas_properties);
        write_file("core-site.xml", "<configuration/>\n");
        write_file("logback.xml", LOGBACK_CONFIG);
        config_dir
    }
}

fn read_directory_variable(variable: &str) -> Option<PathBuf> {
    let path = env::var_os(variable).filter(|path| !path.is_empty())?;
    Some(
        Path::new(&path)
            .canonicalize()
            .unwrap_or_else(|error| panic!("cannot resolve {variable}={path:?}: {error}")),
    )
}
