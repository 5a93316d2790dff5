//! TLS configured from key stores and trust stores in JKS, JCEKS, PKCS12 or PEM format.
//!
//! Certificate verification cannot be disabled. It accepts the certificates that Java accepts,
//! including self-signed ones. [`describe_error`] converts a failure to a message that names the
//! certificate, the host and the fix.

mod certificate;
mod client;
mod error;
mod formats;
mod provider;
mod ranger;
mod stores;
mod verifier;

pub use client::Tls;
pub use error::describe_error;
pub use stores::{KeyStore, TrustStore};
