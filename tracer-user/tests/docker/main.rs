//! Black-box tests of `tracer` against a real Docker engine.
//!
//! Its containers are not in the PID namespace of `tests/kernel`, so these run in the host's, as
//! root. They record only containers of their own, and never with `-a`.

#[allow(dead_code, unused_imports)]
#[path = "../kernel/support/mod.rs"]
mod support;

mod containers;
mod engine;
mod names;
mod requests;

fn main() -> std::process::ExitCode {
    support::main(
        support::Isolation::None,
        [containers::TESTS, names::TESTS, requests::TESTS].concat(),
    )
}
