//! The rows that the book and the usage are stored in.

use std::collections::{BTreeMap, BTreeSet};

use minicbor::{Decode, Encode};
use muster_model::{Shared, Text, Time, Uid};

use crate::{Book, Habit, Meter, Turnover, Usage, UsageChange, Used};

/// The book changes seldom, and is stored whole. Every job changes some readings, so each has a row.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Row {
    #[n(0)]
    Book(#[n(0)] Book),
    #[n(1)]
    Settled(#[n(0)] Time),
    #[n(2)]
    Reading(#[n(0)] Meter, #[n(1)] Shared<Used>),
    #[n(10)]
    Habit(#[n(0)] Uid, #[n(1)] Shared<Habit>),
    #[n(11)]
    Turnovers(#[n(0)] Shared<BTreeMap<Text, Turnover>>),
}

/// The rows that have changed since they were last stored.
#[derive(Clone, Debug, Default)]
pub struct Unsaved {
    pub book: bool,
    settled: bool,
    meters: BTreeSet<Meter>,
    habits: BTreeSet<Uid>,
}

impl Row {
    pub fn restore(self, book: &mut Book, usage: &mut Usage) {
        match self {
            Self::Book(stored) => *book = stored,
            Self::Settled(at) => usage.settled = at,
            Self::Habit(user, habit) => drop(usage.habits.users.insert(user, habit)),
            Self::Turnovers(all) => usage.habits.partitions = all,
            Self::Reading(meter, used) => drop(usage.readings.insert(meter, used)),
        }
    }
}

impl Unsaved {
    /// To be called before the change is applied, since it may remove readings.
    pub fn note(&mut self, change: &UsageChange, usage: &Usage) {
        match change {
            UsageChange::Added(meters, _) | UsageChange::Removed(meters, _) => self.meters.extend(meters),
            UsageChange::Learned(lesson) => self.habits.extend([lesson.user]),
            UsageChange::Settled { .. } => {
                self.settled = true;
                self.meters.extend(usage.readings.keys());
            }
        }
    }

    /// Each row by its number. `None` is one to delete.
    pub fn rows(self, book: &Book, usage: &Usage) -> Vec<(i64, Option<Row>)> {
        let whole = [
            self.book.then(|| (0, Some(Row::Book(book.clone())))),
            self.settled.then_some((1, Some(Row::Settled(usage.settled)))),
            (!self.habits.is_empty()).then(|| (-1, Some(Row::Turnovers(usage.habits.partitions.clone())))),
        ];
        let habit = |user: Uid| {
            (
                -2 - i64::from(user.0),
                usage.habits.users.get(&user).map(|habit| Row::Habit(user, habit.clone())),
            )
        };
        let reading = |meter: Meter| {
            let number = match meter {
                Meter::Association(id) => 2 + 2 * i64::from(id),
                Meter::Qos(id) => 3 + 2 * i64::from(id),
            };
            (number, usage.readings.get(&meter).map(|used| Row::Reading(meter, used.clone())))
        };
        let parts = self.meters.into_iter().map(reading).chain(self.habits.into_iter().map(habit));
        whole.into_iter().flatten().chain(parts).collect()
    }
}

/// Lets persistent maps stand in stored records.
pub(crate) mod map {
    use imbl::OrdMap;
    use minicbor::{Decode, Decoder, Encode, Encoder};

    pub fn encode<C, W: minicbor::encode::Write, K: Ord + Encode<C>, V: Encode<C>>(
        map: &OrdMap<K, V>,
        encoder: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), minicbor::encode::Error<W::Error>> {
        encoder.map(map.len() as u64)?;
        for (key, value) in map {
            encoder.encode_with(key, context)?.encode_with(value, context)?;
        }
        Ok(())
    }

    pub fn decode<'b, C, K: Ord + Clone + Decode<'b, C>, V: Clone + Decode<'b, C>>(
        decoder: &mut Decoder<'b>,
        context: &mut C,
    ) -> Result<OrdMap<K, V>, minicbor::decode::Error> {
        decoder.map_iter_with::<C, K, V>(context)?.collect()
    }
}
