//! Finding the cause of a failed call in librdkafka's log, since the call reports only a timeout.

use std::time::{Duration, Instant};

/// The age at which a protocol error is stale. It is longer than librdkafka takes to retry an
/// address.
const PROTOCOL_ERROR_TTL: Duration = Duration::from_secs(30);

/// Fragments of the messages about a TCP connection that was never established.
const CONNECT_ERROR_FRAGMENTS: [&str; 4] =
    ["Connect to", "Failed to connect", "Failed to resolve", "in state CONNECT"];

/// The last `FAIL` log lines since a successful call. librdkafka does not log an error twice.
#[derive(Default)]
pub struct LastBrokerErrors {
    /// The last failure to resolve or to connect to an address.
    connect_error: Option<String>,
    /// The last error on an established connection, and its time.
    protocol_error: Option<(String, Instant)>,
}

impl LastBrokerErrors {
    /// Records the `message` of a `FAIL` log line.
    pub fn record_error(&mut self, message: &str, now: Instant) {
        if !CONNECT_ERROR_FRAGMENTS.iter().any(|fragment| message.contains(fragment)) {
            self.protocol_error = Some((message.to_owned(), now));
            return;
        }
        if self.connect_error.is_none() {
            // The broker may have just stopped. If the broker is still running, its protocol error
            // will recur.
            self.protocol_error = None;
        }
        self.connect_error = Some(message.to_owned());
    }

    /// Returns the most relevant error. A recent protocol error takes precedence, because
    /// librdkafka tries each address of a host name and a broker often listens on only one.
    pub fn get_likely_cause(&self, now: Instant) -> Option<&String> {
        match &self.protocol_error {
            Some((message, logged_at))
                if self.connect_error.is_none() || now - *logged_at < PROTOCOL_ERROR_TTL =>
            {
                Some(message)
            }
            _ => self.connect_error.as_ref(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONNECT_ERROR: &str = "Connect to ipv6#[::1]:9092 failed: Connection refused";
    const PROTOCOL_ERROR: &str = "Disconnected (after 2ms in state UP)";

    fn get_cause_after(messages: &[&str], elapsed: Duration) -> String {
        let mut errors = LastBrokerErrors::default();
        let now = Instant::now();
        messages.iter().for_each(|message| errors.record_error(message, now));
        errors.get_likely_cause(now + elapsed).unwrap().clone()
    }

    #[test]
    fn a_connect_error_on_another_address_does_not_mask_a_protocol_error() {
        let alternating_messages = [PROTOCOL_ERROR, CONNECT_ERROR, PROTOCOL_ERROR, CONNECT_ERROR];
        assert_eq!(get_cause_after(&alternating_messages, Duration::ZERO), PROTOCOL_ERROR);
        assert_eq!(get_cause_after(&[PROTOCOL_ERROR], PROTOCOL_ERROR_TTL), PROTOCOL_ERROR);
    }

    #[test]
    fn a_stopped_broker_is_reported_by_its_connect_error() {
        assert_eq!(
            get_cause_after(&[PROTOCOL_ERROR, CONNECT_ERROR], Duration::ZERO),
            CONNECT_ERROR
        );
        assert_eq!(
            get_cause_after(&[CONNECT_ERROR, PROTOCOL_ERROR, CONNECT_ERROR], PROTOCOL_ERROR_TTL),
            CONNECT_ERROR
        );
    }
}
