//! Tests of the policies, roles and zones that a cycle writes to the target.

use serde_json::{Value, json};

use crate::fixture::*;

/// Creates one policy of every kind, with the roles and the zone that they depend on.
pub fn populate_source(source: &ha_tests::Admin) {
    create_role(source, build_role("interns", &["ivy"], &[]));
    create_role(source, build_role("staff", &["sam"], &["interns"]));
    create_role(source, build_role("unused", &["uma"], &[]));
    create_zone(source, "prod_hive", "finance");
    let table_resources = json!({"database": {"values": ["hr"]}, "table": {"values": ["t"]}});
    let mut column_resources = table_resources.clone();
    column_resources["column"] = json!({"values": ["ssn"]});
    let extra_database =
        json!({"values": ["more", "less"], "isExcludes": false, "isRecursive": false});
    let select_accesses = json!([{"type": "select"}]);
    let build_mask_item = |user: &str, mask_type: &str| {
        let mask = json!({"dataMaskType": mask_type});
        json!({"users": [user], "accesses": select_accesses, "dataMaskInfo": mask})
    };
    for policy in [
        build_policy(
            "rich",
            json!({
                "description": "Ünïcode \"and\" <tags>",
                "policyLabels": ["pii", "eu"], "policyPriority": 1,
                "isAuditEnabled": false, "additionalResources": [{"database": extra_database}],
                "validitySchedules": [{"startTime": "2020/01/01 00:00:00", "timeZone": "UTC"}],
                "conditions": [{"type": "_expression", "values": ["IS_IN_GROUP('eu')"]}],
                "policyItems": build_items("roles", &["staff"]),
                "allowExceptions": build_items("users", &["ivy"]),
                "denyPolicyItems": build_items("groups", &["guests"]),
                "denyExceptions": build_items("users", &["zoë", "{OWNER}"]),
            }),
        ),
        build_policy(
            "off",
            json!({
                "isEnabled": false, "isDenyAllElse": true,
                "policyItems": build_items("users", &["ann"]),
            }),
        ),
        build_policy(
            "finance",
            json!({"zoneName": "finance", "policyItems": build_items("users", &["fay"])}),
        ),
        build_policy(
            "mask",
            json!({
                "policyType": 1, "resources": column_resources,
                "dataMaskPolicyItems": [
                    build_mask_item("sam", "MASK_NONE"), build_mask_item("ann", "MASK_HASH"),
                ],
            }),
        ),
        build_policy(
            "rows",
            json!({
                "policyType": 2, "resources": table_resources,
                "rowFilterPolicyItems": [{
                    "groups": ["public"], "accesses": select_accesses,
                    "rowFilterInfo": {"filterExpr": "a = 'b'"},
                }],
            }),
        ),
    ] {
        create_policy(source, "prod_hive", policy);
    }
    let tag_resources = json!({"tag": {"values": ["PII"]}});
    let deny_items = json!([{"roles": ["interns"], "accesses": [{"type": "hive:select"}]}]);
    create_policy(
        source,
        "prod_tag",
        json!({"name": "pii", "resources": tag_resources, "denyPolicyItems": deny_items}),
    );
}

/// Asserts that the target has a copy of everything from [`populate_source`] that is in use.
#[track_caller]
pub fn assert_target_equals_source(PolicySyncFixture { source, target }: &PolicySyncFixture) {
    assert_eq!(fetch_policies(target, "dr_hive"), fetch_policies(source, "prod_hive"));
    assert_eq!(fetch_policies(target, "dr_tag"), fetch_policies(source, "prod_tag"));
    let expected_zones =
        source.get_json(&format!("{API_PATH}/zones")).to_string().replace("prod_", "dr_");
    assert_eq!(
        normalize_json(&target.get_json(&format!("{API_PATH}/zones"))),
        normalize_json(&serde_json::from_str(&expected_zones).unwrap())
    );
    for role_path in ["staff", "interns"].map(|name| format!("{API_PATH}/roles/name/{name}")) {
        assert_eq!(
            normalize_json(&target.get_json(&role_path)),
            normalize_json(&source.get_json(&role_path))
        );
    }
}

