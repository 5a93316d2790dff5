//! A client for Apache Ranger Admin that writes only under an [`ha_core::Lease`].
//!
//! [`Admin`] has the read requests. Every request that modifies Admin is a method of [`Writer`],
//! which requires a lease and checks it again immediately before sending each request.
//!
//! Admin may have several URLs. The first request starts at a random one, and later requests at the
//! last one that responded. After a transport error or a 5xx status, the request is sent to the
//! next URL. The exception is a write that Admin may have received: it fails with
//! [`Error::WriteOutcomeUnknown`], and the caller reads Admin again instead of repeating it.

mod admin;
pub mod batches;
mod error;
pub mod http;
pub mod policies;
mod request;
mod settings;
pub mod tags;
pub mod users;

pub use admin::{Admin, Writer};
pub use error::Error;
pub use settings::ClientProfile;
