//! Unwinds and names the frames of HotSpot, the JVM of OpenJDK 8 to 25.
//!
//! Java's frames are on the thread's own stack, so the copy has all of them. Data flows from left to
//! right:
//!
//! ```text
//! structs ─> offsets ─> vm ─> blobs, methods ─> jvm ─> unwind ─> runtime
//! ```
//!
//! `structs` reads the table in which the JVM describes its own structures, and `offsets` picks from
//! it. `vm` and `codelets` hold what is fixed once the JVM has started. `blobs` reads generated code
//! with its `scopes`, and `methods` reads `names` and lines. `jvm` keeps both in a `cache` that
//! notices when an address is reused. `unwind` finds each frame's caller, and `inlined` its inlined
//! methods. `runtime` lists the frames. `survey` reads ahead for the `threads` that are blocked, and
//! `thread_names` finds their names through the `fields` of Java classes in the `heap`. `carriers`
//! finds the way to their virtual threads.

mod blobs;
mod cache;
mod carriers;
mod codelets;
mod fields;
mod heap;
mod inlined;
mod jvm;
mod machine;
mod metered;
mod methods;
mod names;
mod offsets;
mod runtime;
mod scopes;
mod stream;
mod structs;
mod survey;
#[cfg(test)]
mod tests;
mod thread_names;
mod threads;
mod unwind;
mod version;
mod vm;

use std::sync::Arc;

use self::runtime::HotSpot;
use self::structs::Exports;
use self::version::Version;
use super::{Binary, Build, Family, Runtime};

pub(super) const FAMILY: Family =
    Family { is_named: |name| name.starts_with("libjvm.so"), marker: "AsyncGetCallTrace", examine };

struct LibJvm {
    version: Version,
    exports: Exports,
}

fn examine(binary: &Binary) -> Result<Arc<dyn Build>, String> {
    let (Some(version), Some(exports)) = (Version::of(binary), Exports::of(binary)) else {
        return Err("a JVM other than HotSpot is not supported, so it has no Java frames".into());
    };
    version.check(binary)?;
    Ok(Arc::new(LibJvm { version, exports }))
}

impl Build for LibJvm {
    fn name(&self) -> String {
        self.version.to_string()
    }

    fn attach(self: Arc<Self>, bias: u64) -> Box<dyn Runtime> {
        Box::new(HotSpot::new(self.version.clone(), self.exports.moved_by(bias)))
    }
}
