//! The kernel's verifier accepts every eBPF program. A recorder goes on without many of them, so a
//! refusal could otherwise pass unseen.

use std::collections::BTreeSet;
use std::fs;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::support::*;

tests!(every_program_is_loaded_with_every_setting_on);

/// The objects of both architectures have the same programs.
const OBJECT: &[u8] = include_bytes!("../../../tracer-recorder/bpf/tracer-x86_64.o");
/// The kernel may cut a program's name to this length.
const MAX_NAME: usize = 15;

/// Returns the names of the programs in the object. The functions in `.text` are only called by them.
fn programs() -> Vec<String> {
    let aligned = OBJECT.to_vec();
    let file = ElfFile64::<LittleEndian>::parse(&aligned[..]).unwrap();
    let text = file.section_by_name(".text").unwrap().index();
    let functions = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
    let programs = functions.filter(|symbol| symbol.section_index() != Some(text));
    programs.map(|symbol| symbol.name().unwrap().to_owned()).collect()
}

/// Returns the names of the machine's programs, which the kernel lists as `bpf_prog_TAG_NAME`.
fn loaded() -> BTreeSet<String> {
    let symbols = fs::read_to_string("/proc/kallsyms").unwrap();
    let names = symbols.split("bpf_prog_").skip(1).filter_map(|rest| {
        let (_tag, name) =
            rest.split_once("\t[bpf]")?.0.split_once('_').filter(|it| it.0.len() == 16)?;
        Some(format!("{name:.MAX_NAME$}"))
    });
    names.collect()
}

/// Returns whether this kernel has no use for the program, given the others that are loaded.
fn is_unused(name: &str, is_loaded: impl Fn(&str) -> bool) -> bool {
    match name.trim_start_matches("async_") {
        "sched_exit_tp" | "resume_counters" => is_loaded("finish_task_switch"),
        "finish_task_switch" => is_loaded("sched_exit_tp"),
        "sys_enter" => is_loaded("sys_mmap"),
        _ if name.starts_with("sys_") => is_loaded("sys_enter"),
        // It serves only under lockdown, whose own test shows that it is accepted.
        "leaving_stacks" => true,
        "sock_send_length" | "sock_recv_length" | "sk_data_ready" => is_loaded("inet_sendmsg"),
        "sock_def_readable" => is_loaded("sk_data_ready"),
        _ if ["sendmsg", "sendpage", "recvmsg"].iter().any(|call| name.ends_with(call)) => {
            is_loaded("sk_data_ready")
        }
        // The kernel refuses fentry programs.
        "unix_release" => is_loaded("sys_enter"),
        "function_entry" | "function_exit" => !cfg!(target_arch = "x86_64"),
        "alert_fork" => !keeps_to_scope(),
        _ => false,
    }
}

/// The verifier skips the code that a setting switches off, so all the settings are on.
fn every_program_is_loaded_with_every_setting_on() {
    need_guest();
    let group = Group::new(Version::V2);
    let mut puppet = group.puppet();
    let probe = format!(
        "--probe {}:doze --args int,str,str+len,str,str --min-duration 1ms",
        workload("puppet")
    );
    let others = "-e cpu-clock --counters page-faults --max-overhead 100 --requests --async";
    // The guests on arm64 refuse fentry programs.
    let function = if cfg!(target_arch = "x86_64") { "--probe kernel:ksys_sync" } else { "" };
    let kernel = format!("--probe syscall:sync --probe tracepoint:task:task_rename {function}");
    let recorder = Recorder::start(&format!("--cgroup {} {probe} {kernel} {others}", group.dir()));
    let loaded = loaded();
    puppet.ask("doze 50000");
    assert_eq!(recorder.stop().rows("calls").len(), 1);

    let is_loaded = |name: &str| loaded.contains(&format!("{name:.MAX_NAME$}"));
    let mut missing = programs();
    assert!(missing.iter().any(|name| name == "sched_switch"), "{missing:?}");
    missing.retain(|name| !is_loaded(name) && !is_unused(name, is_loaded));
    assert!(missing.is_empty(), "{missing:?} are not among {loaded:?}");
}
