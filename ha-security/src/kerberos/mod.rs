//! Kerberos logins from a keytab, renewed automatically without `kinit`.
//!
//! Each [`Login`] has a private in-memory credential cache, so one process can authenticate as
//! several principals. A login contacts the KDC on first use, and then renews its ticket at half of
//! the ticket's lifetime. A KDC outage shorter than the remaining half has no effect.

mod error;
#[cfg(feature = "kerberos")]
mod ffi;
mod login;
mod principal;
mod ticket_source;
#[cfg_attr(not(feature = "kerberos"), path = "absent.rs")]
mod tickets;

pub use error::{KerberosError, TICKET_REJECTION_CAUSES, describe_error};
pub use login::Login;
pub use principal::ServicePrincipal;
pub use tickets::SaslExchange;
