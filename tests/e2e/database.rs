//! A cluster whose state is in PostgreSQL, and two controllers that share a folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use crate::harness::{Cluster, GATE, SMALL, is_root};
use crate::postgres::Postgres;

fn set(cluster: &Cluster, line: &str) {
    let conf = fs::read_to_string(cluster.path("slurm.conf")).unwrap();
    let others: Vec<&str> = conf.lines().filter(|line| !line.starts_with("StateDatabase=")).collect();
    fs::write(cluster.path("slurm.conf"), format!("{}\n{line}\n", others.join("\n"))).unwrap();
}

#[test]
fn while_the_database_is_away_jobs_run_on_and_changes_are_refused() {
    let database = Postgres::on_loopback();
    let cluster = Cluster::start(&format!("StateDatabase={}\nMessageTimeout=2\n{SMALL}", database.url()));
    let job = cluster.submit("", &format!("{GATE}; touch finished; exit 4"));
    cluster.await_state(&job, "RUNNING");
    database.control("stop");
    cluster.await_output("squeue 2>&1 | grep -c postgresql://", "1");
    assert!(cluster.err("sbatch --wrap true").contains("cannot be reached"));
    cluster.open_gate();
    cluster.await_output("ls finished", "finished");
    database.control("start");
    cluster.await_output("sacct -nXPo jobid,exitcode", "1|4:0");
    assert!(!cluster.path("state/muster.db").exists());
}

#[test]
fn a_cluster_moves_to_postgresql_and_back_whole() {
    const EVERYTHING: &str = "sacct -nPo jobid,jobname,state,account; sacctmgr -nP list account format=account; \
        scontrol write batch_script 2 -";
    let database = Postgres::on_loopback();
    let mut cluster = Cluster::start(&format!("MinJobAge=1\nMessageTimeout=1\n{SMALL}"));
    cluster.out(
        "sacctmgr -i add account physics; sbatch -W -J old --wrap 'srun true'; sbatch -H --wrap 'echo kept'",
    );
    let before = cluster.out(EVERYTHING);
    let to_server = format!("muster migrate {}", database.url());
    assert!(cluster.err(&to_server).contains("in use"));
    cluster.stop("slurmctld", Signal::SIGTERM);

    set(&cluster, &format!("StateDatabase={}", database.url()));
    assert!(cluster.err("slurmctld -D").contains("muster migrate"));
    set(&cluster, "");
    assert!(cluster.out(&to_server).contains("StateDatabase="));
    assert!(cluster.err("slurmctld -D").contains("has moved to postgresql://"));
    set(&cluster, &format!("StateDatabase={}", database.url()));
    cluster.start_controller();
    assert_eq!(cluster.out(EVERYTHING), before);
    assert_eq!(cluster.submit("-H", "true"), "3");
    let before = cluster.out(EVERYTHING);

    cluster.stop("slurmctld", Signal::SIGKILL);
    cluster.out("muster migrate sqlite");
    set(&cluster, "");
    cluster.start_controller();
    assert_eq!(cluster.out(EVERYTHING), before);
}

#[test]
fn the_password_comes_from_a_private_file_and_the_server_is_verified() {
    let database = Postgres::on_loopback();
    let make_certificate = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=db \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let script = format!(
        "{make_certificate} -keyout data/server.key -out data/server.crt && cp data/server.crt right.crt &&
         {make_certificate} -keyout /dev/null -out wrong.crt &&
         psql {} -c \"ALTER ROLE postgres PASSWORD 'sesame'\" -c 'ALTER SYSTEM SET ssl = on' &&
         echo 'hostssl all all samenet scram-sha-256' >data/pg_hba.conf",
        database.url()
    );
    assert!(database.command("sh").args(["-c", &script]).output().unwrap().status.success());
    database.control("restart");
    let url = |roots: &str| {
        format!(
            "StateDatabase={}?sslmode=verify-full&sslrootcert={}",
            database.url(),
            database.path(roots).display()
        )
    };
    let mut cluster = Cluster::prepare(&format!("StateDatabasePasswordFile={{dir}}/password\n{SMALL}"), &[]);
    fs::write(cluster.path("password"), "sesame\r\n").unwrap();
    set(&cluster, &url("../right.crt").replace('@', ":sesame@"));
    let refusal = cluster.err("slurmctld -D");
    assert!(refusal.contains("StateDatabasePasswordFile") && !refusal.contains("sesame"), "{refusal}");
    set(&cluster, &url("../wrong.crt"));
    assert!(cluster.err("slurmctld -D").contains("chmod 600"));
    fs::set_permissions(cluster.path("password"), PermissionsExt::from_mode(0o600)).unwrap();
    assert!(cluster.err("muster migrate sqlite").contains("certificate"));
    set(&cluster, &url("../right.crt"));
    cluster.start_controller();
    assert!(!cluster.out("scontrol show config; cat ../log/*").contains("sesame"));
}

#[test]
fn of_two_controllers_on_one_folder_the_second_waits_for_the_store() {
    if !is_root() {
        return;
    }
    let hosts =
        "SlurmctldHost=ctl1(127.0.0.1)\nSlurmctldHost=ctl2(127.0.0.2)\nSlurmctldPidFile={dir}/run/pid\n";
    let program = ("announce", "#!/bin/sh\nhostname >>{dir}/work/leaders\n");
    let mut cluster =
        Cluster::prepare(&format!("{hosts}SlurmctldPrimaryOnProg={{dir}}/announce\n{SMALL}"), &[program]);
    fs::create_dir(cluster.path("run")).unwrap();
    for (host, count) in [("ctl1", "1"), ("ctl2", "2")] {
        let script = format!("hostname {host}; mount -t tmpfs tmpfs ../run; exec slurmctld -D");
        cluster.spawn(host, "/usr/bin/unshare", &["--uts", "--mount", "sh", "-ec", &script]);
        cluster.await_output("scontrol ping | grep -c UP", count);
    }
    cluster.start_node("n1", &[]);
    assert_eq!(
        cluster.out("scontrol ping"),
        "Slurmctld(primary) at ctl1 is UP\nSlurmctld(backup) at ctl2 is UP"
    );
    assert_eq!(cluster.submit("-H", "true"), "1");
    cluster.out("scontrol takeover");
    assert_eq!(cluster.submit("-H", "true"), "2");
    cluster.stop("ctl2", Signal::SIGKILL);
    assert_eq!(cluster.out("srun -w n1 squeue -ht PD -Si -o %i"), "1\n2");
    assert_eq!(cluster.read("leaders"), "ctl1\nctl2\nctl1\n");
    assert!(cluster.err("scontrol takeover").contains("ctl2 is not running"));
}
