//! Tests of [`HaSettings`] and [`Identity`].

use std::time::Duration;

use ha_config::{Settings, SettingsArgs, SettingsError};
use secrecy::ExposeSecret;

use crate::settings::{HaSettings, Identity, keys};

/// The secret in all test inputs. No error message may contain it.
const SECRET: &str = "hunter2";

/// The digest ACL for `super:test`. The hash is the output of `printf super:test | openssl sha1
/// -binary | base64`.
const DIGEST_ACL: &str = "digest:super:D/InIHSb7yEEbrWz8b9l71RjZJU=";

/// Asserts that `result` is an error that contains `expected_fragment` and not [`SECRET`].
#[track_caller]
fn assert_rejected(result: Result<impl std::fmt::Debug, SettingsError>, expected_fragment: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected_fragment), "{expected_fragment:?} is not in {message:?}");
    assert!(!message.contains(SECRET), "{message:?} contains the secret");
}

fn load_site_file(file_name: &str, pairs: &[(&str, &str)]) -> Result<Settings, SettingsError> {
    let properties = pairs.iter().map(|(key, value)| {
        format!("<property><name>{key}</name><value>{value}</value></property>\n")
    });
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(file_name);
    let site_xml = format!("<configuration>\n{}</configuration>\n", String::from_iter(properties));
    std::fs::write(&path, site_xml).unwrap();
    SettingsArgs { config: vec![path], ..SettingsArgs::default() }.load_with_environment(&[], [])
}

/// Builds the settings of two instances, `local` and `remote`; the address of `remote` is reserved
/// for documentation. Keys in `overrides` get the prefix `app.server.ha.` unless they start
/// with `/`.
fn build_settings(overrides: &[(&str, &str)]) -> Settings {
    let base_pairs = [
        ("ids", "remote, local"),
        ("address.remote", "192.0.2.1:8280"),
        ("address.local", "127.0.0.1:8280"),
        ("zookeeper.connect", "zk1"),
    ];
    let qualify_key = |key: &str| match key.strip_prefix('/') {
        Some(absolute_key) => absolute_key.to_owned(),
        None => format!("app.server.ha.{key}"),
    };
    Settings::from_pairs(
        base_pairs.iter().chain(overrides).map(|&(key, value)| (qualify_key(key), value)),
    )
}

#[test]
fn defaults_match_ranger() {
    let ha_settings = HaSettings::read(&build_settings(&[])).unwrap();
    let zookeeper = ha_settings.zookeeper.unwrap();
    assert_eq!(
        (ha_settings.name.as_str(), ha_settings.stop_timeout.as_secs(), ha_settings.drain_period),
        ("app", 10, None)
    );
    assert_eq!(zookeeper.root, "/apacheranger.service.name_zkroot");
    assert_eq!(zookeeper.session_timeout, Duration::from_secs(20));
    assert_eq!((zookeeper.retry_delay.as_secs(), zookeeper.max_retries), (1, 3));
}

#[test]
fn connect_string_is_normalized() {
    let settings = build_settings(&[("zookeeper.connect", "zk1, zk2:2182 ,[::1],/ranger/")]);
    let connect_string = HaSettings::read(&settings).unwrap().zookeeper.unwrap().connect_string;
    assert_eq!(connect_string, "zk1:2181,zk2:2182,[::1]:2181/ranger");
}

#[test]
fn installer_file_with_blank_values_loads_with_ha_disabled() {
    let blank_keys =
        ["zookeeper.connect", "address.id1", "zookeeper.acl", "http.port", "https.port"]
            .map(|key| format!("ranger-ugsync.server.ha.{key}"));
    let mut pairs = vec![
        ("ranger.service.name", "ranger-ugsync"),
        ("ranger-ugsync.server.ha.enabled", "false"),
        ("ranger-ugsync.server.ha.ids", "id1,id2"),
    ];
    pairs.extend(blank_keys.iter().map(|key| (key.as_str(), "")));
    let settings = load_site_file("site.xml", &pairs).unwrap();
    assert!(HaSettings::read(&settings).unwrap().zookeeper.is_none());
    assert_eq!(Identity::read(&settings).unwrap().listen_address, None);
}

