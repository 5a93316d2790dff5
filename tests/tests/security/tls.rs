//! Tests TLS to Admin and on the status port, with stores created by `keytool` and `openssl`.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::Command;

use ha_tests::{
    Admin, AuthProxy, CertificateAuthority, Deployment, Process, ZooKeeper, allocate_port,
    block_on, build_http_client, wait_until,
};

use crate::fixture::{
    ADMIN_URL_KEY, USERSYNC_NAME, assert_output, build_https_url, build_usersync_deployment,
    configure_usersync, has_user, run_check, run_tool,
};

const TRUST_STORE_KEY: &str = "ranger.usersync.truststore.file";
const KEY_STORE_KEY: &str = "ranger.usersync.keystore.file";

fn set_store_passwords(deployment: Deployment) -> Deployment {
    deployment
        .with_setting("ranger.usersync.truststore.password", CertificateAuthority::PASSWORD)
        .with_setting("ranger.usersync.keystore.password", CertificateAuthority::PASSWORD)
}

#[test]
fn each_store_format_works_with_mutual_tls() {
    let admin = Admin::new_fake();
    let ca = CertificateAuthority::get_shared();
    let server_certificate = ca.issue_certificate("admin");
    let client_certificate = ca.issue_certificate("sync");
    let proxy = AuthProxy::with_tls(&admin.url(), &server_certificate, Some(ca));
    let deployment = set_store_passwords(build_usersync_deployment(proxy.url(), &admin));
    let directory = deployment.dir();
    for (source_path, file_name) in [
        (client_certificate.key_path(), "key.pem"),
        (client_certificate.certificate_path(), "client.pem"),
        (ca.pem_path(), "ca.pem"),
    ] {
        fs::copy(source_path, directory.join(file_name)).unwrap();
    }
    fs::copy(client_certificate.ensure_jks_store(), directory.join("client.jks")).unwrap();
    for command_line in [
        "openssl pkcs8 -topk8 -in key.pem -out encrypted.pem -passout pass:$PASSWORD",
        "openssl pkcs8 -topk8 -v2 des3 -in key.pem -out des3.pem -passout pass:$PASSWORD",
        "openssl ec -in key.pem -out sec1.pem",
        "openssl x509 -in ca.pem -outform der -out ca.der",
        "openssl pkcs12 -export -legacy -in client.pem -inkey key.pem -out legacy.p12 -passout pass:$PASSWORD",
        "openssl pkcs12 -export -nokeys -in ca.pem -out ca.p12 -passout pass:$PASSWORD",
        "keytool -importkeystore -srckeystore client.jks -destkeystore client.jceks -deststoretype JCEKS \
         -srcstorepass $PASSWORD -deststorepass $PASSWORD",
    ] {
        run_tool(directory, command_line);
    }
    // A PEM file with a byte-order mark, leading text, indentation and CRLF line endings.
    let reformatted_pem = fs::read_to_string(ca.pem_path()).unwrap().replace('\n', " \r\n  ");
    fs::write(directory.join("reformatted.crt"), format!("\u{feff}Our CA:\r\n{reformatted_pem}"))
        .unwrap();

    let format_path = |path: &Path| path.display().to_string();
    let stores = [
        (format_path(&ca.create_trust_store("JKS")), "client.jks".to_owned()),
        (
            format_path(&ca.create_trust_store("PKCS12")),
            format_path(&client_certificate.ensure_pkcs12_store()),
        ),
        ("ca.pem".into(), format_path(&client_certificate.pem_path())),
        ("ca.der".into(), "client.pem, encrypted.pem".into()),
        ("ca.pem".into(), "client.pem,des3.pem".into()),
        ("ca.p12".into(), "legacy.p12".into()),
        ("reformatted.crt".into(), "sec1.pem,client.pem".into()),
        ("client.pem,ca.pem".into(), "client.jceks".into()),
    ];
    for (trust_store, key_store) in stores {
        let deployment = deployment
            .clone()
            .with_setting(TRUST_STORE_KEY, trust_store)
            .with_setting(KEY_STORE_KEY, key_store);
        assert_output(run_check(&deployment), 0, &["client certificate \"CN=sync\""]);
    }
    deployment
        .clone()
        .with_setting(TRUST_STORE_KEY, "ca.pem")
        .with_setting(KEY_STORE_KEY, "client.jks")
        .run_program("usersync", &["once"], "id1")
        .expect_exit_code(0);
    assert!(has_user(&admin, "alice"));
}

