//! Waits for memory. The oracles are `memory.stat`, the pressure files, and the kernel's own stacks.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;

tests! {
    thrashing_names_its_limit_and_a_cold_cache_does_not,
    a_file_is_cold_when_first_read_under_a_limit_and_evicted_when_read_again,
    #[alone] reclaim_agrees_with_the_pressure_file_and_refaults_with_memory_stat,
    waits_for_active_pages_are_the_stalls_of_the_pressure_file,
    swap_is_named_with_the_limit,
    memory_high_is_named_with_the_limit,
    pauses_for_dirty_pages_are_writeback_and_an_fsync_is_not,
}

/// A cgroup in the hierarchy that has the memory controller.
struct Memory(Group);

impl Memory {
    fn new() -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let is_v1 = own.split([':', ',']).any(|name| name == "memory");
        Self::of(Group::with(if is_v1 { Version::V1 } else { Version::V2 }, "memory"))
    }

    fn of(group: Group) -> Self {
        // Above the tests' groups, only a guest is ours to change.
        if in_guest() || group.path.ends_with("/app") {
            let _ = fs::write(format!("{}/../cgroup.subtree_control", group.dir()), "+memory");
        }
        if !Path::new(&format!("{}/memory.stat", group.dir())).exists() {
            skip("the tests' cgroup does not pass the memory controller on");
        }
        Self(group)
    }

    fn set(&self, file: &str, value: &str) {
        fs::write(format!("{}/{file}", self.0.dir()), value).unwrap();
    }

    fn limit(self, bytes: &str) -> Self {
        let is_v2 = Path::new(&format!("{}/memory.max", self.0.dir())).exists();
        self.set(if is_v2 { "memory.max" } else { "memory.limit_in_bytes" }, bytes);
        self
    }

    fn refaults(&self) -> i64 {
        let stat = fs::read_to_string(format!("{}/memory.stat", self.0.dir())).unwrap();
        stat.lines()
            .find_map(|it| it.strip_prefix("workingset_refault_file ")?.parse().ok())
            .unwrap()
    }

    /// Starts a pager whose file has this many megabytes, none of which is cached.
    fn pager(&self, file: &str, megabytes: i64) -> Process {
        let (mut pager, _) = Process::workload("pager", &[file]);
        pager.ask(&format!("create {megabytes}"));
        self.0.take(&pager);
        pager
    }
}

/// Returns the waits of a command in which the pager was blocked by the kernel.
fn blocked(trace: &Trace, pager: &Process, facts: &Facts) -> Vec<Row> {
    let mut waits = trace.of("waits", pager.pid());
    waits.retain(|wait| wait.during(facts) && wait["state"] == "uninterruptible");
    waits
}

#[track_caller]
fn assert_mostly(waits: &[Row], percent: usize, is_right: impl Fn(&Row) -> bool) {
    let wrong = Vec::from_iter(waits.iter().filter(|wait| !is_right(wait)));
    let is_few = !waits.is_empty() && wrong.len() * 100 <= waits.len() * (100 - percent);
    assert!(is_few, "{} of {}, such as {:?}", wrong.len(), waits.len(), wrong.first());
}

