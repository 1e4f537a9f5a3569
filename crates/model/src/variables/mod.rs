//! The `SLURM_*` variables that tell a job about itself, and the names of its files.

mod pattern;

use std::fmt::Display;

pub use pattern::{FileContext, Spread, batch_output, file_name, spread_of};

use crate::{
    Allocation, Bytes, CpuOrder, Distribution, GresRequest, GresScope, Job, Memory, NodeOrder, Resources,
    Run, Seconds, Sharing, StepLayout, StepShare, hostlist,
};

pub type Variable = (&'static str, Bytes);

/// They make `mpiexec` and `mpirun` start their helpers through `srun`.
const LAUNCHERS: [(&str, &str); 6] = [
    ("HYDRA_BOOTSTRAP", "slurm"),
    ("HYDRA_LAUNCHER_EXTRA_ARGS", "--external-launcher"),
    ("I_MPI_HYDRA_BOOTSTRAP", "slurm"),
    ("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", "--external-launcher"),
    ("OMPI_MCA_plm_slurm_args", "--external-launcher"),
    ("PRTE_MCA_plm_slurm_args", "--external-launcher"),
];

/// What follows `SLURM_` in the names that describe one job or step. A final `*` stands for any ending.
const OWN_NAMES: &str = "ARRAY_* CLUSTER_NAME CPU_BIND_* CPUS_* DISTRIBUTION DIST_PLANESIZE GPUS* GTIDS JOBID \
    JOB_* LAUNCH_NODE_IPADDR LOCALID MEM_BIND_* MEM_PER_* NNODES NODEID NODELIST NPROCS NTASKS* OVERCOMMIT \
    PRIO_PROCESS PROCID PTY_* RESTART_COUNT SRUN_COMM_* STEPID STEP_* SUBMIT_* TASKS_PER_NODE TASK_PID \
    THREADS_PER_CORE TOPOLOGY_* TRES_PER_TASK UMASK";

/// The end that a job with no time limit is told to expect.
const YEAR: Seconds = Seconds(365 * 86_400);

#[derive(Default)]
struct List(Vec<Variable>);

impl List {
    fn set(&mut self, name: &'static str, value: impl Display) {
        self.0.push((name, value.to_string().into_bytes().into()));
    }

    fn set_some(&mut self, name: &'static str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.set(name, value));
    }

    /// Slurm renamed some variables, and programs read either name.
    fn set_both(&mut self, names: [&'static str; 2], value: impl Display) {
        let value = Bytes::from(value.to_string().into_bytes());
        self.0.extend(names.map(|name| (name, value.clone())));
    }
}

/// Whether a variable describes one job or step, so that another job must not inherit it.
pub fn describes_a_job(name: &[u8]) -> bool {
    let Some(rest) = name.strip_prefix(b"SLURM_") else { return name == b"SLURMD_NODENAME" };
    OWN_NAMES.split(' ').any(|own| match own.strip_suffix('*') {
        Some(start) => rest.starts_with(start.as_bytes()),
        None => rest == own.as_bytes(),
    })
}

/// Whether a value that the user has set for one of [`job_variables`] stays.
pub fn is_only_a_default(name: &str) -> bool {
    LAUNCHERS.iter().any(|(launcher, _)| *launcher == name)
}

/// What is the same for every process of a running job.
pub fn job_variables(job: &Job, cluster: &str) -> Vec<Variable> {
    let mut list = List(LAUNCHERS.iter().map(|&(name, value)| (name, value.into())).collect());
    let (spec, labels) = (&job.spec, &job.spec.labels);
    list.set("SLURM_CLUSTER_NAME", cluster);
    list.set_both(["SLURM_JOB_ID", "SLURM_JOBID"], job.id);
    list.set("SLURM_JOB_NAME", &spec.name);
    list.set("SLURM_JOB_UID", job.owner.uid);
    list.set("SLURM_JOB_GID", job.owner.gid);
    list.set("SLURM_JOB_USER", &job.owner.user);
    list.set_some("SLURM_JOB_ACCOUNT", labels.account.as_ref());
    list.set_some("SLURM_JOB_QOS", labels.qos.as_ref());
    list.set_some("SLURM_JOB_RESERVATION", job.reservation());
    list.set_some("SLURM_JOB_DEPENDENCY", spec.dependency.as_deref());
    list.set_some("SLURM_RESTART_COUNT", (job.restarts > 0).then_some(job.restarts));
    list.set("SLURM_SUBMIT_HOST", &spec.origin.host);
    list.0.push(("SLURM_SUBMIT_DIR", spec.origin.submit_dir.clone()));
    add_array(&mut list, job);
    add_request(&mut list, &spec.resources);
    if let Some(run) = &job.run {
        add_run(&mut list, run, &spec.resources);
    }
    list.0
}

/// The options that were given for a step, which replace the job's.
pub fn request_variables(resources: &Resources) -> Vec<Variable> {
    let mut list = List::default();
    add_request(&mut list, resources);
    add_memory(&mut list, resources.memory);
    list.0
}

/// What is the same for every task of a numbered step.
pub fn step_variables(number: u32, layout: &StepLayout) -> Vec<Variable> {
    let mut list = List::default();
    let tasks_per_node = run_lengths(layout.nodes.iter().map(|part| part.ranks.len() as u32));
    list.set_both(["SLURM_STEP_ID", "SLURM_STEPID"], number);
    list.set("SLURM_STEP_NODELIST", hostlist::compress(layout.node_names()));
    list.set("SLURM_STEP_NUM_NODES", layout.nodes.len());
    list.set("SLURM_STEP_NUM_TASKS", layout.tasks());
    list.set("SLURM_STEP_TASKS_PER_NODE", tasks_per_node);
    list.0
}

/// The job's sizes as a step's tasks see them, unless `--preserve-env` keeps the job's.
pub fn step_size_variables(layout: &StepLayout) -> Vec<Variable> {
    let mut list = List::default();
    list.set("SLURM_NNODES", layout.nodes.len());
    list.set_both(["SLURM_NTASKS", "SLURM_NPROCS"], layout.tasks());
    list.set("SLURM_TASKS_PER_NODE", run_lengths(layout.nodes.iter().map(|part| part.ranks.len() as u32)));
    list.0
}

/// What is the same for a step's tasks on the node that is at `position` in its list.
pub fn node_variables(part: &StepShare, position: usize) -> Vec<Variable> {
    let mut list = List::default();
    list.set("SLURMD_NODENAME", &part.share.node);
    list.set("SLURM_NODEID", position);
    list.set("SLURM_CPUS_ON_NODE", part.share.cpus.len());
    list.set("SLURM_GTIDS", joined(part.ranks.iter()));
    list.0
}

pub fn task_variables(rank: u32, local_id: usize) -> Vec<Variable> {
    let mut list = List::default();
    list.set("SLURM_PROCID", rank);
    list.set("SLURM_LOCALID", local_id);
    list.0
}

fn add_array(list: &mut List, job: &Job) {
    let (Some(array), Some(index)) = (&job.spec.array, job.array_task()) else { return };
    list.set("SLURM_ARRAY_JOB_ID", job.family());
    list.set("SLURM_ARRAY_TASK_ID", index);
    list.set("SLURM_ARRAY_TASK_COUNT", array.tasks.len());
    list.set("SLURM_ARRAY_TASK_STEP", array.tasks.stride());
    list.set_some("SLURM_ARRAY_TASK_MIN", array.tasks.first());
    list.set_some("SLURM_ARRAY_TASK_MAX", array.tasks.last());
}

fn add_run(list: &mut List, run: &Run, asked: &Resources) {
    let allocation = &run.allocation;
    list.set("SLURM_JOB_PARTITION", &run.partition);
    list.set("SLURM_JOB_START_TIME", run.started.0);
    list.set("SLURM_JOB_END_TIME", run.end_by().unwrap_or(run.started + YEAR).0);
    list.set_both(["SLURM_JOB_NODELIST", "SLURM_NODELIST"], hostlist::compress(allocation.node_names()));
    list.set_both(["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], allocation.nodes.len());
    list.set("SLURM_JOB_CPUS_PER_NODE", run_lengths(allocation.nodes.iter().map(|share| share.cpus.len())));
    list.set("SLURM_TASKS_PER_NODE", run_lengths(slots(allocation, asked)));
    if counts_tasks(asked) {
        list.set_both(["SLURM_NTASKS", "SLURM_NPROCS"], allocation.tasks());
    }
    if !allocation.licenses.is_empty() {
        let licenses =
            allocation.licenses.iter().map(|license| format!("{}:{}", license.name, license.count));
        list.set("SLURM_JOB_LICENSES", joined(licenses));
    }
    add_memory(list, allocation.memory);
}

fn counts_tasks(asked: &Resources) -> bool {
    asked.tasks.or(asked.tasks_per_node).or(asked.tasks_per_gpu).is_some()
}

/// `mpirun` starts this many ranks on each node, so whole nodes with no task count offer every CPU.
fn slots(allocation: &Allocation, asked: &Resources) -> impl Iterator<Item = u32> {
    let fill = allocation.sharing == Sharing::Exclusive && !counts_tasks(asked);
    let cpus_per_task = asked.cpus_per_task.unwrap_or(1).max(1);
    let slots = move |share: &crate::NodeShare| match fill {
        true => share.tasks.max(share.cpus.len() / cpus_per_task),
        false => share.tasks,
    };
    allocation.nodes.iter().map(slots)
}

fn add_memory(list: &mut List, memory: Option<Memory>) {
    match memory {
        Some(Memory::PerNode(size)) => list.set("SLURM_MEM_PER_NODE", size.0),
        Some(Memory::PerCpu(size)) => list.set("SLURM_MEM_PER_CPU", size.0),
        Some(Memory::PerGpu(size)) => list.set("SLURM_MEM_PER_GPU", size.0),
        None => {}
    }
}

fn add_request(list: &mut List, asked: &Resources) {
    list.set_some("SLURM_CPUS_PER_TASK", asked.cpus_per_task);
    list.set_some("SLURM_CPUS_PER_GPU", asked.cpus_per_gpu);
    list.set_some("SLURM_NTASKS_PER_NODE", asked.tasks_per_node);
    list.set_some("SLURM_NTASKS_PER_SOCKET", asked.tasks_per_socket);
    list.set_some("SLURM_NTASKS_PER_CORE", asked.tasks_per_core);
    list.set_some("SLURM_NTASKS_PER_GPU", asked.tasks_per_gpu);
    list.set_some("SLURM_THREADS_PER_CORE", asked.threads_per_core);
    list.set_some("SLURM_OVERCOMMIT", asked.overcommit.then_some(1));
    list.set_some("SLURM_GPUS", gpus(asked, GresScope::Job));
    list.set_some("SLURM_GPUS_PER_NODE", gpus(asked, GresScope::Node));
    list.set_some("SLURM_GPUS_PER_SOCKET", gpus(asked, GresScope::Socket));
    list.set_some("SLURM_GPUS_PER_TASK", gpus(asked, GresScope::Task));
    list.set_some("SLURM_TRES_PER_TASK", resources_per_task(asked));
    list.set_some("SLURM_DISTRIBUTION", distribution(asked.distribution));
    if let Some(NodeOrder::Plane(size)) = asked.distribution.nodes {
        list.set("SLURM_DIST_PLANESIZE", size);
    }
}

fn gpus(asked: &Resources, scope: GresScope) -> Option<String> {
    let items = asked.gres.iter().filter(|item| &*item.name == "gpu" && item.per == scope && item.count > 0);
    let text = joined(items.map(|item| match &item.kind {
        Some(kind) => format!("{kind}:{}", item.count),
        None => item.count.to_string(),
    }));
    (!text.is_empty()).then_some(text)
}

fn resources_per_task(asked: &Resources) -> Option<String> {
    let gres = |item: &GresRequest| match &item.kind {
        Some(kind) => format!("gres/{}:{kind}={}", item.name, item.count),
        None => format!("gres/{}={}", item.name, item.count),
    };
    let cpus = asked.cpus_per_task.map(|cpus| format!("cpu={cpus}"));
    let text = joined(
        cpus.into_iter().chain(asked.gres.iter().filter(|item| item.per == GresScope::Task).map(gres)),
    );
    (!text.is_empty()).then_some(text)
}

fn distribution(asked: Distribution) -> Option<String> {
    let nodes = asked.nodes.map(|order| match order {
        NodeOrder::Block => "block",
        NodeOrder::Cyclic => "cyclic",
        NodeOrder::Plane(_) => "plane",
        NodeOrder::Arbitrary => "arbitrary",
    });
    let [sockets, cores] = [asked.sockets, asked.cores].map(|order| {
        order.map(|order| match order {
            CpuOrder::Block => "block",
            CpuOrder::Cyclic => "cyclic",
            CpuOrder::FullCyclic => "fcyclic",
        })
    });
    let levels = [nodes, sockets, cores];
    let last = levels.iter().rposition(Option::is_some)?;
    Some(levels[..=last].iter().map(|level| level.unwrap_or("*")).collect::<Vec<_>>().join(":"))
}

fn joined(items: impl Iterator<Item = impl Display>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// As `2(x3),1`.
fn run_lengths(counts: impl Iterator<Item = u32>) -> String {
    let counts: Vec<u32> = counts.collect();
    joined(counts.chunk_by(|a, b| a == b).map(|run| match run.len() {
        1 => run[0].to_string(),
        times => format!("{}(x{times})", run[0]),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Gid, Identity, JobId, JobSpec, MiB, NodeShare, RequestId, Time, TimeLimit, Uid};

    pub fn job(resources: Resources, sharing: Sharing) -> Job {
        let share = |node: &str, cpus, tasks| NodeShare {
            node: node.into(),
            cpus: (0..cpus).collect(),
            tasks,
            ..NodeShare::default()
        };
        let nodes = vec![share("n1", 4, 2), share("n2", 4, 2), share("n3", 6, 1)];
        let memory = Some(Memory::PerNode(MiB(500)));
        let run = Run {
            partition: "main".into(),
            allocation: Allocation { nodes, sharing, memory, licenses: Vec::new() }.into(),
            started: Time(1000),
            time_limit: TimeLimit::Finite(Seconds(60)),
            configuring: false,
            steps: Vec::new(),
            next_step: 0,
            derived_exit: Default::default(),
            out_of_memory: None,
            warned: false,
            suspended_since: None,
            tenure: None,
            preemption: None,
            suspended_for: Seconds(0),
            charge: Default::default(),
        };
        let owner =
            Identity { uid: Uid(7), gid: Gid(8), groups: vec![], user: "u".into(), group: "g".into() };
        Job {
            id: JobId(27),
            owner: owner.into(),
            spec: JobSpec { name: "name".into(), resources: resources.into(), ..JobSpec::default() }.into(),
            request: RequestId([0; 16]),
            submitted: Time(900),
            payload: None,
            array: None,
            hold: None,
            eligible: None,
            unmet: Vec::new(),
            attempt: 1,
            restarts: 0,
            run: Some(Box::new(run)),
            end: None,
            setup_failed_on: None,
            has_preempted: false,
            last_end: None,
        }
    }

    fn value(job: &Job, name: &str) -> Option<String> {
        let found = job_variables(job, "c").into_iter().find(|(known, _)| *known == name);
        found.map(|(_, value)| value.lossy().into_owned())
    }

    #[test]
    fn a_job_is_described_in_slurms_spellings() {
        let job = job(
            Resources { tasks: Some(5), cpus_per_task: Some(2), ..Default::default() },
            Sharing::Unstated,
        );
        for (name, expected) in [
            ("SLURM_NODELIST", "n[1-3]"),
            ("SLURM_TASKS_PER_NODE", "2(x2),1"),
            ("SLURM_JOB_CPUS_PER_NODE", "4(x2),6"),
            ("SLURM_NTASKS", "5"),
            ("SLURM_TRES_PER_TASK", "cpu=2"),
            ("SLURM_MEM_PER_NODE", "500"),
            ("SLURM_JOB_END_TIME", "1060"),
        ] {
            assert_eq!(value(&job, name).as_deref(), Some(expected), "{name}");
        }
    }

    #[test]
    fn whole_nodes_with_no_task_count_offer_every_cpu_to_mpirun() {
        let job = job(Resources::default(), Sharing::Exclusive);
        assert_eq!(value(&job, "SLURM_TASKS_PER_NODE").unwrap(), "4(x2),6");
        assert_eq!(value(&job, "SLURM_NTASKS"), None);
    }

    #[test]
    fn nothing_that_describes_a_job_passes_to_the_next() {
        let asked = Resources { tasks_per_node: Some(1), overcommit: true, ..Default::default() };
        let layout = StepLayout { nodes: vec![StepShare::default()], ..Default::default() };
        let all = [
            job_variables(&job(asked, Sharing::Unstated), "c"),
            step_variables(0, &layout),
            step_size_variables(&layout),
            node_variables(&layout.nodes[0], 0),
            task_variables(0, 0),
        ];
        for (name, _) in all.concat() {
            assert_ne!(describes_a_job(name.as_bytes()), is_only_a_default(name), "{name}");
        }
        assert!(!describes_a_job(b"SLURM_CONF") && !describes_a_job(b"SLURM_MPI_TYPE"));
    }
}
