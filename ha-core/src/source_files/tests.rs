//! Tests of change detection and consistent reads, with each method of detecting writers.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::FutureExt;
use futures_util::future::join_all;
use tempfile::TempDir;

use super::*;

/// The best method of detecting writers that is available to the tracker.
#[derive(Clone, Copy, Debug, PartialEq)]
enum DetectionMethod {
    Leases,
    Inotify,
    ProcScan,
}

struct SourceFixture {
    directory: TempDir,
    files: SourceFiles,
    method: DetectionMethod,
}

impl SourceFixture {
    fn new(method: DetectionMethod, file_names: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let files = SourceFiles::new(file_names.iter().map(|name| directory.path().join(name)));
        let mut tracker = lock_mutex(&files.watcher.tracker);
        tracker.use_leases = method == DetectionMethod::Leases;
        if method == DetectionMethod::ProcScan {
            tracker.inotify = Err(nix::errno::Errno::ENOSYS);
        }
        drop(tracker);
        Self { directory, files, method }
    }

    fn get_path(&self, file_name: &str) -> PathBuf {
        self.directory.path().join(file_name)
    }

    fn write_file(&self, file_name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.get_path(file_name).parent().unwrap()).unwrap();
        fs::write(self.get_path(file_name), content).unwrap();
    }

    async fn read_text(&self) -> String {
        self.files.read_files().await.unwrap().into_iter().map(|file| file.text).collect()
    }

    async fn read_error(&self) -> String {
        self.files.read_files().await.expect_err(&format!("{:?}", self.method)).to_string()
    }

    async fn expect_change(&self) {
        let result = timeout(Duration::from_secs(30), self.files.wait_for_change()).await;
        result.unwrap_or_else(|_| panic!("no change detected with {:?}", self.method));
    }

    async fn expect_change_to(&self, expected_text: &str) {
        self.expect_change().await;
        assert_eq!(self.read_text().await, expected_text, "{:?}", self.method);
    }
}

async fn run_with_each_method(file_name: &str, test_body: impl AsyncFn(SourceFixture)) {
    let methods = [DetectionMethod::Leases, DetectionMethod::Inotify, DetectionMethod::ProcScan];
    join_all(methods.map(|method| test_body(SourceFixture::new(method, &[file_name])))).await;
}

#[tokio::test]
async fn overwrite_and_rename_are_detected_and_other_files_are_ignored() {
    run_with_each_method("users", async |fixture| {
        fixture.write_file("users", "one");
        assert_eq!(fixture.read_text().await, "one");
        fixture.write_file("users", "two");
        fixture.expect_change_to("two").await;

        fixture.write_file("older", "old");
        File::open(fixture.get_path("older"))
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
        fs::rename(fixture.get_path("older"), fixture.get_path("users")).unwrap();
        fixture.expect_change_to("old").await;

        fixture.write_file("unrelated", "x");
        assert!(timeout(Duration::from_secs(1), fixture.files.wait_for_change()).await.is_err());
    })
    .await;
}

#[tokio::test]
async fn replaced_symlink_of_a_kubernetes_volume_is_detected() {
    run_with_each_method("users", async |fixture| {
        symlink("..data/users", fixture.get_path("users")).unwrap();
        for version in ["one", "two"] {
            fixture.write_file(&format!("{version}/users"), version);
            symlink(version, fixture.get_path("..new")).unwrap();
            fs::rename(fixture.get_path("..new"), fixture.get_path("..data")).unwrap();
            fixture.expect_change_to(version).await;
        }
    })
    .await;
}

/// The hard link simulates a bind mount: in both cases the writer uses another directory.
#[tokio::test]
async fn write_through_a_hard_link_is_detected() {
    run_with_each_method("users", async |fixture| {
        fixture.write_file("host/users", "one");
        fs::hard_link(fixture.get_path("host/users"), fixture.get_path("users")).unwrap();
        assert_eq!(fixture.read_text().await, "one");
        fixture.write_file("host/users", "two");
        fixture.expect_change_to("two").await;
    })
    .await;
}

#[tokio::test]
async fn missing_file_is_an_error_until_it_and_its_directory_are_created() {
    run_with_each_method("later/users", async |fixture| {
        assert!(fixture.read_error().await.contains("later/users: No such file"));
        fixture.write_file("later/users", "one");
        fixture.expect_change_to("one").await;
        fs::remove_dir_all(fixture.get_path("later")).unwrap();
        fixture.expect_change().await;
        assert!(fixture.read_error().await.contains("No such file"));
    })
    .await;
}

