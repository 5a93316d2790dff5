//! Randomized tests: after any sequence of changes, faults and failovers, Admin converges to the
//! result of an initial sync without a further full cycle, and another cycle changes nothing.
//!
//! `USERSYNC_HISTORIES=N` runs `N` random sequences for each search configuration.

use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use ha_tests::directory::{
    BASE_LDIF, Slapd, build_delete_ldif, build_group_dn, build_group_ldif, build_modify_ldif,
    build_person_dn, build_person_ldif, build_rename_ldif,
};
use ha_tests::{Admin, Deployment, Fault, Signal, wait_for_single_active, wait_until};
use serde_json::Value;

use crate::fixture::{
    DELETES_ENABLED, GROUPS_ONLY, ROLE_RULES_KEY, SERVICE_NAME, USERS_ONLY, UserSyncFixture,
    is_audit_record,
};

const STEP_COUNT: usize = 60;
const NESTED_OU_DN: &str = "ou=far,ou=people,dc=example,dc=com";

/// Returns the LDIF of one random change, which the server may reject.
fn generate_change(rng: &mut Rng) -> String {
    let (uid, cn) = (format!("u{}", rng.u8(..5)), format!("g{}", rng.u8(..3)));
    let mut choose_dn = |uid: &str| match rng.u8(..6) {
        0 => format!("uid={uid},{NESTED_OU_DN}"),
        1 => format!("uid={uid},dc=example,dc=com"),
        _ => build_person_dn(uid),
    };
    let user_dn = choose_dn(&uid);
    let moved_user_dn = choose_dn(&uid);
    let group_dn = build_group_dn(&cn);
    let other_group_dn = build_group_dn(&format!("g{}", rng.u8(..4)));
    match rng.u8(..16) {
        0 => build_person_ldif(&uid),
        1 => build_group_ldif(&cn, [uid]),
        2 => build_delete_ldif(&user_dn),
        3 => build_delete_ldif(&group_dn),
        4 | 5 => build_rename_ldif(&user_dn, &moved_user_dn),
        6 => build_rename_ldif(&user_dn, &build_person_dn(&format!("u{}", rng.u8(..7)))),
        7 => build_rename_ldif(&group_dn, &other_group_dn),
        8 => build_modify_ldif(&user_dn, "replace", "title", &rng.u8(..).to_string()),
        9 => build_modify_ldif(&group_dn, "add", "member", &other_group_dn),
        10 | 11 => build_modify_ldif(&group_dn, "delete", "member", &user_dn),
        _ => build_modify_ldif(&group_dn, "add", "member", &user_dn),
    }
}

fn configure_source(
    fixture: UserSyncFixture,
    slapd: &Slapd,
    search_settings: &[(&str, &str)],
) -> UserSyncFixture {
    fixture.with_directory(slapd).with_settings(search_settings).with_settings(&[
        DELETES_ENABLED,
        (ROLE_RULES_KEY, "ROLE_SYS_ADMIN:g:g0&ROLE_ADMIN_AUDITOR:g:g1"),
        ("ldap.user.otherattributes", "title"),
    ])
}

fn dump_visible_rows(admin: &Admin) -> Value {
    let mut dump = admin.dump_users_and_groups();
    for rows in dump.as_object_mut().unwrap().values_mut() {
        rows.as_object_mut().unwrap().retain(|_, row| row["visible"] == 1);
    }
    dump
}

