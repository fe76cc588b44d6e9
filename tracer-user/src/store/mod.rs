//! Writes and reads traces.
