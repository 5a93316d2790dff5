//! Failover between the URLs of one service.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use reqwest::Url;

/// The URLs of a service's instances, and the index of the URL to try first.
///
/// The first request starts at a random URL, and each later request at the last URL that responded.
#[derive(Debug)]
pub struct UrlFailover {
    urls: Vec<Url>,
    preferred_index: AtomicUsize,
}

/// The result of trying one URL.
#[derive(Debug)]
pub enum Attempt<T> {
    /// The server responded. The next request starts at this URL.
    Responded(T),
    /// The server failed, for the reason given, and the request can be sent to the next URL.
    TryNext(String),
    /// The server failed, and the request must not be repeated. The next request starts at the next
    /// URL.
    Failed(T),
    /// The request was not sent, for a reason that does not depend on the URL.
    Aborted(T),
}

impl UrlFailover {
    /// Creates a failover that starts at a random element of `urls`, which must not be empty.
    pub fn new(urls: Vec<Url>) -> Self {
        Self { preferred_index: AtomicUsize::new(fastrand::usize(..urls.len())), urls }
    }

    /// The URLs, in their configured order.
    pub fn urls(&self) -> &[Url] {
        &self.urls
    }

    /// Calls `send_to_url` with the index of each URL in sequence, until the result is not
    /// [`Attempt::TryNext`]. If every URL fails, the error lists the reason for each failure.
    pub async fn try_urls<T>(
        &self,
        send_to_url: impl AsyncFn(usize) -> Attempt<T>,
    ) -> Result<T, String> {
        let (first_index, url_count) = (self.preferred_index.load(Relaxed), self.urls.len());
        let mut reasons = Vec::new();
        for url_index in (first_index..url_count).chain(0..first_index) {
            let (result, next_index) = match send_to_url(url_index).await {
                Attempt::Responded(result) => (result, url_index),
                Attempt::Failed(result) => (result, (url_index + 1) % url_count),
                Attempt::Aborted(result) => return Ok(result),
                Attempt::TryNext(reason) => {
                    tracing::debug!("{reason}");
                    reasons.push(reason);
                    continue;
                }
            };
            self.preferred_index.store(next_index, Relaxed);
            return Ok(result);
        }
        Err(reasons.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_preferred_url_depends_on_the_previous_result() {
        let failover = UrlFailover::new(vec!["http://a".parse().unwrap(); 3]);
        let build_failure = |index: usize| Attempt::TryNext(format!("{index} is down"));
        let respond_at_last_url =
            async |index| if index == 2 { Attempt::Responded(index) } else { build_failure(index) };
        assert_eq!(failover.try_urls(respond_at_last_url).await, Ok(2));
        assert_eq!(failover.try_urls(async |index| Attempt::Aborted(index)).await, Ok(2));
        let all_failed_result = failover.try_urls(async |index| build_failure(index)).await;
        assert_eq!(all_failed_result, Err("2 is down; 0 is down; 1 is down".into()));
        assert_eq!(failover.try_urls(async |index| Attempt::Failed(index)).await, Ok(2));
        assert_eq!(failover.try_urls(async |index| Attempt::Responded(index)).await, Ok(0));
    }
}
