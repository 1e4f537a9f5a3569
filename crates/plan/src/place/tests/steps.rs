//! Steps inside an allocation.

use super::*;

const EVEN: &str = "NodeName=a[1-4] CPUs=8 RealMemory=16000";

fn shares(step: &StepLayout) -> String {
    joined(step.nodes.iter().map(|part| share(&part.share)))
}

fn never(outcome: Result<StepLayout, StepUnfit>) -> String {
    match outcome {
        Err(StepUnfit::Never(unfit)) => unfit.to_string(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_step_takes_what_it_leaves_unset_from_the_job() {
    let cases = [
        ("-N2 -n12", "-n4", "1122"),
        ("-N2 -n12", "-n10", "1111112222"),
        ("-N2 -n12", "-n10 -mPack", "1111111122"),
        ("-N2 -n12", "-n5 -mcyclic", "12121"),
        ("-N2 -n12", "-n1", "1"),
        ("-N2 -n12", "-n1 +1", "2"),
        ("-N2 -n12", "-n2 -wa2 -N1", "22"),
        ("-N2 -n12", "-n2 -xa1", "22"),
        ("-N2 -n12", "--ntasks-per-node=1", "12"),
        ("-N2 -n12", "+launcher", "12"),
        ("-N2 -n12", "-marbitrary -wa2,a1,a2", "212"),
        ("-N2 --ntasks-per-node=4", "-N1", "1111"),
        ("-N2 --ntasks-per-node=4", "-n9 -O", "111112222"),
        ("-N2 --exclusive", "-c4", "1122"),
        ("-N2 --exclusive", "-n3", "112"),
        ("-N2 -n4 -mcyclic", "-n3", "121"),
        ("-wa2,a1,a2 -marbitrary", "-n2", "12"),
        ("--mincpus=4", "", "1"),
    ];
    for (job, step, expected) in cases {
        let mut site = Site::new(EVEN);
        let started = site.start(job);
        assert_eq!(ranks(&site.step(&started, step, &[]).unwrap()), expected, "{step} in {job}");
    }
}

#[test]
fn exact_steps_form_a_pool_that_the_jobs_memory_does_not_block() {
    let mut site = Site::new(EVEN);
    let job = site.start("-N2 --ntasks-per-node=2 -c2 --mem=1000");
    let mut steps = Vec::new();
    while let Ok(step) = site.step(&job, "-n1", &steps.iter().collect::<Vec<_>>()) {
        steps.push(step);
    }
    assert_eq!(joined(steps.iter().map(shares)), "a1:1:0-1:0 a1:1:2-3:0 a2:1:0-1:0 a2:1:2-3:0");
    let busy: Vec<_> = steps.iter().collect();
    assert_eq!(site.step(&job, "-n1", &busy), Err(StepUnfit::Busy));
    assert!(!site.step(&job, "-n1 +overlap", &busy).unwrap().exclusive);
    assert_eq!(shares(&site.step(&job, "-n2", &busy[..2]).unwrap()), "a2:2:0-3:1000");
    assert_eq!(site.step(&job, "-n2 -N2", &busy[..2]), Err(StepUnfit::Busy));
}

#[test]
fn a_step_that_is_not_exact_has_all_its_nodes_cpus() {
    let mut site = Site::new(EVEN);
    let job = site.start("-n4 --mem-per-cpu=100");
    assert_eq!(shares(&site.step(&job, "-n1", &[]).unwrap()), "a1:1:0-3:400");
    let small = site.step(&job, "-n1 +exact", &[]).unwrap();
    assert_eq!(shares(&small), "a1:1:0:100");
    assert_eq!(site.step(&job, "-n1", &[&small]), Err(StepUnfit::Busy));
    assert_eq!(site.step(&job, "-n1 +exact --mem=400", &[&small]), Err(StepUnfit::Busy));
}

#[test]
fn steps_divide_the_jobs_gpus() {
    let mut site = devices::site();
    let job = site.start("-n4 --gres=gpu:4");
    assert_eq!(shares(&site.step(&job, "-n1", &[]).unwrap()), "g1:1:0-1,8-9:4:gpu#0-3");
    let first = site.step(&job, "-n1 +exact --gpus=2", &[]).unwrap();
    let second = site.step(&job, "-n1 +exact --gpus-per-task=2", &[&first]).unwrap();
    assert_eq!((shares(&first), shares(&second)), ("g1:1:0:1:gpu#0-1".into(), "g1:1:8:1:gpu#2-3".into()));
    assert_eq!(site.step(&job, "-n1 +exact --gpus=1", &[&first, &second]), Err(StepUnfit::Busy));
    assert_eq!(site.step(&job, "-n1 +exact", &[&first]), Err(StepUnfit::Busy));
    assert_eq!(shares(&site.step(&job, "-n1 +exact --gres=gpu:0", &[&first, &second]).unwrap()), "g1:1:1:1");

    let job = site.start("-n2 --gpus-per-task=2");
    assert_eq!(shares(&site.step(&job, "-n1 +exact", &[]).unwrap()), "g2:1:0:1:gpu#0-1");
}

#[test]
fn a_step_that_can_never_run_says_why() {
    let mut site = Site::new(EVEN);
    let job = site.start("-N2 -n4 --mem=100");
    for (step, expected) in [
        ("-n5", "More processors requested than permitted: the job has no room for 5 tasks on 2 nodes"),
        ("-n1 -c4", "the step needs 4 CPUs on a1, and the job has 3 there"),
        ("-N3", "the step asks for 3 nodes, and the job has 2"),
        ("--mem=101", "101M of memory on a1, and the job has 100M there"),
        ("--gpus=1", "1 gpu on a1, and the job has 0 there"),
        ("-wa3", "a3 is in --nodelist, and not among the job's nodes"),
        ("+2", "--relative=2 lies past the job's 2 nodes"),
    ] {
        let refusal = never(site.step(&job, step, &[]));
        assert!(refusal.contains(expected), "{step}: {refusal}");
    }
}

#[test]
fn a_job_that_lost_a_node_runs_steps_on_the_rest() {
    for options in ["-N3 --ntasks-per-node=2", "-N3 -n6 --exclusive", "-wa1,a2,a3,a1,a2,a3 -marbitrary"] {
        let mut site = Site::new(EVEN);
        let mut job = site.start(options);
        job.allocation.make_mut().nodes.remove(1);
        assert_eq!(ranks(&site.step(&job, "", &[]).unwrap()), "1133", "{options}");
    }
}
