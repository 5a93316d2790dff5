//! The desired state of one resource, and its comparison with a row that Admin stores.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

use indexmap::IndexMap;
use jiff::{SignedDuration, Timestamp};
use ranger_client::tags::{Resource, Tag, TagDefinition, ValidityPeriod};

/// The tag definitions that a list of changes needs, by tag type name.
pub type TagDefinitions = IndexMap<Box<str>, TagDefinition>;

/// The start time that [`fill_missing_start_times`] gives to a validity period.
const EPOCH_START_TIME: &str = "1970/01/01 00:00:00";

/// Hash keys that are random in each process, which prevents crafted hash collisions.
static HASH_KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// The state that a source requires of one resource.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// Whether the resource must exist, and with which tags.
    pub action: Action,
    /// The resource, with its desired tags.
    pub resource: Resource,
    /// The row that Admin stores for the resource, or `None` if no row exists or the row was not
    /// read.
    pub current_row: Option<Box<Resource>>,
}

/// What a [`Change`] does to its resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Creates or updates the resource, with exactly the listed tags.
    SetTags,
    /// Creates or updates the resource, and leaves its existing tags unchanged.
    KeepTags,
    /// Removes the resource.
    Remove,
}

impl Change {
    /// Creates a change whose `current_row` is unknown.
    pub fn new(action: Action, mut resource: Resource) -> Self {
        // Admin merges tags that differ only in their validity periods, and keeps the last one.
        let mut tags = IndexMap::with_capacity(resource.tags.len());
        for tag in resource.tags {
            tags.insert(compute_hash((&tag.guid, tag.owner, &tag.kind, &tag.attributes)), tag);
        }
        resource.tags = tags.into_values().collect();
        resource.tags.shrink_to_fit();
        Self { action, resource, current_row: None }
    }

    /// Creates the removal of a `row` that Admin stores.
    pub fn new_removal(row: Resource) -> Self {
        let resource = Resource { tags: Vec::new(), ..row.clone() };
        Self { action: Action::Remove, resource, current_row: Some(Box::new(row)) }
    }

    /// The key of the resource after the change.
    pub fn key(&self) -> ResourceKey {
        ResourceKey::from_resource(&self.resource)
    }

    /// Whether `row` already has the desired service, elements and tags.
    pub fn is_satisfied_by(&self, row: &Resource) -> bool {
        self.action != Action::Remove
            && self.key() == ResourceKey::from_resource(row)
            && self.find_added_tags(row).next().is_none()
            && self.find_removed_tags(row).next().is_none()
    }

    /// Returns the tags that this change would add to `row`.
    pub fn find_added_tags<'a>(&'a self, row: &'a Resource) -> impl Iterator<Item = &'a Tag> {
        let is_stored = |desired_tag: &Tag| {
            row.tags.iter().any(|stored_tag| is_same_tag(stored_tag, desired_tag))
        };
        self.resource.tags.iter().filter(move |desired_tag| !is_stored(desired_tag))
    }

    /// Returns the tags that this change would remove from `row`.
    pub fn find_removed_tags<'a>(&'a self, row: &'a Resource) -> impl Iterator<Item = &'a Tag> {
        let is_desired = |stored_tag: &Tag| {
            self.resource.tags.iter().any(|desired_tag| is_same_tag(stored_tag, desired_tag))
        };
        row.tags
            .iter()
            .filter(move |stored_tag| self.action != Action::KeepTags && !is_desired(stored_tag))
    }
}

/// Whether `stored_tag` equals `desired_tag`. An empty guid in `desired_tag` matches any guid, and
/// a start time of `EPOCH_START_TIME` matches a missing start time.
fn is_same_tag(stored_tag: &Tag, desired_tag: &Tag) -> bool {
    fn normalize_period(period: &ValidityPeriod) -> impl PartialEq {
        let ValidityPeriod { start_time, end_time, time_zone, recurrences } = period;
        let start = start_time.as_deref().filter(|start| !["", EPOCH_START_TIME].contains(start));
        (start, end_time, time_zone, recurrences)
    }
    let stored_periods = stored_tag.validity_periods.iter().map(normalize_period);
    (desired_tag.guid.is_empty() || desired_tag.guid == stored_tag.guid)
        && desired_tag.kind == stored_tag.kind
        && desired_tag.owner == stored_tag.owner
        && desired_tag.attributes == stored_tag.attributes
        && desired_tag.validity_periods.iter().map(normalize_period).eq(stored_periods)
}

