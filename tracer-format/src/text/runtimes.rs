//! Tells the frames of a runtime's standard library from a program's own, and names the primitives
//! of CPython, HotSpot and V8. The SQL views are generated from the same lists.
//!
//! A *runtime frame* is that of a function in Python, Java or JavaScript. The rules here hold only in
//! a stack that has one, since the native frames alone do not show what a primitive is used for.

use super::libraries::Primitive::{self, *};

pub const PYTHON: &str = "[python]";
pub const JAVA: &str = "[java]";
pub const JAVASCRIPT: &str = "[javascript]";

/// The prefixes of the names of the JDK's methods.
pub(crate) const JDK_PACKAGES: &[&str] = &["java.", "javax.", "jdk.", "sun.", "com.sun.net."];
/// A lambda's class only passes the call on to the method that has its code.
pub(crate) const LAMBDA: &str = "$$Lambda";
/// The path of a module of Python's standard library has one of these, and not the next constant.
pub(crate) const PYTHON_LIBRARY: &[&str] = &["<frozen ", "/lib/python3.", "/lib64/python3."];
pub(crate) const PYTHON_PACKAGES: &str = "-packages/";
/// These packages stand in for the standard library's pools. Their idle threads wait on bare locks.
pub(crate) const PYTHON_POOLS: &[&str] = &["/gevent/_threading.py", "/trio/_core/_thread_cache.py"];

/// A frame whose [`key`] contains the first string is shown as the second. The first match counts.
pub type Rule = (&'static str, &'static str, Primitive);

/// These say what a thread waits for, whatever it called. They hold up to the innermost runtime
/// frame, and the innermost match counts.
pub const DECISIVE: &[Rule] = &[
    ("take_gil", "take_gil", Gil),
    ("drop_gil", "drop_gil", Gil),
    ("gc_collect_", "[gc]", Collection),
    ("_queue.cpython", "SimpleQueue", Condition),
    ("_queue_SimpleQueue_", "SimpleQueue", Condition),
    ("thread.py:_worker", "_worker", Condition),
    ("_thread_cache.py:WorkerThread._work", "WorkerThread._work", Condition),
    ("SafepointSynchronize::block", "[safepoint]", Safepoint),
    ("[jvm safepoint]", "[safepoint]", Safepoint),
    ("Heap::attempt_allocation_slow", "[gc]", Collection),
    ("Heap::mem_allocate_work", "[gc]", Collection),
    ("ZPageAllocator::alloc_page_stall", "[gc]", Collection),
    ("::handle_alloc_failure", "[gc]", Collection),
    ("java.lang.Runtime.gc", "System.gc", Collection),
    ("[jvm allocation]", "[allocation]", Allocation),
    ("[jvm monitorenter]", "synchronized", Monitor),
    ("Barrier::WaitInSafepoint", "[safepoint]", Safepoint),
    ("v8::internal::Heap::CollectGarbage", "[gc]", Collection),
];

