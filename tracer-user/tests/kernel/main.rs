//! Black-box tests of `tracer` against the running kernel.
//!
//! They run as root, several at a time, each in PID and mount namespaces of its own; or one at a time
//! in a guest. Each starts in an empty directory, which is kept if it fails. Their oracles are the
//! kernel's own accounts and the workloads in `tests/workloads`.

mod support;

use std::process::ExitCode;

mod async_exports;
mod async_go;
mod async_placing;
mod async_rows;
mod binaries;
mod brief_containers;
mod build_ids;
mod calls;
mod cgroups;
mod changed_files;
mod command;
mod containers;
mod counters;
mod ctl;
mod damage;
mod deploy;
mod diff;
mod differential;
mod disk;
mod disk_io;
mod durable;
mod explain;
mod explain_async;
mod explain_requests;
mod exports;
mod flight;
mod full_disk;
mod functions;
mod go;
mod go_stacks;
mod goroutine_ids;
mod guides;
mod host;
mod java;
mod kernel_code;
mod kernel_probes;
mod kill;
mod lifecycle;
mod lockdown;
mod locks;
mod loss;
mod lost_samples;
mod machine;
mod many_cpus;
mod memory;
mod migrations;
mod moved_code;
mod names;
mod neighbors;
mod node;
mod notebooks;
mod oom;
mod options;
mod overhead;
mod overlays;
mod page;
mod parts;
mod places;
mod pmu;
mod probe_files;
mod probe_paths;
mod probe_peers;
mod probe_reach;
mod probes;
mod promises;
mod python;
mod readers;
mod redact;
mod refusals;
mod release;
mod report;
mod request_links;
mod request_readers;
mod request_servers;
mod retransmits;
mod samples;
mod sched;
mod scopes;
mod secrets;
mod servers;
mod shapes;
mod shipped;
mod sockets;
mod stalls;
mod static_probes;
mod stops;
mod stream;
mod stuck_calls;
mod symbolize;
mod taken_time;
mod task_parents;
mod text_args;
mod throttling;
mod titles;
mod tls;
mod tokio;
mod top;
mod unwinding;
mod verifier;
mod virtual_threads;
mod wait_stacks;
mod wakes;

fn main() -> ExitCode {
    let topics = [
        sched::TESTS,
        wakes::TESTS,
        stops::TESTS,
        lifecycle::TESTS,
        samples::TESTS,
        unwinding::TESTS,
        names::TESTS,
        moved_code::TESTS,
        overlays::TESTS,
        wait_stacks::TESTS,
        titles::TESTS,
        kernel_code::TESTS,
        counters::TESTS,
        probes::TESTS,
        probe_reach::TESTS,
        probe_files::TESTS,
        calls::TESTS,
        stuck_calls::TESTS,
        static_probes::TESTS,
        text_args::TESTS,
        kernel_probes::TESTS,
        oom::TESTS,
        retransmits::TESTS,
        go::TESTS,
        async_go::TESTS,
        async_placing::TESTS,
        sockets::TESTS,
        scopes::TESTS,
        cgroups::TESTS,
        containers::TESTS,
        brief_containers::TESTS,
        neighbors::TESTS,
        migrations::TESTS,
        throttling::TESTS,
        memory::TESTS,
        taken_time::TESTS,
        locks::TESTS,
        loss::TESTS,
        lost_samples::TESTS,
        disk::TESTS,
        disk_io::TESTS,
        host::TESTS,
        kill::TESTS,
        ctl::TESTS,
        flight::TESTS,
        overhead::TESTS,
        verifier::TESTS,
        machine::TESTS,
        many_cpus::TESTS,
        pmu::TESTS,
        lockdown::TESTS,
    ];
    // These are the same on every kernel, and a recording takes seconds under emulation.
    let portable = [
        async_rows::TESTS,
        command::TESTS,
        functions::TESTS,
        options::TESTS,
        refusals::TESTS,
        readers::TESTS,
        report::TESTS,
        request_readers::TESTS,
        secrets::TESTS,
        redact::TESTS,
        damage::TESTS,
        promises::TESTS,
        diff::TESTS,
        notebooks::TESTS,
        exports::TESTS,
        async_exports::TESTS,
        page::TESTS,
        places::TESTS,
        shipped::TESTS,
        java::TESTS,
        differential::TESTS,
        go_stacks::TESTS,
        goroutine_ids::TESTS,
        node::TESTS,
        python::TESTS,
        build_ids::TESTS,
        changed_files::TESTS,
        probe_paths::TESTS,
        release::TESTS,
        deploy::TESTS,
        binaries::TESTS,
        probe_peers::TESTS,
        servers::TESTS,
        request_servers::TESTS,
        request_links::TESTS,
        task_parents::TESTS,
        virtual_threads::TESTS,
        titles::portable::TESTS,
        text_args::portable::TESTS,
        guides::TESTS,
        explain::TESTS,
        explain_async::TESTS,
        explain_requests::TESTS,
        stalls::TESTS,
        symbolize::TESTS,
        parts::TESTS,
        full_disk::TESTS,
        durable::TESTS,
        stream::TESTS,
        top::TESTS,
        tls::TESTS,
        tokio::TESTS,
        tokio::explain::TESTS,
    ];
    let portable = if support::in_guest() { Vec::new() } else { portable.concat() };
    support::main(support::Isolation::Namespaces, [topics.concat(), portable].concat())
}
