//! The step that runs the trial, and what a cutover makes of it.

use std::time::{Duration, Instant};

use nsbx_core::internal::wait;
use nsbx_core::{Error, ErrorKind, Result};

use super::Run;
use crate::contents::Contents;
use crate::plan::Source;
use crate::preflight::as_refusal;
use crate::reading;
use crate::session::Session;
use crate::trial::Trial;

const SAMPLE_EVERY: Duration = Duration::from_millis(100);

impl Run<'_> {
    /// Meanwhile live's counts are sampled, to learn how fast its clients delete.
    pub(super) fn trial(&mut self) -> Result<()> {
        let Session { live, profile, service, .. } = &*self.session;
        let earlier = self.sandbox().map(|sandbox| sandbox.live().job);
        let mut serving = self.serving.iter();
        serving.try_for_each(|it| {
            it.require_job_on_disk(live, earlier.as_ref(), profile, &**service)
        })?;
        let (client, began) = (self.serving.as_ref().map(|_| live.client(profile)), Instant::now());
        let sample = |is_needed: &dyn Fn() -> bool| {
            let mut samples = Vec::new();
            while let Some(client) = client.as_ref().filter(|_| is_needed()) {
                samples.extend(client.counts());
                std::thread::sleep(SAMPLE_EVERY);
            }
            samples
        };
        let (samples, tried) = wait::assisted(sample, || self.try_both());
        self.falls_per_sec = reading::falls_per_sec(&samples, began.elapsed());
        let (old, new) = match tried {
            Ok(found) => found,
            Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
            Err(error) if self.must_go_on_despite(&error) => {
                self.session.caution(format!("the trial proved nothing: {}", error.describe()));
                return Ok(());
            }
            Err(error) => return Err(as_refusal(error)),
        };
        let journal = &mut self.session.journal;
        match (&journal.replacement, old) {
            (Some(_), _) => journal.shipped = Some(new.clone()),
            (None, Some(old)) => {
                journal.trial_surplus = reading::surplus(&new.reading, &old.reading)
            }
            (None, None) => {}
        }
        self.tried = Some(new.reading);
        Ok(())
    }

    fn try_both(&self) -> Result<(Option<Contents>, Contents)> {
        let last_known = match &self.source {
            Source::Sandbox { .. } => self.incoming_counts.as_ref(),
            Source::Backup { last_known, .. } => last_known.as_ref(),
        };
        let (session, launcher) = (&*self.session, self.session.launcher()?);
        let trial = Trial {
            session,
            launcher,
            serving: self.serving.as_ref(),
            config: &self.config,
            last_known,
            surplus: &self.surplus(),
        };
        let (left, old) = trial.of_old_binary()?;
        let new = trial.of_new_binary(left, old.as_ref())?;
        Ok((old, new))
    }

    /// Only evidence against its binary may stop a rollback. A failure to boot is none if the copy
    /// read config outside the store that is not yet put back, or the daemon needs a copy of its own
    /// making.
    fn must_go_on_despite(&self, error: &Error) -> bool {
        let Session { live, profile, journal, .. } = &*self.session;
        let is_unfair = self.config.keys().any(|file| !file.starts_with(&live.data_dir))
            || (journal.replacement.is_some() && !profile.spec().store.backup.is_empty());
        self.sandbox().is_none()
            && match error.kind() {
                ErrorKind::Refused => false,
                ErrorKind::Boot => is_unfair,
                _ => true,
            }
    }
}
