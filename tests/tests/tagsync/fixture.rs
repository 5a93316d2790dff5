//! Fixtures and assertions that the TagSync tests share.

use std::collections::BTreeMap;
use std::fs;

use ha_tests::{
    Admin, Atlas, Deployment, Instance, Kafka, Output, Topic, ZooKeeper, get_recording_path,
    wait_until,
};
use serde_json::{Value, json};

pub const IMPORT_PATH: &str = "/service/tags/importservicetags/";
/// Matches tag imports in `Fault::for_requests_matching`.
pub const IMPORT_REQUEST: &str = "PUT /service/tags/importservicetags";

/// Creates the settings of one instance without HA.
pub fn create_standalone_deployment(admin: &Admin) -> Deployment {
    Deployment::without_ha("ranger-tagsync").with_settings(admin.tagsync_settings())
}

/// Creates the settings of two instances in one election.
pub fn create_ha_deployment(admin: &Admin) -> Deployment {
    Deployment::with_election("ranger-tagsync", ZooKeeper::get_shared(), 2)
        .with_settings(admin.tagsync_settings())
}

/// Creates an Admin that has `hive_services` and no tags.
pub fn create_admin(hive_services: &[&str]) -> Admin {
    let admin = Admin::new_empty();
    hive_services.iter().for_each(|name| admin.create_service(name, "hive"));
    admin
}

/// Runs `tagsync` as `id1` with `args` and `--format json`.
pub fn run_tagsync(deployment: &Deployment, args: &[&str]) -> Output {
    deployment.run_program("tagsync", &[args, &["--format", "json"]].concat(), "id1")
}

/// Runs `tagsync once`, asserts that it succeeds, and returns its report.
#[track_caller]
pub fn run_once(deployment: &Deployment) -> Value {
    run_tagsync(deployment, &["once"]).expect_exit_code(0).parse_json()
}

/// Returns each resource in Admin as `service/value.value+TAG+TAG`, sorted.
pub fn list_resources(admin: &Admin) -> Vec<String> {
    let mut lines = Vec::new();
    for (service, resources) in admin.dump_tags().as_object().unwrap() {
        for resource in resources.as_array().unwrap() {
            let elements = BTreeMap::from_iter(resource["resourceElements"].as_object().unwrap());
            let values = elements.values().map(|element| element["values"][0].as_str().unwrap());
            let tags = resource["tags"].as_array().unwrap().iter();
            let tags: String =
                tags.map(|tag| format!("+{}", tag["type"].as_str().unwrap())).collect();
            lines.push(format!("{service}/{}{tags}", Vec::from_iter(values).join(".")));
        }
    }
    lines.sort();
    lines
}

/// Waits until [`list_resources`] returns `expected`.
#[track_caller]
pub fn wait_for_resources(admin: &Admin, expected: &[&str]) {
    wait_until(&format!("Admin has {expected:?}"), || list_resources(admin) == expected);
}

/// Waits until `/status` has a `last_error` whose message contains `fragment`.
#[track_caller]
pub fn wait_for_error_containing(daemon: &Instance, fragment: &str) {
    daemon.wait_for_status(&format!("reports an error containing {fragment:?}"), |status| {
        status["last_error"]["message"].as_str().is_some_and(|message| message.contains(fragment))
    });
}

/// Waits until `/status` has a `last_error`.
#[track_caller]
pub fn wait_for_any_error(daemon: &Instance) {
    daemon.wait_for_status("reports an error", |status| !status["last_error"].is_null());
}

/// Waits until `/status` has no `last_error`.
#[track_caller]
pub fn wait_for_no_error(daemon: &Instance) {
    daemon.wait_for_status("reports no error", |status| status["last_error"].is_null());
}

/// Waits until the metric `name` in `/status` equals `expected`.
#[track_caller]
pub fn wait_for_metric(daemon: &Instance, name: &str, expected: f64) {
    daemon.wait_for_status(&format!("reports {name} = {expected}"), |status| {
        status["measures"][name] == expected
    });
}

/// Whether `array` has a string that contains `fragment`.
pub fn has_item_containing(array: &Value, fragment: &str) -> bool {
    array.as_array().into_iter().flatten().any(|item| item.as_str().unwrap().contains(fragment))
}

