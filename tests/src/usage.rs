//! Measures the memory, descriptors, threads and CPU time of running processes.

use std::collections::HashSet;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;
use procfs::process::{MemoryPageFlags, PageInfo, Process};
use procfs::{ProcResult, page_size};
use serde::{Deserialize, Serialize};

/// The combined resource usage of a set of processes, such as a guard and its worker.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ResourceUsage {
    /// Resident bytes. A page that several of the processes share is counted once.
    #[serde(rename = "resident")]
    pub resident_bytes: u64,
    /// The highest peak resident size (`VmHWM`) of any one process, in bytes.
    #[serde(rename = "peak")]
    pub peak_resident_bytes: u64,
    /// Resident bytes of anonymous memory, which a memory leak would increase.
    #[serde(rename = "anonymous")]
    pub anonymous_bytes: u64,
    /// The number of open file descriptors.
    #[serde(rename = "descriptors")]
    pub descriptor_count: u64,
    /// The number of threads.
    #[serde(rename = "threads")]
    pub thread_count: u64,
    /// The CPU time consumed so far.
    #[serde(rename = "cpu")]
    pub cpu_time: Duration,
}

impl ResourceUsage {
    /// Measures the processes in `pids`, such as a [`Process`](crate::Process) and its descendants.
    /// Processes that have exited are skipped.
    pub fn from_pids(pids: impl IntoIterator<Item = u32>) -> Self {
        let mut total_usage = Self::default();
        let mut file_pages = HashSet::new();
        for process in pids.into_iter().flat_map(|pid| Process::new(pid.cast_signed())) {
            let (Ok(status), Ok(rollup)) = (process.status(), process.smaps_rollup()) else {
                continue;
            };
            let sum_bytes = |field_name: &str| -> u64 {
                rollup
                    .memory_map_rollup
                    .iter()
                    .filter_map(|map| map.extension.map.get(field_name))
                    .sum()
            };
            file_pages.extend(list_resident_file_pages(&process).unwrap_or_default());
            total_usage.resident_bytes += sum_bytes("Pss_Anon");
            total_usage.peak_resident_bytes =
                total_usage.peak_resident_bytes.max(status.vmhwm.unwrap_or(0) * 1024);
            total_usage.anonymous_bytes += sum_bytes("Anonymous");
            total_usage.thread_count += status.threads;
            total_usage.descriptor_count += process.fd_count().unwrap_or(0) as u64;
            let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(process.pid));
            total_usage.cpu_time +=
                clock.and_then(ClockId::now).map(Duration::from).unwrap_or_default();
        }
        total_usage.resident_bytes += file_pages.len() as u64 * page_size();
        total_usage
    }
}

/// Returns the resident file-backed pages of `process`, each as an inode and a page number.
fn list_resident_file_pages(process: &Process) -> ProcResult<Vec<(u64, u64)>> {
    let mut pagemap = process.pagemap()?;
    let mut pages = Vec::new();
    for map in process.maps()?.into_iter().filter(|map| map.inode != 0) {
        let start_page = (map.address.0 / page_size()) as usize;
        let end_page = (map.address.1 / page_size()) as usize;
        for (page_number, page) in
            (map.offset / page_size()..).zip(pagemap.get_range_info(start_page..end_page)?)
        {
            if matches!(page, PageInfo::MemoryPage(flags) if flags.contains(MemoryPageFlags::FILE))
            {
                pages.push((map.inode, page_number));
            }
        }
    }
    Ok(pages)
}
