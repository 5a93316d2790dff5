//! The envelope of every stored value: a JSON object with a `format` version field.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The version of the stored format. It is incremented only for a change that an older release
/// would misinterpret. A new field needs no new version, because readers ignore unknown fields.
const FORMAT_VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub(crate) enum FormatError {
    #[error(
        "the data has format {0}, and this release reads up to format {FORMAT_VERSION}: upgrade \
         this host"
    )]
    UnsupportedVersion(u32),
    #[error("the stored value is not valid JSON for its type ({0})")]
    InvalidJson(#[from] serde_json::Error),
}

pub(crate) fn encode_json(value: &impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct Envelope<T> {
        format: u32,
        #[serde(flatten)]
        value: T,
    }
    serde_json::to_vec(&Envelope { format: FORMAT_VERSION, value })
        .expect("stored types are JSON objects")
}

pub(crate) fn decode_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, FormatError> {
    #[derive(Deserialize)]
    struct Envelope {
        format: u32,
    }
    match serde_json::from_slice::<Envelope>(bytes)?.format {
        format if format > FORMAT_VERSION => Err(FormatError::UnsupportedVersion(format)),
        _ => Ok(serde_json::from_slice(bytes)?),
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use super::*;
    use crate::store::{History, Member, Pause, Switchover, SyncRequest};

    fn assert_reencoding_preserves_value<T: Debug + PartialEq + Serialize + DeserializeOwned>(
        bytes: &[u8],
    ) {
        if let Ok(value) = decode_json::<T>(bytes) {
            assert_eq!(decode_json::<T>(&encode_json(&value)).unwrap(), value);
        }
    }

    #[test]
    fn fuzz_nodes() {
        ha_fuzz::run_fuzz_target("nodes", |bytes| {
            assert_reencoding_preserves_value::<History>(bytes);
            assert_reencoding_preserves_value::<Member>(bytes);
            assert_reencoding_preserves_value::<Pause>(bytes);
            assert_reencoding_preserves_value::<Switchover>(bytes);
            assert_reencoding_preserves_value::<SyncRequest>(bytes);
        });
    }
}
