//! The variables that point a client at a sandbox, and away from live.

use std::collections::BTreeMap;

use camino::Utf8Path;

use crate::live::Live;
use crate::redirect::{Address, Redirect};
use crate::{Profile, Settings};

/// The shell's own state, which no client reads to find a daemon.
const LEFT_ALONE: [&str; 5] = ["PATH", "HOME", "PWD", "OLDPWD", "_"];

pub(crate) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub(crate) fn of_profile(profile: &Profile, address: Address<'_>) -> BTreeMap<String, String> {
    let declared = profile.spec().exports.iter().filter(|(_, value)| !value.is_empty());
    declared.map(|(name, value)| (name.clone(), address.fill(value))).collect()
}

/// The profile's exports, the `SBX_*` variables, and a new value for each variable of the caller's
/// that leads to live.
pub(crate) fn pin(
    profile: &Profile,
    live: &Live,
    settings: &Settings,
    address: Address<'_>,
    binary: &Utf8Path,
) -> BTreeMap<String, String> {
    let overrides = &profile.spec().live.override_vars;
    // nsbx's own variables must go on naming live, or it would take the clone for live.
    let is_for_nsbx = |name: &str| {
        name.starts_with("NSBX_") || name == overrides.plist || name == overrides.data_dir
    };
    let redirect = Redirect::new(live, settings.home(), address);
    let mut pinned: BTreeMap<String, String> = (settings.vars().iter())
        .filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?)))
        .filter(|(name, _)| {
            is_variable_name(name) && !LEFT_ALONE.contains(name) && !is_for_nsbx(name)
        })
        .filter_map(|(name, value)| {
            let moved = redirect.value(name, value);
            (moved != value).then(|| (name.to_owned(), moved))
        })
        .collect();
    pinned.extend(of_profile(profile, address));
    for (name, value) in
        [("SBX_URL", "{url}"), ("SBX_PORT", "{port}"), ("SBX_KEY", "{key}"), ("SBX_DATA", "{data}")]
    {
        pinned.insert(name.into(), address.fill(value));
    }
    pinned.insert("SBX_BIN".into(), binary.to_string());
    pinned
}
