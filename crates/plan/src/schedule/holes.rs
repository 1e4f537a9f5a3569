//! An index of the stretches of time in which a node has at least some level free, by when they open.
//!
//! Bookings only ever shrink holes, so the index is left too hopeful and is put right where a search looks.

use std::sync::Arc;

use muster_model::Time;
use smallvec::SmallVec;

use super::calendar::Calendar;
use super::level::{Level, Size};
use super::search::Search;
use super::span::{DAWN, NEVER, Span};
use crate::place::{Machine, NodeId, NodeSet};

#[derive(Clone, Copy)]
pub struct Hole {
    pub start: Time,
    pub end: Time,
    pub node: NodeId,
    /// How many of the node's bookings it allows for.
    edition: u32,
    /// The most that is free at any moment of it.
    most: Size,
}

/// Clones share their chunks.
#[derive(Clone)]
pub struct Holes {
    level: Level,
    /// Shorter holes are left out, since no job could use them.
    pub shortest: Span,
    /// No hole of a chunk is before its key here, and none of an earlier chunk after it.
    firsts: Vec<(Time, NodeId)>,
    chunks: Vec<Chunk>,
}

#[derive(Clone)]
struct Chunk {
    best: Best,
    holes: Arc<Vec<Hole>>,
    is_sorted: bool,
}

/// Upper bounds over some holes, or the least that a search is after.
#[derive(Clone, Copy)]
struct Best {
    span: Span,
    end: Time,
    size: Size,
}

/// The holes that could be of use to one search, in order.
pub struct Scan<'a> {
    holes: &'a mut Holes,
    machine: &'a Machine,
    calendar: &'a Calendar,
    wanted: Best,
    nodes: &'a NodeSet,
    chunk: usize,
    position: usize,
}

const CHUNK: usize = if cfg!(test) { 2 } else { 24 };

impl Hole {
    /// As it is before anything is booked.
    pub fn endless(node: NodeId, start: Time, most: Size) -> Self {
        Self { start, end: NEVER, node, edition: 0, most }
    }

    fn key(&self) -> (Time, NodeId) {
        (self.start, self.node)
    }

    fn best(&self) -> Best {
        Best { span: Span::between(self.start, self.end), end: self.end, size: self.most }
    }
}

impl Best {
    const NONE: Self = Self { span: Span::NONE, end: DAWN, size: Size::NONE };

    fn of(holes: &[Hole]) -> Self {
        holes.iter().map(Hole::best).fold(Self::NONE, Self::max)
    }

    fn max(self, other: Self) -> Self {
        Self {
            span: self.span.max(other.span),
            end: self.end.max(other.end),
            size: self.size.max(other.size),
        }
    }

    fn meets(&self, wanted: &Self) -> bool {
        self.end >= wanted.end && self.span >= wanted.span && self.size.covers(wanted.size)
    }
}

impl Chunk {
    fn new(holes: &[Hole]) -> Self {
        Self {
            best: Best::of(holes),
            holes: Arc::new(holes.to_vec()),
            is_sorted: holes.is_sorted_by_key(Hole::key),
        }
    }

    fn sort(&mut self) {
        if !std::mem::replace(&mut self.is_sorted, true) {
            Arc::make_mut(&mut self.holes).sort_unstable_by_key(Hole::key);
        }
    }
}

impl Holes {
    /// The holes are in the order of their nodes.
    pub fn new(level: Level, mut holes: Vec<Hole>) -> Self {
        holes.sort_by_key(|hole| hole.start);
        let firsts =
            [(DAWN, NodeId(0))].into_iter().chain(holes.iter().step_by(CHUNK).map(Hole::key)).collect();
        let chunks = [&[][..]].into_iter().chain(holes.chunks(CHUNK)).map(Chunk::new).collect();
        Self { level, shortest: Span::NONE, firsts, chunks }
    }

    fn chunk_of(&self, key: (Time, NodeId)) -> usize {
        self.firsts.partition_point(|&first| first <= key) - 1
    }

