//! A lenient JSON parser whose error messages name the file and the line of the value.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow};
use indexmap::IndexMap;
use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};

/// A parsed JSON file.
pub struct JsonTree<'a> {
    path: &'a Path,
    newline_offsets: Vec<usize>,
    root: Value<'a>,
}

impl<'a> JsonTree<'a> {
    /// Parses `text` as leniently as Ranger: comments, single quotes and unquoted keys are
    /// accepted.
    pub fn from_text(path: &'a Path, text: &'a str) -> Result<Self> {
        let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
        let parse_result = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options);
        let parse_result = parse_result.map_err(|error| {
            anyhow!("{}:{}: invalid JSON: {}", path.display(), error.line_display(), error.kind())
        })?;
        let root = parse_result.value.ok_or_else(|| anyhow!("{} is empty", path.display()))?;
        let newline_offsets = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Ok(Self { path, newline_offsets, root })
    }

    /// The top-level value.
    pub fn root(&self) -> JsonNode<'_> {
        JsonNode {
            tree: self,
            name: "the file",
            value: Some(&self.root),
            offset: self.root.start(),
        }
    }
}

/// A JSON value that may be absent. `null` counts as absent.
#[derive(Clone, Copy)]
pub struct JsonNode<'a> {
    tree: &'a JsonTree<'a>,
    /// The key of the value, or of the array that contains it.
    name: &'a str,
    value: Option<&'a Value<'a>>,
    /// The byte offset of the value, or of its parent if the key is missing.
    offset: usize,
}

impl<'a> JsonNode<'a> {
    /// Whether the value is neither missing nor `null`.
    pub fn is_present(self) -> bool {
        self.value.is_some()
    }

    /// Prefixes `message` with `path:line: `.
    pub fn format_message(self, message: impl Display) -> String {
        let line = self.tree.newline_offsets.partition_point(|&offset| offset < self.offset) + 1;
        format!("{}:{line}: {message}", self.tree.path.display())
    }

    /// Builds the error `path:line: name message`.
    pub fn build_error(self, message: impl Display) -> Error {
        Error::msg(self.format_message(format_args!("{} {message}", self.name.escape_debug())))
    }

    fn build_child(self, name: &'a str, value: Option<&'a Value<'a>>) -> Self {
        let offset = value.map_or(self.offset, Ranged::start);
        let value = value.filter(|value| !matches!(value, Value::NullKeyword(_)));
        Self { name, offset, value, ..self }
    }

    /// Returns the field `name` of an object, which may be absent.
    pub fn get_field(self, name: &'a str) -> Result<Self> {
        Ok(self.get_entries()?.swap_remove(name).unwrap_or(self.build_child(name, None)))
    }

    /// Returns the fields of an object. A duplicate key is an error.
    pub fn get_entries(self) -> Result<IndexMap<&'a str, Self>> {
        let properties = match self.value {
            None => return Ok(IndexMap::new()),
            Some(Value::Object(object)) => &object.properties,
            Some(_) => return Err(self.build_error("must be an object, in { }")),
        };
        let mut entries = IndexMap::with_capacity(properties.len());
        for property in properties {
            let child = self.build_child(property.name.as_str(), Some(&property.value));
            if entries.insert(child.name, child).is_some() {
                return Err(child.build_error(format_args!("appears twice in {}", self.name)));
            }
        }
        Ok(entries)
    }

    /// Returns the fields of an object whose keys are integer ids.
    pub fn get_entries_by_id(self) -> Result<IndexMap<i64, Self>> {
        let mut entries = IndexMap::new();
        for (key, child) in self.get_entries()? {
            let Ok(id) = key.trim().parse() else {
                return Err(child.build_error(format_args!("in {} must be an integer", self.name)));
            };
            if entries.insert(id, child).is_some() {
                return Err(child.build_error(format_args!("appears twice in {}", self.name)));
            }
        }
        Ok(entries)
    }

    /// Returns the items of an array. A `null` item is an error.
    pub fn get_items(self) -> Result<impl Iterator<Item = Self>> {
        let items = match self.value {
            None => &[][..],
            Some(Value::Array(array)) => &array.elements,
            Some(_) => return Err(self.build_error("must be an array, in [ ]")),
        };
        let items = items.iter().map(move |item| self.build_child(self.name, Some(item)));
        match items.clone().find(|item| !item.is_present()) {
            Some(null_item) => Err(null_item.build_error("contains a null item")),
            None => Ok(items),
        }
    }

    /// Returns a string's value, or the source text of a number or a boolean.
    pub fn get_text(self) -> Result<Option<&'a str>> {
        match self.value {
            None => Ok(None),
            Some(Value::StringLit(string)) => Ok(Some(&string.value)),
            Some(Value::NumberLit(number)) => Ok(Some(number.value)),
            Some(Value::BooleanLit(flag)) => Ok(Some(if flag.value { "true" } else { "false" })),
            Some(_) => Err(self.build_error("must be a string")),
        }
    }

    /// Returns the text without surrounding whitespace, or an empty string if the value is absent.
    pub fn get_trimmed_text(self) -> Result<Box<str>> {
        Ok(self.get_text()?.unwrap_or_default().trim().into())
    }

    /// Parses a number or a boolean, quoted or not. `expected` describes the valid values in the
    /// error message.
    pub fn parse_scalar<T: FromStr>(self, expected: &str) -> Result<Option<T>> {
        let Some(text) = self.get_text()? else { return Ok(None) };
        match text.trim().to_ascii_lowercase().parse() {
            Ok(value) => Ok(Some(value)),
            Err(_) => Err(self.build_error(format_args!("must be {expected}"))),
        }
    }
}
