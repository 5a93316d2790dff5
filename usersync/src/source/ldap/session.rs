//! Searches that handle paging, attribute ranges and referrals, and either complete or fail.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use ldap3::controls::{Control, ControlType, PagedResults, RawControl};
use ldap3::{DerefAliases, Ldap, LdapResult, Scope, SearchOptions};

use super::address::ServerAddress;
use super::errors::result_code::{NO_SUCH_OBJECT, REFERRAL, SIZE_LIMIT_EXCEEDED, SUCCESS};
use super::errors::{self, InvalidCredentials, MALFORMED_RESPONSE};
use super::search_entry::{SearchEntry, decode_page_cookie, decode_reference_urls};
use super::servers::ServerConfig;
use crate::dn::{Dn, EntryKey};

/// The maximum length of a chain of referrals, which equals the limit of Java's LDAP client.
const MAX_REFERRAL_HOPS: usize = 10;
/// The attribute list that requests no attributes (RFC 4511, section 4.5.1.8).
const NO_ATTRIBUTES: &[&str] = &["1.1"];
/// A filter that every entry matches.
pub const MATCH_ALL_FILTER: &str = "(objectClass=*)";

/// A bound connection to one configured server, and to the servers that its referrals point to.
pub struct LdapSession {
    servers: Arc<ServerConfig>,
    address: ServerAddress,
    ldap: Ldap,
    /// The server's root DSE at the time of connecting, or an empty entry if the root DSE could not
    /// be read.
    pub root_dse: SearchEntry,
    /// The connections to referral servers, keyed by the displayed [`ServerAddress`].
    referral_connections: HashMap<String, Ldap>,
}

/// The parameters of a search.
#[derive(Clone, Copy)]
pub struct SearchRequest<'a> {
    pub base: &'a str,
    pub scope: Scope,
    pub filter: &'a str,
    /// The attributes to request. If the list is empty, the entries have only a DN.
    pub attributes: &'a [&'a str],
}

/// The outcome of a search on one server, apart from its entries.
struct SearchOutcome {
    base_exists: bool,
    /// Each referral is a list of alternative URLs.
    referrals: Vec<Vec<String>>,
}

/// Where a search starts, or continues after a referral.
struct SearchTarget {
    address: ServerAddress,
    base: String,
    scope: Scope,
}

impl LdapSession {
    /// Connects to the first server in `ldap.url` that accepts a bind.
    pub async fn connect_to_any(servers: &Arc<ServerConfig>) -> Result<Self> {
        let mut error_messages = Vec::new();
        for address in &servers.addresses {
            match Self::connect_to(servers, address).await {
                Ok(session) => return Ok(session),
                // Each further attempt would count towards a lockout of the account.
                Err(error) if error.is::<InvalidCredentials>() => return Err(error),
                Err(error) => error_messages.push(format!("{error:#}")),
            }
        }
        bail!("{}", error_messages.join("; "))
    }

    /// Connects to `address`, binds, and reads the root DSE.
    pub async fn connect_to(servers: &Arc<ServerConfig>, address: &ServerAddress) -> Result<Self> {
        let mut session = Self {
            ldap: servers.connect_and_bind(address).await?,
            servers: servers.clone(),
            address: address.clone(),
            root_dse: SearchEntry::default(),
            referral_connections: HashMap::new(),
        };
        let attributes = ["namingContexts", "supportedControl", "highestCommittedUSN"];
        // An error is ignored: a server may hide its root DSE, and a server that has failed also
        // fails later searches.
        if let Ok(Some(root_dse)) = session.read_local_entry("", &attributes, &[]).await {
            session.root_dse = root_dse;
        }
        Ok(session)
    }

    /// A handle to the connection to the configured server.
    pub fn connection(&self) -> Ldap {
        self.ldap.clone()
    }

    /// Whether the root DSE has `highestCommittedUSN`, which is specific to Active Directory.
    pub fn is_active_directory(&self) -> bool {
        self.root_dse.get_first_string("highestCommittedUSN").is_some()
    }

    /// The innermost of the server's naming contexts that contains `dn`.
    pub fn find_naming_context(&self, dn: &Dn) -> Option<&str> {
        let get_depth = |naming_context: &str| dn.get_depth_below(&Dn::from_text(naming_context)?);
        (self.root_dse.get_strings("namingContexts"))
            .filter_map(|naming_context| Some((get_depth(naming_context)?, naming_context)))
            .min()
            .map(|(_, naming_context)| naming_context)
    }

    /// Passes each entry that `request` finds to `on_entry`. Fails if `request.base` does not
    /// exist.
    pub async fn search_entries(
        &mut self,
        request: SearchRequest<'_>,
        mut on_entry: impl FnMut(SearchEntry),
    ) -> Result<()> {
        let base_exists = self.search_with_referrals(request, &mut on_entry).await?;
        if !base_exists {
            bail!(
                "{} has no entry {}, or {} cannot read it; check the search bases",
                self.address,
                request.base,
                self.servers.login
            );
        }
        Ok(())
    }

