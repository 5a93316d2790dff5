//! Watches the files that a daemon syncs from, and reads them only when they are complete.
//!
//! A truncated user list parses without error, and would be synced as a mass removal.

#[cfg(test)]
mod tests;
mod tracker;
mod writers;

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use self::tracker::{FileSetState, FileStabilityTracker, SETTLE_TIMEOUT};

const MAX_FILE_MIB: u64 = 1024;
/// The poll interval while a file is changing.
const CHANGING_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The poll interval in `wait_for_change`. Polling detects changes that raise no inotify event: a
/// replaced symlink, a new directory, or a write from another host.
const ACTIVE_POLL_INTERVAL: Duration = Duration::from_millis(400);
/// The poll interval of the background task, which only keeps the watches on the current inodes.
const STANDBY_POLL_INTERVAL: Duration = Duration::from_secs(10);

/// A set of files that are watched and read together.
///
/// A file is complete once no process has it open for writing. If the kernel cannot report a file's
/// writers, the file is complete once it has been unchanged for 500 ms. The set is read as a
/// consistent snapshot.
pub struct SourceFiles {
    watcher: Arc<FileSetWatcher>,
    is_lossy: bool,
    /// The state that was last read or reported as a change.
    last_state: Mutex<Option<FileSetState>>,
    watch_task: OnceLock<AbortHandle>,
}

/// The content of one source file.
#[derive(Clone, Debug)]
pub struct SourceFile {
    /// The path that was passed to [`SourceFiles::new`].
    pub path: PathBuf,
    /// The content, decoded as UTF-8, or as UTF-16 if it has that byte-order mark.
    pub text: String,
    /// The file's modification time.
    pub modified: SystemTime,
}

/// An error in reading a source file. Every variant may be transient.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SourceError {
    /// The file does not exist or is not readable.
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    /// The file is open for writing, or keeps changing.
    #[error("{} is still being written; it is read once its writer closes it", .0.display())]
    BeingWritten(PathBuf),
    /// The file exceeds the size limit.
    #[error("{} is larger than the limit of {MAX_FILE_MIB} MiB", .0.display())]
    TooLarge(PathBuf),
    /// A line contains a NUL or bytes that are invalid in the file's encoding. The second field is
    /// the line number.
    #[error("{}:{}: not UTF-8 text; save the file as UTF-8", .0.display(), .1)]
    NotText(PathBuf, usize),
}

/// The state that [`SourceFiles`] shares with its background task and with blocking threads.
struct FileSetWatcher {
    paths: Vec<PathBuf>,
    tracker: Mutex<FileStabilityTracker>,
    /// Notified after each poll of the background task.
    poll_completed: Notify,
}

/// The result of one attempt to read the files.
struct ReadAttempt {
    state: FileSetState,
    /// `None` unless `state` is `Stable`.
    result: Option<Result<Vec<SourceFile>, SourceError>>,
}

impl SourceFiles {
    /// Creates the set of `paths` without accessing a file or starting a thread.
    ///
    /// This function opens the inotify descriptor. The last `close` of an inotify descriptor blocks
    /// for several milliseconds, so create the set before the guard forks: the worker then exits
    /// without delay.
    pub fn new(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let paths: Vec<PathBuf> = paths.into_iter().collect();
        let tracker = Mutex::new(FileStabilityTracker::new(&paths));
        let watcher = Arc::new(FileSetWatcher { paths, tracker, poll_completed: Notify::new() });
        Self { watcher, is_lossy: false, last_state: Mutex::default(), watch_task: OnceLock::new() }
    }

    /// Decodes invalid bytes as U+FFFD, for files with fields that the caller ignores.
    #[must_use]
    pub fn with_lossy_decoding(mut self) -> Self {
        self.is_lossy = true;
        self
    }

    /// Starts the background task that processes inotify events, unless the task is already
    /// running. Call this method on a standby, so that a write in progress is detected at takeover.
    /// Requires a Tokio runtime.
    pub fn start_watching(&self) {
        self.watch_task
            .get_or_init(|| tokio::spawn(self.watcher.clone().process_events()).abort_handle());
    }

    /// Completes when [`read_files`](Self::read_files) would return a different result: new
    /// content, or an error for a file that was deleted or is still being written. It is
    /// cancel-safe.
    pub async fn wait_for_change(&self) {
        self.start_watching();
        loop {
            let poll_completed = self.watcher.poll_completed.notified();
            let state = self.watcher.poll_state().await;
            if let FileSetState::Changing(_) = state {
                sleep(CHANGING_POLL_INTERVAL).await;
                continue;
            }
            let previous_state = lock_mutex(&self.last_state).replace(state.clone());
            if previous_state.as_ref() != Some(&state) {
                return;
            }
            tokio::select! {
                () = poll_completed => {}
                () = self.watcher.poll_until_changed(state) => {}
            }
        }
    }

