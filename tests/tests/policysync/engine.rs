//! Verifies a copy with Ranger's policy engine as the test oracle. Run by `make policy-engine`.

use std::fs;
use std::process::Command;

use fastrand::Rng;
use ha_tests::{Admin, create_temp_dir, run_to_completion};
use serde_json::{Value, json};

use crate::fixture::*;

const ENGINE_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/policy-engine");

const USERS: &[&str] = &["ann", "bob", "cat", "dan", "eve", "fay"];
const GROUPS: &[&str] = &["eu", "us", "asia"];
const ROLES: &[&str] = &["r0", "r1", "r2", "r3"];
const ACCESSES: &[&str] = &["select", "update", "drop"];
const TAGS: &[&str] = &["PII", "SECRET", "NONE", "NONE"];
const DATABASES: &[&str] = &["hr", "sales", "finance", "legal"];
const TABLES: &[&str] = &["t1", "t2", "u1"];
const COLUMNS: &[&str] = &["a", "b"];

#[test]
#[ignore = "needs two real Admins; run `make policy-engine`"]
fn after_an_override_the_engine_returns_the_same_decisions_for_both_sides() {
    assert!(
        Admin::get_real_url().and(Admin::get_real_target_url()).is_some(),
        "set RANGER_ADMIN_URL and RANGER_TARGET_ADMIN_URL"
    );
    let fixture = PolicySyncFixture::new();
    let mut rng = Rng::with_seed(1);
    populate_admin(&fixture.source, "prod", &["finance", "legal"], &mut rng);
    populate_admin(&fixture.target, "dr", &["legal", "hr"], &mut rng);
    let request_fields = [USERS, GROUPS, ACCESSES, TAGS, DATABASES, TABLES, COLUMNS];
    let generate_request =
        |_| request_fields.map(|candidates| pick_random(&mut rng, candidates)).join(" ") + "\n";
    let requests: String = (0..20_000).map(generate_request).collect();

    let expected_decisions = evaluate_requests(&fixture.source, "prod_hive", &requests);
    for marker in ["allowed", "denied", "undecided", "zone=finance", "mask=MASK_", "filter=id"] {
        let match_count =
            expected_decisions.iter().filter(|decision| decision.contains(marker)).count();
        println!("{match_count} decisions contain {marker}");
        assert!(
            match_count >= 100,
            "too few decisions contain {marker}: {match_count} of at least 100"
        );
    }
    let find_differences = || {
        let actual_decisions = evaluate_requests(&fixture.target, "dr_hive", &requests);
        assert_eq!(actual_decisions.len(), expected_decisions.len());
        let comparisons = requests.lines().zip(expected_decisions.iter().zip(actual_decisions));
        Vec::from_iter(comparisons.filter(|(_, (expected, actual))| *expected != actual))
    };
    let initial_difference_count = find_differences().len();
    assert!(
        initial_difference_count > 1000,
        "only {initial_difference_count} decisions differ initially"
    );

    let settings =
        [MIRROR_SETTINGS, &[("services", "prod_hive:dr_hive, prod_tag:dr_tag")]].concat();
    println!(
        "{initial_difference_count} decisions differ before the cycle; its changes: {}",
        fixture.run_once(&settings, 0)["changes"]
    );
    let differences = find_differences();
    assert!(
        differences.is_empty(),
        "{} decisions differ, such as {:?}",
        differences.len(),
        differences[0]
    );
    assert_eq!(fixture.run_once(&settings, 0)["changes"], json!({}));
}

/// Returns the engine's decision for each line of `requests`, with the policies of `service`.
fn evaluate_requests(admin: &Admin, service: &str, requests: &str) -> Vec<String> {
    let directory = create_temp_dir();
    let download_json =
        |path: &str| admin.get_json(&format!("/service/{path}/{service}")).to_string();
    let files = [
        ("policies", download_json("plugins/secure/policies/download")),
        ("roles", download_json("roles/secure/download")),
        ("requests", requests.to_owned()),
    ];
    let mut java_command = Command::new("java");
    java_command.current_dir(directory.path()).args([
        "-XX:TieredStopAtLevel=1",
        "-cp",
        &format!("{ENGINE_DIRECTORY}:{ENGINE_DIRECTORY}/lib/*"),
        "Decide",
    ]);
    for (name, text) in files {
        fs::write(directory.path().join(name), text).unwrap();
        java_command.arg(name);
    }
    run_to_completion(&mut java_command).expect_exit_code(0);
    fs::read_to_string(directory.path().join("requests.decided"))
        .unwrap()
        .lines()
        .map(String::from)
        .collect()
}

