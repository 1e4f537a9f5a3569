//! `--cpu-freq`: sets the speed of a step's CPUs through the kernel's cpufreq files, and puts it back.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_model::frequency::{CpuFrequency, Speed, USER_SPACE};

pub const SYSTEM_CPUS: &str = "/sys/devices/system/cpu";

const GOVERNOR: &str = "scaling_governor";
const LEAST: &str = "scaling_min_freq";
const MOST: &str = "scaling_max_freq";
const EXACT: &str = "scaling_setspeed";

/// Dropping it restores each CPU.
#[derive(Default)]
pub struct Clocks(Vec<Clock>);

struct Clock {
    folder: PathBuf,
    before: Setting,
    /// A second step on this CPU would take the first one's setting for the one to go back to.
    _lock: File,
}

struct Setting {
    governor: String,
    least: u32,
    most: u32,
    exact: Option<u32>,
}

impl Clocks {
    /// It stops at the first CPU that cannot be set. Those before it stay set.
    pub fn set(&mut self, root: &Path, cpus: impl Iterator<Item = u32>, wish: &CpuFrequency) -> Result<()> {
        for cpu in cpus {
            self.set_one(&root.join(format!("cpu{cpu}/cpufreq")), wish)
                .with_context(|| format!("CPU {cpu}"))?;
        }
        Ok(())
    }

    fn set_one(&mut self, link: &Path, wish: &CpuFrequency) -> Result<()> {
        // CPUs that have one clock have links to one folder.
        let folder = link.canonicalize().context("the kernel does not control its speed")?;
        if self.0.iter().any(|clock| clock.folder == folder) {
            return Ok(());
        }
        let lock = File::open(folder.join(GOVERNOR))?;
        lock.try_lock().context("another step has set its speed")?;
        let before = Setting::read(&folder)?;
        let wanted = before.changed(&folder, wish)?;
        self.0.push(Clock { folder: folder.clone(), before, _lock: lock });
        wanted.write(&folder)
    }
}

impl Drop for Clock {
    fn drop(&mut self) {
        let restored = self.before.write(&self.folder);
        restored.unwrap_or_else(|error| tracing::error!("a CPU's speed cannot be put back: {error:#}"));
    }
}

impl Setting {
    fn read(folder: &Path) -> Result<Self> {
        let governor = read(folder, GOVERNOR)?;
        let exact = governor.eq_ignore_ascii_case(USER_SPACE).then(|| number(folder, EXACT)).transpose()?;
        Ok(Self { governor, least: number(folder, LEAST)?, most: number(folder, MOST)?, exact })
    }

    /// Drivers such as intel_pstate have no userspace governor, and there equal bounds hold the speed alone.
    fn changed(&self, folder: &Path, wish: &CpuFrequency) -> Result<Self> {
        let (least, most) = match wish.range {
            Some((least, most)) => (kilohertz(folder, least)?, kilohertz(folder, most)?),
            None => (self.least, self.most),
        };
        let offered = read(folder, "scaling_available_governors")?;
        let is_exact = wish.governor.as_deref() == Some(USER_SPACE) && wish.range.is_some();
        let governor = match wish.governor.as_ref().map(|name| name.to_lowercase()) {
            Some(name) if offered.split_whitespace().any(|offer| offer == name) => name,
            Some(name) if !is_exact => anyhow::bail!("it has no governor {name}, only {offered}"),
            _ => self.governor.clone(),
        };
        let exact = (is_exact && governor.eq_ignore_ascii_case(USER_SPACE)).then_some(most);
        Ok(Self { governor, least: least.min(most), most, exact })
    }

