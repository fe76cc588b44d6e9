//! Which tests run where there is no time for all. A recording takes some ten seconds under emulation.

/// The first of these shows that the verifier accepts every eBPF program. The others take the paths
/// that a recent host never does: wait stacks by a kprobe, whole queues throttled, `-a` on a machine, and
/// sockets by fexit.
pub const SMOKE: &[&str] = &[
    "verifier::",
    "wait_stacks::long_waits",
    "throttling::agrees_with_cpu_stat",
    "machine::all_includes",
    "sockets::every_kind",
];

/// There is about one of these for each thing that differs between kernels.
pub const CORE: &[&str] = &[
    "sched::competing_threads",
    "sched::futex_is",
    "wakes::a_timer",
    "wakes::a_disk",
    "wakes::a_loopback",
    "lifecycle::short_lived",
    "lifecycle::an_exec_from_a_thread",
    "lifecycle::an_exit_has",
    "samples::kernel_frames",
    "unwinding::a_signal_handler",
    "wait_stacks::long_waits",
    "wait_stacks::deadlocked",
    "counters::page_faults_agree",
    "calls::recursion",
    "calls::arguments",
    "probe_reach::descendants",
    "probe_reach::moved_code",
    "probe_files::a_file_that_is_overwritten",
    "static_probes::marks",
    "go::growing",
    "sockets::every_kind",
    "sockets::a_unix_socket",
    "sockets::the_queue",
    "scopes::a_pid_namespace",
    "cgroups::v2_moves",
    "containers::crun_containers",
    "throttling::agrees_with_cpu_stat",
    "loss::switches_recorded",
    "host::two_capabilities",
    "host::the_capabilities_can",
    "kill::loses_at_most",
    "ctl::a_class_that_was_left_out",
    "flight::a_snapshot",
    "overhead::time_in_the_kernel",
    "machine::all_includes",
    "verifier::",
    "machine::a_cpu_that_goes",
    "lockdown::recording_goes_on",
    "many_cpus::",
    "pmu::cycles_and_instructions",
    "pmu::a_loop",
];
