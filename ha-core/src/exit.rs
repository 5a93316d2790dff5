//! Maps errors to the exit statuses that every program built on ha-core uses.

use std::process::ExitCode;

use ha_config::SettingsError;
use ha_election::ElectionError;

use crate::operator::OperatorError;

/// From `sysexits.h`: a temporary failure, used when another instance is the leader.
const EX_TEMPFAIL: u8 = 75;
/// From `sysexits.h`: the settings are invalid, so a restart would fail again.
const EX_CONFIG: u8 = 78;

/// Returns the exit code in `result`, or logs its error and returns 78 for invalid settings, 75 if
/// another instance is the leader, and 1 otherwise.
pub fn resolve_exit_code(result: anyhow::Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        let is_settings_error = error.is::<SettingsError>()
            || matches!(error.downcast_ref(), Some(OperatorError::Settings(_)));
        match error.downcast_ref() {
            Some(ElectionError::LeadershipUnavailable(_)) => EX_TEMPFAIL.into(),
            Some(ElectionError::ForeignRoot { .. }) => EX_CONFIG.into(),
            _ if is_settings_error => EX_CONFIG.into(),
            _ => ExitCode::FAILURE,
        }
    })
}
