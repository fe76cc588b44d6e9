//! `WHERE`, for threads that wait on the primitives of real libraries.

use std::process::Command;

use serde_json::Value;

use crate::support::*;

tests!(the_primitives_of_c_and_cpp_look_different, the_primitives_of_rust_look_different);

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads");

/// Each place comes with its primitive. `build` makes `./primitives`.
fn assert_places(build: &str, expected: &[(&str, &str)]) {
    need_program("duckdb");
    run(Command::new("sh").args(["-ec", &format!("rm -rf trace; {build}")])).exited(0);
    let mut program = Process::spawn(&mut Command::new("./primitives"));
    program.facts();
    procfs::wait_asleep(program.pid());
    Recorder::attach(&program, "-d 50ms").ends();

    let reported = json("report trace --by wait");
    let sql = "SELECT place, primitive FROM waits";
    let queried = run(tracer("query --format json").args([sql, "trace"])).exited(0).stdout;
    let queried: Vec<Value> = serde_json::from_str(&queried).unwrap();
    for (place, primitive) in expected {
        let row = reported.as_array().unwrap().iter().find(|row| row["where"] == *place);
        assert!(row.is_some(), "no {place} in {queried:#?}");
        let row = queried.iter().find(|row| row["place"] == *place);
        assert!(row.is_some_and(|row| row["primitive"] == *primitive), "{place}: {queried:#?}");
    }
}

fn the_primitives_of_c_and_cpp_look_different() {
    need_program("c++");
    let expected = [
        ("pthread_mutex_lock < on_mutex", "lock"),
        ("pthread_rwlock_rdlock < on_rwlock", "lock"),
        ("std::mutex::lock < on_std_mutex", "lock"),
        ("pthread_cond_wait < on_condition", "condition"),
        ("std::condition_variable::wait < on_std_condition", "condition"),
        ("pthread_barrier_wait < on_barrier", "barrier"),
        ("thread::join < on_join", "join"),
        ("sem_wait < on_semaphore", "semaphore"),
    ];
    let compile = format!("c++ -c '{SOURCES}/primitives.cc'");
    assert_places(
        &format!("{compile}; c++ -pthread -static -o primitives primitives.o"),
        &expected,
    );
    // A C library that is stripped has no name for where a semaphore waits.
    assert_places("c++ -pthread -o primitives primitives.o", &expected[..7]);
}

fn the_primitives_of_rust_look_different() {
    need_program("rustc");
    assert_places(
        &format!("rustc -O --edition 2021 '{SOURCES}/primitives.rs'"),
        &[
            ("Mutex::lock < primitives::on_mutex", "lock"),
            ("RwLock::read < primitives::on_rwlock", "lock"),
            ("Condvar::wait < primitives::on_condition", "condition"),
            ("Receiver::recv < primitives::on_channel", "condition"),
            ("Barrier::wait < primitives::on_barrier", "barrier"),
        ],
    );
}
