//! Several hosts on one machine. Each has a network, a name and a folder of its own, and shares only `work`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{Cluster, PATIENCE, Ran, processes_of, run, wait_until};

/// The namespace that holds the bridge, so that this machine's own network is never touched.
const SWITCH: &str = "switch";

pub struct Network {
    /// Its `host` folder is another one on each host.
    pub files: Cluster,
    holders: BTreeMap<String, Child>,
    daemons: BTreeMap<String, Child>,
}

impl Network {
    /// The first host is 10.0.0.1 and fd00::1, the next 10.0.0.2 and fd00::2, and so on.
    pub fn of(hosts: &[&str]) -> Self {
        let files = Cluster::prepare("", &[]);
        fs::create_dir(files.path("host")).unwrap();
        let mut network = Self { files, holders: BTreeMap::new(), daemons: BTreeMap::new() };
        network.add_namespace(SWITCH);
        network.out(SWITCH, "ip link add bridge0 up type bridge mcast_snooping 0");
        for (host, number) in hosts.iter().zip(1..) {
            network.add_namespace(host);
            let pid = network.holders[*host].id();
            network.out(
                SWITCH,
                &format!("ip link add {host} up master bridge0 type veth peer name eth0 netns {pid}"),
            );
            let addresses =
                format!("ip a add 10.0.0.{number}/24 dev eth0; ip a add fd00::{number}/64 dev eth0 nodad");
            network.out(host, &format!("ip link set lo up; ip link set eth0 up; {addresses}"));
        }
        network
    }

    fn add_namespace(&mut self, host: &str) {
        let (own, seen_as) = (self.path(host, ""), self.files.path("host"));
        fs::create_dir_all(&own).unwrap();
        let script = r#"hostname "$0"; mount --bind "$1" "$2"; touch "$1/ready"; exec sleep infinity"#;
        let mut holder = self.files.command("unshare");
        holder.args(["--net", "--uts", "--mount", "sh", "-ec", script, host]).args([own, seen_as]);
        self.holders.insert(host.into(), holder.spawn().unwrap());
        wait_until("a namespace", || self.path(host, "ready").exists());
    }

    /// A file of one host, as it is seen from outside.
    pub fn path(&self, host: &str, name: &str) -> PathBuf {
        self.files.path("hosts").join(host).join(name)
    }

    /// The words that run what follows them on `host`.
    pub fn enter(&self, host: &str) -> Vec<String> {
        let pid = self.holders[host].id().to_string();
        ["nsenter", "--net", "--uts", "--mount", "--target", &pid].map(String::from).into()
    }

    pub fn command(&self, host: &str, line: &str) -> Command {
        let mut command = self.files.command("env");
        command.args(self.enter(host)).args(["bash", "-c", &format!("cd ~; {line}")]);
        command.env("SLURM_CONF", self.files.path("host/slurm.conf"));
        command
    }

    pub fn run(&self, host: &str, line: &str) -> Ran {
        let limited = format!("exec timeout -k 2 {} bash -c \"$LINE\"", PATIENCE.as_secs());
        run(self.command(host, &limited).env("LINE", line))
    }

    #[track_caller]
    pub fn out(&self, host: &str, line: &str) -> String {
        let ran = self.run(host, line);
        assert_eq!(ran.status, 0, "`{line}` failed on {host}: {ran:?}");
        ran.stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn await_output(&self, host: &str, line: &str, expected: &str) {
        wait_until(&format!("`{line}` to print {expected:?}"), || {
            self.run(host, line).stdout.trim() == expected
        });
    }

    /// Each host runs one daemon. One that is there already is killed.
    pub fn start(&mut self, host: &str, daemon: &str) {
        self.kill(host);
        let log = File::options().create(true).append(true).open(self.files.path(&format!("log/{host}.err")));
        let mut command = self.command(host, &format!("exec {daemon} -D"));
        let process = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.unwrap()).spawn();
        self.daemons.insert(host.into(), process.unwrap());
    }

    pub fn kill(&mut self, host: &str) {
        if let Some(mut daemon) = self.daemons.remove(host) {
            let _ = daemon.kill();
            daemon.wait().unwrap();
        }
    }

    pub fn signal(&self, host: &str, signal: Signal) {
        kill(Pid::from_raw(self.daemons[host].id().cast_signed()), signal).unwrap();
    }

    /// A host that is unplugged keeps its carrier, so its packets are lost in silence.
    pub fn plug(&self, host: &str, is_plugged: bool) {
        self.out(
            SWITCH,
            &format!("ip link set {host} {}", if is_plugged { "master bridge0" } else { "nomaster" }),
        );
    }

    /// What goes to `host` queues for up to 60 ms, and what overflows the queue is dropped.
    pub fn congest(&self, host: &str) {
        self.out(SWITCH, &format!("tc qdisc add dev {host} root tbf rate 2mbit burst 4k limit 16k"));
    }

    pub fn packets_dropped_towards(&self, host: &str) -> u64 {
        let counts = self.out(SWITCH, &format!("tc -json -statistics qdisc show dev {host}"));
        serde_json::from_str::<serde_json::Value>(&counts).unwrap()[0]["drops"].as_u64().unwrap()
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for mut process in
            [&mut self.daemons, &mut self.holders].into_iter().flat_map(std::mem::take).map(|it| it.1)
        {
            let _ = process.kill().and_then(|()| process.wait());
        }
        for left in processes_of(&self.files.path("host/slurm.conf")) {
            let _ = kill(left, Signal::SIGKILL);
        }
    }
}
