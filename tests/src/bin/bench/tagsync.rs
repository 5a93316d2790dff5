//! Measures TagSync from Atlas to Admin, and Ranger's Java TagSync for comparison.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ha_tests::{
    Admin, Atlas, Deployment, Instance, JavaDaemon, Kafka, ResourceUsage, Signal, Topic, ZooKeeper,
    wait_for_single_active, wait_for_value,
};
use serde_json::{Value, json};

use crate::commands;
use crate::samples::{Samples, Unit};
use crate::suite::{Goal, ResultCollector, Suite};

pub const SUITE: Suite = Suite {
    name: "tagsync",
    title: "TagSync",
    method: "\
One Kafka broker, and a real Admin that has been warmed up. Each notification adds one tag to a new
Hive database. A backlog is timed from the launch of the process to its last commit; Java runs with
`max.batch.size` 1 and 100, and its better time counts. A single notification is timed from before it is
sent until Admin has responded to the import, and a takeover from the leader's SIGTERM to the same
point. A download is timed from its first search to its end, in a process that has downloaded before,
from a fake Atlas. Peak memory is measured with the fake Admin; one in ten of the million records has a
tag.",
    analysis: "\
A backlog is limited by Admin, which stores tags row by row, and increments the service's tag version
in a separate transaction. A bare HTTP client that only sends imports of 50 resources needs, per 5,000
resources, 11 s with one request at a time, 4.9 s with two, 4.4 s with three and 5.5 s with four. From
three requests on, Admin and PostgreSQL use 1.8 of the two cores, and batches of 20 or 100 are no
faster. `tagsync` also lists Admin's resources once per term (10,000 to 30,000 here) to detect moves
and renames, and shares the cores with Kafka. An instance that has read from Kafka keeps about 1.5 MB of
librdkafka mapped as a standby.",
    run: run_suite,
};

const BACKLOG_SIZE: usize = 5000;
const TAG_FILE_NAME: &str = "tags.json";
const SERVICE_NAME: &str = "ranger-tagsync";

fn run_suite(collector: &mut ResultCollector) {
    let kafka = Kafka::start_broker();
    if Admin::get_real_url().is_some() {
        let mut rig = TagSyncRig { admin: Admin::new_empty(), kafka: &kafka, cluster_count: 0 };
        let has_java = JavaDaemon::TagSync.find_home_directory().is_some();
        if !has_java {
            collector.skip_rows("Java", "RANGER_TAGSYNC_HOME is not set");
        }
        measure_speed(collector, &mut rig, has_java);
    } else {
        collector.skip_rows("all times", "RANGER_ADMIN_URL is not set");
    }
    measure_backlog_memory(collector, &kafka);
    for (entity_count, size_label) in collector.sizes() {
        collector.add_row(
            format!("Peak memory, download of {size_label} entities"),
            measure_download_memory(entity_count),
        );
    }
}

/// Each run uses a new service, which is faster than emptying Admin between runs.
struct TagSyncRig<'a> {
    admin: Admin,
    kafka: &'a Kafka,
    cluster_count: usize,
}

/// A daemon that has processed its backlog.
struct ProcessedBacklog {
    duration: Duration,
    daemon: Instance,
    topic: Topic,
    cluster: String,
    _deployment: Deployment,
}

fn generate_databases(cluster: &str, database_count: usize) -> impl Iterator<Item = String> {
    (0..database_count).map(move |index| format!("{cluster}_db{index}@{cluster}+PII"))
}