    /// Older kernels refuse bounds that cross, so the one that widens the range goes first.
    fn write(&self, folder: &Path) -> Result<()> {
        let mut bounds = [(LEAST, self.least), (MOST, self.most)];
        if self.least > number(folder, MOST)? {
            bounds.reverse();
        }
        let numbers = bounds.into_iter().chain(self.exact.map(|speed| (EXACT, speed)));
        let mut values = [(GOVERNOR, self.governor.clone())]
            .into_iter()
            .chain(numbers.map(|(name, it)| (name, it.to_string())));
        values.try_for_each(|(name, value)| fs::write(folder.join(name), value).context(name))
    }
}

/// The nearest speed that the CPU has.
fn kilohertz(folder: &Path, speed: Speed) -> Result<u32> {
    let (low, high) = (number(folder, "cpuinfo_min_freq")?, number(folder, "cpuinfo_max_freq")?);
    // Only some drivers list their steps. The others take any speed.
    let listed = read(folder, "scaling_available_frequencies").unwrap_or_default();
    let mut steps: Vec<u32> = listed.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    steps.sort_unstable();
    let aim = match speed {
        Speed::Kilohertz(aim) => aim.max(low).min(high),
        Speed::Low => low,
        Speed::Medium => low.midpoint(high),
        Speed::BelowHigh => steps.iter().rev().nth(1).copied().unwrap_or(high),
        Speed::High => high,
    };
    Ok(steps.into_iter().min_by_key(|step| step.abs_diff(aim)).unwrap_or(aim))
}

fn read(folder: &Path, name: &str) -> io::Result<String> {
    Ok(fs::read_to_string(folder.join(name))?.trim().into())
}

fn number(folder: &Path, name: &'static str) -> Result<u32> {
    read(folder, name).context(name)?.parse().context(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two CPUs with one clock.
    fn machine(governors: &str) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let files = [
            (GOVERNOR, "powersave\n"),
            (LEAST, "1000\n"),
            (MOST, "3000\n"),
            ("cpuinfo_min_freq", "1000"),
            ("cpuinfo_max_freq", "3000"),
            ("scaling_available_frequencies", "3000 2500 1000 "),
            ("scaling_available_governors", governors),
        ];
        fs::create_dir(root.path().join("policy0")).unwrap();
        files
            .iter()
            .for_each(|(name, text)| fs::write(root.path().join("policy0").join(name), text).unwrap());
        for cpu in ["cpu0", "cpu1"].map(|cpu| root.path().join(cpu)) {
            fs::create_dir(&cpu).unwrap();
            std::os::unix::fs::symlink("../policy0", cpu.join("cpufreq")).unwrap();
        }
        root
    }

    fn state(root: &Path) -> String {
        [GOVERNOR, LEAST, MOST].map(|name| read(&root.join("policy0"), name).unwrap()).join(" ")
    }

    #[test]
    fn a_speed_holds_until_the_step_is_over() {
        for (governors, wish, during) in [
            ("userspace powersave", "highm1", "userspace 2500 2500"),
            ("performance powersave", "2400", "powersave 2500 2500"),
            ("performance powersave", "medium-9999:performance", "performance 2500 3000"),
        ] {
            let (root, mut clocks) = (machine(governors), Clocks::default());
            clocks.set(root.path(), 0..2, &wish.parse().unwrap()).unwrap();
            assert_eq!(state(root.path()), during);
            drop(clocks);
            assert_eq!(state(root.path()), "powersave 1000 3000");
        }
    }

    #[test]
    fn what_cannot_be_set_is_named_and_left_alone() {
        let (root, mut first) = (machine("performance powersave"), Clocks::default());
        let fault = |cpu: u32, wish: &str| {
            format!(
                "{:#}",
                Clocks::default().set(root.path(), cpu..=cpu, &wish.parse().unwrap()).unwrap_err()
            )
        };
        assert!(fault(0, "ondemand").contains("no governor ondemand"));
        assert!(fault(7, "low").contains("does not control"));
        first.set(root.path(), 0..1, &"low".parse().unwrap()).unwrap();
        assert!(fault(1, "high").contains("another step"));
        assert_eq!(state(root.path()), "powersave 1000 1000");
    }
}
