//! Tests of SPNEGO authentication to Admin, and of the Kerberos errors that `check` reports.

use std::fs;

use ha_tests::{Admin, AuthProxy, Deployment, Kdc};

use crate::fixture::{
    ADMIN_URL_KEY, assert_output, build_usersync_deployment, has_user, run_check,
};

const PRINCIPAL_KEY: &str = "ranger.usersync.kerberos.principal";
const KEYTAB_KEY: &str = "ranger.usersync.kerberos.keytab";

/// Builds a UserSync deployment that has no password and authenticates to `proxy` as `principal`.
fn build_spnego_deployment(
    proxy: &AuthProxy,
    admin: &Admin,
    kdc: &Kdc,
    principal: &str,
) -> Deployment {
    let deployment = build_usersync_deployment(proxy.url(), admin)
        .with_setting("ranger.usersync.policymgr.password", "");
    deployment.with_settings(kdc.build_daemon_settings("usersync", principal))
}

#[test]
fn sync_authenticates_from_keytab_with_expanded_host_principal() {
    let admin = Admin::new_fake();
    let kdc = Kdc::get_shared();
    let proxy = AuthProxy::with_spnego(&admin.url(), kdc);
    let deployment = build_spnego_deployment(&proxy, &admin, kdc, "unrelated")
        .with_setting(PRINCIPAL_KEY, "rangerusersync/_HOST@EXAMPLE.COM");

    // The login error contains the expansion of `_HOST` on this machine.
    let report = run_check(&deployment).expect_exit_code(1).stdout;
    let host =
        report.split("rangerusersync/").nth(1).and_then(|suffix| suffix.split('@').next()).unwrap();
    let local_host = nix::unistd::gethostname().unwrap().into_string().unwrap().to_lowercase();
    assert!(
        host.starts_with(local_host.split('.').next().unwrap()) || host.starts_with("localhost"),
        "{report}"
    );

    // The principal's key is the second in the keytab. A keytab starts with a 2-byte header.
    let principal = format!("rangerusersync/{host}");
    let [first_keytab, second_keytab] =
        ["unrelated", &principal].map(|name| fs::read(kdc.ensure_keytab(name)).unwrap());
    fs::write(deployment.dir().join("both.keytab"), [&first_keytab, &second_keytab[2..]].concat())
        .unwrap();
    deployment
        .with_setting(KEYTAB_KEY, "both.keytab")
        .run_program("usersync", &["once"], "id1")
        .expect_exit_code(0);
    assert!(has_user(&admin, "alice"));
    assert_eq!(proxy.accepted_principals(), [format!("{principal}@EXAMPLE.COM")]);
}

#[test]
fn do_as_parameter_is_sent_with_every_request() {
    let admin = Admin::new_fake();
    let kdc = Kdc::get_shared();
    let proxy = AuthProxy::with_spnego(&admin.url(), kdc);
    let deployment = build_spnego_deployment(&proxy, &admin, kdc, "proxy")
        .with_setting("ranger.usersync.policymgr.doAs", "admin");
    assert_output(run_check(&deployment), 0, &["proxy@EXAMPLE.COM", "on behalf of admin"]);
    deployment.run_program("usersync", &["once"], "id1").expect_exit_code(0);
    assert!(has_user(&admin, "alice"));
    for request in admin.journal().list_requests() {
        assert!(request.to_string().contains("doAs=admin"), "{request}");
    }
}

#[test]
fn check_reports_likely_cause_of_each_kerberos_failure() {
    let admin = Admin::new_fake();
    let kdc = Kdc::start_server();
    let proxy = AuthProxy::with_spnego(&admin.url(), &kdc);
    let deployment = build_spnego_deployment(&proxy, &admin, &kdc, "rangerusersync");
    let assert_check_fails = |deployment: Deployment, expected_fragments: &[&str]| {
        assert_output(run_check(&deployment), 1, expected_fragments)
    };
    assert_output(
        run_check(&deployment),
        0,
        &["authenticates rangerusersync@EXAMPLE.COM", "Admin maps it to the user rangerusersync"],
    );

    assert_check_fails(
        deployment.clone().with_setting(KEYTAB_KEY, kdc.ensure_keytab("other").display()),
        &["the keytab has no key for this principal"],
    );
    assert_check_fails(
        deployment.clone().with_setting(PRINCIPAL_KEY, "rangerusersync@ELSEWHERE"),
        &["rangerusersync@ELSEWHERE"],
    );
    let ip_url = proxy.url().replace("localhost", "127.0.0.1");
    assert_check_fails(
        deployment.clone().with_setting(ADMIN_URL_KEY, ip_url),
        &["HTTP/127.0.0.1", "connect by the host name"],
    );
    assert_check_fails(
        deployment
            .clone()
            .with_setting(ADMIN_URL_KEY, admin.url().replace("127.0.0.1", "localhost")),
        &["SPNEGO may be disabled"],
    );

    fs::copy(kdc.ensure_keytab("rangerusersync"), deployment.dir().join("old.keytab")).unwrap();
    kdc.rotate_key("rangerusersync");
    assert_check_fails(
        deployment.clone().with_setting(KEYTAB_KEY, "old.keytab"),
        &["key is out of date"],
    );
    kdc.stop_server();
    assert_check_fails(deployment, &["check that the KDC runs"]);
}
