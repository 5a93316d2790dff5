//! Tests of the planner against in-memory models of Admin and of the policy engine.

mod engine;
mod examples;
mod model;
mod properties;
mod strategies;
