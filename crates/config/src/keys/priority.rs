//! The values of the keys for accounts and priority.

use muster_model::{Real, Seconds, TimeLimit, Tres};

use crate::report::{Outcome, Problem, error};
use crate::table::{Key, Table, flag, set};
use crate::value::{UNSET, items, number, one_of, time_limit};
use crate::{Config, Enforce, PriorityType, ResetPeriod, Severity, TresWeights};

type K = Key<Config>;

pub(super) const TYPE: Table<Config> = &[
    set!("priority/basic", priority.written_kind, |_| Ok(Some(PriorityType::Basic)))
        .shown(|it| (it.priority.kind() == PriorityType::Basic).then(String::new)),
    set!("priority/multifactor|priority/multifactor2", priority.written_kind, |_| {
        Ok(Some(PriorityType::Multifactor))
    })
    .shown(|it| (it.priority.kind() == PriorityType::Multifactor).then(String::new)),
    set!("priority/responsive", priority.written_kind, |_| Ok(Some(PriorityType::Responsive)))
        .shown(|it| (it.priority.kind() == PriorityType::Responsive).then(String::new)),
];

pub(super) const FLAGS: Table<Config> = &[
    flag!("ACCRUE_ALWAYS", priority.flags.accrue_always),
    flag!("CALCULATE_RUNNING", priority.flags.calculate_running),
    flag!("DEPTH_OBLIVIOUS", priority.flags.depth_oblivious),
    K::given("FAIR_TREE"),
    flag!("NO_FAIR_TREE", priority.flags.no_fair_tree),
    flag!("INCR_ONLY", priority.flags.increase_only),
    flag!("MAX_TRES", priority.flags.max_tres),
    K::with("NO_NORMAL_ALL", |it, _| {
        let flags = &mut it.priority.flags;
        (flags.raw_association, flags.raw_partition, flags.raw_qos, flags.raw_tres) =
            (true, true, true, true);
        Ok(())
    }),
    flag!("NO_NORMAL_ASSOC", priority.flags.raw_association),
    flag!("NO_NORMAL_PART", priority.flags.raw_partition),
    flag!("NO_NORMAL_QOS", priority.flags.raw_qos),
    flag!("NO_NORMAL_TRES", priority.flags.raw_tres),
    flag!("SMALL_RELATIVE_TO_TIME", priority.flags.small_relative_to_time),
    K::missing("MAX_TRES_GRES", "billing is the sum of all resources, or with MAX_TRES the greatest"),
];

/// A row for a word of AccountingStorageEnforce, with the words that it implies.
macro_rules! enforces {
    ($names:literal, $shown:ident $(, $implied:ident)*) => {
        K::with($names, |it, _| {
            let enforce = it.accounting.enforce.get_or_insert_default();
            enforce.$shown = true;
            $(enforce.$implied = true;)*
            Ok(())
        })
        .shown(|it| it.accounting.demanded().$shown.then(String::new))
    };
}

pub(super) const ENFORCE: Table<Config> = &[
    K::with("none|0|no", |it, _| {
        it.accounting.enforce.get_or_insert_default();
        Ok(())
    })
    .shown(|it| (it.accounting.demanded() == Enforce::default()).then(String::new)),
    enforces!("all", associations, limits, qos, safe, wckeys).shown(|_| None),
    enforces!("associations|association|assoc|1", associations),
    enforces!("limits|limit|2", limits, associations),
    enforces!("qos", qos, associations),
    enforces!("safe", safe, limits, associations),
    enforces!("wckeys|wckey", wckeys, associations),
    K::missing("nojobs nosteps", "Muster records every job and step"),
];

pub(super) const RESET_PERIODS: [(&str, ResetPeriod); 7] = [
    ("NONE", ResetPeriod::Never),
    ("NOW", ResetPeriod::Now),
    ("DAILY", ResetPeriod::Daily),
    ("WEEKLY", ResetPeriod::Weekly),
    ("MONTHLY", ResetPeriod::Monthly),
    ("QUARTERLY", ResetPeriod::Quarterly),
    ("YEARLY", ResetPeriod::Yearly),
];

