//! Tests elections on a ZooKeeper server with TLS, SASL and ACLs.

use std::fs;
use std::time::Duration;

use ha_tests::{
    Admin, CertificateAuthority, Deployment, Instance, Kdc, Proxy, SecuredZooKeeper, Signal,
    ZooKeeper, block_on, wait_until,
};
use zookeeper_client as zk;

use crate::fixture::{
    USERSYNC_NAME, assert_output, configure_usersync, run_check, wait_for_ready_standby,
};

const JAAS_FILE_KEY: &str = "java.security.auth.login.config";

/// Builds a deployment whose sessions do not expire during a test, so a failover requires a
/// release.
fn build_election_deployment(name: &str, zookeeper: &ZooKeeper) -> Deployment {
    Deployment::with_election(name, zookeeper, 2).with_session_timeout(Duration::from_secs(120))
}

fn build_secured_deployment(name: &str) -> Deployment {
    let zookeeper = SecuredZooKeeper::get_shared();
    let deployment = build_election_deployment(name, zookeeper)
        .with_settings(zookeeper.build_settings(name, Kdc::get_shared(), "sync/host"));
    deployment.with_ha_setting("zookeeper.acl", "sasl:sync")
}

/// Starts the example daemon as `id`, and waits until it is ready and in `expected_state`.
fn start_ticker(deployment: &Deployment, id: &str, expected_state: &str) -> Instance {
    let instance = deployment.spawn_instance(
        deployment.build_command("ticker", &[], id).args(["--log-level", "debug"]),
        id,
    );
    instance.wait_for_status(&format!("is ready and {expected_state}"), |status| {
        status["state"] == expected_state && status["ready"] == true
    });
    instance
}

/// Asserts that failover works through the guard, `hactl release` and `hactl switchover`, each of
/// which authenticates separately.
fn assert_failover_works(deployment: &Deployment) {
    let first_instance = start_ticker(deployment, "id1", "ACTIVE");
    let second_instance = start_ticker(deployment, "id2", "PASSIVE");
    first_instance.signal_worker(Signal::SIGKILL);
    second_instance.wait_for_state("ACTIVE");

    first_instance.wait_for_exit();
    let first_instance = start_ticker(deployment, "id1", "PASSIVE");
    second_instance.kill_all();
    assert_output(deployment.run_program("hactl", &["release"], "id2"), 0, &["Released id2"]);
    first_instance.wait_for_state("ACTIVE");

    let second_instance = start_ticker(deployment, "id2", "PASSIVE");
    wait_for_ready_standby(deployment, "id2");
    deployment.run_program("hactl", &["switchover"], "id1").expect_exit_code(0);
    second_instance.wait_for_state("ACTIVE");
}

/// Asserts that an unauthenticated client cannot modify the election's nodes under `root`.
#[track_caller]
fn assert_nodes_protected(zookeeper: &ZooKeeper, root: &str) {
    let anonymous_client = zookeeper.connect_client();
    let create_options = zk::CreateMode::Persistent.with_acls(zk::Acls::anyone_all());
    block_on(async {
        for node in
            ["", "/leader_elector_path", "/ha", "/ha/members", "/ha/syncs", "/ha/terms", "/ha/memo"]
        {
            let path = format!("{root}{node}");
            assert_eq!(
                anonymous_client.set_data(&path, b"", None).await.err(),
                Some(zk::Error::NoAuth),
                "{path}"
            );
            assert_eq!(
                anonymous_client.create(&format!("{path}/x"), b"", &create_options).await.err(),
                Some(zk::Error::NoAuth)
            );
            assert_eq!(
                anonymous_client.set_acl(&path, &zk::Acls::anyone_all(), None).await.err(),
                Some(zk::Error::NoAuth)
            );
        }
        let info_path = format!("{root}/active_server_info");
        assert_eq!(anonymous_client.delete(&info_path, None).await, Err(zk::Error::NoAuth));
        assert_eq!(
            anonymous_client.set_data(&info_path, b"", None).await.err(),
            Some(zk::Error::NoAuth)
        );
        assert!(anonymous_client.get_data(&info_path).await.unwrap().0.starts_with(b"http://"));
    });
}

