//! Tests the sources of secrets, and that no output contains a secret.

use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use ha_tests::directory::Slapd;
use ha_tests::{
    Admin, AuthProxy, CertificateAuthority, Deployment, Kdc, SecuredZooKeeper, run_to_completion,
    wait_until,
};

use crate::fixture::{
    ADMIN_URL_KEY, USERSYNC_NAME, assert_output, build_usersync_deployment, configure_usersync,
    has_user, run_check,
};

const PASSWORD_KEY: &str = "ranger.usersync.policymgr.password";

/// Creates a Hadoop credential store that contains `secret` under `alias`, and returns its path.
fn create_credential_store(deployment: &Deployment, alias: &str, secret: &str) -> String {
    let path = deployment.dir().join(format!("{alias}.jceks")).display().to_string();
    let script = r#"echo "$2" | keytool -J-XX:TieredStopAtLevel=1 -importpass -storetype JCEKS -alias "$1" -keystore "$0" -storepass "$3" -keypass "$3""#;
    run_to_completion(Command::new("sh").args([
        "-c",
        script,
        &path,
        alias,
        secret,
        CertificateAuthority::PASSWORD,
    ]))
    .expect_exit_code(0);
    path
}

#[test]
fn password_is_read_from_file_systemd_credential_or_store() {
    let admin = Admin::new_fake();
    let deployment = build_usersync_deployment(admin.url(), &admin).with_setting(PASSWORD_KEY, "_");
    assert_output(
        run_check(&deployment),
        78,
        &["no password", "policymgr.password.file", "credential store"],
    );

    let file_key = format!("{PASSWORD_KEY}.file");
    fs::create_dir(deployment.dir().join("credentials")).unwrap();
    fs::write(deployment.dir().join("credentials/admin"), "\u{feff}rangerusersync\r\n").unwrap();
    let file_deployment = deployment.clone().with_setting(&file_key, "credentials/admin");
    run_check(&file_deployment).expect_exit_code(0);
    assert_output(
        run_check(&file_deployment.with_setting(PASSWORD_KEY, "other")),
        78,
        &["set only one of them"],
    );
    let mut systemd_command = deployment.clone().with_setting(&file_key, "admin").build_command(
        "usersync",
        &["check"],
        "id1",
    );
    run_to_completion(
        systemd_command.env("CREDENTIALS_DIRECTORY", deployment.dir().join("credentials")),
    )
    .expect_exit_code(0);

    let path = create_credential_store(&deployment, PASSWORD_KEY, "rangerusersync");
    let providers = format!("jceks://hdfs@namenode/shared.jceks,jceks://file{path}");
    let ranger_store_deployment =
        deployment.clone().with_setting("ranger.usersync.policymgr.keystore", path);
    let masked_deployment = deployment
        .with_setting(PASSWORD_KEY, "********")
        .with_setting("hadoop.security.credential.provider.path", providers);
    for deployment in [ranger_store_deployment, masked_deployment] {
        assert_output(run_check(&deployment), 78, &["HADOOP_CREDSTORE_PASSWORD"]);
        let mut command = deployment.build_command("usersync", &["check"], "id1");
        run_to_completion(command.env("HADOOP_CREDSTORE_PASSWORD", CertificateAuthority::PASSWORD))
            .expect_exit_code(0);
    }
}

