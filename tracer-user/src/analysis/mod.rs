//! Reads a trace and answers a question. Never privileged.
