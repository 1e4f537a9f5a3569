//! `muster up` and `muster link`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{MUSTER, is_root, open_folder, processes_of, run, wait_until};

fn up(program: impl AsRef<Path>, home: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .arg("up")
        .args(arguments)
        .env_clear()
        .env("HOME", home)
        .env("PATH", "/usr/bin:/bin")
        .current_dir(home);
    command
}

fn assert_nothing_is_left(home: &Path) {
    wait_until("every process to be gone", || {
        processes_of(&home.join(".local/state/muster/slurm.conf")).is_empty()
    });
}

#[test]
fn a_user_with_an_empty_home_runs_a_job() {
    let (bin, home) = (open_folder(), open_folder());
    assert_eq!(run(Command::new(MUSTER).arg("link").arg(bin.path())).status, 0);
    let mut command =
        up(bin.path().join("muster"), home.path(), &["--nodes", "2", "--", "srun", "-n2", "echo", "hello"]);
    if is_root() {
        std::os::unix::fs::chown(home.path(), Some(65534), Some(65534)).unwrap();
        command.uid(65534).gid(65534);
    }
    let ran = run(&mut command);
    assert_eq!((ran.status, ran.stdout.as_str()), (0, "hello\nhello\n"), "{ran:?}");
    assert_nothing_is_left(home.path());
}

#[test]
fn a_command_gives_its_status_and_leaves_the_queue_but_no_process() {
    let home = open_folder();
    let line = "sbatch -H -J kept --wrap true; sbatch --wrap 'touch on; sleep 300'; until [ -e on ]; do sleep 0.05; done; exit 5";
    assert_eq!(run(&mut up(MUSTER, home.path(), &["--", "sh", "-c", line])).status, 5);
    assert_nothing_is_left(home.path());
    assert_eq!(
        run(&mut up(MUSTER, home.path(), &["--", "sh", "-c", "squeue -ho %j; srun echo ran"])).stdout,
        "kept\nran\n"
    );
    assert_eq!(run(&mut up(MUSTER, home.path(), &["--", "no-such-program"])).status, 127);
}

#[test]
fn a_lasting_cluster_says_how_to_use_it_and_stops_cleanly() {
    let home = open_folder();
    let mut lasting = up(MUSTER, home.path(), &["--nodes", "3"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(lasting.stdout.take().unwrap()).lines().map(Result::unwrap);
    let export = said.find(|line| line.contains("export")).unwrap();
    let ran = run(Command::new("sh").args(["-c", &format!("{export}; sinfo -ho '%D %t'")]));
    let second = run(&mut up(MUSTER, home.path(), &[]));
    kill(Pid::from_raw(lasting.id().cast_signed()), Signal::SIGTERM).unwrap();
    assert!(lasting.wait().unwrap().success());
    assert_eq!(ran.stdout, "3 idle\n");
    assert!(second.stderr.contains("already"), "{second:?}");
    assert_nothing_is_left(home.path());
}

#[test]
fn link_leaves_another_programs_commands_alone() {
    let bin = open_folder();
    std::fs::write(bin.path().join("squeue"), "theirs").unwrap();
    assert!(run(Command::new(MUSTER).arg("link").arg(bin.path())).stderr.contains("squeue"));
    assert_eq!(std::fs::read_dir(bin.path()).unwrap().count(), 1);
}
