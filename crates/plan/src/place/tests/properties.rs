//! What holds for any request, with every option in play.

use muster_model::IdSet;

use super::random::{self, one_of, seeds};
use super::*;

const SELECTS: &str = "SelectTypeParameters=CR_Core_Memory;SelectTypeParameters=CR_Core_Memory;SelectTypeParameters=CR_CPU;\
    SelectTypeParameters=CR_Socket_Memory;SelectTypeParameters=CR_Core,CR_ONE_TASK_PER_CORE,CR_Pack_Nodes;\
    SelectType=select/linear";

const POLICIES: &str = ";;;OverSubscribe=FORCE:2;OverSubscribe=YES:2;OverSubscribe=EXCLUSIVE;ExclusiveUser=YES;\
    MaxCPUsPerNode=5;MaxMemPerCPU=60;MaxMemPerNode=300;LLN=YES;MaxNodes=3;DefCpuPerGPU=2";

const NODE_COUNTS: &str = ";;-N1;-N2;-N3;-N2-4";

const REQUESTS: &[(u32, &str)] = &[
    (2, "-n1;-n2;-n4;-n6;-n12"),
    (3, "-c2;-c3;--cpus-per-gpu=2"),
    (3, "--ntasks-per-node=2;--ntasks-per-socket=2;--ntasks-per-core=1;--threads-per-core=1;--mincpus=3;-O"),
    (3, "--mem=150;--mem=0;--mem-per-cpu=70;--mem-per-gpu=90"),
    (
        2,
        "--gres=gpu:1;--gres=gpu:3;--gpus=2;--gpus=5;--gpus-per-task=1;--gpus=2 --ntasks-per-gpu=2;\
         --gpus-per-socket=1 --sockets-per-node=2;--gpus=4 --gres=gpu:2;--gres=gpu:2 --gpus-per-task=1",
    ),
    (4, "--enforce-binding;--enforce-binding;--disable-binding"),
    (4, "--exclusive;--exclusive=user;-s;-s"),
    (6, "-wn1;-xn0;-mcyclic;-wn1,n2,n1,n2 -marbitrary"),
    (6, "-Cx;-C[a|b];-Cx*2;--prefer=a"),
    (6, "--contiguous;--segment=2;--switches=2;--spread-job;--use-min-nodes"),
];

/// Jobs come and go on a random site, and `check` sees each request before it starts.
fn churn(check: impl Fn(&Site, &str, &Shape, Option<&Placement>)) {
    let mut started = 0;
    for (seed, mut random) in seeds(80) {
        let select = one_of(&mut random, SELECTS);
        let mut site = random::site(&mut random, select, POLICIES);
        for _ in 0..30 {
            let options =
                format!("{} {}", one_of(&mut random, NODE_COUNTS), random::request(&mut random, REQUESTS));
            site.of(one_of(&mut random, "p;q")).by(random.u32(1..3)).ledger.release(JobId(random.u32(0..9)));
            let Ok(shape) = site.shape(&options) else { continue };
            // The harness shows this only for a test that fails.
            println!("seed {seed}: {select} {:?} {options}", site.partition);
            let placement = site.place(&shape, Wishes::of(site.user));
            check(&site, &options, &shape, placement.as_ref());
            if let Some(placement) = placement {
                site.jobs %= 8;
                site.hold(&Shared::new(site.ledger.allocate(&shape, &placement)));
                started += 1;
            }
        }
    }
    assert!(started > 250, "{started}");
}

