//! Starts a cluster from a few lines of slurm.conf, runs shell commands on it, and leaves nothing behind.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use muster_config::{Config, InitialState};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use tempfile::TempDir;

pub const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// Long enough for a loaded machine. A test that passes never waits this long.
pub const PATIENCE: Duration = Duration::from_secs(40);

/// Two nodes of four CPUs.
pub const SMALL: &str = "NodeName=n[1-2] CPUs=4 RealMemory=8000\nPartitionName=main Nodes=ALL Default=YES\n";

/// A script line that waits until the test calls [`Cluster::open_gate`].
pub const GATE: &str = "until [ -e gate ]; do sleep 0.05; done";

pub struct Cluster {
    folder: TempDir,
    daemons: BTreeMap<String, Child>,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Waits for a condition, and panics with `what` if it does not come.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(10) + began.elapsed() / 20);
    }
}

pub fn is_root() -> bool {
    geteuid().is_root()
}

/// A folder that other users can enter.
pub fn open_folder() -> TempDir {
    tempfile::Builder::new()
        .prefix("muster-test-")
        .permissions(PermissionsExt::from_mode(0o755))
        .tempdir()
        .unwrap()
}

/// Runs to the end. It waits for the process alone, since what a test leaves running may keep its streams.
pub fn run(command: &mut Command) -> Ran {
    let [stdout, stderr] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    let append = |file: &tempfile::NamedTempFile| File::options().append(true).open(file.path()).unwrap();
    let status =
        command.stdin(Stdio::null()).stdout(append(&stdout)).stderr(append(&stderr)).status().unwrap();
    let [stdout, stderr] =
        [stdout, stderr].map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned());
    Ran { status: status.code().unwrap_or(-1), stdout, stderr }
}

impl Cluster {
    /// `conf` needs only nodes, partitions and policy. In it, `{dir}` stands for the cluster's folder.
    pub fn start(conf: &str) -> Self {
        Self::start_with(conf, &[])
    }

    /// With files beside slurm.conf. One that starts with `#!` is made executable.
    pub fn start_with(conf: &str, files: &[(&str, &str)]) -> Self {
        let mut cluster = Self::prepare(conf, files);
        cluster.start_controller();
        let config = Config::load(&cluster.path("slurm.conf")).unwrap();
        let present = config
            .nodes
            .iter()
            .filter(|node| !matches!(node.state, InitialState::Cloud | InitialState::Future));
        let names: Vec<&str> = present.map(|node| node.name.as_str()).collect();
        names.iter().for_each(|node| cluster.start_node(node, &[]));
        names.iter().for_each(|node| cluster.await_node(node));
        cluster
    }

    /// Writes the files and starts nothing.
    pub fn prepare(conf: &str, files: &[(&str, &str)]) -> Self {
        let cluster = Self { folder: open_folder(), daemons: BTreeMap::new() };
        for folder in ["bin", "log", "work"] {
            fs::create_dir(cluster.path(folder)).unwrap();
        }
        fs::set_permissions(cluster.work(), PermissionsExt::from_mode(0o1777)).unwrap();
        // With the program there already, `link` has nothing to copy.
        let program = cluster.path("bin/muster");
        let source = if fs::hard_link(MUSTER, &program).is_ok() { &program } else { Path::new(MUSTER) };
        assert_eq!(run(Command::new(source).arg("link").arg(cluster.path("bin"))).status, 0);
        files.iter().for_each(|(name, text)| cluster.write_beside_conf(name, text));
        cluster.write_beside_conf("slurm.conf", &(usual_settings(conf) + conf));
        cluster
    }

    /// A path in the cluster's folder, which has slurm.conf, `bin`, `log`, `state` and `work`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Where commands run. Every user may write it.
    pub fn work(&self) -> PathBuf {
        self.path("work")
    }

    pub fn write_beside_conf(&self, name: &str, text: &str) {
        let (path, text) = (self.path(name), text.replace("{dir}", self.folder.path().to_str().unwrap()));
        // Another process writes it: a file that this one held open while any test forked could not be run.
        let mode = if text.starts_with("#!") { "755" } else { "644" };
        let mut writer = Command::new("install")
            .args(["-m", mode, "/dev/stdin"])
            .arg(path)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        std::io::Write::write_all(&mut writer.stdin.take().unwrap(), text.as_bytes()).unwrap();
        assert!(writer.wait().unwrap().success());
    }

    pub fn write(&self, name: &str, text: &str) {
        self.write_beside_conf(&format!("work/{name}"), text);
    }

