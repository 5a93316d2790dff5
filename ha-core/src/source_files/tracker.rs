//! Determines whether files are stable, using the best available method: a file lease, else inotify
//! events, else a scan of `/proc` after a quiet period.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use nix::errno::Errno;
use nix::sys::inotify::{
    AddWatchFlags as Flags, InitFlags, Inotify, InotifyEvent, WatchDescriptor,
};

use super::writers;

/// The maximum time that files may be unstable before an error is reported.
pub(super) const SETTLE_TIMEOUT: Duration = Duration::from_millis(1500);
/// The time that a file must be unchanged if the state of its writer is unknown.
const QUIET_PERIOD: Duration = Duration::from_millis(500);
/// The quiet period after a writer has closed the file. The event of a subsequent write is
/// delivered slightly after the write itself.
const QUIET_PERIOD_AFTER_CLOSE: Duration = Duration::from_millis(20);
/// The minimum quiet period in a set of several files: `useradd` replaces passwd and group
/// sequentially.
const MULTI_FILE_QUIET_PERIOD: Duration = Duration::from_millis(100);
/// The maximum time by which a file server's clock may lag behind the local clock.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum FileSetState {
    /// Each file is complete, or has been missing for [`QUIET_PERIOD`] or since the first poll.
    Stable(Vec<FileVersion>),
    /// The file at this path is changing.
    Changing(PathBuf),
    /// The file at this path has been changing for longer than [`SETTLE_TIMEOUT`].
    TimedOut(PathBuf),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct FileVersion {
    /// `None` if `stat` fails, as for a missing file.
    stat: Option<FileStat>,
    /// Distinguishes two writes of equal size within the file system's timestamp resolution.
    event_count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct FileStat {
    device: u64,
    inode: u64,
    size: u64,
    mtime_seconds: i64,
    mtime_nanoseconds: i64,
    /// The inode change time, as a duration since the Unix epoch.
    ctime: Duration,
}

impl FileStat {
    fn from_metadata(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.len(),
            mtime_seconds: metadata.mtime(),
            mtime_nanoseconds: metadata.mtime_nsec(),
            ctime: Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32),
        }
    }
}

/// The state of a file's writer, according to the last inotify event.
#[derive(Clone, Copy, PartialEq)]
enum WriterState {
    /// `IN_CREATE`: either a writer that has not written yet, or a link to a complete file.
    Created,
    Writing,
    Closed,
}

#[derive(Default)]
struct InotifyWatch {
    descriptor: Option<WatchDescriptor>,
    /// For a directory watch, the name of the tracked entry.
    entry_name: Option<OsString>,
    writer_state: Option<WriterState>,
}

impl InotifyWatch {
    fn matches_event(&self, event: &InotifyEvent) -> bool {
        self.descriptor == Some(event.wd) && self.entry_name == event.name
    }
}

#[derive(Default)]
struct TrackedFile {
    path: PathBuf,
    version: FileVersion,
    /// The time at which `version` was detected. `None` for the version at the first poll.
    changed_at: Option<Instant>,
    is_stable: bool,
    /// Reports writes through any path, such as to a file that is bind-mounted into a container.
    inode_watch: InotifyWatch,
    /// Reports the first writes to a new file, before its inode can be watched.
    directory_watch: InotifyWatch,
}

pub(super) struct FileStabilityTracker {
    pub inotify: nix::Result<Inotify>,
    /// Tests disable file leases to simulate a user who does not own the files.
    pub use_leases: bool,
    files: Vec<TrackedFile>,
    first_poll_at: Option<Instant>,
    unstable_since: Option<Instant>,
}

