//! Parsing the formats of `/etc/passwd` and `/etc/group`, for both UNIX backends.

use std::collections::HashMap;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, bail};
use ha_core::{Settings, SettingsError};

use crate::item::{ItemIndex, ItemKind, Membership, SkippedItem};
use crate::keys::qualify_key;
use crate::source::audit_details::AuditDetails;
use crate::source::lines::iter_data_lines;
use crate::source::listing::SourceListing;
use crate::source::origin::SyncOrigin;

/// The origin of the rows of both backends.
pub const UNIX_ORIGIN: SyncOrigin = SyncOrigin::new("Unix");

const GROUP_SYNTAX: &str = "name:password:gid:members";
const PASSWD_SYNTAX: &str = "name:password:uid:gid:...";

/// The lowest uid and gid that are synced.
#[derive(Clone, Copy, Debug)]
pub struct MinimumIds {
    pub uid: i32,
    pub gid: i32,
}

impl MinimumIds {
    /// Parses `unix.minUserId` and `unix.minGroupId`.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        Ok(Self {
            uid: settings.number(&qualify_key("unix.minUserId"))?.unwrap_or(500),
            gid: settings.number(&qualify_key("unix.minGroupId"))?.unwrap_or(0),
        })
    }
}

/// The content of a passwd or group file.
pub struct AccountFile<'a> {
    /// Identifies the file in messages.
    pub path: &'a Path,
    pub text: &'a str,
}

/// The audit details of a read by `backend` of the file at `path`.
pub fn build_audit_details(
    backend: &str,
    path: &Path,
    modified_at: SystemTime,
    minimum_ids: MinimumIds,
) -> AuditDetails {
    AuditDetails::new("unixSyncSourceInfo")
        .with_file(path.display(), modified_at)
        .with_value("unixBackend", backend)
        .with_value("minUserId", minimum_ids.uid)
        .with_value("minGroupId", minimum_ids.gid)
}

/// Lists the accounts whose ids are at least `minimum_ids`. A user also needs a synced primary
/// group.
pub fn parse_accounts(
    passwd_file: AccountFile,
    group_file: AccountFile,
    minimum_ids: MinimumIds,
) -> Result<SourceListing> {
    let mut listing = SourceListing::default();
    let groups = parse_lines(group_file, GROUP_SYNTAX, &mut listing.skipped, |fields| {
        let [name, _, gid, remaining_fields @ ..] = fields else { return None };
        let members = remaining_fields.first().copied().unwrap_or_default();
        Some((*name, gid.trim().parse::<i32>().ok()?, members))
    })?;
    let users = parse_lines(passwd_file, PASSWD_SYNTAX, &mut listing.skipped, |fields| {
        let [name, _, uid, gid, ..] = fields else { return None };
        Some((*name, uid.trim().parse::<i64>().ok()?, gid.trim().parse::<i64>().ok()?))
    })?;

    // If several groups have the same gid, the last one is the primary group for that gid.
    let mut group_by_gid = HashMap::<i64, ItemIndex>::new();
    let mut member_lists = Vec::new();
    for (group_name, gid, members) in groups {
        if gid < minimum_ids.gid {
            let reason = format!("its gid {gid} is below the minimum, {}", minimum_ids.gid);
            listing
                .skipped
                .push(SkippedItem::new(ItemKind::Group, group_name, reason).mark_intentional());
            continue;
        }
        let group = listing.add_group(group_name);
        group_by_gid.insert(gid.into(), group);
        member_lists.push((group, members));
    }

    for (user_name, uid, gid) in users {
        let reason = match (i32::try_from(uid), group_by_gid.get(&gid)) {
            (Err(_), _) => format!("its uid {uid} is above the maximum, {}", i32::MAX),
            (Ok(uid), _) if uid < minimum_ids.uid => {
                format!("its uid {uid} is below the minimum, {}", minimum_ids.uid)
            }
            (_, None) => format!("its primary group, gid {gid}, is not synced"),
            (_, Some(&group)) => {
                let user = listing.add_user(user_name);
                listing.memberships.push(Membership { group, user });
                continue;
            }
        };
        listing
            .skipped
            .push(SkippedItem::new(ItemKind::User, user_name, reason).mark_intentional());
    }

    for (group, members) in member_lists {
        for user in members.split(',').filter_map(|name| listing.users.get_index_of(name.trim())) {
            listing.memberships.push(Membership { group, user: user as ItemIndex });
        }
    }
    Ok(listing)
}

