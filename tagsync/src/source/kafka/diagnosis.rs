//! Adding the likely cause and the next step to a Kafka error.

use anyhow::{Error, anyhow};
use ha_core::jaas::Credentials;
use ha_core::kerberos;

use super::connection::{ConnectionConfig, MECHANISM_KEY, PROTOCOL_KEY, SERVERS_KEY};

/// Returns an error that names the brokers, the user, the original `error` and what to check.
pub async fn diagnose_error(connection: &ConnectionConfig, error: Error) -> Error {
    let message = format!("{error:#}");
    // A fragment without its first letter matches both capitalizations.
    let contains_any_fragment =
        |fragments: &[&str]| fragments.iter().any(|fragment| message.contains(fragment));
    let credentials = connection.sasl.as_ref().map(|sasl| &sasl.credentials);
    let hint = if contains_any_fragment(&["uthorization failed"]) {
        let ConnectionConfig { topic, group, .. } = connection;
        format!("the user needs Read on the topic {topic} and on the group {group}")
    } else if contains_any_fragment(&[
        "certificate required",
        "bad certificate",
        "certificate unknown",
    ]) {
        "the broker requires a client certificate that it trusts; check \
         atlas.kafka.ssl.keystore.location"
            .into()
    } else if contains_any_fragment(&["SSL handshake failed"]) {
        diagnose_tls_handshake(connection).await
    } else if contains_any_fragment(&["No worthy mechs"]) {
        "install Cyrus SASL's GSSAPI plug-in (libsasl2-modules-gssapi-mit or cyrus-sasl-gssapi)"
            .into()
    } else if contains_any_fragment(&["nsupported SASL mechanism"]) {
        format!("check {MECHANISM_KEY}")
    } else if contains_any_fragment(&["not valid in current SASL state"]) {
        format!("check {PROTOCOL_KEY}")
    } else if let Some(Credentials::Kerberos(login)) = credentials
        && contains_any_fragment(&["GSS", "SASL authentication"])
    {
        login.renew_tickets();
        let description = kerberos::describe_error(&message);
        if description != message {
            return anyhow!("Kafka at {connection}: {description}");
        }
        kerberos::TICKET_REJECTION_CAUSES.into()
    } else if contains_any_fragment(&["SASL authentication"]) && contains_any_fragment(&["SCRAM-"])
    {
        "check the login module's username and password; SCRAM with Kafka 4 also needs librdkafka \
         2.6.1 or later"
            .into()
    } else if contains_any_fragment(&["SASL authentication"]) {
        "check the login module's username and password".into()
    } else if contains_any_fragment(&["Disconnected", "Invalid response size"]) {
        format!("check that {PROTOCOL_KEY} matches the listener on this port")
    } else if contains_any_fragment(&["Connect", "resolve", "imed out", "transport failure"]) {
        format!("check that the brokers are running, and check {SERVERS_KEY}")
    } else {
        return anyhow!("Kafka at {connection}: {message}");
    };
    anyhow!("Kafka at {connection}: {message}; {hint}")
}

/// Repeats the handshake with rustls, because OpenSSL does not report why a certificate is
/// untrusted.
async fn diagnose_tls_handshake(connection: &ConnectionConfig) -> String {
    for server in &connection.servers {
        let (host, port) = server.rsplit_once(':').unwrap_or((server, "9092"));
        if let (Some(tls), Ok(port)) = (&connection.tls, port.parse())
            && let Err(message) = tls.probe_server(host.trim_matches(['[', ']']), port).await
        {
            return message;
        }
    }
    "each broker's certificate must be trusted, and valid for its advertised host name".into()
}
