//! A cluster of several hosts: two controllers on PostgreSQL, two nodes and a login host.

mod failovers;
mod network;

use std::fs;
use std::os::unix::fs::OpenOptionsExt;

use nix::sys::signal::Signal;

use self::network::Network;
use crate::harness::{GATE, is_root};
use crate::postgres::Postgres;

const HOSTS: [&str; 6] = ["ctl1", "ctl2", "n1", "n2", "login", "db"];
const CONTROLLERS: [&str; 2] = ["ctl1", "ctl2"];
const KEYHOLDERS: [&str; 5] = ["ctl1", "ctl2", "n1", "n2", "login"];
const FETCH: &str = "--conf-server 10.0.0.1,[fd00::2]:6817";
const KEY: &str = "the first key of a test cluster, long enough";

/// The database is declared first, so that it stops while its host is still there.
struct Site {
    database: Postgres,
    network: Network,
}

impl Site {
    /// Only root can make namespaces. `ctl1` leads.
    fn start() -> Option<Self> {
        let network = is_root().then(|| Network::of(&HOSTS))?;
        let mut site = Self { database: Postgres::start("10.0.0.6", network.enter("db")), network };
        KEYHOLDERS.iter().for_each(|host| site.write_key(host, "slurm.key", KEY));
        for (host, count) in CONTROLLERS.into_iter().zip(["1", "2"]) {
            fs::write(site.network.path(host, "slurm.conf"), site.configuration()).unwrap();
            fs::write(site.network.path(host, "nodes.conf"), "NodeName=n[1-2] CPUs=8\n").unwrap();
            site.network.start(host, "slurmctld");
            site.network.await_output(host, "scontrol ping | grep -c UP", count);
        }
        for (host, daemon) in [("n1", "slurmd"), ("n2", "slurmd"), ("login", "sackd")] {
            site.network.start(host, &format!("{daemon} {FETCH}"));
        }
        site.network.await_output("login", "sinfo -ho '%D %t'", "2 idle");
        Some(site)
    }

    fn configuration(&self) -> String {
        let (url, own) = (self.database.url(), self.network.files.path("host"));
        let own = own.display();
        format!(
            "ClusterName=hosts\nSlurmctldHost=ctl1(10.0.0.1)\nSlurmctldHost=ctl2(fd00::2)\nStateDatabase={url}
            StateSaveLocation={own}/state\nSlurmdSpoolDir={own}/spool\nTmpFS={own}\nSlurmctldPidFile={own}/pid
            SlurmdPidFile={own}/pid\nSlurmctldParameters=enable_configless\nSlurmdParameters=config_overrides
            SelectTypeParameters=CR_Core\nProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMessageTimeout=30
            SrunPortRange=7000-7009\nInclude nodes.conf\nPartitionName=main Nodes=ALL Default=YES\n"
        )
    }

    fn write_key(&self, host: &str, name: &str, key: &str) {
        let mut options = fs::File::options();
        let file =
            options.write(true).create(true).truncate(true).mode(0o600).open(self.network.path(host, name));
        std::io::Write::write_all(&mut file.unwrap(), key.as_bytes()).unwrap();
    }

    #[track_caller]
    fn out(&self, line: &str) -> String {
        self.network.out("login", line)
    }

    fn leader(&self) -> String {
        let shown: serde_json::Value = serde_json::from_str(&self.out("scontrol --json ping")).unwrap();
        let leader = shown["pings"].as_array().unwrap().iter().find(|ping| ping["leading"] == true);
        leader.unwrap()["hostname"].as_str().unwrap().into()
    }

    fn await_both_controllers(&self) {
        self.network.await_output("login", "scontrol ping | grep -c UP", "2");
    }
}

