//! What holds for every conversation, and for any bytes.

use fastrand::Rng;
use tracer_format::schema::{Protocol, RequestEnded};

use super::generator::{Kind, SECRET, Truth, conversation};
use super::talk::{Step, Talk, talk};
use super::widened;
use crate::observer::Row;
use crate::party::Party::{Client, Server};
use crate::{Connection, Names, fuzz};

fn for_each_seed(seeds: usize, mut test: impl FnMut(Kind, &mut Rng, &str)) {
    for kind in Kind::ALL {
        for seed in 0..widened(seeds, 20 * seeds) {
            test(kind, &mut Rng::with_seed(seed as u64), &format!("{kind:?}, seed {seed}"));
        }
    }
}

fn observe(talk: &Talk, rng: &mut Rng, max_call: usize) -> Vec<Row> {
    let end = if rng.bool() { Client } else { Server };
    talk.observe(end, &mut Names::default(), || rng.usize(1..=max_call)).finish()
}

/// Checks that no row says anything false, and returns how many were answered.
fn check_true(rows: &[Row], truths: &[Truth], context: &str) -> usize {
    for row in rows {
        let truth = truths.iter().find(|truth| truth.bytes.contains(&(row.at as usize))).unwrap();
        let context = format!("{context}: {row:#?} {truth:#?}");
        let name = &row.naming.name;
        // A hole may hide the rest of a statement, or a subcommand.
        let is_cut_short = truth.name.starts_with(name.trim_end_matches(" …"));
        let is_unknown = name.contains("(unknown") || name.contains("before the recording");
        assert!(**name == truth.name || is_cut_short || is_unknown, "{context}");
        assert!(row.outcome.status.as_ref().is_none_or(|it| **it == truth.status), "{context}");
        assert_ne!(row.outcome.ended, RequestEnded::Closed, "{context}");
        if row.outcome.ended == RequestEnded::Response {
            assert_eq!(row.answered_at, Some(truth.last_step as i64), "{context}");
        }
    }
    rows.iter().filter(|row| row.outcome.ended == RequestEnded::Response).count()
}

#[test]
fn rows_are_exact_however_the_bytes_are_split() {
    for_each_seed(30, |kind, rng, context| {
        let (talk, truths) = conversation(kind, rng.usize(1..6), rng);
        let max_call = [7, 100, 5000, usize::MAX][rng.usize(..4)];
        let rows = observe(&talk, rng, max_call);
        assert_eq!(check_true(&rows, &truths, context), truths.len(), "{context}");
        for (row, truth) in rows.iter().zip(&truths) {
            let outcome = &row.outcome;
            assert_eq!(
                (&*row.naming.name, outcome.status.as_deref()),
                (&*truth.name, Some(&*truth.status))
            );
            assert_eq!(row.at as usize, truth.bytes.start, "{context}");
            assert_eq!(outcome.answer_bytes as usize, truth.answer_bytes, "{context}");
            assert_eq!(outcome.request_bytes as usize, truth.bytes.len(), "{context}");
            // An HTTP/2 request begins once its frame's header is whole.
            assert!(row.ts as usize == truth.first_step || kind == Kind::Http2, "{context}");
        }
        assert!(!format!("{rows:?}").contains(SECRET));
    });
}

#[test]
fn holes_never_make_a_wrong_row() {
    let (mut answered, mut all) = (0, 0);
    for_each_seed(100, |kind, rng, context| {
        let window = if rng.bool() { 1 } else { rng.usize(2..6) };
        let (mut talk, truths) = conversation(kind, window, rng);
        // The first calls are whole, so a client that pipelines is known to.
        for step in &mut talk.steps[6..] {
            if let Step::Call(from, bytes) = step
                && rng.bool()
            {
                *step = Step::Holed(*from, std::mem::take(bytes), 4096, 64);
            }
        }
        let count = check_true(&observe(&talk, rng, usize::MAX), &truths, context);
        if window == 1 {
            (answered, all) = (answered + count, all + truths.len());
        }
    });
    assert!(answered * 100 > all * 97, "{answered} of {all}");
}

/// Hides these steps, and keeps the numbers of the rest.
fn hide(steps: &mut [Step]) {
    for step in steps {
        if let Step::Call(from, bytes) = step {
            *step = Step::Unseen(*from, bytes.len());
        }
    }
}

