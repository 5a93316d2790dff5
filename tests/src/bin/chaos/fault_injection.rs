//! Injects each kind of fault, and reverts it.

use std::net::Ipv4Addr;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use ha_tests::Signal::{self, SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use ha_tests::{NodeClient, Process, block_on, wait_for_value, wait_until};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::cpu_quota::CpuQuota;
use crate::fault::Fault;
use crate::network::BRIDGE_ADDRESS;
use crate::plan::Step;
use crate::rig::{Rig, SERVER_INDEXES};
use crate::service::Service;
use crate::subject::Subject;
use crate::supervisor::Supervisor;

/// The request delay of `Fault::AdminSlow`. It is shorter than `drain.ms`, and than half of the
/// minimum session timeout, which is the time that remains after a lease is cancelled.
const ADMIN_DELAY: Duration = Duration::from_millis(1500);

/// A service, and the supervisor of the instance that is its leader when the fault starts.
pub type FaultTarget<'a> = (&'a Service, &'a Supervisor);

/// Injects the faults of `step`, waits for its duration, and reverts them. Returns the number of
/// `hactl` commands that succeeded.
pub fn inject_step(rig: &Rig, targets: &[FaultTarget], step: &Step) -> usize {
    let create_injector = |seed| {
        let (rng, end_time) = (Rng::with_seed(seed), Instant::now() + step.duration);
        FaultInjector {
            rig,
            targets,
            rng,
            end_time,
            revert_actions: Vec::new(),
            commands: Vec::new(),
        }
    };
    let (mut commands, operator_commands) = thread::scope(|scope| {
        let operator_thread = scope.spawn(|| {
            let (command, delay) = step.operator_command?;
            sleep(delay);
            let mut injector = create_injector(0);
            injector.inject_fault(command);
            Some(injector.commands)
        });
        let mut injector = create_injector(step.seed);
        injector.inject_fault(step.fault);
        if let Some(second_fault) = step.second_fault {
            // The delay lets the first fault affect a write before the second starts.
            sleep(ADMIN_DELAY.mul_f64(injector.rng.f64()));
            injector.end_time = Instant::now() + step.duration;
            injector.inject_fault(second_fault);
        }
        sleep(injector.end_time.saturating_duration_since(Instant::now()));
        injector.revert_actions.into_iter().rev().for_each(|revert_action| revert_action());
        (injector.commands, operator_thread.join().expect("the operator thread does not panic"))
    });
    commands.extend(operator_commands.into_iter().flatten());
    let success_count = commands.iter().filter(|command| command.wait_for_exit().success()).count();
    if step.fault == Fault::Pause
        || step.operator_command.is_some_and(|(command, _)| command == Fault::Pause)
    {
        for service in list_product_services(targets) {
            wait_until("the election is resumed", || {
                service.spawn_hactl("resume").wait_for_exit().success()
            });
        }
    }
    success_count
}

fn list_product_services<'a>(targets: &[FaultTarget<'a>]) -> impl Iterator<Item = &'a Service> {
    targets
        .iter()
        .map(|(service, _)| *service)
        .filter(|service| service.subject != Subject::Curator)
}

struct FaultInjector<'a> {
    rig: &'a Rig,
    targets: &'a [FaultTarget<'a>],
    rng: Rng,
    end_time: Instant,
    revert_actions: Vec<Box<dyn FnOnce() + 'a>>,
    commands: Vec<Process>,
}

