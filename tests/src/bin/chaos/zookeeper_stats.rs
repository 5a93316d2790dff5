//! Reads a ZooKeeper server's statistics.

use ha_tests::ZooKeeper;

/// The value after `statistic_name` in the server's response to the four-letter `command`.
#[track_caller]
pub fn read_statistic(
    zookeeper: &ZooKeeper,
    server_index: usize,
    command: &str,
    statistic_name: &str,
) -> String {
    ha_tests::wait_for_value(&format!("ZooKeeper reports {statistic_name}"), || {
        let response = zookeeper.send_command(server_index, command)?;
        response
            .lines()
            .find_map(|line| line.strip_prefix(statistic_name))
            .map(|value| value.trim().to_owned())
    })
}

/// The counter `zk_<counter_name>` in the server's response to `mntr`.
#[track_caller]
pub fn read_counter(zookeeper: &ZooKeeper, server_index: usize, counter_name: &str) -> u64 {
    read_statistic(zookeeper, server_index, "mntr", &format!("zk_{counter_name}\t"))
        .parse()
        .expect("an `mntr` counter is an integer")
}
