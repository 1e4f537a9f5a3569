//! A step's input and output.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::process::Child;

use nix::poll::{PollFd, PollFlags, poll};

use super::await_line;
use crate::harness::{Cluster, SMALL, wait_until};

#[test]
fn input_reaches_every_task_or_the_one_that_is_named() {
    let cluster = Cluster::start(SMALL);
    cluster.out("head -c 2000000 /dev/urandom >data; echo a >in0; echo b >in1");
    assert_eq!(
        cluster.out("cat data | srun -N2 -n3 cksum | uniq -c | xargs"),
        cluster.out("echo 3 $(cksum <data)")
    );
    assert_eq!(cluster.out("srun -l -N2 -i1 wc -c <data | sort"), "0: 0\n1: 2000000");
    assert_eq!(cluster.out("srun -n2 -i in0 cat; srun -l -n2 -i in%t cat | sort"), "a\na\n0: a\n1: b");
    assert_eq!(cluster.out("srun -i none wc -c <data; yes | srun -n2 head -1"), "0\ny\ny");
    cluster.out("srun cat <data | cmp - data");
}

#[test]
fn lines_of_different_tasks_never_mix() {
    let cluster = Cluster::start(SMALL);
    let task = "for i in $(seq 300); do printf $SLURM_PROCID; printf $SLURM_PROCID; echo $SLURM_PROCID; done";
    let counts = cluster.out(&format!("srun -N2 -n4 sh -c '{task}' | sort | uniq -c | xargs"));
    assert_eq!(counts, "300 000 300 111 300 222 300 333");
    let ran = cluster.run("srun -l sh -c 'printf \"a\\nb\"; printf e >&2'");
    assert_eq!((&*ran.stdout, &*ran.stderr), ("0: a\n0: b\n", "0: e\n"));
    assert_eq!(cluster.out("srun -n2 head -c 200000 /dev/zero | wc -c"), "400000");
}

#[test]
fn unbuffered_output_arrives_before_its_line_ends() {
    let cluster = Cluster::start(SMALL);
    let task = "[ -t 1 ] && printf x; until [ $(wc -c <out) -ge 2 ]; do sleep 0.05; done; echo";
    cluster.out(&format!("srun -u -n2 sh -c '{task}' >out"));
    assert_eq!(cluster.read("out"), "xx\n\n");
}

#[test]
fn files_are_made_for_the_step_each_node_or_each_task() {
    let cluster = Cluster::start(SMALL);
    let task = "sh -c 'echo o$SLURM_PROCID; echo e$SLURM_PROCID >&2'";
    let said = cluster.out(&format!(
        "srun -N2 -n2 -o d/all.%s {task}; srun -N2 -n2 -l -o d/node%n {task}; srun -n2 -u -o d/task%t -e none {task}
        srun -o d/task0 --open-mode=append -e none {task}; srun -n2 -o 1 {task} 2>&1 | sort"
    ));
    assert_eq!(said, "e1\no1");
    let files = cluster.out("cd d; for f in *; do echo $f $(sort $f); done");
    assert_eq!(files, "all.0 e0 e1 o0 o1\nnode0 0: e0 0: o0\nnode1 1: e1 1: o1\ntask0 o0 o0\ntask1 o1");
    assert!(cluster.err("srun -n2 -o /dev/null/%t touch ran").contains("/dev/null/0: Not a directory"));
    assert!(cluster.err("srun -o /dev/null/x touch ran").contains("Could not open stdout file"));
    assert!(!cluster.work().join("ran").exists());
}

#[test]
fn a_slow_reader_slows_the_tasks_and_loses_nothing() {
    let cluster = Cluster::start(SMALL);
    let writer = "srun sh -c 'echo >started; head -c 30000000 /dev/zero; echo >finished'";
    let reader = "until [ -e started ]; do sleep 0.05; done; sleep 0.5; [ ! -e finished ] && wc -c";
    assert_eq!(cluster.out(&format!("{writer} | ({reader})")), "30000000");
    let filter =
        "head -c 30000000 /dev/zero >big; rm *ed; srun sh -c 'echo >started; cat; echo >finished' <big";
    assert_eq!(cluster.out(&format!("{filter} | ({reader})")), "30000000");
}

