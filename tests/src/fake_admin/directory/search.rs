//! The name filter and sort order of the user and group lists.

use crate::fake_admin::request::ApiRequest;

/// Returns the ids of the `rows` whose names contain the `name` parameter, in Admin's order.
pub(super) fn filter_by_name<'a>(
    request: &ApiRequest,
    rows: impl Iterator<Item = (u64, &'a str)>,
) -> Vec<u64> {
    let Some(substring) = request.get_parameter("name") else {
        return rows.map(|(id, _)| id).collect();
    };
    let pattern: Vec<char> = format!("%{}%", substring.to_lowercase()).chars().collect();
    let matches_name = |name: &str| {
        matches_like_pattern(&pattern, &name.to_lowercase().chars().collect::<Vec<_>>())
    };
    let mut rows: Vec<_> = rows.filter(|(_, name)| matches_name(name)).collect();
    rows.sort_by_key(|&(_, name)| name);
    rows.into_iter().map(|(id, _)| id).collect()
}

/// Returns the column by which [`filter_by_name`] sorts.
pub(super) fn get_sort_column(request: &ApiRequest) -> Option<&'static str> {
    Some(if request.get_parameter("name").is_some() { "name" } else { "id" })
}

/// Whether `text` matches the SQL `LIKE` `pattern`. Admin passes the search text to the database
/// without escaping wildcards.
fn matches_like_pattern(pattern: &[char], text: &[char]) -> bool {
    match (pattern, text) {
        ([], _) => text.is_empty(),
        (['%', rest @ ..], _) => {
            (0..=text.len()).any(|skip_count| matches_like_pattern(rest, &text[skip_count..]))
        }
        (['_', rest @ ..], [_, text @ ..]) => matches_like_pattern(rest, text),
        (['\\', expected, rest @ ..] | [expected, rest @ ..], [actual, text @ ..]) => {
            expected == actual && matches_like_pattern(rest, text)
        }
        (_, []) => false,
    }
}