#[test]
fn every_policy_type_is_copied_with_its_dependencies_and_a_second_cycle_writes_nothing() {
    let fixture = PolicySyncFixture::new();
    populate_source(&fixture.source);
    fixture.run_once(OVERRIDE_SETTINGS, 0);
    assert_target_equals_source(&fixture);
    assert_eq!(
        fixture.target.send_request("GET", &format!("{API_PATH}/roles/name/unused"), None).status,
        400
    );
    assert!(fixture.source.journal().list_writes().is_empty());

    let initial_write_count = fixture.count_target_writes();
    for settings in [OVERRIDE_SETTINGS, MIRROR_SETTINGS, &[]] {
        assert_eq!(fixture.run_once(settings, 0)["changes"], json!({}));
    }
    assert_eq!(fixture.count_target_writes(), initial_write_count);
}

#[test]
fn merge_keeps_the_targets_users_and_denies_and_override_does_not() {
    let fixture = PolicySyncFixture::new();
    create_policy(&fixture.source, "prod_hive", build_allow_policy("sales", &["user2", "mallory"]));
    let mut target_policy = build_allow_policy("sales", &["user1"]);
    target_policy["denyPolicyItems"] = build_items("users", &["mallory"]);
    create_policy(&fixture.target, "dr_hive", target_policy);
    create_policy(&fixture.target, "dr_hive", build_allow_policy("local", &["user1"]));
    let fetch_users = |item_list_field: &str| {
        fetch_policies(&fixture.target, "dr_hive")["sales"][item_list_field][0]["users"].clone()
    };

    let report = fixture.run_once(&[], 0);
    assert_eq!(
        (fetch_users("policyItems"), fetch_users("denyPolicyItems")),
        (json!(["mallory", "user1", "user2"]), json!(["mallory"]))
    );
    assert_eq!(
        (&report["changes"], fixture.count_target_writes()),
        (&json!({"policies_updated": 1}), 1)
    );
    let warnings = report["warnings"].to_string();
    assert!(
        warnings.contains("the target takes precedence") && warnings.contains("The merge widened"),
        "{warnings}"
    );

    fixture.run_once(OVERRIDE_SETTINGS, 0);
    assert_eq!(
        (fetch_users("policyItems"), fetch_users("denyPolicyItems")),
        (json!(["mallory", "user2"]), Value::Null)
    );
    assert!(fetch_policies(&fixture.target, "dr_hive").contains_key("local"));
    assert_eq!(fixture.run_once(MIRROR_SETTINGS, 0)["changes"], json!({"policies_deleted": 1}));
}

#[test]
fn a_new_zone_does_not_keep_the_default_policies_that_the_source_has_deleted() {
    let fixture = PolicySyncFixture::new();
    create_zone(&fixture.source, "prod_hive", "finance");
    let source_policies = fixture.source.get_json(&format!(
        "{API_PATH}/policy?serviceName=prod_hive&fetchZoneAndUnzonePolicies=true"
    ));
    for policy in source_policies
        .as_array()
        .unwrap()
        .iter()
        .filter(|policy| policy["zoneName"] == "finance")
        .skip(1)
    {
        fixture.source.delete_path(&format!("{API_PATH}/policy/{}", policy["id"]));
    }
    fixture
        .target
        .inject_fault(ha_tests::Fault::respond_with_status(400).for_requests_matching("DELETE"));
    fixture.run_once(&[], 1);
    fixture.target.clear_faults();
    fixture.run_once(&[], 0);
    let expected_policies = fetch_policies(&fixture.source, "prod_hive");
    assert!(fetch_policies(&fixture.target, "dr_hive").keys().eq(expected_policies.keys()));

    // Only the last write assigns resources to the zone, after all of its policies are written.
    let writes = fixture.target.journal().list_writes();
    let is_resource_assignment = |write: &ha_tests::JournalEntry| {
        write.path.contains("/zones")
            && write.parse_json()["services"]["dr_hive"]["resources"] != json!([])
    };
    assert_eq!(writes.iter().position(is_resource_assignment), Some(writes.len() - 1));
}

#[test]
fn delete_extra_removes_a_service_from_a_zone_that_only_the_target_has() {
    let fixture = PolicySyncFixture::new();
    create_zone(&fixture.target, "dr_hive", "finance");
    let fetch_zone = || fixture.target.get_json(&format!("{API_PATH}/zones/name/finance"));
    fixture.run_once(OVERRIDE_SETTINGS, 0);
    assert!(fetch_zone()["services"]["dr_hive"].is_object());
    fixture.run_once(MIRROR_SETTINGS, 0);
    assert_eq!(fetch_zone()["services"], Value::Null);
    assert_eq!(
        fetch_policies(&fixture.target, "dr_hive"),
        fetch_policies(&fixture.source, "prod_hive")
    );
}

