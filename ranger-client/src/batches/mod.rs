//! Sends items in concurrent batches, and identifies the items that Admin rejects.

mod limits;

use std::ops::Range;
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

pub use self::limits::BatchLimits;
use crate::Error;

/// The limit on consecutive rejections. A higher count indicates a failure of Admin rather than
/// invalid items.
const MAX_CONSECUTIVE_REJECTIONS: usize = 100;

/// Sends `items` in concurrent batches, and bisects the rejected batches. Returns the index of each
/// rejected item, with the reason.
pub async fn send_all<T>(
    items: &[T],
    mut limits: BatchLimits,
    send_batch: impl AsyncFn(&[T]) -> Result<(), Error>,
) -> Result<Vec<(usize, String)>, Error> {
    let rejected_batches = send_concurrently(items, &mut limits, &send_batch).await?;
    bisect_batches(items, rejected_batches, &send_batch).await
}

/// Sends `items` in order as one batch, and bisects it if Admin rejects it. Returns the index of
/// each rejected item, with the reason.
pub async fn send_in_order<T>(
    items: &[T],
    send_batch: &impl AsyncFn(&[T]) -> Result<(), Error>,
) -> Result<Vec<(usize, String)>, Error> {
    if items.is_empty() {
        return Ok(Vec::new());
    }
    let all_indexes = 0..items.len();
    bisect_batches(items, vec![all_indexes], send_batch).await
}

