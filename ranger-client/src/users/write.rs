//! Requests that modify users and groups.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Group, User};
use crate::request::ApiRequest;
use crate::{Error, Writer};

/// The membership changes of one group.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberChange<'a> {
    /// The name of the group.
    pub group_name: &'a str,
    /// The names of the users to add.
    pub add_users: Vec<&'a str>,
    /// The names of the users to remove.
    pub del_users: Vec<&'a str>,
}

/// The record of one cycle on Admin's User Sync audit page.
#[derive(Debug)]
pub struct AuditRecord<'a> {
    /// The rows' `syncSource`.
    pub sync_source: &'a str,
    /// The number of users created.
    pub new_user_count: u64,
    /// The number of groups created.
    pub new_group_count: u64,
    /// The number of users updated.
    pub modified_user_count: u64,
    /// The number of groups that were updated or whose members changed.
    pub modified_group_count: u64,
    /// The JSON field for `details`, which depends on the source type, such as
    /// `fileSyncSourceInfo`.
    pub details_field: &'a str,
    /// Source-specific details, with string or number values.
    pub details: Map<String, Value>,
}

impl Writer<'_> {
    /// Creates or replaces `users`, in one transaction each. At the first invalid row, Admin
    /// rejects the request without identifying the row, and keeps the preceding rows.
    pub async fn put_users(&self, users: &[User]) -> Result<(), Error> {
        self.send_expecting_count(ApiRequest::new_post(
            "xusers/ugsync/users",
            &json!({ "vXUsers": users }),
        ))
        .await
    }

    /// Creates or replaces `groups` atomically.
    pub async fn put_groups(&self, groups: &[Group]) -> Result<(), Error> {
        self.send_expecting_count(ApiRequest::new_post(
            "xusers/ugsync/groups/",
            &json!({ "vXGroups": groups }),
        ))
        .await
    }

    /// Hides the users in `names`. Their roles and memberships are kept.
    pub async fn hide_users(&self, names: &[&str]) -> Result<(), Error> {
        self.send_expecting_count(ApiRequest::new_post("xusers/ugsync/users/visibility", &names))
            .await
    }

    /// Hides the groups in `names`.
    pub async fn hide_groups(&self, names: &[&str]) -> Result<(), Error> {
        self.send_expecting_count(ApiRequest::new_post("xusers/ugsync/groups/visibility", &names))
            .await
    }

    /// Applies `changes`; Admin silently skips unknown names. If two such requests run
    /// concurrently, Admin may reject one of them entirely, with status 404.
    pub async fn change_members(&self, changes: &[MemberChange<'_>]) -> Result<(), Error> {
        self.send_expecting_count(ApiRequest::new_post("xusers/ugsync/groupusers", &changes)).await
    }

    /// Assigns roles to external users; `role_by_user` maps a user name to its role. Other users
    /// are not affected: the request never sets Admin's reset flag, which would demote every
    /// external user that is not listed.
    pub async fn assign_roles(&self, role_by_user: &BTreeMap<&str, &str>) -> Result<(), Error> {
        let body = json!({
            "users": Vec::from_iter(role_by_user.keys()),
            "userRoleAssignments": role_by_user,
        });
        let response =
            self.send_write(ApiRequest::new_post("xusers/users/roleassignments", &body)).await?;
        response.parse_json::<Vec<String>>().map(drop)
    }

    /// Adds a record to the User Sync audit page.
    pub async fn write_audit_record(&self, mut audit_record: AuditRecord<'_>) -> Result<(), Error> {
        // Admin inserts these strings into a JSON document without escaping them, so they are
        // escaped twice.
        for detail in audit_record.details.values_mut().filter(|detail| detail.is_string()) {
            let quoted_detail = detail.to_string();
            *detail = quoted_detail[1..quoted_detail.len() - 1].into();
        }
        let body = json!({
            "syncSource": audit_record.sync_source,
            "noOfNewUsers": audit_record.new_user_count,
            "noOfNewGroups": audit_record.new_group_count,
            "noOfModifiedUsers": audit_record.modified_user_count,
            "noOfModifiedGroups": audit_record.modified_group_count,
            audit_record.details_field: audit_record.details,
        });
        self.send_write(ApiRequest::new_post("xusers/ugsync/auditinfo/", &body)).await.map(drop)
    }

    /// Sends a request whose response is a row count, and discards the count. Skipped rows can be
    /// detected only by reading Admin again.
    async fn send_expecting_count(&self, request: ApiRequest) -> Result<(), Error> {
        self.send_write(request).await?.parse_json::<u64>().map(drop)
    }
}
