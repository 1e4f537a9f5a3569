//! `sprio`.

use muster_accounts::Factors;
use muster_config::{PriorityConfig, PriorityType};
use muster_model::{Job, Text};
use muster_wire::query::{Answer, Cells, Form, JobFilter};
use muster_wire::request::Selection;

use crate::field::{Field, Kind};
use crate::json::Schema;
use crate::table::{check_list, present};
use crate::value::{Style, Value, joined};
use crate::view::View;
use crate::{Result, Term};

/// A job in one partition. It owns what it shows, so that the table needs no lifetime.
struct Row {
    job: muster_model::JobId,
    partition: Text,
    cluster: Text,
    user: Text,
    labels: muster_model::Shared<muster_model::Labels>,
    nice: i32,
    site: i32,
    priority: u32,
    plain: Factors,
    weighed: Factors,
    /// The names of the items of PriorityWeightTRES.
    resources: std::rc::Rc<[String]>,
}

/// Two fields for a factor: as it is, and times its weight.
macro_rules! factor {
    ($name:literal, $head:literal, $plain:literal, $weighed:literal, $field:ident, $what:literal) => {
        [
            Field::new(concat!("Norm", $name), $head, $what, |row: &Row| {
                format!("{:.7}", row.plain.$field).into()
            })
            .letter($plain)
            .sorted_by(|row| order(row.plain.$field)),
            Field::new($name, $head, "the same, times its weight", |row: &Row| whole(row.weighed.$field))
                .letter($weighed),
        ]
    };
}

static KIND: Kind<Row> = Kind {
    noun: "job",
    tables: &[
        &[
            Field::new("JobID", "JOBID", "the job", |row: &Row| row.job.into()).letter('i'),
            Field::new("PartitionName", "PARTITION", "the partition", |row: &Row| (&row.partition).into())
                .letter('r'),
            Field::new("Cluster", "CLUSTER", "this cluster", |row: &Row| (&row.cluster).into()).letter('c'),
            Field::new("User", "USER", "its owner", |row: &Row| (&row.user).into()).letter('u'),
            Field::new("Account", "ACCOUNT", "its account", |row: &Row| (&row.labels.account).into())
                .letter('o'),
            Field::new("QOSName", "QOSNAME", "its QOS", |row: &Row| (&row.labels.qos).into()).letter('n'),
            Field::new("Nice", "NICE", "what is taken from the sum", |row: &Row| row.nice.into()).letter('N'),
            Field::new("Site", "SITE", "what an operator has added", |row: &Row| row.site.into()).letter('S'),
            Field::new("Priority", "PRIORITY", "the priority", |row: &Row| row.priority.into()).letter('Y'),
            Field::new("NormPriority", "PRIORITY", "the priority, from 0 to 1", |row: &Row| {
                format!("{:.14}", f64::from(row.priority) / f64::from(u32::MAX)).into()
            })
            .letter('y')
            .sorted_by(|row| row.priority.into()),
            Field::new("NormTRES", "TRES", "its part of the partition's resources", |row: &Row| {
                each(row, &row.plain, 2)
            })
            .letter('t')
            .sorted_by(|row| order(row.plain.tres.iter().sum())),
            Field::new("TRES", "TRES", "the same, times their weights", |row: &Row| {
                each(row, &row.weighed, 0)
            })
            .letter('T')
            .sorted_by(|row| whole(row.weighed.tres.iter().sum())),
        ],
        &factor!("Age", "AGE", 'a', 'A', age, "how long it has been eligible, as a part of PriorityMaxAge"),
        &factor!("Assoc", "ASSOC", 'b', 'B', association, "its association's priority"),
        &factor!("FairShare", "FAIRSHARE", 'f', 'F', fair_share, "its association's fair-share factor"),
        &factor!("JobSize", "JOBSIZE", 'j', 'J', job_size, "its part of the cluster"),
        &factor!("Partition", "PARTITION", 'p', 'P', partition, "its partition's PriorityJobFactor"),
        &factor!("QOS", "QOS", 'q', 'Q', qos, "its QOS's priority"),
        &factor!(
            "Responsive",
            "RESPONSIVE",
            'e',
            'E',
            responsive,
            "more if it is likely to be short, and 1 or more once it is overdue"
        ),
    ],
    style: Style::Queue,
    record: "",
    spaced: false,
    json: &Schema { key: "priorities", groups: &[] },
};

