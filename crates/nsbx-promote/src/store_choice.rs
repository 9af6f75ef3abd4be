//! Which store an undo leaves in service.

use nsbx_core::Result;

use crate::Binary;
use crate::damage::{Examination, Examiner};
use crate::journal::Failure;
use crate::session::Session;
use crate::swap::Swap;

/// Which version can serve the store that an undo has chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    OldVersion,
    NewVersion,
}

impl Session {
    pub(crate) fn is_new_data_unwritten(&self) -> bool {
        self.journal.files_unwritten.is_some_and(|then| self.stamp_store() == Some(then))
    }

    pub(crate) fn set_data_aside(&self) {
        // A swap keeps both stores.
        let is_swapped_out = self.journal.replacement.as_ref().is_some_and(|swap| !swap.is_in());
        if !is_swapped_out
            && !self.is_store_untouched()
            && let Err(error) = self.copy_store_after_failure()
        {
            let warning = format!("no copy of the store could be kept: {}", error.describe());
            self.nsbx.reporter().warn(&warning);
        }
    }

    fn is_store_untouched(&self) -> bool {
        self.journal.files_at_start.is_some_and(|then| self.stamp_store() == Some(then))
    }

    /// The store stays in service, with all that was acknowledged, unless there is proof against it.
    pub(crate) fn choose_store(&mut self, old: &Binary, is_thorough: bool) -> Result<Keep> {
        let keep = match (self.journal.replacement.clone(), &self.journal.repair) {
            (Some(swap), _) if swap.is_in() => self.choose_after_new_data(&swap, old)?,
            (Some(_), _) => Keep::OldVersion,
            (None, Some(repair)) if repair.is_in() => Keep::OldVersion,
            (None, _) if self.is_store_untouched() && !is_thorough => Keep::OldVersion,
            (None, _) => match self.examine(old) {
                found if self.can_stay(&found) => Keep::NewVersion,
                Examination { damage: Some(damage), .. } => {
                    self.caution(format!(
                        "the store is damaged, so the backup replaces it: {damage}"
                    ));
                    self.repair_store().map(|()| Keep::OldVersion)?
                }
                found => {
                    self.note_unread_writes(&found);
                    Keep::OldVersion
                }
            },
        };
        self.journal.is_store_chosen = keep == Keep::OldVersion;
        Ok(keep)
    }

    fn choose_after_new_data(&mut self, swap: &Swap, old: &Binary) -> Result<Keep> {
        let journal = &self.journal;
        if self.is_store_untouched() || journal.new_version_failure == Some(Failure::NeverListened)
        {
            return swap.take_out().map(|()| Keep::OldVersion);
        }
        let examined = self.examine(old);
        // With no stamp, nsbx never started the job on this data, but a reboot may have.
        let has_changed_files = journal.files_at_start.is_some() && !self.is_new_data_unwritten();
        let is_written = has_changed_files
            || match (&examined.found, &journal.shipped) {
                (Some(now), Some(then)) => !now.is_same_as(then),
                (Some(now), None) => {
                    journal.expected.iter().any(|then| then.counts != now.reading.counts)
                }
                (None, _) => false,
            };
        if is_written && self.can_stay(&examined) {
            return Ok(Keep::NewVersion);
        }
        if is_written && examined.damage.is_none() {
            self.caution(
                "the new data stays in service, since clients may have written to it".into(),
            );
            self.note_unread_writes(&examined);
            return Ok(Keep::OldVersion);
        }
        examined
            .damage
            .iter()
            .for_each(|damage| self.caution(format!("the new data is damaged: {damage}")));
        swap.take_out().map(|()| Keep::OldVersion)
    }

    fn examine(&self, old: &Binary) -> Examination {
        Examiner::new(self, &old.path).and_then(|examiner| examiner.examine()).unwrap_or_else(
            |error| {
                self.nsbx
                    .reporter()
                    .warn(&format!("the store could not be examined: {}", error.describe()));
                Examination::default()
            },
        )
    }

    /// Whether only the new version can serve every write, and has shown no fault that forbids it.
    fn can_stay(&self, examined: &Examination) -> bool {
        examined.only_new_reads_all
            && self.journal.new_version_failure.is_none()
            && self.binary_on_disk().as_ref() == Some(&self.journal.plan.to.path)
    }

    fn note_unread_writes(&mut self, examined: &Examination) {
        if examined.only_new_reads_all {
            let kept = self.journal.folder().store_after_failure();
            self.caution(format!(
                "the old binary cannot read all that the new one wrote, which is kept in {kept}"
            ));
        }
    }
}
