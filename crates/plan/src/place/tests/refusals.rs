//! What can never run is refused, with the request and the limit.

use super::*;

#[test]
fn a_refusal_names_the_request_and_the_limit() {
    let mut site = Site::new(
        "GresTypes=gpu\nLicenses=lic:4
         NodeName=f[0-3] CPUs=4 RealMemory=32768 State=CLOUD Features=small
         NodeName=g[0-1] CPUs=8 RealMemory=262144 Gres=gpu:2 State=CLOUD Features=big
         PartitionName=campus Nodes=f[0-3] MaxCPUsPerNode=4 MaxMemPerNode=32000
         PartitionName=capped Nodes=g[0-1] MaxCPUsPerNode=4
         PartitionName=narrow Nodes=ALL MinNodes=2 MaxNodes=3 MaxMemPerCPU=1000
         PartitionName=all Nodes=ALL",
    );
    let cases = [
        (
            "campus",
            "-c12",
            "configuration is not available: the job needs 12 CPUs on a node, and the most in partition campus is 4",
        ),
        (
            "campus",
            "-N5",
            "Node count specification invalid: the job asks for 5 nodes, and partition campus has 4",
        ),
        ("campus", "--mem=32500", "32500M of memory on a node, and partition campus has MaxMemPerNode=32000"),
        (
            "campus",
            "-n17",
            "More processors requested than permitted: the job has 17 tasks of 1 CPU, and at most 16 fit",
        ),
        ("campus", "-wg0", "Requested nodes not in this partition: g0"),
        ("campus", "-N4 -xf0", "needs 4 nodes, and 3 in partition campus under"),
        ("capped", "-c6", "6 CPUs on a node, and partition capped has MaxCPUsPerNode=4"),
        ("capped", "-N1 -n6", "MaxCPUsPerNode=4"),
        ("narrow", "-N4", "4 nodes, and partition narrow has MaxNodes=3"),
        ("narrow", "-N1", "1 node, and partition narrow has MinNodes=2"),
        ("narrow", "-n21", "at most 20 fit on 3 nodes (MaxNodes)"),
        ("narrow", "--mem=9000", "9 CPUs for its memory at MaxMemPerCPU=1000"),
        ("all", "-N3 -c8", "needs 3 nodes, and 2 in partition all could hold its part: the job needs 8 CPUs"),
        ("all", "-c8 -wf1", "the most on f1 is 4"),
        (
            "all",
            "-N2 -n5 --ntasks-per-node=2",
            "at most 4 fit on 2 nodes in partition all under --ntasks-per-node=2",
        ),
        ("all", "--tmp=5", "5M of TmpDisk"),
        ("all", "--sockets-per-node=9", "9 sockets"),
        ("all", "--gres=gpu:3", "3 gpu on a node, and the most in partition all is 2"),
        ("all", "--gres=gpu:h100:1", "1 gpu:h100"),
        ("all", "--gpus=5", "5 gpu, and can have at most 4"),
        (
            "all",
            "--gpus=1 -N2",
            "Invalid generic resource (gres) specification: 1 gpu cannot give one to each of 2",
        ),
        ("all", "--gres=fpga:1", "no node has a GRES named \"fpga\""),
        ("all", "-n3 --ntasks-per-gpu=2", "does not divide 3 tasks"),
        (
            "all",
            "-Llic:3 -Llic:2",
            "Invalid license specification: the job asks for 5 of lic, and Licenses has 4",
        ),
        ("all", "-wzz", "Invalid node name specified: --nodelist names \"zz\""),
        ("all", "-wf0 -xf0", "f0 is in both"),
        ("all", "-Cbig -wf0", "f0 is in --nodelist, and does not meet --constraint"),
        ("all", "-Cbig&small", "0 in partition all under --constraint"),
        ("all", "-N4 -Cbig*3", "3 nodes with big, and can have 2"),
        ("all", "-N5 -C[big|small]", "given --constraint"),
        ("all", "-N2 -wf0,f2 --contiguous", "given --contiguous"),
        ("all", "-N4 -n5 -mplane=2", "5 tasks in planes of 2 do not reach all of 4 nodes"),
        ("all", "-n3 -wf0,f1 -marbitrary", "2 are listed for 3"),
        ("all", "--segment=2", "needs topology/block"),
        ("all", "-n0", "--ntasks has to be at least 1"),
    ];
    for (partition, options, expected) in cases {
        let refusal = site.of(partition).refusal(options);
        assert!(refusal.contains(expected), "{options}: {refusal}");
    }
}

#[test]
fn a_malformed_constraint_is_refused_with_the_place() {
    let site = Site::new("NodeName=n RealMemory=9 Features=a,b");
    let nested = format!("{}a{}", "(".repeat(5000), ")".repeat(5000));
    for (text, expected) in [
        ("c", "no node has the feature \"c\""),
        ("a&", "expected a feature at the end"),
        ("a)", "expected & or | at \")\""),
        ("(a", "expected ) at the end"),
        ("a*x", "a number of nodes"),
        ("(a*1)", "inside parentheses"),
        ("a*1|b", "only by &"),
        ("[a&b]", "brackets hold"),
        ("[a*1|b*1]", "brackets hold"),
        ("[a|b]&[a|b]", "only one"),
        (&nested, "more than 32 deep"),
        (&"a&".repeat(9000), "the limit is 16384"),
    ] {
        let refusal = site.refusal(&format!("-C{text}"));
        assert!(
            refusal.starts_with("Invalid feature specification") && refusal.contains(expected),
            "{refusal}"
        );
    }
}

#[test]
fn no_count_is_too_large_to_answer() {
    let (site, job) = (devices::site(), devices::site().start("-N2 --gpus=2"));
    let options = [
        "-N",
        "-N1-",
        "-n",
        "-c",
        "-O -n",
        "--mem-per-cpu=",
        "--mem-per-gpu=",
        "--mincpus=",
        "--ntasks-per-node=",
        "--ntasks-per-socket=",
        "--ntasks-per-core=",
        "--ntasks-per-gpu=",
        "--sockets-per-node=",
        "--cpus-per-gpu=",
        "--threads-per-core=",
        "--gpus=",
        "--gpus-per-task=",
        "--gpus-per-socket=",
        "--gres=gpu:",
        "--switches=",
        "-mplane=",
    ];
    let huge = |option: &str| {
        format!("{option}{}", if option.contains("gpus-per") { u64::MAX } else { u32::MAX.into() })
    };
    let mut accepted = 0;
    for (a, b) in options.iter().flat_map(|a| options.iter().map(move |b| (a, b))) {
        for options in [format!("{} {}", huge(a), huge(b)), format!("{} {b}2", huge(a))] {
            if site.shape(&options).is_ok_and(|shape| shape.request_totals().nodes > 0) {
                accepted += usize::from(site.allocate(&options).is_some());
            }
            assert!(site.step(&job, &options, &[]).map_or(true, |step| step.tasks() <= 1024), "{options}");
        }
    }
    assert!(accepted > 0);
}
