//! A throwaway job: a fenced copy of live that the service manager runs, to rehearse a cutover on.
//!
//! It lives in a scratch folder, and the manager starts nsbx, which enters the fence and then becomes
//! the daemon. So it is launched and confined as any other copy, whatever live's own job says.

mod launch;
mod record;
pub(super) mod unload;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};

pub(crate) use self::launch::become_daemon;
use self::record::{BINARY_VAR, FOLDER_VAR, Folder, ThrowawayRecord};
use crate::base::{Error, ErrorKind, Record, Result, Settings, StateRoot, files};
use crate::live::systemd::Unit;
use crate::live::{Live, ThrowawayPlace};
use crate::profile::Profile;
use crate::profile::spec::{LiveSpec, Manager};
use crate::sandbox::{
    Halt, Isolation, Sandbox, Scratch, Store, boot, disk_watcher, links, store_copy, user_access,
    warnings,
};
use crate::supervise::{Process, ProcessTree, port};

/// The caller's variables by which nsbx finds its state and its tools when the manager starts it.
const PASSED_ON: [&str; 2] = ["PATH", "XDG_RUNTIME_DIR"];
const BETWEEN_DAEMONS: Duration = Duration::from_millis(20);

/// Dropping it unloads the job and removes all its files. So does the next sweep after a kill.
pub struct Throwaway {
    isolation: Isolation,
    record: ThrowawayRecord,
    folder: Folder,
    profile: Profile,
    /// The disk is watched for as long as this is held.
    _watched: Arc<()>,
    _scratch: Scratch,
}

/// What the caller must write as a job, in its manager's syntax.
pub struct ThrowawayJob {
    /// The launchd label or systemd unit.
    pub label: String,
    /// The file to write.
    pub file: Utf8PathBuf,
    /// The program, and its one argument.
    pub command: [String; 2],
    /// The variables.
    pub env: BTreeMap<String, String>,
}

impl Throwaway {
    /// Copies the store of `live` into `scratch`. The manager is not told of it yet.
    pub fn of(sandbox: &Sandbox, live: &Live, scratch: Scratch) -> Result<Self> {
        let (root, folder) = (&sandbox.root, Folder(scratch.path().to_owned()));
        let isolation = Isolation::new(root, sandbox.profile().clone(), live.clone())?;
        let (settings, dir) = (root.settings(), folder.daemon_dir());
        warnings::weak_fence(root.reporter(), isolation.fence.report());
        store_copy::copy(&isolation, &Store::of_live(&isolation), &dir.data(), None)?;
        store_copy::redirect_config(&isolation, &dir.data(), None, &dir.data())?;
        user_access::give(&isolation, &[&dir.data()])?;

        let port = port::unused_port(|port| !isolation.live.protected.has_port(port))?;
        let places = boot::places(&isolation, &dir, port)?;
        let drop_ins = || Unit::named_by(&isolation.profile.spec().live)?.drop_in_dir(settings);
        let drop_ins = (live.manager == Manager::Systemd).then(drop_ins).transpose()?;
        let record = ThrowawayRecord {
            owner: ProcessTree::led_by(Process::current()?),
            live: isolation.live.clone(),
            link: links::of(root, &sandbox.dir)?,
            is_fenced: settings.fence,
            port,
            key: isolation.new_key()?,
            places,
            units: drop_ins.map(|dir| files::parent(&dir).to_owned()),
            scope: isolation.profile.spec().live.scope,
        };
        files::write_atomically(&folder.key(), record.key.as_bytes())?;
        isolation.profile.save_as(&folder.profile())?;
        record.write(&folder.record())?;
        let profile = own_profile(&isolation.profile, &record, &folder, settings)?;
        let _watched = watch_disk(&isolation, &folder);
        Ok(Self { isolation, record, folder, profile, _watched, _scratch: scratch })
    }

