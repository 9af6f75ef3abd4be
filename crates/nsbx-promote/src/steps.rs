//! The steps of a cutover and of its undo. What a dry run prints is the list that is executed.

use nsbx_core::Settings;
use serde::{Deserialize, Serialize};

use crate::folder::Folder;
use crate::journal::{Journal, Phase};
use crate::service::{Commands, Pointer};
use crate::{Cutover, Kind};

/// One step of a [`Cutover`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// What is announced as it begins.
    pub title: String,
    /// The files and commands that it involves.
    pub details: Vec<String>,
    /// How it is taken back if a later step fails.
    pub undo: Option<String>,
    /// Only the journal writes this, so a step that is read from other JSON has none.
    #[serde(skip_serializing)]
    pub(crate) action: Option<Action>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Action {
    Forward(Forward),
    Back(Back),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Forward {
    BackUp,
    Install,
    StageData,
    CatchUp,
    Switch,
    Stop,
    FinishBackup,
    CheckWrites,
    SwapData,
    Start,
    Verify,
    Watch,
    Commit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Back {
    RestoreDefinition,
    Stop,
    SetDataAside,
    Start,
    Verify,
    Watch,
}

fn step(action: Action, title: &str, details: impl IntoIterator<Item = String>) -> Step {
    Step {
        title: title.into(),
        details: details.into_iter().collect(),
        undo: None,
        action: Some(action),
    }
}

fn forward(action: Forward, title: &str, details: impl IntoIterator<Item = String>) -> Step {
    step(Action::Forward(action), title, details)
}

impl Step {
    fn undone_by(self, undo: impl Into<String>) -> Self {
        Self { undo: Some(undo.into()), ..self }
    }
}

pub(crate) fn of_cutover(
    plan: &Cutover,
    pointer: Pointer<'_>,
    commands: &Commands,
    guards_writes: bool,
    settings: &Settings,
) -> Vec<Step> {
    let mut steps = before_stop(plan, pointer, commands);
    steps.extend(while_down(plan, commands, guards_writes));
    let floor = match plan.data_from {
        Some(_) => "those of the new data",
        None => "live's just before the stop",
    };
    let checks = format!("the new process answers; counts reach {floor}; keystones are intact");
    let lasting = format!("the same process passes those checks for {:?}", settings.watch);
    steps.extend([
        forward(Forward::Verify, "verifying live", [checks]),
        forward(Forward::Watch, "watching live", [lasting]),
        forward(Forward::Commit, "closing the record", [Folder(&plan.backup).record().into()]),
    ]);
    steps
}

fn before_stop(plan: &Cutover, pointer: Pointer<'_>, commands: &Commands) -> Vec<Step> {
    let Cutover { data_dir, definition, backup, to, .. } = plan;
    let saved = [format!("{data_dir} and {definition}"), format!("to {backup}, with rollback.txt")];
    let mut steps = vec![forward(Forward::BackUp, "backing up live", saved)];
    if plan.kind == Kind::Promote {
        let details = [format!("as {}; the old binary stays", to.path)];
        steps.push(forward(Forward::Install, "installing the binary", details));
    }
    if let Some(source) = &plan.data_from {
        let details = [format!("a copy of {source}, beside live's store")];
        steps.push(
            forward(Forward::StageData, "staging the data", details).undone_by("remove the copy"),
        );
    }
    let what = match pointer {
        Pointer::Variable(name) => name,
        Pointer::Program => "the program",
    };
    let edit = format!("in {definition}, {what} becomes {}", to.path);
    steps.extend([
        forward(Forward::CatchUp, "bringing the backup up to date", []),
        forward(
            Forward::Switch,
            "switching the job",
            [edit].into_iter().chain(commands.reload.clone()),
        )
        .undone_by("restore that file, byte for byte"),
    ]);
    steps
}

fn while_down(plan: &Cutover, commands: &Commands, guards_writes: bool) -> Vec<Step> {
    let changes = ["only what changed since the last step is copied".to_owned()];
    let mut steps = vec![
        forward(Forward::Stop, "stopping live", commands.stop.clone())
            .undone_by(format!("start {} and verify it", plan.from.path)),
        forward(Forward::FinishBackup, "finishing the backup", changes),
    ];
    if guards_writes {
        steps.push(forward(Forward::CheckWrites, "checking that live learnt nothing", []));
    }
    if plan.data_from.is_some() {
        let details = ["live keeps its config, and its old store is kept".to_owned()];
        steps.push(
            forward(Forward::SwapData, "swapping the data", details).undone_by("swap it back"),
        );
    }
    steps.push(
        forward(Forward::Start, "starting live", commands.start.clone())
            .undone_by("stop it; if it damaged the store, set that aside and restore the backup"),
    );
    steps
}

/// Every step here can be run again after a crash. Those after the first are skipped if live turns
/// out never to have stopped.
pub(crate) fn of_undo(journal: &Journal, commands: &Commands) -> Vec<Step> {
    let back = |action, title, details: Vec<String>| step(Action::Back(action), title, details);
    let definition = [&[journal.plan.definition.to_string()], &commands.reload[..]].concat();
    let restore = back(Back::RestoreDefinition, "undo: restoring the job", definition);
    let stop = back(Back::Stop, "undo: stopping live", commands.stop.clone());
    let mut steps = match journal.phase {
        Phase::Preparing => return Vec::new(),
        Phase::Switching | Phase::Stopping => vec![restore, stop],
        // The manager must not restart the old binary on data that is not yet put right.
        Phase::Starting | Phase::Watching => {
            let how = match journal.replacement {
                Some(_) => "the old store is swapped back",
                None => "a copy is kept, and the store stays in service",
            };
            vec![
                stop,
                back(Back::SetDataAside, "undo: setting the data aside", vec![how.into()]),
                restore,
            ]
        }
    };
    let on_damage = format!("if the store is damaged, {} replaces it", journal.folder().store());
    steps.extend([
        back(Back::Start, "undo: starting the old version", commands.start.clone()),
        back(Back::Verify, "undo: verifying the old version", vec![on_damage]),
        back(Back::Watch, "undo: watching the old version", Vec::new()),
    ]);
    steps
}
