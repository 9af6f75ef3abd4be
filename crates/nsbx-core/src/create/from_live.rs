//! A sandbox from a snapshot of live.

use jiff::Timestamp;
use nsbx_snapshot::Digest;

use super::draft::{self, Draft, Populated};
use crate::baseline::Baseline;
use crate::copy::Copied;
use crate::launcher::Launcher;
use crate::lock::Lock;
use crate::manifest::Manifest;
use crate::readiness::Booted;
use crate::runtime::{self, Placed};
use crate::sandbox::notices;
use crate::sandbox::origin::seal;
use crate::{CreateOptions, Name, Provenance, Result, RuntimeKind, wait};

pub(super) fn create(
    launcher: Launcher,
    name: &Name,
    options: &CreateOptions,
    lock: &Lock,
) -> Result<Manifest> {
    let Launcher { nsbx, profile, live, .. } = &launcher;
    let reporter = nsbx.reporter();
    let mut draft = Draft::begin(launcher.clone(), name, options, lock)?;
    let layout = draft.layout.clone();
    let (origin, stock, binary) =
        (layout.origin(), layout.stock_binary(), layout.bin().join(profile.name()));
    let store = launcher.live_store();

    // The baseline always comes from the stock binary, or a candidate would be judged by itself.
    let first = if options.runtime.is_some() { &stock } else { &binary };
    runtime::install(&live.binary, first)?;
    let prepare_binaries = || -> Result<(Digest, Placed)> {
        let stock_sha256 = Digest::of_file(first)?;
        let placed = match &options.runtime {
            Some(runtime) => launcher.place(runtime, &layout, &binary)?,
            None => {
                runtime::install(&binary, &stock)?;
                let source = Provenance::of_file(RuntimeKind::Stock, live.binary.clone());
                Placed { sha256: stock_sha256, source }
            }
        };
        Ok((stock_sha256, placed))
    };
    let snapshot_at = Timestamp::now();
    let take_baseline = |stock: &Booted| {
        reporter.step("recording the baseline")?;
        let counts = stock.counts.as_ref().cloned().or_else(|_| stock.client.counts());
        Ok(Baseline::with_counts(counts, &stock.client, profile))
    };
    let describe = |copy: &Copied| {
        let (sealed, files) = wait::both(|| seal(&layout), || copy.inventory(&origin, reporter));
        sealed.and(files)
    };
    let (binaries, snapshot) = wait::both(prepare_binaries, || {
        draft.populate(&store, &origin, first, describe, take_baseline)
    });
    let (stock_sha256, placed) = binaries?;
    let Populated { copied, mut booted, meanwhile: files, examined: baseline } = snapshot?;
    warn_of_doubts(&launcher, &copied, &booted, &baseline);

    if options.runtime.is_some() {
        reporter.step("starting the candidate")?;
        booted = draft.boot_on(&origin, &store.dir, &binary)?;
        notices::wrong_data(reporter, &booted, baseline.counts.get().ok(), "the stock binary has");
    }
    let manifest = Manifest {
        name: name.clone(),
        port: draft.port,
        created_at: Timestamp::now(),
        expires_at: draft::expiry(options),
        parent: None,
        binary_name: profile.name().to_owned(),
        binary_sha256: placed.sha256,
        binary_stamp: runtime::stamp(&binary)?,
        source: placed.source,
        build_from: options.build_from.clone(),
        fence: draft.launcher.fence.report().clone(),
        stock_sha256,
        snapshot_at,
        live_counts: copied.expected.ok().map(|expected| expected.least),
        clone: copied.method,
        files,
    };
    draft.finish(&manifest, &baseline, &booted)?;
    Ok(manifest)
}

fn warn_of_doubts(launcher: &Launcher, copied: &Copied, stock: &Booted, baseline: &Baseline) {
    let reporter = launcher.nsbx.reporter();
    match (&copied.expected, &stock.counts) {
        (Err(reason), _) => reporter.warn(&format!(
            "the clone was made from the files alone; its counts could not be compared with live's: {reason}"
        )),
        (Ok(expected), Ok(counts)) if !expected.most.reaches(counts) => reporter.warn(&format!(
            "the stock binary boots the clone with more than live holds: {}",
            counts.since(&expected.most)
        )),
        _ => {}
    }
    if let Some(gap) = baseline.first_gap() {
        reporter.warn(&format!("the baseline has a gap, so `validate` cannot pass: {gap}"));
    }
}
