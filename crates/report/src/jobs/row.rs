//! A line about a job, and what has to be worked out for it.

use std::cell::RefCell;
use std::os::unix::ffi::OsStringExt;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use muster_config::OverSubscribe;
use muster_model::variables::{FileContext, file_name};
use muster_model::{
    Allocation, ArrayPart, Bytes, Condition, IndexSet, Job, JobKind, JobRef, JobState, Memory, MiB,
    NodeShare, Prospect, Resources, Seconds, Sharing, Text, Time, TimeLimit, hostlist,
};
use muster_wire::query::JobFilter;

use crate::tres;
use crate::value::Value;
use crate::view::View;

/// A request, its first partition and whether it is held. Equal requests are one value in memory, so there are few.
type RequestKey<'a> = (*const Resources, Option<&'a Text>, bool);

/// What the rows of one query share.
pub struct Scope<'a> {
    pub view: View<'a>,
    pub filter: &'a JobFilter,
    requests: RefCell<HashMap<RequestKey<'a>, Sizes>>,
    most_cpus: RefCell<HashMap<&'a Text, Option<u32>>>,
}

#[derive(Clone)]
pub struct JobRow<'a> {
    pub scope: &'a Scope<'a>,
    pub job: &'a Job,
    pub tasks: Tasks,
    /// With `squeue --priority`, the one of its partitions that the row is for.
    pub partition: Option<&'a Text>,
}

/// Which of its record's array tasks a row stands for.
#[derive(Clone)]
pub enum Tasks {
    All,
    One(u32),
    Several(Rc<IndexSet>),
}

#[derive(Clone, Copy)]
pub struct Sizes {
    pub nodes: u32,
    pub tasks: u32,
    pub cpus: u32,
    pub memory: MiB,
    /// As it was asked for, or the default that stands in.
    pub memory_request: Option<Memory>,
}

impl<'a> Scope<'a> {
    pub fn new(view: View<'a>, filter: &'a JobFilter) -> Self {
        Self { view, filter, requests: RefCell::default(), most_cpus: RefCell::default() }
    }

    /// Of any one node of the partition.
    fn most_cpus(&self, partition: &'a Text) -> Option<u32> {
        let config = self.view.config;
        let find =
            || config.partition(partition)?.nodes.iter().map(|&node| config.nodes[node].hardware.cpus).max();
        *self.most_cpus.borrow_mut().entry(partition).or_insert_with(find)
    }
}

impl Tasks {
    pub fn of(set: IndexSet) -> Self {
        set.first().filter(|_| set.len() == 1).map_or_else(|| Self::Several(set.into()), Self::One)
    }
}

/// The one that it runs in, or those that it waits in.
pub fn partitions(job: &Job) -> &[Text] {
    job.run.as_ref().map_or(&job.spec.partitions, |run| std::slice::from_ref(&run.partition))
}

/// While it is completing, only those where it still has processes.
pub fn nodes(job: &Job) -> impl Iterator<Item = &str> + Clone {
    shares(job).map(|share| share.node.as_str())
}

fn shares(job: &Job) -> impl Iterator<Item = &NodeShare> + Clone {
    let busy: Option<HashSet<&Text>> = (job.state() == JobState::Completing)
        .then(|| job.steps().iter().flat_map(|step| &step.live_on).collect());
    let all = job.run.as_ref().map_or(&[][..], |run| &run.allocation.nodes);
    all.iter().filter(move |share| busy.as_ref().is_none_or(|busy| busy.contains(&share.node)))
}

