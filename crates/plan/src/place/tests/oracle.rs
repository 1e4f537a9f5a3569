//! Placement beside a search of every set of nodes and every division of tasks and GPUs among them.

use muster_config::Topology;

use super::random::{self, NODES, seeds};
use super::*;

const REQUESTS: &[(u32, &str)] = &[
    (1, "-N1;-N2;-N3;-N4;-N1-2;-N1-6;-N2-3;-N2-5;-N3-6"),
    (2, "-n4;-n5;-n8;-n13;-n20"),
    (3, "-c2;-c3"),
    (5, "--ntasks-per-node=2;--ntasks-per-node=3"),
    (3, "--mem=150;--mem=400;--mem-per-cpu=40;--mem-per-cpu=90"),
    (2, "--gres=gpu:1;--gres=gpu:3;--gpus=4;--gpus=5;--gpus=8;--gpus-per-task=1"),
    (6, "--exclusive"),
    (5, "-wn1;-wn4;-xn0;-xn[2-3]"),
    (4, "-Cx;-C[a|b];-Cx*2;-C[a*2&b*1]"),
    (6, "--contiguous;--segment=2;--switches=1"),
];

/// The machine as named cores and devices, with none of placement's own tables.
struct Oracle<'a> {
    site: &'a Site,
    ledger: &'a Ledger,
    request: &'a Resources,
}

impl Oracle<'_> {
    /// The most nodes on which the request could start.
    fn most_nodes(&self) -> Option<u32> {
        let range = self.request.nodes.unwrap();
        let sets = (1..1u32 << NODES).filter(|set| (range.min..=range.max).contains(&set.count_ones()));
        let sets =
            sets.map(|set| (0..NODES as usize).filter(|node| set >> node & 1 == 1).collect::<Vec<_>>());
        let totals = (self.request.tasks, self.gpus(GresScope::Job));
        sets.filter(|set| self.go_together(set) && self.divides(set, totals))
            .map(|set| set.len() as u32)
            .max()
    }

    fn gpus(&self, per: GresScope) -> Option<u32> {
        self.request.gres.iter().find(|gres| gres.per == per).map(|gres| gres.count as u32)
    }

    fn go_together(&self, set: &[usize]) -> bool {
        let nodes = &self.site.machine.config().nodes;
        let with = |feature: &str| {
            set.iter().filter(|&&node| nodes[node].hardware.features.contains(&feature.into())).count()
        };
        let features = match self.request.constraint.as_deref() {
            None => true,
            Some("x") => with("x") == set.len(),
            Some("[a|b]") => with("a") == set.len() || with("b") == set.len(),
            Some("x*2") => with("x") >= 2,
            Some(_) => with("a") >= 2 && with("b") >= 1,
        };
        let listed = |list: &Option<muster_model::Text>| {
            let names = hostlist::expand(list.as_deref().unwrap_or_default()).unwrap();
            names.into_iter().map(|name| set.iter().any(|&node| nodes[node].name == name))
        };
        features
            && listed(&self.request.required_nodes).all(|has| has)
            && !listed(&self.request.excluded_nodes).any(|has| has)
            && (!self.request.contiguous || set[set.len() - 1] - set[0] < set.len())
            && self.are_wired(set)
    }

    fn are_wired(&self, set: &[usize]) -> bool {
        let within = |nodes: &[usize]| set.iter().all(|node| nodes.contains(node));
        let one_leaf = self.request.switches.is_some();
        match (&*self.site.machine.config().topology, self.request.segment) {
            (Topology::Block(_), Some(_)) if set.len() > 1 => {
                set.chunks(2).all(|pair| pair.len() == 2 && pair[0] / 2 == pair[1] / 2)
            }
            (Topology::Block(_), _) if !self.request.contiguous => {
                let size = if one_leaf { 2 } else { set.len().next_power_of_two().max(2) };
                set[0] / size == set[set.len() - 1] / size
            }
            (Topology::Tree(switches), _) => {
                switches.iter().any(|switch| within(&switch.nodes) && (switch.level == 0 || !one_leaf))
            }
            _ => true,
        }
    }

    /// Whether the nodes can take exactly the tasks and GPUs that are left, with at least one each.
    fn divides(&self, set: &[usize], (tasks, gpus): (Option<u32>, Option<u32>)) -> bool {
        let Some((&node, rest)) = set.split_first() else {
            return tasks.unwrap_or(0) + gpus.unwrap_or(0) == 0;
        };
        let each = self.request.tasks_per_node;
        let counts =
            tasks.map_or(each.unwrap_or(1)..=each.unwrap_or(1), |left| 1..=left.min(each.unwrap_or(left)));
        counts.take_while(|&here| self.holds(node, here, 0)).any(|here| {
            let mut devices =
                gpus.map_or(0..=0, |left| 1..=left).take_while(|&count| self.holds(node, here, count));
            devices.any(|count| {
                self.divides(rest, (tasks.map(|left| left - here), gpus.map(|left| left - count)))
            })
        })
    }

    fn holds(&self, index: usize, tasks: u32, gpus: u32) -> bool {
        let hardware = &self.site.machine.config().nodes[index].hardware;
        let held = self.ledger.held_on(self.site.machine.node_at(index));
        let mut cpus =
            (tasks * self.request.cpus_per_task.unwrap_or(1)).next_multiple_of(hardware.threads_per_core);
        if self.request.sharing == Sharing::Exclusive {
            cpus = cpus.max(hardware.cpus);
        }
        let memory = match self.request.memory {
            Some(Memory::PerNode(each)) => each,
            Some(Memory::PerCpu(each)) => each * cpus,
            _ => muster_model::MiB(10) * cpus,
        };
        let gpus =
            gpus + self.gpus(GresScope::Node).unwrap_or(0) + self.gpus(GresScope::Task).unwrap_or(0) * tasks;
        cpus + held.cpus().len() <= hardware.cpus
            && memory + held.shares().map(|(_, share)| share.memory).sum() <= hardware.real_memory
            && u64::from(gpus) + held.gres().iter().map(|gres| gres.count).sum::<u64>()
                <= hardware.gres.iter().map(|gres| gres.count).sum()
    }
}

