//! A request's counts of nodes, tasks and GRES, once its options have been squared with each other.

use foldhash::HashMap;
use muster_model::{GresRequest, GresScope, GresShare, NodeOrder, NodeRange, Resources, Text, hostlist};

use super::amounts::LANES;
use super::class::is_kind;
use super::pick::{MEASURES, Measures, SLOTS};
use super::refusal::{INVALID_GRES, INVALID_NODE, INVALID_NODE_COUNT, INVALID_TASKS, Unfit};

/// The most tasks that `--overcommit` puts on one node.
pub(super) const MOST_TASKS_PER_NODE: u32 = 512;

pub(super) const GPU: &str = "gpu";

#[derive(Clone, Debug)]
pub(super) struct Ask {
    pub nodes: Option<NodeRange>,
    /// How many bundles there are in all.
    pub slots: Option<u32>,
    /// The most where `slots` is set, and otherwise the exact number.
    pub slots_per_node: Option<u32>,
    /// The tasks that stay together: those of one GPU under `--ntasks-per-gpu`, and otherwise 1.
    pub bundle: u32,
    pub gres: Vec<GresNeed>,
    /// The nodes of `-w`, each once, with its number of tasks under the arbitrary distribution.
    pub listed: Vec<(Text, Option<u32>)>,
}

/// All that is asked of one GRES. No two needs of a request can be served by the same device.
#[derive(Clone, Debug, Default)]
pub(super) struct GresNeed {
    pub name: Text,
    pub kind: Option<Text>,
    pub per_node: u64,
    pub per_socket: u64,
    pub per_slot: u64,
    pub per_job: u64,
    /// The measure that stands for `per_job`.
    pub measure: Option<usize>,
}

impl GresNeed {
    /// How much a node needs for its `part` of the request's totals.
    pub fn count(&self, part: &Measures) -> u64 {
        let of_total = self.measure.map_or(0, |measure| part[measure].into());
        self.per_node.max(self.per_slot.saturating_mul(part[SLOTS].into())).max(of_total)
    }

    pub fn is_gpu(&self) -> bool {
        *self.name == *GPU
    }

    pub fn is_served_by(&self, gres: &GresShare) -> bool {
        gres.name == self.name && is_kind(gres.kind.as_deref(), self.kind.as_deref())
    }

    pub fn label(&self) -> String {
        self.kind.as_ref().map_or(self.name.to_string(), |kind| format!("{}:{kind}", self.name))
    }

    fn scope(&mut self, scope: GresScope) -> &mut u64 {
        match scope {
            GresScope::Job => &mut self.per_job,
            GresScope::Node => &mut self.per_node,
            GresScope::Socket => &mut self.per_socket,
            GresScope::Task => &mut self.per_slot,
        }
    }
}

impl Ask {
    pub fn read(resources: &Resources) -> Result<Self, Unfit> {
        refuse_zeros(resources)?;
        let mut ask = Self {
            nodes: resources.nodes,
            slots: resources.tasks,
            slots_per_node: resources.tasks_per_node,
            bundle: 1,
            gres: merge_gres(&resources.gres)?,
            listed: Vec::new(),
        };
        if let Some(tasks) = resources.tasks_per_gpu {
            ask.bundle_tasks(tasks)?;
        }
        ask.square_gres(resources.sockets_per_node.unwrap_or(1))?;
        ask.read_list(resources)?;
        if let (Some(nodes), Some(slots)) = (&mut ask.nodes, ask.slots) {
            // Each node needs a task, so as in Slurm the node count gives way.
            *nodes = NodeRange { min: nodes.min.min(slots), max: nodes.max.min(slots) };
        }
        ask.check_plane(resources)?;
        Ok(ask)
    }

    /// The totals to reach, before any counts of features.
    pub fn totals(&self) -> Measures {
        let mut totals = Measures::default();
        totals[SLOTS] = self.slots.unwrap_or(0);
        self.job_wide().for_each(|(measure, need)| totals[measure] = need.per_job as u32);
        totals
    }

    /// The needs that are counted over the whole job, with their measures.
    pub fn job_wide(&self) -> impl Iterator<Item = (usize, &GresNeed)> {
        self.gres.iter().filter_map(|need| Some((need.measure?, need)))
    }

    /// A lone job-wide GRES is the point of the request: each node has at least one of it.
    pub fn on_every_node(&self) -> Option<(usize, &GresNeed)> {
        self.job_wide().next().filter(|_| self.job_wide().count() == 1)
    }

