//! Decoding the envelope of an Atlas message: absent, plain, compressed, or split over records.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;

/// The limit for one decompressed message, and for all buffered parts of split messages together.
const MAX_SIZE_MIB: usize = 32;
const MAX_SIZE_BYTES: usize = MAX_SIZE_MIB << 20;
/// Added to the size of each buffered part, so that the number of small parts is bounded too.
const PART_OVERHEAD_BYTES: usize = 16 << 10;

/// The position of a record in its topic.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RecordPosition {
    /// The partition id.
    pub partition: i32,
    /// The offset in the partition.
    pub offset: i64,
    /// The record's timestamp, in Unix milliseconds.
    pub timestamp_ms: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    version: Option<Version>,
    msg_id: Option<String>,
    msg_compression_kind: Option<String>,
    msg_split_idx: Option<usize>,
    msg_split_count: Option<usize>,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Version {
    version: String,
}

impl<'a> Envelope<'a> {
    fn from_json(json: &'a str) -> Result<Self> {
        let envelope: Self =
            serde_json::from_str(json).context("the record is not an Atlas message")?;
        if let Some(Version { version }) = &envelope.version {
            ensure!(
                is_supported_version(version),
                "the message has version {version:.20?}, but the latest supported is 1.0.0"
            );
        }
        Ok(envelope)
    }

    fn is_compressed(&self) -> bool {
        self.msg_compression_kind.as_deref() == Some("GZIP")
    }

    fn get_message_json(&self) -> Result<&'a str> {
        Ok(self.message.context("the envelope has no message field")?.get())
    }

    /// Returns the notification in a record that is neither split nor compressed. A record without
    /// a version has no envelope, so all of `record_json` is the notification.
    fn get_plain_notification(&self, record_json: &'a str) -> Result<&'a str> {
        if self.version.is_none() { Ok(record_json) } else { self.get_message_json() }
    }

    /// Returns the base64 text in a record that is split or compressed.
    fn get_base64_message(&self) -> Result<String> {
        serde_json::from_str(self.get_message_json()?).context("the message field is not a string")
    }
}

/// Whether the dotted `version` is at most 1.0.0.
fn is_supported_version(version: &str) -> bool {
    match version.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
        Ok([0, ..]) => true,
        Ok([1, minor_numbers @ ..]) => minor_numbers.iter().all(|&number| number == 0),
        _ => false,
    }
}

/// The parts of a split message that have been received.
struct SplitMessage {
    part_count: usize,
    parts_by_index: BTreeMap<usize, MessagePart>,
    first_position: RecordPosition,
    size_bytes: usize,
}

struct MessagePart {
    position: RecordPosition,
    base64_text: String,
}

/// Decodes records into the JSON of their notifications, and reassembles split messages.
#[derive(Default)]
pub struct EnvelopeDecoder {
    /// The incomplete split messages by message id, oldest first.
    split_messages: IndexMap<String, SplitMessage>,
    buffered_bytes: usize,
    /// The first record of each split message that was discarded incomplete, and the reason.
    pub discarded_messages: Vec<(RecordPosition, &'static str)>,
}

impl EnvelopeDecoder {
    /// Returns the notification's JSON, or `None` if it is split and still incomplete.
    ///
    /// `is_ordered` states that parts arrive in order, as they do if the topic has one partition.
    pub fn decode_record(
        &mut self,
        position: RecordPosition,
        payload: &[u8],
        is_ordered: bool,
    ) -> Result<Option<String>> {
        let record_json = str::from_utf8(payload).context("the record is not valid UTF-8")?;
        let envelope = Envelope::from_json(record_json)?;
        let base64_text = match envelope.msg_split_count {
            Some(2..) => match self.add_part(position, &envelope, is_ordered)? {
                Some(base64_text) => base64_text,
                None => return Ok(None),
            },
            _ if envelope.is_compressed() => envelope.get_base64_message()?,
            _ => return Ok(Some(envelope.get_plain_notification(record_json)?.to_owned())),
        };
        let mut message_bytes =
            BASE64_STANDARD.decode(base64_text).context("the message is not valid base64")?;
        if envelope.is_compressed() {
            message_bytes = decompress_message(&message_bytes)?;
        }
        let decoded_json =
            str::from_utf8(&message_bytes).context("the decoded message is not valid UTF-8")?;
        Ok(Some(
            Envelope::from_json(decoded_json)?.get_plain_notification(decoded_json)?.to_owned(),
        ))
    }

