//! The state of the full-screen view, and how keys change it.

use anyhow::Result;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::initial_view::InitialView;
use super::rows::{IntervalView, Key, Level, Row, Sort};

const PAGE: isize = 10;

/// A row that was opened, with the level and the filter to go back to.
pub struct Opened {
    pub key: Key,
    pub name: String,
    level: Level,
    filter: String,
}

pub struct State {
    pub interval: Option<IntervalView>,
    /// The level shown, or `None` until the first interval has shown whether there are containers.
    level: Option<Level>,
    /// The rows of the current interval at that level.
    rows: Vec<Row>,
    pub opened: Vec<Opened>,
    /// The key of the chosen row, so that the choice survives a new order. Without one, the first
    /// row is chosen.
    chosen: Option<Key>,
    pub sort: Sort,
    pub reversed: bool,
    pub filter: String,
    pub typing: bool,
    pub paused: bool,
}

impl State {
    pub fn new(initial: &InitialView) -> Self {
        let (interval, rows, opened, chosen, reversed, typing, paused) = Default::default();
        let level = initial.by;
        let sort = initial.sort;
        let filter = initial.filter.clone();
        Self { interval, level, rows, opened, chosen, sort, reversed, filter, typing, paused }
    }

    pub fn level(&self) -> Level {
        self.level.unwrap_or(Level::Process)
    }

    pub fn show(&mut self, interval: IntervalView) -> Result<()> {
        let level = self.level.unwrap_or(if interval.has_requests() {
            Level::Request
        } else if interval.has_containers() {
            Level::Container
        } else {
            Level::Process
        });
        self.interval = Some(interval);
        self.go_to(level)
    }

    fn go_to(&mut self, level: Level) -> Result<()> {
        self.level = Some(level);
        if !level.sorts().contains(&self.sort) {
            self.sort = Sort::Cpu;
        }
        self.rows =
            self.interval.as_ref().map(|it| it.rows(level)).transpose()?.unwrap_or_default();
        Ok(())
    }

    /// Returns the filtered and sorted rows, and the index of the chosen one.
    pub fn visible(&self) -> (Vec<&Row>, usize) {
        let is_within =
            |row: &&Row| self.opened.last().is_none_or(|outer| row.is_within(&outer.key));
        let mut rows = Vec::from_iter(
            self.rows.iter().filter(is_within).filter(|row| row.matches(&self.filter)),
        );
        rows.sort_by(
            |a, b| if self.reversed { b.compare(a, self.sort) } else { a.compare(b, self.sort) },
        );
        let chosen = rows.iter().position(|row| Some(&row.key) == self.chosen.as_ref());
        (rows, chosen.unwrap_or(0))
    }

    /// Handles a key. Returns whether the view goes on.
    pub fn press(&mut self, key: KeyEvent) -> Result<bool> {
        match (key.code, self.typing) {
            (KeyCode::Char(letter), _) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return Ok(letter != 'c');
            }
            (KeyCode::Char(letter), true) => self.filter.push(letter),
            (KeyCode::Backspace, true) => drop(self.filter.pop()),
            (KeyCode::Enter, true) => self.typing = false,
            (KeyCode::Esc, _) if self.typing || !self.filter.is_empty() => {
                (self.typing, self.filter) = Default::default()
            }
            (KeyCode::Char('q'), _) => return Ok(false),
            (KeyCode::Char('/'), _) => self.typing = true,
            (KeyCode::Char(' '), _) => self.paused ^= true,
            (KeyCode::Char('r'), _) => self.reversed ^= true,
            (KeyCode::Char('s'), _) => {
                let mut later = self.level().sorts().iter().skip_while(|&&it| it != self.sort);
                self.sort = later.nth(1).copied().unwrap_or(Sort::Cpu);
            }
            (KeyCode::Char('c'), _) => self.leave_for(Level::Container)?,
            (KeyCode::Char('p'), _) => self.leave_for(Level::Process)?,
            (KeyCode::Char('t'), _) => self.leave_for(Level::Thread)?,
            (KeyCode::Char('e'), _) => self.leave_for(Level::Request)?,
            (KeyCode::Up | KeyCode::Char('k'), _) => self.step(-1),
            (KeyCode::Down | KeyCode::Char('j'), _) => self.step(1),
            (KeyCode::PageUp, _) => self.step(-PAGE),
            (KeyCode::PageDown, _) => self.step(PAGE),
            (KeyCode::Home, _) => self.chosen = None,
            (KeyCode::End, _) => self.step(isize::MAX),
            (KeyCode::Enter | KeyCode::Right, _) => self.open()?,
            (KeyCode::Esc | KeyCode::Left | KeyCode::Backspace, _) => self.back()?,
            _ => {}
        }
        Ok(true)
    }

    fn step(&mut self, by: isize) {
        let (rows, chosen) = self.visible();
        let place = chosen.saturating_add_signed(by).min(rows.len().saturating_sub(1));
        self.chosen = rows.get(place).map(|row| row.key.clone());
    }

    fn leave_for(&mut self, level: Level) -> Result<()> {
        (self.opened, self.chosen) = Default::default();
        self.go_to(level)
    }

    fn open(&mut self) -> Result<()> {
        let ((rows, chosen), level) = (self.visible(), self.level());
        let has_inner = matches!(level, Level::Container | Level::Process);
        let Some(row) = rows.get(chosen).filter(|_| has_inner) else { return Ok(()) };
        let name = row.id.map_or(row.name.to_string(), |id| format!("{} {id}", row.name));
        let key = row.key.clone();
        let filter = std::mem::take(&mut self.filter);
        self.opened.push(Opened { key, name, level, filter });
        self.chosen = None;
        self.go_to(if level == Level::Container { Level::Process } else { Level::Thread })
    }

    fn back(&mut self) -> Result<()> {
        let Some(Opened { key, level, filter, .. }) = self.opened.pop() else { return Ok(()) };
        (self.chosen, self.filter) = (Some(key), filter);
        self.go_to(level)
    }
}