pub fn glossary() -> Vec<Term> {
    KIND.glossary()
}

/// As in Slurm, of the jobs that are free to start and have no priority set by hand.
pub fn priorities(view: View, filter: &JobFilter, form: &Form) -> Result {
    let Selection { jobs, users, partitions, .. } = &filter.selection;
    check_list(jobs.len() + users.len() + partitions.len())?;
    let config = &view.config.priority;
    let is_owners =
        |job: &Job| users.iter().any(|name| *name == job.owner.user || name.parse() == Ok(job.owner.uid.0));
    let is_wanted = |job: &&Job| {
        let is_ranked = if job.is_pending() {
            job.eligible.is_some()
        } else {
            config.flags.calculate_running && job.end.is_none()
        };
        is_ranked
            && job.spec.priority.is_none()
            && (users.is_empty() || is_owners(job))
            && (jobs.is_empty() || jobs.iter().any(|name| name.id == job.id || name.id == job.family()))
    };
    let resources: std::rc::Rc<[String]> = tres_weights(config).map(|(name, _)| name).collect();
    let places = view.jobs().filter(is_wanted).flat_map(|job| {
        let names =
            job.run.as_ref().map_or(&job.spec.partitions[..], |run| std::slice::from_ref(&run.partition));
        names
            .iter()
            .filter(|name| partitions.is_empty() || partitions.contains(name))
            .map(move |name| (job, name))
    });
    let rows: Vec<Row> =
        places.map(|(job, partition)| row(view, job, partition, resources.clone())).collect();
    present(view, &KIND, &rows, form)
}

/// A cell for a letter, and one for its weight.
pub fn weights(view: View) -> Answer {
    let (config, mut cells) = (&view.config.priority, Cells::default());
    let it = &config.weights;
    let numbers = [
        ('A', it.age),
        ('B', it.association),
        ('F', it.fair_share),
        ('J', it.job_size),
        ('P', it.partition),
        ('Q', it.qos),
        ('E', if config.kind() == PriorityType::Responsive { config.responsive_weight } else { 0 }),
    ];
    let tres = joined(tres_weights(config).map(|(name, weight)| format!("{name}={weight}")));
    let all = numbers
        .into_iter()
        .filter(|&(_, weight)| weight > 0)
        .map(|(letter, weight)| (letter, weight.to_string()));
    for (letter, weight) in
        all.chain([('T', tres)]).filter(|it| !it.1.is_empty() && config.kind() != PriorityType::Basic)
    {
        cells.push(letter);
        cells.push(weight);
    }
    Answer { cells, ..Answer::default() }
}

fn row(view: View, job: &Job, partition: &Text, resources: std::rc::Rc<[String]>) -> Row {
    let ranking = view.snapshot.ranking();
    let (priority, plain) = view.snapshot.as_candidate(job, partition, |candidate| {
        (
            ranking.priority(candidate),
            if ranking.is_moving() { ranking.factors(candidate) } else { Factors::default() },
        )
    });
    Row {
        job: job.id,
        partition: partition.clone(),
        cluster: view.config.cluster_name.clone(),
        user: job.owner.user.clone(),
        labels: job.spec.labels.clone(),
        nice: job.spec.nice,
        site: job.spec.site_factor.unwrap_or(0),
        priority,
        weighed: plain.weighed(&view.config.priority),
        plain,
        resources,
    }
}

fn tres_weights(config: &PriorityConfig) -> impl Iterator<Item = (String, f64)> {
    config
        .weights
        .tres
        .iter()
        .flat_map(|weights| &weights.each)
        .map(|(tres, weight)| (tres.to_string(), weight.0))
}

fn each<'r>(row: &Row, factors: &Factors, digits: usize) -> Value<'r> {
    let named = row.resources.iter().zip(&factors.tres).filter(|(_, factor)| **factor != 0.0);
    joined(named.map(|(name, factor)| format!("{name}={factor:.digits$}"))).into()
}

fn whole<'r>(weighed: f64) -> Value<'r> {
    Value::Number(weighed.round_ties_even() as i64)
}

/// The bits of a number from zero up sort as it does.
fn order<'r>(factor: f64) -> Value<'r> {
    factor.to_bits().into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_is_consistent() {
        super::KIND.assert_consistent();
    }
}
