use std::fs::File;
use std::io;

use camino::Utf8PathBuf;
use clap::Args;
use nsbx_core::files::IoContext;
use nsbx_core::internal::shell;
use nsbx_core::{Result, RunRecord, Sandbox};
use serde::Serialize;

use crate::args::OptionalName;
use crate::text::{self, BAD, FAINT, labelled, paint};
use crate::{Console, Context, Exit, log_file};

const LONGEST_COMMAND: usize = 60;

/// List a sandbox's past runs, or show one again with its output
#[derive(Args)]
#[command(after_help = "\
Examples:
  nsbx runs trial
  nsbx runs trial 3")]
pub(crate) struct Runs {
    #[command(flatten)]
    sandbox: OptionalName,
    /// The run to show
    id: Option<u64>,
}

/// A run with its output. The files hold all of it, and the strings hold the last mebibyte.
#[derive(Serialize)]
pub(super) struct WithOutput<'a> {
    #[serde(flatten)]
    run: &'a RunRecord,
    stdout: String,
    stderr: String,
    stdout_file: Utf8PathBuf,
    stderr_file: Utf8PathBuf,
}

impl<'a> WithOutput<'a> {
    pub(super) fn of(sandbox: &Sandbox, run: &'a RunRecord) -> Result<Self> {
        let [stdout_file, stderr_file] = sandbox.run_output(run);
        let (stdout, stderr) = (log_file::tail(&stdout_file)?, log_file::tail(&stderr_file)?);
        Ok(Self { run, stdout, stderr, stdout_file, stderr_file })
    }
}

impl Runs {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let Self { mut sandbox, mut id } = self;
        // A lone number is a run of the implied sandbox, unless a sandbox has that name.
        if let (Some(name), None) = (&sandbox.name, id)
            && let Ok(number) = name.parse()
            && context.nsbx.open(name).is_err()
        {
            (sandbox.name, id) = (None, Some(number));
        }
        let sandbox = sandbox.open(&context.nsbx)?;
        if let Some(id) = id {
            return show(&context.console, &sandbox, &sandbox.past_run(id)?);
        }
        let runs = sandbox.runs()?;
        let header = ["RUN", "AGE", "EXIT", "TIME", "BINARY", "COUNTS AFTER", "COMMAND"];
        context.console.print(&runs, || match runs.is_empty() {
            true => format!("{} has no runs yet", sandbox.name()),
            false => text::table(&header, runs.iter().map(cells)),
        })
    }
}

fn show(console: &Console, sandbox: &Sandbox, run: &RunRecord) -> Result<Exit> {
    if console.json {
        return console.print(&WithOutput::of(sandbox, run)?, String::new);
    }
    let about = format!("at {:.0}, against binary {}", run.started_at, run.binary_sha256.short());
    let command = text::literal(&shell::line(&run.command));
    console.eprint(&format!("$ {command}\n{}", paint(FAINT, about)));
    let [stdout, stderr] = sandbox.run_output(run).map(|path| File::open(&path).at("open", &path));
    Console::check_write(log_file::copy_rest(&mut stdout?, &mut io::stdout()))?;
    Console::check_write(log_file::copy_rest(&mut stderr?, &mut io::stderr()))?;
    summarise(console, run);
    Ok(Exit::DONE)
}

/// Prints a run's exit code, its time and any change in the counts on standard error.
pub(super) fn summarise(console: &Console, run: &RunRecord) {
    let change = match (&run.before, &run.after) {
        (before, after) if before == after => String::new(),
        (_, None) => "; the daemon gave no counts afterwards".into(),
        (before, after) => format!("; now {}", text::counts(after.as_ref(), before.as_ref())),
    };
    let (id, code, time) = (run.id, run.exit_code, text::seconds(run.wall_secs));
    console.eprint(&paint(FAINT, format!("run {id}: exit {code} in {time}{change}")));
    let failure = match run.http_status.filter(|_| run.is_error_reply()) {
        // The failure quotes the reply, which has just been printed.
        Some(status) => Some(format!("the daemon answered with an error (HTTP {status})")),
        None => run.failure.clone(),
    };
    failure.iter().for_each(|error| console.eprint(&labelled(BAD, "error:", error)));
}

fn cells(run: &RunRecord) -> Vec<String> {
    let command = shell::line(&run.command).replace(char::is_control, " ");
    vec![
        run.id.to_string(),
        text::time_from_now(run.started_at),
        run.exit_code.to_string(),
        text::seconds(run.wall_secs),
        run.binary_sha256.short(),
        text::counts(run.after.as_ref(), run.before.as_ref()),
        command.chars().take(LONGEST_COMMAND).collect(),
    ]
}
