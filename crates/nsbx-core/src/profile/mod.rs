//! Everything particular to one daemon, as data: a [`Profile`], and its keys in [`spec`].

pub(crate) mod built_in;
mod file;
mod rules;
mod selector;
pub mod spec;
mod vars;

use std::sync::Arc;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_snapshot::{Digest, Patterns, Rules};
use serde::Serialize;
use toml::{Table, Value};

use self::file::ProfileFile;
use self::rules::Violation;
pub use self::selector::Selector;
pub(crate) use self::selector::{Step, select};
use self::spec::Spec;
use crate::base::{Error, ErrorKind, Result, Settings, files, template};

/// The size in bytes past which a config file is neither rewritten for a copy nor backed up.
pub const LARGEST_CONFIG: u64 = 1 << 20;

const FORMAT: u32 = 1;
const LONGEST_EXTENDS_CHAIN: usize = 8;

/// A description of one daemon: where live is, how to launch a copy and how to talk to it.
#[derive(Clone)]
pub struct Profile {
    spec: Arc<Spec>,
    /// The merged TOML, with `extends` applied and paths made absolute.
    text: Arc<str>,
}

impl Profile {
    /// Reads a profile file, and those that it extends.
    pub fn load(path: impl AsRef<Utf8Path>, settings: &Settings) -> Result<Self> {
        Self::from_file(ProfileFile::read(&settings.path(path), settings)?, settings)
    }

    /// The profile for new sandboxes: see [`Settings::profile`].
    pub(crate) fn chosen(settings: &Settings) -> Result<Self> {
        match Self::chosen_file(settings) {
            Some(path) => Self::load(path, settings),
            None => Self::built_in(settings),
        }
    }

    pub(crate) fn built_in(settings: &Settings) -> Result<Self> {
        Self::built_in_called(built_in::DEFAULT, settings)
    }

    pub(crate) fn built_in_called(name: &str, settings: &Settings) -> Result<Self> {
        Self::from_text("the built-in profile".into(), format!("extends = {name:?}"), settings)
    }

    /// A profile that is not on disk yet. `file` names it in errors.
    pub(crate) fn from_text(file: &Utf8Path, text: String, settings: &Settings) -> Result<Self> {
        Self::from_file(ProfileFile::parse(file.to_owned(), text, settings)?, settings)
    }

    /// This profile with the TOML in `lines` applied on top.
    pub(crate) fn amended(&self, lines: &str, settings: &Settings) -> Result<Self> {
        let file =
            |text: &str| ProfileFile::parse("the amendment".into(), text.to_owned(), settings);
        Self::from_chain(&[file(lines)?, file(&self.text)?])
    }

    /// This profile with `keys` as the whole of the table `name`.
    pub(crate) fn with_table(
        &self,
        name: &str,
        keys: impl Serialize,
        settings: &Settings,
    ) -> Result<Self> {
        let invalid =
            || Error::new(ErrorKind::Profile, format!("cannot replace the profile's `{name}`"));
        let mut table: Table = self.text.parse().map_err(|cause| invalid().caused_by(cause))?;
        table.insert(
            name.into(),
            Value::try_from(keys).map_err(|cause| invalid().caused_by(cause))?,
        );
        Self::from_text("the changed profile".into(), table.to_string(), settings)
    }

    /// The value that is written for a dotted key.
    pub(crate) fn value_of(&self, key: &str) -> Option<Value> {
        let top = Value::Table(self.text.parse().ok()?);
        key.split('.').try_fold(&top, |value, part| value.get(part)).cloned()
    }

    /// The file that is used when no other is named.
    pub(crate) fn default_file(settings: &Settings) -> Utf8PathBuf {
        settings.root.join("nsbx.toml")
    }

    /// The file that new sandboxes take their profile from, or `None` for the built-in one.
    pub fn chosen_file(settings: &Settings) -> Option<Utf8PathBuf> {
        let in_root = || Some(Self::default_file(settings)).filter(|path| path.exists());
        settings.profile.clone().or_else(in_root)
    }

