//! An election of three instances, its leader's workload, and the checks of stability and writes.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use ha_tests::{Admin, Deployment, NodeClient, Process, ResourceUsage, ZooKeeper, locate_program};
use serde_json::Value;

use crate::journal::{self, JournalReader, JournalWrite};
use crate::network::{BRIDGE_ADDRESS, Network};
use crate::plan::RigSpec;
use crate::subject::Subject;
use crate::supervisor::Supervisor;
use crate::user_file::UserFile;

const INSTANCE_IDS: [&str; 3] = ["id1", "id2", "id3"];
const FILE_SOURCE: &str = "org.apache.ranger.unixusersync.process.FileSourceUserGroupBuilder";

enum Workload {
    Journal(Mutex<JournalReader>),
    Sync { admin: Admin, user_file: Mutex<UserFile>, checked_counts: Mutex<CheckedCounts> },
}

/// The numbers of writes and violations that earlier steps have already reported.
#[derive(Default)]
struct CheckedCounts {
    write_count: usize,
    violation_count: usize,
}

pub struct Service {
    pub subject: Subject,
    pub deployment: Deployment,
    pub supervisors: Vec<Supervisor>,
    workload: Workload,
}

/// An election with one working leader, and every other instance ready.
#[derive(Clone, Copy, PartialEq)]
pub struct StableState {
    pub leader_index: usize,
    pub token: u64,
}

/// Why an election is not stable.
pub enum Instability {
    Election(String),
    Changes(String),
}

