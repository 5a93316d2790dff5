//! Plans the writes to the zones that contain the copied services.
//!
//! Admin creates default policies in a zone when a service is added to it, and only a zone's
//! policies apply to its resources. Therefore a zone gets its services first, then its policies,
//! and its resources last.

use std::collections::BTreeSet;

use ranger_client::policies::{Zone, ZoneServiceResources};

use super::describe::{describe_field_change, join_quoted};
use super::result::Plan;
use super::step::{AccessEffect, DiffLine, PlanStep, StepSubject, Write, WriteStage};
use crate::config::SyncMethod;
use crate::snapshot::Snapshot;

/// Looks up a zone by name.
pub fn find_zone<'a>(zones: &'a [Zone], name: &str) -> Option<&'a Zone> {
    zones.iter().find(|zone| zone.name == name)
}

/// Whether `service_name` is one of the services or tag services of `zone`.
pub fn has_service(zone: &Zone, service_name: &str) -> bool {
    zone.services.contains_key(service_name) || zone.tag_services.contains(service_name)
}

/// Whether `zone` has no resources to which its policies of `service_name` could apply. The
/// policies of a tag service can apply to the resources of any service.
pub fn has_no_resources(zone: &Zone, service_name: &str) -> bool {
    match zone.services.get(service_name) {
        Some(service_resources) => service_resources.resources.is_empty(),
        None => {
            zone.services.values().all(|service_resources| service_resources.resources.is_empty())
        }
    }
}

/// Adds the zone steps to `plan`, which must already have its policy steps. Each of
/// `mirrored_services` is also removed from the zones that do not contain it at the source.
pub fn add_zone_steps(
    plan: &mut Plan,
    desired_state: &Snapshot,
    current_state: &Snapshot,
    method: SyncMethod,
    mirrored_services: &[&str],
) {
    let zone_names: BTreeSet<&String> =
        desired_state.zones.iter().chain(&current_state.zones).map(|zone| &zone.name).collect();
    let mut updates = Vec::new();
    for zone_name in zone_names {
        let source_zone = find_zone(&desired_state.zones, zone_name);
        let target_zone = find_zone(&current_state.zones, zone_name);
        let prepared_zone = add_source_services(target_zone, source_zone);
        if target_zone != Some(&prepared_zone) {
            plan.steps.push(build_step(
                WriteStage::AddZoneServices,
                target_zone,
                prepared_zone.clone(),
            ));
        }
        let mut final_zone = match source_zone {
            Some(source_zone) => copy_source_content(&prepared_zone, source_zone, method),
            None => prepared_zone.clone(),
        };
        // Removing a service from a zone deletes its policies there, so the source's policies must
        // confirm that the zone does not contain the service.
        let is_used_at_source = |service_name: &str| {
            source_zone.is_some_and(|zone| has_service(zone, service_name))
                || (desired_state.policies.iter().flatten())
                    .any(|policy| policy.zone_name == *zone_name && policy.service == service_name)
        };
        let is_retained = |service_name: &String| {
            !mirrored_services.contains(&service_name.as_str()) || is_used_at_source(service_name)
        };
        final_zone.services.retain(|service_name, _| is_retained(service_name));
        final_zone.tag_services.retain(is_retained);
        if final_zone != prepared_zone {
            updates.push((prepared_zone, final_zone));
        }
    }
    add_update_steps(plan, updates);
    add_deletion_dependencies(plan);
}

/// Adds the steps for `updates`, which are pairs of old and new zones. Admin rejects a resource
/// that is in two zones, so a resource that moves between zones is temporarily in neither zone.
fn add_update_steps(plan: &mut Plan, updates: Vec<(Zone, Zone)>) {
    let shrinking_count = updates
        .iter()
        .filter(|(old_zone, new_zone)| intersect_resources(old_zone, new_zone) != *old_zone)
        .count();
    for (old_zone, new_zone) in updates {
        let intermediate_zone = intersect_resources(&old_zone, &new_zone);
        let removes_resources = intermediate_zone != old_zone;
        let adds_resources = intersect_resources(&new_zone, &old_zone) != new_zone;
        if !removes_resources {
            plan.steps.push(build_step(WriteStage::UpdateZones, Some(&old_zone), new_zone));
        } else if adds_resources && shrinking_count > 1 {
            plan.steps.push(build_step(
                WriteStage::ShrinkZones,
                Some(&old_zone),
                intermediate_zone.clone(),
            ));
            plan.steps.push(build_step(
                WriteStage::UpdateZones,
                Some(&intermediate_zone),
                new_zone,
            ));
        } else {
            plan.steps.push(build_step(WriteStage::ShrinkZones, Some(&old_zone), new_zone));
        }
    }
}

/// Makes each step of `WriteStage::UpdateZones` depend on the policy deletions in its zone, so that
/// a policy whose deletion failed does not start to apply to the zone's new resources.
fn add_deletion_dependencies(plan: &mut Plan) {
    let deletions = plan.steps.iter().filter(|step| matches!(step.write, Write::DeletePolicy(_)));
    let deleted_policies: Vec<StepSubject> = deletions.map(|step| step.subject.clone()).collect();
    for PlanStep { stage, write, dependencies, .. } in &mut plan.steps {
        if let (WriteStage::UpdateZones, Write::UpdateZone(Zone { name, .. })) = (stage, write) {
            for subject in &deleted_policies {
                if matches!(subject, StepSubject::Policy { zone, .. } if zone == name) {
                    dependencies.push(subject.clone());
                }
            }
        }
    }
}

