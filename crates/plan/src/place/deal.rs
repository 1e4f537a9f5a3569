//! Arithmetic for dividing tasks, cores and devices.

use muster_model::NodeOrder;

/// The largest number from `low` to `high` that fits, given that any below one that fits does too.
pub(super) fn largest(mut low: u32, mut high: u32, mut fits: impl FnMut(u32) -> bool) -> Option<u32> {
    if high < low {
        return None;
    }
    if fits(high) {
        return Some(high);
    }
    if high == low || !fits(low) {
        return None;
    }
    while high - low > 1 {
        let middle = low + (high - low) / 2;
        *(if fits(middle) { &mut low } else { &mut high }) = middle;
    }
    Some(low)
}

pub(super) fn sum(counts: impl IntoIterator<Item = u32>) -> u64 {
    counts.into_iter().map(u64::from).sum()
}

/// Lowers `counts` until they add up to `total`, as if each had been dealt one and then `hand` at a time in turn.
pub(super) fn level(total: u32, hand: u32, counts: &mut [u32]) {
    if sum(counts.iter().copied()) <= total.into() {
        return;
    }
    let floor = u32::from(total as usize >= counts.len());
    let after = |rounds: u32, room: u32| room.min(rounds.saturating_mul(hand).max(floor));
    let dealt = |rounds| sum(counts.iter().map(|&room| after(rounds, room)));
    let most = counts.iter().copied().max().unwrap_or(0);
    let rounds = largest(0, most, |rounds| dealt(rounds) <= total.into()).unwrap_or(0);
    let mut left = total - dealt(rounds) as u32;
    for count in counts {
        let more = left.min(after(rounds + 1, *count) - after(rounds, *count));
        *count = after(rounds, *count) + more;
        left -= more;
    }
}

/// Lowers `counts` so that the first ones take all they can of `total`. One is kept back for each of the first
/// `kept`, and any that come after those get one even if `total` has run out.
pub(super) fn fill(total: u32, kept: usize, counts: &mut [u32]) {
    let mut left = total;
    for (position, count) in counts.iter_mut().enumerate() {
        let later = kept.saturating_sub(position + 1) as u32;
        *count = left.saturating_sub(later).max(kept.min(1) as u32).min(*count);
        left = left.saturating_sub(*count);
    }
}

/// How many tasks a node is dealt at a time.
pub(super) fn hand(order: Option<NodeOrder>) -> u32 {
    match order {
        Some(NodeOrder::Plane(size)) => size.max(1),
        _ => 1,
    }
}

/// The ranks on each node, when it takes `hand` at a time in turn until it has its count.
pub(super) fn ranks(hand: u32, counts: &[u32]) -> Vec<Vec<u32>> {
    let mut ranks: Vec<Vec<u32>> = counts.iter().map(|&count| Vec::with_capacity(count as usize)).collect();
    let (mut open, mut next): (Vec<usize>, _) = ((0..counts.len()).collect(), 0..);
    while !open.is_empty() {
        open.retain(|&node| {
            let missing = counts[node] as usize - ranks[node].len();
            ranks[node].extend(next.by_ref().take(missing.min(hand as usize)));
            missing > hand as usize
        });
    }
    ranks
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn levelling_is_dealing_one_at_a_time(rooms in vec(0..9u32, 1..6), total in 0..40u32) {
            let (mut dealt, mut left) = (vec![0; rooms.len()], total);
            for turn in (0..rooms.len()).cycle().take(9 * rooms.len()) {
                let card = u32::from(left > 0 && dealt[turn] < rooms[turn]);
                dealt[turn] += card;
                left -= card;
            }
            let mut levelled = rooms.clone();
            level(total, 1, &mut levelled);
            prop_assert_eq!(levelled, dealt);
        }
    }

    #[test]
    fn ranks_go_round_the_nodes_that_have_room() {
        assert_eq!(ranks(u32::MAX, &[3, 1]), [vec![0, 1, 2], vec![3]]);
        assert_eq!(ranks(1, &[3, 2]), [vec![0, 2, 4], vec![1, 3]]);
        assert_eq!(ranks(2, &[4, 1]), [vec![0, 1, 3, 4], vec![2]]);
    }
}