fn run_random_sequence(seed: u64, search_settings: &[(&str, &str)]) {
    let builder = Slapd::builder()
        .with_overlay("syncprov")
        .with_overlay("memberof")
        .with_config_line("memberof-refint TRUE");
    // In a name collision the result depends on the order of syncs, so the `unique` overlay
    // prevents collisions.
    let builder = builder.with_overlay("unique").with_config_line("unique_uri ldap:///?uid?sub");
    let nested_ou_ldif =
        format!("dn: {NESTED_OU_DN}\nobjectClass: organizationalUnit\nou: far\n\n");
    let users_ldif = ["anchor", "u0", "u1", "u2", "u3"].map(build_person_ldif).concat();
    let slapd = builder.start_server(&[BASE_LDIF, &nested_ou_ldif, &users_ldif].concat());
    slapd.apply_ldif(
        &[
            build_group_ldif("anchors", ["anchor"]),
            build_group_ldif("g0", ["u0", "u1"]),
            build_group_ldif("g1", ["u1"]),
        ]
        .concat(),
    );
    let fixture = configure_source(UserSyncFixture::with_two_instances(), &slapd, search_settings);
    let mut instances = fixture.deployment.start_all("usersync");

    let mut rng = Rng::with_seed(seed);
    for step in 0..STEP_COUNT {
        // A full read follows every fault, so the last third of the steps injects no faults, in
        // order to test the change feed.
        let action = if step < STEP_COUNT * 2 / 3 { rng.u8(..20) } else { u8::MAX };
        match action {
            0 => fixture.admin.inject_fault(
                Fault::respond_with_status(503)
                    .for_requests_matching("POST")
                    .skip_requests(rng.usize(..3))
                    .limit_requests(1),
            ),
            1 => fixture.admin.inject_fault(
                Fault::respond_with_body(404, "").for_requests_matching("POST").limit_requests(2),
            ),
            2 | 3 => {
                let active_index = wait_for_single_active(&instances);
                instances[active_index].send_signal(if action == 2 {
                    Signal::SIGTERM
                } else {
                    Signal::SIGKILL
                });
                instances[1 - active_index].wait_for_state("ACTIVE");
                instances[active_index].kill_all();
                instances[active_index] =
                    fixture.deployment.start_daemon("usersync", instances[active_index].id());
            }
            _ => {
                let ldif = generate_change(&mut rng);
                if slapd.try_apply_ldif(&ldif) {
                    println!("seed {seed}, step {step}: {}", ldif.trim().replace('\n', " | "));
                    // This delay only varies which changes share a cycle.
                    thread::sleep(Duration::from_millis(rng.u64(..150)));
                }
            }
        }
    }

    fixture.admin.clear_faults();
    let reference_fixture = configure_source(
        UserSyncFixture::new(Admin::new_fake(), Deployment::without_ha(SERVICE_NAME)),
        &slapd,
        search_settings,
    );
    reference_fixture.run_cycle();
    let expected_rows = dump_visible_rows(&reference_fixture.admin);
    println!("seed {seed} must end with {}", reference_fixture.format_users());
    // The visible rows can match while the cycle still changes the roles of hidden users.
    wait_until("Admin equals the reference and the cycle has written its audit record", || {
        dump_visible_rows(&fixture.admin) == expected_rows
            && fixture.admin.journal().list_writes().last().is_some_and(is_audit_record)
    });
    let initial_change_count = fixture.list_changes().len();
    fixture.deployment.run_program("hactl", &["sync"], "id1").expect_exit_code(0);
    assert_eq!(fixture.list_changes()[initial_change_count..], [""; 0]);
    fixture.admin.journal().assert_one_writer();
}

fn run_random_sequences(first_seed: u64, search_settings: &[(&str, &str)]) {
    let sequence_count = env::var("USERSYNC_HISTORIES").map_or(1, |count| count.parse().unwrap());
    for seed in (first_seed..).take(sequence_count) {
        run_random_sequence(seed, search_settings);
    }
}

#[test]
fn admin_converges_with_both_searches_and_nested_groups() {
    run_random_sequences(1000, &[("ldap.grouphierarchylevels", "3")]);
}

#[test]
fn admin_converges_with_users_filtered_by_group() {
    run_random_sequences(2000, &[("ldap.groupnames", "cn=anchors;cn=g0;cn=g1")]);
}

#[test]
fn admin_converges_with_users_only() {
    run_random_sequences(3000, &[USERS_ONLY]);
}

#[test]
fn admin_converges_with_groups_only() {
    run_random_sequences(4000, &[GROUPS_ONLY]);
}
