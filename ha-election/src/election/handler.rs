//! The callback interface for work that is started and stopped with each term.

use crate::lease::{Lease, LeaseError};

/// Callbacks that start work when the instance becomes active, and stop it when it becomes passive.
///
/// Handlers are combined with [`then`](Self::then). They are activated in that order and
/// deactivated in reverse. If one fails to activate, those before it are deactivated, and the
/// instance rejoins the end of the queue after a backoff.
#[expect(async_fn_in_trait, reason = "handlers run on the caller's task, and need not be Send")]
pub trait Handler {
    /// Starts the work under `lease`. If it returns an error, no part of the work may be left
    /// running.
    async fn activate(&mut self, lease: &Lease) -> anyhow::Result<()>;

    /// Stops the work. The successor starts after this method has returned.
    async fn deactivate(&mut self);

    /// Returns a handler that activates `self` and then `next`.
    fn then(self, next: impl Handler) -> impl Handler
    where
        Self: Sized,
    {
        HandlerChain { first_handler: self, second_handler: next }
    }
}

struct HandlerChain<A, B> {
    first_handler: A,
    second_handler: B,
}

impl<A: Handler, B: Handler> Handler for HandlerChain<A, B> {
    async fn activate(&mut self, lease: &Lease) -> anyhow::Result<()> {
        self.first_handler.activate(lease).await?;
        let activation_result = if lease.is_cancelled() {
            Err(LeaseError::Ended.into())
        } else {
            self.second_handler.activate(lease).await
        };
        if activation_result.is_err() {
            self.first_handler.deactivate().await;
        }
        activation_result
    }

    async fn deactivate(&mut self) {
        self.second_handler.deactivate().await;
        self.first_handler.deactivate().await;
    }
}
