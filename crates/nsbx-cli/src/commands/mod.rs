//! The commands, one to a file.

mod build;
mod checkpoint;
mod completions;
mod create;
mod destroy;
mod dev;
mod dev_down;
mod dev_env;
mod diff;
mod doctor;
mod down;
mod env;
mod gc;
mod init;
mod list;
mod logs;
mod man;
mod promote;
mod reset;
mod rollback;
mod run;
mod runs;
mod status;
mod up;
mod validate;
mod watch_cutover;

use clap::Subcommand;
use nsbx_core::Result;

use crate::context::Context;
use crate::exit::Exit;

#[derive(Subcommand)]
pub(crate) enum Command {
    Up(up::Up),
    Create(create::Create),
    Run(run::Run),
    Build(build::Build),
    Validate(validate::Validate),
    Dev(dev::Dev),
    DevDown(dev_down::DevDown),
    DevEnv(dev_env::DevEnv),
    Promote(promote::Promote),
    Rollback(rollback::Rollback),
    List(list::List),
    Status(status::Status),
    Logs(logs::Logs),
    Runs(runs::Runs),
    Env(env::Env),
    Diff(diff::Diff),
    Checkpoint(checkpoint::Checkpoint),
    Reset(reset::Reset),
    Down(down::Down),
    Destroy(destroy::Destroy),
    Gc(gc::Gc),
    #[command(hide = true)]
    WatchCutover(watch_cutover::WatchCutover),
    Doctor(doctor::Doctor),
    Init(init::Init),
    Completions(completions::Completions),
    Man(man::Man),
}

impl Command {
    pub(crate) fn run(self, context: &Context<'_>) -> Result<Exit> {
        if !matches!(
            self,
            Self::Promote(_) | Self::Rollback(_) | Self::Doctor(_) | Self::WatchCutover(_)
        ) {
            crate::cutover::warn_if_unfinished(context);
        }
        match self {
            Self::Up(command) => command.run(context),
            Self::Create(command) => command.run(context),
            Self::Run(command) => command.run(context),
            Self::Build(command) => command.run(context),
            Self::Validate(command) => command.run(context),
            Self::Dev(command) => command.run(context),
            Self::DevDown(command) => command.run(context),
            Self::DevEnv(command) => command.run(context),
            Self::Promote(command) => command.run(context),
            Self::Rollback(command) => command.run(context),
            Self::WatchCutover(command) => command.run(context),
            Self::List(command) => command.run(context),
            Self::Status(command) => command.run(context),
            Self::Logs(command) => command.run(context),
            Self::Runs(command) => command.run(context),
            Self::Env(command) => command.run(context),
            Self::Diff(command) => command.run(context),
            Self::Checkpoint(command) => command.run(context),
            Self::Reset(command) => command.run(context),
            Self::Down(command) => command.run(context),
            Self::Destroy(command) => command.run(context),
            Self::Gc(command) => command.run(context),
            Self::Doctor(command) => command.run(context),
            Self::Init(command) => command.run(context),
            Self::Completions(command) => command.run(context),
            Self::Man(command) => command.run(context),
        }
    }

    /// `run` takes the rest of the line as it is, so `--json` may be hidden in that.
    pub(crate) fn asks_for_json(&self) -> bool {
        matches!(self, Self::Run(run) if run.asks_for_json())
    }
}
