//! Limits selected processes with a cgroup's CPU quota, which affects no other process on the
//! machine.

use std::path::{Path, PathBuf};
use std::{fs, io};

const CGROUP_ROOT: &str = "/sys/fs/cgroup";

pub struct CpuQuota {
    cgroup_directory: PathBuf,
    original_cgroup: PathBuf,
}

impl CpuQuota {
    /// Limits the processes in `pids` to a combined CPU quota of 1 ms per second, the kernel's
    /// minimum.
    pub fn new(pids: &[u32]) -> io::Result<Self> {
        let current_cgroups =
            procfs::process::Process::myself().and_then(|process| process.cgroups());
        let current_cgroups = current_cgroups.map_err(io::Error::other)?.0;
        let cgroup_name = format!("ha-chaos-{:x}", fastrand::u64(..));
        let join_path = |root: &Path, path: &str| root.join(path.trim_start_matches('/'));
        let cgroup_root = Path::new(CGROUP_ROOT);
        let v1_cgroup = current_cgroups
            .iter()
            .find(|cgroup| cgroup.controllers.iter().any(|name| name == "cpu"));
        let (original_cgroup, cgroup_directory, limits) = match v1_cgroup {
            Some(cgroup) => {
                let original_cgroup = join_path(&cgroup_root.join("cpu"), &cgroup.pathname);
                let limits = &[("cpu.cfs_period_us", "1000000"), ("cpu.cfs_quota_us", "1000")][..];
                (original_cgroup.clone(), original_cgroup.join(cgroup_name), limits)
            }
            // In cgroup v2, only the root may have both processes and children with controllers.
            None => {
                let original_cgroup = join_path(
                    cgroup_root,
                    current_cgroups.last().map_or("", |cgroup| &cgroup.pathname),
                );
                (original_cgroup, cgroup_root.join(cgroup_name), &[("cpu.max", "1000 1000000")][..])
            }
        };
        fs::create_dir(&cgroup_directory)?;
        let quota = Self { cgroup_directory, original_cgroup };
        limits.iter().try_for_each(|(file_name, value)| {
            fs::write(quota.cgroup_directory.join(file_name), value)
        })?;
        pids.iter().for_each(|pid| move_to_cgroup(&quota.cgroup_directory, &pid.to_string()));
        Ok(quota)
    }
}

impl Drop for CpuQuota {
    fn drop(&mut self) {
        // Retry, because a process may fork during the migration, and an exiting process cannot be
        // moved.
        ha_tests::wait_until("a cgroup is empty", || {
            let member_pids =
                fs::read_to_string(self.cgroup_directory.join("cgroup.procs")).unwrap_or_default();
            member_pids.lines().for_each(|pid| move_to_cgroup(&self.original_cgroup, pid));
            fs::remove_dir(&self.cgroup_directory).is_ok()
        });
    }
}

/// Moves `pid` to the cgroup at `cgroup_directory`. Errors are ignored, because the process may
/// have exited.
fn move_to_cgroup(cgroup_directory: &Path, pid: &str) {
    _ = fs::write(cgroup_directory.join("cgroup.procs"), pid);
}
