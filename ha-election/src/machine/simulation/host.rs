//! The state of one simulated host: its process, work, faults and timer.

use super::client::{Client, ClientInput, Connection};
use super::config::{InstanceConfig, InstanceKind};
use super::fault::Fault;
use super::peers::{Guard, JavaPeer};
use super::safety::Observations;
use super::time::{MS, Micros, NEVER};
use crate::machine::{StateMachine, WorkResult};
use crate::store::SessionId;

pub struct Host {
    /// The configuration that the next process start reads.
    pub instance: InstanceConfig,
    pub process: Process,
    pub client: Option<Client>,
    pub work: Option<Work>,
    pub work_failure_count: u32,
    pub faults: Vec<Fault>,
    /// The responses that arrived while the process was frozen.
    pub receive_buffer: Vec<(Connection, ClientInput)>,
    pub observations: Observations,
    /// When the process must have exited. `NEVER` unless a stop was requested.
    pub exit_deadline: Micros,
    /// When the host's earliest timer fires.
    pub timer_due_at: Micros,
    pub runtime_file: RuntimeFile,
}

/// The process that uses the host's ZooKeeper client.
pub enum Process {
    Stopped { restart_at: Micros },
    Worker(Box<StateMachine>),
    Java(JavaPeer),
    Guard(Guard),
}

/// The state that survives a process restart.
#[derive(Default)]
pub struct RuntimeFile {
    /// The sessions of terminated processes.
    pub sessions: Vec<SessionId>,
    /// When the last write that got no response has drained.
    pub drained_at: Micros,
}

/// The work of one term.
pub struct Work {
    pub token: u64,
    pub cancel_at: Micros,
    /// The time until which the work may write. A wrapped command checks no lease, and writes until
    /// it is killed.
    pub writes_until: Micros,
    pub kill_at: Micros,
    /// When the work's startup completes, or `NEVER` after the startup has completed.
    pub startup_ends_at: Micros,
    /// The scheduled termination, or `None` until the work is terminating.
    pub termination: Option<WorkTermination>,
}

pub struct WorkTermination {
    pub due_at: Micros,
    pub result: WorkResult,
}

impl Host {
    pub fn new(instance: InstanceConfig) -> Self {
        Self {
            instance,
            process: Process::Stopped { restart_at: instance.starts_at },
            client: None,
            work: None,
            work_failure_count: 0,
            faults: Vec::new(),
            receive_buffer: Vec::new(),
            observations: Observations::default(),
            exit_deadline: NEVER,
            timer_due_at: instance.starts_at,
            runtime_file: RuntimeFile::default(),
        }
    }

    pub fn has_fault(&self, fault: Fault) -> bool {
        !self.faults.is_empty() && self.faults.contains(&fault)
    }

    /// Removes every occurrence of `fault`.
    pub fn clear_fault(&mut self, fault: Fault) {
        self.faults.retain(|active_fault| *active_fault != fault);
    }

    pub fn machine(&self) -> Option<&StateMachine> {
        if let Process::Worker(machine) = &self.process { Some(machine) } else { None }
    }

    pub fn session_id(&self) -> Option<SessionId> {
        self.client.as_ref()?.session_id
    }

    /// Whether the work has completed its startup and is not terminating.
    pub fn is_active(&self) -> bool {
        match (&self.process, &self.work) {
            (Process::Java(peer), _) => peer.is_active,
            (_, Some(work)) => work.startup_ends_at == NEVER && work.termination.is_none(),
            (_, None) => false,
        }
    }

    /// How long the work takes to start or to stop.
    pub fn work_delay(&self) -> Micros {
        let get_delay = |fault: &Fault| if let Fault::SlowWork(delay) = fault { *delay } else { 0 };
        MS + self.faults.iter().map(get_delay).sum::<Micros>()
    }

    /// Recomputes `timer_due_at`. In a frozen process, only the kernel's kill timer fires.
    pub fn update_timer(&mut self) {
        let clock = self.instance.clock;
        let process_due_at = match &self.process {
            Process::Stopped { .. } if self.faults.iter().any(Fault::is_process_outage) => NEVER,
            Process::Stopped { restart_at } => *restart_at,
            Process::Worker(machine) => clock.to_simulated_time(machine.wake_at()),
            Process::Java(peer) => clock.to_simulated_time(peer.wake_at),
            Process::Guard(guard) => clock.to_simulated_time(guard.wake_at),
        };
        self.timer_due_at = match (&self.work, self.has_fault(Fault::Freeze)) {
            (Some(work), true) if self.instance.kind != InstanceKind::Library => work.kill_at,
            (_, true) => NEVER,
            (Some(work), false) => {
                let ends_at =
                    work.termination.as_ref().map_or(NEVER, |termination| termination.due_at);
                process_due_at.min(work.kill_at).min(work.startup_ends_at).min(ends_at)
            }
            (None, false) => process_due_at,
        };
    }
}
