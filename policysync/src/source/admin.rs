//! A Ranger Admin as the policy source.

use anyhow::Result;
use async_trait::async_trait;
use ha_core::daemon::{Finding, Measure};
use ha_core::{Settings, SettingsError};
use ranger_client::policies::{Policy, Role, Service, Zone};
use ranger_client::{Admin, ClientProfile};

use super::interface::Source;
use crate::config::{SERVICES_KEY, TARGET_PROFILE, build_client_profile, read_service_pairs};

const SOURCE_PROFILE: ClientProfile = build_client_profile!("source");

/// The key of the source Admin's URLs.
pub const ENDPOINT_KEY: &str = SOURCE_PROFILE.urls_key;

struct AdminSource {
    admin: Admin,
}

/// Reads the keys under `ranger.policysync.source.`. Opens no connection.
pub fn create_source(settings: &Settings) -> Result<Box<dyn Source>, SettingsError> {
    let admin = Admin::new(settings, SOURCE_PROFILE)?;
    reject_self_copy(settings)?;
    Ok(Box::new(AdminSource { admin }))
}

/// Fails if the source and the target share a URL, and a service pair has equal source and target
/// names.
fn reject_self_copy(settings: &Settings) -> Result<(), SettingsError> {
    let list_urls = |key| settings.list(key).into_iter().map(|url| url.trim_end_matches('/'));
    let target_urls_key = TARGET_PROFILE.urls_key;
    let is_same_admin = list_urls(ENDPOINT_KEY)
        .any(|source_url| list_urls(target_urls_key).any(|target_url| target_url == source_url));
    if is_same_admin
        && let Some(pair) =
            read_service_pairs(settings)?.iter().find(|pair| pair.source == pair.target)
    {
        let service_name = &pair.source;
        let reason = format!(
            "{service_name} would be copied onto itself; check {ENDPOINT_KEY} and {target_urls_key}"
        );
        return Err(settings.invalid(SERVICES_KEY, reason));
    }
    Ok(())
}

#[async_trait(?Send)]
impl Source for AdminSource {
    async fn read_services(&self) -> Result<Vec<Service>> {
        Ok(self.admin.fetch_services().await?)
    }

    async fn read_roles(&self) -> Result<Vec<Role>> {
        Ok(self.admin.fetch_roles().await?)
    }

    async fn read_zones(&self) -> Result<Vec<Zone>> {
        Ok(self.admin.fetch_zones().await?)
    }

    async fn read_policies(&self, service_name: &str) -> Result<Vec<Policy>> {
        Ok(self.admin.fetch_policies(service_name).await?)
    }

    async fn check(&self) -> Vec<Finding> {
        let mut findings = self.admin.check_urls().await;
        for finding in &mut findings {
            finding.subject = "source Admin".into();
        }
        findings
    }

    fn collect_metrics(&self) -> Vec<Measure> {
        self.admin.collect_metrics()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copying_a_service_onto_itself_is_rejected() {
        let create_with_services = |services| {
            create_source(&Settings::from_pairs([
                (ENDPOINT_KEY, "http://a/"),
                ("ranger.policysync.source.password", "secret"),
                (TARGET_PROFILE.urls_key, "http://b,http://a"),
                (SERVICES_KEY, services),
            ]))
        };
        let message = create_with_services("hive").err().unwrap().to_string();
        assert!(message.contains(SERVICES_KEY) && message.contains("onto itself"), "{message}");
        assert!(create_with_services("hive:dr_hive").is_ok());
    }
}
