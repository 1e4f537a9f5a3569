//! What a batch script starts with, and how it is ended.

use super::{await_line, is_alive};
use crate::harness::{Cluster, GATE, SMALL, is_root, wait_until};

#[test]
fn a_script_gets_its_arguments_umask_and_limits_and_nothing_of_the_daemons() {
    let cluster = Cluster::start(SMALL);
    let report = "echo \"$1|$2\" $(umask) $(ulimit -c); ls /proc/self/fd | xargs";
    cluster.write("job.sh", &format!("#!/bin/sh\n{report}\n"));
    cluster.out("umask 027; ulimit -Sc 0; sbatch -W -o out job.sh 'a b' ''");
    // The fourth descriptor is the one through which `ls` reads the list.
    assert_eq!(cluster.read("out"), "a b| 0027 0\n0 1 2 3\n");
    assert_eq!(cluster.out("stat -c %a out"), "640");
    let masks = cluster.out("srun grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -f2");
    assert_eq!(masks, "0000000000000000\n0000000000000000");
}

#[test]
fn output_goes_where_its_pattern_says_and_a_bad_path_fails_only_the_job() {
    let cluster = Cluster::start(SMALL);
    let array =
        cluster.submit("-W -a 3 -J name -o 'new/%x/%A_%2a' -e err -i /etc/passwd", "wc -l; echo e >&2");
    assert_eq!(cluster.read(&format!("new/name/{array}_03")), cluster.out("wc -l </etc/passwd") + "\n");
    assert_eq!(cluster.read("err"), "e\n");
    for (options, cause) in
        [("-o /dev/null/out", "/dev/null/out: Not a directory"), ("-i none.txt", "none.txt: No such")]
    {
        let job = cluster.submit(&format!("-w n1 {options}"), "touch ran");
        cluster.await_state(&job, "FAILED");
        let shown = cluster.out(&format!("scontrol show job {job}"));
        assert!(shown.contains(cause) && shown.contains("on n1"), "{shown}");
    }
    assert!(!cluster.work().join("ran").exists());
    cluster.await_output("sinfo -ho %t", "idle");
}

#[test]
fn a_job_has_its_owners_ids_and_opens_files_with_no_more_rights() {
    if !is_root() {
        return eprintln!("skipped: it takes root to be two users");
    }
    let cluster = Cluster::start(SMALL);
    let user = "setpriv --reuid 54321 --regid 54322 --clear-groups";
    cluster.out("mkdir -m 700 private; echo secret >private/file; ln -s private/file link");
    for options in ["-o link", "-o private/new/out", "-o out -i link"] {
        cluster.err(&format!("{user} sbatch -W {options} --wrap cat"));
    }
    assert_eq!(cluster.out("ls private; cat private/file"), "file\nsecret");
    let ids = cluster.out(&format!(
        "{user} srun sh -c 'grep -E \"^(Uid|Gid|Groups|CapPrm)\" /proc/self/status >/dev/stdout' | xargs"
    ));
    let expected =
        "Uid: 54321 54321 54321 54321 Gid: 54322 54322 54322 54322 Groups: 54322 CapPrm: 0000000000000000";
    assert_eq!(ids, expected);
    cluster.out(&format!("{user} sbatch -W -o made/out --wrap true"));
    assert_eq!(cluster.out("stat -c %u:%g made made/out | uniq"), "54321:54322");
}

#[test]
fn no_process_outlives_its_job_however_it_hides() {
    let cluster = Cluster::start(SMALL);
    let escape = |file| format!("(setsid sh -c 'trap \"\" TERM; echo $$ >{file}; exec sleep 300' &); {GATE}");
    let (ended, cancelled) = (cluster.submit("", &escape("a")), cluster.submit("-o log", &escape("b")));
    let [a, b] = ["a", "b"].map(|file| await_line(&cluster, file));
    cluster.out(&format!("scancel {cancelled}"));
    cluster.await_state(&cancelled, "CANCELLED");
    assert!(!is_alive(&b) && cluster.read("log").contains(&format!("error: *** JOB {cancelled} ON n")));
    cluster.open_gate();
    cluster.await_state(&ended, "COMPLETED");
    assert!(!is_alive(&a));
}

#[test]
fn a_job_from_a_job_starts_clean_and_export_none_stops_at_the_script() {
    let cluster = Cluster::start(SMALL);
    let show = "echo ${SLURM_NTASKS-no} ${SLURM_STEP_ID-no} ${SLURM_ARRAY_TASK_ID-no} $SLURM_JOB_NAME $KEPT";
    cluster.write("inner", &format!("#!/bin/sh\n{show}\n"));
    cluster.submit("-W -n2 -a 1", "KEPT=kept srun -n1 sbatch -W -o out inner");
    assert_eq!(cluster.read("out"), "no no no inner kept\n");
    let srun = cluster.path("bin/srun");
    let script = format!("echo ${{LOST-gone}} $USER; export SET=1; {} printenv SET", srun.display());
    cluster.out(&format!("LOST=1 sbatch -W -o out --export=NONE --wrap '{script}'"));
    assert_eq!(cluster.read("out"), format!("gone {}\n1\n", cluster.out("id -un")));
}

#[test]
fn a_signal_reaches_the_steps_the_shell_or_both() {
    let cluster = Cluster::start(SMALL);
    // Each listener notes what it gets, and says when it is ready to.
    let listen = |name| {
        format!("for s in USR1 USR2 ALRM; do trap \"echo $s >>{name}\" $s; done; echo >{name}.ready; {GATE}")
    };
    cluster.write("task", &format!("#!/bin/sh\n{}\n", listen("step")));
    let job = cluster.submit("", &format!("srun ./task & {}", listen("shell")));
    ["step.ready", "shell.ready"].into_iter().for_each(|file| _ = await_line(&cluster, file));
    cluster.out(&format!("scancel -s USR1 {job}; scancel -b -s USR2 {job}"));
    cluster.await_output("cat step shell", "USR1\nUSR2");
    cluster.out(&format!("scancel -f -s ALRM {job}"));
    cluster.await_output("cat step shell | uniq", "USR1\nALRM\nUSR2\nALRM");
}

#[test]
fn a_suspended_job_stands_still_until_it_is_resumed() {
    let cluster = Cluster::start(SMALL);
    let job = cluster.submit("", "srun sh -c 'echo $$ >task; exec sleep 300'");
    let stat = format!("/proc/{}/stat", await_line(&cluster, "task"));
    let is_stopped = || std::fs::read_to_string(&stat).unwrap().contains(") T ");
    cluster.out(&format!("scontrol suspend {job}"));
    wait_until("the task to stop", is_stopped);
    cluster.out(&format!("scontrol resume {job}"));
    wait_until("the task to go on", || !is_stopped());
}
