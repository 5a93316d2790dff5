//! Launches the Java classes that `make java` builds into `target/java`: Curator peers and
//! ZooKeeper 3.9.

use std::path::Path;
use std::process::Command;

use crate::deployment::Deployment;
use crate::instance::Instance;

const JAVA_BUILD_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/java");

/// Returns the class path of the Curator peer, which also contains a ZooKeeper 3.9 server.
#[track_caller]
pub fn get_java_classpath() -> String {
    assert!(
        Path::new(JAVA_BUILD_DIRECTORY).join("CuratorPeer.class").is_file(),
        "CuratorPeer.class is missing: run `make java`"
    );
    format!("{JAVA_BUILD_DIRECTORY}:{JAVA_BUILD_DIRECTORY}/lib/*")
}

impl Deployment {
    /// Starts a Curator `LeaderLatch` that behaves like Ranger's Java daemons, as instance `id`. It
    /// has no worker process. Its `/status` has `id`, `state`, `token` and `ready`, and on each
    /// role change it prints the state and the time in Unix milliseconds.
    #[track_caller]
    pub fn start_curator(&self, id: &str) -> Instance {
        self.spawn_instance(&mut self.build_curator_command(id, &[]), id)
    }

    /// Builds the command of a Curator peer. `extra_properties` are additional system properties,
    /// which `CuratorPeer.java` documents.
    #[track_caller]
    pub fn build_curator_command(&self, id: &str, extra_properties: &[(&str, &str)]) -> Command {
        let settings = self.list_settings(id);
        let url = self.build_url(id);
        let get_ha_setting = |key| settings.get(&self.build_ha_key(key)).map(String::as_str);
        let required_properties = [
            ("connect", get_ha_setting("zookeeper.connect").expect("HA is enabled")),
            ("session", get_ha_setting("zookeeper.session.timeout.ms").unwrap_or("20000")),
            ("root", self.zookeeper_root()),
            ("id", id),
            ("url", &url),
            ("org.slf4j.simpleLogger.defaultLogLevel", "error"),
        ];
        let mut java = Command::new("java");
        java.args(["-Xmx64m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
        java.args(
            required_properties
                .iter()
                .chain(extra_properties)
                .map(|(key, value)| format!("-D{key}={value}")),
        );
        java.args(["-cp", &get_java_classpath(), "CuratorPeer"]);
        java
    }
}
