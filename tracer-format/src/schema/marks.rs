//! The marks that the recorder itself writes, which readers must tell from a user's.

use super::{Class, Mark};

impl Mark {
    pub const AFTER_FULL_DISK: &str = "recording goes on after a full disk";
    pub const SHORTENED: &str = "--flight-memory shortened the window";
    /// The start of a mark that goes on with the function's name.
    pub const OVER_RATE: &str = "--max-call-rate detached ";
    /// The start of a mark that goes on with the function's name. Only older traces have it.
    const FILE_WRITTEN: &str = "a write to its file detached ";
    /// The start of a mark that goes on with the trigger's rule.
    pub const TRIGGER: &str = "trigger ";

    pub fn class_toggle_text(
        class: impl std::fmt::Display,
        on: bool,
        for_overhead: bool,
    ) -> String {
        let who = if for_overhead { "--max-overhead" } else { "ctl" };
        format!("{who} {} {class}", if on { "enabled" } else { "disabled" })
    }

    /// Whether the recorder wrote this mark. In an incident, `rules` are the triggers that fired.
    pub fn is_recorders(&self, rules: &[String]) -> bool {
        let text = &*self.text;
        let is_toggle_of = |class: &str| {
            let mut ways = [(false, false), (false, true), (true, false), (true, true)].into_iter();
            ways.any(|(on, for_overhead)| text == Self::class_toggle_text(class, on, for_overhead))
        };
        [Self::AFTER_FULL_DISK, Self::SHORTENED].contains(&text)
            || [Self::OVER_RATE, Self::FILE_WRITTEN].iter().any(|start| text.starts_with(start))
            || text.strip_prefix(Self::TRIGGER).is_some_and(|it| rules.iter().any(|r| r == it))
            || Class::ALL
                .iter()
                .map(|it| it.as_str())
                .any(|it| text.ends_with(it) && is_toggle_of(it))
    }
}
