//! `rollback.txt`: the way back with no nsbx at hand.

use std::os::unix::fs::MetadataExt;

use nsbx_core::Result;
use nsbx_core::internal::shell::{self, quoted};
use nsbx_core::internal::{IoContext, paths};

use crate::Cutover;
use crate::backups::Backups;
use crate::folder::Folder;
use crate::service::Commands;

const MODE_BITS: u32 = 0o7777;

/// Prose goes in as arguments of `:`, because zsh knows no `#` comments in what is pasted.
pub(crate) fn text(plan: &Cutover, had_definition: bool, commands: &Commands) -> Result<String> {
    let folder = Folder(&plan.backup);
    let remark = |text: &str| shell::line(&[":", text]);
    let mark = quoted(Backups::holding(&plan.backup).mark_path());
    let mut lines = vec![
        remark(&format!("Undoes {}. Paste all of this, or run it with sh.", folder.id())),
        remark("With restore_store=yes the backup also replaces the store, which is kept."),
        "(".into(),
        "set -e".into(),
        format!("restore_store={}", if plan.data_from.is_some() { "yes" } else { "no" }),
    ];
    // Found out any later, this would leave live stopped, with its store moved away.
    lines.push(format!("if [ $restore_store = yes ] && {}; then", is_final(plan)));
    lines.push(format!("  ls -d {} >/dev/null", quoted(folder.store())));
    lines.push("fi".into());
    lines.extend(commands.stop.iter().cloned());
    lines.push(restore_definition(plan, had_definition));
    lines.extend(commands.reload.iter().cloned());
    lines.extend(restore_store(plan)?);
    lines.extend(commands.start.iter().cloned());
    let id = quoted(format!("/{}\"", folder.id()));
    lines.push(format!("if grep -qsF {id} {mark}; then rm {mark}; fi"));
    lines.push(")\n".into());
    Ok(lines.join("\n"))
}

/// `cp` onto a file keeps its mode and owner, and writes through a link.
fn restore_definition(plan: &Cutover, had_definition: bool) -> String {
    let saved = Folder(&plan.backup).old_definition(&plan.definition);
    match had_definition {
        true => shell::line(&["cp", saved.as_str(), plan.definition.as_str()]),
        false => shell::line(&["rm", "-f", plan.definition.as_str()]),
    }
}

/// A test of whether the backup holds the store as the old version left it.
fn is_final(plan: &Cutover) -> String {
    let record = quoted(Folder(&plan.backup).record());
    format!("grep -qE '\"phase\": \"(starting|watching)\"' {record}")
}

/// Moves the folder's content, not the folder, so this works on a mount point too. Until the
/// backup is final the store has not been touched, and is left alone.
fn restore_store(plan: &Cutover) -> Result<Vec<String>> {
    let (folder, live) = (Folder(&plan.backup), paths::resolve(&plan.data_dir));
    let present = live.metadata().at("inspect", &live)?;
    let (live, is_final) = (quoted(&live), is_final(plan));
    Ok(vec![
        format!("if [ $restore_store = yes ] && {is_final}; then"),
        format!("  kept=$(mktemp -d {})", quoted(plan.backup.join("store-displaced.XXXXXX"))),
        format!(
            r#"  find {live} -mindepth 1 -maxdepth 1 -exec sh -c 'mv "$@" "$0"' "$kept" {{}} +"#
        ),
        format!("  cp -Rp {}/. {live}", quoted(folder.store())),
        format!("  chmod {:o} {live}", present.mode() & MODE_BITS),
        "fi".into(),
    ])
}
