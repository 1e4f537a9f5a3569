//! What holds for the jobs of one user, account and QOS in one partition.

use std::fmt;

use muster_model::{Identity, Labels, Real, Shared, Text, Tres};

use crate::{AssociationKey, GaugeId, Limit, Limits, Measure, Meter, Policy, Qos, QosFlag, Reach};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Customer {
    user: Text,
    account: Option<Text>,
    qos: Option<Text>,
    partition: Text,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    /// `None` if the partition is gone.
    pub partition: Option<usize>,
    /// `None` if the user has no association of their own.
    pub association: Option<u32>,
    pub association_priority: u32,
    pub qos: Option<Shared<Qos>>,
    /// All that its usage is charged to.
    pub meters: Vec<Meter>,
    /// Every limit that counts its jobs, in the order of precedence.
    pub caps: Vec<Cap>,
    pub lapse: Option<Lapse>,
}

/// What a job lacks of what the cluster demands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lapse {
    Account,
    Qos,
}

/// One limit, as it applies to these jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cap {
    pub setter: Setter,
    pub limit: Limit,
    pub tres: Option<Tres>,
    /// Times are in minutes.
    pub most: u64,
    /// False if a limit of the same kind comes before it. Its jobs count towards it all the same.
    pub binds: bool,
    /// What it is compared with. A limit on each job has none.
    pub gauge: Option<(GaugeId, Meter)>,
}

/// Where a limit is set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setter {
    Qos(Text),
    Association(AssociationKey),
}

/// One sum that a limit is compared with. The name is that of the user or the account, by the limit's reach.
pub(crate) type Gauge = (Meter, Option<Text>, Limit, Option<Tres>);

struct Resolver<'a, F> {
    user: &'a Text,
    account: &'a Text,
    caps: Vec<Cap>,
    gauge_id: F,
}

impl Customer {
    pub fn new(owner: &Identity, labels: &Labels, partition: &Text) -> Self {
        let (account, qos) = (labels.account.clone(), labels.qos.clone());
        Self { user: owner.user.clone(), account, qos, partition: partition.clone() }
    }
}

impl Terms {
    pub(crate) fn new(policy: &Policy, customer: &Customer, gauge_id: impl FnMut(Gauge) -> GaugeId) -> Self {
        let Policy { book, config, .. } = policy;
        let key = policy.association(&customer.user, customer.account.as_ref(), &customer.partition);
        let partition = config.partition_index(&customer.partition);
        let named = customer.qos.as_ref().and_then(|name| book.qos.get_key_value(name));
        let own = named.or_else(|| book.qos.get_key_value(&policy.default_qos(&key)));
        let partitions = partition.and_then(|at| book.qos.get_key_value(config.partitions[at].qos.as_ref()?));
        let mut qos = Vec::from_iter(partitions.filter(|&it| Some(it) != own).into_iter().chain(own));
        if own.is_some_and(|(_, own)| own.has(QosFlag::OverPartQos)) {
            qos.reverse();
        }
        let mut resolver =
            Resolver { user: &customer.user, account: &key.account, caps: Vec::new(), gauge_id };
        if policy.is_limited {
            for &(name, it) in &qos {
                let is_partitions = partitions.is_some_and(|(other, _)| other == name);
                resolver.add_qos(
                    policy,
                    name,
                    it,
                    partition.filter(|_| is_partitions),
                    own == Some((name, it)),
                );
            }
            resolver.add_associations(policy, &key, own.and_then(|(_, own)| own.limit_factor));
        }
        let lineage = book.lineage(&key).map(|(_, association)| Meter::Association(association.id));
        let is_own = key.user.is_some() && customer.account.as_ref() == Some(&key.account);
        let demanded = config.accounting.demanded();
        let lapse = (demanded.associations && !is_own).then_some(Lapse::Account);
        Self {
            partition,
            association: key.user.as_ref().and_then(|_| book.associations.get(&key)).map(|it| it.id),
            association_priority: book.priority(&key).unwrap_or(0),
            qos: own.map(|(_, qos)| qos.clone()),
            meters: lineage.chain(qos.iter().map(|(_, qos)| Meter::Qos(qos.id))).collect(),
            caps: resolver.caps,
            lapse: lapse.or((demanded.qos && named.is_none()).then_some(Lapse::Qos)),
        }
    }

