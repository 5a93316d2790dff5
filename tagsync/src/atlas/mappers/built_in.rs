//! The table of the mappers that Ranger's TagSync includes.

use ClusterFallback::{DefaultCluster, DefaultClusterOrNull, QualifiedName, Required};
use NameFormat::{Adls, Dots, DotsFromRight, ExactDots, Hashes, HdfsPath, Ozone, Unsplit};

/// How the part of a `qualifiedName` before `@cluster` is split into element values.
#[derive(Clone, Copy, PartialEq)]
pub enum NameFormat {
    /// The entire name is the only value.
    Unsplit,
    /// The values are separated by `.`. Extra segments are ignored.
    Dots,
    /// The values are separated by `.`. Extra segments are an error.
    ExactDots,
    /// The values are separated by `.`. Extra segments belong to the first value.
    DotsFromRight,
    /// The values are separated by `#`. Extra segments are ignored.
    Hashes,
    /// A Hadoop path, with or without a scheme and an authority.
    HdfsPath,
    /// An `ofs://` or `o3fs://` URI.
    Ozone,
    /// A URI of the form `scheme://container@account/directory`.
    Adls,
}

/// The cluster of an entity whose `qualifiedName` has none.
#[derive(Clone, Copy, PartialEq)]
pub enum ClusterFallback {
    /// There is no fallback, so the entity is invalid.
    Required,
    /// The value of `default.cluster.name`.
    DefaultCluster,
    /// The value of `default.cluster.name`, or the string `null` if that is not set.
    DefaultClusterOrNull,
    /// The `qualifiedName` itself, if it has no `@`.
    QualifiedName,
}

/// The mapping of one entity type.
pub struct BuiltInMapper {
    /// The Atlas entity type.
    pub entity_type: &'static str,
    /// The key into [`COMPONENTS`], and the suffix of the default service name.
    pub component: &'static str,
    /// How the `qualifiedName` is split into element values.
    pub format: NameFormat,
    /// The cluster to use if the `qualifiedName` has none.
    pub cluster_fallback: ClusterFallback,
    /// The element names, in the order of the values. A trailing `*` marks a recursive element.
    pub elements: &'static [&'static str],
}

impl BuiltInMapper {
    const fn new(
        entity_type: &'static str,
        component: &'static str,
        format: NameFormat,
        cluster_fallback: ClusterFallback,
        elements: &'static [&'static str],
    ) -> Self {
        Self { entity_type, component, format, cluster_fallback, elements }
    }
}

/// All built-in mappers.
#[rustfmt::skip]
pub const BUILT_IN_MAPPERS: &[BuiltInMapper] = &[
    BuiltInMapper::new("hive_db",             "hive",  Dots,          Required,       &["database"]),
    BuiltInMapper::new("hive_table",          "hive",  Dots,          Required,       &["database", "table"]),
    BuiltInMapper::new("hive_column",         "hive",  Dots,          Required,       &["database", "table", "column"]),
    BuiltInMapper::new("hdfs_path",           "hdfs",  HdfsPath,      DefaultCluster, &["path*"]),
    BuiltInMapper::new("hbase_table",         "hbase", Unsplit,       Required,       &["table"]),
    BuiltInMapper::new("hbase_column_family", "hbase", DotsFromRight, Required,       &["table", "column-family"]),
    BuiltInMapper::new("hbase_column",        "hbase", DotsFromRight, Required,       &["table", "column-family", "column"]),
    BuiltInMapper::new("kafka_topic",         "kafka", Unsplit,       DefaultCluster, &["topic*"]),
    BuiltInMapper::new("ozone_volume",        "ozone", Ozone,         Required,       &["volume"]),
    BuiltInMapper::new("ozone_bucket",        "ozone", Ozone,         Required,       &["volume", "bucket"]),
    BuiltInMapper::new("ozone_key",           "ozone", Ozone,         Required,       &["volume", "bucket", "key*"]),
    BuiltInMapper::new("adls_gen2_account",   "adls",  Adls,          Required,       &["storageaccount"]),
    BuiltInMapper::new("adls_gen2_container", "adls",  Adls,          Required,       &["storageaccount", "container"]),
    BuiltInMapper::new("adls_gen2_directory", "adls",  Adls,          Required,       &["storageaccount", "container", "relativepath*"]),
    BuiltInMapper::new("trino_catalog",       "trino", ExactDots,     QualifiedName,  &["catalog"]),
    BuiltInMapper::new("trino_schema",        "trino", ExactDots,     QualifiedName,  &["catalog", "schema"]),
    BuiltInMapper::new("trino_table",         "trino", ExactDots,     QualifiedName,  &["catalog", "schema", "table"]),
    BuiltInMapper::new("trino_column",        "trino", ExactDots,     QualifiedName,  &["catalog", "schema", "table", "column"]),
    BuiltInMapper::new("storm_topology",      "storm", Unsplit,       DefaultCluster, &["topology*"]),
    BuiltInMapper::new("json_object", "nestedstructure", Hashes, DefaultClusterOrNull, &["schema"]),
    BuiltInMapper::new("json_field",  "nestedstructure", Hashes, DefaultClusterOrNull, &["schema", "field"]),
];

/// A group of built-in mappers that corresponds to one Java class in Ranger's TagSync.
pub struct MapperComponent {
    /// The value of [`BuiltInMapper::component`].
    pub name: &'static str,
    /// Whether the component is enabled even if `custom.resource.mappers` does not list
    /// `java_class`.
    pub is_default: bool,
    /// The class name after `org.apache.ranger.tagsync.`.
    pub java_class: &'static str,
}

/// All components. A mapper whose component is not listed here is never used.
#[rustfmt::skip]
pub const COMPONENTS: &[MapperComponent] = &[
    MapperComponent { name: "hive",  is_default: true,  java_class: "source.atlas.AtlasHiveResourceMapper" },
    MapperComponent { name: "hdfs",  is_default: true,  java_class: "source.atlas.AtlasHdfsResourceMapper" },
    MapperComponent { name: "hbase", is_default: true,  java_class: "source.atlas.AtlasHbaseResourceMapper" },
    MapperComponent { name: "kafka", is_default: true,  java_class: "source.atlas.AtlasKafkaResourceMapper" },
    MapperComponent { name: "ozone", is_default: true,  java_class: "source.atlas.AtlasOzoneResourceMapper" },
    MapperComponent { name: "adls",  is_default: true,  java_class: "source.atlas.AtlasAdlsResourceMapper" },
    MapperComponent { name: "trino", is_default: true,  java_class: "source.atlas.AtlasTrinoResourceMapper" },
    MapperComponent { name: "storm", is_default: false, java_class: "source.atlas.AtlasStormResourceMapper" },
    MapperComponent { name: "nestedstructure", is_default: false, java_class: "nestedstructureplugin.AtlasNestedStructureResourceMapper" },
];
