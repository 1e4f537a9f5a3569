//! How the ranks of an MPI program find each other: what supervisors and `srun` exchange for them.

use minicbor::{Decode, Encode};
use muster_model::{Bytes, Text};

/// The most that all nodes together may bring to one fence.
pub const MOST_FENCE_BYTES: usize = 256 << 20;

/// Who meets at a fence.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Group {
    /// Every rank, over PMI-1 or PMI-2.
    #[n(0)]
    Pmi,
    /// These ranks in rising order, or every rank if there are none.
    #[n(1)]
    Pmix(#[n(0)] Vec<u32>),
}

/// From a node. Nodes are named by their position in the step's layout.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Request {
    #[n(0)]
    Initialized(#[n(0)] u32),
    #[n(1)]
    Finalized(#[n(0)] u32),
    #[n(2)]
    Abort {
        #[n(0)]
        rank: u32,
        #[n(1)]
        code: i32,
        #[n(2)]
        message: Text,
    },
    /// All of the group's ranks on this node have arrived.
    #[n(3)]
    Fence {
        #[n(0)]
        group: Group,
        /// How many nodes have ranks of the group.
        #[n(1)]
        nodes: u32,
        #[n(2)]
        data: Bytes,
    },
    /// Asks for what one rank has published, with no fence.
    #[n(4)]
    Fetch {
        #[n(0)]
        rank: u32,
        #[n(1)]
        node: u32,
    },
    /// The answer to [`Reply::Wanted`].
    #[n(5)]
    Supply(#[n(0)] u32, #[n(1)] Option<Bytes>),
    /// A line for the user, from a server that cannot do what it was asked.
    #[n(6)]
    Complaint(#[n(0)] Text),
}

/// From `srun`.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Reply {
    /// The next piece of what the nodes brought to a fence.
    #[n(0)]
    Gathered(#[n(0)] Bytes),
    /// That fence is over, and this was its group.
    #[n(1)]
    Fenced(#[n(0)] Group),
    /// Another node asks for what this rank has published.
    #[n(2)]
    Wanted(#[n(0)] u32),
    /// The answer to [`Request::Fetch`].
    #[n(3)]
    Fetched(#[n(0)] u32, #[n(1)] Option<Bytes>),
    /// Kill every task, and report this exit code for the step.
    #[n(4)]
    Abort(#[n(0)] u8),
}