impl<'a> JobRow<'a> {
    pub fn view(&self) -> View<'a> {
        self.scope.view
    }

    pub fn asked(&self) -> &'a Resources {
        &self.job.spec.resources
    }

    pub fn allocation(&self) -> Option<&'a Allocation> {
        Some(&self.job.run.as_ref()?.allocation)
    }

    pub fn is_named_by(&self, name: &JobRef) -> bool {
        match &name.tasks {
            Some(tasks) => {
                name.id == self.job.family() && self.task().is_some_and(|task| tasks.contains(task))
            }
            None => name.id == self.job.family() || name.id == self.job.id,
        }
    }

    /// `None` unless the row is about waiting tasks that are still folded together.
    pub fn task_set(&self) -> Option<&IndexSet> {
        let job = self.job;
        let is_folded = || job.copies() > 1 || job.id == job.family() && job.is_pending() && job.attempt == 0;
        match &self.tasks {
            Tasks::All => job.array.as_ref().filter(|_| is_folded()).map(|part| &part.tasks),
            Tasks::One(_) => None,
            Tasks::Several(tasks) => Some(tasks),
        }
    }

    /// Its index, if the row is about one task.
    pub fn task(&self) -> Option<u32> {
        match self.tasks {
            Tasks::One(index) => Some(index),
            _ => self.job.array_task().filter(|_| self.task_set().is_none()),
        }
    }

    pub fn throttle(&self) -> Option<u32> {
        self.job.array.as_ref()?;
        self.view().snapshot.job(self.job.family())?.spec.array.as_ref()?.throttle
    }

    /// `1-9%2`, cut short as the query says.
    pub fn task_list(&self) -> Option<String> {
        let tasks = self.task_set()?;
        // Slurm spells out a short range with a stride.
        let is_short = tasks.len() <= 5
            || tasks.last().zip(tasks.first()).is_some_and(|(last, first)| last - first <= 10);
        let mut list =
            if is_short { tasks.iter().collect::<IndexSet>().to_string() } else { tasks.to_string() };
        let most = self.scope.filter.task_list_bytes as usize;
        if most > 0 && list.len() >= most {
            list.truncate(most.saturating_sub(4));
            list.push_str("...");
        }
        list.extend(
            self.throttle()
                .filter(|_| matches!(self.tasks, Tasks::All))
                .map(|throttle| format!("%{throttle}")),
        );
        Some(list)
    }

    /// `12`, `12_3` or `12_[4-9%2]`.
    pub fn id(&self) -> Value<'static> {
        match (self.task(), self.task_list()) {
            (Some(index), _) => Value::Task(self.job.family(), index),
            (_, Some(list)) => format!("{}_[{list}]", self.job.family()).into(),
            _ => self.job.id.into(),
        }
    }

    pub fn id_rank(&self) -> Value<'static> {
        Value::Task(self.job.family(), self.task().unwrap_or(u32::MAX))
    }

    pub fn partition_list(&self) -> Value<'a> {
        match self.partition.map_or(partitions(self.job), std::slice::from_ref) {
            [only] => only.into(),
            several => Value::list(several),
        }
    }

    pub fn node_list(&self) -> Value<'a> {
        Value::hosts(nodes(self.job))
    }

    pub fn batch_host(&self) -> Option<&'a str> {
        self.allocation()?.node_names().next()
    }

    pub fn reason_or_nodes(&self) -> Value<'a> {
        use JobState::{Deadline, Failed, OutOfMemory, Pending, Timeout};
        match self.job.state() {
            Pending | Failed | Timeout | OutOfMemory | Deadline => {
                Value::Bracketed(self.view().reason(self.job))
            }
            _ => self.node_list(),
        }
    }

    /// The cause of its end or of its hold, in words.
    pub fn note(&self) -> Option<&'a Text> {
        match (&self.job.end, &self.job.hold) {
            (Some(end), _) => end.note.as_ref(),
            (_, Some(muster_model::Hold::Fault(cause))) => Some(cause),
            _ => None,
        }
    }

    /// What it has, or else what it asks for.
    pub fn sizes(&self) -> Sizes {
        let Some(allocation) = self.allocation() else { return self.requested() };
        let none = Sizes { nodes: 0, tasks: 0, cpus: 0, memory: MiB(0), memory_request: allocation.memory };
        shares(self.job).fold(none, |sum, share| Sizes {
            nodes: sum.nodes + 1,
            tasks: sum.tasks + share.tasks,
            cpus: sum.cpus + share.cpus.len(),
            memory: sum.memory + share.memory,
            ..sum
        })
    }

    pub fn requested(&self) -> Sizes {
        let is_held = self.job.hold.is_some();
        let key = (std::ptr::from_ref(self.asked()), self.job.spec.partitions.first(), is_held);
        *self.scope.requests.borrow_mut().entry(key).or_insert_with(|| self.work_out_request(is_held))
    }

    /// A job that the planner has shows what it would get on the empty machine, and any other what it wrote.
    fn work_out_request(&self, is_held: bool) -> Sizes {
        let Some(totals) = self.view().snapshot.shape(self.job).map(|shape| shape.request_totals()) else {
            return self.as_written(0);
        };
        let (nodes, tasks, cpus) = (totals.nodes, totals.tasks, totals.cpus);
        let planned =
            Sizes { nodes, tasks, cpus, memory: totals.memory, memory_request: totals.memory_request };
        if !is_held {
            return planned;
        }
        let gpus =
            totals.gres.iter().filter(|share| &*share.name == "gpu").map(|share| share.count).sum::<u64>();
        let written = self.as_written(gpus.try_into().unwrap_or(u32::MAX));
        let memory = match planned.memory_request {
            Some(Memory::PerCpu(each)) if each.0 > 0 => MiB(each.0.saturating_mul(written.cpus.into())),
            Some(Memory::PerNode(each)) if each.0 > 0 => MiB(each.0.saturating_mul(written.nodes.into())),
            _ => planned.memory,
        };
        Sizes { memory, memory_request: planned.memory_request, ..written }
    }

    /// The fewest nodes are those that its CPUs would fill if all were as large as the partition's largest.
    fn as_written(&self, gpus: u32) -> Sizes {
        let asked = self.asked();
        let named =
            asked.required_nodes.as_ref().and_then(|list| hostlist::expand(list).ok()).unwrap_or_default();
        let least = asked.nodes.map_or(1, |range| range.min).max(HashSet::from_iter(named).len() as u32);
        let for_gpus = |each: Option<u32>| each.map(|each| each.saturating_mul(gpus)).filter(|&all| all > 0);
        let each_node = least.saturating_mul(asked.tasks_per_node.unwrap_or(1));
        let tasks = asked.tasks.or(for_gpus(asked.tasks_per_gpu)).unwrap_or(each_node);
        let for_tasks =
            if asked.overcommit { least } else { tasks }.saturating_mul(asked.cpus_per_task.unwrap_or(1));
        let cpus = for_tasks.max(for_gpus(asked.cpus_per_gpu).unwrap_or(0));
        let largest = self.job.spec.partitions.iter().filter_map(|name| self.scope.most_cpus(name)).max();
        let filled = [(cpus, largest), (tasks, asked.tasks_per_node)]
            .map(|(all, each)| all.div_ceil(each.unwrap_or(all).max(1)));
        Sizes {
            nodes: filled.into_iter().fold(least, u32::max),
            tasks,
            cpus,
            memory: MiB(0),
            memory_request: asked.memory,
        }
    }

    /// While it waits, if Slurm shows a range: for a job that gave one, or is held and may take any node.
    pub fn most_nodes(&self) -> Option<u32> {
        let asked = self.asked();
        let is_shaped =
            asked.tasks_per_node.or(asked.tasks_per_core).is_some() || asked.cpus_per_task > Some(1);
        let most = match asked.nodes {
            _ if !self.job.is_pending() => return None,
            Some(range) => range.max.min(asked.tasks.unwrap_or(u32::MAX)),
            None if asked.spread => asked.tasks?,
            None => (self.job.hold.is_some() && !is_shaped).then_some(0)?,
        };
        Some(most.max(self.sizes().nodes))
    }

    /// `2` or `2-4`.
    pub fn node_range(&self) -> Value<'static> {
        let nodes = self.sizes().nodes;
        self.most_nodes().map_or(nodes.into(), |most| format!("{nodes}-{most}").into())
    }

    pub fn least_cpus_per_node(&self) -> u32 {
        let asked = self.asked();
        let for_tasks = asked.cpus_per_task.unwrap_or(1).saturating_mul(asked.tasks_per_node.unwrap_or(1));
        for_tasks.max(asked.min_cpus_per_node.unwrap_or(1))
    }

    pub fn sharing(&self) -> &'static str {
        let partition = partitions(self.job).first().and_then(|name| self.view().config.partition(name));
        match (self.asked().sharing, partition.map(|partition| partition.oversubscribe)) {
            (Sharing::Exclusive, _) | (_, Some(OverSubscribe::Exclusive)) => "NO",
            (Sharing::SameUser, _) => "USER",
            (Sharing::Oversubscribe, _) | (_, Some(OverSubscribe::Force(_))) => "YES",
            (Sharing::Unstated, _) => "OK",
        }
    }

    pub fn time_limit(&self) -> TimeLimit {
        self.view().snapshot.time_limit(self.job)
    }

    pub fn elapsed(&self) -> Seconds {
        self.job.elapsed(self.view().now)
    }

    pub fn time_left(&self) -> Value<'static> {
        Value::limit(
            self.time_limit().finite().map(|limit| Seconds(limit.0.saturating_sub(self.elapsed().0))),
        )
    }

    /// When `--begin` lets it go, if that is still to come.
    pub fn begin(&self) -> Option<Time> {
        self.job.spec.begin.filter(|&begin| begin > self.view().now && self.job.is_pending())
    }

    /// Real or expected.
    pub fn start(&self) -> Option<Time> {
        match (&self.job.run, &self.job.end) {
            (Some(run), _) => Some(run.started),
            (None, Some(end)) => Some(end.at),
            (None, None) => self.view().expected_start(self.job).or(self.begin()),
        }
    }

    /// Real or expected.
    pub fn end(&self) -> Option<Time> {
        match (&self.job.run, &self.job.end) {
            (_, Some(end)) => Some(end.at),
            (Some(run), None) => run.end_by(),
            (None, None) => self.time_limit().end(self.start()?),
        }
    }

    /// The conditions that are not met yet, each with its prospect.
    pub fn dependency(&self) -> Option<String> {
        let dependency = self.job.spec.dependency.as_ref()?;
        let unmet = self.job.unmet.iter().filter_map(|&(position, prospect)| {
            let state = if prospect == Prospect::Never { "failed" } else { "unfulfilled" };
            let condition = dependency.conditions.get(position as usize)?;
            Some(format!("{}({state})", self.marking_arrays(condition)))
        });
        Some(unmet.collect::<Vec<_>>().join(if dependency.any { "?" } else { "," }))
            .filter(|list| !list.is_empty())
    }

    /// Slurm writes a whole array as `12_*`.
    fn marking_arrays(&self, condition: &Condition) -> String {
        let text = condition.to_string();
        let Condition::Job(_, JobRef { id, tasks: None, .. }) = *condition else { return text };
        match self.view().snapshot.job(id) {
            Some(job) if job.array.is_some() && job.family() == id => {
                text.replacen(&format!(":{id}"), &format!(":{id}_*"), 1)
            }
            _ => text,
        }
    }

    /// Where a stream of a batch job goes.
    pub fn stream(&self, pattern: Option<Bytes>) -> Value<'static> {
        let Some(mut name) = pattern.filter(|_| self.job.spec.kind == JobKind::Batch) else {
            return Value::Missing;
        };
        if self.scope.filter.expand_paths {
            name = self.file_name(&name);
        }
        Value::Path(
            self.job.spec.origin.work_dir.as_path().join(name.as_path()).into_os_string().into_vec().into(),
        )
    }

    /// Until it starts, what depends on the step or the node stays as written.
    fn file_name(&self, pattern: &[u8]) -> Bytes {
        if !self.job.is_pending() {
            return file_name(pattern, self.job, FileContext::batch(self.batch_host()));
        }
        let array = self
            .job
            .array
            .as_ref()
            .map(|part| ArrayPart { array: part.array, tasks: self.task().into_iter().collect() });
        file_name(&sparing_steps(pattern), &Job { array, ..self.job.clone() }, FileContext::batch(None))
    }

    pub fn asked_tres(&self) -> Value<'static> {
        Some(self.view().snapshot.asked(self.job).to_string()).filter(|text| !text.is_empty()).into()
    }

    pub fn allocated_tres(&self) -> Option<Value<'static>> {
        self.job.run.as_ref().map(|run| run.tres().to_string().into())
    }

    /// What it has on each node. Neighbours with the same share a line.
    pub fn share_lines(&self) -> Option<Vec<String>> {
        let alike =
            |a: &NodeShare, b: &NodeShare| (&a.cpus, a.memory, &a.gres) == (&b.cpus, b.memory, &b.gres);
        let lines = self.allocation()?.nodes.chunk_by(alike).map(|run| {
            let nodes = hostlist::compress(run.iter().map(|share| share.node.as_str()));
            let NodeShare { cpus, memory, gres, .. } = &run[0];
            format!("Nodes={nodes} CPU_IDs={cpus} Mem={} GRES={}", memory.0, tres::shares(gres))
        });
        Some(lines.collect())
    }
}

/// Doubles the `%` of `%J`, `%n`, `%s` and `%t`, so that they come out as they were written. A backslash does that already.
fn sparing_steps(pattern: &[u8]) -> Vec<u8> {
    let (mut spared, mut in_field) = (Vec::new(), false);
    for &byte in pattern {
        if in_field && matches!(byte, b'J' | b'n' | b's' | b't') && !pattern.contains(&b'\\') {
            spared.push(b'%');
        }
        in_field = byte == b'%' && !in_field;
        spared.push(byte);
    }
    spared
}