/// Resources that Slurm can name and that no job is ever allocated.
const UNWEIGHABLE: [&str; 6] = ["energy", "vmem", "pages", "fs/", "bb/", "ic/"];
const MOST_WEIGHT: f64 = 1e12;

pub(super) fn reset_period(text: &str) -> Outcome<ResetPeriod> {
    one_of(text, &RESET_PERIODS)
}

pub(super) fn show_reset_period(config: &Config) -> Option<String> {
    let period = RESET_PERIODS.iter().find(|(_, period)| *period == config.priority.reset_period);
    period.map(|(word, _)| word.to_string())
}

pub(super) fn span(text: &str) -> Outcome<Seconds> {
    match time_limit(text)? {
        TimeLimit::Finite(span) => Ok(span),
        TimeLimit::Unlimited => Err(error(format!("{text:?} is not a length of time"))),
    }
}

pub(super) fn period(text: &str) -> Outcome<Seconds> {
    Some(span(text)?).filter(|span| span.0 > 0).ok_or_else(|| error("it has to be a minute or more"))
}

pub(super) fn dampening(text: &str) -> Outcome<u16> {
    number(text, 1..=u16::MAX)
}

pub(super) fn show_weights(weights: &Option<TresWeights>) -> Option<String> {
    Some(weights.as_ref().map_or(UNSET, |weights| &weights.text).into())
}

/// `CPU=1.0,Mem=0.25G,GRES/gpu=2`.
pub(super) fn set_weights(slot: &mut Option<TresWeights>, text: &str) -> Outcome {
    let (mut each, mut unweighed) = (Vec::new(), Vec::new());
    for item in items(text).filter(|item| *item != UNSET) {
        let (name, weight) =
            item.split_once('=').ok_or_else(|| error(format!("{item:?} is not TRES=WEIGHT")))?;
        if UNWEIGHABLE.iter().any(|kind| name.to_lowercase().starts_with(kind)) {
            unweighed.push(name);
            continue;
        }
        let tres: Tres = name.parse()?;
        each.retain(|(earlier, _)| *earlier != tres);
        each.push((tres.clone(), weight_of(&tres, weight.trim())?));
    }
    each.sort_by(|one, other| one.0.cmp(&other.0));
    *slot = (!each.is_empty()).then(|| TresWeights { text: text.into(), each });
    match unweighed.join(", ") {
        names if names.is_empty() => Ok(()),
        names => Err(Problem(Severity::NoEffect, format!("no job is allocated any {names}"))),
    }
}

/// A unit says how much of the resource the weight is for.
fn weight_of(tres: &Tres, text: &str) -> Outcome<Real> {
    let unit = text.chars().last().and_then(|last| "KMGTP".find(last.to_ascii_uppercase()));
    let base = if *tres == Tres::Memory { 2 } else { 0 };
    let (digits, power) = unit.map_or((text, 0), |unit| (&text[..text.len() - 1], unit as i32 + 1 - base));
    let weight = digits.parse::<f64>().ok().filter(|weight| weight.abs() <= MOST_WEIGHT);
    let weight = weight.ok_or_else(|| error(format!("{text:?} is not a weight for {tres}")))?;
    Ok(Real(weight / 1024f64.powi(power)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_scales_a_weight_to_the_base_unit() {
        let mut weights = None;
        set_weights(&mut weights, "GRES/gpu=2, Mem=0.25G,CPU=1.0,license/a=1K").unwrap();
        let each: Vec<_> = weights.unwrap().each.iter().map(|(tres, it)| (tres.to_string(), it.0)).collect();
        let expected = [("cpu", 1.0), ("mem", 0.25 / 1024.0), ("gres/gpu", 2.0), ("license/a", 1.0 / 1024.0)];
        assert_eq!(each, expected.map(|(name, weight)| (name.to_string(), weight)));
        for text in ["cpu", "cpu=x", "cpu=NaN", "cpu=inf", "gpu=1"] {
            assert!(set_weights(&mut None, text).is_err(), "{text}");
        }
    }
}
