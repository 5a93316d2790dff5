//! A broker with a listener for each of Kafka's security protocols.

use std::ops::Deref;

use super::{BrokerOptions, Kafka};
use crate::ports::allocate_port;
use crate::security::{CertificateAuthority, IssuedCertificate, Kdc};

const LOGIN_MODULE_PACKAGE: &str = "org.apache.kafka.common.security";

/// A broker whose `SSL` and `SASL_SSL` listeners require a client certificate. The SASL listeners
/// accept Kerberos, and PLAIN or SCRAM for [`USER`](Self::USER), the only principal that may read.
/// It dereferences to a [`Kafka`] for the `PLAINTEXT` listener, through which tests produce
/// records.
pub struct SecuredKafka {
    kafka: Kafka,
    ports: [(&'static str, u16); 3],
    /// The settings of a client with a certificate and a keytab.
    client_settings: Vec<(&'static str, String)>,
    _certificates: [IssuedCertificate; 2],
}

impl SecuredKafka {
    /// The client's name in its certificate, its Kerberos principal and its password logins.
    pub const USER: &str = "tagreader";
    /// The password of [`USER`](Self::USER) for PLAIN and SCRAM.
    pub const PASSWORD: &str = "kafka-marker-7Qx";

    /// Starts a broker with the principal `kafka/localhost` and a certificate from `authority`.
    pub fn start_broker(kdc: &Kdc, authority: &CertificateAuthority) -> Self {
        let (user, password) = (Self::USER, Self::PASSWORD);
        let certificates = ["kafka", user].map(|name| authority.issue_certificate(name));
        let [server_store_path, client_store_path] = certificates
            .each_ref()
            .map(|certificate| certificate.ensure_pkcs12_store().display().to_string());
        let trust_store_path = authority.pem_path().display().to_string();
        let store_password = CertificateAuthority::PASSWORD;
        let mut settings = format!(
            "ssl.keystore.type=PKCS12\nssl.keystore.location={server_store_path}\nssl.keystore.password={store_password}\n\
             ssl.truststore.type=PEM\nssl.truststore.location={trust_store_path}\nssl.client.auth=required\n\
             listener.name.sasl_ssl.ssl.client.auth=required\n\
             sasl.enabled.mechanisms=GSSAPI,PLAIN,SCRAM-SHA-256,SCRAM-SHA-512\n\
             sasl.kerberos.service.name=kafka\n\
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n\
             super.users=User:ANONYMOUS;User:{user};User:CN={user}\n"
        );
        let scram_module = format!("{LOGIN_MODULE_PACKAGE}.scram.ScramLoginModule required;");
        let jaas_modules = [
            ("gssapi", kdc.build_jaas_module("kafka/localhost").replace('\n', " ")),
            (
                "plain",
                format!(
                    r#"{LOGIN_MODULE_PACKAGE}.plain.PlainLoginModule required user_{user}="{password}" user_stranger="{password}";"#
                ),
            ),
            ("scram-sha-256", scram_module.clone()),
            ("scram-sha-512", scram_module),
        ];
        for listener in ["sasl_plaintext", "sasl_ssl"] {
            for (mechanism, jaas_module) in &jaas_modules {
                settings += &format!(
                    "listener.name.{listener}.{mechanism}.sasl.jaas.config={jaas_module}\n"
                );
            }
        }
        let build_scram_argument =
            |bits| format!("--add-scram=SCRAM-SHA-{bits}=[name={user},password={password}]");
        let ports =
            ["SSL", "SASL_PLAINTEXT", "SASL_SSL"].map(|protocol| (protocol, allocate_port()));
        let kafka = Kafka::start_with_options(BrokerOptions {
            listeners: ports.into(),
            settings,
            jvm_flags: vec![format!("-Djava.security.krb5.conf={}", kdc.config_path().display())],
            format_arguments: [256, 512].map(build_scram_argument).into(),
        });
        let client_settings = vec![
            ("atlas.kafka.ssl.truststore.location", trust_store_path),
            ("atlas.kafka.ssl.keystore.location", client_store_path),
            ("atlas.kafka.ssl.keystore.password", store_password.to_owned()),
            (
                "atlas.jaas.KafkaClient.loginModuleName",
                "com.sun.security.auth.module.Krb5LoginModule".into(),
            ),
            ("atlas.jaas.KafkaClient.option.useKeyTab", true.to_string()),
            ("atlas.jaas.KafkaClient.option.keyTab", kdc.ensure_keytab(user).display().to_string()),
            ("atlas.jaas.KafkaClient.option.principal", format!("{user}@{}", Kdc::REALM)),
            ("atlas.jaas.KafkaClient.option.serviceName", "kafka".into()),
        ];
        Self { kafka, ports, client_settings, _certificates: certificates }
    }

    /// Returns the settings that make TagSync use `protocol`, such as `SASL_SSL`, with a client
    /// certificate and Kerberos. Apply them after the settings of the [`Topic`](super::Topic), and
    /// also apply [`Kdc::settings`].
    pub fn build_settings(&self, protocol: &str) -> Vec<(&'static str, String)> {
        let (_, port) = self
            .ports
            .iter()
            .find(|(listener_protocol, _)| *listener_protocol == protocol)
            .expect("the broker has a listener for the protocol");
        let mut settings = self.client_settings.clone();
        settings.push(("atlas.kafka.bootstrap.servers", format!("localhost:{port}")));
        settings.push(("atlas.kafka.security.protocol", protocol.to_owned()));
        settings
    }
}

impl Deref for SecuredKafka {
    type Target = Kafka;

    fn deref(&self) -> &Kafka {
        &self.kafka
    }
}
