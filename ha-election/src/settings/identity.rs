//! [`Identity`]: determines which of the configured instances this process is.

use ha_config::values::{parse_flag, parse_number, to_variable_name};
use ha_config::{Settings, SettingsError};
use ha_security::tls::KeyStore;

use super::address::{Address, parse_port};
use super::keys;
use super::references::ExpansionMode;
use super::scope::ServiceScope;
use super::service_name::parse_identifier;

const USERSYNC_SERVICE_NAME: &str = "ranger-ugsync";
const TAGSYNC_SERVICE_NAME: &str = "ranger-tagsync";

/// The settings that are specific to this instance.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The instance's id in the election.
    pub id: String,
    /// The URL that the instance publishes while it is active: `http[s]://host:port`.
    pub url: String,
    /// The `host:port` that the status server binds, or `None` if no port is configured.
    pub listen_address: Option<String>,
    /// The status server's key and certificate, if TLS is enabled.
    pub tls: Option<KeyStore>,
    /// When there is no leader, the instance with the highest priority is elected. An instance with
    /// a negative priority never leads.
    pub priority: i32,
}

impl Identity {
    /// Reads the instance's settings. The id is `--id`, or else the `id` key, or else the id whose
    /// address resolves to this host.
    pub fn read(settings: &Settings) -> Result<Self, SettingsError> {
        let scope = ServiceScope::from_settings(settings)?;
        let is_tls_enabled = scope.read_required(keys::SSL_ENABLED, parse_flag)?;
        let tls = if is_tls_enabled { Some(read_status_key_store(&scope)?) } else { None };
        let (scheme, port_key) =
            if is_tls_enabled { ("https", keys::HTTPS_PORT) } else { ("http", keys::HTTP_PORT) };
        let is_ha_enabled = scope.is_ha_enabled()?;
        let ids = scope.read_ids()?;
        let local_port = read_local_port(&scope, port_key.name)?;
        let id = match read_explicit_id(&scope)? {
            Some(id) => id,
            None if is_ha_enabled => find_local_id(&scope, &ids, local_port)?,
            None => find_local_id(&scope, &ids, local_port).unwrap_or_else(|_| get_host_name()),
        };
        if is_ha_enabled && !ids.is_empty() {
            check_id_is_listed(&scope, &ids, &id)?;
            check_priorities(&scope, &ids, &id)?;
        }

        let instance_address = read_address(&scope, &id)?
            .unwrap_or_else(|| Address { host: get_host_name(), port: None });
        let bind_address = scope.read_optional(keys::HTTP_BIND, Address::from_host_port)?;
        let bind_port = bind_address.as_ref().and_then(|address| address.port);
        let host = if is_ha_enabled { instance_address.host } else { "127.0.0.1".to_owned() };
        let port = instance_address.port.or(local_port).or(bind_port);
        let url = match port {
            Some(port) => format!("{scheme}://{host}:{port}"),
            None => format!("{scheme}://{host}"),
        };
        let bind_host = bind_address.map_or(host, |address| address.host);
        let listen_address = bind_port.or(port).map(|port| format!("{bind_host}:{port}"));
        let priority = read_priority(&scope, &id)?;
        Ok(Self { id, url, listen_address, tls, priority })
    }
}

fn read_explicit_id(scope: &ServiceScope) -> Result<Option<String>, SettingsError> {
    match scope.settings.id_option() {
        Some(id) => parse_identifier(id)
            .map(Some)
            .map_err(|error| SettingsError::from_location("--id", error)),
        None => scope.read_optional(keys::ID, parse_identifier),
    }
}

/// Reads `ssl.keystore.file`. UserSync and TagSync fall back to their own `keystore.file`.
fn read_status_key_store(scope: &ServiceScope) -> Result<KeyStore, SettingsError> {
    let settings = scope.settings;
    let key_store_key = scope.qualify_key(keys::SSL_KEY_STORE.name);
    let password = scope.read_secret(keys::SSL_KEY_STORE_PASSWORD)?;
    let key_store = KeyStore::from_settings(settings, &key_store_key, password.as_ref(), None)?;
    let key_store = match (key_store, scope.service_name.as_str()) {
        (None, USERSYNC_SERVICE_NAME) => KeyStore::from_program_settings(settings, "usersync")?,
        (None, TAGSYNC_SERVICE_NAME) => KeyStore::from_program_settings(settings, "tagsync")?,
        (key_store, _) => key_store,
    };
    key_store.ok_or_else(|| {
        let message =
            format!("needs a private key and a certificate; set {key_store_key} to their file");
        scope.build_error(keys::SSL_ENABLED, message)
    })
}