/// Sends the `pending_ranges` of `items` sequentially, and splits each rejected range in half until
/// the invalid item is isolated, since Admin's rejection identifies neither the item nor the cause.
/// A batch that only conflicted with a concurrent request succeeds without being split.
async fn bisect_batches<T>(
    items: &[T],
    mut pending_ranges: Vec<Range<usize>>,
    send_batch: &impl AsyncFn(&[T]) -> Result<(), Error>,
) -> Result<Vec<(usize, String)>, Error> {
    let mut rejected_items = Vec::new();
    let mut consecutive_rejection_count = 0;
    pending_ranges.sort_by_key(|range| std::cmp::Reverse(range.start));
    while let Some(range) = pending_ranges.pop() {
        match send_batch(&items[range.clone()]).await {
            Ok(()) => consecutive_rejection_count = 0,
            Err(Error::Rejected { .. }) if range.len() > 1 => {
                let middle_index = range.start + range.len() / 2;
                pending_ranges.extend([middle_index..range.end, range.start..middle_index]);
            }
            Err(Error::Rejected { request, status, reason }) => {
                if consecutive_rejection_count == MAX_CONSECUTIVE_REJECTIONS {
                    let reason = format!(
                        "{reason}; it also rejected the {consecutive_rejection_count} \
                         preceding changes"
                    );
                    return Err(Error::Rejected { request, status, reason });
                }
                consecutive_rejection_count += 1;
                let reason = format!("Admin rejected it ({status}: {reason})");
                rejected_items.push((range.start, reason));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(rejected_items)
}

/// Calls [`dispatch_batches`], and resends a batch once after status 404. Returns the index ranges
/// of the batches that Admin rejected.
pub async fn send_concurrently<T>(
    items: &[T],
    limits: &mut BatchLimits,
    send_batch: &impl AsyncFn(&[T]) -> Result<(), Error>,
) -> Result<Vec<Range<usize>>, Error> {
    let send_batch_with_retry = async |batch: &[T]| {
        let mut result = send_batch(batch).await;
        // Admin responds with 404 to a request that conflicts with a concurrent request.
        if matches!(result, Err(Error::Rejected { status: 404, .. })) {
            result = send_batch(batch).await;
        }
        match result {
            Err(Error::Rejected { .. }) => Ok(Some(())),
            result => result.map(|()| None),
        }
    };
    let batch_results = dispatch_batches(items, limits, send_batch_with_retry).await?;
    let rejected_results =
        batch_results.into_iter().filter(|batch_result| batch_result.rejection.is_some());
    Ok(rejected_results.map(|batch_result| batch_result.range).collect())
}

/// The result of one batch of [`dispatch_batches`].
#[derive(Debug)]
pub struct BatchResult<R> {
    /// The indexes of the batch's items.
    pub range: Range<usize>,
    /// `None` if the batch was accepted.
    pub rejection: Option<R>,
}

/// Splits `items` into batches and sends them concurrently within `limits`, which are updated with
/// the response time of each accepted batch. Returns the results in completion order.
///
/// `send_batch` returns `Ok(Some(rejection))` for a rejection that does not affect other batches.
/// After it returns `Err`, no new batch starts, and the first error is returned once all requests
/// in flight have completed: a write whose future is dropped has an unknown outcome.
pub async fn dispatch_batches<T, R>(
    items: &[T],
    limits: &mut BatchLimits,
    send_batch: impl AsyncFn(&[T]) -> Result<Option<R>, Error>,
) -> Result<Vec<BatchResult<R>>, Error> {
    let send_timed_batch = async |range: Range<usize>| {
        let start_time = Instant::now();
        let result = send_batch(&items[range.clone()]).await;
        (range, start_time.elapsed(), result)
    };
    let mut in_flight_requests = FuturesUnordered::new();
    let mut next_index = 0;
    let mut batch_results = Vec::new();
    let mut first_error = None;
    loop {
        while first_error.is_none()
            && next_index < items.len()
            && in_flight_requests.len() < limits.concurrency
        {
            let end_index = items.len().min(next_index + limits.batch_size);
            in_flight_requests.push(send_timed_batch(next_index..end_index));
            next_index = end_index;
        }
        let Some((range, response_time, result)) = in_flight_requests.next().await else {
            return first_error.map_or(Ok(batch_results), Err);
        };
        match result {
            Ok(rejection) => {
                if rejection.is_none() {
                    limits.record_response_time(range.len(), response_time);
                }
                batch_results.push(BatchResult { range, rejection });
            }
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;

    fn build_rejection(status: u16) -> Error {
        Error::Rejected { request: "POST".to_owned(), status, reason: "invalid".to_owned() }
    }

    proptest! {
        #![proptest_config(ha_fuzz::build_seeded_config(256))]

        #[test]
        fn exactly_the_invalid_items_are_rejected_and_the_others_are_stored_once(
            is_invalid in prop::collection::vec(prop::bool::weighted(0.05), 0..300),
            max_batch_size in 1..80usize,
        ) {
            let items: Vec<_> = (0..is_invalid.len()).collect();
            let stored_items = RefCell::new(Vec::new());
            let send_batch = async |batch: &[usize]| {
                if batch.iter().any(|&item| is_invalid[item]) {
                    return Err(build_rejection(400));
                }
                stored_items.borrow_mut().extend_from_slice(batch);
                Ok(())
            };
            let limits = BatchLimits::new(max_batch_size, 4);
            let rejected_items = send_all(&items, limits, send_batch).now_or_never().unwrap();
            let rejected_items: Vec<_> =
                rejected_items.unwrap().into_iter().map(|(item, _)| item).collect();
            let (invalid_items, valid_items): (Vec<_>, Vec<_>) =
                items.iter().partition(|&&item| is_invalid[item]);
            stored_items.borrow_mut().sort_unstable();
            prop_assert_eq!(
                (rejected_items, stored_items.into_inner()), (invalid_items, valid_items)
            );
        }
    }

    #[tokio::test]
    async fn too_many_consecutive_rejections_are_an_error() {
        let reject_batch = async |_: &[()]| Err(build_rejection(400));
        let result = send_all(&[(); 5000], BatchLimits::new(250, 4), reject_batch).await;
        assert!(result.unwrap_err().to_string().ends_with("the 100 preceding changes"));
    }

    #[tokio::test]
    async fn after_an_error_no_request_starts_and_all_in_flight_are_awaited() {
        let started_count = Cell::new(0);
        let completed_count = Cell::new(0);
        let send_batch = async |batch: &[usize]| {
            started_count.set(started_count.get() + 1);
            for _ in 0..=batch[0] * 3 {
                tokio::task::yield_now().await;
            }
            completed_count.set(completed_count.get() + 1);
            Err(Error::WriteOutcomeUnknown {
                request: "POST".to_owned(),
                cause: "timed out".to_owned(),
            })
        };
        let items = Vec::from_iter(0..20);
        assert!(send_all(&items, BatchLimits::new(1, 4), send_batch).await.is_err());
        assert_eq!((started_count.get(), completed_count.get()), (4, 4));
    }
}
