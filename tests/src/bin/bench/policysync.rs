//! Measures PolicySync between two real Admins, and Ranger's export and import for comparison.

use std::time::{Duration, Instant};

use ha_tests::{Admin, Deployment, ResourceUsage, ZooKeeper, block_on, build_http_client};
use serde_json::{Value, json};

use crate::commands;
use crate::samples::{Samples, Unit};
use crate::suite::{Goal, ResultCollector, Suite};

pub const SUITE: Suite = Suite {
    name: "policysync",
    title: "PolicySync",
    method: "\
One Hive service, between two real Admins that have been warmed up. Each policy has its own database
and two allow items, and one in five has a deny item. The peer is Admin's export followed by its import
with `updateIfExists`, into a separate service. `policysync once` uses `override`, and reads every
policy each time. The daemon's idle run is the duration that it reports.",
    analysis: "",
    run: run_suite,
};

const SERVICE_NAME: &str = "ranger-policysync";
const PEER_NAME: &str = "export and import";
const API_PATH: &str = "/service/public/v2/api";

fn run_suite(collector: &mut ResultCollector) {
    if Admin::get_real_url().and(Admin::get_real_target_url()).is_none() {
        return collector.skip_rows(
            "all rows",
            "RANGER_ADMIN_URL and RANGER_TARGET_ADMIN_URL are not both set",
        );
    }
    let admins = AdminPair { source: Admin::new_empty(), target: Admin::new_empty_target() };
    admins.create_policies("warm", 300);
    admins.time_first_copies("warm", 0);
    measure_service(collector, &admins, "small", (300, "300"), 3);
    if collector.includes_large_inputs {
        measure_service(collector, &admins, "large", (10_000, "10,000"), 1);
    } else {
        collector.skip_rows("10,000 policies", "they need --large");
    }
}

