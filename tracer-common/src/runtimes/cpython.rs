//! CPython's layout, the words in which a thread's frames are sent, and the key of a code object.
//!
//! A code object is freed and its address reused at any time, so it is known by a hash of what is
//! shown of it. The eBPF programs and the recorder both compute that key, with the functions here.

use bytemuck::{Pod, Zeroable};

pub const KIND: u32 = 1;

/// How many frames of one thread are read. From 3.12 on, each call from C adds one of its own.
pub const MAX_FRAMES: u64 = 1200;
/// Of a longer name or path, this many bytes at the end are kept.
pub const MAX_TEXT: u64 = 512;
/// This many bytes of a line table are part of the key.
pub const MAX_HASHED_TABLE: u64 = 128;
/// Of a longer table, this many bytes at the end are hashed too.
pub const HASHED_TAIL: u32 = 64;

/// The addresses in one process, and the offsets of one version's fields.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Layout {
    /// The address of the pointer to the newest interpreter.
    pub interpreters: u64,
    pub code_type: u64,
    /// The address of `_PyEval_EvalFrameDefault`.
    pub loop_start: u64,
    /// The address of the GIL, or 0 if each interpreter points to its own.
    pub gil: u64,
    /// An odd number that is kept from the traced programs, so that none can forge another's key.
    pub seed: u64,
    /// The version is 3.`minor`.
    pub minor: u32,
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    pub interpreter_gil: u32,
    pub thread_next: u32,
    pub thread_id: u32,
    /// In 3.11 and 3.12 this is an offset in the thread's innermost `_PyCFrame`.
    pub thread_frame: u32,
    pub thread_cframe: u32,
    pub cframe_previous: u32,
    /// How many bytes of a frame hold all the fields below.
    pub frame_size: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    pub frame_instruction: u32,
    /// This is `is_entry` in 3.11, and `owner` afterwards.
    pub frame_mark: u32,
    /// A free-threaded build from 3.14 on gives each thread a copy of the bytecode. Otherwise this
    /// and `code_copies` are 0.
    pub frame_copy: u32,
    pub object_type: u32,
    pub type_name: u32,
    /// How many bytes of a code object hold all its fields but the instructions.
    pub code_size: u32,
    pub code_name: u32,
    pub code_file: u32,
    pub code_table: u32,
    pub code_first_line: u32,
    /// From 3.12 on, an interpreter numbers its code objects. Before that this is 0.
    pub code_version: u32,
    pub code_instructions: u32,
    pub code_copies: u32,
    pub bytes_len: u32,
    pub bytes_data: u32,
    pub text_len: u32,
    pub text_state: u32,
    /// The first bit of `kind` in a string's state.
    pub text_kind_bit: u32,
    /// The sizes of `PyASCIIObject` and `PyCompactUnicodeObject`.
    pub ascii_size: u32,
    pub compact_size: u32,
}

impl Layout {
    /// Finds the characters of the string at `address`, given its first `ascii_size` bytes.
    #[inline(always)]
    pub fn text(&self, address: u64, header: &Block, word: impl FnOnce(u64) -> u64) -> Part {
        const COMPACT: u64 = 1 << 3;
        const ASCII: u64 = 1 << 4;
        let state = header.from(self.text_state) >> (self.text_kind_bit % 32);
        let width = state & 7;
        let whole = header.word(self.text_len).wrapping_mul(width);
        let len = whole.min(MAX_TEXT);
        let after = |size: u32| address.wrapping_add(size.into());
        let start = match (state & COMPACT != 0, state & ASCII != 0) {
            (true, true) => after(self.ascii_size),
            (true, false) => after(self.compact_size),
            (false, _) => word(after(self.compact_size)),
        };
        Part {
            address: start.wrapping_add(whole - len),
            len: len as u32,
            width: width as u16,
            is_cut: (whole > len).into(),
        }
    }

    /// Finds the contents of the `bytes` object at `address`, given the word that holds its length.
    #[inline(always)]
    pub fn table(&self, address: u64, len: u64) -> Part {
        let address = address.wrapping_add(self.bytes_data.into());
        Part { address, len: len as u32, width: 1, is_cut: 0 }
    }

    /// Adds a word to a hash. With one multiplication, a change of the top bit could be undone in the
    /// next word without knowing the seed.
    #[inline(always)]
    pub fn mix(&self, hash: u64, word: u64) -> u64 {
        let once = (hash ^ word).wrapping_mul(self.seed);
        let twice = (once ^ once >> 32).wrapping_mul(self.seed);
        twice ^ twice >> 32
    }

    /// Returns the start of a part's digest, into which each word of its hashed bytes is then mixed.
    /// The plain shape would not do, since the first word could undo a change in it.
    #[inline(always)]
    pub fn begin_digest(&self, part: &Part) -> u64 {
        self.mix(self.seed, part.shape())
    }

    /// Returns what stands in for the middle of a long table, given the digest of its tail. A fork has
    /// its parent's addresses, so the process is part of it.
    #[inline(always)]
    pub fn stamp(&self, table: &Part, tail: u64, process: u32) -> u64 {
        self.mix(self.mix(tail, table.address), process.into())
    }

    /// Returns a code object's key, which is never [`NO_KEY`].
    #[inline(always)]
    pub fn key(&self, code: &Definition, digests: &[u64; 3]) -> u64 {
        let mut hash = u64::from(self.minor) << 32 | u64::from(code.first_line);
        for word in [digests[0], digests[1], digests[2], code.stamp] {
            hash = self.mix(hash, word);
        }
        hash | 1
    }
}

