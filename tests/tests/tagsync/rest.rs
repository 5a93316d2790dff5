//! The Atlas REST source.

use ha_tests::{Admin, Atlas, Deployment, allocate_port, wait_for_single_active, wait_until};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::fixture::*;

const INTERVAL_KEY: &str = "ranger.tagsync.source.atlasrest.download.interval.millis";

/// Creates an Atlas that serves `entities` in pages of two, and syncs them to a new Admin.
fn set_up_rest_source(entities: &[&str]) -> (Admin, Atlas, Deployment) {
    let admin = create_admin(&["c_hive", "d_hive"]);
    let atlas = Atlas::with_types(&["X", "Y"]);
    let deployment = create_standalone_deployment(&admin).with_settings(atlas.settings());
    atlas.lock_state().max_page_size = Some(2);
    atlas.set_entities(entities);
    run_once(&deployment);
    (admin, atlas, deployment)
}

#[test]
fn recorded_downloads_produce_the_same_tags_as_java_and_a_rerun_writes_nothing() {
    for case in [RecordedCase("rest-mappers"), RecordedCase("rest-supertypes")] {
        let (admin, deployment) = case.create_admin_and_deployment();
        let atlas = Atlas::with_types(&[]);
        let entities: Vec<Box<RawValue>> =
            serde_json::from_str(&case.read_text("entities.json")).unwrap();
        atlas.lock_state().entities = entities.iter().map(ToString::to_string).collect();
        atlas.lock_state().type_definitions = case.read_text("typedefs.json");
        let deployment = deployment.with_settings(atlas.settings());
        run_once(&deployment);
        case.assert_expected_tags(&admin);
        let write_count = admin.journal().list_writes().len();
        run_once(&deployment);
        assert_eq!(admin.journal().list_writes().len(), write_count);
    }
}

#[test]
fn stale_resources_are_removed_only_from_downloaded_services() {
    let (admin, atlas, deployment) = set_up_rest_source(&["a@c+X+Y", "b@c+X", "e@c+X"]);
    let mut document = build_document("add_or_update", &["other+X"]);
    document["serviceName"] = "d_hive".into();
    admin.put_json(IMPORT_PATH, &document);
    atlas.set_entities(["a@c+X", "b@c"]);
    assert_eq!(
        run_once(&deployment)["changes"],
        json!({"resources_removed": 2, "resources_updated": 1})
    );
    assert_eq!(list_resources(&admin), ["c_hive/a+X", "d_hive/other+X"]);

    atlas.set_entities([""; 0]);
    assert_eq!(
        run_tagsync(&deployment, &["plan"]).parse_json()["changes"][0]["tags_removed"],
        json!(["X"])
    );
    run_once(&deployment);
    assert_eq!(list_resources(&admin), ["d_hive/other+X"]);
}

#[test]
fn a_new_leader_downloads_immediately_and_inherits_the_downloaded_service_list() {
    let (admin, atlas) = (create_admin(&["c_hive", "d_hive"]), Atlas::with_types(&["X"]));
    atlas.set_entities(["a@c+X", "b@d+X"]);
    let deployment = create_ha_deployment(&admin).with_settings(atlas.settings());
    let daemons = deployment.start_all("tagsync");
    wait_for_resources(&admin, &["c_hive/a+X", "d_hive/b+X"]);
    atlas.set_entities(["a@c+X"]);
    daemons[wait_for_single_active(&daemons)].terminate_and_wait();
    wait_for_resources(&admin, &["c_hive/a+X"]);
}