#[test]
fn a_request_gets_the_most_nodes_that_any_assignment_has() {
    let mut outcomes = [0; 3];
    for (seed, mut random) in seeds(80) {
        let mut site = random::site(&mut random, "SelectTypeParameters=CR_Core_Memory", ";LLN=YES");
        let empty = site.ledger.clone();
        for _ in 0..25 {
            let options = random::request(&mut random, REQUESTS);
            let (mut request, shape) = (resources(&options), site.shape(&options));
            if request.segment.is_some() && !matches!(*site.machine.config().topology, Topology::Block(_)) {
                continue;
            }
            let switches = request.switches.take();
            let could = Oracle { site: &site, ledger: &empty, request: &request }.most_nodes();
            assert_eq!(shape.is_ok(), could.is_some(), "seed {seed}: {options}: {:?}", shape.err());
            if shape.is_err() {
                outcomes[0] += 1;
                continue;
            }
            let relaxed = request.clone();
            request.switches = switches;
            if (Oracle { site: &site, ledger: &empty, request: &request }).most_nodes().is_none() {
                request = relaxed;
            }
            let most = Oracle { site: &site, ledger: &site.ledger, request: &request }.most_nodes();
            let allocation = site.allocate(&options).map(Shared::new);
            assert_eq!(allocation.as_ref().map(|got| got.nodes.len() as u32), most, "seed {seed}: {options}");
            outcomes[1 + usize::from(most.is_some())] += 1;
            allocation.filter(|_| random.u32(0..3) == 0).map(|allocation| site.hold(&allocation));
        }
    }
    assert!(outcomes.iter().all(|&count| count > 100), "refused, waiting, started: {outcomes:?}");
}
