//! The runtime state file: the data needed to release an instance after it has died.
//!
//! The guard and the worker share one open file description and its lock, so acquiring the lock
//! proves that both have exited. The file has a fixed size and is overwritten by a single `pwrite`:
//! SIGKILL cannot leave it half-written, and an update succeeds on a full disk.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use crate::clock::BootInstant;
use crate::process::descendants::ProcessTreeId;
use crate::settings::HaSettings;
use crate::store::{SessionId, format};

/// The file size in bytes: one page, which the kernel writes atomically.
const FILE_SIZE: usize = 4096;
const FILE_EXTENSION: &str = "record";

/// The contents of a [`RuntimeStateFile`]. The serialized field names are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RuntimeState {
    /// The result of [`compute_election_key`].
    #[serde(rename = "election")]
    pub election_key: String,
    #[serde(rename = "id")]
    pub server_id: String,
    /// The kernel's boot id. Process ids and [`BootInstant`]s are valid only within one boot.
    pub boot_id: String,
    /// The sessions that may still own nodes of this instance.
    pub sessions: Vec<SessionId>,
    /// The processes of the command that runs under the lease.
    #[serde(rename = "work")]
    pub process_tree: Option<ProcessTreeId>,
    /// The token of the term to which `is_writing` refers.
    pub token: u64,
    /// Whether a write is awaiting its response.
    #[serde(rename = "writing")]
    pub is_writing: bool,
    pub drain_ms: u64,
    /// The instant until which the server may execute a write that was dropped unfinished.
    #[serde(rename = "doubt_until")]
    pub drain_deadline: BootInstant,
    /// Whether the worker stopped its work and left the election before it exited.
    #[serde(rename = "orderly")]
    pub is_clean_exit: bool,
}

impl RuntimeState {
    /// How long from now the release must be delayed for unanswered writes.
    pub fn drain_remaining(&self) -> Duration {
        let remaining_time = self.drain_deadline.remaining();
        if self.is_writing {
            Duration::from_millis(self.drain_ms).max(remaining_time)
        } else {
            remaining_time
        }
    }
}

/// An open runtime state file.
pub(crate) struct RuntimeStateFile {
    path: PathBuf,
    file: File,
    /// The state that this process last wrote or read.
    cached_state: Mutex<RuntimeState>,
}

/// The runtime state files of one election on this host.
#[derive(Default)]
pub(crate) struct StateFileScan {
    /// The files whose guard and worker have both exited. This process holds their locks.
    pub abandoned_files: Vec<RuntimeStateFile>,
    /// The number of files that a running instance has locked.
    pub locked_count: usize,
}

impl RuntimeStateFile {
    /// Creates and locks a new file in `settings.runtime_dir`.
    pub fn create_locked(settings: &HaSettings, server_id: &str) -> io::Result<Self> {
        let directory = &settings.runtime_dir;
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        check_owner(directory)?;
        let path = directory.join(format!("{}.{FILE_EXTENSION}", uuid::Uuid::new_v4()));
        let file =
            File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        file.lock()?;
        let state_file = Self { path, file, cached_state: Mutex::default() };
        let boot_id = read_boot_id()?;
        state_file
            .update_state(|state| {
                state.election_key = compute_election_key(settings);
                state.server_id = server_id.into();
                state.boot_id = boot_id;
                state.drain_ms = settings.drain_or_default().as_millis() as u64;
            })
            .inspect_err(|_| state_file.remove_file())?;
        Ok(state_file)
    }

    /// Finds this election's files in `settings.runtime_dir`, and removes the files of an earlier
    /// boot.
    pub fn scan_directory(settings: &HaSettings) -> io::Result<StateFileScan> {
        let mut scan = StateFileScan::default();
        let entries = match fs::read_dir(&settings.runtime_dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(scan),
            entries => entries?,
        };
        check_owner(&settings.runtime_dir)?;
        let (election_key, boot_id) = (compute_election_key(settings), read_boot_id()?);
        for entry in entries.flatten() {
            let Some(state_file) = Self::open_trusted(entry.path()) else { continue };
            if state_file.cached_state().election_key != election_key {
                continue;
            }
            if state_file.file.try_lock().is_err() {
                scan.locked_count += 1;
            } else if state_file.reload_state().is_ok_and(|state| state.boot_id == boot_id) {
                scan.abandoned_files.push(state_file);
            } else {
                state_file.remove_file();
            }
        }
        Ok(scan)
    }

