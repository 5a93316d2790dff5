//! Kafka and Atlas with TLS, Kerberos and password authentication.

use std::sync::LazyLock;

use ha_tests::{Atlas, AuthProxy, CertificateAuthority, Deployment, Kdc, SecuredKafka, Topic};

use crate::fixture::*;

static KAFKA: LazyLock<SecuredKafka> = LazyLock::new(|| {
    SecuredKafka::start_broker(Kdc::get_shared(), CertificateAuthority::get_shared())
});

const MECHANISM_KEY: &str = "atlas.kafka.sasl.mechanism";

/// Configures `deployment` to read `topic` through the listener for `protocol`.
fn enable_kafka_source(deployment: Deployment, topic: &Topic, protocol: &str) -> Deployment {
    deployment
        .with_settings(topic.settings())
        .with_settings(Kdc::get_shared().settings())
        .with_settings(KAFKA.build_settings(protocol))
}

fn set_sasl_password(
    deployment: Deployment,
    mechanism: &str,
    user: &str,
    password: &str,
) -> Deployment {
    let jaas_config =
        format!(r#"org.example.LoginModule required username="{user}" password="{password}";"#);
    deployment
        .with_setting(MECHANISM_KEY, mechanism)
        .with_setting("atlas.kafka.sasl.jaas.config", jaas_config)
}

#[test]
fn notifications_are_delivered_with_every_protocol_and_mechanism() {
    let topic = KAFKA.create_topic(1);
    let admin = create_admin(&["c_hive"]);
    let create_deployment =
        |protocol| enable_kafka_source(create_standalone_deployment(&admin), &topic, protocol);
    let create_password_deployment = |protocol, mechanism| {
        set_sasl_password(
            create_deployment(protocol),
            mechanism,
            SecuredKafka::USER,
            SecuredKafka::PASSWORD,
        )
    };
    let deployment_with_jaas_keys = (create_deployment("SASL_SSL")
        .with_setting(MECHANISM_KEY, "SCRAM-SHA-512"))
    .with_setting(
        "atlas.jaas.KafkaClient.loginModuleName",
        "org.apache.kafka.common.security.scram.ScramLoginModule",
    )
    .with_setting("atlas.jaas.KafkaClient.option.username", SecuredKafka::USER)
    .with_setting("atlas.jaas.KafkaClient.option.password", SecuredKafka::PASSWORD);
    let deployments = [
        create_deployment("SSL"),
        create_deployment("SASL_SSL"),
        create_deployment("SASL_PLAINTEXT")
            .with_setting("atlas.kafka.security.protocol", "PLAINTEXTSASL"),
        create_password_deployment("SASL_SSL", "PLAIN"),
        create_password_deployment("SASL_PLAINTEXT", "SCRAM-SHA-256"),
        deployment_with_jaas_keys,
    ];
    for (iteration, deployment) in (1..).zip(deployments) {
        topic.send_records(build_tag_records(&[&format!("a@c+T{iteration}")]));
        let output =
            run_tagsync(&deployment, &["once", "--log-level", "trace"]).expect_exit_code(0);
        assert_eq!(
            (list_resources(&admin), topic.get_committed_offset(0)),
            (vec![format!("c_hive/a+T{iteration}")], Some(iteration))
        );
        for secret in [SecuredKafka::PASSWORD, CertificateAuthority::PASSWORD, "PRIVATE KEY"] {
            assert!(!output.stderr.contains(secret) && !output.stdout.contains(secret), "{secret}");
        }
    }
}

#[test]
fn check_reports_the_likely_cause_of_each_connection_failure() {
    let topic = KAFKA.create_topic(1);
    let admin = create_admin(&[]);
    let untrusted_authority = CertificateAuthority::new("stranger");
    let create_deployment =
        |protocol| enable_kafka_source(create_standalone_deployment(&admin), &topic, protocol);
    let cases = [
        (
            create_deployment("SSL").with_setting(
                "atlas.kafka.ssl.truststore.location",
                untrusted_authority.pem_path().display(),
            ),
            "atlas.kafka.ssl.truststore.location",
        ),
        (
            create_deployment("SSL").with_setting("atlas.kafka.ssl.keystore.location", ""),
            "requires a client certificate",
        ),
        (
            create_deployment("SSL").with_setting("atlas.kafka.security.protocol", "PLAINTEXT"),
            "matches the listener on this port",
        ),
        (
            set_sasl_password(
                create_deployment("SASL_SSL"),
                "PLAIN",
                SecuredKafka::USER,
                "wrong-marker",
            ),
            "username and password",
        ),
        (
            set_sasl_password(
                create_deployment("SASL_SSL"),
                "SCRAM-SHA-256",
                SecuredKafka::USER,
                "wrong-marker",
            ),
            "password; SCRAM with Kafka 4 also needs librdkafka 2.6.1",
        ),
        (
            set_sasl_password(
                create_deployment("SASL_SSL"),
                "PLAIN",
                "stranger",
                SecuredKafka::PASSWORD,
            ),
            "needs Read on the topic",
        ),
        (
            create_deployment("SASL_PLAINTEXT")
                .with_setting("atlas.jaas.KafkaClient.option.serviceName", "other"),
            "other/localhost",
        ),
    ];
    std::thread::scope(|scope| {
        for (deployment, expected_cause) in cases {
            scope.spawn(move || {
                // A failing check lasts its entire timeout, so a short timeout is tried first. A
                // busy broker may not respond within that timeout, and `check` then reports the
                // broker as unreachable.
                let mut outputs = [2000, 10_000, 60_000].into_iter().map(|timeout_ms| {
                    let deployment = deployment
                        .clone()
                        .with_setting("ranger.tagsync.source.atlas.timeout.ms", timeout_ms);
                    run_tagsync(&deployment, &["check"]).expect_exit_code(1).stdout
                });
                let stdout = outputs
                    .find(|stdout| !stdout.contains("check that the brokers are running"))
                    .unwrap();
                assert!(
                    stdout.contains(expected_cause) && !stdout.contains("marker"),
                    "{expected_cause}: {stdout}"
                );
            });
        }
    });
    let mismatch_output = run_tagsync(
        &create_deployment("SASL_SSL").with_setting(MECHANISM_KEY, "PLAIN"),
        &["check"],
    )
    .expect_exit_code(78);
    assert!(mismatch_output.stderr.contains(MECHANISM_KEY));
}

#[test]
fn a_download_uses_tls_with_a_client_certificate() {
    let admin = create_admin(&["c_hive"]);
    let atlas = Atlas::with_types(&["X"]);
    let authority = CertificateAuthority::get_shared();
    atlas.set_entities(["a@c+X"]);
    let server_certificate = authority.issue_certificate("atlas");
    let proxy = AuthProxy::with_tls(&atlas.url(), &server_certificate, Some(authority));
    let deployment = create_standalone_deployment(&admin)
        .with_settings(atlas.settings())
        .with_setting("ranger.tagsync.source.atlasrest.endpoint", proxy.url());
    assert!(
        run_tagsync(&deployment, &["check"]).expect_exit_code(1).stdout.contains("certificate")
    );

    let client_certificate = authority.issue_certificate("atlas-reader");
    let ssl_config = format!(
        "xasecure.policymgr.clientssl.truststore={}\nxasecure.policymgr.clientssl.keystore={}\n",
        authority.pem_path().display(),
        client_certificate.pem_path().display(),
    );
    let ssl_config_path = deployment.dir().join("atlas-ssl.properties");
    std::fs::write(&ssl_config_path, ssl_config).unwrap();
    run_once(&deployment.with_setting(
        "ranger.tagsync.source.atlasrest.ssl.config.filename",
        ssl_config_path.display(),
    ));
    assert_eq!(list_resources(&admin), ["c_hive/a+X"]);
}

#[test]
fn kafka_uses_a_different_principal_than_atlas_and_admin() {
    let (topic, kdc) = (KAFKA.create_topic(1), Kdc::get_shared());
    let (admin, atlas) = (create_admin(&["c_hive"]), Atlas::with_types(&["X"]));
    atlas.set_entities(["a@c+X", "b@c+X"]);
    atlas.lock_state().allows_anonymous = true;
    topic.send_records(build_tag_records(&["b@c+X"]));
    let [atlas_proxy, admin_proxy] =
        [atlas.url(), admin.url()].map(|url| AuthProxy::with_spnego(&url, kdc));
    let deployment =
        (enable_kafka_source(create_standalone_deployment(&admin), &topic, "SASL_SSL")
            .with_settings(atlas.settings()))
        .with_settings(kdc.build_daemon_settings("tagsync", "rangertagsync"))
        .with_setting("ranger.tagsync.source.atlasrest.endpoint", atlas_proxy.url())
        .with_setting("ranger.tagsync.dest.ranger.endpoint", admin_proxy.url());
    assert_eq!(run_once(&deployment)["changes"]["notifications_delivered"], 1);
    assert_eq!(list_resources(&admin), ["c_hive/a+X", "c_hive/b+X"]);
    let principals = atlas_proxy.accepted_principals();
    assert!(
        !principals.is_empty()
            && principals.iter().all(|principal| principal.starts_with("rangertagsync")),
        "{principals:?}"
    );
}