#[test]
fn losses_never_make_a_wrong_row() {
    for_each_seed(100, |kind, rng, context| {
        let window = if rng.bool() { 1 } else { rng.usize(2..6) };
        let (mut talk, truths) = conversation(kind, window, rng);
        let start = rng.usize(6..talk.steps.len() - 6);
        let end = start + rng.usize(1..6);
        hide(&mut talk.steps[start..=end]);
        let Step::Unseen(from, bytes) = talk.steps[end] else { unreachable!() };
        talk.steps[end] = Step::Lost(from, bytes);
        let answered = check_true(&observe(&talk, rng, usize::MAX), &truths, context);
        let untouched = truths.iter().filter(|it| it.last_step <= start || it.first_step > end + 1);
        assert!(window > 1 || answered >= untouched.count(), "{context}");
    });
}

#[test]
fn a_late_join_finds_every_later_request() {
    for_each_seed(100, |kind, rng, context| {
        let window = if kind.has_ids() { rng.usize(1..6) } else { 1 };
        let (mut talk, truths) = conversation(kind, window, rng);
        let start = rng.usize(..talk.steps.len() / 2);
        hide(&mut talk.steps[..start]);
        let rows = observe(&talk, rng, usize::MAX);
        let answered = check_true(&rows, &truths, context);
        let later = truths.iter().filter(|truth| truth.first_step > start).count();
        assert!(window > 1 || answered >= later, "{context}");
    });
}

#[test]
fn random_bytes_pass_for_no_protocol() {
    let (rng, names) = (&mut Rng::with_seed(1), &mut Names::default());
    for _ in 0..widened(20, 400) {
        let mut talk = talk();
        for _ in 0..1000 {
            let mut bytes = vec![0; rng.usize(1..600)];
            rng.fill(&mut bytes);
            talk = talk.then(Step::Call(if rng.bool() { Client } else { Server }, bytes));
        }
        let rows = talk.observe(Server, names, || usize::MAX).finish();
        assert!(
            rows.len() > 100 && rows.iter().all(|row| row.naming.protocol == Protocol::Unknown)
        );
    }
}

#[test]
fn damaged_conversations_keep_the_order_of_events() {
    let openings = [fuzz::HTTP1, fuzz::HTTP2, fuzz::POSTGRES, fuzz::MYSQL, fuzz::REDIS, fuzz::DNS];
    for_each_seed(300, |kind, rng, _| {
        let mut script = Vec::new();
        for step in conversation(kind, 3, rng).0.steps {
            let Step::Call(from, mut bytes) = step else { continue };
            bytes.truncate(255);
            for _ in 0..rng.usize(..4).saturating_sub(1) {
                let at = rng.usize(..bytes.len());
                bytes[at] = [0, 1, 0xff, b'\n', rng.u8(..)][rng.usize(..5)];
            }
            let what = if rng.u8(..8) == 0 { rng.u8(..) } else { from as u8 };
            script.extend([what, bytes.len() as u8].into_iter().chain(bytes));
        }
        fuzz::stream([b"", openings[kind as usize], fuzz::TLS][rng.usize(..3)], &script);
        fuzz::datagrams(&script);
    });
}

#[test]
fn any_text_makes_a_valid_name() {
    let parts = "SELECT |SET |VALUES|FROM |(|)|[|,|;|'|\"|`|$|$a$|\\|/*|*/|/*!|--|\n|1|-|?|E|é|\u{85}|\u{1b}|/|a1|.| ";
    let (parts, rng) = (Vec::from_iter(parts.split('|')), &mut Rng::with_seed(1));
    for _ in 0..widened(3000, 100_000) {
        // With a few kinds of part, a text gets long before a quote swallows its rest.
        let some = rng.choose_multiple(&parts, 6);
        let text = String::from_iter((0..rng.usize(..300)).map(|_| *some[rng.usize(..6)]));
        let text = format!("SELECT {text}");
        fuzz::names(&text.as_bytes()[..rng.usize(..=text.len())]);
    }
}

#[test]
fn an_idle_connection_is_small() {
    for_each_seed(1, |kind, rng, context| {
        let talk = conversation(kind, 5, rng).0.wait(1000);
        let connection = talk.observe(Server, &mut Names::default(), || 100).connection;
        let size = size_of::<Connection>() + connection.heap_bytes();
        // HTTP/2 has its tables of headers.
        assert!(size < if kind == Kind::Http2 { 3000 } else { 700 }, "{context}: {size}");
    });
}
