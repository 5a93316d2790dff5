//! Computing the changes that bring Admin's rows to a source's desired state. This module performs
//! no I/O.

mod changes;
mod diff;
mod file_tags;
pub mod ownership;

pub use self::changes::{ChangeKind, Plan};
pub use self::diff::{Diff, GuidMismatch};
pub use self::file_tags::FileOwnedTags;
