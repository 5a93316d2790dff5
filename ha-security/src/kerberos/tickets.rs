//! Obtains and renews the tickets of one login, and creates GSSAPI tokens from them.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use libgssapi::context::{ClientCtx, CtxFlags, SecurityContext};
use libgssapi::credential::Cred;
use libgssapi::name::Name;
use libgssapi::oid::{
    GSS_MECH_KRB5, GSS_MECH_SPNEGO, GSS_NT_HOSTBASED_SERVICE, GSS_NT_KRB5_PRINCIPAL, Oid,
};

use super::ffi::{self, describe_gss_error};
use super::principal::{CanonicalName, ServicePrincipal};
use super::ticket_source::TicketSource;

const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
const EXPIRED_RETRY_DELAY: Duration = Duration::from_secs(5);

/// The cache name of the process's default login.
static DEFAULT_CACHE_NAME: OnceLock<String> = OnceLock::new();

/// The Kerberos credential cache of one login.
pub(super) struct TicketCache {
    source: TicketSource,
    /// The library's name for the cache. A `MEMORY:` cache exists until the process exits.
    cache_name: String,
    /// The lock that is held while a new ticket is requested from the KDC.
    renewal_lock: Mutex<()>,
    /// The thread that renews the tickets. It starts at the first login, which happens after the
    /// guard process has forked.
    renewal_thread: OnceLock<Option<Thread>>,
    /// Each service used so far, with the name for which the KDC last issued a ticket.
    service_names: Mutex<HashMap<ServicePrincipal, Option<Name>>>,
}

impl TicketCache {
    /// Creates the cache without contacting the KDC. `config_path` is the path of krb5.conf.
    pub fn new(source: TicketSource, config_path: Option<&OsStr>) -> Result<Self, String> {
        if let Some(path) = config_path {
            ffi::set_environment_variable("KRB5_CONFIG", path)?;
        }
        let cache_name = match &source {
            TicketSource::Keytab { .. } => format!("MEMORY:ranger-ha-{}", uuid::Uuid::new_v4()),
            TicketSource::Cache(Some(cache_name)) => cache_name.clone(),
            TicketSource::Cache(None) => ffi::get_default_cache_name()?,
        };
        Ok(Self {
            source,
            cache_name,
            renewal_lock: Mutex::default(),
            renewal_thread: OnceLock::new(),
            service_names: Mutex::default(),
        })
    }

    pub fn source(&self) -> &TicketSource {
        &self.source
    }

    pub fn set_as_process_default(&self) -> Result<(), String> {
        if *DEFAULT_CACHE_NAME.get_or_init(|| self.cache_name.clone()) != self.cache_name {
            return Err(format!(
                "{} needs the process's default Kerberos credential, which another login already \
                 uses; only one login can be the default",
                self.source
            ));
        }
        ffi::set_environment_variable("KRB5CCNAME", self.cache_name.as_ref())
    }

    /// Wakes the renewal thread, if it is running.
    pub fn request_renewal(&self) {
        if let Some(Some(thread)) = self.renewal_thread.get() {
            thread.unpark();
        }
    }

    /// Returns a credential for this cache. Contacts the KDC only if no valid ticket is cached.
    pub fn acquire_credential(self: &Arc<Self>) -> Result<Cred, String> {
        if let TicketSource::Keytab { .. } = self.source {
            if self.get_remaining_lifetime().is_zero() {
                self.renew_tickets()?;
            }
            self.renewal_thread.get_or_init(|| {
                let cache = Arc::downgrade(self);
                let builder = thread::Builder::new().name("kerberos".into());
                // If the spawn fails, the check above still replaces expired tickets.
                let thread_handle = builder.spawn(|| run_renewal_loop(cache)).ok()?;
                Some(thread_handle.thread().clone())
            });
        }
        ffi::acquire_credential(&self.cache_name)
    }

    pub fn create_spnego_token(
        self: &Arc<Self>,
        service_principal: &ServicePrincipal,
    ) -> Result<Vec<u8>, String> {
        let credential = self.acquire_credential()?;
        let target_name = self.fetch_service_ticket(&credential, service_principal)?;
        initiate_context(&credential, target_name, &GSS_MECH_SPNEGO).map(|(_, token)| token)
    }

    pub fn start_sasl(
        self: &Arc<Self>,
        service_principal: &ServicePrincipal,
    ) -> Result<(SaslExchange, Vec<u8>), String> {
        let credential = self.acquire_credential()?;
        let target_name = self.fetch_service_ticket(&credential, service_principal)?;
        let (context, token) = initiate_context(&credential, target_name, &GSS_MECH_KRB5)?;
        Ok((SaslExchange { context, is_complete: false }, token))
    }

    /// Returns the remaining lifetime of the cached ticket, or zero if the cache contains no valid
    /// ticket.
    fn get_remaining_lifetime(&self) -> Duration {
        let credential = ffi::acquire_credential(&self.cache_name).ok();
        credential.and_then(|credential| credential.lifetime().ok()).unwrap_or_default()
    }

    /// Replaces the ticket-granting ticket and the ticket of each known service, so that the next
    /// connection to a service does not depend on the KDC.
    fn renew_tickets(&self) -> Result<(), String> {
        let TicketSource::Keytab { principal, keytab } = &self.source else { return Ok(()) };
        let _renewal_guard = lock_ignoring_poison(&self.renewal_lock);
        ffi::fetch_initial_ticket(principal, keytab, &self.cache_name)?;
        let credential = ffi::acquire_credential(&self.cache_name)?;
        let service_principals: Vec<_> =
            lock_ignoring_poison(&self.service_names).keys().cloned().collect();
        for service_principal in &service_principals {
            _ = self.fetch_service_ticket(&credential, service_principal);
        }
        Ok(())
    }

