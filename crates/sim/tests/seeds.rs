#[test]
fn no_seed_breaks_an_invariant() {
    let launches: usize = (0..80)
        .map(|seed| muster_sim::run(seed).unwrap_or_else(|finding| panic!("{finding}")).launches)
        .sum();
    assert!(launches > 1000, "only {launches} launches: the seeds exercise too little");
}

#[test]
fn a_seed_plays_the_same_way_each_time() {
    for seed in 0..2 {
        assert_eq!(muster_sim::run(seed), muster_sim::run(seed));
    }
}
