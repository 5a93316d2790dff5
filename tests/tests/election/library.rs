//! An `Election` embedded in the test process, without a guard.

use std::cell::RefCell;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::ensure;
use ha_core::{
    Election, ElectionError, HaSettings, Handle, Handler, Identity, Leader, Lease, Settings,
};
use ha_tests::{Deployment, wait_for_value, wait_until};

use crate::job::ExecJob;

fn build_settings(deployment: &Deployment, id: &str) -> Settings {
    let mut setting_pairs = deployment.list_settings(id);
    setting_pairs.insert("job.server.ha.id".into(), id.into());
    Settings::from_pairs(setting_pairs)
}

fn create_election(deployment: &Deployment, id: &str) -> Election {
    let settings = build_settings(deployment, id);
    Election::new(&HaSettings::read(&settings).unwrap(), &Identity::read(&settings).unwrap())
}

/// Appends each call to `calls`, and fails the first `failure_count` activations.
struct RecordingHandler<'a> {
    name: &'a str,
    failure_count: u32,
    calls: &'a RefCell<Vec<String>>,
}

impl Handler for RecordingHandler<'_> {
    async fn activate(&mut self, _: &Lease) -> anyhow::Result<()> {
        self.calls.borrow_mut().push(format!("+{}", self.name));
        let failure_count = self.failure_count;
        self.failure_count = failure_count.saturating_sub(1);
        ensure!(failure_count == 0, "injected activation failure");
        Ok(())
    }

    async fn deactivate(&mut self) {
        self.calls.borrow_mut().push(format!("-{}", self.name));
    }
}

#[tokio::test]
async fn handlers_activate_in_order_deactivate_in_reverse_and_roll_back_on_failure() {
    let (job, calls) =
        (ExecJob::new().with_ha_setting("zookeeper.retry.sleeptime.ms", 10), RefCell::default());
    let build_handler =
        |name, failure_count| RecordingHandler { name, failure_count, calls: &calls };
    let handlers = build_handler("a", 0).then(build_handler("b", 0)).then(build_handler("c", 1));
    let election = create_election(&job.deployment, "id1");
    let handle = election.handle();
    let stop_when_active = async {
        handle
            .watch_status()
            .wait_for(|status| status.state == ha_core::State::Active)
            .await
            .unwrap();
        handle.stop();
    };
    tokio::join!(election.run_handler(handlers), stop_when_active).0.unwrap();
    assert_eq!(calls.borrow().join(" "), "+a +b +c -b -a +a +b +c -c -b -a");
    assert_eq!(job.read_end_causes(), ["failed", "stopped"]);
}

#[tokio::test]
async fn the_successor_reads_the_memo_and_the_old_lease_is_rejected() {
    let job = ExecJob::new();
    let first_task = async |lease: Lease| {
        assert_eq!(lease.memo::<String>().await?, None);
        lease.set_memo(&"halfway").await?;
        assert!(lease.set_memo(&"x".repeat(300_000)).await.is_err());
        Ok(lease)
    };
    let old_lease = create_election(&job.deployment, "id1").run(first_task).await.unwrap().unwrap();
    let second_task = async |lease: Lease| {
        assert!(old_lease.begin_write().is_err() && old_lease.set_memo(&"stale").await.is_err());
        assert!(lease.token() > old_lease.token() && !lease.follows_unclean_term());
        Ok(lease.memo::<String>().await?)
    };
    let memo = create_election(&job.deployment, "id2").run(second_task).await.unwrap().unwrap();
    assert_eq!(memo.as_deref(), Some("halfway"));
}

#[tokio::test]
async fn the_previous_lease_stays_expired_in_a_new_term() {
    let job = ExecJob::new();
    let mut previous_lease: Option<Lease> = None;
    let task = async move |lease: Lease| match previous_lease.replace(lease.clone()) {
        None => anyhow::bail!("the first term fails"),
        Some(previous_lease) => Ok((previous_lease.is_held(), lease.is_held())),
    };
    assert_eq!(
        create_election(&job.deployment, "id1").run(task).await.unwrap(),
        Some((false, true))
    );
}

