//! The interface that every policy source implements.

use anyhow::Result;
use async_trait::async_trait;
use ha_core::daemon::{Finding, Measure};
use ranger_client::policies::{Policy, Role, Service, Zone};

/// A read-only provider of services, roles, zones and policies.
///
/// The methods return the source's names; the caller maps them to the target's names, and ignores
/// the ids and versions of policies, roles and zones. Each read must return the complete list or an
/// error, because a missing entry can be deleted at the target. A cycle calls the read methods
/// concurrently with each other and with the reads of the target.
#[async_trait(?Send)]
pub trait Source {
    /// Reads all services, including tag services.
    ///
    /// If [`Service::policy_version`] is set, it must change whenever a policy of that service
    /// changes: a cycle can skip [`read_policies`](Self::read_policies) while the version is
    /// unchanged. If the version is `None`, every cycle reads the policies.
    async fn read_services(&self) -> Result<Vec<Service>>;

    /// Reads all roles, in any order.
    async fn read_roles(&self) -> Result<Vec<Role>>;

    /// Reads all security zones, in any order.
    async fn read_zones(&self) -> Result<Vec<Zone>>;

    /// Reads all policies of `service`, including disabled policies and policies in zones. If the
    /// list is empty, the corresponding target service is left unchanged.
    async fn read_policies(&self, service: &str) -> Result<Vec<Policy>>;

    /// Tests the source's connections for the `check` command, which also calls
    /// [`read_services`](Self::read_services). By default there are no findings.
    async fn check(&self) -> Vec<Finding> {
        Vec::new()
    }

    /// Completes when the source has changed, which triggers a cycle. Must be cancel-safe. By
    /// default it never completes, and cycles run only on schedule or on request.
    async fn wait_for_change(&self) {
        std::future::pending().await
    }

    /// Returns the source's metrics for `/status` and `/metrics`. The values of source and target
    /// metrics with the same name are summed. By default there are no metrics.
    fn collect_metrics(&self) -> Vec<Measure> {
        Vec::new()
    }
}
