//! Tests failover of UserSync and TagSync with TLS and Kerberos on every connection.

use std::time::Duration;

use ha_tests::directory::{Slapd, build_person_ldif};
use ha_tests::{
    Admin, Atlas, AuthProxy, CertificateAuthority, Deployment, Instance, Kdc, SecuredKafka,
    SecuredZooKeeper, Signal, wait_until,
};

use crate::fixture::{ADMIN_URL_KEY, USERSYNC_NAME, has_user, wait_for_ready_standby};

/// A proxy that requires a TLS client certificate, in front of a proxy that requires SPNEGO.
struct ProxyChain {
    tls: AuthProxy,
    spnego: AuthProxy,
}

impl ProxyChain {
    fn new(backend_url: &str) -> Self {
        let ca = CertificateAuthority::get_shared();
        let spnego = AuthProxy::with_spnego(backend_url, Kdc::get_shared());
        let tls = AuthProxy::with_tls(&spnego.url(), &ca.issue_certificate("server"), Some(ca));
        Self { tls, spnego }
    }
}

struct InstancePair {
    leader: Instance,
    standby: Instance,
}

/// Starts two instances of `program`. Their status servers accept only TLS, so the role is read
/// from the log.
fn start_pair(deployment: &Deployment, program: &str) -> InstancePair {
    let report = deployment.run_program(program, &["check"], "id1").expect_exit_code(0).stdout;
    assert!(
        !report.contains("world-writable") && report.contains("the TLS certificate \"CN=host\""),
        "{report}"
    );
    let start_instance = |id| {
        let mut command = deployment.build_command(program, &["run", "--log-level", "trace"], id);
        deployment.spawn_instance(&mut command, id)
    };
    let leader = start_instance("id1");
    leader.wait_for_log("Leading");
    let standby = start_instance("id2");
    wait_for_ready_standby(deployment, "id2");
    InstancePair { leader, standby }
}

#[test]
fn usersync_and_tagsync_fail_over_with_all_connections_secured() {
    let kdc = Kdc::get_shared();
    let ca = CertificateAuthority::get_shared();
    let kafka = SecuredKafka::start_broker(kdc, ca);
    let zookeeper = SecuredZooKeeper::get_shared();
    let slapd = Slapd::start_secured(kdc, ca);
    let topic = kafka.create_topic(1);
    let admin = Admin::new_fake();
    admin.create_service("c_hive", "hive");
    let atlas = Atlas::with_types(&["OLD", "NEW"]);
    atlas.lock_state().allows_anonymous = true;
    atlas.set_entities(["sales@c+OLD"]);
    let admin_proxies = ProxyChain::new(&admin.url());
    let atlas_proxies = ProxyChain::new(&atlas.url());

    // No session expires during the test, so a failover requires the guard to authenticate and
    // release the session's nodes.
    let host_certificate = ca.issue_certificate("host");
    let build_deployment = |name: &str, program: &str| {
        let qualify_key = |key: &str| format!("ranger.{program}.{key}");
        Deployment::with_election(name, zookeeper, 2)
            .with_session_timeout(Duration::from_secs(120))
            .with_settings(zookeeper.build_settings(name, kdc, &format!("{program}/zookeeper")))
            .with_ha_setting("zookeeper.acl", format!("sasl:{program}"))
            .with_ha_setting("drain.ms", 100)
            .with_settings(kdc.build_daemon_settings(program, &format!("ranger{program}")))
            .with_setting(&qualify_key("truststore.file"), ca.pem_path().display())
            .with_ha_setting("ssl.enabled", true)
            .with_ha_setting("ssl.keystore.file", host_certificate.pem_path().display())
            .with_setting(
                &qualify_key("keystore.file"),
                host_certificate.ensure_pkcs12_store().display(),
            )
            .with_setting(&qualify_key("keystore.password"), CertificateAuthority::PASSWORD)
    };
    let usersync_deployment = build_deployment(USERSYNC_NAME, "usersync")
        .with_settings(slapd.settings())
        .with_setting(ADMIN_URL_KEY, admin_proxies.tls.url());
    let tagsync_deployment = build_deployment("ranger-tagsync", "tagsync")
        .with_settings(atlas.settings())
        .with_settings(topic.settings())
        .with_settings(kafka.build_settings("SASL_SSL"))
        .with_setting("ranger.tagsync.source.atlasrest.endpoint", atlas_proxies.tls.url())
        .with_setting("ranger.tagsync.dest.ranger.endpoint", admin_proxies.tls.url());
    let instance_pairs =
        [start_pair(&usersync_deployment, "usersync"), start_pair(&tagsync_deployment, "tagsync")];
    let has_tag = |tag: &str| admin.dump_tags().to_string().contains(tag);
    wait_until("both leaders have synced", || has_user(&admin, "ann") && has_tag("OLD"));

    for pair in &instance_pairs {
        pair.leader.signal_worker(Signal::SIGKILL);
        pair.standby.wait_for_log("Leading");
    }
    slapd.apply_ldif(&build_person_ldif("bob"));
    atlas.set_entities(["sales@c+NEW"]);
    topic.send_records([Atlas::build_classification_notification("sales@c+NEW")]);
    wait_until("both successors have synced", || {
        has_user(&admin, "bob") && has_tag("NEW") && topic.get_committed_offset(0) == Some(1)
    });

    admin.journal().assert_one_writer();
    assert_eq!(
        admin_proxies.spnego.accepted_principals(),
        ["rangertagsync@EXAMPLE.COM", "rangerusersync@EXAMPLE.COM"]
    );
    assert_eq!(atlas_proxies.spnego.accepted_principals(), ["rangertagsync@EXAMPLE.COM"]);
    // The passwords of the test stores and of the LDAP server contain "planted".
    for log in
        instance_pairs.iter().flat_map(|pair| [pair.leader.read_log(), pair.standby.read_log()])
    {
        assert!(!log.contains("planted") && !log.contains("Negotiate "), "{log}");
    }
}
