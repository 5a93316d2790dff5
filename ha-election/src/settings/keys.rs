//! The table of HA keys. Defaults, typo suggestions and the table in `docs/settings.md` use it.

use super::references::ExpansionMode;

/// Separates the service name from the name of a [`KeyDefinition`].
pub(super) const HA_INFIX: &str = ".server.ha.";

/// The minimum similarity, from 0 to 1, between an unknown key and the key suggested for it.
const MIN_SUGGESTION_SCORE: f64 = 0.65;

/// The definition of one `<name>.server.ha.*` key.
pub(super) struct KeyDefinition {
    /// The part after [`HA_INFIX`]. It ends in `<id>` for a per-instance key.
    pub name: &'static str,
    pub default: Option<&'static str>,
    pub expansion: ExpansionMode,
    #[cfg_attr(not(test), expect(dead_code, reason = "a test compares it with docs/settings.md"))]
    pub description: &'static str,
}

/// Defines one constant for each row, and `ALL_KEYS`. An empty `$default` means no default.
macro_rules! define_keys {
    ($($constant:ident $name:literal $default:literal $expansion:ident $description:literal;)*) => {
        $(pub(super) const $constant: &KeyDefinition = &KeyDefinition {
            name: $name,
            default: if $default.is_empty() { None } else { Some($default) },
            expansion: ExpansionMode::$expansion,
            description: $description,
        };)*
        pub(super) const ALL_KEYS: &[&KeyDefinition] = &[$($constant),*];
    };
}

define_keys! {
    ENABLED "enabled" "" Full
        "`false`: always active, without ZooKeeper. Unset: `true` if `ids` lists two or more instances";
    IDS "ids" "" Full
        "Comma-separated instance ids. Optional with `enabled=true` and `--id`";
    ID "id" "" Full
        "This instance's id, as an alternative to `--id`. Never set it in a file that instances share";
    ADDRESS "address.<id>" "" Full
        "The `host:port` of an instance's status server";
    PRIORITY "priority.<id>" "0" Full
        "When there is no leader, the highest priority is elected. A negative priority never leads";
    CONNECT "zookeeper.connect" "" Full
        "The ensemble, as `host:port,host:port`, with an optional `/chroot`. The port defaults to 2181";
    ROOT "zookeeper.zkroot" "/apacheranger.service.name_zkroot" Full
        "The election's root node. Use a different one for each service";
    SESSION_TIMEOUT "zookeeper.session.timeout.ms" "20000" Full
        "The requested session timeout. The server may negotiate a different one";
    RETRY_DELAY "zookeeper.retry.sleeptime.ms" "1000" Full
        "The backoff delay after a failed ZooKeeper operation";
    MAX_RETRIES "zookeeper.num.retries" "3" Full
        "The number of retries for one operation. Attempts to rejoin the election are unlimited";
    ACL "zookeeper.acl" "" Full
        "The `scheme:id` that gets all permissions on the election's nodes. Unset: every client does";
    AUTH "zookeeper.auth" "" EnvironmentOnly
        "Digest credentials, as `digest:user:password`";
    STOP_TIMEOUT "stop.timeout.ms" "10000" Full
        "The time limit for the transition to passive, after which the work is killed";
    DRAIN "drain.ms" "" Full
        "The delay before a handover while a write may still be in flight. Unset: 3000 for the daemons";
    STALL_TIMEOUT "stall.timeout.ms" "" Full
        "The time without progress after which the work counts as stalled. Unset: 600000 for the daemons, and no limit for `hactl exec`";
    HEALTH_COMMAND "health.command" "" Disabled
        "A shell command that checks this instance's health";
    HEALTH_INTERVAL "health.interval.ms" "2000" Full
        "The interval between runs of `health.command`";
    NOTIFY_COMMAND "notify.command" "" Disabled
        "A shell command that runs on each role change or failed run";
    NOTIFY_TIMEOUT "notify.timeout.ms" "10000" Full
        "The time limit for one run of `notify.command`";
    RUNTIME_DIR "runtime.dir" "" Full
        "The directory of the runtime state file, which `hactl release` reads. Unset: `$RUNTIME_DIRECTORY`, else `/run/ranger-ha` for root and `/tmp/ranger-ha-<uid>` for other users";
    STATE_DIR "state.dir" "" Full
        "The directory of the persistent state when HA is off. Unset: `$STATE_DIRECTORY`, else `runtime.dir` if set, else `ranger-ha` in `$XDG_STATE_HOME` or `~/.local/state`";
    HTTP_PORT "http.port" "" Full
        "This instance's port. It distinguishes instances on one host, and applies if the address has no port";
    HTTP_BIND "http.bind" "" Full
        "The `host` or `host:port` to listen on. Unset: this instance's address, or loopback when HA is off";
    HTTP_TOKEN "http.token" "" EnvironmentOnly
        "The bearer token that authorizes commands over HTTP. Unset: the status server is read-only";
    SSL_ENABLED "ssl.enabled" "false" Full
        "The status server uses TLS, and its address is published with `https`";
    SSL_KEY_STORE "ssl.keystore.file" "" Full
        "The status server's private key and certificate. Unset: UserSync's or TagSync's `keystore.file`";
    SSL_KEY_STORE_PASSWORD "ssl.keystore.password" "" EnvironmentOnly
        "The password of `ssl.keystore.file`";
    HTTPS_PORT "https.port" "" Full
        "Replaces `http.port` when `ssl.enabled` is `true`";
}

