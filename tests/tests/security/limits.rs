//! Tests that oversized input is rejected in bounded memory, with an error that names the limit.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use ha_tests::{Admin, CertificateAuthority, Deployment, Output, run_to_completion};

use crate::fixture::{assert_output, build_https_url, build_usersync_deployment, run_tool};

/// Runs `usersync check` with 64 MiB of writable memory and 10 s of CPU time.
fn run_check_with_rlimits(deployment: &Deployment) -> Output {
    let check_command = deployment.build_command("usersync", &["check"], "id1");
    let mut command = Command::new("prlimit");
    command.args(["--data=67108864", "--cpu=10", "--"]).arg(check_command.get_program());
    run_to_completion(command.args(check_command.get_args()).current_dir(deployment.dir()))
}

#[test]
fn settings_files_exceeding_limits_are_rejected() {
    let admin = Admin::new_fake();
    let deployment = build_usersync_deployment(admin.url(), &admin);
    assert_output(
        run_check_with_rlimits(&deployment),
        0,
        &["authenticates rangerusersync as an administrator"],
    );

    let include_element =
        r#"<xi:include xmlns:xi="http://www.w3.org/2001/XInclude" href="loop.xml"/>"#;
    let nested_entities: String =
        (1..30).map(|level| format!("<!ENTITY e{level} \"&e{0};&e{0};\">", level - 1)).collect();
    let build_entity_xml = |entities: &str, text: &str| {
        format!(
            "<!DOCTYPE c [{entities}]><configuration><property><name>{text}</name></property></configuration>"
        )
    };
    for (file_name, content, expected_error) in [
        ("deep.xml", "<configuration>".repeat(200_000), "nesting exceeds the limit of 128"),
        ("deep.toml", format!("a = {}", "[".repeat(100_000)), "not valid TOML"),
        (
            "loop.xml",
            format!("<configuration>{}</configuration>", include_element.repeat(9)),
            "limit of 8 levels",
        ),
        (
            "nested-entities.xml",
            build_entity_xml(&format!("<!ENTITY e0 \"ha\">{nested_entities}"), "&e29;"),
            "plain text only",
        ),
        (
            "large-entity.xml",
            build_entity_xml(
                &format!("<!ENTITY e \"{}\">", "x".repeat(1 << 20)),
                &"&e;".repeat(100_000),
            ),
            "limit of 16 MiB",
        ),
    ] {
        fs::write(deployment.dir().join(file_name), content).unwrap();
        assert_output(
            run_check_with_rlimits(&deployment.clone().with_config_file(file_name)),
            78,
            &[file_name, expected_error],
        );
    }

    std::os::unix::fs::symlink("/dev/zero", deployment.dir().join("infinite.properties")).unwrap();
    assert_output(
        run_check_with_rlimits(&deployment.clone().with_config_file("infinite.properties")),
        78,
        &["limit of 4 MiB"],
    );
}

#[test]
fn key_stores_exceeding_limits_are_rejected() {
    let admin = Admin::new_fake();
    let certificate = CertificateAuthority::get_shared().issue_certificate("sync");
    let deployment = build_usersync_deployment(build_https_url(&admin), &admin);
    let deployment = deployment
        .with_setting("ranger.usersync.keystore.password", CertificateAuthority::PASSWORD);
    fs::copy(certificate.pem_path(), deployment.dir().join("both.pem")).unwrap();
    for command_line in [
        "openssl pkcs8 -topk8 -iter 1000001 -in both.pem -out slow.pem -passout pass:$PASSWORD",
        "openssl pkcs8 -topk8 -scrypt -in both.pem -out scrypt.pem -passout pass:$PASSWORD",
        "openssl pkcs12 -export -iter 1000001 -certpbe NONE -keypbe NONE -in both.pem -out slow.p12 -passout pass:$PASSWORD",
    ] {
        run_tool(deployment.dir(), command_line);
    }
    for (store_path, expected_error) in [
        ("slow.pem", "limit of 1000000 iterations"),
        ("scrypt.pem", "limit of 1000000 iterations"),
        ("slow.p12", "limit of 1000000 iterations"),
        ("/dev/zero", "limit of 4 MiB"),
    ] {
        let deployment =
            deployment.clone().with_setting("ranger.usersync.keystore.file", store_path);
        assert_output(run_check_with_rlimits(&deployment), 78, &[store_path, expected_error]);
    }

    // A JKS store whose entry count and first key length are both `u32::MAX`.
    let store_fields = [
        &[0xFE, 0xED, 0xFE, 0xED, 0, 0, 0, 2][..],
        &[0xFF; 4],
        &[0, 0, 0, 1],
        &[0; 10],
        &[0xFF; 24],
    ];
    fs::write(deployment.dir().join("oversized.jks"), store_fields.concat()).unwrap();
    let deployment = deployment.with_setting("ranger.usersync.truststore.file", "oversized.jks");
    assert_output(run_check_with_rlimits(&deployment), 78, &["is corrupt"]);
}

#[test]
fn oversized_admin_response_is_rejected() {
    let admin = Admin::new_fake();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let deployment =
        build_usersync_deployment(format!("http://{}", listener.local_addr().unwrap()), &admin);
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        _ = stream.read(&mut [0; 4096]);
        _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 9000000000\r\n\r\n");
        while stream.write_all(&[b' '; 4096]).is_ok() {}
    });
    assert_output(run_check_with_rlimits(&deployment), 1, &["exceeds 1024 MiB"]);
}
