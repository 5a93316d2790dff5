//! Mapping an Atlas entity to a Ranger resource.

mod built_in;
mod custom;
mod parsed_name;
mod uri_formats;

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use ha_core::{Settings, SettingsError};
use ranger_client::tags::{Element, Resource};
use serde_json::Value;

use self::built_in::{BUILT_IN_MAPPERS, BuiltInMapper, COMPONENTS, ClusterFallback, NameFormat};
use self::custom::{CUSTOM_MAPPER_PREFIX, CustomMapper, read_custom_mappers};
use self::parsed_name::{ParsedElement, ParsedName};
use self::uri_formats::{OzoneParser, parse_hdfs_path, split_adls_name};
use super::entity::{Entity, EntityAttributes};

const KEY_PREFIX: &str = "ranger.tagsync.atlas.";
const MAPPER_CLASSES_KEY: &str = "ranger.tagsync.atlas.custom.resource.mappers";
const DEFAULT_CLUSTER_KEY: &str = "ranger.tagsync.atlas.default.cluster.name";
/// The maximum number of characters of a `qualifiedName` that an error message quotes.
const MAX_QUOTED_NAME_CHARS: usize = 300;

/// The enabled mappers, with the settings that choose the service.
pub struct Mappers {
    by_entity_type: HashMap<String, EntityMapper>,
    ozone_parser: OzoneParser,
    default_cluster: Option<String>,
    /// The value of each `*.instance.*.ranger.service` key.
    service_names_by_key: HashMap<String, String>,
}

enum EntityMapper {
    BuiltIn(&'static BuiltInMapper),
    Custom(Box<CustomMapper>),
}

impl Mappers {
    /// Reads the mappers' settings. A custom mapper overrides a built-in one for the same type.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        let custom_mappers = read_custom_mappers(settings)?;
        let components = list_enabled_components(settings, &custom_mappers)?;
        let mut by_entity_type = HashMap::new();
        for mapper in
            BUILT_IN_MAPPERS.iter().filter(|mapper| components.contains(&mapper.component))
        {
            by_entity_type.insert(mapper.entity_type.to_owned(), EntityMapper::BuiltIn(mapper));
        }
        for mapper in custom_mappers {
            by_entity_type
                .insert(mapper.entity_type.clone(), EntityMapper::Custom(Box::new(mapper)));
        }
        let service_keys = settings
            .keys_under(KEY_PREFIX)
            .filter(|key| key.contains(".instance.") && key.ends_with(".ranger.service"));
        Ok(Self {
            by_entity_type,
            ozone_parser: OzoneParser::from_settings(settings)?,
            default_cluster: settings.get(DEFAULT_CLUSTER_KEY).map(str::to_owned),
            service_names_by_key: service_keys
                .filter_map(|key| Some((key.clone(), settings.get(&key)?.to_owned())))
                .collect(),
        })
    }

    /// Whether a mapper for `entity_type` is enabled.
    pub fn has_mapper(&self, entity_type: &str) -> bool {
        self.by_entity_type.contains_key(entity_type)
    }

    /// Returns the resource of `entity`, without tags.
    ///
    /// Panics unless [`has_mapper`](Self::has_mapper) is true for the entity's type.
    pub fn map_entity(&self, entity: &Entity) -> Result<Resource> {
        let no_attributes = EntityAttributes::default();
        let attributes = entity.attributes.as_ref().unwrap_or(&no_attributes);
        let qualified_name = as_non_empty_str(&attributes.qualified_name).unwrap_or_default();
        self.build_resource(entity, qualified_name, attributes).with_context(|| {
            let truncated_name: String =
                qualified_name.chars().take(MAX_QUOTED_NAME_CHARS).collect();
            format!("cannot map the {} {truncated_name:?}", entity.type_name)
        })
    }

    fn build_resource(
        &self,
        entity: &Entity,
        qualified_name: &str,
        attributes: &EntityAttributes,
    ) -> Result<Resource> {
        let (component, cluster_fallback, parsed_name) = match &self.by_entity_type
            [&entity.type_name]
        {
            EntityMapper::BuiltIn(mapper) => {
                let parsed_name = self.parse_built_in_name(mapper, qualified_name, attributes)?;
                (mapper.component, mapper.cluster_fallback, parsed_name)
            }
            EntityMapper::Custom(mapper) => {
                let parsed_name = mapper.parse_name(qualified_name)?;
                (mapper.component.as_str(), ClusterFallback::DefaultCluster, parsed_name)
            }
        };
        let fallback_cluster = match cluster_fallback {
            ClusterFallback::Required => None,
            ClusterFallback::DefaultCluster => self.default_cluster.as_deref(),
            ClusterFallback::DefaultClusterOrNull => {
                self.default_cluster.as_deref().or(Some("null"))
            }
            ClusterFallback::QualifiedName => {
                Some(qualified_name).filter(|name| !name.contains('@'))
            }
        };
        let cluster = (parsed_name.cluster.filter(|cluster| !cluster.is_empty()))
            .or(fallback_cluster)
            .context("the name has no cluster")?;
        let build_element = |ParsedElement { name, value, is_recursive }| {
            ensure!(!value.is_empty(), "the name has no {name}");
            let values = [value.into()].into();
            Ok((Box::<str>::from(name), Element { values, is_recursive, is_excludes: false }))
        };
        Ok(Resource {
            guid: entity.guid.as_str().into(),
            service: self.resolve_service_name(component, cluster, attributes).into(),
            elements: parsed_name.elements.into_iter().map(build_element).collect::<Result<_>>()?,
            tags: Vec::new(),
        })
    }

