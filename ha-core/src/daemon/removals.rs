//! Holds a mass removal until an operator allows it.

use std::fmt;

use crate::cycle_report::Held;

/// Whether a cycle may remove most of the entries that its source owns. A truncated or wrongly
/// filtered source is indistinguishable from such a mass removal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Removals {
    /// Hold a mass removal.
    #[default]
    Guarded,
    /// An operator has passed `--allow-removals`.
    Allowed,
}

impl Removals {
    /// The maximum removal count that is never held.
    const HOLD_THRESHOLD: usize = 100;

    pub(super) fn from_flag(allow_removals: bool) -> Self {
        if allow_removals { Self::Allowed } else { Self::Guarded }
    }

    /// Returns a hold if `self` is `Guarded` and `removal_count` exceeds both 100 and half of
    /// `owned_count`.
    pub fn hold(self, removal_count: usize, owned_count: usize) -> Option<Held> {
        let is_mass_removal =
            removal_count > Self::HOLD_THRESHOLD && removal_count > owned_count / 2;
        (is_mass_removal && self == Self::Guarded).then(|| Held {
            removals: removal_count,
            owned: owned_count,
            command: String::new(),
        })
    }
}

impl Held {
    /// The note that `plan` prints for this hold.
    pub fn note(&self) -> String {
        format!("{self}; --allow-removals applies them")
    }
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { removals, owned, command } = self;
        write!(
            f,
            "Holding {removals} removals, more than half of the {owned} that this source owns"
        )?;
        if !command.is_empty() {
            write!(f, "; if they are intended, run: {command}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removals_are_held_only_above_100_and_above_half_of_owned() {
        let is_held = |removal_count, owned_count| {
            Removals::Guarded.hold(removal_count, owned_count).is_some()
        };
        assert!(is_held(101, 201));
        assert!(!is_held(100, 100));
        assert!(!is_held(101, 202));
        assert_eq!(Removals::Allowed.hold(5000, 5000), None);
    }
}
