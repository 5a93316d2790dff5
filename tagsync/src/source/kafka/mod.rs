//! The Kafka source, which delivers Atlas's notifications at least once and in order.

#[cfg(feature = "kafka")]
mod broker_errors;
#[cfg_attr(not(feature = "kafka"), path = "client_stub.rs")]
mod client;
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
mod client_types;
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
mod connection;
mod consumer;
mod delivery;
mod diagnosis;
mod metrics;
mod reader;
mod replay;
mod replay_start;
mod session;
mod topic;
mod watermarks;

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use ha_core::daemon::{Finding, Measure};
use ha_core::{Settings, SettingsError};

use self::client_types::OffsetQuery;
use self::connection::ConnectionConfig;
use self::reader::TopicReader;
use self::session::KafkaSession;
use self::topic::NotificationTopic;
use super::interface::{PlanContext, Source};
use crate::apply::{SourceStatus, SyncContext};
use crate::memo::Offsets;
use crate::plan::Plan;

/// The class in Ranger's TagSync that this source replaces.
pub const JAVA_CLASS: &str = "org.apache.ranger.tagsync.source.atlas.AtlasTagSource";

const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);

/// Creates the Kafka source from its settings.
pub fn create_source(
    settings: &Settings,
    _has_other_sources: bool,
) -> Result<Box<dyn Source>, SettingsError> {
    let topic = Rc::new(NotificationTopic::from_settings(settings)?);
    Ok(Box::new(KafkaSource { topic, session: None }))
}

struct KafkaSource {
    topic: Rc<NotificationTopic>,
    /// The connection to Kafka, or `None` until a sync in this term has connected.
    session: Option<KafkaSession>,
}

impl KafkaSource {
    /// Returns the group's committed offsets, and a description of the records that follow them.
    async fn fetch_backlog(&self, reader: &TopicReader) -> Result<(Offsets, String)> {
        let committed_offsets = reader.fetch_offsets(OffsetQuery::Committed).await?;
        let committed_offsets = reader.watermarks.clamp_offsets(&committed_offsets);
        let record_count =
            reader.watermarks.high.values().sum::<i64>() - committed_offsets.values().sum::<i64>();
        let ConnectionConfig { topic, group, .. } = &self.topic.connection;
        Ok((
            committed_offsets,
            format!("{record_count} records of {topic} are pending for the group {group}"),
        ))
    }

    async fn probe_brokers(&self) -> Result<String> {
        let reader = TopicReader::open_connection(&self.topic).await?;
        let (_, backlog_description) = self.fetch_backlog(&reader).await?;
        Ok(format!("{}: {backlog_description}", self.topic.connection))
    }
}

#[async_trait(?Send)]
impl Source for KafkaSource {
    fn name(&self) -> &'static str {
        "kafka"
    }

    fn clone_for_term(&self) -> Box<dyn Source> {
        Box::new(Self { topic: self.topic.clone(), session: None })
    }

    async fn check(&self) -> Vec<Finding> {
        let subject = "Kafka";
        let mut findings = vec![match self.probe_brokers().await {
            Ok(summary) => Finding::ok(subject, summary),
            Err(error) => Finding::failed(subject, error),
        }];
        let warnings = self.topic.settings_warnings.iter();
        findings.extend(warnings.map(|warning| Finding::note(subject, warning)));
        findings
    }

    /// Plans the uncommitted records and the records of a configured replay, without committing an
    /// offset.
    async fn compute_plan(&self, context: PlanContext<'_>) -> Result<Plan> {
        let reader = TopicReader::open_connection(&self.topic).await?;
        let (mut start_offsets, backlog_description) = self.fetch_backlog(&reader).await?;
        if let Some(replay_request) = &self.topic.replay_request {
            start_offsets =
                replay::resolve_start_offsets(&replay_request.start, &reader, &start_offsets)
                    .await?;
        }
        let end_offsets = reader.watermarks.high.clone();
        let mut plan =
            replay::plan_replay(reader, &start_offsets..&end_offsets, |_| true, context).await?;
        plan.warnings.insert(0, backlog_description);
        Ok(plan)
    }

    async fn sync_to_admin(
        &mut self,
        context: &mut SyncContext<'_>,
        status: &mut SourceStatus,
    ) -> Result<Option<Duration>> {
        let session = match &mut self.session {
            Some(session) => session,
            None => self
                .session
                .insert(KafkaSession::open_connection(&self.topic, context.lease).await?),
        };
        session.sync_to_admin(context, status).await
    }

    fn is_streaming(&self) -> bool {
        true
    }

    fn max_retry_delay(&self) -> Duration {
        MAX_RETRY_DELAY
    }

    async fn wait_for_change(&mut self) {
        match &mut self.session {
            Some(session) => session.wait_for_activity().await,
            None => std::future::pending().await,
        }
    }

    async fn close_term(&mut self) {
        if let Some(session) = self.session.take() {
            session.commit_and_close().await;
        }
        self.topic.metrics.reset_gauges();
    }

    fn collect_metrics(&self) -> Vec<Measure> {
        self.topic.metrics.to_measures()
    }
}
