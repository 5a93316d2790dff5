//! A user file that changes continuously, and the check that every change reaches Admin.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::Value;

/// The maximum number of users. Each change adds a user, or moves the least recently changed user
/// to another group.
const USER_COUNT: u64 = 300;
/// The maximum number of changes during one fault. With a higher limit, a later change could hide
/// the loss of an earlier change, and UserSync's removal limit would hold the removals.
const MAX_CHANGES_PER_FAULT: u64 = USER_COUNT / 4;
const GROUP_COUNT: u64 = 7;
const CHANGE_INTERVAL: Duration = Duration::from_millis(500);

pub struct UserFile {
    pub path: PathBuf,
    change_count: u64,
    /// The value of `change_count` at which the file stops changing.
    final_change_count: u64,
    changed_at: Instant,
}

impl UserFile {
    pub fn new(path: PathBuf) -> Self {
        let mut user_file =
            Self { path, change_count: 0, final_change_count: 0, changed_at: Instant::now() };
        user_file.apply_change();
        user_file
    }

    pub fn set_changing(&mut self, is_changing: bool) {
        self.final_change_count =
            if is_changing { self.change_count + MAX_CHANGES_PER_FAULT } else { 0 };
        if is_changing {
            self.apply_change();
        }
    }

    pub fn apply_change_if_due(&mut self) {
        if self.change_count < self.final_change_count
            && self.changed_at.elapsed() >= CHANGE_INTERVAL
        {
            self.apply_change();
        }
    }

    fn apply_change(&mut self) {
        (self.change_count, self.changed_at) = (self.change_count + 1, Instant::now());
        let users_csv: String =
            self.list_memberships().map(|(user, group)| format!("{user},{group}\n")).collect();
        let temporary_path = self.path.with_extension("new");
        fs::write(&temporary_path, users_csv)
            .and_then(|()| fs::rename(temporary_path, &self.path))
            .expect("write the user file");
    }

    fn list_memberships(&self) -> impl Iterator<Item = (String, String)> {
        let current_changes = self.change_count.saturating_sub(USER_COUNT)..self.change_count;
        current_changes.map(|index| {
            (format!("user{}", index % USER_COUNT), format!("group{}", index % GROUP_COUNT))
        })
    }

    /// Returns the memberships that are in only one of the file and `admin_members`, which has the
    /// form `{GROUP: [USER]}`.
    pub fn find_differences(&self, admin_members: &Value) -> Vec<(String, String)> {
        let mut admin_memberships = BTreeSet::new();
        for (group, users) in admin_members.as_object().into_iter().flatten() {
            let users = users.as_array().into_iter().flatten().filter_map(Value::as_str);
            admin_memberships.extend(users.map(|user| (user.to_owned(), group.clone())));
        }
        admin_memberships
            .symmetric_difference(&self.list_memberships().collect())
            .cloned()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_missing_and_an_extra_member_both_count_as_lost_changes() {
        let dir = ha_tests::create_temp_dir();
        let mut user_file = UserFile::new(dir.path().join("users.csv"));
        user_file.apply_change();
        let count_differences = |admin_members| user_file.find_differences(&admin_members).len();
        assert_eq!(count_differences(json!({"group0": ["user0"], "group1": ["user1"]})), 0);
        assert_eq!(count_differences(json!({"group0": ["user0"]})), 1);
        assert_eq!(
            count_differences(json!({"group0": ["user0", "user1"], "group1": ["user1"]})),
            1
        );
    }
}
