//! How a module declares its tests.

#[derive(Clone, Copy)]
pub struct Test {
    /// The path starts with the name of the crate.
    path: &'static str,
    pub body: fn(),
    pub alone: bool,
}

impl Test {
    pub const fn new(path: &'static str, body: fn()) -> Self {
        Self { path, body, alone: false }
    }

    pub const fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    pub fn name(&self) -> &'static str {
        self.path.split_once("::").unwrap().1
    }
}

/// Lists a module's tests. One that is marked `#[alone]` runs while no other test does. That is for
/// tests that judge who had a CPU or how long something took, or that disturb the whole machine.
macro_rules! tests {
    ($($(#[$mark:ident])? $name:ident),* $(,)?) => {
        pub const TESTS: &[Test] = &[
            $(Test::new(concat!(module_path!(), "::", stringify!($name)), $name)$(.$mark())?),*
        ];
    };
}
pub(crate) use tests;
