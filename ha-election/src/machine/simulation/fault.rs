//! Injects failures and operator commands into a simulation.

use super::client::ClientInput;
use super::data_tree::DataTree;
use super::ensemble::{ServerState, Snapshot};
use super::event_loop::Simulation;
use super::time::{MS, Micros, NEVER, SECOND};
use crate::machine::Event;
use crate::store::{self, NodePath, SessionId, TransactionOp};

const OPERATOR_SESSION: SessionId = SessionId(-1);

/// A fault, which targets one host from [`Simulation::start_fault`] until
/// [`Simulation::end_fault`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    // Faults of the host's network.
    Partition,
    LostRequests,
    LostResponses,
    /// The host's transactions are applied, but their responses are lost.
    LostCommitResponses,
    /// The maximum additional latency of each message.
    Latency(Micros),
    Disconnect,

    // Faults of the ZooKeeper server that the host is connected to.
    ServerPartition,
    ServerCrash,
    /// The server rejects the host's reads, as for a missing permission.
    ReadDenied,

    // Faults of the whole ensemble.
    NoQuorum,
    /// The ensemble restarts without any data.
    DataLoss,
    /// The start of this fault takes a backup of the ensemble, and its end restores that backup.
    Rollback,

    // Faults of the host's processes. After a kill or a stop, the processes do not restart until
    // the fault ends.
    /// The process is suspended, as by SIGSTOP.
    Freeze,
    KillWorker,
    KillGuard,
    KillBoth,
    PowerOff,
    Stop,

    // Faults of the host's work.
    /// The additional time that the work takes to start and to stop.
    SlowWork(Micros),
    FailingWork,
    UnansweredWrite,
    Unready,
    Stall,
    ProbePasses,

    // Operator commands.
    Pause,
    /// A request to make the host the leader, with this timeout.
    Switchover(Micros),
    /// A restart with this priority.
    SetPriority(i32),
    /// A restart with this server id.
    SetId(&'static str),
    DeleteLatch,
    DeleteInfo,
    DeleteMember,
    DeleteHistory,
    DeleteRoot,
}

/// A server that is out of the quorum until `fault` ends on the host with `host_index`.
pub struct ServerOutage {
    host_index: usize,
    fault: Fault,
    server_index: usize,
}

impl Fault {
    /// Whether this fault terminates the host's process and prevents a restart.
    pub fn is_process_outage(&self) -> bool {
        use Fault::*;
        matches!(self, KillWorker | KillGuard | KillBoth | PowerOff | Stop)
    }

    /// Whether this fault has no duration.
    pub fn is_instantaneous(&self) -> bool {
        use Fault::*;
        matches!(self, Disconnect | DataLoss | SetPriority(_) | SetId(_))
            || matches!(self, DeleteLatch | DeleteInfo | DeleteMember | DeleteHistory | DeleteRoot)
    }

    /// Whether the election must converge even if this fault never ends.
    pub fn is_permanently_tolerated(&self) -> bool {
        self.is_process_outage() || matches!(self, Self::Unready | Self::Pause | Self::ProbePasses)
    }
}

impl Simulation {
    pub fn start_fault(&mut self, host_index: usize, fault: Fault) {
        use Fault::*;
        self.log_host_message(host_index, format_args!("+ {fault:?}"));
        self.trace.record_fault_transition(self.now);
        let host = &mut self.hosts[host_index];
        host.faults.push(fault);
        let connection = host.client.as_ref().map(|client| client.connection);
        let session_id = host.session_id().unwrap_or_default();
        let view = self.ensemble.tree.view.clone();
        match fault {
            Disconnect => {
                if let Some(connection) = connection {
                    self.receive_response(connection, ClientInput::Reset);
                }
            }
            ServerPartition | ServerCrash => {
                let server_index = connection.map_or(0, |connection| connection.server_index);
                self.start_server_outage(ServerOutage { host_index, fault, server_index });
            }
            NoQuorum => {
                self.ensemble.quorum_loss_count += 1;
                self.reset_connections(|_| true);
            }
            DataLoss => {
                self.trace.record_history_loss(self.now);
                self.restore_snapshot(Snapshot::default());
            }
            Rollback => {
                let session_ids = self.ensemble.sessions.iter().map(|session| session.id).collect();
                self.ensemble.backup =
                    Some(Snapshot { tree: self.ensemble.tree.clone(), session_ids });
            }

            Freeze => host.exit_deadline = NEVER,
            KillWorker => self.kill_worker(host_index),
            KillBoth => self.kill_all_processes(host_index),
            PowerOff => {
                self.kill_all_processes(host_index);
                self.hosts[host_index].runtime_file.sessions.clear();
            }
            KillGuard => self.request_exit(host_index, Event::GuardDied),
            Stop => self.request_exit(host_index, Event::Stop),
            FailingWork | Unready | Stall | ProbePasses => self.report_health(host_index),

            Pause => {
                self.update_tree(DataTree::create_persistent_nodes);
                let mut ops = vec![TransactionOp::Pause(store::Pause::default())];
                // Incrementing the history's version fails any claim in flight.
                ops.extend(self.ensemble.tree.view.build_history_update(|_| ()));
                self.commit_as_operator(&ops);
            }
            Switchover(timeout) => {
                if let Some(term) = view.open_term().filter(|term| term.id != host.instance.id) {
                    let request = store::Switchover {
                        term_token: term.token,
                        target_id: host.instance.id.into(),
                        timeout_ms: timeout / MS,
                    };
                    self.commit_as_operator(&[TransactionOp::Switchover(request)]);
                }
            }
            SetPriority(priority) => {
                host.instance.priority = priority;
                self.request_exit(host_index, Event::Stop);
            }
            SetId(id) => {
                host.instance.id = id;
                self.request_exit(host_index, Event::Stop);
            }
            DeleteLatch => {
                self.trace.record_node_deletion(session_id, false);
                if let Some(latch) = view.find_latch(session_id) {
                    self.delete_as_operator(NodePath::Latch(latch.name.clone()));
                }
            }
            DeleteInfo => {
                if let Some(info) = &view.info {
                    self.trace.record_node_deletion(info.owner, false);
                    self.delete_as_operator(NodePath::Info);
                }
            }
            DeleteMember => {
                self.trace.record_node_deletion(session_id, true);
                self.delete_as_operator(NodePath::Member(session_id));
            }
            DeleteHistory => {
                self.trace.record_history_loss(self.now);
                self.delete_as_operator(NodePath::History);
            }
            DeleteRoot => {
                self.trace.record_history_loss(self.now);
                self.update_tree(|tree, _| tree.delete_root());
            }
            _ => {}
        }
        self.hosts[host_index].update_timer();
    }

