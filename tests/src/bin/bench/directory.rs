//! Measures how UserSync's CPU time and memory grow with the size of the directory.

use std::thread::sleep;
use std::time::Duration;

use ha_tests::directory::{BASE_LDIF, Slapd, build_population_ldif};
use ha_tests::{Admin, Deployment, ResourceUsage};

use crate::samples::Samples;
use crate::suite::{Goal, ResultCollector, Suite};

pub const SUITE: Suite = Suite {
    name: "directory",
    title: "Large directories",
    method: "\
UserSync's CPU time and peak memory, from its launch to the end of its first cycle, with OpenLDAP and
the fake Admin. There is one group for every 20 users, and each user is in five groups. A *first sync*
writes everything. A *start* follows it, reads and plans, and finds no change.",
    analysis: "",
    run: run_suite,
};

fn run_suite(collector: &mut ResultCollector) {
    for (user_count, size_label) in collector.sizes() {
        let slapd = Slapd::builder()
            .with_overlay("syncprov")
            .start_server(&[BASE_LDIF, &build_population_ldif("team", user_count)].concat());
        let admin = Admin::new_fake();
        admin.create_service("bench", "hive");
        let deployment = Deployment::without_ha("ranger-ugsync")
            .with_settings(admin.usersync_settings())
            .with_settings(slapd.settings());
        for cycle_label in ["first sync", "start"] {
            let ResourceUsage { cpu_time, peak_resident_bytes, .. } =
                measure_first_cycle(&deployment);
            collector.add_row(
                format!("CPU time of a {cycle_label}, {size_label} users"),
                Samples::from_duration(cpu_time),
            );
            let memory_row = collector.add_row(
                format!("Peak memory of a {cycle_label}, {size_label} users"),
                Samples::from_bytes(peak_resident_bytes),
            );
            if user_count == 100_000 {
                memory_row.add_goal(Goal::AtMost(150.0));
            }
        }
    }
}

fn measure_first_cycle(deployment: &Deployment) -> ResourceUsage {
    let daemon = deployment.start_daemon("usersync", "id1");
    // A cycle that fails also ends the wait.
    let has_run_cycle = || !daemon.fetch_status()["last_cycle"].is_null();
    while !has_run_cycle() && daemon.exit_status().is_none() {
        sleep(Duration::from_millis(200));
    }
    assert!(!daemon.fetch_status()["last_success"].is_null(), "{}", daemon.read_log());
    ResourceUsage::from_pids(daemon.list_process_tree())
}
