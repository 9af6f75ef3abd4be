//! What keeps the copies of one daemon away from live.

use camino::Utf8PathBuf;

use crate::base::{Error, ErrorKind, Result, StateRoot, token};
use crate::daemon::{Link, Runner};
use crate::live::observed::Found;
use crate::live::{Live, Protected, Reserve, Setup};
use crate::profile::Profile;
use crate::sandbox::config_edits::ConfigEdits;
use crate::sandbox::spares::SparesLink;
use crate::sandbox::{Sandbox, Scratch, Store, known_lives, links, store_copy};
use crate::supervise::Fence;

/// A daemon's profile, its live, and the fence around that. Launching a copy, copying a store and
/// building a binary each need one, so none of them can begin before the guards have passed.
#[derive(Clone)]
pub struct Isolation {
    pub(super) root: StateRoot,
    pub(super) profile: Profile,
    /// Live with all that is protected now: what it holds, and every other live in the state root.
    pub(super) live: Live,
    /// Live as its job and profile declare it, which is what a sandbox stores.
    pub(super) declared: Live,
    pub(super) fence: Fence,
    pub(super) reserve: Reserve,
    pub(super) link: Option<Link>,
    pub(super) config_edits: Option<ConfigEdits>,
    pub(super) spares: SparesLink,
    /// A rehearsal's job, whose store is copied in place of live's.
    pub(super) throwaway: Option<Box<Live>>,
}

impl Isolation {
    /// Refuses a state root that overlaps live, and a missing fence that the profile demands.
    pub(crate) fn new(root: &StateRoot, profile: Profile, live: Live) -> Result<Self> {
        live.protected.refuse_folder("the state root", root.path())?;
        let (mut declared, mut live) = (live.clone(), with_all_protected(root, &profile, live)?);
        if declared.setup.is_none()
            && let Some(setup) = Setup::of(&live, &profile)?
        {
            // The config may name more of live's places.
            declared.setup = Some(setup);
            live = with_all_protected(root, &profile, declared.clone())?;
        }
        let fence = live.fence(root.settings());
        if profile.spec().fence.required && !fence.report().is_complete() {
            let message =
                format!("the profile requires the whole fence, and it is: {}", fence.report());
            return Err(Error::new(ErrorKind::FenceRequired, message)
                .with_hint("remove the cause, or set `fence.required = false` in the profile"));
        }
        if root.settings().whole_fence_for_agent && !fence.report().is_complete() {
            let message = format!("an agent needs the whole fence, and it is: {}", fence.report());
            return Err(Error::new(ErrorKind::FenceRequired, message)
                .with_hint("a person can accept that, with `nsbx mcp --allow-partial-fence`"));
        }
        fence.prepare();
        let reserve = Reserve::new(root, &live.data_dir);
        let (root, link, config_edits, throwaway) = (root.clone(), None, None, None);
        Ok(Self {
            root,
            profile,
            live,
            declared,
            fence,
            reserve,
            link,
            config_edits,
            spares: SparesLink::default(),
            throwaway,
        })
    }

    /// All that it keeps copies away from: what live declares and holds, and the other lives.
    pub fn protected(&self) -> &Protected {
        &self.live.protected
    }

    /// The same, for copies that call the sandbox to which `sandbox` is linked.
    #[doc(hidden)]
    pub fn linked_like(self, sandbox: &Sandbox) -> Result<Self> {
        Ok(Self { link: links::of(&self.root, &sandbox.dir)?, ..self })
    }

    /// The same, for forks of `sandbox`: they have its link, and the edits in its config files.
    pub(crate) fn for_forks_of(self, sandbox: &Sandbox) -> Result<Self> {
        Self { config_edits: ConfigEdits::of(sandbox)?, spares: sandbox.spares.clone(), ..self }
            .linked_like(sandbox)
    }

    /// Live's config files whose copies differ from what the profile makes of them.
    #[doc(hidden)]
    pub fn edited_config(&self) -> Vec<Utf8PathBuf> {
        self.config_edits.iter().flat_map(ConfigEdits::files).map(Into::into).collect()
    }

    /// Copies live's store as for a new sandbox, to the folder `data` in the result.
    #[doc(hidden)]
    pub fn copy_of_live(&self) -> Result<Scratch> {
        let scratch = Scratch::new(&self.root)?;
        store_copy::copy(self, &Store::of_live(self), &scratch.path().join("data"), None)?;
        Ok(scratch)
    }

    /// The key for a new copy.
    pub(super) fn new_key(&self) -> Result<String> {
        match self.profile.spec().launch.keep_key {
            true => Ok(self.live.key.clone().unwrap_or_default()),
            false => token::random_hex(),
        }
    }

    /// Client programs reach a copy from inside the fence.
    pub(super) fn runner(&self) -> Runner {
        self.live.runner_in(self.fence.clone())
    }

    /// Adds places that turned out to be live's, such as the targets of links in its store.
    pub(crate) fn protect(&mut self, paths: Vec<Utf8PathBuf>) {
        if !paths.is_empty() {
            self.declared.protected.paths.extend(paths.clone());
            self.live.protected.paths.extend(paths);
            self.fence = self.live.fence(self.root.settings());
        }
    }
}

/// Adds what live holds, or held when it last ran, and all that the other known lives have.
pub(crate) fn with_all_protected(
    root: &StateRoot,
    profile: &Profile,
    mut live: Live,
) -> Result<Live> {
    live.observe(profile);
    if !matches!(live.observed.found, Found::Running(_)) {
        live.observed.held.extend(known_lives::last_held(root, &live)?);
        live.protected.extend(live.observed.held.clone());
    }
    let chosen = known_lives::of_chosen_profile(root, profile);
    for mut other in known_lives::others(root, Some(&live))?.into_iter().chain(chosen) {
        // Only this live's store is redirected to a copy, so the others count as plain paths.
        other.declared.stores.retain(|store| !live.protected.stores.contains(store));
        live.protected.paths.append(&mut other.declared.stores);
        live.protected.extend(other.declared);
        live.protected.extend(other.held);
        live.job.manager_sockets.extend(other.manager_sockets);
    }
    Ok(live)
}

/// What is protected when there is no sandbox to go by, as far as it can be read.
pub(crate) fn all_protected(root: &StateRoot) -> Protected {
    let mut protected = Protected::discover(root.settings());
    for known in known_lives::others(root, None).unwrap_or_default() {
        protected.extend(known.declared);
        protected.extend(known.held);
    }
    protected
}
