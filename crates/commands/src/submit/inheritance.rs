//! What a job's processes take over from the command that asked for them: variables, umask and limits.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;

use muster_model::{Inheritance, OpenMode, ResourceLimit};
use muster_wire::request::MOST_ENVIRONMENT_BYTES;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::{Mode, umask};

use super::JobOptions;
use super::values::{HINTS, read_at_most};
use crate::cli::values::{items, keyword};
use crate::cli::{Error, Result, Value};

pub type Environment = BTreeMap<OsString, OsString>;

const LIMITS: [(&str, Resource); 10] = [
    ("AS", Resource::RLIMIT_AS),
    ("CORE", Resource::RLIMIT_CORE),
    ("CPU", Resource::RLIMIT_CPU),
    ("DATA", Resource::RLIMIT_DATA),
    ("FSIZE", Resource::RLIMIT_FSIZE),
    ("MEMLOCK", Resource::RLIMIT_MEMLOCK),
    ("NOFILE", Resource::RLIMIT_NOFILE),
    ("NPROC", Resource::RLIMIT_NPROC),
    ("RSS", Resource::RLIMIT_RSS),
    ("STACK", Resource::RLIMIT_STACK),
];

/// `--export`, `--export-file` and `--get-user-env`.
#[derive(Clone, Debug, Default)]
pub struct Export {
    base: Base,
    /// With no value, the variable keeps the one that it has here.
    named: Vec<(OsString, Option<OsString>)>,
    /// It stands in for this process's environment.
    file: Option<Environment>,
    pub login: bool,
}

/// What the job gets besides the named variables and those that begin with `SLURM_`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Base {
    #[default]
    All,
    Login,
    Nothing,
}

impl Export {
    pub fn choose(&mut self, value: &OsStr) -> Result {
        let bases = [("ALL", Base::All), ("NONE", Base::Login), ("NIL", Base::Nothing)];
        (self.base, self.named) = (Base::Login, Vec::new());
        for item in export_items(value.as_bytes()) {
            match bases.iter().find(|(word, _)| item.eq_ignore_ascii_case(word.as_bytes())) {
                Some(&(_, base)) => self.base = base,
                None => self.named.push(variable(item)?),
            }
        }
        Ok(())
    }

    /// `NAME=VALUE` entries between NULs, from a file or from the open descriptor of that number.
    pub fn read_file(&mut self, name: &OsStr) -> Result {
        let descriptor = name.to_str().and_then(|text| text.parse::<u32>().ok()).filter(|&number| number > 2);
        let path = descriptor.map_or(name.into(), |number| OsString::from(format!("/dev/fd/{number}")));
        let bytes = File::open(path).and_then(|file| read_at_most(file, MOST_ENVIRONMENT_BYTES));
        let bytes = bytes.map_err(|cause| Error::cause(format!("cannot read {name:?}: {cause}")))?;
        let mut file = Environment::new();
        for entry in bytes.split(|&byte| byte == 0).filter(|entry| !entry.trim_ascii().is_empty()) {
            let (variable, value) = variable(entry)?;
            let missing = || Error::cause(format!("{variable:?} in {name:?} is not NAME=VALUE"));
            file.insert(variable.clone(), value.ok_or_else(missing)?);
        }
        self.file = Some(file);
        Ok(())
    }

    fn select(&self, own: Environment) -> Environment {
        let mut named = self.file.clone().unwrap_or_default();
        for (name, value) in &self.named {
            named.extend(value.as_ref().or(own.get(name)).map(|value| (name.clone(), value.clone())));
        }
        let mut chosen = own;
        if self.base != Base::All || self.file.is_some() {
            chosen.retain(|name, _| name.as_bytes().starts_with(b"SLURM_"));
        }
        chosen.extend(named);
        chosen
    }
}

/// Commas inside quotes do not separate. Quotes around a whole item come off; others belong to the value.
fn export_items(list: &[u8]) -> Vec<&[u8]> {
    let (mut items, mut start, mut at) = (Vec::new(), 0, 0);
    while at <= list.len() {
        match list.get(at) {
            Some(quote @ (b'"' | b'\'')) => {
                at += list[at + 1..].iter().position(|b| b == quote).map_or(0, |n| n + 1)
            }
            Some(b',') | None => items.push(&list[std::mem::replace(&mut start, at + 1)..at]),
            Some(_) => {}
        }
        at += 1;
    }
    let unquoted = items.into_iter().map(|item| match item.trim_ascii_start() {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner,
        other => other,
    });
    unquoted.filter(|item| !item.is_empty()).collect()
}

fn variable(entry: &[u8]) -> Result<(OsString, Option<OsString>)> {
    let mut parts = entry.splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).to_owned());
    let name = parts.next().filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| Error::cause(format!("{:?} has no name", OsStr::from_bytes(entry))))?;
    Ok((name, parts.next()))
}

/// The value of `--propagate`.
pub fn limit_names(value: &OsStr) -> Result<Vec<&'static str>> {
    let known = LIMITS.map(|(name, _)| (name, name));
    match value.text()?.to_ascii_uppercase().as_str() {
        "" | "ALL" => Ok(known.map(|(name, _)| name).into()),
        "NONE" => Ok(Vec::new()),
        list => items(list).map(|name| Ok(keyword(name.trim_start_matches("RLIMIT_"), &known)?)).collect(),
    }
}

