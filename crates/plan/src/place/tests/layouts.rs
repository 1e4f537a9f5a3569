//! Where tasks land. The expected layouts are those that Slurm 24.11 gives.

use super::*;

const EVEN: &str = "NodeName=a[1-4] Sockets=2 CoresPerSocket=4 RealMemory=16000";

#[test]
fn srun_lays_tasks_out_as_slurm_does() {
    let cases = [
        ("", "1"),
        ("-N2 -n5", "11112"),
        ("-N3 -n12", "111111112223"),
        ("-N3 -n12 -mcyclic", "123121211111"),
        ("-N3 -n12 -mplane=2", "112231121111"),
        ("-N3 -n8 --exclusive", "11122233"),
        ("-n12 --exclusive", "111111222222"),
        ("-N4 -n17 -wa2", "12222222233333334"),
        ("-N2-4 -n12", "111111222234"),
        ("-N2-4 -n8 -c2 -wa2", "12223334"),
        ("-N1-3 -n5 --ntasks-per-node=2", "11223"),
        ("-N1-3 -n2 --ntasks-per-node=2", "12"),
        ("-N2 --ntasks-per-node=2", "1122"),
        ("-n12 --mem-per-cpu=3G", "111112222233"),
        ("-n5 -c3 -wa2", "22334"),
        ("-N5 -n2", "12"),
        ("-N4 -n3 -mplane=2", "123"),
        ("-N2-4 -n8 -c2 -mplane=2", "11223411"),
        ("-N2 -xa1", "23"),
        ("-N2 --exclusive", "12"),
        ("-N1-3 -c3 --exclusive", "112233"),
        ("-wa[1-3] -N2", "12"),
        ("-n4 -wa2,a1,a2,a3 -marbitrary", "2123"),
        ("-N2-4 -n9 --use-min-nodes", "111111112"),
        ("-N2 -n6 -O", "111222"),
    ];
    for (options, expected) in cases {
        let mut site = Site::new(EVEN);
        let job = site.start(options);
        assert_eq!(ranks(&site.step(&job, options, &[]).unwrap()), expected, "{options}");
        assert_eq!(ranks(&site.step(&job, "", &[]).unwrap()), expected, "a bare step under {options}");
    }
}

#[test]
fn cpus_per_task_with_a_node_range_gives_every_node_a_task() {
    let site = Site::new("NodeName=n[1-3] CPUs=10 RealMemory=100");
    assert_eq!(site.shares("-c2 -N2"), "n1:1:0-1:2 n2:1:0-1:2");
    assert_eq!(site.shares("-c2 -N2-3"), "n1:1:0-1:2 n2:1:0-1:2 n3:1:0-1:2");
}

#[test]
fn a_range_takes_what_can_start_now() {
    let mut site = Site::new(EVEN);
    site.start("-wa2 --exclusive");
    assert_eq!(site.nodes("-N2-4"), "a[1,3-4]");
    assert_eq!(site.nodes("-N2-4 --use-min-nodes"), "a[1,3]");
    assert_eq!(site.nodes("-N4"), "waits");
    assert_eq!(site.shares("-n5 --spread-job"), "a1:2:0,4:2 a3:2:0,4:2 a4:1:0:1");
}

#[test]
fn small_holes_are_passed_over_when_a_later_node_has_room_for_all() {
    let mut site = Site::new(EVEN);
    site.start("-wa[1-2] --ntasks-per-node=7");
    assert_eq!(site.nodes("-n2"), "a[1-2]");
    assert_eq!(site.nodes("-n8"), "a3");
    assert_eq!(site.nodes("-N2 -n9"), "a[1,3]");
    assert_eq!(site.nodes("-N2 -n10"), "a[3-4]");
}

#[test]
fn totals_show_the_request_before_rounding() {
    let site = Site::new("NodeName=h[1-4] Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=1000");
    let totals = |options| {
        let totals = site.shape(options).unwrap().request_totals();
        (totals.nodes, totals.tasks, totals.cpus, totals.memory.0)
    };
    assert_eq!(totals(""), (1, 1, 1, 1));
    assert_eq!(totals("-n17 --mem-per-cpu=10"), (3, 17, 17, 170));
    assert_eq!(totals("-N2-4 --ntasks-per-node=2 -c3 --mem=100"), (2, 4, 12, 200));
    assert_eq!(totals("-N2 --exclusive --mem=0"), (2, 2, 2, 2000));
}
