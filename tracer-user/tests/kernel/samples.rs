//! Sampling, and the names in stacks.

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::support::*;

tests! {
    samples_add_up_to_cpu_time_and_name_their_stacks,
    a_launched_command_has_named_stacks_and_mappings,
    kernel_frames_are_named,
    the_default_is_99_hz_and_a_fallback_is_announced,
    #[alone] the_clocks_of_two_cpus_do_not_stay_in_step,
    events_repeat_and_take_a_period,
}

/// Asserts that most of these samples were taken under the puppet's `spin` command.
pub fn assert_spinning(trace: &Trace, samples: &[Row]) {
    let stacks = trace.stacks(samples);
    let chain = ["spin_leaf", "spin_middle", "spin_outer"];
    let right = stacks.iter().filter(|stack| stack.windows(3).any(|frames| frames == chain));
    assert!(right.count() * 2 > samples.len(), "{} samples: {stacks:?}", samples.len());
}

/// Clock samples go on while the hypervisor has the CPU, or are skipped; so they lie between.
fn assert_cpu_time(trace: &Trace, samples: &[Row], spun: &Facts) {
    let sampled = sum(samples, "cpu_dur");
    let ran = sum(&trace.of("runs", spun["pid"]), "dur");
    assert_near("sampled time", sampled, sampled.clamp(spun["cpu"].min(ran), ran), 25, 0);
}

fn samples_add_up_to_cpu_time_and_name_their_stacks() {
    let (mut puppet, mut outsider) = (Process::puppet(), Process::puppet());
    let hz = scaled(997, 199);
    let recorder = Recorder::attach(&puppet, &format!("-g -F {hz} -e cpu-clock"));
    outsider.ask("spin 50");
    let spun = puppet.ask(&format!("spin {}", scaled(400, 2000)));
    let trace = recorder.stop();

    let samples = trace.rows("samples");
    for sample in &samples {
        assert_eq!(trace.task(sample, "task_id")["tid"], puppet.pid());
        assert_eq!(sample["event"], "cpu-clock");
        assert_near("period", sample.int("period"), 1000 * MS / hz, 1, 0);
    }
    assert_cpu_time(&trace, &samples, &spun);
    assert_spinning(&trace, &samples);
    let runs = trace.of("runs", puppet.pid());
    for sample in &samples {
        let holds = |run: &Row| (run.int("ts")..=run.end()).contains(&sample.int("ts"));
        assert!(runs.iter().any(|run| holds(run) && run["cpu"] == sample["cpu"]), "{sample:?}");
    }
}

fn a_launched_command_has_named_stacks_and_mappings() {
    let mut recorder = Recorder::start("-F 499 -- @puppet");
    let pid = recorder.facts()["pid"];
    let spun = recorder.ask("spin 200");
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    recorder.close_input();
    let trace = recorder.ends();

    let mut samples = trace.of("samples", pid);
    samples.retain(|sample| sample.during(&spun));
    assert_spinning(&trace, &samples);
    let frames = trace.rows("frames");
    let leaf = frames.iter().find(|frame| frame["function"] == "spin_leaf").unwrap();
    assert!(leaf["module"].as_str().unwrap().ends_with("/puppet"), "{leaf:?}");
    let mappings = trace.rows("mappings");
    for line in maps.lines().filter(|line| line.contains(" r-xp ") && line.contains('/')) {
        let start = i64::from_str_radix(line.split('-').next().unwrap(), 16).unwrap();
        let path = &line[line.find('/').unwrap()..];
        let found = mappings.iter().any(|row| row["start"] == start && row["path"] == path);
        assert!(found, "no {line} in {mappings:?}");
    }
}

fn kernel_frames_are_named() {
    let mut puppet = Process::puppet();
    let recorder = Recorder::attach(&puppet, "-F 499");
    puppet.ask("syscalls 300");
    let trace = recorder.stop();
    let stacks = trace.stacks(&trace.rows("samples"));
    let in_the_call = |stack: &Vec<String>| stack.iter().any(|f| f.ends_with("sys_clock_gettime"));
    assert!(stacks.iter().any(in_the_call), "{stacks:?}");
}

fn the_default_is_99_hz_and_a_fallback_is_announced() {
    let mut puppet = Process::puppet();
    let recorder = Recorder::attach(&puppet, "");
    puppet.ask("spin 300");
    let notices = recorder.stderr();
    let trace = recorder.stop();
    let samples = trace.rows("samples");
    assert!(!samples.is_empty());
    let has_pmu = trace.has_feature("hardware_counters");
    assert_eq!(notices.contains("cpu-clock"), !has_pmu, "{notices}");
    for sample in samples {
        assert_eq!(sample["event"], if has_pmu { "cycles" } else { "cpu-clock" });
        if !has_pmu {
            assert_near("period", sample.int("period"), 1000 * MS / 99, 1, 0);
            assert_eq!(sample["cpu_dur"], sample["period"]);
        }
    }
}

fn the_clocks_of_two_cpus_do_not_stay_in_step() {
    let allowed = sched_getaffinity(None).unwrap();
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let (Some(one), Some(other)) = (cpus.next(), cpus.next()) else { skip("it needs two CPUs") };
    let mut puppet = Process::puppet();
    let recorder = Recorder::attach(&puppet, "-e cpu-clock");
    let stretches = [one, other].map(|cpu| {
        puppet.ask(&format!("pin {cpu}"));
        puppet.ask("spin 500")
    });
    let samples = recorder.stop().rows("samples");
    // The periods come from the kernel's timestamps. A sample is missing where another task had the CPU.
    let [first, second] = stretches.map(|spun| {
        let during = samples.iter().filter(|sample| sample.during(&spun));
        let times = Vec::from_iter(during.map(|sample| sample.int("ts")));
        let steps = times.windows(5).map(|few| few[4] - few[0]);
        let mut steps = Vec::from_iter(steps.map(|four| four / (four / (10 * MS)).max(1)));
        steps.sort_unstable();
        steps[steps.len() / 2]
    });
    assert!((10_000..200_000).contains(&(first - second).abs()), "{first} and {second} ns");
}

fn events_repeat_and_take_a_period() {
    let mut puppet = Process::puppet();
    puppet.ask("stay");
    // All the samples come within milliseconds, so the ring has to hold them.
    let recorder =
        Recorder::attach(&puppet, "-c 16 -e page-faults -e minor-faults --buffer-size 64M");
    let touched = puppet.ask("touch 16");
    let samples = recorder.stop().rows("samples");
    assert!(samples.iter().all(|sample| sample["period"] == 16 && sample["cpu_dur"].is_null()));
    for event in ["page-faults", "minor-faults"] {
        let counted = sum(samples.iter().filter(|sample| sample["event"] == event), "period");
        assert_near(event, counted, touched["faults"], 10, 32);
    }
}