#[tokio::test]
async fn writer_that_predates_the_watch_is_detected() {
    run_with_each_method("users", async |fixture| {
        let mut writer = File::create(fixture.get_path("users")).unwrap();
        writer.write_all(b"half").unwrap();
        assert!(fixture.read_error().await.contains("users is still being written"));
        writer.write_all(b" and half").unwrap();
        drop(writer);
        while fixture.files.read_files().await.is_err() {
            fixture.expect_change().await;
        }
        assert_eq!(fixture.read_text().await, "half and half");
    })
    .await;
}

/// The writer opens a hard link, so the scan of `/proc` misses it, like another user's process.
#[tokio::test]
async fn idle_writer_is_reported_once_and_its_close_is_a_change() {
    join_all([DetectionMethod::Leases, DetectionMethod::Inotify].map(async |method| {
        let fixture = SourceFixture::new(method, &["users"]);
        fixture.write_file("users", "one");
        fs::hard_link(fixture.get_path("users"), fixture.get_path("alias")).unwrap();
        assert_eq!(fixture.read_text().await, "one");
        let mut writer = File::create(fixture.get_path("alias")).unwrap();
        fixture.expect_change().await;
        assert!(fixture.read_error().await.contains("still being written"));
        writer.write_all(b"two").unwrap();
        assert!(timeout(Duration::from_secs(1), fixture.files.wait_for_change()).await.is_err());
        drop(writer);
        fixture.expect_change_to("two").await;
    }))
    .await;
}

#[tokio::test]
async fn concurrent_rewrites_yield_complete_and_consistent_snapshots() {
    for method in [DetectionMethod::Leases, DetectionMethod::Inotify] {
        let fixture = SourceFixture::new(method, &["passwd", "group"]);
        let write_files =
            |digit: u8| ["passwd", "group"].map(|name| fixture.write_file(name, [digit; 100_000]));
        write_files(b'0');
        let is_done = AtomicBool::new(false);
        let write_future = async {
            for digit in b'1'..=b'6' {
                sleep(CHANGING_POLL_INTERVAL * u32::from(digit - b'0') * 2).await;
                write_files(digit);
            }
            is_done.store(true, Ordering::Relaxed);
        };
        let read_future = async {
            while !is_done.load(Ordering::Relaxed) {
                if let Ok(files) = fixture.files.read_files().await {
                    assert_eq!(files[0].text.len(), 100_000, "{method:?}");
                    assert!(files[0].text == files[1].text, "{method:?}");
                }
            }
        };
        tokio::join!(write_future, read_future);
        assert_eq!(fixture.read_text().await, "6".repeat(200_000));
    }
}

#[tokio::test]
async fn closed_file_is_stable_at_the_first_poll_and_wait_for_change_is_cancel_safe() {
    let fixture = SourceFixture::new(DetectionMethod::Leases, &["users"]);
    fixture.write_file("users", "one");
    assert!(matches!(fixture.files.watcher.poll_state().await, FileSetState::Stable(_)));
    assert_eq!(fixture.read_text().await, "one");
    fixture.write_file("users", "two");
    if fixture.files.wait_for_change().now_or_never().is_none() {
        fixture.expect_change_to("two").await;
    }
}

#[tokio::test]
async fn byte_order_marks_are_decoded_and_invalid_bytes_are_reported_by_line() {
    let fixture = SourceFixture::new(DetectionMethod::Leases, &["users"]);
    for bytes_with_bom in [&b"\xEF\xBB\xBF\xC3\xA9"[..], b"\xFF\xFE\xE9\0"] {
        fixture.write_file("users", bytes_with_bom);
        assert_eq!(fixture.read_text().await, "é");
    }
    for invalid_bytes in [b"a\nb\0", b"a\nb\xE9"] {
        fixture.write_file("users", invalid_bytes);
        assert!(fixture.read_error().await.contains("users:2: not UTF-8"));
    }
    let lossy_files = SourceFiles::new([fixture.get_path("users")]).with_lossy_decoding();
    assert_eq!(lossy_files.read_files().await.unwrap()[0].text, "a\nb\u{FFFD}");
}

#[tokio::test]
async fn oversized_file_and_fifo_are_rejected_without_reading() {
    let fixture = SourceFixture::new(DetectionMethod::Leases, &["users"]);
    File::create(fixture.get_path("users")).unwrap().set_len(2 << 30).unwrap();
    assert!(fixture.read_error().await.contains("limit of 1024 MiB"));
    let fixture = SourceFixture::new(DetectionMethod::Leases, &["pipe"]);
    nix::unistd::mkfifo(&fixture.get_path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert!(fixture.read_error().await.contains("not a regular file"));
}
