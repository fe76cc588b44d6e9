//! Draws `top` on the whole terminal.

use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, TryRecvError};
use ratatui::crossterm::event::{self, Event};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Text};
use ratatui::{DefaultTerminal, Frame};

use super::initial_view::InitialView;
use super::rows::{IntervalView, Level, Row, table};
use super::state::State;
use crate::units;
use tracer_format::store::Trace;
use tracer_format::text::escape_controls;

/// How long the view waits for a key before it checks for a new interval.
const POLL: Duration = Duration::from_millis(100);
/// The height of the details of the chosen row. They need a terminal at least three times as high.
const DETAILS: u16 = 7;
const KEYS: &str =
    "Enter open  Esc back  c/p/t/e level  s sort  r reverse  / filter  Space pause  q quit";

/// Returns when the traces end, or the user quits.
pub fn run(
    initial: &InitialView,
    traces: &Receiver<Trace>,
    notices: &Receiver<String>,
) -> Result<()> {
    let shown = ratatui::try_init()
        .map_err(Into::into)
        .and_then(|mut it| show(&mut it, initial, traces, notices));
    let _ = ratatui::try_restore();
    shown.context("cannot use the terminal; for plain text, pipe the output through cat")
}

fn show(
    terminal: &mut DefaultTerminal,
    initial: &InitialView,
    traces: &Receiver<Trace>,
    notices: &Receiver<String>,
) -> Result<()> {
    let mut state = State::new(initial);
    let mut notice = None;
    let mut changed = true;
    loop {
        notice = notices.try_iter().last().or(notice);
        if changed {
            terminal.draw(|frame| draw(frame, &state, notice.as_deref()))?;
        }
        changed = event::poll(POLL)?;
        if let Some(Event::Key(key)) = changed.then(event::read).transpose()?
            && key.is_press()
            && !state.press(key)?
        {
            return Ok(());
        }
        match traces.try_recv() {
            Ok(trace) if !state.paused || state.interval.is_none() => {
                state.show(IntervalView::new(trace)?)?;
                changed = true;
            }
            Err(TryRecvError::Disconnected) => return Ok(()),
            _ => {}
        }
    }
}

fn line(text: &str) -> Line<'static> {
    Line::from(escape_controls(text).into_owned())
}

fn draw(frame: &mut Frame, state: &State, notice: Option<&str>) {
    let Some(interval) = &state.interval else {
        return frame.render_widget("tracer top: watching the first interval", frame.area());
    };
    let mut head = vec![line(&format!(
        "tracer top  {}{}",
        interval.heading,
        if state.paused { "  PAUSED" } else { "" }
    ))];
    head.push(line(&place(state)).bold());
    head.extend(
        interval
            .warnings
            .iter()
            .map(String::as_str)
            .chain(notice)
            .take(3)
            .map(|it| line(it).yellow()),
    );
    let details = if frame.area().height >= 3 * DETAILS { DETAILS } else { 0 };
    let [top, middle, bottom, keys] =
        Layout::vertical([Length(head.len() as u16), Fill(1), Length(details), Length(1)])
            .areas(frame.area());
    frame.render_widget(Text::from(head), top);
    frame.render_widget(
        if state.typing { line("Enter keeps the filter, Esc drops it") } else { line(KEYS) }.dim(),
        keys,
    );

    let (rows, chosen) = state.visible();
    let room = usize::from(middle.height).saturating_sub(1).max(1);
    let first = (chosen + 1).saturating_sub(room);
    let page = &rows[first..rows.len().min(first + room)];
    let marker = (state.sort, if state.reversed { "▴" } else { "▾" });
    let mut text = Vec::new();
    let _ = table(page, state.level(), interval.dur(), marker).write_text(
        &mut text,
        0,
        middle.width.into(),
    );
    for ((index, text), area) in
        String::from_utf8_lossy(&text).lines().enumerate().zip(middle.rows())
    {
        match index {
            0 => frame.render_widget(line(text).bold().underlined(), area),
            _ if first + index - 1 == chosen => frame.render_widget(line(text).reversed(), area),
            _ => frame.render_widget(line(text), area),
        }
    }
    rows.get(chosen).inspect(|row| draw_details(frame, row, bottom));
}

/// Describes what is listed, as in `threads of web > nginx 4021, matching "work"`.
fn place(state: &State) -> String {
    let mut text =
        ["containers", "processes", "threads", "requests"][state.level() as usize].to_owned();
    if state.level() == Level::Request
        && state.interval.as_ref().is_some_and(|it| !it.has_requests())
    {
        text += " are not watched without --requests";
    }
    if !state.opened.is_empty() {
        text +=
            &format!(" of {}", Vec::from_iter(state.opened.iter().map(|it| &*it.name)).join(" > "));
    }
    match (state.typing, &*state.filter) {
        (true, filter) => format!("{text}, filter: {filter}_"),
        (false, "") => text,
        (false, filter) => format!("{text}, matching \"{filter}\""),
    }
}

fn draw_details(frame: &mut Frame, row: &Row, area: Rect) {
    let [left, right] = Layout::horizontal([Fill(2), Fill(3)]).spacing(2).areas(area);
    let culprits =
        row.culprits.iter().map(|(name, dur)| format!("{:>7}  {name}", units::duration(*dur)));
    let functions =
        row.functions.iter().map(|(name, share)| format!("{:>5.1}%  {name}", 100.0 * share));
    let mut pane = |title: String, lines: &mut dyn Iterator<Item = String>, area| {
        let lines = lines.take(DETAILS.into()).map(|text| line(&text));
        frame.render_widget(
            Text::from_iter([line(""), line(&title).bold()].into_iter().chain(lines)),
            area,
        );
    };
    if let Some(request) = &row.request {
        let title = format!("{} was called by", request.row.service);
        pane(title, &mut request.callers.iter().cloned(), left);
        return pane("and called".into(), &mut request.callees.iter().cloned(), right);
    }
    pane(format!("{} waited for", row.name), &mut { culprits }, left);
    pane("and ran in".into(), &mut { functions }, right);
}