    pub fn insert(&mut self, hole: Hole) {
        let index = self.chunk_of(hole.key());
        let chunk = &mut self.chunks[index];
        (chunk.best, chunk.is_sorted) = (chunk.best.max(hole.best()), false);
        let holes = Arc::make_mut(&mut chunk.holes);
        holes.push(hole);
        if holes.len() >= 2 * CHUNK {
            holes.select_nth_unstable_by_key(CHUNK, Hole::key);
            self.firsts.insert(index + 1, holes[CHUNK].key());
            let back = Chunk::new(&holes[CHUNK..]);
            holes.truncate(CHUNK);
            self.chunks.insert(index + 1, back);
        }
    }

    pub fn remove(&mut self, start: Time, node: NodeId) {
        let index = self.chunk_of((start, node));
        Arc::make_mut(&mut self.chunks[index].holes).retain(|hole| hole.node != node);
        self.review(index);
    }

    /// Tightens a chunk's bounds, and says whether it is still there.
    fn review(&mut self, index: usize) -> bool {
        let chunk = &mut self.chunks[index];
        chunk.best = Best::of(&chunk.holes);
        let stays = index == 0 || !chunk.holes.is_empty();
        if !stays {
            self.chunks.remove(index);
            self.firsts.remove(index);
        }
        stays
    }
}

impl<'a> Scan<'a> {
    pub fn new(holes: &'a mut Holes, search: Search<'a>, from: Time) -> Self {
        let Search { situation, calendar, ask, .. } = search;
        let wanted = Best { span: ask.span, end: from + ask.span, size: ask.shape.least_size() };
        Self {
            holes,
            machine: &situation.machine,
            calendar,
            wanted,
            nodes: ask.shape.nodes(),
            chunk: 0,
            position: 0,
        }
    }

    /// Puts the chunk in order, with what is left of its holes in place of those that suit and were booked on.
    /// What is left of a hole never opens before it did, so no earlier chunk changes.
    fn refresh(&mut self) {
        let Self { calendar, wanted, nodes, .. } = *self;
        let is_dated =
            |hole: &Hole| suits(hole, &wanted, nodes) && hole.edition != calendar.edition(hole.node);
        let holes = &mut self.holes.chunks[self.chunk].holes;
        let dated: SmallVec<[Hole; 32]> = holes.iter().copied().filter(is_dated).collect();
        if !dated.is_empty() {
            dated.iter().for_each(|hole| calendar.node(hole.node).fetch());
            Arc::make_mut(holes).retain(|hole| !is_dated(hole));
            dated.iter().for_each(|hole| self.insert_remains(hole));
        }
        self.holes.chunks[self.chunk].sort();
    }

    fn insert_remains(&mut self, &Hole { node, start, end, .. }: &Hole) {
        let (machine, level, edition) = (self.machine, self.holes.level, self.calendar.edition(node));
        for (steps, end) in
            self.calendar.node(node).stretches(start, end, |free| level.admits(machine, node, free))
        {
            let start = steps[0].from.max(start);
            if start + self.holes.shortest <= end {
                let most =
                    steps.iter().map(|step| Size::of(machine, node, &step.free)).fold(Size::NONE, Size::max);
                self.holes.insert(Hole { start, end, node, edition, most });
            }
        }
    }
}

fn suits(hole: &Hole, wanted: &Best, nodes: &NodeSet) -> bool {
    hole.best().meets(wanted) && nodes.contains(hole.node)
}

impl Iterator for Scan<'_> {
    type Item = Hole;

    fn next(&mut self) -> Option<Hole> {
        loop {
            if self.position == 0 {
                let ahead = &self.holes.chunks[self.chunk..];
                self.chunk +=
                    ahead.iter().position(|chunk| chunk.best.meets(&self.wanted)).unwrap_or(ahead.len());
                self.holes.chunks.get(self.chunk)?;
                self.refresh();
            }
            let rest = &self.holes.chunks[self.chunk].holes[self.position..];
            if let Some(offset) = rest.iter().position(|hole| suits(hole, &self.wanted, self.nodes)) {
                self.position += offset + 1;
                return Some(rest[offset]);
            }
            self.chunk += usize::from(self.holes.review(self.chunk));
            self.position = 0;
        }
    }
}