    /// Ensures that a ticket for `service_principal` is cached, and returns the name that it was
    /// issued for.
    ///
    /// Tries the last successful name, or else the literal name. If that fails and the KDC is
    /// reachable, tries the canonical name.
    fn fetch_service_ticket(
        &self,
        credential: &Cred,
        service_principal: &ServicePrincipal,
    ) -> Result<Name, String> {
        let fetch_ticket_for_name = |name: Result<Name, _>| {
            let name = name.map_err(describe_gss_error)?;
            let target_name = name.duplicate().map_err(describe_gss_error)?;
            initiate_context(credential, target_name, &GSS_MECH_KRB5).map(|_| name)
        };
        let import_principal = |principal_name: String| {
            Name::new(principal_name.as_bytes(), Some(&GSS_NT_KRB5_PRINCIPAL))
        };
        let import_canonical_name = || match service_principal.to_canonical_name() {
            CanonicalName::Principal(principal_name) => import_principal(principal_name),
            CanonicalName::HostBased(host_based_name) => {
                Name::new(host_based_name.as_bytes(), Some(&GSS_NT_HOSTBASED_SERVICE))
            }
        };
        let cached_name = lock_ignoring_poison(&self.service_names)
            .entry(service_principal.clone())
            .or_default()
            .as_ref()
            .map(Name::duplicate);
        let preferred_name =
            cached_name.unwrap_or_else(|| import_principal(service_principal.to_literal_name()));
        let fetch_result = match fetch_ticket_for_name(preferred_name) {
            Err(error) if !error.contains("Cannot contact") => {
                fetch_ticket_for_name(import_canonical_name()).map_err(|_| error)
            }
            fetch_result => fetch_result,
        };
        let accepted_name =
            fetch_result.map_err(|error| format!("no ticket for {service_principal}: {error}"))?;
        lock_ignoring_poison(&self.service_names)
            .insert(service_principal.clone(), accepted_name.duplicate().ok());
        Ok(accepted_name)
    }
}

/// Creates a GSSAPI security context for `target_name`, and returns it with its first token.
fn initiate_context(
    credential: &Cred,
    target_name: Name,
    mechanism: &'static Oid,
) -> Result<(ClientCtx, Vec<u8>), String> {
    let flags = CtxFlags::GSS_C_MUTUAL_FLAG | CtxFlags::GSS_C_INTEG_FLAG;
    let mut context = ClientCtx::new(Some(credential.clone()), target_name, flags, Some(mechanism));
    let token = context.step(None, None).map_err(describe_gss_error)?;
    Ok((context, token.as_deref().unwrap_or_default().to_vec()))
}

/// Renews the tickets at half of their remaining lifetime, or when unparked, until `cache` is
/// dropped. After a failure, the retry delay shrinks as the expiry approaches.
fn run_renewal_loop(cache: Weak<TicketCache>) {
    let mut is_failing = false;
    while let Some(lifetime) = cache.upgrade().map(|cache| cache.get_remaining_lifetime()) {
        let delay = if !is_failing {
            lifetime / 2
        } else if lifetime.is_zero() {
            EXPIRED_RETRY_DELAY
        } else {
            MAX_RETRY_DELAY.min(lifetime / 4)
        };
        thread::sleep(MIN_RENEWAL_INTERVAL);
        thread::park_timeout(delay.saturating_sub(MIN_RENEWAL_INTERVAL));
        let Some(cache) = cache.upgrade() else { return };
        let renewal_result = cache.renew_tickets();
        let ticket_source = &cache.source;
        match &renewal_result {
            Ok(()) if is_failing => {
                tracing::info!(
                    "Renewed the Kerberos ticket of {ticket_source} after earlier failures"
                );
            }
            Ok(()) => tracing::debug!("Renewed the Kerberos ticket of {ticket_source}"),
            Err(_) if is_failing => {}
            Err(error) => tracing::warn!(
                "Cannot renew the Kerberos ticket of {ticket_source}, which expires in {:?}: \
                 {error}",
                cache.get_remaining_lifetime()
            ),
        }
        is_failing = renewal_result.is_err();
    }
}

fn lock_ignoring_poison<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The client side of the SASL GSSAPI mechanism (RFC 4752), after the initial response.
pub struct SaslExchange {
    context: ClientCtx,
    is_complete: bool,
}

impl SaslExchange {
    /// Returns the response to the server's `challenge`. Never contacts the KDC.
    pub fn respond_to_challenge(&mut self, challenge: &[u8]) -> Result<Vec<u8>, String> {
        const NO_SECURITY_LAYER: [u8; 4] = [1, 0, 0, 0];
        if !self.context.is_complete() {
            let token = self.context.step(Some(challenge), None).map_err(describe_gss_error)?;
            return Ok(token.as_deref().unwrap_or_default().to_vec());
        }
        self.context.unwrap(challenge).map_err(describe_gss_error)?;
        self.is_complete = true;
        Ok(self.context.wrap(false, &NO_SECURITY_LAYER).map_err(describe_gss_error)?.to_vec())
    }

    /// Whether the server is authenticated and the final response has been produced.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }
}
