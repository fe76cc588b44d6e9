//! The classes that can be enabled and disabled while recording.

use std::fmt;

use super::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OptionalClass {
    Sched,
    Samples,
    WaitStacks,
    Counters,
    Calls,
    Requests,
    Async,
    Disk,
}

impl OptionalClass {
    pub const ALL: [Self; 8] = [
        Self::Sched,
        Self::Samples,
        Self::WaitStacks,
        Self::Counters,
        Self::Calls,
        Self::Requests,
        Self::Async,
        Self::Disk,
    ];

    pub fn name(self) -> &'static str {
        Class::from(self).as_str()
    }
}

impl From<OptionalClass> for Class {
    fn from(class: OptionalClass) -> Self {
        match class {
            OptionalClass::Sched => Self::Sched,
            OptionalClass::Samples => Self::Samples,
            OptionalClass::WaitStacks => Self::WaitStacks,
            OptionalClass::Counters => Self::Counters,
            OptionalClass::Calls => Self::Calls,
            OptionalClass::Requests => Self::Requests,
            OptionalClass::Async => Self::Async,
            OptionalClass::Disk => Self::Disk,
        }
    }
}

impl fmt::Display for OptionalClass {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// A set of optional classes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Classes(u16);

impl Classes {
    pub const ALL: Self = Self((1 << OptionalClass::ALL.len()) - 1);

    #[inline]
    pub fn has(self, class: OptionalClass) -> bool {
        self.0 >> class as u8 & 1 != 0
    }

    /// Whether a recording of these classes has rows of `class`, which may depend on another.
    #[inline]
    pub fn records(self, class: Class) -> bool {
        let optional =
            OptionalClass::ALL.into_iter().find(|&it| class.recorded_with() == it.into());
        optional.is_none_or(|it| self.has(it))
    }

    pub fn set(&mut self, class: OptionalClass, on: bool) {
        self.0 = self.0 & !(1 << class as u8) | u16::from(on) << class as u8;
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = OptionalClass> {
        OptionalClass::ALL.into_iter().filter(move |&class| self.has(class))
    }
}

impl FromIterator<OptionalClass> for Classes {
    fn from_iter<T: IntoIterator<Item = OptionalClass>>(classes: T) -> Self {
        Self(classes.into_iter().fold(0, |bits, class| bits | 1 << class as u8))
    }
}
