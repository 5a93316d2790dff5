//! [`Login`]: the configuration of one client principal, and an async interface to its tickets.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use ha_config::{Settings, SettingsError};
use secrecy::SecretString;

use super::KerberosError;
use super::principal::{ServicePrincipal, expand_local_host};
use super::ticket_source::TicketSource;
use super::tickets::{SaslExchange, TicketCache};

const KRB5_CONFIG_KEY: &str = "java.security.krb5.conf";

/// The Kerberos login of one principal. `Display` prints the principal and its keytab.
#[derive(Clone)]
pub struct Login {
    cache: Arc<TicketCache>,
    /// Serializes the blocking calls. An unresponsive KDC blocks a thread for about 30 s, so
    /// concurrent callers wait on this mutex instead of occupying one thread each.
    call_lock: Arc<tokio::sync::Mutex<()>>,
}

impl Login {
    /// Creates a login from the settings `principal_key` and `keytab_key`. Returns `None` if
    /// neither is set.
    pub fn from_settings(
        settings: &Settings,
        principal_key: &str,
        keytab_key: &str,
    ) -> Result<Option<Self>, SettingsError> {
        let build_error = |set_key, unset_key| {
            settings.invalid(set_key, format!("set without {unset_key}; set both"))
        };
        match (settings.get(principal_key), settings.get(keytab_key)) {
            (Some(principal), Some(keytab)) => {
                Self::from_keytab(settings, keytab_key, principal, keytab).map(Some)
            }
            (Some(_), None) => Err(build_error(principal_key, keytab_key)),
            (None, Some(_)) => Err(build_error(keytab_key, principal_key)),
            (None, None) => Ok(None),
        }
    }

    /// Creates the login of the Ranger daemon `program`, such as `usersync`. As in Ranger, the
    /// result is `None` unless `hadoop.security.authentication` is `kerberos`.
    pub fn from_program_settings(
        settings: &Settings,
        program: &str,
    ) -> Result<Option<Self>, SettingsError> {
        let authentication_mode = settings.get("hadoop.security.authentication");
        if !authentication_mode
            .is_some_and(|authentication_mode| authentication_mode.eq_ignore_ascii_case("kerberos"))
        {
            return Ok(None);
        }
        let prefix = format!("ranger.{program}.kerberos");
        Self::from_settings(settings, &format!("{prefix}.principal"), &format!("{prefix}.keytab"))
    }

    /// Creates a login from `keytab`. `_HOST` in `principal` is replaced with the local host name.
    /// Errors refer to `setting_key`.
    pub(crate) fn from_keytab(
        settings: &Settings,
        setting_key: &str,
        principal: &str,
        keytab: &str,
    ) -> Result<Self, SettingsError> {
        let keytab =
            settings.resolve_path(setting_key, keytab.strip_prefix("file://").unwrap_or(keytab));
        // The read makes an unreadable keytab fail at startup.
        settings.read_file(setting_key, &keytab)?;
        let keytab = std::path::absolute(&keytab).unwrap_or(keytab);
        let principal = expand_local_host(principal);
        Self::new(settings, setting_key, TicketSource::Keytab { principal, keytab })
    }

    /// Creates a login from the cache `cache_name`, or from the default cache. The user obtains and
    /// renews its tickets with `kinit`.
    pub(crate) fn from_cache(
        settings: &Settings,
        setting_key: &str,
        cache_name: Option<&str>,
    ) -> Result<Self, SettingsError> {
        Self::new(settings, setting_key, TicketSource::Cache(cache_name.map(str::to_owned)))
    }

    fn new(
        settings: &Settings,
        setting_key: &str,
        ticket_source: TicketSource,
    ) -> Result<Self, SettingsError> {
        let config_path = settings.path(KRB5_CONFIG_KEY);
        if let Some(path) = &config_path {
            // The read makes an unreadable krb5.conf fail at startup.
            settings.read_file(KRB5_CONFIG_KEY, path)?;
        }
        let cache = TicketCache::new(ticket_source, config_path.as_deref().map(Path::as_os_str))
            .map_err(|error| settings.invalid(setting_key, error))?;
        Ok(Self { cache: Arc::new(cache), call_lock: Arc::default() })
    }

    /// The principal's name, or `None` for a login from a ticket cache.
    pub fn principal(&self) -> Option<&str> {
        match self.cache.source() {
            TicketSource::Keytab { principal, .. } => Some(principal),
            TicketSource::Cache(_) => None,
        }
    }

    /// Makes this login the process's default credential, for a library such as librdkafka that
    /// can use only the default. Only one login can be the default.
    ///
    /// Call this while the process is single-threaded, and call [`log_in`](Self::log_in) before
    /// that library connects.
    pub fn set_as_process_default(&self) -> Result<(), KerberosError> {
        self.cache.set_as_process_default().map_err(KerberosError)
    }

    /// Obtains a ticket-granting ticket, unless a valid one is cached.
    pub async fn log_in(&self) -> Result<(), KerberosError> {
        self.run_blocking(|cache| cache.acquire_credential().map(drop)).await
    }

    /// Returns a currently valid GSSAPI credential. Acquire a new one for each connection.
    #[cfg(feature = "kerberos")]
    pub async fn acquire_credential(&self) -> Result<libgssapi::credential::Cred, KerberosError> {
        self.run_blocking(TicketCache::acquire_credential).await
    }

    /// Builds the `Authorization` header for one SPNEGO request to the principal `HTTP/<host>`.
    pub async fn build_spnego_header(&self, host: &str) -> Result<SecretString, KerberosError> {
        let service_principal = ServicePrincipal::new("HTTP", host, None);
        let token =
            self.run_blocking(move |cache| cache.create_spnego_token(&service_principal)).await?;
        Ok(format!("Negotiate {}", BASE64_STANDARD.encode(token)).into())
    }

    /// Starts a SASL exchange with `service_principal`, and returns it with the initial client
    /// response.
    pub async fn start_sasl(
        &self,
        service_principal: &ServicePrincipal,
    ) -> Result<(SaslExchange, Vec<u8>), KerberosError> {
        let service_principal = service_principal.clone();
        self.run_blocking(move |cache| cache.start_sasl(&service_principal)).await
    }

    /// Triggers a ticket renewal in the background. Call this after a server has rejected a ticket,
    /// because the server's key may have been rotated.
    pub fn renew_tickets(&self) {
        self.cache.request_renewal();
    }

    /// Runs `operation` on a blocking thread while holding `call_lock`.
    async fn run_blocking<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Arc<TicketCache>) -> Result<T, String> + Send + 'static,
    ) -> Result<T, KerberosError> {
        let cache = self.cache.clone();
        let lock_guard = self.call_lock.clone().lock_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            let _lock_guard = lock_guard;
            operation(&cache)
        });
        let operation_result = task.await.unwrap_or_else(|join_error| Err(join_error.to_string()));
        operation_result.map_err(|error| {
            KerberosError(format!("Kerberos authentication failed for {self}: {error}"))
        })
    }
}

impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cache.source().fmt(f)
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Login({self})")
    }
}
