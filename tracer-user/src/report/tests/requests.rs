//! Tests the views of requests.

use super::*;
use tracer_format::fixtures::{duckdb, request, wait};

const MS: Nanos = 1_000_000;
const END: Nanos = 10_000 * MS;

fn served(id: i64, task: i64, name: &str, from: Nanos, to: Nanos) -> Request {
    let remote = Some(format!("10.0.0.9:{}", 40000 + id).into());
    Request { remote, ..request(id, task, Side::Server, name, from * MS, to * MS) }
}

fn unanswered(ended: RequestEnded, it: Request) -> Request {
    Request { dur: None, seen_dur: it.dur, ended, failed: None, ..it }
}

/// Returns both rows of a request from thread 2 to `db`.
fn query(id: i64, from: Nanos, to: Nanos) -> [Request; 2] {
    let row = |id, peer, task, side, from: Nanos| Request {
        protocol: Protocol::Postgres,
        peer_request_id: Some(RequestId(peer)),
        remote: Some("10.0.0.2:5432".into()),
        ..request(id, task, side, "SELECT ?", from * MS, to * MS)
    };
    [row(id + 1, id, 7, Side::Server, from + 1), row(id, id + 1, 2, Side::Client, from)]
}

/// `java` has the threads 2 and 3 in one process, and 5 in another. `postgres` is thread 7.
fn store(requests: Vec<Request>, runs: Vec<Run>) -> Stored {
    let app = |pid, tid, comm| contained(task(pid, tid, comm), "aa", "app", None);
    let tasks = vec![
        app(1, 1, "java"),
        app(1, 2, "pool-1-thread-1"),
        app(1, 3, "pool-1-thread-2"),
        app(4, 4, "java"),
        app(4, 5, "pool-1-thread-1"),
        contained(task(7, 7, "postgres"), "bb", "db", None),
    ];
    let waits = vec![wait(5, 200 * MS, 6000 * MS, Some(WaitReason::Futex), 0)];
    Stored::new(Rows { tasks, requests, runs, waits, ..Rows::default() }, END, json!({}))
}

fn shop() -> Stored {
    let mut requests = vec![
        served(1, 2, "GET /cart", 0, 10),
        Request {
            failed: Some(true),
            queue_dur: Some(5 * MS),
            ..served(2, 3, "GET /cart", 20, 40)
        },
        served(3, 5, "GET /cart", 100, 130),
        unanswered(RequestEnded::Closed, served(4, 2, "GET /cart", 200, 600)),
        unanswered(RequestEnded::Cut, served(5, 2, "GET /cart", 9999, 10_000)),
        Request { open_ended: true, ..served(6, 3, "GET /events", 0, 9000) },
        served(7, 5, "GET /poll", 0, 3000),
        served(8, 5, "GET /poll", 3000, 6000),
        Request { protocol: Protocol::Unknown, ..served(9, 3, ":8443", 0, 5000) },
    ];
    requests.extend(query(10, 2, 8));
    // The server's row of this one is in another part.
    requests.extend(query(12, 22, 26).into_iter().skip(1));
    store(requests, vec![run(2, 0, 0, 2 * MS, State::Sleeping)])
}

fn view(stored: &Stored, flags: &str, keys: &str) -> Value {
    let text = report_on(&stored.path(), &format!("{flags} --format json")).0;
    pick(&serde_json::from_str(&text).unwrap(), keys)
}

#[test]
fn a_service_is_one_row_and_what_waits_for_news_comes_last() {
    let stored = shop();
    assert_eq!(
        view(&stored, "--by request", "name side comm container count failed"),
        json!([
            ["GET /cart", "server", "java", "app", 5, 2],
            ["SELECT ?", "server", "postgres", "db", 1, 0],
            [":8443", "server", "java", "app", 1, 0],
            ["SELECT ?", "client", "java", "app", 2, 0],
            ["GET /events", "server", "java", "app", 1, 0],
            ["GET /poll", "server", "java", "app", 2, 0],
        ])
    );
    let keys = "p50 p99 max least_p99 unanswered closed slowest_request_id queue_p99 rate";
    assert_eq!(
        view(&stored, "--by request -n 1", keys),
        json!([[20 * MS, 30 * MS, 30 * MS, 400 * MS, 2, 1, 4, 5 * MS, 0.5]])
    );
    assert_eq!(
        view(&stored, "--by request --pid 4 --from 110ms --to 2s", "name count max long_poll"),
        json!([["GET /cart", 1, 30 * MS, false], ["GET /poll", 1, 3000 * MS, true]])
    );
}

#[test]
fn a_route_that_often_answers_with_errors_is_a_finding_and_a_database_is_not() {
    let findings = |protocol, errors| {
        let row = |id| Request {
            protocol,
            failed: Some(id <= errors),
            ..served(id, 2, "GET /cart", id, id + 1)
        };
        let stored = store((1..=200).map(row).collect(), vec![]);
        let summary = report_on(&stored.path(), "--format json").0;
        let mut findings = serde_json::from_str::<Value>(&summary).unwrap()["findings"].take();
        findings.as_array_mut().unwrap().retain(|it| it["kind"] == "failures");
        pick(&findings, "text")
    };
    assert_eq!(
        findings(Protocol::Http, 10),
        json!([["10 of 200 GET /cart failed at java in app."]])
    );
    assert_eq!(
        [findings(Protocol::Http, 9), findings(Protocol::Redis, 50)],
        [json!([]), json!([])]
    );
}

