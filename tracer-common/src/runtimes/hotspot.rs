//! What is read of a JVM at the moment of a stack.
//!
//! The layout is one word: the address of the JVM's count of unloaded classes, or 0. The data is that
//! address and the count. The memory of a method is reused only after the count has risen.

pub const KIND: u32 = 2;
