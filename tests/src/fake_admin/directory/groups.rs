//! The endpoints for groups and memberships.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::model::{GROUP_AUTHOR, Group};
use super::{Directory, is_blank_or_null, search};
use crate::fake_admin::lenient::{LenientInt, deserialize_or_default};
use crate::fake_admin::page::{SearchCache, build_page};
use crate::fake_admin::request::ApiRequest;
use crate::fake_admin::response::{ApiResponse, ApiResult};
use crate::fake_admin::table::{RowMetadata, fits_column};

#[derive(Deserialize)]
struct GroupBatch {
    #[serde(rename = "vXGroups", default, deserialize_with = "deserialize_or_default")]
    groups: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MembershipChange {
    #[serde(default, deserialize_with = "deserialize_or_default")]
    group_name: String,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    add_users: Vec<String>,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    del_users: Vec<String>,
}

impl Directory {
    pub(in crate::fake_admin) fn list_groups(
        &self,
        request: &ApiRequest,
        search_cache: &mut SearchCache,
    ) -> ApiResult {
        let visibility = request.get_integer_parameter("isVisible")?;
        let caller_group_ids =
            self.users.get_by_name(&request.caller.name).map(|user| &user.group_ids);
        let is_listed = |(id, group): &(u64, &Group)| {
            (request.caller.is_admin || caller_group_ids.is_some_and(|ids| ids.contains(id)))
                && visibility.is_none_or(|visibility| group.visibility() == visibility)
        };
        let listed_groups =
            self.groups.iter().filter(is_listed).map(|(id, group)| (id, group.name.as_str()));
        let ids =
            search_cache.get_or_search(request, || search::filter_by_name(request, listed_groups));
        let page = build_page(request, "vXGroups", search::get_sort_column(request), ids, |&id| {
            self.build_group_json(id)
        })?;
        ApiResponse::from_value(page)
    }

    pub(in crate::fake_admin) fn get_group(&self, name: &str) -> ApiResult {
        let id = self.groups.find_id(name).ok_or_else(|| ApiResponse::not_found(name))?;
        ApiResponse::from_value(self.build_group_json(id))
    }

    pub(in crate::fake_admin) fn has_group(&self, name: &str) -> bool {
        self.groups.get_by_name(name).is_some()
    }

    /// Creates the external group `name` if it is missing, as Admin does when a policy or role
    /// references it.
    pub(in crate::fake_admin) fn ensure_group(&mut self, name: &str) {
        if !self.has_group(name) {
            self.put_group(Group {
                name: name.to_owned(),
                description: Some(name.to_owned()),
                group_source: Some(LenientInt(1)),
                ..Group::default()
            });
            self.user_store_version += 1;
        }
    }

    /// Creates the group in the body of `request`, and replaces any existing group with the same
    /// name.
    pub(in crate::fake_admin) fn create_group(&mut self, request: &ApiRequest) -> ApiResult {
        let id = self.put_group(request.parse_body()?);
        self.user_store_version += 1;
        ApiResponse::from_value(self.build_group_json(id))
    }

    fn put_group(&mut self, group: Group) -> u64 {
        let existing_group = self.groups.get_by_name(&group.name);
        let metadata = existing_group.map_or(RowMetadata::new(GROUP_AUTHOR), |existing_group| {
            existing_group.metadata.with_update_by(GROUP_AUTHOR)
        });
        self.groups.upsert_row(&group.name.clone(), Group { metadata, ..group })
    }

    /// Creates or replaces the groups in the body of `request`, in one transaction.
    pub(in crate::fake_admin) fn upsert_groups(&mut self, request: &ApiRequest) -> ApiResult {
        let GroupBatch { groups } = request.parse_body()?;
        if !groups.iter().all(|group| fits_column(&group.name, 1024)) {
            return Err(ApiResponse::from_status(404));
        }
        let group_count = groups.len();
        for group in groups.into_iter().filter(|group| !is_blank_or_null(&group.name)) {
            self.put_group(group);
        }
        self.user_store_version += 1;
        ApiResponse::from_value(group_count)
    }

    pub(in crate::fake_admin) fn hide_groups(&mut self, request: &ApiRequest) -> ApiResult {
        let group_names: HashSet<String> = request.parse_body()?;
        for name in &group_names {
            if let Some(group) = self.groups.get_by_name_mut(name) {
                group.is_visible = Some(LenientInt(0));
                group.metadata = group.metadata.with_update_by(request.caller.screen_name());
            }
        }
        ApiResponse::from_value(group_names.len())
    }

    pub(in crate::fake_admin) fn delete_group(&mut self, name: &str) -> ApiResult {
        let id = self.groups.find_id(name).ok_or_else(|| ApiResponse::not_found(name))?;
        self.groups.remove_by_name(name);
        for user in self.users.rows_mut() {
            user.group_ids.remove(&id);
        }
        Ok(ApiResponse::from_status(204))
    }

    pub(in crate::fake_admin) fn list_members(&self) -> ApiResult {
        let mut members_by_group: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (_, user) in self.users.iter() {
            for group_name in self.list_group_names(user) {
                members_by_group.entry(group_name).or_default().push(&user.name);
            }
        }
        ApiResponse::from_value(members_by_group)
    }

    pub(in crate::fake_admin) fn change_members(&mut self, request: &ApiRequest) -> ApiResult {
        let mut changed_group_count = 0;
        for MembershipChange { group_name, add_users, del_users } in
            request.parse_body::<Vec<_>>()?
        {
            let Some(group_id) = self.groups.find_id(&group_name) else { continue };
            if !fits_column(&group_name, 767) && !add_users.is_empty() {
                return Err(ApiResponse::from_error_message(
                    500,
                    "The group name is too long: a real Admin would retry this membership indefinitely",
                ));
            }
            changed_group_count += usize::from(!add_users.is_empty() || !del_users.is_empty());
            for user_name in add_users {
                if let Some(user) = self.users.get_by_name_mut(&user_name) {
                    user.group_ids.insert(group_id);
                }
            }
            for user_name in del_users {
                if let Some(user) = self.users.get_by_name_mut(&user_name) {
                    user.group_ids.remove(&group_id);
                }
            }
        }
        self.user_store_version += i64::from(changed_group_count > 0);
        ApiResponse::from_value(changed_group_count)
    }

    fn build_group_json(&self, id: u64) -> Value {
        let group = self.groups.get_by_id(id);
        group.metadata.add_to_view(json!({
            "id": id,
            "name": group.name,
            "description": group.description,
            "groupType": group.group_type.unwrap_or_default().0,
            "groupSource": group.source(),
            "isVisible": group.visibility(),
            "otherAttributes": group.other_attributes,
            "syncSource": group.sync_source,
        }))
    }
}
