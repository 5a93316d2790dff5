//! Detects whether a file is open for writing.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::errno::Errno;
use nix::libc::{self, c_int};
use nix::sys::statfs::{self, FsType};
use procfs::process::{FDPermissions, FDTarget, all_processes};

/// The libc crate does not define this constant for glibc.
const F_SETSIG: c_int = 10;
const ZFS_SUPER_MAGIC: FsType = FsType(0x2FC1_2FC1);

/// Opens a regular file for reading. `O_NONBLOCK` keeps the call from blocking if `path` is a FIFO.
pub(super) fn open_regular_file(path: &Path) -> io::Result<(File, Metadata)> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    Ok((file, metadata))
}

/// Whether all writes to `path` go through this kernel, and so get timestamps from the local clock.
pub(super) fn is_on_local_file_system(path: &Path) -> bool {
    let local_types = [
        statfs::EXT4_SUPER_MAGIC,
        FsType(libc::XFS_SUPER_MAGIC as _),
        statfs::BTRFS_SUPER_MAGIC,
        statfs::F2FS_SUPER_MAGIC,
        statfs::TMPFS_MAGIC,
        statfs::OVERLAYFS_SUPER_MAGIC,
        ZFS_SUPER_MAGIC,
    ];
    statfs::statfs(path).is_ok_and(|stat| local_types.contains(&stat.filesystem_type()))
}

/// Returns whether a local file is open for writing, in which case the kernel denies a read lease.
/// Returns `None` unless this process owns the file or has `CAP_LEASE`.
pub(super) fn detect_writer_by_lease(path: &Path) -> Option<bool> {
    let (file, _) = open_regular_file(path).ok()?;
    // If a writer opens the file during the lease, the kernel signals the holder. The default
    // signal, SIGIO, is fatal; SIGURG is ignored.
    call_fcntl(&file, F_SETSIG, libc::SIGURG).ok()?;
    match call_fcntl(&file, libc::F_SETLEASE, libc::F_RDLCK) {
        // Unlock explicitly: a concurrently forked child would inherit the lease and block writers.
        Ok(_) => call_fcntl(&file, libc::F_SETLEASE, libc::F_UNLCK).ok().map(|_| false),
        Err(Errno::EAGAIN) => Some(true),
        Err(_) => None,
    }
}

#[allow(unsafe_code)]
fn call_fcntl(file: &File, command: c_int, argument: c_int) -> nix::Result<c_int> {
    // SAFETY: the descriptor is open, and the commands used here take an integer, not a pointer.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })
}

/// Whether a process has `path` open for writing. Usually only the current user's processes can be
/// inspected.
pub(super) fn has_writer_in_procfs(path: &Path) -> bool {
    let (Ok(path), Ok(processes)) = (path.canonicalize(), all_processes()) else { return false };
    // procfs replaces invalid UTF-8 in the paths that it reports.
    let path = path.to_string_lossy();
    let mut descriptors =
        processes.flatten().filter_map(|process| process.fd().ok()).flatten().flatten();
    descriptors.any(|descriptor| {
        descriptor.mode().contains(FDPermissions::WRITE)
            && matches!(&descriptor.target, FDTarget::Path(fd_path) if fd_path == Path::new(&*path))
    })
}
