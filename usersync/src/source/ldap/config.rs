//! All settings of the LDAP source.

use std::sync::Arc;

use ha_core::{Settings, SettingsError};

use super::feed::FeedOptions;
use super::query::SearchQueries;
use super::servers::ServerConfig;

/// The settings of the servers, the searches and the change feed. Clones share `servers` and
/// `queries`.
#[derive(Clone)]
pub struct LdapConfig {
    pub servers: Arc<ServerConfig>,
    pub queries: Arc<SearchQueries>,
    pub feed_options: FeedOptions,
}

impl LdapConfig {
    /// Parses the settings. Search bases are relative to the DN in the first `ldap.url`.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        let servers = ServerConfig::from_settings(settings)?;
        let queries = SearchQueries::from_settings(settings, &servers.addresses[0].dn)?;
        let feed_options = FeedOptions::from_settings(settings)?;
        Ok(Self { servers: servers.into(), queries: queries.into(), feed_options })
    }
}
