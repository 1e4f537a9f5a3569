//! What a step has used, and the fields in which `sacct` and `sstat` show it.

use minicbor::{Decode, Encode};

use crate::Seconds;

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Usage {
    #[n(0)]
    pub user_micros: u64,
    #[n(1)]
    pub system_micros: u64,
    /// Of all the step's processes together, on the node where that was most.
    #[n(2)]
    pub peak_memory_bytes: u64,
    /// Through `read` and its relatives, whether or not a disk was behind it.
    #[n(3)]
    pub read_bytes: u64,
    #[n(4)]
    pub written_bytes: u64,
    /// `None` if no task has run.
    #[n(5)]
    pub tasks: Option<Box<TaskUsage>>,
}

/// How the use is spread over the tasks, each counted with the processes that it started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct TaskUsage {
    #[n(0)]
    pub count: u32,
    #[n(1)]
    pub cpu_micros: Range,
    #[n(2)]
    pub resident_bytes: Range,
    #[n(3)]
    pub virtual_bytes: Range,
    /// Those that had to wait for a disk.
    #[n(4)]
    pub page_faults: Range,
    #[n(5)]
    pub read_bytes: Range,
    #[n(6)]
    pub written_bytes: Range,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Range {
    #[n(0)]
    pub least: Mark,
    #[n(1)]
    pub most: Mark,
    #[n(2)]
    pub total: u64,
}

/// One task's amount.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Mark {
    #[n(0)]
    pub amount: u64,
    #[n(1)]
    pub rank: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    Cpu,
    Resident,
    Virtual,
    Pages,
    Read,
    Written,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    Most,
    MostNode,
    MostTask,
    Least,
    LeastNode,
    LeastTask,
    Mean,
    Total,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    One(Quantity, Statistic),
    /// As `cpu=00:01:00,fs/disk=10,mem=4K`.
    In(Statistic),
    Out(Statistic),
}

pub struct Field {
    pub name: &'static str,
    pub width: usize,
    pub figure: Figure,
}

/// In the order of `sstat`'s default columns.
#[rustfmt::skip]
pub const FIELDS: &[Field] = {
    use {Figure::*, Quantity::*, Statistic::*};
    const fn field(name: &'static str, width: usize, figure: Figure) -> Field {
        Field { name, width, figure }
    }
    &[
        field("MaxVMSize", 10, One(Virtual, Most)),
        field("MaxVMSizeNode", 14, One(Virtual, MostNode)),
        field("MaxVMSizeTask", 14, One(Virtual, MostTask)),
        field("AveVMSize", 10, One(Virtual, Mean)),
        field("MaxRSS", 10, One(Resident, Most)),
        field("MaxRSSNode", 10, One(Resident, MostNode)),
        field("MaxRSSTask", 10, One(Resident, MostTask)),
        field("AveRSS", 10, One(Resident, Mean)),
        field("MaxPages", 8, One(Pages, Most)),
        field("MaxPagesNode", 12, One(Pages, MostNode)),
        field("MaxPagesTask", 14, One(Pages, MostTask)),
        field("AvePages", 10, One(Pages, Mean)),
        field("MinCPU", 10, One(Cpu, Least)),
        field("MinCPUNode", 10, One(Cpu, LeastNode)),
        field("MinCPUTask", 10, One(Cpu, LeastTask)),
        field("AveCPU", 10, One(Cpu, Mean)),
        field("MaxDiskRead", 12, One(Read, Most)),
        field("MaxDiskReadNode", 15, One(Read, MostNode)),
        field("MaxDiskReadTask", 15, One(Read, MostTask)),
        field("AveDiskRead", 12, One(Read, Mean)),
        field("MaxDiskWrite", 12, One(Written, Most)),
        field("MaxDiskWriteNode", 16, One(Written, MostNode)),
        field("MaxDiskWriteTask", 16, One(Written, MostTask)),
        field("AveDiskWrite", 12, One(Written, Mean)),
        field("TRESUsageInAve", 14, In(Mean)),
        field("TRESUsageInMax", 14, In(Most)),
        field("TRESUsageInMaxNode", 18, In(MostNode)),
        field("TRESUsageInMaxTask", 18, In(MostTask)),
        field("TRESUsageInMin", 14, In(Least)),
        field("TRESUsageInMinNode", 18, In(LeastNode)),
        field("TRESUsageInMinTask", 18, In(LeastTask)),
        field("TRESUsageInTot", 14, In(Total)),
        field("TRESUsageOutAve", 15, Out(Mean)),
        field("TRESUsageOutMax", 15, Out(Most)),
        field("TRESUsageOutMaxNode", 19, Out(MostNode)),
        field("TRESUsageOutMaxTask", 19, Out(MostTask)),
        field("TRESUsageOutMin", 15, Out(Least)),
        field("TRESUsageOutMinNode", 19, Out(LeastNode)),
        field("TRESUsageOutMinTask", 19, Out(LeastTask)),
        field("TRESUsageOutTot", 15, Out(Total)),
    ]
};

impl Usage {
    /// Adds another node's.
    pub fn merge(&mut self, other: &Self) {
        self.user_micros = self.user_micros.saturating_add(other.user_micros);
        self.system_micros = self.system_micros.saturating_add(other.system_micros);
        self.peak_memory_bytes = self.peak_memory_bytes.max(other.peak_memory_bytes);
        self.read_bytes = self.read_bytes.saturating_add(other.read_bytes);
        self.written_bytes = self.written_bytes.saturating_add(other.written_bytes);
        other.tasks.iter().for_each(|tasks| self.add_tasks(tasks));
    }

