//! What a caller must know before it trusts an answer: what is missing from the trace, and why an
//! answer is empty.
//!
//! Everything here is data. The wording and the remedies, which name flags, belong to the caller.

mod empty;
mod loss;
mod warnings;

pub use self::empty::WhyEmpty;
pub use self::loss::{Loss, losses};
pub use self::warnings::{Completion, Warning, warnings};