#[test]
fn verification_error_names_certificate_host_and_fix() {
    let admin = Admin::new_fake();
    let ca = CertificateAuthority::get_shared();
    let untrusted_ca = CertificateAuthority::new("Other CA");
    let assert_tls_error = |server_certificate, client_ca, expected_fragments: &[&str]| {
        let proxy = AuthProxy::with_tls(&admin.url(), &server_certificate, client_ca);
        let deployment = build_usersync_deployment(proxy.url(), &admin);
        let deployment = deployment.with_setting(TRUST_STORE_KEY, ca.pem_path().display());
        assert_output(run_check(&deployment), 1, expected_fragments);
    };
    assert_tls_error(
        untrusted_ca.issue_certificate("admin"),
        None,
        &["\"CN=admin\" of localhost", "unknown CA \"CN=Other CA\"", TRUST_STORE_KEY],
    );
    assert_tls_error(
        ca.issue_certificate_for("localhost", "DNS:elsewhere"),
        None,
        &["is valid only for the host names elsewhere", "with localhost as"],
    );
    assert_tls_error(
        ca.issue_certificate_for("elsewhere", ""),
        None,
        &["is valid only for the host names elsewhere"],
    );
    assert_tls_error(ca.issue_certificate("admin"), Some(ca), &["client certificate", "key store"]);
    // This CA has the trusted CA's name, but a different key.
    assert_tls_error(
        CertificateAuthority::new("Test CA").issue_certificate("admin"),
        None,
        &["unknown CA"],
    );
    assert!(admin.journal().list_requests().is_empty());

    let plaintext_deployment = build_usersync_deployment(build_https_url(&admin), &admin);
    assert_output(run_check(&plaintext_deployment), 1, &["response is not TLS"]);
}

#[test]
fn unreadable_store_is_reported_with_path_and_cause() {
    let admin = Admin::new_fake();
    let certificate = CertificateAuthority::get_shared().issue_certificate("sync");
    let deployment = build_usersync_deployment(build_https_url(&admin), &admin);
    let build_key_store_deployment =
        |path: &Path| deployment.clone().with_setting(KEY_STORE_KEY, path.display());
    assert_output(
        run_check(&build_key_store_deployment(&certificate.ensure_pkcs12_store())),
        78,
        &[KEY_STORE_KEY, "key.p12: needs a password"],
    );
    let wrong_password_deployment = build_key_store_deployment(&certificate.ensure_pkcs12_store())
        .with_setting("ranger.usersync.keystore.password", "wrong");
    assert_output(run_check(&wrong_password_deployment), 78, &["password is wrong"]);
    assert_output(
        run_check(&build_key_store_deployment(&certificate.certificate_path())),
        78,
        &["contains no private key"],
    );
    assert_output(
        run_check(&build_key_store_deployment(&certificate.key_path())),
        78,
        &["contains no certificate for its key"],
    );
    assert_output(
        run_check(&deployment.clone().with_setting(TRUST_STORE_KEY, "users.txt")),
        78,
        &["contains no certificate"],
    );
    assert_output(
        run_check(&deployment.clone().with_setting(TRUST_STORE_KEY, "absent.jks")),
        78,
        &["absent.jks cannot be read"],
    );
}

