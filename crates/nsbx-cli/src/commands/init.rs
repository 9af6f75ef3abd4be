use camino::Utf8PathBuf;
use clap::Args;
use nsbx_core::internal::shell;
use nsbx_core::{JobSource, Profile, Result};
use serde_json::json;

use crate::{Context, Exit, text};

/// Write a commented profile, filled in from live's plist or systemd unit
///
/// A job that looks like engram gets a file that extends the built-in profile. For any other, what
/// cannot be inferred is marked TODO. No secret is copied, and live is not contacted.
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx init                       From the usual engram job, or a blank form
  nsbx init --plist ~/Library/LaunchAgents/my.daemon.plist
  nsbx init --unit etcd --system etcd.toml
  nsbx init --unit meilisearch -  Only print it")]
pub(crate) struct Init {
    /// Where to write it, or - for standard output [default: nsbx.toml in the state root]
    #[arg(value_name = "FILE")]
    file: Option<Utf8PathBuf>,
    /// Read this launchd job
    #[arg(long, value_name = "FILE", conflicts_with = "unit")]
    plist: Option<Utf8PathBuf>,
    /// Read this unit of your own systemd
    #[arg(long, value_name = "NAME")]
    unit: Option<String>,
    /// The unit is the system's
    #[arg(long, requires = "unit", conflicts_with = "plist")]
    system: bool,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

impl Init {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let nsbx = &context.nsbx;
        let unit = if self.system { JobSource::SystemUnit } else { JobSource::UserUnit };
        let draft = nsbx.draft_profile(self.plist.map(JobSource::Plist).or(self.unit.map(unit)))?;
        let path = match self.file.as_deref() {
            Some(file) if file == "-" => None,
            file => Some(nsbx.save_profile(&draft, file, self.force)?),
        };
        let result = json!({"path": path, "todo": draft.todo, "text": draft.text});
        context.console.print(&result, || {
            let Some(path) = &path else { return text::literal(&draft.text) };
            let todo = match draft.todo.as_slice() {
                [] => String::new(),
                keys => format!("\nsupply what is marked TODO: {}", keys.join(", ")),
            };
            let option = match Profile::chosen_file(nsbx.settings()).as_ref() == Some(path) {
                true => String::new(),
                false => format!(" --profile {}", shell::quoted(path)),
            };
            format!("wrote {path}{todo}\nnext: `nsbx doctor{option}`")
        })
    }
}