    /// Reads every file, in the order of the paths. Waits up to 1.5 s for a changing file.
    pub async fn read_files(&self) -> Result<Vec<SourceFile>, SourceError> {
        self.start_watching();
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        loop {
            let (watcher, is_lossy) = (self.watcher.clone(), self.is_lossy);
            let ReadAttempt { state, result } =
                run_blocking(move || watcher.read_if_stable(is_lossy)).await;
            let result = match (result, &state) {
                (Some(result), _) => result,
                (None, FileSetState::TimedOut(path)) => {
                    Err(SourceError::BeingWritten(path.clone()))
                }
                (None, FileSetState::Changing(path)) if Instant::now() > deadline => {
                    Err(SourceError::BeingWritten(path.clone()))
                }
                (None, _) => {
                    sleep(CHANGING_POLL_INTERVAL).await;
                    continue;
                }
            };
            *lock_mutex(&self.last_state) = Some(state);
            return result;
        }
    }
}

impl Drop for SourceFiles {
    fn drop(&mut self) {
        if let Some(watch_task) = self.watch_task.get() {
            watch_task.abort();
        }
    }
}

impl FileSetWatcher {
    async fn poll_state(self: &Arc<Self>) -> FileSetState {
        let watcher = self.clone();
        run_blocking(move || lock_mutex(&watcher.tracker).poll_state()).await
    }

    /// Polls until the state differs from `state`. The loop stays on one blocking thread, because
    /// waking the runtime costs more than a poll.
    async fn poll_until_changed(self: &Arc<Self>, state: FileSetState) {
        let watcher = self.clone();
        // Dropping this future disconnects the channel, which ends the loop.
        let (_cancel_on_drop, cancellation) = mpsc::channel::<()>();
        run_blocking(move || {
            while cancellation.recv_timeout(ACTIVE_POLL_INTERVAL) == Err(RecvTimeoutError::Timeout)
            {
                if lock_mutex(&watcher.tracker).poll_state() != state {
                    break;
                }
            }
        })
        .await;
    }

    /// Reads the files if they are stable, and discards the content if any file changes during the
    /// read.
    fn read_if_stable(&self, is_lossy: bool) -> ReadAttempt {
        let state = lock_mutex(&self.tracker).poll_state();
        let FileSetState::Stable(versions) = &state else {
            return ReadAttempt { state, result: None };
        };
        let result = self.paths.iter().map(|path| read_file(path, is_lossy)).collect();
        match lock_mutex(&self.tracker).find_changed_file(versions) {
            Some(path) => ReadAttempt { state: FileSetState::Changing(path), result: None },
            None => ReadAttempt { state, result: Some(result) },
        }
    }

    /// The background task: polls after each inotify event and every [`STANDBY_POLL_INTERVAL`].
    async fn process_events(self: Arc<Self>) {
        let inotify_fd = self.register_inotify_fd();
        loop {
            let state = self.poll_state().await;
            self.poll_completed.notify_waiters();
            // This sleep also rate-limits the polls caused by other files in a watched directory.
            sleep(CHANGING_POLL_INTERVAL).await;
            match (state, &inotify_fd) {
                (FileSetState::Changing(_), _) => {}
                (_, None) => sleep(STANDBY_POLL_INTERVAL).await,
                (_, Some(inotify_fd)) => {
                    let readiness = timeout(STANDBY_POLL_INTERVAL, inotify_fd.readable()).await;
                    if let Ok(Ok(mut ready_guard)) = readiness {
                        ready_guard.clear_ready();
                    }
                }
            }
        }
    }

    /// Registers a duplicate of the inotify descriptor with the runtime, or logs a warning.
    fn register_inotify_fd(&self) -> Option<AsyncFd<OwnedFd>> {
        let duplicated_fd = match &lock_mutex(&self.tracker).inotify {
            Ok(inotify) => inotify.as_fd().try_clone_to_owned(),
            Err(errno) => Err((*errno).into()),
        };
        // SAFETY: an `OwnedFd` refers to the same open descriptor until it is dropped.
        #[allow(unsafe_code)]
        let register_fd =
            |fd| Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?);
        duplicated_fd.and_then(register_fd).inspect_err(tracker::warn_inotify_unavailable).ok()
    }
}

fn read_file(path: &Path, is_lossy: bool) -> Result<SourceFile, SourceError> {
    let to_source_error = |error| SourceError::Unreadable(path.to_owned(), error);
    let (file, metadata) = writers::open_regular_file(path).map_err(to_source_error)?;
    if metadata.len() > MAX_FILE_MIB << 20 {
        return Err(SourceError::TooLarge(path.to_owned()));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    file.take(metadata.len()).read_to_end(&mut bytes).map_err(to_source_error)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let malformed_offset =
        if is_malformed && !is_lossy { text.find(char::REPLACEMENT_CHARACTER) } else { None };
    // NUL is valid UTF-8, but indicates UTF-16 without a byte-order mark, or a zero-filled block
    // after a crash.
    if let Some(offset) = malformed_offset.or_else(|| text.find('\0')) {
        let line_number = text[..offset].matches('\n').count() + 1;
        return Err(SourceError::NotText(path.to_owned(), line_number));
    }
    let modified = metadata.modified().map_err(to_source_error)?;
    Ok(SourceFile { path: path.to_owned(), text: text.into_owned(), modified })
}

/// Runs `operation` on a blocking thread, because any call to a network file system may hang.
async fn run_blocking<T: Send + 'static>(operation: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(operation).await {
        Ok(return_value) => return_value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}

/// Locks `mutex`, even if it is poisoned.
fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
