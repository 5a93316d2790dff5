//! Responses in each of Admin's formats.

use axum::body::Bytes;
use axum::http::Response;
use axum::http::header::CONTENT_TYPE;
use serde::Serialize;
use serde_json::{Value, json};

/// Both variants are sent to the client. An error response is an `Err` so that `?` can return it.
pub(super) type ApiResult = Result<ApiResponse, ApiResponse>;

pub(super) struct ApiResponse {
    status: u16,
    content_type: Option<&'static str>,
    body: Bytes,
}

/// The codes in Admin's message catalog that are sent with status 400.
#[derive(Clone, Copy)]
pub(super) enum ErrorCode {
    CreateFailed,
    DuplicateObject,
    InvalidInput,
    NotFound,
}

impl ApiResponse {
    /// Returns `Ok` with status 200 and `value` as the JSON body.
    pub(super) fn from_value(value: impl Serialize) -> ApiResult {
        Ok(Self::from_json(200, value))
    }

    pub(super) fn from_json(status: u16, body: impl Serialize) -> Self {
        let body = serde_json::to_vec(&body).expect("the body serializes to JSON");
        Self { status, content_type: Some("application/json"), body: body.into() }
    }

    /// A response with `status` and no body. Admin also reports an uncaught database error as an
    /// empty 404.
    pub(super) fn from_status(status: u16) -> Self {
        Self { status, content_type: None, body: Bytes::new() }
    }

    pub(super) fn from_html_status(status: u16) -> Self {
        let body = format!("<!DOCTYPE html><html><body>HTTP status {status}</body></html>");
        Self { status, content_type: Some("text/html"), body: body.into() }
    }

    pub(super) fn from_error_message(status: u16, message: &str) -> Self {
        Self::from_json(status, json!({"statusCode": status, "msgDesc": message}))
    }

    pub(super) fn operation_denied() -> Self {
        let message = "Operation denied: this login may not perform the action.";
        Self::from_json(403, json!({"httpStatusCode": 0, "statusCode": 0, "msgDesc": message}))
    }

    pub(super) fn from_error_code(code: ErrorCode, message: &str) -> Self {
        Self::from_field_error(code, message, None)
    }

    pub(super) fn from_field_error(code: ErrorCode, message: &str, field: Option<&str>) -> Self {
        Self::from_catalog_entry(code, message, json!({"fieldName": field}))
    }

    pub(super) fn from_object_error(code: ErrorCode, message: &str, id: u64) -> Self {
        Self::from_catalog_entry(code, message, json!({"objectId": id}))
    }

    /// A 400 response without a catalog entry.
    pub(super) fn bad_request(message: &str) -> Self {
        Self::from_json(400, json!({"statusCode": 1, "msgDesc": message}))
    }

    fn from_catalog_entry(code: ErrorCode, message: &str, mut entry: Value) -> Self {
        let (code_name, resource_bundle_key, summary) = match code {
            ErrorCode::CreateFailed => {
                ("ERROR_CREATING_OBJECT", "xa.error.create_object", "Error creating object")
            }
            ErrorCode::DuplicateObject => (
                "ERROR_DUPLICATE_OBJECT",
                "xa.error.duplicate_object",
                "Error creating duplicate object",
            ),
            ErrorCode::InvalidInput => {
                ("INVALID_INPUT_DATA", "xa.validation.invalid_input_data", "Invalid input data")
            }
            ErrorCode::NotFound => ("DATA_NOT_FOUND", "xa.error.data_not_found", "Data not found"),
        };
        entry["name"] = code_name.into();
        entry["rbKey"] = resource_bundle_key.into();
        entry["message"] = summary.into();
        let entries = [remove_null_fields(entry)];
        Self::from_json(400, json!({"statusCode": 1, "msgDesc": message, "messageList": entries}))
    }

    pub(super) fn not_found(name: &str) -> Self {
        Self::from_error_code(ErrorCode::NotFound, &format!("{name} is Not Found"))
    }

    pub(super) fn from_parse_error(error: &serde_json::Error) -> Self {
        Self::from_json(400, json!({"RemoteException": {"message": error.to_string()}}))
    }

    pub(super) fn into_response(self) -> Response<Bytes> {
        let mut response_builder = Response::builder().status(self.status);
        if let Some(content_type) = self.content_type {
            response_builder = response_builder.header(CONTENT_TYPE, content_type);
        }
        response_builder.body(self.body).expect("the status is valid")
    }
}

/// Removes the null fields of `object`, as Admin's serializer does.
pub(super) fn remove_null_fields(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// Removes the null and empty fields of `object`, as Admin does for its service and tag models.
pub(super) fn remove_empty_fields(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| match value {
            Value::Null => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(fields) => !fields.is_empty(),
            _ => true,
        });
    }
    object
}
