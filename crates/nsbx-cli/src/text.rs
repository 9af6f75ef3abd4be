//! Colours, tables and quantities. The output streams drop colour where it is not wanted.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use comfy_table::{Table, presets};
use jiff::Timestamp;
use nsbx_core::{Counts, State};

pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const ACCENT: Style = AnsiColor::Cyan.on_default();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const STRONG: Style = Style::new().bold();
/// A line with any text in this style is neither wrapped nor shortened.
pub(crate) const LITERAL: Style = AnsiColor::BrightCyan.on_default();

pub(crate) const QUOTE: &str = "  | ";

pub(crate) fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// A line such as `hint: text`, with the label in colour.
pub(crate) fn labelled(style: Style, label: &str, text: &str) -> String {
    format!("{} {text}", paint(style, label))
}

/// Another program's words, or evidence, set apart from nsbx's own.
pub(crate) fn quote(text: &str) -> String {
    prefixed(QUOTE, text)
}

pub(crate) fn inset(text: &str) -> String {
    prefixed("  ", text)
}

fn prefixed(prefix: &str, text: &str) -> String {
    text.trim_end().lines().map(|line| format!("{prefix}{line}")).collect::<Vec<_>>().join("\n")
}

/// Lines that a person will copy, which must reach the terminal as they are.
pub(crate) fn literal(text: &str) -> String {
    text.lines().map(|line| paint(LITERAL, line)).collect::<Vec<_>>().join("\n")
}

/// Rows of cells in aligned columns, under `header` unless that is empty.
pub(crate) fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_row_if(|_, _| !header.is_empty(), header.iter().map(|title| paint(STRONG, title)));
    table.add_rows(rows).column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// A table of labels and values. A row whose value is `None` is left out.
pub(crate) fn fields<'a>(
    rows: impl IntoIterator<Item = (&'a str, impl Into<Option<String>>)>,
) -> String {
    let cells = rows
        .into_iter()
        .filter_map(|(label, value)| Some(vec![paint(FAINT, label), value.into()?]));
    table(&[], cells)
}

pub(crate) fn state(state: State) -> String {
    match state {
        State::Running => paint(GOOD, state),
        State::Crashed | State::Unreadable => paint(BAD, state),
        _ => paint(FAINT, state),
    }
}

pub(crate) fn bytes(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// The distance between now and `moment`, in its largest unit.
pub(crate) fn time_from_now(moment: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(moment).as_secs().abs();
    let units = [(86_400, "d"), (3_600, "h"), (60, "m")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}

pub(crate) fn seconds(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.1} ms", seconds * 1e3) } else { format!("{seconds:.2} s") }
}

/// The counts, each with its change since `before` if that is known.
pub(crate) fn counts(counts: Option<&Counts>, before: Option<&Counts>) -> String {
    counts.map_or("no counts".into(), |counts| counts.since(before.unwrap_or(counts)))
}

pub(crate) fn expiry(moment: Timestamp) -> String {
    if moment <= Timestamp::now() {
        paint(WARNING, "expired")
    } else {
        format!("in {}", time_from_now(moment))
    }
}