impl<'a> FaultInjector<'a> {
    fn inject_fault(&mut self, fault: Fault) {
        // Indexes into the list of a host's processes.
        const GUARD: &[usize] = &[0];
        const WORKER: &[usize] = &[1];
        const GUARD_AND_WORKER: &[usize] = &[1, 0];
        const ALL_PROCESSES: &[usize] = &[3, 2, 1, 0];
        let Rig { network, zookeeper, services, .. } = self.rig;
        let leader_ips: Vec<_> =
            self.targets.iter().map(|(_, supervisor)| supervisor.host.ip).collect();
        let server_ips = SERVER_INDEXES.map(|server_index| self.rig.get_server_ip(server_index));
        if (Fault::Partition..=Fault::ZkLeaderIsolated).contains(&fault) {
            self.push_revert_action(|| network.restore_traffic());
        }
        match fault {
            Fault::Terminate => self.signal_leaders(GUARD, &[SIGTERM]),
            Fault::KillWorker => self.signal_leaders(WORKER, &[SIGKILL]),
            Fault::KillGuard => self.signal_leaders(GUARD, &[SIGKILL]),
            Fault::KillBoth => self.signal_leaders(GUARD_AND_WORKER, &[SIGSTOP, SIGKILL]),
            Fault::KillHost => self.inject_on_each_leader(|supervisor| {
                supervisor.power_off();
                || supervisor.power_on()
            }),
            Fault::FreezeWorker => self.signal_leaders(WORKER, &[SIGSTOP]),
            Fault::FreezeGuard => self.signal_leaders(GUARD, &[SIGSTOP]),
            Fault::FreezeBoth => self.signal_leaders(GUARD_AND_WORKER, &[SIGSTOP]),
            Fault::FreezeHost => self.signal_leaders(ALL_PROCESSES, &[SIGSTOP]),
            Fault::FreezeAndKill => {
                let (indexes_to_freeze, indexes_to_kill) =
                    if self.rng.bool() { (GUARD, WORKER) } else { (WORKER, GUARD) };
                self.signal_leaders(indexes_to_freeze, &[SIGSTOP]);
                self.signal_leaders(indexes_to_kill, &[SIGKILL]);
            }
            Fault::Partition => network.partition_hosts(&leader_ips, &server_ips),
            Fault::PartitionInbound => network.drop_packets(&server_ips, &leader_ips),
            Fault::PartitionOutbound => network.drop_packets(&leader_ips, &server_ips),
            Fault::PartitionFlapping => self.flap_partition(&leader_ips, &server_ips),
            Fault::PartitionTotal => {
                network.partition_hosts(&leader_ips, &[&server_ips[..], &[BRIDGE_ADDRESS]].concat())
            }
            Fault::ServerCutFromQuorum => {
                let client_pattern =
                    format!("/{}:", leader_ips[self.rng.usize(..leader_ips.len())]);
                let serves_client = |server_index: &usize| {
                    zookeeper
                        .send_command(*server_index, "cons")
                        .is_some_and(|response| response.contains(&client_pattern))
                };
                let server_index = wait_for_value("the leader is connected", || {
                    SERVER_INDEXES.into_iter().find(serves_client)
                });
                network.partition_hosts(&[server_ips[server_index]], &server_ips);
            }
            Fault::ZkLeaderIsolated => {
                let supervisors = services.iter().flat_map(|service| &service.supervisors);
                let all_addresses: Vec<_> =
                    supervisors.map(|supervisor| supervisor.host.ip).chain(server_ips).collect();
                network.partition_hosts(&[server_ips[zookeeper.wait_for_leader()]], &all_addresses);
            }
            Fault::ZkLeaderKilled => {
                let server_index = zookeeper.wait_for_leader();
                zookeeper.kill_server(server_index);
                self.push_revert_action(move || zookeeper.restart_server(server_index));
            }
            Fault::ZkRollingRestart => SERVER_INDEXES
                .into_iter()
                .for_each(|server_index| zookeeper.restart_server(server_index)),
            Fault::ZkWipe => {
                SERVER_INDEXES
                    .into_iter()
                    .for_each(|server_index| zookeeper.kill_server(server_index));
                SERVER_INDEXES
                    .into_iter()
                    .for_each(|server_index| zookeeper.restart_without_data(server_index));
            }
            Fault::NodesDeleted => self.delete_nodes(),
            Fault::CpuStarved => self.inject_on_each_leader(|supervisor| {
                let quota = CpuQuota::new(&supervisor.list_pids()).expect("set a CPU quota");
                || drop(quota)
            }),
            Fault::RuntimeDirFull => self.inject_on_each_leader(Supervisor::fill_runtime_dir),
            Fault::RuntimeDirReadOnly => {
                self.inject_on_each_leader(Supervisor::make_runtime_dir_read_only)
            }
            Fault::LogBlocked => self.inject_on_each_leader(Supervisor::block_log),
            Fault::AdminSlow => {
                for admin in services.iter().filter_map(Service::admin) {
                    admin.inject_fault(
                        ha_tests::Fault::delay_request(ADMIN_DELAY).for_requests_matching("POST"),
                    );
                    self.push_revert_action(|| admin.clear_faults());
                }
            }
            Fault::Switchover | Fault::Pause => {
                self.commands.extend(
                    list_product_services(self.targets)
                        .map(|service| service.spawn_hactl(&fault.to_string())),
                );
            }
        }
    }