#[test]
fn a_linked_request_counts_once_and_any_other_goes_by_its_address() {
    let keys = "caller_comm caller_address callee_comm callee_address protocol count failed max";
    let linked = json!(["java", null, "postgres", null, "postgres", 1, 0, 6 * MS]);
    assert_eq!(
        view(&shop(), "--by caller", keys),
        json!([
            [null, "10.0.0.9", "java", null, "http", 8, 2, 30 * MS],
            linked,
            ["java", null, null, "10.0.0.2:5432", "postgres", 1, 0, 4 * MS],
            [null, "10.0.0.9", "java", null, "unknown", 1, 0, 5000 * MS],
        ])
    );
    assert_eq!(view(&shop(), "--by caller --container db", keys), json!([linked]));
}

#[test]
fn the_summary_leads_to_the_slowest_request_and_then_lists_all() {
    let stored = shop();
    let screen = report_on(&stored.path(), "--by request").0;
    assert!(screen.contains("Slowest: GET /cart had no answer after 400ms at java in app."));
    assert!(screen.contains(" --request 4` shows why"), "{screen}");
    let screen = report_on(&stored.path(), "").0;
    assert!(screen.split("\n\n").nth(2).unwrap().starts_with("REQUESTS (5 of 6)"), "{screen}");
    assert!(screen.lines().count() <= 30, "{screen}");
    assert_eq!(screen.matches(" --request 4").count(), 1, "{screen}");

    let failed = Request { failed: Some(true), ..served(2, 2, "GET /b", 0, 1) };
    let stored = store(vec![served(1, 2, "GET /a", 0, 2), failed], vec![]);
    let screen = report_on(&stored.path(), "-n 1").0;
    assert!(screen.contains("Not shown: 1 of 1 GET /b failed at java in app."), "{screen}");
    let failed = |id, side| Request { side, failed: Some(true), ..served(id, 2, "GET /b", 0, 1) };
    let stored = store(vec![failed(1, Side::Server), failed(2, Side::Client)], vec![]);
    assert!(!report_on(&stored.path(), "-n 1").0.contains("Not shown"));

    let without = Stored::new(rows(), 1000, json!({"classes": ["sched"]}));
    assert!(report_on(&without.path(), "--by request").1.unwrap().ends_with("with --requests"));
}

#[test]
fn a_strangers_name_stays_text() {
    let stored = store(vec![served(1, 2, "=1+1 \x1b[2J<script>'$(x)", 0, 10)], vec![]);
    for flags in ["", "--by request", "--by request --format csv", "--by request --format json"] {
        let text = report_on(&stored.path(), flags).0;
        assert!(text.contains("[2J<script>") && !text.contains('\x1b'), "{text}");
        assert!(!flags.contains("csv") || text.contains("\n'=1+1"), "{text}");
    }
}

#[test]
fn the_page_has_the_table_the_callers_and_the_charts_and_names_stay_text() {
    let name = "GET /</title><script>\x1b";
    let mut requests = vec![served(1, 2, name, 0, 10), served(2, 2, name, 50, 350)];
    requests.push(Request { failed: Some(true), ..served(3, 2, name, 60, 80) });
    requests.extend(query(10, 2, 8));
    let (stored, directory) = (store(requests, vec![]), TempDir::new().unwrap());
    let path = directory.path().join("page.html");
    html::save(&path, &parse(&stored.path(), "").open().unwrap(), &[], None).unwrap();
    let page = std::fs::read_to_string(path).unwrap();
    assert!(page.matches("<script>").count() == 1 && !page.contains('\x1b'));
    let name = "GET /&lt;/title&gt;&lt;script&gt;\\x1b";
    for text in [
        "CALLEE",
        "postgres in db",
        "p50 20.0ms, p99 300ms",
        &format!("\n3 {name} at java in app"),
        &format!("\n1 {name} at java in app"),
        &format!("{name} took 300ms, as request 2"),
    ] {
        assert!(page.contains(text), "{text}");
    }
}

#[test]
fn the_figures_are_those_of_duckdb() {
    let requests = (1..5000).map(|id: i64| {
        let name = ["GET /a", "GET /b", "GET /c"][(id * id % 7 % 3) as usize];
        let row = request(
            id,
            [2, 3, 5][id as usize % 3],
            Side::Server,
            name,
            id,
            id + id.pow(3) % 99_991,
        );
        match id % 50 {
            0 => unanswered(RequestEnded::Closed, row),
            rest => Request { failed: Some(rest == 7), ..row },
        }
    });
    let stored = store(requests.collect(), vec![]);
    let sql = "SELECT json_array(name, count(*), count(*) FILTER (failed OR ended = 'closed'),
            quantile_disc(dur, 0.5), quantile_disc(dur, 0.99), max(dur))
        FROM requests WHERE container = 'app' GROUP BY name ORDER BY sum(coalesce(dur, seen_dur)) DESC";
    let expected = duckdb(&stored.path(), sql);
    let expected: Value = expected.lines().map(|it| it.parse::<Value>().unwrap()).collect();
    assert_eq!(view(&stored, "--by request", "name count failed p50 p99 max"), expected);
}