    /// Reads the entry `dn`, or returns `None` if it does not exist or does not match `filter`.
    pub async fn read_entry(
        &mut self,
        dn: &str,
        filter: &str,
        attributes: &[&str],
    ) -> Result<Option<SearchEntry>> {
        let mut found_entry = None;
        let request = SearchRequest { base: dn, scope: Scope::Base, filter, attributes };
        self.search_with_referrals(request, &mut |entry| found_entry = Some(entry)).await?;
        Ok(found_entry)
    }

    /// Searches only the configured server, without following referrals. A missing `request.base`
    /// is not an error.
    pub async fn search_local_entries(
        &self,
        request: SearchRequest<'_>,
        controls: &[RawControl],
        mut on_entry: impl FnMut(SearchEntry),
    ) -> Result<()> {
        let outcome = self.search_pages(self.connection(), request, controls, &mut on_entry).await;
        outcome.map(drop).with_context(|| format!("{}: searching {:?}", self.address, request.base))
    }

    /// Reads the entry `dn` from the configured server, without following referrals.
    pub async fn read_local_entry(
        &self,
        dn: &str,
        attributes: &[&str],
        controls: &[RawControl],
    ) -> Result<Option<SearchEntry>> {
        let mut found_entry = None;
        let request =
            SearchRequest { base: dn, scope: Scope::Base, filter: MATCH_ALL_FILTER, attributes };
        self.search_local_entries(request, controls, |entry| found_entry = Some(entry)).await?;
        Ok(found_entry)
    }

    /// Runs `request` with a size limit of 1, and returns the entry if there is one.
    pub async fn find_first_entry(
        &self,
        request: SearchRequest<'_>,
    ) -> Result<Option<SearchEntry>> {
        let mut ldap = self.connection();
        ldap.with_search_options(SearchOptions::new().deref(DerefAliases::Always).sizelimit(1));
        let mut first_entry = None;
        let mut on_entry = |entry| first_entry = Some(entry);
        let result = self.send_request(&mut ldap, request, &mut Vec::new(), &mut on_entry).await?;
        match result.rc {
            SUCCESS | SIZE_LIMIT_EXCEEDED | REFERRAL => Ok(first_entry),
            _ => Err(errors::convert_result(&result)),
        }
    }

    /// Searches the configured server and follows its referrals. Returns whether the base exists.
    async fn search_with_referrals(
        &mut self,
        request: SearchRequest<'_>,
        on_entry: &mut dyn FnMut(SearchEntry),
    ) -> Result<bool> {
        let first_target = SearchTarget {
            address: self.address.clone(),
            base: request.base.to_owned(),
            scope: request.scope,
        };
        let mut pending_targets = vec![(first_target, 0)];
        let mut visited_targets = HashSet::new();
        while let Some((SearchTarget { address, base, scope }, hop_count)) = pending_targets.pop() {
            if !visited_targets.insert((address.to_string(), EntryKey::from_dn(&base))) {
                continue;
            }
            let format_context = || format!("{address}: searching {base}");
            let ldap = self.get_or_open_connection(&address).await?;
            let request = SearchRequest { base: &base, scope, ..request };
            let outcome = self
                .search_pages(ldap, request, &[], on_entry)
                .await
                .with_context(format_context)?;
            if !outcome.base_exists {
                if hop_count == 0 || scope == Scope::Base {
                    return Ok(false);
                }
                bail!(
                    "{}: a referral points to this entry, but it does not exist",
                    format_context()
                );
            }
            for urls in outcome.referrals {
                if hop_count == MAX_REFERRAL_HOPS {
                    bail!("{}: more than {MAX_REFERRAL_HOPS} referral hops", format_context());
                }
                let referral_target =
                    self.resolve_referral(&urls, request).with_context(format_context)?;
                pending_targets.push((referral_target, hop_count + 1));
            }
        }
        Ok(true)
    }

    /// The target at which `request` continues, from the first of `urls` with a configured server.
    fn resolve_referral(&self, urls: &[String], request: SearchRequest) -> Result<SearchTarget> {
        for referral in urls.iter().filter_map(|url| ServerAddress::from_url(url)) {
            // A domain controller returns referrals to its DNS and configuration partitions,
            // although it hosts them itself.
            let is_local = self.is_active_directory()
                && (self.root_dse.get_strings("namingContexts")).any(|naming_context| {
                    EntryKey::from_dn(naming_context) == EntryKey::from_dn(&referral.dn)
                });
            let address = if is_local {
                Some(&self.address)
            } else {
                self.servers.find_configured_address(&referral)
            };
            if let Some(address) = address {
                let scope = referral.scope().unwrap_or(request.scope);
                let base =
                    if referral.dn.is_empty() { request.base.to_owned() } else { referral.dn };
                return Ok(SearchTarget { address: address.clone(), base, scope });
            }
        }
        Err(errors::build_unknown_referral_error(urls))
    }