impl JobOptions {
    /// For a batch script, or else for the tasks of a step, which never get the variables of a login.
    pub fn inheritance(&self, is_batch: bool) -> Result<Inheritance> {
        let mut environment = self.export.select(std::env::vars_os().collect());
        if is_batch {
            self.hand_down_step_defaults(&mut environment);
        }
        Ok(Inheritance {
            environment: packed(&environment)?.into(),
            umask: current_umask(),
            limits: self.limits()?,
            login_environment: is_batch && (self.export.login || self.export.base == Base::Login),
            limits_chosen: self.propagate.is_some(),
        })
    }

    /// Sets the variables that `srun` reads for what only steps act on, in place of any of a parent job.
    pub(super) fn hand_down_step_defaults(&self, environment: &mut Environment) {
        let defaults = &self.step_defaults;
        let has_parent = std::env::var_os("SLURM_JOB_ID").is_some();
        let hint = HINTS.iter().find(|&&(_, hint)| Some(hint) == self.hint).map(|&(word, _)| word);
        for (name, value) in [
            (
                "SLURM_OPEN_MODE",
                self.streams.open_mode.map(|mode| if mode == OpenMode::Append { "a" } else { "t" }),
            ),
            ("SLURM_NETWORK", self.labels.network.as_deref()),
            ("SLURM_CPU_FREQ_REQ", defaults.cpu_freq.as_deref()),
            ("SLURM_MEM_BIND", defaults.mem_bind.as_deref()),
            ("SLURM_GPU_BIND", defaults.gpu_bind.as_deref()),
            ("SLURM_TRES_BIND", defaults.tres_bind.as_deref()),
            ("SLURM_OOM_KILL_STEP", defaults.oom_kill_step.map(|on| if on { "1" } else { "0" })),
        ] {
            match value {
                Some(value) => drop(environment.insert(name.into(), value.into())),
                None if has_parent => drop(environment.remove(OsStr::new(name))),
                None => {}
            }
        }
        // Setting it unasked would carry this job's hint into the jobs that it submits.
        if environment.remove(OsStr::new("SLURM_HINT")).is_some() {
            environment.extend(hint.map(|word| ("SLURM_HINT".into(), word.into())));
        }
    }

    fn limits(&self) -> Result<Vec<ResourceLimit>> {
        let chosen = LIMITS
            .iter()
            .filter(|(name, _)| self.propagate.as_ref().is_none_or(|names| names.contains(name)));
        chosen
            .map(|&(name, resource)| Ok(ResourceLimit { name: name.into(), soft: getrlimit(resource)?.0 }))
            .collect()
    }
}

fn packed(environment: &Environment) -> Result<Vec<u8>> {
    let entries =
        environment.iter().flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"]);
    let bytes = entries.collect::<Vec<_>>().concat();
    if bytes.len() > MOST_ENVIRONMENT_BYTES {
        let sizes = format!("it is {} bytes, and the limit is {MOST_ENVIRONMENT_BYTES}", bytes.len());
        return Err(Error::new("The environment is too large").because(sizes));
    }
    Ok(bytes)
}

fn current_umask() -> u32 {
    let stated = std::env::var("SLURM_UMASK").ok().and_then(|octal| u32::from_str_radix(&octal, 8).ok());
    // The only way to read the mask is to set it.
    let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
    umask(mask);
    stated.unwrap_or(mask.bits()) & 0o777
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exported(export: &Export) -> String {
        let own =
            [("A", "1"), ("B", "2"), ("SLURM_CONF", "c")].map(|(name, value)| (name.into(), value.into()));
        String::from_utf8(packed(&export.select(own.into())).unwrap()).unwrap().replace('\0', " ")
    }

    #[test]
    fn export_chooses_the_variables() {
        let cases = [
            ("all", "A=1 B=2 SLURM_CONF=c ", Base::All),
            ("NONE", "SLURM_CONF=c ", Base::Login),
            ("NIL", "SLURM_CONF=c ", Base::Nothing),
            ("B,C=x=y,UNSET", "B=2 C=x=y SLURM_CONF=c ", Base::Login),
            ("ALL,A=it's,C=", "A=it's B=2 C= SLURM_CONF=c ", Base::All),
            ("'A=1,2',B=\"3,4\"", "A=1,2 B=\"3,4\" SLURM_CONF=c ", Base::Login),
        ];
        for (list, expected, base) in cases {
            let mut export = Export::default();
            export.choose(OsStr::new(list)).unwrap();
            assert_eq!((exported(&export).as_str(), export.base), (expected, base), "{list}");
        }
    }

    #[test]
    fn an_export_file_stands_in_for_the_environment() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "X=a\nb\0Y=\0").unwrap();
        let mut export = Export::default();
        export.read_file(file.path().as_os_str()).unwrap();
        assert_eq!(exported(&export), "SLURM_CONF=c X=a\nb Y= ");
        assert!(export.read_file(OsStr::new("/dev/zero")).unwrap_err().to_string().contains("limit"));
    }
}
