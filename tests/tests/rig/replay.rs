//! Replays recorded requests against the fake Admin, and compares its responses with those of
//! Ranger Admin 2.9.0.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use ha_tests::{Admin, block_on, get_recording_path};
use serde_json::Value;

/// Fields whose values vary between runs or contain Java's message text. Only their presence is
/// compared.
const VARIABLE_FIELDS: &str = "createDate updateDate createTime updateTime eventTime queryTimeMS \
    sessionId msgDesc RemoteException userStoreVersion userStoreUpdateTime resourceSignature";

/// Fields that the fake Admin does not store: some versions, and a service's default audit filter.
const UNSUPPORTED_FIELDS: &str = "version policyUpdateTime tagVersion tagUpdateTime \
    ranger.plugin.audit.filters";

#[test]
fn user_and_group_responses_match_recording() {
    replay_recording("admin-users.jsonl");
}

#[test]
fn tag_responses_match_recording() {
    replay_recording("admin-tags.jsonl");
}

#[test]
fn policy_responses_match_recording() {
    replay_recording("admin-policies.jsonl");
}

fn replay_recording(file_name: &str) {
    let admin = Admin::new_fake();
    let client = ha_tests::build_http_client().build().unwrap();
    let mut comparison = Comparison::default();
    for line in fs::read_to_string(get_recording_path(file_name)).unwrap().lines() {
        let exchange: Value = serde_json::from_str(line).unwrap();
        let exchange = comparison.translate_ids(exchange);
        let (status, mut actual) =
            block_on(send_recorded_request(&client, &admin.url(), &exchange));
        let mut expected = exchange["response"].clone();
        let path = exchange["path"].as_str().unwrap();
        if path.ends_with("ugsync/groupusers") {
            sort_members(&mut actual);
            sort_members(&mut expected);
        }
        let case = exchange["case"].as_str().unwrap();
        comparison.compare_values(
            &format!("{case}: status"),
            "",
            &exchange["status"],
            &status.into(),
        );
        comparison.compare_values(
            &format!("{case}: body"),
            get_id_namespace(path),
            &expected,
            &actual,
        );
    }
    assert!(comparison.differences.is_empty(), "{}", comparison.differences.join("\n"));
}

/// Returns the id namespace of the rows at `path`. Policies, roles and zones each have one
/// namespace, whichever path returns them.
fn get_id_namespace(path: &str) -> &str {
    let namespace =
        ["/policy", "/roles", "/zones"].into_iter().find(|namespace| path.contains(namespace));
    namespace.filter(|_| path.contains("/v2/api/")).unwrap_or(path)
}

async fn send_recorded_request(
    client: &reqwest::Client,
    url: &str,
    exchange: &Value,
) -> (u16, Value) {
    let get_field = |name: &str| exchange[name].as_str();
    let method = get_field("method").unwrap().parse().unwrap();
    let mut request = client.request(method, format!("{url}{}", get_field("path").unwrap()));
    if let Some(login) = get_field("as") {
        request = request.basic_auth(login, get_field("password").or(Some(login)));
    }
    for (name, value) in exchange["headers"].as_object().into_iter().flatten() {
        request = request.header(name, value.as_str().unwrap());
    }
    if let Some(body) = exchange.get("body") {
        request = request.json(body);
    }
    let response = request.send().await.unwrap();
    let (status, body) = (response.status().as_u16(), response.text().await.unwrap());
    let get_non_json_body = || if body.starts_with('<') { "<html>" } else { &body }.into();
    (status, serde_json::from_str(&body).unwrap_or_else(|_| get_non_json_body()))
}

fn sort_members(groups: &mut Value) {
    for (_, members) in groups.as_object_mut().into_iter().flatten() {
        members.as_array_mut().unwrap().sort_by_key(Value::to_string);
    }
}

/// Compares actual responses with recorded responses. Ids and generated guids may differ, but only
/// by a one-to-one mapping that holds for the entire recording: a row whose id is unchanged in the
/// recording must keep its actual id, and a new row must get a new id.
#[derive(Default)]
struct Comparison {
    /// The fake Admin's id for each namespace and recorded id.
    actual_ids: HashMap<(String, Value), Value>,
    /// The inverse of `actual_ids`.
    recorded_ids: HashMap<(String, Value), Value>,
    differences: Vec<String>,
}

