//! Reads what belongs to other users: their files, their processes and their accounts.
//!
//! A path is resolved within a [`Root`], which gives a [`UnopenedFile`] file that is opened only if it is a
//! regular one. Anything that can block runs on a [`Worker`], so a hung file system does not hang
//! the recorder. Nothing here knows what the files contain.

mod pid;
mod root;
pub mod users;
mod worker;

pub use pid::Pid;
pub use root::{Root, UnopenedFile};
pub(crate) use worker::JobResult;
pub use worker::{TimeoutPolicy, Worker};
