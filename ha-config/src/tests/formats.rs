//! Tests of the XML, properties and TOML parsers.

use std::net::TcpListener;

use proptest::prelude::*;

use super::{ConfDirectory, assert_rejected, build_site_xml, load_file, load_paths};

const XINCLUDE_START_TAG: &str = r#"<configuration xmlns:xi="http://www.w3.org/2001/XInclude">"#;

#[test]
fn key_that_is_prefix_of_another_key_loads_in_every_format_and_encoding() {
    let xml = build_site_xml(&[("a.file", "true"), ("a.file.baseURL", "é")]);
    let files = [
        ("s.xml", xml.as_str()),
        ("s.properties", "a.file=true\na.file.baseURL : é"),
        ("s.toml", "[a]\nfile = true\n\"file.baseURL\" = 'é'"),
    ];
    for (file_name, file_content) in files {
        let crlf_with_bom = format!("\u{feff}{}", file_content.replace('\n', "\r\n"));
        let utf16 = crlf_with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [file_content.into(), crlf_with_bom.into_bytes(), utf16] {
            let settings = load_file(file_name, bytes).unwrap();
            assert_eq!(settings.raw("a.file"), Some("true"), "{file_name}");
            assert_eq!(settings.raw("a.file.baseURL"), Some("é"), "{file_name}");
        }
    }
}

#[test]
fn hadoop_rules_ignore_empty_values_and_enforce_final() {
    let directory = ConfDirectory::new();
    let first_xml = r#"<configuration>
        <property><name> a.kept </name><value> 1 </value></property>
        <property name="a.locked" value="1" final="true"/>
        <property><name>a.unset</name><final>true</final></property>
    </configuration>"#;
    let second_xml = build_site_xml(&[("a.kept", ""), ("a.locked", "2"), ("a.unset", "2")]);
    let settings = load_paths(&[
        directory.write_file("1.xml", first_xml),
        directory.write_file("2.xml", second_xml),
    ])
    .unwrap();
    assert_eq!(settings.raw("a.kept"), Some(" 1 "));
    assert_eq!(settings.raw("a.locked"), Some("1"));
    assert_eq!(settings.raw("a.unset"), None);
}

#[test]
fn usersync_rules_trim_values_keep_empty_values_and_ignore_final() {
    let directory = ConfDirectory::new();
    let first_xml = r#"<configuration>
        <property name="ranger.usersync.hidden" value="1"/>
        <property name="a.locked" value="1" final="true"/>
    </configuration>"#;
    let core_site_xml =
        r#"<configuration><property name="b.locked" value="1" final="true"/></configuration>"#;
    let last_xml =
        build_site_xml(&[("ranger.usersync.hidden", ""), ("a.locked", " 2 "), ("b.locked", "2")]);
    let file_paths = [
        directory.write_file("1.xml", first_xml),
        directory.write_file("2.xml", core_site_xml),
        directory.write_file("3.xml", last_xml),
    ];
    let settings = load_paths(&file_paths).unwrap();
    assert_eq!(settings.raw("ranger.usersync.hidden"), Some(""));
    assert_eq!([settings.raw("a.locked"), settings.raw("b.locked")], [Some("2"); 2]);
}

#[test]
fn xml_values_support_cdata_comments_entities_and_latin_1() {
    let body = build_site_xml(&[("a.b", "<![CDATA[(&(x))]]><!-- note -->&host;&amp;")]);
    let mut xml = b"<?xml version='1.0' encoding='ISO-8859-1'?>\n".to_vec();
    xml.extend(b"<!DOCTYPE configuration [<!ENTITY host 'h\xE9'>]>".iter().chain(body.as_bytes()));
    assert_eq!(load_file("s.xml", xml).unwrap().get("a.b"), Some("(&(x))hé&"));
}

#[test]
fn xinclude_inlines_local_files_and_uses_fallback() {
    let directory = ConfDirectory::new();
    directory
        .write_file("parts/zk.xml", build_site_xml(&[("a.b", "included"), ("a.c", "included")]));
    let main_xml = format!(
        r#"{XINCLUDE_START_TAG}<xi:include href="parts/zk.xml"/><property name="a.c" value="later"/>
        <xi:include href="absent.xml"><xi:fallback><property name="a.d" value="fallback"/>
        </xi:fallback></xi:include></configuration>"#
    );
    let settings = load_paths(&[directory.write_file("s.xml", main_xml)]).unwrap();
    let values = ["a.b", "a.c", "a.d"].map(|key| settings.get(key).unwrap());
    assert_eq!(values, ["included", "later", "fallback"]);
    assert!(settings.invalid("a.b", "bad").to_string().ends_with("parts/zk.xml:2: a.b: bad"));
}

