//! One cycle: read the source and Admin, plan, apply, and verify.

mod planning;
mod preview;
mod run;
mod term_state;
mod user_sync;

pub use term_state::TermState;
pub use user_sync::UserSync;