impl FileStabilityTracker {
    pub fn new(paths: &[PathBuf]) -> Self {
        Self {
            inotify: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC),
            use_leases: true,
            files: paths
                .iter()
                .map(|path| TrackedFile { path: path.clone(), ..TrackedFile::default() })
                .collect(),
            first_poll_at: None,
            unstable_since: None,
        }
    }

    pub fn poll_state(&mut self) -> FileSetState {
        self.refresh_versions();
        let first_poll_at = *self.first_poll_at.get_or_insert_with(Instant::now);
        let min_quiet_period =
            if self.files.len() > 1 { MULTI_FILE_QUIET_PERIOD } else { Duration::ZERO };
        for file in self.files.iter_mut().filter(|file| !file.is_stable) {
            file.is_stable = file.probe_stability(self.use_leases, min_quiet_period, first_poll_at);
        }
        let Some(unstable_file) = self.files.iter().find(|file| !file.is_stable) else {
            self.unstable_since = None;
            return FileSetState::Stable(self.list_versions());
        };
        if self.unstable_since.get_or_insert_with(Instant::now).elapsed() > SETTLE_TIMEOUT {
            FileSetState::TimedOut(unstable_file.path.clone())
        } else {
            FileSetState::Changing(unstable_file.path.clone())
        }
    }

    /// Returns the first file whose version differs from `versions`, the result of an earlier poll.
    pub fn find_changed_file(&mut self, versions: &[FileVersion]) -> Option<PathBuf> {
        self.refresh_versions();
        let mut file_versions = self.files.iter().zip(versions);
        file_versions
            .find(|(file, version)| file.version != **version)
            .map(|(file, _)| file.path.clone())
    }

    /// Applies the queued inotify events, and updates each file's watches and version.
    fn refresh_versions(&mut self) {
        let previous_versions = self.list_versions();
        if let Ok(inotify) = &self.inotify {
            while let Ok(events) = inotify.read_events() {
                for event in &events {
                    self.files.iter_mut().for_each(|file| file.apply_event(event));
                }
            }
        }
        let previous_descriptors = self.list_descriptors();
        let is_first_poll = self.first_poll_at.is_none();
        for (file, previous_version) in self.files.iter_mut().zip(previous_versions) {
            if let Ok(inotify) = &self.inotify {
                file.update_watches(inotify, is_first_poll);
            }
            file.version.stat = fs::metadata(&file.path).ok().as_ref().map(FileStat::from_metadata);
            if file.version == previous_version {
                continue;
            }
            file.is_stable = false;
            file.changed_at = (!is_first_poll).then(Instant::now);
            // The file changed without an event, so an earlier close event is obsolete.
            if file.version.event_count == previous_version.event_count {
                file.clear_writer_states(|writer_state| writer_state == WriterState::Closed);
            }
        }
        if let Ok(inotify) = &self.inotify {
            let current_descriptors = self.list_descriptors();
            for descriptor in previous_descriptors {
                if !current_descriptors.contains(&descriptor) {
                    // Fails if the kernel has already removed the watch along with its file.
                    _ = inotify.rm_watch(descriptor);
                }
            }
        }
    }

    fn list_versions(&self) -> Vec<FileVersion> {
        self.files.iter().map(|file| file.version).collect()
    }

    fn list_descriptors(&self) -> Vec<WatchDescriptor> {
        let watches = self.files.iter().flat_map(|file| [&file.inode_watch, &file.directory_watch]);
        watches.filter_map(|watch| watch.descriptor).collect()
    }
}

impl TrackedFile {
    fn apply_event(&mut self, event: &InotifyEvent) {
        if event.mask.contains(Flags::IN_Q_OVERFLOW) {
            return self.clear_writer_states(|_| true);
        }
        let writer_state = match event.mask {
            Flags::IN_CREATE => Some(WriterState::Created),
            Flags::IN_MODIFY => Some(WriterState::Writing),
            Flags::IN_CLOSE_WRITE | Flags::IN_MOVED_TO => Some(WriterState::Closed),
            _ => None,
        };
        for watch in [&mut self.inode_watch, &mut self.directory_watch] {
            if watch.matches_event(event) {
                watch.writer_state = writer_state;
                self.version.event_count += u64::from(event.mask != Flags::IN_CLOSE_WRITE);
            }
        }
    }

    fn clear_writer_states(&mut self, predicate: impl Fn(WriterState) -> bool) {
        for watch in [&mut self.inode_watch, &mut self.directory_watch] {
            watch.writer_state.take_if(|writer_state| predicate(*writer_state));
        }
    }