    fn push_revert_action(&mut self, revert_action: impl FnOnce() + 'a) {
        self.revert_actions.push(Box::new(revert_action));
    }

    fn inject_on_each_leader<C: FnOnce() + 'a>(
        &mut self,
        inject_fault: impl Fn(&'a Supervisor) -> C,
    ) {
        self.targets
            .iter()
            .for_each(|(_, supervisor)| self.push_revert_action(inject_fault(supervisor)));
    }

    /// Sends `signals` to the processes at `process_indexes` in [`Supervisor::list_pids`]. The
    /// surviving processes receive SIGCONT when the fault ends.
    fn signal_leaders(&mut self, process_indexes: &[usize], signals: &[Signal]) {
        self.inject_on_each_leader(|supervisor| {
            let pids = supervisor.list_pids();
            let selected_pids = process_indexes.iter().filter_map(|index| pids.get(*index));
            let selected_pids: Vec<_> =
                selected_pids.map(|pid| Pid::from_raw(pid.cast_signed())).collect();
            let send_to_selected =
                move |signal: Signal| selected_pids.iter().for_each(|pid| _ = kill(*pid, signal));
            signals.iter().copied().for_each(&send_to_selected);
            move || send_to_selected(SIGCONT)
        });
    }

    /// Repeatedly partitions `leader_ips` from `server_ips` until `end_time`. Each partition lasts
    /// up to two thirds of the session timeout, so that some partitions end just as the lease
    /// expires.
    fn flap_partition(&mut self, leader_ips: &[Ipv4Addr], server_ips: &[Ipv4Addr]) {
        let Rig { network, session_timeout, .. } = self.rig;
        while Instant::now() < self.end_time {
            network.partition_hosts(leader_ips, server_ips);
            sleep(session_timeout.mul_f64(self.rng.f64() * 2. / 3.));
            network.restore_traffic();
            sleep(session_timeout.mul_f64(self.rng.f64() / 6.));
        }
    }

    /// Deletes some or all of the leader's nodes, or the entire election, either one by one or in
    /// one transaction.
    fn delete_nodes(&mut self) {
        let client = self.rig.zookeeper.connect_client();
        let node_client = NodeClient::from(client.clone());
        let deletion_variant = self.rng.u8(1..12);
        for (service, _) in self.targets {
            let zookeeper_root = service.deployment.zookeeper_root();
            let (server_info_path, members_path) = (
                format!("{zookeeper_root}/active_server_info"),
                format!("{zookeeper_root}/ha/members"),
            );
            let read_owner_session =
                |path: &String| node_client.read_stat(path).map(|stat| stat.ephemeral_owner);
            let leader_session = read_owner_session(&server_info_path);
            let member_paths = node_client
                .list_children(&members_path)
                .into_iter()
                .map(|member_name| format!("{members_path}/{member_name}"));
            let all_paths = service
                .list_latch_paths(&node_client)
                .into_iter()
                .chain([server_info_path])
                .chain(member_paths);
            let leader_paths =
                all_paths.filter(|path| read_owner_session(path) == leader_session).enumerate();
            let selected_paths = leader_paths
                .filter(|(bit, _)| deletion_variant >> bit & 1 == 1)
                .map(|(_, path)| path);
            let paths_to_delete = if deletion_variant < 8 {
                selected_paths.collect()
            } else {
                list_subtree(&node_client, zookeeper_root)
            };
            // The instances recreate nodes concurrently, so a deletion may fail.
            for batch in paths_to_delete.chunks(if deletion_variant < 10 { 1 } else { usize::MAX })
            {
                let mut transaction = client.new_multi_writer();
                batch.iter().for_each(|path| {
                    transaction.add_delete(path, None).expect("a listed znode path is valid")
                });
                _ = block_on(transaction.commit());
            }
        }
    }
}

/// The paths of a node and all its descendants, children first.
fn list_subtree(node_client: &NodeClient, path: &str) -> Vec<String> {
    let children = node_client.list_children(path).into_iter();
    let descendants =
        children.flat_map(|child| list_subtree(node_client, &format!("{path}/{child}")));
    descendants.chain([path.to_owned()]).collect()
}
