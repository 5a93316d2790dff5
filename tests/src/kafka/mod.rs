//! A real Kafka broker on loopback.

mod secured;
mod topic;

use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{env, fs};

use nix::sys::signal::Signal;
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use tempfile::TempDir;

pub use self::secured::SecuredKafka;
pub use self::topic::Topic;
use crate::cleanup::create_temp_dir;
use crate::ports::allocate_port;
use crate::process::{self, Process};

const JAR_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/java/kafka");

/// Tuned for a fast start and low CPU usage rather than for throughput.
const JVM_FLAGS: [&str; 6] = [
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
];

const BASE_SETTINGS: &str = "\
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
group.initial.rebalance.delay.ms=0
log.cleaner.enable=false
log.retention.ms=-1
broker.session.timeout.ms=60000
num.network.threads=1
num.io.threads=2
";

/// A single node that is both broker and controller. It runs the jars that `make java` downloads,
/// or the class path in `KAFKA_CLASSPATH`.
pub struct Kafka {
    port: u16,
    jvm_flags: Vec<String>,
    process: Mutex<Option<Process>>,
    dir: TempDir,
}

/// The configuration of a broker in addition to its `PLAINTEXT` listener.
#[derive(Default)]
struct BrokerOptions {
    /// The name and port of each listener. The name is also its security protocol.
    listeners: Vec<(&'static str, u16)>,
    /// Additional lines for `server.properties`.
    settings: String,
    jvm_flags: Vec<String>,
    /// Additional arguments for `StorageTool format`.
    format_arguments: Vec<String>,
}

impl Kafka {
    /// Returns the broker that all tests in this executable share. Each test uses its own topic
    /// from [`create_topic`](Self::create_topic).
    pub fn get_shared() -> &'static Self {
        static SHARED: LazyLock<Kafka> = LazyLock::new(Kafka::start_broker);
        &SHARED
    }

    /// Starts a broker, and waits until it serves consumer groups.
    pub fn start_broker() -> Self {
        Self::start_with_options(BrokerOptions::default())
    }

    fn start_with_options(options: BrokerOptions) -> Self {
        let dir = create_temp_dir();
        let (port, controller_port) = (allocate_port(), allocate_port());
        let listeners = [("PLAINTEXT", port)].into_iter().chain(options.listeners);
        let listeners = Vec::from_iter(
            listeners.map(|(protocol, port)| format!("{protocol}://localhost:{port}")),
        );
        let settings = format!(
            "{BASE_SETTINGS}{extra_settings}log.dirs={data_dir}\n\
             controller.quorum.voters=1@localhost:{controller_port}\n\
             listeners={listeners},CONTROLLER://localhost:{controller_port}\n\
             advertised.listeners={listeners}\n\
             listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,\
             SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL\n",
            extra_settings = options.settings,
            data_dir = dir.path().join("data").display(),
            listeners = listeners.join(","),
        );
        fs::write(dir.path().join("server.properties"), settings).expect("write Kafka's settings");
        let kafka = Self { port, jvm_flags: options.jvm_flags, process: Mutex::default(), dir };
        let mut format_command = kafka.build_java_command("kafka.tools.StorageTool");
        format_command.args(["format", "-t", "cmFuZ2VyLWhhLWthZmthIQ", "-c", "server.properties"]);
        process::run_to_completion(format_command.args(options.format_arguments))
            .expect_exit_code(0);

        let process = Process::spawn_with_label(
            "Kafka".to_owned(),
            kafka.build_java_command("kafka.Kafka").arg("server.properties"),
        );
        let consumer: BaseConsumer = kafka
            .build_client_config()
            .set("group.id", "probe")
            .create()
            .expect("create a consumer");
        let mut partitions = rdkafka::TopicPartitionList::new();
        partitions.add_partition("probe", 0);
        let fetch_offsets =
            || consumer.committed_offsets(partitions.clone(), Duration::from_secs(1)).ok();
        process.wait_for_value("serves consumer groups", fetch_offsets);
        *kafka.process.lock().unwrap() = Some(process);
        kafka
    }

    fn build_java_command(&self, main_class: &str) -> Command {
        let class_path_override = env::var("KAFKA_CLASSPATH").ok().filter(|jars| !jars.is_empty());
        assert!(
            class_path_override.is_some() || Path::new(JAR_DIRECTORY).is_dir(),
            "{JAR_DIRECTORY} is missing: run `make java`"
        );
        let mut java = Command::new("java");
        java.current_dir(self.dir.path()).args(JVM_FLAGS).args(&self.jvm_flags);
        java.args([
            "-cp",
            &class_path_override.unwrap_or(format!("{JAR_DIRECTORY}/*")),
            main_class,
        ]);
        java
    }

    /// The `host:port` of the `PLAINTEXT` listener.
    pub fn address(&self) -> String {
        format!("localhost:{}", self.port)
    }

    fn build_client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.address()).set("broker.address.family", "v4");
        config.set("reconnect.backoff.max.ms", "200").set("socket.nagle.disable", "true");
        config
    }

    /// Sends `signal` to the broker, such as SIGSTOP and later SIGCONT.
    pub fn send_signal(&self, signal: Signal) {
        self.process.lock().unwrap().as_ref().expect("the broker is running").send_signal(signal);
    }
}
