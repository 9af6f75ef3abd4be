//! `rollback.txt`: shell commands that undo a cutover without nsbx.

use std::os::unix::fs::MetadataExt;

use camino::Utf8Path;
use nsbx_core::files::IoContext;
use nsbx_core::internal::shell;
use nsbx_core::internal::shell::quoted;
use nsbx_core::{Result, files};

use crate::Cutover;
use crate::journal::{BackupFolder, BackupRoot};
use crate::service::Commands;
use crate::store::ConfigEdits;

const MODE_BITS: u32 = 0o7777;

/// This awk program reads `ps`. It prints the process `main`, those of `known` that are older than
/// the record which names them, and all of their children and groups.
const LIST_JOB_PROCESSES: &str = r#"
  BEGIN { split(ENVIRON["known"], ids); for (n in ids) known[ids[n]] = 1; main = ENVIRON["main"] + 0 }
  { parent[$1] = $2; group[$1] = $3; n = split("0:0:" $4, t, /[-:]/); age = t[n] + 60 * t[n-1] + 3600 * t[n-2] + 86400 * t[n-3] }
  (main && $1 == main) || ($1 in known && age + 2 >= ENVIRON["record_age"] + 0) { job[$1] = 1 }
  END {
    do { more = 0; for (id in parent) if (!(id in job) && (parent[id] in job || group[id] in job)) more = job[id] = 1 } while (more)
    for (id in job) print id
  }"#;

/// `fallback` is where the backup's copy of the old binary goes if the original has changed.
pub(crate) fn write(
    plan: &Cutover,
    commands: &Commands,
    fallback: &Utf8Path,
    config: &ConfigEdits,
) -> Result<()> {
    // Remarks are arguments of `:`, because zsh does not accept `#` comments in pasted text.
    let folder = BackupFolder(&plan.backup);
    let remark = |text: &str| shell::line(&[":", text]);
    let marker = quoted(BackupRoot::containing(&plan.backup).marker());
    let mut lines = vec![
        remark(&format!("Undoes {}. Paste all of this, or run it with sh.", folder.id())),
        remark("With restore_store=yes the backup also replaces the store, which is kept."),
        "(".into(),
        "set -e".into(),
        format!("restore_store={}", if plan.way_back_needs_backup() { "yes" } else { "no" }),
    ];
    // A missing backup must show now. Later, live would be stopped and its store moved away.
    lines.push(format!("if [ $restore_store = yes ] && {}; then", backup_is_final(plan)));
    lines.push(format!("  ls -d {}/. >/dev/null", quoted(folder.store())));
    lines.push("fi".into());
    lines.extend(stop(plan, commands));
    lines.extend(restore_definition(plan, fallback));
    lines.extend(commands.reload.iter().cloned());
    lines.extend(restore_store(plan)?);
    lines.extend(restore_config(folder, config));
    lines.extend(commands.start.iter().cloned());
    let id = quoted(format!("/{}\"", folder.id()));
    lines.push(format!("if grep -qsF {id} {marker}; then rm {marker}; fi"));
    lines.push(")\n".into());
    files::write_durably(&folder.script(), lines.join("\n").as_bytes())
}

/// The manager forgets a job when its wrapper ends, so the job's processes are listed first.
fn stop(plan: &Cutover, commands: &Commands) -> Vec<String> {
    let record = quoted(BackupFolder(&plan.backup).processes());
    let mut lines = vec![
        format!("main=$({})", commands.main_pid),
        format!(r#"known=$(sed -n 's/.*"pid": \([0-9]*\).*/\1/p' {record} 2>/dev/null || true)"#),
        format!("record_age=$(($(date +%s) - $(date -r {record} +%s 2>/dev/null || echo 0)))"),
        "job=$(ps -A -o pid= -o ppid= -o pgid= -o etime= |".into(),
        format!(
            r#"  main="$main" known="$known" record_age="$record_age" awk '{LIST_JOB_PROCESSES}')"#
        ),
    ];
    lines.extend(commands.stop.iter().cloned());
    lines.extend([
        "for id in $(echo $job); do".into(),
        "  while ps -o stat= -p $id | grep -qv Z; do".into(),
        r#"    echo "waiting for process $id; if it never ends, kill it"; sleep 1"#.into(),
        "  done".into(),
        "done".into(),
    ]);
    lines
}

/// `cp` onto a file keeps its mode and owner, and writes through a link.
fn restore_definition(plan: &Cutover, fallback: &Utf8Path) -> Vec<String> {
    let (folder, definition) = (BackupFolder(&plan.backup), quoted(&plan.definition));
    let (saved, copy) = (folder.old_definition(&plan.definition), quoted(folder.old_binary()));
    let displaced = quoted(folder.displaced_definition());
    let (dir, fallback) = (quoted(files::parent(fallback)), quoted(fallback));
    vec![
        format!("[ ! -f {definition} ] || cp {definition} {displaced}"),
        format!("if [ -f {copy} ] && ! cmp -s {copy} {}; then", quoted(&plan.from.path)),
        format!("  mkdir -p {dir} {}", quoted(files::parent(&plan.definition))),
        format!("  [ -f {fallback} ] || cp -p {copy} {fallback}"),
        format!("  cp {} {definition}", quoted(folder.fallback_definition())),
        "else".into(),
        match saved.exists() {
            true => format!("  cp {} {definition}", quoted(saved)),
            false => format!("  rm -f {definition}"),
        },
        "fi".into(),
    ]
}

fn restore_config(folder: BackupFolder<'_>, config: &ConfigEdits) -> Vec<String> {
    let restore = |(path, source): (_, &Option<_>)| {
        let kept = folder.displaced_config(path);
        let (dir, kept, path) = (quoted(files::parent(&kept)), quoted(&kept), quoted(path));
        let keep = format!("mkdir -p {dir}; [ ! -f {path} ] || cp -p {path} {kept}");
        match source.as_ref().map(quoted) {
            Some(source) => format!("cmp -s {source} {path} || {{ {keep}; cp {source} {path}; }}"),
            None => format!("{keep}; rm -f {path}"),
        }
    };
    config.iter().map(|(path, source)| restore((path.as_path(), source))).collect()
}

/// A shell test of whether the backup holds the store as the old version left it.
fn backup_is_final(plan: &Cutover) -> String {
    let record = quoted(BackupFolder(&plan.backup).record());
    format!("grep -qE '\"phase\": \"(starting|watching)\"' {record}")
}

/// Moves the folder's content, not the folder, so this works on a mount point too. Until the
/// backup is final the store has not been touched, and is left alone.
fn restore_store(plan: &Cutover) -> Result<Vec<String>> {
    let (folder, live) = (BackupFolder(&plan.backup), files::resolve(&plan.data_dir));
    let present = live.metadata().at("inspect", &live)?;
    let (live, backup_is_final) = (quoted(&live), backup_is_final(plan));
    Ok(vec![
        format!("if [ $restore_store = yes ] && {backup_is_final}; then"),
        format!("  kept=$(mktemp -d {})", quoted(plan.backup.join("store-displaced.XXXXXX"))),
        format!(
            r#"  find {live} -mindepth 1 -maxdepth 1 -exec sh -c 'mv "$@" "$0"' "$kept" {{}} +"#
        ),
        r#"  echo "the backup replaces the store, which is kept in $kept""#.into(),
        format!("  cp -Rp {}/. {live}", quoted(folder.store())),
        format!("  chmod {:o} {live}", present.mode() & MODE_BITS),
        "fi".into(),
    ])
}