    fn parse_built_in_name<'a>(
        &self,
        mapper: &BuiltInMapper,
        qualified_name: &'a str,
        attributes: &'a EntityAttributes,
    ) -> Result<ParsedName<'a>> {
        let (name_without_cluster, mut cluster) = match qualified_name.rsplit_once('@') {
            Some((name_without_cluster, cluster)) => (name_without_cluster, Some(cluster)),
            None => (qualified_name, None),
        };
        let element_count = mapper.elements.len();
        let hdfs_path;
        let values = match mapper.format {
            NameFormat::Unsplit => Some(vec![name_without_cluster]),
            NameFormat::Dots => Some(name_without_cluster.split('.').take(element_count).collect()),
            NameFormat::Hashes => {
                Some(name_without_cluster.split('#').take(element_count).collect())
            }
            NameFormat::ExactDots => {
                let values: Vec<_> =
                    name_without_cluster.trim_end_matches('.').split('.').collect();
                (values.len() == element_count).then_some(values)
            }
            NameFormat::DotsFromRight => {
                let mut values: Vec<_> = name_without_cluster
                    .trim_end_matches('.')
                    .rsplitn(element_count, '.')
                    .collect();
                values.reverse();
                Some(values)
            }
            NameFormat::Ozone => self.ozone_parser.split_name(name_without_cluster, element_count),
            NameFormat::Adls => split_adls_name(name_without_cluster),
            NameFormat::HdfsPath => {
                if cluster.is_none_or(str::is_empty) {
                    cluster = as_non_empty_str(&attributes.cluster_name);
                }
                let uri = if name_without_cluster.is_empty() {
                    as_non_empty_str(&attributes.path)
                } else {
                    Some(name_without_cluster)
                };
                hdfs_path = uri.and_then(parse_hdfs_path);
                hdfs_path.as_deref().map(|path| vec![path])
            }
        };
        let values = values.filter(|values| values.len() >= element_count).with_context(|| {
            format!("the name does not consist of {}", mapper.elements.join(", ").replace('*', ""))
        })?;
        let allows_recursion = mapper.format != NameFormat::Ozone
            || self.ozone_parser.is_key_recursive(name_without_cluster);
        let elements = mapper.elements.iter().zip(values).map(|(element, value)| ParsedElement {
            name: element.trim_end_matches('*'),
            value: value.to_owned(),
            is_recursive: element.ends_with('*') && allows_recursion,
        });
        Ok(ParsedName { cluster, elements: elements.collect() })
    }

    /// Returns the configured service name, or else `<cluster>_<component>`.
    fn resolve_service_name(
        &self,
        component: &str,
        cluster: &str,
        attributes: &EntityAttributes,
    ) -> String {
        let get_configured_name = |infix: &str| {
            let key = format!("{KEY_PREFIX}{component}.instance.{cluster}{infix}.ranger.service");
            self.service_names_by_key.get(&key).cloned()
        };
        let is_hdfs = component == "hdfs";
        let suffix = if is_hdfs { "hadoop" } else { component };
        let service = get_configured_name("").unwrap_or_else(|| format!("{cluster}_{suffix}"));
        match as_non_empty_str(&attributes.name_service_id) {
            Some(name_service_id) if is_hdfs && !name_service_id.trim().is_empty() => {
                get_configured_name(&format!(".nameservice.{name_service_id}"))
                    .unwrap_or_else(|| format!("{service}_{name_service_id}"))
            }
            _ => service,
        }
    }
}

/// Returns the default components, and those whose classes `MAPPER_CLASSES_KEY` lists.
fn list_enabled_components(
    settings: &Settings,
    custom_mappers: &[CustomMapper],
) -> Result<Vec<&'static str>, SettingsError> {
    let default_components = COMPONENTS.iter().filter(|component| component.is_default);
    let mut component_names: Vec<_> = default_components.map(|component| component.name).collect();
    for class in settings.list(MAPPER_CLASSES_KEY) {
        let relative_class = class.strip_prefix("org.apache.ranger.tagsync.");
        let has_class = |mapper: &CustomMapper| mapper.java_class.as_deref() == Some(class);
        match COMPONENTS.iter().find(|component| Some(component.java_class) == relative_class) {
            Some(component) => component_names.push(component.name),
            None if custom_mappers.iter().any(has_class) => {}
            // Without a mapper for `class`, a download would remove the resources that the class
            // has created.
            None => {
                let message = format!(
                    "cannot load the Java class {class}; declare an equivalent mapper under \
                     {CUSTOM_MAPPER_PREFIX}<entity type>, and set \
                     {CUSTOM_MAPPER_PREFIX}<entity type>.class to that class"
                );
                return Err(settings.invalid(MAPPER_CLASSES_KEY, message));
            }
        }
    }
    Ok(component_names)
}

