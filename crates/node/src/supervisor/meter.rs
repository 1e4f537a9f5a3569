//! Measuring what a step and each of its tasks use.
//!
//! CPU time and I/O are the kernel's exact sums, as of each death. Of memory the kernel keeps only the peak of
//! single processes, so what several hold at once is sampled.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use muster_model::Seconds;
use muster_model::usage::{Range, TaskUsage, Usage};
use nix::sys::resource::{UsageWho, getrusage};
use nix::unistd::{Pid, SysconfVar, sysconf};

use super::family;

/// The pause between samples starts at this and doubles, so that short steps are seen and long ones hardly disturbed.
const FIRST_PAUSE: Duration = Duration::from_millis(750);
/// The pause is at least this many times as long as a sample takes.
const LEAST_IDLENESS: u32 = 1000;

/// Of one process with the children that it has waited for, or the sum of several.
#[derive(Clone, Copy, Default)]
struct Amounts {
    cpu_micros: u64,
    resident_bytes: u64,
    virtual_bytes: u64,
    page_faults: u64,
    read_bytes: u64,
    written_bytes: u64,
}

pub struct Meter {
    /// The most that has been seen of each rank.
    ranks: BTreeMap<u32, Amounts>,
    totals: Usage,
    /// The supervisor's own I/O counts, to which the kernel adds those of each child that it reaps.
    own_io: Option<File>,
    next_sample: Option<Instant>,
    pause: Duration,
    longest_pause: Duration,
}

