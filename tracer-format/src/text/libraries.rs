//! Tells the frames of system and standard libraries from a program's own, and names the
//! primitives that threads wait on. The SQL views are generated from the same lists.

/// The prefixes of the module names that are not files, where generated code lives.
pub const ANONYMOUS: &[&str] = &["[", "//", "/memfd:", "/dev/zero", "/anon_hugepage", "/SYSV"];

/// The prefixes of the file names of system libraries.
pub(crate) const LIBRARY_FILES: &[&str] = &[
    "libc.so",
    "libc.musl",
    "libc-",
    "libpthread",
    "ld-",
    "[vdso]",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libstd-",
];

/// The prefixes of the short names of library functions, without leading underscores. These
/// functions are linked into programs, so their file does not identify them.
pub const LIBRARY_PREFIXES: &[&str] = &[
    "GI_",
    "libc_start_",
    "lll_",
    "futex_abstimed_wait",
    "futex_lock_pi",
    "pthread_",
    "new_sem_wait",
    "syscall_cp",
    "syscall_cancel",
    "internal_syscall_cancel",
    "gthread_",
    "glibcxx_rwlock_",
    "gnu_cxx::",
    "std::",
    "core::",
    "alloc::",
    "rust_try",
    "rust_begin_short_backtrace",
    "lock_api::",
    "parking_lot::",
    "parking_lot_core::",
    "runtime.futex",
    "runtime.note",
    "runtime.semasleep",
    "runtime.lock",
];

/// The whole names of such functions. A suffix such as `.constprop.0` or `@GLIBC_2.34` may follow.
pub const LIBRARY_FUNCTIONS: &[&str] = &[
    "_start",
    "_start_c",
    "start_thread",
    "execute_native_thread_routine",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "syscall",
    "futex_wait",
    "futex_wait_simple",
    "do_futex_wait",
    "__wait",
    "__timedwait",
    "__timedwait_cp",
    "__futex4_cp",
    "__cp_begin",
    "__cp_end",
    "sem_wait",
    "sem_timedwait",
    "sem_clockwait",
    "__sem_wait",
    "__sem_timedwait",
    "___sem_timedwait",
    "take_gil",
    "drop_gil",
];

/// The ways in which such a suffix begins. A dot alone is not enough, since Go has a package named
/// `syscall`.
pub(crate) const SUFFIXES: &[&str] = &["@", ".constprop.", ".isra.", ".part."];

/// The kind of synchronization primitive that a thread waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Primitive {
    /// A mutex or a read-write lock.
    Lock,
    /// A condition variable, or a channel or a parked thread, which are used alike.
    Condition,
    Semaphore,
    Join,
    Barrier,
    /// A sleep that a runtime builds on another primitive.
    Sleep,
    /// The lock of Java's `synchronized`.
    Monitor,
    /// CPython's global interpreter lock.
    Gil,
    /// A runtime has stopped its threads, for a collection or another operation.
    Safepoint,
    /// A garbage collection.
    Collection,
    /// The JVM's slow path of allocation, where no frame shows whether that needed a collection.
    Allocation,
}

impl Primitive {
    /// Returns whether the program took a lock of its own.
    pub fn is_lock(self) -> bool {
        matches!(self, Self::Lock | Self::Monitor)
    }

    /// Returns whether it is the runtime that makes a thread wait here, and not the program.
    pub fn is_imposed(self) -> bool {
        matches!(self, Self::Gil | Self::Safepoint | Self::Collection | Self::Allocation)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Condition => "condition",
            Self::Semaphore => "semaphore",
            Self::Join => "join",
            Self::Barrier => "barrier",
            Self::Sleep => "sleep",
            Self::Monitor => "monitor",
            Self::Gil => "gil",
            Self::Safepoint => "safepoint",
            Self::Collection => "gc",
            Self::Allocation => "allocation",
        }
    }
}

