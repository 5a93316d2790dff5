//! The files in a Ranger conf directory, and the order in which the Java daemons load them.

use std::fs;
use std::path::{Path, PathBuf};

use super::ATLAS_FILE_NAME;
use crate::{SettingsError, formats};

const CORE_SITE_FILE_NAME: &str = "core-site.xml";
const DEFAULT_FILE_SUFFIX: &str = "-default.xml";
const SITE_FILE_SUFFIX: &str = "-site.xml";

/// Lists the files that the Java daemon loads from `directory`, in load order. `service_name`
/// selects the site file if there are several.
pub(crate) fn list_conf_files(
    directory: &Path,
    service_name: Option<&str>,
) -> Result<Vec<PathBuf>, SettingsError> {
    let selected_service = select_service(directory, service_name)?;
    let default_file_name = format!("{selected_service}{DEFAULT_FILE_SUFFIX}");
    let optional_file_names: &[&str] = match selected_service.as_str() {
        "ranger-ugsync" => &[&default_file_name, CORE_SITE_FILE_NAME],
        "ranger-tagsync" => &[CORE_SITE_FILE_NAME, &default_file_name, ATLAS_FILE_NAME],
        _ => &[CORE_SITE_FILE_NAME, &default_file_name],
    };
    let mut paths: Vec<_> =
        optional_file_names.iter().map(|file_name| directory.join(file_name)).collect();
    // The installer makes core-site.xml a symlink to the cluster's file, and it may be dangling.
    paths.retain(|path| !matches!(path.try_exists(), Ok(false)));
    paths.push(directory.join(format!("{selected_service}{SITE_FILE_SUFFIX}")));
    Ok(paths)
}

/// Whether `origin` is in the cluster's `core-site.xml` or in a file of Ranger's defaults. These
/// have hundreds of keys, which the operator did not write for this program.
pub(crate) fn is_shared_file_origin(origin: &str) -> bool {
    let file_and_line = Path::new(origin).file_name().unwrap_or_default().to_string_lossy();
    file_and_line.rsplit_once(':').is_some_and(|(file_name, _line)| {
        file_name == CORE_SITE_FILE_NAME || file_name.ends_with(DEFAULT_FILE_SUFFIX)
    })
}

/// Returns `service_name` if `directory` has a site file for it, or else the service of the only
/// `ranger-*-site.xml` in `directory`.
fn select_service(directory: &Path, service_name: Option<&str>) -> Result<String, SettingsError> {
    let mut service_names: Vec<String> = fs::read_dir(directory)
        .map_err(|error| formats::build_io_error(directory, &error))?
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .filter_map(|file_name| Some(file_name.strip_suffix(SITE_FILE_SUFFIX)?.to_owned()))
        .filter(|service| service.starts_with("ranger-"))
        .collect();
    service_names.sort();
    if let Some(service) =
        service_names.iter().find(|service| Some(service.as_str()) == service_name)
    {
        return Ok(service.clone());
    }
    let message = match service_names.as_slice() {
        [service] => return Ok(service.clone()),
        [] => "contains no ranger-*-site.xml; pass a settings file to --config".to_owned(),
        _ => format!("contains several site files; add --name {}", service_names.join(" or ")),
    };
    Err(SettingsError::from_location(directory.display(), message))
}
