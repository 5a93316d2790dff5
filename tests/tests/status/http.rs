//! A raw HTTP client, for requests that an HTTP library would reject or normalize.

use std::io::{Read, Write};
use std::net::TcpStream;

use ha_tests::Instance;

pub fn open_connection(instance: &Instance) -> TcpStream {
    TcpStream::connect(instance.url().trim_start_matches("http://")).unwrap()
}

/// Sends `request` verbatim, and returns the complete response.
pub fn send_raw_request(instance: &Instance, request: &str) -> String {
    let mut stream = open_connection(instance);
    let mut response = Vec::new();
    // A server that rejects a request may close the connection before reading the complete request.
    _ = stream.write_all(request.as_bytes());
    _ = stream.read_to_end(&mut response);
    String::from_utf8(response).unwrap()
}

/// Sends `method_and_path`, such as `GET /active`, with `headers`, and returns the status code.
pub fn fetch_status_code(instance: &Instance, method_and_path: &str, headers: &[&str]) -> u16 {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let request = format!("{method_and_path} HTTP/1.1\r\nHost: ha\r\n{headers}\r\n");
    let response = send_raw_request(instance, &request);
    let status_code = response.split(' ').nth(1).and_then(|code| code.parse().ok());
    status_code.unwrap_or_else(|| panic!("invalid response to {method_and_path}: {response:?}"))
}