/// Reads this instance's port from the first key that is set. `suffix` is `http.port` or
/// `https.port`. Ranger's code reads only the first of `port_keys`; its templates and samples use
/// the other keys.
fn read_local_port(scope: &ServiceScope, suffix: &str) -> Result<Option<u16>, SettingsError> {
    let service_name = &scope.service_name;
    let mut port_keys = vec![format!("{service_name}.service.{suffix}"), scope.qualify_key(suffix)];
    if service_name != TAGSYNC_SERVICE_NAME {
        port_keys.push(format!("ranger.usersync.service.{suffix}"));
    }
    if service_name != USERSYNC_SERVICE_NAME {
        port_keys.push(format!("ranger.tagsync.service.{suffix}"));
        port_keys.push(format!("ranger.tagsync.{suffix}"));
    }
    for port_key in port_keys {
        if let Some(port_text) = scope.read_expanded(&port_key, ExpansionMode::Full)? {
            return scope.settings.parse_value(&port_key, Some(&port_text), parse_port);
        }
    }
    Ok(None)
}

/// Returns the only id whose address is local and does not conflict with `local_port`.
fn find_local_id(
    scope: &ServiceScope,
    ids: &[String],
    local_port: Option<u16>,
) -> Result<String, SettingsError> {
    let mut local_ids = Vec::new();
    for id in ids {
        if let Some(address) = read_address(scope, id)?
            && (address.port.is_none() || local_port.is_none() || address.port == local_port)
            && address.is_local()
        {
            local_ids.push(id.as_str());
        }
    }
    let port_clause = local_port.map(|port| format!(" with port {port}")).unwrap_or_default();
    let message = match local_ids[..] {
        [id] => return Ok(id.to_owned()),
        [] => format!(
            "no instance has an address on this host{port_clause}; add --id, or write host:port \
             in {}",
            scope.qualify_key(keys::ADDRESS.name)
        ),
        _ => format!(
            "{} have addresses on this host{port_clause}; add --id to select one",
            local_ids.join(" and ")
        ),
    };
    Err(scope.build_error(keys::IDS, message))
}

fn check_id_is_listed(
    scope: &ServiceScope,
    ids: &[String],
    local_id: &str,
) -> Result<(), SettingsError> {
    if ids.iter().any(|id| id == local_id) {
        return Ok(());
    }
    let id_list = ids.join(", ");
    let message =
        format!("does not list this instance, {local_id}; add it, or use one of {id_list}");
    Err(scope.build_error(keys::IDS, message))
}

/// Checks that each `priority.<id>` key refers to one of `ids`, and that some instance can lead.
fn check_priorities(
    scope: &ServiceScope,
    ids: &[String],
    local_id: &str,
) -> Result<(), SettingsError> {
    let build_priority_key = |id: &str| scope.qualify_key(&keys::PRIORITY.format_for_id(id));
    for priority_key in scope.settings.keys_under(&build_priority_key("")) {
        // Environment variables match case-insensitively. In a file, `ID1` differs from `id1`.
        let is_from_variable = scope.settings.has_variable_for(&priority_key);
        let is_priority_key_of = |id: &String| {
            if is_from_variable {
                to_variable_name(&build_priority_key(id)) == to_variable_name(&priority_key)
            } else {
                build_priority_key(id) == priority_key
            }
        };
        if scope.settings.get(&priority_key).is_some() && !ids.iter().any(is_priority_key_of) {
            let message = format!("unknown instance id; end the key in one of {}", ids.join(", "));
            return Err(scope.settings.invalid(&priority_key, message));
        }
    }
    let priorities: Vec<_> =
        ids.iter().map(|id| read_priority(scope, id)).collect::<Result<_, _>>()?;
    if priorities.iter().all(|&priority| priority < 0) {
        let message = "every instance's priority is negative, so none would lead; raise one to 0";
        return Err(scope.settings.invalid(&build_priority_key(local_id), message));
    }
    Ok(())
}

fn read_address(scope: &ServiceScope, id: &str) -> Result<Option<Address>, SettingsError> {
    scope.read_for_id(keys::ADDRESS, id, Address::from_url_or_host_port)
}

fn read_priority(scope: &ServiceScope, id: &str) -> Result<i32, SettingsError> {
    Ok(scope.read_for_id(keys::PRIORITY, id, parse_number)?.unwrap_or_default())
}

/// Returns the host name, or `localhost` if it is not a valid id.
fn get_host_name() -> String {
    let host_name =
        nix::unistd::gethostname().ok().and_then(|host_name| host_name.into_string().ok());
    host_name
        .and_then(|host_name| parse_identifier(&host_name).ok())
        .unwrap_or_else(|| "localhost".to_owned())
}
