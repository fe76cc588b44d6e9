//! The classes that can be switched on and off while recording.

use std::fmt;

use super::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Switchable {
    Sched,
    Samples,
    WaitStacks,
    Counters,
    Calls,
}

impl Switchable {
    pub const ALL: [Self; 5] =
        [Self::Sched, Self::Samples, Self::WaitStacks, Self::Counters, Self::Calls];

    pub fn name(self) -> &'static str {
        Class::from(self).as_str()
    }
}

impl From<Switchable> for Class {
    fn from(class: Switchable) -> Self {
        match class {
            Switchable::Sched => Self::Sched,
            Switchable::Samples => Self::Samples,
            Switchable::WaitStacks => Self::WaitStacks,
            Switchable::Counters => Self::Counters,
            Switchable::Calls => Self::Calls,
        }
    }
}

impl fmt::Display for Switchable {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Classes(u8);

impl Classes {
    pub const ALL: Self = Self((1 << Switchable::ALL.len()) - 1);

    #[inline]
    pub fn has(self, class: Switchable) -> bool {
        self.0 >> class as u8 & 1 != 0
    }

    pub fn set(&mut self, class: Switchable, on: bool) {
        self.0 = self.0 & !(1 << class as u8) | u8::from(on) << class as u8;
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = Switchable> {
        Switchable::ALL.into_iter().filter(move |&class| self.has(class))
    }
}

impl FromIterator<Switchable> for Classes {
    fn from_iter<T: IntoIterator<Item = Switchable>>(classes: T) -> Self {
        Self(classes.into_iter().fold(0, |bits, class| bits | 1 << class as u8))
    }
}
