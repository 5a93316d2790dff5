//! Linux process control: fork, signals, kernel timers and descendants.

pub(crate) mod descendants;
pub(crate) mod kernel;
