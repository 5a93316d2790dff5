//! Validates the alert rules, the dashboard and the manual with promtool and real scrapes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ha_tests::{Admin, Deployment, ZooKeeper, create_temp_dir, run_to_completion};
use serde_json::{Value, json};

use crate::fixture::{configure_usersync, wait_until_queued};
use crate::scrape::{Scrape, wait_for_metric};

const MANUAL_PATH: &str = "docs/monitoring.md";

fn get_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn read_repository_file(path: &str) -> String {
    fs::read_to_string(get_repository_path(path)).unwrap()
}

/// Runs promtool, which `tests/setup` installs, with `directory` as the working directory. A shell
/// interprets `arguments`.
#[track_caller]
fn run_promtool(directory: &Path, arguments: &str) {
    let script = format!("PATH=$PATH:$0 promtool {arguments}");
    let mut command = Command::new("sh");
    run_to_completion(
        command
            .args(["-c", &script])
            .arg(get_repository_path("target/tools"))
            .current_dir(directory),
    )
    .expect_exit_code(0);
}

/// Returns the identifiers in `text` that start with `ha_`.
fn find_metric_names(text: &str) -> BTreeSet<&str> {
    let identifiers =
        text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    identifiers.filter(|identifier| identifier.starts_with("ha_") && *identifier != "ha_").collect()
}

#[test]
fn alert_rules_pass_their_unit_tests_and_each_is_tested_and_documented() {
    run_promtool(&get_repository_path("conf/monitoring"), "check rules --lint-fatal alerts.yml");
    run_promtool(&get_repository_path("conf/monitoring"), "test rules alerts.test.yml");
    let rules = read_repository_file("conf/monitoring/alerts.yml");
    let alert_names = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: "));
    let (rule_tests, manual) = (
        read_repository_file("conf/monitoring/alerts.test.yml"),
        read_repository_file(MANUAL_PATH),
    );
    for alert_name in alert_names {
        assert!(rule_tests.contains(alert_name), "{alert_name} has no test");
        assert!(manual.contains(alert_name), "{alert_name} is not in the manual");
    }
}

/// Returns each query of the dashboard, with its Grafana variables substituted.
fn read_dashboard_queries() -> Vec<String> {
    let dashboard = read_repository_file("conf/monitoring/dashboard.json")
        .replace("$__rate_interval", "2m")
        .replace("$job", "ha")
        .replace("$service", "ranger-ugsync");
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().into()).collect()
}

/// Scrapes a UserSync instance as a standby, and again after it has taken over, synced, and failed
/// to connect to Admin.
fn scrape_before_and_after_takeover() -> (Scrape, Scrape) {
    let admin = Admin::new_fake();
    let deployment = configure_usersync(
        Deployment::with_election("ranger-ugsync", ZooKeeper::get_shared(), 2),
        &admin,
    );
    let leader = deployment.start_daemon("usersync", "id1");
    leader.wait_for_state("ACTIVE");
    wait_for_metric(&leader, "ha_changes_total", &[], 1.0);
    let standby = deployment.start_daemon("usersync", "id2");
    wait_until_queued(&standby);
    let standby_scrape = Scrape::from_instance(&standby);

    leader.terminate_and_wait();
    fs::write(deployment.dir().join("users.csv"), "alice,analysts\nbob,analysts\n").unwrap();
    wait_for_metric(&standby, "ha_changes_total", &[], 1.0);
    admin.refuse_connections();
    deployment.run_program("hactl", &["sync"], "id1").expect_exit_code(1);
    wait_for_metric(&standby, "ha_admin_errors_total", &[], 1.0);
    wait_for_metric(&standby, "ha_lease_renewal_duration_seconds_count", &[], 1.0);
    (standby_scrape, Scrape::from_instance(&standby))
}

#[test]
fn real_scrapes_populate_every_panel_and_contain_every_referenced_metric() {
    let (standby_scrape, leader_scrape) = scrape_before_and_after_takeover();
    let directory = create_temp_dir();
    fs::write(directory.path().join("scrape"), &leader_scrape.text).unwrap();
    run_promtool(directory.path(), "check metrics < scrape");

    let served_names = find_metric_names(&leader_scrape.text);
    for path in ["conf/monitoring/alerts.yml", "conf/monitoring/dashboard.json", MANUAL_PATH] {
        let text = read_repository_file(path);
        let unknown_names: Vec<_> =
            find_metric_names(&text).difference(&served_names).copied().collect();
        assert_eq!(unknown_names, [""; 0], "{path} references metrics that are not served");
    }

    let initial_values: BTreeMap<_, _> = standby_scrape.list_samples().collect();
    let series = leader_scrape.list_samples().map(|(series, value)| {
        let initial_value = initial_values.get(series).unwrap_or(&"_");
        let series = series.replacen('{', r#"{job="ha",instance="host2","#, 1);
        json!({"series": series, "values": format!("{initial_value} {initial_value} {initial_value} {value}")})
    });
    let query_tests = read_dashboard_queries().into_iter().map(|query| {
        // NaN is not equal to itself, and a fallback to zero would hide an empty query result.
        let query = query.replace("or vector(0)", "");
        let expr = format!("group(({query}) == ({query}))");
        json!({"expr": expr, "eval_time": "3m", "exp_samples": [{"labels": "{}", "value": 1}]})
    });
    let test_document = json!({"tests": [{
        "interval": "1m",
        "input_series": Value::from_iter(series),
        "promql_expr_test": Value::from_iter(query_tests),
    }]});
    fs::write(directory.path().join("panels.json"), test_document.to_string()).unwrap();
    run_promtool(directory.path(), "test rules panels.json");
}
