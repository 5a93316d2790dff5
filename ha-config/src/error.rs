//! The error type for invalid settings.

use std::fmt::Display;

/// An invalid setting. The message names its origin, its key and the expected format.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

impl SettingsError {
    /// Creates an error with the message `location: message`.
    pub fn from_location(location: impl Display, message: impl Display) -> Self {
        Self(format!("{location}: {message}"))
    }
}
