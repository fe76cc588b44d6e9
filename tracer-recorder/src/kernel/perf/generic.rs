//! The generic events, which the kernel defines for every PMU.

use perf_event_open_sys::bindings::*;

const HARDWARE: u32 = PERF_TYPE_HARDWARE;
const SOFTWARE: u32 = PERF_TYPE_SOFTWARE;

/// Each entry has an event's names, the usual one first, and then its type and its number.
const PLAIN: &[(&[&str], u32, u32)] = &[
    (&["cycles", "cpu-cycles"], HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
    (&["instructions"], HARDWARE, PERF_COUNT_HW_INSTRUCTIONS),
    (&["cache-references"], HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES),
    (&["cache-misses"], HARDWARE, PERF_COUNT_HW_CACHE_MISSES),
    (&["branches", "branch-instructions"], HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    (&["branch-misses"], HARDWARE, PERF_COUNT_HW_BRANCH_MISSES),
    (&["bus-cycles"], HARDWARE, PERF_COUNT_HW_BUS_CYCLES),
    (&["ref-cycles"], HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES),
    (
        &["stalled-cycles-frontend", "idle-cycles-frontend"],
        HARDWARE,
        PERF_COUNT_HW_STALLED_CYCLES_FRONTEND,
    ),
    (
        &["stalled-cycles-backend", "idle-cycles-backend"],
        HARDWARE,
        PERF_COUNT_HW_STALLED_CYCLES_BACKEND,
    ),
    (&["cpu-clock"], SOFTWARE, PERF_COUNT_SW_CPU_CLOCK),
    (&["task-clock"], SOFTWARE, PERF_COUNT_SW_TASK_CLOCK),
    (&["page-faults", "faults"], SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS),
    (&["minor-faults"], SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN),
    (&["major-faults"], SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    (&["context-switches", "cs"], SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES),
    (&["cpu-migrations", "migrations"], SOFTWARE, PERF_COUNT_SW_CPU_MIGRATIONS),
    (&["alignment-faults"], SOFTWARE, PERF_COUNT_SW_ALIGNMENT_FAULTS),
    (&["emulation-faults"], SOFTWARE, PERF_COUNT_SW_EMULATION_FAULTS),
];

const CACHES: [(&str, u32); 7] = [
    ("L1-dcache", PERF_COUNT_HW_CACHE_L1D),
    ("L1-icache", PERF_COUNT_HW_CACHE_L1I),
    ("LLC", PERF_COUNT_HW_CACHE_LL),
    ("dTLB", PERF_COUNT_HW_CACHE_DTLB),
    ("iTLB", PERF_COUNT_HW_CACHE_ITLB),
    ("branch", PERF_COUNT_HW_CACHE_BPU),
    ("node", PERF_COUNT_HW_CACHE_NODE),
];

/// Each cache operation has its name in the singular and in the plural.
const OPERATIONS: [(&str, &str, u32); 3] = [
    ("load", "loads", PERF_COUNT_HW_CACHE_OP_READ),
    ("store", "stores", PERF_COUNT_HW_CACHE_OP_WRITE),
    ("prefetch", "prefetches", PERF_COUNT_HW_CACHE_OP_PREFETCH),
];

pub struct Generic {
    /// The event's names, the usual one first.
    pub names: Vec<String>,
    pub kind: u32,
    pub config: u64,
}

pub fn all() -> Vec<Generic> {
    let plain = PLAIN.iter().map(|&(names, kind, config)| Generic {
        names: names.iter().map(|&name| name.into()).collect(),
        kind,
        config: config.into(),
    });
    let mut all: Vec<_> = plain.collect();
    for (cache, id) in CACHES {
        for (one, many, operation) in OPERATIONS {
            let possible = match id {
                PERF_COUNT_HW_CACHE_L1I => operation != PERF_COUNT_HW_CACHE_OP_WRITE,
                PERF_COUNT_HW_CACHE_ITLB | PERF_COUNT_HW_CACHE_BPU => {
                    operation == PERF_COUNT_HW_CACHE_OP_READ
                }
                _ => true,
            };
            let event = |names: [String; 2], result: u32| Generic {
                names: names.into(),
                kind: PERF_TYPE_HW_CACHE,
                config: (id | operation << 8 | result << 16).into(),
            };
            if possible {
                let accesses = [many, one].map(|word| format!("{cache}-{word}"));
                let misses = [one, many].map(|word| format!("{cache}-{word}-misses"));
                all.push(event(accesses, PERF_COUNT_HW_CACHE_RESULT_ACCESS));
                all.push(event(misses, PERF_COUNT_HW_CACHE_RESULT_MISS));
            }
        }
    }
    all
}

pub fn find(name: &str) -> Option<Generic> {
    all().into_iter().find(|event| event.names.iter().any(|own| own.eq_ignore_ascii_case(name)))
}
