//! The daemon's own command within a job's, seen through `env` and an interpreter.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use camino::{Utf8Path, Utf8PathBuf};

use super::Job;
use crate::base::paths;

/// The `PATH` of a job that sets none.
pub(crate) const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";

/// Without any version at the end of their names.
const INTERPRETERS: [&str; 7] = ["python", "pypy", "node", "ruby", "perl", "php", "java"];

/// After one of these options, what an interpreter runs is not a file among its arguments.
const NO_FILE: [&str; 5] = ["-m", "-c", "-e", "-cp", "-classpath"];

const LONGEST_FIRST_LINE: u64 = 256;

pub(crate) struct JobCommand {
    /// The interpreter and its options, if `program` is an app that it runs.
    pub(crate) interpreter: Vec<String>,
    pub(crate) program: Option<Utf8PathBuf>,
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
}

impl JobCommand {
    pub(crate) fn of(job: &Job) -> Self {
        let (program, args, env) = (job.program.clone(), job.args.clone(), job.env.clone());
        let mut command = Self { interpreter: Vec::new(), program, args, env };
        command.unwrap_env(job);
        command.unwrap_interpreter(job);
        command
    }

    fn program_name(&self) -> &str {
        self.program.as_ref().and_then(|program| program.file_name()).unwrap_or_default()
    }

    /// `env` with an option is left as it is, and so counts as a wrapper.
    fn unwrap_env(&mut self, job: &Job) {
        let is_assignment = |word: &&String| word.contains('=') && !word.starts_with(['-', '/']);
        let assignments: Vec<_> = self.args.iter().take_while(is_assignment).collect();
        let name = self.args.get(assignments.len());
        let Some(name) = name.filter(|name| self.program_name() == "env" && !name.starts_with('-'))
        else {
            return;
        };
        let pairs = assignments.iter().filter_map(|word| word.split_once('='));
        self.env.extend(pairs.map(|(name, value)| (name.into(), value.into())));
        let path = self.env.get("PATH").or(job.manager_env.get("PATH"));
        let mut places = path.map_or(DEFAULT_PATH, String::as_str).split(':').map(Utf8Path::new);
        let found = match name.contains('/') {
            true => Some(in_working_dir(job, name)),
            false => places.find(|dir| dir.join(name).is_file()).map(|dir| dir.join(name)),
        };
        if found.is_some() {
            (self.program, self.args) = (found, self.args[assignments.len() + 1..].to_vec());
        }
    }

    fn unwrap_interpreter(&mut self, job: &Job) {
        let mut words = self.args.iter().take_while(|word| !NO_FILE.contains(&word.as_str()));
        let app =
            words.position(|word| !word.starts_with('-') && in_working_dir(job, word).is_file());
        if let Some(at) = app.filter(|_| is_interpreter(self.program_name())) {
            let interpreter = self.program.replace(in_working_dir(job, &self.args[at]));
            self.interpreter =
                interpreter.map(String::from).into_iter().chain(self.args.drain(..at)).collect();
            self.args.remove(0);
        }
    }
}

fn is_interpreter(name: &str) -> bool {
    INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

/// The words after a script's `#!`, if they start a language in which a daemon could be written.
pub(super) fn interpreter_of(script: &Utf8Path) -> Option<String> {
    let mut line = String::new();
    BufReader::new(File::open(script).ok()?.take(LONGEST_FIRST_LINE)).read_line(&mut line).ok()?;
    let words = line.strip_prefix("#!")?.trim();
    let mut names = words.split_whitespace().filter_map(|word| Utf8Path::new(word).file_name());
    names.any(is_interpreter).then(|| words.to_owned())
}

pub(crate) fn in_working_dir(job: &Job, path: &str) -> Utf8PathBuf {
    job.working_dir.as_deref().unwrap_or("/".into()).join(path).components().collect()
}

/// A copy starts in another folder than live, so a path relative to live's must be spelt out. A
/// bare word is taken for one only if it names live's `store`: it could be a subcommand.
pub(crate) fn made_absolute(job: &Job, store: &Utf8Path, word: &str) -> String {
    let (option, value) = match word.split_once('=').filter(|(name, _)| name.starts_with('-')) {
        Some((name, value)) => (&word[..=name.len()], value),
        None => ("", word),
    };
    let path = in_working_dir(job, value);
    let starts_in_store = job.working_dir.as_ref().is_some_and(|dir| paths::is_within(dir, store));
    let is_path = match paths::is_within(&path, store) {
        true => !starts_in_store,
        false => job.working_dir.is_some() && value.contains(['/', '.']) && path.exists(),
    };
    if is_path && !value.is_empty() && !value.starts_with('/') {
        format!("{option}{path}")
    } else {
        word.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_daemon_is_found_behind_env_and_an_interpreter() {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path().to_str().unwrap();
        ["app.py", "python3.11"]
            .iter()
            .for_each(|name| std::fs::write(temp.path().join(name), "").unwrap());
        for (line, expected) in [
            ("/bin/d app.py", " | /bin/d | app.py | "),
            ("/bin/python3 -W ignore app.py -p 1", "/bin/python3 -W ignore | D/app.py | -p 1 | "),
            ("/bin/python3 -m web app.py", " | /bin/python3 | -m web app.py | "),
            ("/bin/env A=1 PATH=D python3.11 ./app.py B=2", "D/python3.11 | D/app.py | B=2 | 1"),
            ("/bin/env -i ./app.py", " | /bin/env | -i ./app.py | "),
        ] {
            let mut words = line.split(' ').map(|word| word.replace("=D", &format!("={dir}")));
            let (program, working_dir) = (words.next().map(Into::into), Some(dir.into()));
            let found = JobCommand::of(&Job {
                program,
                args: words.collect(),
                working_dir,
                ..Job::default()
            });
            let variable = found.env.get("A").cloned().unwrap_or_default();
            let parts = [
                found.interpreter.join(" "),
                found.program.unwrap().into(),
                found.args.join(" "),
                variable,
            ];
            assert_eq!(parts.join(" | ").replace(dir, "D"), expected);
        }
    }
}