#[test]
fn a_failed_download_changes_nothing_and_is_retried() {
    let (admin, atlas, deployment) = set_up_rest_source(&["a@c+X", "b@c+X", "e@c+X"]);
    atlas.set_entities(["a@c+Y", "b@c+X", "e@c+X"]);
    let first_page = format!(r#"{{"entities":[{}]}}"#, atlas.lock_state().entities[0]);
    let invalid_responses =
        [(500, "{}"), (200, "<html>"), (200, "{}"), (200, r#"{"entities":[{"#), (200, &first_page)];
    for (status, body) in invalid_responses.map(|(status, body)| (status, body.to_owned())) {
        let search_hook = move |offset, _: &mut _| (offset > 0).then(|| (status, body.clone()));
        atlas.lock_state().on_search = Some(Box::new(search_hook));
        run_tagsync(&deployment, &["once"]).expect_exit_code(1);
        assert_eq!(list_resources(&admin), ["c_hive/a+X", "c_hive/b+X", "c_hive/e+X"]);
    }
    let daemon = deployment.start_daemon("tagsync", "id1");
    wait_for_any_error(&daemon);
    atlas.lock_state().on_search = None;
    wait_for_resources(&admin, &["c_hive/a+Y", "c_hive/b+X", "c_hive/e+X"]);
}

#[test]
fn an_incomplete_download_adds_but_removes_no_resource() {
    let build_entity_without = |field: &str| {
        let mut entity = Atlas::build_entity("e@c+X");
        entity.as_object_mut().unwrap().remove(field);
        entity
    };
    let redacted_entity = json!({"typeName": "hive_db", "guid": "-1", "attributes": {}});
    let invalid_entities = [
        redacted_entity,
        Atlas::build_entity("e@c+UNKNOWN"),
        build_entity_without("classifications"),
        Atlas::build_entity("b@c+X"),
    ];
    let (admin, atlas, deployment) = set_up_rest_source(&["a@c+X", "b@c+X", "e@c+X"]);
    for entity in invalid_entities {
        atlas.set_entities(["a@c+Y", "b@c+X"]);
        atlas.lock_state().entities.push(entity.to_string());
        assert!(
            has_item_containing(&run_once(&deployment)["warnings"], "removes no resource"),
            "{entity}"
        );
        assert_eq!(list_resources(&admin), ["c_hive/a+Y", "c_hive/b+X", "c_hive/e+X"]);
    }
    // The first entity is deleted between two page requests, so that neither page contains the
    // third entity.
    atlas.set_entities(["a@c+Y", "b@c+X", "e@c+X"]);
    let delete_first_entity = |offset, entities: &mut Vec<String>| {
        if offset == 2 {
            entities.remove(0);
        }
        None
    };
    atlas.lock_state().on_search = Some(Box::new(delete_first_entity));
    assert!(has_item_containing(&run_once(&deployment)["warnings"], "changed between two pages"));
    assert_eq!(list_resources(&admin).len(), 3);
}

#[test]
fn a_mass_removal_is_held_until_it_is_allowed() {
    let (admin, atlas, deployment) = set_up_rest_source(&[]);
    atlas.lock_state().max_page_size = None;
    atlas.set_entities((0..120).map(|index| format!("db{index}@c+X")));
    run_once(&deployment);
    atlas.set_entities(["new@c+X"]);
    assert_eq!(run_once(&deployment)["held"]["removals"], 120);
    assert_eq!(list_resources(&admin).len(), 121);
    run_tagsync(&deployment, &["once", "--allow-removals"]).expect_exit_code(0);
    assert_eq!(list_resources(&admin), ["c_hive/new+X"]);
}

#[test]
fn swapped_names_and_changed_guids_end_with_the_guids_of_atlas() {
    let (admin, atlas, deployment) = set_up_rest_source(&["1=a@c+X", "2=b@c+Y", "3=e@c+X"]);
    atlas.set_entities(["1=b@c+X", "2=a@c+Y", "4=e@c+X"]);
    run_once(&deployment);
    assert_eq!(list_resources(&admin), ["c_hive/a+Y", "c_hive/b+X", "c_hive/e+X"]);
    let guids = admin.dump_tags()["c_hive"]
        .as_array()
        .unwrap()
        .iter()
        .map(|resource| resource["guid"].clone())
        .collect::<Value>();
    assert_eq!(guids, json!(["guid-1", "guid-2", "guid-4"]));
}

#[test]
fn an_invalid_period_skips_only_its_entity_and_an_expired_period_is_stored() {
    let (admin, atlas, deployment) = set_up_rest_source(&[]);
    let build_entity_with_period = |entity_spec: &str, period: Value| {
        let mut entity = Atlas::build_entity(entity_spec);
        entity["classifications"][0]["validityPeriods"] = json!([period]);
        entity.to_string()
    };
    atlas.lock_state().entities = vec![
        build_entity_with_period("a@c+X", json!({"endTime": "2020/01/01 00:00:00"})),
        build_entity_with_period(
            "b@c+X",
            json!({"endTime": "2090/01/01 00:00:00", "timeZone": "PST"}),
        ),
    ];
    assert!(has_item_containing(&run_once(&deployment)["warnings"], "Skipped c_hive: database=b"));
    assert_eq!(list_resources(&admin), ["c_hive/a+X"]);
    let period = &admin.dump_tags()["c_hive"][0]["tags"][0]["validityPeriods"][0];
    assert_eq!(period["endTime"], "2020/01/01 00:00:00");
}

#[test]
fn a_federated_hdfs_path_maps_to_the_service_of_its_name_service() {
    let (admin, atlas, deployment) = set_up_rest_source(&[]);
    admin.create_service("c_hadoop_hot", "hdfs");
    let mut entity = Atlas::build_entity("hdfs://hot/logs@c+X");
    entity["typeName"] = "hdfs_path".into();
    entity["attributes"]["nameServiceId"] = "hot".into();
    atlas.lock_state().entities = vec![entity.to_string()];
    run_once(&deployment);
    assert_eq!(list_resources(&admin), ["c_hadoop_hot//logs+X"]);
    assert!(has_item_containing(&atlas.lock_state().searches[0]["attributes"], "nameServiceId"));
}

#[test]
fn a_definition_has_the_attributes_of_all_its_tags() {
    let (admin, atlas, deployment) = set_up_rest_source(&[]);
    let attributes =
        json!([{"name": "level", "typeName": "int"}, {"name": "owner", "typeName": "string"}]);
    let type_definitions =
        json!({"classificationDefs": [{"name": "X", "attributeDefs": attributes}]});
    atlas.lock_state().type_definitions = type_definitions.to_string();
    let attribute_values =
        [("a@c+X", Value::Null), ("b@c+X", json!({"level": 3})), ("e@c+X", json!({"owner": "hr"}))];
    let entities = attribute_values.map(|(entity_spec, values)| {
        let mut entity = Atlas::build_entity(entity_spec);
        entity["classifications"][0]["attributes"] = values;
        entity.to_string()
    });
    atlas.lock_state().entities = entities.into();
    run_once(&deployment);
    assert_eq!(list_resources(&admin), ["c_hive/a+X", "c_hive/b+X", "c_hive/e+X"]);
    let last_import = admin.journal().list_writes().pop().unwrap().parse_json();
    let definition = last_import["tagDefinitions"].as_object().unwrap().values().next().unwrap();
    assert_eq!(
        definition["attributeDefs"],
        json!([{"name": "level", "type": "int"}, {"name": "owner", "type": "string"}])
    );
}

#[test]
fn passive_and_unreachable_atlas_urls_are_skipped_and_downloads_repeat() {
    let (admin, atlas, deployment) = set_up_rest_source(&[]);
    let passive_atlas = Atlas::with_types(&["X", "Y"]);
    passive_atlas.lock_state().on_search = Some(Box::new(|_, _| Some((307, String::new()))));
    let urls =
        format!("http://127.0.0.1:{}, {}/,{}", allocate_port(), passive_atlas.url(), atlas.url());
    let deployment = deployment
        .with_setting("ranger.tagsync.source.atlasrest.endpoint", urls)
        .with_setting(INTERVAL_KEY, 100);
    assert!(
        run_tagsync(&deployment, &["check"]).expect_exit_code(0).stdout.contains("passive Atlas")
    );
    let deployment_with_wrong_password =
        deployment.clone().with_setting("ranger.tagsync.source.atlasrest.password", "wrong");
    assert!(
        run_tagsync(&deployment_with_wrong_password, &["check"])
            .expect_exit_code(1)
            .stdout
            .contains("authentication failed for admin")
    );

    // Atlas has no entities, so each download sends one search.
    let search_count = atlas.lock_state().searches.len();
    let _daemon = deployment.start_daemon("tagsync", "id1");
    wait_until("the daemon has downloaded three times", || {
        atlas.lock_state().searches.len() >= search_count + 3
    });
    atlas.set_entities(["a@c+X"]);
    wait_for_resources(&admin, &["c_hive/a+X"]);
}
