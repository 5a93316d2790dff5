//! The LDAP diagnostics of `check` and `plan --user`. Both read only a few entries.

use anyhow::{Context, Result};
use ha_core::daemon::Finding;
use indexmap::{IndexMap, IndexSet};
use ldap3::Scope;

use super::address::ServerAddress;
use super::config::LdapConfig;
use super::errors::InvalidCredentials;
use super::feed::ChangeFeed;
use super::filter;
use super::query::{SearchMode, SearchQuery};
use super::reader::DirectoryReader;
use super::search_entry::SearchEntry;
use super::servers::ServerConfig;
use super::session::{LdapSession, MATCH_ALL_FILTER, SearchRequest};
use crate::dn::Dn;
use crate::escaped_name::EscapedName;
use crate::keys::qualify_key;

const SERVER_SUBJECT: &str = "LDAP";
const FEED_SUBJECT: &str = "LDAP changes";
/// The attributes in which `plan --user` searches for a name, besides the configured one.
const COMMON_NAME_ATTRIBUTES: [&str; 5] =
    ["uid", "cn", "sAMAccountName", "userPrincipalName", "mail"];

/// One finding for each server, for each search base, and for the change feed. A failed server is
/// only a note if the bind to another server succeeds.
pub async fn check_directory(config: &LdapConfig) -> Vec<Finding> {
    let servers = &config.servers;
    let mut first_session = None;
    let mut bind_results = Vec::new();
    for address in &servers.addresses {
        match LdapSession::connect_to(servers, address).await {
            Ok(session) => {
                first_session.get_or_insert(session);
                bind_results.push(Ok(describe_bind(servers, address)));
            }
            Err(error) => {
                let has_invalid_credentials = error.is::<InvalidCredentials>();
                bind_results.push(Err(error));
                if has_invalid_credentials {
                    break;
                }
            }
        }
    }
    let build_finding = |bind_result: Result<Finding>| match bind_result {
        Ok(finding) => finding,
        Err(error) if first_session.is_some() => Finding::note(SERVER_SUBJECT, error),
        Err(error) => Finding::failed(SERVER_SUBJECT, error),
    };
    let mut findings: Vec<_> = bind_results.into_iter().map(build_finding).collect();
    let Some(session) = first_session else { return findings };
    match DirectoryReader::new(session, &config.queries).await {
        Ok(mut directory_reader) => {
            for query in directory_reader.effective_queries() {
                let subject = format!("{SERVER_SUBJECT} {}s", query.kind);
                for base in &query.bases {
                    let check_result =
                        check_base(&mut directory_reader.session, &query, &base.text, &subject)
                            .await;
                    findings.push(
                        check_result.unwrap_or_else(|error| Finding::failed(&subject, error)),
                    );
                }
            }
            findings.push(check_feed(config, &directory_reader.session).await);
        }
        Err(error) => findings.push(Finding::failed("LDAP users", error)),
    }
    findings
}

/// The finding for a successful bind to `address`.
fn describe_bind(servers: &ServerConfig, address: &ServerAddress) -> Finding {
    let message = format!("bound to {address} as {}", servers.login);
    match &servers.tls {
        Some(tls) if address.is_encrypted() => {
            Finding::ok(SERVER_SUBJECT, format!("{message}, {tls}"))
        }
        _ if servers.login.has_password() => {
            let hint = format!("use an ldaps:// URL, or set {}", qualify_key("ldap.starttls"));
            let message = format!("{message}, with a password in clear text; {hint}");
            Finding::note(SERVER_SUBJECT, message)
        }
        _ => Finding::ok(SERVER_SUBJECT, message),
    }
}

