//! Measures UserSync from OpenLDAP to a real Admin, and Ranger's UserSync for comparison.

use std::fs;
use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ha_tests::directory::{
    BASE_LDIF, Slapd, build_group_dn, build_modify_ldif, build_person_dn, build_person_ldif,
    build_population_ldif,
};
use ha_tests::{
    Admin, Deployment, Instance, JavaDaemon, JournalEntry, ResourceUsage, Signal, ZooKeeper,
};

use crate::commands;
use crate::samples::Samples;
use crate::standby::with_file_source;
use crate::suite::{Goal, ResultCollector, Row, Suite};

pub const SUITE: Suite = Suite {
    name: "usersync",
    title: "UserSync",
    method: "\
From OpenLDAP to a real Admin that has one service. There is one group for every 20 users, and each
user is in five groups. Times come from the requests to Admin: *active* is the first request, and *in
sync* is the end of the audit request that completes a cycle. A start is timed from the launch of the
process. For the first syncs, each side gets half of the directory, and Java runs first, on the empty
Admin. The pairs have a session timeout of 20 s. Java runs once for each row; *tuned* means a page size
of 50. By default, Java detects a change to a file within 60 s, and one to a directory within an hour.",
    analysis: "\
A first sync is limited by Admin, which creates each user and each membership in a separate
transaction. By Admin's request times and `vmstat` for 5,000 users, with four concurrent requests,
users take 56% of the time with the CPUs 1% idle, and memberships 39% with the CPUs about 25% idle.
Eight concurrent requests are slower, because Admin rejects those that conflict on the user store's
version. Admin loads every user's id for each membership request, which costs more in a large directory.",
    run: run_suite,
};

pub const LARGE_SUITE: Suite = Suite {
    name: "usersync-large",
    title: "UserSync at 100,000 users",
    method: "As above, with a directory ten times the size.",
    analysis: "",
    run: run_large_suite,
};

const SERVICE_NAME: &str = "ranger-ugsync";
const AUDIT_PATH: &str = "auditinfo";
/// Allows for Java UserSync's first sync of the largest directory.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3600);

fn run_suite(collector: &mut ResultCollector) {
    let Some((rig, runs)) = measure_directory(collector, 10_000) else { return };
    let ratio_goal = Goal::MinRatio(1000.0);
    let get_crash_to_active = |run: &FailoverRun| run.crash_to_active;
    runs.add_time_row(collector, "UserSync crash to successor active", get_crash_to_active)
        .add_goal(ratio_goal);
    runs.add_time_row(collector, "UserSync stop to successor active", |run| run.stop_to_active)
        .add_goal(ratio_goal);
    let row = runs.add_memory_row(collector, "Standby UserSync's memory", |run| run.standby_memory);
    row.add_goal(Goal::MinRatio(10.0)).add_goal(Goal::AtMost(15.0));
    for (user_count, size_label) in [(100, "100"), (10_000, "10,000")] {
        let row_name = format!("New line in a file of {size_label} users to Admin");
        collector.add_row(row_name, rig.time_file_changes(user_count)).add_goal(Goal::AtMost(1.0));
    }
}

fn run_large_suite(collector: &mut ResultCollector) {
    if collector.includes_large_inputs {
        measure_directory(collector, 100_000);
    } else {
        collector.skip_rows("all rows", "they need --large");
    }
}

