//! Runs one rig through its sequence of faults.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::cpu_quota::CpuQuota;
use crate::fault::Fault;
use crate::plan::{self, RigSpec, Step};
use crate::report::{self, ElectionOutcome, FaultRecord};
use crate::rig::Rig;
use crate::service::{Instability, Service, StableState};
use crate::supervisor::Supervisor;
use crate::timeline::Timeline;
use crate::{fault_injection, journal, zookeeper_stats};

/// Injects the faults of `spec` one after another, and writes a record and a timeline for each.
pub fn run_rig(spec: &RigSpec) -> Result<()> {
    let rig = Rig::start_services(spec);
    let zookeeper_version =
        zookeeper_stats::read_statistic(&rig.zookeeper, 0, "srvr", "Zookeeper version:");
    let zookeeper_version = zookeeper_version.split('-').next().unwrap_or_default();
    let mut records_file = File::create(spec.output_directory.join(report::RECORDS_FILE_NAME))?;
    let mut timeline_file = File::create(spec.output_directory.join("timeline.txt"))?;
    let quota_support = CpuQuota::new(&[]).map(drop);
    if let Err(error) = &quota_support {
        println!("SKIPPED: {}, because no cgroup can be created: {error}", Fault::CpuStarved);
    }
    let is_applicable = |step: &Step| {
        (step.fault != Fault::CpuStarved || quota_support.is_ok())
            && spec.subjects.iter().any(|subject| step.fault.applies_to(*subject))
    };

    let started_at = Instant::now();
    let steps = plan::generate_steps(spec)
        .take(spec.max_fault_count)
        .take_while(|_| started_at.elapsed() < spec.time_limit);
    for (step_number, step) in (1..).zip(steps).filter(|(_, step)| is_applicable(step)) {
        let initial_states = rig
            .services
            .iter()
            .map(|service| rig.ensure_stable(service))
            .collect::<Result<Vec<_>>>()?;
        let title = format!(
            "ZooKeeper {zookeeper_version}, session {:?}, #{step_number}: {step}",
            spec.session_timeout
        );
        let (outcomes, command_count, timeline) = run_step(&rig, &step, &initial_states);
        let record = FaultRecord {
            mode: spec.mode,
            rig_label: format!(
                "ZooKeeper {zookeeper_version}, session {:?}, seed {}",
                spec.session_timeout,
                spec.seed >> 32
            ),
            session_timeout: spec.session_timeout,
            step_number,
            step,
            command_count,
            node_count: zookeeper_stats::read_counter(&rig.zookeeper, 0, "znode_count"),
            scheduling_delay_ms: rig.scheduling_delay_ms.swap(0, Ordering::Relaxed),
            elapsed: started_at.elapsed(),
            outcomes,
        };
        let violations = record.outcomes.iter().flat_map(ElectionOutcome::describe_violations);
        let violations: String = violations.map(|violation| format!("  ! {violation}\n")).collect();
        let step_report = format!("{title}\n{timeline}{violations}");
        print!("{step_report}");
        timeline_file.write_all(step_report.as_bytes())?;
        records_file.write_all((serde_json::to_string(&record)? + "\n").as_bytes())?;
    }
    Ok(())
}

/// Returns each service's outcome, the number of successful `hactl` commands, and the timeline.
fn run_step(
    rig: &Rig,
    step: &Step,
    initial_states: &[StableState],
) -> (Vec<ElectionOutcome>, usize, Timeline) {
    let list_latch_paths = || {
        let node_client = rig.zookeeper.connect_node_client();
        Vec::from_iter(rig.services.iter().map(|service| service.list_latch_paths(&node_client)))
    };
    let initial_latch_paths = list_latch_paths();
    let targets = rig.services.iter().zip(initial_states);
    let targets = targets.filter(|(service, _)| step.fault.applies_to(service.subject));
    let targets: Vec<_> = targets
        .map(|(service, initial_state)| (service, &service.supervisors[initial_state.leader_index]))
        .collect();

    rig.services.iter().for_each(|service| service.set_file_changing(true));
    // The random delay varies how far the first file change has progressed when the fault
    // starts.
    thread::sleep(Duration::from_millis(step.seed % 300));
    let started_at = journal::get_unix_time_ms();
    let command_count = fault_injection::inject_step(rig, &targets, step);
    rig.services.iter().for_each(|service| service.set_file_changing(false));
    let (fault_end, recovery_start) = (journal::get_unix_time_ms(), Instant::now());
    let wait_for_recovery = |service: &Service| {
        (service.wait_until_stable(rig.get_recovery_timeout()), recovery_start.elapsed())
    };
    let recovery_results: Vec<_> = thread::scope(|scope| {
        let wait_threads = Vec::from_iter(
            rig.services.iter().map(|service| scope.spawn(move || wait_for_recovery(service))),
        );
        wait_threads
            .into_iter()
            .map(|wait_thread| wait_thread.join().expect("the recovery thread does not panic"))
            .collect()
    });

    let mut timeline = Timeline::new(started_at, fault_end, journal::get_unix_time_ms());
    let (mut outcomes, final_latch_paths) = (Vec::new(), list_latch_paths());
    for (service_index, (service, (recovery_result, recovery_time))) in
        rig.services.iter().zip(recovery_results).enumerate()
    {
        let mut outcome =
            ElectionOutcome::new(service.subject, service.measure_usage(), service.count_starts());
        if recovery_result.is_err() {
            service.supervisors.iter().for_each(Supervisor::power_off);
        }
        let (writes, violations) = service.check_writes();
        timeline.add_row(service.subject, &writes);
        outcome.stale_write_count = violations.len();
        outcome.overlap = violations.into_iter().next_back();
        outcome.gap_ms = journal::find_longest_gap(&writes);
        outcome.recovery_time = recovery_time;
        outcome.was_requeued =
            initial_latch_paths[service_index] != final_latch_paths[service_index];
        match recovery_result {
            Ok(final_state) => {
                outcome.was_demoted = final_state.token != initial_states[service_index].token
            }
            Err(Instability::Election(reason)) => outcome.stuck_reason = Some(reason),
            Err(Instability::Changes(difference)) => outcome.lost_change = Some(difference),
        }
        service.supervisors.iter().for_each(Supervisor::kill_orphaned_processes);
        service.supervisors.iter().for_each(Supervisor::power_on);
        outcomes.push(outcome);
    }
    (outcomes, command_count, timeline)
}
