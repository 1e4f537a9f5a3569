//! sbatch and salloc.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

use crate::harness::{Cluster, GATE, SMALL, wait_until};

/// A shell on a terminal of its own.
struct Terminal {
    keys: File,
    screen: Arc<Mutex<String>>,
    shell: Child,
}

impl Terminal {
    fn open(cluster: &Cluster) -> Self {
        let pair = nix::pty::openpty(None, None).unwrap();
        let side = || pair.slave.try_clone().unwrap();
        let mut command = cluster.command("setsid");
        command.args(["--ctty", "bash", "--norc", "-i"]).env("SHELL", "/bin/bash");
        let shell = command.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        let (keys, screen) = (File::from(pair.master), Arc::new(Mutex::new(String::new())));
        let (mut display, shown) = (keys.try_clone().unwrap(), Arc::clone(&screen));
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = display.read(&mut buffer) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&buffer[..count]));
            }
        });
        Self { keys, screen, shell }
    }

    /// Types `keys`, and waits until `answer` appears after them.
    #[track_caller]
    fn enter(&mut self, keys: &str, answer: &str) {
        self.screen.lock().unwrap().clear();
        self.keys.write_all(keys.as_bytes()).unwrap();
        wait_until(answer, || self.screen.lock().unwrap().contains(answer));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- screen\n{}", self.screen.lock().unwrap());
        }
        let _ = self.shell.kill().and_then(|()| self.shell.wait());
    }
}

#[test]
fn a_script_runs_the_same_however_it_was_saved() {
    let cluster = Cluster::start(SMALL);
    let clean = "#!/bin/bash\n#SBATCH -J fit -c 2\n#SBATCH --output=log\necho \"$SLURM_JOB_NAME\" \\\n $SLURM_CPUS_PER_TASK \"$1\"\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let pasted = clean.replace("-J fit", "–-job-name = “fit”");
    for script in [clean, &windows, &pasted, clean.trim_end()] {
        cluster.write("job.sh", script);
        assert_eq!(cluster.out("rm -f log; sbatch -QW job.sh 'a b' && cat log"), "fit 2 a b", "{script:?}");
    }
    assert_eq!(cluster.out("rm log; SBATCH_JOB_NAME=env sbatch -QW -c3 <job.sh && cat log"), "env 3");
}

#[test]
fn the_receipt_is_slurms() {
    let cluster = Cluster::start(SMALL);
    let receipts = ["", "--parsable", "-M test", "-M all --parsable", "-Q"]
        .map(|options| cluster.out(&format!("sbatch -H {options} --wrap true")));
    assert_eq!(
        receipts,
        ["Submitted batch job 1", "2", "Submitted batch job 3 on cluster test", "4;test", ""]
    );
    assert!(cluster.err("sbatch -M other --wrap true").contains("'other' can't be reached"));
    let estimate = cluster.run("sbatch --test-only -N2 --wrap true");
    assert!(estimate.stderr.contains("on nodes n[1-2] in partition main"), "{estimate:?}");
    assert_eq!(cluster.out("squeue -h | wc -l"), "5");
    assert_eq!(cluster.out("sbatch -V; salloc --version"), "slurm 24.11.5\nslurm 24.11.5");
}

