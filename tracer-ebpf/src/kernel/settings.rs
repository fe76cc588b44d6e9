//! The settings, which are constants to the verifier.

use tracer_common::settings::Settings;

/// The recorder overwrites this before it loads the programs.
#[unsafe(no_mangle)]
// SAFETY: all fields are integers.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// Reads a field of [`Settings`].
macro_rules! setting {
    ($($path:tt)+) => {
        $crate::kernel::read_opaque(&$crate::kernel::SETTINGS.$($path)+)
    };
}
pub(crate) use setting;
