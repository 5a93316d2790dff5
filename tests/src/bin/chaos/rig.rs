//! Three ZooKeeper servers, and the elections that run on them.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ha_tests::ZooKeeper;

use crate::fault::TICK;
use crate::network::Network;
use crate::plan::RigSpec;
use crate::service::{Instability, Service, StableState};
use crate::subject::Subject;
use crate::supervisor::Supervisor;

pub const SERVER_INDEXES: [usize; 3] = [0, 1, 2];
const SUPERVISION_INTERVAL: Duration = Duration::from_millis(50);

pub struct Rig {
    pub services: Vec<Service>,
    pub zookeeper: ZooKeeper,
    pub network: Network,
    pub session_timeout: Duration,
    /// The longest scheduling delay of the supervisor thread, which shows whether the machine is
    /// overloaded.
    pub scheduling_delay_ms: AtomicU64,
}

impl Rig {
    pub fn start_services(spec: &RigSpec) -> Arc<Self> {
        let mut network = Network::new();
        let zookeeper =
            ZooKeeper::start_on_hosts(&SERVER_INDEXES.map(|_| network.add_host()), TICK);
        let services = spec
            .subjects
            .iter()
            .map(|subject| Service::new(*subject, spec, &zookeeper, &mut network));
        let (services, session_timeout, scheduling_delay_ms) =
            (services.collect(), spec.session_timeout, AtomicU64::new(0));
        let rig =
            Arc::new(Self { services, zookeeper, network, session_timeout, scheduling_delay_ms });
        let weak_rig = Arc::downgrade(&rig);
        thread::spawn(move || Self::supervise_services(&weak_rig));
        rig
    }

    fn supervise_services(rig: &Weak<Self>) {
        while let Some(rig) = rig.upgrade() {
            rig.services.iter().for_each(Service::run_periodic_tasks);
            let sleep_start = Instant::now();
            thread::sleep(SUPERVISION_INTERVAL);
            let delay = sleep_start.elapsed().saturating_sub(SUPERVISION_INTERVAL);
            rig.scheduling_delay_ms.fetch_max(delay.as_millis() as u64, Ordering::Relaxed);
        }
    }

    pub fn get_server_ip(&self, server_index: usize) -> Ipv4Addr {
        match self.zookeeper.get_address(server_index).ip() {
            IpAddr::V4(ip) => ip,
            IpAddr::V6(ip) => unreachable!("no host has the address {ip}"),
        }
    }

    /// Returns the time after a fault within which an election must be stable, or be reported as
    /// stuck.
    pub fn get_recovery_timeout(&self) -> Duration {
        3 * self.session_timeout + Duration::from_secs(15)
    }

    pub fn ensure_stable(&self, service: &Service) -> Result<StableState> {
        let mut stability_result = service.wait_until_stable(2 * self.get_recovery_timeout());
        if stability_result.is_err() && service.subject == Subject::Curator {
            // Curator failed after the previous step was recorded. Restart its instances, so that
            // the run continues.
            service.supervisors.iter().for_each(Supervisor::power_off);
            service.check_writes();
            service.supervisors.iter().for_each(Supervisor::power_on);
            stability_result = service.wait_until_stable(2 * self.get_recovery_timeout());
        }
        match stability_result {
            Ok(stable_state) => Ok(stable_state),
            Err(Instability::Election(reason) | Instability::Changes(reason)) => {
                bail!("{} is not stable even without a fault: {reason}", service.subject)
            }
        }
    }
}
