//! What is read of a JVM at the moment of a stack.
//!
//! The data is the address of the JVM's count of unloaded classes, and that count. The memory of a
//! method is reused only after the count has risen.

use bytemuck::{Pod, Zeroable};

pub const KIND: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    /// The address of the count of unloaded classes, or 0.
    pub unloaded_classes: u64,
    pub carriers: Carriers,
}

/// The way from a thread to the virtual thread that it carries. It is all zeros in a JVM with none.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Carriers {
    /// The first word of every plain `JavaThread`.
    pub vtable: u64,
    /// Offsets in a `JavaThread`. The last two are of handles: to its own `Thread`, and to the one
    /// that `Thread.currentThread` returns.
    pub stack_base: u64,
    pub stack_size: u64,
    pub own: u64,
    pub mounted: u64,
    /// The offsets of `Thread.tid` and `VirtualThread.carrierThread`.
    pub id: u64,
    pub carrier: u64,
    /// One of [`references`], and how a compressed one is decoded.
    pub references: u64,
    pub base: u64,
    pub shift: u64,
}

/// How a field refers to an object.
pub mod references {
    pub const PLAIN: u64 = 0;
    pub const COMPRESSED: u64 = 1;
    /// The generational ZGC keeps its own bits below the address, in handles too.
    pub const COLORED: u64 = 2;
}