#[test]
fn bad_input_is_named_and_makes_no_job() {
    let cluster = Cluster::start(SMALL);
    let cases = [
        ("--time=-5 --wrap true", 255, "Invalid --time specification"),
        ("--mem=99999999999999999999 --wrap true", 255, "Invalid --mem specification"),
        ("--ntasks=4294967297 --wrap true", 1, "for --ntasks."),
        ("-w 'n[1-99999999999]' --wrap true", 1, "Invalid node list"),
        ("--partiton=main --wrap true", 255, "did you mean --partition?"),
        ("--reservation=course --wrap true", 1, "Requested reservation is invalid"),
        ("-p mian --wrap true", 1, "main"),
        ("$'--\\e[2J' --wrap true", 255, "\\u{1b}[2J"),
        ("<(echo true)", 1, "#!"),
        ("/dev/zero", 1, "4 MiB"),
        ("<(printf '#!/bin/sh\\n\\n#SBATCH -t soon\\n')", 255, ":3: \"soon\" is not a time"),
    ];
    for (arguments, status, cause) in cases {
        let ran = cluster.run(&format!("sbatch {arguments}"));
        assert!(ran.status == status && ran.stderr.contains(cause), "{arguments}: {ran:?}");
    }
    assert_eq!(cluster.run("SLURM_EXIT_ERROR=9 sbatch -t x --wrap true").status, 9);
    assert_eq!(cluster.out("squeue -ht all"), "");
}

#[test]
fn wait_succeeds_only_for_a_completed_job() {
    let cluster = Cluster::start(SMALL);
    let status = |arguments: &str| cluster.run(&format!("sbatch -W {arguments}")).status;
    assert_eq!(["--wrap true", "--wrap 'exit 3'", "--wrap 'kill -9 $$'"].map(status), [0, 3, 1]);
    assert_eq!(status("-a 0-2 --wrap 'exit $SLURM_ARRAY_TASK_ID'"), 2);
    let cancelled =
        cluster.run("set -o pipefail; sbatch -WH --parsable --wrap true | { read id; scancel $id; }");
    assert!(cancelled.status == 1 && cancelled.stderr.contains("ended as CANCELLED"), "{cancelled:?}");
    assert_eq!(["1", "1 2", "999"].map(|jobs| cluster.run(&format!("muster wait {jobs}")).status), [0, 3, 1]);
}

#[test]
fn a_held_singleton_takes_its_turn_when_released() {
    let cluster = Cluster::start(SMALL);
    let [first, second] = ["-H -d singleton"; 2].map(|options| cluster.submit(options, "true"));
    assert_eq!(cluster.field(&first, "Dependency"), "singleton(unfulfilled)");
    cluster.out(&format!("scontrol release {first}; muster wait {first}"));
    cluster.out(&format!("scontrol release {second}; muster wait {second}"));
}

#[test]
fn the_script_inherits_what_was_chosen() {
    let cluster = Cluster::start(SMALL);
    let seen = |options: &str, script: &str| {
        cluster.out(&format!(
            "umask 27; ulimit -Sn 321; A=1 B=2 sbatch -QW -o log {options} --wrap '{script}' && cat log"
        ))
    };
    let variables = ["", "--export=ALL,A=3", "--export=B", "--export=NIL", "--export-file=<(printf A=4)"]
        .map(|options| seen(options, "echo $A/$B"));
    assert_eq!(variables, ["1/2", "3/2", "/2", "/", "4/"]);
    assert_eq!(seen("", "umask; ulimit -n"), "0027\n321");
    assert_ne!(seen("--propagate=NONE", "ulimit -n"), "321");
    assert_eq!(seen("--export=NONE", &format!("C=5 {} printenv C", cluster.path("bin/srun").display())), "5");
    let inner = "echo $SLURM_MEM_BIND; sbatch -QW -o inner --wrap \"echo /\\$SLURM_MEM_BIND\"; cat inner";
    assert_eq!(seen("--mem-bind=none", inner), "none\n/");
}

#[test]
fn salloc_runs_its_command_in_the_job_and_records_the_status() {
    let cluster = Cluster::start(SMALL);
    let ran = cluster
        .run("salloc -N2 sh -c 'echo $SLURM_JOB_NODELIST; srun printenv SLURMD_NODENAME | sort; exit 3'");
    assert_eq!((ran.status, &*ran.stdout), (3, "n[1-2]\nn1\nn2\n"));
    assert!(ran.stderr.starts_with("salloc: Granted job allocation 1\n"), "{ran:?}");
    cluster.await_state("1", "FAILED");
    assert_eq!(cluster.field("1", "ExitCode"), "3:0");
    assert!(cluster.err("salloc no-such-program").contains("Unable to find command"));
    assert_eq!(cluster.run("salloc sh -c 'kill $$'").status, 1);
    assert_eq!(
        cluster.out("salloc grep SigBlk /proc/self/status"),
        cluster.out("grep SigBlk /proc/self/status")
    );
    assert_eq!(cluster.out("echo 'echo here' >plain; chmod +x plain; salloc plain"), "here");
    cluster.await_output("squeue -h", "");
}

