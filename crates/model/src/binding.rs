//! What `--cpu-bind`, `--mem-bind` and `--gpu-bind` ask for.

use std::str::FromStr;

use minicbor::{Decode, Encode};

use crate::frequency::CpuFrequency;
use crate::{IdSet, ParseError};

/// The most entries of a list, and one more than the highest CPU, domain or GPU in it.
const MOST: u32 = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Bindings {
    #[n(0)]
    pub cpus: Binding<CpuBind>,
    #[n(1)]
    pub memory: Binding<MemoryBind>,
    #[n(2)]
    pub gpus: Binding<GpuBind>,
    /// The speed of the CPUs that they are bound to.
    #[n(3)]
    pub frequency: Option<CpuFrequency>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Binding<K> {
    /// Unset, the site and the other options decide.
    #[n(0)]
    pub kind: Option<K>,
    #[n(1)]
    pub verbose: bool,
    /// Of memory: other domains may serve when these are full.
    #[n(2)]
    pub prefer: bool,
}

/// A list has an entry for each task of a node, and is used again from its start if it is too short.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum CpuBind {
    #[n(0)]
    None,
    #[n(1)]
    Threads,
    #[n(2)]
    Cores,
    #[n(3)]
    Sockets,
    /// NUMA domains.
    #[n(4)]
    Domains,
    #[n(5)]
    DomainByRank,
    #[n(6)]
    CpuList(#[n(0)] Vec<IdSet>),
    #[n(7)]
    DomainList(#[n(0)] Vec<IdSet>),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum MemoryBind {
    #[n(0)]
    None,
    #[n(1)]
    Local,
    #[n(2)]
    ByRank,
    #[n(3)]
    List(#[n(0)] Vec<IdSet>),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum GpuBind {
    #[n(0)]
    None,
    #[n(1)]
    Closest,
    #[n(2)]
    PerTask(#[n(0)] u32),
    /// One GPU for each group of so many tasks.
    #[n(3)]
    Single(#[n(0)] u32),
    #[n(4)]
    List(#[n(0)] Vec<IdSet>),
}

pub trait Kind: Sized {
    const CHOICES: &str;
    const TAKES_PREFER: bool = false;

    /// `None` for a word that it does not know. `value` is what follows the colon.
    fn read(word: &str, value: &str) -> Result<Option<Self>, ParseError>;
}

impl Kind for CpuBind {
    const CHOICES: &str = "none, threads, cores, sockets, ldoms, rank_ldom, map_cpu:LIST, mask_cpu:LIST, \
                           map_ldom:LIST, mask_ldom:LIST";

    fn read(word: &str, value: &str) -> Result<Option<Self>, ParseError> {
        Ok(Some(match (word, value) {
            ("none" | "no", "") => Self::None,
            ("threads" | "thread" | "rank", "") => Self::Threads,
            ("cores" | "core", "") => Self::Cores,
            ("sockets" | "socket", "") => Self::Sockets,
            ("ldoms" | "ldom", "") => Self::Domains,
            ("rank_ldom", "") => Self::DomainByRank,
            ("map_cpu" | "mapcpu", _) => Self::CpuList(list(value, single)?),
            ("mask_cpu" | "maskcpu", _) => Self::CpuList(list(value, mask)?),
            ("map_ldom", _) => Self::DomainList(list(value, single)?),
            ("mask_ldom", _) => Self::DomainList(list(value, mask)?),
            _ => return Ok(None),
        }))
    }
}

impl Kind for MemoryBind {
    const CHOICES: &str = "none, local, rank, map_mem:LIST, mask_mem:LIST, prefer";
    const TAKES_PREFER: bool = true;

    fn read(word: &str, value: &str) -> Result<Option<Self>, ParseError> {
        Ok(Some(match (word, value) {
            ("none" | "no", "") => Self::None,
            ("local", "") => Self::Local,
            ("rank", "") => Self::ByRank,
            ("map_mem", _) => Self::List(list(value, single)?),
            ("mask_mem", _) => Self::List(list(value, mask)?),
            _ => return Ok(None),
        }))
    }
}

impl Kind for GpuBind {
    const CHOICES: &str = "none, closest, per_task:N, single:N, map_gpu:LIST, mask_gpu:LIST";

    fn read(word: &str, value: &str) -> Result<Option<Self>, ParseError> {
        Ok(Some(match (word, value) {
            ("none" | "no", "") => Self::None,
            ("closest", "") => Self::Closest,
            ("per_task", _) => Self::PerTask(count(value)?),
            ("single", "") => Self::Single(1),
            ("single", _) => Self::Single(count(value)?),
            ("map_gpu" | "map", _) => Self::List(list(value, single)?),
            ("mask_gpu" | "mask", _) => Self::List(list(value, mask)?),
            _ => return Ok(None),
        }))
    }
}

impl<K> Default for Binding<K> {
    fn default() -> Self {
        Self { kind: None, verbose: false, prefer: false }
    }
}

impl<K: Kind> FromStr for Binding<K> {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut binding = Self::default();
        for item in items(&text.to_ascii_lowercase()) {
            match item.split_once([':', '=']).unwrap_or((&item, "")) {
                ("verbose" | "v", "") => binding.verbose = true,
                ("quiet" | "q", "") => binding.verbose = false,
                ("prefer" | "p", "") if K::TAKES_PREFER => binding.prefer = true,
                // These concern the cache of a processor that is no longer made.
                ("sort" | "nosort", "") if K::TAKES_PREFER => {}
                (word, value) => {
                    let unknown =
                        || ParseError(format!("{item:?} is none of verbose, quiet, {}", K::CHOICES));
                    binding.kind = Some(K::read(word, value)?.ok_or_else(unknown)?);
                }
            }
        }
        Ok(binding)
    }
}

/// Commas part both the items and the entries of a list, and no item's word is made of hexadecimal digits.
fn items(text: &str) -> Vec<String> {
    let mut items: Vec<String> = Vec::new();
    for piece in text.split(',').map(str::trim).filter(|piece| !piece.is_empty()) {
        match items.last_mut() {
            Some(last) if piece.bytes().all(|byte| byte.is_ascii_hexdigit() || b"x*".contains(&byte)) => {
                last.extend([",", piece]);
            }
            _ => items.push(piece.into()),
        }
    }
    items
}

fn list(text: &str, entry: fn(&str) -> Option<IdSet>) -> Result<Vec<IdSet>, ParseError> {
    let mut entries = Vec::new();
    for piece in text.split(',') {
        let (value, times) = piece.split_once('*').unwrap_or((piece, "1"));
        let invalid = || ParseError(format!("{value:?} does not name numbers below {MOST}"));
        entries.extend(std::iter::repeat_n(entry(value).ok_or_else(invalid)?, count(times)? as usize));
        if entries.len() > MOST as usize {
            return Err(ParseError(format!("a list may have {MOST} entries at most")));
        }
    }
    Ok(entries)
}

fn count(text: &str) -> Result<u32, ParseError> {
    let count = text.parse().ok().filter(|count| (1..=MOST).contains(count));
    count.ok_or_else(|| ParseError(format!("{text:?} is not a count from 1 to {MOST}")))
}

fn single(text: &str) -> Option<IdSet> {
    let id = text.strip_prefix("0x").map_or(text.parse(), |digits| u32::from_str_radix(digits, 16));
    Some([id.ok().filter(|&id| id < MOST)?].into_iter().collect())
}

fn mask(text: &str) -> Option<IdSet> {
    let digits = text.trim_start_matches("0x").trim_start_matches('0');
    let mut ids = IdSet::default();
    for (digit, first) in digits.chars().rev().zip((0..MOST).step_by(4)) {
        let bits = digit.to_digit(16)?;
        ids.extend((0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| first + bit));
    }
    Some(ids).filter(|ids| !ids.is_empty() && digits.len() <= MOST as usize / 4)
}

/// As `0x1F`.
pub fn show_mask(ids: &IdSet) -> String {
    let mut digits = vec![0; ids.iter().last().unwrap_or(0) as usize / 4 + 1];
    ids.iter().for_each(|id| digits[id as usize / 4] |= 1 << (id % 4));
    digits.iter().rev().fold("0x".into(), |text: String, digit: &u8| format!("{text}{digit:X}"))
}

/// The part of `--tres-bind` that concerns GPUs, which has to be all of it.
pub fn gpu_part(tres_bind: &str) -> Result<Binding<GpuBind>, ParseError> {
    let part = tres_bind.trim().trim_start_matches("gres/").strip_prefix("gpu:");
    let only_gpus = || ParseError::new("only GPUs can be bound, as in gres/gpu:closest");
    part.filter(|part| !part.contains('+')).ok_or_else(only_gpus)?.parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masks(text: &str) -> Result<String, ParseError> {
        let Some(CpuBind::CpuList(list)) = text.parse::<Binding<CpuBind>>()?.kind else { panic!("{text}") };
        Ok(list.iter().map(show_mask).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn lists_repeat_and_end_at_the_next_word() {
        assert_eq!(masks("MAP_CPU:0*2,0x4,verbose").unwrap(), "0x1 0x1 0x10");
        assert_eq!(masks("v,mask_cpu=f0,0x10000000000000001,e*1").unwrap(), "0xF0 0x10000000000000001 0xE");
        assert_eq!("q".parse(), Ok(Binding::<CpuBind>::default()));
        assert_eq!(gpu_part("gres/gpu:verbose,single:2").unwrap().kind, Some(GpuBind::Single(2)));
    }

    #[test]
    fn slips_and_excess_are_refused() {
        for text in
            ["map_cpu:", "mask_cpu:0", "map_cpu:4096", "map_cpu:1*0", "map_cpu:1*4096,2", "cores,1", "p"]
        {
            assert!(text.parse::<Binding<CpuBind>>().is_err(), "{text}");
        }
        assert!(gpu_part("gres/nic:closest").is_err());
    }
}