    /// The most nodes that could each be given something.
    pub fn most_nodes(&self) -> u32 {
        let by_gres = self.on_every_node().map(|(_, need)| need.per_job as u32);
        [self.nodes.map(|nodes| nodes.max), self.slots, by_gres]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(u32::MAX)
    }

    /// A list with more nodes than the request can use says which to choose from.
    pub fn requires_listed(&self) -> bool {
        self.listed.len() <= self.most_nodes() as usize
    }

    fn bundle_tasks(&mut self, tasks: u32) -> Result<(), Unfit> {
        let refuse = |cause: String| Unfit::new(INVALID_GRES, format!("--ntasks-per-gpu={tasks} {cause}"));
        if !self.gres.iter().any(GresNeed::is_gpu) {
            self.gres.push(GresNeed { name: GPU.into(), ..GresNeed::default() });
        }
        let mut gpus = self.gres.iter_mut().filter(|need| need.is_gpu());
        let gpus = gpus.next().filter(|need| need.per_slot == 0 && gpus.next().is_none());
        let gpus = gpus.ok_or_else(|| refuse("needs one kind of GPU, and no --gpus-per-task".into()))?;
        for count in [&mut self.slots, &mut self.slots_per_node].into_iter().flatten() {
            if *count % tasks != 0 {
                return Err(refuse(format!("does not divide {count} tasks")));
            }
            *count /= tasks;
        }
        (gpus.per_slot, self.bundle) = (1, tasks);
        Ok(())
    }

    /// Two counts of one GRES settle a number of nodes or tasks.
    fn square_gres(&mut self, sockets: u32) -> Result<(), Unfit> {
        let mut measures = SLOTS + 1..MEASURES;
        for need in &mut self.gres {
            need.per_node = need.per_node.max(need.per_socket.saturating_mul(sockets.into()));
            if need.per_node > 0 && need.per_slot > 0 {
                let room = u32::try_from(need.per_node / need.per_slot).unwrap_or(u32::MAX).max(1);
                self.slots_per_node.get_or_insert(room);
            }
            if need.per_job == 0 {
                continue;
            }
            if need.per_node > 0 {
                let (most, range) = (self.slots.unwrap_or(u32::MAX), self.nodes);
                let allowed = Some(range.map_or(1..=most, |nodes| nodes.min.min(most)..=nodes.max.min(most)));
                let nodes = quotient(need, need.per_node, "node", allowed)?;
                self.nodes = Some(NodeRange { min: nodes, max: nodes });
            }
            if need.per_slot > 0 {
                self.slots =
                    Some(quotient(need, need.per_slot, "task", self.slots.map(|slots| slots..=slots))?);
            }
            if need.per_node == 0 && need.per_slot == 0 {
                need.measure = Some(measures.next().ok_or_else(too_many_totals)?);
                quotient(need, 1, "node", None)?;
            }
        }
        match (self.on_every_node(), self.nodes) {
            (Some((_, need)), Some(nodes))
                if need.per_job < nodes.min.min(self.slots.unwrap_or(u32::MAX)).into() =>
            {
                let detail = format!(
                    "{} {} cannot give one to each of {} nodes",
                    need.per_job,
                    need.label(),
                    nodes.min
                );
                Err(Unfit::new(INVALID_GRES, detail))
            }
            _ => Ok(()),
        }
    }

    fn read_list(&mut self, resources: &Resources) -> Result<(), Unfit> {
        let arbitrary = resources.distribution.nodes == Some(NodeOrder::Arbitrary);
        let mut names = node_names("--nodelist", resources.required_nodes.as_ref())?;
        if arbitrary {
            let tasks = *self.slots.get_or_insert(names.len().max(1) as u32);
            if names.len() < tasks as usize || self.bundle > 1 {
                let detail = format!(
                    "the arbitrary distribution needs a node in --nodelist for each task, and no --ntasks-per-gpu; \
                     {} are listed for {tasks}",
                    names.len()
                );
                return Err(Unfit::new(INVALID_TASKS, detail));
            }
            names.truncate(tasks as usize);
        }
        let mut positions = HashMap::default();
        for name in names {
            let position = *positions.entry(name).or_insert_with_key(|name| {
                self.listed.push((name.clone(), arbitrary.then_some(0)));
                self.listed.len() - 1
            });
            self.listed[position].1.iter_mut().for_each(|tasks| *tasks += 1);
        }
        if arbitrary {
            self.nodes = Some(NodeRange { min: self.listed.len() as u32, max: self.listed.len() as u32 });
        }
        Ok(())
    }

