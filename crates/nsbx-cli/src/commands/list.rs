use clap::Args;
use nsbx_core::{Entry, Error, Result, Sandbox, State};
use serde::Serialize;

use crate::overview::Overview;
use crate::{Context, Exit, text};

/// List the sandboxes, without contacting any daemon
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx list
  nsbx list --json | jq -r '.[] | select(.state == \"running\") | .name'")]
pub(crate) struct List {}

#[derive(Serialize)]
#[serde(untagged)]
enum Row {
    Sandbox {
        #[serde(flatten)]
        overview: Box<Overview>,
        disk_bytes: u64,
    },
    Other {
        name: String,
        state: State,
        #[serde(flatten)]
        nulls: Nulls,
        problem: String,
    },
}

/// Scripts rely on these fields, so a folder that is not a usable sandbox has them as nulls.
#[derive(Default, Serialize)]
struct Nulls {
    port: (),
    url: (),
    pid: (),
    data_dir: (),
    binary_sha256: (),
    fence: (),
}

impl List {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        context.nsbx.sweep();
        let rows = context.nsbx.list()?.filter_map(|entry| match entry {
            Entry::Sandbox(sandbox) => Some(Row::of(&sandbox).unwrap_or_else(|error| {
                Row::other(sandbox.name().to_string(), State::Unreadable, &error)
            })),
            Entry::Other { name, state, error, .. } => Some(Row::other(name, state, &error)),
            _ => None,
        });
        let rows: Vec<Row> = rows.collect();
        context.console.print(&rows, || match rows.is_empty() {
            true => "no sandboxes; `nsbx up` makes one".into(),
            false => describe(&rows),
        })
    }
}

const HEADER: [&str; 10] =
    ["NAME", "STATE", "PORT", "DAEMON", "AGE", "IDLE", "DISK", "VALIDATION", "EXPIRY", "SOURCE"];

/// Two columns are left out where they would tell the sandboxes apart in nothing.
fn describe(rows: &[Row]) -> String {
    let statuses = Vec::from_iter(rows.iter().filter_map(|row| match row {
        Row::Sandbox { overview, .. } => Some(&overview.status),
        Row::Other { .. } => None,
    }));
    let is_shown = |title: &str| match title {
        "DAEMON" => statuses.windows(2).any(|pair| pair[0].daemon != pair[1].daemon),
        "EXPIRY" => statuses.iter().any(|status| status.expires_at.is_some()),
        _ => true,
    };
    let shown_cells = |row: &Row| {
        let cells = HEADER.into_iter().zip(row.cells());
        cells.filter_map(|(title, cell)| is_shown(title).then_some(cell)).collect()
    };
    let header = Vec::from_iter(HEADER.into_iter().filter(|title| is_shown(title)));
    text::table(&header, rows.iter().map(shown_cells))
}

impl Row {
    fn of(sandbox: &Sandbox) -> Result<Self> {
        let overview = Overview::of(sandbox)?.into();
        Ok(Self::Sandbox { overview, disk_bytes: sandbox.disk_use()? })
    }

    fn other(name: String, state: State, error: &Error) -> Self {
        Self::Other { name, state, nulls: Nulls::default(), problem: error.describe() }
    }

    fn cells(&self) -> Vec<String> {
        match self {
            Self::Other { name, state, .. } => {
                vec![name.escape_debug().collect(), text::state(*state)]
            }
            Self::Sandbox { overview, disk_bytes } => {
                let status = &overview.status;
                vec![
                    status.name.to_string(),
                    text::state(status.state),
                    status.port.to_string(),
                    status.daemon.clone(),
                    text::time_from_now(status.created_at),
                    text::time_from_now(status.last_used_at),
                    text::bytes(*disk_bytes),
                    overview.validation.to_string(),
                    status.expires_at.map_or("never".into(), text::expiry),
                    status.source.to_string(),
                ]
            }
        }
    }
}
