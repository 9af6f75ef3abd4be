//! The text of a drafted profile.

use std::collections::BTreeSet;

use toml::Value;

use super::JobSource;
use super::guesses::{Guesses, JobSetting};
use crate::live::Job;
use crate::profile::Profile;
use crate::profile::built_in::DEFAULT;
use crate::profile::spec::LiveSpec;

const HEADER: &str = "\
# An nsbx profile; docs/profiles.md describes every key. Supply whatever is marked TODO.
# Then `nsbx doctor` checks it, and `nsbx doctor NAME` tries its requests on a copy.";

const ABOUT_SCRIPTS: &str = "\
# Setting it rules out `promote`. If the daemon itself is a script, put its interpreter before it in
# the job instead, as in `/usr/bin/python3 /opt/app.py`, and run `nsbx init --force` again.";

const ABOUT_LAUNCH: &str = "\
A copy starts with live's variables and arguments. Live's folder, port and key are
# replaced in them, and `env` goes on top. `args = [...]` would replace the arguments.";

const STORE_AND_AUTH: &str = r#"
# Patterns for files that only grow, and for files that a copy can do without.
[store]
logs = []
exclude = []

# How the key is presented: "none", "bearer", or "header" or "body" with `auth_name`.
[api]"#;

const COMMON_CHANGES: &str = r#"
# Only what differs from the built-in profile belongs here. The usual changes:
#
# [api.counts]
# values = { nodes = "nodes", edges = "edges" }
#
# [checks]
# probes = ["words", "that", "your", "data", "holds"]
# keystones = ["the id of an item that must never be lost"]
# rss_bound_mb = 800"#;

const KEYSTONES: &str = r#"
# Only what differs from the built-in profile belongs here. docs/databases.md has the usual changes.
#
# [checks]
# keystones = ["the id of an item that must never be lost"]"#;

const OTHER_REQUESTS: &str = r#"
# `validate` needs the rest. Sandboxes work without it.
#
# [api.list]
# path = "/items?page={page}&limit={limit}"
# ids = "[].id"
#
# [api.search]
# path = "/search?q={query}&limit={limit}"
# ids = "hits[].id"
#
# [api.fetch]
# path = "/items/{id}"
# id = "id"
# fields = ["id", "content"]
#
# [api.write]
# path = "/items"
# body = '{"content": "{content}"}'
# id = "id"
# field = "content"
#
# [checks]
# probes = ["words", "that", "your", "data", "holds"]
# keystones = ["the id of an item that must never be lost"]
# rss_bound_mb = 500"#;

#[derive(Default)]
struct TomlWriter {
    lines: Vec<String>,
    table: &'static str,
    todo: Vec<String>,
}

impl TomlWriter {
    fn raw(&mut self, text: &str) {
        self.lines.push(text.into());
    }

    fn table(&mut self, name: &'static str, about: &str) {
        self.table = name;
        self.lines.push(format!("\n# {about}\n[{name}]"));
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.lines.push(format!("{key} = {}", value.into()));
    }

    /// Marks a key TODO. Quote the job's text in `what` with `{:?}`, or it could end the comment.
    fn ask(&mut self, key: &str, what: &str) {
        self.todo.push(format!("{}.{key}", self.table));
        self.lines.push(format!("# TODO {key}: {what}"));
    }

    fn manager(&mut self, source: Option<&JobSource>, job: &Job) {
        self.table("live", "Where production is. Its job is read afresh by every command.");
        match source {
            Some(JobSource::Plist(_)) => {
                self.set("manager", "launchd");
                self.set("plist", job.files.first().map_or("", |path| path.as_str()));
            }
            Some(unit) => {
                self.set("manager", "systemd");
                self.set("unit", job.label.clone().unwrap_or_default());
                let is_user_unit = matches!(unit, JobSource::UserUnit(_));
                self.set("scope", if is_user_unit { "user" } else { "system" });
            }
            None => self.raw(
                "# For a managed job, `nsbx init --plist FILE` or `--unit NAME` fills this in.",
            ),
        }
    }

    fn binary(&mut self, guesses: &Guesses) {
        match guesses.binary_var {
            Some(name) => self.set("binary_var", name),
            None if guesses.runs_binary => self.raw("# The binary is the job's own program."),
            None => match guesses.binary.as_ref().filter(|_| guesses.built_in().is_some()) {
                Some(binary) => self.set("binary", binary.as_str()),
                None => {
                    self.ask("binary", "the daemon's own executable, not a wrapper script");
                    self.raw(ABOUT_SCRIPTS);
                }
            },
        }
    }

    fn data(&mut self, guesses: &Guesses) {
        match &guesses.data {
            Some((setting, _)) if setting.variable().is_some() => {
                self.set("data_dir_var", setting.name)
            }
            Some((_, dir)) => self.set("data_dir", dir.as_str()),
            None => {
                let clue = guesses.config.as_ref().map(|file| format!("; {file:?} may name it"));
                let what = "the folder that holds all of its data";
                self.ask("data_dir", &format!("{what}{}", clue.unwrap_or_default()));
            }
        }
    }

    fn port(&mut self, guesses: &Guesses) {
        let variables: Vec<_> = guesses.client_port.iter().filter_map(|it| it.variable()).collect();
        match guesses.client_port.first().and_then(|it| Some((it.variable(), it.port()?))) {
            Some((Some(_), _)) => self.set("port_vars", variables),
            Some((None, port)) => self.set("port", i64::from(port)),
            None => match Vec::from_iter(&guesses.held_ports)[..] {
                [only] => self.set("port", i64::from(*only)),
                _ => self.ask("port", "the port that it serves its clients on"),
            },
        }
    }

