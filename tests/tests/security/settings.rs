//! Tests conf directories written by Ranger's installer, and the report of unused settings.

use std::fs;
use std::process::Command;

use ha_tests::{Admin, AuthProxy, Kdc, create_temp_dir, locate_program, run_to_completion};

use crate::fixture::{assert_output, build_usersync_deployment, run_check};

fn build_site_xml(properties: &[(&str, &str)]) -> String {
    let format_property = |(key, value): &(&str, &str)| {
        format!("\t<property>\n\t\t<name>{key}</name>\n\t\t<value>{value}</value>\n\t</property>\n")
    };
    format!(
        "<configuration>\n{}</configuration>",
        properties.iter().map(format_property).collect::<String>()
    )
}

#[test]
fn installer_conf_directory_loads_with_symlinked_core_site() {
    let admin = Admin::new_fake();
    let kdc = Kdc::get_shared();
    let cluster_directory = create_temp_dir();
    let conf_directory = create_temp_dir();
    let proxy = AuthProxy::with_spnego(&admin.url(), kdc);
    let core_site_properties = [
        ("fs.defaultFS", "hdfs://${cluster.name}"),
        ("hadoop.security.authentication", "kerberos"),
        ("hadoop.security.auth_to_local", "\nRULE:[2:$1@$0](.*@EXAMPLE.COM)s/@.*//\nDEFAULT\n"),
        ("hadoop.security.credential.provider.path", "jceks://hdfs/user/shared.jceks"),
    ];
    fs::write(
        cluster_directory.path().join("core-site.xml"),
        build_site_xml(&core_site_properties),
    )
    .unwrap();
    std::os::unix::fs::symlink(
        cluster_directory.path().join("core-site.xml"),
        conf_directory.path().join("core-site.xml"),
    )
    .unwrap();
    let write_conf_file =
        |name: &str, text: &str| fs::write(conf_directory.path().join(name), text).unwrap();
    write_conf_file(
        "ranger-ugsync-default.xml",
        &build_site_xml(&[
            ("ranger.usersync.cookie.enabled", "true"),
            ("ranger.usersync.ssl", "true"),
        ]),
    );
    let site_properties = [
        ("ranger.usersync.enabled", "true"),
        (
            "ranger.usersync.source.impl.class",
            "org.apache.ranger.unixusersync.process.UnixUserGroupBuilder",
        ),
        ("ranger.usersync.policymanager.baseURL", &proxy.url()),
        ("ranger.usersync.credstore.filename", "/absent/rangerusersync.jceks"),
        ("ranger.usersync.keystore.file", "/absent/unixauthservice.jks"),
        ("ranger.usersync.keystore.password", "_"),
        ("ranger.usersync.truststore.file", ""),
        ("ranger.usersync.ldap.ldapbindpassword", "_"),
        ("ranger.usersync.ldap.url", ""),
        ("ranger.usersync.port", "5151"),
        ("ranger.usersync.kerberos.principal", "rangerusersync@EXAMPLE.COM"),
        (
            "ranger.usersync.kerberos.keytab",
            &kdc.ensure_keytab("rangerusersync").display().to_string(),
        ),
        ("ranger.service.name", "ranger-ugsync"),
        ("ranger-ugsync.server.ha.enabled", "false"),
        ("ranger-ugsync.server.ha.ids", "id1,id2"),
        ("ranger-ugsync.server.ha.zookeeper.zkroot", "/ranger-ugsync"),
        ("ranger-ugsync.server.ha.zookeeper.connect", ""),
    ];
    write_conf_file("ranger-ugsync-site.xml", &build_site_xml(&site_properties));
    write_conf_file(
        "ranger-usersync-env-security.sh",
        "touch ran\n# JAVA_OPTS=-Dzookeeper.client.secure=true\n\
         export JAVA_OPTS=\"-Xmx1g -Dlogdir=/log -Djava.security.krb5.conf=/etc/krb5.conf \\\n\
         -Djava.security.auth.login.config=/etc/jaas -Dzookeeper.ssl.keyStore.password=hunter2\"\n",
    );

    let mut command = Command::new(locate_program("usersync"));
    command.args(["check", "--config", "."]).current_dir(conf_directory.path());
    let report = run_to_completion(command.env("JAVA_SECURITY_KRB5_CONF", kdc.config_path()))
        .expect_exit_code(0)
        .stdout;
    for fragment in [
        "authenticates rangerusersync@EXAMPLE.COM",
        "ranger.usersync.port",
        "never run, sets the system properties java.security.auth.login.config, zookeeper.ssl.keyStore.password; add each",
    ] {
        assert!(report.contains(fragment), "{fragment:?} is not in {report}");
    }
    for fragment in [
        "hunter2",
        "fs.defaultFS",
        "ranger.usersync.ssl",
        "ldap.url",
        "zkroot",
        "client.secure",
        "baseURL",
    ] {
        assert!(!report.contains(fragment), "{fragment:?} is in {report}");
    }
    assert!(!conf_directory.path().join("ran").exists());
}

#[test]
fn check_lists_settings_that_have_no_effect() {
    let admin = Admin::new_fake();
    let deployment = build_usersync_deployment(admin.url(), &admin);
    let report = run_check(&deployment).expect_exit_code(0).stdout;
    assert!(!report.contains("no effect") && !report.contains("unused keys"), "{report}");

    let deployment = deployment
        .with_setting("ranger.usersync.deletes.enable", true)
        .with_setting("zookeeper.ssl.hostnameVerification", false);
    let mut command = deployment.build_command("usersync", &["check"], "id1");
    command.env("RANGER_USERSYNC_COLOUR", "red").env("RANGER_USERSYNC_COOKIE_ENABLED", "true");
    let output = run_to_completion(&mut command);
    assert!(!output.stdout.contains("COOKIE"), "{output}");
    let expected_fragments = [
        "ranger.usersync.deletes.enable has no effect; did you mean ranger.usersync.deletes.enabled?",
        "RANGER_USERSYNC_COLOUR",
        "zookeeper.ssl.hostnameVerification",
    ];
    assert_output(output, 0, &expected_fragments);
}
