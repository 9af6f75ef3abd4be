use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};

use camino::Utf8PathBuf;
use clap::{Args, Parser};
use nsbx_core::files::IoContext;
use nsbx_core::{Client, Error, ErrorKind, Request, Result, RunRecord, Sandbox, Streams, files};

use super::runs::{self, WithOutput};
use crate::args::OptionalName;
use crate::{Context, Exit};

const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

/// Send a request to a sandbox, or run a fenced command against it
///
/// `api [METHOD] PATH [JSON]` sends a GET, or a POST if there is a body, and adds the key. The
/// body may be @FILE, or - for standard input. Standard output is the reply, byte for byte.
///
/// Anything else is a command. It gets SBX_URL, SBX_PORT, SBX_KEY, SBX_DATA, SBX_BIN and the
/// profile's exports, and nsbx exits with its status.
///
/// The counts before and after, and the time, go to standard error and to `nsbx runs`.
#[derive(Args)]
#[command(
    override_usage = "nsbx run [NAME] [OPTIONS] api [METHOD] <PATH> [JSON]\n       nsbx run [NAME] [OPTIONS] [--] <COMMAND>..."
)]
#[command(after_help = "\
Examples:
  nsbx run trial api /api/stats
  nsbx run trial api /api/nodes '{\"content\": \"hello\"}'
  nsbx run trial api DELETE /api/nodes/ID
  nsbx run trial -- sh -c 'curl $SBX_URL/health'
  nsbx run trial -- $SHELL                          A fenced shell
  nsbx run trial --record calls.jsonl -- make test  Save its requests")]
pub(crate) struct Run {
    #[command(flatten)]
    sandbox: OptionalName,
    /// Add each request that reaches the sandbox, with its reply, to this recording
    #[arg(long, value_name = "FILE")]
    record: Option<Utf8PathBuf>,
    /// `api` and a request, or a command and its arguments
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct ApiArgs {
    #[arg(required = true, num_args = 1..=3, value_name = "PATH")]
    words: Vec<String>,
    #[arg(short = 'X', long)]
    method: Option<String>,
    #[arg(long)]
    json: bool,
}

enum Action {
    Request(Request),
    Command(Vec<OsString>),
}

impl Action {
    fn perform(&self, sandbox: &Sandbox, is_json: bool) -> Result<RunRecord> {
        let (mut stdout, mut stderr) = (io::stdout(), io::stderr());
        match self {
            Self::Request(request) if is_json => sandbox.run_api(request, &mut io::sink()),
            Self::Request(request) => print_reply(sandbox, request),
            Self::Command(words) if is_json => {
                sandbox.run(words, Streams::Pipes(&mut io::stderr(), &mut stderr))
            }
            Self::Command(words) if is_foreground_job() => {
                sandbox.run(words, Streams::Terminal(&mut stdout))
            }
            Self::Command(words) => sandbox.run(words, Streams::Pipes(&mut stdout, &mut stderr)),
        }
    }
}

impl Run {
    pub(super) fn asks_for_json(&self) -> bool {
        let is_api = self.words.first().is_some_and(|w| w == "api")
            || self.sandbox.name.as_deref() == Some("api");
        is_api && self.words.iter().any(|word| word == "--json")
    }

    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let file = self.record.clone();
        let (name, action) = self.interpret(context)?;
        let (sandbox, console) = (name.open(&context.nsbx)?, &context.console);
        let perform = |sandbox: &Sandbox| action.perform(sandbox, console.json);
        let record =
            file.map_or_else(|| perform(&sandbox), |file| sandbox.recording_to(&file, perform))?;
        runs::summarise(console, &record);
        if console.json {
            console.print(&WithOutput::of(&sandbox, &record)?, String::new)?;
        }
        Ok(Exit::of_command(record.exit_code))
    }

    /// clap takes the first word as the name, even if it is `api` or comes after `--`.
    fn interpret(self, context: &Context) -> Result<(OptionalName, Action)> {
        let Self { sandbox: OptionalName { mut name }, mut words, .. } = self;
        let after_dashes =
            std::env::args_os().skip_while(|word| word != "--").count().checked_sub(1);
        let dashes_first = name.is_some() && after_dashes == Some(words.len() + 1);
        let is_bare_api = name.as_deref() == Some("api")
            && after_dashes.is_none()
            && words.first().is_none_or(|word| word != "api");
        if dashes_first || is_bare_api {
            words.splice(0..0, name.take().map(OsString::from));
        }
        let action = match words.split_first() {
            Some((first, rest)) if first == "api" && after_dashes != Some(words.len()) => {
                Action::Request(request(rest, context)?)
            }
            Some(_) => Action::Command(words),
            None => {
                return Err(Error::new(ErrorKind::Usage, "there is nothing to run")
                    .with_hint("use `nsbx run NAME api PATH` or `nsbx run NAME -- COMMAND`"));
            }
        };
        Ok((OptionalName { name }, action))
    }
}

fn request(words: &[OsString], context: &Context) -> Result<Request> {
    let api = ApiArgs::try_parse_from(words).map_err(|error| crate::usage_error(&error))?;
    let (method, rest) = match api.words.as_slice() {
        [method, rest @ ..] if !rest.is_empty() && METHODS.contains(&&*method.to_uppercase()) => {
            (Some(method), rest)
        }
        all => (api.method.as_ref(), all),
    };
    let request = match rest {
        [path] => Request::new(path),
        [path, body] => Request::new(path).with_body(read_body(body, context)?)?,
        _ => {
            return Err(Error::new(ErrorKind::Usage, "`api` takes a path and at most one body")
                .with_hint("quote the body, as in '{\"key\": \"value\"}'"));
        }
    };
    method.into_iter().try_fold(request, |request, method| request.with_method(method))
}

fn read_body(typed: &str, context: &Context) -> Result<String> {
    let text = |source: &mut dyn Read| {
        String::from_utf8(files::read_up_to(source, Client::LARGEST_BODY)?)
            .map_err(io::Error::other)
    };
    let read = match (typed, typed.strip_prefix('@')) {
        ("-" | "@-", _) => text(&mut io::stdin()).at("read the body from", "standard input".into()),
        (_, Some(file)) => {
            let path = context.nsbx.settings().path(file);
            File::open(&path).and_then(|mut file| text(&mut file)).at("read the body from", &path)
        }
        (_, None) => Ok(typed.to_owned()),
    };
    read.map_err(|error| error.with_hint("give JSON saved as UTF-8, of at most 16 MiB"))
}

fn print_reply(sandbox: &Sandbox, request: &Request) -> Result<RunRecord> {
    let record = sandbox.run_api(request, &mut io::stdout())?;
    // Most replies lack a final newline. It goes to standard error, to keep the reply exact.
    let place = |stream| rustix::fs::fstat(stream).ok().map(|it| (it.st_dev, it.st_ino));
    if place(rustix::stdio::stdout()) == place(rustix::stdio::stderr()) {
        let _ = writeln!(io::stderr());
    }
    Ok(record)
}

/// Whether nsbx runs in the foreground of a terminal. A background job must not take it over.
fn is_foreground_job() -> bool {
    let foreground = rustix::termios::tcgetpgrp(rustix::stdio::stdin());
    io::stdout().is_terminal()
        && io::stderr().is_terminal()
        && foreground == Ok(rustix::process::getpgrp())
}
