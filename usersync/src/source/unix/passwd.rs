//! The `passwd` backend, which reads and watches a passwd file and a group file.

use std::path::PathBuf;

use anyhow::Result;
use async_trait::async_trait;
use ha_core::{Settings, SettingsError, SourceFiles};

use super::accounts::{AccountFile, MinimumIds, UNIX_ORIGIN, build_audit_details, parse_accounts};
use crate::keys::qualify_key;
use crate::progress::Progress;
use crate::source::audit_details::AuditDetails;
use crate::source::interface::Source;
use crate::source::listing::SourceListing;
use crate::source::origin::SyncOrigin;

/// The accounts in `unix.password.file` and `unix.group.file`.
pub struct PasswdSource {
    minimum_ids: MinimumIds,
    /// The passwd file, then the group file.
    files: SourceFiles,
}

impl PasswdSource {
    /// Parses the `unix.*` settings.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        let read_path =
            |suffix, default| settings.path(&qualify_key(suffix)).unwrap_or(PathBuf::from(default));
        let paths = [
            read_path("unix.password.file", "/etc/passwd"),
            read_path("unix.group.file", "/etc/group"),
        ];
        Ok(Self {
            minimum_ids: MinimumIds::from_settings(settings)?,
            // The GECOS field, which is not synced, often has an encoding other than UTF-8.
            files: SourceFiles::new(paths).with_lossy_decoding(),
        })
    }
}

#[async_trait(?Send)]
impl Source for PasswdSource {
    fn origin(&self) -> SyncOrigin<'_> {
        UNIX_ORIGIN
    }

    async fn read_listing(&self, _progress: &Progress) -> Result<(SourceListing, AuditDetails)> {
        let files = self.files.read_files().await?;
        let (passwd_file, group_file) = (&files[0], &files[1]);
        let listing = parse_accounts(
            AccountFile { path: &passwd_file.path, text: &passwd_file.text },
            AccountFile { path: &group_file.path, text: &group_file.text },
            self.minimum_ids,
        )?;
        let modified_at = passwd_file.modified.max(group_file.modified);
        Ok((
            listing,
            build_audit_details("passwd", &passwd_file.path, modified_at, self.minimum_ids),
        ))
    }

    fn start_watching(&self) {
        self.files.start_watching();
    }

    async fn wait_for_change(&self) {
        self.files.wait_for_change().await;
    }
}
