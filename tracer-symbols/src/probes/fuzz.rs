//! The entry points through which `cargo fuzz` and the tests call the planner's parsers.

use super::image::Image;
use super::planner::function::FunctionPlanner;
use super::planner::lookup::FunctionIndex;
use super::spec::{SpanSpec, Spec};
use super::usdt::operand::{self, Syntax};
use super::{spelling, usdt};
use crate::fuzz::file_of;
use tracer_format::text::Pattern;

const MAX_FUNCTIONS: usize = 64;

/// Fuzzes the parsers of code, jump tables, relocations, versions, Go's tables and static probes.
pub fn binary(bytes: &[u8]) {
    let file = file_of(bytes);
    let scheduler = super::runtimes::plan(&file).ok().flatten().map(|plan| plan.sites);
    assert!(scheduler.iter().flatten().all(|site| site.offset.0 < bytes.len() as u64));
    let Ok(image) = Image::read(&file, |_| None) else { return };
    let index = FunctionIndex::new(&image);
    let mut sites = Vec::new();
    for uretprobe in [false, true] {
        let planner = FunctionPlanner::new(&image, uretprobe, &Vec::new);
        for named in index.all().iter().rev().take(MAX_FUNCTIONS) {
            let planned = planner.symbol(named).into_iter().flat_map(|(planned, _)| planned);
            sites.extend(planned.flat_map(|planned| planned.sites));
        }
        drop(planner.offset(bytes.len() as u64 / 3));
    }
    drop(index.find("leaf@V1"));
    sites.extend(usdt::notes(&image).iter().filter_map(|note| Some(note.site(&image).ok()?.0)));
    assert!(sites.iter().all(|site| site.offset.0 < bytes.len() as u64));
}

/// Fuzzes the parsers of flags, globs and names, and of the notes and operands of static probes.
pub fn text(bytes: &[u8]) {
    usdt::parse(bytes, Some(0x1000));
    let text = String::from_utf8_lossy(bytes);
    if let Ok(spec) = text.parse::<Spec>() {
        assert_eq!(spec.to_string().parse(), Ok(spec));
    }
    if let Ok(span) = text.parse::<SpanSpec>() {
        assert_eq!(span.to_string().parse(), Ok(span));
    }
    assert!(Pattern::new(&text).matches(&text));
    spelling::nearest(
        &text,
        spelling::spellings(bytes).into_iter().map(|name| (name, String::new())),
    );
    for argument in operand::split(&text) {
        for syntax in [Syntax::X86, Syntax::Arm64] {
            let Some(found) = operand::parse(argument, syntax, 1, &|_| Some(u64::MAX)) else {
                continue;
            };
            let is_register = |number| number <= 32 || number == u8::MAX;
            assert!(is_register(found.base) && is_register(found.index) && found.scale <= 3);
        }
    }
}
