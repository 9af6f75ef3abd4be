//! The record that ties a name to its repository, branch, worktree and sandbox.

use camino::{Utf8Path, Utf8PathBuf};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::refusal;
use crate::live::Protected;
use crate::lock::Lock;
use crate::record::Record;
use crate::{Error, ErrorKind, Name, Nsbx, Result, Sandbox, Source, files, paths};

/// `.nsbx-dev/NAME.json` in the state root. It outlives the sandbox, and stays while the branch does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Tie {
    pub(super) name: Name,
    /// The repository's main worktree.
    pub(super) repo: Utf8PathBuf,
    /// Resolved. `None` after `dev-down`, since the place may then be someone else's.
    pub(super) worktree: Option<Utf8PathBuf>,
    pub(super) branch: String,
    /// The full ref, or else the commit, at which the branch began.
    pub(super) base: Option<String>,
    /// False under `--no-engram`.
    pub(super) wants_sandbox: bool,
    /// Tells its sandbox from a later one of the same name.
    pub(super) sandbox_created_at: Option<Timestamp>,
    /// Live's places when `dev` ran, for a later shell that cannot find them.
    pub(super) protected: Protected,
}

impl Record for Tie {
    const FORMAT: u32 = 1;
}

/// The sandbox that has a tie's name.
pub(super) enum Namesake {
    Missing,
    Tied(Box<Sandbox>),
    Unrelated,
}

impl Tie {
    pub(super) fn find(nsbx: &Nsbx, name: &Name) -> Result<Option<Self>> {
        let file = file(nsbx, name);
        Self::read_if_present(&file).map_err(|error| match error.kind() {
            ErrorKind::Damaged => error.with_hint(format!(
                "remove that file; `nsbx dev {name}` then resumes the worktree"
            )),
            _ => error,
        })
    }

    pub(super) fn require(nsbx: &Nsbx, name: &Name) -> Result<Self> {
        Self::find(nsbx, name)?.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("there is no dev worktree called {name}"))
                .with_hint(format!(
                    "`nsbx dev {name}` makes or resumes one; `nsbx destroy {name}` removes a plain sandbox"
                ))
        })
    }

    /// The tie of the innermost worktree that holds `place`. A damaged tie hides only itself.
    pub(super) fn around(nsbx: &Nsbx, place: &Utf8Path) -> Result<Option<Self>> {
        let place = paths::resolve(place);
        Ok((files::entries(&folder(nsbx))?.iter())
            .filter(|file| file.extension() == Some("json"))
            .filter_map(|file| Self::read(file).ok())
            .filter(|tie| tie.worktree.as_ref().is_some_and(|top| place.starts_with(top)))
            .max_by(|a, b| a.worktree.cmp(&b.worktree)))
    }

    pub(super) fn lock(nsbx: &Nsbx, name: &Name) -> Result<Lock> {
        nsbx.lock(&format!(".dev-{name}"), name.as_str())
    }

    pub(super) fn save(&self, nsbx: &Nsbx) -> Result<()> {
        files::make_dir(&folder(nsbx))?;
        self.write(&file(nsbx, &self.name))
    }

    pub(super) fn forget(&self, nsbx: &Nsbx) -> Result<()> {
        files::remove(&file(nsbx, &self.name))
    }

    /// A sandbox is this tie's if `dev` made it, or if it builds from the worktree.
    pub(super) fn namesake(&self, nsbx: &Nsbx) -> Result<Namesake> {
        let sandbox = match nsbx.open(self.name.as_str()) {
            Ok(sandbox) => sandbox,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Namesake::Missing),
            Err(error) if error.kind() == ErrorKind::Foreign => return Ok(Namesake::Unrelated),
            Err(error) => return Err(error),
        };
        let manifest = sandbox.manifest();
        let builds_worktree = matches!(
            &manifest.build_from,
            Some(Source::Tree { path, .. }) if Some(paths::resolve(path)) == self.worktree
        );
        Ok(match builds_worktree || self.sandbox_created_at == Some(manifest.created_at) {
            true => Namesake::Tied(Box::new(sandbox)),
            false => Namesake::Unrelated,
        })
    }

    pub(super) fn other_repository(&self, repo: &Utf8Path) -> Error {
        let Self { name, repo: own, .. } = self;
        refusal(
            format!("{name} is a dev worktree of {own}, not of {repo}"),
            format!("use another name, or give --repo {own}"),
        )
    }
}

impl Nsbx {
    /// The name of the dev worktree that holds the current folder.
    pub(crate) fn surrounding_dev(&self) -> Result<Option<Name>> {
        let cwd = self.settings().cwd();
        // Only in a linked worktree is `.git` a file, so elsewhere no tie is read.
        if !cwd.ancestors().any(|folder| folder.join(".git").is_file()) {
            return Ok(None);
        }
        Ok(Tie::around(self, cwd)?.map(|tie| tie.name))
    }
}

fn folder(nsbx: &Nsbx) -> Utf8PathBuf {
    nsbx.settings().root.join(".nsbx-dev")
}

fn file(nsbx: &Nsbx, name: &Name) -> Utf8PathBuf {
    folder(nsbx).join(format!("{name}.json"))
}