#[test]
fn invalid_settings_are_rejected_with_hint() {
    let cases: &[(&[(&str, &str)], &str)] = &[
        (&[("ids", "local")], "fewer than two ids"),
        (&[("ids", "local,local")], "lists local twice"),
        (&[("ids", "local remote")], "letters, digits"),
        (&[("enabled", "yes")], "true or false"),
        (&[("zookeeper.connect", "")], "write host:2181"),
        (&[("zookeeper.connect", "zk1:2181/a,zk2:2181/a")], "once, at the end"),
        (&[("zookeeper.connect", "zk://zk1")], "no scheme"),
        (&[("zookeeper.connect", "zk1:2181;zk2:2181")], "host:port"),
        (&[("zookeeper.zkroot", "ranger")], "such as /my-service"),
        (&[("zookeeper.session.timeout.ms", "20s")], "with no unit"),
        (&[("stop.timeout.ms", "0")], "from 1 to"),
        (&[("zookeper.conect", "x")], "did you mean app.server.ha.zookeeper.connect?"),
        (&[("zkroot", "/x")], "did you mean app.server.ha.zookeeper.zkroot?"),
        (&[("adress.Local", "x")], "did you mean app.server.ha.address.Local?"),
        (&[("/app.ha.enabled", "true")], "did you mean app.server.ha.enabled?"),
        (&[("/app.sever.HA.ids", "a")], "did you mean app.server.ha.ids?"),
        (&[("colour", "red")], "colour: unknown key; docs/settings.md"),
        (&[("/ranger.service.name", "ap")], "add --name app"),
        (&[("/other.server.ha.ids", "a,b")], "add --name app or other"),
        (&[("zookeeper.zkroot", "/${absent}")], "${absent}, which is not set"),
        (&[("zookeeper.zkroot", "${a}"), ("/a", "${a}")], "over 20 substitutions"),
        (&[("zookeeper.acl", "sasl:ranger")], "set java.security.auth.login.config"),
        (&[("zookeeper.acl", "x509:CN=ranger")], "zookeeper.ssl.keyStore.location"),
        (&[("zookeeper.acl", "auth:")], "set zookeeper.auth"),
        (&[("zookeeper.acl", "world:anyone:cdrwa")], "or world:anyone"),
        (&[("zookeeper.auth", "u:hunter2")], "digest:user:password"),
        (&[("zookeeper.auth", "digest:u:p"), ("zookeeper.acl", "digest:u:hunter2")], "base64"),
        (
            &[("zookeeper.auth", "digest:super:hunter2"), ("zookeeper.acl", DIGEST_ACL)],
            "another user",
        ),
    ];
    for (overrides, expected_fragment) in cases {
        assert_rejected(HaSettings::read(&build_settings(overrides)), expected_fragment);
    }
}

#[test]
fn digest_acl_matching_credentials_is_accepted() {
    let settings =
        build_settings(&[("zookeeper.auth", "digest:super:test"), ("zookeeper.acl", DIGEST_ACL)]);
    let zookeeper = HaSettings::read(&settings).unwrap().zookeeper.unwrap();
    assert_eq!(zookeeper.acl.unwrap(), ("digest".into(), DIGEST_ACL["digest:".len()..].into()));
    assert_eq!(zookeeper.auth.unwrap().1.expose_secret(), "super:test");
}

#[test]
fn references_expand_in_ha_keys_but_not_in_commands_or_other_keys() {
    let settings = build_settings(&[
        ("/site.root", "${env.CARGO_PKG_NAME}"),
        ("zookeeper.zkroot", "/${site.root}/${env.NO_SUCH_VARIABLE:-x}"),
        ("health.command", "test ${HOME}"),
        ("http.token", "a${b}${env.CARGO_PKG_NAME}"),
    ]);
    let ha_settings = HaSettings::read(&settings).unwrap();
    assert_eq!(ha_settings.zookeeper.unwrap().root, "/ha-election/x");
    assert_eq!(ha_settings.health_command.unwrap(), "test ${HOME}");
    assert_eq!(ha_settings.http_token.unwrap().expose_secret(), "a${b}ha-election");
    assert_eq!(settings.get("site.root"), Some("${env.CARGO_PKG_NAME}"));
}

#[test]
fn id_is_detected_from_local_address() {
    let identity = Identity::read(&build_settings(&[("priority.local", "-1")])).unwrap();
    assert_eq!((identity.id.as_str(), identity.priority), ("local", -1));
    assert_eq!(identity.url, "http://127.0.0.1:8280");
    assert_eq!(identity.listen_address.unwrap(), "127.0.0.1:8280");
}

#[test]
fn each_port_key_distinguishes_instances_on_one_host() {
    for port_key in [
        "/app.service.http.port",
        "http.port",
        "/ranger.usersync.service.http.port",
        "/ranger.tagsync.service.http.port",
        "/ranger.tagsync.http.port",
    ] {
        let settings = build_settings(&[("address.remote", "127.0.0.1:8281"), (port_key, "8281")]);
        assert_eq!(Identity::read(&settings).unwrap().id, "remote", "{port_key}");
    }
}

