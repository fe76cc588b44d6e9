//! Requests between containers. Each has a path of its own, by which its two ends are known.

use crate::engine::{Image, ask, docker};
use crate::support::*;

tests!(requests_are_linked_across_containers_and_never_wrongly_through_a_published_port);

/// A bridge that is removed when it is dropped, which must be after its containers.
struct Network(String);

impl Drop for Network {
    fn drop(&mut self) {
        run(&mut docker(&format!("network rm {}", self.0)));
    }
}

fn requests_are_linked_across_containers_and_never_wrongly_through_a_published_port() {
    let network = Network(format!("tracer-test-{}", now()));
    let image = Image::new();
    ask(&format!("network create {}", network.0));
    let [web, near, far] = ["web", "near", "far"].map(|role| image.container(role));
    let published = format!("--network {} --publish 127.0.0.1::80", network.0);
    for (name, options, program) in [
        (&web, published.as_str(), "httpd -f -h /app"),
        (&near, &format!("--network {}", network.0), "sleep 1000"),
        (&far, "--network host", "sleep 1000"),
    ] {
        ask(&format!("run -d --name {name} {options} {} busybox {program}", image.name));
    }
    let port = ask(&format!("port {web} 80"));
    let fetch = |client: &str, url: &str| {
        run(&mut docker(&format!("exec {client} busybox wget -Y off -q -O /dev/null http://{url}")))
    };
    wait_until("it listens", || fetch(&far, &format!("{port}/server")).code == Some(0));

    let scope = [&web, &near, &far].map(|name| format!("--container {name}")).join(" ");
    let recorder = Recorder::start(&format!("{scope} --classes sched {REQUESTS}"));
    let address = ask(&format!(
        "inspect -f {{{{range.NetworkSettings.Networks}}}}{{{{.IPAddress}}}}{{{{end}}}} {web}"
    ));
    for path in ["apples", "pears"] {
        fetch(&near, &format!("{address}/near/{path}")).says(&["404"]);
        fetch(&far, &format!("{port}/far/{path}")).says(&["404"]);
    }
    let trace = recorder.stop();

    let (clients, servers) = (trace.requests("client"), trace.requests("server"));
    let names = |rows: &[Row]| Vec::from_iter(rows.iter().map(|row| row["name"].clone()));
    assert_eq!(
        names(&servers),
        ["GET /near/apples", "GET /far/apples", "GET /near/pears", "GET /far/pears"]
    );
    assert_eq!(names(&clients), names(&servers));
    for (client, server) in clients.iter().zip(&servers) {
        assert_eq!(trace.task(server, "task_id")["container"], web);
        let is_linked = client["peer_request_id"] == server["request_id"];
        let is_proxied = trace.task(client, "task_id")["container"] == far;
        assert!(is_linked || is_proxied && client["peer_request_id"].is_null(), "{client:?}");
    }
}
