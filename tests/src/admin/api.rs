//! Admin's built-in logins, and the request that creates a service.

use serde_json::{Value, json};

pub(super) const ADMIN_LOGIN: &str = "admin";
pub(super) const USERSYNC_LOGIN: &str = "rangerusersync";
pub(super) const TAGSYNC_LOGIN: &str = "rangertagsync";

pub(super) const SERVICES_PATH: &str = "/service/public/v2/api/service";

/// Each service type requires some of these keys. Their values are placeholders, because Admin
/// connects to a service only on request.
const REQUIRED_CONFIG_KEYS: &str = "password jdbc.driverClassName jdbc.url fs.default.name \
    nimbus.url hadoop.security.authorization hadoop.security.authentication \
    hbase.security.authentication hbase.zookeeper.property.clientPort hbase.zookeeper.quorum \
    zookeeper.znode.parent zookeeper.connect ozone.om.http-address";

/// Builds the request body that creates the service `service_name`.
pub(super) fn build_service(service_name: &str, service_type: &str) -> Value {
    let mut configs: Value = REQUIRED_CONFIG_KEYS.split(' ').map(|key| (key, "none")).collect();
    // Admin would create a user for any other `username`.
    configs["username"] = ADMIN_LOGIN.into();
    json!({"name": service_name, "type": service_type, "configs": configs})
}
