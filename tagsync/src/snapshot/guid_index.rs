//! An index from guid to service and resource key, which detects moves and renames before a write.
//!
//! When Admin receives a known guid under another service, it moves the row but increments the tag
//! version of neither service, so plugins never see the move.

use std::collections::HashMap;

use ranger_client::tags::Resource;
use ranger_client::{Admin, Error};

use super::rows::ROWS_PER_LOOKUP;
use crate::change::{ResourceKey, compute_hash};

/// The value of a [`GuidLocation`] field for which different values were recorded.
const AMBIGUOUS: u32 = u32::MAX;

/// The service and the resource key under which Admin stores a guid.
#[derive(Clone, Copy)]
struct GuidLocation {
    service_id: u32,
    key_hash: u32,
}

/// Looks up each guid in Admin until the lookups are about to cost as much as listing all rows, and
/// then builds the index. This keeps both a takeover and a backlog fast for any number of rows.
#[derive(Default)]
pub struct GuidIndex {
    /// An estimate of the number of lookups that will follow.
    pub expected_lookup_count: usize,
    lookup_count: usize,
    admin_row_count: Option<usize>,
    /// The locations by 32-bit hash of the guid, or `None` until the index is built. A hash
    /// collision only causes an extra lookup.
    locations: Option<HashMap<u32, GuidLocation>>,
    service_ids: HashMap<Box<str>, u32>,
}

impl GuidIndex {
    /// Returns, for each of `resources`, the row that has its guid in another service.
    pub async fn find_moved_rows(
        &mut self,
        admin: &Admin,
        resources: &[&Resource],
    ) -> Result<Vec<Option<Resource>>, Error> {
        self.lookup_count += resources.len();
        self.build_if_faster_than_lookups(admin).await?;
        let mut moved_rows = Vec::new();
        for resource in resources {
            let service_id = self.service_ids.get(&resource.service).copied();
            let has_same_service =
                |location: &GuidLocation| Some(location.service_id) == service_id;
            let row = if self.is_absent_or_matching(resource, has_same_service) {
                None
            } else {
                admin.fetch_resource(&resource.guid).await?
            };
            moved_rows.push(row.filter(|row| row.service != resource.service));
        }
        Ok(moved_rows)
    }

    async fn build_if_faster_than_lookups(&mut self, admin: &Admin) -> Result<(), Error> {
        if self.locations.is_some() || self.lookup_count <= 1 {
            return Ok(());
        }
        let row_count = match self.admin_row_count {
            Some(row_count) => row_count,
            None => *self.admin_row_count.insert(admin.count_resources().await?),
        };
        if (self.lookup_count + self.expected_lookup_count) * ROWS_PER_LOOKUP > row_count {
            let mut built_index = Self { locations: Some(HashMap::new()), ..Self::default() };
            admin.for_each_resource(None, |row| built_index.record_resource(&row)).await?;
            *self = built_index;
        }
        Ok(())
    }

    /// Whether the index proves that sending `resource` neither renames nor moves a row.
    pub fn is_key_unchanged(&self, resource: &Resource) -> bool {
        self.is_absent_or_matching(resource, |location| location.key_hash == hash_key(resource))
    }

    /// Whether the index is built, and has either no location for the guid or one that satisfies
    /// `predicate`.
    fn is_absent_or_matching(
        &self,
        resource: &Resource,
        predicate: impl FnOnce(&GuidLocation) -> bool,
    ) -> bool {
        let Some(locations) = &self.locations else { return false };
        locations.get(&hash_guid(resource)).is_none_or(predicate)
    }

    /// Records that Admin stores `resource`, or is about to store it.
    pub fn record_resource(&mut self, resource: &Resource) {
        let Some(locations) = &mut self.locations else { return };
        let next_service_id = self.service_ids.len() as u32;
        let service_id =
            *self.service_ids.entry(resource.service.clone()).or_insert(next_service_id);
        let key_hash = hash_key(resource);
        let location =
            locations.entry(hash_guid(resource)).or_insert(GuidLocation { service_id, key_hash });
        if location.service_id != service_id {
            location.service_id = AMBIGUOUS;
        }
        if location.key_hash != key_hash {
            location.key_hash = AMBIGUOUS;
        }
    }
}

fn hash_guid(resource: &Resource) -> u32 {
    compute_hash(&resource.guid) as u32
}

fn hash_key(resource: &Resource) -> u32 {
    compute_hash(ResourceKey::from_resource(resource)) as u32
}
