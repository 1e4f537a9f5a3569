//! The feature expressions of `--constraint` and `--prefer`.

use super::machine::Machine;
use super::node_set::NodeSet;
use super::refusal::{INVALID_FEATURE, Unfit};

const DEEPEST: usize = 32;
const LONGEST: usize = 16_384;

#[derive(Debug)]
pub(super) struct Constraint {
    /// All of a job's nodes come from one of these. There are several only for `[a|b]`.
    pub choices: Vec<NodeSet>,
    pub counts: Vec<FeatureCount>,
}

/// `feature*count`: at least so many of the job's nodes come from a set.
#[derive(Debug)]
pub(super) struct FeatureCount {
    pub nodes: NodeSet,
    pub count: u32,
    pub text: String,
}

struct Parser<'a> {
    machine: &'a Machine,
    rest: &'a str,
    depth: usize,
    counts: Vec<FeatureCount>,
    matching: Option<Vec<NodeSet>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    And,
    Or,
}

/// The nodes that an expression without counts or `[a|b]` allows.
pub fn nodes_with_features(machine: &Machine, text: &str) -> Result<NodeSet, Unfit> {
    let Constraint { mut choices, counts } = Constraint::parse(machine, "Features", text)?;
    let plain = choices.pop().filter(|_| choices.is_empty() && counts.is_empty());
    plain.ok_or_else(|| {
        Unfit::new(INVALID_FEATURE, format!("Features={text:?}: counts and brackets are not supported"))
    })
}

impl Constraint {
    /// The sum of its counts, which is how many nodes a job gets that does not say.
    pub fn counted_nodes(&self) -> u32 {
        self.counts.iter().fold(0, |sum, of| sum.saturating_add(of.count))
    }

    /// `option` names the expression in a refusal.
    pub fn parse(machine: &Machine, option: &str, text: &str) -> Result<Self, Unfit> {
        if text.len() > LONGEST {
            let detail = format!("{option} has {} characters, and the limit is {LONGEST}", text.len());
            return Err(Unfit::new(INVALID_FEATURE, detail));
        }
        let parser = Parser { machine, rest: text, depth: 0, counts: Vec::new(), matching: None };
        parser.whole().map_err(|cause| Unfit::new(INVALID_FEATURE, format!("{option}={text:?}: {cause}")))
    }
}

impl<'a> Parser<'a> {
    fn whole(mut self) -> Result<Constraint, String> {
        if self.rest.trim().is_empty() {
            return Ok(Constraint { choices: vec![self.machine.all().clone()], counts: Vec::new() });
        }
        let nodes = self.expression()?;
        if !self.rest.trim().is_empty() {
            return Err(self.expected("& or |"));
        }
        let choices = match self.matching {
            Some(choices) => choices.iter().map(|choice| choice.intersection(&nodes)).collect(),
            None => vec![nodes],
        };
        Ok(Constraint { choices, counts: self.counts })
    }

    /// As in Slurm, `&` and `|` bind equally, from left to right.
    fn expression(&mut self) -> Result<NodeSet, String> {
        let mut nodes = self.term()?;
        while let Some(operator) = self.operator() {
            let next = self.term()?;
            match operator {
                Operator::And => nodes.retain_all(&next),
                Operator::Or if self.depth == 0 && (self.matching.is_some() || !self.counts.is_empty()) => {
                    return Err("counts and brackets can be joined to the rest only by &".into());
                }
                Operator::Or => nodes.insert_all(&next),
            }
        }
        Ok(nodes)
    }

    /// Counts and brackets speak of the job's nodes together, so they rule out no node here.
    fn term(&mut self) -> Result<NodeSet, String> {
        if self.depth == 0 && self.eat('[') {
            self.brackets()?;
        } else if let Some(nodes) = self.counted()? {
            return Ok(nodes);
        }
        Ok(self.machine.all().clone())
    }

    fn brackets(&mut self) -> Result<(), String> {
        let (mut items, mut operators) = (vec![self.counted()?], Vec::new());
        while let Some(operator) = self.operator() {
            operators.push(operator);
            items.push(self.counted()?);
        }
        self.close(']')?;
        if items.iter().all(Option::is_none) && !operators.contains(&Operator::Or) {
            return Ok(());
        }
        let choices =
            items.into_iter().collect::<Option<_>>().filter(|_| !operators.contains(&Operator::And));
        let choices = choices.ok_or("brackets hold choices, as in [a|b], or counts, as in [a*2&b*1]")?;
        match self.matching.replace(choices) {
            Some(_) => Err("only one [a|b] is allowed".into()),
            None => Ok(()),
        }
    }

    /// The nodes of a feature or a group, or `None` if a count follows, which is then noted.
    fn counted(&mut self) -> Result<Option<NodeSet>, String> {
        let start = self.rest;
        let nodes = self.atom()?;
        let text = start[..start.len() - self.rest.len()].trim().to_owned();
        if !self.eat('*') {
            return Ok(Some(nodes));
        }
        let count = self.word().parse().ok().filter(|&count| count > 0);
        let count = count.ok_or("a number of nodes, at least 1, has to follow *")?;
        if self.depth > 0 {
            return Err("a count cannot stand inside parentheses".into());
        }
        self.counts.push(FeatureCount { nodes, count, text });
        Ok(None)
    }

    fn atom(&mut self) -> Result<NodeSet, String> {
        if !self.eat('(') {
            return self.feature();
        }
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(format!("parentheses are nested more than {DEEPEST} deep"));
        }
        let nodes = self.expression()?;
        self.depth -= 1;
        self.close(')').map(|()| nodes)
    }

    fn feature(&mut self) -> Result<NodeSet, String> {
        let name = self.word();
        if name.is_empty() {
            return Err(self.expected("a feature"));
        }
        let mut nodes = NodeSet::default();
        nodes
            .insert_region(self.machine.nodes_with(name).ok_or(format!("no node has the feature {name:?}"))?);
        Ok(nodes)
    }

    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let end = text.find(|c: char| "&|,*()[]".contains(c) || c.is_whitespace()).unwrap_or(text.len());
        self.rest = &text[end..];
        &text[..end]
    }

    fn operator(&mut self) -> Option<Operator> {
        if self.eat('&') || self.eat(',') {
            Some(Operator::And)
        } else {
            self.eat('|').then_some(Operator::Or)
        }
    }

    fn eat(&mut self, sign: char) -> bool {
        self.rest.trim_start().strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn close(&mut self, sign: char) -> Result<(), String> {
        if self.eat(sign) { Ok(()) } else { Err(self.expected(&sign.to_string())) }
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim() {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} at {rest:?}"),
        }
    }
}