/// Checks that `base` exists, and that `query` finds an entry with a name under it.
async fn check_base(
    session: &mut LdapSession,
    query: &SearchQuery,
    base: &str,
    subject: &str,
) -> Result<Finding> {
    let request =
        SearchRequest { base, scope: Scope::Base, filter: MATCH_ALL_FILTER, attributes: &[] };
    session.search_entries(request, drop).await?;
    let SearchQuery { scope, filter, name_attribute, .. } = query;
    let request = SearchRequest { base, scope: *scope, filter, attributes: &[name_attribute] };
    let first_entry =
        session.find_first_entry(request).await.with_context(|| format!("searching {base}"))?;
    let search_description = format!("{filter} at {base}");
    let Some(entry) = first_entry else {
        let message = format!("{search_description} finds no entry that this login can read");
        return Ok(Finding::note(subject, message));
    };
    Ok(match entry.get_first_string(name_attribute) {
        Some(name) => {
            Finding::ok(subject, format!("{search_description} finds {}", EscapedName(name)))
        }
        None => {
            let dn = EscapedName(&entry.dn);
            Finding::note(
                subject,
                format!("{search_description} finds {dn}, which has no {name_attribute}"),
            )
        }
    })
}

async fn check_feed(config: &LdapConfig, session: &LdapSession) -> Finding {
    let reason = match ChangeFeed::open_feed(session, &config.queries, config.feed_options).await {
        Ok(Some(feed)) if feed.is_deletion_aware() => {
            return Finding::ok(FEED_SUBJECT, feed.describe_mechanism());
        }
        Ok(Some(feed)) => {
            let hint = if session.is_active_directory() {
                "allow this login to list and read CN=Deleted Objects"
            } else {
                "load OpenLDAP's syncprov overlay to detect it immediately"
            };
            let mechanism = feed.describe_mechanism();
            let message = format!("{mechanism}, but detecting a deletion may take minutes; {hint}");
            return Finding::note(FEED_SUBJECT, message);
        }
        Ok(None) if !config.feed_options.is_enabled => {
            format!("{} is false", qualify_key("ldap.changes.enabled"))
        }
        Ok(None) => format!(
            "the server sends no change notifications; load OpenLDAP's syncprov overlay, or set {}",
            qualify_key("ldap.deltasync")
        ),
        Err(error) => format!("{error:#}"),
    };
    Finding::note(FEED_SUBJECT, format!("only full cycles sync changes: {reason}"))
}

/// Searches the naming contexts for entries named `user_name`, and explains for each one why the
/// user search does not return it under that name.
pub async fn explain_missing_user(config: &LdapConfig, user_name: &str) -> Result<Vec<String>> {
    let session = LdapSession::connect_to_any(&config.servers).await?;
    let DirectoryReader { mut session, user_query: query, .. } =
        DirectoryReader::new(session, &config.queries).await?;
    if config.queries.mode == SearchMode::GroupsOnly {
        return Ok(vec!["Users are derived from group members, and no group lists it".into()]);
    }
    let name_attribute = query.name_attribute.as_str();
    let mut searched_attributes = IndexSet::from([name_attribute]);
    searched_attributes.extend(COMMON_NAME_ATTRIBUTES);
    let conditions = searched_attributes
        .iter()
        .map(|attribute_name| filter::build_equals_any(attribute_name, [user_name]));
    let filter = &filter::build_or(conditions);
    let naming_contexts: IndexSet<_> = (query.bases.iter())
        .map(|base| session.find_naming_context(&base.dn).unwrap_or(&base.text))
        .collect();
    let mut entries_by_dn = IndexMap::new();
    for base in naming_contexts {
        let request =
            SearchRequest { base, scope: Scope::Subtree, filter, attributes: &[name_attribute] };
        let insert_entry = |entry: SearchEntry| _ = entries_by_dn.insert(entry.dn.clone(), entry);
        session.search_local_entries(request, &[], insert_entry).await?;
    }

    let mut lines = Vec::new();
    for (dn, entry) in entries_by_dn {
        let reason = if !Dn::from_text(&dn).is_some_and(|dn| query.is_in_scope(&dn)) {
            let bases =
                Vec::from_iter(query.bases.iter().map(|base| base.text.as_str())).join("; ");
            format!("is outside the user search, which has the scope {:?} at {bases}", query.scope)
        } else if session.read_entry(&dn, &query.filter, &[]).await?.is_none() {
            format!("does not match the user filter {}", query.filter)
        } else if let Some(name) = entry.get_first_string(name_attribute) {
            format!("is named by its {name_attribute}, which is {}", EscapedName(name))
        } else {
            format!("has no {name_attribute}, which is the name attribute")
        };
        lines.push(format!("{} {reason}", EscapedName(&dn)));
    }
    Ok(lines)
}
