use super::*;
use tracer_format::fixtures::{Stored, stacks};

/// Stacks, each with its place and its primitive.
const STACKS: [(&str, &str, Option<Primitive>); 24] = [
    (
        "futex_wait in [kernel]; ? in /lib/libc.so.6; pthread_mutex_lock in /lib/libc.so.6; lookup; handle; \
         start_thread in /lib/libc.so.6",
        "pthread_mutex_lock < lookup < handle",
        Some(Primitive::Lock),
    ),
    (
        "__lll_lock_wait; __pthread_mutex_cond_lock; ___pthread_cond_wait; take; worker; start_thread; clone3",
        "pthread_cond_wait < take < worker",
        Some(Primitive::Condition),
    ),
    (
        "__futex_abstimed_wait_common; __new_sem_wait_slow64.constprop.0; take; __libc_start_call_main; _start",
        "sem_wait < take",
        Some(Primitive::Semaphore),
    ),
    (
        "? in /lib/ld-musl-x86_64.so.1; pthread_timedjoin_np in /lib/ld-musl-x86_64.so.1; main",
        "pthread_join < main",
        Some(Primitive::Join),
    ),
    (
        "syscall; <std::sys::sync::condvar::futex::Condvar>::wait; std::sync::barrier::Barrier::wait; app::step",
        "Barrier::wait < app::step",
        Some(Primitive::Barrier),
    ),
    (
        "syscall; parking_lot_core::parking_lot::park; parking_lot::raw_mutex::RawMutex::lock_slow; \
         <app::Db<u8> as app::Get>::get; core::ops::function::FnOnce::call_once; app::main",
        "Mutex::lock < app::Db::get < app::main",
        Some(Primitive::Lock),
    ),
    (
        "pthread_mutex_lock; __gthread_mutex_lock(pthread_mutex_t*); std::mutex::lock(); \
         std::lock_guard<std::mutex>::lock_guard(std::mutex&); Db::get(int) const",
        "std::mutex::lock < Db::get",
        Some(Primitive::Lock),
    ),
    // A signal handler's wait is not that of the code which it interrupted.
    ("read in /lib/libc.so.6; on_alarm; pthread_cond_wait; take", "on_alarm < take", None),
    (
        "syscall.Syscall6; syscall.read; main.f; main.main",
        "syscall.Syscall6 < syscall.read < main.f",
        None,
    ),
    ("?; ?; WaitLatch; ?; ProcSleep; LockAcquire", "[app] < WaitLatch < ProcSleep", None),
    ("?; ?; _start", "app+0x0 < app+0x1", None),
    ("? in //anon; ? in //anon; JavaCalls::call(int)", "[unknown] < JavaCalls::call", None),
    ("py::<module>:/a.py in [jit]", "py::<module>:/a.py", None),
    ("schedule in [kernel]; kthread in [kernel]", "schedule < kthread", None),
    (
        "PyObject_Malloc; dumps at /usr/lib/python3.11/json/__init__.py in [python]; \
         get at /v/lib/python3.11/site-packages/api.py in [python]; <module> at /a.py in [python]; Py_RunMain",
        "get < <module>",
        None,
    ),
    (
        "PyThread_acquire_lock_timed; pay at /a.py in [python]",
        "Lock.acquire < pay",
        Some(Primitive::Lock),
    ),
    (
        "PyThread_acquire_lock_timed; Condition.wait at /usr/lib/python3.11/threading.py in [python]; \
         Queue.get at /usr/lib/python3.11/queue.py in [python]; work at /a.py in [python]",
        "Queue.get < work",
        Some(Primitive::Condition),
    ),
    (
        "pthread_cond_timedwait; take_gil; Queue.get at /usr/lib/python3.11/queue.py in [python]; \
         work at /a.py in [python]",
        "take_gil < work",
        Some(Primitive::Gil),
    ),
    // Without Python's frames, nothing shows whether the lock is used as one.
    (
        "sem_wait; PyThread_acquire_lock_timed",
        "sem_wait < PyThread_acquire_lock_timed",
        Some(Primitive::Semaphore),
    ),
    ("Queue.get at /app/queue.py in [python]", "Queue.get", None),
    (
        "pthread_cond_timedwait; JVM_Sleep; java.lang.Thread.sleep in [java]; a.B.<init> in [java]; \
         a.B$$Lambda.run in [java]; java.lang.Thread.run in [java]; JavaCalls::call",
        "Thread.sleep < a.B.<init>",
        Some(Primitive::Sleep),
    ),
    (
        "pthread_cond_wait; java.lang.Object.wait in [java]; java.util.TimerThread.run in [java]; thread_entry",
        "Object.wait < java.util.TimerThread.run",
        Some(Primitive::Condition),
    ),
    (
        "v8::internal::Heap::CollectGarbage(int); push in [javascript]; (anonymous) at /a.js in [javascript]",
        "[gc] < (anonymous)",
        Some(Primitive::Collection),
    ),
    ("write in /lib/libc.so.6; emit at node:events in [javascript]; uv_run", "emit", None),
];

#[test]
fn a_place_is_the_primitive_and_then_the_programs_own_frames() {
    let stored = Stored::new(stacks(STACKS.map(|it| it.0)), 1, serde_json::Value::Null);
    let places = Places::read(&Trace::open(Some(&stored.path())).unwrap()).unwrap();
    let place = |index: usize| places.of(Some(StackId(index as i64 + 1)));
    for (index, (_, name, primitive)) in STACKS.into_iter().enumerate() {
        assert_eq!(places.name(place(index)).as_deref(), Some(name));
        assert_eq!(places.primitive(place(index)), primitive, "{name}");
    }
    for (index, function, module) in [
        (0, Some("lookup"), Some("app")),
        (9, Some("WaitLatch"), Some("app")),
        (10, None, Some("app")),
        (11, None, None),
        (12, Some("py::<module>:/a.py"), None),
        (13, None, None),
    ] {
        assert_eq!(places.function(place(index)).as_deref(), function);
        assert_eq!(places.module(place(index)).as_deref(), module);
    }
}
