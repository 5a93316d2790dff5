//! Writing planned changes to Admin, and the memo to the election's store.

mod context;
mod group;
mod sink;
mod target;

pub use self::context::{SourceStatus, SyncContext};
pub use self::sink::{ChangeSink, Rejection};
pub use self::target::AdminTarget;
