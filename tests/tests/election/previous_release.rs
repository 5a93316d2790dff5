//! Tests an election shared by the programs of an earlier release and the programs of this build.
//!
//! Log messages and reasons differ between releases, so these tests wait only on JSON fields and
//! nodes.

use std::path::Path;
use std::{env, fs};

use ha_tests::{Instance, Signal, ZooKeeper, assert_holds_for, wait_for_value, wait_until};

use crate::job::{ExecJob, OBSERVATION_PERIOD};

/// Names the directory that contains the earlier release's `hactl` and `ticker`.
const RELEASE_ENV_VAR: &str = "RANGER_HA_PREVIOUS_RELEASE";
const SERVER_IDS: [&str; 2] = ["id1", "id2"];

/// Returns two copies of `job`: the first runs the previous release's programs, and the second runs
/// this build's programs.
fn build_release_jobs(job: &ExecJob) -> [ExecJob; 2] {
    let directory = env::var_os(RELEASE_ENV_VAR)
        .unwrap_or_else(|| panic!("set {RELEASE_ENV_VAR} to a directory with hactl and ticker"));
    assert!(Path::new(&directory).is_absolute(), "{RELEASE_ENV_VAR}={directory:?} is relative");
    fs::read_dir(&directory)
        .unwrap_or_else(|error| panic!("{RELEASE_ENV_VAR}={directory:?}: {error}"));
    [job.with_program_directory(directory.as_ref()), job.clone()]
}

fn start_ticker(job: &ExecJob, id: &str) -> Instance {
    job.deployment.spawn_instance(&mut job.deployment.build_command("ticker", &[], id), id)
}

/// Waits until `standby` is passive, reports a leader, and owns a latch node.
#[track_caller]
fn wait_until_queued(job: &ExecJob, standby: &Instance) {
    let node_client = ZooKeeper::get_shared().connect_node_client();
    standby.wait_for_status("is queued", |status| {
        let is_owned_by_standby = |name: &String| {
            let path = job.resolve_node_path(&format!("leader_elector_path/{name}"));
            let stat = node_client.read_stat(&path);
            stat.is_some_and(|stat| status["session"] == format!("{:#x}", stat.ephemeral_owner))
        };
        status["state"] == "PASSIVE"
            && status["active"].is_string()
            && job.list_latches().iter().any(is_owned_by_standby)
    });
}

/// Returns the counter of each complete line that `ticker` has printed in the term with `token`.
fn read_ticks(ticker: &Instance, token: u64) -> Vec<u64> {
    let (output, suffix) = (ticker.read_stdout(), format!(" in term {token}\n"));
    let lines = output.split_inclusive('\n').filter(|line| line.ends_with(&suffix));
    lines.map(|line| line.split(' ').nth(1).unwrap().parse().unwrap()).collect()
}

/// Waits until `ticker` has printed two ticks as the leader, and returns its fencing token.
#[track_caller]
fn wait_for_ticks(ticker: &Instance) -> u64 {
    let token = ticker.wait_for_state("ACTIVE")["token"].as_u64().unwrap();
    wait_until("the leader has ticked twice", || read_ticks(ticker, token).len() >= 2);
    token
}

#[test]
#[ignore = "needs the programs of an earlier release in RANGER_HA_PREVIOUS_RELEASE"]
fn leadership_and_the_memo_pass_between_releases() {
    let jobs = build_release_jobs(&ExecJob::new());
    let first_leader = start_ticker(&jobs[0], SERVER_IDS[0]);
    let mut token = wait_for_ticks(&first_leader);
    let mut tickers = [first_leader, start_ticker(&jobs[1], SERVER_IDS[1])];

    // Each handover is an end cause, and the index in `jobs` of the release whose `hactl` requests
    // a switchover.
    let handovers = [("stopped", 0), ("crashed", 0), ("switchover", 0), ("switchover", 1)];
    let mut expected_causes = Vec::new();
    for (cause, hactl_index) in handovers {
        let operator_job = &jobs[hactl_index];
        for (leader_index, standby_index) in [(0, 1), (1, 0)] {
            let (leader, standby) = (&tickers[leader_index], &tickers[standby_index]);
            wait_until_queued(operator_job, standby);
            match cause {
                "stopped" => assert_eq!(leader.terminate_and_wait().code(), Some(0)),
                "crashed" => {
                    leader.signal_worker(Signal::SIGKILL);
                    assert_eq!(leader.wait_for_exit().code(), Some(1));
                }
                _ => {
                    let result = operator_job.run_hactl_json(&["switchover", "--timeout", "60s"]);
                    assert_eq!(result["active"], standby.id());
                }
            }

            let next_token = wait_for_ticks(standby);
            assert!(next_token > token, "token {next_token} follows {token} after {cause}");
            let last_tick = *read_ticks(leader, token).last().unwrap();
            let next_tick = read_ticks(standby, next_token)[0];
            // A term can end between storing a tick and printing it.
            assert!(
                (last_tick + 1..=last_tick + 2).contains(&next_tick),
                "tick {next_tick} follows {last_tick} after {cause}"
            );
            token = next_token;

            expected_causes.push(cause);
            for job in &jobs {
                assert_eq!(job.read_end_causes(), expected_causes);
                assert_eq!(job.run_hactl_json(&["status"])["active"], standby.id());
            }
            if cause != "switchover" {
                tickers[leader_index] = start_ticker(&jobs[leader_index], SERVER_IDS[leader_index]);
            }
        }
    }
}

#[test]
#[ignore = "needs the programs of an earlier release in RANGER_HA_PREVIOUS_RELEASE"]
fn schedules_sync_requests_and_pauses_pass_between_releases() {
    for (first_index, second_index) in [(0, 1), (1, 0)] {
        let jobs = build_release_jobs(
            &ExecJob::new().with_script("record_term").with_options(&["--every", "1h"]),
        );
        let (first_job, second_job) = (&jobs[first_index], &jobs[second_index]);
        let (leader, standby) = (first_job.start_leader("id1"), second_job.start_instance("id2"));
        wait_until_queued(second_job, &standby);
        let node_client = ZooKeeper::get_shared().connect_node_client();
        let memo = wait_for_value("the memo records the run", || {
            node_client
                .read_text(&first_job.resolve_node_path("ha/memo"))
                .filter(|memo| memo.contains(r#""done":""#))
        });

        leader.terminate_and_wait();
        standby.wait_for_state("ACTIVE");
        assert_holds_for(OBSERVATION_PERIOD, "the run is not repeated", || {
            first_job.read_leader_ids() == ["id1"]
        });
        assert_eq!(node_client.read_text(&first_job.resolve_node_path("ha/memo")), Some(memo));

        assert_eq!(first_job.run_hactl_json(&["sync"])["changes"]["run"], 1);
        assert_eq!(first_job.read_leader_ids(), ["id1", "id2"]);
        first_job.run_hactl_json(&["pause"]);
        wait_until("id2 has rejoined without queueing", || {
            let status = second_job.run_hactl_json(&["status"]);
            let member = &status["members"][0];
            status["paused"] == true
                && member["session"] == standby.fetch_status()["session"]
                && member["state"] == "PASSIVE"
                && second_job.list_latches().is_empty()
        });
        assert_eq!(second_job.run_hactl_json(&["resume"])["active"], "id2");
    }
}
