//! The report of the `check` command: one line for the settings and one for each connection.

use std::fmt;

use ha_config::Settings;
use ha_election::{
    ElectionError, EnsembleReport, HaSettings, Identity, ZooKeeperSettings, inspect_ensemble,
    is_election_key,
};
use serde::Serialize;

/// One line of the output of `check`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The short name of the checked component, such as `ZooKeeper`.
    pub subject: String,
    /// The result of the check.
    pub verdict: Verdict,
    /// The observed state, or the error and how to fix it.
    pub detail: String,
}

/// The severity of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    /// The check passed.
    Ok,
    /// Information for the operator, which does not fail the command.
    Note,
    /// The check failed, so the daemon cannot sync.
    Failed,
}

impl Finding {
    /// A finding with [`Verdict::Ok`].
    pub fn ok(subject: impl Into<String>, detail: impl fmt::Display) -> Self {
        Self { subject: subject.into(), verdict: Verdict::Ok, detail: format!("{detail:#}") }
    }

    /// A finding with [`Verdict::Note`].
    pub fn note(subject: impl Into<String>, detail: impl fmt::Display) -> Self {
        Self { verdict: Verdict::Note, ..Self::ok(subject, detail) }
    }

    /// A finding with [`Verdict::Failed`].
    pub fn failed(subject: impl Into<String>, detail: impl fmt::Display) -> Self {
        Self { verdict: Verdict::Failed, ..Self::ok(subject, detail) }
    }

    /// One finding for each of several redundant servers. If any of `results` is `Ok`, the errors
    /// become notes instead of failures.
    pub fn any_of(subject: &str, results: Vec<Result<String, impl fmt::Display>>) -> Vec<Self> {
        let has_success = results.iter().any(Result::is_ok);
        let to_finding = |result| match result {
            Ok(detail) => Self::ok(subject, detail),
            Err(error) if has_success => Self::note(subject, error),
            Err(error) => Self::failed(subject, error),
        };
        results.into_iter().map(to_finding).collect()
    }

    pub(super) fn is_failure(&self) -> bool {
        self.verdict == Verdict::Failed
    }
}

#[derive(Serialize)]
pub(super) struct CheckReport {
    pub ok: bool,
    checks: Vec<Finding>,
}

impl CheckReport {
    pub fn new(checks: Vec<Finding>) -> Self {
        Self { ok: !checks.iter().any(Finding::is_failure), checks }
    }
}

impl fmt::Display for CheckReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject_widths = self.checks.iter().map(|finding| finding.subject.chars().count());
        let subject_width = subject_widths.max().unwrap_or(0);
        self.checks.iter().try_for_each(|Finding { subject, verdict, detail }| {
            writeln!(f, "{verdict:6}  {subject:subject_width$}  {detail}")
        })
    }
}

/// Checks the instance's identity and its ZooKeeper connection.
pub(super) async fn check_election(ha_settings: &HaSettings, identity: &Identity) -> Vec<Finding> {
    let Identity { id, listen_address, tls, .. } = identity;
    let status_port = match (listen_address, tls) {
        (None, _) => "no status port".into(),
        (Some(address), None) => format!("the status port on {address}"),
        (Some(address), Some(key_store)) => {
            format!(
                "the status port on {address}, with the TLS certificate {key_store}, valid until {}",
                key_store.expiry()
            )
        }
    };
    let service_name = &ha_settings.name;
    let mut findings =
        vec![Finding::ok("settings", format!("{service_name} runs as {id}, with {status_port}"))];
    match &ha_settings.zookeeper {
        None => findings
            .push(Finding::note("ZooKeeper", "HA is off, so this instance is always active")),
        Some(zookeeper) => match check_ensemble(service_name, zookeeper).await {
            Ok(ensemble_findings) => findings.extend(ensemble_findings),
            Err(error) => findings.push(Finding::failed("ZooKeeper", error)),
        },
    }
    findings
}

/// Lists the keys and Java options in `settings` that have no effect. Call this function after all
/// settings are read, because an unread key counts as unused.
pub(super) fn find_unused_settings(settings: &Settings, program_name: &str) -> Vec<Finding> {
    let unused_keys = settings.describe_unused_keys(program_name, is_election_key).into_iter();
    let java_options = settings.describe_java_options().into_iter();
    unused_keys
        .map(|detail| Finding::note("settings", detail))
        .chain(java_options.map(|detail| Finding::note("JAVA_OPTS", detail)))
        .collect()
}

async fn check_ensemble(
    service_name: &str,
    zookeeper_settings: &ZooKeeperSettings,
) -> anyhow::Result<Vec<Finding>> {
    let EnsembleReport { view, unprotected_paths, session_timeout, .. } =
        inspect_ensemble(zookeeper_settings).await?;
    if let Some(other_service_name) = view.find_other_service(service_name) {
        return Err(ElectionError::ForeignRoot {
            name: service_name.into(),
            other_service_name: other_service_name.into(),
        }
        .into());
    }
    let leader_id = view.leader().map_or("no instance", |latch| &latch.value);
    let ZooKeeperSettings { connect_string, root, acl, security, .. } = zookeeper_settings;
    let detail = format!(
        "{connect_string} negotiated a session timeout of {session_timeout:?}{security}; {leader_id} is the leader of zkroot {root}"
    );
    let mut findings = vec![Finding::ok("ZooKeeper", detail)];
    if acl.as_ref().is_none_or(|(scheme, _)| scheme == "world") {
        let detail = "the election's znodes are world-writable; set zookeeper.acl";
        findings.push(Finding::note("ZooKeeper", detail));
    } else if !unprotected_paths.is_empty() {
        let detail = "the election's znodes are world-writable until an instance starts with this \
                      zookeeper.acl";
        findings.push(Finding::note("ZooKeeper", detail));
    }
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_of_fails_only_if_every_server_fails() {
        let get_verdicts = |results| {
            Vec::from_iter(Finding::any_of("server", results).iter().map(|finding| finding.verdict))
        };
        assert_eq!(get_verdicts(vec![Err("down"), Ok("up".into())]), [Verdict::Note, Verdict::Ok]);
        assert_eq!(get_verdicts(vec![Err("down"), Err("down")]), [Verdict::Failed; 2]);
    }
}
