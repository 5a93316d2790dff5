//! The roles, zones and policies of the target Admin or of the source.

use anyhow::{Context, Result};
use futures_util::try_join;
use ranger_client::Admin;
use ranger_client::policies::{Policy, Role, Zone};

use crate::mapping::NameMapping;
use crate::routes::Route;
use crate::source::Source;

/// The context of an error from reading the source.
pub const SOURCE_ERROR_CONTEXT: &str = "reading the source";
/// The context of an error from reading the target.
pub const TARGET_ERROR_CONTEXT: &str = "reading the target";

/// The state of the source or the target, with the policies of the routed services only.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub roles: Vec<Role>,
    pub zones: Vec<Zone>,
    /// The policies of each route, by route index. Empty until they are loaded.
    pub policies: Vec<Vec<Policy>>,
}

impl Snapshot {
    /// Sorts `roles` and `zones` by name, so that snapshots can be compared.
    fn new(mut roles: Vec<Role>, mut zones: Vec<Zone>) -> Self {
        roles.sort_by(|left, right| left.name.cmp(&right.name));
        zones.sort_by(|left, right| left.name.cmp(&right.name));
        Self { roles, zones, policies: Vec::new() }
    }

    /// Reads the roles and zones of `source`, but no policies.
    pub async fn read_source(source: &dyn Source) -> Result<Self> {
        let (roles, zones) =
            try_join!(source.read_roles(), source.read_zones()).context(SOURCE_ERROR_CONTEXT)?;
        Ok(Self::new(roles, zones))
    }

    /// Reads the roles and zones of `target_admin`, but no policies.
    pub async fn read_target(target_admin: &Admin) -> Result<Self> {
        let (roles, zones) = try_join!(target_admin.fetch_roles(), target_admin.fetch_zones())
            .context(TARGET_ERROR_CONTEXT)?;
        Ok(Self::new(roles, zones))
    }

    /// Adds the policies of the source service of each of `routes`.
    pub async fn load_source_policies(
        mut self,
        source: &dyn Source,
        routes: &[Route],
    ) -> Result<Self> {
        for route in routes {
            let policies = source.read_policies(&route.source.name).await;
            self.policies.push(policies.context(SOURCE_ERROR_CONTEXT)?);
        }
        Ok(self)
    }

    /// Adds the policies of the target service of each of `routes`.
    pub async fn load_target_policies(
        mut self,
        target_admin: &Admin,
        routes: &[Route],
    ) -> Result<Self> {
        for route in routes {
            let policies = target_admin.fetch_policies(&route.target.name).await;
            self.policies.push(policies.context(TARGET_ERROR_CONTEXT)?);
        }
        Ok(self)
    }

    /// Converts a source snapshot to the target's desired state: maps all names, clears ids and
    /// versions, and removes the services without a route from the zones.
    pub fn into_desired_state(mut self, routes: &[Route], mapping: &NameMapping) -> Self {
        for (route, policies) in routes.iter().zip(&mut self.policies) {
            for policy in policies {
                policy.id = 0;
                policy.version = 0;
                policy.service.clone_from(&route.target.name);
                mapping.map_policy(policy);
            }
        }
        for role in &mut self.roles {
            role.id = None;
            mapping.map_role(role);
        }
        for zone in &mut self.zones {
            zone.id = None;
            let source_services = std::mem::take(&mut zone.services);
            let source_tag_services = std::mem::take(&mut zone.tag_services);
            for (Route { source, target, .. }, policies) in routes.iter().zip(&self.policies) {
                // A service without policies may have failed to load, so its target is not changed.
                if policies.is_empty() {
                    continue;
                }
                if let Some(resources) = source_services.get(&source.name) {
                    zone.services.insert(target.name.clone(), resources.clone());
                }
                if source_tag_services.contains(&source.name) {
                    zone.tag_services.insert(target.name.clone());
                }
            }
            mapping.map_zone(zone);
        }
        self.zones.retain(|zone| !zone.services.is_empty() || !zone.tag_services.is_empty());
        self
    }
}
