//! Tests of interoperability with Curator and with Ranger's Java daemons.

mod curator;
mod migration;
