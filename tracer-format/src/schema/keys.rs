//! The kinds of ids, which are the keys between tables.

/// The type of a column of ids.
pub trait Id: Copy + 'static {
    const KEY: Key;
    fn new(number: i64) -> Self;
    fn number(self) -> i64;
}

/// Each line names the column that defines the id, and adds `shared` if many rows there have the same one.
macro_rules! ids {
    ($($(#[doc = $doc:literal])+ $Id:ident in $table:ident.$column:ident $(, $shared:ident)?;)+) => {
        /// A kind of id.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Key { $($Id,)+ }

        impl Key {
            pub const ALL: &[Self] = &[$(Self::$Id),+];

            /// The table and the column that define ids of this kind.
            pub fn home(self) -> (&'static str, &'static str) {
                match self { $(Self::$Id => (stringify!($table), stringify!($column)),)+ }
            }

            /// Whether only one row may define each id.
            pub fn is_unique(self) -> bool {
                match self { $(Self::$Id => stringify!($($shared)?).is_empty(),)+ }
            }
        }
    $(
        $(#[doc = $doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $Id(pub i64);

        impl Id for $Id {
            const KEY: Key = Key::$Id;

            #[inline]
            fn new(number: i64) -> Self {
                Self(number)
            }

            #[inline]
            fn number(self) -> i64 {
                self.0
            }
        }
    )+};
}

ids! {
    /// A row of `tasks`: a thread as it was named and placed.
    TaskId in tasks.task_id;
    /// A thread, for its whole life.
    ThreadId in tasks.thread_id, shared;
    /// A process, for its whole life.
    ProcessId in tasks.process_id, shared;
    /// A row of `stacks`.
    StackId in stacks.stack_id;
    /// A row of `frames`.
    FrameId in frames.frame_id;
    /// A row of `calls`.
    CallId in calls.call_id;
    /// A row of `requests`.
    RequestId in requests.request_id;
}

impl Key {
    /// Whether a row may refer to an id that its trace lacks. A request is in the part in which it
    /// ends, and those that it is linked to may end in another.
    pub fn may_be_elsewhere(self) -> bool {
        self == Self::RequestId
    }
}