/// Returns a copy of `tag` in which each expired validity period has a start time.
///
/// Admin treats a missing start time as the current time, and so rejects a period that has no start
/// time and a past end time. Omitting the period instead would make the tag permanent.
pub fn fill_missing_start_times(tag: &Tag, now: Timestamp) -> Tag {
    // `cutoff` is 24 hours after `now`, so it is later than the local time in every time zone. Its
    // format sorts chronologically.
    let cutoff = (now + SignedDuration::from_hours(24)).strftime("%Y/%m/%d %H:%M:%S");
    let is_expired = |end_time: &str| !end_time.is_empty() && *end_time < *cutoff.to_string();
    let mut tag = tag.clone();
    for ValidityPeriod { start_time, end_time, .. } in &mut tag.validity_periods {
        if start_time.as_deref().is_none_or(str::is_empty)
            && end_time.as_deref().is_some_and(is_expired)
        {
            *start_time = Some(EPOCH_START_TIME.into());
        }
    }
    tag
}

/// A hash of a resource's service and elements. Admin stores at most one resource per key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ResourceKey(u64);

impl ResourceKey {
    /// Computes the key of `resource`. The order of an element's values does not affect it.
    pub fn from_resource(resource: &Resource) -> Self {
        let mut hasher = HASH_KEYS.build_hasher();
        resource.service.hash(&mut hasher);
        for (name, element) in resource.elements.iter() {
            let mut values: Vec<_> = element.values.iter().collect();
            values.sort();
            (name, values, element.is_excludes, element.is_recursive).hash(&mut hasher);
        }
        Self(hasher.finish())
    }
}

/// Hashes `value`. The result is stable only within this process.
pub fn compute_hash(value: impl Hash) -> u64 {
    HASH_KEYS.hash_one(value)
}

/// Parses the test notation `guid@service/table+TAG+TAG`. Without tags the change is a removal.
#[cfg(test)]
pub fn parse_change(change_spec: &str) -> Change {
    use ranger_client::tags::Element;
    let mut parts = change_spec.split(['@', '/', '+']).map(Box::<str>::from);
    let guid = parts.next().unwrap();
    let service = parts.next().unwrap();
    let table = parts.next().unwrap();
    let elements = [("table", Element { values: [table].into(), ..Element::default() })];
    let tags: Vec<_> = parts.map(|kind| Tag { kind, ..Tag::default() }).collect();
    let action = if tags.is_empty() { Action::Remove } else { Action::SetTags };
    Change::new(action, Resource { guid, service, elements: elements.into_iter().collect(), tags })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_tag_with_end_time(end_time: &str) -> Tag {
        let period = ValidityPeriod { end_time: Some(end_time.into()), ..Default::default() };
        Tag { validity_periods: vec![period], ..Tag::default() }
    }

    #[test]
    fn only_an_expired_period_gets_a_start_time_and_still_compares_equal() {
        let now = "2030-06-01T12:00:00Z".parse().unwrap();
        let expired_tag = build_tag_with_end_time("2030/06/01 20:00:00");
        let active_tag = build_tag_with_end_time("2030/07/01 00:00:00");
        assert_eq!(fill_missing_start_times(&active_tag, now), active_tag);
        let sent_tag = fill_missing_start_times(&expired_tag, now);
        assert_eq!(sent_tag.validity_periods[0].start_time.as_deref(), Some(EPOCH_START_TIME));
        assert!(is_same_tag(&sent_tag, &expired_tag) && !is_same_tag(&sent_tag, &active_tag));
    }

    #[test]
    fn tags_that_differ_only_in_validity_are_deduplicated_to_the_last() {
        let tags = ["2031/01/01 00:00:00", "2032/01/01 00:00:00"].map(build_tag_with_end_time);
        let resource = Resource { tags: tags.to_vec(), ..Resource::default() };
        assert_eq!(Change::new(Action::SetTags, resource).resource.tags, tags[1..]);
    }
}
