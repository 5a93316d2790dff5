//! The `nss` backend, which lists accounts from the name service switch with `getent`.
//!
//! The backend runs a child process instead of calling the C library, so that a hung lookup can be
//! killed.

use std::path::Path;
use std::process::{Output, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use ha_core::{Settings, SettingsError};
use indexmap::{IndexMap, IndexSet};
use tokio::process::Command;

use super::accounts::{AccountFile, MinimumIds, UNIX_ORIGIN, build_audit_details, parse_accounts};
use crate::item::{ItemKind, SkippedItem};
use crate::keys::qualify_key;
use crate::progress::Progress;
use crate::source::audit_details::AuditDetails;
use crate::source::interface::{IntervalLimits, Source};
use crate::source::listing::SourceListing;
use crate::source::origin::SyncOrigin;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);
/// The exit status of `getent` if one of the keys is not found.
const KEY_NOT_FOUND_STATUS: i32 = 2;
const MAX_KEYS_PER_COMMAND: usize = 500;
const MAX_CONCURRENT_COMMANDS: usize = 4;

/// The accounts that `getent` lists.
pub struct NssSource {
    minimum_ids: MinimumIds,
    /// `group.enumerate`: look up each group and each unlisted member individually, for name
    /// services whose listings are incomplete.
    enumerates_groups: bool,
    /// `group.enumerategroup`: further groups to look up by name.
    extra_groups: Vec<String>,
    /// `unix.updatemillismin`.
    min_interval: Duration,
}

/// One line of the output of `getent group`.
struct GroupLine<'a> {
    name: &'a str,
    gid: &'a str,
    /// User names, separated by commas.
    members: &'a str,
}

#[async_trait(?Send)]
impl Source for NssSource {
    fn origin(&self) -> SyncOrigin<'_> {
        UNIX_ORIGIN
    }

    fn interval_limits(&self) -> IntervalLimits {
        IntervalLimits { hard_minimum: self.min_interval, ..IntervalLimits::default() }
    }

    async fn read_listing(&self, _progress: &Progress) -> Result<(SourceListing, AuditDetails)> {
        let group_text = self.fetch_groups().await?;
        let passwd_text = run_getent("passwd", &[]).await?;
        let mut listing = parse_accounts(
            AccountFile { path: Path::new("getent passwd"), text: &passwd_text },
            AccountFile { path: Path::new("getent group"), text: &group_text },
            self.minimum_ids,
        )?;
        for group_name in &self.extra_groups {
            let mut key_fields = group_text.lines().flat_map(|line| line.split(':').take(3));
            if !key_fields.any(|field| field.eq_ignore_ascii_case(group_name)) {
                let reason = "getent did not find the group";
                listing.skipped.push(SkippedItem::new(ItemKind::Group, group_name, reason));
            }
        }
        if self.enumerates_groups {
            self.add_unlisted_members(&group_text, &mut listing).await?;
        }
        let now = SystemTime::now();
        Ok((listing, build_audit_details("nss", Path::new("getent"), now, self.minimum_ids)))
    }
}