/// Enables the file source, with the file that [`write_tag_file`] writes.
pub fn enable_file_source(deployment: Deployment) -> Deployment {
    let path = deployment.dir().join("tags.json");
    deployment
        .with_setting("ranger.tagsync.source.file", "Enabled")
        .with_setting("ranger.tagsync.source.file.filename", path.display())
        .with_setting("ranger.tagsync.source.file.check.interval.millis", 200)
}

/// Overwrites the tag file of `deployment`.
pub fn write_tag_file(deployment: &Deployment, content: impl ToString) {
    fs::write(deployment.dir().join("tags.json"), content.to_string()).unwrap();
}

/// Builds a tag file for the service `c_hive`. Each of `databases` is `name+TAG+TAG`.
pub fn build_document(operation: &str, databases: &[impl AsRef<str>]) -> Value {
    let mut document = json!({"op": operation, "serviceName": "c_hive", "serviceResources": []});
    let mut tag_id = 0;
    for (resource_id, database) in databases.iter().enumerate() {
        let mut parts = database.as_ref().split('+');
        let name = parts.next().unwrap();
        document["serviceResources"].as_array_mut().unwrap().push(json!({
            "id": resource_id,
            "guid": format!("file-{name}"),
            "resourceElements": {"database": {"values": [name]}},
        }));
        let mut tag_ids = Vec::new();
        for tag_type in parts {
            tag_id += 1;
            document["tagDefinitions"][tag_id.to_string()] = json!({"name": tag_type});
            document["tags"][tag_id.to_string()] = json!({"type": tag_type});
            tag_ids.push(tag_id);
        }
        document["resourceToTagIds"][resource_id.to_string()] = tag_ids.into();
    }
    document
}

/// Creates an Admin with the service `c_hive`, a topic, and a standalone deployment that reads the
/// topic.
pub fn set_up_kafka_source(partition_count: i32) -> (Admin, Topic, Deployment) {
    let topic = Kafka::get_shared().create_topic(partition_count);
    let admin = create_admin(&["c_hive"]);
    let deployment = create_standalone_deployment(&admin).with_settings(topic.settings());
    (admin, topic, deployment)
}

/// Builds the notification that sets the tags of `entity`, which is `[guid=]name@cluster+TAG+TAG`.
pub fn build_tag_record(entity: &str) -> String {
    Atlas::build_classification_notification(entity)
}

/// Applies [`build_tag_record`] to each of `entities`.
pub fn build_tag_records(entities: &[&str]) -> Vec<String> {
    entities.iter().copied().map(build_tag_record).collect()
}

/// Builds the `ENTITY_DELETE` notification of `entity`.
pub fn build_delete_record(entity: &str) -> String {
    let mut entity = Atlas::build_entity(entity);
    entity["status"] = "DELETED".into();
    Atlas::build_notification("ENTITY_DELETE", entity)
}

/// Waits until the committed offset of partition 0 equals `offset`.
#[track_caller]
pub fn wait_for_commit(topic: &Topic, offset: i64) {
    wait_until(&format!("offset {offset} is committed"), || {
        topic.get_committed_offset(0) == Some(offset)
    });
}

/// A recorded test case, identified by its directory name. The directory contains the input, and
/// the tags that Ranger's TagSync produced from that input.
pub struct RecordedCase(pub &'static str);

impl RecordedCase {
    /// Returns the content of `file_name` in the case's directory.
    pub fn read_text(&self, file_name: &str) -> String {
        fs::read_to_string(get_recording_path(&format!("tagsync/{}/{file_name}", self.0))).unwrap()
    }

    fn read_json(&self, file_name: &str) -> Value {
        serde_json::from_str(&self.read_text(file_name)).unwrap()
    }

    /// Creates an Admin with the case's services, and a deployment with its settings.
    pub fn create_admin_and_deployment(&self) -> (Admin, Deployment) {
        let admin = Admin::new_empty();
        for service in self.read_json("services.json").as_array().unwrap() {
            admin.create_service(
                service["name"].as_str().unwrap(),
                service["type"].as_str().unwrap(),
            );
        }
        let deployment = create_standalone_deployment(&admin)
            .with_config_file(get_recording_path(&format!("tagsync/{}/site.properties", self.0)));
        (admin, deployment)
    }

    /// Asserts that `admin` has exactly the recorded tags.
    #[track_caller]
    pub fn assert_expected_tags(&self, admin: &Admin) {
        assert_eq!(admin.dump_tags(), self.read_json("expected.json"), "in the case {}", self.0);
    }
}
