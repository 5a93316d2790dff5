//! The audit records that UserSync posts after each cycle.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::page::build_page;
use super::request::ApiRequest;
use super::response::{ApiResponse, ApiResult, ErrorCode};
use super::table::RowMetadata;

const COUNT_FIELDS: [&str; 4] =
    ["noOfNewUsers", "noOfNewGroups", "noOfModifiedUsers", "noOfModifiedGroups"];
const TOTAL_FIELDS: [&str; 4] =
    ["totalUsersSynced", "totalGroupsSynced", "totalUsersDeleted", "totalGroupsDeleted"];

/// The name of each sync source's info object, and the fields that Admin reads from it.
const SOURCE_INFO_FIELDS: [(&str, &[&str]); 3] = [
    (
        "unixSyncSourceInfo",
        &["unixBackend", "fileName", "syncTime", "lastModified", "minUserId", "minGroupId"],
    ),
    ("fileSyncSourceInfo", &["fileName", "syncTime", "lastModified"]),
    (
        "ldapSyncSourceInfo",
        &[
            "ldapUrl",
            "incrementalSycn",
            "userSearchEnabled",
            "groupSearchEnabled",
            "groupSearchFirstEnabled",
            "userSearchFilter",
            "groupSearchFilter",
            "groupHierarchyLevel",
        ],
    ),
];

#[derive(Default)]
pub(super) struct AuditLog(Vec<Value>);

impl AuditLog {
    pub(super) fn add_record(&mut self, request: &ApiRequest) -> ApiResult {
        let body: Value = request.parse_body()?;
        let mut record = json!({
            "id": self.0.len() + 1,
            "eventTime": format!("{:.0}", Timestamp::now()),
            "userName": request.caller.name,
            "sessionId": request.caller.session_id,
            "syncSource": body["syncSource"],
            "syncSourceInfo": build_source_info(&body)?,
        });
        for field in COUNT_FIELDS {
            record[field] = body[field].as_i64().ok_or(ApiResponse::from_status(404))?.into();
        }
        self.0.push(RowMetadata::new(request.caller.screen_name()).add_to_view(record));
        ApiResponse::from_value(self.0.last())
    }

    pub(super) fn list_records(&self, request: &ApiRequest) -> ApiResult {
        let sync_source = request.get_parameter("syncSource");
        let matches_source = |record: &&Value| {
            sync_source.is_none_or(|sync_source| record["syncSource"] == sync_source)
        };
        let mut records: Vec<&Value> = self.0.iter().filter(matches_source).collect();
        if request.get_parameter("sortType") == Some("desc") {
            records.reverse();
        }
        let sort_column = request.get_parameter("sortBy").or(Some("id"));
        let page =
            build_page(request, "vxUgsyncAuditInfoList", sort_column, &records, |&record| {
                record.clone()
            })?;
        ApiResponse::from_value(page)
    }
}

/// Builds `syncSourceInfo` as Admin does: it concatenates the values into JSON text without
/// escaping them, and parses the result.
fn build_source_info(body: &Value) -> Result<Value, ApiResponse> {
    let (info_field, field_names) = SOURCE_INFO_FIELDS
        .iter()
        .find(|(info_field, _)| body[info_field].is_object())
        .ok_or(ApiResponse::from_status(404))?;
    let format_field = |field_name: &&str| {
        let field_value = match &body[info_field][field_name] {
            Value::String(text) => text.clone(),
            Value::Null if TOTAL_FIELDS.contains(field_name) => "0".to_owned(),
            json_value => json_value.to_string(),
        };
        let field_name =
            if *field_name == "incrementalSycn" { "isIncrementalSync" } else { field_name };
        format!(r#""{field_name}":"{field_value}""#)
    };
    let json_members: Vec<String> =
        field_names.iter().chain(&TOTAL_FIELDS).map(format_field).collect();
    serde_json::from_str(&format!("{{{}}}", json_members.join(",")))
        .map_err(|error| ApiResponse::from_error_code(ErrorCode::InvalidInput, &error.to_string()))
}
