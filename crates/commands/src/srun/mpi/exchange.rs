//! Carrying the keys and values of an MPI program between its nodes, which have no connections to each other.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::rc::Rc;

use muster_model::Bytes;
use muster_wire::mpi::{Group, MOST_FENCE_BYTES, Reply};

/// A fence's data is kept once and leaves in pieces, so memory does not grow with the number of nodes.
const PIECE_BYTES: usize = 128 << 10;

/// Nodes are named by their position in the step's layout.
#[derive(Default)]
pub struct Exchange {
    /// Oldest first: a node can come to a group's next fence before another has come to this one.
    fences: HashMap<Group, VecDeque<Fence>>,
    /// What the unfinished fences hold together.
    held_bytes: usize,
    /// Who waits for data, by the node that has it and the rank that published it.
    askers: BTreeMap<(usize, u32), Vec<usize>>,
    outboxes: BTreeMap<usize, VecDeque<Letter>>,
    gone: HashSet<usize>,
}

#[derive(Default)]
struct Fence {
    present: BTreeSet<usize>,
    data: Vec<u8>,
}

enum Letter {
    Whole(Reply),
    /// With how much of it has been sent.
    Data(Rc<[u8]>, usize),
}

impl Exchange {
    /// Returns whether there was room for the data.
    pub fn arrive(&mut self, node: usize, group: Group, nodes: usize, data: &[u8]) -> bool {
        if self.held_bytes + data.len() > MOST_FENCE_BYTES {
            return false;
        }
        self.held_bytes += data.len();
        let fences = self.fences.entry(group.clone()).or_default();
        let fence = match fences.iter().position(|fence| !fence.present.contains(&node)) {
            Some(position) => &mut fences[position],
            None => fences.push_back_mut(Fence::default()),
        };
        fence.present.insert(node);
        fence.data.extend(data);
        let full = fences.pop_front_if(|fence| fence.present.len() >= nodes);
        if fences.is_empty() {
            self.fences.remove(&group);
        }
        full.into_iter().for_each(|fence| self.release(&group, fence));
        true
    }

    pub fn fetch(&mut self, asker: usize, holder: usize, rank: u32) {
        let askers = self.askers.entry((holder, rank)).or_default();
        askers.push(asker);
        if self.gone.contains(&holder) {
            self.supply(holder, rank, None);
        } else if askers.len() == 1 {
            self.post(holder, Letter::Whole(Reply::Wanted(rank)));
        }
    }

    pub fn supply(&mut self, holder: usize, rank: u32, data: Option<Bytes>) {
        for asker in self.askers.remove(&(holder, rank)).unwrap_or_default() {
            self.post(asker, Letter::Whole(Reply::Fetched(rank, data.clone())));
        }
    }

    /// The node has finished or failed, and will answer nothing more.
    pub fn lose(&mut self, node: usize) {
        self.gone.insert(node);
        self.outboxes.remove(&node);
        let wanted = self.askers.range((node, 0)..=(node, u32::MAX)).map(|(&(_, rank), _)| rank);
        wanted.collect::<Vec<_>>().into_iter().for_each(|rank| self.supply(node, rank, None));
    }

    pub fn has_mail(&self) -> bool {
        !self.outboxes.is_empty()
    }

    pub fn next_for(&mut self, node: usize) -> Option<Reply> {
        let outbox = self.outboxes.get_mut(&node)?;
        let reply = match outbox.pop_front()? {
            Letter::Whole(reply) => reply,
            Letter::Data(data, sent) => {
                let end = data.len().min(sent + PIECE_BYTES);
                if end < data.len() {
                    outbox.push_front(Letter::Data(data.clone(), end));
                }
                Reply::Gathered(data[sent..end].into())
            }
        };
        if outbox.is_empty() {
            self.outboxes.remove(&node);
        }
        Some(reply)
    }

    fn release(&mut self, group: &Group, fence: Fence) {
        self.held_bytes -= fence.data.len();
        let data = Rc::<[u8]>::from(fence.data);
        for node in fence.present {
            self.post(node, Letter::Data(data.clone(), 0));
            self.post(node, Letter::Whole(Reply::Fenced(group.clone())));
        }
    }

    fn post(&mut self, node: usize, letter: Letter) {
        if !self.gone.contains(&node) {
            self.outboxes.entry(node).or_default().push_back(letter);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mail(exchange: &mut Exchange, node: usize) -> Vec<Reply> {
        std::iter::from_fn(|| exchange.next_for(node)).collect()
    }

    fn fenced(data: &str, group: &Group) -> [Reply; 2] {
        [Reply::Gathered(data.into()), Reply::Fenced(group.clone())]
    }

    #[test]
    fn fences_are_kept_apart_by_group_and_by_turn() {
        let (mut exchange, all, pair) = (Exchange::default(), Group::Pmi, Group::Pmix(vec![0, 5]));
        for (node, group, data) in [(0, &all, "a"), (0, &all, "b"), (0, &pair, "c"), (1, &all, "d")] {
            assert!(exchange.arrive(node, group.clone(), 2, data.as_bytes()));
        }
        assert_eq!(mail(&mut exchange, 1), fenced("ad", &all));
        exchange.arrive(2, pair.clone(), 2, b"e");
        exchange.arrive(1, all.clone(), 2, b"f");
        assert_eq!(
            mail(&mut exchange, 0),
            [fenced("ad", &all), fenced("ce", &pair), fenced("bf", &all)].concat()
        );
        assert_eq!((exchange.held_bytes, exchange.fences.len()), (0, 0));
    }

    #[test]
    fn much_data_leaves_in_pieces_and_too_much_is_refused() {
        let mut exchange = Exchange::default();
        exchange.arrive(0, Group::Pmi, 1, &[vec![1; PIECE_BYTES], vec![b'x']].concat());
        assert_eq!(mail(&mut exchange, 0)[1..], fenced("x", &Group::Pmi));
        assert!(!exchange.has_mail());
        exchange.held_bytes = MOST_FENCE_BYTES;
        assert!(!exchange.arrive(0, Group::Pmi, 1, b"x"));
    }

    #[test]
    fn a_node_is_asked_once_and_its_loss_is_an_answer() {
        let mut exchange = Exchange::default();
        [(0, 7), (1, 7), (1, 8)].into_iter().for_each(|(asker, rank)| exchange.fetch(asker, 2, rank));
        assert_eq!(mail(&mut exchange, 2), [Reply::Wanted(7), Reply::Wanted(8)]);
        exchange.supply(2, 7, Some("x".into()));
        exchange.lose(2);
        exchange.fetch(0, 2, 9);
        let answer = Reply::Fetched(7, Some("x".into()));
        assert_eq!(mail(&mut exchange, 0), [answer.clone(), Reply::Fetched(9, None)]);
        assert_eq!(mail(&mut exchange, 1), [answer, Reply::Fetched(8, None)]);
    }
}