#[test]
fn failover_works_with_kerberos_over_tls() {
    assert_failover_works(&build_secured_deployment("demo"));
}

#[test]
fn failover_works_with_sasl_digest_and_wrong_password_is_reported() {
    let login_module = "org.apache.zookeeper.server.auth.DigestLoginModule required";
    let directory = ha_tests::create_temp_dir();
    let write_jaas_file = |name: &str, text: String| {
        fs::write(directory.path().join(name), text).unwrap();
        directory.path().join(name).display().to_string()
    };
    let server_jaas_path =
        write_jaas_file("server", format!("Server {{ {login_module} user_sync=\"right\"; }};"));
    let provider_config =
        "authProvider.sasl=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\n";
    let zookeeper = ZooKeeper::start_with_config(
        provider_config,
        &[format!("-D{JAAS_FILE_KEY}={server_jaas_path}")],
    );
    let write_client_jaas_file = |password| {
        write_jaas_file(
            password,
            format!("Client {{\r\n {login_module} username=sync password={password};\r\n}};"),
        )
    };
    let deployment =
        build_election_deployment("demo", &zookeeper).with_ha_setting("zookeeper.acl", "sasl:sync");
    assert_failover_works(
        &deployment.clone().with_setting(JAAS_FILE_KEY, write_client_jaas_file("right")),
    );
    let output = deployment
        .with_setting(JAAS_FILE_KEY, write_client_jaas_file("wrong"))
        .run_program("hactl", &["status"], "id1");
    assert_output(output, 1, &["as sync by SASL digest", "rejects the login"]);
}

#[test]
fn acl_is_applied_to_existing_unprotected_nodes() {
    let admin = Admin::new_fake();
    let zookeeper = SecuredZooKeeper::get_shared();
    let deployment_with_acl = configure_usersync(build_secured_deployment(USERSYNC_NAME), &admin);
    let deployment_without_acl = deployment_with_acl.clone().with_ha_setting("zookeeper.acl", "");
    deployment_without_acl.run_program("usersync", &["once"], "id1").expect_exit_code(0);
    assert_output(run_check(&deployment_without_acl), 0, &["world-writable", "set zookeeper.acl"]);
    assert_output(
        run_check(&deployment_with_acl),
        0,
        &["world-writable", "until an instance starts"],
    );

    let instance = deployment_with_acl.start_daemon("usersync", "id1");
    instance.wait_for_state("ACTIVE");
    assert_nodes_protected(zookeeper, deployment_with_acl.zookeeper_root());
    let report = run_check(&deployment_with_acl).expect_exit_code(0).stdout;
    assert!(
        report.contains("as sync/host@EXAMPLE.COM") && !report.contains("world-writable"),
        "{report}"
    );
}

#[test]
fn x509_acl_restricts_nodes_to_client_certificate() {
    let zookeeper = SecuredZooKeeper::get_shared();
    let deployment = build_election_deployment("demo", zookeeper)
        .with_settings(zookeeper.build_tls_settings("demo"));
    let _leader = start_ticker(
        &deployment.clone().with_ha_setting("zookeeper.acl", "x509:CN=client"),
        "id1",
        "ACTIVE",
    );
    assert_nodes_protected(zookeeper, deployment.zookeeper_root());
}

#[test]
fn acl_for_other_principal_creates_no_nodes() {
    let admin = Admin::new_fake();
    let deployment = configure_usersync(build_secured_deployment(USERSYNC_NAME), &admin)
        .with_ha_setting("zookeeper.acl", "sasl:other");
    assert_output(run_check(&deployment), 1, &["would lock this instance out"]);
    deployment.start_daemon("usersync", "id1").wait_for_log("would lock this instance out");
    assert!(
        SecuredZooKeeper::get_shared()
            .connect_node_client()
            .read_stat(deployment.zookeeper_root())
            .is_none()
    );
}

