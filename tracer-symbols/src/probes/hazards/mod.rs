//! Recognises functions that must be refused although their control flow can be followed.
//!
//! Each file takes an image and one function, and returns the reason to refuse it, if there is one.
//! A probe would kill code that is `self_reading`, would time `coroutines` wrongly, and cannot find
//! the goroutine outside the `go_abi`. Nothing here knows where the probes would go.

pub(super) mod coroutines;
pub(super) mod go_abi;
pub(super) mod self_reading;