impl KeyDefinition {
    /// Returns `name` with `<id>` replaced by `id`.
    pub fn format_for_id(&self, id: &str) -> String {
        self.name.replace("<id>", id)
    }

    /// Whether the key holds a secret, and so has a `<name>.file` variant. Only secrets use
    /// [`ExpansionMode::EnvironmentOnly`].
    fn is_secret(&self) -> bool {
        self.expansion == ExpansionMode::EnvironmentOnly
    }
}

/// Whether `key` is a valid `<name>.server.ha.*` key, for any `<name>`.
pub fn is_election_key(key: &str) -> bool {
    key.split_once(HA_INFIX).is_some_and(|(_, key_name)| is_known_key(key_name))
}

/// Returns `<service_name>.server.ha.<key_name>`.
pub(super) fn qualify_key(service_name: &str, key_name: &str) -> String {
    format!("{service_name}{HA_INFIX}{key_name}")
}

/// Whether `key_name`, the part of a key after [`HA_INFIX`], is in the table.
pub(super) fn is_known_key(key_name: &str) -> bool {
    ALL_KEYS.iter().any(|key| match key.name.strip_suffix("<id>") {
        Some(prefix) => key_name.strip_prefix(prefix).is_some_and(|id| !id.is_empty()),
        None if key.is_secret() => key_name.strip_suffix(".file").unwrap_or(key_name) == key.name,
        None => key_name == key.name,
    })
}

/// Returns the known key name that is most similar to `unknown_name`, if one is similar enough.
pub(super) fn suggest_key(unknown_name: &str) -> Option<String> {
    let id = unknown_name.split_once('.').map_or("<id>", |(_, id)| id);
    let unknown_name = unknown_name.to_ascii_lowercase();
    let compute_score = |known_name: &str| {
        let similarity = strsim::normalized_damerau_levenshtein(&unknown_name, known_name);
        // A name with omitted segments, such as `connect` for `zookeeper.connect`, has a large edit
        // distance but is a likely match.
        let is_known_segment =
            |segment| known_name.split('.').any(|known_segment| known_segment == segment);
        if unknown_name.split('.').all(is_known_segment) {
            0.7 + similarity / 4.0
        } else {
            similarity
        }
    };
    // `max_by` returns the last maximum, so `rev` breaks ties in favour of the earlier table row.
    ALL_KEYS
        .iter()
        .rev()
        .map(|key| (compute_score(&key.format_for_id(&id.to_ascii_lowercase())), key))
        .filter(|(score, _)| *score >= MIN_SUGGESTION_SCORE)
        .max_by(|(left_score, _), (right_score, _)| left_score.total_cmp(right_score))
        .map(|(_, key)| key.format_for_id(id))
}
