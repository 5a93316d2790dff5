//! Reports the `-D` options that configure security for Ranger's Java daemons and are ignored here.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use crate::formats;

/// Prefixes of the security-related system properties. Settings of the same names replace them.
const SECURITY_PROPERTY_PREFIXES: [&str; 3] = ["zookeeper.", "java.security.", "javax.net.ssl."];

/// The property that selects Netty, which the Java client needs for TLS. It has no corresponding
/// setting.
const SOCKET_CLASS_PROPERTY: &str = "zookeeper.clientCnxnSocket";

/// Returns one message for each `*-env*` script in `conf_directories`, and for `java_opts`, that
/// sets security properties. `is_set` tests whether the setting for a property has a value.
pub(crate) fn describe_java_options(
    conf_directories: &[PathBuf],
    java_opts: Option<&str>,
    is_set: impl Fn(&str) -> bool,
) -> Vec<String> {
    let mut messages = Vec::new();
    for path in list_env_scripts(conf_directories) {
        if let Ok(bytes) = formats::read_limited_file(&path)
            && let Some(summary) = describe_properties(&String::from_utf8_lossy(&bytes), &is_set)
        {
            messages.push(format!("{}, which is never run, {summary}", path.display()));
        }
    }
    if let Some(summary) = java_opts.and_then(|options| describe_properties(options, &is_set)) {
        messages.push(format!("JAVA_OPTS, which is not used, {summary}"));
    }
    messages
}

fn list_env_scripts(conf_directories: &[PathBuf]) -> BTreeSet<PathBuf> {
    conf_directories
        .iter()
        .filter_map(|directory| fs::read_dir(directory).ok())
        .flat_map(|entries| entries.filter_map(Result::ok))
        .filter(|entry| entry.file_name().to_string_lossy().contains("-env"))
        .map(|entry| entry.path())
        .collect()
}

/// Returns a message that lists the security properties in `script` for which `is_set` is false, or
/// all of them if `is_set` is true for each. Returns `None` if `script` sets no such property.
fn describe_properties(script: &str, is_set: impl Fn(&str) -> bool) -> Option<String> {
    let (set_names, unset_names): (Vec<_>, Vec<_>) = find_security_properties(script)
        .into_iter()
        .partition(|property_name| is_set(property_name));
    if !unset_names.is_empty() {
        Some(format!(
            "sets the system properties {}; add each as a setting of that name",
            unset_names.join(", ")
        ))
    } else if !set_names.is_empty() {
        Some(format!("has {}; the settings of those names apply", set_names.join(", ")))
    } else {
        None
    }
}

/// Returns the names of the security properties that `-D` options in `script` set outside comments.
/// The values may be secrets, and are never returned.
fn find_security_properties(script: &str) -> BTreeSet<&str> {
    script
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .flat_map(|line| line.split("-D").skip(1))
        .filter_map(|option| option.split_once('=').map(|(property_name, _value)| property_name))
        .filter(|property_name| {
            property_name.chars().all(|c| c.is_ascii_alphanumeric() || c == '.')
        })
        .filter(|property_name| {
            SECURITY_PROPERTY_PREFIXES.iter().any(|prefix| property_name.starts_with(prefix))
        })
        .filter(|property_name| *property_name != SOCKET_CLASS_PROPERTY)
        .collect()
}
