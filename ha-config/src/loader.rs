//! Loads settings files in order and merges them into one layer.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::formats::{self, Assignment, SourceText, properties, toml, xml};
use crate::layer::{Layer, LayerEntry};
use crate::{SettingsError, ranger};

/// Merges the files and conf directories in `paths`; a later path overrides an earlier path.
/// `service_name` selects the site file in a conf directory that has several site files.
pub(crate) fn load_files(
    paths: &[PathBuf],
    service_name: Option<&str>,
) -> Result<Layer, SettingsError> {
    let mut builder = config::Config::builder();
    let mut final_keys = HashSet::new();
    for path in paths {
        let file_paths = if path.is_dir() {
            ranger::list_conf_files(path, service_name)?
        } else {
            vec![path.clone()]
        };
        for file_path in file_paths {
            builder = builder.add_source(FlatSource(load_file(&file_path, &mut final_keys)?));
        }
    }
    let merged_table =
        match builder.build().and_then(|config| config.get_table(FlatSource::TABLE_NAME)) {
            Ok(merged_table) => merged_table,
            Err(config::ConfigError::NotFound(_)) => return Ok(Layer::new()),
            Err(error) => return Err(SettingsError::from_location("--config", error)),
        };
    let to_entry = |value: config::Value| LayerEntry {
        origin: value.origin().unwrap_or_default().to_owned(),
        value: value.to_string(),
    };
    Ok(merged_table.into_iter().map(|(key, value)| (key, to_entry(value))).collect())
}

/// Parses the file at `path` according to its extension. `final_keys` accumulates the keys that
/// XML files mark as `final`.
fn load_file(
    path: &Path,
    final_keys: &mut HashSet<String>,
) -> Result<Vec<Assignment>, SettingsError> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let bytes =
        formats::read_limited_file(path).map_err(|error| formats::build_io_error(path, &error))?;
    match extension.to_str() {
        Some("xml") => {
            let properties = xml::parse_properties(path, &bytes)?;
            if ranger::is_usersync_file(&properties) {
                Ok(ranger::apply_usersync_rules(properties))
            } else {
                Ok(xml::apply_hadoop_rules(properties, final_keys))
            }
        }
        Some("properties") => {
            let source_text = SourceText::decode_utf8(path, &bytes)?;
            let mut assignments = properties::parse_assignments(&source_text)?;
            if path.ends_with(ranger::ATLAS_FILE_NAME) {
                ranger::expand_atlas_references(&mut assignments);
            }
            Ok(assignments)
        }
        Some("toml") => toml::parse_assignments(&SourceText::decode_utf8(path, &bytes)?),
        _ => Err(SettingsError::from_location(
            path.display(),
            "unknown format; use the file extension .xml, .properties or .toml",
        )),
    }
}

/// Passes a file's assignments to the `config` crate as one nested table. That crate splits
/// top-level keys at dots, so `a.b.c` would overwrite `a.b`, but it does not split nested keys.
#[derive(Clone, Debug)]
struct FlatSource(Vec<Assignment>);

impl FlatSource {
    const TABLE_NAME: &str = "settings";
}

impl config::Source for FlatSource {
    fn clone_into_box(&self) -> Box<dyn config::Source + Send + Sync> {
        Box::new(self.clone())
    }

    fn collect(&self) -> Result<config::Map<String, config::Value>, config::ConfigError> {
        let to_pair =
            |Assignment { key, value, origin }| (key, config::Value::new(Some(&origin), value));
        let table: config::Map<_, _> = self.0.iter().cloned().map(to_pair).collect();
        Ok([(Self::TABLE_NAME.to_owned(), table.into())].into())
    }
}
