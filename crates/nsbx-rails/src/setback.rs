//! Errors that are findings about a daemon, as opposed to reasons to give up the run.

use nsbx_core::{Error, ErrorKind, Fork, Result};

use crate::Outcome;

/// A measurement that several checks share, or what stood in its way.
pub(crate) type Reached<T> = Result<T, Setback>;

/// Such an error, in a form that can be kept and handed to each check that meets it.
#[derive(Clone, Debug)]
pub(crate) struct Setback {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    log: Option<String>,
}

impl Setback {
    /// Sets a finding aside, and passes any other error on.
    pub(crate) fn catch<T>(result: Result<T>) -> Result<Reached<T>> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(error) if is_fault(error.kind()) || is_doubt(error.kind()) => Ok(Err(Self {
                kind: error.kind(),
                message: error.describe(),
                // The others point at the sandbox's own daemon, which is not the one that failed.
                hint: error.hint().filter(|_| error.kind() != ErrorKind::NoReply).map(Into::into),
                log: error.output().map(Into::into),
            })),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn error(&self) -> Error {
        let error =
            Error::new(self.kind, &self.message).with_output(self.log.clone().unwrap_or_default());
        self.hint.iter().fold(error, Error::with_hint)
    }

    pub(crate) fn outcome(self) -> Outcome {
        let outcome = match is_fault(self.kind) {
            true => Outcome::judged(false, self.message),
            false => Outcome::inconclusive(self.message),
        };
        outcome.with_evidence(self.log.iter().flat_map(|log| log.lines())).with_evidence(self.hint)
    }
}

fn is_fault(kind: ErrorKind) -> bool {
    use ErrorKind::{Boot, ErrorReply, NoReply, NotRunning};
    matches!(kind, Boot | NotRunning | NoReply | ErrorReply)
}

fn is_doubt(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::BadReply | ErrorKind::Profile | ErrorKind::Live)
}

/// The measurement, or its setback as an error again.
pub(crate) fn reached<T>(stage: &Reached<T>) -> Result<&T> {
    stage.as_ref().map_err(Setback::error)
}

/// An error that makes a check inconclusive.
pub(crate) fn unmeasured(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Profile, cause)
}

/// The same, for a rail that needs something which the profile does not give.
pub(crate) fn lacking(key: &str, rail: &str) -> Error {
    unmeasured(format!("the profile has no `{key}`"))
        .with_hint(format!("set it, or give a reason in `checks.skip.{rail}`"))
}

/// What goes wrong with the stock binary on the snapshot says nothing about the candidate.
pub(crate) fn of_stock(error: Error) -> Error {
    if !is_fault(error.kind()) && !is_doubt(error.kind()) {
        return error;
    }
    let blamed =
        Error::new(ErrorKind::Live, format!("with the stock binary, {}", error.describe()))
            .with_output(error.output().unwrap_or_default());
    error.hint().into_iter().fold(blamed, Error::with_hint)
}

/// Fails, with the end of the log, if the daemon has died.
pub(crate) fn require_alive(fork: &Fork, when: &str) -> Result<()> {
    if fork.is_running() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::NotRunning, format!("the daemon died {when}"))
        .with_output(fork.log_tail()))
}