fn text(line: &str) -> String {
    let output = run(&mut tracer(line)).exited(0).stdout;
    output.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The limit is on the parent, as a pod's is. The decoy faults as much, with memory to spare.
fn thrashing_names_its_limit_and_a_cold_cache_does_not() {
    let (pod, roomy) = (Memory::new().limit("4M"), Memory::new().limit("1G"));
    let app = Memory::of(pod.0.child("app"));
    let (mut victim, mut decoy) = (app.pager("hot", 12), roomy.pager("cold", 12));
    victim.ask("look-up 6000");
    let recorder = Recorder::attach(&victim, &format!("-p {} --classes sched", decoy.pid()));
    decoy.tell("look-up 2000");
    let (thrashed, cold) = (victim.ask("look-up 3000"), decoy.facts());
    let trace = recorder.stop();
    trace.assert_whole();

    let waits = blocked(&trace, &victim, &thrashed);
    assert_mostly(&waits, 95, |it| it["reason"] == "memory" && it["limit_cgroup"] == pod.0.path);
    let mut runs = trace.of("runs", victim.pid());
    runs.retain(|run| run.int("reclaim_dur") > 0);
    assert_mostly(&runs, 95, |run| run["limit_cgroup"] == pod.0.path);

    let waits = blocked(&trace, &decoy, &cold);
    assert_mostly(&waits, 95, |it| it["reason"] == "page_fault" && it["detail"] == "major_fault");
    assert!(waits.iter().all(|wait| wait["reason"] != "memory" && wait["limit_cgroup"].is_null()));
    assert_eq!(sum(&trace.of("runs", decoy.pid()), "reclaim_dur"), 0);

    let explain = |pager: &Process, facts: &Facts| {
        text(&format!("explain trace --tid {} {}", pager.pid(), trace.window(facts)))
    };
    let answer = explain(&victim, &thrashed);
    let cause = format!("rereading evicted pages under the memory limit of {}", pod.0.path);
    assert!(answer.contains(&cause) && !answer.contains(&roomy.0.path), "{answer}");
    let answer = explain(&decoy, &cold);
    assert!(answer.contains("major page fault") && !answer.contains("memory limit"), "{answer}");
}

/// The kernel counts no stall for these reads, since no page is used twice while it is cached.
fn a_file_is_cold_when_first_read_under_a_limit_and_evicted_when_read_again() {
    let group = Memory::new().limit("16M");
    let mut pager = group.pager("data", 48);
    let recorder = Recorder::attach(&pager, "--classes sched");
    let first = pager.ask("scan 1");
    let (cold, again) = (group.refaults(), pager.ask("scan 2"));
    let trace = recorder.stop();
    assert!(cold < 500 && group.refaults() > 5000, "{cold}, then {}", group.refaults());

    let reads = |facts| {
        let mut waits = blocked(&trace, &pager, facts);
        waits.retain(|wait| wait["detail"] != "reclaim");
        waits
    };
    // Readahead keeps ahead of a reader that is often preempted.
    let [first, again] = [&first, &again].map(reads);
    if first.len().min(again.len()) < 10 {
        skip("the reader hardly waited for the disk");
    }
    assert_mostly(&first, 90, |wait| wait["reason"] != "memory");
    assert_mostly(&again, 70, |it| it["reason"] == "memory" && it["limit_cgroup"] == group.0.path);
}

/// What the kernel counted while a pager ran a command under a limit, and its rows of that time.
struct Stalls {
    stalled: i64,
    refaults: i64,
    reads: i64,
    waits: Vec<Row>,
    runs: Vec<Row>,
}

impl Stalls {
    fn with(&self, column: &str, word: &str) -> Vec<&Row> {
        self.waits.iter().filter(|wait| wait[column] == word).collect()
    }

    /// Asserts that the trace has the kernel's stalled time, but for as much as `unseen`.
    #[track_caller]
    fn assert_agree(&self, unseen: i64) {
        let waited = sum(self.with("reason", "memory"), "dur");
        let found =
            waited - sum(self.with("detail", "refault"), "dur") + sum(&self.runs, "reclaim_dur");
        println!("{found} of {} ns", self.stalled);
        assert!(found <= self.stalled + self.stalled / 20 + MS, "{found} of {}", self.stalled);
        // The kernel also counts a thread that loses its CPU in the middle of reclaim.
        let absent = sum(self.with("state", "preempted"), "dur") + sum(&self.runs, "steal_dur");
        assert_near("stalled time", found, self.stalled, 5, unseen + absent + 2 * MS);
    }
}

fn stalls_of(command: &str) -> Stalls {
    let group = Memory::new().limit("8M");
    let is_v2 = Path::new(&format!("{}/memory.max", group.0.dir())).exists();
    let unified = (!is_v2).then(|| Group::new(Version::V2));
    let pressure = format!("{}/memory.pressure", unified.as_ref().unwrap_or(&group.0).dir());
    let stalled = || {
        let text = fs::read_to_string(&pressure).unwrap_or_else(|_| skip("PSI is disabled"));
        let total = text.split_whitespace().find_map(|word| word.strip_prefix("total="));
        total.unwrap().parse::<i64>().unwrap() * 1000
    };
    let mut pager = group.pager("data", 16);
    unified.iter().for_each(|unified| unified.take(&pager));
    pager.ask("stay");
    pager.ask(command);
    let recorder = Recorder::attach(&pager, "--classes sched");
    let before = (stalled(), group.refaults());
    let facts = pager.ask(command);
    let (stalled, refaults) = (stalled() - before.0, group.refaults() - before.1);
    let trace = recorder.stop();
    let [waits, runs] = ["waits", "runs"].map(|table| trace.of(table, pager.pid()));
    Stalls { stalled, refaults, reads: facts["result"], waits, runs }
}

fn reclaim_agrees_with_the_pressure_file_and_refaults_with_memory_stat() {
    let stalls = stalls_of("look-up 12000");
    // Submitting the read of an active page is a stall as well, and takes some microseconds.
    stalls.assert_agree(stalls.with("detail", "thrashing").len() as i64 * 50_000);
    let found = stalls.with("reason", "memory").len() - stalls.with("detail", "reclaim").len();
    // A read can be over before its thread has blocked, and `memory.stat` lags by a batch.
    let unblocked = stalls.reads - stalls.with("state", "uninterruptible").len() as i64;
    assert_near("refaults", found as i64, stalls.refaults, 5, 300 + unblocked.max(0));
}

/// The kernel also counts the running in which such a read is submitted.
fn waits_for_active_pages_are_the_stalls_of_the_pressure_file() {
    let stalls = stalls_of("sample 6000");
    assert!(stalls.with("detail", "thrashing").len() > 100);
    stalls.assert_agree(sum(&stalls.runs, "dur"));
}

/// Asserts that the waits with this detail are those whose stacks have one of the kernel's functions.
#[track_caller]
fn assert_agrees_with_stacks(trace: &Trace, waits: &[Row], detail: &str, functions: &[&str]) {
    let waits = Vec::from_iter(waits.iter().filter(|it| !it["stack_id"].is_null()).cloned());
    let (mut inside, mut outside) = (Vec::new(), Vec::new());
    for (wait, stack) in waits.iter().zip(trace.stacks(&waits)) {
        let has = |name: &&str| stack.iter().any(|function| function.contains(name));
        // Reclaim can be called from any of them.
        let is_inside = functions.iter().any(has) && !has(&"try_to_free");
        if is_inside { &mut inside } else { &mut outside }.push(wait.clone());
    }
    assert_mostly(&inside, 90, |wait| wait["detail"] == detail);
    assert!(outside.iter().all(|wait| wait["detail"] != detail), "{outside:?}");
}

/// Swap is on until this is dropped.
struct Swap;

impl Drop for Swap {
    fn drop(&mut self) {
        run(Command::new("swapoff").arg("swap"));
    }
}

fn swap_is_named_with_the_limit() {
    need_guest();
    let script = "dd if=/dev/zero of=swap bs=1M count=32 && mkswap swap && swapon swap";
    run(Command::new("sh").args(["-c", script])).exited(0);
    let (_swap, group) = (Swap, Memory::new().limit("8M"));
    let mut pager = group.pager("data", 1);
    let recorder = Recorder::attach(&pager, "--wait-threshold 1us");
    let facts = pager.ask("grow 16");
    let trace = recorder.stop();
    let mut waits = blocked(&trace, &pager, &facts);
    assert_agrees_with_stacks(&trace, &waits, "swap", &["do_swap_page"]);
    waits.retain(|wait| wait["detail"] == "swap");
    assert_mostly(&waits, 90, |it| it["reason"] == "memory" && it["limit_cgroup"] == group.0.path);
}

fn memory_high_is_named_with_the_limit() {
    need_guest();
    let group = Memory::new();
    group.set("memory.high", "15M");
    let mut pager = group.pager("data", 1);
    let recorder = Recorder::attach(&pager, "");
    let facts = pager.ask("grow 16");
    let trace = recorder.stop();
    let mut waits = blocked(&trace, &pager, &facts);
    assert_agrees_with_stacks(&trace, &waits, "memory_high", &["handle_over_high"]);
    waits.retain(|wait| wait["detail"] == "memory_high");
    assert_mostly(&waits, 100, |it| it["reason"] == "memory" && it["limit_cgroup"] == group.0.path);
    let report = text("report trace");
    let finding = format!("under the memory limit of {}", group.0.path);
    assert!(report.contains(&finding) && report.contains("throttled"), "{report}");
}

fn pauses_for_dirty_pages_are_writeback_and_an_fsync_is_not() {
    need_guest();
    let ratio = fs::read_to_string("/proc/sys/vm/dirty_ratio").unwrap();
    let (mut pager, _) = Process::workload("pager", &["data"]);
    let recorder = Recorder::attach(&pager, "");
    fs::write("/proc/sys/vm/dirty_bytes", "1000000").unwrap();
    let (written, synced) = (pager.ask("write 24"), pager.ask("sync"));
    fs::write("/proc/sys/vm/dirty_ratio", ratio).unwrap();
    let trace = recorder.stop();
    let mut waits = blocked(&trace, &pager, &written);
    assert_agrees_with_stacks(&trace, &waits, "dirty_pages", &["balance_dirty_pages"]);
    waits.retain(|wait| wait["detail"] == "dirty_pages");
    assert_mostly(&waits, 100, |wait| wait["reason"] == "writeback");
    assert_mostly(&blocked(&trace, &pager, &synced), 100, |wait| wait["reason"] != "writeback");
}
