//! File name patterns such as `slurm-%j.out`.

use crate::{Bytes, Job, StepId};

const MOST_PADDING: usize = 10;
/// What Slurm gives as the index of a job that is in no array.
const NO_INDEX: u32 = u32::MAX - 1;

/// What a pattern is filled from besides the job.
#[derive(Clone, Copy, Debug)]
pub struct FileContext<'a> {
    pub step: StepId,
    /// For `%N`, which stays as written while this is `None`.
    pub host: Option<&'a str>,
    /// The node's position in the step.
    pub node: u32,
    pub rank: u32,
}

/// How many files a pattern stands for in one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spread {
    One,
    PerNode,
    PerTask,
}

enum Piece<'a> {
    Literal(u8),
    Field { letter: u8, width: usize, written: &'a [u8] },
}

impl<'a> FileContext<'a> {
    pub fn batch(host: Option<&'a str>) -> Self {
        Self { step: StepId::Batch, host, node: 0, rank: 0 }
    }
}

/// The pattern of a batch job's standard output, which is also that of its errors unless they have their own.
pub fn batch_output(job: &Job) -> Bytes {
    let default = if job.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    job.spec.streams.output.clone().unwrap_or_else(|| default.into())
}

pub fn spread_of(pattern: &[u8]) -> Spread {
    let spread = |piece| match piece {
        Piece::Field { letter: b't', .. } => Spread::PerTask,
        Piece::Field { letter: b'n' | b'N', .. } => Spread::PerNode,
        _ => Spread::One,
    };
    pieces(pattern).into_iter().map(spread).max().unwrap_or(Spread::One)
}

/// The name that `pattern` stands for. A relative one is to be joined to the working folder.
pub fn file_name(pattern: &[u8], job: &Job, context: FileContext<'_>) -> Bytes {
    let mut name = Vec::new();
    for piece in pieces(pattern) {
        match piece {
            Piece::Literal(byte) => name.push(byte),
            Piece::Field { letter, width, written } => match field(letter, width, job, context) {
                Some(value) => name.extend(value.as_bytes()),
                None => name.extend(written),
            },
        }
    }
    name.into()
}

/// A backslash anywhere turns every field off, and is dropped.
fn pieces(pattern: &[u8]) -> Vec<Piece<'_>> {
    if pattern.contains(&b'\\') {
        return pattern.iter().filter(|&&byte| byte != b'\\').map(|&byte| Piece::Literal(byte)).collect();
    }
    let (mut pieces, mut rest) = (Vec::new(), pattern);
    while let Some((&first, after)) = rest.split_first() {
        let digits = after.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let Some(&letter) = after.get(digits).filter(|_| first == b'%') else {
            pieces.push(Piece::Literal(first));
            rest = after;
            continue;
        };
        let widen = |width: usize, digit: &u8| (width * 10 + usize::from(digit - b'0')).min(MOST_PADDING);
        let (written, after_field) = rest.split_at(digits + 2);
        pieces.push(Piece::Field { letter, width: after[..digits].iter().fold(0, widen), written });
        rest = after_field;
    }
    pieces
}

fn field(letter: u8, width: usize, job: &Job, context: FileContext<'_>) -> Option<String> {
    let padded = |number: u32| format!("{number:0width$}");
    let index = job.array_task().unwrap_or(NO_INDEX);
    Some(match (letter, context.step) {
        (b'%', _) => "%".into(),
        (b'A', _) => padded(job.family().0),
        (b'a', _) => padded(index),
        (b'b', _) => padded(index % 10),
        (b'J', StepId::Numbered(step)) => format!("{}.{step}", padded(job.id.0)),
        (b'J' | b'j', _) => padded(job.id.0),
        (b'N', _) => context.host?.into(),
        (b'n', _) => padded(context.node),
        (b's', StepId::Numbered(step)) => padded(step),
        (b's', step) => step.to_string(),
        (b't', _) => padded(context.rank),
        (b'u', _) => job.owner.user.to_string(),
        (b'x', _) => job.spec.name.to_string(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::super::tests::job;
    use super::*;

    #[test]
    fn patterns_are_filled_as_slurm_fills_them() {
        let job = job(Default::default(), Default::default());
        let task = FileContext { step: StepId::Numbered(0), host: Some("h"), node: 1, rank: 2 };
        let filled =
            |pattern: &str, context| file_name(pattern.as_bytes(), &job, context).lossy().into_owned();
        assert_eq!(filled("%j-%J-%A-%a-%b-%u-%N-%n-%t-%s", task), "27-27.0-27-4294967294-4-u-h-1-2-0");
        assert_eq!(filled("%4j-%8J-%20t-%5x-%%-%z-%3", task), "0027-00000027.0-0000000002-name-%-%z-%3");
        assert_eq!(filled("%J-%s-%N-%", FileContext::batch(None)), "27-batch-%N-%");
        assert_eq!(filled("q\\%j", task), "q%j");
    }

    #[test]
    fn only_real_fields_spread_a_pattern() {
        let spreads = ["%j", "%%t", "\\%t", "%N-%j", "%n-%2t"].map(|pattern| spread_of(pattern.as_bytes()));
        assert_eq!(spreads, [Spread::One, Spread::One, Spread::One, Spread::PerNode, Spread::PerTask]);
    }
}
