//! The configuration and the metrics of the notification topic, which all terms share.

use std::fmt::Display;

use anyhow::Result;
use ha_core::{Settings, SettingsError};

use super::connection::ConnectionConfig;
use super::metrics::KafkaMetrics;
use super::replay_start::ReplayStart;
use super::{client, diagnosis};
use crate::atlas::{Mappers, RecordPosition};

const REPLAY_KEY: &str = "ranger.tagsync.source.atlas.replay.from";
const SPLIT_TIMEOUT_KEY: &str = "atlas.notification.split.message.segments.wait.time.seconds";
/// The length at which a logged reason is truncated. A reason may quote a record of any length.
const MAX_LOGGED_REASON_CHARS: usize = 1000;

/// The topic of Atlas's entity notifications.
pub struct NotificationTopic {
    /// The parameters of the connection to the brokers.
    pub connection: ConnectionConfig,
    /// Maps the entities in notifications to resources.
    pub mappers: Mappers,
    /// How long a split message may wait for its remaining parts.
    pub split_timeout_ms: i64,
    /// The replay that `replay.from` requests.
    pub replay_request: Option<ReplayRequest>,
    /// Warnings about keys that are set, but lack the effect that they have in Ranger's TagSync.
    pub settings_warnings: Vec<&'static str>,
    /// The source's metrics.
    pub metrics: KafkaMetrics,
}

/// The value of `replay.from`.
pub struct ReplayRequest {
    /// The value as configured, which identifies the replay in the memo.
    pub text: String,
    /// The parsed value.
    pub start: ReplayStart,
}

impl NotificationTopic {
    /// Reads the source's settings, and opens no connection.
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingsError> {
        if !client::IS_BUILT_IN {
            let message = "this build has no Kafka client; build with the feature kafka";
            return Err(settings.invalid("ranger.tagsync.source.atlas", message));
        }
        Ok(Self {
            settings_warnings: list_settings_warnings(settings)?,
            connection: ConnectionConfig::from_settings(settings)?,
            mappers: Mappers::from_settings(settings)?,
            split_timeout_ms: 1000
                * i64::from(settings.number::<u32>(SPLIT_TIMEOUT_KEY)?.unwrap_or(900)),
            replay_request: read_replay_request(settings)?,
            metrics: KafkaMetrics::default(),
        })
    }

    /// Logs and counts a record that will not be delivered.
    pub fn report_skipped_record(&self, position: RecordPosition, reason: impl Display) {
        self.metrics.skipped_count.update(|count| count + 1);
        let RecordPosition { partition, offset, .. } = position;
        let reason: String = reason.to_string().chars().take(MAX_LOGGED_REASON_CHARS).collect();
        let topic = &self.connection.topic;
        tracing::warn!("Skipped {topic} partition {partition} offset {offset}: {reason}");
    }

    /// Adds the brokers' addresses and the likely cause to the error of a Kafka call.
    pub async fn add_diagnosis<T>(&self, result: Result<T>) -> Result<T> {
        match result {
            Ok(value) => Ok(value),
            Err(error) => Err(diagnosis::diagnose_error(&self.connection, error).await),
        }
    }
}

impl Drop for NotificationTopic {
    fn drop(&mut self) {
        if self.connection.tls.is_some() || self.connection.sasl.is_some() {
            client::wait_for_client_threads();
        }
    }
}

fn list_settings_warnings(settings: &Settings) -> Result<Vec<&'static str>, SettingsError> {
    let mut warnings = Vec::new();
    if settings.flag("atlas.kafka.auto.commit.enable")? == Some(true) {
        warnings.push(
            "atlas.kafka.auto.commit.enable has no effect: an offset is committed after its record \
             is delivered to Admin",
        );
    }
    let algorithm = settings.raw("atlas.kafka.ssl.endpoint.identification.algorithm");
    if algorithm.is_some_and(|algorithm_name| algorithm_name.trim().is_empty()) {
        warnings.push(
            "atlas.kafka.ssl.endpoint.identification.algorithm has no effect: host names are \
             always verified",
        );
    }
    Ok(warnings)
}

fn read_replay_request(settings: &Settings) -> Result<Option<ReplayRequest>, SettingsError> {
    let Some(text) = settings.get(REPLAY_KEY) else { return Ok(None) };
    let start = text.parse().map_err(|message: &str| settings.invalid(REPLAY_KEY, message))?;
    Ok(Some(ReplayRequest { text: text.to_owned(), start }))
}
