//! Faults that can be injected into requests to Admin.

use std::time::Duration;

/// A fault for [`Admin::inject_fault`](crate::Admin::inject_fault). By default it applies to every
/// request until [`Admin::clear_faults`](crate::Admin::clear_faults) is called.
#[derive(Clone, Debug)]
pub struct Fault {
    effect: FaultEffect,
    pattern: String,
    remaining_skips: usize,
    remaining_injections: usize,
}

#[derive(Clone, Debug)]
pub(super) enum FaultEffect {
    Respond { status: u16, body: String },
    DelayRequest(Duration),
    HoldResponse,
}

impl Fault {
    /// Responds with `status` and a JSON error body. The request does not reach Admin.
    pub fn respond_with_status(status: u16) -> Self {
        Self::respond_with_body(
            status,
            &format!(r#"{{"statusCode":{status},"msgDesc":"An injected fault"}}"#),
        )
    }

    /// Responds with `status` and `body`. The request does not reach Admin.
    pub fn respond_with_body(status: u16, body: &str) -> Self {
        Self::new(FaultEffect::Respond { status, body: body.to_owned() })
    }

    /// Admin executes the request after `delay`, even if the client has disconnected by then.
    pub fn delay_request(delay: Duration) -> Self {
        Self::new(FaultEffect::DelayRequest(delay))
    }

    /// Admin executes the request immediately, but the response is sent only when the faults are
    /// cleared. The journal shows the request as in flight until then.
    pub fn hold_response() -> Self {
        Self::new(FaultEffect::HoldResponse)
    }

    fn new(effect: FaultEffect) -> Self {
        Self {
            effect,
            pattern: String::new(),
            remaining_skips: 0,
            remaining_injections: usize::MAX,
        }
    }

    /// Applies the fault only to requests whose `METHOD /path?query` contains `pattern`.
    pub fn for_requests_matching(self, pattern: &str) -> Self {
        Self { pattern: pattern.to_owned(), ..self }
    }

    /// Does not apply the fault to the first `request_count` matching requests.
    pub fn skip_requests(self, request_count: usize) -> Self {
        Self { remaining_skips: request_count, ..self }
    }

    /// Applies the fault to at most `request_count` requests.
    pub fn limit_requests(self, request_count: usize) -> Self {
        Self { remaining_injections: request_count, ..self }
    }

    /// Counts the request if it matches, and returns the effect to apply to it, if any.
    pub(super) fn consume_request(&mut self, request_line: &str) -> Option<FaultEffect> {
        if !request_line.contains(&self.pattern) {
            return None;
        }
        if self.remaining_skips > 0 {
            self.remaining_skips -= 1;
            return None;
        }
        self.remaining_injections = self.remaining_injections.checked_sub(1)?;
        Some(self.effect.clone())
    }
}