/// A library function whose short name contains the first string is shown as the second. The first
/// match counts.
pub const PRIMITIVES: &[(&str, &str, Primitive)] = {
    use Primitive::*;
    const fn named(name: &str, primitive: Primitive) -> (&str, &str, Primitive) {
        (name, name, primitive)
    }
    &[
        named("pthread_mutex_lock", Lock),
        named("pthread_mutex_timedlock", Lock),
        named("pthread_mutex_clocklock", Lock),
        named("pthread_rwlock_rdlock", Lock),
        named("pthread_rwlock_wrlock", Lock),
        named("pthread_rwlock_timedrdlock", Lock),
        named("pthread_rwlock_timedwrlock", Lock),
        named("pthread_rwlock_clockrdlock", Lock),
        named("pthread_rwlock_clockwrlock", Lock),
        ("lll_lock_wait", "__lll_lock_wait", Lock),
        named("pthread_cond_wait", Condition),
        named("pthread_cond_timedwait", Condition),
        named("pthread_cond_clockwait", Condition),
        named("sem_wait", Semaphore),
        named("sem_timedwait", Semaphore),
        named("sem_clockwait", Semaphore),
        named("pthread_join", Join),
        ("pthread_timedjoin", "pthread_join", Join),
        ("pthread_clockjoin", "pthread_join", Join),
        named("pthread_barrier_wait", Barrier),
        // These are C++'s. In libc++ they are in `std::__1`.
        ("shared_mutex::lock", "std::shared_mutex::lock", Lock),
        ("shared_mutex_base::lock", "std::shared_mutex::lock", Lock),
        ("timed_mutex::lock", "std::timed_mutex::lock", Lock),
        ("recursive_mutex::lock", "std::recursive_mutex::lock", Lock),
        ("::mutex::lock", "std::mutex::lock", Lock),
        ("condition_variable::wait", "std::condition_variable::wait", Condition),
        ("condition_variable::__do_timed_wait", "std::condition_variable::wait", Condition),
        ("::_M_futex_wait_until", "std::future::wait", Condition),
        ("__assoc_sub_state::", "std::future::wait", Condition),
        ("__atomic_semaphore::_M_acquire", "std::counting_semaphore::acquire", Semaphore),
        ("counting_semaphore::acquire", "std::counting_semaphore::acquire", Semaphore),
        ("::latch::wait", "std::latch::wait", Barrier),
        ("barrier::wait", "std::barrier::wait", Barrier),
        ("barrier::arrive_and_wait", "std::barrier::wait", Barrier),
        named("thread::join", Join),
        // These are from Rust's standard library, and from parking_lot with its `RawMutex` and
        // `RawRwLock`.
        named("Mutex::lock", Lock),
        ("Mutex::try_lock_", "Mutex::lock", Lock),
        ("RwLock::read_contended", "RwLock::read", Lock),
        ("RwLock::write_contended", "RwLock::write", Lock),
        ("RwLock::lock_shared", "RwLock::read", Lock),
        ("RwLock::lock_upgradable", "RwLock::read", Lock),
        ("RwLock::lock_", "RwLock::write", Lock),
        ("RwLock::wait_for_readers", "RwLock::write", Lock),
        named("Condvar::wait", Condition),
        named("Barrier::wait", Barrier),
        ("Thread::join", "thread::join", Join),
        ("JoinInner::join", "thread::join", Join),
        named("Receiver::recv", Condition),
        ("Channel::recv", "Receiver::recv", Condition),
        ("Channel::send", "Sender::send", Condition),
        ("std::thread::park", "thread::park", Condition),
        ("std::thread::functions::park", "thread::park", Condition),
        ("Thread::park", "thread::park", Condition),
        // These block Go's threads, not its goroutines.
        named("runtime.notesleep", Condition),
        named("runtime.notetsleep", Condition),
        named("runtime.lock", Lock),
        // A thread may wait for the GIL before it has any Python frame.
        named("take_gil", Gil),
        named("drop_gil", Gil),
    ]
};

/// Returns whether a module is a file, as opposed to generated code or a page of the kernel's.
pub fn is_file(module: &str) -> bool {
    !module.is_empty() && !ANONYMOUS.iter().any(|prefix| module.starts_with(prefix))
}

pub fn is_library_file(file_name: &str) -> bool {
    LIBRARY_FILES.iter().any(|library| file_name.starts_with(library))
}

pub fn is_library_function(short_name: &str) -> bool {
    let bare = short_name.trim_start_matches('_');
    let is_it = |function: &&str| {
        let suffix = short_name.strip_prefix(function);
        suffix.is_some_and(|it| it.is_empty() || SUFFIXES.iter().any(|start| it.starts_with(start)))
    };
    LIBRARY_PREFIXES.iter().any(|prefix| bare.starts_with(prefix))
        || LIBRARY_FUNCTIONS.iter().any(is_it)
}

/// Returns the name to show for a library function and the primitive that it waits on, if it waits
/// on one.
pub fn primitive(short_name: &str) -> Option<(&'static str, Primitive)> {
    let found = PRIMITIVES.iter().find(|(part, ..)| short_name.contains(part));
    found.map(|&(_, name, primitive)| (name, primitive))
}
