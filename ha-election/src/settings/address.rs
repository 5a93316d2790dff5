//! Parses hosts, ports, ZooKeeper connect strings and znode paths.

use std::net::{IpAddr, Ipv6Addr, ToSocketAddrs};

use ha_config::values::{parse_number, split_list};

const DEFAULT_ZOOKEEPER_PORT: u16 = 2181;

#[derive(Clone, PartialEq)]
pub(super) struct Address {
    /// The host name or IP address, including the brackets of an IPv6 address.
    pub host: String,
    pub port: Option<u16>,
}

impl Address {
    /// Parses `host` or `host:port`.
    pub fn from_host_port(text: &str) -> Result<Self, &'static str> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host.trim(), Some(port.trim())),
            _ => (text, None),
        };
        let is_valid = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ip) => ip.parse::<Ipv6Addr>().is_ok(),
            None => host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)),
        };
        if !is_valid || host.is_empty() {
            return Err("write each address as host:port, with an IPv6 host in [brackets]");
        }
        Ok(Self { host: host.to_owned(), port: port.map(parse_port).transpose()? })
    }

    /// Parses `text` as `host`, `host:port`, or the `http://` or `https://` URL that an instance
    /// publishes.
    pub fn from_url_or_host_port(text: &str) -> Result<Self, &'static str> {
        let text_without_scheme = text.strip_prefix("http://").or(text.strip_prefix("https://"));
        Self::from_host_port(text_without_scheme.unwrap_or(text).trim_end_matches('/'))
    }

    /// Whether `host` resolves to a loopback address or to the address of a local interface.
    pub fn is_local(&self) -> bool {
        // The name of a peer that is down may not resolve, for example in a container network.
        let Ok(mut addresses) = format!("{}:0", self.host).to_socket_addrs() else { return false };
        let local_ips = list_interface_ips();
        addresses.any(|address| address.ip().is_loopback() || local_ips.contains(&address.ip()))
    }
}

fn list_interface_ips() -> Vec<IpAddr> {
    let Ok(interfaces) = nix::ifaddrs::getifaddrs() else { return Vec::new() };
    interfaces
        .filter_map(|interface| {
            let address = interface.address?;
            let ipv4 = address.as_sockaddr_in().map(|ipv4| ipv4.ip().into());
            ipv4.or_else(|| address.as_sockaddr_in6().map(|ipv6| ipv6.ip().into()))
        })
        .collect()
}

pub(super) fn parse_port(text: &str) -> Result<u16, &'static str> {
    parse_number(text).ok().filter(|&port| port != 0).ok_or("write a port from 1 to 65535")
}

/// Normalizes a ZooKeeper connect string: trims each server and adds the default port.
pub(super) fn parse_connect_string(text: &str) -> Result<String, &'static str> {
    let (server_list, chroot) = text.split_at(text.find('/').unwrap_or(text.len()));
    if chroot.starts_with("//") || chroot.contains(',') || split_list(server_list).next().is_none()
    {
        return Err("write host:port,host:port with no scheme, and any /chroot once, at the end");
    }
    let server_addresses = split_list(server_list).map(|server| {
        let Address { host, port } = Address::from_host_port(server)?;
        Ok(format!("{host}:{}", port.unwrap_or(DEFAULT_ZOOKEEPER_PORT)))
    });
    let normalized_servers = server_addresses.collect::<Result<Vec<_>, &str>>()?.join(",");
    match chroot {
        "" | "/" => Ok(normalized_servers),
        chroot => Ok(normalized_servers + &parse_node_path(chroot)?),
    }
}

/// Parses an absolute znode path other than `/`, and removes trailing slashes.
pub(super) fn parse_node_path(text: &str) -> Result<String, &'static str> {
    let path = text.trim_end_matches('/');
    let is_valid_segment =
        |segment: &str| !matches!(segment, "" | "." | "..") && !segment.contains(char::is_control);
    match path.strip_prefix('/') {
        Some(relative_path) if relative_path.split('/').all(is_valid_segment) => {
            Ok(path.to_owned())
        }
        _ => Err("write a ZooKeeper path below the root, such as /my-service"),
    }
}