    async fn get_or_open_connection(&mut self, address: &ServerAddress) -> Result<Ldap> {
        let address_key = address.to_string();
        if address_key == self.address.to_string() {
            return Ok(self.connection());
        }
        if let Some(ldap) = self.referral_connections.get_mut(&address_key)
            && !ldap.is_closed()
        {
            return Ok(ldap.clone());
        }
        let ldap = self.servers.connect_and_bind(address).await?;
        self.referral_connections.insert(address_key, ldap.clone());
        Ok(ldap)
    }

    /// Reads all pages of `request` from `ldap`, and passes each entry to `on_entry` once all its
    /// attribute values are fetched.
    async fn search_pages(
        &self,
        mut ldap: Ldap,
        request: SearchRequest<'_>,
        controls: &[RawControl],
        on_entry: &mut dyn FnMut(SearchEntry),
    ) -> Result<SearchOutcome> {
        let page_size = self.servers.page_size.filter(|_| request.scope != Scope::Base);
        let mut cookie = Vec::new();
        let mut referrals = Vec::new();
        let mut partial_entries = Vec::new();
        loop {
            let is_first_page = cookie.is_empty();
            let paging_control = page_size.map(|size| RawControl {
                crit: !is_first_page,
                ..PagedResults { size, cookie }.into()
            });
            ldap.with_controls(Vec::from_iter(controls.iter().cloned().chain(paging_control)));
            ldap.with_search_options(SearchOptions::new().deref(DerefAliases::Always));
            let mut dispatch_entry = |entry: SearchEntry| {
                if entry.attributes.iter().all(|attribute| attribute.next_range_start.is_none()) {
                    on_entry(entry);
                } else {
                    partial_entries.push(entry);
                }
            };
            let page_result =
                self.send_request(&mut ldap, request, &mut referrals, &mut dispatch_entry).await?;
            match page_result.rc {
                SUCCESS => {}
                NO_SUCH_OBJECT if is_first_page => {
                    return Ok(SearchOutcome { base_exists: false, referrals });
                }
                REFERRAL if self.servers.follows_referrals => {
                    referrals.push(page_result.refs.clone())
                }
                _ => return Err(errors::convert_result(&page_result)),
            }
            let paging_response = (page_result.ctrls.iter())
                .find(|control| matches!(control, Control(Some(ControlType::PagedResults), _)));
            cookie = match paging_response {
                Some(Control(_, control)) => {
                    decode_page_cookie(control).context(MALFORMED_RESPONSE)?
                }
                None => Vec::new(),
            };
            if cookie.is_empty() {
                break;
            }
        }
        for mut entry in partial_entries {
            self.fetch_remaining_values(&mut ldap, &mut entry).await?;
            on_entry(entry);
        }
        if !self.servers.follows_referrals {
            referrals.clear();
        }
        Ok(SearchOutcome { base_exists: true, referrals })
    }

    /// Completes each attribute of `entry` that has further ranges. The server chooses the size of
    /// each range.
    async fn fetch_remaining_values(&self, ldap: &mut Ldap, entry: &mut SearchEntry) -> Result<()> {
        let dn = &entry.dn;
        for attribute in &mut entry.attributes {
            while let Some(range_start) = attribute.next_range_start {
                let description = format!("{};range={range_start}-*", attribute.name);
                let request = SearchRequest {
                    base: dn,
                    scope: Scope::Base,
                    filter: MATCH_ALL_FILTER,
                    attributes: &[&description],
                };
                let mut ranges = Vec::new();
                let mut on_entry = |entry: SearchEntry| ranges.extend(entry.attributes);
                let result =
                    self.send_request(ldap, request, &mut Vec::new(), &mut on_entry).await?;
                ranges.retain(|range| range.name.eq_ignore_ascii_case(&attribute.name));
                let range = ranges.pop().filter(|range| {
                    result.rc == SUCCESS
                        && range.next_range_start.is_none_or(|next_start| next_start > range_start)
                });
                let Some(range) = range else {
                    bail!(
                        "{dn} returned no {description}; it may have been modified during range retrieval ({result})"
                    );
                };
                attribute.values.extend(range.values);
                attribute.next_range_start = range.next_range_start;
            }
        }
        Ok(())
    }

    /// Sends one search request, passes its entries to `on_entry`, and appends its search
    /// references to `referrals`.
    async fn send_request(
        &self,
        ldap: &mut Ldap,
        SearchRequest { base, scope, filter, attributes }: SearchRequest<'_>,
        referrals: &mut Vec<Vec<String>>,
        on_entry: &mut dyn FnMut(SearchEntry),
    ) -> Result<LdapResult> {
        let attributes = if attributes.is_empty() { NO_ATTRIBUTES } else { attributes };
        let ldap = ldap.with_timeout(self.servers.read_timeout);
        let responses = ldap.streaming_search(base, scope, filter, attributes).await;
        let mut responses = responses.map_err(errors::convert_client_error)?;
        while let Some(response) = responses.next().await.map_err(errors::convert_client_error)? {
            if response.is_ref() {
                referrals.push(decode_reference_urls(response).context(MALFORMED_RESPONSE)?);
            } else if !response.is_intermediate() {
                on_entry(SearchEntry::from_result_entry(response).context(MALFORMED_RESPONSE)?);
            }
        }
        Ok(responses.finish().await)
    }
}
