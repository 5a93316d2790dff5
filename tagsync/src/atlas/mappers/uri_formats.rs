//! Parsers for the qualified names that are URIs: HDFS, ADLS and Ozone.

use fancy_regex::Regex;
use ha_core::{Settings, SettingsError};

/// Returns the normalized path of `name`, as Hadoop's `Path` parses it. Unlike in a URL, `%`, `?`
/// and `#` are ordinary characters.
pub fn parse_hdfs_path(name: &str) -> Option<String> {
    let scheme_split = name.split_once(':').filter(|(scheme, _)| !scheme.contains('/'));
    let after_scheme = scheme_split.map_or(name, |(_, remainder)| remainder);
    let path = match after_scheme.strip_prefix("//").filter(|remainder| !remainder.is_empty()) {
        Some(authority_and_path) => &authority_and_path[authority_and_path.find('/')?..],
        None if scheme_split.is_some() && !after_scheme.starts_with('/') => return None,
        None => after_scheme,
    };
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." if segments.last().is_some_and(|&last_segment| last_segment != "..") => {
                segments.pop();
            }
            _ => segments.push(segment),
        }
    }
    let root = if path.starts_with('/') { "/" } else { "" };
    Some(format!("{root}{}", segments.join("/")))
}

/// Returns the account, the container and the directory of `scheme://container@account/directory`.
pub fn split_adls_name(name: &str) -> Option<Vec<&str>> {
    let (_, remainder) = name.split_once("://")?;
    let (container, remainder) = remainder.split_once('@').unwrap_or(("", remainder));
    let (account, path) = remainder.split_at(remainder.find('/').unwrap_or(remainder.len()));
    let directory =
        path.strip_suffix('/').filter(|stripped_path| !stripped_path.is_empty()).unwrap_or(path);
    Some(vec![account, container, directory])
}

/// The parser for Ozone names, which the keys under `ranger.tagsync.atlas.ozone.` configure.
pub struct OzoneParser {
    /// Whether `ofs://` names are parsed like `o3fs://` names.
    uses_legacy_parsing: bool,
    bucket_separator: Regex,
    key_separator: Regex,
    is_ofs_key_recursive: bool,
    is_o3fs_key_recursive: bool,
}

impl OzoneParser {
    /// Reads the parser's settings.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        let build_key = |key_suffix: &str| format!("ranger.tagsync.atlas.ozone.{key_suffix}");
        let read_flag =
            |key_suffix, default| Ok(settings.flag(&build_key(key_suffix))?.unwrap_or(default));
        let read_separator = |key_suffix, default| {
            let key = build_key(key_suffix);
            let pattern = Regex::new(settings.get(&key).unwrap_or(default));
            pattern.map_err(|error| settings.invalid(&key, error))
        };
        Ok(Self {
            uses_legacy_parsing: read_flag("legacy.parsing.enabled", false)?,
            bucket_separator: read_separator("ofs.bucket_entity.separator", r"\.")?,
            key_separator: read_separator("ofs.key_entity.separator", "/")?,
            is_ofs_key_recursive: read_flag("ofs.key.is.recursive.enabled", true)?,
            is_o3fs_key_recursive: read_flag("o3fs.key.is.recursive.enabled", true)?,
        })
    }

    /// Whether the `key` element of `name` is recursive.
    pub fn is_key_recursive(&self, name: &str) -> bool {
        if name.starts_with("ofs://") {
            self.is_ofs_key_recursive
        } else {
            self.is_o3fs_key_recursive
        }
    }

    /// Returns the first `element_count` of the volume, the bucket and the key in `name`.
    pub fn split_name<'a>(&self, name: &'a str, element_count: usize) -> Option<Vec<&'a str>> {
        let (scheme, remainder) = name.split_once("://")?;
        let is_ofs = scheme == "ofs" && !self.uses_legacy_parsing;
        match element_count {
            1 => Some(vec![remainder]),
            2 if is_ofs => self.bucket_separator.splitn(remainder, 2).map(Result::ok).collect(),
            2 => Some(remainder.split('.').collect()),
            _ if is_ofs => {
                // The service id ends at the literal text of `key_separator`, even if that text is
                // a regular expression.
                let path = remainder.get(remainder.find(self.key_separator.as_str())? + 1..)?;
                self.key_separator.splitn(path, 3).map(Result::ok).collect()
            }
            _ => {
                let (bucket, remainder) = remainder.split_once('.')?;
                let (volume, remainder) = remainder.split_once('.')?;
                let (_service_id, key) = remainder.split_once('/')?;
                Some(vec![volume, bucket, key])
            }
        }
    }
}