impl Comparison {
    /// Replaces the recorded ids in `exchange` with the ids that the fake Admin assigned.
    fn translate_ids(&self, mut exchange: Value) -> Value {
        let path = exchange["path"].as_str().unwrap().to_owned();
        let find_actual_id = |recorded_id: &Value| {
            self.actual_ids.get(&(get_id_namespace(&path).into(), recorded_id.clone()))
        };
        let last_segment = path.split('?').next().unwrap().rsplit('/').next().unwrap();
        if let Some(id) = last_segment.parse().ok().as_ref().and_then(find_actual_id) {
            exchange["path"] = path.replace(&format!("/{last_segment}"), &format!("/{id}")).into();
        }
        for pointer in ["/body/id", "/response/messageList/0/objectId"] {
            if let Some(id) = exchange.pointer_mut(pointer) {
                *id = find_actual_id(id).unwrap_or(id).clone();
            }
        }
        exchange
    }

    /// Records the differences between `recorded` and `actual` under `location`. `namespace` names
    /// the enclosing list, because each row type has a separate id sequence.
    fn compare_values(
        &mut self,
        location: &str,
        namespace: &str,
        recorded: &Value,
        actual: &Value,
    ) {
        let is_equal = match (recorded, actual) {
            (Value::Object(recorded_fields), Value::Object(actual_fields)) => {
                let names: BTreeSet<&String> =
                    recorded_fields.keys().chain(actual_fields.keys()).collect();
                for name in names {
                    self.compare_field(
                        &format!("{location}.{name}"),
                        namespace,
                        name,
                        &recorded[name],
                        &actual[name],
                    );
                }
                true
            }
            (Value::Array(recorded), Value::Array(actual)) if recorded.len() == actual.len() => {
                for (index, (recorded, actual)) in recorded.iter().zip(actual).enumerate() {
                    self.compare_values(
                        &format!("{location}[{index}]"),
                        namespace,
                        recorded,
                        actual,
                    );
                }
                true
            }
            (Value::Number(_), _) if namespace == "groupIdList" => {
                self.try_map_id("vXGroups", recorded, actual)
            }
            _ => recorded == actual,
        };
        if !is_equal {
            self.differences.push(format!("{location} is {actual}, recorded as {recorded}"));
        }
    }

    fn compare_field(
        &mut self,
        location: &str,
        namespace: &str,
        name: &str,
        recorded: &Value,
        actual: &Value,
    ) {
        let is_generated = name == "id"
            || name == "guid" && recorded.as_str().is_some_and(|guid| guid.len() == 36);
        let is_listed_in = |names: &str| names.split(' ').any(|listed_name| listed_name == name);
        let has_only_unsupported_fields = recorded
            .as_object()
            .is_some_and(|fields| fields.keys().all(|name| UNSUPPORTED_FIELDS.contains(name)));
        let is_unsupported = is_listed_in(UNSUPPORTED_FIELDS)
            && (name != "version" || namespace != "/policy")
            || name == "configs" && has_only_unsupported_fields;
        let is_in_both = !recorded.is_null() && !actual.is_null();
        if is_unsupported || is_in_both && is_listed_in(VARIABLE_FIELDS) {
            return;
        }
        if is_in_both && is_generated && self.try_map_id(namespace, recorded, actual) {
            return;
        }
        if is_generated {
            self.differences.push(format!(
                "{location} is {actual}, which is not the row recorded as {recorded}"
            ));
        } else {
            self.compare_values(location, name, recorded, actual);
        }
    }

    /// Maps `recorded` to `actual` in `namespace`. Returns false if either is already mapped to
    /// another id.
    fn try_map_id(&mut self, namespace: &str, recorded: &Value, actual: &Value) -> bool {
        self.actual_ids.entry((namespace.into(), recorded.clone())).or_insert(actual.clone())
            == actual
            && self
                .recorded_ids
                .entry((namespace.into(), actual.clone()))
                .or_insert(recorded.clone())
                == recorded
    }
}
