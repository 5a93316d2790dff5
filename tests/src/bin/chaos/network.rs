//! Hosts in network namespaces, joined by a bridge that can drop packets between any two of them.

use std::fs;
use std::net::Ipv4Addr;
use std::process::Command;

use ha_tests::{Host, create_temp_dir};
use tempfile::TempDir;

use crate::sandbox::run_checked;

/// The bridge's address, which Admin and `hactl` use.
pub const BRIDGE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);

/// The nftables rules. The bridge drops the packets, because a drop on the sender's host would
/// return an error to the sender.
const NFT_RULES: &str = "
    table bridge faults {
        set cut { type ipv4_addr . ipv4_addr; }
        chain arriving { type filter hook prerouting priority 0; ip saddr . ip daddr @cut drop; }
        chain leaving { type filter hook output priority 0; ip saddr . ip daddr @cut drop; }
    }";

pub struct Network {
    namespace_directory: TempDir,
    host_count: u8,
}

impl Network {
    /// Creates the bridge and its packet filter. It must be called inside the sandbox.
    pub fn new() -> Self {
        run_script(
            Command::new("sh"),
            &format!(
                "ip link set lo up; ip link add hub address 02:00:00:00:00:01 type bridge
             ip address add {BRIDGE_ADDRESS}/24 dev hub; ip link set hub up"
            ),
        );
        run_nft(NFT_RULES);
        Self { namespace_directory: create_temp_dir(), host_count: 0 }
    }

    pub fn add_host(&mut self) -> Host {
        self.host_count += 1;
        let ip = Ipv4Addr::from_bits(BRIDGE_ADDRESS.to_bits() + u32::from(self.host_count));
        let (link_name, namespace_path) = (
            format!("to{}", self.host_count),
            self.namespace_directory.path().join(ip.to_string()),
        );
        fs::write(&namespace_path, "").expect("create a namespace's file");
        run_checked(
            Command::new("unshare").arg(format!("--net={}", namespace_path.display())).arg("true"),
        );
        let veth_arguments = ["link", "add", &link_name, "up", "master", "hub", "type", "veth"];
        run_checked(
            Command::new("ip")
                .args(veth_arguments)
                .args(["peer", "name", "eth0", "netns"])
                .arg(&namespace_path),
        );
        let host = Host { ip, namespace: Some(namespace_path) };
        let configure_script =
            format!("ip link set lo up; ip address add {ip}/24 dev eth0; ip link set eth0 up");
        run_script(host.build_command("sh"), &configure_script);
        host
    }

    /// Makes the rig's loopback servers reachable from the hosts at [`BRIDGE_ADDRESS`].
    pub fn share_loopback(&self) {
        fs::write("/proc/sys/net/ipv4/conf/hub/route_localnet", "1").expect("route to loopback");
        run_nft(&format!(
            "table ip loopback {{ chain arriving {{
                type nat hook prerouting priority -100; ip daddr {BRIDGE_ADDRESS} dnat to 127.0.0.1;
            }}; }}"
        ));
    }

    /// Silently drops every packet from an address in `source_ips` to an address in
    /// `destination_ips`.
    pub fn drop_packets(&self, source_ips: &[Ipv4Addr], destination_ips: &[Ipv4Addr]) {
        let address_pairs = source_ips.iter().flat_map(|source_ip| {
            destination_ips
                .iter()
                .map(move |destination_ip| format!("{source_ip} . {destination_ip}"))
        });
        run_nft(&format!(
            "add element bridge faults cut {{ {} }}",
            Vec::from_iter(address_pairs).join(", ")
        ));
    }

    pub fn partition_hosts(&self, first_side: &[Ipv4Addr], second_side: &[Ipv4Addr]) {
        self.drop_packets(first_side, second_side);
        self.drop_packets(second_side, first_side);
    }

    pub fn restore_traffic(&self) {
        run_nft("flush set bridge faults cut");
    }
}

#[track_caller]
fn run_script(mut shell_command: Command, script: &str) {
    run_checked(shell_command.args(["-ec", script]));
}

#[track_caller]
fn run_nft(script: &str) {
    run_checked(Command::new("nft").arg(script));
}
