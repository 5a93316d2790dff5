//! Models the code around a state machine: the driver, the work, and restarts by systemd.

use std::time::Duration;

use super::config::{InjectedBug, InstanceConfig, InstanceKind};
use super::event_loop::Simulation;
use super::fault::Fault;
use super::host::{Host, Process, Work, WorkTermination};
use super::peers::{Guard, JavaPeer};
use super::safety::Observations;
use super::time::{Micros, NEVER, SECOND, to_micros};
use crate::backoff::compute_backoff;
use crate::machine::rules::MAX_WORK_BACKOFF;
use crate::machine::{
    Action, Event, Exit, InstanceHealth, MachineConfig, RetiredSession, StateMachine, WorkResult,
};
use crate::store::{Cause, TermEnd};

const RESTART_DELAY: Micros = SECOND;

impl Simulation {
    /// Handles one expired timer of the host with `host_index`.
    pub fn fire_timer(&mut self, host_index: usize) {
        let now = self.now;
        let host = &mut self.hosts[host_index];
        match (&host.process, &mut host.work) {
            (Process::Stopped { .. }, _) => self.start_process(host_index),
            (_, Some(work)) if work.kill_at <= now => match host.instance.kind {
                InstanceKind::Library => self.finish_work(host_index, WorkResult::Cancelled),
                _ => self.kill_worker(host_index),
            },
            (_, Some(Work { termination: Some(termination), .. })) if termination.due_at <= now => {
                let work_result = termination.result.clone();
                self.finish_work(host_index, work_result);
            }
            (_, Some(work)) if work.startup_ends_at <= now => {
                work.startup_ends_at = NEVER;
                self.trace.last_activation_at = now;
                self.deliver_event(host_index, Event::WorkStarted);
            }
            _ => self.deliver_event(host_index, Event::Tick),
        }
    }

    fn start_process(&mut self, host_index: usize) {
        self.log_host_message(host_index, format_args!("process started"));
        let InstanceConfig { id, priority, kind, clock, .. } = self.hosts[host_index].instance;
        let process = if kind == InstanceKind::Java {
            Process::Java(JavaPeer::new(id.into()))
        } else {
            let machine_config = MachineConfig {
                name: "service".into(),
                id: id.into(),
                url: id.into(),
                priority,
                stop_timeout: Duration::from_micros(self.config.stop_timeout),
                drain_period: Duration::from_micros(self.config.drain_period),
                retry_delay: Duration::from_micros(self.config.retry_delay),
                max_retries: 3,
                is_standalone: false,
                is_single_term: kind == InstanceKind::SingleTerm,
            };
            let retired_sessions = self.read_retired_sessions(host_index);
            let clock_reading = clock.read_at(self.now);
            let machine = StateMachine::new(
                machine_config,
                InstanceHealth::default(),
                retired_sessions,
                clock_reading,
            );
            Process::Worker(Box::new(machine))
        };
        let host = &mut self.hosts[host_index];
        host.process = process;
        host.observations = Observations::default();
        host.work_failure_count = 0;
        self.report_health(host_index);
    }

    /// Runs one step: passes `event` to the host's process, and executes the resulting actions.
    pub fn deliver_event(&mut self, host_index: usize, event: Event) {
        self.trace.step_count += 1;
        let host = &mut self.hosts[host_index];
        let clock_reading = host.instance.clock.read_at(self.now);
        if let Event::ViewRead(Ok(view)) = &event {
            host.observations.record_view(view, self.now);
        }
        let actions = match &mut host.process {
            Process::Stopped { .. } => Vec::new(),
            Process::Worker(machine) => machine.handle_event(event, clock_reading),
            Process::Java(peer) => peer.handle_event(event, clock_reading.boot),
            Process::Guard(guard) => guard.handle_event(event),
        };
        for action in actions {
            self.execute_action(host_index, action);
        }
        self.update_work(host_index);
        self.hosts[host_index].update_timer();
        self.check_step(host_index);
    }

    fn execute_action(&mut self, host_index: usize, action: Action) {
        match action {
            Action::Connect => self.connect_client(host_index),
            Action::Close => self.close_client(host_index),
            Action::StartWork { token, is_unclean_takeover } => {
                let host = &mut self.hosts[host_index];
                host.work = Some(Work {
                    token,
                    cancel_at: NEVER,
                    writes_until: NEVER,
                    kill_at: NEVER,
                    startup_ends_at: self.now + host.work_delay(),
                    termination: None,
                });
                self.check_term_start(host_index, token, is_unclean_takeover);
            }
            Action::LogReason(reason) => {
                self.log_host_message(host_index, format_args!("{reason}"))
            }
            Action::StateChanged(..) | Action::LeaseRenewed { .. } => {}
            Action::Exit(exit) => self.exit_process(host_index, exit),
            request => self.submit_request(host_index, request),
        }
    }

    /// Copies the lease deadlines to the work, and schedules its termination if it is ending.
    fn update_work(&mut self, host_index: usize) {
        let host = &mut self.hosts[host_index];
        let Some(deadlines) = host.machine().and_then(StateMachine::lease_deadlines) else {
            return;
        };
        let clock = host.instance.clock;
        let ends_at = self.now + host.work_delay();
        let is_failing = host.has_fault(Fault::FailingWork);
        let work = host.work.as_mut().expect("lease deadlines exist only while work is running");
        work.cancel_at = clock.to_simulated_time(deadlines.cancel_at);
        if self.config.injected_bug != Some(InjectedBug::IgnoresLeaseExpiry) {
            work.kill_at = clock.to_simulated_time(deadlines.kill_at);
            work.writes_until =
                clock.to_simulated_time(deadlines.kill_at.max(deadlines.expires_at));
        }
        let result = if work.cancel_at <= self.now {
            WorkResult::Cancelled
        } else if is_failing {
            WorkResult::Failed("injected failure".into())
        } else if host.instance.kind == InstanceKind::SingleTerm {
            WorkResult::Finished
        } else {
            return;
        };
        work.termination.get_or_insert(WorkTermination { due_at: ends_at, result });
    }

