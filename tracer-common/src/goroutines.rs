//! What the eBPF code for Go's scheduler is told about each site and each program.

use bytemuck::Pod;
pub use bytemuck::Zeroable;

use crate::async_tasks::{AsyncLayout, DETAILS};

/// At most so many return addresses follow the event of a goroutine that parks.
pub const MAX_PARK_FRAMES: usize = 64;
/// A mutex parks through `gopark`, `semacquire1` and then the function that gives it away.
pub const MUTEX_FRAME: usize = 2;
/// The fields of `runtime.g` up to `startpc`, which are all that most events need, fit in this.
pub const G_BYTES: usize = 384;
/// The offset of `stack.hi` in `runtime.g`, on which Go's compiler relies.
pub const STACK_TOP: u16 = 8;
/// Go 1.26 has 47 reasons to wait.
pub const MAX_WAIT_REASONS: usize = 64;

/// This is the value of a site that is a call. Of `casgstatus`, the further arguments are the old
/// status and the new. Of `runqput`, the goroutine is the second.
pub const AT_CALL: u16 = 1;

/// What a hit of a site means. The goroutine is in the register of the first argument.
pub mod role {
    pub const START: u8 = 1;
    pub const PARK: u8 = 2;
    /// It yields, or is preempted.
    pub const YIELD: u8 = 3;
    /// It returns from a system call or from C, and another thread has taken its processor.
    pub const LOSES_PROCESSOR: u8 = 4;
    /// It is stopped so that its stack can be read.
    pub const SUSPEND: u8 = 5;
    pub const EXIT: u8 = 6;
    pub const SPAWN: u8 = 7;
    /// It is made ready, on behalf of whoever asked the runtime for that.
    pub const READY: u8 = 8;
    /// The scheduler makes it ready, as it does all that the network poller has found.
    pub const INJECT: u8 = 9;
    /// It hands its thread to its coroutine.
    pub const SWITCH: u8 = 10;
    /// A thread that Go did not create calls Go with it, or gives it back.
    pub const BORROW: u8 = 11;
    pub const GIVE_BACK: u8 = 12;
    /// A timer fires. The site's value says whether another argument precedes the timer and the time.
    pub const TIMER: u8 = 13;
    pub const STOP_WORLD: u8 = 14;
    pub const START_WORLD: u8 = 15;
}

/// The values of `g.atomicstatus`.
pub mod status {
    pub const RUNNABLE: u32 = 1;
    pub const WAITING: u32 = 4;
    /// The collector adds this while it reads the goroutine's stack.
    pub const SCAN: u32 = 0x1000;
}

/// The offsets of fields in the runtime's structures, and the meaning of its reasons to wait.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct GoLayout {
    pub g_id: u16,
    pub g_status: u16,
    pub g_wait_reason: u16,
    pub g_preempt: u16,
    pub g_entry: u16,
    pub g_saved_ip: u16,
    pub g_saved_fp: u16,
    pub g_thread: u16,
    /// These three are 0 in a program without coroutines.
    pub g_coroutine: u16,
    pub g_coroutine_exits: u16,
    pub coroutine_next: u16,
    pub m_current: u16,
    pub m_preempt_off: u16,
    pub timer_when: u16,
    pub _pad: u16,
    /// Go 1.19 says `semacquire` for a mutex too. These are the length of the function through which
    /// a mutex parks, and its distances from the site [`role::PARK`] and the program's entry point.
    pub mutex_len: u16,
    pub mutex_from_site: i32,
    pub mutex_from_entry: i32,
    /// The [`crate::async_tasks::park_reason`] and the index into [`DETAILS`] of each `g.waitreason`.
    pub reasons: [u8; MAX_WAIT_REASONS],
    pub details: [u8; MAX_WAIT_REASONS],
    /// The distances from the program's entry point to the variables of which one is `allgs`, or 0.
    pub goroutine_lists: [i32; 22],
}

impl GoLayout {
    #[inline(always)]
    pub fn of(layout: &AsyncLayout) -> &Self {
        bytemuck::cast_ref(layout)
    }
}

/// Returns the index of `words` in [`DETAILS`], or 0.
pub const fn detail(words: &str) -> u8 {
    let mut index = DETAILS.len() - 1;
    while index > 0 && !DETAILS[index].eq_ignore_ascii_case(words) {
        index -= 1;
    }
    index as u8
}
