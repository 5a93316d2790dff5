//! Reads and decodes settings files, and maps byte offsets to `path:line` origins.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

use crate::SettingsError;

const MAX_FILE_MIB: u64 = 4;

/// One `key = value` pair in a file.
#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    pub key: String,
    pub value: String,
    /// The location of the pair, as `path:line`.
    pub origin: String,
}

/// Reads the file at `path`. Fails if it is larger than [`MAX_FILE_MIB`].
pub(crate) fn read_limited_file(path: &Path) -> io::Result<Vec<u8>> {
    let max_bytes = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    if File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(io::Error::other(format!("it is larger than the limit of {MAX_FILE_MIB} MiB")));
    }
    Ok(bytes)
}

pub(crate) fn build_io_error(path: &Path, error: &io::Error) -> SettingsError {
    SettingsError::from_location(path.display(), format_args!("cannot be read: {error}"))
}

/// The decoded content of a file, with line endings normalized to `\n`.
pub(crate) struct SourceText<'a> {
    pub path: &'a Path,
    pub content: String,
    newline_offsets: Vec<usize>,
}

impl<'a> SourceText<'a> {
    /// Decodes `bytes` as UTF-8, unless they start with the byte-order mark of another encoding.
    pub fn decode_utf8(path: &'a Path, bytes: &[u8]) -> Result<Self, SettingsError> {
        Self::decode_as(path, bytes, UTF_8)
    }

    /// Decodes `bytes` as `encoding`, unless they start with the byte-order mark of another
    /// encoding.
    pub fn decode_as(
        path: &'a Path,
        bytes: &[u8],
        encoding: &'static Encoding,
    ) -> Result<Self, SettingsError> {
        let (content, encoding, is_malformed) = encoding.decode(bytes);
        let content = content.replace("\r\n", "\n").replace('\r', "\n");
        let newline_offsets = content.match_indices('\n').map(|(offset, _)| offset).collect();
        let source_text = Self { path, content, newline_offsets };
        let is_invalid_char = |c| c == '\0' || is_malformed && c == char::REPLACEMENT_CHARACTER;
        match source_text.content.find(is_invalid_char) {
            Some(offset) => Err(source_text.build_error_at(
                offset,
                format_args!("not {} text; save the file as UTF-8", encoding.name()),
            )),
            None => Ok(source_text),
        }
    }

    /// Returns the 1-based number of the line that contains the byte at `offset`.
    pub fn find_line(&self, offset: usize) -> usize {
        self.newline_offsets.partition_point(|&newline_offset| newline_offset < offset) + 1
    }

    pub fn format_origin(&self, line_number: usize) -> String {
        format!("{}:{line_number}", self.path.display())
    }

    pub fn build_error(&self, line_number: usize, message: impl Display) -> SettingsError {
        SettingsError::from_location(self.format_origin(line_number), message)
    }

    /// Creates an error for the line that contains the byte at `offset`.
    pub fn build_error_at(&self, offset: usize, message: impl Display) -> SettingsError {
        self.build_error(self.find_line(offset), message)
    }
}
