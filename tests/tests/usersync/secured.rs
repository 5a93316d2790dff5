//! LDAP connections with TLS and Kerberos.

use ha_tests::directory::{Slapd, build_group_dn, build_modify_ldif, build_person_dn};
use ha_tests::{CertificateAuthority, Kdc};

use crate::fixture::{
    SMALL_DIRECTORY_USERS, UserSyncFixture, assert_contains, build_large_directory_ldif,
    build_small_directory_ldif,
};

const START_TLS: (&str, &str) = ("ldap.starttls", "true");

fn add_trust_store(
    fixture: UserSyncFixture,
    store_path: impl AsRef<std::path::Path>,
) -> UserSyncFixture {
    let store_path = store_path.as_ref().to_str().unwrap();
    fixture.with_settings(&[
        ("truststore.file", store_path),
        ("truststore.password", CertificateAuthority::PASSWORD),
    ])
}

fn add_kerberos_login(fixture: UserSyncFixture, kdc: &Kdc) -> UserSyncFixture {
    // Without `hadoop.security.authentication`, Kerberos is used for LDAP but not for Admin.
    let fixture =
        fixture.with_qualified_settings(kdc.build_daemon_settings("usersync", "rangerusersync"));
    fixture
        .with_qualified_settings(vec![("hadoop.security.authentication".into(), "simple".into())])
}

#[test]
fn the_password_is_sent_only_after_tls_has_verified_the_server() {
    let authority = CertificateAuthority::get_shared();
    let builder = Slapd::builder()
        .with_tls(&authority.issue_certificate("slapd"), None)
        .with_config_line("security tls=1");
    let slapd = builder.start_server(&build_small_directory_ldif());
    let mut fixture = UserSyncFixture::without_ha().with_directory(&slapd);
    let untrusted_authority = CertificateAuthority::new("untrusted");
    for (url, start_tls) in [(slapd.tls_url(), "false"), (slapd.url(), "true")] {
        fixture = add_trust_store(
            fixture.with_settings(&[("ldap.url", &url), ("ldap.starttls", start_tls)]),
            untrusted_authority.pem_path(),
        );
        assert_contains(fixture.run_failing_cycle(), "ranger.usersync.truststore.file");
    }
    assert!(!slapd.read_log().contains("BIND"), "{}", slapd.read_log());

    let fixture = add_trust_store(fixture, authority.create_trust_store("JKS"));
    fixture.run_cycle();
    assert_eq!(fixture.format_users(), SMALL_DIRECTORY_USERS);
    let fixture = add_trust_store(
        fixture.with_settings(&[("ldap.url", &slapd.tls_url())]),
        authority.pem_path(),
    );
    assert_contains(
        fixture.run_usersync(&["check"]).expect_exit_code(0).stdout,
        &format!("as {}, trusting", Slapd::BIND_DN),
    );
    let fixture = fixture.with_settings(&[("ldap.url", &slapd.url()), ("ldap.starttls", "false")]);
    assert_contains(fixture.run_failing_cycle(), "the server requires encryption");
    let fixture = fixture.with_settings(&[("ldap.url", &slapd.url().replace("ldap:", "ldaps:"))]);
    assert_contains(fixture.run_failing_cycle(), "check that this is its TLS port");
}

#[test]
fn a_client_certificate_is_presented_and_authenticates_an_external_bind() {
    let authority = CertificateAuthority::get_shared();
    let slapd = Slapd::builder()
        .with_tls(&authority.issue_certificate("slapd"), Some(authority))
        .start_server(&build_small_directory_ldif());
    let fixture = UserSyncFixture::without_ha().with_directory(&slapd);
    let fixture =
        fixture.with_settings(&[START_TLS, ("ldap.authentication.mechanism", "EXTERNAL")]);
    let fixture = add_trust_store(fixture, authority.pem_path());
    assert_contains(fixture.run_failing_cycle(), "client certificate");
    let client_certificate = authority.issue_certificate("usersync");
    let fixture = fixture
        .with_settings(&[("keystore.file", client_certificate.pem_path().to_str().unwrap())]);
    fixture.run_cycle();
    assert_eq!(fixture.format_users(), SMALL_DIRECTORY_USERS);
}

#[test]
fn kerberos_binds_over_tls_and_changes_are_tracked() {
    let slapd = Slapd::start_secured(Kdc::get_shared(), CertificateAuthority::get_shared());
    let fixture =
        add_kerberos_login(UserSyncFixture::without_ha().with_directory(&slapd), Kdc::get_shared());
    let _daemon = fixture.start_leader("id1");
    assert_eq!(fixture.format_users(), "ann:ops");
    assert_contains(slapd.read_log(), "mech=GSSAPI");
    slapd.apply_ldif(&build_modify_ldif(
        &build_group_dn("ops"),
        "delete",
        "member",
        &build_person_dn("ann"),
    ));
    fixture.wait_for_users("ann:");
}

#[test]
fn kerberos_binds_without_tls_and_a_wrong_host_name_is_explained() {
    let slapd = Slapd::builder()
        .with_kerberos(Kdc::get_shared())
        .start_server(&build_large_directory_ldif(600));
    let fixture =
        add_kerberos_login(UserSyncFixture::without_ha().with_directory(&slapd), Kdc::get_shared());
    let fixture = fixture.with_settings(&[("ldap.authentication.mechanism", "GSSAPI")]);
    let plan = fixture.run_plan();
    assert_eq!(plan["counts"]["memberships_added"], 3000);
    let fixture = fixture.with_settings(&[("ldap.url", &format!("ldap://{}", slapd.address()))]);
    assert_contains(
        fixture.run_usersync(&["check"]).expect_exit_code(1).stdout,
        "connect by the host name",
    );
}
