//! Parsers for what a binary holds: ELF headers, symbols and relocations, call frame information,
//! Go's table of functions, the PLT, links to debug files, and mangled names.
//!
//! Each parser takes an open file, reads the parts that it needs within fixed limits, and returns
//! tables that are held in memory. Bad input gives `None` or an empty table, never a panic. Nothing
//! here knows of processes, or of how a file was found and opened.

pub(crate) mod call_frames;
pub(crate) mod compressed;
pub(crate) mod debug_file;
pub(crate) mod demangle;
pub(crate) mod dynamic;
pub(crate) mod elf;
pub(crate) mod go_runtime;
pub(crate) mod go_table;
pub(crate) mod go_types;
pub(crate) mod go_wrappers;
#[cfg(target_os = "linux")]
pub(crate) mod mini_debug_info;
pub(crate) mod plt;
pub(crate) mod static_data;
pub(crate) mod symbol_table;
