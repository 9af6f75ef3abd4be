//! The command line of a copy of the daemon: live's own, pointed away from live.

use std::collections::BTreeMap;
use std::fs::File;

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::{Error, ErrorKind, IoContext, Reason, Result, files, paths};
use crate::daemon::Address;
use crate::live::own_files::OwnFiles;
use crate::live::redirect::Redirect;
use crate::live::{DEFAULT_PATH, JobCommand, Program, made_absolute};
use crate::sandbox::{DaemonDir, Isolation, daemon_fence, own_config, throwaway, user_access};
use crate::supervise::{Fence, Launch};

/// These name folders that other programs use too, so they are not denied even if live's job sets
/// them.
const SHARED_FOLDERS: [&str; 2] = ["HOME", "TMPDIR"];

/// How to start the daemon, and the fence to start it in.
pub(super) fn of(
    isolation: &Isolation,
    daemon_dir: &DaemonDir,
    binary: &Utf8Path,
    address: &Address,
    log: File,
) -> Result<(Launch, Fence)> {
    let Isolation { root, profile, live, .. } = isolation;
    let (settings, spec, job) = (root.settings(), &profile.spec().launch, &live.job);
    let (mut redirect, command) =
        (Redirect::new(live, settings.home(), address), JobCommand::of(job));
    let own = OwnFiles { live, mirror: &daemon_dir.config(), run: &daemon_dir.run() };
    if live.setup.is_some() {
        redirect = redirect.with_own_files(own);
    }
    files::make_dir(&daemon_dir.home().join("tmp"))?;
    daemon_dir.prepare_run()?;
    let config = own_config::write(isolation, daemon_dir, own, &redirect, address)?;
    let made_absolute = |word: &str| made_absolute(job, &live.data_dir, word);

    let mut env = BTreeMap::from([("PATH", DEFAULT_PATH.to_owned())]);
    let for_copy = |name: &str, value: &str| redirect.value(name, &made_absolute(value));
    env.extend(job.manager_env.iter().map(|(name, value)| (&**name, redirect.value(name, value))));
    env.extend([
        ("USER", live.account().map_or(settings.user(), |account| &account.name).into()),
        ("HOME", daemon_dir.home().into()),
        ("TMPDIR", daemon_dir.home().join("tmp").into()),
    ]);
    env.extend(command.env.iter().map(|(name, value)| (&**name, for_copy(name, value))));
    // What a daemon keeps in the job's home folder, such as `.ssh/authorized_keys`, is live's.
    if !env.get("HOME").is_some_and(|home| Utf8Path::new(home).starts_with(&address.data)) {
        env.insert("HOME", daemon_dir.home().into());
    }
    env.retain(|name, _| !spec.unset.iter().any(|unset| unset == name));
    let added = spec.env.iter().filter(|(_, value)| !value.is_empty());
    env.extend(added.map(|(name, value)| (&**name, address.fill(value))));

    let seen_args = || live.setup.as_ref().map(|setup| setup.args.clone()).unwrap_or_default();
    let jobs_args = Vec::from_iter(
        live.args_in_job().unwrap_or_else(seen_args).iter().map(|it| made_absolute(it)),
    );
    let filled = |words: &[String]| Vec::from_iter(words.iter().map(|word| address.fill(word)));
    let inherited_args = if spec.args.is_none() { redirect.args(&jobs_args) } else { Vec::new() };
    let own_args =
        [spec.args.as_deref().unwrap_or_default(), &spec.extra_args].map(filled).concat();
    let mut args = [&inherited_args[..], &own_args].concat();
    let names_config = env.values().chain(&args).any(|word| word.contains(own.mirror.as_str()));
    if address.places.config.is_some() && !names_config {
        args.splice(..0, filled(&profile.spec().config.args));
    }
    let in_store = job.working_dir.as_ref().and_then(|dir| redirect.path_in_copy(dir.as_str()));

    let words = || env.values().chain(&args).map(String::as_str);
    // A config file counts only if the daemon is told of it.
    let is_told = words().any(|word| word.contains(own.mirror.as_str()));
    let config = config.iter().map(String::as_str).filter(|_| is_told);
    require_pointed_at(
        address,
        words().chain(config).chain(in_store.as_deref().map(Utf8Path::as_str)),
    )?;

    let is_inherited = |name: &str| {
        command.env.contains_key(name)
            && !SHARED_FOLDERS.contains(&name)
            && spec.env.get(name).is_none_or(String::is_empty)
    };
    let variables = env.iter().filter(|(name, _)| is_inherited(name)).map(|(_, value)| value);
    let inherited = variables.chain(&inherited_args);
    let outside = |word| path_outside(word, &address.data);
    let inherited = inherited.map(String::as_str).filter_map(outside);
    let (app, is_app) = (paths::resolve(&live.binary), live.code(profile).is_app);
    let neighbours = if is_app { files::entries(files::parent(&app))? } else { Vec::new() };
    let fence = daemon_fence::of(
        isolation,
        daemon_dir,
        address,
        inherited,
        words().filter_map(outside),
        neighbours,
    );

    let entry = Program::entry_behind(binary);
    let launch = match command.interpreter.split_first().filter(|_| is_app) {
        Some((interpreter, options)) => {
            let is_copy =
                paths::is_within(&entry, root.path()) && !throwaway::is_installed(root, &entry);
            let app = if is_copy {
                app_among_its_neighbours(&entry, entry != binary, &app, daemon_dir)?
            } else {
                entry
            };
            Launch::new(interpreter, log).args(options).args([app])
        }
        None => {
            user_access::let_run(isolation, &entry)?;
            Launch::new(entry, log)
        }
    };
    user_access::give(isolation, &[&address.data, &daemon_dir.home(), own.run, own.mirror])?;
    let launch =
        launch.args(&args).envs(&env).limits(job.limits.clone()).account(live.account().cloned());
    let launch = launch.current_dir(in_store.unwrap_or(daemon_dir.home()));
    let launch = launch.own_folder(daemon_dir.path());
    let signal = spec.stop_signal.map(|signal| signal as i32).or(job.stop_signal);
    Ok((signal.into_iter().fold(launch, Launch::stop_signal), fence))
}

