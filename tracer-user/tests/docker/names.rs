//! What things are called. The oracles are `docker inspect`, and the names that the tests give.

use std::fs;
use std::process::Command;

use crate::engine::{Image, ask, docker, inspect, listening};
use crate::support::*;

tests! {
    #[alone] a_quota_has_its_containers_name_and_the_limit_of_that_time,
    a_recorder_in_a_container_names_the_host_and_not_itself,
    #[alone] a_daemon_with_a_data_root_of_its_own_names_running_and_stopped_containers,
}

fn a_quota_has_its_containers_name_and_the_limit_of_that_time() {
    let image = Image::new();
    let name = image.container("web");
    let mut web = listening(&mut image.command("run -i --cpus 0.25", "web", "/app/server"));
    let recorder = Recorder::start(&format!("--container {name}"));
    web.ask("spin 100");
    ask(&format!("update --cpus 0.1 {name}"));
    let changed = now();
    web.ask("spin 50");
    let trace = recorder.stop();
    let changed = changed - trace.rows("traces")[0].int("ts");
    let shown = |line: String| run(&mut tracer(&line)).exited(0).stdout;
    let pid = inspect(&name, "State.Pid");
    for (window, limit) in
        [(String::new(), "0.1 to 0.25 CPUs"), (format!("--from {changed}ns"), "0.1 CPUs")]
    {
        let text = shown(format!("explain trace --tid {pid} -n 0 {window}"));
        assert!(text.contains(&format!("quota of {name} ({limit})")), "{text}");
        assert!(text.contains(&format!("server {pid} in {name} (pid 1 there)")), "{text}");
        let text = shown(format!("report trace --by container {window}"));
        assert!(text.contains(limit), "{text}");
    }
    let text = shown(format!("neighbors trace --from {changed}ns"));
    assert!(text.contains("its quota (0.1 CPUs)"), "{text}");
}

fn a_recorder_in_a_container_names_the_host_and_not_itself() {
    let tool = Image::of(&[(&tracer_path(), "/tracer")]);
    let (here, target) = (std::env::current_dir().unwrap(), Process::puppet());
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    for (role, more, expected) in
        [("plain", "", host.trim()), ("node", "-e TRACER_HOST_NAME=node-7", "node-7")]
    {
        let privileges = "--pid=host --cap-add SYS_ADMIN --cap-add SYS_PTRACE --security-opt apparmor=unconfined";
        let verb =
            format!("run {privileges} --hostname inner {more} -v {}:/traces", here.display());
        let line =
            format!("/tracer record -o /traces/{role} --classes sched -d 10ms -p {}", target.pid());
        run(&mut tool.command(&verb, role, &line)).exited(0);
        assert_eq!(Trace::complete(role).rows("traces")[0]["host"], expected);
    }
}

/// This is a second Docker engine. Its network, `/run` and data root are its own, so it touches
/// nothing of the first.
struct Engine(Process);

impl Engine {
    fn start(cgroup_parent: &str) -> Self {
        need_program("dockerd");
        fs::create_dir("hidden").unwrap();
        fs::write("engine.json", r#"{"storage-driver": "vfs"}"#).unwrap();
        let script = format!(
            "for it in /run /etc/docker hidden; do mount -t tmpfs none $it; done; \
             exec dockerd --config-file engine.json --data-root $PWD/hidden/data \
             -H unix:///proc/self/cwd/engine.sock --cgroup-parent=/{cgroup_parent} \
             --bridge none --iptables=false --ip-forward=false --ip-masq=false"
        );
        let mut unshare = Command::new("unshare");
        let mut engine = Self(Process::spawn(unshare.args(["-mn", "sh", "-c", &script])));
        wait_until("the second engine answers", || {
            assert!(!engine.0.has_exited(), "{}", engine.0.stderr());
            run(&mut Self::docker("version")).code == Some(0)
        });
        engine
    }

    fn docker(line: &str) -> Command {
        docker(&format!("-H unix:///proc/self/cwd/engine.sock {line}"))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if !self.0.has_exited() {
            self.0.signal(Signal::TERM);
            self.0.finish();
        }
    }
}

fn a_daemon_with_a_data_root_of_its_own_names_running_and_stopped_containers() {
    let image = Image::new();
    let _engine = Engine::start(&image.name);
    ask(&format!("save -o image.tar {}", image.name));
    run(&mut Engine::docker("load -i image.tar")).exited(0);
    let name = image.container("web");
    let create = format!("create -i --network none --name {name} {} /app/server", image.name);
    let id = run(&mut Engine::docker(&create)).exited(0).stdout.trim().to_owned();

    let recorder = Recorder::start(&format!("--container {name}"));
    assert!(recorder.stderr().contains("not running"));
    let mut web = listening(&mut Engine::docker(&format!("start -ai {name}")));
    let listed = json("list containers");
    let row = listed.as_array().unwrap().iter().find(|row| row["container_id"] == id);
    assert_eq!(row.expect("it is listed")["container"], name);
    web.close_input();
    web.finish().exited(0);
    let trace = recorder.stop();
    let execs = trace.rows("execs");
    let exec = execs.iter().find(|exec| exec["filename"] == "/app/server").expect("it is traced");
    assert_eq!(trace.task(exec, "task_id")["container"], name);
}