#[test]
fn a_reader_that_leaves_ends_the_step_and_a_full_disk_does_not() {
    let cluster = Cluster::start(SMALL);
    let ran = cluster.run("srun -N2 yes | head -1; exit ${PIPESTATUS[0]}");
    assert_eq!((ran.status, &*ran.stdout, &*ran.stderr), (141, "y\n", ""));
    assert!(cluster.err("srun echo lost >/dev/full").contains("No space left on device"));
    let task = "sh -c 'echo lost; sleep 0.2; echo lost; echo >>survived'";
    let said =
        cluster.run(&format!("ln -s /dev/full 0; srun {task} >/dev/full; srun -l -o %t {task}")).stderr;
    assert_eq!((said.matches("No space left on device").count(), &*cluster.read("survived")), (2, "\n\n"));
}

/// A person at a terminal.
struct Terminal {
    master: File,
    slave: File,
    seen: String,
}

impl Terminal {
    fn new() -> Self {
        let pair = nix::pty::openpty(None, None).unwrap();
        // Copies are closed on `exec`, so other tests' programs do not keep the terminal open.
        let [master, slave] = [pair.master, pair.slave].map(|end| end.try_clone().unwrap().into());
        Self { master, slave, seen: String::new() }
    }

    fn start(&self, cluster: &Cluster, line: &str) -> Child {
        let end = || self.slave.try_clone().unwrap();
        let mut command = cluster.command("setsid");
        command.args(["-cw", "bash", "-c", line]).stdin(end()).stdout(end()).stderr(end()).spawn().unwrap()
    }

    fn stty(&self, words: &[&str]) -> Vec<u8> {
        std::process::Command::new("stty")
            .args(words)
            .stdin(self.slave.try_clone().unwrap())
            .output()
            .unwrap()
            .stdout
    }

    fn type_in(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn expect(&mut self, text: &str) {
        wait_until(&format!("{text:?} on the terminal"), || {
            let mut chunk = [0; 4096];
            while poll(&mut [PollFd::new(self.master.as_fd(), PollFlags::POLLIN)], 0u8) == Ok(1) {
                let length = self.master.read(&mut chunk).unwrap();
                self.seen += &String::from_utf8_lossy(&chunk[..length]);
            }
            self.seen.contains(text)
        });
    }
}

#[test]
fn pty_gives_task_zero_a_terminal_that_follows_the_window_and_the_keys() {
    let (cluster, mut terminal) = (Cluster::start(SMALL), Terminal::new());
    terminal.stty(&["rows", "31", "cols", "97"]);
    let modes = terminal.stty(&["-g"]);
    let task = "trap 'stty size' WINCH; trap 'exit 6' INT; stty size </dev/tty; read word; echo \"[$word]\"";
    cluster.write("task", &format!("#!/bin/sh\n{task}\nwhile :; do sleep 0.05; done\n"));
    let mut srun = terminal.start(&cluster, "exec srun --pty ./task");
    terminal.expect("31 97\r\n");
    terminal.type_in("typed\r");
    terminal.expect("[typed]");
    terminal.stty(&["rows", "40", "cols", "120"]);
    terminal.expect("40 120\r\n");
    terminal.type_in("\x03");
    assert_eq!(srun.wait().unwrap().code(), Some(6));
    assert_eq!(terminal.stty(&["-g"]), modes);
}

#[test]
fn salloc_opens_its_shell_on_the_first_node_and_steps_run_beside_it() {
    let cluster = Cluster::start(&format!("LaunchParameters=use_interactive_step\n{SMALL}"));
    let mut terminal = Terminal::new();
    let mut salloc = terminal.start(&cluster, "SHELL=/bin/sh exec salloc -N2 -n3");
    terminal
        .type_in("echo $SLURMD_NODENAME $SLURM_NTASKS $(srun -i none printenv SLURM_STEP_ID) >said; exit\n");
    assert_eq!(await_line(&cluster, "said"), "n1 3 0 0 0");
    assert!(salloc.wait().unwrap().success());
}
