//! Layered settings from files, the environment and the command line, including secrets and
//! credential stores.
//!
//! Keys are flat, dotted and case-sensitive, as in Hadoop, so `a.b` and `a.b.c` can both be set.
//! An error names the origin of a value and never quotes the value, which may contain a secret.
//!
//! All conventions specific to Apache Ranger are in the `ranger` module.
//!
//! The feature `legacy-ciphers` adds 3DES and MD5, which JCEKS keys and secrets are encrypted with.

mod args;
mod error;
mod formats;
pub mod java_store;
mod layer;
mod loader;
mod ranger;
mod secrets;
mod settings;
#[cfg(test)]
mod tests;
mod unused_keys;
pub mod values;

pub use args::SettingsArgs;
pub use error::SettingsError;
pub use ranger::SERVICE_NAME_KEY;
pub use settings::Settings;
