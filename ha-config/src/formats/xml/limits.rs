//! Checks that bound the XML parser's stack and memory use. They run before the parser does.

use crate::SettingsError;
use crate::formats::SourceText;

const MAX_NESTING_DEPTH: usize = 128;
const MAX_ENTITY_EXPANSION_MIB: usize = 16;

/// Rejects elements nested deeper than [`MAX_NESTING_DEPTH`], because the parser is recursive.
pub(super) fn check_nesting_depth(source_text: &SourceText) -> Result<(), SettingsError> {
    let mut depth = 0_usize;
    let mut remaining_text = source_text.content.as_str();
    while let Some((_, markup)) = remaining_text.split_once('<') {
        let terminator = if markup.starts_with("!--") {
            "-->"
        } else if markup.starts_with("![CDATA[") {
            "]]>"
        } else {
            ">"
        };
        let (tag, text_after_tag) = markup.split_once(terminator).unwrap_or((markup, ""));
        if tag.starts_with('/') {
            depth = depth.saturating_sub(1);
        } else if !tag.starts_with(['!', '?']) && !tag.ends_with('/') {
            depth += 1;
        }
        if depth > MAX_NESTING_DEPTH {
            let message =
                format!("element nesting exceeds the limit of {MAX_NESTING_DEPTH} levels");
            return Err(
                source_text.build_error_at(source_text.content.len() - markup.len(), message)
            );
        }
        remaining_text = text_after_tag;
    }
    Ok(())
}

/// Rejects entities that could expand beyond [`MAX_ENTITY_EXPANSION_MIB`].
///
/// Entities may not contain references, so the length of the longest entity times the number of
/// references in the file is an upper bound on the expansion.
pub(super) fn check_entity_expansion(source_text: &SourceText) -> Result<(), SettingsError> {
    let reference_count = source_text.content.matches('&').count();
    for (offset, _) in source_text.content.match_indices("<!ENTITY") {
        let declaration = source_text.content[offset + 1..].split('<').next().unwrap_or_default();
        let message = match find_quoted_literal(declaration) {
            Some(literal)
                if literal.len().saturating_mul(reference_count)
                    > MAX_ENTITY_EXPANSION_MIB << 20 =>
            {
                format!("this entity may expand beyond the limit of {MAX_ENTITY_EXPANSION_MIB} MiB")
            }
            Some(literal) if !literal.contains('&') => continue,
            _ => "an entity may contain plain text only, without & or <".to_owned(),
        };
        return Err(source_text.build_error_at(offset, message));
    }
    Ok(())
}

/// Returns the content of the first single- or double-quoted string in `declaration`.
fn find_quoted_literal(declaration: &str) -> Option<&str> {
    let quote_offset = declaration.find(['"', '\''])?;
    let (quote, text_after_quote) = declaration[quote_offset..].split_at(1);
    text_after_quote.split_once(quote).map(|(literal, _)| literal)
}