#[test]
fn check_reports_cause_of_each_connection_failure() {
    let admin = Admin::new_fake();
    let untrusted_ca = CertificateAuthority::new("Other CA");
    let deployment = configure_usersync(build_secured_deployment(USERSYNC_NAME), &admin);
    let assert_check_fails = |key, value: &str, expected_fragments: &[&str]| {
        assert_output(
            run_check(&deployment.clone().with_setting(key, value)),
            1,
            expected_fragments,
        )
    };
    let untrusted_certificate = untrusted_ca.issue_certificate("client");
    assert_check_fails(
        "zookeeper.ssl.trustStore.location",
        untrusted_ca.pem_path().to_str().unwrap(),
        &["unknown CA \"CN=Test CA\""],
    );
    assert_check_fails(
        "zookeeper.ssl.keyStore.location",
        untrusted_certificate.pem_path().to_str().unwrap(),
        &["client certificate"],
    );
    assert_check_fails("zookeeper.client.secure", "false", &["needs zookeeper.client.secure=true"]);
    assert_check_fails("zookeeper.sasl.client.username", "zk", &["no ticket for zk/localhost"]);
    Kdc::get_shared().ensure_keytab("wrong-service/localhost");
    assert_check_fails(
        "zookeeper.sasl.client.username",
        "wrong-service",
        &["rejects the Kerberos login", "keytab"],
    );
}

#[test]
fn leadership_survives_ticket_expiry_key_rotation_and_kdc_outages() {
    let kdc = Kdc::start_server();
    let zookeeper = SecuredZooKeeper::start_in_realm(&kdc);
    let proxy = Proxy::forward_to(([127, 0, 0, 1], zookeeper.tls_port()).into());
    let deployment = Deployment::with_election("demo", &zookeeper, 2)
        .with_session_timeout(Duration::from_secs(60));
    let deployment = deployment.with_ha_setting("zookeeper.acl", "auth:");
    let build_principal_deployment = |principal| {
        let deployment =
            deployment.clone().with_settings(zookeeper.build_settings("demo", &kdc, principal));
        deployment
            .with_ha_setting("zookeeper.connect", format!("localhost:{}", proxy.address().port()))
    };
    let count_connections =
        |instance: &Instance| instance.read_log().matches("Secured a connection").count();
    // Returns the connection count, read while the proxy refuses connections, so that a connection
    // made just before the reset is not counted as the reconnection.
    let reset_connections = |instance: &Instance| {
        proxy.refuse_connections();
        let connection_count = count_connections(instance);
        proxy.restore_traffic();
        connection_count
    };
    let force_reconnect = |instance: &Instance| {
        let previous_count = reset_connections(instance);
        wait_until("the instance has reconnected", || count_connections(instance) > previous_count);
    };

    kdc.limit_ticket_lifetime("sync/short", Duration::from_secs(4));
    let short_ticket_instance =
        start_ticker(&build_principal_deployment("sync/short"), "id1", "ACTIVE");
    let token = short_ticket_instance.fetch_status()["token"].clone();
    kdc.rotate_key("sync/short");
    let login_count = kdc.count_logins("sync/short");
    wait_until("the first ticket has expired", || {
        kdc.count_logins("sync/short") >= login_count + 3
    });
    force_reconnect(&short_ticket_instance);

    kdc.stop_server();
    short_ticket_instance.wait_for_log("Cannot renew the Kerberos ticket of sync/short");
    let has_login_failed = || {
        short_ticket_instance.read_log().contains(": Kerberos authentication failed for sync/short")
    };
    wait_until("the last ticket has expired", || {
        let previous_count = reset_connections(&short_ticket_instance);
        wait_until("the instance has tried to reconnect", || {
            has_login_failed() || count_connections(&short_ticket_instance) > previous_count
        });
        has_login_failed()
    });
    kdc.restart_server();
    force_reconnect(&short_ticket_instance);
    assert_eq!(
        (
            short_ticket_instance.fetch_status()["token"].clone(),
            short_ticket_instance.has_state("ACTIVE")
        ),
        (token, true)
    );
    short_ticket_instance.terminate_and_wait();

    // With valid cached tickets, a reconnection does not wait for an unresponsive KDC.
    let long_ticket_instance =
        start_ticker(&build_principal_deployment("sync/long"), "id2", "ACTIVE");
    let token = long_ticket_instance.fetch_status()["token"].clone();
    kdc.freeze_server();
    force_reconnect(&long_ticket_instance);
    assert_eq!(
        (
            long_ticket_instance.fetch_status()["token"].clone(),
            long_ticket_instance.has_state("ACTIVE")
        ),
        (token, true)
    );
}
