//! `kill -9`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::support::*;

tests! {
    at_random_instants_leaves_a_readable_trace_and_nothing_loaded,
    loses_at_most_one_flush_interval,
    keeps_the_waits_and_calls_that_were_open,
}

/// The programs, links and maps that a process holds, as `prog_id:N` and so on.
fn bpf_objects(pid: i64) -> BTreeSet<String> {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten();
    let text: String = files.filter_map(|file| fs::read_to_string(file.path()).ok()).collect();
    let is_id =
        |line: &&str| ["prog_id:", "link_id:", "map_id:"].iter().any(|id| line.starts_with(id));
    text.lines().filter(is_id).map(|line| line.replace('\t', "")).collect()
}

fn loaded(objects: &BTreeSet<String>) -> i64 {
    Facts::parse(&run(Command::new(workload("loaded")).args(objects)).exited(0).stdout)["count"]
}

fn at_random_instants_leaves_a_readable_trace_and_nothing_loaded() {
    let mut puppet = Process::puppet();
    let code = puppet.ask("checksum")["result"];
    let plain = format!("record -o trace -p {} --flush-interval 20ms -F 499", puppet.pid());
    let probed = format!("{plain} --probe {}:triple", workload("puppet"));

    let started = Instant::now();
    let recorder = Recorder::spawn(&mut tracer(&probed));
    let startup = started.elapsed();
    let mut objects = bpf_objects(recorder.pid());
    assert!(objects.iter().any(|id| id.starts_with("prog_id")), "{objects:?}");
    assert_eq!(loaded(&objects), objects.len() as i64);
    drop(recorder);

    let mut seed = 1u64;
    let mut part_of = |whole: Duration| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        whole * (seed >> 54) as u32 / 1024
    };
    let stretch = Duration::from_millis(scaled(80, 1000) as u64);
    for round in 0..scaled(widened(20, 100), 5) {
        let _ = fs::remove_dir_all("trace");
        let mut recorder =
            Process::spawn(&mut tracer(if round % 7 == 1 { &probed } else { &plain }));
        // One kill in five lands in the start, and one in the orderly end.
        if round % 5 != 0 {
            wait_until("it is live", || {
                recorder.has_exited() || fs::exists("trace/manifest.json").unwrap()
            });
            assert!(!recorder.has_exited(), "{}", recorder.stderr());
        }
        let work = ["fork 5", "call 50", "pingpong 200", "spin 10", "nap 20 1000"];
        work.iter().for_each(|command| puppet.tell(command));
        std::thread::sleep(part_of(if round % 5 == 0 { startup } else { stretch }));
        objects.extend(bpf_objects(recorder.pid()));
        if round % 5 == 4 {
            recorder.signal(Signal::INT);
            std::thread::sleep(part_of(stretch / 2));
        }
        recorder.signal(Signal::KILL);
        recorder.finish();

        for _ in work {
            puppet.facts();
        }
        if fs::exists("trace/manifest.json").unwrap() {
            Trace::open("trace").read_every_table();
            run(&mut tracer("report trace")).exited(0);
        }
        wait_until("the probes are gone", || puppet.ask("checksum")["result"] == code);
    }
    // The kernel frees them after a grace period.
    wait_until("nothing is left loaded", || loaded(&objects) == 0);
}

fn loses_at_most_one_flush_interval() {
    let interval = scaled(500, 2000) * MS;
    let mut puppet = Process::puppet();
    let mut recorder = Recorder::attach(&puppet, &format!("--flush-interval {}ms", interval / MS));
    let published = || manifest("trace")["complete_until"].as_i64().unwrap();
    let mut forks = Vec::new();
    // A busy machine may delay any one flush, so this waits for one that is on time.
    let mut previous = published();
    wait_until("a flush is on time", || {
        forks.push(puppet.ask("fork 1"));
        let latest = published();
        let step = latest - std::mem::replace(&mut previous, latest);
        step > 0 && step < interval * 5 / 4 && now() - latest < interval / 2
    });
    recorder.signal(Signal::KILL);
    recorder.finish();

    let trace = Trace::open("trace");
    assert_eq!(trace.manifest["state"], "recording");
    forks.retain(|fork| fork["to"] <= previous);
    let exits = trace.rows("exits");
    let exited: BTreeSet<_> =
        exits.iter().map(|exit| trace.task(exit, "task_id").int("pid")).collect();
    assert!(forks.iter().all(|fork| exited.contains(&fork["result"])));
    run(&mut tracer("report trace")).exited(0).says(&["killed"]);
}

fn keeps_the_waits_and_calls_that_were_open() {
    for flags in ["", "--rotate 300ms"] {
        let _ = fs::remove_dir_all("trace");
        let mut puppet = Process::puppet();
        let probe = format!("--probe {}:doze", workload("puppet"));
        let mut recorder =
            Recorder::attach(&puppet, &format!("--flush-interval 50ms {probe} {flags}"));
        // The first call is open at several flushes and then ends. The second never ends.
        let ended = puppet.ask("doze 400000");
        puppet.tell("doze 600000000");
        let syscall = || fs::read_to_string(format!("/proc/{}/syscall", puppet.pid())).unwrap();
        wait_until("it sleeps", || {
            syscall().starts_with(&format!("{} ", libc::SYS_clock_nanosleep))
        });
        let asleep = now();
        recorder.wait_for("it has slept for a while", || {
            manifest("trace")["complete_until"].as_i64() > Some(asleep + 700 * MS)
        });
        recorder.signal(Signal::KILL);
        recorder.finish();

        run(&mut tracer("check trace")).exited(0);
        run(&mut tracer("report trace")).exited(0).says(&["killed", "are cut"]);
        run(&mut tracer("compact trace -o copy --overwrite")).exited(0);
        let copy = Trace::open("copy");
        copy.assert_whole();
        let mut naps = copy.of("waits", puppet.pid());
        naps.retain(|wait| wait["reason"] == "sleep");
        let ([first, last], [returned, stuck]) = (&naps[..], &copy.of("calls", puppet.pid())[..])
        else {
            panic!("{naps:?} {:?}", copy.rows("calls"));
        };
        assert!(first.during(&ended) && first["cut"] == false && returned["ended"] == "return");
        assert!(last["cut"] == true && stuck["ended"] == "cut" && stuck.int("ts") > ended["to"]);
        assert!(
            last.int("ts") < asleep + 100 * MS
                && last.end() >= copy.manifest["complete_until"].as_i64().unwrap()
        );
    }
    // A trace that was finished has no need of the notes.
    run(&mut tracer("record -o whole --flush-interval 20ms -- sleep 0.2")).exited(0);
    assert!(!fs::exists("whole/open_waits").unwrap());
}
