//! The site's programs around jobs, steps and tasks.

use super::{ONE_NODE, await_text, sorted};
use crate::harness::{Cluster, GATE, SMALL};

/// Notes that it ran, with these words.
fn note(words: &str) -> String {
    format!("#!/bin/sh\ncd {{dir}}/work; echo $SLURM_SCRIPT_CONTEXT {words} >>notes\n")
}

#[test]
fn every_hook_runs_in_its_turn_and_a_jobs_name_stays_text() {
    let keys = [
        "PrologSlurmctld",
        "Prolog",
        "TaskProlog",
        "SrunProlog",
        "TaskEpilog",
        "SrunEpilog",
        "Epilog",
        "EpilogSlurmctld",
    ];
    let conf: String = keys.map(|key| format!("{key}={{dir}}/hook\n")).concat();
    let hook = note("$SLURM_JOB_ID \"$SLURM_JOB_NAME\" $SLURMD_NODENAME $*");
    let cluster = Cluster::start_with(&(conf + ONE_NODE), &[("hook", &hook)]);
    cluster.submit("-J '$(x);'", "srun true word");
    await_text(&cluster, "notes", "epilog_slurmctld");
    let expected = "prolog_slurmctld 1 $(x);\nprolog_slurmd 1 $(x); n1\nprolog_task 1 $(x); n1\n\
                    prolog_srun 1 $(x); n1 true word\nprolog_task 1 $(x); n1\nepilog_task 1 $(x); n1\n\
                    epilog_srun 1 $(x); n1 true word\nepilog_task 1 $(x); n1\nepilog_slurmd 1 $(x); n1\n\
                    epilog_slurmctld 1 $(x);\n";
    assert_eq!(cluster.read("notes"), expected);
}

#[test]
fn a_prolog_that_fails_or_an_epilog_that_hangs_drains_its_node_with_the_cause() {
    let prolog = "#!/bin/sh\n[ $SLURMD_NODENAME = n2 ] || { echo no scratch disk >&2; exit 3; }\n";
    let epilog = "#!/bin/sh\n[ $SLURMD_NODENAME = n1 ] || exec sleep 300\n";
    let conf = format!("Prolog={{dir}}/prolog\nEpilog={{dir}}/epilog\nEpilogTimeout=2\n{SMALL}");
    let cluster = Cluster::start_with(&conf, &[("prolog", prolog), ("epilog", epilog)]);
    let job = cluster.submit("", "echo $SLURMD_NODENAME >>ran");
    cluster.await_state(&job, "COMPLETED");
    assert_eq!(cluster.read("ran"), "n2\n");
    let reasons = cluster.out("sinfo -hN -o '%t %E'");
    assert!(
        reasons.starts_with("drain Prolog error: ") && reasons.contains("no scratch disk\n"),
        "{reasons}"
    );
    assert!(reasons.contains("drain Epilog error: ") && reasons.ends_with("did not end in 2 s"), "{reasons}");
}

#[test]
fn a_deferred_script_waits_for_every_prolog_through_a_restart_and_epilogs_learn_its_exit() {
    let prolog = format!("{}[ $SLURMD_NODENAME = n1 ] || {GATE}\n", note(""));
    let epilog = note("$SLURM_JOB_EXIT_CODE2 $SLURM_JOB_DERIVED_EC");
    let conf = format!("Prolog={{dir}}/prolog\nEpilog={{dir}}/epilog\nPrologFlags=DeferBatch\n{SMALL}");
    let mut cluster = Cluster::start_with(&conf, &[("prolog", &prolog), ("epilog", &epilog)]);
    let job = cluster.submit("-N2", "ls gate >seen; srun -N1 -n1 -w n1 false; exit 3");
    cluster.await_output("wc -l <notes", "2");
    cluster.restart_controller(nix::sys::signal::Signal::SIGKILL);
    cluster.open_gate();
    cluster.await_state(&job, "FAILED");
    assert_eq!(cluster.out("cat seen; tail -2 notes"), "gate\nepilog_slurmd 3:0 256\nepilog_slurmd 3:0 256");
}