#[test]
fn salloc_gives_up_when_told_to_and_leaves_no_job() {
    let cluster = Cluster::start(SMALL);
    cluster.out("salloc -N2 --exclusive --no-shell");
    let busy = cluster.run("SLURM_EXIT_IMMEDIATE=7 salloc -I true");
    assert!(busy.status == 7 && busy.stderr.contains("Requested nodes are busy"), "{busy:?}");
    let queued = "2>log & until grep -qs queued log; do sleep 0.02; done";
    for (options, end) in [("true", "kill $!"), ("--no-shell", "kill $!"), ("true", "scancel -t PD")] {
        assert_eq!(cluster.run(&format!("rm -f log; salloc {options} {queued}; {end}; wait $!")).status, 1);
        assert_eq!(cluster.out("squeue -ho '%i %j %t'"), "1 no-shell R");
    }
    assert_eq!(cluster.out(&format!("rm log; salloc echo ran {queued}; scancel 1; wait $!")), "ran");
}

#[test]
fn salloc_outlasts_the_controller_and_reports_a_revocation() {
    let mut cluster = Cluster::start(SMALL);
    cluster.out(&format!("(salloc sh -c 'touch up; {GATE}'; echo status $?) >log 2>&1 &"));
    cluster.await_output("ls up", "up");
    cluster.restart_controller(nix::sys::signal::Signal::SIGKILL);
    assert_eq!(cluster.field("1", "JobState"), "RUNNING");
    cluster.out("scancel 1");
    wait_until("the notice", || cluster.read("log").contains("Job allocation 1 has been revoked."));
    cluster.open_gate();
    wait_until("the command's own end", || cluster.read("log").contains("status 0"));
    let killed = cluster.run("salloc -K sh -c 'scancel $SLURM_JOB_ID; exec sleep 300'");
    assert_eq!(killed.status, 1, "{killed:?}");
}

#[test]
fn salloc_shares_a_terminal_with_its_shell() {
    let cluster = Cluster::start(SMALL);
    let mut terminal = Terminal::open(&cluster);
    let which_job = "echo job=$SLURM_JOB_ID.\n";
    terminal.enter("PS1='outside> '; salloc -KKILL bash --norc\n", "ready for job");
    terminal.enter(which_job, "job=1.");
    terminal.enter("sh -c 'echo is$((1)); exec sleep 300'\n", "is1");
    terminal.enter("\x03", "^C");
    terminal.enter(which_job, "job=1.");
    terminal.enter("suspend\n", "Stopped");
    terminal.enter(which_job, "job=.");
    terminal.enter("fg\n", "salloc -K");
    terminal.enter(which_job, "job=1.");
    terminal.enter("scancel 1\n", "outside> ");
    terminal.enter("salloc -H true\n", "queued and waiting");
    terminal.enter("\x03", "aborted");
    assert_eq!(cluster.field("2", "JobState"), "CANCELLED");
}

#[test]
fn salloc_opens_its_shell_on_the_node_where_the_site_says_so() {
    let cluster = Cluster::start(&format!("LaunchParameters=use_interactive_step\n{SMALL}"));
    let mut terminal = Terminal::open(&cluster);
    terminal.enter("salloc -w n2\n", "ready for job");
    terminal.enter("echo on=$SLURMD_NODENAME.\n", "on=n2.");
    terminal.enter("exit\n", "Relinquishing");
}
