//! Programs for tests.
