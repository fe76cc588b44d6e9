//! The registers and the stack along a path through code, in terms of the registers at its start.

use super::instruction_set::InstructionSet;
use super::step::Effect;
use crate::unwind::registers::PRESERVED;
use crate::unwind::rule::Slot;
use crate::unwind::{Layout, Register, Rule, Saved};

/// Beyond this many stored words, a path forgets the values of further ones.
const MAX_STORED: usize = 48;

/// A register at the start of the path, plus an offset.
type Place = (Register, i32);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Address(Place),
    /// The word that was at this address at the start of the path, plus an offset.
    Loaded(Place, i32),
    Zero,
    Unknown,
}

impl Value {
    fn plus(self, offset: i32) -> Option<Self> {
        match self {
            Self::Address((base, known)) => Some(Self::Address((base, known.checked_add(offset)?))),
            Self::Loaded(place, known) => Some(Self::Loaded(place, known.checked_add(offset)?)),
            other => (offset == 0).then_some(other),
        }
    }
}

#[derive(Clone)]
pub(super) struct State {
    set: InstructionSet,
    registers: [Value; 32],
    stored: Vec<(Place, Value)>,
    made_system_call: bool,
}

impl State {
    pub(super) fn new(set: InstructionSet) -> Self {
        let registers = std::array::from_fn(|number| Value::Address((Register(number as u8), 0)));
        Self { set, registers, stored: Vec::new(), made_system_call: false }
    }

    fn value(&self, Register(number): Register) -> Value {
        self.registers[usize::from(number)]
    }

    fn place(&self, register: Register, offset: i32) -> Option<Place> {
        let Value::Address((base, known)) = self.value(register) else { return None };
        Some((base, known.checked_add(offset)?))
    }

    fn load(&self, place: Place) -> Value {
        match self.stored.iter().find(|(at, _)| *at == place) {
            Some(&(_, value)) => value,
            None if self.stored.len() == MAX_STORED => Value::Unknown,
            None => Value::Loaded(place, 0),
        }
    }

    pub(super) fn sp(&self) -> Option<Place> {
        self.place(self.set.sp(), 0)
    }

    pub(super) fn apply(&mut self, effect: Effect) {
        let (Register(number), value) = match effect {
            Effect::Set(to, from, offset) => {
                (to, self.value(from).plus(offset).unwrap_or(Value::Unknown))
            }
            Effect::Load(to, base, offset) => {
                (to, self.place(base, offset).map_or(Value::Unknown, |at| self.load(at)))
            }
            Effect::Store(from, base, offset) => {
                return self.store(self.place(base, offset), self.value(from));
            }
            Effect::SystemCall => return self.made_system_call = true,
            Effect::Zero(to) => (to, Value::Zero),
            Effect::Clobber(to) => (to, Value::Unknown),
        };
        self.registers[usize::from(number)] = value;
    }

    fn store(&mut self, place: Option<Place>, value: Value) {
        // A function saves registers only on its stack, and nothing else points to those slots.
        let on_stack = |(base, _): &Place| [self.set.sp(), self.set.fp()].contains(base);
        let Some(place) = place.filter(on_stack) else { return };
        let count = self.stored.len();
        match self.stored.iter_mut().find(|(at, _)| *at == place) {
            Some((_, old)) => *old = value,
            None if count < MAX_STORED => self.stored.push((place, value)),
            None => {}
        }
    }

    pub(super) fn pass_call(&mut self) {
        for (number, value) in (0..).zip(&mut self.registers) {
            if !self.set.preserves(Register(number)) {
                *value = Value::Unknown;
            }
        }
    }

    /// Returns the layout at the start of the path, given that the function returns now.
    pub(super) fn layout_at_start(&self) -> Option<Layout> {
        let pushed = self.set.pushed();
        let (frame, indirect) = match self.value(self.set.sp()).plus(pushed)? {
            Value::Address(place) => (place, None),
            // A function that realigns its stack can keep the old stack pointer in its frame.
            Value::Loaded(place, offset) => (place, Some(offset)),
            Value::Zero | Value::Unknown => return None,
        };
        let saved = |value| match value {
            Value::Address((holder, 0)) => Saved::In(holder),
            Value::Loaded((base, offset), 0) if base == frame.0 && indirect.is_none() => {
                offset.checked_sub(frame.1).map_or(Saved::Lost, Saved::InFrame)
            }
            Value::Loaded((base, offset), 0) => Saved::At(base, offset),
            _ => Saved::Lost,
        };
        let return_address = match (pushed, self.sp()) {
            (0, _) => saved(self.value(Register::LR)),
            (_, Some(top)) => saved(self.load(top)),
            (_, None) => Saved::InFrame(-pushed),
        };
        let is_below = frame.0 == self.set.sp() && frame.1 < 0;
        let layout = self.layout(frame, return_address, |register| saved(self.value(register)));
        (return_address != Saved::Lost && !is_below).then_some(Layout { indirect, ..layout })
    }

    /// Returns the rule at this point, given that the path began at the function's entry.
    pub(super) fn rule_here(&self) -> Option<Rule> {
        let pushed = self.set.pushed();
        let sp = self.set.sp();
        let saved = |register| {
            let original = Value::Address((register, 0));
            let slots =
                self.stored.iter().filter(|((base, _), value)| *base == sp && *value == original);
            // A slot below the stack pointer has been popped, or is in the red zone.
            let is_live = |offset: &i32| self.sp().is_none_or(|(_, now)| *offset >= now);
            match slots.map(|((_, offset), _)| *offset).find(is_live) {
                _ if self.value(register) == original => Saved::In(register),
                Some(offset) => Saved::InFrame(offset.saturating_sub(pushed)),
                None => Saved::Lost,
            }
        };
        let return_address =
            if pushed == 0 { saved(Register::LR) } else { Saved::InFrame(-pushed) };
        // The ABI has the outermost function clear the frame pointer. No other may drop its caller's.
        let fp = self.set.fp();
        if self.value(fp) == Value::Zero && saved(fp) == Saved::Lost {
            return Some(Rule::Outermost);
        }
        // musl's `clone` calls the new thread's function without saving a return address.
        if return_address == Saved::Lost {
            let is_clone =
                self.made_system_call && self.sp().is_some_and(|(_, offset)| offset >= 0);
            return is_clone.then_some(Rule::Outermost);
        }
        let frame = [sp, fp].into_iter().find_map(|register| {
            let (_, offset) =
                self.place(register, 0).filter(|(base, offset)| *base == sp && *offset <= 0)?;
            Some((register, pushed.checked_sub(offset)?))
        })?;
        Some(Rule::Inferred(self.layout(frame, return_address, saved)))
    }

    fn layout(
        &self,
        frame: Place,
        return_address: Saved,
        saved: impl Fn(Register) -> Saved,
    ) -> Layout {
        let others = PRESERVED.map(Register).map(|register| Slot::of(register, saved(register)));
        Layout {
            frame,
            indirect: None,
            return_address,
            fp: saved(self.set.fp()),
            others,
            interrupted: false,
        }
    }
}