/// Applies `parse_fields` to each data line of `file`, and fails if `parse_fields` rejects every
/// line.
///
/// A rejected line is added to `skipped_items` by its number only, since it may contain a password
/// hash.
fn parse_lines<'a, T>(
    file: AccountFile<'a>,
    syntax: &str,
    skipped_items: &mut Vec<SkippedItem>,
    parse_fields: impl Fn(&[&'a str]) -> Option<T>,
) -> Result<Vec<T>> {
    let path = file.path.display();
    let mut records = Vec::new();
    for (line_number, line) in iter_data_lines(file.text) {
        let skip_line = |reason: &str| {
            SkippedItem::new(ItemKind::Line, format!("{path}:{line_number}"), reason)
        };
        match parse_fields(&line.trim().split(':').collect::<Vec<_>>()) {
            Some(record) => records.push(record),
            None if line.starts_with(['+', '-']) => {
                skipped_items.push(skip_line("it refers to NIS").mark_intentional());
            }
            None => skipped_items
                .push(skip_line(&format!("the line does not match {syntax} with 32-bit ids"))),
        }
    }
    if records.is_empty()
        && let Some((first_line_number, _)) = iter_data_lines(file.text).next()
    {
        bail!("{path}: no line matches {syntax} (first data line: {first_line_number})");
    }
    Ok(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_texts(passwd_text: &str, group_text: &str) -> Result<SourceListing> {
        parse_accounts(
            AccountFile { path: Path::new("passwd"), text: passwd_text },
            AccountFile { path: Path::new("group"), text: group_text },
            MinimumIds { uid: 500, gid: 100 },
        )
    }

    #[test]
    fn a_group_contains_its_listed_members_and_the_users_with_its_gid() {
        let passwd_text = "root:x:0:100\nann:x:500:100\nbo:x:501:200\ncy:x:502:99\n";
        let listing =
            parse_texts(passwd_text, "low:x:99:ann\nall:x:100:root, bo\nlab:x:200\n").unwrap();
        assert_eq!(listing.format_users(), ["ann:all", "bo:lab,all"]);
        let skipped_items: Vec<_> = listing.skipped.iter().map(ToString::to_string).collect();
        assert_eq!(
            skipped_items,
            [
                "skipped group low: its gid 99 is below the minimum, 100",
                "skipped user root: its uid 0 is below the minimum, 500",
                "skipped user cy: its primary group, gid 99, is not synced",
            ]
        );
    }

    #[test]
    fn each_malformed_line_is_reported_and_the_other_lines_are_parsed() {
        let passwd_text = "ann:x:500:100\nbad:x\nbad:hash:1500\n\n# note\n+::::::\nbo:x:501:100\n";
        let group_text = "bad:x\nword:x:ten:ann\nhuge:x:4294967294:ann\nall:x:100:\n";
        let listing = parse_texts(passwd_text, group_text).unwrap();
        assert_eq!(listing.format_users(), ["ann:all", "bo:all"]);
        let malformed_lines: Vec<_> = (listing.skipped.iter())
            .filter(|skipped_item| !skipped_item.is_intentional)
            .map(|skipped_item| &*skipped_item.name)
            .collect();
        assert_eq!(malformed_lines, ["group:1", "group:2", "group:3", "passwd:2", "passwd:3"]);
        assert!(!format!("{:?}", listing.skipped).contains("hash"));
    }

    #[test]
    fn crlf_and_cr_line_endings_are_accepted() {
        for newline in ["\r\n", "\r"] {
            let passwd_text = format!("ann:x:500:100{newline}bo:x:501:100");
            let group_text = format!("all:x:100:{newline}lab:x:200:ann{newline}");
            let listing = parse_texts(&passwd_text, &group_text).unwrap();
            assert_eq!(listing.format_users(), ["ann:all,lab", "bo:all"]);
        }
    }

    #[test]
    fn a_file_in_another_format_is_rejected() {
        let error = parse_texts("ann:x:500:100\n", "all,x,100,ann\n").unwrap_err().to_string();
        assert_eq!(error, "group: no line matches name:password:gid:members (first data line: 1)");
    }
}
