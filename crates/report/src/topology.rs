//! `scontrol show topology`.

use muster_config::Topology;
use muster_model::hostlist;
use muster_wire::query::Answer;

use crate::Result;
use crate::view::View;

pub fn topology(view: View, wanted: Option<&str>) -> Result {
    view.may_see_nodes()?;
    let (config, mut answer) = (view.config, Answer::default());
    let node = wanted.and_then(|name| config.node_index(name));
    let is_wanted = |name: &str, nodes: &[usize]| {
        wanted.is_none_or(|wanted| wanted == name) || node.is_some_and(|node| nodes.contains(&node))
    };
    match &*config.topology {
        Topology::Flat => {}
        Topology::Tree(switches) => {
            for switch in switches.iter().filter(|switch| is_wanted(&switch.name, &switch.nodes)) {
                let nodes = config.node_list(switch.nodes.iter().copied());
                let below =
                    hostlist::compress(switch.children.iter().map(|&child| switches[child].name.as_str()));
                let label = if below.is_empty() { "" } else { " Switches=" };
                let (name, level) = (&switch.name, switch.level);
                answer.cells.push(format_args!(
                    "SwitchName={name} Level={level} LinkSpeed=1 Nodes={nodes}{label}{below}"
                ));
            }
        }
        Topology::Block(all) => {
            let size = all.sizes.first().copied().unwrap_or_default();
            for (index, block) in
                all.blocks.iter().enumerate().filter(|(_, block)| is_wanted(&block.name, &block.nodes))
            {
                let (name, nodes) = (&block.name, config.node_list(block.nodes.iter().copied()));
                answer
                    .cells
                    .push(format_args!("BlockName={name} BlockIndex={index} Nodes={nodes} BlockSize={size}"));
            }
        }
    }
    if let Some(name) = wanted.filter(|_| answer.cells.size() == 0) {
        answer.warnings.push(format!("Topology information contains no switch or node named {name}").into());
    }
    Ok(answer)
}
