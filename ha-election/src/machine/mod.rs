//! The election protocol, as a state machine without I/O.
//!
//! The caller passes each [`Event`] with the current time to [`StateMachine::handle_event`],
//! executes the returned [`Action`]s, and sends [`Event::Tick`] at [`StateMachine::wake_at`]. A
//! race is therefore a sequence of events, which a test can reproduce.
//!
//! The state machine is level-triggered: an event updates the state, and the actions are then
//! derived from the full state. A lost response needs no special handling, because the next
//! [`View`](crate::store::View) shows whether the request was applied.
//!
//! | Module | Contents |
//! |---|---|
//! | `protocol`, `reason` | Inputs and outputs |
//! | `heartbeat` | The lease duration that the acknowledged heartbeats yield |
//! | `takeover_safety` | Fencing tokens, and the delay after node deletion or data loss |
//! | `connection`, `leader_state`, `state_machine` | The state |
//! | `rules` | The transitions |
//! | `simulation` | Deterministic tests against a model of ZooKeeper |

mod connection;
mod heartbeat;
mod leader_state;
mod protocol;
mod reason;
mod rules;
#[cfg(test)]
mod simulation;
mod state_machine;
mod takeover_safety;

pub use self::protocol::InstanceHealth;
pub(crate) use self::protocol::{
    Action, Event, Exit, LeaseDeadlines, MachineConfig, RetiredSession, WorkResult,
};
pub(crate) use self::state_machine::StateMachine;
