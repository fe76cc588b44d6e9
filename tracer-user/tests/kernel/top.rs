//! `tracer top`.

use std::process::Command;

use crate::support::*;

tests! {
    #[alone] plain_text_names_the_culprit_the_quota_and_the_hot_function,
    #[alone] in_a_terminal_it_sorts_filters_and_drills_down,
    it_ends_when_its_terminal_closes,
}

/// Starts two puppets that compete for one CPU, of which the first gets a third as much.
fn rivals() -> [Process; 2] {
    let mut rivals = [0; 2].map(|_| Process::puppet());
    rivals[0].ask("rename");
    rustix::process::setpriority_process(rustix::process::Pid::from_raw(rivals[0].pid() as i32), 5)
        .unwrap();
    for rival in &mut rivals {
        rival.ask("stay");
        rival.tell("spin 1000000");
    }
    rivals
}

fn plain_text_names_the_culprit_the_quota_and_the_hot_function() {
    let (group, mut limited) = (Limited::new(), Process::puppet());
    limited.ask("hop 1");
    group.0.take(&limited);
    group.limit(10, 100);
    limited.tell("spin 1000000");
    let [victim, hog] = rivals();
    let text = run(&mut tracer("top -d 3s --by process")).exited(0).stdout;
    assert!(!text.contains('\x1b') && std::fs::read_dir(".").unwrap().count() == 0);
    let has_row = |process: &Process, words: &[&str]| {
        let mut rows = text
            .lines()
            .filter(|line| line.split_whitespace().nth(1) == Some(&process.pid().to_string()));
        assert!(
            rows.any(|row| words.iter().all(|word| row.contains(word))),
            "no {words:?} in\n{text}"
        );
    };
    has_row(&victim, &["renamed", &format!("puppet {}", hog.pid()), "spin_leaf"]);
    has_row(&limited, &["[throttled]"]);

    // A reader that has had enough ends it.
    let script = format!(
        "set -o pipefail; {} top --filter renamed --interval 200ms | head -n 4",
        tracer_path()
    );
    let text = run(Command::new("bash").args(["-c", &script])).exited(0).stdout;
    assert!(text.lines().last().unwrap().starts_with("renamed"), "{text}");
}

/// A tmux server of its own, with one window.
struct Tmux;

impl Tmux {
    fn command(arguments: &[&str]) -> String {
        run(Command::new("tmux")
            .args(["-u", "-f", "/dev/null", "-S", "tmux.socket"])
            .args(arguments))
        .exited(0)
        .stdout
    }

    /// Presses the keys, and waits until the screen passes the test.
    #[track_caller]
    fn press(&self, keys: &[&str], test: impl Fn(&[&str]) -> bool) {
        keys.iter().for_each(|key| drop(Self::command(&["send-keys", key])));
        let start = now();
        wait_until("the screen changes", || {
            let screen = Self::command(&["capture-pane", "-p"]);
            assert!(now() - start < 120_000 * MS, "after {keys:?}:\n{screen}");
            test(&Vec::from_iter(screen.lines()))
        });
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        run(Command::new("tmux").args(["-S", "tmux.socket", "kill-server"]));
    }
}

fn in_a_terminal_it_sorts_filters_and_drills_down() {
    need_program("tmux");
    let top = Group::describing();
    let groups = ["aa", "bb"].map(|id| top.child(&format!("docker-{}.scope", id.repeat(32))));
    let rivals = rivals();
    groups.iter().zip(&rivals).for_each(|(group, rival)| group.take(rival));
    let (victim, hog, pid) = ("aaaaaaaaaaaa", "bbbbbbbbbbbb", rivals[0].pid());
    let script = format!(
        "stty -g > before; {} top; echo exited $?; stty -g > after; exec cat",
        tracer_path()
    );
    Tmux::command(&["new-session", "-d", "-x", "110", "-y", "30", &script]);
    let tmux = Tmux;
    let place = |screen: &[&str], name: &str| screen.iter().position(|line| line.starts_with(name));
    let has = |screen: &[&str], words: &[&str]| {
        screen.iter().any(|line| words.iter().all(|it| line.contains(it)))
    };

    tmux.press(&[], |screen| has(screen, &[victim, hog, "spin_leaf"]) && has(screen, &["CPU▾"]));
    tmux.press(&["s", "s", "s"], |screen| {
        has(screen, &["CONTAINER▾"]) && place(screen, victim) < place(screen, hog)
    });
    tmux.press(&["r"], |screen| {
        has(screen, &["CONTAINER▴"]) && place(screen, victim) > place(screen, hog)
    });
    tmux.press(&["/", "a", "a", "Enter"], |screen| {
        has(screen, &["matching \"aa\""]) && place(screen, hog).is_none()
    });
    tmux.press(&["Enter"], |screen| {
        has(screen, &["processes of", victim]) && has(screen, &["renamed", &pid.to_string()])
    });
    tmux.press(&["Enter"], |screen| {
        has(screen, &[&format!("threads of {victim} > renamed {pid}")])
            && has(screen, &["renamed waited for"])
    });
    tmux.press(&["Left", "Left"], |screen| has(screen, &["containers, matching"]));
    tmux.press(&["Escape"], |screen| {
        place(screen, hog).is_some() && place(screen, "[host]").is_some()
    });
    tmux.press(&["Space"], |screen| has(screen, &["PAUSED"]));
    Tmux::command(&["resize-window", "-x", "12", "-y", "3"]);
    tmux.press(&["t"], |screen| place(screen, "threads").is_some());
    Tmux::command(&["resize-window", "-x", "110", "-y", "30"]);
    tmux.press(&["q"], |screen| has(screen, &["exited 0"]) && !has(screen, &["THREAD"]));
    let modes = || ["before", "after"].map(|file| std::fs::read(file).unwrap_or_default());
    wait_until("the terminal is as it was", || modes()[0] == modes()[1]);
}

fn it_ends_when_its_terminal_closes() {
    need_program("tmux");
    Tmux::command(&["new-session", "-d", &format!("echo $$ > pid; exec {} top", tracer_path())]);
    Tmux.press(&[], |screen| screen.iter().any(|line| line.contains("CPU▾")));
    let stat = format!("/proc/{}/stat", std::fs::read_to_string("pid").unwrap().trim());
    wait_until("it is gone", || {
        std::fs::read_to_string(&stat).map_or(true, |it| it.contains(") Z"))
    });
}