    fn finish_work(&mut self, host_index: usize, result: WorkResult) {
        let host = &mut self.hosts[host_index];
        let is_cancelled = host.work.as_ref().is_some_and(|work| work.cancel_at <= self.now);
        let result = if is_cancelled { WorkResult::Cancelled } else { result };
        if let WorkResult::Failed(_) = result {
            let retry_delay = Duration::from_micros(self.config.retry_delay);
            let backoff = compute_backoff(retry_delay, host.work_failure_count, MAX_WORK_BACKOFF);
            host.work_failure_count += 1;
            self.trace.extend_fault_period(self.now + to_micros(backoff));
        }
        let has_unanswered_write = self.remove_work(host_index, false);
        self.deliver_event(host_index, Event::WorkEnded { result, has_unanswered_write });
        self.report_health(host_index);
    }

    /// Removes the work and records the end of its term. Returns whether a write got no response.
    fn remove_work(&mut self, host_index: usize, is_killed: bool) -> bool {
        let host = &mut self.hosts[host_index];
        let Some(work) = host.work.take() else { return false };
        host.clear_fault(Fault::Stall);
        let has_unanswered_write = host.has_fault(Fault::UnansweredWrite);
        let mut drained_at = 0;
        if has_unanswered_write {
            let clock = host.instance.clock;
            let drain_period = Duration::from_micros(self.config.drain_period);
            drained_at = clock.to_simulated_time(clock.read_at(self.now).boot + drain_period);
            host.runtime_file.drained_at = drained_at;
        }
        let is_unclean = is_killed || has_unanswered_write;
        self.trace.record_term_end(work.token, host_index, drained_at, is_unclean);
        has_unanswered_write
    }

    /// Delivers the health that the host's faults imply, unless its process is frozen.
    pub fn report_health(&mut self, host_index: usize) {
        let host = &self.hosts[host_index];
        if host.has_fault(Fault::Freeze) {
            return;
        }
        let probed_term =
            self.ensemble.tree.view.open_term().filter(|_| host.has_fault(Fault::ProbePasses));
        let health = InstanceHealth {
            unready_reason: host.has_fault(Fault::Unready).then(|| "its health check fails".into()),
            fault: host.has_fault(Fault::Stall).then(|| "its cycle has stalled".into()),
            probe_passed_for_token: probed_term.map(|term| term.token),
            ..InstanceHealth::default()
        };
        self.deliver_event(host_index, Event::InstanceHealth(Box::new(health)));
    }

    fn exit_process(&mut self, host_index: usize, exit: Exit) {
        self.log_host_message(host_index, format_args!("process exited: {exit:?}"));
        let host = &mut self.hosts[host_index];
        if matches!((&host.process, exit), (Process::Guard(_), Exit::Finished)) {
            host.runtime_file.sessions.clear();
        }
        let is_single_term = host.instance.kind == InstanceKind::SingleTerm;
        let restart_at = if is_single_term { NEVER } else { self.now + RESTART_DELAY };
        self.remove_process(host_index, restart_at);
    }

    /// Kills the process of the host with `host_index`. If the process is a worker, its guard then
    /// releases its sessions.
    pub fn kill_worker(&mut self, host_index: usize) {
        let was_worker = self.hosts[host_index].machine().is_some();
        self.kill_all_processes(host_index);
        let retired_sessions = self.read_retired_sessions(host_index);
        if was_worker && !retired_sessions.is_empty() {
            let host = &mut self.hosts[host_index];
            host.process = Process::Guard(Guard::new(retired_sessions));
            host.update_timer();
        }
    }

    /// Kills the process, the work and the guard of the host with `host_index`.
    pub fn kill_all_processes(&mut self, host_index: usize) {
        self.log_host_message(host_index, format_args!("process killed"));
        if self.config.injected_bug != Some(InjectedBug::ReleasesRunningWork) {
            self.remove_work(host_index, true);
        } else if let Some(work) = &mut self.hosts[host_index].work {
            work.kill_at = NEVER;
            work.startup_ends_at = NEVER;
            work.termination = None;
        }
        self.remove_process(host_index, self.now + RESTART_DELAY);
        self.hosts[host_index].update_timer();
    }

    fn remove_process(&mut self, host_index: usize, restart_at: Micros) {
        let host = &mut self.hosts[host_index];
        if let Some(machine) = host.machine()
            && host.instance.kind != InstanceKind::Library
        {
            host.runtime_file.sessions = machine.session_ids();
        }
        host.process = Process::Stopped { restart_at };
        host.client = None;
        host.exit_deadline = NEVER;
        host.clear_fault(Fault::Freeze);
    }

    /// The sessions in the host's runtime file, which are released once its last write has drained.
    fn read_retired_sessions(&self, host_index: usize) -> Vec<RetiredSession> {
        let Host { runtime_file, instance, .. } = &self.hosts[host_index];
        let drained = runtime_file.drained_at > self.now;
        let term_end = TermEnd { cause: Cause::Crashed, at: None, drained };
        let release_at = instance.clock.read_at(self.now.max(runtime_file.drained_at)).boot;
        let sessions = runtime_file.sessions.iter();
        sessions.map(|&session| RetiredSession { session, term_end, release_at }).collect()
    }
}
