//! Reading Atlas's Kafka settings, and translating them into librdkafka properties.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use ha_core::jaas::{Credentials, LoginModule};
use ha_core::tls::{KeyStore, Tls, TrustStore};
use ha_core::{Settings, SettingsError};
use secrecy::{ExposeSecret, SecretString};

use crate::config;

/// The key of the brokers' addresses.
pub const SERVERS_KEY: &str = "atlas.kafka.bootstrap.servers";
/// The key that enables TLS and SASL.
pub const PROTOCOL_KEY: &str = "atlas.kafka.security.protocol";
/// The key of the SASL mechanism.
pub const MECHANISM_KEY: &str = "atlas.kafka.sasl.mechanism";
const GROUP_KEY: &str = "atlas.kafka.entities.group.id";
const TIMEOUT_KEY: &str = "ranger.tagsync.source.atlas.timeout.ms";
const TRUST_STORE_KEY: &str = "atlas.kafka.ssl.truststore.location";
const KEY_STORE_KEY: &str = "atlas.kafka.ssl.keystore.location";
const JAAS_PREFIX: &str = "atlas.jaas.KafkaClient.";

const FIXED_PROPERTIES: [(&str, &str); 11] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "earliest"),
    ("allow.auto.create.topics", "false"),
    // The end of a partition is reported only after this delay, and the merge of partitions waits
    // for that report.
    ("fetch.wait.max.ms", "100"),
    // `queued.max.messages.kbytes` applies to each partition separately.
    ("queued.max.messages.kbytes", "2048"),
    ("reconnect.backoff.max.ms", "2000"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
    ("ssl.endpoint.identification.algorithm", "https"),
];

/// The parameters of a connection to Kafka. `Display` shows the brokers, the protocol and the user.
pub struct ConnectionConfig {
    /// The bootstrap servers, as `host:port`.
    pub servers: Vec<String>,
    /// The name of the topic.
    pub topic: String,
    /// The consumer group whose offsets are read and committed.
    pub group: String,
    /// The timeout of a request to the brokers.
    pub timeout: Duration,
    /// The TLS configuration, if the protocol is `SSL` or `SASL_SSL`.
    pub tls: Option<Tls>,
    /// The SASL parameters, if the protocol is `SASL_PLAINTEXT` or `SASL_SSL`.
    pub sasl: Option<Sasl>,
    /// The configured properties that have the same meaning in the Java client and in librdkafka.
    passthrough_properties: Vec<(&'static str, String)>,
}

/// The parameters of SASL authentication.
pub struct Sasl {
    mechanism: String,
    kerberos_service_name: String,
    /// The password or the Kerberos login.
    pub credentials: Credentials,
}

impl ConnectionConfig {
    /// Reads and validates the connection's settings.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        settings
            .require(SERVERS_KEY, "the brokers, as host:port, in atlas-application.properties")?;
        let strip_scheme = |server: &str| server.rsplit("://").next().unwrap_or(server).to_owned();
        let servers = settings.list(SERVERS_KEY).into_iter().map(strip_scheme).collect();
        let topics = settings.list("atlas.notification.entities.consumer.topic.names");
        let topic =
            topics.first().copied().or(settings.get("atlas.notification.entities.topic.name"));
        let protocol = settings.get(PROTOCOL_KEY).map(str::to_ascii_uppercase);
        let (uses_tls, uses_sasl) = match protocol.as_deref() {
            None | Some("PLAINTEXT") => (false, false),
            Some("SSL") => (true, false),
            Some("SASL_PLAINTEXT" | "PLAINTEXTSASL") => (false, true),
            Some("SASL_SSL") => (true, true),
            Some(_) => {
                let message = "expected PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";
                return Err(settings.invalid(PROTOCOL_KEY, message));
            }
        };
        let passthrough_properties =
            ["client.id", "client.rack"].into_iter().filter_map(|property_name| {
                Some((
                    property_name,
                    settings.get(&format!("atlas.kafka.{property_name}"))?.to_owned(),
                ))
            });
        let group_description =
            "the consumer group, which Ranger's installer calls ranger_entities_consumer";
        Ok(Self {
            servers,
            topic: topic.unwrap_or("ATLAS_ENTITIES").to_owned(),
            group: settings.require(GROUP_KEY, group_description)?.to_owned(),
            timeout: config::read_duration(settings, TIMEOUT_KEY, 10_000)?,
            tls: uses_tls.then(|| read_tls(settings)).transpose()?,
            sasl: uses_sasl.then(|| Sasl::from_settings(settings)).transpose()?,
            passthrough_properties: passthrough_properties.collect(),
        })
    }