fn measure_service(
    collector: &mut ResultCollector,
    admins: &AdminPair,
    service_name: &str,
    (policy_count, size_label): (usize, &str),
    run_count: usize,
) {
    let format_row_name = |label: &str| format!("{label}, {size_label} policies");
    admins.create_policies(service_name, policy_count);
    let (policysync_times, peer_times): (Vec<_>, Vec<_>) =
        (0..run_count).map(|run_index| admins.time_first_copies(service_name, run_index)).unzip();
    let (policysync_times, peer_times) =
        (Samples::from_iter(policysync_times), Samples::from_iter(peer_times));
    collector
        .add_row(format_row_name("First copy"), policysync_times)
        .set_peer(PEER_NAME, peer_times)
        .add_goal(Goal::MinRatio(1.0));

    let (deployment, peer_service) =
        (admins.build_deployment(service_name, 0), format!("{service_name}_theirs0"));
    let peer_times = Samples::measure_repeatedly(0, run_count, || {
        admins.time_export_and_import(service_name, &peer_service)
    });
    let mut write_counts: Vec<f64> = Vec::new();
    let mut run_and_count_writes = || {
        let (duration, report) = time_once_command(&deployment);
        write_counts.push(
            report["changes"]
                .as_object()
                .expect("`changes` is an object of counts")
                .values()
                .flat_map(Value::as_u64)
                .sum::<u64>() as f64,
        );
        duration
    };
    let no_change_samples = Samples::measure_repeatedly(10, 10, &mut run_and_count_writes);
    collector
        .add_row(format_row_name("`policysync once`, no change"), no_change_samples)
        .set_peer(PEER_NAME, peer_times.clone())
        .add_goal(Goal::MinRatio(40.0));

    let mut source_policy =
        admins.source.get_json(&format!("{API_PATH}/service/{service_name}/policy/p0"));
    let one_change_samples = Samples::measure_repeatedly(0, 5, || {
        source_policy["description"] =
            format!("{}.", source_policy["description"].as_str().unwrap_or_default()).into();
        admins
            .source
            .put_json(&format!("{API_PATH}/policy/{}", source_policy["id"]), &source_policy);
        run_and_count_writes()
    });
    collector
        .add_row(format_row_name("`policysync once`, one policy changed"), one_change_samples)
        .set_peer(PEER_NAME, peer_times.clone());
    for (label, write_counts, max_write_count) in [
        ("Writes with no change", &write_counts[..20], 0.0),
        ("Writes for one changed policy", &write_counts[20..], 1.0),
    ] {
        collector
            .add_row(
                format_row_name(label),
                Samples::new(Unit::Count, write_counts.iter().copied()),
            )
            .add_goal(Goal::P99AtMost(max_write_count));
    }

    commands::measure_check_and_plan(
        collector,
        &deployment,
        "policysync",
        &format!("{size_label} policies"),
    );

    let zookeeper = ZooKeeper::start_with_production_config(1);
    let deployment = admins.configure_deployment(
        Deployment::with_election(SERVICE_NAME, &zookeeper, 2),
        service_name,
        0,
    );
    let daemon = deployment.start_daemon("policysync", "id1");
    let mut last_cycle = Value::Null;
    let idle_samples = Samples::measure_repeatedly(1, 10, || {
        let has_new_cycle = |status: &Value| {
            !status["last_cycle"].is_null()
                && status["last_cycle"]["started"] != last_cycle["started"]
        };
        last_cycle = daemon.wait_for_status("has run again", has_new_cycle)["last_cycle"].take();
        Duration::from_millis(
            last_cycle["duration_ms"].as_u64().expect("`duration_ms` is an integer"),
        )
    });
    collector
        .add_row(format_row_name("PolicySync's idle run"), idle_samples)
        .set_peer(PEER_NAME, peer_times)
        .add_goal(Goal::MinRatio(40.0));
    collector.add_row(
        format_row_name("Active PolicySync's peak memory"),
        Samples::from_bytes(
            ResourceUsage::from_pids(daemon.list_process_tree()).peak_resident_bytes,
        ),
    );
    let standby = deployment.start_daemon("policysync", "id2");
    collector
        .add_row(
            format_row_name("Standby PolicySync's memory"),
            commands::measure_standby_memory(&standby),
        )
        .add_goal(Goal::AtMost(15.0));
    let memory_samples = commands::measure_memory_after_switchover(&deployment, &daemon);
    collector
        .add_row(format_row_name("Standby PolicySync's memory after a term"), memory_samples)
        .add_goal(Goal::AtMost(15.0));
}

/// Returns the duration of `policysync once`, and its report.
fn time_once_command(deployment: &Deployment) -> (Duration, Value) {
    let (duration, report) =
        commands::run_command(deployment, "policysync", &["once", "--format", "json"]);
    (duration, serde_json::from_slice(&report).expect("the report is valid JSON"))
}

struct AdminPair {
    source: Admin,
    target: Admin,
}

impl AdminPair {
    fn create_policies(&self, service_name: &str, policy_count: usize) {
        self.source.create_service(service_name, "hive");
        let build_accesses = |access_types: &[&str]| {
            Value::from_iter(access_types.iter().map(|access_type| json!({"type": access_type})))
        };
        let build_policy = |index: usize| {
            let deny_items = [
                json!({"users": [format!("user{}", index % 47)], "accesses": build_accesses(&["drop"])}),
            ];
            let [database, wildcard] =
                [format!("db{index}"), "*".into()].map(|value| json!({"values": [value]}));
            json!({
                "service": service_name, "name": format!("p{index}"),
                "resources": {"database": database, "table": wildcard, "column": wildcard},
                "policyItems": [
                    {"users": [format!("user{}", index % 50)], "accesses": build_accesses(&["select", "update"])},
                    {"groups": [format!("group{}", index % 20)], "accesses": build_accesses(&["select"])},
                ],
                "denyPolicyItems": deny_items[..usize::from(index.is_multiple_of(5))],
            })
        };
        for batch in Vec::from_iter((0..policy_count).map(build_policy)).chunks(300) {
            let policies_json = json!({"policies": batch}).to_string();
            import_policies(&self.source, Admin::get_real_url(), "", &[("file", &policies_json)]);
        }
    }

