//! Refuses Go functions that do not follow Go's register convention. A probe reads the goroutine
//! and the arguments from registers, and would read garbage in those.

use anyhow::{Result, ensure};
use memchr::memmem;

use crate::binary::go_table::GoFunction;
use crate::probes::decode::instruction::Flow;
use crate::probes::image::Image;
use crate::probes::image::go::Go;

/// These encode `mov r14, fs:[-8]` and `mov r14, fs:[r14]`, by which a function fetches its
/// goroutine if that was not passed in a register.
const LOADS_OF_G: [&[u8]; 2] = [b"\x64\x4c\x8b\x34\x25", b"\x64\x4d\x8b\x36"];

/// Fails unless `function` gets its goroutine and its arguments in registers.
pub(crate) fn check(image: &Image, go: &Go, function: &GoFunction) -> Result<()> {
    ensure!(
        !function.is_assembly(),
        "it is written in Go's assembly, which need not keep the goroutine in its register; \
         probe its caller"
    );
    let is_cgo = [&b"._Cfunc_"[..], b"._C2func_"]
        .iter()
        .any(|mark| memmem::find(function.name, mark).is_some());
    ensure!(
        !(is_cgo || go.is_abi0(function.extent.start) || fetches_g(image, function)?),
        "it follows Go's old convention (ABI0), as the glue to C and assembly does; \
         probe its caller, or the function that it calls"
    );
    Ok(())
}

/// Returns whether the function fetches its goroutine before it makes any call. A function that is
/// passed its goroutine fetches it only after a call that may have overwritten the register.
fn fetches_g(image: &Image, function: &GoFunction) -> Result<bool> {
    let code = image.code(&function.extent)?;
    let load = LOADS_OF_G.iter().filter_map(|load| memmem::find(&code, load)).min();
    let Some(load) = load.filter(|_| image.is_x86()) else { return Ok(false) };
    let before = image.decode(&(function.extent.start..function.extent.start + load as u64));
    Ok(before.is_ok_and(|before| !before.iter().any(|each| matches!(each.flow, Flow::Call(_)))))
}
