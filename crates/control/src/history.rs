//! What may be asked of the history. A store answers, on the thread of whoever asks.

use foldhash::{HashMap, HashSet};
use muster_model::history::{AttemptId, Capacity, Chronicle, Load, Party, Period, StepEntry, Use};
use muster_model::{BlobId, Bytes, Job, JobId, JobRef, Text, Time, Uid};
use muster_wire::request::Refusal;

/// Gets each attempt that was found, and ends the search with an error.
pub type Visit<'a> = &'a mut dyn FnMut(Chronicle) -> Result<(), Refusal>;

/// It has all that had left memory when a snapshot was taken, and maybe some that left since.
pub trait History {
    /// Every attempt of a job, of an array or of some of its tasks, and maybe others of that array.
    fn named(&self, job: &JobRef, with_steps: bool, visit: Visit) -> Result<(), Refusal>;

    /// Every attempt that ended in `period` or later, and was eligible or had ended by its last second.
    fn during(
        &self,
        period: Period,
        owners: Option<&[Uid]>,
        with_steps: bool,
        visit: Visit,
    ) -> Result<(), Refusal>;

    /// The uids under which a user of this name has had jobs.
    fn uids(&self, user: &Text) -> Result<Vec<Uid>, Refusal>;

    /// The finished steps of an attempt, which may still be running.
    fn steps(&self, attempt: AttemptId) -> Result<Vec<StepEntry>, Refusal>;

    /// A script or an environment, of a live job or kept by `AccountingStoreFlags`.
    fn blob(&self, id: BlobId) -> Result<Option<Bytes>, Refusal>;

    /// For a period of whole hours. `live` has the attempts that the asker could count itself.
    fn sums(&self, period: Period, live: &[AttemptId]) -> Result<Sums, Refusal>;

    /// Those that are over, and overlap the period.
    fn outages(&self, period: Period, visit: &mut dyn FnMut(muster_model::Outage)) -> Result<(), Refusal>;

    /// The last attempt of each retired job that has one of these ids, or is a task of such an array.
    fn recall(&self, ids: &[JobId]) -> Result<Vec<Job>, Refusal>;
}

#[derive(Debug, Default)]
pub struct Sums {
    pub uses: HashMap<Party, Use>,
    /// By the start of each hour.
    pub loads: HashMap<Time, Load>,
    /// Each holds from its time until the next. The first may begin before the period.
    pub capacities: Vec<(Time, Capacity)>,
    /// Those of the live attempts that are in these sums already.
    pub counted: HashSet<AttemptId>,
}
