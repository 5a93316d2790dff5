//! Parses Hadoop-style XML configuration files, including XInclude.

mod limits;

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use roxmltree::{Document, Error, Node, ParsingOptions};

use super::{Assignment, SourceText, read_limited_file};
use crate::SettingsError;
use crate::values::trim_non_blank;

const XINCLUDE_NAMESPACE: &str = "http://www.w3.org/2001/XInclude";
const MAX_INCLUDE_DEPTH: usize = 8;
const MAX_INCLUDE_COUNT: usize = 64;

/// One `<property>` element.
pub(crate) struct Property {
    pub assignment: Assignment,
    is_final: bool,
}

/// Parses `bytes`, the content of the file at `path`, and the files that it includes.
pub(crate) fn parse_properties(path: &Path, bytes: &[u8]) -> Result<Vec<Property>, SettingsError> {
    let mut parser = XmlConfigParser::default();
    parser.parse_file(path, bytes, 0)?;
    Ok(parser.properties)
}

/// Returns the assignments that take effect in Hadoop's loader, which ignores empty values and keys
/// in `final_keys`. Adds the keys that `properties` mark as `final` to `final_keys`.
pub(crate) fn apply_hadoop_rules(
    properties: Vec<Property>,
    final_keys: &mut HashSet<String>,
) -> Vec<Assignment> {
    let mut assignments = Vec::new();
    for Property { assignment, is_final } in properties {
        if final_keys.contains(&assignment.key) {
            continue;
        }
        if is_final {
            final_keys.insert(assignment.key.clone());
        }
        if !assignment.value.is_empty() {
            assignments.push(assignment);
        }
    }
    assignments
}

#[derive(Default)]
struct XmlConfigParser {
    properties: Vec<Property>,
    include_count: usize,
}

impl XmlConfigParser {
    fn parse_file(
        &mut self,
        path: &Path,
        bytes: &[u8],
        include_depth: usize,
    ) -> Result<(), SettingsError> {
        let encoding = parse_declared_encoding(bytes).unwrap_or(UTF_8);
        let source_text = SourceText::decode_as(path, bytes, encoding)?;
        limits::check_nesting_depth(&source_text)?;
        limits::check_entity_expansion(&source_text)?;
        let parsing_options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document = Document::parse_with_options(&source_text.content, parsing_options)
            .map_err(|error| build_syntax_error(&source_text, &error))?;
        self.parse_children(&source_text, document.root(), include_depth)
    }

    fn parse_children(
        &mut self,
        source_text: &SourceText,
        parent: Node,
        include_depth: usize,
    ) -> Result<(), SettingsError> {
        for node in parent.children().filter(Node::is_element) {
            match node.tag_name().name() {
                "configuration" => self.parse_children(source_text, node, include_depth)?,
                "property" => self.properties.extend(parse_property(source_text, node)?),
                "include" if node.has_tag_name((XINCLUDE_NAMESPACE, "include")) => {
                    self.parse_include(source_text, node, include_depth)?;
                }
                actual_tag => {
                    let expected_tag = if parent.is_root() { "configuration" } else { "property" };
                    let message = format!("found <{actual_tag}>; write <{expected_tag}>");
                    return Err(build_node_error(source_text, node, &message));
                }
            }
        }
        Ok(())
    }

    fn parse_include(
        &mut self,
        source_text: &SourceText,
        node: Node,
        include_depth: usize,
    ) -> Result<(), SettingsError> {
        let build_error = |message: &str| build_node_error(source_text, node, message);
        let href_path = parse_local_href(node.attribute("href").unwrap_or_default().trim())
            .ok_or_else(|| build_error("XInclude: write the path of a local file in href"))?;
        self.include_count += 1;
        if include_depth == MAX_INCLUDE_DEPTH || self.include_count > MAX_INCLUDE_COUNT {
            return Err(build_error(&format!(
                "XInclude exceeds the limit of {MAX_INCLUDE_DEPTH} levels or {MAX_INCLUDE_COUNT} \
                 files; check for a file that includes itself"
            )));
        }
        let mut include_path = source_text.path.with_file_name("").join(href_path);
        // core-site.xml is often a symlink, whose includes are relative to the symlink's target.
        if !include_path.exists()
            && let Ok(symlink_target) = source_text.path.canonicalize()
        {
            include_path = symlink_target.with_file_name("").join(href_path);
        }
        let fallback =
            node.children().find(|child| child.has_tag_name((XINCLUDE_NAMESPACE, "fallback")));
        match (read_limited_file(&include_path), fallback) {
            (Ok(bytes), _) => self.parse_file(&include_path, &bytes, include_depth + 1),
            (Err(error), Some(fallback))
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) =>
            {
                self.parse_children(source_text, fallback, include_depth)
            }
            (Err(error), _) => {
                Err(build_error(&format!("cannot include {}: {error}", include_path.display())))
            }
        }
    }
}

