//! What the eBPF programs read of V8's heap.
//!
//! V8's frames are on the thread's stack, but each points to a closure that the collector can move
//! within a millisecond. So a stack carries the thread's id, and then a [`Closure`] for each frame.

use bytemuck::{Pod, Zeroable};

pub const KIND: u32 = 3;

/// The offset of a script's id.
const SCRIPT_ID: u64 = 64;
/// The offset of the script in a `DebugInfo`.
const DEBUGGED_SCRIPT: u64 = 24;
/// The offset of the word of a map that holds the instance type.
const MAP_TYPE_WORD: u64 = 8;
/// Code is compared in aligned blocks of this many words.
pub const BLOCK_WORDS: usize = 8;
pub const BLOCK_BYTES: u64 = 8 * BLOCK_WORDS as u64;

/// The offsets that differ between versions.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct V8Layout {
    /// A `JSFunction` points to its `SharedFunctionInfo` here. The next three are fields of that.
    pub shared: u64,
    /// The upper half of this word is the function's number in its script.
    pub flags: u64,
    pub builtin_id: u64,
    pub script: u64,
    /// The instance type of a `DebugInfo`, if one can stand in for the script. Otherwise it is 0.
    pub debug_info_type: u64,
}

/// What a frame's closure was at the moment of the stack.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Closure {
    /// The tagged pointer that the frame holds.
    pub address: u64,
    /// The tagged pointer to its `SharedFunctionInfo`.
    pub shared: u64,
    /// See [`V8Layout::identity`].
    pub identity: u64,
    /// The upper half is the low half of the frame's instruction address, and the lower half is the
    /// [`fingerprint`] of the code there. This is 0 if the address was not known.
    pub code: u64,
}

/// Returns whether the word can be a strong pointer to an object.
#[inline(always)]
pub fn is_object(word: u64) -> bool {
    word & 0xffff_0000_0000_0007 == 1 && word > 4096
}

/// Returns the address of a field, given a tagged pointer.
#[inline(always)]
pub fn field(object: u64, offset: u64) -> u64 {
    object.wrapping_add(offset).wrapping_sub(1)
}

/// Returns whether an identity is that of a function that is built into V8, and so has no script.
#[inline(always)]
pub fn is_builtin(identity: u64) -> bool {
    identity as u32 == u32::MAX
}

/// Each byte of the result is a hash of one quarter of the block, so it shows how much has changed.
#[inline(always)]
pub fn fingerprint(block: &[u64; BLOCK_WORDS]) -> u32 {
    let mix = |word: u64| (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let quarters = block.as_chunks().0.iter();
    quarters.fold(0, |all, &[low, high]| all << 8 | (mix(mix(low) ^ high) >> 56) as u32)
}

/// In these, `word` reads the process's memory, and gives 0 if it cannot.
impl V8Layout {
    /// Returns a number that no other function of the isolate ever has, wherever it is moved: its
    /// script's id, and below that its own number in the script.
    #[inline(always)]
    pub fn identity(&self, shared: u64, word: &mut impl FnMut(u64) -> u64) -> u64 {
        let number = word(field(shared, self.flags)) >> 32;
        let owner = match is_builtin(number) {
            true => field(shared, self.builtin_id),
            false => field(self.script_of(shared, word), SCRIPT_ID),
        };
        word(owner) >> 32 << 32 | number
    }

    #[inline(always)]
    pub fn script_of(&self, shared: u64, word: &mut impl FnMut(u64) -> u64) -> u64 {
        let script = word(field(shared, self.script));
        if self.debug_info_type == 0 {
            return script;
        }
        match u64::from(instance_type(script, word)) == self.debug_info_type {
            true => word(field(script, DEBUGGED_SCRIPT)),
            false => script,
        }
    }
}

#[inline(always)]
pub fn instance_type(object: u64, word: &mut impl FnMut(u64) -> u64) -> u16 {
    let map = word(field(object, 0));
    (word(field(map, MAP_TYPE_WORD)) >> 32) as u16
}