/// Returns `target_zone`, or a new zone if it is `None`, with all services of `source_zone` but
/// without adding any resources.
fn add_source_services(target_zone: Option<&Zone>, source_zone: Option<&Zone>) -> Zone {
    let Some(source_zone) = source_zone else { return target_zone.cloned().unwrap_or_default() };
    let mut prepared_zone = match target_zone {
        Some(target_zone) => target_zone.clone(),
        None => Zone { services: [].into(), ..source_zone.clone() },
    };
    for service_name in source_zone.services.keys() {
        prepared_zone.services.entry(service_name.clone()).or_default();
    }
    prepared_zone.tag_services.extend(source_zone.tag_services.iter().cloned());
    prepared_zone
}

/// Returns `target_zone` with the resources, administrators and auditors of `source_zone`. They
/// extend the values of `target_zone` if `method` is `Merge`, and otherwise replace those values.
fn copy_source_content(target_zone: &Zone, source_zone: &Zone, method: SyncMethod) -> Zone {
    fn copy_set<T: Ord + Clone>(
        target_set: &mut BTreeSet<T>,
        source_set: &BTreeSet<T>,
        method: SyncMethod,
    ) {
        if method != SyncMethod::Merge {
            target_set.clear();
        }
        target_set.extend(source_set.iter().cloned());
    }
    let mut updated_zone = target_zone.clone();
    for (service_name, ZoneServiceResources { resources }) in &source_zone.services {
        let service_resources = updated_zone.services.entry(service_name.clone()).or_default();
        copy_set(&mut service_resources.resources, resources, method);
    }
    copy_set(&mut updated_zone.admin_users, &source_zone.admin_users, method);
    copy_set(&mut updated_zone.admin_user_groups, &source_zone.admin_user_groups, method);
    copy_set(&mut updated_zone.admin_roles, &source_zone.admin_roles, method);
    copy_set(&mut updated_zone.audit_users, &source_zone.audit_users, method);
    copy_set(&mut updated_zone.audit_user_groups, &source_zone.audit_user_groups, method);
    copy_set(&mut updated_zone.audit_roles, &source_zone.audit_roles, method);
    if method != SyncMethod::Merge {
        updated_zone.description.clone_from(&source_zone.description);
    }
    updated_zone
}

/// Returns `zone` with only the resources that `other_zone` also has.
fn intersect_resources(zone: &Zone, other_zone: &Zone) -> Zone {
    let mut zone = zone.clone();
    for (service_name, ZoneServiceResources { resources }) in &mut zone.services {
        resources.retain(|resource| {
            other_zone
                .services
                .get(service_name)
                .is_some_and(|service_resources| service_resources.resources.contains(resource))
        });
    }
    zone
}

/// Builds the step that replaces `old_zone` with `new_zone`, or creates `new_zone` if `old_zone` is
/// `None`.
fn build_step(stage: WriteStage, old_zone: Option<&Zone>, new_zone: Zone) -> PlanStep {
    let old_entries = old_zone.map(describe_entries).unwrap_or_default();
    let new_entries = describe_entries(&new_zone);
    let mut diff = Vec::new();
    for (description, effect) in old_entries.difference(&new_entries) {
        diff.push(DiffLine::new(effect.inverse(), format!("- {description}")));
    }
    for (description, effect) in new_entries.difference(&old_entries) {
        diff.push(DiffLine::new(*effect, format!("+ {description}")));
    }
    if let Some(old_zone) = old_zone {
        diff.extend(describe_field_change(
            "description",
            &old_zone.description,
            &new_zone.description,
        ));
    }
    let subject = StepSubject::from_zone_name(&new_zone.name);
    let write =
        if old_zone.is_some() { Write::UpdateZone(new_zone) } else { Write::CreateZone(new_zone) };
    PlanStep { stage, subject, write, diff, dependencies: Vec::new() }
}

/// Describes each service, resource, administrator and auditor of `zone`, with the effect of adding
/// it.
fn describe_entries(zone: &Zone) -> BTreeSet<(String, AccessEffect)> {
    let mut entries = BTreeSet::new();
    for (service_name, ZoneServiceResources { resources }) in &zone.services {
        entries.insert((format!("service {service_name}"), AccessEffect::NONE));
        for resource in resources {
            let format_level = |(level, values)| format!("{level} {}", join_quoted(values, " or "));
            let levels = Vec::from_iter(resource.iter().map(format_level)).join(", ");
            let description =
                format!("{levels} of {service_name}, where only this zone's policies apply");
            entries.insert((description, AccessEffect::MIXED));
        }
    }
    for (label, names, effect) in [
        ("tag service", &zone.tag_services, AccessEffect::NONE),
        ("administrator user", &zone.admin_users, AccessEffect::WIDENS),
        ("administrator group", &zone.admin_user_groups, AccessEffect::WIDENS),
        ("administrator role", &zone.admin_roles, AccessEffect::WIDENS),
        ("auditor user", &zone.audit_users, AccessEffect::WIDENS),
        ("auditor group", &zone.audit_user_groups, AccessEffect::WIDENS),
        ("auditor role", &zone.audit_roles, AccessEffect::WIDENS),
    ] {
        entries.extend(names.iter().map(|name| (format!("{label} {name:?}"), effect)));
    }
    entries
}