    pub fn has(&self, flag: QosFlag) -> bool {
        self.qos.as_ref().is_some_and(|qos| qos.has(flag))
    }

    pub fn usage_factor(&self) -> f64 {
        self.qos.as_ref().map_or(1.0, |qos| qos.usage_factor())
    }

    pub fn binding(&self) -> impl Iterator<Item = &Cap> + Clone {
        self.caps.iter().filter(|cap| cap.binds)
    }

    /// The limits that are looked at when a job is about to start.
    pub fn on_starts(&self) -> impl Iterator<Item = &Cap> + Clone {
        self.binding().filter(|cap| !matches!(cap.limit.1, Measure::Submitted | Measure::Accruing))
    }
}

impl<F: FnMut(Gauge) -> GaugeId> Resolver<'_, F> {
    /// `whole` is the partition that it is the QOS of.
    fn add_qos(&mut self, policy: &Policy, name: &Text, qos: &Qos, whole: Option<usize>, is_own: bool) {
        let earlier = self.caps.len();
        for (key, &most) in qos.limits.iter().filter(|((limit, _), _)| is_own || limit.1 != Measure::Accruing)
        {
            let most = match &key.1 {
                Some(tres) if qos.has(QosFlag::Relative) && key.0.counts_amounts() => {
                    policy.capacity(whole).get(tres).saturating_mul(most) / 100
                }
                _ => most,
            };
            self.add(Setter::Qos(name.clone()), Meter::Qos(qos.id), key, most, earlier);
        }
    }

    /// Those of a group hold at every level. Of the others, the nearest to the user does.
    fn add_associations(&mut self, policy: &Policy, key: &AssociationKey, factor: Option<Real>) {
        let (of_qos, mut inherited) = (self.caps.len(), Limits::new());
        let own = policy.book.associations.get(key).map_or(0, |association| association.id);
        for (setter, association) in policy.book.lineage(key) {
            for (key, &most) in &association.limits {
                let is_group = key.0.0 == Reach::Group;
                if is_group || inherited.insert(key.clone(), most).is_none() {
                    let factor = factor.filter(|_| key.0.counts_amounts());
                    let most = factor.map_or(most, |factor| (most as f64 * factor.0) as u64);
                    let meter = Meter::Association(if is_group { association.id } else { own });
                    self.add(Setter::Association(setter.clone()), meter, key, most, of_qos);
                }
            }
        }
    }

    /// It binds unless one of the first `rivals` is of the same kind.
    fn add(&mut self, setter: Setter, meter: Meter, key: &(Limit, Option<Tres>), most: u64, rivals: usize) {
        let (limit, tres) = key.clone();
        let binds = !self.caps[..rivals].iter().any(|cap| cap.limit == limit && cap.tres == tres);
        let party = match limit.0 {
            Reach::Account => Some(self.account.clone()),
            Reach::User => Some(self.user.clone()),
            Reach::Group | Reach::Job => None,
        };
        let gauge =
            (limit.0 != Reach::Job).then(|| ((self.gauge_id)((meter, party, limit, tres.clone())), meter));
        self.caps.push(Cap { setter, limit, tres, most, binds, gauge });
    }
}

impl fmt::Display for Setter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Qos(name) => write!(f, "QOS {name}"),
            Self::Association(key) => key.fmt(f),
        }
    }
}

impl fmt::Display for AssociationKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.user {
            Some(user) => write!(f, "the association of user {user} with account {}", self.account)?,
            None => write!(f, "the association of account {}", self.account)?,
        }
        self.partition.as_ref().map_or(Ok(()), |partition| write!(f, " in partition {partition}"))
    }
}
