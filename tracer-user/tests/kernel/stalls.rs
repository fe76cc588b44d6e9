//! `tracer explain` on programs as they are: they time out, are signalled, hang and sit idle. These
//! judge the sentences that a user reads first.

use std::fs;
use std::process::Command;

use crate::support::*;

tests! {
    a_wait_that_is_taken_up_again_leads_to_the_holder,
    a_call_that_is_stuck_at_the_end_is_the_slowest,
    a_time_from_a_log_or_nothing_at_all_finds_a_paused_server,
    children_that_are_waited_for_in_turn_each_get_their_share,
    a_cargo_build_goes_through_its_slow_steps_in_order,
    an_incident_explains_the_thread_that_it_names,
    #[alone] code_without_names_is_called_that,
    long_names_fit_a_log,
}

fn explain(question: &str) -> String {
    run(&mut tracer(&format!("explain {question}"))).exited(0).stdout
}

/// The sentences before the first table.
fn headline(question: &str) -> String {
    explain(question).split("\n\n").next().unwrap().into()
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "not all of {words:?} in:\n{text}");
}

fn probed() -> (Process, Recorder) {
    let process = Process::workload("stalled", &[]).0;
    let recorder = Recorder::attach(&process, &format!("--probe {}:handle", workload("stalled")));
    (process, recorder)
}

fn a_wait_that_is_taken_up_again_leads_to_the_holder() {
    let (mut process, recorder) = probed();
    ["timeouts 600", "signals 600"].iter().for_each(|command| drop(process.ask(command)));
    let calls = recorder.stop().rows("calls");
    assert_eq!(calls.len(), 2);
    for call in &calls {
        let text = headline(&format!("trace --call {}", call["call_id"]));
        assert_says(text.lines().nth(1).unwrap(), &["waiting on a lock for holder", "sleeping"]);
        assert!(!text.contains("timeout") && !text.contains("pest"), "{text}");
    }
}

fn a_call_that_is_stuck_at_the_end_is_the_slowest() {
    let (mut process, recorder) = probed();
    (0..20).for_each(|_| drop(process.ask("quick")));
    process.ask("stick 1000");
    recorder.stop();
    for question in ["--slowest handle", "--at=-0.2s", ""] {
        let text = headline(&format!("trace {question}"));
        assert_says(
            &text,
            &["handle took at least", "in stuck", "pthread_mutex_lock", "still held"],
        );
    }
    assert_eq!(json("explain trace --slowest handle")["at_least"], true);
}

fn a_time_from_a_log_or_nothing_at_all_finds_a_paused_server() {
    let mut process = Process::workload("stalled", &[]).0;
    let recorder = Recorder::start("-a");
    process.ask("serve 300");
    let logged = process.ask("pause 1500")["result"] / 1_000_000_000;
    process.ask("serve 300");
    recorder.stop();
    let format = "+%d/%b/%Y:%H:%M:%S %z";
    let date =
        run(Command::new("date").env("LC_ALL", "C").args([&format!("-d@{}", logged - 1), format]));
    let by_date = run(tracer("explain trace --at").arg(date.stdout.trim())).exited(0).stdout;
    for text in [by_date, headline(&format!("trace --at {}", logged - 1)), headline("trace")] {
        assert_says(text.lines().next().unwrap(), &["stalled ", " stalled for 1."]);
        assert_says(text.lines().nth(1).unwrap(), &["for cache ", "which was stopped"]);
    }
}

fn children_that_are_waited_for_in_turn_each_get_their_share() {
    fs::write("script", "sleep 0.61; sleep 0.42; :").unwrap();
    record("-- sh script");
    let text = headline("trace");
    let shares = ["sleep 0.61", "sleep 0.42"].map(|child| {
        let sentence = text.lines().find(|line| line.contains(child)).expect(&text);
        sentence.split(['(', '%']).nth(1).unwrap().parse::<i64>().unwrap()
    });
    assert!(shares[0] > shares[1] && shares[0] + shares[1] <= 101, "{text}");
}

