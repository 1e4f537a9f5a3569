//! What the job options add up to.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use muster_model::{
    Bytes, GresRequest, JobKind, JobSpec, Labels, Memory, NodeOrder, NodeRange, Origin, Resources, Seconds,
    Sharing, Streams, Text,
};
use muster_wire::local::Site;
use nix::unistd::{gethostname, getsid};

use super::inheritance::Export;
use super::values::{self, Hint, INVALID_GRES};
use crate::cli::{self, Error, Result, Setting};

/// The options that `sbatch`, `salloc` and `srun` share.
#[derive(Clone, Debug, Default)]
pub struct JobOptions {
    /// Whole only after [`Self::settle`].
    pub resources: Resources,
    /// The fields that options set directly, such as the time limit. [`Self::spec`] adds the rest.
    pub job: JobSpec,
    pub streams: Streams,
    pub labels: Labels,
    pub name: Option<Text>,
    pub chdir: Option<PathBuf>,
    pub hint: Option<Hint>,
    pub step_defaults: StepDefaults,
    pub hold: bool,
    pub test_only: bool,
    /// How long to wait for resources, if not for ever.
    pub immediate: Option<Duration>,
    pub clusters: Vec<Text>,
    pub quiet: bool,
    pub verbose: u8,
    pub(super) export: Export,
    /// The names of the limits that `--propagate` chose.
    pub(super) propagate: Option<Vec<&'static str>>,
    /// Each request, with the option that made it.
    pub(super) gres: Vec<(&'static str, GresRequest)>,
    /// The product of the counts of `-B`.
    pub(super) shape_cpus: Option<u32>,
    pub(super) switch_wait: Option<Seconds>,
    pub(super) warnings: Vec<String>,
}

/// Options that only steps act on, as they were written. A job hands them to its `srun`s in variables.
#[derive(Clone, Debug, Default)]
pub struct StepDefaults {
    pub cpu_freq: Option<Text>,
    pub mem_bind: Option<Text>,
    pub gpu_bind: Option<Text>,
    pub tres_bind: Option<Text>,
    pub oom_kill_step: Option<bool>,
}

/// Options of which only one can hold, and Slurm's complaint.
const RIVALS: [(&[&str], &str); 3] = [
    (
        &["mem", "mem-per-cpu", "mem-per-gpu"],
        "--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.",
    ),
    (&["exclusive", "oversubscribe"], "--exclusive and --oversubscribe options are mutually exclusive"),
    (
        &["cpus-per-task", "cpus-per-gpu"],
        "--cpus-per-task, --tres-per-task=cpu:#, and --cpus-per-gpu are mutually exclusive",
    ),
];
/// `--hint` is shorthand for these, and yields to them.
const HINT_RIVALS: [&str; 3] = ["threads-per-core", "ntasks-per-core", "extra-node-info"];

/// Among options that exclude each other, keeps the one from the strongest source. A tie is an error.
pub fn resolve_conflicts(command: &str, settings: &mut Vec<Setting>) -> Result {
    for (rivals, complaint) in RIVALS {
        let Some(winner) = strongest(settings, rivals) else { continue };
        let loses = |other: &Setting| rivals.contains(&other.option.long) && other.option != winner.option;
        if let Some(tied) =
            settings.iter().find(|&other| loses(other) && other.source.rank() == winner.source.rank())
        {
            let both = format!("{} and {} cannot both hold: remove one", origin(tied), origin(&winner));
            return Err(Error::new(complaint).because(both));
        }
        settings.retain(|other| !loses(other));
    }
    resolve_hint(command, settings);
    Ok(())
}

fn resolve_hint(command: &str, settings: &mut Vec<Setting>) {
    let (Some(hint), Some(rival)) = (strongest(settings, &["hint"]), strongest(settings, &HINT_RIVALS))
    else {
        return;
    };
    if hint.source.rank() > rival.source.rank() {
        return settings.retain(|setting| !HINT_RIVALS.contains(&setting.option.long));
    }
    if hint.source.rank() == rival.source.rank() && !matches!(hint.source, cli::Source::Variable(_)) {
        cli::warn(command, format_args!("{} has no effect beside {}", origin(&hint), origin(&rival)));
    }
    settings.retain(|setting| setting.option.long != "hint");
}

fn strongest(settings: &[Setting], names: &[&str]) -> Option<Setting> {
    let named = settings.iter().filter(|setting| names.contains(&setting.option.long));
    named.max_by_key(|setting| setting.source.rank()).cloned()
}

fn origin(setting: &Setting) -> String {
    format!("--{} (from {})", setting.option.long, setting.source)
}

/// An amount for each GPU would come to nothing in a job that has none.
fn check_gpus_are_asked_for(resources: &Resources) -> Result {
    let has_gpus = resources.gres.iter().any(|request| &*request.name == "gpu")
        || resources.tasks_per_gpu.and(resources.tasks).is_some()
        || resources.sharing == Sharing::Exclusive;
    let uses = [
        ("mem-per-gpu", matches!(resources.memory, Some(Memory::PerGpu(_)))),
        ("cpus-per-gpu", resources.cpus_per_gpu.is_some()),
        ("ntasks-per-gpu", resources.tasks_per_gpu.is_some()),
    ];
    match uses.iter().find(|&&(_, is_used)| is_used && !has_gpus) {
        Some((option, _)) => {
            Err(Error::new(INVALID_GRES).because(format!("--{option} needs GPUs: add --gpus or --gres")))
        }
        None => Ok(()),
    }
}

impl JobOptions {
    /// Works out what follows from several options together. Call it once, after they are all applied.
    pub fn settle(&mut self, command: &str) -> Result {
        if self.quiet && self.verbose > 0 {
            return Err(Error::new("don't specify both --verbose (-v) and --quiet (-Q)"));
        }
        self.check_clusters()?;
        self.read_host_file()?;
        self.imply_tasks();
        self.fit_nodes_to_tasks();
        self.resources.gres = self.gres.iter().map(|(_, request)| request.clone()).collect();
        if self.hint.is_some_and(|hint| hint != Hint::Multithread) {
            self.resources.threads_per_core = Some(1);
        }
        if let Some(switches) = &mut self.resources.switches {
            switches.wait = switches.wait.or(self.switch_wait);
        }
        self.warnings.drain(..).for_each(|warning| cli::warn(command, warning));
        Ok(())
    }

