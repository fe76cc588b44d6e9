//! Checks that async functions and coroutines are refused or get a warning, and that the plain
//! functions among them are probed.

use std::process::Command;

use super::{assert_refused, function_names, probe};
use crate::fixtures::{Program, is_full, output};

const RUST: &str = r#"
    use std::hint::black_box;
    use std::pin::{Pin, pin};
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::task::{Context, Poll, Waker};

    #[inline(never)] fn work_plainly() { std::thread::yield_now() }
    #[inline(never)] fn work_by_arithmetic(n: u64) -> u64 { n.wrapping_mul(3) }
    #[inline(never)] fn work_with_closure(all: &[u64]) -> u64 { all.iter().map(|n| n ^ 1).sum() }
    #[inline(never)] fn work_blocking() { run(async { work_plainly() }) }
    #[inline(never)] fn unlock(lock: &AtomicBool) { lock.store(false, Ordering::Release) }
    async fn work_inlined() { work_plainly() }
    #[inline(never)] async fn work_later(text: String) -> usize { work_inlined().await; text.len() }
    #[inline(never)] async fn work_on_much(bytes: [u8; 1000]) -> u8 { work_inlined().await; bytes[3] }
    #[inline(never)] fn work_boxed(n: u64) -> Pin<Box<dyn Future<Output = u64>>> { Box::pin(async move { work_plainly(); n }) }
    struct Store(u64);
    impl Store {
        #[inline(never)] async fn get<T>(&self, key: T) -> T { work_plainly(); black_box(self.0); key }
    }

    fn run<F: Future>(future: F) -> F::Output {
        let mut future = pin!(black_box(future));
        loop {
            if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                return result;
            }
        }
    }

    fn main() {
        work_blocking();
        unlock(black_box(&AtomicBool::new(true)));
        run(work_inlined());
        black_box((work_by_arithmetic(black_box(1)), work_with_closure(black_box(&[1]))));
        black_box((run(work_later(black_box("text".into()))), run(work_on_much(black_box([0; 1000])))));
        black_box((run(work_boxed(black_box(2))), run(black_box(Store(1)).get(black_box(1u8)))));
    }"#;

const CPP: &str = "#include <coroutine>
    #include <unistd.h>
    struct Task {
        struct promise_type {
            Task get_return_object() { return {}; }
            std::suspend_never initial_suspend() { return {}; }
            std::suspend_never final_suspend() noexcept { return {}; }
            void return_void() {}
            void unhandled_exception() {}
        };
    };
    namespace app {
        Task serve(int n) { usleep(n); co_await std::suspend_always{}; usleep(n); }
        Task serve(const char *text) { return serve(*text); }
        struct Store { Task get() const; };
        Task Store::get() const { co_return; }
        template <class T> Task each(T) { co_await std::suspend_always{}; }
        template Task each(long);
    }";

#[test]
fn an_async_fn_is_refused_or_warned_of_however_it_was_built() {
    let program = Program::compile("", "-shared");
    let input = program.path.with_file_name("app.rs");
    std::fs::write(&input, RUST).unwrap();
    let v0 = "-Csymbol-mangling-version=v0";
    // The first two builds cover both manglings and both levels of optimisation.
    let builds = [&["-g"][..], &["-O", "-g", v0], &[v0], &["-O"]];
    for flags in builds.into_iter().take(if is_full() { 4 } else { 2 }) {
        let mut rustc = Command::new("rustc");
        output(rustc.arg("--edition=2024").args(flags).arg(&input).arg("-o").arg(&program.path));
        for name in ["work_inlined", "work_later", "work_on_much", "work_boxed", "Store::get"] {
            let message = match probe(&program.path, &[&format!("app::{name}")], &[]) {
                Ok(plan) if flags.contains(&"-O") => plan.warnings.concat(),
                refused => refused.unwrap_err(),
            };
            assert!(message.contains("async fn"), "{name} {flags:?}: {message}");
        }
        let plan = probe(&program.path, &["app::unlock"], &[]).unwrap();
        assert_eq!(function_names(&plan), ["app::unlock"]);
        assert_refused(&program.path, "app::work_boxed::{*", "returns at each .await");

        let plan = probe(&program.path, &["app::work_*"], &[]).unwrap();
        let mut names = function_names(&plan);
        let async_warning = plan.warnings.iter().find(|it| it.contains("may be an async fn"));
        names.retain(|name| !name.starts_with("app::work_with_closure::"));
        names.retain(|name| !async_warning.is_some_and(|it| it.contains(name)));
        let plain = ["blocking", "by_arithmetic", "plainly", "with_closure"];
        assert_eq!(names, plain.map(|name| format!("app::work_{name}")), "{flags:?}");
        assert!(plan.warnings.concat().contains("app::work_later"), "{:?}", plan.warnings);

        // The offset that the refusal suggests can be probed.
        let refusal = probe(&program.path, &["app::work_boxed"], &[]).unwrap_err();
        let offset = refusal.split_once("BINARY:").unwrap().1.split(' ').next().unwrap();
        let plan = probe(&program.path, &[offset], &[]).unwrap();
        assert_eq!(function_names(&plan), ["app::work_boxed"]);
    }
}

#[test]
fn a_cpp_coroutine_and_its_steps_are_refused() {
    for level in ["-O0", "-O2"] {
        let library = Program::compile(CPP, &format!("-x c++ -std=c++20 -shared -fPIC {level}"));
        for name in ["app::serve(int)", "app::Store::get", "app::each"] {
            assert_refused(&library.path, name, "coroutine");
        }
        let plan = probe(&library.path, &["app::*"], &[]).unwrap();
        assert_eq!(function_names(&plan), ["app::serve(char const*)"], "{level}");
    }
}