    /// Opens `path` only if it is a regular file of the effective user, because its contents
    /// determine which processes are killed and which leader is released.
    fn open_trusted(path: PathBuf) -> Option<Self> {
        let metadata = fs::symlink_metadata(&path).ok()?;
        if path.extension()? != FILE_EXTENSION
            || !metadata.is_file()
            || metadata.uid() != geteuid().as_raw()
        {
            return None;
        }
        let file = File::options().read(true).write(true).open(&path).ok()?;
        let state_file = Self { path, file, cached_state: Mutex::default() };
        state_file.reload_state().ok()?;
        Some(state_file)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads the file, which another process may have written, and updates the cached state.
    pub fn reload_state(&self) -> io::Result<RuntimeState> {
        let mut bytes = [0; FILE_SIZE];
        self.file.read_exact_at(&mut bytes, 0)?;
        let state: RuntimeState = format::decode_json(&bytes).map_err(io::Error::other)?;
        self.lock_cached_state().clone_from(&state);
        Ok(state)
    }

    pub fn cached_state(&self) -> RuntimeState {
        self.lock_cached_state().clone()
    }

    fn lock_cached_state(&self) -> MutexGuard<'_, RuntimeState> {
        self.cached_state.lock().expect("the mutex is not poisoned")
    }

    /// Applies `update` to the cached state, and writes the file if the state has changed.
    pub fn update_state(&self, update: impl FnOnce(&mut RuntimeState)) -> io::Result<()> {
        let mut cached_state = self.lock_cached_state();
        let mut new_state = cached_state.clone();
        update(&mut new_state);
        if new_state != *cached_state {
            self.write_state(&new_state).map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", self.path.display()))
            })?;
            *cached_state = new_state;
        }
        Ok(())
    }

    fn write_state(&self, state: &RuntimeState) -> io::Result<()> {
        let mut bytes = format::encode_json(state);
        if bytes.len() > FILE_SIZE {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        bytes.resize(FILE_SIZE, b' ');
        self.file.write_all_at(&bytes, 0)
    }

    pub fn set_sessions(&self, sessions: Vec<SessionId>) -> io::Result<()> {
        self.update_state(|state| state.sessions = sessions)
    }

    /// Stores the write state of the term with `token`. A call from an earlier term is ignored, so
    /// that it cannot clear `is_writing` for the current term.
    pub fn set_write_state(
        &self,
        token: u64,
        is_writing: bool,
        drain_deadline: BootInstant,
    ) -> io::Result<()> {
        self.update_state(|state| {
            if token >= state.token {
                state.token = token;
                state.is_writing = is_writing;
                state.drain_deadline = state.drain_deadline.max(drain_deadline);
            }
        })
    }

    pub fn remove_file(&self) {
        _ = fs::remove_file(&self.path);
    }
}

/// The service name and a hash of the connect string and root, which could exceed [`FILE_SIZE`].
fn compute_election_key(settings: &HaSettings) -> String {
    let root_location = match &settings.zookeeper {
        Some(zookeeper) => format!("{}{}", zookeeper.connect_string, zookeeper.root),
        None => String::new(),
    };
    let hash = uuid::Uuid::new_v5(&uuid::Uuid::nil(), root_location.as_bytes());
    format!("{} {hash}", settings.name)
}

fn read_boot_id() -> io::Result<String> {
    procfs::sys::kernel::random::boot_id().map(|id| id.trim().into()).map_err(io::Error::other)
}

/// Fails unless root or the effective user owns `directory`.
fn check_owner(directory: &Path) -> io::Result<()> {
    match fs::metadata(directory)?.uid() {
        uid if uid == 0 || uid == geteuid().as_raw() => Ok(()),
        uid => Err(io::Error::other(format!(
            "the directory belongs to uid {uid}; run this as that user"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::fixtures::assert_round_trip;

    #[test]
    fn a_runtime_state_file_of_format_1_round_trips() {
        assert_round_trip::<RuntimeState>("runtime-record.json");
    }
}
