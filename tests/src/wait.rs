//! Blocking waits for conditions and futures.

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle, Runtime};

/// The timeout of every wait. Only a failing test reaches the timeout, so the value can allow for a
/// heavily loaded machine.
pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(25);

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("start a runtime")
});

/// Runs `future` to completion on the rig's runtime, whose other tasks keep running meanwhile.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Like [`block_on`], but also callable from an async test, whose thread must not enter a second
/// runtime.
pub(crate) fn run_blocking<T: Send>(future: impl Future<Output = T> + Send) -> T {
    if Handle::try_current().is_err() {
        return block_on(future);
    }
    thread::scope(|scope| scope.spawn(|| block_on(future)).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Polls until `condition` is true, and panics after 90 s. `description` states the condition in
/// the panic message.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for_value(description, || condition().then_some(()));
}

/// Like [`wait_until`], but polls until `probe` returns a value, and returns that value.
#[track_caller]
pub fn wait_for_value<T>(description: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started_at = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(
            started_at.elapsed() < WAIT_TIMEOUT,
            "timed out after {WAIT_TIMEOUT:?} waiting until {description}"
        );
        thread::sleep(
            (started_at.elapsed() / 10).clamp(Duration::from_millis(1), MAX_POLL_INTERVAL),
        );
    }
}

/// Polls `condition` for all of `period`, and panics as soon as it is false.
#[track_caller]
pub fn assert_holds_for(period: Duration, description: &str, mut condition: impl FnMut() -> bool) {
    let started_at = Instant::now();
    loop {
        assert!(
            condition(),
            "condition became false after {:?}: {description}",
            started_at.elapsed()
        );
        if started_at.elapsed() >= period {
            return;
        }
        thread::sleep(MAX_POLL_INTERVAL);
    }
}
