//! `muster sim`, and priority/responsive on a live cluster.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{Cluster, GATE, SMALL};

const LOG: &str = "; MaxProcs: 4
1 0 -1 100 3 -1 -1 3 100 -1 1 1 1 -1 -1 -1 -1 -1
2 1 -1 10 4 -1 -1 4 10 -1 1 2 1 -1 -1 -1 -1 -1
3 2 -1 10 1 -1 -1 1 10 -1 1 1 1 -1 -1 -1 -1 -1
";

fn json(cluster: &Cluster, line: &str) -> Value {
    serde_json::from_str(&cluster.out(line)).unwrap()
}

#[test]
fn sim_writes_a_schedule_and_compares_settings() {
    let cluster = Cluster::prepare(SMALL, &[]);
    cluster.write("log.swf", LOG);
    assert!(cluster.out("gzip < log.swf | muster sim - --out out.swf").contains("3 jobs of 2 users"));
    assert_eq!(cluster.out("grep -v '^;' out.swf | cut -d' ' -f3 | xargs"), "0 99 0");
    let both =
        json(&cluster, "muster sim log.swf --compare SchedulerType=sched/builtin --report r.html --json");
    assert_eq!([0, 1].map(|at| both["schedules"][at]["all"]["longest_wait"].clone()), [99.0, 108.0]);
    assert!(cluster.read("r.html").contains("<svg"));
    assert_eq!(
        json(&cluster, "muster sim log.swf --conf $SLURM_CONF --json")["schedules"][0]["processors"],
        8
    );
    assert!(
        cluster.err("sed 3s/10/x/ log.swf > bad.swf; muster sim bad.swf").contains("bad.swf:3: column 4")
    );
    assert!(cluster.err("tail -n1 log.swf | muster sim -").contains("give --processors or --conf"));
}

#[test]
fn sim_replays_the_clusters_own_history() {
    let cluster = Cluster::start(SMALL);
    for options in ["-n2 -t5", "-N2 --mem=1G", "--array=1-2"] {
        cluster.out(&format!("sbatch --wait {options} --wrap true"));
    }
    let replay = json(&cluster, "muster sim --history now-1hour --json");
    let schedule = &replay["schedules"][0];
    assert_eq!((&schedule["all"]["jobs"], &schedule["processors"]), (&4.into(), &8.into()), "{replay}");
}

#[test]
fn sprio_and_why_explain_responsive_priorities_after_a_restart() {
    let mut cluster = Cluster::start(&format!("{SMALL}PriorityType=priority/responsive\n"));
    cluster.out("sbatch --wait --wrap 'sleep 1'");
    let blocker = cluster.submit("-N2 --exclusive", GATE);
    cluster.await_state(&blocker, "RUNNING");
    let job = cluster.submit("", "true");
    cluster.restart_controller(Signal::SIGKILL);
    cluster.await_output(&format!("muster why {job} | grep -c 'has been overdue since'"), "1");
    assert!(cluster.out("sprio").contains("RESPONSIVE"));
    assert!(cluster.out(&format!("sprio -h -j {job} -o %E")).parse::<u32>().unwrap() >= 10_000);
    cluster.open_gate();
    cluster.await_state(&job, "COMPLETED");
}
