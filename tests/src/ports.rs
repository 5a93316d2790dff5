//! Allocates loopback ports that are unique across test processes.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Mutex;

use tokio::net::TcpSocket;

/// Below Linux's ephemeral port range, so that no outgoing connection takes a port while its server
/// is down.
const PORT_RANGE: Range<u16> = 12_000..32_000;

static RESERVATIONS: Mutex<Vec<UnixDatagram>> = Mutex::new(Vec::new());

/// Returns a currently unused port on 127.0.0.1. Until this process exits, no other call returns
/// the same port, in any process.
pub fn allocate_port() -> u16 {
    let start_port = fastrand::u16(PORT_RANGE);
    (start_port..PORT_RANGE.end)
        .chain(PORT_RANGE.start..start_port)
        .find(|&port| try_reserve_port(port))
        .expect("an unused port in PORT_RANGE")
}

/// Reserves `port` by binding an abstract Unix socket named after it: the kernel allows one binding
/// per name, and releases it when the process exits. Returns false if `port` is already reserved or
/// in use.
fn try_reserve_port(port: u16) -> bool {
    let socket_address = SocketAddr::from_abstract_name(format!("ha-tests/port/{port}"));
    let Ok(reservation_socket) =
        socket_address.and_then(|socket_address| UnixDatagram::bind_addr(&socket_address))
    else {
        return false;
    };
    RESERVATIONS.lock().unwrap().push(reservation_socket);
    // The probe socket must not listen: a child process that another thread is spawning inherits
    // the socket until `exec`, and a listening socket would make the server's `bind` fail.
    let probe_socket = TcpSocket::new_v4().expect("create a TCP socket");
    probe_socket.set_reuseaddr(true).expect("set SO_REUSEADDR");
    probe_socket.bind((Ipv4Addr::LOCALHOST, port).into()).is_ok()
}