    /// Moves the watches to the inodes that the path currently resolves to. A watch whose inode is
    /// unchanged keeps its state.
    fn update_watches(&mut self, inotify: &Inotify, should_warn: bool) {
        let write_flags = Flags::IN_MODIFY | Flags::IN_CLOSE_WRITE;
        // Suppresses the events of a file that has been unlinked or replaced.
        let exclude_unlinked_flag = Flags::from_bits_retain(nix::libc::IN_EXCL_UNLINK);
        let directory_flags = write_flags
            | Flags::IN_CREATE
            | Flags::IN_DELETE
            | Flags::IN_MOVE
            | exclude_unlinked_flag;
        let update_watch = |watch: &mut InotifyWatch,
                            path: &Path,
                            entry_name: Option<OsString>,
                            flags| {
            let watch_result = inotify.add_watch(path, flags);
            if should_warn && watch_result == Err(Errno::ENOSPC) {
                warn_inotify_unavailable(&"the limit fs.inotify.max_user_watches is reached");
            }
            if watch.descriptor != watch_result.ok() || watch.entry_name != entry_name {
                *watch =
                    InotifyWatch { descriptor: watch_result.ok(), entry_name, writer_state: None };
            }
        };
        let target_path = self.path.canonicalize().or_else(|_| std::path::absolute(&self.path));
        let target_path = target_path.unwrap_or_default();
        let directory = target_path.parent().unwrap_or(&target_path);
        let entry_name = target_path.file_name().map(OsString::from);
        update_watch(&mut self.directory_watch, directory, entry_name, directory_flags);
        update_watch(&mut self.inode_watch, &target_path, None, write_flags);
    }

    /// Returns whether the file has no writer and has been unchanged for its quiet period. A writer
    /// found in `/proc` is cached in `inode_watch`.
    fn probe_stability(
        &mut self,
        use_leases: bool,
        min_quiet_period: Duration,
        first_poll_at: Instant,
    ) -> bool {
        let Some(stat) = self.version.stat else {
            // Editors briefly remove a file while saving it.
            return self.changed_at.is_none_or(|changed_at| changed_at.elapsed() >= QUIET_PERIOD);
        };
        let is_local = writers::is_on_local_file_system(&self.path);
        let clock_skew = if is_local { Duration::ZERO } else { MAX_CLOCK_SKEW };
        let ctime_age =
            (SystemTime::UNIX_EPOCH + stat.ctime + clock_skew).elapsed().unwrap_or_default();
        // An old ctime avoids waiting for a second poll. The ctime is unreliable after an observed
        // change, because the kernel may update it only at the end of a long truncation.
        let unchanged_duration = match self.changed_at {
            Some(changed_at) => changed_at.elapsed(),
            None => ctime_age.max(first_poll_at.elapsed()),
        };
        if use_leases
            && is_local
            && let Some(has_writer) = writers::detect_writer_by_lease(&self.path)
        {
            return !has_writer && unchanged_duration.max(ctime_age) >= min_quiet_period;
        }
        match self.inode_watch.writer_state.or(self.directory_watch.writer_state) {
            Some(WriterState::Writing) => false,
            Some(WriterState::Created) if stat.size == 0 => false,
            Some(WriterState::Closed) => {
                unchanged_duration >= min_quiet_period.max(QUIET_PERIOD_AFTER_CLOSE)
            }
            _ if unchanged_duration < QUIET_PERIOD => false,
            _ => {
                let has_writer = writers::has_writer_in_procfs(&self.path);
                // A watch reports the writer's close, which makes further scans unnecessary.
                let is_watched = self.inode_watch.descriptor.is_some();
                self.inode_watch.writer_state =
                    (has_writer && is_watched).then_some(WriterState::Writing);
                !has_writer
            }
        }
    }
}

pub(super) fn warn_inotify_unavailable(cause: &impl Display) {
    tracing::warn!(
        "Cannot watch the source files with inotify, so a partially written file may be read: {cause}"
    );
}
