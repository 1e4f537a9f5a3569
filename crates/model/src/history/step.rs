//! A step as the history keeps it, in a size that does not grow with its tasks.

use minicbor::{Decode, Encode};

use crate::usage::{TaskUsage, Usage};
use crate::{
    Exit, Fault, JobState, Step, StepId, StepLayout, StopCause, Text, Time, Tres, TresCounts, hostlist,
};

/// What Slurm gives as the exit of whatever ran out of memory.
pub const OUT_OF_MEMORY_EXIT: Exit = Exit::Signal(125);

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct StepEntry {
    #[n(0)]
    pub id: StepId,
    #[n(1)]
    pub name: Text,
    #[n(2)]
    pub started: Time,
    #[n(3)]
    pub ended: Option<Time>,
    #[n(4)]
    pub state: JobState,
    #[n(5)]
    pub exit: Exit,
    /// A host list.
    #[n(6)]
    pub nodes: Text,
    #[n(7)]
    pub tasks: u32,
    #[n(8)]
    pub tres: TresCounts,
    #[n(9)]
    pub dealing: Dealing,
    #[n(10)]
    pub usage: Usage,
    /// The node of each task that `usage` names. Empty for a step of one node.
    #[n(11)]
    pub homes: Vec<(u32, Text)>,
}

/// How a step's tasks lay on its nodes, in Slurm's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Dealing {
    #[n(0)]
    Unknown,
    #[n(1)]
    Block,
    #[n(2)]
    Cyclic,
}

impl StepEntry {
    pub fn of(step: &Step, ended: Option<Time>) -> Self {
        let (state, exit) = if ended.is_some() { ending(step) } else { (JobState::Running, Exit::SUCCESS) };
        let (layout, usage) = (&step.layout, step.report.usage.clone());
        let spread = usage.tasks.as_deref().filter(|_| layout.nodes.len() > 1);
        Self {
            id: step.id,
            name: step.name.clone(),
            started: step.started,
            ended,
            state,
            exit,
            nodes: match &layout.nodes[..] {
                [only] => only.share.node.clone(),
                _ => hostlist::compress(layout.node_names()).into(),
            },
            tasks: layout.tasks(),
            tres: tres(layout),
            dealing: dealing(step),
            homes: spread.map(|tasks| homes(layout, tasks)).unwrap_or_default(),
            usage,
        }
    }

    pub fn node_of(&self, rank: u32) -> Option<&str> {
        let home = self.homes.iter().find(|(marked, _)| *marked == rank).map(|(_, node)| node);
        home.or((self.tres.get(&Tres::Node) == 1).then_some(&self.nodes)).map(Text::as_str)
    }
}

fn ending(step: &Step) -> (JobState, Exit) {
    let exit = step.report.exit;
    match (&step.report.fault, step.stopping, exit) {
        (Some(Fault::OutOfMemory(_)), ..) => (JobState::OutOfMemory, OUT_OF_MEMORY_EXIT),
        (Some(Fault::Lost), ..) => (JobState::NodeFail, exit),
        (Some(Fault::Launch(_) | Fault::Setup(_)), ..) => (JobState::Failed, exit),
        _ if step.id == StepId::Extern => (JobState::Completed, Exit::SUCCESS),
        (_, Some(StopCause::TimeLimit), _) => (JobState::Timeout, exit),
        (.., Exit::Signal(_)) => (JobState::Cancelled, exit),
        (.., Exit::SUCCESS) => (JobState::Completed, exit),
        (.., Exit::Code(_)) => (JobState::Failed, exit),
    }
}

fn tres(layout: &StepLayout) -> TresCounts {
    let mut sum = TresCounts::default();
    for part in &layout.nodes {
        let share = TresCounts::of_shares(std::slice::from_ref(&part.share));
        share.iter().for_each(|(tres, count)| sum.add(tres.clone(), count));
    }
    sum
}

/// Slurm calls it cyclic wherever no node has two tasks in a row.
fn dealing(step: &Step) -> Dealing {
    let in_a_row = |ranks: &[u32]| ranks.windows(2).any(|pair| pair[0] + 1 == pair[1]);
    match step.id {
        StepId::Numbered(_) if step.layout.nodes.iter().any(|part| in_a_row(&part.ranks)) => Dealing::Block,
        StepId::Numbered(_) => Dealing::Cyclic,
        _ => Dealing::Unknown,
    }
}

fn homes(layout: &StepLayout, tasks: &TaskUsage) -> Vec<(u32, Text)> {
    let TaskUsage {
        cpu_micros, resident_bytes, virtual_bytes, page_faults, read_bytes, written_bytes, ..
    } = tasks;
    let ranges = [cpu_micros, resident_bytes, virtual_bytes, page_faults, read_bytes, written_bytes];
    let mut ranks: Vec<u32> = ranges.iter().flat_map(|range| [range.least.rank, range.most.rank]).collect();
    ranks.sort_unstable();
    ranks.dedup();
    ranks.into_iter().filter_map(|rank| Some((rank, layout.node_of(rank)?.into()))).collect()
}