/// Adds the rows that depend on the size of the directory.
fn measure_directory(
    collector: &mut ResultCollector,
    user_count: usize,
) -> Option<(UserSyncRig, FailoverRuns)> {
    if Admin::get_real_url().is_none() {
        collector.skip_rows("all rows", "RANGER_ADMIN_URL is not set");
        return None;
    }
    if JavaDaemon::UserSync.find_home_directory().is_none() {
        collector.skip_rows("Java's figures", "RANGER_USERSYNC_HOME is not set");
    }
    let half_ldifs =
        ["east", "west"].map(|name_prefix| build_population_ldif(name_prefix, user_count / 2));
    let slapd = Slapd::builder()
        .with_overlay("syncprov")
        .start_server(&[BASE_LDIF, &half_ldifs[0], &half_ldifs[1]].concat());
    let (admin, zookeeper) = (Admin::new_empty(), ZooKeeper::start_with_production_config(1));
    admin.create_service("bench", "hive");
    let rig = UserSyncRig { admin, slapd, zookeeper };

    let java_first_sync =
        rig.measure_if_java_is_installed(|| rig.time_first_sync(Implementation::Java, "east"));
    if java_first_sync.is_none() {
        rig.time_first_sync(Implementation::RangerHa, "east");
    }
    let row_name = format!("First sync of {},000 users", user_count / 2000);
    let first_sync_samples = rig.time_first_sync(Implementation::RangerHa, "west");
    collector
        .add_row(row_name, first_sync_samples)
        .set_peer("Java", java_first_sync)
        .add_goal(Goal::MinRatio(2.0));

    let java_tuned_start = rig.measure_if_java_is_installed(|| {
        let deployment = rig
            .build_deployment()
            .with_setting("ranger.usersync.policymanager.maxrecordsperapicall", 50);
        Samples::from_duration(rig.time_start(Implementation::Java, &deployment).1)
    });
    let runs = FailoverRuns {
        java: rig.measure_if_java_is_installed(|| rig.measure_failover_run(Implementation::Java)),
        ranger_ha: (0..5).map(|_| rig.measure_failover_run(Implementation::RangerHa)).collect(),
    };
    let size_label = format!("{},000 users", user_count / 1000);
    let format_row_name = |label: &str| format!("{label}, {size_label}");
    runs.add_time_row(collector, &format_row_name("Start to in sync, no change"), |run| {
        run.start_to_in_sync
    })
    .add_goal(Goal::MinRatio(50.0));
    let row =
        runs.add_time_row(collector, &format_row_name("Start to in sync, Java tuned"), |run| {
            run.start_to_in_sync
        });
    row.set_peer("Java", java_tuned_start).add_goal(Goal::MinRatio(10.0));
    let row = runs.add_time_row(collector, &format_row_name("UserSync crash to in sync"), |run| {
        run.crash_to_in_sync
    });
    row.add_goal(Goal::MinRatio(100.0));
    let row = runs.add_memory_row(collector, &format_row_name("Active UserSync's memory"), |run| {
        run.active_memory
    });
    row.add_goal(Goal::AtMost(150.0));
    let memory_samples = rig.measure_memory_after_term();
    collector
        .add_row(format_row_name("Standby UserSync's memory after a term"), memory_samples)
        .add_goal(Goal::AtMost(15.0));

    commands::measure_check_and_plan(collector, &rig.build_deployment(), "usersync", &size_label);
    let change_latencies = rig.time_directory_changes();
    collector
        .add_row(
            format_row_name("Latency from a new LDAP user to its group membership in Admin"),
            change_latencies,
        )
        .add_goal(Goal::AtMost(2.0));
    Some((rig, runs))
}

#[derive(Clone, Copy)]
enum Implementation {
    RangerHa,
    Java,
}

/// The measurements of one instance pair: its start, a leader crash and a clean leader stop.
struct FailoverRun {
    start_to_in_sync: Duration,
    active_memory: u64,
    standby_memory: u64,
    crash_to_active: Duration,
    crash_to_in_sync: Duration,
    stop_to_active: Duration,
}

struct FailoverRuns {
    ranger_ha: Vec<FailoverRun>,
    java: Option<FailoverRun>,
}

impl FailoverRuns {
    fn add_time_row<'a>(
        &self,
        collector: &'a mut ResultCollector,
        row_name: &str,
        get_duration: fn(&FailoverRun) -> Duration,
    ) -> &'a mut Row {
        let java_samples = self.java.as_ref().map(get_duration).map(Samples::from_duration);
        collector
            .add_row(row_name, self.ranger_ha.iter().map(get_duration).collect())
            .set_peer("Java", java_samples)
    }

    fn add_memory_row<'a>(
        &self,
        collector: &'a mut ResultCollector,
        row_name: &str,
        get_memory_bytes: fn(&FailoverRun) -> u64,
    ) -> &'a mut Row {
        let java_samples = self.java.as_ref().map(get_memory_bytes).map(Samples::from_bytes);
        collector
            .add_row(row_name, Samples::from_bytes(get_memory_bytes(&self.ranger_ha[0])))
            .set_peer("Java", java_samples)
    }
}

struct UserSyncRig {
    admin: Admin,
    slapd: Slapd,
    zookeeper: ZooKeeper,
}

impl UserSyncRig {
    fn measure_if_java_is_installed<T>(&self, measure: impl FnOnce() -> T) -> Option<T> {
        JavaDaemon::UserSync.find_home_directory().map(|_| measure())
    }

    fn build_deployment(&self) -> Deployment {
        self.configure_deployment(Deployment::without_ha(SERVICE_NAME))
    }

    fn configure_deployment(&self, deployment: Deployment) -> Deployment {
        deployment
            .with_settings(self.admin.usersync_settings())
            .with_settings(self.slapd.settings())
    }

    fn time_first_sync(&self, implementation: Implementation, name_prefix: &str) -> Samples {
        let deployment = (self.build_deployment())
            .with_setting("ranger.usersync.ldap.user.searchfilter", format!("uid={name_prefix}*"))
            .with_setting("ranger.usersync.group.searchfilter", format!("cn={name_prefix}*"));
        Samples::from_duration(self.time_start(implementation, &deployment).1)
    }

    /// Starts an instance, and returns it with the time until it was in sync.
    fn time_start(
        &self,
        implementation: Implementation,
        deployment: &Deployment,
    ) -> (Instance, Duration) {
        let started_at = Instant::now();
        let instance = start_instance(implementation, deployment, "id1");
        (instance, self.time_until_in_sync(started_at))
    }

