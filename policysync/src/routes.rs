//! Resolves the configured service names to pairs of source and target services.

use ranger_client::policies::Service;

use crate::config::{SERVICES_KEY, ServicePair};

/// A source service and its target service, as read before their policies.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    pub source: Service,
    pub target: Service,
    /// Whether `SERVICES_KEY` lists the route. False for a tag service that is copied only because
    /// a listed service links to it; no policy is ever deleted from such a tag service.
    pub is_explicit: bool,
}

/// The result of resolving all configured services.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routes {
    /// The explicit routes in configured order, followed by the routes of linked tag services.
    pub resolved: Vec<Route>,
    /// One message per configured service that cannot be copied.
    pub failures: Vec<String>,
    /// One message per target service to which the source's tag policies will not apply.
    pub conflicts: Vec<String>,
}

impl Routes {
    /// Looks up `pairs` in `source_services` and `target_services`, and adds routes for linked tag
    /// services.
    pub fn from_services(
        pairs: &[ServicePair],
        source_services: &[Service],
        target_services: &[Service],
    ) -> Self {
        let mut routes = Self::default();
        for pair in pairs {
            match resolve_route(&pair.source, &pair.target, source_services, target_services) {
                Ok(route) => routes.resolved.push(route),
                Err(failure) => routes.failures.push(failure),
            }
        }
        for Route { source, target, .. } in routes.resolved.clone() {
            let source_tag_service = &source.tag_service;
            let target_tag_service = &target.tag_service;
            let has_route = routes.resolved.iter().any(|route| {
                route.source.name == *source_tag_service && route.target.name == *target_tag_service
            });
            if source_tag_service.is_empty() || has_route {
                continue;
            }
            let is_configured = pairs.iter().any(|pair| {
                pair.source == *source_tag_service || pair.target == *target_tag_service
            });
            let is_target_in_use =
                routes.resolved.iter().any(|route| route.target.name == *target_tag_service);
            match resolve_route(
                source_tag_service,
                target_tag_service,
                source_services,
                target_services,
            ) {
                Ok(route) if !is_configured && !is_target_in_use => {
                    routes.resolved.push(Route { is_explicit: false, ..route });
                }
                _ => routes.conflicts.push(format!(
                    "The tag policies of {source_tag_service} apply to {} at the source, but not \
                     to {} at the target; link it to a tag service that they are copied to",
                    source.name, target.name
                )),
            }
        }
        routes
    }
}

/// Returns an explicit route, or a failure message if a service is missing or the types differ.
fn resolve_route(
    source_name: &str,
    target_name: &str,
    source_services: &[Service],
    target_services: &[Service],
) -> Result<Route, String> {
    let find_service =
        |services: &[Service], name| services.iter().find(|service| service.name == name).cloned();
    let source_service = find_service(source_services, source_name)
        .ok_or_else(|| format!("The source has no service {source_name}; check {SERVICES_KEY}"))?;
    let source_type = &source_service.kind;
    let target_service = find_service(target_services, target_name).ok_or_else(|| {
        format!("The target has no service {target_name}; create it with the type {source_type}")
    })?;
    let target_type = &target_service.kind;
    if target_type != source_type {
        return Err(format!(
            "The service {target_name} has the type {target_type} at the target, but \
             {source_name} has the type {source_type} at the source"
        ));
    }
    Ok(Route { source: source_service, target: target_service, is_explicit: true })
}
