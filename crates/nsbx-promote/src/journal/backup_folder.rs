//! The files in one cutover's backup folder.

use camino::{Utf8Path, Utf8PathBuf};
use nsbx_core::Digest;

#[derive(Clone, Copy)]
pub(crate) struct BackupFolder<'a>(pub(crate) &'a Utf8Path);

/// Each row becomes a method that returns the path of that entry in the folder.
macro_rules! entries {
    ($($(#[$doc:meta])* $method:ident => $name:literal,)*) => {
        $($(#[$doc])* pub(crate) fn $method(self) -> Utf8PathBuf { self.0.join($name) })*
    };
}

impl<'a> BackupFolder<'a> {
    entries! {
        /// The journal, which ends as the audit record.
        record => "record.json",
        /// The PASS that let a promote through, whole.
        verdict => "validate.json",
        /// How a dirty tree differed from its commit when it was built.
        source_diff => "source.diff",
        migration => "migration",
        secrets => "secrets.json",
        profile => "profile.toml",
        /// A profile with which a sandbox can be made of any of these stores.
        compare_profile => "compare.toml",
        script => "rollback.txt",
        new_definition => "definition.new",
        /// The definition that names the installed copy of `old_binary`, for `rollback.txt`.
        fallback_definition => "definition.fallback",
        /// The definition that `rollback.txt` wrote over, or that an undo found edited.
        displaced_definition => "definition.displaced",
        old_binary => "binary",
        old_configs => "config",
        /// The store as the old version left it when it stopped.
        store => "store",
        /// The store while the old version still ran, in case its own stop damages it.
        store_before_stop => "store-before-stop",
        /// The store as a failed new version left it, before the old one could touch it.
        store_after_failure => "store-after-failure",
        /// The store that new data took the place of.
        store_replaced => "store-replaced",
        processes => "processes.json",
        hook_lock => "hook.lock",
        watcher => "watcher.json",
        watcher_log => "watcher.log",
    }

    /// The folder's name, such as `promote-trial-20260101T120000Z`.
    pub(crate) fn id(self) -> &'a str {
        self.0.file_name().unwrap_or_default()
    }

    /// The plist or drop-in as it was. There is no such copy if the file did not exist.
    pub(crate) fn old_definition(self, definition: &Utf8Path) -> Utf8PathBuf {
        self.0.join(definition.file_name().unwrap_or("definition"))
    }

    /// A config file as the old version left it.
    pub(crate) fn old_config(self, file: &Utf8Path) -> Utf8PathBuf {
        self.old_configs().join(unique_name(file))
    }

    /// A config file as it was before an older one took its place.
    pub(crate) fn displaced_config(self, file: &Utf8Path) -> Utf8PathBuf {
        self.0.join("config-displaced").join(unique_name(file))
    }
}

/// Files in different folders may have the same name, so the name gets a digest of the path.
fn unique_name(file: &Utf8Path) -> String {
    let place = Digest::of_bytes(file.as_str().as_bytes()).short();
    format!("{place}-{}", file.file_name().unwrap_or_default())
}