#[tokio::test]
async fn a_handover_drains_if_and_only_if_a_write_has_no_response() {
    let job = ExecJob::new().with_ha_setting("drain.ms", 500);
    for has_response in [true, false] {
        let write_task = async |lease: Lease| {
            let write = lease.begin_write()?;
            if has_response {
                write.finish();
            }
            Ok(())
        };
        create_election(&job.deployment, "id1").run(write_task).await.unwrap();
        let check_unclean_task = async |lease: Lease| Ok(lease.follows_unclean_term());
        assert_eq!(
            create_election(&job.deployment, "id2").run(check_unclean_task).await.unwrap(),
            Some(!has_response)
        );

        let history = job.run_hactl_json(&["history"]);
        assert_eq!(history["terms"][1]["drained"], !has_response);
        assert!(
            has_response || history["terms"][0]["gap_ms"].as_i64().unwrap() >= 499,
            "{history}"
        );
    }
}

#[tokio::test]
async fn work_that_never_returns_is_dropped_at_the_stop_timeout() {
    let job = ExecJob::new().with_ha_setting("stop.timeout.ms", 200);
    let election = create_election(&job.deployment, "id1");
    let handle = election.handle();
    let uncancellable_task = async |_: Lease| {
        handle.stop();
        tokio::time::sleep(Duration::MAX).await;
        Ok(())
    };
    assert_eq!(election.run(uncancellable_task).await.unwrap(), None);
    assert!(job.list_latches().is_empty());
}

#[tokio::test]
async fn a_single_term_election_fails_while_another_instance_leads() {
    let job = ExecJob::new();
    let run_second_election = async |_: Lease| {
        Ok(create_election(&job.deployment, "id2").with_single_term().run(async |_| Ok(())).await)
    };
    let second_result = create_election(&job.deployment, "id1")
        .with_single_term()
        .run(run_second_election)
        .await
        .unwrap()
        .unwrap();
    assert!(
        matches!(second_result, Err(ElectionError::LeadershipUnavailable(reason)) if reason == "id1 leads")
    );
}

#[tokio::test]
async fn dropping_the_election_future_deletes_its_nodes() {
    let (job, work_started) = (ExecJob::new(), tokio::sync::Notify::new());
    let task = async |lease: Lease| {
        work_started.notify_one();
        Ok(lease.sleep(Duration::MAX).await?)
    };
    tokio::select! {
        _ = create_election(&job.deployment, "id1").run(task) => {
            panic!("the task must not complete")
        }
        () = work_started.notified() => {}
    }
    wait_until("the latch node is deleted", || job.list_latches().is_empty());
}

#[tokio::test]
async fn reading_a_missing_memo_node_names_the_error_and_the_path() {
    let job = ExecJob::new();
    let error =
        ha_core::peek_memo::<String>(&build_settings(&job.deployment, "id1")).await.unwrap_err();
    let expected_message =
        format!("ZooKeeper returned NoNode for {}", job.resolve_node_path("ha/memo"));
    assert_eq!(error.to_string(), expected_message);
}

/// An election on a dedicated thread, whose task waits for cancellation. Dropping this value stops
/// the election.
struct EmbeddedInstance {
    handle: Handle,
    /// For each term, the lease's token and `Handle::leader` at the first statement of the task.
    term_starts: mpsc::Receiver<(u64, Option<Leader>)>,
    thread: Option<JoinHandle<()>>,
}

impl EmbeddedInstance {
    fn new(deployment: &Deployment, id: &str) -> Self {
        let election = create_election(deployment, id);
        let (handle, task_handle) = (election.handle(), election.handle());
        let (term_start_sender, term_starts) = mpsc::channel();
        let task = async move |lease: Lease| {
            term_start_sender.send((lease.token(), task_handle.leader()))?;
            lease.cancelled().await;
            Ok(())
        };
        let thread = thread::spawn(move || _ = ha_tests::block_on(election.run(task)).unwrap());
        Self { handle, term_starts, thread: Some(thread) }
    }

    /// Waits for the next term, asserts that `Handle::leader` returned this instance at the start
    /// of the task, and returns that `Leader`.
    #[track_caller]
    fn wait_for_term(&self) -> Leader {
        let (token, leader) = wait_for_value("a term starts", || self.term_starts.try_recv().ok());
        let leader = leader.expect("there is a leader when the task starts");
        assert_eq!((&leader.id, leader.token), (&self.handle.status().id, Some(token)));
        leader
    }

