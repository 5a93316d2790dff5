//! Pagination of list responses.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::request::ApiRequest;
use super::response::ApiResponse;

const DEFAULT_PAGE_SIZE: usize = 200;

/// The ids that each search matched, cached until the next write. Repeating the search for every
/// page would make reading a long list take quadratic time.
#[derive(Default)]
pub(super) struct SearchCache(HashMap<SearchKey, Vec<u64>>);

#[derive(PartialEq, Eq, Hash)]
struct SearchKey {
    caller: String,
    path: Vec<String>,
    filters: BTreeMap<String, String>,
}

impl SearchCache {
    pub(super) fn get_or_search(
        &mut self,
        request: &ApiRequest,
        search: impl FnOnce() -> Vec<u64>,
    ) -> &[u64] {
        let mut filters = request.query.clone();
        filters.retain(|name, _| name != "startIndex" && name != "pageSize");
        let search_key =
            SearchKey { caller: request.caller.name.clone(), path: request.path.clone(), filters };
        self.0.entry(search_key).or_insert_with(search)
    }

    pub(super) fn invalidate_all(&mut self) {
        self.0.clear();
    }
}

/// Builds the page of `items` that `request` selects, with each item converted by `to_json` and the
/// rows under `rows_field`.
pub(super) fn build_page<T>(
    request: &ApiRequest,
    rows_field: &str,
    sort_column: Option<&str>,
    items: &[T],
    to_json: impl Fn(&T) -> Value,
) -> Result<Value, ApiResponse> {
    let to_positive =
        |number: Option<i64>| usize::try_from(number?).ok().filter(|&value| value > 0);
    let start_index = to_positive(request.get_integer_parameter("startIndex")?).unwrap_or(0);
    let page_size =
        to_positive(request.get_integer_parameter("pageSize")?).unwrap_or(DEFAULT_PAGE_SIZE);
    let (start_index, page_size) = if items.is_empty() { (0, 0) } else { (start_index, page_size) };
    let rows: Vec<Value> = items.iter().skip(start_index).take(page_size).map(to_json).collect();
    let mut page = json!({
        "startIndex": start_index, "pageSize": page_size, "totalCount": items.len(), "resultSize": rows.len(),
        "queryTimeMS": Timestamp::now().as_millisecond(),
    });
    if let Some(column) = sort_column.filter(|_| !items.is_empty()) {
        page["sortType"] = request.get_parameter("sortType").unwrap_or("asc").into();
        page["sortBy"] = column.into();
    }
    page[rows_field] = rows.into();
    Ok(page)
}
