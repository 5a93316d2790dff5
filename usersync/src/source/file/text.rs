//! The parser for a delimited user list, in which each line has a user followed by its groups.
//!
//! Quoting follows the CSV rules, but a field cannot span lines. With a general CSV parser, an
//! unbalanced quote would consume the following lines, and their users would lose their groups.

use std::borrow::Cow;

use anyhow::{Result, anyhow, bail};
use ha_core::Settings;
use indexmap::IndexMap;

use crate::item::{ItemKind, SkippedItem};
use crate::source::lines::iter_data_lines;
use crate::source::listing::SourceListing;

const DELIMITER_KEY: &str = "ranger.usersync.filesource.text.delimiter";
/// The misspelt key of older Ranger releases.
const LEGACY_DELIMITER_KEY: &str = "ranger.usersync.filesource.text.delimiterer";

const COMMON_DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
const USER_COLUMN_HEADERS: [&str; 9] =
    ["user", "users", "username", "userid", "uid", "login", "name", "account", "samaccountname"];
const GROUP_COLUMN_HEADERS: [&str; 6] =
    ["group", "groups", "groupname", "groupnames", "usergroups", "memberof"];

/// The first character of the delimiter setting, or a tab for `\t`. The default is a comma.
pub fn read_delimiter(settings: &Settings) -> char {
    let read_key = |key: &str| match settings.raw(key)? {
        "\t" | r"\t" => Some('\t'),
        value => value.trim().chars().next(),
    };
    read_key(DELIMITER_KEY).or_else(|| read_key(LEGACY_DELIMITER_KEY)).unwrap_or(',')
}

/// Parses the content of a user list. If a user has several lines, only the last one is used.
pub fn parse_listing(text: &str, delimiter: char) -> Result<SourceListing> {
    reject_other_delimiter(text, delimiter)?;
    reject_title_line(text, delimiter)?;
    let mut listing = SourceListing::default();
    let mut last_line_by_user = IndexMap::new();
    for (line_number, line) in iter_data_lines(text) {
        let fields = split_fields(line, delimiter)
            .map_err(|error| anyhow!("line {line_number}: {error}"))?;
        if fields.iter().all(|field| field.trim().is_empty()) {
            continue;
        }
        if last_line_by_user.is_empty() && is_header_row(&fields) {
            bail!("line {line_number} is a header row; remove it, or start it with #");
        }
        if line.starts_with("```") {
            bail!("line {line_number} is a Markdown fence; remove it");
        }
        let user = fields[0].clone();
        if user.trim().is_empty() {
            let reason = "it has groups but no user";
            listing.skipped.push(SkippedItem::new(ItemKind::Line, line_number.to_string(), reason));
        } else if let Some((old_line_number, _)) =
            last_line_by_user.insert(user, (line_number, line))
        {
            let reason = format!("line {line_number} has the same user, and overrides it");
            listing.skipped.push(SkippedItem::new(
                ItemKind::Line,
                old_line_number.to_string(),
                reason,
            ));
        }
    }
    for (user, (_, line)) in last_line_by_user {
        let fields = split_fields(line, delimiter).map_err(anyhow::Error::msg)?;
        let groups = fields[1..].iter().map(|group| &**group);
        listing.add_user_with_groups(&user, groups.filter(|group| !group.trim().is_empty()));
    }
    Ok(listing)
}

/// Fails if one of [`COMMON_DELIMITERS`] splits more than twice as many lines as `delimiter` does.
fn reject_other_delimiter(text: &str, delimiter: char) -> Result<()> {
    let find_lines_split_by = |delimiter: char| {
        iter_data_lines(text).filter(move |(_, line)| {
            line.contains(delimiter)
                && split_fields(line, delimiter).is_ok_and(|fields| fields.len() > 1)
        })
    };
    let delimited_count = find_lines_split_by(delimiter).count();
    for candidate_delimiter in COMMON_DELIMITERS
        .into_iter()
        .filter(|candidate_delimiter| *candidate_delimiter != delimiter)
    {
        // If `delimiter` is in use, lines with a DN are ignored, since a DN contains commas.
        let mut candidate_lines = find_lines_split_by(candidate_delimiter)
            .filter(|(_, line)| delimited_count == 0 || !line.contains('='));
        if let Some((line_number, _)) = candidate_lines.next()
            && 1 + candidate_lines.count() > delimited_count * 2
        {
            bail!(
                "line {line_number} is separated by {candidate_delimiter:?}, which more lines use \
                 than {delimiter:?}; set {DELIMITER_KEY} to {}, or quote the names that contain it",
                candidate_delimiter.escape_default()
            );
        }
    }
    Ok(())
}