impl Meter {
    pub fn new(sample_every: Seconds) -> Self {
        Self {
            ranks: BTreeMap::new(),
            totals: Usage::default(),
            own_io: None,
            next_sample: (sample_every.0 > 0).then(|| Instant::now() + FIRST_PAUSE),
            pause: FIRST_PAUSE,
            longest_pause: Duration::from_secs(sample_every.0.into()),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_sample
    }

    /// Bytes read and written so far, the first as it will be after this reading of them.
    pub fn io_so_far(&mut self) -> [u64; 2] {
        self.io_counts().map_or([0; 2], |([read, written], length)| [read + length, written])
    }

    /// A child has been reaped, and nothing else was read or written since `io_before`.
    pub fn note_death(&mut self, rank: Option<u32>, used: &libc::rusage, io_before: [u64; 2]) {
        let [read, written] = self.io_counts().map_or([0; 2], |(counts, _)| counts);
        let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
        let (user_micros, system_micros) = (micros(used.ru_utime), micros(used.ru_stime));
        let (read_bytes, written_bytes) =
            (read.saturating_sub(io_before[0]), written.saturating_sub(io_before[1]));
        // The kernel starts a child's peak from its parent's, so below that a sample says more.
        let is_inherited =
            || getrusage(UsageWho::RUSAGE_SELF).is_ok_and(|own| used.ru_maxrss <= own.max_rss());
        let is_sampled = rank.is_none_or(|rank| self.ranks.contains_key(&rank));
        let peak_memory_bytes = if is_sampled && is_inherited() { 0 } else { used.ru_maxrss as u64 * 1024 };
        self.totals.merge(&Usage {
            user_micros,
            system_micros,
            peak_memory_bytes,
            read_bytes,
            written_bytes,
            tasks: None,
        });
        let amounts = Amounts {
            cpu_micros: user_micros + system_micros,
            resident_bytes: peak_memory_bytes,
            virtual_bytes: 0,
            page_faults: used.ru_majflt as u64,
            read_bytes,
            written_bytes,
        };
        rank.into_iter().for_each(|rank| self.raise(rank, amounts));
    }

    pub fn sample_if_due(&mut self, tasks: &HashMap<Pid, u32>) {
        let began = Instant::now();
        if self.next_sample.is_some_and(|due| began >= due) {
            self.sample(tasks);
            self.pause = (self.pause * 2).min(self.longest_pause);
            self.next_sample = Some(
                Instant::now() + self.pause.max(began.elapsed() * LEAST_IDLENESS).min(self.longest_pause),
            );
        }
    }

    /// Returns the processes that it has found. An orphan counts for the step, and for no task.
    pub fn sample(&mut self, tasks: &HashMap<Pid, u32>) -> Vec<Pid> {
        let (processes, mut rank_of) = (family::glance(), tasks.clone());
        let (mut sums, mut resident) = (BTreeMap::<u32, Amounts>::new(), 0);
        for (pid, (parent, amounts)) in processes.iter().filter_map(|&pid| Some((pid, Amounts::of(pid)?))) {
            resident += amounts.resident_bytes;
            let Some(&rank) = rank_of.get(&pid).or(rank_of.get(&parent)) else { continue };
            rank_of.insert(pid, rank);
            sums.entry(rank).or_default().combine(amounts, u64::saturating_add);
        }
        self.totals.peak_memory_bytes = self.totals.peak_memory_bytes.max(resident);
        sums.into_iter().for_each(|(rank, amounts)| self.raise(rank, amounts));
        processes
    }

    pub fn usage(&self) -> Usage {
        let mut usage = self.totals.clone();
        for (&rank, amounts) in &self.ranks {
            usage.add_tasks(&TaskUsage {
                count: 1,
                cpu_micros: Range::of(rank, amounts.cpu_micros),
                resident_bytes: Range::of(rank, amounts.resident_bytes),
                virtual_bytes: Range::of(rank, amounts.virtual_bytes),
                page_faults: Range::of(rank, amounts.page_faults),
                read_bytes: Range::of(rank, amounts.read_bytes),
                written_bytes: Range::of(rank, amounts.written_bytes),
            });
        }
        usage
    }

    fn raise(&mut self, rank: u32, amounts: Amounts) {
        self.ranks.entry(rank).or_default().combine(amounts, u64::max);
    }

    /// With the length of their text.
    fn io_counts(&mut self) -> Option<([u64; 2], u64)> {
        self.own_io = self.own_io.take().or_else(|| File::open("/proc/self/io").ok());
        let mut buffer = [0; 512];
        let length = self.own_io.as_ref()?.read_at(&mut buffer, 0).ok()?;
        Some((io_counts(str::from_utf8(&buffer[..length]).ok()?)?, length as u64))
    }
}

impl Amounts {
    /// With its parent. The positions are those of proc_pid_stat(5).
    fn of(pid: Pid) -> Option<(Pid, Self)> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let fields: Vec<u64> = family::stat_fields(&stat)?.map(|field| field.parse().unwrap_or(0)).collect();
        let sum = |first: usize, last: usize| Some(fields.get(first - 3..=last - 3)?.iter().sum::<u64>());
        let setting = |name| Some(sysconf(name).ok()?? as u64);
        let io = fs::read_to_string(format!("/proc/{pid}/io")).ok();
        let [read_bytes, written_bytes] = io.as_deref().and_then(io_counts).unwrap_or_default();
        let amounts = Self {
            cpu_micros: sum(14, 17)? * 1_000_000 / setting(SysconfVar::CLK_TCK)?,
            resident_bytes: sum(24, 24)? * setting(SysconfVar::PAGE_SIZE)?,
            virtual_bytes: sum(23, 23)?,
            page_faults: sum(12, 13)?,
            read_bytes,
            written_bytes,
        };
        Some((Pid::from_raw(sum(4, 4)? as i32), amounts))
    }

    fn combine(&mut self, other: Self, how: fn(u64, u64) -> u64) {
        *self = Self {
            cpu_micros: how(self.cpu_micros, other.cpu_micros),
            resident_bytes: how(self.resident_bytes, other.resident_bytes),
            virtual_bytes: how(self.virtual_bytes, other.virtual_bytes),
            page_faults: how(self.page_faults, other.page_faults),
            read_bytes: how(self.read_bytes, other.read_bytes),
            written_bytes: how(self.written_bytes, other.written_bytes),
        };
    }
}

fn io_counts(text: &str) -> Option<[u64; 2]> {
    let count = |key| text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok());
    Some([count("rchar: ")?, count("wchar: ")?])
}
