//! Inspects and controls an election from outside, for `hactl` and the console.
//!
//! An [`Operator`] is not a candidate. It writes requests to ZooKeeper, and waits for the instances
//! to act on them.

mod client;
mod error;
mod history;
mod members;
mod pause;
mod switchover;
mod sync;

pub use self::client::Operator;
pub use self::error::OperatorError;
pub use self::history::{TermHistory, TermSummary};
pub use self::members::{ElectionOverview, MemberList, MemberStatus};
pub use self::pause::{PauseResult, ResumeResult};
pub use self::switchover::SwitchoverResult;
pub use self::sync::SyncResult;
