use clap::Args;
use nsbx_core::{Error, ErrorKind, Result};
use serde_json::json;

use crate::args::OptionalName;
use crate::{Context, Exit, text};

/// Save a sandbox's present data under a label, or delete such a checkpoint
#[derive(Args)]
#[command(allow_missing_positional = true)]
#[command(after_help = "\
Examples:
  nsbx checkpoint trial seeded
  nsbx reset trial --to seeded
  nsbx checkpoint trial seeded --delete")]
pub(crate) struct Checkpoint {
    #[command(flatten)]
    sandbox: OptionalName,
    /// The checkpoint's name
    label: String,
    /// Remove the checkpoint
    #[arg(long)]
    delete: bool,
}

impl Checkpoint {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let mut sandbox = self.sandbox.open(&context.nsbx).map_err(|error| {
            let label = &self.label;
            match error.kind() == ErrorKind::Usage && context.nsbx.open(label).is_ok() {
                true => Error::new(ErrorKind::Usage, "the checkpoint needs a label")
                    .with_hint(format!("give one, as in `nsbx checkpoint {label} seeded`")),
                false => error,
            }
        })?;
        if self.delete {
            sandbox.remove_checkpoint(&self.label)?;
            let (name, label) = (sandbox.name(), &self.label);
            let result = json!({"label": label, "deleted": true});
            return context.console.print(&result, || format!("deleted {label} of {name}"));
        }
        let saved = sandbox.checkpoint(&self.label)?;
        let (name, counts) = (sandbox.name(), text::counts(saved.counts.as_ref(), None));
        context.console.print(&saved, || format!("saved {name} as {}: {counts}", saved.label))
    }
}
