//! The Kafka source across changes of leadership.

use std::ops::Range;
use std::time::Duration;

use ha_tests::{
    Admin, Atlas, Fault, Kafka, ResourceUsage, Signal, Topic, assert_holds_for,
    wait_for_single_active, wait_until,
};

use crate::fixture::*;

/// Creates a topic with one partition that has `records`, and an Admin with two services.
fn create_topic_and_admin(records: &[String]) -> (Topic, Admin) {
    let topic = Kafka::get_shared().create_topic(1);
    topic.send_records(records);
    (topic, create_admin(&["c_hive", "d_hive"]))
}

/// Generates seeded random notifications that tag, untag, rename, move and delete databases.
fn generate_records(record_count: usize) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut databases = vec![(0, "c"); record_count / 40];
    let generate_record = |_| {
        let index = rng.usize(..databases.len());
        let (version, cluster) = &mut databases[index];
        match rng.u8(..100) {
            0 => *version += 1,
            1 => *cluster = if *cluster == "c" { "d" } else { "c" },
            _ => {}
        }
        let entity = format!("{index}=db{index}v{version}@{cluster}");
        match rng.u8(..10) {
            0 => build_delete_record(&entity),
            1 => build_tag_record(&entity),
            2 => Atlas::build_notification("ENTITY_UPDATE", Atlas::build_entity(&entity)),
            _ => build_tag_record(&format!("{entity}+T{}+U{}", rng.u8(..20), rng.u8(..2))),
        }
    };
    (0..record_count).map(generate_record).collect()
}

/// Waits until at least `offset` is committed. The timeout restarts with each new commit.
fn wait_for_commit_at_least(topic: &Topic, offset: i64) {
    while let committed_offset = topic.get_committed_offset(0)
        && committed_offset < Some(offset)
    {
        wait_until("the committed offset increases", || {
            topic.get_committed_offset(0) > committed_offset
        });
    }
}

#[test]
fn a_demoted_leader_discards_its_undelivered_records() {
    let topic = Kafka::get_shared().create_topic(1);
    let admin = create_admin(&["c_hive"]);
    let second_admin_node = admin.add_node();
    let deployment = create_ha_deployment(&admin).with_settings(topic.settings());
    admin.inject_fault(Fault::respond_with_status(503));
    topic.send_records(build_tag_records(&["a@c+OLD"]));
    let first_daemon = deployment.start_daemon("tagsync", "id1");
    wait_for_metric(&first_daemon, "kafka_lag_records", 1.0);
    let second_daemon = deployment
        .clone()
        .with_settings(second_admin_node.tagsync_settings())
        .start_daemon("tagsync", "id2");
    second_daemon.wait_for_status("is ready", |status| status["ready"] == true);
    // The exit status is ignored, because the failing leader may already have handed over.
    deployment.run_program("hactl", &["switchover", "--to", "id2"], "id1");
    first_daemon.wait_for_state("PASSIVE");
    wait_for_metric(&first_daemon, "kafka_lag_records", 0.0);

    admin.clear_faults();
    topic.send_records(build_tag_records(&["a@c+NEW"]));
    wait_for_commit(&topic, 2);
    let write_count = admin.journal().list_writes().len();
    second_daemon.terminate_and_wait();
    first_daemon.wait_for_state("ACTIVE");
    topic.send_records(build_tag_records(&["b@c+X"]));
    wait_for_commit(&topic, 3);
    assert_eq!(list_resources(&admin), ["c_hive/a+NEW", "c_hive/b+X"]);
    assert_eq!(admin.journal().list_writes().len(), write_count + 1);
    admin.journal().assert_one_writer();
}

#[test]
fn a_standby_has_no_kafka_client_and_takes_over_without_joining_the_group() {
    let topic = Kafka::get_shared().create_topic(1);
    let admin = create_admin(&["c_hive"]);
    let deployment = create_ha_deployment(&admin).with_settings(topic.settings());
    let daemons = deployment.start_all("tagsync");
    let active_index = wait_for_single_active(&daemons);
    let has_kafka_client = |index: usize| {
        let threads =
            std::fs::read_dir(format!("/proc/{}/task", daemons[index].wait_for_worker_pid()));
        let read_name =
            |thread: std::fs::DirEntry| std::fs::read_to_string(thread.path().join("comm")).ok();
        threads.unwrap().flatten().filter_map(read_name).any(|name| name.starts_with("rdk:"))
    };
    topic.send_records(build_tag_records(&["a@c+X"]));
    wait_for_commit(&topic, 1);
    assert!(has_kafka_client(active_index));
    assert_holds_for(Duration::from_millis(300), "the standby has no Kafka client", || {
        !has_kafka_client(1 - active_index)
    });

    daemons[active_index].signal_worker(Signal::SIGKILL);
    topic.send_records(build_tag_records(&["b@c+X"]));
    wait_for_commit(&topic, 2);
    // Kafka would reject this commit if either instance had joined the group.
    topic.commit_offset(2);
}

