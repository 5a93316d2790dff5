//! The `unix` source: accounts from passwd and group files, or from the name service switch.

mod accounts;
mod nss;
mod passwd;

use ha_core::{Settings, SettingsError};

use self::nss::NssSource;
use self::passwd::PasswdSource;
use super::interface::Source;
use crate::keys::qualify_key;

/// The equivalent source in Ranger's UserSync.
pub const JAVA_CLASS: &str = "org.apache.ranger.unixusersync.process.UnixUserGroupBuilder";

/// Creates the backend that `unix.backend` selects. As in Ranger, any value other than `passwd`,
/// even a blank one, selects NSS.
pub fn create_source(settings: &Settings) -> Result<Box<dyn Source>, SettingsError> {
    match settings.raw(&qualify_key("unix.backend")).map(str::trim) {
        None | Some("passwd") => Ok(Box::new(PasswdSource::from_settings(settings)?)),
        Some(_) => Ok(Box::new(NssSource::from_settings(settings)?)),
    }
}
