//! An index of the stretches of time in which a node has at least some level free, by when they open.
//!
//! Bookings only ever shrink holes, so the index is left too hopeful and is put right where a search looks.

use muster_model::Time;

use super::calendar::Calendar;
use super::level::{Level, Size};
use super::span::{DAWN, NEVER, Span};
use crate::place::{Machine, NodeId, NodeSet};

#[derive(Clone, Copy)]
pub struct Hole {
    pub start: Time,
    pub end: Time,
    pub node: NodeId,
    edition: u32,
    /// The most that is free at any moment of it.
    most: Size,
}

pub struct Holes {
    level: Level,
    /// Never empty, though a chunk may be.
    chunks: Vec<Chunk>,
}

struct Chunk {
    /// No hole of this chunk is before it, and none of an earlier chunk after it.
    first: (Time, NodeId),
    best: Best,
    holes: Vec<Hole>,
}

/// Upper bounds over some holes.
#[derive(Clone, Copy)]
struct Best {
    span: Span,
    end: Time,
    most: Size,
}

/// What a search is after.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub span: Span,
    /// The earliest that a job could end.
    pub end: Time,
    pub least: Size,
    pub nodes: &'a NodeSet,
}

/// Where a search has got to.
#[derive(Default)]
pub struct Cursor {
    chunk: usize,
    position: usize,
}

const CHUNK: usize = if cfg!(test) { 2 } else { 48 };

impl Hole {
    fn key(&self) -> (Time, NodeId) {
        (self.start, self.node)
    }

    fn best(&self) -> Best {
        Best { span: Span::between(self.start, self.end), end: self.end, most: self.most }
    }
}

impl Best {
    const NONE: Self = Self { span: Span::NONE, end: DAWN, most: Size::NONE };

    fn of(holes: &[Hole]) -> Self {
        holes.iter().map(Hole::best).fold(Self::NONE, Self::max)
    }

    fn max(self, other: Self) -> Self {
        Self {
            span: self.span.max(other.span),
            end: self.end.max(other.end),
            most: self.most.max(other.most),
        }
    }

    fn meets(&self, wanted: &Wanted) -> bool {
        self.span >= wanted.span && self.end >= wanted.end && self.most.covers(wanted.least)
    }
}

impl Chunk {
    fn new(holes: &[Hole]) -> Self {
        Self { first: holes[0].key(), best: Best::of(holes), holes: holes.to_vec() }
    }
}

fn holes_on<'a>(
    machine: &'a Machine,
    calendar: &'a Calendar,
    level: Level,
    node: NodeId,
    (from, until): (Time, Time),
) -> impl Iterator<Item = Hole> {
    let stretches = calendar.node(node).stretches(from, until, move |free| level.admits(machine, node, free));
    stretches.map(move |(steps, end)| {
        let most = steps.iter().map(|step| Size::of(&step.free)).fold(Size::NONE, Size::max);
        Hole { start: steps[0].from, end, node, edition: calendar.edition(node), most }
    })
}

impl Holes {
    pub fn new(machine: &Machine, calendar: &Calendar, level: Level, nodes: &NodeSet) -> Self {
        let mut holes = Vec::with_capacity(nodes.len() as usize);
        nodes.iter().for_each(|node| holes.extend(holes_on(machine, calendar, level, node, (DAWN, NEVER))));
        holes.sort_by_key(|hole| hole.start);
        let front = Chunk { first: (DAWN, NodeId(0)), best: Best::NONE, holes: Vec::new() };
        Self { level, chunks: [front].into_iter().chain(holes.chunks(CHUNK).map(Chunk::new)).collect() }
    }

    /// The next hole that could be of use.
    pub fn next(
        &mut self,
        machine: &Machine,
        calendar: &Calendar,
        cursor: &mut Cursor,
        wanted: &Wanted,
    ) -> Option<Hole> {
        loop {
            let hole = self.seek(cursor, wanted)?;
            if hole.edition == calendar.edition(hole.node) {
                cursor.position += 1;
                return Some(hole);
            }
            self.chunks[cursor.chunk].holes.remove(cursor.position);
            for left in holes_on(machine, calendar, self.level, hole.node, (hole.start, hole.end)) {
                self.insert(left, cursor);
            }
        }
    }

    fn seek(&mut self, cursor: &mut Cursor, wanted: &Wanted) -> Option<Hole> {
        loop {
            if cursor.position == 0 {
                cursor.chunk +=
                    self.chunks[cursor.chunk..].iter().position(|chunk| chunk.best.meets(wanted))?;
            }
            let chunk = &mut self.chunks[cursor.chunk];
            let useful = |hole: &Hole| hole.best().meets(wanted) && wanted.nodes.contains(hole.node);
            if let Some(offset) = chunk.holes[cursor.position..].iter().position(useful) {
                cursor.position += offset;
                return Some(chunk.holes[cursor.position]);
            }
            chunk.best = Best::of(&chunk.holes);
            if chunk.holes.is_empty() && cursor.chunk > 0 {
                self.chunks.remove(cursor.chunk);
            } else {
                cursor.chunk += 1;
            }
            cursor.position = 0;
        }
    }

    /// The hole is what is left of one at the cursor, so it never belongs before it.
    fn insert(&mut self, hole: Hole, cursor: &mut Cursor) {
        let index = self.chunks.partition_point(|chunk| chunk.first <= hole.key()) - 1;
        let chunk = &mut self.chunks[index];
        chunk.holes.insert(chunk.holes.partition_point(|other| other.key() < hole.key()), hole);
        chunk.best = chunk.best.max(hole.best());
        if chunk.holes.len() >= 2 * CHUNK {
            let back = Chunk::new(&chunk.holes[CHUNK..]);
            chunk.holes.truncate(CHUNK);
            self.chunks.insert(index + 1, back);
            if cursor.chunk == index && cursor.position >= CHUNK {
                *cursor = Cursor { chunk: index + 1, position: cursor.position - CHUNK };
            }
        }
    }
}