#[test]
fn a_standby_uses_under_one_percent_of_a_cpu() {
    let (topic, admin) = create_topic_and_admin(&[]);
    let deployment = create_ha_deployment(&admin).with_settings(topic.settings());
    let daemons = deployment.start_all("tagsync");
    let standby = &daemons[1 - wait_for_single_active(&daemons)];
    wait_until("the standby uses under 10 ms of CPU time in one second", || {
        let initial_cpu_time = ResourceUsage::from_pids(standby.list_process_tree()).cpu_time;
        std::thread::sleep(Duration::from_secs(1));
        ResourceUsage::from_pids(standby.list_process_tree())
            .cpu_time
            .saturating_sub(initial_cpu_time)
            < Duration::from_millis(10)
    });
    assert!(standby.has_state("PASSIVE"));
}

#[test]
fn a_new_leader_resumes_at_the_committed_offset_of_each_partition() {
    let (topic, admin) = (Kafka::get_shared().create_topic(2), create_admin(&["c_hive"]));
    let deployment = create_ha_deployment(&admin).with_settings(topic.settings());
    let daemons = deployment.start_all("tagsync");
    let send_records = |indexes: Range<i32>| {
        topic.send_to_partitions(
            indexes.map(|index| (index % 2, None, build_tag_record(&format!("db{index}@c+X")))),
        );
    };
    let get_committed_offsets = || [0, 1].map(|partition| topic.get_committed_offset(partition));
    send_records(0..5);
    wait_until("both partitions are committed", || get_committed_offsets() == [Some(3), Some(2)]);
    let active_index = wait_for_single_active(&daemons);
    daemons[active_index].terminate_and_wait();
    send_records(5..10);
    wait_until("both partitions are committed again", || {
        get_committed_offsets() == [Some(5), Some(5)]
    });
    assert_eq!(list_resources(&admin).len(), 10);
    wait_for_metric(&daemons[1 - active_index], "kafka_delivered_records", 5.0);
}

#[test]
fn crashes_and_admin_errors_during_20000_notifications_lose_no_change() {
    let records = generate_records(20_000);
    let expected_tags = {
        let (topic, admin) = create_topic_and_admin(&records);
        let deployment = create_standalone_deployment(&admin).with_settings(topic.settings());
        let _daemon = deployment.start_daemon("tagsync", "id1");
        wait_for_commit_at_least(&topic, 20_000);
        admin.dump_tags()
    };
    assert!(expected_tags["d_hive"].as_array().unwrap().len() > 20);

    let (topic, admin) = create_topic_and_admin(&[]);
    let deployment = create_ha_deployment(&admin)
        .with_settings(topic.settings())
        .with_ha_setting("drain.ms", if Admin::get_real_url().is_some() { 3000 } else { 300 });
    let mut daemons = deployment.start_all("tagsync");
    for (iteration, chunk) in (0..).zip(records.chunks(2000)) {
        let active_index = wait_for_single_active(&daemons);
        admin.inject_fault(
            Fault::respond_with_status([400, 503, 404][iteration % 3])
                .for_requests_matching(IMPORT_REQUEST)
                .skip_requests(iteration)
                .limit_requests(1 + iteration % 2),
        );
        topic.send_records(chunk);
        wait_for_commit_at_least(&topic, iteration as i64 * 2000 + 500);
        match iteration % 3 {
            0 => daemons[active_index].signal_worker(Signal::SIGKILL),
            1 => daemons[active_index].send_signal(Signal::SIGKILL),
            _ => daemons[active_index].send_signal(Signal::SIGTERM),
        }
        daemons[active_index].wait_for_exit();
        daemons[1 - active_index].wait_for_state("ACTIVE");
        daemons[active_index] = deployment.start_daemon("tagsync", daemons[active_index].id());
    }
    wait_for_commit_at_least(&topic, 20_000);
    assert_eq!(admin.dump_tags(), expected_tags);
    admin.journal().assert_one_writer();
}