    /// The job to submit, which runs `command` and is called `default_name` unless the user named it.
    pub fn spec(&self, kind: JobKind, default_name: &str, command: &[OsString]) -> Result<JobSpec> {
        let mut resources = self.resources.clone();
        // A request for none only means something to a step.
        resources.gres.retain(|request| request.count > 0);
        check_gpus_are_asked_for(&resources)?;
        resources.excluded_nodes = resources.excluded_nodes.as_ref().map(values::in_order).transpose()?;
        if resources.distribution.nodes != Some(NodeOrder::Arbitrary) {
            resources.required_nodes = resources.required_nodes.as_ref().map(values::in_order).transpose()?;
        }
        Ok(JobSpec {
            kind,
            name: self.name.clone().unwrap_or_else(|| default_name.into()),
            resources: resources.into(),
            origin: self.origin(command)?.into(),
            streams: self.streams.clone().into(),
            labels: self.labels.clone().into(),
            ..self.job.clone()
        })
    }

    /// Tells of the job's progress, unless `--quiet`.
    pub fn tell(&self, command: &str, message: impl std::fmt::Display) {
        if !self.quiet {
            cli::note(command, message);
        }
    }

    fn origin(&self, command: &[OsString]) -> Result<Origin> {
        let here = std::env::current_dir().map_err(|cause| {
            Error::new(format!("getcwd failed: {cause}")).because("change to a folder that exists")
        })?;
        let work_dir = self.chdir.as_ref().map_or_else(|| here.clone(), |folder| here.join(folder));
        Ok(Origin {
            host: gethostname()?.to_string_lossy().as_ref().into(),
            session: getsid(None)?.as_raw() as u32,
            submit_dir: here.as_os_str().into(),
            work_dir: work_dir.as_os_str().into(),
            command: command.iter().map(|word| Bytes::from(word.as_os_str())).collect(),
            line: submit_line(),
        })
    }

