//! `tracer explain` finds the causes that are planted in the tokio server of the investigations, past
//! its busy decoys, and at most 5% of each path is unknown.

use super::build::build;
use crate::explain_async::{Answer, SLOW, Shop, is_via};
use crate::shapes::shell;
use crate::support::*;

tests! {
    the_holder_of_a_mutex,
    the_slow_consumer_of_a_full_channel,
    a_slow_backend,
    the_tasks_that_starve_the_scheduler,
    a_blocking_call_on_the_executor,
}

fn planted(route: &str) -> Answer {
    build("relay", "dev");
    shell("cp relay pricing; cp relay reviews");
    let answer = Shop::run("./relay", &[]).record("--async", route, SLOW);
    let cause = answer.text.lines().nth(1).unwrap();
    assert!(!["metrics", "sync_ratings"].iter().any(|it| cause.contains(it)), "{}", answer.text);
    answer
}

fn the_holder_of_a_mutex() {
    let answer = planted("/reindex");
    answer.names(&["mutex"], SLOW / 2, |it| is_via(it, &["mutex"]));
    assert!(answer.text.contains("relay::rebuild_index"), "{}", answer.text);
}

fn the_slow_consumer_of_a_full_channel() {
    let answer = planted("/rotate");
    answer.names(&["channel", "relay::write_audit"], SLOW / 2, |it| is_via(it, &["channel"]));
    assert!(answer.text.contains("relay::compress_log"), "{}", answer.text);
}

fn a_slow_backend() {
    planted("/stall").names(&["pricing"], SLOW / 2, |it| {
        it["comm"] != "reviews" && it["reason"] == "sleep" && is_via(it, &["net", "mutex"])
    });
}

fn the_tasks_that_starve_the_scheduler() {
    planted("/thumbnails").names(&["queue", "relay::make_thumbnail"], SLOW / 2, |it| {
        it["reason"] == "runtime" && it["culprit_async_id"].is_i64() || is_via(it, &["runtime"])
    });
}

fn a_blocking_call_on_the_executor() {
    planted("/reload").names(&["relay::load_config"], SLOW / 2, |it| it["reason"] == "sleep");
}