    /// Returns the properties for librdkafka. Some of the values are secrets.
    pub fn build_client_properties(&self) -> Vec<(&'static str, SecretString)> {
        let mut properties = Vec::new();
        let mut set_property =
            |name, value: &str| properties.push((name, SecretString::from(value)));
        for (name, value) in FIXED_PROPERTIES {
            set_property(name, value);
        }
        set_property("bootstrap.servers", &self.servers.join(","));
        set_property("group.id", &self.group);
        set_property("client.id", "ranger-ha-tagsync");
        set_property("security.protocol", self.protocol());
        for (name, value) in &self.passthrough_properties {
            set_property(name, value);
        }
        if let Some(tls) = &self.tls {
            set_property("ssl.ca.pem", &tls.trusted_pem());
            if let Some(key_store) = tls.key_store() {
                set_property("ssl.certificate.pem", &key_store.chain_pem());
                set_property("ssl.key.pem", key_store.key_pem().expose_secret());
            }
        }
        if let Some(Sasl { mechanism, kerberos_service_name, credentials }) = &self.sasl {
            set_property("sasl.mechanism", mechanism);
            match credentials {
                Credentials::Password { user, password } => {
                    set_property("sasl.username", user);
                    set_property("sasl.password", password.expose_secret());
                }
                Credentials::Kerberos(_) => {
                    set_property("sasl.kerberos.service.name", kerberos_service_name);
                    // The login renews its own tickets, and 0 keeps librdkafka from running kinit.
                    set_property("sasl.kerberos.min.time.before.relogin", "0");
                }
            }
        }
        properties
    }

    fn protocol(&self) -> &'static str {
        match (&self.sasl, &self.tls) {
            (None, None) => "PLAINTEXT",
            (None, Some(_)) => "SSL",
            (Some(_), None) => "SASL_PLAINTEXT",
            (Some(_), Some(_)) => "SASL_SSL",
        }
    }
}

impl fmt::Display for ConnectionConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} over {}", self.servers.join(","), self.protocol())?;
        let Some(Sasl { mechanism, credentials, .. }) = &self.sasl else { return Ok(()) };
        match credentials {
            Credentials::Password { user, .. } => write!(f, " as {user} ({mechanism})"),
            Credentials::Kerberos(login) => write!(f, " as {login}"),
        }
    }
}

fn read_tls(settings: &Settings) -> Result<Tls, SettingsError> {
    let read_password =
        |secret_name: &str| settings.secret(&format!("atlas.kafka.ssl.{secret_name}.password"));
    let mut trust_store_password = read_password("truststore")?;
    if settings.flag("atlas.enableTLS")? == Some(true) {
        let stored_password = settings
            .stored_secret("cert.stores.credential.provider.path", "truststore.password")?;
        trust_store_password = stored_password.or(trust_store_password);
    }
    let trust_store =
        TrustStore::from_settings(settings, TRUST_STORE_KEY, trust_store_password.as_ref())?;
    let key_store_password = read_password("keystore")?;
    let key_password = read_password("key")?;
    let key_store = KeyStore::from_settings(
        settings,
        KEY_STORE_KEY,
        key_store_password.as_ref(),
        key_password.as_ref(),
    )?;
    Tls::new(settings, TRUST_STORE_KEY, trust_store, key_store)
}

impl Sasl {
    fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        let login_module = read_login_module(settings)?;
        let credentials =
            login_module.to_credentials(settings, &format!("{JAAS_PREFIX}option.password"))?;
        let mechanism = settings.get(MECHANISM_KEY).unwrap_or("GSSAPI").to_ascii_uppercase();
        match (mechanism.as_str(), &credentials) {
            ("PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512", Credentials::Password { .. }) => {}
            ("GSSAPI", Credentials::Kerberos(login)) => {
                login
                    .set_as_process_default()
                    .map_err(|error| settings.invalid(MECHANISM_KEY, error))?;
            }
            _ => {
                let message = "expected GSSAPI for Krb5LoginModule, or PLAIN, SCRAM-SHA-256 or \
                               SCRAM-SHA-512 for a login module with a password";
                return Err(settings.invalid(MECHANISM_KEY, message));
            }
        }
        let kerberos_service_name = (settings.get("atlas.kafka.sasl.kerberos.service.name"))
            .or(login_module.get_option("serviceName"))
            .unwrap_or("kafka")
            .to_owned();
        Ok(Self { mechanism, kerberos_service_name, credentials })
    }
}

/// Reads the login module from the first that is set: `atlas.kafka.sasl.jaas.config`, the keys
/// under `JAAS_PREFIX`, or the `KafkaClient` section of the JAAS file.
fn read_login_module(settings: &Settings) -> Result<LoginModule, SettingsError> {
    if let Some(login_module) = LoginModule::from_setting(settings, "atlas.kafka.sasl.jaas.config")?
    {
        return Ok(login_module);
    }
    let class_key = format!("{JAAS_PREFIX}loginModuleName");
    let Some(class) = settings.get(&class_key) else {
        let message = format!(
            "not set, but {PROTOCOL_KEY} requires SASL; set it to the login module's class"
        );
        return LoginModule::from_file(settings, "KafkaClient")?
            .ok_or_else(|| settings.invalid(&class_key, message));
    };
    let option_prefix = format!("{JAAS_PREFIX}option.");
    // An environment variable does not preserve the case of a key, so the mixed-case options are
    // also read by name.
    let mixed_case_keys = ["keyTab", "useKeyTab", "serviceName", "useTicketCache", "ticketCache"]
        .map(|name| format!("{option_prefix}{name}"));
    let mut options = BTreeMap::new();
    for option_key in settings.keys_under(&option_prefix).chain(mixed_case_keys) {
        if let Some(value) = settings.get(&option_key) {
            options.insert(
                option_key[option_prefix.len()..].to_owned(),
                value.trim_matches('"').to_owned(),
            );
        }
    }
    if let Some(password) = settings.secret(&format!("{option_prefix}password"))? {
        options.insert("password".to_owned(), password.expose_secret().to_owned());
    }
    Ok(LoginModule::new(&class_key, class, options))
}