    pub fn end_fault(&mut self, host_index: usize, fault: Fault) {
        use Fault::*;
        self.log_host_message(host_index, format_args!("- {fault:?}"));
        self.trace.record_fault_transition(self.now);
        let host = &mut self.hosts[host_index];
        if let Some(fault_index) =
            host.faults.iter().position(|active_fault| *active_fault == fault)
        {
            host.faults.remove(fault_index);
        }
        match fault {
            Latency(latency) => self.trace.extend_fault_period(self.now + latency),
            ServerPartition | ServerCrash => self.end_server_outage(host_index, fault),
            NoQuorum => {
                self.ensemble.quorum_loss_count -= 1;
                self.reset_session_timeouts();
            }
            Rollback => self.restore_backup(),
            Freeze => self.resume_process(host_index),
            SlowWork(_) => {
                if let Some(work) = &mut host.work
                    && work.startup_ends_at < NEVER
                {
                    work.startup_ends_at = self.now;
                }
            }
            Unready | Stall | ProbePasses => self.report_health(host_index),
            Pause => self.delete_as_operator(NodePath::Pause),
            Switchover(_) => self.delete_as_operator(NodePath::Switchover),
            _ => {}
        }
        self.hosts[host_index].update_timer();
    }

    /// Removes the server of `outage` from the quorum. Has no effect if the server is already out
    /// of the quorum.
    fn start_server_outage(&mut self, outage: ServerOutage) {
        let ServerOutage { fault, server_index, .. } = outage;
        if self.ensemble.is_server_up(server_index) {
            self.server_outages.push(outage);
            self.partition_server(server_index);
            if fault == Fault::ServerCrash {
                self.ensemble.servers[server_index] = ServerState::Down;
                self.reset_connections(|connection| connection.server_index == server_index);
            }
        }
    }

    fn end_server_outage(&mut self, host_index: usize, fault: Fault) {
        let is_matching_outage =
            |outage: &ServerOutage| outage.host_index == host_index && outage.fault == fault;
        if let Some(outage_index) = self.server_outages.iter().position(is_matching_outage) {
            let server_index = self.server_outages.remove(outage_index).server_index;
            self.ensemble.servers[server_index] = ServerState::Up;
            self.reset_connections(|connection| connection.server_index == server_index);
        }
    }

    fn restore_backup(&mut self) {
        let Some(mut backup) = self.ensemble.backup.take() else { return };
        // In a later epoch the zxid exceeds every client's, so the servers reject no client.
        let is_later_epoch = self.rng.bool();
        if is_later_epoch {
            backup.tree.zxid = self.ensemble.tree.zxid + 1;
        }
        self.trace.record_rollback();
        self.restore_snapshot(backup);
        self.delete_as_operator(NodePath::Switchover);
    }

    fn delete_as_operator(&mut self, path: NodePath) {
        self.commit_as_operator(&[TransactionOp::Delete(path)]);
    }

    /// Commits `ops`, and ignores a conflict.
    fn commit_as_operator(&mut self, ops: &[TransactionOp]) {
        _ = self.update_tree(|tree, now| tree.commit_transaction(OPERATOR_SESSION, ops, now));
    }

    /// Delivers `event` and sets `exit_deadline`. A frozen worker is resumed first, as by its
    /// guard.
    fn request_exit(&mut self, host_index: usize, event: Event) {
        self.hosts[host_index].clear_fault(Fault::Freeze);
        self.resume_process(host_index);
        let host = &mut self.hosts[host_index];
        if host.machine().is_some() {
            let exit_timeout = self.config.stop_timeout + self.config.drain_period + 4 * SECOND;
            let drift_margin = exit_timeout / 50;
            host.exit_deadline = host.exit_deadline.min(self.now + exit_timeout + drift_margin);
        }
        self.deliver_event(host_index, event);
    }

    /// Delivers the buffered responses of a frozen process, before any of its timers fires.
    fn resume_process(&mut self, host_index: usize) {
        for (connection, response) in std::mem::take(&mut self.hosts[host_index].receive_buffer) {
            self.receive_response(connection, response);
        }
        self.report_health(host_index);
    }
}