    pub fn add_tasks(&mut self, more: &TaskUsage) {
        let Some(tasks) = &mut self.tasks else { return self.tasks = Some(Box::new(more.clone())) };
        tasks.count = tasks.count.saturating_add(more.count);
        tasks.cpu_micros.merge(more.cpu_micros);
        tasks.resident_bytes.merge(more.resident_bytes);
        tasks.virtual_bytes.merge(more.virtual_bytes);
        tasks.page_faults.merge(more.page_faults);
        tasks.read_bytes.merge(more.read_bytes);
        tasks.written_bytes.merge(more.written_bytes);
    }

    /// Empty if no task has run. `spell` writes every amount but CPU time, as [`exact_size`] does.
    pub fn show<'n>(
        &self,
        figure: Figure,
        node_of: impl Fn(u32) -> Option<&'n str>,
        spell: impl Fn(Quantity, u64) -> String,
    ) -> String {
        use Quantity::*;
        let Some(tasks) = &self.tasks else { return String::new() };
        let one = |quantity, statistic| {
            let range = tasks.range(quantity);
            let amount = |amount: u64| match quantity {
                Cpu => clock(Seconds((amount / 1_000_000).try_into().unwrap_or(u32::MAX))),
                _ => spell(quantity, amount),
            };
            match statistic {
                Statistic::Most => amount(range.most.amount),
                Statistic::Least => amount(range.least.amount),
                Statistic::Mean => amount(range.total / u64::from(tasks.count.max(1))),
                Statistic::Total => amount(range.total),
                Statistic::MostNode => node_of(range.most.rank).unwrap_or_default().into(),
                Statistic::LeastNode => node_of(range.least.rank).unwrap_or_default().into(),
                Statistic::MostTask => range.most.rank.to_string(),
                Statistic::LeastTask => range.least.rank.to_string(),
            }
        };
        match figure {
            Figure::One(quantity, statistic) => one(quantity, statistic),
            Figure::Out(statistic) => format!("fs/disk={}", one(Written, statistic)),
            Figure::In(statistic) => {
                [("cpu", Cpu), ("fs/disk", Read), ("mem", Resident), ("pages", Pages), ("vmem", Virtual)]
                    .map(|(name, quantity)| format!("{name}={}", one(quantity, statistic)))
                    .join(",")
            }
        }
    }
}

impl TaskUsage {
    fn range(&self, quantity: Quantity) -> Range {
        match quantity {
            Quantity::Cpu => self.cpu_micros,
            Quantity::Resident => self.resident_bytes,
            Quantity::Virtual => self.virtual_bytes,
            Quantity::Pages => self.page_faults,
            Quantity::Read => self.read_bytes,
            Quantity::Written => self.written_bytes,
        }
    }
}

impl Range {
    /// That of a single task.
    pub fn of(rank: u32, amount: u64) -> Self {
        Self { least: Mark { amount, rank }, most: Mark { amount, rank }, total: amount }
    }

    /// Of equal amounts the lowest rank is kept, so the order of the nodes' reports does not matter.
    fn merge(&mut self, other: Self) {
        self.least = std::cmp::min_by_key(self.least, other.least, |mark| (mark.amount, mark.rank));
        self.most = std::cmp::max_by_key(self.most, other.most, |mark| (mark.amount, !mark.rank));
        self.total = self.total.saturating_add(other.total);
    }
}

/// In the largest unit that loses nothing: `3376K`, `2G`, `6000001`.
pub fn exact_size(mut amount: u64) -> String {
    let mut units = ["", "K", "M", "G", "T", "P", "E"].into_iter();
    while amount > 0 && amount.is_multiple_of(1024) {
        amount /= 1024;
        units.next();
    }
    format!("{amount}{}", units.next().unwrap_or_default())
}

fn clock(span: Seconds) -> String {
    match span.parts() {
        [0, hours, minutes, seconds] => format!("{hours:02}:{minutes:02}:{seconds:02}"),
        [days, hours, minutes, seconds] => format!("{days}-{hours:02}:{minutes:02}:{seconds:02}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(rank: u32, seconds: u64, kibibytes: u64) -> Usage {
        let tasks = TaskUsage {
            count: 1,
            cpu_micros: Range::of(rank, seconds * 1_000_000),
            resident_bytes: Range::of(rank, kibibytes << 10),
            ..TaskUsage::default()
        };
        Usage { tasks: Some(tasks.into()), ..Usage::default() }
    }

    #[test]
    fn tasks_add_up_alike_in_any_order() {
        let parts = [task(0, 61, 1024), task(1, 3, 4096), task(2, 3, 4096), Usage::default()];
        let [mut forwards, mut backwards] = [(); 2].map(|()| Usage::default());
        parts.iter().for_each(|part| forwards.merge(part));
        parts.iter().rev().for_each(|part| backwards.merge(part));
        assert_eq!(forwards, backwards);
        let show = |name| {
            let figure = FIELDS.iter().find(|field| field.name == name).unwrap().figure;
            forwards.show(figure, |rank| Some(["a", "b", "c"][rank as usize]), |_, size| exact_size(size))
        };
        assert_eq!(
            ["MaxRSS", "MaxRSSNode", "AveRSS", "MinCPU", "MinCPUTask", "TRESUsageInTot"].map(show),
            ["4M", "b", "3M", "00:00:03", "1", "cpu=00:01:07,fs/disk=0,mem=9M,pages=0,vmem=0"]
        );
    }
}