/// Fails if the first line is a title such as `Staff list`: a single unquoted field with a space,
/// followed by users whose names have no space.
fn reject_title_line(text: &str, delimiter: char) -> Result<()> {
    let has_space_in_user =
        |line: &str| line.split(delimiter).next().is_some_and(|user| user.trim().contains(' '));
    let mut lines = iter_data_lines(text).peekable();
    let Some((line_number, first_line)) = lines.next() else { return Ok(()) };
    let is_single_unquoted_field =
        !first_line.trim_end_matches([delimiter, ' ']).contains([delimiter, '"']);
    if is_single_unquoted_field
        && has_space_in_user(first_line)
        && lines.peek().is_some()
        && !lines.any(|(_, line)| has_space_in_user(line))
    {
        bail!(
            "line {line_number} looks like a title; start it with #, or quote it if it is a user"
        );
    }
    Ok(())
}

fn is_header_row(fields: &[Cow<str>]) -> bool {
    let is_header = |field: &str, headers: &[&str]| {
        headers.contains(&field.to_lowercase().replace([' ', '_', '-'], "").as_str())
    };
    // Spreadsheets declare their delimiter in a line such as `sep=,`.
    if fields[0] == "sep=" {
        return true;
    }
    let mut group_fields = fields[1..].iter().filter(|field| !field.trim().is_empty()).peekable();
    // `user` without further fields is more likely an account than a header.
    is_header(&fields[0], &USER_COLUMN_HEADERS)
        && (group_fields.peek().is_some() || fields[0] != "user")
        && group_fields.all(|field| {
            is_header(field.trim().trim_end_matches(char::is_numeric), &GROUP_COLUMN_HEADERS)
        })
}

/// Splits `line` into at least one field. An unquoted field keeps its surrounding whitespace.
fn split_fields(mut line: &str, delimiter: char) -> Result<Vec<Cow<'_, str>>, &'static str> {
    let is_padding = |c: char| c != delimiter && c.is_whitespace();
    let mut fields = Vec::new();
    loop {
        let (field, remaining_text) = match line.trim_start_matches(is_padding).strip_prefix('"') {
            Some(quoted_text) => {
                let end_offset = find_closing_quote(quoted_text).ok_or("a quote is not closed")?;
                let remaining_text = quoted_text[end_offset + 1..].trim_start_matches(is_padding);
                (quoted_text[..end_offset].replace("\"\"", "\"").into(), remaining_text)
            }
            None => {
                let (field, remaining_text) =
                    line.split_at(line.find(delimiter).unwrap_or(line.len()));
                (field.into(), remaining_text)
            }
        };
        fields.push(field);
        match remaining_text.strip_prefix(delimiter) {
            Some(after_delimiter) => line = after_delimiter,
            None if remaining_text.is_empty() => return Ok(fields),
            None => return Err("text follows a closing quote; escape a quote by doubling it"),
        }
    }
}