/// The server is `openssl s_server`, because rustls cannot serve an X.509 v1 certificate. It
/// responds with HTML, so after a successful handshake `check` reports an invalid response.
#[test]
fn certificate_verification_matches_java() {
    let admin = Admin::new_fake();
    let deployment =
        set_store_passwords(configure_usersync(Deployment::without_ha(USERSYNC_NAME), &admin));
    let new_key_options = "-newkey rsa:2048 -nodes -subj /CN=localhost";
    for command_line in [
        "keytool -genkeypair -keyalg RSA -keysize 2048 -dname cn=localhost -keystore keytool.p12 -storepass $PASSWORD",
        "keytool -genkeypair -keyalg EC -dname cn=localhost -startdate -9d -validity 1 -keystore expired.p12 -storepass $PASSWORD",
        "openssl pkcs12 -in keytool.p12 -nodes -out keytool.pem -passin pass:$PASSWORD",
        "openssl pkcs12 -in expired.p12 -nodes -out expired.pem -passin pass:$PASSWORD",
        &format!("openssl req -x509 {new_key_options} -keyout self.key -out self.pem"),
        "openssl req -new -key self.key -subj /CN=localhost -out request",
        "openssl req -x509 -key keytool.pem -subj /CN=CA -out ca.pem",
        "openssl x509 -req -in request -CA ca.pem -CAkey keytool.pem -out v1.pem",
    ] {
        run_tool(deployment.dir(), command_line);
    }
    let invalid_response_error = "an HTML body instead of JSON";
    for (certificate, key, tls_version_option, trust_store, expected_error) in [
        ("keytool.pem", "keytool.pem", "-tls1_3", "keytool.p12", invalid_response_error),
        ("self.pem", "self.key", "-tls1_2", "self.pem", invalid_response_error),
        ("v1.pem", "self.key", "-tls1_3", "ca.pem", invalid_response_error),
        ("v1.pem", "self.key", "-tls1_2", "self.pem", "unknown CA \"CN=CA\""),
        ("self.pem", "self.key", "-tls1_3", "keytool.p12", "is self-signed, and is not in"),
        ("expired.pem", "expired.pem", "-tls1_3", "expired.p12", "expired at"),
    ] {
        let port = allocate_port();
        let mut command = Command::new("openssl");
        command.args([
            "s_server",
            "-www",
            tls_version_option,
            "-cert",
            certificate,
            "-key",
            key,
            "-accept",
        ]);
        let _server = Process::spawn_command(
            command.arg(format!("127.0.0.1:{port}")).current_dir(deployment.dir()),
        );
        wait_until("s_server listens", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
        let deployment =
            deployment.clone().with_setting(ADMIN_URL_KEY, format!("https://localhost:{port}"));
        let deployment = deployment.with_setting(TRUST_STORE_KEY, trust_store);
        assert_output(run_check(&deployment), 1, &[expected_error]);
    }
}

#[test]
fn status_server_serves_tls_while_other_handshakes_stall() {
    let ca = CertificateAuthority::get_shared();
    let deployment = Deployment::with_election("demo", ZooKeeper::get_shared(), 1);
    let certificate = ca.issue_certificate("demo");
    let port = deployment.get_port("id1");
    let deployment = deployment.with_ha_setting("ssl.enabled", true);
    assert_output(
        deployment.run_program("ticker", &[], "id1"),
        78,
        &["demo.server.ha.ssl.keystore.file"],
    );

    fs::write(deployment.dir().join("password"), format!("{}\r\n", CertificateAuthority::PASSWORD))
        .unwrap();
    let deployment = deployment
        .with_ha_setting("ssl.keystore.file", certificate.ensure_pkcs12_store().display())
        .with_ha_setting("ssl.keystore.password.file", "password");
    let instance =
        deployment.spawn_instance(&mut deployment.build_command("ticker", &[], "id1"), "id1");
    instance.wait_for_log("Serving the status on https://");
    let _stalled_connections: Vec<_> =
        (0..10).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();

    let root_certificate =
        reqwest::Certificate::from_pem(&fs::read(ca.pem_path()).unwrap()).unwrap();
    let http_client = build_http_client().tls_certs_only([root_certificate]).build().unwrap();
    let url = format!("https://127.0.0.1:{port}");
    let send_active_request =
        || block_on(async { http_client.get(format!("{url}/active")).send().await });
    wait_until("the instance is active", || send_active_request().unwrap().status() == 200);
    assert!(instance.http_get("/active").is_none());
    let published_url = ZooKeeper::get_shared()
        .connect_node_client()
        .read_text(&format!("{}/active_server_info", deployment.zookeeper_root()));
    assert_eq!(published_url, Some(url));
}
