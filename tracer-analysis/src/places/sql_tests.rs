//! Compares `places.sql` with [`Places`], on random names and stacks.

use crate::{Places, Primitive};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use tracer_format::fixtures::duckdb;
use tracer_format::fixtures::{Stored, stacks, task, wait};
use tracer_format::schema::{Rows, Sample, StackId, TaskId, Wait};
use tracer_format::store::Trace;
use tracer_format::text::libraries::{LIBRARY_FUNCTIONS, LIBRARY_PREFIXES, PRIMITIVES};
use tracer_format::text::runtimes::{CALLED, DECISIVE};
use tracer_format::text::short::EXAMPLES;

#[test]
fn sql_finds_the_places_that_reports_show() {
    const PIECES: [&str; 20] = [
        "<", ">", "(", ")", "[", "]", "::", " ", " as ", " const", "&", "->", "operator", "a",
        "名", "_", ".", ".(*", "@", ".isra.0",
    ];
    const MODULES: [&str; 6] =
        ["/bin/app", "/bin/app", "/l/libc.so.6", "[jit]", "//anon", "[kernel]"];
    const FOLDERS: [&str; 4] =
        ["/usr/lib/python3.9", "/v/lib/python3.9/site-packages", "/app", "/v/trio/_core"];
    const RUNTIME_FRAMES: [&str; 9] = [
        "<module> at /a.py in [python]",
        "<module> at <frozen os> in [python]",
        "? in /l/_queue.cpython-311.so",
        "a.B$$Lambda.run in [java]",
        "a.B.<init> in [java]",
        "? in [java]",
        "(anonymous) at /a.js in [javascript]",
        "emit at node:events in [javascript]",
        "get [a] in [javascript]",
    ];
    let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[15; 32]);
    let mut pick = |among: &[&'static str]| among[rng.next_u32() as usize % among.len()];
    let mut words = Vec::from_iter(PRIMITIVES.iter().map(|it| it.0));
    words.extend(LIBRARY_FUNCTIONS.iter().chain(LIBRARY_PREFIXES).chain(&["?"; 40]));
    let mut all = Vec::from(EXAMPLES.map(|it| it.0.to_owned()));
    for size in 0..1500 {
        all.push(String::from_iter((0..1 + size % 12).map(|_| pick(&PIECES))));
        let mut frame = |_| {
            let (word, suffix) = (pick(&words), pick(&["", "", "", "@1", ".f", "<T>()"]));
            format!("{word}{suffix} in {}", pick(&MODULES))
        };
        all.push(Vec::from_iter((0..1 + size % 7).map(&mut frame)).join("; "));
    }
    let rules = Vec::from_iter(CALLED.iter().chain(DECISIVE).chain(DECISIVE).map(|it| it.0));
    for size in 0..1000 {
        let mut frame = |_| match (pick(&["rule", "rule", "native", "own"]), pick(&rules)) {
            ("native", _) => format!("{} in {}", pick(&words), pick(&MODULES)),
            ("own", _) => pick(&RUNTIME_FRAMES).to_owned(),
            (_, rule) => match rule.split_once(".py:") {
                Some((file, function)) => {
                    format!("{function} at {}/{file}.py in [python]", pick(&FOLDERS))
                }
                None => format!(
                    "{}{rule} in {}",
                    pick(&["", "java"]),
                    pick(&["[java]", "/bin/app", "[jit]"])
                ),
            },
        };
        all.push(Vec::from_iter((0..1 + size % 7).map(&mut frame)).join("; "));
    }
    let ids = || (1..=all.len() as i64).map(|id| Some(StackId(id)));
    let sample = |stack_id| Sample {
        ts: 0,
        cpu: 0,
        task_id: TaskId(1),
        event: "cpu-clock".into(),
        period: 1,
        cpu_dur: None,
        stack_id,
        async_id: None,
    };
    let rows = Rows {
        tasks: vec![task(1, 1, "app")],
        waits: ids().map(|stack_id| Wait { stack_id, ..wait(1, 0, 1, None, 0) }).collect(),
        samples: ids().map(sample).collect(),
        ..stacks(&all)
    };
    let stored = Stored::new(rows, 1, serde_json::Value::Null);
    let places = Places::read(&Trace::open(Some(&stored.path())).unwrap()).unwrap();
    for view in ["waits", "samples"] {
        let sql =
            format!("SELECT place || '|' || coalesce(primitive, '') FROM {view} ORDER BY stack_id");
        let found = duckdb(&stored.path(), &sql);
        assert_eq!(found.lines().count(), all.len());
        for ((found, place), stack) in found.lines().zip(ids().map(|id| places.of(id))).zip(&all) {
            let primitive = places.primitive(place).map_or("", Primitive::as_str);
            assert_eq!(found, format!("{}|{primitive}", places.name(place).unwrap()), "{stack}");
        }
    }
}