    /// An option's requests replace its earlier ones, and any others for the same thing.
    pub(super) fn request_gres(&mut self, option: &'static str, requests: Vec<GresRequest>) -> Result {
        let repeats = |old: &GresRequest| {
            requests.iter().any(|new| (&new.name, &new.kind, new.per) == (&old.name, &old.kind, old.per))
        };
        self.gres.retain(|(made_by, old)| *made_by != option && !repeats(old));
        self.gres.extend(requests.into_iter().map(|request| (option, request)));
        Ok(())
    }

    /// Remembers the items of a list that have no count, so that they are shown as they were written.
    pub(super) fn note_uncounted(&mut self, list: &str) {
        let has_count =
            |item: &str| item.rsplit([':', '=', '*']).next().is_some_and(|last| last.parse::<u64>().is_ok());
        let bare =
            cli::values::items(list).filter(|item| !has_count(item) && !item.eq_ignore_ascii_case("none"));
        self.labels.uncounted.extend(bare.map(Text::from));
    }

    /// A command reaches one cluster, so `-M` can only confirm that it is a wanted one.
    fn check_clusters(&self) -> Result {
        let names = |name: &str| self.clusters.iter().any(|wanted| wanted.eq_ignore_ascii_case(name));
        if self.clusters.is_empty() || names("all") {
            return Ok(());
        }
        let here = Site::from_environment().setting("ClusterName").unwrap_or_default();
        if names(&here) {
            return Ok(());
        }
        let wanted = &self.clusters[0];
        Err(Error::new(format!("'{wanted}' can't be reached now, or it is an invalid entry for --cluster."))
            .because(format!("this cluster is {here:?}: set SLURM_CONF to reach another")))
    }

    fn read_host_file(&mut self) -> Result {
        let resources = &mut self.resources;
        let file = std::env::var_os("SLURM_HOSTFILE").filter(|file| !file.is_empty());
        if let (None, Some(file)) = (&resources.required_nodes, file) {
            resources.required_nodes =
                values::host_file(&file).map_err(|error| error.at("$SLURM_HOSTFILE"))?;
            resources.distribution.nodes = Some(NodeOrder::Arbitrary);
        }
        if resources.distribution.nodes == Some(NodeOrder::Arbitrary) && resources.required_nodes.is_none() {
            return Err(Error::new("Invalid --distribution specification")
                .because("arbitrary needs the nodes in order, from --nodelist or SLURM_HOSTFILE"));
        }
        Ok(())
    }

    /// `-B` alone asks for a task on each thread that it names.
    fn imply_tasks(&mut self) {
        let Resources { nodes, tasks, tasks_per_node, cpus_per_task, .. } = &mut self.resources;
        if let (Some(cpus), None, None, None) = (self.shape_cpus, *tasks, *tasks_per_node, *cpus_per_task) {
            *tasks = Some(cpus.saturating_mul(nodes.map_or(1, |nodes| nodes.min)));
        }
    }

    /// Every node of a job has a task.
    fn fit_nodes_to_tasks(&mut self) {
        if let (Some(nodes), Some(tasks)) = (self.resources.nodes, self.resources.tasks)
            && tasks < nodes.min
        {
            let asked = nodes.min;
            self.warnings
                .push(format!("can't run {tasks} processes on {asked} nodes, setting nnodes to {tasks}"));
            self.resources.nodes = Some(NodeRange { min: tasks, max: tasks });
        }
    }
}

/// The controller keeps it in memory, and `--wrap` can hold a whole script.
fn submit_line() -> Bytes {
    const MOST_BYTES: usize = 4096;
    let words: Vec<OsString> = std::env::args_os().collect();
    let line = words.join(" ".as_ref()).into_encoded_bytes();
    line[..line.len().min(MOST_BYTES)].into()
}