#[test]
fn invalid_files_are_rejected_with_line_number_and_without_secrets() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let http_url = format!("http://{}/s.xml", listener.local_addr().unwrap());
    let build_include_xml =
        |href: &str| format!("{XINCLUDE_START_TAG}\n<xi:include href='{href}'/></configuration>");
    let build_entity_xml = |entity_text: &str, reference_count: usize| {
        format!(
            "<!DOCTYPE c [<!ENTITY e '{entity_text}'>]>{}",
            build_site_xml(&[("a.b", &"&e;".repeat(reference_count))])
        )
    };
    let cases = [
        ("s.xml", build_site_xml(&[("a.password", "x&hunter2;")]), ["s.xml:2", "&amp;"]),
        ("s.xml", build_site_xml(&[("a.password", "x<hunter2>")]), ["s.xml:2", "closing tag"]),
        ("s.xml", build_site_xml(&[("a.b", "1</value><value>2")]), ["s.xml:2", "one <value>"]),
        ("s.xml", build_site_xml(&[("", "hunter2")]), ["s.xml:2", "no <name>"]),
        ("s.xml", "<configuration>\n<property>".into(), ["s.xml:2", "ends before"]),
        ("s.xml", "<configuration>\n<proprety/></configuration>".into(), [":2", "<property>"]),
        ("s.xml", "<beans/>".into(), ["s.xml:1", "<configuration>"]),
        ("s.xml", build_include_xml("absent.xml"), ["s.xml:2", "cannot include"]),
        ("s.xml", build_include_xml(&http_url), ["s.xml:2", "local file"]),
        ("s.xml", build_include_xml("s.xml"), ["s.xml:2", "limit of 8 levels"]),
        ("s.xml", "<a>".repeat(100_000), ["s.xml:1", "nesting exceeds the limit of 128"]),
        ("s.xml", build_entity_xml(&"x".repeat(10_000), 10_000), ["s.xml:1", "limit of 16 MiB"]),
        ("s.xml", build_entity_xml("&f;&f;", 1), ["s.xml:1", "plain text"]),
        ("s.toml", "\na.password = hunter2".into(), ["s.toml:2", "not valid TOML"]),
        ("s.toml", "a.b = 1\na.b.c = 2".into(), ["s.toml:2", "quote them"]),
        ("s.toml", "a.b = 1\n'a.b' = 2".into(), ["s.toml:", "also set at"]),
        ("s.toml", "a = ['x,hunter2']".into(), ["s.toml:1", "without commas"]),
        ("s.toml", format!("a = {}", "[".repeat(100_000)), ["s.toml:1", "not valid TOML"]),
        ("s.properties", "\na.password=\\uhunter2".into(), ["s.properties:2", "escape"]),
        ("s.properties", " ".repeat(5 << 20), ["s.properties", "limit of 4 MiB"]),
        ("s.yaml", "a: b".into(), ["s.yaml", ".toml"]),
    ];
    for (file_name, content, expected_fragments) in cases {
        assert_rejected(load_file(file_name, content), &expected_fragments);
    }
    assert_rejected(load_file("s.properties", b"a=1\nb=\xE9"), &["s.properties:2", "UTF-8"]);
    assert_rejected(load_paths(&["/absent/s.xml".into()]), &["/absent/s.xml", "cannot be read"]);
}

#[test]
fn properties_files_use_java_syntax() {
    let properties_text =
        "# in C:\\users\n! too\na.b = one, \\\n   two\na.c\\u00e9 x\\ty \na.d=1\na.d=2\n";
    let settings = load_file("s.properties", properties_text).unwrap();
    assert_eq!(settings.list("a.b"), ["one", "two"]);
    assert_eq!(settings.raw("a.cé"), Some("x\ty "));
    assert!(settings.invalid("a.d", "").to_string().contains("s.properties:7"));
}

#[test]
fn toml_values_are_converted_to_strings() {
    let toml_text = "[a.b]\nms = 20_000\nhex = 0xff\nids = ['x', 2]\nc = { on = false }";
    let settings = load_file("s.toml", toml_text).unwrap();
    let values =
        ["ms", "hex", "ids", "c.on"].map(|key| settings.get(&format!("a.b.{key}")).unwrap());
    assert_eq!(values, ["20000", "255", "x,2", "false"]);
}

proptest! {
    #![proptest_config(ha_fuzz::build_seeded_config(64))]

    #[test]
    fn printable_values_round_trip_in_every_format(value in "[ -~é€]{1,30}") {
        let xml = build_site_xml(&[("a.b", &value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))]);
        let escaped_value = value.replace('\\', "\\\\");
        let toml = format!("a.b = \"{}\"", escaped_value.replace('"', "\\\""));
        let properties = format!("a.b={}", escaped_value.replace(' ', "\\ "));
        for (file_name, file_content) in
            [("s.xml", xml), ("s.toml", toml), ("s.properties", properties)]
        {
            let settings = load_file(file_name, file_content).unwrap();
            prop_assert_eq!(settings.raw("a.b"), Some(value.as_str()), "{}", file_name);
        }
    }
}