/// Creates random roles and policies in `admin`. The source and the target use the same small sets
/// of names, so that every kind of collision occurs.
fn populate_admin(admin: &Admin, service_prefix: &str, zones: &[&str], rng: &mut Rng) {
    for (index, name) in ROLES.iter().enumerate() {
        let nested_roles = Vec::from_iter(ROLES[..index].last().copied().filter(|_| rng.bool()));
        create_role(admin, build_role(name, &[pick_random(rng, USERS)], &nested_roles));
    }
    let hive_service = format!("{service_prefix}_hive");
    for zone in zones {
        create_zone(admin, &hive_service, zone);
    }
    let mut policies =
        Vec::from_iter((0..90).map(|_| (hive_service.clone(), generate_hive_policy(rng, zones))));
    for tag in &TAGS[..2] {
        let item_list_field = pick_random(rng, &["policyItems", "denyPolicyItems"]);
        let resources = json!({"tag": {"values": [tag]}});
        let policy = json!({"name": tag, "resources": resources, item_list_field: [generate_item(rng, "hive:")]});
        policies.push((format!("{service_prefix}_tag"), policy));
    }
    for (service, mut policy) in policies {
        policy["service"] = service.into();
        let response = admin.send_request(
            "POST",
            &format!("{API_PATH}/policy?createPrincipalsIfAbsent=true"),
            Some(&policy),
        );
        // Admin's error codes for a duplicate policy name and for duplicate resources.
        let is_duplicate = ["3006", "3010"].iter().any(|code| response.body.contains(code));
        assert!(response.status == 200 || is_duplicate, "{}", response.body);
    }
}

fn generate_hive_policy(rng: &mut Rng, zones: &[&str]) -> Value {
    let database = pick_random(rng, DATABASES);
    let mut policy = json!({
        "name": format!("p{}", rng.u8(..120)),
        "zoneName": zones.contains(&database).then_some(database),
        "isEnabled": rng.u8(..8) > 0,
        "policyPriority": u8::from(rng.u8(..8) == 0),
        "resources": {
            "database": {"values": [database]},
            "table": {"values": [pick_random(rng, TABLES)]},
        },
    });
    if rng.u8(..8) == 0 {
        let start_time = pick_random(rng, &["2001/01/01 00:00:00", "2999/01/01 00:00:00"]);
        policy["validitySchedules"] = json!([{"startTime": start_time}]);
    }
    let generate_ordered_items = |rng: &mut Rng, field: &str, choices: [Value; 2]| {
        Value::from_iter(choices.map(|choice| {
            let mut item = generate_item(rng, "");
            item["accesses"] = json!([{"type": "select"}]);
            item[field] = choice;
            item
        }))
    };
    match rng.u8(..6) {
        0 => {
            policy["resources"]["column"] = json!({"values": [pick_random(rng, COLUMNS)]});
            let masks =
                ["MASK_NULL", "MASK_HASH"].map(|mask_type| json!({"dataMaskType": mask_type}));
            policy["policyType"] = 1.into();
            policy["dataMaskPolicyItems"] = generate_ordered_items(rng, "dataMaskInfo", masks);
        }
        1 => {
            let filters = [(); 2].map(|()| json!({"filterExpr": format!("id>{}", rng.u8(..))}));
            policy["policyType"] = 2.into();
            policy["rowFilterPolicyItems"] = generate_ordered_items(rng, "rowFilterInfo", filters);
        }
        variant => {
            // Variant 2 has no deny lists, so it can set `isDenyAllElse`.
            let tables = [pick_random(rng, &["t*", "*", "t1", "u1"])];
            policy["resources"]["table"] =
                json!({"values": tables, "isExcludes": rng.u8(..6) == 0});
            policy["resources"]["column"] = json!({"values": [pick_random(rng, &["*", "a", "b"])]});
            policy["isDenyAllElse"] = (variant == 2 && rng.u8(..3) == 0).into();
            let item_list_fields =
                ["policyItems", "allowExceptions", "denyPolicyItems", "denyExceptions"];
            for item_list_field in
                &item_list_fields[..if variant == 2 { 2 } else { rng.usize(1..=4) }]
            {
                policy[item_list_field] = json!([generate_item(rng, "")]);
            }
        }
    }
    policy
}

fn generate_item(rng: &mut Rng, access_prefix: &str) -> Value {
    let accesses =
        [(); 2].map(|()| json!({"type": format!("{access_prefix}{}", pick_random(rng, ACCESSES))}));
    let (principal_field, names) =
        [("users", USERS), ("groups", GROUPS), ("roles", ROLES)][rng.usize(..3)];
    let principals = [pick_random(rng, names), pick_random(rng, names)];
    json!({"accesses": accesses, principal_field: principals})
}

fn pick_random<'a>(rng: &mut Rng, candidates: &[&'a str]) -> &'a str {
    candidates[rng.usize(..candidates.len())]
}
