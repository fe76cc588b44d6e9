//! Tests that redaction leaves nothing private, and keeps apart what was distinct.

use serde_json::json;

use super::*;
use crate::fixtures::{call, contained, header, request, task};
use crate::schema::{TABLES, Task, TaskId, WholeWait};

fn redactor(keep: &[DataKind]) -> Redactor {
    Redactor::new(&header(0), keep, None).unwrap()
}

#[test]
fn every_column_has_a_rule() {
    for table in TABLES.iter().chain([&WholeWait::INFO]) {
        for column in table.columns {
            let rule = rules::of_column(table, column);
            assert!(
                rule.is_some(),
                "give {}.{} a rule in redact/rules.rs",
                table.name,
                column.name
            );
        }
    }
}

#[test]
fn a_string_of_the_manifest_that_has_no_rule_is_removed() {
    let mut manifest = json!({
        "error": "cannot write /srv/acme",
        "later": {"text": ["acme"], "number": 7},
        "settings": {
            "command": ["acme"],
            "probes": ["/srv/acme:x/app:net/http.Get", "usdt:/acme/db:db:query"],
            "scope": {"containers": ["acme"], "pods": ["acme/acme"], "cgroups": ["/acme"]},
        },
        "incident": {"triggers": [{"container": "acme", "comm": "/srv/acme/app"}]},
    });
    redactor(&[]).manifest(&mut manifest);
    assert!(!manifest.to_string().contains("acme"), "{manifest}");
    assert_eq!(manifest["later"]["number"], 7);
    assert_eq!(manifest["settings"]["probes"], json!(["app:net/http.Get", "usdt:db:db:query"]));
}

#[test]
fn aliases_keep_who_is_who_and_the_hierarchy_of_cgroups() {
    let placed = |tid, id, uid| Task {
        uid: Some(uid),
        image: Some("acme/web:1".into()),
        cgroup: Some(format!("/kubepods/acme/{id}").into()),
        ..contained(task(tid, tid, "nginx"), id, id, Some("acme/acme"))
    };
    let tasks = vec![placed(1, "acme-a", 1000), placed(2, "acme-b", 0), placed(3, "acme-a", 1000)];
    let copy = redactor(&[]).rows(tasks.clone()).unwrap();
    assert!(!format!("{copy:?}").contains("acme"), "{copy:?}");
    let who =
        |it: &Task| (it.container.clone(), it.container_id.clone(), it.cgroup.clone(), it.uid);
    assert_eq!(who(&copy[0]), who(&copy[2]));
    assert!(copy[0].container != copy[1].container && copy[0].pod == copy[1].pod);
    assert!(copy[0].uid != Some(1000) && copy[1].uid == Some(0));
    let [one, other] = [0, 1].map(|at| copy[at].cgroup.as_ref().unwrap().rsplit_once('/').unwrap());
    assert!(one.0 == other.0 && one.0.starts_with("/kubepods/") && one.1 != other.1);

    assert_eq!(redactor(&[]).rows(tasks[2..].to_vec()).unwrap()[0], copy[2]);
    let all = <DataKind as clap::ValueEnum>::value_variants();
    assert_eq!(redactor(all).rows(tasks.clone()).unwrap(), tasks);
}

#[test]
fn a_request_has_one_alias_in_its_rows_its_rules_and_their_marks() {
    let name = "SELECT * FROM acme WHERE a > ?";
    let rule = format!("request : {name} >1s");
    let trigger = json!({"rule": rule, "request": name});
    let original = json!({"settings": {"triggers": [rule]}, "incident": {"triggers": [trigger]}});
    let from = |remote: &str| schema::Request {
        local: Some("/run/acme:1".into()),
        remote: Some(remote.into()),
        otel_trace_id: Some("acme".into()),
        ..request(1, 1, schema::Side::Server, name, 0, 1)
    };
    let rows = ["10.9.8.7:40001", "10.9.8.7:40002"].map(from).to_vec();
    let mark = |task_id| Mark {
        ts: 0,
        task_id,
        text: format!("trigger {rule}").into(),
        args: None,
        text_args: None,
    };

    let (mut all, mut manifest) = (redactor(&[]), original.clone());
    all.manifest(&mut manifest);
    let copy = all.rows(rows.clone()).unwrap();
    let marks = all.rows(vec![mark(None), mark(Some(TaskId(1)))]).unwrap();
    let text = format!("{manifest} {copy:?} {marks:?}");
    assert!(["acme", "10.9", ":4000"].iter().all(|it| !text.contains(it)), "{text}");
    let alias = copy[0].name.as_deref().unwrap();
    let aliased = json!({"rule": format!("request:{alias}>1s"), "request": alias});
    assert_eq!(manifest["incident"]["triggers"][0], aliased);
    assert!(marks.iter().all(|mark| mark.text.contains(alias)));
    let [one, other] = [0, 1].map(|at| copy[at].remote.as_ref().unwrap().split_once(':').unwrap());
    assert!(one.0 == other.0 && one.1 != other.1);

    let (mut some, mut manifest) = (redactor(&[DataKind::Requests]), original.clone());
    some.manifest(&mut manifest);
    assert_eq!(manifest["incident"], original["incident"]);
    assert_eq!(some.rows(rows).unwrap()[0].name.as_deref(), Some(name));
}

