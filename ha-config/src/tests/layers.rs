//! Tests of layer precedence, conf directories and the typed getters.

use std::time::Duration;

use super::{ConfDirectory, SECRET, assert_rejected, build_site_xml, build_variables, load_paths};
use crate::{Settings, SettingsArgs};

#[test]
fn each_layer_overrides_earlier_layers() {
    let directory = ConfDirectory::new();
    let properties_path =
        directory.write_file("1.properties", "a.b=first\na.c=first\na.baseURL=first\na.e=first");
    let toml_path = directory.write_file("2.toml", "a.c = 'second'");
    let overrides = vec!["a.f=set=".into()];
    let args = SettingsArgs {
        config: vec![properties_path, toml_path],
        set: overrides,
        ..SettingsArgs::default()
    };
    let environment = [
        ("A_BASEURL", "snake"),
        ("A_E", "snake"),
        ("a.e", "exact"),
        ("a.f", "exact"),
        ("PATH", "x"),
    ];
    let defaults = [("a.a", "default"), ("a.b", "default")];
    let settings = args.load_with_environment(&defaults, build_variables(&environment)).unwrap();
    let values =
        ["a.a", "a.b", "a.c", "a.baseURL", "a.e", "a.f"].map(|key| settings.get(key).unwrap());
    assert_eq!(values, ["default", "first", "second", "snake", "exact", "set="]);
    assert_eq!(settings.get("path"), None);
    assert_rejected(settings.flag("a.baseURL"), &["environment variable A_BASEURL: a.baseURL"]);
}

#[test]
fn keys_under_includes_environment_variables_without_duplicates() {
    let directory = ConfDirectory::new();
    let args = SettingsArgs {
        config: vec![directory.write_file("s.properties", "a.Rule.Mixed=file\na.other=1")],
        ..SettingsArgs::default()
    };
    let environment = build_variables(&[("A_RULE_MIXED", "x"), ("A_RULE_1", "y")]);
    let settings = args.load_with_environment(&[], environment).unwrap();
    assert_eq!(settings.keys_under("a.Rule.").collect::<Vec<_>>(), ["a.Rule.1", "a.Rule.Mixed"]);
    assert_eq!(settings.get("a.Rule.1"), Some("y"));
}

#[test]
fn conf_directory_files_load_in_java_daemon_order() {
    for (service_name, expected_value) in [("ranger-ugsync", "core"), ("ranger-tagsync", "default")]
    {
        let directory = ConfDirectory::new();
        directory.write_file("core-site.xml", build_site_xml(&[("a.b", "core"), ("a.c", "core")]));
        directory.write_file(
            &format!("{service_name}-default.xml"),
            build_site_xml(&[("a.b", "default"), ("a.c", "default")]),
        );
        directory
            .write_file(&format!("{service_name}-site.xml"), build_site_xml(&[("a.c", "site")]));
        directory.write_file("logback.xml", "not a settings file");
        let settings = load_paths(&[directory.path().into()]).unwrap();
        assert_eq!(
            [settings.get("a.b"), settings.get("a.c")],
            [Some(expected_value), Some("site")]
        );
    }
}

#[test]
fn conf_directory_requires_single_site_file_or_name_option() {
    let directory = ConfDirectory::new();
    let config = vec![directory.path().to_owned()];
    assert_rejected(load_paths(&config), &["no ranger-*-site.xml"]);
    directory.write_file("ranger-ugsync-site.xml", build_site_xml(&[("a.b", "users")]));
    directory.write_file("ranger-tagsync-site.xml", build_site_xml(&[("a.b", "tags")]));
    assert_rejected(load_paths(&config), &["--name ranger-tagsync or ranger-ugsync"]);
    let args = SettingsArgs { config, name: Some("ranger-ugsync".into()), ..Default::default() };
    assert_eq!(args.load_with_environment(&[], []).unwrap().get("a.b"), Some("users"));
}

#[test]
fn typed_getters_parse_valid_values_and_reject_invalid_values() {
    let pairs =
        [("on", " TRUE "), ("hex", "0x10"), ("blank", " "), ("bad", SECRET), ("l", "a, ,b,")];
    let settings = Settings::from_pairs(pairs);
    assert_eq!(settings.flag("on").unwrap(), Some(true));
    assert_eq!(settings.millis("hex").unwrap(), Some(Duration::from_millis(16)));
    assert_eq!(settings.number::<u8>("blank").unwrap(), None);
    assert_eq!(settings.list("l"), ["a", "b"]);
    assert_rejected(settings.flag("bad"), &["bad", "true or false"]);
    assert_rejected(settings.millis("bad"), &["bad", "milliseconds"]);
    assert_rejected(settings.require("blank", "a URL"), &["blank: not set; write a URL"]);
}

#[test]
fn relative_path_resolves_against_working_directory_then_origin_directory() {
    let directory = ConfDirectory::new();
    let settings =
        load_paths(&[directory.write_file("s.properties", "a.here=Cargo.toml\na.there=tags.json")])
            .unwrap();
    assert_eq!(settings.path("a.here"), Some("Cargo.toml".into()));
    assert_eq!(settings.path("a.there"), Some(directory.path().join("tags.json")));
}