#[test]
fn every_allocation_passes_the_checker_and_takes_what_was_planned() {
    churn(|site, options, shape, placement| {
        let Some(placement) = placement else { return };
        let allocation = site.ledger.allocate(shape, placement);
        assert_eq!(
            check_allocation(&site.machine, &resources(options), &allocation),
            Ok(()),
            "{allocation:?}"
        );
        for (claim, share) in placement.nodes.iter().zip(&allocation.nodes) {
            let (held, class) = (site.ledger.held_on(claim.node), site.machine.class(claim.node));
            let taken = site.machine.amounts_of(site.user, Some(site.partition), &allocation, share);
            assert!(site.ledger.free(claim.node).covers(&claim.amounts));
            assert!(taken == claim.amounts || class.depth > 1, "{taken:?} were taken for {claim:?}");
            assert_eq!(taken.cpus(), claim.amounts.cpus());
            assert!(shape.oversubscribes() || held.cpus().is_disjoint(&share.cpus));
            let devices = |gres: &[muster_model::GresShare]| {
                gres.iter().flat_map(|gres| gres.devices.iter()).collect::<IdSet>()
            };
            assert!(devices(&held.gres()).is_disjoint(&devices(&share.gres)));
            if options.contains("enforce")
                && !share.gres.is_empty()
                && class.depth == 1
                && !shape.appetite.is_whole()
            {
                let near = class.cores_near(&share.gres);
                assert!(share.cpus.iter().all(|cpu| near.contains(cpu / class.cpus_per_core)), "{share:?}");
            }
        }
    });
}

#[test]
fn the_quick_bounds_never_rule_out_a_placement() {
    churn(|site, _, shape, placement| {
        let Some(Placement { nodes }) = placement else { return };
        let free = |claim: &Claim| site.ledger.free(claim.node);
        assert!((shape.min_nodes()..=shape.max_nodes()).contains(&(nodes.len() as u32)));
        assert!(nodes.iter().all(|claim| shape.fits_on(&site.machine, claim.node, &free(claim), site.user)));
        let exact = |claim| shape.exact_room(&site.machine, claim, &site.ledger.free(claim), site.user);
        assert!(nodes.iter().map(|claim| exact(claim.node)).sum::<u32>() >= shape.min_tasks());
        let gpus = || nodes.iter().map(|claim| site.machine.gpus_free(claim.node, &claim.amounts));
        assert!(gpus().all(|gpus| gpus >= shape.least_gpus()) && gpus().sum::<u32>() >= shape.min_gpus());
        assert!(nodes.iter().all(|claim| !shape.whole_nodes() || site.ledger.is_idle(claim.node)));
        assert!(nodes.iter().map(|claim| claim.amounts.cpus()).sum::<u32>() >= shape.min_cpus());
        assert!(
            nodes.iter().map(|claim| shape.room(&site.machine, claim.node, &free(claim))).sum::<u32>()
                >= shape.min_tasks()
        );
    });
}

#[test]
fn more_room_never_makes_a_placement_fail() {
    churn(|site, _, shape, placement| {
        let wishes = Wishes::of(site.user);
        let place = |ledger: &Ledger, nodes: &NodeSet| {
            shape.place(&site.machine, nodes, |node| ledger.free(node), wishes)
        };
        assert!(place(&Ledger::new(&site.machine), site.machine.all()).is_some());
        let Some(placement) = placement else { return };
        assert!(place(&site.ledger, &placement.nodes.iter().map(|claim| claim.node).collect()).is_some());
        for job in site.ledger.jobs() {
            let mut ledger = site.ledger.clone();
            ledger.release(job);
            assert!(place(&ledger, site.machine.all()).is_some(), "it fails without job {job}");
        }
    });
}

#[test]
fn widening_a_request_never_makes_it_fail() {
    churn(|site, options, _, placement| {
        let widenings = [
            ("-N1 ", "-N1-6 "),
            ("-N2 ", "-N1-2 "),
            ("-N2 ", "-N2-5 "),
            ("-N3 ", "-N2-6 "),
            ("-N2-4", "-N1-6"),
            ("--mem=150", "--mem=100"),
            ("-Cx ", "-Cx|a "),
            ("-C[a|b]", "-Ca|b"),
            ("-xn0", ""),
            ("--enforce-binding", ""),
        ];
        for wider in
            widenings.iter().map(|(from, to)| options.replace(from, to)).filter(|wider| wider != options)
        {
            let shape = site.shape(&wider).unwrap_or_else(|unfit| panic!("{wider}: {unfit}"));
            assert!(placement.is_none() || site.place(&shape, Wishes::of(site.user)).is_some(), "{wider}");
        }
    });
}