#[test]
fn two_files_of_one_name_stay_apart() {
    let calls = ["/a/app", "/b/app", "/a/app"]
        .map(|module| schema::Call { module: module.into(), ..call(1, 1, "f", 0, None) });
    let copy = redactor(&[]).rows(calls.to_vec()).unwrap();
    assert_eq!(Vec::from_iter(copy.iter().map(|it| &*it.module)), ["app", "app~2", "app"]);
}

#[test]
fn names_lose_their_directories_and_addresses() {
    let mut redactor = redactor(&[]);
    for (name, expected) in [
        ("py::total:/home/me/my shop/cart.py", "py::total:cart.py"),
        ("JS:*total file:///srv/cart.js:1:2", "JS:*total file:cart.js:1:2"),
        ("JS:*total file:///srv/cart.mjs?token=a/b:1:2", "JS:*total file:cart.mjs"),
        ("Cart.total.<locals>.<lambda>", "Cart.total.<locals>.<lambda>"),
        ("com.shop.Calls$$Lambda.applyAsLong", "com.shop.Calls$$Lambda.applyAsLong"),
        ("GET /acme/cart?token=1", "GET cart"),
        ("total ../src/cart.rb", "total cart.rb"),
        ("net/http.(*Server).Serve", "net/http.(*Server).Serve"),
        ("operator/(A, B)", "operator/(A, B)"),
        ("libc.so.6+0x1a40", "libc.so.6+0x1a40"),
    ] {
        assert_eq!(redactor.text(name, Action::Function), expected);
    }
    assert!(!redactor.text("anon+0x7f3a1b2c3d40", Action::Function).contains("7f3a1b"));
    for (name, stays) in [
        ("kworker/0:1", true),
        ("python3.11", true),
        ("10.0.0.12-manag", false),
        ("/home/me/app", false),
    ] {
        assert_eq!(redactor.text(name, Action::ThreadName) == name, stays, "{name}");
    }
}

#[test]
fn only_a_plain_file_name_stays() {
    let mut redactor = redactor(&[]);
    for (path, expected) in [
        ("/srv/my shop/cart.py", "cart.py"),
        ("file:///srv/cart.mjs", "cart.mjs"),
        ("node:events", "node:events"),
        ("<frozen os>", "<frozen os>"),
    ] {
        assert_eq!(redactor.text(path, Action::FileName), expected);
    }
    for path in ["key == 'a/acme'", "m.mjs?token=a/acme", "https://acme.com", "<rule of acme>"] {
        let alias = redactor.text(path, Action::FileName);
        assert!(alias.starts_with("file-") && !alias.contains("acme"), "{alias}");
    }
}

#[test]
fn only_a_users_own_marks_are_replaced() {
    for (text, task, stays) in [
        ("db:query", Some(TaskId(1)), true),
        ("ctl disabled sched", None, true),
        ("recording goes on after a full disk", None, true),
        ("a write to its file detached f", None, true),
        ("ctl disabled acme", None, false),
        ("trigger deploy", None, false),
    ] {
        let mark = Mark { ts: 0, task_id: task, text: text.into(), args: None, text_args: None };
        assert_eq!(redactor(&[]).mark(&mark) == text, stays, "{text}");
    }
}

#[test]
fn the_aliases_of_a_trace_that_has_lost_its_header_cannot_be_guessed() {
    let lost = schema::Trace { recording_id: "unknown".into(), boot_id: None, ..header(0) };
    let alias = |key| Redactor::new(&lost, &[], key).unwrap().aliases.name("host", "acme");
    assert_ne!(alias(None), alias(None));
    assert_eq!(alias(Some("ours")), alias(Some("ours")));
}
