//! `PMI_process_mapping`, from which MPICH learns which ranks share a node.

/// `(vector,(first node,nodes,ranks on each),...)`. Readers repeat the list until every rank has a node.
pub fn describe(node_of_rank: &[u32]) -> String {
    let mut blocks: Vec<(u32, u32, usize)> = Vec::new();
    for run in node_of_rank[..period(node_of_rank)].chunk_by(u32::eq) {
        match blocks.last_mut() {
            Some((first, nodes, each)) if *first + *nodes == run[0] && *each == run.len() => *nodes += 1,
            _ => blocks.push((run[0], 1, run.len())),
        }
    }
    let blocks = blocks.iter().map(|(first, nodes, each)| format!(",({first},{nodes},{each})"));
    format!("(vector{})", blocks.collect::<String>())
}

/// The length of the shortest start that, repeated, gives the whole. It keeps a cyclic layout's text short.
fn period(items: &[u32]) -> usize {
    // For each prefix, the length of its longest proper suffix that is also a prefix.
    let mut borders = vec![0; items.len()];
    for end in 1..items.len() {
        let mut border = borders[end - 1];
        while border > 0 && items[end] != items[border] {
            border = borders[border - 1];
        }
        borders[end] = border + usize::from(items[end] == items[border]);
    }
    items.len() - borders.last().unwrap_or(&0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str, ranks: usize) -> Vec<u32> {
        let numbers: Vec<u32> = text.split(['(', ',', ')']).filter_map(|word| word.parse().ok()).collect();
        let nodes = |block: &[u32]| {
            let each = block[2] as usize;
            (block[0]..block[0] + block[1]).flat_map(move |node| std::iter::repeat_n(node, each))
        };
        numbers.chunks(3).flat_map(nodes).cycle().take(ranks).collect()
    }

    #[test]
    fn usual_layouts_are_short() {
        assert_eq!(describe(&[0, 0, 1, 1, 2]), "(vector,(0,2,2),(2,1,1))");
        assert_eq!(describe(&Vec::from_iter((0..9999).map(|rank| rank % 100))), "(vector,(0,100,1))");
    }

    #[test]
    fn any_layout_reads_back() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let layout: Vec<u32> = (0..random.usize(1..12)).map(|_| random.u32(..3)).collect();
            assert_eq!(expand(&describe(&layout), layout.len()), layout);
        }
    }
}