impl TagSyncRig<'_> {
    fn build_deployment(&self) -> Deployment {
        Deployment::without_ha(SERVICE_NAME).with_settings(self.admin.tagsync_settings())
    }

    fn create_cluster(&mut self) -> String {
        self.cluster_count += 1;
        let cluster = format!("c{}", self.cluster_count);
        self.admin.create_service(&format!("{cluster}_hive"), "hive");
        cluster
    }

    /// Produces `record_count` notifications, and times a daemon until it has committed them. The
    /// daemon is Java TagSync if `java_batch_size` is set, and `tagsync` otherwise.
    fn process_backlog(
        &mut self,
        record_count: usize,
        java_batch_size: Option<usize>,
    ) -> ProcessedBacklog {
        let (cluster, topic) = (self.create_cluster(), self.kafka.create_topic(1));
        topic.send_records(
            generate_databases(&cluster, record_count)
                .map(|entity_spec| Atlas::build_classification_notification(&entity_spec)),
        );
        let deployment = (self.build_deployment().with_settings(topic.settings())).with_setting(
            "ranger.tagsync.dest.ranger.max.batch.size",
            java_batch_size.unwrap_or(1),
        );
        let started_at = Instant::now();
        let daemon = start_instance(&deployment, "id1", java_batch_size.is_some());
        // Java TagSync commits the offset of its last record, not the offset of the next record.
        while topic.get_committed_offset(0) < Some(record_count as i64 - 1) {
            assert!(daemon.exit_status().is_none(), "{}", daemon.read_log());
            sleep(Duration::from_millis(50));
        }
        ProcessedBacklog {
            duration: started_at.elapsed(),
            daemon,
            topic,
            cluster,
            _deployment: deployment,
        }
    }

    /// The time from the start of `action` until Admin has responded to the next import.
    fn time_until_imported(&self, action: impl FnOnce()) -> Duration {
        let (journal, earlier_write_count) =
            (self.admin.journal(), self.admin.journal().list_writes().len());
        let started_at = Instant::now();
        action();
        // Polling a long journal would use the CPU that is being measured.
        sleep(Duration::from_millis(150));
        wait_for_value("Admin has the tag", || {
            journal.list_writes().get(earlier_write_count)?.finished_at
        }) - started_at
    }

    fn time_single_notifications(
        &self,
        ProcessedBacklog { topic, cluster, .. }: &ProcessedBacklog,
    ) -> Samples {
        Samples::measure_repeatedly(3, 30, || {
            self.time_until_imported(|| topic.send_records([build_new_notification(cluster)]))
        })
    }

    /// Starts two instances, and returns them with the active instance first. The active instance
    /// has already delivered one notification.
    fn start_pair(
        &self,
        zookeeper: &ZooKeeper,
        is_java: bool,
    ) -> (Deployment, Topic, [Instance; 2]) {
        let (deployment, topic) =
            (Deployment::with_election(SERVICE_NAME, zookeeper, 2), self.kafka.create_topic(1));
        let deployment =
            deployment.with_settings(self.admin.tagsync_settings()).with_settings(topic.settings());
        let leader = start_instance(&deployment, "id1", is_java);
        self.time_until_imported(|| topic.send_records([build_new_notification("c1")]));
        let standby = start_instance(&deployment, "id2", is_java);
        (deployment, topic, [leader, standby])
    }

    fn time_takeover(&self, leader: &Instance, topic: &Topic) -> Duration {
        self.time_until_imported(|| {
            leader.send_signal(Signal::SIGTERM);
            leader.wait_for_exit();
            topic.send_records([build_new_notification("c1")]);
        })
    }

    fn measure_takeovers(&self, collector: &mut ResultCollector, has_java: bool) {
        let zookeeper = ZooKeeper::start_with_production_config(1);
        let java_results = has_java.then(|| {
            let (_deployment, topic, [leader, standby]) = self.start_pair(&zookeeper, true);
            sleep(Duration::from_secs(15));
            let memory_samples = Samples::from_bytes(
                ResourceUsage::from_pids(standby.list_process_tree()).resident_bytes,
            );
            (memory_samples, Samples::from_duration(self.time_takeover(&leader, &topic)))
        });
        let (java_memory, java_takeover) = java_results.unzip();

        let (deployment, topic, mut daemons) = self.start_pair(&zookeeper, false);
        let row = collector
            .add_row("Standby TagSync's memory", commands::measure_standby_memory(&daemons[1]));
        row.set_peer("Java", java_memory)
            .add_goal(Goal::MinRatio(10.0))
            .add_goal(Goal::AtMost(15.0));
        let memory_samples = commands::measure_memory_after_switchover(&deployment, &daemons[0]);
        collector
            .add_row("Standby TagSync's memory after a term", memory_samples)
            .add_goal(Goal::AtMost(15.0));
        let takeover_samples = Samples::measure_repeatedly(1, 8, || {
            let leader_index = wait_for_single_active(&daemons);
            daemons[1 - leader_index].wait_for_status("is ready", |status| status["ready"] == true);
            let takeover_time = self.time_takeover(&daemons[leader_index], &topic);
            daemons[leader_index] = deployment.start_daemon("tagsync", daemons[leader_index].id());
            takeover_time
        });
        let row = collector
            .add_row("TagSync stop to the successor's first notification", takeover_samples);
        row.set_peer("Java", java_takeover).add_goal(Goal::AtMost(1.0));
    }

    /// Repeatedly adds one resource to a tag file that starts with `resource_count` resources, and
    /// times each save until Admin has imported the new resource.
    fn time_file_changes(&mut self, resource_count: usize) -> Samples {
        let service_name = format!("{}_hive", self.create_cluster());
        let (deployment, mut resource_counts) = (
            with_file_source(self.build_deployment(), &service_name, resource_count),
            resource_count + 1..,
        );
        let daemon = deployment.start_daemon("tagsync", "id1");
        daemon.wait_for_status("has synced", |status| !status["last_success"].is_null());
        Samples::measure_repeatedly(1, 10, || {
            let tag_file_json = build_tag_file(
                &service_name,
                resource_counts.next().expect("the range is unbounded"),
            );
            self.time_until_imported(|| {
                fs::write(deployment.dir().join(TAG_FILE_NAME), tag_file_json)
                    .expect("write the tag file")
            })
        })
    }

    /// Times repeated downloads from `atlas` of entities that Admin already has. Returns the
    /// durations, and the mean number of writes per download.
    fn measure_downloads(&self, atlas: &Atlas, is_java: bool) -> (Samples, Samples) {
        let (journal, (start_time_sender, start_times)) = (self.admin.journal(), mpsc::channel());
        let search_hook = move |offset, _: &mut _| {
            (offset == 0).then(|| start_time_sender.send(Instant::now())).and(None)
        };
        atlas.lock_state().on_search = Some(Box::new(search_hook));
        let download_interval = Duration::from_millis(200);
        let deployment = (self.build_deployment().with_settings(atlas.settings())).with_setting(
            "ranger.tagsync.source.atlasrest.download.interval.millis",
            download_interval.as_millis(),
        );
        let (earlier_write_count, _daemon) =
            (journal.list_writes().len(), start_instance(&deployment, "id1", is_java));
        // Both daemons sleep for `download_interval` after each download, so a download ends
        // `download_interval` before the next download starts.
        let run_count = if is_java { 1 } else { 10 };
        let receive_start_time = || {
            start_times
                .recv_timeout(Duration::from_secs(900))
                .expect("the next download starts within 900 s")
        };
        let start_times = Vec::from_iter((0..run_count + 2).map(|_| receive_start_time()));
        let write_count = journal.list_writes()[earlier_write_count..]
            .iter()
            .filter(|write| write.started_at < start_times[run_count + 1])
            .count();
        let durations =
            start_times[1..].windows(2).map(|pair| pair[1] - pair[0] - download_interval);
        (
            durations.collect(),
            Samples::new(Unit::Count, [write_count as f64 / (run_count + 1) as f64]),
        )
    }

    /// Removes the resources in batches, because Admin takes minutes to empty a large service in
    /// one transaction.
    fn remove_resources(&self) {
        for cluster_number in 1..=self.cluster_count {
            let deployment =
                with_file_source(self.build_deployment(), &format!("c{cluster_number}_hive"), 0);
            commands::run_command(&deployment, "tagsync", &["once", "--allow-removals"]);
        }
    }
}

