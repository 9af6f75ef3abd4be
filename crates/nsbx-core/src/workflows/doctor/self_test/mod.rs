//! `doctor --self-test`: tries each mechanism of the platform for real, on scratch files and ports.

mod fence;
mod processes;
mod storage;
pub(crate) mod subject;

use camino::Utf8Path;
use serde::Serialize;

use super::Finding;
use crate::base::{Error, ErrorKind, Result, StateRoot, files, paths};

/// What [`Nsbx::self_test`](crate::Nsbx::self_test) found. It names no user and no home folder.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SelfTest {
    /// nsbx's version, the system with its release, and the processor.
    pub platform: String,
    /// One for each mechanism.
    pub findings: Vec<Finding>,
}

/// What every part of the test is given.
struct Bench<'a> {
    root: &'a StateRoot,
    /// A scratch folder, with its links resolved.
    dir: &'a Utf8Path,
    /// The `nsbx` command, which is the program that is started and fenced.
    nsbx: &'a Utf8Path,
}

pub(crate) fn run(root: &StateRoot, scratch: &Utf8Path) -> Result<SelfTest> {
    let settings = root.settings();
    let nsbx = settings.nsbx_program.as_deref().ok_or_else(|| {
        Error::new(ErrorKind::Usage, "the self-test needs the `nsbx` command, to run it fenced")
            .with_hint("set `Settings::nsbx_program`")
    })?;
    type Part = fn(&Bench<'_>) -> Result<Vec<Finding>>;
    let parts: [(&str, Part); 3] =
        [("storage", storage::check), ("processes", processes::check), ("fence", fence::check)];
    let mut findings = Vec::new();
    for (name, check) in parts {
        root.reporter().step(&format!("trying the {name}"))?;
        let dir = paths::resolve(scratch).join(name);
        let found = files::make_dir(&dir).and_then(|()| check(&Bench { root, dir: &dir, nsbx }));
        findings.extend(found.unwrap_or_else(|error| vec![Finding::of_error(name, &error)]));
    }
    root.reporter().proceed()?;

    let private = [(&*paths::resolve(scratch), "SCRATCH"), (nsbx, "nsbx"), (settings.home(), "~")];
    for Finding { message, output, .. } in &mut findings {
        for text in output.iter_mut().chain([message]) {
            private.iter().for_each(|(path, name)| *text = text.replace(path.as_str(), name));
        }
    }
    Ok(SelfTest { platform: platform(), findings })
}

fn platform() -> String {
    let system = rustix::system::uname();
    let [name, release, processor] =
        [system.sysname(), system.release(), system.machine()].map(|it| it.to_string_lossy());
    let user = if rustix::process::geteuid().is_root() { "root" } else { "an ordinary user" };
    format!("nsbx {} on {name} {release}, {processor}, as {user}", env!("CARGO_PKG_VERSION"))
}

/// A finding that says `claim` if every check holds, and otherwise names the first that does not.
fn judged<const N: usize>(subject: &str, claim: &str, checks: [(bool, &str); N]) -> Finding {
    match checks.into_iter().find(|(holds, _)| !holds) {
        None => Finding::ok(subject, claim),
        Some((_, fault)) => Finding::problem(subject, fault),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workflows::doctor::Severity;

    #[test]
    fn a_mechanism_is_sound_only_if_every_check_holds() {
        let found = judged("a", "works", [(true, "first"), (false, "second"), (false, "third")]);
        assert_eq!((found.severity, &*found.message), (Severity::Problem, "second"));
        assert_eq!(judged("a", "works", [(true, "first")]).message, "works");
    }
}
