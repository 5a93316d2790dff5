//! One planned write, with its position in the write order and its effect on access.

use std::fmt;
use std::ops::BitOr;

use ranger_client::policies::{Policy, Role, Zone};
use serde::Serialize;

/// One write of a plan.
#[derive(Clone, Debug)]
pub struct PlanStep {
    pub stage: WriteStage,
    pub subject: StepSubject,
    pub write: Write,
    pub diff: Vec<DiffLine>,
    /// The subjects that the step requires. The step is skipped if a write to any of them has
    /// failed.
    pub dependencies: Vec<StepSubject>,
}

/// The order of writes. Writes that narrow access precede those that widen it, so that an
/// interrupted cycle fails closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WriteStage {
    /// Creates roles, nested roles first. No policy refers to the new roles yet.
    CreateRoles,
    /// Adds services to zones without resources, so that the zones' policies do not apply yet.
    AddZoneServices,
    /// Membership changes that narrow access. A role that is used only to deny also gains its new
    /// administrators here.
    NarrowRoles,
    /// Updates of roles that are used both to allow and to deny, or that a condition script names.
    MixedRoles,
    /// Renames the policies whose name or guid another policy needs.
    ReleaseIdentifiers,
    /// Policy writes that do not widen access.
    NarrowPolicies,
    /// Writes to policies in zones that both widen and narrow access.
    MixedZonePolicies,
    /// Writes to policies in zones that only widen access.
    WidenZonePolicies,
    /// Zone updates that remove resources.
    ShrinkZones,
    /// The remaining zone updates, which add resources or change other fields.
    UpdateZones,
    /// Writes to policies outside zones that both widen and narrow access.
    MixedPolicies,
    /// Writes to policies outside zones that only widen access.
    WidenPolicies,
    /// The remaining role updates, which may widen access.
    WidenRoles,
}

impl WriteStage {
    /// Whether Admin assigns ids or creates default policies in this stage, so that the target must
    /// be read again before the later stages.
    pub fn is_prerequisite(self) -> bool {
        self <= Self::AddZoneServices
    }
}

/// A write request to the target.
#[derive(Clone, Debug)]
pub enum Write {
    CreatePolicy(Policy),
    ReplacePolicy(Policy),
    /// The policy includes the target's content at `Policy::version`, so that version must still be
    /// current.
    MergePolicy(Policy),
    DeletePolicy(u64),
    CreateRole(Role),
    UpdateRole(Role),
    CreateZone(Zone),
    UpdateZone(Zone),
}

impl Write {
    /// The verb in the `plan` output and in messages.
    pub fn action(&self) -> &'static str {
        match self {
            Self::CreatePolicy(_) | Self::CreateRole(_) | Self::CreateZone(_) => "create",
            Self::ReplacePolicy(_) | Self::UpdateRole(_) | Self::UpdateZone(_) => "update",
            Self::MergePolicy(_) => "merge",
            Self::DeletePolicy(_) => "delete",
        }
    }

    /// The key under which `Outcome::changes` counts this write.
    pub fn counter_name(&self) -> &'static str {
        match self {
            Self::CreatePolicy(_) => "policies_created",
            Self::ReplacePolicy(_) | Self::MergePolicy(_) => "policies_updated",
            Self::DeletePolicy(_) => "policies_deleted",
            Self::CreateRole(_) => "roles_created",
            Self::UpdateRole(_) => "roles_updated",
            Self::CreateZone(_) => "zones_created",
            Self::UpdateZone(_) => "zones_updated",
        }
    }
}

/// Identifies the object that a step writes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum StepSubject {
    Policy {
        name: String,
        service: String,
        #[serde(skip_serializing_if = "String::is_empty")]
        zone: String,
    },
    Role {
        name: String,
    },
    Zone {
        name: String,
    },
}

impl StepSubject {
    pub fn from_policy(Policy { name, service, zone_name, .. }: &Policy) -> Self {
        Self::Policy { name: name.clone(), service: service.clone(), zone: zone_name.clone() }
    }

    pub fn from_role_name(name: &str) -> Self {
        Self::Role { name: name.to_owned() }
    }

    pub fn from_zone_name(name: &str) -> Self {
        Self::Zone { name: name.to_owned() }
    }
}

impl fmt::Display for StepSubject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy { name, service, zone } if zone.is_empty() => {
                write!(f, "policy {name:?} of {service}")
            }
            Self::Policy { name, service, zone } => {
                write!(f, "policy {name:?} of {service} in zone {zone:?}")
            }
            Self::Role { name } => write!(f, "role {name:?}"),
            Self::Zone { name } => write!(f, "zone {name:?}"),
        }
    }
}

/// One line of a diff. Names in `text` are quoted and escaped.
#[derive(Clone, Debug, Serialize)]
pub struct DiffLine {
    pub text: String,
    #[serde(flatten)]
    pub effect: AccessEffect,
}

impl DiffLine {
    pub fn new(effect: AccessEffect, text: impl Into<String>) -> Self {
        Self { text: text.into(), effect }
    }
}

/// Whether a change may widen or narrow the access of any user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct AccessEffect {
    pub widens: bool,
    pub narrows: bool,
}

impl AccessEffect {
    pub const NONE: Self = Self { widens: false, narrows: false };
    pub const WIDENS: Self = Self { widens: true, narrows: false };
    pub const NARROWS: Self = Self { widens: false, narrows: true };
    pub const MIXED: Self = Self { widens: true, narrows: true };

    /// The union of the effects of all lines in `diff`.
    pub fn from_diff(diff: &[DiffLine]) -> Self {
        diff.iter().fold(Self::NONE, |union, line| union | line.effect)
    }

    /// The effect of the opposite change.
    pub fn inverse(self) -> Self {
        Self { widens: self.narrows, narrows: self.widens }
    }
}

impl BitOr for AccessEffect {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { widens: self.widens | other.widens, narrows: self.narrows | other.narrows }
    }
}