#[test]
fn serial_prologs_take_turns() {
    let prolog = "#!/bin/sh\ncd {dir}/work; echo in >>notes; sleep 0.2; echo out >>notes\n";
    let conf = format!("Prolog={{dir}}/prolog\nPrologFlags=Serial\n{ONE_NODE}");
    let cluster = Cluster::start_with(&conf, &[("prolog", prolog)]);
    assert_eq!(cluster.out("srun true & srun true; wait; cat notes"), "in\nout\nin\nout");
}

#[test]
fn task_prologs_set_variables_and_print_and_a_failed_one_runs_nothing() {
    let site =
        "#!/bin/sh\necho export A=site B\necho unset GONE\necho dropped\necho export PID=$SLURM_TASK_PID\n";
    let user = "#!/bin/sh\necho \"export A=$A=user\"\necho print hello\necho export PATH=$PWD/own:$PATH\n";
    let conf = format!("TaskProlog={{dir}}/site\n{ONE_NODE}");
    let cluster = Cluster::start_with(&conf, &[("site", site), ("work/user", user)]);
    let task = "mkdir own; ln -s /bin/sh own/found; GONE=1 srun --task-prolog=user found -c 'echo $A$GONE $((PID - $$))'";
    assert_eq!(cluster.out(task), "hello\nsite B=user 0");
    assert!(cluster.err("srun --task-prolog=false touch ran").contains("TaskProlog failed: false failed"));
    assert!(cluster.err("srun --prolog=false touch ran").contains("srun prolog failed"));
    assert!(!cluster.work().join("ran").exists());
    let ran = cluster.run("srun absent");
    assert!(ran.status == 2 && ran.stderr.contains("execve(): absent: No such file"), "{ran:?}");
}

#[test]
fn a_task_that_is_killed_still_gets_its_epilogs() {
    let cluster = Cluster::start_with(ONE_NODE, &[("work/after", &note("$SLURM_TASK_PID"))]);
    cluster.write("task", &format!("#!/bin/sh\ntrap '' TERM; echo epilog_task $$ >>tasks; {GATE}\n"));
    cluster.out("(srun -n2 --task-epilog=after ./task 2>err; echo >done) &");
    cluster.await_output("wc -l <tasks", "2");
    cluster.out("scancel 1");
    await_text(&cluster, "done", "\n");
    assert_eq!(sorted(&cluster, "cat notes"), sorted(&cluster, "cat tasks"));
    assert!(cluster.run("srun --task-epilog=false true").stderr.contains("TaskEpilog failed"));
}

#[test]
fn mail_is_sent_for_the_chosen_events_and_only_to_addresses() {
    let cluster = Cluster::start_with(
        &format!("MailProg={{dir}}/mail\n{ONE_NODE}"),
        &[("mail", "#!/bin/sh\necho \"$1|$2|$3\" >>{dir}/work/sent\n")],
    );
    cluster.run(
        "sbatch -W --mail-type=FAIL --mail-user=-oops --wrap false; sbatch -W --mail-type=FAIL --wrap true",
    );
    cluster.submit("-J '`x`' --mail-type=BEGIN,FAIL --mail-user=a@example.org", "exit 1");
    cluster.await_output("wc -l <sent", "2");
    let expected =
        "-s|Slurm Job_id=3 Name=`x` Began|a@example.org\n-s|Slurm Job_id=3 Name=`x` Failed|a@example.org";
    assert_eq!(cluster.out("sed 's/, .*|/|/' sent | sort"), expected);
}

#[test]
fn a_failed_controller_prolog_is_tried_once_more_and_then_holds_the_job() {
    let conf = format!("PrologSlurmctld={{dir}}/hook\n{ONE_NODE}");
    let cluster = Cluster::start_with(&conf, &[("hook", &(note("") + "echo no licence >&2; exit 1\n"))]);
    let job = cluster.submit("", "touch ran");
    crate::harness::wait_until("the hold", || cluster.field(&job, "Priority") == "0");
    assert!(cluster.out(&format!("scontrol show job {job}")).contains("no licence"));
    assert_eq!(cluster.out("wc -l <notes; ls"), "2\nnotes");
}