/// Returns the path in `href` if `href` is a plain path or a `file:` URI without a host.
fn parse_local_href(href: &str) -> Option<&str> {
    let path = match href.strip_prefix("file://") {
        Some(path) if path.starts_with('/') => path,
        Some(_) => return None,
        None => href.strip_prefix("file:").unwrap_or(href),
    };
    (!path.is_empty() && !path.contains("://")).then_some(path)
}

/// Parses a `<property>` element. Returns `None` if both its name and its value are blank.
fn parse_property(source_text: &SourceText, node: Node) -> Result<Option<Property>, SettingsError> {
    let name = read_field(source_text, node, "name")?;
    let value = read_field(source_text, node, "value")?;
    let key = match (trim_non_blank(&name), trim_non_blank(&value)) {
        (Some(key), _) => key.to_owned(),
        (None, None) => return Ok(None),
        (None, Some(_)) => {
            return Err(build_node_error(source_text, node, "this property has no <name>"));
        }
    };
    let origin = source_text.format_origin(source_text.find_line(node.range().start));
    let is_final = read_field(source_text, node, "final")? == "true";
    Ok(Some(Property { assignment: Assignment { key, value, origin }, is_final }))
}

/// Returns the text of the child element `field_name` of `property`, or else of the attribute
/// `field_name`.
fn read_field(
    source_text: &SourceText,
    property: Node,
    field_name: &str,
) -> Result<String, SettingsError> {
    let mut elements = property.children().filter(|child| child.tag_name().name() == field_name);
    let Some(element) = elements.next() else {
        return Ok(property.attribute(field_name).unwrap_or_default().to_owned());
    };
    if elements.next().is_some() || element.first_element_child().is_some() {
        let message = format!("write one <{field_name}> of plain text in a property");
        return Err(build_node_error(source_text, property, &message));
    }
    Ok(element.children().filter(Node::is_text).filter_map(|child| child.text()).collect())
}

fn build_node_error(source_text: &SourceText, node: Node, message: &str) -> SettingsError {
    source_text.build_error_at(node.range().start, message)
}

/// Converts `error` to a [`SettingsError`] without the parser's message, which quotes the input: an
/// unescaped `&` or `<` is usually part of a password.
fn build_syntax_error(source_text: &SourceText, error: &Error) -> SettingsError {
    let mut line_number = error.pos().row as usize;
    let message = match error {
        Error::UnknownEntityReference(..) | Error::MalformedEntityReference(_) => {
            "unknown entity; write &amp; for &"
        }
        Error::UnexpectedCloseTag(..) => "this closing tag does not match the open element",
        Error::UnexpectedDeclaration(_) => "<?xml must be at the start of the file",
        Error::UnknownNamespace(..) => "a prefix such as xi: needs its xmlns: attribute",
        Error::NoRootNode => "there is no <configuration> element",
        Error::UnclosedRootNode | Error::UnexpectedEndOfStream => {
            line_number = source_text.find_line(source_text.content.len());
            "the file ends before </configuration>"
        }
        _ => "check the tags and quotes on this line, and write &lt; for < in a value",
    };
    source_text.build_error(line_number, format_args!("not well-formed XML: {message}"))
}

/// Returns the encoding that the `<?xml` declaration at the start of `bytes` specifies.
fn parse_declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let declaration = bytes.strip_prefix(b"<?xml ")?.split(|&byte| byte == b'>').next()?;
    let (_, text_after_name) = str::from_utf8(declaration).ok()?.split_once("encoding")?;
    let encoding_label = text_after_name.split(['"', '\'']).nth(1)?;
    // The declaration was readable as ASCII, so the file is not UTF-16 even if `encoding_label`
    // says so. `output_encoding` maps UTF-16 to UTF-8.
    Some(Encoding::for_label(encoding_label.as_bytes())?.output_encoding())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_settings_xml() {
        ha_fuzz::run_fuzz_target("settings_xml", |bytes| {
            // Includes are rejected at `MAX_INCLUDE_DEPTH`, so no input can open a file.
            _ = XmlConfigParser::default().parse_file(
                Path::new("site.xml"),
                bytes,
                MAX_INCLUDE_DEPTH,
            );
        });
    }
}