    fn launch(&mut self, guesses: &Guesses) {
        let Guesses { runs_binary, data, client_port, other_ports, key, .. } = guesses;
        self.table("launch", ABOUT_LAUNCH);
        let mut env: Vec<(&str, &str)> = Vec::new();
        env.extend(data.iter().filter_map(|(it, _)| Some((it.variable()?, "{data}"))));
        env.extend(client_port.iter().filter_map(|it| Some((it.variable()?, it.port_template()))));
        env.extend(key.iter().filter_map(|it| Some((it.variable()?, "{key}"))));
        env.sort_unstable();
        env.dedup_by_key(|(name, _)| *name);
        for (name, template) in env {
            self.set(&format!("env.{name}"), template);
        }

        // A wrapper's arguments are not passed on to a copy.
        let is_in_config = *runs_binary && guesses.config.is_some();
        if !is_in_config && !data.iter().any(|(it, _)| it.variable().is_some() || *runs_binary) {
            let what = r#"give a copy its folder, as in env.MY_DIR = "{data}" or through `args`"#;
            self.ask("env", what);
        }
        // An option's bare number is replaced only if the option's name says that it is a port.
        let is_replaced = |it: &JobSetting| {
            it.port_template() != "{port}"
                || it.name.to_lowercase().contains("port")
                || it.name == "-p"
        };
        let reaches_copy =
            |it: &JobSetting| it.variable().is_some() || (*runs_binary && is_replaced(it));
        if !is_in_config && !client_port.iter().any(reaches_copy) {
            let what = r#"give a copy its port, as in env.MY_PORT = "{port}" or through `args`"#;
            self.ask("env", what);
        }
        for other in other_ports {
            let key = other.variable().map_or("args".into(), |name| format!("env.{name}"));
            let what = format!("{:?} names a second port; give a copy port 0 there", other.name);
            self.ask(&key, &what);
        }
        if let Some(JobSetting { name, .. }) = key.filter(|key| key.variable().is_none()) {
            let what =
                format!("a copy must not share {name:?}: leave it out, and pass {{key}} in `env`");
            self.ask("args", &what);
        }
        self.todo.dedup();
    }

    /// Writes only the keys for which the job does not follow the built-in profile.
    fn overrides(&mut self, built_in: &LiveSpec, job: &Job, guesses: &Guesses, is_engram: bool) {
        let is_set = |name: &String| job.env.contains_key(name);
        if !is_set(&built_in.binary_var) {
            self.binary(guesses);
        }
        match guesses.chosen_folder.as_ref().filter(|_| !is_engram) {
            _ if is_set(&built_in.data_dir_var) => {}
            Some(dir) => self.set("data_dir", dir.as_str()),
            None => self.data(guesses),
        }
        if !built_in.port_vars.iter().any(is_set) {
            self.port(guesses);
        }
        let key_var = guesses.key.and_then(JobSetting::variable);
        if let Some(name) = key_var.filter(|_| !is_set(&built_in.key_var)) {
            self.set("key_var", name);
        }
        self.raw(if is_engram { COMMON_CHANGES } else { KEYSTONES });
    }

    /// Writes all the keys, for a profile that extends no other.
    fn all_keys(&mut self, guesses: &Guesses) {
        self.binary(guesses);
        self.data(guesses);
        self.port(guesses);
        let others: BTreeSet<_> = guesses.other_ports.iter().filter_map(|it| it.port()).collect();
        if !others.is_empty() {
            self.set("protected_ports", others.into_iter().map(i64::from).collect::<Vec<_>>());
        }
        match guesses.key.map(JobSetting::variable) {
            Some(Some(name)) => self.set("key_var", name),
            Some(None) => self.ask("key_file", "a file that holds live's key"),
            None if guesses.other_secrets.is_empty() => self
                .raw("# If live wants a key, name the file that holds it: key_file = \"~/token\""),
            None => {
                let names: Vec<_> = guesses.other_secrets.iter().map(|it| it.name).collect();
                self.ask(
                    "key_var",
                    &format!("the variable that holds live's own key, if it is one of {names:?}"),
                );
            }
        }
        self.table("fence", "A copy may write only in its sandbox, and bind only its own port.");
        self.raw("strict = true\nallow_write = []\nallow_bind = []");
        if let Some(file) = &guesses.config {
            self.table(
                "config",
                "A copy gets its own, with live's folder, ports, sockets and logs replaced.",
            );
            self.set("file", file.as_str());
        }
        self.launch(guesses);
        self.raw(STORE_AND_AUTH);
        self.set("auth", if guesses.key.is_some() { "bearer" } else { "none" });

        let about = "The one request that live is ever sent, so it must change nothing.";
        self.table("api.counts", about);
        self.ask(
            "path",
            "a route whose JSON says how much is stored; or a `command` that prints that",
        );
        self.set("path", "/stats");
        self.ask("values", "a name for each count, and where it is in that JSON");
        self.raw("values = { items = \"count\" }");
        self.raw(OTHER_REQUESTS);
    }
}

/// Returns the text and its keys that are marked TODO. It extends `built_in`, if there is one.
pub(super) fn draft(
    built_in: Option<&Profile>,
    source: Option<&JobSource>,
    job: &Job,
    guesses: &Guesses,
) -> (String, Vec<String>) {
    let mut toml = TomlWriter::default();
    toml.raw(HEADER);
    if let Some(built_in) = built_in {
        toml.set("extends", built_in.name());
        toml.manager(source, job);
        toml.overrides(&built_in.spec().live, job, guesses, built_in.name() == DEFAULT);
    } else {
        toml.set("name", guesses.name.as_str());
        toml.manager(source, job);
        toml.all_keys(guesses);
    }
    (toml.lines.join("\n") + "\n", toml.todo)
}