impl Service {
    pub fn new(
        subject: Subject,
        spec: &RigSpec,
        zookeeper: &ZooKeeper,
        network: &mut Network,
    ) -> Self {
        let hosts = INSTANCE_IDS.map(|_| network.add_host());
        let service_name = if subject == Subject::Usersync { "ranger-ugsync" } else { "writer" };
        let mut deployment = Deployment::with_election(service_name, zookeeper, INSTANCE_IDS.len())
            .with_session_timeout(spec.session_timeout);
        for (id, host) in INSTANCE_IDS.iter().zip(&hosts) {
            deployment = deployment.with_address(id, host.ip);
        }
        let journal_path = deployment.dir().join("journal");
        let workload = if subject == Subject::Usersync {
            let (admin, user_file) =
                (Admin::new_fake(), UserFile::new(deployment.dir().join("users.csv")));
            network.share_loopback();
            let admin_url = admin.url().replace("127.0.0.1", &BRIDGE_ADDRESS.to_string());
            deployment = deployment
                .with_settings(admin.usersync_settings())
                .with_setting("ranger.usersync.policymanager.baseURL", admin_url)
                .with_setting("ranger.usersync.source.impl.class", FILE_SOURCE)
                .with_setting("ranger.usersync.filesource.file", user_file.path.display())
                // A scheduled cycle would hide a lost change.
                .with_setting("ranger.usersync.sleeptimeinmillisbetweensynccycle", 86_400_000);
            Workload::Sync { admin, user_file: user_file.into(), checked_counts: Mutex::default() }
        } else {
            Workload::Journal(JournalReader::create_journal(&journal_path).into())
        };

        // The last of `exit_delays` exceeds the grace period after a lost lease, so the command of
        // `id3` must be killed.
        let exit_delays = [Duration::ZERO, spec.session_timeout / 20, spec.session_timeout / 4];
        let supervisors =
            INSTANCE_IDS.iter().zip(hosts).zip(exit_delays).map(|((id, host), exit_delay)| {
                let start_command = match subject {
                    Subject::Usersync => deployment.build_command("usersync", &["run"], id),
                    Subject::Curator => deployment
                        .build_curator_command(id, &[("journal", &journal_path.to_string_lossy())]),
                    Subject::Exec => {
                        let mut exec_command = deployment.build_command("hactl", &["exec"], id);
                        exec_command
                            .args(["--", "sh", "-c", r#""$@" & wait"#, "sh"])
                            .arg(locate_program("chaos"));
                        exec_command
                            .arg("write")
                            .arg(&journal_path)
                            .arg(exit_delay.as_millis().to_string());
                        exec_command
                    }
                };
                // The supervisor of `id2` only restarts the instance, as a container runtime does.
                let runs_release = subject != Subject::Curator && *id != "id2";
                let log_path = spec.output_directory.join(format!("{subject}-{id}.log"));
                Supervisor::new(&deployment, id, host, start_command, runs_release, &log_path)
            });
        Self { subject, supervisors: supervisors.collect(), deployment, workload }
    }

    /// Restarts exited instances, and changes the user file when a change is due. The rig calls
    /// this method every 50 ms.
    pub fn run_periodic_tasks(&self) {
        self.supervisors.iter().for_each(Supervisor::restart_if_exited);
        if let Workload::Sync { user_file, .. } = &self.workload {
            user_file.lock().unwrap().apply_change_if_due();
        }
    }

    pub fn admin(&self) -> Option<&Admin> {
        if let Workload::Sync { admin, .. } = &self.workload { Some(admin) } else { None }
    }

    pub fn set_file_changing(&self, is_changing: bool) {
        if let Workload::Sync { user_file, .. } = &self.workload {
            user_file.lock().unwrap().set_changing(is_changing);
        }
    }

    /// Starts `hactl COMMAND` for this election.
    pub fn spawn_hactl(&self, command: &str) -> Process {
        Process::spawn_command(&mut self.deployment.build_command(
            "hactl",
            &[command],
            INSTANCE_IDS[0],
        ))
    }

    /// The paths of the latch nodes.
    pub fn list_latch_paths(&self, node_client: &NodeClient) -> Vec<String> {
        let parent_path = format!("{}/leader_elector_path", self.deployment.zookeeper_root());
        node_client
            .list_children(&parent_path)
            .iter()
            .map(|latch_name| format!("{parent_path}/{latch_name}"))
            .collect()
    }

    /// Waits for up to `timeout` until one instance is an active, writing leader, the standbys are
    /// ready, and Admin has every change.
    pub fn wait_until_stable(&self, timeout: Duration) -> Result<StableState, Instability> {
        let (started_at, start_time_ms) = (Instant::now(), journal::get_unix_time_ms());
        let mut previous_state = None;
        loop {
            // The instances are queried one by one, so one sample may show a transient state.
            match self.check_stability(start_time_ms) {
                Ok(stable_state) if previous_state.replace(stable_state) == Some(stable_state) => {
                    return Ok(stable_state);
                }
                Ok(_) => {}
                Err(instability) if started_at.elapsed() >= timeout => return Err(instability),
                Err(_) => previous_state = None,
            }
            thread::sleep(Duration::from_millis(200));
        }
    }

    fn check_stability(&self, start_time_ms: i64) -> Result<StableState, Instability> {
        let get_status = |supervisor: &Supervisor| {
            supervisor.instance().map_or(Value::Null, |instance| instance.fetch_status())
        };
        let statuses: Vec<Value> = self.supervisors.iter().map(get_status).collect();
        let describe_failure = |reason: &str| {
            let descriptions =
                statuses.iter().map(|status| format!("{} {}", status["state"], status["reason"]));
            Instability::Election(format!("{reason}: {}", Vec::from_iter(descriptions).join(", ")))
        };
        let check_ready_in_state = |state| {
            statuses.iter().map(move |status| status["state"] == state && status["ready"] == true)
        };
        let leader_index = check_ready_in_state("ACTIVE")
            .position(|is_ready| is_ready)
            .ok_or_else(|| describe_failure("no instance is active"))?;
        if check_ready_in_state("PASSIVE").filter(|is_ready| *is_ready).count() + 1 < statuses.len()
        {
            return Err(describe_failure("a standby is not ready"));
        }
        let token = statuses[leader_index]["token"]
            .as_u64()
            .ok_or_else(|| describe_failure("the leader reports no fencing token"))?;
        match &self.workload {
            Workload::Journal(journal_reader) => {
                let mut journal_reader = journal_reader.lock().unwrap();
                journal_reader.read_new_writes();
                if !journal_reader
                    .writes
                    .last()
                    .is_some_and(|write| write.token == token && write.timestamp_ms > start_time_ms)
                {
                    return Err(describe_failure("the last write is not the leader's"));
                }
            }
            Workload::Sync { admin, user_file, .. } => {
                let admin_members = admin.get_json("/service/xusers/ugsync/groupusers");
                let lost_changes = user_file.lock().unwrap().find_differences(&admin_members);
                if !lost_changes.is_empty() {
                    return Err(Instability::Changes(format!(
                        "Admin's memberships differ from the user file: {lost_changes:?}"
                    )));
                }
            }
        }
        Ok(StableState { leader_index, token })
    }

    /// Returns the writes since the previous call, preceded by the newest earlier write, and the
    /// violations among them.
    pub fn check_writes(&self) -> (Vec<JournalWrite>, Vec<String>) {
        match &self.workload {
            Workload::Journal(journal_reader) => {
                let mut journal_reader = journal_reader.lock().unwrap();
                journal_reader.read_new_writes();
                let writes = std::mem::take(&mut journal_reader.writes);
                journal_reader
                    .writes
                    .extend(writes.iter().max_by_key(|write| write.token).cloned());
                let violations = journal::find_violations(&writes);
                (writes, violations)
            }
            Workload::Sync { admin, checked_counts, .. } => {
                let (write_entries, violations) =
                    (admin.journal().list_writes(), admin.journal().find_violations());
                let current_counts = CheckedCounts {
                    write_count: write_entries.len(),
                    violation_count: violations.len(),
                };
                let CheckedCounts {
                    write_count: checked_write_count,
                    violation_count: checked_violation_count,
                } = std::mem::replace(&mut *checked_counts.lock().unwrap(), current_counts);
                let writes =
                    write_entries[checked_write_count.saturating_sub(1)..].iter().map(|entry| {
                        JournalWrite {
                            token: entry.token.unwrap_or(0),
                            id: entry.instance_id.clone().unwrap_or_default(),
                            timestamp_ms: journal::get_unix_time_ms()
                                - entry.started_at.elapsed().as_millis() as i64,
                        }
                    });
                (
                    writes.collect(),
                    violations[checked_violation_count.min(violations.len())..].to_vec(),
                )
            }
        }
    }

    /// The resource use of all guards and workers.
    pub fn measure_usage(&self) -> ResourceUsage {
        ResourceUsage::from_pids(
            self.supervisors
                .iter()
                .flat_map(|supervisor| supervisor.list_pids().into_iter().take(2)),
        )
    }

    pub fn count_starts(&self) -> u32 {
        self.supervisors.iter().map(Supervisor::start_count).sum()
    }
}
