//! Scripted conversations for each protocol, and generated ones for all.

mod dns;
mod generator;
mod http1;
mod http2;
mod mysql;
mod paths;
mod postgres;
mod properties;
mod redis;
mod sql;
mod talk;
mod unknown;

/// Returns how many rounds to run. `cargo xtask test --full` runs more.
fn widened(usually: usize, in_full: usize) -> usize {
    if std::env::var_os("TRACER_TEST_FULL").is_some() { in_full } else { usually }
}
