//! Drives the real binary, over real sockets, against real stores.

mod attribution;
mod backup;
mod budgets;
mod callbacks;
mod commands;
mod config;
mod console;
mod custom;
mod deploy;
mod draws;
mod events;
mod failures;
mod faults;
mod files;
mod fleet;
mod formats;
#[path = "../fuzz/targets.rs"]
mod fuzz_targets;
mod fuzzing;
mod installs;
mod journeys;
#[cfg(feature = "kafka")]
mod kafka;
mod ledger;
mod limits;
mod live;
mod model;
mod onboarding;
mod oversize;
mod polls;
mod prl;
mod resilience;
mod rollback;
mod rooms;
mod schedules;
mod scripts;
mod signed;
mod sql;
mod stored;
mod strategies;
mod support;
mod suppression;
mod tls;
mod upgrades;
mod versions;
mod wire;
