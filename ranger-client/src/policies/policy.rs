//! The data model of a policy, as in Admin's JSON.
#![allow(missing_docs, reason = "the fields mirror Admin's JSON")]

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Names;

/// A policy of any type. Within a service and zone, both its name and its guid are unique.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    #[serde(skip_serializing)]
    pub id: u64,
    #[serde(skip_serializing)]
    pub version: u64,
    pub guid: String,
    pub service: String,
    /// Empty if the policy is in no zone. Immutable after creation.
    pub zone_name: String,
    pub name: String,
    pub description: String,
    pub policy_labels: Names,
    pub options: Map<String, Value>,
    /// 0 for access, 1 for masking, 2 for row filtering. Immutable after creation.
    pub policy_type: u8,
    pub policy_priority: i32,
    pub is_enabled: bool,
    pub is_audit_enabled: bool,
    /// Admin rejects this flag in combination with deny items or deny exceptions.
    pub is_deny_all_else: bool,
    pub resources: Resources,
    pub additional_resources: Vec<Resources>,
    pub conditions: Vec<Condition>,
    pub validity_schedules: Vec<Value>,
    pub policy_items: Vec<PolicyItem>,
    pub allow_exceptions: Vec<PolicyItem>,
    pub deny_policy_items: Vec<PolicyItem>,
    pub deny_exceptions: Vec<PolicyItem>,
    pub data_mask_policy_items: Vec<PolicyItem>,
    pub row_filter_policy_items: Vec<PolicyItem>,
}

/// Identifies one of the item lists of a [`Policy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ItemList {
    Allow,
    AllowException,
    Deny,
    DenyException,
    Mask,
    RowFilter,
}

impl ItemList {
    pub const ALL: [Self; 6] = [
        Self::Allow,
        Self::AllowException,
        Self::Deny,
        Self::DenyException,
        Self::Mask,
        Self::RowFilter,
    ];

    /// Whether item order matters: only the first item that matches an access request applies.
    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Mask | Self::RowFilter)
    }
}

impl Policy {
    pub fn get_items(&self, list: ItemList) -> &[PolicyItem] {
        match list {
            ItemList::Allow => &self.policy_items,
            ItemList::AllowException => &self.allow_exceptions,
            ItemList::Deny => &self.deny_policy_items,
            ItemList::DenyException => &self.deny_exceptions,
            ItemList::Mask => &self.data_mask_policy_items,
            ItemList::RowFilter => &self.row_filter_policy_items,
        }
    }

    pub fn get_items_mut(&mut self, list: ItemList) -> &mut Vec<PolicyItem> {
        match list {
            ItemList::Allow => &mut self.policy_items,
            ItemList::AllowException => &mut self.allow_exceptions,
            ItemList::Deny => &mut self.deny_policy_items,
            ItemList::DenyException => &mut self.deny_exceptions,
            ItemList::Mask => &mut self.data_mask_policy_items,
            ItemList::RowFilter => &mut self.row_filter_policy_items,
        }
    }

    /// Iterates over the items of all lists.
    pub fn all_items(&self) -> impl Iterator<Item = (ItemList, &PolicyItem)> {
        ItemList::ALL
            .into_iter()
            .flat_map(|list| self.get_items(list).iter().map(move |item| (list, item)))
    }

    /// Iterates over `resources` and then `additional_resources`.
    pub fn all_resources(&self) -> impl Iterator<Item = &Resources> {
        std::iter::once(&self.resources).chain(&self.additional_resources)
    }
}

/// A policy's resource values by level, such as `database` and `table`.
pub type Resources = BTreeMap<String, Resource>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resource {
    pub values: Names,
    pub is_excludes: bool,
    pub is_recursive: bool,
}

/// A policy item: the access types, conditions, mask or row filter for a set of principals.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyItem {
    pub users: Names,
    pub groups: Names,
    pub roles: Names,
    pub accesses: BTreeSet<Access>,
    pub conditions: Vec<Condition>,
    pub delegate_admin: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_mask_info: Option<Mask>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row_filter_info: Option<RowFilter>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    #[serde(rename = "type")]
    pub kind: String,
    /// If false, the entry has no effect, in any list.
    pub is_allowed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub values: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mask {
    pub data_mask_type: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub condition_expr: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value_expr: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RowFilter {
    pub filter_expr: String,
}