    /// Buffers one part of a split message, and returns the joined text once all parts are present.
    fn add_part(
        &mut self,
        position: RecordPosition,
        envelope: &Envelope,
        is_ordered: bool,
    ) -> Result<Option<String>> {
        let (Some(message_id), Some(part_index), Some(part_count)) =
            (&envelope.msg_id, envelope.msg_split_idx, envelope.msg_split_count)
        else {
            bail!("the record is part of a split message, but has no msgId or no msgSplitIdx");
        };
        ensure!(
            part_index < part_count,
            "msgSplitIdx {part_index} is not below msgSplitCount {part_count}"
        );
        if is_ordered && part_index > 0 && !self.split_messages.contains_key(message_id) {
            bail!("the record is part of a split message whose first part was not read");
        }

        let base64_text = envelope.get_base64_message()?;
        let size_bytes = base64_text.len() + message_id.len() + PART_OVERHEAD_BYTES;
        let split_message = self.split_messages.entry(message_id.clone()).or_insert(SplitMessage {
            part_count,
            parts_by_index: BTreeMap::new(),
            first_position: position,
            size_bytes: 0,
        });
        split_message
            .parts_by_index
            .entry(part_index)
            .or_insert(MessagePart { position, base64_text });
        split_message.size_bytes += size_bytes;
        self.buffered_bytes += size_bytes;

        if split_message.parts_by_index.keys().copied().eq(0..split_message.part_count) {
            let parts = self.remove_message(message_id).parts_by_index.into_values();
            return Ok(Some(parts.map(|part| part.base64_text).collect()));
        }
        if is_ordered && part_index + 1 == part_count {
            self.remove_message(message_id);
            bail!("the record is the last part of a split message, but an earlier part is missing");
        }
        while self.buffered_bytes > MAX_SIZE_BYTES {
            self.discard_oldest_message("the incomplete split messages exceed the limit of 32 MiB");
        }
        Ok(None)
    }

    fn remove_message(&mut self, message_id: &str) -> SplitMessage {
        let message =
            self.split_messages.shift_remove(message_id).expect("the message is buffered");
        self.buffered_bytes -= message.size_bytes;
        message
    }

    fn discard_oldest_message(&mut self, reason: &'static str) {
        if let Some(message_id) = self.split_messages.keys().next().cloned() {
            let first_position = self.remove_message(&message_id).first_position;
            self.discarded_messages.push((first_position, reason));
        }
    }

    /// Discards the incomplete split messages whose first record is older than `cutoff_ms`.
    pub fn expire_split_messages(&mut self, cutoff_ms: i64) {
        while let Some((_, oldest_message)) = self.split_messages.first()
            && oldest_message.first_position.timestamp_ms < cutoff_ms
        {
            self.discard_oldest_message("timed out waiting for the other parts of a split message");
        }
    }

    /// The positions of all records that belong to incomplete split messages.
    pub fn buffered_positions(&self) -> impl Iterator<Item = RecordPosition> {
        let parts =
            self.split_messages.values().flat_map(|message| message.parts_by_index.values());
        parts.map(|part| part.position)
    }
}

fn decompress_message(compressed_bytes: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut gzip_decoder = GzDecoder::new(compressed_bytes).take(MAX_SIZE_BYTES as u64 + 1);
    gzip_decoder.read_to_end(&mut bytes).context("the message is not valid gzip")?;
    ensure!(
        bytes.len() <= MAX_SIZE_BYTES,
        "the decompressed message exceeds the limit of {MAX_SIZE_MIB} MiB"
    );
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::atlas::mappers::Mappers;
    use crate::atlas::notification::parse_notification;

    const PLAIN_RECORD: &str = r#"{"version":{"version":"1.0.0"},"message":{"text":"Größe"}}"#;

    fn compress_and_encode(bytes: &[u8]) -> String {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).unwrap();
        BASE64_STANDARD.encode(encoder.finish().unwrap())
    }

