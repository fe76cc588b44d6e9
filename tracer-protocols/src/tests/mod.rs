//! Scripted conversations for each protocol, and generated ones for all.

mod http1;
mod talk;