fn a_cargo_build_goes_through_its_slow_steps_in_order() {
    need_program("cargo");
    // Cargo's own wait times out twice a second, and the decoy ends in the middle of the first step.
    for (name, millis, needs) in [("early", 1300, ""), ("decoy", 700, ""), ("late", 1700, "early")]
    {
        fs::create_dir_all(format!("{name}/src")).unwrap();
        let needs = needs.split_terminator(' ').map(|it| format!("{it}.path = '../{it}'"));
        let package = format!("[package]\nname = '{name}'\nedition = '2021'\nlinks = '{name}'");
        let manifest = format!("{package}\n[dependencies]\n{}", String::from_iter(needs));
        fs::write(format!("{name}/Cargo.toml"), manifest).unwrap();
        fs::write(format!("{name}/src/lib.rs"), "").unwrap();
        let build = format!(
            r#"fn main() {{
                println!("cargo:rerun-if-env-changed=SLOW");
                let millis = std::env::var("SLOW").map_or(0, |_| {millis});
                std::thread::sleep(std::time::Duration::from_millis(millis));
            }}"#
        );
        fs::write(format!("{name}/build.rs"), build).unwrap();
    }
    fs::write("Cargo.toml", "[workspace]\nresolver = '2'\nmembers = ['early', 'decoy', 'late']")
        .unwrap();
    let cargo = "cargo build -q -j3 --offline --target-dir built";
    run(Command::new("sh").args(["-c", cargo])).exited(0);
    record(&format!("-- env SLOW=1 {cargo}"));
    let text = explain("trace");
    let (sentences, steps) = text.split_once("\n\n").unwrap();
    assert_says(sentences, &["`late-", "`early-"]);
    let steps = steps.split("\n\n").next().unwrap();
    let place = |name| steps.find(name).expect(&text);
    assert!(place("early-") < place("late-") && !text.contains("decoy-"), "{text}");
}

fn an_incident_explains_the_thread_that_it_names() {
    let mut processes = [(); 3].map(|()| Process::workload("stalled", &[]).0);
    let mut recorder = Recorder::start("-a --flight 1s --trigger blocked:futex>200ms");
    processes.iter_mut().for_each(|process| drop(process.ask("stick 20")));
    let is_stuck = |incident: &String| {
        let output = run(&mut tracer(&format!("explain {incident}"))).exited(0);
        let named = output.stderr.split(" fired: ").nth(1).unwrap().split(' ').take(2);
        let named = Vec::from_iter(named).join(" ");
        assert!(output.stdout.starts_with(&named), "{output:#?}");
        named.starts_with("stuck")
    };
    recorder.wait_for("an incident of a stuck thread", || members("incident").iter().any(is_stuck));
    recorder.stop_series();
}

fn code_without_names_is_called_that() {
    need_program("cc");
    // Only the lesser function is exported, so only it keeps its name.
    let spin = |name, rounds| {
        format!("void {name}(void) {{ for (volatile long i = 0; i < {rounds}; i++); }}")
    };
    let source =
        [format!("static {}", spin("most", "400000000")), spin("least", "60000000")].join("\n");
    fs::write("a.c", source + "\nint main(void) { most(); least(); }").unwrap();
    run(Command::new("cc").args(["-s", "-Wl,--export-dynamic-symbol=least", "a.c", "-o", "bare"]))
        .exited(0);
    // Other work on the machine must not take most of its time.
    record("-F 499 -- nice -n -20 ./bare");
    let text = explain("trace");
    assert_says(
        &text,
        &["running code that has no names", "tracer symbolize", "[no names in bare]"],
    );
    assert!(!text.contains("running least"), "{text}");
}

fn long_names_fit_a_log() {
    need_program("c++");
    let source = "#include <unistd.h>
        template <class... T> struct a_rather_long_name {};
        template <class T> using Many = a_rather_long_name<T, T, T, T, T, T>;
        template <class T> void rest(T, T) { usleep(200000); }
        int main() { rest(Many<Many<Many<int>>>(), {}); }";
    fs::write("a.cc", source).unwrap();
    run(Command::new("c++").args(["a.cc", "-o", "long"])).exited(0);
    fs::write("script", format!("./long {}; :", "argument ".repeat(99))).unwrap();
    record("-- sh script");
    let text = explain("trace");
    let table = text.rsplit("\n\n").next().unwrap();
    assert!(table.lines().all(|line| line.chars().count() <= 200), "{text}");
    assert!(table.find("long argument").expect(&text) < table.find("rest < main").expect(&text));
}
