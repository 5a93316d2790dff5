//! The configuration conventions of Apache Ranger's Java daemons and installers.

mod atlas;
mod conf_directory;
mod conventions;
mod java_options;
mod usersync_xml;

pub(crate) use atlas::{ATLAS_FILE_NAME, expand_atlas_references};
pub(crate) use conf_directory::{is_shared_file_origin, list_conf_files};
pub use conventions::SERVICE_NAME_KEY;
pub(crate) use conventions::{
    EMPTY_PLACEHOLDER, SECRET_KEY_SUFFIXES, build_program_prefix, is_secret_placeholder,
    is_unset_stored_secret, resolve_store_path,
};
pub(crate) use java_options::describe_java_options;
pub(crate) use usersync_xml::{apply_usersync_rules, is_usersync_file};