#[test]
fn steps_and_mpi_cross_a_congested_network() {
    let Some(site) = Site::start() else { return };
    assert_eq!(site.out("srun -N2 hostname | sort"), "n1\nn2");
    site.out("srun -w n1 sleep 30 & until ss -Hltn | grep -q ':700[0-9] '; do sleep 0.05; done; kill $!");
    site.out(&format!("mpicc.openmpi '{}/tests/e2e/mpi/sum.c'", env!("CARGO_MANIFEST_DIR")));
    ["login", "n2"].iter().for_each(|host| site.network.congest(host));
    let settings = "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_mpi_yield_when_idle=1";
    assert_eq!(site.out(&format!("{settings} srun -N2 ./a.out | sort")), "0/2 n1*1 sum 3\n1/2 n2*1 sum 3");
    assert_eq!(site.out("seq 20000 | srun -N2 cat | sort -n | uniq -d | wc -l"), "20000");
    assert!(site.network.packets_dropped_towards("login") + site.network.packets_dropped_towards("n2") > 0);
}

#[test]
fn waiting_commands_live_through_each_loss_of_the_leader() {
    let Some(mut site) = Site::start() else { return };
    site.out(&format!(
        "(srun -N2 sh -c '{GATE}; echo done'; echo srun $?) >srun.log 2>&1 &
         (sbatch -QW --wrap '{GATE}; exit 3'; echo sbatch $?) >sbatch.log 2>&1 &"
    ));
    site.network.await_output("login", "squeue -ho %t", "R\nR");
    site.network.plug("ctl1", false);
    site.out("sbatch -H -J one --wrap true");
    site.network.plug("ctl1", true);
    site.await_both_controllers();
    site.network.signal("ctl2", Signal::SIGSTOP);
    site.out("sbatch -H -J two --wrap true");
    site.network.signal("ctl2", Signal::SIGCONT);
    site.await_both_controllers();
    assert_eq!(site.leader(), "ctl1");
    site.out("scontrol takeover");
    assert_eq!(site.leader(), "ctl2");
    site.network.kill("ctl2");
    assert_eq!(site.out("squeue -ht PD -Si -o %j"), "one\ntwo");
    site.network.files.open_gate();
    site.network.await_output("login", "cat srun.log; tail -n1 sbatch.log", "done\ndone\nsrun 0\nsbatch 3");
}

#[test]
fn keys_are_rotated_without_a_stop_and_the_old_one_then_gets_nothing() {
    const NEXT: &str = "the second key of a test cluster, long enough";
    let Some(site) = Site::start() else { return };
    let staying = ["ctl1", "ctl2", "n1", "login"];
    let phases = [(KEY, Some(NEXT)), (NEXT, Some(KEY)), (NEXT, None)];
    for (own, other) in phases {
        for host in staying {
            site.write_key(host, "slurm.key", own);
            match other {
                Some(other) => site.write_key(host, "slurm.key.other", other),
                None => fs::remove_file(site.network.path(host, "slurm.key.other")).unwrap(),
            }
            assert_eq!(site.out("srun -w n1 hostname"), "n1");
        }
    }
    site.network.await_output("login", "sinfo -hNo '%N %t'", "n1 idle\nn2 idle*");
    let log = site.network.files.path("log/n2.err");
    crate::harness::wait_until("n2 to be told", || {
        fs::read_to_string(&log).unwrap().contains("same cluster key")
    });
}

#[test]
fn fetched_files_follow_the_controllers_and_replace_nobodys_own() {
    let Some(site) = Site::start() else { return };
    let nodes = "NodeName=n[1-2] CPUs=4\n";
    CONTROLLERS.iter().for_each(|host| fs::write(site.network.path(host, "nodes.conf"), nodes).unwrap());
    site.out("scontrol reconfigure");
    site.network.await_output("n1", "cat ${SLURM_CONF%/*}/nodes.conf", nodes.trim());
    let refused = site.network.run("ctl2", &format!("sackd -D {FETCH}"));
    assert!(refused.status == 1 && refused.stderr.contains("would replace"), "{refused:?}");
}