#[test]
fn ambiguous_or_invalid_identity_is_rejected() {
    let cases: &[(&[(&str, &str)], &str)] = &[
        (&[("address.remote", "127.0.0.1:8281")], "remote and local have addresses on this host"),
        (&[("http.port", "9")], "no instance has an address on this host with port 9"),
        (&[("address.local", "127.0.0.1:http")], "address.local: write a port"),
        (&[("id", "third")], "use one of remote, local"),
        (&[("priority.Local", "1")], "priority.Local: unknown instance id"),
        (&[("priority.local", "-1"), ("priority.remote", "-2")], "none would lead"),
    ];
    for (overrides, expected_fragment) in cases {
        assert_rejected(Identity::read(&build_settings(overrides)), expected_fragment);
    }
}

#[test]
fn status_server_binds_loopback_without_ha_unless_http_bind_is_set() {
    let read_listen_address =
        |overrides| Identity::read(&build_settings(overrides)).unwrap().listen_address.unwrap();
    assert_eq!(read_listen_address(&[("enabled", "false"), ("id", "remote")]), "127.0.0.1:8280");
    assert_eq!(
        read_listen_address(&[("enabled", "false"), ("http.bind", "0.0.0.0")]),
        "0.0.0.0:8280"
    );
    assert_eq!(read_listen_address(&[("http.bind", "[::]:9000")]), "[::]:9000");
}

#[test]
fn instance_is_configurable_by_environment_variables_only() {
    let environment = [
        ("RANGER_UGSYNC_SERVER_HA_ZOOKEEPER_CONNECT", "zk1"),
        ("RANGER_UGSYNC_SERVER_HA_IDS", "Node-A,Node-B"),
        ("RANGER_UGSYNC_SERVER_HA_ID", "Node-B"),
        ("RANGER_UGSYNC_SERVER_HA_ADDRESS_NODE_B", "b:8280"),
        ("RANGER_UGSYNC_SERVER_HA_PRIORITY_NODE_B", "5"),
    ]
    .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let settings = SettingsArgs::default().load_with_environment(&[], environment).unwrap();
    let ha_settings = HaSettings::read(&settings).unwrap();
    let identity = Identity::read(&settings).unwrap();
    assert_eq!(
        (ha_settings.name, ha_settings.zookeeper.unwrap().connect_string),
        ("ranger-ugsync".into(), "zk1:2181".into())
    );
    assert_eq!(
        (identity.id, identity.url, identity.priority),
        ("Node-B".into(), "http://b:8280".into(), 5)
    );
}

#[test]
fn single_key_prefix_overrides_default_service_name() {
    let args =
        SettingsArgs { set: vec!["app.server.ha.enabled=false".into()], ..Default::default() };
    let settings =
        args.load_with_environment(&[("ranger.service.name", "ranger-ugsync")], []).unwrap();
    assert_eq!(HaSettings::read(&settings).unwrap().name, "app");
}

#[test]
fn documented_key_table_matches_definitions() {
    let mut table = "| Key | Default | Description |\n|---|---|---|\n".to_owned();
    for key in keys::ALL_KEYS {
        let default = key.default.map(|default| format!("`{default}` ")).unwrap_or_default();
        table += &format!("| `{}` | {default}| {} |\n", key.name, key.description);
    }
    let settings_doc = include_str!("../../../docs/settings.md");
    assert!(
        settings_doc.contains(&format!("{table}\n")),
        "docs/settings.md should contain:\n{table}"
    );
}

#[test]
fn debug_output_contains_no_secret() {
    let assignments = [
        "enabled=true",
        "zookeeper.connect=zk",
        "zookeeper.auth=digest:u:hunter2",
        "http.token=hunter2",
    ];
    let mut args = SettingsArgs {
        set: assignments.map(|assignment| format!("a.server.ha.{assignment}")).into(),
        ..Default::default()
    };
    let settings = args.load_with_environment(&[], []).unwrap();
    let debug_output = format!("{args:?} {settings:?} {:?}", HaSettings::read(&settings).unwrap());
    assert!(debug_output.contains("zk:2181") && !debug_output.contains(SECRET), "{debug_output}");
    args.set = vec![SECRET.into()];
    assert_rejected(args.load_with_environment(&[], []), "--set argument 1: write key=value");
}