/// The first bytes of a structure, or the bytes that are being hashed.
#[repr(C)]
pub struct Block(pub [u64; Self::WORDS]);

impl Block {
    pub const WORDS: usize = MAX_TEXT as usize / 8;

    #[inline(always)]
    pub fn word(&self, offset: u32) -> u64 {
        self.0[offset as usize / 8 % Self::WORDS]
    }

    /// Returns the rest of a word from the byte at `offset` on, for a field that is narrower.
    #[inline(always)]
    pub fn from(&self, offset: u32) -> u64 {
        self.word(offset) >> (offset % 8 * 8)
    }
}

/// Where a process has the bytes of a name, a path or a line table.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Part {
    pub address: u64,
    pub len: u32,
    /// The bytes in each character.
    pub width: u16,
    /// Whether the text's beginning is left out.
    pub is_cut: u16,
}

impl Part {
    #[inline(always)]
    pub fn shape(&self) -> u64 {
        u64::from(self.len) | u64::from(self.width) << 32 | u64::from(self.is_cut) << 48
    }
}

/// What is shown of a code object. In a stack's data, the bytes of the three parts follow it, each
/// padded to whole words.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Definition {
    pub name: Part,
    pub file: Part,
    pub table: Part,
    pub first_line: u32,
    /// How many bytes of the table follow: all of them, or only those that are hashed.
    pub sent_table: u32,
    /// See [`Layout::stamp`]. This is 0 if the whole table is hashed.
    pub stamp: u64,
}

/// The key of a code object that lies on a page which could not be read.
pub const NO_KEY: u64 = 0;

/// A stack's data is a list of items, from the innermost frame outwards. The low bits of an item's
/// first word say what it is.
pub mod item {
    pub const BITS: u32 = 2;
    /// The word also has a code object's address and an instruction's index. The key follows.
    pub const FRAME: u64 = 0;
    /// One call of the interpreter's loop runs all the frames since the previous entry. The rest of
    /// the word is an address in that call's native frame.
    pub const ENTRY: u64 = 1;
    /// This entry withdraws those frames instead, since their call had not really begun.
    pub const WITHDRAWN: u64 = ENTRY;
    /// A [`super::Definition`] follows, for the next frame.
    pub const DEFINITION: u64 = 2;
    /// The word also has one of [`super::end`] and the process's id. The address of the GIL follows.
    pub const END: u64 = 3;

    const INDEX_BITS: u32 = 17;
    /// This index stands for all that do not fit.
    pub const NO_INDEX: u64 = (1 << INDEX_BITS) - 1;

    #[inline(always)]
    pub fn frame(code: u64, index: u64) -> u64 {
        (code >> 3 << INDEX_BITS | index.min(NO_INDEX)) << BITS | FRAME
    }

    #[inline(always)]
    pub fn end(why: u64, process: u32) -> u64 {
        u64::from(process) << 32 | why << BITS | END
    }

    /// Returns why the list ends, and the process's id.
    pub fn split_end(word: u64) -> (u64, u32) {
        (u64::from(word as u32 >> BITS), (word >> 32) as u32)
    }

    /// Returns the code object's address and the index, given the rest of a frame's word.
    pub fn split_frame(rest: u64) -> (u64, u64) {
        (rest >> INDEX_BITS << 3, rest & NO_INDEX)
    }
}

/// Why the list of frames ends.
pub mod end {
    pub const OUTERMOST: u64 = 0;
    pub const TOO_DEEP: u64 = 1;
    /// A frame could not be read, or was being linked.
    pub const BROKEN: u64 = 2;
}

/// The state of a walk in eBPF. It lies in a map, so that the verifier does not track its values.
#[repr(C)]
pub struct Walk {
    /// The next interpreter, thread state and frame to look at, each 0 if there is none.
    pub next_interpreter: u64,
    pub thread: u64,
    pub frame: u64,
    pub interpreter: u64,
    /// The interpreter in which the thread runs, or else any.
    pub own_interpreter: u64,
    /// Whether the process has only one interpreter.
    pub is_single: u64,
    /// How many steps the search for the thread's state has taken.
    pub searched: u64,
    pub cframe: u64,
    /// Whether the innermost `_PyCFrame` may be linked but not yet filled in.
    pub is_doubtful: u64,
    pub frames: u64,
    /// One of [`end`].
    pub end: u64,
    /// Definitions may fill the record up to this length.
    pub room: u64,
    /// The record's length before the definition that is being appended.
    pub len_before: u64,
    /// Identifies the kind of record and the period of time, in which a definition is sent once.
    pub series: u64,
    /// Whether the recorder will have to read a code object itself.
    pub is_lacking: u64,
    /// The first word of the current frame's item.
    pub word: u64,
    /// That frame's code object, with its key and its parts.
    pub code: u64,
    pub key: u64,
    pub definition: Definition,
    pub digests: [u64; 3],
    /// The string that `definition.file` was last read from.
    pub file: u64,
    /// The part that is being hashed, its hash so far, and the offsets of its next word and its end.
    pub part: Part,
    pub hash: u64,
    pub hashed: u32,
    pub to_hash: u32,
    /// Some code objects of this walk, with their keys, so that recursion is cheap.
    pub recent: [[u64; 2]; 8],
    /// A hash of what tells the current code object from all others in this series, or 0.
    pub serial: u64,
    /// The memory that the block holds, if that is a string or a table.
    pub block_address: u64,
    pub block_len: u64,
    pub block: Block,
}
