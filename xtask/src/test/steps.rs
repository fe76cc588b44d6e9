//! The steps of `cargo xtask test`, and the order among them.

use anyhow::Result;

use super::{build, lints, suites};
use crate::{dist, ebpf, investigate, portable, setup, vm};

pub const LEFT_TO_FULL: &str = "the tests skipped as wide, the other guests and investigations, \
                                and a rebuild of the eBPF objects";

pub struct Step {
    pub name: &'static str,
    /// Its argument says whether `--full` was given.
    pub work: fn(bool) -> Result<()>,
    /// These steps must have passed before this one starts.
    pub needs: &'static [&'static str],
    /// These steps must have ended first, if they run at all, since they would compete for the CPUs.
    pub after: &'static [&'static str],
    /// No other step runs at the same time.
    pub alone: bool,
}

impl Step {
    const fn new(name: &'static str, work: fn(bool) -> Result<()>) -> Self {
        Self { name, work, needs: &[], after: &[], alone: false }
    }

    const fn needs(self, needs: &'static [&'static str]) -> Self {
        Self { needs, ..self }
    }

    const fn after(self, after: &'static [&'static str]) -> Self {
        Self { after, ..self }
    }

    const fn alone(self) -> Self {
        Self { alone: true, ..self }
    }
}

/// A test that lacks a program skips, so tests wait for all that is installed.
const PROGRAMS: &[&str] = &["build", "apt", "pip", "downloads"];

/// Each step comes after those that it names.
pub const STEPS: &[Step] = &[
    Step::new("apt", |_| setup::debian_packages()),
    Step::new("pip", setup::python_packages_for).needs(&["apt"]),
    Step::new("downloads", |_| setup::downloads()).needs(&["apt"]),
    Step::new("rust-tools", |_| setup::rust_tools()),
    Step::new("build", |_| build::run()).needs(&["rust-tools"]),
    Step::new("rustfmt", |_| lints::rustfmt()).needs(&["rust-tools"]),
    Step::new("python-lints", |_| lints::python()).needs(&["pip"]),
    Step::new("licences", |_| lints::deny()).after(&["rust-tools"]),
    Step::new("packages", |_| dist::package(&["--no-verify"])).after(&["build"]),
    Step::new("clippy", |_| build::deny_warnings()).needs(&["build"]),
    Step::new("ebpf-clippy", |_| ebpf::clippy(None)).needs(&["rust-tools"]),
    Step::new("ebpf-objects", ebpf_objects).needs(&["rust-tools"]).after(&["ebpf-clippy"]),
    Step::new("macos", |_| portable::run(&Default::default()))
        .needs(&["rust-tools"])
        .after(&["ebpf-clippy"]),
    Step::new("unit-tests", suites::unit).needs(PROGRAMS),
    Step::new("guests", |full| vm::run_for_test(&build::programs()?, full)).needs(PROGRAMS),
    Step::new("kernel-tests", |full| suites::shared("kernel", full))
        .needs(PROGRAMS)
        .after(&["macos", "unit-tests"]),
    Step::new("docker-tests", |full| suites::whole("docker", full)).needs(PROGRAMS).alone(),
    Step::new("kernel-alone", |full| suites::alone("kernel", full)).needs(PROGRAMS).alone(),
    Step::new("investigations", |full| investigate::run_for_test(build::programs()?.tracer, full))
        .needs(PROGRAMS)
        .alone(),
];

/// bpf-linker takes minutes to install, so the short command compares only hashes.
fn ebpf_objects(full: bool) -> Result<()> {
    if full { setup::bpf_linker().and_then(|()| ebpf::check()) } else { ebpf::check_hashes() }
}

/// The steps with these names and all that they need, or every step if there is no name.
pub fn choose(names: &[String]) -> Vec<&'static Step> {
    let mut chosen: Vec<&Step> = Vec::new();
    for step in STEPS.iter().rev() {
        let is_needed = chosen.iter().any(|later| later.needs.contains(&step.name));
        if is_needed || names.is_empty() || names.iter().any(|name| name == step.name) {
            chosen.insert(0, step);
        }
    }
    chosen
}

#[test]
fn a_step_waits_only_for_earlier_ones() {
    for (index, step) in STEPS.iter().enumerate() {
        for name in step.needs.iter().chain(step.after) {
            let earlier = STEPS[..index].iter().find(|earlier| earlier.name == *name);
            assert!(earlier.is_some_and(|earlier| !earlier.alone), "{} and {name}", step.name);
        }
    }
}

#[test]
fn a_step_brings_what_it_needs_and_not_what_it_only_follows() {
    let chosen = choose(&["python-lints".into(), "macos".into()]);
    let names = Vec::from_iter(chosen.iter().map(|step| step.name));
    assert_eq!(names, ["apt", "pip", "rust-tools", "python-lints", "macos"]);
}