    /// The daemon's name, which is also the name of a sandbox's binary.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// Changes with any key, and not with comments, layout or how files extend each other.
    pub fn digest(&self) -> Digest {
        Digest::of_bytes(self.text.as_bytes())
    }

    /// Whether it needs `create --link`.
    pub fn uses_link(&self) -> bool {
        template::placeholders(&self.text).any(|(_, name)| name.starts_with("link."))
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// Its keys.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// How the store's files are copied while they are being written.
    pub fn copy_rules(&self) -> Result<Rules> {
        let store = &self.spec.store;
        let limit = Duration::from_secs(store.settle_secs.into());
        Ok(Rules::new(Patterns::new(&store.exclude)?, Patterns::new(&store.logs)?, limit))
    }

    /// The files in a store that are not its data: its config, and what a copy leaves out.
    pub fn non_data_files(&self) -> Result<Patterns> {
        let store = &self.spec.store;
        Ok(Patterns::new(&[&store.exclude[..], &store.config[..]].concat())?)
    }

    /// The memory bound, if a variable or the profile sets one.
    pub fn rss_bound_mb(&self, settings: &Settings) -> Option<u64> {
        settings.rss_bound_mb.or(self.spec.checks.rss_bound_mb)
    }

    /// How long a sandbox's daemon gets between SIGTERM and SIGKILL.
    pub fn stop_grace(&self) -> Duration {
        Duration::from_secs(self.spec.launch.stop_secs.into())
    }

    /// The daemon's repository, if a variable or the profile names one.
    pub fn repository(&self, settings: &Settings) -> Result<Option<Utf8PathBuf>> {
        Ok(settings.path_var(&self.spec.dev.repo_var)?.or(self.spec.dev.repo.clone()))
    }

    /// Writes it durably, as one file that extends no other.
    pub fn save_as(&self, path: &Utf8Path) -> Result<()> {
        files::write_durably(path, self.text.as_bytes())
    }

    fn from_file(top: ProfileFile, settings: &Settings) -> Result<Self> {
        let mut chain = vec![top];
        while let Some(child) = chain.last().filter(|file| !file.extends().is_empty()) {
            if chain.len() == LONGEST_EXTENDS_CHAIN {
                let problem = "the profiles extend each other in a circle";
                return Err(child
                    .error_at_key("extends", problem)
                    .with_hint("remove one `extends`"));
            }
            let parent = match built_in::below(child.extends(), &chain, settings)? {
                Some(parent) => parent,
                None => ProfileFile::read(&child.absolute(child.extends(), settings), settings)?,
            };
            chain.push(parent);
        }
        Self::from_chain(&chain)
    }

    /// Merges and checks the files. Each one overrides those after it.
    fn from_chain(chain: &[ProfileFile]) -> Result<Self> {
        let mut table = Table::new();
        for file in chain.iter().rev() {
            merge(&mut table, &file.table);
        }
        table.remove("extends");
        table.insert("format".into(), FORMAT.into());
        let text = table.to_string();
        let parse = |table: Table| {
            table.try_into::<Spec>().map_err(|cause| {
                Error::new(ErrorKind::Profile, "the merged profile is not valid").caused_by(cause)
            })
        };
        let explain = |Violation { key, problem, hint }| {
            let file = chain.iter().find(|file| file.offset_of(&key).is_some());
            file.unwrap_or(&chain[0]).error_at_key(&key, &problem).with_hint(hint)
        };
        let vars = parse(table.clone())?.vars;
        vars::fill(&mut table, &vars).map_err(explain)?;
        let spec = parse(table)?;
        rules::check(&spec).map_err(explain)?;
        Ok(Self { spec: Arc::new(spec), text: text.into() })
    }
}

// Only the name is shown, because `live.env` may hold secrets.
impl std::fmt::Debug for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Profile").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// Tables merge key by key; any other value, a list too, is replaced whole.
fn merge(base: &mut Table, over: &Table) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (Some(Value::Table(inner)), Value::Table(value)) => merge(inner, value),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

#[cfg(test)]
mod tests;