    fn build_part(message_id: &str, index: usize, part_count: usize, base64_text: &str) -> Value {
        json!({"version": {"version": "1.0.0"}, "msgId": message_id, "msgCompressionKind": "GZIP",
               "msgSplitIdx": index, "msgSplitCount": part_count, "message": base64_text})
    }

    fn decode_unordered(
        decoder: &mut EnvelopeDecoder,
        timestamp_ms: i64,
        record: &Value,
    ) -> Result<Option<String>> {
        let position = RecordPosition { timestamp_ms, ..RecordPosition::default() };
        decoder.decode_record(position, record.to_string().as_bytes(), false)
    }

    proptest! {
        #![proptest_config(ha_fuzz::build_seeded_config(50))]

        #[test]
        fn parts_are_reassembled_in_any_order(
            indexes in Just(Vec::from_iter(0..5usize)).prop_shuffle(),
        ) {
            let base64_text = compress_and_encode(PLAIN_RECORD.as_bytes());
            let mut decoder = EnvelopeDecoder::default();
            let mut notifications = Vec::new();
            for index in indexes {
                let part_text = &base64_text
                    [index * base64_text.len() / 5..(index + 1) * base64_text.len() / 5];
                let part = build_part("m", index, 5, part_text);
                notifications.extend(decode_unordered(&mut decoder, 0, &part).unwrap());
            }
            prop_assert_eq!(notifications, [r#"{"text":"Größe"}"#]);
            prop_assert_eq!((decoder.buffered_positions().count(), decoder.buffered_bytes), (0, 0));
        }
    }

    #[test]
    fn a_message_that_decompresses_beyond_the_limit_is_rejected() {
        let record = build_part("m", 1, 1, &compress_and_encode(&vec![b' '; MAX_SIZE_BYTES + 1]));
        let error = decode_unordered(&mut EnvelopeDecoder::default(), 0, &record).unwrap_err();
        assert_eq!(error.to_string(), "the decompressed message exceeds the limit of 32 MiB");
    }

    #[test]
    fn buffered_parts_are_bounded_in_size_and_age() {
        let mut decoder = EnvelopeDecoder::default();
        for timestamp_ms in 0..3000 {
            let part = build_part(&timestamp_ms.to_string(), 0, usize::MAX, "x");
            decode_unordered(&mut decoder, timestamp_ms, &part).unwrap();
        }
        assert!(decoder.buffered_bytes <= MAX_SIZE_BYTES);
        let (_, reason) = decoder.discarded_messages[0];
        assert!(reason.contains("limit"));
        decoder.expire_split_messages(2999);
        assert_eq!(decoder.buffered_positions().count(), 1);
        assert_eq!(decoder.discarded_messages.len(), 2999);
    }

    /// Each line of the input is one record.
    #[test]
    fn fuzz_envelopes() {
        ha_fuzz::run_fuzz_target("envelopes", |bytes| {
            let mappers = Mappers::from_settings(&ha_core::Settings::default()).unwrap();
            let mut decoder = EnvelopeDecoder::default();
            let is_ordered = bytes.len().is_multiple_of(2);
            for record in bytes.split(|&byte| byte == b'\n') {
                if let Ok(Some(json)) =
                    decoder.decode_record(RecordPosition::default(), record, is_ordered)
                    && let Ok(Some(change)) = parse_notification(&json, &mappers)
                {
                    assert!(!change.resource.elements.is_empty());
                }
            }
            decoder.expire_split_messages(1);
            assert_eq!(decoder.buffered_bytes, 0);
        });
    }

    #[test]
    fn only_versions_up_to_1_0_0_are_accepted() {
        let is_accepted =
            |version| Envelope::from_json(&PLAIN_RECORD.replace("1.0.0", version)).is_ok();
        assert!(["0.9.7", "1", "1.0.0.0"].into_iter().all(is_accepted));
        assert!(!["1.0.1", "2", "", "one"].into_iter().any(is_accepted));
    }
}