    /// The job that serves the copy with live's binary.
    pub fn job(&self) -> Result<ThrowawayJob> {
        let (settings, folder) = (self.isolation.root.settings(), &self.folder);
        let nsbx = settings.nsbx_program.as_ref().ok_or_else(|| {
            Error::new(ErrorKind::Usage, "a rehearsal needs the `nsbx` command, to start its job")
                .with_hint("set `Settings::nsbx_program`")
        })?;
        let own = [
            (FOLDER_VAR, folder.0.as_str()),
            (BINARY_VAR, self.record.live.binary.as_str()),
            ("HOME", settings.home().as_str()),
            ("USER", settings.user()),
            ("NSBX_ROOT", settings.root.as_str()),
        ];
        let passed =
            PASSED_ON.into_iter().filter_map(|name| Some((name, settings.var(name).ok()??)));
        let mut env = BTreeMap::from_iter(passed.chain(own).map(|(k, v)| (k.into(), v.into())));
        env.extend(
            settings.disk_reserve_mb.map(|mb| ("NSBX_DISK_RESERVE_MB".into(), mb.to_string())),
        );
        let command = [nsbx.to_string(), "run-throwaway".into()];
        Ok(ThrowawayJob {
            label: folder.label(),
            file: folder.definition(&self.record),
            command,
            env,
        })
    }

    /// Live's profile, with this job in live's place and no command that acts on live's clients.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The job as its manager has it now, which a cutover takes for live.
    pub fn as_live(&self) -> Result<Live> {
        let Self { isolation, record, folder, profile, .. } = self;
        let mut live = Live::discover(profile, isolation.root.settings())?;
        live.job.domain.clone_from(&record.live.job.domain);
        let (dir, places) = (folder.0.clone(), record.places.clone());
        live.throwaway = Some(ThrowawayPlace {
            dir,
            places,
            in_place_of: record.live.job.label.clone().unwrap_or_default(),
            code: record.live.code(&isolation.profile),
        });
        Ok(live)
    }

    /// How long the fence held up the last start. Live's own job has no such delay.
    pub fn last_delay(&self) -> Duration {
        let text = std::fs::read_to_string(self.folder.delay()).unwrap_or_default();
        Duration::from_millis(text.parse().unwrap_or(0))
    }

    /// The end of its daemon's log.
    pub fn log_tail(&self) -> String {
        self.folder.daemon_dir().log_tail(0, &self.record.key)
    }

    /// As dropping it does, but a failure is reported.
    pub fn remove(self) -> Result<()> {
        Scratch::clear(&self.isolation.root, &self.folder.0)
    }
}

/// What boots copies of a throwaway job's store: they are launched as live is, and kept from it.
pub(crate) fn isolation_of(
    root: &StateRoot,
    throwaway: &Live,
    dir: &Utf8Path,
) -> Result<Isolation> {
    let folder = Folder(dir.to_owned());
    let mut isolation = ThrowawayRecord::read(&folder.record())?.isolation(root, &folder)?;
    isolation.throwaway = Some(Box::new(throwaway.clone()));
    Ok(isolation)
}

/// Whether this is a program that a rehearsal has installed, which runs where it is.
pub(super) fn is_installed(root: &StateRoot, path: &Utf8Path) -> bool {
    Scratch::holding(root, path).is_some_and(|dir| path.starts_with(Folder(dir).installed()))
}

/// The table `live` is written anew, so that no key of live's can be left in it.
fn own_profile(
    lives: &Profile,
    record: &ThrowawayRecord,
    folder: &Folder,
    settings: &Settings,
) -> Result<Profile> {
    let LiveSpec { manager, scope, code, stop_grace_secs, .. } = &lives.spec().live;
    let mut keys = serde_json::json!({
        "manager": manager,
        "scope": scope,
        "code": code,
        "binary_var": BINARY_VAR,
        "data_dir": folder.daemon_dir().data(),
        "port": record.port,
        "key_file": folder.key(),
        "backups": folder.backups(),
        "install_dir": folder.installed(),
    });
    match manager {
        Manager::Systemd => keys["unit"] = folder.label().into(),
        _ => keys["plist"] = folder.definition(record).as_str().into(),
    }
    stop_grace_secs.iter().for_each(|secs| keys["stop_grace_secs"] = (*secs).into());
    lives
        .with_table("live", keys, settings)?
        .amended("promote = { pause = [], resume = [] }", settings)
}

/// Each daemon that the manager starts is killed if the disk falls to the reserve.
fn watch_disk(Isolation { reserve, .. }: &Isolation, folder: &Folder) -> Arc<()> {
    let (held, reserve, dir) = (Arc::new(()), reserve.clone(), folder.daemon_dir());
    let wanted = Arc::downgrade(&held);
    std::thread::spawn(move || {
        while wanted.strong_count() > 0 {
            // The next round tries again.
            let _ = disk_watcher::watch_daemon(&reserve, &dir, Halt::Kill);
            std::thread::sleep(BETWEEN_DAEMONS);
        }
    });
    held
}
