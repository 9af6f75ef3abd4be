//! Watching for syncs in a folder of very many files.

use std::io::Write;

use nsbx_snapshot::SyncWatch;

use crate::scratch::Scratch;

#[test]
#[ignore = "needs Linux 6.5, and a temporary folder on a disk"]
fn a_log_that_moves_to_another_file_is_followed_among_many() {
    let scratch = Scratch::new();
    (0..2100).for_each(|number| scratch.write(&format!("item-{number}"), "x"));
    let mut watch = SyncWatch::new(&scratch.source).unwrap();
    for (name, syncs) in
        [["log"; 6], ["item-0"; 6]].concat().into_iter().zip([true, false].repeat(6))
    {
        watch.mark();
        let mut options = std::fs::File::options();
        let mut file = options.create(true).append(true).open(scratch.source.join(name)).unwrap();
        file.write_all(b"x").unwrap();
        if syncs {
            file.sync_all().unwrap();
        }
        let written = watch.written();
        assert_eq!(Vec::from_iter(written.iter().map(|(name, _)| &**name)), [name]);
        // Anybody's `sync` may clean a file that was not synced.
        assert!(written[0].1 || !syncs, "{written:?}");
    }
}

#[test]
#[ignore = "needs Linux 6.5, and a temporary folder on a disk"]
fn a_synced_write_to_an_old_file_among_many_is_seen_as_synced() {
    use std::os::unix::fs::OpenOptionsExt;
    let scratch = Scratch::new();
    scratch.write("old", "x".repeat(1 << 20));
    let mut options = std::fs::File::options();
    options.write(true).custom_flags(rustix::fs::OFlags::DSYNC.bits() as i32);
    let mut old = options.open(scratch.source.join("old")).unwrap();
    (0..2100).for_each(|number| scratch.write(&format!("item-{number}"), "x"));
    let mut watch = SyncWatch::new(&scratch.source).unwrap();
    watch.mark();
    old.write_all(b"y").unwrap();
    assert_eq!(watch.written(), [("old".to_owned(), true)]);
}