    /// A file of the work folder, or nothing if it is not there yet.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.work().join(name)).unwrap_or_default()).into_owned()
    }

    pub fn open_gate(&self) {
        fs::write(self.work().join("gate"), "").unwrap();
    }

    /// A program that finds this cluster, in the work folder.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}:{}:/usr/sbin", self.path("bin").display(), std::env::var("PATH").unwrap());
        command.env_clear().env("PATH", path).env("HOME", self.work()).env("TZ", "UTC");
        command.env("SLURM_CONF", self.path("slurm.conf")).current_dir(self.work());
        command
    }

    /// Runs a line of bash. Its status is 124 if it takes too long.
    pub fn run(&self, line: &str) -> Ran {
        run(self.command("timeout").args(["-k", "2", &PATIENCE.as_secs().to_string(), "bash", "-c", line]))
    }

    /// The trimmed output of a line that has to succeed.
    #[track_caller]
    pub fn out(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.status, 0, "`{line}` failed: {ran:?}");
        ran.stdout.trim().to_owned()
    }

    /// The error output of a line that has to fail.
    #[track_caller]
    pub fn err(&self, line: &str) -> String {
        let ran = self.run(line);
        assert!(![0, 124].contains(&ran.status), "`{line}` did not fail: {ran:?}");
        ran.stderr
    }

    /// Returns the job's id.
    #[track_caller]
    pub fn submit(&self, options: &str, script: &str) -> String {
        self.out(&format!("sbatch --parsable {options} --wrap '{}'", script.replace('\'', r"'\''")))
    }

    /// One value of `scontrol show job`.
    #[track_caller]
    pub fn field(&self, job: &str, key: &str) -> String {
        let shown = self.out(&format!("scontrol -o show job {job}"));
        let value = shown.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
        value.unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn await_state(&self, job: &str, state: &str) {
        wait_until(&format!("job {job} to be {state}"), || self.field(job, "JobState") == state);
    }

    /// Waits until a line prints exactly this.
    #[track_caller]
    pub fn await_output(&self, line: &str, expected: &str) {
        wait_until(&format!("`{line}` to print {expected:?}"), || self.run(line).stdout.trim() == expected);
    }

    #[track_caller]
    pub fn await_node(&self, node: &str) {
        let has_registered =
            || !self.out(&format!("scontrol -o show node {node}")).contains("SlurmdStartTime=None");
        wait_until(&format!("{node} to register"), has_registered);
    }

    pub fn start_controller(&mut self) {
        self.spawn("slurmctld", "slurmctld", &["-D"]);
        wait_until("the controller", || {
            assert!(
                self.daemons.get_mut("slurmctld").unwrap().try_wait().unwrap().is_none(),
                "slurmctld has stopped"
            );
            self.run("scontrol ping").stdout.contains("UP")
        });
    }

    pub fn start_node(&mut self, node: &str, flags: &[&str]) {
        self.spawn(node, "slurmd", &[&["-D", "-N", node], flags].concat());
    }

    /// `daemon` is "slurmctld" or the name of a node.
    pub fn signal(&self, daemon: &str, signal: Signal) {
        kill(Pid::from_raw(self.daemons[daemon].id().cast_signed()), signal).unwrap();
    }

    /// Returns whether it exited with success.
    pub fn stop(&mut self, daemon: &str, signal: Signal) -> bool {
        self.signal(daemon, signal);
        self.daemons.remove(daemon).unwrap().wait().unwrap().success()
    }

    pub fn restart_controller(&mut self, signal: Signal) {
        self.stop("slurmctld", signal);
        self.start_controller();
    }

    pub fn spawn(&mut self, name: &str, program: &str, arguments: &[&str]) {
        let log =
            File::options().create(true).append(true).open(self.path(&format!("log/{name}.err"))).unwrap();
        let mut command = self.command(self.path("bin").join(program).to_str().unwrap());
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).process_group(0);
        self.daemons.insert(name.into(), command.spawn().unwrap());
    }

    /// The processes that this cluster has started: they alone carry the path of its slurm.conf.
    pub fn processes(&self) -> Vec<Pid> {
        processes_of(&self.path("slurm.conf"))
    }

    fn print_logs(&self) {
        for file in fs::read_dir(self.path("log"))
            .unwrap()
            .flatten()
            .filter(|file| file.path().extension().unwrap() == "err")
        {
            eprintln!("--- {:?}\n{}", file.file_name(), fs::read_to_string(file.path()).unwrap_or_default());
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
        }
        if self.daemons.get_mut("slurmctld").is_some_and(|daemon| matches!(daemon.try_wait(), Ok(None))) {
            // Jobs that end in the usual way take their cgroups and mounts with them.
            self.run("squeue -aho %F | sort -u | xargs -r scancel; for _ in $(seq 30); do [ -z \"$(squeue -ah)\" ] && break; sleep 0.05; done");
        }
        for (_, mut daemon) in std::mem::take(&mut self.daemons) {
            if matches!(daemon.try_wait(), Ok(None)) {
                let _ = [Signal::SIGTERM, Signal::SIGCONT]
                    .map(|signal| kill(Pid::from_raw(daemon.id().cast_signed()), signal).ok());
            }
            daemon.wait().unwrap();
        }
        self.processes().into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
    }
}

pub fn processes_of(conf: &Path) -> Vec<Pid> {
    let mark = format!("SLURM_CONF={}", conf.display());
    let is_marked = |pid: &i32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|entry| entry == mark.as_bytes())
    };
    let pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(is_marked).map(Pid::from_raw).collect()
}

/// The settings that `conf` does not have itself.
fn usual_settings(conf: &str) -> String {
    let (host, port, user) = (nix::unistd::gethostname().unwrap(), free_port(), geteuid());
    let usual = format!(
        "ClusterName=test
        SlurmctldHost={}(127.0.0.1)
        SlurmctldPort={port}
        CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
        SlurmUser={user}
        SlurmdUser={user}
        StateSaveLocation={{dir}}/state
        SlurmdSpoolDir={{dir}}/spool/%n
        SlurmctldPidFile={{dir}}/slurmctld.pid
        SlurmdPidFile={{dir}}/slurmd-%n.pid
        SlurmctldLogFile={{dir}}/log/slurmctld.log
        SlurmdLogFile={{dir}}/log/slurmd-%n.log
        SelectTypeParameters=CR_Core
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        KillWait=2
        SlurmdParameters=config_overrides",
        host.to_str().unwrap().split('.').next().unwrap()
    );
    let is_given =
        |line: &str| conf.lines().any(|own| own.trim().split('=').next() == line.split('=').next());
    let lines = usual.lines().map(str::trim).filter(|line| !is_given(line));
    lines.chain(["NodeName=DEFAULT NodeAddr=127.0.0.1", ""]).collect::<Vec<_>>().join("\n")
}

/// From below the ephemeral range, so that no outgoing connection takes it while its controller is down.
fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next =
        || (10_000 + (std::process::id() * 211 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
    std::iter::repeat_with(next).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}