#[test]
fn secrets_never_appear_in_any_output() {
    // Every secret in this test contains `MARKER`.
    const MARKER: &str = "planted";
    let admin = Admin::new_fake();
    let ca = CertificateAuthority::get_shared();
    let zookeeper = SecuredZooKeeper::get_shared();
    let account = serde_json::json!({
        "name": "robot",
        "firstName": "robot",
        "password": "Admin-planted-1",
        "status": 1,
        "userRoleList": ["ROLE_SYS_ADMIN"],
    });
    admin.post_json("/service/xusers/secure/users", &account);
    let server_certificate = ca.issue_certificate("admin");
    let client_certificate = ca.issue_certificate("sync");
    let proxy = AuthProxy::with_tls(&admin.url(), &server_certificate, Some(ca));
    let deployment =
        configure_usersync(Deployment::with_election(USERSYNC_NAME, zookeeper, 1), &admin)
            .with_settings(zookeeper.build_settings(USERSYNC_NAME, Kdc::get_shared(), "sync/host"))
            .with_setting(
                "zookeeper.ssl.keyStore.location",
                client_certificate.ensure_pkcs12_store().display(),
            )
            .with_setting("zookeeper.ssl.keyStore.password", CertificateAuthority::PASSWORD)
            .with_ha_setting("zookeeper.auth", "digest:sync:planted-auth")
            .with_ha_setting("zookeeper.acl", "auth:")
            .with_ha_setting("notify.command", "env | grep ^HA_ >> notified")
            .with_setting(ADMIN_URL_KEY, proxy.url())
            .with_setting("ranger.usersync.policymgr.username", "robot")
            .with_setting(PASSWORD_KEY, "Admin-planted-1")
            .with_setting("ranger.usersync.truststore.file", ca.pem_path().display())
            .with_setting(
                "ranger.usersync.keystore.file",
                client_certificate.ensure_pkcs12_store().display(),
            )
            .with_setting("ranger.usersync.keystore.password", CertificateAuthority::PASSWORD);
    let token_option =
        format!("--set={USERSYNC_NAME}.server.ha.http.token=planted-token-of-some-length");
    let build_traced_command = |deployment: &Deployment, program, arguments: &[&str]| {
        let mut command = deployment.build_command(program, arguments, "id1");
        command.args(["--log-level", "trace", &token_option]);
        command
    };

    let instance = deployment
        .spawn_instance(&mut build_traced_command(&deployment, "usersync", &["run"]), "id1");
    wait_until("the instance has synced", || has_user(&admin, "alice"));
    let mut outputs = Vec::new();
    for path in ["/", "/status", "/metrics", "/active", "/health/readiness"] {
        outputs.push(format!("{:?}", instance.http_get(path).unwrap()));
    }
    outputs.extend(
        instance
            .list_process_tree()
            .iter()
            .filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()),
    );
    for (program, subcommand) in [
        ("usersync", "check"),
        ("usersync", "plan"),
        ("hactl", "status"),
        ("hactl", "history"),
        ("hactl", "sync"),
    ] {
        outputs.push(
            run_to_completion(&mut build_traced_command(
                &deployment,
                program,
                &[subcommand, "--format", "json"],
            ))
            .expect_exit_code(0)
            .to_string(),
        );
    }

    let slapd = Slapd::start_secured(Kdc::get_shared(), ca);
    let ldap_deployment = deployment
        .clone()
        .with_settings(slapd.settings())
        .with_setting("ranger.usersync.source.impl.class", "")
        .with_setting("ranger.usersync.ldap.authentication.mechanism", "simple");
    let plan_output =
        run_to_completion(&mut build_traced_command(&ldap_deployment, "usersync", &["plan"]))
            .expect_exit_code(0);
    assert!(plan_output.stdout.contains("ann"), "{plan_output}");
    outputs.push(plan_output.to_string());

    let build_jaas_deployment = |name: &str, text: &str| {
        fs::write(deployment.dir().join(name), text).unwrap();
        deployment.clone().with_setting("java.security.auth.login.config", name)
    };
    let stored_secret_deployment = deployment.clone().with_setting(PASSWORD_KEY, "").with_setting(
        "ranger.usersync.policymgr.keystore",
        create_credential_store(&deployment, PASSWORD_KEY, "planted-stored"),
    );
    for invalid_deployment in [
        ldap_deployment.with_setting("ranger.usersync.ldap.ldapbindpassword", "planted-wrong"),
        deployment.clone().with_setting(PASSWORD_KEY, "planted-wrong"),
        deployment
            .clone()
            .with_setting(ADMIN_URL_KEY, proxy.url().replace("://", "://robot:planted-url@")),
        deployment.clone().with_setting("ranger.usersync.keystore.password", "planted-wrong"),
        deployment.clone().with_ha_setting("zookeeper.auth", "planted-without-a-scheme"),
        build_jaas_deployment(
            "digest",
            "Client { DigestLoginModule required username=sync password=\"planted-digest\"; };",
        ),
        build_jaas_deployment(
            "unclosed",
            "Client { DigestLoginModule required username=sync password=\"planted; };",
        ),
        stored_secret_deployment,
    ] {
        let mut command = build_traced_command(&invalid_deployment, "usersync", &["check"]);
        let output = run_to_completion(
            command.env("HADOOP_CREDSTORE_PASSWORD", CertificateAuthority::PASSWORD),
        );
        assert_ne!(output.exit_code, Some(0), "{output}");
        outputs.push(output.to_string());
    }
    let hook_output_file = deployment.dir().join("notified");
    let read_hook_output = || fs::read_to_string(&hook_output_file).unwrap_or_default();
    wait_until("the notify hook has run", || read_hook_output().contains("HA_"));
    instance.terminate_and_wait();
    outputs.extend([instance.read_log(), instance.read_stdout(), read_hook_output()]);

    let basic_credentials = BASE64_STANDARD.encode("robot:Admin-planted-1");
    let marker_bytes = format!("{:?}", MARKER.as_bytes());
    for text in outputs {
        for forbidden_text in
            [MARKER, &basic_credentials, marker_bytes.trim_matches(['[', ']']), "PRIVATE KEY"]
        {
            assert!(!text.contains(forbidden_text), "{forbidden_text} appears in {text}");
        }
    }
}