/// An app finds its files beside itself, so a copy of it runs among links to those that it lacks.
fn app_among_its_neighbours(
    copy: &Utf8Path,
    has_modules: bool,
    original: &Utf8Path,
    daemon_dir: &DaemonDir,
) -> Result<Utf8PathBuf> {
    let dir = daemon_dir.home().join(".app");
    nsbx_snapshot::remove_tree(&dir)?;
    files::make_dir(&dir)?;
    let place = |path: &Utf8Path| dir.join(path.file_name().unwrap_or_default());
    let app = place(if has_modules { copy } else { original });
    files::copy_with_mode(copy, &app, 0o755)?;
    let modules = if has_modules { files::entries(files::parent(copy))? } else { Vec::new() };
    // A module that the copy has dropped must not be found among live's.
    let mut others = files::entries(files::parent(original))?;
    others.retain(|path| !has_modules || path.extension() != original.extension());
    for neighbour in
        modules.iter().chain(&others).filter(|it| !place(it).is_symlink() && place(it) != app)
    {
        std::os::unix::fs::symlink(neighbour, place(neighbour)).at("create", &place(neighbour))?;
    }
    Ok(app)
}

/// A daemon that is not told its folder or its port uses its defaults, which may be live's.
fn require_pointed_at<'a>(address: &Address, words: impl Iterator<Item = &'a str>) -> Result<()> {
    let (words, port): (Vec<_>, _) = (words.collect(), address.port.to_string());
    let has_port = |word: &&str| word.split(|c: char| !c.is_ascii_digit()).any(|run| run == port);
    let (what, placeholder) = if !words.iter().any(|word| word.contains(address.data.as_str())) {
        ("data folder", "{data}")
    } else if !words.iter().any(has_port) {
        ("port", "{port}")
    } else {
        return Ok(());
    };
    let message = format!("nothing tells the daemon its own {what}, so it might use live's");
    Err(Error::new(ErrorKind::Refused, message).because(Reason::Profile).with_hint(format!(
        "pass {placeholder} in the profile's `launch.env` or `launch.args`, or set `config.file`"
    )))
}

/// The path that a value or an `--option=value` names, unless it is a device, a list of paths, or
/// overlaps `data`. In live's job that may be its log, its pid file or the rest of its store.
fn path_outside<'a>(word: &'a str, data: &Utf8Path) -> Option<&'a Utf8Path> {
    let option = word.split_once('=').filter(|(name, _)| name.starts_with('-'));
    let path = Utf8Path::new(option.map_or(word, |(_, value)| value));
    let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    let is_path = path.is_absolute() && !is_device && !path.as_str().contains(':');
    (is_path && !paths::overlap(path, data)).then_some(path)
}