/// Builds a notification for a database that Admin does not have yet.
fn build_new_notification(cluster: &str) -> String {
    static SENT_COUNT: AtomicUsize = AtomicUsize::new(0);
    Atlas::build_classification_notification(&format!(
        "lone{}@{cluster}+PII",
        SENT_COUNT.fetch_add(1, Relaxed)
    ))
}

fn build_tag_file(service_name: &str, resource_count: usize) -> String {
    let build_resource =
        |id| json!({"id": id, "resourceElements": {"database": {"values": [format!("db{id}")]}}});
    let document = json!({
        "op": "replace", "serviceName": service_name,
        "tagDefinitions": {"0": {"name": "PII"}}, "tags": {"0": {"type": "PII"}},
        "serviceResources": Value::from_iter((0..resource_count).map(build_resource)),
        "resourceToTagIds": Value::from_iter((0..resource_count).map(|id| (id.to_string(), [0]))),
    });
    document.to_string()
}

fn with_file_source(
    deployment: Deployment,
    service_name: &str,
    resource_count: usize,
) -> Deployment {
    fs::write(deployment.dir().join(TAG_FILE_NAME), build_tag_file(service_name, resource_count))
        .expect("write the tag file");
    deployment
        .with_setting("ranger.tagsync.source.file", true)
        .with_setting("ranger.tagsync.source.file.filename", TAG_FILE_NAME)
}

fn start_instance(deployment: &Deployment, id: &str, is_java: bool) -> Instance {
    if is_java {
        deployment.start_java(JavaDaemon::TagSync, id)
    } else {
        deployment.start_daemon("tagsync", id)
    }
}