    fn measure_failover_run(&self, implementation: Implementation) -> FailoverRun {
        let deployment =
            self.configure_deployment(Deployment::with_election(SERVICE_NAME, &self.zookeeper, 2));
        let (leader, start_to_in_sync) = self.time_start(implementation, &deployment);
        let successor = self.start_standby(implementation, &deployment, "id2");
        let [active_memory, standby_memory] = [&leader, &successor]
            .map(|instance| ResourceUsage::from_pids(instance.list_process_tree()).resident_bytes);
        let crashed_at = signal_leader(&leader, Signal::SIGKILL);
        let (crash_to_active, crash_to_in_sync) =
            (self.time_until_active(crashed_at), self.time_until_in_sync(crashed_at));
        drop(leader);
        let _standby = self.start_standby(implementation, &deployment, "id1");
        let stop_to_active = self.time_until_active(signal_leader(&successor, Signal::SIGTERM));
        FailoverRun {
            start_to_in_sync,
            active_memory,
            standby_memory,
            crash_to_active,
            crash_to_in_sync,
            stop_to_active,
        }
    }

    fn start_standby(
        &self,
        implementation: Implementation,
        deployment: &Deployment,
        id: &str,
    ) -> Instance {
        let instance = start_instance(implementation, deployment, id);
        match implementation {
            Implementation::RangerHa => {
                _ = instance.wait_for_status("is queued", |status| status["ready"] == true)
            }
            Implementation::Java => instance.wait_for_log("Enabling Protocol"),
        }
        sleep(Duration::from_millis(200));
        instance
    }

    fn measure_memory_after_term(&self) -> Samples {
        let deployment =
            self.configure_deployment(Deployment::with_election(SERVICE_NAME, &self.zookeeper, 2));
        let (leader, _) = self.time_start(Implementation::RangerHa, &deployment);
        let _successor = self.start_standby(Implementation::RangerHa, &deployment, "id2");
        commands::measure_memory_after_switchover(&deployment, &leader)
    }

    fn time_directory_changes(&self) -> Samples {
        self.time_new_users(&self.build_deployment(), |index| {
            let uid = format!("hire{index}");
            let membership_ldif = build_modify_ldif(
                &build_group_dn("east0"),
                "add",
                "member",
                &build_person_dn(&uid),
            );
            self.slapd.apply_ldif(&(build_person_ldif(&uid) + &membership_ldif));
        })
    }

    fn time_file_changes(&self, user_count: usize) -> Samples {
        let deployment =
            Deployment::without_ha(SERVICE_NAME).with_settings(self.admin.usersync_settings());
        let path = deployment.dir().join("users.csv");
        let format_line =
            |index: usize| format!("listed{user_count}-{index},list{user_count}-{}\n", index / 20);
        fs::write(&path, String::from_iter((0..user_count).map(format_line)))
            .expect("write the user file");
        self.time_new_users(&with_file_source(deployment, &path), |index| {
            let mut file =
                fs::File::options().append(true).open(&path).expect("open the user file");
            file.write_all(format_line(user_count + index).as_bytes()).expect("add a user");
        })
    }

    /// Times each call of `add_user` until Admin has added the new user to a group.
    fn time_new_users(&self, deployment: &Deployment, add_user: impl Fn(usize)) -> Samples {
        let (_daemon, mut user_indexes) =
            (self.time_start(Implementation::RangerHa, deployment), 0..);
        Samples::measure_repeatedly(1, 10, || {
            let started_at = Instant::now();
            add_user(user_indexes.next().expect("the range is unbounded"));
            let membership_request = self.wait_for_request(started_at, |entry| {
                entry.is_write() && entry.path.ends_with("groupusers")
            });
            self.time_until_in_sync(membership_request.started_at);
            membership_request.finished_at.expect("the request has ended") - started_at
        })
    }

    fn time_until_active(&self, start_time: Instant) -> Duration {
        self.wait_for_request(start_time, |_| true).started_at - start_time
    }

    fn time_until_in_sync(&self, start_time: Instant) -> Duration {
        self.wait_for_request(start_time, |entry| entry.path.contains(AUDIT_PATH))
            .finished_at
            .expect("the request has ended")
            - start_time
    }

    /// Waits until the first request that starts at or after `start_time` and satisfies `predicate`
    /// has finished, and returns its journal entry.
    fn wait_for_request(
        &self,
        start_time: Instant,
        predicate: impl Fn(&JournalEntry) -> bool,
    ) -> JournalEntry {
        while start_time.elapsed() < REQUEST_TIMEOUT {
            sleep(Duration::from_millis(250));
            let mut requests = self.admin.journal().list_requests().into_iter();
            match requests.find(|entry| entry.started_at >= start_time && predicate(entry)) {
                Some(request) if request.finished_at.is_some() => return request,
                _ => {}
            }
        }
        panic!("Admin received no matching request within {REQUEST_TIMEOUT:?}");
    }
}

fn start_instance(implementation: Implementation, deployment: &Deployment, id: &str) -> Instance {
    match implementation {
        Implementation::RangerHa => deployment.start_daemon("usersync", id),
        Implementation::Java => deployment.start_java(JavaDaemon::UserSync, id),
    }
}

fn signal_leader(leader: &Instance, signal: Signal) -> Instant {
    // Records the descendants, so that the rig can still kill them after the leader has died.
    leader.list_process_tree();
    let now = Instant::now();
    ha_tests::send_signal(leader.pid(), signal);
    now
}
