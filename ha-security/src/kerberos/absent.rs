//! Replaces `tickets.rs` with uninhabited types in a build without the feature `kerberos`.

use std::ffi::OsStr;
use std::sync::Arc;

use super::principal::ServicePrincipal;
use super::ticket_source::TicketSource;

pub(super) enum TicketCache {}

/// A SASL exchange. It cannot be created without the feature `kerberos`.
pub enum SaslExchange {}

impl TicketCache {
    pub fn new(source: TicketSource, _config_path: Option<&OsStr>) -> Result<Self, String> {
        Err(format!(
            "logs in as {source}, but this build has no Kerberos support; install a package, or \
             build with the feature `kerberos`"
        ))
    }

    pub fn source(&self) -> &TicketSource {
        match *self {}
    }

    pub fn set_as_process_default(&self) -> Result<(), String> {
        match *self {}
    }

    pub fn request_renewal(&self) {
        match *self {}
    }

    pub fn acquire_credential(self: &Arc<Self>) -> Result<(), String> {
        match **self {}
    }

    pub fn create_spnego_token(
        self: &Arc<Self>,
        _service_principal: &ServicePrincipal,
    ) -> Result<Vec<u8>, String> {
        match **self {}
    }

    pub fn start_sasl(
        self: &Arc<Self>,
        _service_principal: &ServicePrincipal,
    ) -> Result<(SaslExchange, Vec<u8>), String> {
        match **self {}
    }
}

impl SaslExchange {
    /// Returns the response to the server's challenge.
    pub fn respond_to_challenge(&mut self, _challenge: &[u8]) -> Result<Vec<u8>, String> {
        match *self {}
    }

    /// Whether the server is authenticated and the final response has been produced.
    pub fn is_complete(&self) -> bool {
        match *self {}
    }
}
