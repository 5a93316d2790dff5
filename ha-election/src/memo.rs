//! The memo: its stored format, its file with HA off, and reading it without a lease.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use ha_config::Settings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::handle::FencedRequest;
use crate::settings::HaSettings;
use crate::store::format::{self, FormatError};
use crate::store::{StoreError, TransactionOp};
use crate::zookeeper::ZooKeeperSession;

/// The state that a leader persists for its successors.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Memo {
    /// The value that the work passed to `Lease::set_memo`.
    pub value: serde_json::Value,
    /// The state of the scheduler that runs the work, if there is one.
    pub schedule: serde_json::Value,
}

impl Memo {
    /// Decodes a stored memo. `bytes` is empty if no leader has set the memo yet.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        if bytes.is_empty() { Ok(Self::default()) } else { format::decode_json(bytes) }
    }
}

/// Reads the value last stored with [`Lease::set_memo`](crate::Lease::set_memo), without a lease.
/// It is meant for read-only commands.
pub async fn peek_memo<T: DeserializeOwned>(settings: &Settings) -> anyhow::Result<Option<T>> {
    let ha_settings = HaSettings::read(settings)?;
    let bytes = match &ha_settings.zookeeper {
        None => execute_file_request(&ha_settings, FencedRequest::ReadMemo)?,
        Some(zookeeper) => {
            let session = ZooKeeperSession::open_session(zookeeper).await?;
            let read_result = session.read_memo().await;
            session.close_session().await;
            read_result?
        }
    };
    Ok(serde_json::from_value(Memo::from_bytes(&bytes)?.value)?)
}

/// Executes `request` on the memo file in `settings.state_dir`, which is the store with HA off.
pub(crate) fn execute_file_request(
    settings: &HaSettings,
    request: FencedRequest,
) -> Result<Vec<u8>, StoreError> {
    let path = settings.state_dir.join(format!("{}.memo.json", settings.name.replace('/', "_")));
    let io_result = match request {
        FencedRequest::ReadMemo => match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            io_result => io_result,
        },
        FencedRequest::Commit(TransactionOp::Memo(bytes)) => {
            write_atomically(&settings.state_dir, &path, &bytes).map(|()| Vec::new())
        }
        FencedRequest::Commit(_) => return Err(StoreError::Conflict),
    };
    io_result.map_err(|error| {
        let (path, service_name) = (path.display(), &settings.name);
        StoreError::Rejected(format!(
            "{path}: {error} ({service_name}.server.ha.state.dir sets the directory)"
        ))
    })
}

fn write_atomically(directory: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::fixtures::assert_round_trip;

    /// Covers the memo's envelope only. Each daemon tests the type that it stores in `value`.
    #[test]
    fn memos_of_format_1_round_trip() {
        for program in ["exec-every", "policysync", "tagsync", "ticker", "usersync"] {
            assert_round_trip::<Memo>(&format!("memo-{program}.json"));
        }
        assert_round_trip::<Memo>("ticker.memo.json");
    }
}
