//! One cycle produces the same rows as a recorded cycle of Ranger's UserSync.

use std::fs;

use ha_tests::directory::Slapd;
use ha_tests::get_recording_path;

use crate::fixture::UserSyncFixture;

fn assert_matches_recording(case: &str) {
    let case_directory = get_recording_path(&format!("usersync/{case}"));
    let mut fixture = UserSyncFixture::without_ha();
    fixture.deployment =
        fixture.deployment.with_config_file(case_directory.join("site.properties"));
    let mut expected = fs::read_to_string(case_directory.join("expected.json")).unwrap();
    let slapd = fs::read_to_string(case_directory.join("directory.ldif"))
        .map(|ldif| Slapd::builder().start_server(&ldif));
    if let Ok(slapd) = &slapd {
        fixture = fixture.with_qualified_settings(slapd.login_settings());
        expected = expected.replace("ldap://LDAP", &slapd.url());
    }
    let expected: serde_json::Value = serde_json::from_str(&expected).unwrap();

    fixture.run_cycle();
    let actual = fixture.admin.dump_users_and_groups();
    assert_eq!(actual, expected);
    // Ranger compares `otherAttributes` as text, so the order of its keys must match too.
    for kind in ["users", "groups"] {
        for (name, row) in expected[kind].as_object().unwrap() {
            let attributes = &actual[kind][name]["otherAttributes"];
            assert_eq!(attributes.to_string(), row["otherAttributes"].to_string());
        }
    }
    fixture.assert_converged();
    assert_eq!(fixture.admin.list_audits().len(), 2);
}

/// Defines a test for each `$case`, which names a directory in `tests/recorded/usersync`, with
/// underscores in place of hyphens.
macro_rules! define_recorded_tests {
    ($($case:ident)*) => {$(
        #[test]
        fn $case() {
            assert_matches_recording(&stringify!($case).replace('_', "-"));
        }
    )*};
}

define_recorded_tests! {
    unix_defaults unix_bounds
    file_text file_text_dn_names file_json_case file_name_validation file_regex_rules
    file_role_rules file_role_whitelist
    ldap_both ldap_groups_only ldap_users_only ldap_posix ldap_bases_filters_paging
    ldap_other_attributes ldap_nested_1 ldap_nested_2 ldap_nested_4
}