fn measure_speed(collector: &mut ResultCollector, rig: &mut TagSyncRig, has_java: bool) {
    rig.process_backlog(BACKLOG_SIZE, None);
    let (mut backlog_durations, mut batched_durations) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        batched_durations
            .extend(has_java.then(|| rig.process_backlog(BACKLOG_SIZE, Some(100)).duration));
        backlog_durations.push(rig.process_backlog(BACKLOG_SIZE, None).duration);
    }
    let java_results = has_java.then(|| {
        let (unbatched_backlog, batched_durations) =
            (rig.process_backlog(BACKLOG_SIZE, Some(1)), Samples::from_iter(batched_durations));
        let is_unbatched_faster =
            unbatched_backlog.duration.as_secs_f64() < batched_durations.median().value;
        (
            if is_unbatched_faster {
                Samples::from_duration(unbatched_backlog.duration)
            } else {
                batched_durations
            },
            rig.time_single_notifications(&unbatched_backlog),
        )
    });
    let (java_backlog, java_single_notification) = java_results.unzip();
    let row =
        collector.add_row("Backlog of 5,000 notifications", Samples::from_iter(backlog_durations));
    row.set_peer("Java", java_backlog).add_goal(Goal::MinRatio(3.0));

    let processed_backlog = rig.process_backlog(BACKLOG_SIZE, None);
    let row = collector
        .add_row("A single notification", rig.time_single_notifications(&processed_backlog));
    row.set_peer("Java", java_single_notification).add_goal(Goal::AtMost(0.1));
    processed_backlog.daemon.terminate_and_wait();
    rig.measure_takeovers(collector, has_java);

    // The first download removes the resources that the single notifications added.
    let atlas = Atlas::with_types(&["PII"]);
    atlas.set_entities(generate_databases(&processed_backlog.cluster, BACKLOG_SIZE));
    let (java_durations, java_write_counts) =
        has_java.then(|| rig.measure_downloads(&atlas, true)).unzip();
    if !has_java {
        rig.measure_downloads(&atlas, false);
    }
    let (durations, write_counts) = rig.measure_downloads(&atlas, false);
    let row = collector.add_row("Download of 5,000 unchanged entities", durations);
    row.set_peer("Java", java_durations).add_goal(Goal::MinRatio(30.0));
    let row = collector.add_row("Writes of that download", write_counts);
    row.set_peer("Java", java_write_counts).add_goal(Goal::AtMost(0.0));
    let deployment = rig.build_deployment().with_settings(atlas.settings());
    commands::measure_check_and_plan(collector, &deployment, "tagsync", "5,000 entities");

    for (resource_count, name) in [(100, "100"), (BACKLOG_SIZE, "5,000")] {
        let name = format!("New resource in a tag file of {name} to Admin");
        collector.add_row(name, rig.time_file_changes(resource_count)).add_goal(Goal::AtMost(1.0));
    }
    rig.remove_resources();
}

fn create_fake_admin_deployment() -> (Admin, Deployment) {
    let admin = Admin::new_fake();
    admin.create_service("m_hive", "hive");
    let deployment = Deployment::without_ha(SERVICE_NAME).with_settings(admin.tagsync_settings());
    (admin, deployment)
}

fn measure_backlog_memory(collector: &mut ResultCollector, kafka: &Kafka) {
    let ((_admin, deployment), topic) = (create_fake_admin_deployment(), kafka.create_topic(1));
    let build_record = |index: usize| {
        let tag_suffix = if index.is_multiple_of(10) { "+PII" } else { "" };
        Atlas::build_notification(
            "ENTITY_UPDATE",
            Atlas::build_entity(&format!("db{index}@m{tag_suffix}")),
        )
    };
    topic.send_records((0..1_000_000).map(build_record));
    let deployment = deployment.with_settings(topic.settings());
    let daemon = deployment.start_daemon("tagsync", "id1");
    while topic.get_committed_offset(0) < Some(1_000_000) {
        assert!(daemon.exit_status().is_none(), "{}", daemon.read_log());
        sleep(Duration::from_millis(200));
    }
    let peak_memory = Samples::from_bytes(
        ResourceUsage::from_pids(daemon.list_process_tree()).peak_resident_bytes,
    );
    collector
        .add_row("Peak memory, backlog of a million records", peak_memory)
        .add_goal(Goal::AtMost(100.0));
}

fn measure_download_memory(entity_count: usize) -> Samples {
    let ((_admin, deployment), atlas) =
        (create_fake_admin_deployment(), Atlas::with_types(&["PII"]));
    atlas.set_entities(generate_databases("m", entity_count));
    let deployment = deployment.with_settings(atlas.settings());
    let daemon = deployment.start_daemon("tagsync", "id1");
    while daemon.fetch_status()["last_success"].is_null() {
        assert!(daemon.fetch_status()["last_error"].is_null(), "{}", daemon.read_log());
        sleep(Duration::from_millis(200));
    }
    Samples::from_bytes(ResourceUsage::from_pids(daemon.list_process_tree()).peak_resident_bytes)
}
