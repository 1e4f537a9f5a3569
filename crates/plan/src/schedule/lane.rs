//! The waiting jobs of one family in the order of priority, searchable by how little they ask.

use std::cmp::Reverse;
use std::sync::Arc;

use muster_model::{JobId, MiB};

use super::ask::shortest_span;
use super::span::Span;
use super::{Choice, Precedence, Prey, ShapeRef, Waiting};
use crate::place::PartitionId;

/// The place of one of a job's choices in the queue. Less goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub standing: Reverse<Standing>,
    priority: Reverse<u32>,
    order: JobId,
    job: JobId,
    choice: u32,
}

/// What counts before priorities, the weightiest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing(u32);

/// The two ways in which the jobs of a lane differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demand {
    pub memory: MiB,
    pub span: Span,
}

#[derive(Clone)]
pub struct Entry {
    pub rank: Rank,
    pub demand: Demand,
    pub waiting: Arc<Waiting>,
}

/// Never empty. Clones share their chunks, so a snapshot costs the next change one chunk and the list of them.
#[derive(Clone)]
pub struct Lane {
    chunks: Arc<Vec<Chunk>>,
    /// No job of the lane asks for less memory than this shape, or less time than `shortest`.
    pub leanest: ShapeRef,
    pub shortest: Span,
    /// No job of the lane that ranks after this may have a reservation.
    pub last_reserver: Option<Rank>,
}

#[derive(Clone)]
struct Chunk {
    last: Rank,
    least: Demand,
    entries: Arc<Vec<Entry>>,
}

const CHUNK: usize = if cfg!(test) { 4 } else { 128 };

impl Rank {
    pub const FIRST: Self = Self::bound(u32::MAX, u32::MAX, 0);
    pub const LAST: Self = Self::bound(0, 0, u32::MAX);

    const fn bound(standing: u32, priority: u32, id: u32) -> Self {
        Self {
            standing: Reverse(Standing(standing)),
            priority: Reverse(priority),
            order: JobId(id),
            job: JobId(id),
            choice: id,
        }
    }

    pub fn new(tier: u16, waiting: &Waiting, choice: usize) -> Self {
        let (job, order, priority) = (waiting.job, waiting.order, waiting.choices[choice].priority);
        let standing = Standing::new(tier, &waiting.choices[choice]);
        Self { standing: Reverse(standing), priority: Reverse(priority), order, job, choice: choice as u32 }
    }

    pub fn next(self) -> Self {
        Self { choice: self.choice + 1, ..self }
    }

    /// Before all of the job's choices of this standing and priority, and after every job that is ahead of it.
    pub fn of_job(self) -> Self {
        Self { choice: 0, ..self }
    }
}

impl Standing {
    fn new(tier: u16, choice: &Choice) -> Self {
        let height = choice.prey.as_ref().map_or(0, |prey| prey.height);
        let flags = u32::from(choice.has_preempted) << 1 | u32::from(choice.shape.allotment().is_some());
        Self(flags << 24 | u32::from(height) << 16 | u32::from(tier))
    }

    /// Why it goes before a lower one, unless they are the same.
    pub fn over(self, other: Self) -> Option<Precedence> {
        Some(match (self.0 ^ other.0).checked_ilog2()? {
            ..16 => Precedence::Tier,
            24 => Precedence::Allotment,
            _ => Precedence::Preemption,
        })
    }
}

impl Demand {
    pub fn within(self, other: Self) -> bool {
        self.memory <= other.memory && self.span <= other.span
    }

    fn least(self, other: Self) -> Self {
        Self { memory: self.memory.min(other.memory), span: self.span.min(other.span) }
    }
}

impl Entry {
    pub fn new(rank: Rank, waiting: Arc<Waiting>) -> Self {
        let choice = &waiting.choices[rank.choice as usize];
        let demand = Demand { memory: choice.shape.memory_asked(), span: shortest_span(&waiting, choice) };
        Self { rank, demand, waiting }
    }

    fn as_reserver(&self) -> Option<Rank> {
        self.choice().reserves.then_some(self.rank)
    }

    pub fn choice(&self) -> &Choice {
        &self.waiting.choices[self.rank.choice as usize]
    }
}

