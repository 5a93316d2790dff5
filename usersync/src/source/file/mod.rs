//! The `file` source: a list of users and their groups, as delimited text or as JSON.

mod json;
mod text;

use anyhow::{Context, Result};
use async_trait::async_trait;
use ha_core::{Settings, SettingsError, SourceFiles};
use icu_normalizer::ComposingNormalizerBorrowed;

use super::audit_details::AuditDetails;
use super::interface::Source;
use super::listing::SourceListing;
use super::origin::SyncOrigin;
use crate::keys::qualify_key;
use crate::progress::Progress;

/// The equivalent source in Ranger's UserSync.
pub const JAVA_CLASS: &str = "org.apache.ranger.unixusersync.process.FileSourceUserGroupBuilder";

struct FileSource {
    format: FileFormat,
    /// The one file that `filesource.file` names.
    files: SourceFiles,
}

enum FileFormat {
    Text { delimiter: char },
    Json,
}

/// Creates the source from the `filesource.*` settings.
pub fn create_source(settings: &Settings) -> Result<Box<dyn Source>, SettingsError> {
    let path_key = qualify_key("filesource.file");
    settings.require(&path_key, "the path of a text or .json list of users")?;
    let path = settings.path(&path_key).unwrap_or_default();
    let format = if path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("json")) {
        FileFormat::Json
    } else {
        FileFormat::Text { delimiter: text::read_delimiter(settings) }
    };
    Ok(Box::new(FileSource { format, files: SourceFiles::new([path]) }))
}

#[async_trait(?Send)]
impl Source for FileSource {
    fn origin(&self) -> SyncOrigin<'_> {
        SyncOrigin::new("File")
    }

    async fn read_listing(&self, _progress: &Progress) -> Result<(SourceListing, AuditDetails)> {
        let files = self.files.read_files().await?;
        let file = &files[0];
        let audit_details =
            AuditDetails::new("fileSyncSourceInfo").with_file(file.path.display(), file.modified);
        // Some programs save decomposed characters (NFD). Login names are composed (NFC).
        let content = ComposingNormalizerBorrowed::new_nfc().normalize(&file.text);
        let listing = match self.format {
            FileFormat::Text { delimiter } => text::parse_listing(&content, delimiter),
            FileFormat::Json => json::parse_listing(&content),
        };
        Ok((listing.with_context(|| file.path.display().to_string())?, audit_details))
    }

    fn start_watching(&self) {
        self.files.start_watching();
    }

    async fn wait_for_change(&self) {
        self.files.wait_for_change().await;
    }
}
