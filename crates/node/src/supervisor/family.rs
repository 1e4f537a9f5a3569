//! Finding and signalling every process of a step.
//!
//! This reads all of /proc, so it is kept off the path of a step that ends by itself and leaves nothing.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use nix::unistd::{Pid, getpid};

/// A process as /proc showed it.
struct Entry {
    pid: Pid,
    parent: Pid,
    session: Pid,
    is_zombie: bool,
}

/// Every process below this one, parents first. Orphans count, because the supervisor adopts them.
pub fn descendants() -> Vec<Pid> {
    descendants_but(|_| false)
}

/// Without the processes that are spared, and theirs.
pub fn descendants_but(is_spared: impl Fn(Pid) -> bool) -> Vec<Pid> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    let others = processes().filter(|entry| !is_spared(entry.pid));
    others.for_each(|entry| children.entry(entry.parent).or_default().push(entry.pid));
    walk(|parent| children.remove(&parent).unwrap_or_default())
}

/// As [`descendants`], for measuring. Where the kernel lists each thread's children, the cost does not grow with
/// other jobs' processes, and one may be missed while its siblings exit.
pub fn glance() -> Vec<Pid> {
    if !std::path::Path::new("/proc/thread-self/children").exists() {
        return descendants();
    }
    walk(|parent| {
        let threads = std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
        let lists: String =
            threads.filter_map(|it| std::fs::read_to_string(it.path().join("children")).ok()).collect();
        lists.split_whitespace().filter_map(|pid| pid.parse().ok().map(Pid::from_raw)).collect()
    })
}

fn walk(mut children_of: impl FnMut(Pid) -> Vec<Pid>) -> Vec<Pid> {
    let mut found = children_of(getpid());
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children_of(parent));
        next += 1;
    }
    found
}

/// Stops every descendant, and those that they forked while it was being done.
pub fn freeze() {
    const MOST_ROUNDS: usize = 100;
    let mut stopped = HashSet::new();
    for _ in 0..MOST_ROUNDS {
        let fresh: Vec<Pid> = descendants().into_iter().filter(|&pid| stopped.insert(pid)).collect();
        if fresh.is_empty() {
            return;
        }
        signal(&fresh, libc::SIGSTOP);
    }
}

/// By number, since real-time signals have no names. A process that has just gone is no error.
#[expect(unsafe_code, reason = "nix knows only the named signals")]
pub fn signal(processes: &[Pid], number: i32) {
    for pid in processes {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(pid.as_raw(), number) };
    }
}

/// Ends what a supervisor that was itself killed has left behind, and returns once that is gone.
pub fn kill_session(session: Pid) {
    loop {
        let members = processes().filter(|entry| entry.session == session && !entry.is_zombie);
        let members: Vec<Pid> = members.map(|entry| entry.pid).collect();
        if members.is_empty() {
            return;
        }
        signal(&members, libc::SIGKILL);
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn processes() -> impl Iterator<Item = Entry> {
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|folder| {
        let pid = Pid::from_raw(folder.file_name().to_str()?.parse().ok()?);
        parse(pid, &std::fs::read(folder.path().join("stat")).ok()?)
    })
}

/// A process chooses its own name, which may hold anything, so fields are counted from the last parenthesis.
pub fn stat_fields(stat: &[u8]) -> Option<impl Iterator<Item = &str>> {
    Some(str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_ascii_whitespace())
}

fn parse(pid: Pid, stat: &[u8]) -> Option<Entry> {
    let mut fields = stat_fields(stat)?;
    let is_zombie = fields.next()? == "Z";
    let mut ids = fields.map(|field| field.parse().ok().map(Pid::from_raw));
    Some(Entry { pid, is_zombie, parent: ids.next()??, session: ids.nth(1)?? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_hide_behind_its_name() {
        let entry = parse(Pid::from_raw(9), b"9 (\xff) Z 1 1 1\n) S 7 8 6 0 -1").unwrap();
        assert_eq!((entry.parent.as_raw(), entry.session.as_raw(), entry.is_zombie), (7, 6, false));
    }
}
