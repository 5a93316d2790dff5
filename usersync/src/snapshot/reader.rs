//! Reading a [`Snapshot`] from Admin with few requests.
//!
//! Complete user rows are slow to fetch. So Admin's list of user names determines which users
//! exist, a cache supplies their fields, and a row is fetched only if the cache lacks it or a plan
//! changes it.

use futures_util::{StreamExt, TryStreamExt, stream};
use ranger_client::users::{User, UserFilter};
use ranger_client::{Admin, Error};
use tokio::try_join;

use super::model::{Freshness, Row, RowsByName, Snapshot};
use crate::item::{ItemIndex, Membership};
use crate::roles::Role;
use crate::source::SyncOrigin;

/// The number of users up to which a paged read is as fast as downloading the user store.
const USER_STORE_THRESHOLD: usize = 200;
/// The number of rows that a paged read returns in about the time of one lookup by name.
const ROWS_PER_LOOKUP: usize = 8;
const MAX_CONCURRENT_LOOKUPS: usize = 4;

/// Reads and refreshes snapshots.
pub struct SnapshotReader<'a> {
    pub admin: &'a Admin,
    pub origin: SyncOrigin<'a>,
    /// Whether the plan depends on [`Row::is_visible`], which no cache supplies.
    pub needs_visibility: bool,
    /// Whether the plan depends on [`Row::roles`], which no cache supplies.
    pub needs_roles: bool,
}

impl SnapshotReader<'_> {
    /// Reads Admin. The cache of user rows is `previous_snapshot` if given, and otherwise Admin's
    /// user store.
    pub async fn read_snapshot(
        &self,
        previous_snapshot: Option<Snapshot>,
    ) -> Result<Snapshot, Error> {
        let mut complete_groups = Vec::new();
        let (members_by_group, (), users) = try_join!(
            self.admin.fetch_memberships(),
            self.admin.for_each_group(|group| complete_groups.push(group)),
            self.read_users(previous_snapshot.map(|snapshot| snapshot.users)),
        )?;
        let mut groups = RowsByName::new();
        complete_groups.retain(|group| {
            let row = Row::from_fields(self.origin, &group.common);
            groups.insert(group.name.as_str().into(), row).is_none()
        });

        // A name that is not in `groups` or `users` was created after those rows were read, and is
        // ignored until the next snapshot.
        let mut memberships = Vec::new();
        members_by_group.for_each(|group_name, member_names| {
            let Some(group) = groups.get_index_of(group_name) else { return };
            for user in member_names.iter().filter_map(|name| users.get_index_of(*name)) {
                memberships.push(Membership { group: group as ItemIndex, user: user as ItemIndex });
            }
        })?;
        memberships.sort_unstable();
        memberships.dedup();
        Ok(Snapshot { users, groups, complete_groups, memberships })
    }

    /// Whether Admin has a user with any of `names`. This sends one request per name.
    pub async fn has_any_user(&self, names: Vec<&str>) -> Result<bool, Error> {
        let lookups = stream::iter(names).map(|name| self.admin.has_user(name));
        lookups.buffer_unordered(MAX_CONCURRENT_LOOKUPS).try_any(async |exists| exists).await
    }

    /// Fetches the rows at `indexes` in `users` again. A row that Admin does not return becomes
    /// [`Freshness::Unreadable`].
    pub async fn refresh_users(
        &self,
        users: &mut RowsByName,
        indexes: Vec<usize>,
    ) -> Result<(), Error> {
        for &index in &indexes {
            users[index].freshness = Freshness::Unreadable;
        }
        if indexes.len() * ROWS_PER_LOOKUP > users.len() {
            return self.refresh_matching_users(users, UserFilter::All).await;
        }
        let fetch_row = async |index: usize| {
            let user = self.admin.fetch_user(&users.keys()[index]).await?;
            Ok::<_, Error>(user.map(|user| (index, Row::from_user(self.origin, &user))))
        };
        let lookups = stream::iter(indexes).map(fetch_row).buffer_unordered(MAX_CONCURRENT_LOOKUPS);
        let fetched_rows: Vec<_> = lookups.try_collect().await?;
        for (index, row) in fetched_rows.into_iter().flatten() {
            users[index] = row;
        }
        Ok(())
    }

    async fn read_users(&self, cached_rows: Option<RowsByName>) -> Result<RowsByName, Error> {
        let mut users = RowsByName::new();
        let Some(user_names) = self.admin.fetch_user_names(false).await? else {
            let insert_user = |user: User| {
                users.insert(user.name.as_str().into(), Row::from_user(self.origin, &user));
            };
            self.admin.for_each_user(UserFilter::All, insert_user).await?;
            return Ok(users);
        };
        let placeholder_row = Row {
            freshness: Freshness::Unreadable,
            ..Row::from_attributes(self.origin, None, &[])
        };
        users.extend(user_names.into_iter().map(|name| (name, placeholder_row.clone())));

        let prefers_user_store = users.len() > USER_STORE_THRESHOLD;
        let mut set_cached_row = |name: &str, cached_row: Row| {
            if let Some(row) = users.get_mut(name) {
                let roles = Role::User.into();
                *row = Row { is_visible: true, roles, freshness: Freshness::Cached, ..cached_row };
            }
        };
        if let Some(cached_rows) = cached_rows {
            for (name, row) in cached_rows {
                set_cached_row(&name, row);
            }
        } else if prefers_user_store && let Some(user_store) = self.admin.fetch_user_store().await?
        {
            user_store.for_each(|user, attributes| {
                let sync_source = user.common.sync_source.as_deref();
                let row = Row::from_attributes(self.origin, sync_source, attributes);
                set_cached_row(&user.name, Row { is_internal: user.user_source == 0, ..row });
            })?;
        }
        let uncached_indexes =
            (0..users.len()).filter(|&index| users[index].freshness != Freshness::Cached).collect();
        self.refresh_users(&mut users, uncached_indexes).await?;

        if users.values().any(|row| row.freshness == Freshness::Cached) {
            self.read_visibility_and_roles(&mut users).await?;
        }
        Ok(users)
    }

    /// Fills in the fields that no cache supplies, if the plan depends on them.
    async fn read_visibility_and_roles(&self, users: &mut RowsByName) -> Result<(), Error> {
        if self.needs_visibility {
            let Some(hidden_names) = self.admin.fetch_user_names(true).await? else {
                return self.refresh_matching_users(users, UserFilter::All).await;
            };
            for name in hidden_names {
                users.entry(name).and_modify(|row| row.is_visible = false);
            }
        }
        if self.needs_roles {
            for role in Role::ALL.into_iter().filter(|role| *role != Role::User) {
                self.refresh_matching_users(users, UserFilter::Role(role.name())).await?;
            }
        }
        Ok(())
    }

    /// Replaces the rows in `users` that a paged read with `filter` returns.
    async fn refresh_matching_users(
        &self,
        users: &mut RowsByName,
        filter: UserFilter<'_>,
    ) -> Result<(), Error> {
        let replace_row = |user: User| {
            if let Some(row) = users.get_mut(user.name.as_str()) {
                *row = Row::from_user(self.origin, &user);
            }
        };
        self.admin.for_each_user(filter, replace_row).await
    }
}
