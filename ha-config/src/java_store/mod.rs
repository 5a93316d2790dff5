//! Reads Java's JKS and JCEKS stores. Both use one container format; JCEKS adds secret entries.

mod byte_reader;
mod container;
mod error;
mod java_object;
mod protection;
#[cfg(feature = "legacy-ciphers")]
mod triple_des;

pub use container::{Entry, is_java_store, read_entries, read_secret};
pub use error::StoreError;
pub use protection::{SealedSecret, decrypt_private_key};
