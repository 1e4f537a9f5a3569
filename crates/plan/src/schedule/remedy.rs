//! The smallest changes to a job that would let it start at once. Each is tried before it is offered.

use muster_model::{GresRequest, Memory, MiB, NodeRange, Resources, Seconds, Sharing, Text, TimeLimit};

use super::ask::Ask;
use super::forecast::Draft;
use super::present;
use super::shapes::figure_of;

/// One change. A figure is the largest that works.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    TimeLimit(Seconds),
    Nodes(u32),
    Tasks(u32),
    TasksPerNode(u32),
    CpusPerTask(u32),
    Memory(Memory),
    Gres(GresRequest),
    License(Text, u32),
    DropExclusive,
    DropConstraint,
    DropNodeList,
    DropContiguous,
    DropSwitches,
}

struct Trials<'a> {
    draft: &'a Draft,
    ask: Ask<'a>,
    asked: &'a Resources,
}

/// The draft holds the reservations of the jobs ahead. A job that fits as it is needs no remedy.
pub fn remedies(draft: &Draft, ask: Ask) -> Vec<Remedy> {
    let trials = Trials { draft, ask, asked: ask.shape.resources() };
    if trials.starts(&ask) {
        return Vec::new();
    }
    let cuts = [trials.time_limit()].into_iter().chain(trials.counts()).chain([trials.memory()]);
    cuts.chain(trials.devices()).chain(trials.licenses()).chain(trials.drops()).flatten().collect()
}

/// The largest figure from 1 to just below `asked` that works, where all below one that works do too.
fn largest_below(asked: u64, works: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut good, mut bad) = (0, asked);
    while bad > good + 1 {
        let middle = good.midpoint(bad);
        *(if works(middle) { &mut good } else { &mut bad }) = middle;
    }
    (good > 0).then_some(good)
}

impl Trials<'_> {
    fn starts(&self, ask: &Ask) -> bool {
        let Draft { situation, occupancy, plan } = self.draft;
        ask.latest_start() >= situation.now && present::fit(situation, occupancy, plan, ask).is_some()
    }

    fn starts_with(&self, change: impl FnOnce(&mut Resources)) -> bool {
        let mut request = self.asked.clone();
        change(&mut request);
        let shape = self.ask.shape.with_request(&self.draft.situation.machine, request);
        shape.is_ok_and(|shape| self.starts(&Ask { shape: &shape, ..self.ask }))
    }

    fn cut(&self, asked: Option<u32>, set: impl Fn(&mut Resources, u32)) -> Option<u32> {
        let works = |count| self.starts_with(|request| set(request, count as u32));
        largest_below(asked?.into(), works).map(|count| count as u32)
    }

    fn time_limit(&self) -> Option<Remedy> {
        let asked = TimeLimit::from(self.ask.span).finite().map_or(u32::MAX, |span| span.0).div_ceil(60);
        let limit = |minutes| Seconds::from_minutes(minutes as u32);
        let works =
            |minutes| self.starts(&Ask { span: TimeLimit::Finite(limit(minutes)).into(), ..self.ask });
        largest_below(asked.into(), works).map(limit).map(Remedy::TimeLimit)
    }

    fn counts(&self) -> [Option<Remedy>; 4] {
        let Resources { nodes, tasks, tasks_per_node, cpus_per_task, .. } = *self.asked;
        let set_nodes =
            |request: &mut Resources, count| request.nodes = Some(NodeRange { min: count, max: count });
        [
            self.cut(nodes.map(|range| range.min), set_nodes).map(Remedy::Nodes),
            self.cut(tasks, |request, count| request.tasks = Some(count)).map(Remedy::Tasks),
            self.cut(tasks_per_node, |request, count| request.tasks_per_node = Some(count))
                .map(Remedy::TasksPerNode),
            self.cut(cpus_per_task, |request, count| request.cpus_per_task = Some(count))
                .map(Remedy::CpusPerTask),
        ]
    }

    /// A job that named no figure, or asked for all, is offered one for each node.
    fn memory(&self) -> Option<Remedy> {
        let named = self.asked.memory.filter(|_| self.ask.shape.memory_asked() > MiB(0));
        let mut asked = named.unwrap_or(Memory::PerNode(MiB(u32::MAX.into())));
        let most = figure_of(&mut asked).0;
        let with = |figure| {
            let mut memory = asked;
            *figure_of(&mut memory) = MiB(figure);
            memory
        };
        let works = |figure| self.starts_with(|request| request.memory = Some(with(figure)));
        largest_below(most, works).map(with).map(Remedy::Memory)
    }

    fn devices(&self) -> impl Iterator<Item = Option<Remedy>> {
        self.asked.gres.iter().enumerate().map(|(index, gres)| {
            let works = |count| self.starts_with(|request| request.gres[index].count = count);
            largest_below(gres.count, works).map(|count| Remedy::Gres(GresRequest { count, ..gres.clone() }))
        })
    }

    fn licenses(&self) -> impl Iterator<Item = Option<Remedy>> {
        self.asked.licenses.iter().enumerate().map(|(index, license)| {
            let count = self.cut(Some(license.count), |request, count| request.licenses[index].count = count);
            count.map(|count| Remedy::License(license.name.clone(), count))
        })
    }

    fn drops(&self) -> [Option<Remedy>; 5] {
        [
            self.starts_with(|request| request.sharing = Sharing::Unstated).then_some(Remedy::DropExclusive),
            self.starts_with(|request| request.constraint = None).then_some(Remedy::DropConstraint),
            self.starts_with(|request| request.required_nodes = None).then_some(Remedy::DropNodeList),
            self.starts_with(|request| request.contiguous = false).then_some(Remedy::DropContiguous),
            self.starts(&self.ask.lenient()).then_some(Remedy::DropSwitches),
        ]
    }
}
