//! The commands, one to a file.

mod bisect;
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
mod history;
mod init;
mod list;
mod logs;
mod man;
mod mcp;
mod promote;
mod prune;
mod refresh;
mod reset;
mod rollback;
mod run;
mod run_throwaway;
mod runs;
mod self_test_subject;
mod status;
mod ttl;
mod up;
mod validate;
mod watch_cutover;
mod watch_disk;

use clap::Subcommand;
use nsbx_core::Result;

use crate::{Context, Exit};

/// Declares the subcommands in the order of `--help`. Each one's arguments have a `run` method.
macro_rules! commands {
    ($($variant:ident($args:ty),)*) => {
        #[derive(Subcommand)]
        pub(crate) enum Command {
            $($variant($args),)*
        }

        impl Command {
            pub(crate) fn run(self, context: &Context) -> Result<Exit> {
                match self {
                    $(Self::$variant(args) => args.run(context),)*
                }
            }
        }
    };
}

commands! {
    Up(up::Up),
    Create(create::Create),
    Run(run::Run),
    Build(build::Build),
    Validate(validate::Validate),
    Bisect(bisect::Bisect),
    Dev(dev::Dev),
    DevDown(dev_down::DevDown),
    DevEnv(dev_env::DevEnv),
    Promote(promote::Promote),
    Rollback(rollback::Rollback),
    History(history::History),
    Prune(prune::Prune),
    List(list::List),
    Status(status::Status),
    Logs(logs::Logs),
    Runs(runs::Runs),
    Env(env::Env),
    Diff(diff::Diff),
    Checkpoint(checkpoint::Checkpoint),
    Reset(reset::Reset),
    Refresh(refresh::Refresh),
    Down(down::Down),
    Destroy(destroy::Destroy),
    Ttl(ttl::Ttl),
    Gc(gc::Gc),
    WatchCutover(watch_cutover::WatchCutover),
    WatchDisk(watch_disk::WatchDisk),
    RunThrowaway(run_throwaway::RunThrowaway),
    SelfTestSubject(self_test_subject::SelfTestSubject),
    Mcp(mcp::Mcp),
    Doctor(doctor::Doctor),
    Init(init::Init),
    Completions(completions::Completions),
    Man(man::Man),
}

/// Some commands deal with an unfinished cutover themselves, and nobody reads a watcher's warnings.
pub(crate) fn warns_of_unfinished_cutover(command: &Command) -> bool {
    use Command::{Doctor, Promote, Rollback, RunThrowaway, WatchCutover, WatchDisk};
    !matches!(
        command,
        Promote(_) | Rollback(_) | Doctor(_) | WatchCutover(_) | WatchDisk(_) | RunThrowaway(_)
    )
}

/// clap does not parse the trailing words of `run`, and `--json` may be among them.
pub(crate) fn asks_for_json(command: &Command) -> bool {
    matches!(command, Command::Run(run) if run.asks_for_json())
}