impl Chunk {
    fn new(entries: Vec<Entry>) -> Self {
        let least = least_of(&entries);
        Self { last: entries[entries.len() - 1].rank, least, entries: Arc::new(entries) }
    }

    fn position(&self, rank: Rank) -> usize {
        self.entries.partition_point(|entry| entry.rank < rank)
    }
}

fn least_of(entries: &[Entry]) -> Demand {
    entries.iter().fold(entries[0].demand, |least, entry| least.least(entry.demand))
}

impl Lane {
    /// There has to be an entry.
    pub fn new(mut entries: Vec<Entry>) -> Self {
        let leanest = entries.iter().min_by_key(|entry| entry.demand.memory).unwrap_or(&entries[0]);
        let (leanest, shortest) = (leanest.choice().shape.clone(), least_of(&entries).span);
        entries.sort_unstable_by_key(|entry| entry.rank);
        let last_reserver = entries.iter().rev().find_map(Entry::as_reserver);
        let mut entries = entries.into_iter().peekable();
        let next = || entries.peek().is_some().then(|| Chunk::new(entries.by_ref().take(CHUNK).collect()));
        Self { chunks: Arc::new(std::iter::from_fn(next).collect()), leanest, shortest, last_reserver }
    }

    pub fn partition(&self) -> PartitionId {
        self.leanest.partition()
    }

    pub fn least(&self) -> Demand {
        Demand { memory: self.leanest.memory_asked(), span: self.shortest }
    }

    pub fn head(&self) -> &Entry {
        &self.chunks[0].entries[0]
    }

    pub fn prey(&self) -> Option<&Prey> {
        self.head().choice().prey.as_deref()
    }

    pub fn has_one(&self) -> bool {
        self.chunks.len() == 1 && self.chunks[0].entries.len() == 1
    }

    pub fn entries_from(&self, from: Rank) -> impl Iterator<Item = &Entry> {
        self.chunks[self.chunk_of(from)..]
            .iter()
            .flat_map(move |chunk| &chunk.entries[chunk.position(from)..])
    }

    /// The first entry at or after `from` whose demand is `hopeful`, which must hold of every lesser one too.
    pub fn first_from(&self, from: Rank, hopeful: impl Fn(Demand) -> bool) -> Option<&Entry> {
        let chunks = self.chunks[self.chunk_of(from)..].iter().filter(|chunk| hopeful(chunk.least));
        chunks.flat_map(|chunk| &chunk.entries[chunk.position(from)..]).find(|entry| hopeful(entry.demand))
    }

    fn chunk_of(&self, rank: Rank) -> usize {
        self.chunks.partition_point(|chunk| chunk.last < rank)
    }

    pub fn insert(&mut self, entry: Entry) {
        self.shortest = self.shortest.min(entry.demand.span);
        self.last_reserver = self.last_reserver.max(entry.as_reserver());
        if entry.demand.memory < self.leanest.memory_asked() {
            self.leanest = entry.choice().shape.clone();
        }
        let index = self.chunk_of(entry.rank).min(self.chunks.len() - 1);
        let chunks = Arc::make_mut(&mut self.chunks);
        let chunk = &mut chunks[index];
        let position = chunk.position(entry.rank);
        if position == CHUNK {
            return chunks.push(Chunk::new(vec![entry]));
        }
        (chunk.last, chunk.least) = (chunk.last.max(entry.rank), chunk.least.least(entry.demand));
        let entries = Arc::make_mut(&mut chunk.entries);
        entries.insert(position, entry);
        if entries.len() > CHUNK {
            let halves = [entries[..CHUNK / 2].to_vec(), entries[CHUNK / 2..].to_vec()];
            chunks.splice(index..=index, halves.map(Chunk::new));
        }
    }

    /// The entry must be there, and not be the only one.
    pub fn remove(&mut self, rank: Rank) {
        let index = self.chunk_of(rank);
        let chunks = Arc::make_mut(&mut self.chunks);
        let chunk = &mut chunks[index];
        if chunk.entries.len() == 1 {
            chunks.remove(index);
            return;
        }
        let position = chunk.position(rank);
        let entries = Arc::make_mut(&mut chunk.entries);
        let gone = entries.remove(position);
        chunk.last = entries[entries.len() - 1].rank;
        if !entries[0].demand.within(gone.demand) {
            chunk.least = least_of(entries);
        }
    }
}
