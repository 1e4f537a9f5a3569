use muster_config::{OverSubscribe, PartitionState};
use muster_model::{Memory, MiB, ParseError, Text};

use super::*;

fn update(config: &mut Config, name: &str, changes: &[(&str, &str)]) -> Result<(), ParseError> {
    let changes: Vec<(Text, Text)> = changes.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    config.update_partition(name, &changes)
}

#[test]
fn partitions_take_defaults_node_sets_and_old_keys() {
    let config = read(
        "PartitionName=DEFAULT MaxTime=1:00:00 DefMemPerNode=9 Default=YES\n\
         PartitionName=a Nodes=n3,fast Shared=YES Priority=7 DefaultTime=2:00:00 AllowGroups=all\n\
         PartitionName=b Nodes=ALL OverSubscribe=FORCE:2 DefMemPerCPU=3 MaxNodes=1k AllowGroups=x,y\n\
         NodeSet=fast Feature=ib\nNodeName=n[1-2] Features=ib\nNodeName=n[3-4]",
    );
    let [a, b] = &config.partitions[..] else { panic!("two partitions expected") };
    assert_eq!(
        (&a.nodes[..], a.nodes_text.as_str(), b.nodes_text.as_str()),
        (&[0, 1, 2][..], "n[1-3]", "n[1-4]")
    );
    assert_eq!((a.oversubscribe, b.oversubscribe), (OverSubscribe::Yes(4), OverSubscribe::Force(2)));
    assert_eq!((a.priority_tier, a.priority_job_factor, a.default_time), (7, 7, None));
    assert_eq!(
        (a.default_memory, b.default_memory),
        (Some(Memory::PerNode(MiB(9))), Some(Memory::PerCpu(MiB(3))))
    );
    assert_eq!((b.max_time.to_string().as_str(), b.max_nodes), ("01:00:00", Some(1024)));
    assert_eq!((a.default, b.default), (false, true));
    assert_eq!((&a.allow_groups, &b.allow_groups), (&None, &Some(vec!["x".into(), "y".into()])));
}

#[test]
fn a_partition_of_unknown_nodes_is_an_error() {
    assert_says(
        &errors(&format!("{MACHINE}PartitionName=p Nodes=n[7-11]"), &[]),
        "slurm.conf:3",
        "has n[9-11]",
    );
}

#[test]
fn an_update_goes_through_the_same_keys() {
    let mut config = read(&format!("{MACHINE}PartitionName=p Nodes=n1"));
    update(
        &mut config,
        "p",
        &[("state", "drain"), ("Default", "yes"), ("Nodes+", "n[2-4]"), ("Nodes", "-n3")],
    )
    .unwrap();
    let changed = config.default_partition().unwrap();
    assert_eq!((changed.name.as_str(), changed.state), ("p", PartitionState::Drain));
    assert_eq!((&changed.nodes[..], changed.nodes_text.as_str()), (&[0, 1, 3][..], "n[1-2,4]"));
}

#[test]
fn a_faulty_update_changes_nothing() {
    let mut config = read(MACHINE);
    let before = config.partitions.clone();
    for fault in [
        ("Nodes", "x"),
        ("MaxTmie", "5"),
        ("DefaultTime", "11"),
        ("ExclusiveTopo", "yes"),
        ("TRESBillingWeights", "q"),
    ] {
        assert!(update(&mut config, "main", &[("MaxTime", "10"), fault]).is_err(), "{fault:?}");
    }
    assert!(update(&mut config, "other", &[]).is_err());
    assert_eq!(config.partitions, before);
}