    #[track_caller]
    fn wait_for_leader(&self, expected: Option<&Leader>) {
        wait_until(&format!("the leader is {expected:?}"), || {
            self.handle.leader().as_ref() == expected
        });
    }
}

impl Drop for EmbeddedInstance {
    fn drop(&mut self) {
        self.handle.stop();
        let result = self.thread.take().expect("drop runs once").join();
        assert!(result.is_ok() || thread::panicking(), "the election's task panicked");
    }
}

fn format_url(deployment: &Deployment, id: &str) -> String {
    format!("http://127.0.0.1:{}", deployment.get_port(id))
}

#[test]
fn leader_and_standby_report_the_same_leader_before_and_after_a_takeover() {
    let deployment = ExecJob::new().deployment;
    let first_instance = EmbeddedInstance::new(&deployment, "id1");
    let first_leader = first_instance.wait_for_term();
    assert_eq!(first_leader.url, Some(format_url(&deployment, "id1")));
    let second_instance = EmbeddedInstance::new(&deployment, "id2");
    second_instance.wait_for_leader(Some(&first_leader));
    let observer =
        EmbeddedInstance::new(&deployment.clone().with_ha_setting("priority.id3", -1), "id3");
    observer.wait_for_leader(Some(&first_leader));
    assert_eq!(first_instance.handle.leader().as_ref(), Some(&first_leader));

    let stopped_handle = first_instance.handle.clone();
    drop(first_instance);
    assert_eq!(stopped_handle.leader(), None);
    let second_leader = second_instance.wait_for_term();
    assert_eq!(second_leader.url, Some(format_url(&deployment, "id2")));
    assert!(second_leader.token > first_leader.token);
    observer.wait_for_leader(Some(&second_leader));
}

#[test]
fn there_is_no_leader_while_the_election_is_paused() {
    let job = ExecJob::new();
    let first_instance = EmbeddedInstance::new(&job.deployment, "id1");
    let leader = first_instance.wait_for_term();
    let second_instance = EmbeddedInstance::new(&job.deployment, "id2");
    second_instance.wait_for_leader(Some(&leader));

    job.run_hactl_json(&["pause"]);
    for instance in [&first_instance, &second_instance] {
        let status = wait_for_value("the instance has read the paused election", || {
            let status = instance.handle.status();
            let view = status.view.as_ref()?;
            (view.pause.is_some() && view.open_term().is_none()).then_some(status)
        });
        assert_eq!(status.leader(), None);
    }

    let is_first_active = job.run_hactl_json(&["resume"])["active"] == "id1";
    let (active_instance, standby) = if is_first_active {
        (&first_instance, &second_instance)
    } else {
        (&second_instance, &first_instance)
    };
    standby.wait_for_leader(Some(&active_instance.wait_for_term()));
}

#[test]
fn only_the_leader_reports_a_leader_while_disconnected() {
    let (job, proxy) = ExecJob::new().route_through_proxy();
    let active_instance = EmbeddedInstance::new(&job.deployment, "id1");
    let leader = active_instance.wait_for_term();
    let standby = EmbeddedInstance::new(&job.deployment, "id2");
    standby.wait_for_leader(Some(&leader));

    proxy.refuse_connections();
    standby.wait_for_leader(None);
    wait_until("the leader is disconnected", || active_instance.handle.status().view.is_none());
    assert_eq!(active_instance.handle.leader().as_ref(), Some(&leader));
    proxy.restore_traffic();
    standby.wait_for_leader(Some(&leader));
}

#[test]
fn with_ha_off_a_running_instance_is_the_leader_and_has_no_url() {
    let deployment = Deployment::without_ha("job");
    assert_eq!(create_election(&deployment, "id1").handle().leader(), None);
    let instance = EmbeddedInstance::new(&deployment, "id1");
    assert_eq!(instance.wait_for_term().url, None);
    let stopped_handle = instance.handle.clone();
    drop(instance);
    assert_eq!(stopped_handle.leader(), None);
}