/// These are built on one another, so the outermost match is what the program called. Before 3.11,
/// Python's names lack the class.
pub const CALLED: &[Rule] = &[
    ("PyThread_acquire_lock", "Lock.acquire", Lock),
    ("_PyMutex_LockTimed", "Lock.acquire", Lock),
    ("time_sleep", "time.sleep", Sleep),
    ("threading.py:Condition.wait", "Condition.wait", Condition),
    ("threading.py:Event.wait", "Event.wait", Condition),
    ("threading.py:wait", "wait", Condition),
    ("threading.py:acquire_with_timeout", "wait", Condition),
    ("threading.py:Semaphore.acquire", "Semaphore.acquire", Semaphore),
    ("threading.py:Barrier.wait", "Barrier.wait", Barrier),
    ("threading.py:Thread.join", "Thread.join", Join),
    ("threading.py:join", "Thread.join", Join),
    ("threading.py:_shutdown", "Thread.join", Join),
    ("queue.py:Queue.get", "Queue.get", Condition),
    ("queue.py:get", "Queue.get", Condition),
    ("queue.py:Queue.put", "Queue.put", Condition),
    ("queue.py:put", "Queue.put", Condition),
    ("queues.py:Queue.get", "Queue.get", Condition),
    ("queues.py:SimpleQueue.get", "Queue.get", Condition),
    ("_base.py:Future.result", "Future.result", Condition),
    ("_base.py:result", "Future.result", Condition),
    ("java.lang.Thread.sleep", "Thread.sleep", Sleep),
    ("java.lang.Thread.join", "Thread.join", Join),
    ("java.lang.Object.wait", "Object.wait", Condition),
    (".LockSupport.park", "LockSupport.park", Condition),
    (".ReentrantLock.lock", "ReentrantLock.lock", Lock),
    (".ReentrantLock.tryLock", "ReentrantLock.tryLock", Lock),
    ("$ReadLock.lock", "ReadLock.lock", Lock),
    ("$WriteLock.lock", "WriteLock.lock", Lock),
    (".StampedLock.readLock", "StampedLock.readLock", Lock),
    (".StampedLock.writeLock", "StampedLock.writeLock", Lock),
    ("$ConditionObject.await", "Condition.await", Condition),
    ("Queue.take", "BlockingQueue.take", Condition),
    ("Deque.take", "BlockingQueue.take", Condition),
    ("BlockingQueue.poll", "BlockingQueue.poll", Condition),
    ("BlockingDeque.poll", "BlockingQueue.poll", Condition),
    ("DelayedWorkQueue.poll", "BlockingQueue.poll", Condition),
    ("BlockingQueue.put", "BlockingQueue.put", Condition),
    (".ReferenceQueue.remove", "ReferenceQueue.remove", Condition),
    (".FutureTask.get", "Future.get", Condition),
    (".CompletableFuture.get", "Future.get", Condition),
    (".CompletableFuture.join", "CompletableFuture.join", Condition),
    (".Semaphore.acquire", "Semaphore.acquire", Semaphore),
    (".CountDownLatch.await", "CountDownLatch.await", Barrier),
    (".CyclicBarrier.await", "CyclicBarrier.await", Barrier),
    ("FutexEmulation::Wait", "Atomics.wait", Condition),
];

/// Returns whether the frames of this module are runtime frames.
pub fn is_runtime(module: &str) -> bool {
    matches!(module, PYTHON | JAVA | JAVASCRIPT)
}

/// Returns whether a runtime frame is of the standard library. `source` is its file, or empty.
pub fn is_standard(module: &str, function: &str, source: &str) -> bool {
    let has_any = |parts: &[&str]| parts.iter().any(|part| source.contains(part));
    match module {
        PYTHON => {
            (has_any(PYTHON_LIBRARY) && !source.contains(PYTHON_PACKAGES)) || has_any(PYTHON_POOLS)
        }
        JAVA => JDK_PACKAGES.iter().any(|it| function.starts_with(it)) || function.contains(LAMBDA),
        _ => source.is_empty() || source.starts_with("node:"),
    }
}

/// Returns what the rules are matched against: the function's short name, for Python with the name
/// of its `source` before it. A frame without a name goes by that of its module.
pub fn key(module: &str, short_name: Option<&str>, source: &str) -> String {
    let file_name = |path| str::rsplit(path, '/').next().unwrap_or_default();
    match short_name {
        Some(name) if module == PYTHON => format!("{}:{name}", file_name(source)),
        Some(name) => name.into(),
        None => file_name(module).into(),
    }
}

/// Returns the name to show and the primitive of the first of the `rules` that matches.
pub fn primitive(rules: &[Rule], key: &str) -> Option<(&'static str, Primitive)> {
    let found = rules.iter().find(|(part, ..)| key.contains(part));
    found.map(|&(_, name, primitive)| (name, primitive))
}
