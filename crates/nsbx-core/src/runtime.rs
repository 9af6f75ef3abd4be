//! Getting the binary that a sandbox will run.

use std::fs::{self};
use std::os::unix::fs::MetadataExt;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_build::{Builder, Source};
use nsbx_snapshot::Digest;

use crate::error::IoContext;
use crate::launcher::Launcher;
use crate::layout::Layout;
use crate::{Error, ErrorKind, Provenance, Result, RuntimeKind, Settings, files};

/// Which binary a sandbox runs, when it is not live's own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Runtime {
    /// A copy of this file.
    Binary(Utf8PathBuf),
    /// What the profile's recipe builds from this source.
    Build(Source),
}

impl Runtime {
    /// With absolute paths, once it is known that they exist.
    pub(crate) fn checked(&self, settings: &Settings) -> Result<Self> {
        Ok(match self {
            Self::Build(source) => Self::Build(absolute(source, settings)),
            Self::Binary(typed) => {
                let path = settings.path(typed);
                let unusable = |problem: &str, hint: &str| {
                    Err(Error::new(ErrorKind::Boot, format!("{path} {problem}")).with_hint(hint))
                };
                match path.metadata().ok().filter(fs::Metadata::is_file) {
                    None => {
                        return unusable("is not a file", "give --binary the daemon's executable");
                    }
                    Some(meta) if meta.mode() & 0o111 == 0 => {
                        return unusable(
                            "is not executable",
                            "if it is the right file, `chmod +x` it",
                        );
                    }
                    Some(_) => Self::Binary(path),
                }
            }
        })
    }

    pub(crate) fn source(&self) -> Option<Source> {
        match self {
            Self::Build(source) => Some(source.clone()),
            Self::Binary(_) => None,
        }
    }
}

pub(crate) fn absolute(source: &Source, settings: &Settings) -> Source {
    match source {
        Source::Tree { path, .. } => Source::tree(settings.path(path)),
        Source::Branch { repo, reference, .. } => Source::branch(settings.path(repo), reference),
        other => other.clone(),
    }
}

/// A binary that has been put in a sandbox.
#[derive(Clone)]
pub(crate) struct Placed {
    pub(crate) sha256: Digest,
    pub(crate) source: Provenance,
}

impl Launcher {
    /// Builds or copies `runtime` to the new file `dest`.
    pub(crate) fn place(
        &self,
        runtime: &Runtime,
        layout: &Layout,
        dest: &Utf8Path,
    ) -> Result<Placed> {
        let (file, source) = match runtime {
            Runtime::Binary(path) => {
                (path.clone(), Provenance::of_file(RuntimeKind::Binary, path.clone()))
            }
            Runtime::Build(source) => {
                let built = self.build(source, layout)?;
                (built.binary, Provenance::of_build(built.record))
            }
        };
        install(&file, dest)?;
        Ok(Placed { sha256: Digest::of_file(dest)?, source })
    }

    fn build(&self, source: &Source, layout: &Layout) -> Result<nsbx_build::Built> {
        let (settings, spec, reporter) =
            (self.nsbx.settings(), self.profile.spec(), self.nsbx.reporter());
        let mut vars = settings.vars().clone();
        let spare = self.fence.spare_folders(settings, &layout.slot().home())?;
        vars.extend(spare.into_iter().map(|(name, dir)| (name.into(), dir.into())));
        let tools = nsbx_build::Tools::new(vars).wrapped(self.fence.prefix());
        let builder = Builder::new(tools, self.nsbx.object_cache())
            .fallback_repo(self.profile.repository(settings)?)
            .never_moving(self.live.binaries_past_and_present());

        let built = self
            .fence
            .enter(|| builder.build(&spec.build, source, &layout.build(), reporter))??;
        if !built.warnings.trim().is_empty() {
            reporter.note(built.warnings.trim_end());
        }
        Ok(built)
    }
}

/// Copies a binary to a new file: macOS kills a signed binary that is overwritten in place.
pub(crate) fn install(binary: &Utf8Path, dest: &Utf8Path) -> Result<()> {
    files::remove(dest)?;
    files::copy_with_mode(binary, dest, 0o755)
}

/// Changes whenever the file does, and costs no read.
pub(crate) fn stamp(binary: &Utf8Path) -> Result<String> {
    let meta = binary.metadata().at("inspect", binary)?;
    Ok(format!("{}-{}-{}.{}", meta.ino(), meta.size(), meta.ctime(), meta.ctime_nsec()))
}