fn as_non_empty_str(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Reads mappers from `settings`, whose keys are relative to `KEY_PREFIX`.
    fn read_mappers(settings: &[(&str, &str)]) -> Result<Mappers, String> {
        let pairs = settings.iter().map(|(key, value)| (format!("{KEY_PREFIX}{key}"), *value));
        Mappers::from_settings(&Settings::from_pairs(pairs)).map_err(|error| error.to_string())
    }

    fn map_name(mappers: &Mappers, entity_type: &str, qualified_name: &str) -> Result<Resource> {
        let attributes =
            EntityAttributes { qualified_name: qualified_name.into(), ..Default::default() };
        mappers.map_entity(&Entity {
            type_name: entity_type.to_owned(),
            attributes: Some(attributes),
            ..Entity::default()
        })
    }

    #[test]
    fn name_formats_handle_edge_cases() {
        let cases = [
            ("hive_db", "a.b.c@x@y", Some("y_hive: database=a")),
            ("hive_table", "a..b@y", None),
            ("hive_table", "a.b@", None),
            ("trino_schema", "a.b.@y", Some("y_trino: catalog=a schema=b")),
            ("hbase_column_family", "t@y", None),
            ("hdfs_path", "s3a://bucket@y", None),
            ("hdfs_path", "file:/a/../../b@y", Some("y_hadoop: path=/../b")),
            ("hdfs_path", "hdfs:///a/b:c/@y", Some("y_hadoop: path=/a/b:c")),
            ("adls_gen2_account", "abfs://c@host/p@y", Some("y_adls: storageaccount=host")),
            ("adls_gen2_container", "abfs://host@y", None),
            ("ozone_key", "o3fs://b.v.svc@y", None),
            ("kafka_topic", "", None),
        ];
        let mappers = read_mappers(&[]).unwrap();
        for (entity_type, name, expected) in cases {
            let actual = map_name(&mappers, entity_type, name).map(|resource| resource.to_string());
            assert_eq!(actual.ok().as_deref(), expected, "{entity_type} {name}");
        }
    }

    const ICEBERG_SETTINGS: [(&str, &str); 7] = [
        ("custom.resource.mappers", "com.example.Iceberg"),
        ("mapper.iceberg_table.class", "com.example.Iceberg"),
        ("mapper.iceberg_table.pattern", r"(\w+)/(\w+)@.*"),
        ("mapper.iceberg_table.component", "hive"),
        ("mapper.iceberg_table.element.database", "lake_$1"),
        ("mapper.iceberg_table.element.table", "$2"),
        ("mapper.iceberg_table.recursive", "table"),
    ];

    #[test]
    fn a_custom_mapper_replaces_a_java_class() {
        let mappers = read_mappers(&ICEBERG_SETTINGS).unwrap();
        let resource = map_name(&mappers, "iceberg_table", "hr/pay@prod").unwrap();
        assert_eq!(resource.to_string(), "prod_hive: database=lake_hr table=pay");
        let recursive_flags = resource.elements.iter().map(|(_, element)| element.is_recursive);
        assert_eq!(Vec::from_iter(recursive_flags), [false, true]);
        assert!(map_name(&mappers, "iceberg_table", "x/hr/pay@prod").is_err());
    }

    #[test]
    fn an_invalid_mapper_setting_is_rejected_with_its_key() {
        let invalid_settings = [
            ("custom.resource.mappers", "com.example.Other"),
            ("mapper.iceberg_table.pattern", "a)(b"),
            ("mapper.iceberg_table.patern", "a"),
            ("mapper.iceberg_table.element.table", "$3"),
            ("mapper.iceberg_table.recursive", "column"),
            ("mapper.iceberg_table.component", ""),
        ];
        for (key, value) in invalid_settings {
            let settings = [&ICEBERG_SETTINGS[..], &[(key, value)]].concat();
            let error = read_mappers(&settings).err().unwrap();
            assert!(error.contains(key), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ha_fuzz::build_seeded_config(300))]

        #[test]
        fn any_name_yields_all_elements_or_an_error(name in "(ofs://|hdfs://)?[aé./@#:]{0,12}") {
            let mappers = read_mappers(&[]).unwrap();
            for mapper in BUILT_IN_MAPPERS {
                if mappers.has_mapper(mapper.entity_type)
                    && let Ok(resource) = map_name(&mappers, mapper.entity_type, &name)
                {
                    prop_assert_eq!(resource.elements.iter().count(), mapper.elements.len());
                }
            }
        }
    }
}
