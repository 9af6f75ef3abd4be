//! The observer that draws progress on standard error and catches Ctrl-C.

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use nsbx_core::{Event, Observer};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::text::{WARNING, labelled};
use crate::{screen, stalled_output};

const SPINNER: &str = "{spinner} {wide_msg} {elapsed:>4}";
const BAR: &str = "{spinner} {wide_msg} {bar:24} {percent:>3}% {elapsed:>4}";
const FRAME: Duration = Duration::from_millis(100);

/// Steps are drawn on a terminal only. Notes and warnings always go to standard error.
#[derive(Default)]
pub(crate) struct Progress {
    bar: Mutex<Option<ProgressBar>>,
    last_frame: Mutex<Option<Instant>>,
    warnings: Mutex<Vec<String>>,
    interrupted: OnceLock<Arc<AtomicBool>>,
}

impl Progress {
    pub(crate) fn eprint(&self, line: &str) {
        let line = screen::fitted(std::io::stderr(), line);
        // If standard error cannot be written, there is nowhere to report that.
        let write = || drop(writeln!(anstream::stderr(), "{line}"));
        match &*self.bar() {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    pub(crate) fn has_warned(&self, text: &str) -> bool {
        let warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        warnings.iter().any(|warning| warning.ends_with(text))
    }

    pub(crate) fn clear(&self) {
        self.bar().take().iter().for_each(ProgressBar::finish_and_clear);
    }

    fn bar(&self) -> MutexGuard<'_, Option<ProgressBar>> {
        self.bar.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Limits redrawing, because a store of small files reports progress very often.
    fn frame_is_due(&self) -> bool {
        let mut last = self.last_frame.lock().unwrap_or_else(PoisonError::into_inner);
        let is_due = last.is_none_or(|last| last.elapsed() >= FRAME);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }

    fn draw(&self, template: &str, update: impl FnOnce(&ProgressBar)) {
        let style = std::io::stderr().is_terminal().then(|| ProgressStyle::with_template(template));
        let Some(Ok(style)) = style else { return };
        let mut bar = self.bar();
        let bar = bar.get_or_insert_with(|| {
            let bar = ProgressBar::new_spinner();
            bar.enable_steady_tick(FRAME);
            bar
        });
        bar.set_style(style);
        update(bar);
    }
}

impl Observer for Progress {
    fn event(&self, event: &Event<'_>) {
        match *event {
            Event::Step(what) => self.draw(SPINNER, |bar| {
                let what = screen::fitted(std::io::stderr(), what);
                bar.set_message(what.lines().next().unwrap_or_default().to_owned());
            }),
            Event::Progress { done, total, .. } if done < total && !self.frame_is_due() => {}
            Event::Progress { done, total, .. } if done < total => self.draw(BAR, |bar| {
                bar.set_length(total);
                bar.set_position(done);
            }),
            Event::Progress { .. } => self.draw(SPINNER, ProgressBar::tick),
            Event::Note(text) => self.eprint(text),
            Event::Warning(text) => {
                self.eprint(&labelled(WARNING, "warning:", text));
                self.warnings.lock().unwrap_or_else(PoisonError::into_inner).push(text.into());
            }
            _ => {}
        }
    }

    /// The signal handlers are installed on the first call. A command with nothing to undo never
    /// calls this, so a signal simply ends it. A second Ctrl-C ends any command.
    fn cancelled(&self) -> bool {
        let flag = self.interrupted.get_or_init(|| {
            let flag = Arc::default();
            // If this fails, a signal ends the process, and the next command cleans up.
            let _ = signal_hook::flag::register_conditional_default(SIGINT, Arc::clone(&flag));
            for signal in [SIGINT, SIGTERM] {
                let _ = signal_hook::flag::register(signal, Arc::clone(&flag));
            }
            let _ = stalled_output::close_after(Arc::clone(&flag));
            flag
        });
        flag.load(Ordering::Relaxed)
    }
}