impl NssSource {
    /// Parses the `unix.*` and `group.enumerate*` settings.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        let extra_groups = settings.list(&qualify_key("group.enumerategroup"));
        Ok(Self {
            minimum_ids: MinimumIds::from_settings(settings)?,
            enumerates_groups: settings.flag(&qualify_key("group.enumerate"))?.unwrap_or(false),
            extra_groups: extra_groups.into_iter().map(str::to_owned).collect(),
            min_interval: settings
                .millis(&qualify_key("unix.updatemillismin"))?
                .unwrap_or_default(),
        })
    }

    /// The output of `getent group`, followed by the output of the individual group lookups.
    async fn fetch_groups(&self) -> Result<String> {
        let listed_groups = run_getent("group", &[]).await?;
        let mut lookup_keys = IndexSet::new();
        if self.enumerates_groups {
            lookup_keys.extend(self.iter_synced_groups(&listed_groups).map(|group| group.gid));
        }
        lookup_keys.extend(self.extra_groups.iter().map(String::as_str));
        let mut group_text = listed_groups.clone();
        for key_batch in Vec::from_iter(lookup_keys).chunks(MAX_KEYS_PER_COMMAND) {
            group_text += &run_getent("group", key_batch).await?;
        }
        Ok(group_text)
    }

    /// The well-formed lines of `group_text` whose gid is at least `unix.minGroupId`.
    fn iter_synced_groups<'a>(&self, group_text: &'a str) -> impl Iterator<Item = GroupLine<'a>> {
        group_text.lines().filter_map(|line| {
            let [name, _, gid, members] = line.split(':').collect::<Vec<_>>()[..] else {
                return None;
            };
            let is_synced = gid.parse::<i32>().ok()? >= self.minimum_ids.gid;
            is_synced.then_some(GroupLine { name, gid, members })
        })
    }

    /// Adds each group member that is not in `listing`, with the groups that `id -G` reports. As in
    /// Ranger, `unix.minUserId` does not apply to these users.
    async fn add_unlisted_members(
        &self,
        group_text: &str,
        listing: &mut SourceListing,
    ) -> Result<()> {
        let mut group_by_gid = IndexMap::new();
        let mut groups_by_user = IndexMap::<&str, Vec<&str>>::new();
        for group in self.iter_synced_groups(group_text) {
            group_by_gid.insert(group.gid, group.name);
            let members = group.members.split(',').map(str::trim).filter(|user| !user.is_empty());
            for user in members.filter(|user| !listing.users.contains_key(*user)) {
                groups_by_user.entry(user).or_default().push(group.name);
            }
        }
        let run_id_command = async |user: &&str| run_command("id", &["-G", "--", user]).await;
        let id_commands = stream::iter(groups_by_user.keys()).map(run_id_command);
        let outputs: Vec<_> = id_commands.buffered(MAX_CONCURRENT_COMMANDS).try_collect().await?;
        let mut added_users = IndexSet::new();
        for ((&user, listed_groups), output) in groups_by_user.iter().zip(outputs) {
            let gids = String::from_utf8_lossy(&output.stdout);
            if gids.trim().is_empty() {
                let skipped_item =
                    SkippedItem::new(ItemKind::User, user, "id -G did not find the user");
                listing.skipped.push(skipped_item.mark_intentional());
                continue;
            }
            let groups = gids.split_whitespace().filter_map(|gid| group_by_gid.get(gid));
            listing.add_user_with_groups(user, groups.chain(listed_groups).copied());
            added_users.insert(user);
        }
        listing
            .skipped
            .retain(|item| item.kind != ItemKind::User || !added_users.contains(&*item.name));
        Ok(())
    }
}

/// The entries of `database` for `keys`, or all entries if `keys` is empty.
async fn run_getent(database: &str, keys: &[&str]) -> Result<String> {
    let Output { status, stdout, stderr } =
        run_command("getent", &[&["--", database], keys].concat()).await?;
    if !status.success() && (keys.is_empty() || status.code() != Some(KEY_NOT_FOUND_STATUS)) {
        bail!("getent {database} ended with {status}: {}", String::from_utf8_lossy(&stderr).trim());
    }
    Ok(String::from_utf8_lossy(&stdout).into())
}

/// Runs `program` with `arguments`. Fails after [`COMMAND_TIMEOUT`] or if a signal terminates the
/// program.
async fn run_command(program: &str, arguments: &[&str]) -> Result<Output> {
    let mut command = Command::new(program);
    let output_future = command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
    let Ok(output_result) = tokio::time::timeout(COMMAND_TIMEOUT, output_future).await else {
        bail!("{program} timed out after {COMMAND_TIMEOUT:?}");
    };
    let output = output_result.with_context(|| format!("cannot run {program}"))?;
    if output.status.code().is_none() {
        bail!("{program} ended with {}", output.status);
    }
    Ok(output)
}
