//! Equal requests share one shape, and requests that differ only in memory share one family.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use foldhash::HashMap;
use muster_model::{Memory, MiB, Resources, Shared, Time};

use super::level::{Level, Size};
use super::room::Room;
use super::span::DAWN;
use super::{Allotment, AllotmentId};
use crate::place::{Amounts, Machine, NodeId, NodeSet, PartitionId, Shape, Unfit};

/// A request as it applies to one partition, and perhaps one allotment. Cheap to clone.
#[derive(Clone)]
pub struct ShapeRef(Arc<Interned>);

struct Interned {
    shape: Shape,
    resources: Shared<Resources>,
    family: Arc<Family>,
    level: Level,
    memory_asked: MiB,
    least: Size,
    needed: Room,
    allotment: Option<Arc<Allotment>>,
    /// Its required nodes or those of its allotment, where it can have no others.
    pinned: Option<NodeSet>,
    is_choosy: bool,
}

/// A shape that no more than one node in so many suits is choosy.
const CHOOSY: u32 = if cfg!(test) { 3 } else { 32 };

/// Within a family, whatever does not fit with some memory does not fit with more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Family(u64);

type Scope = (PartitionId, Option<AllotmentId>);

#[derive(Default)]
pub struct Shapes {
    shapes: HashMap<(Scope, Shared<Resources>), ShapeRef>,
    families: HashMap<(Scope, Resources), Arc<Family>>,
    founded: u64,
    /// Unused entries are dropped when there are this many.
    sweep_at: usize,
}

impl ShapeRef {
    fn new(
        machine: &Machine,
        partition: PartitionId,
        allotment: Option<Arc<Allotment>>,
        resources: Shared<Resources>,
        family: Arc<Family>,
    ) -> Result<Self, Unfit> {
        let shape = Shape::new(machine, partition, &resources)?;
        let required = Some(shape.required()).filter(|required| required.len() >= shape.max_nodes() as usize);
        let mut pinned: Option<NodeSet> = required.map(|required| required.iter().copied().collect());
        if let Some(allotment) = allotment.as_ref().filter(|allotment| allotment.binds_nodes) {
            pinned = Some(pinned.as_ref().unwrap_or(shape.eligible()).intersection(&allotment.nodes));
        }
        let is_choosy =
            pinned.as_ref().unwrap_or(shape.eligible()).len() <= machine.node_count() as u32 / CHOOSY;
        let (level, least) = (Level::of(machine, &shape), Size::least_for(&shape));
        let memory_asked = resources.memory.map_or(MiB(0), |mut memory| *figure_of(&mut memory));
        let needed = [shape.min_tasks(), shape.min_gpus()];
        let interned = Interned {
            shape,
            resources,
            family,
            level,
            memory_asked,
            least,
            needed,
            allotment,
            pinned,
            is_choosy,
        };
        Self(Arc::new(interned)).checked_against_allotment(machine)
    }

    fn checked_against_allotment(self, machine: &Machine) -> Result<Self, Unfit> {
        let capacity = |node| self.capacity(machine, node);
        let Some(Allotment { name, .. }) =
            self.allotment().map(|own| &**own).filter(|own| !own.could_hold(machine, &self))
        else {
            return Ok(self);
        };
        let (nodes, cpus) =
            (self.nodes().len(), self.nodes().iter().map(|node| capacity(node).cpus()).sum::<u32>());
        let detail = format!(
            "the job does not fit reservation {name}: it needs {} CPUs on {} nodes, and could use {cpus} on {nodes} there",
            self.min_cpus(),
            self.min_nodes(),
        );
        Err(Unfit { headline: "Requested node configuration is not available", detail })
    }

    pub fn allotment(&self) -> Option<&Arc<Allotment>> {
        self.0.allotment.as_ref()
    }

    pub fn allotment_id(&self) -> Option<AllotmentId> {
        self.allotment().map(|allotment| allotment.id)
    }

    /// No job of this shape starts sooner.
    pub(super) fn opens(&self) -> Time {
        self.allotment().map_or(DAWN, |allotment| allotment.opens())
    }

    /// The most that it could ever have of a node.
    pub(super) fn capacity(&self, machine: &Machine, node: NodeId) -> Amounts {
        self.allotment().map_or_else(|| machine.capacity(node), |own| own.capacity(machine, node))
    }

    pub fn resources(&self) -> &Shared<Resources> {
        &self.0.resources
    }

    /// A shape to try something out on, in a family that no queued job belongs to.
    pub(super) fn with_request(&self, machine: &Machine, request: Resources) -> Result<Self, Unfit> {
        Self::new(machine, self.partition(), self.allotment().cloned(), request.into(), Arc::new(Family(0)))
    }

    /// No placement has a node outside this set.
    pub(super) fn nodes(&self) -> &NodeSet {
        self.0.pinned.as_ref().unwrap_or(self.eligible())
    }

    pub(super) fn is_choosy(&self) -> bool {
        self.0.is_choosy
    }

    /// What the room on its nodes has to add up to.
    pub(super) fn room_needed(&self) -> Room {
        self.0.needed
    }

    pub(super) fn level(&self) -> Level {
        self.0.level
    }

    pub(super) fn least_size(&self) -> Size {
        self.0.least
    }

    pub(super) fn family(&self) -> Family {
        *self.0.family
    }

    /// The figure in its memory request, which orders the shapes of a family.
    pub(super) fn memory_asked(&self) -> MiB {
        self.0.memory_asked
    }
}

pub fn figure_of(memory: &mut Memory) -> &mut MiB {
    let (Memory::PerNode(figure) | Memory::PerCpu(figure) | Memory::PerGpu(figure)) = memory;
    figure
}

impl Deref for ShapeRef {
    type Target = Shape;
    fn deref(&self) -> &Shape {
        &self.0.shape
    }
}

impl fmt::Debug for ShapeRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.resources.fmt(f)
    }
}

impl Shapes {
    pub fn intern(
        &mut self,
        machine: &Machine,
        partition: PartitionId,
        allotment: Option<&Arc<Allotment>>,
        resources: &Shared<Resources>,
    ) -> Result<ShapeRef, Unfit> {
        let scope = (partition, allotment.map(|allotment| allotment.id));
        let key = (scope, resources.clone());
        if let Some(known) = self.shapes.get(&key) {
            return Ok(known.clone());
        }
        self.sweep();
        let family = self.family_of(scope, resources);
        let interned = ShapeRef::new(machine, partition, allotment.cloned(), resources.clone(), family)?;
        self.shapes.insert(key, interned.clone());
        Ok(interned)
    }

    fn family_of(&mut self, scope: Scope, resources: &Resources) -> Arc<Family> {
        let mut common = resources.clone();
        // Zero asks for all of a node's memory, so it stays apart from the figures.
        if let Some(figure) = common.memory.as_mut().map(figure_of) {
            figure.0 = figure.0.min(1);
        }
        let family = self.families.entry((scope, common)).or_insert_with(|| {
            self.founded += 1;
            Arc::new(Family(self.founded))
        });
        Arc::clone(family)
    }

    fn sweep(&mut self) {
        if self.shapes.len().max(self.families.len()) >= self.sweep_at {
            self.shapes.retain(|_, shape| Arc::strong_count(&shape.0) > 1);
            self.families.retain(|_, family| Arc::strong_count(family) > 1);
            self.sweep_at = 2 * self.shapes.len() + 1024;
        }
    }
}
