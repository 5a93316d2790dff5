//! Parsers for the settings file formats.

pub(crate) mod properties;
mod source_text;
pub(crate) mod toml;
pub(crate) mod xml;

pub(crate) use source_text::{Assignment, SourceText, build_io_error, read_limited_file};
