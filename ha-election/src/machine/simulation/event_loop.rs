//! The simulation's state and its discrete-event loop.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;

use super::client::{ClientInput, ClientRequest, Connection};
use super::config::SimulationConfig;
use super::ensemble::Ensemble;
use super::fault::{Fault, ServerOutage};
use super::host::Host;
use super::safety::Trace;
use super::time::{Micros, NEVER};
use crate::store::SessionId;

pub struct Simulation {
    pub config: SimulationConfig,
    pub now: Micros,
    pub rng: fastrand::Rng,
    pub ensemble: Ensemble,
    pub hosts: Vec<Host>,
    pub trace: Trace,
    pub last_connection_id: u64,
    pub server_outages: Vec<ServerOutage>,
    /// Whether to print the timeline.
    pub is_verbose: bool,
    /// The due time and the index in `events` of each pending event.
    event_queue: BinaryHeap<Reverse<(Micros, usize)>>,
    events: Vec<Option<ScheduledEvent>>,
}

pub enum ScheduledEvent {
    Request(Connection, ClientRequest),
    Response(Connection, ClientInput),
    ExpiryCheck(SessionId),
    FaultEnd { host_index: usize, fault: Fault },
}

impl Simulation {
    pub fn new(config: SimulationConfig) -> Self {
        let mut ensemble = Ensemble::default();
        ensemble.tree.next_sequence = config.first_sequence;
        Self {
            now: 0,
            rng: fastrand::Rng::with_seed(config.seed),
            ensemble,
            hosts: config.instances.iter().copied().map(Host::new).collect(),
            trace: Trace::default(),
            last_connection_id: 0,
            server_outages: Vec::new(),
            is_verbose: false,
            event_queue: BinaryHeap::new(),
            events: Vec::new(),
            config,
        }
    }

    pub fn schedule_event(&mut self, due_at: Micros, event: ScheduledEvent) {
        self.event_queue.push(Reverse((due_at, self.events.len())));
        self.events.push(Some(event));
    }

    /// Runs until `condition` is true. Returns false if `timeout` elapses or a check fails first.
    pub fn run_until(&mut self, timeout: Micros, condition: impl Fn(&Self) -> bool) -> bool {
        let deadline = self.now + timeout;
        while self.trace.violation.is_none() && !condition(self) {
            let mut due_at = self.event_queue.peek().map_or(NEVER, |&Reverse((due_at, _))| due_at);
            let mut due_host_index = None;
            for (host_index, host) in self.hosts.iter().enumerate() {
                if host.timer_due_at < due_at {
                    due_at = host.timer_due_at;
                    due_host_index = Some(host_index);
                }
            }
            self.now = due_at.clamp(self.now, deadline);
            match due_host_index {
                _ if due_at > deadline => return false,
                Some(host_index) => self.fire_timer(host_index),
                None => self.dispatch_next_event(),
            }
        }
        self.trace.violation.is_none()
    }

    pub fn run_for(&mut self, duration: Micros) {
        self.run_until(duration, |_| false);
    }

    fn dispatch_next_event(&mut self) {
        let Reverse((_, event_index)) = self.event_queue.pop().expect("event_queue is not empty");
        match self.events[event_index].take().expect("each event is dispatched once") {
            ScheduledEvent::Request(connection, request) => self.serve_request(connection, request),
            ScheduledEvent::Response(connection, response) => {
                self.receive_response(connection, response);
            }
            ScheduledEvent::ExpiryCheck(session_id) => self.expire_session_if_due(session_id),
            ScheduledEvent::FaultEnd { host_index, fault } => self.end_fault(host_index, fault),
        }
    }

    pub fn log_message(&self, message: fmt::Arguments) {
        if self.is_verbose {
            println!("{:9.4}  {message}", self.now as f64 / 1e6);
        }
    }

    /// Logs `message` with the host's label: A for `host_index` 0, B for 1, and so on.
    pub fn log_host_message(&self, host_index: usize, message: fmt::Arguments) {
        self.log_message(format_args!("{}: {message}", char::from(b'A' + host_index as u8)));
    }
}