/// The offset of the first quote in `quoted_text` that is not doubled.
fn find_closing_quote(quoted_text: &str) -> Option<usize> {
    let mut search_offset = 0;
    loop {
        let quote_offset = search_offset + quoted_text[search_offset..].find('"')?;
        if !quoted_text[quote_offset + 1..].starts_with('"') {
            return Some(quote_offset);
        }
        search_offset = quote_offset + 2;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::keys::build_test_settings;

    fn parse_users(text: &str) -> Vec<String> {
        parse_listing(text, ',').unwrap().format_users()
    }

    fn get_error(text: &str) -> String {
        parse_listing(text, ',').unwrap_err().to_string()
    }

    #[test]
    fn quoting_follows_the_csv_rules() {
        let listing = parse_listing(r#"ann, "a,b" ,"say ""hi""",5" disk"#, ',').unwrap();
        let groups: Vec<_> = listing.groups.keys().map(|group| &**group).collect();
        assert_eq!(groups, ["a,b", r#"say "hi""#, r#"5" disk"#]);
    }

    #[test]
    fn comments_and_empty_rows_are_ignored() {
        assert_eq!(parse_users("# staff\n\n,,\nann,,ops,\n  # gone\nbo\n"), ["ann:ops", "bo:"]);
    }

    #[test]
    fn the_last_line_of_a_duplicate_user_is_used_and_the_others_are_reported() {
        let listing = parse_listing("ann,old\nbo\nann,new\n,lost\n", ',').unwrap();
        assert_eq!(listing.format_users(), ["ann:new", "bo:"]);
        assert_eq!(listing.groups.len(), 1);
        let skipped_lines: Vec<_> =
            listing.skipped.iter().map(|skipped_item| &*skipped_item.name).collect();
        assert_eq!(skipped_lines, ["1", "4"]);
    }

    #[test]
    fn an_unbalanced_quote_is_rejected_with_its_line_number() {
        assert_eq!(get_error("ann,ops\nbo,\"dev\ncy,\"qa\"\n"), "line 2: a quote is not closed");
        assert!(get_error("ann,\"a\"b\n").starts_with("line 1: text follows a closing quote"));
    }

    #[test]
    fn a_header_row_is_rejected_but_similar_user_names_are_accepted() {
        for header in ["user,groups", "User Name,Group 1,Group 2", "username", "sep=,"] {
            assert!(get_error(&format!("{header}\nann,ops\n")).contains("line 1 is a header row"));
        }
        assert_eq!(parse_users("user1,group1\nuser,group\n"), ["user1:group1", "user:group"]);
        assert_eq!(parse_users("user,ops\n"), ["user:ops"]);
    }

    #[test]
    fn a_title_line_is_rejected_but_a_name_with_a_space_is_accepted() {
        for title in ["Staff list", "Export of 4 January,,"] {
            let error = get_error(&format!("{title}\nann,ops\n"));
            assert!(error.starts_with("line 1 looks like a title"), "{error}");
        }
        for text in ["\"Ann Lee\"\nbo,ops\n", "Ann Lee\nBo Wu,ops\n", "Ann Lee,ops\nbo\n"] {
            assert_eq!(parse_users(text).len(), 2, "{text}");
        }
    }

    #[test]
    fn another_delimiter_is_rejected_and_named_in_the_error() {
        assert!(get_error("ann\nbo;ops\n").starts_with("line 2 is separated by ';'"));
        assert!(get_error("\"ann\"\t\"a,b\"\n").contains(r"delimiter to \t"));
        assert!(get_error("ann;ops\nbo;Sales, North\ncy;qa\n").starts_with("line 1 is separated"));
        assert!(get_error("```csv\nann,ops\n```\n").contains("Markdown"));
        assert!(parse_listing("cn=a,dc=x;ops\ncn=b,dc=x\ncn=c,dc=x\n", ';').is_ok());
        assert_eq!(parse_users("ann,a;b\n"), ["ann:a;b"]);
        assert_eq!(parse_users("\"a;b\"\n"), ["a;b:"]);
    }

    #[test]
    fn the_delimiter_key_takes_precedence_over_the_legacy_key() {
        let (delimiter_key, legacy_key) =
            ("filesource.text.delimiter", "filesource.text.delimiterer");
        let get_delimiter = |pairs: &[_]| read_delimiter(&build_test_settings(pairs));
        assert_eq!(get_delimiter(&[(delimiter_key, "")]), ',');
        assert_eq!(get_delimiter(&[(legacy_key, ";")]), ';');
        assert_eq!(get_delimiter(&[(delimiter_key, " |x"), (legacy_key, ";")]), '|');
        assert_eq!(get_delimiter(&[(delimiter_key, r"\t")]), '\t');
    }

    proptest! {
        #![proptest_config(ha_fuzz::build_seeded_config(256))]

        #[test]
        fn quoted_fields_round_trip(fields in prop::collection::vec("[a,;\"é ]*", 1..5)) {
            let quoted_fields =
                fields.iter().map(|field| format!("\"{}\"", field.replace('"', "\"\"")));
            let line = quoted_fields.collect::<Vec<_>>().join(",");
            prop_assert_eq!(split_fields(&line, ',').unwrap(), fields);
        }
    }
}