    fn check_plane(&self, resources: &Resources) -> Result<(), Unfit> {
        let (Some(NodeOrder::Plane(size)), Some(nodes), Some(tasks)) =
            (resources.distribution.nodes, resources.nodes, resources.tasks)
        else {
            return Ok(());
        };
        if tasks < nodes.min || u64::from(nodes.min - 1) * u64::from(size) < tasks.into() {
            return Ok(());
        }
        let detail = format!("{tasks} tasks in planes of {size} do not reach all of {} nodes", nodes.min);
        Err(Unfit::new(INVALID_TASKS, detail))
    }
}

pub(super) fn node_names(option: &str, list: Option<&Text>) -> Result<Vec<Text>, Unfit> {
    let names = list.map_or(Ok(Vec::new()), |list| hostlist::expand(list));
    names.map_err(|error| Unfit::new(INVALID_NODE, format!("{option}: {error}")))
}

pub(super) fn too_many_totals() -> Unfit {
    let detail = format!("job-wide GRES and counts of features are limited to {} together", MEASURES - 1);
    Unfit::new(INVALID_GRES, detail)
}

/// How many nodes or tasks, with `each`, make up the job's total of a GRES.
fn quotient(
    need: &GresNeed,
    each: u64,
    unit: &str,
    allowed: Option<std::ops::RangeInclusive<u32>>,
) -> Result<u32, Unfit> {
    let count = u32::try_from(need.per_job / each).ok().filter(|_| need.per_job.is_multiple_of(each));
    count.filter(|count| allowed.is_none_or(|allowed| allowed.contains(count))).ok_or_else(|| {
        let (total, label) = (need.per_job, need.label());
        Unfit::new(
            INVALID_GRES,
            format!("{total} {label} in all, at {each} a {unit}, fits no allowed {unit} count"),
        )
    })
}

fn refuse_zeros(resources: &Resources) -> Result<(), Unfit> {
    if let Some(NodeRange { min, max }) =
        resources.nodes.filter(|nodes| nodes.min == 0 || nodes.max < nodes.min)
    {
        return Err(Unfit::new(INVALID_NODE_COUNT, format!("--nodes={min}-{max} is not a range from 1 up")));
    }
    let counts = [
        ("--ntasks", resources.tasks),
        ("--cpus-per-task", resources.cpus_per_task),
        ("--ntasks-per-node", resources.tasks_per_node),
        ("--ntasks-per-socket", resources.tasks_per_socket),
        ("--ntasks-per-core", resources.tasks_per_core),
        ("--ntasks-per-gpu", resources.tasks_per_gpu),
        ("--sockets-per-node", resources.sockets_per_node),
        ("--threads-per-core", resources.threads_per_core),
        ("--segment", resources.segment),
    ];
    match counts.into_iter().find(|(_, count)| *count == Some(0)) {
        Some((option, _)) => Err(Unfit::new(INVALID_TASKS, format!("{option} has to be at least 1"))),
        None => Ok(()),
    }
}

/// A count with no kind takes the kind of another count of its GRES: `--gres=gpu:a100:4 --gpus-per-task=1`.
fn merge_gres(requests: &[GresRequest]) -> Result<Vec<GresNeed>, Unfit> {
    let mut needs: Vec<GresNeed> = Vec::new();
    let (typed, untyped): (Vec<_>, Vec<_>) = requests.iter().partition(|request| request.kind.is_some());
    for GresRequest { name, kind, count, per } in
        typed.into_iter().chain(untyped).filter(|gres| gres.count > 0)
    {
        let same = |need: &GresNeed| need.name == *name && is_kind(need.kind.as_deref(), kind.as_deref());
        if !needs.iter().any(same) {
            needs.push(GresNeed { name: name.clone(), kind: kind.clone(), ..GresNeed::default() });
        }
        let several = needs.iter().filter(|need| same(need)).count() > 1;
        for need in needs.iter_mut().filter(|need| same(need)) {
            if kind.is_none() && need.kind.is_some() && (several || *need.scope(*per) > 0) {
                let detail = format!("{name} is asked for both with a type and without one");
                return Err(Unfit::new(INVALID_GRES, detail));
            }
            *need.scope(*per) = (*count).max(*need.scope(*per));
        }
        if needs.len() > LANES {
            let detail = format!("a job can ask for at most {} kinds of GRES", LANES);
            return Err(Unfit::new(INVALID_GRES, detail));
        }
    }
    Ok(needs)
}
