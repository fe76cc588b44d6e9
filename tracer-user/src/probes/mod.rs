//! Finds where a function can be probed safely.