    fn build_deployment(&self, service_name: &str, run_index: usize) -> Deployment {
        self.configure_deployment(Deployment::without_ha(SERVICE_NAME), service_name, run_index)
    }

    /// Configures `deployment` to copy `service_name` between the Admins' real URLs. Like the peer,
    /// PolicySync then bypasses the rig's proxy.
    fn configure_deployment(
        &self,
        deployment: Deployment,
        service_name: &str,
        run_index: usize,
    ) -> Deployment {
        let settings = [
            ("source.endpoint", Admin::get_real_url().expect("RANGER_ADMIN_URL is set")),
            (
                "dest.endpoint",
                Admin::get_real_target_url().expect("RANGER_TARGET_ADMIN_URL is set"),
            ),
            ("services", format!("{service_name}:{service_name}_ours{run_index}")),
            ("method", "override".into()),
            ("interval", "500ms".into()),
        ];
        deployment
            .with_settings(self.source.build_policysync_settings("source"))
            .with_settings(self.target.build_policysync_settings("dest"))
            .with_settings(settings.map(|(key, value)| (format!("ranger.policysync.{key}"), value)))
    }

    /// Times the first copy of `service_name` by PolicySync and by the peer, each into a new target
    /// service.
    fn time_first_copies(&self, service_name: &str, run_index: usize) -> (Duration, Duration) {
        let [policysync_service, peer_service] =
            ["ours", "theirs"].map(|suffix| format!("{service_name}_{suffix}{run_index}"));
        [&policysync_service, &peer_service]
            .into_iter()
            .for_each(|name| self.target.create_service(name, "hive"));
        (
            time_once_command(&self.build_deployment(service_name, run_index)).0,
            self.time_export_and_import(service_name, &peer_service),
        )
    }

    fn time_export_and_import(&self, source_service: &str, target_service: &str) -> Duration {
        let (started_at, source_url) =
            (Instant::now(), Admin::get_real_url().expect("RANGER_ADMIN_URL is set"));
        let export_url = format!(
            "{source_url}/service/plugins/policies/exportJson?serviceName={source_service}"
        );
        let policies_json = send_request(&self.source, |client| client.get(export_url));
        let parts = [
            ("file", &*policies_json),
            ("servicesMapJson", &json!({source_service: target_service}).to_string()),
        ];
        import_policies(&self.target, Admin::get_real_target_url(), "&updateIfExists=true", &parts);
        started_at.elapsed()
    }
}

fn import_policies(admin: &Admin, url: Option<String>, query: &str, parts: &[(&str, &str)]) {
    let format_part = |(part_name, part_body): &(&str, &str)| {
        format!(
            "--part\r\nContent-Disposition: form-data; name=\"{part_name}\"; filename=\"{part_name}.json\"\r\n\r\n{part_body}\r\n"
        )
    };
    let body = parts.iter().map(format_part).collect::<String>() + "--part--\r\n";
    let path = "service/plugins/policies/importPoliciesFromFile?createPrincipalsIfAbsent=true";
    let url = format!("{}/{path}{query}", url.expect("the URL of a real Admin is set"));
    send_request(admin, |client| {
        client.post(url).header("Content-Type", "multipart/form-data; boundary=part").body(body)
    });
}

fn send_request(
    admin: &Admin,
    build_request: impl FnOnce(&reqwest::Client) -> reqwest::RequestBuilder,
) -> String {
    let request = build_request(&build_http_client().build().expect("build an HTTP client"));
    block_on(async {
        let response = request
            .basic_auth("admin", Some(admin.get_password("admin")))
            .send()
            .await
            .expect("send the request to Admin");
        let (status, body) =
            (response.status(), response.text().await.expect("read the response body"));
        assert!(status.is_success(), "{status}: {body}");
        body
    })
}