#[test]
fn swapped_resources_and_cyclically_nested_roles_are_copied() {
    let fixture = PolicySyncFixture::new();
    let mut inner_role = create_role(&fixture.source, build_role("inner", &["ann"], &[]));
    create_role(&fixture.source, build_role("outer", &["bob"], &["inner"]));
    inner_role["roles"] = json!([{"name": "outer", "isAdmin": false}]);
    fixture.source.put_json(&format!("{API_PATH}/roles/{}", inner_role["id"]), &inner_role);
    let policy_a = create_policy(
        &fixture.source,
        "prod_hive",
        build_policy("a", json!({"policyItems": build_items("roles", &["inner"])})),
    );
    let policy_b = create_policy(&fixture.source, "prod_hive", build_allow_policy("b", &["bob"]));
    fixture.run_once(OVERRIDE_SETTINGS, 0);
    for role_path in ["inner", "outer"].map(|name| format!("{API_PATH}/roles/name/{name}")) {
        assert_eq!(
            normalize_json(&fixture.target.get_json(&role_path)),
            normalize_json(&fixture.source.get_json(&role_path))
        );
    }

    for (policy, database) in [(&policy_a, "spare"), (&policy_b, "a"), (&policy_a, "b")] {
        update_policy(
            &fixture.source,
            policy,
            "resources",
            json!({"database": {"values": [database]}}),
        );
    }
    fixture.run_once(OVERRIDE_SETTINGS, 0);
    assert_eq!(
        fetch_policies(&fixture.target, "dr_hive"),
        fetch_policies(&fixture.source, "prod_hive")
    );
}

#[test]
fn users_groups_values_and_prefixes_are_mapped_and_a_collision_is_reported() {
    let fixture = PolicySyncFixture::new();
    let url_resources = json!({"url": {"values": ["hdfs://nn:8020/w/t"], "isRecursive": true}});
    create_policy(
        &fixture.source,
        "prod_hive",
        build_policy(
            "url",
            json!({"resources": url_resources, "policyItems": build_items("groups", &["eu"])}),
        ),
    );
    for name in ["sales", "north", "south"] {
        create_policy(&fixture.source, "prod_hive", build_allow_policy(name, &["ann.b"]));
    }
    let mapping_settings = [
        ("map.user.ann.b", "anna"),
        ("map.group.eu", "europe"),
        ("map.resource.database.sales", "dr_sales"),
        ("map.resource.database.north", "south"),
        ("map.resource.url.hdfs://nn:8020/w", "s3a://bucket"),
    ];
    let error = fixture.run_once(&mapping_settings, 1)["error"].to_string();
    assert!(error.contains("north") && error.contains("neither is copied"), "{error}");

    let target_policies = fetch_policies(&fixture.target, "dr_hive");
    assert!(!target_policies.contains_key("north") && !target_policies.contains_key("south"));
    assert_eq!(target_policies["sales"]["resources"]["database"]["values"], json!(["dr_sales"]));
    assert_eq!(target_policies["sales"]["policyItems"][0]["users"], json!(["anna"]));
    assert_eq!(target_policies["url"]["resources"]["url"]["values"], json!(["s3a://bucket/t"]));
    assert_eq!(target_policies["url"]["policyItems"][0]["groups"], json!(["europe"]));
}

#[test]
fn plan_prints_the_changes_and_writes_nothing() {
    let fixture = PolicySyncFixture::new();
    create_policy(&fixture.source, "prod_hive", build_allow_policy("sales", &["ann"]));
    let expected_output = r#"create policy "sales" of dr_hive
    on database "sales"
  + allow user "ann": select  (widens access)
A cycle would end with 1 policies created.
"#;
    assert_eq!(fixture.run_policysync(&["plan"], &[]).expect_exit_code(0).stdout, expected_output);
    let plan =
        fixture.run_policysync(&["plan", "--format", "json"], &[]).expect_exit_code(0).parse_json();
    let change = &plan["changes"][0];
    assert_eq!(
        json!([change["action"], change["kind"], change["name"], change["widens"]]),
        json!(["create", "policy", "sales", true])
    );
    assert_eq!(fixture.count_target_writes(), 0);
}
