//! Lays a model's buffers out in one workspace, where those that are never live together overlap.

use std::ops::Range;

use itertools::Itertools;

use super::LINE;

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub offsets: Vec<usize>,
    pub bytes: usize,
}

impl Placement {
    /// From each buffer's size and live range. The largest go first, each in the lowest gap that holds it.
    pub fn new(buffers: &[(usize, Range<usize>)]) -> Self {
        let (mut offsets, mut placed) =
            (vec![0; buffers.len()], Vec::<(Range<usize>, &Range<usize>)>::new());
        for (at, (bytes, life)) in
            buffers.iter().enumerate().sorted_by_key(|(_, buffer)| std::cmp::Reverse(buffer.0))
        {
            let (bytes, mut start) = (bytes.next_multiple_of(LINE), 0);
            for (taken, _) in
                placed.iter().filter(|(_, other)| other.start < life.end && life.start < other.end)
            {
                if start + bytes <= taken.start {
                    break;
                }
                start = start.max(taken.end);
            }
            offsets[at] = start;
            placed.insert(
                placed.partition_point(|other| other.0.start < start),
                (start..start + bytes, life),
            );
        }
        Self { offsets, bytes: placed.iter().map(|(taken, _)| taken.end).max().unwrap_or(0) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_chain_takes_turns_in_two_buffers() {
        let chain = (0..9).map(|at| (1000, at..at + 2)).collect_vec();
        assert_eq!(
            Placement::new(&chain),
            Placement { offsets: (0..9).map(|at| at % 2 * 1024).collect(), bytes: 2048 }
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn buffers_that_are_live_together_never_overlap(
            buffers in prop::collection::vec((1..2000usize, 0..9usize, 1..5usize), 0..20)
        ) {
            let buffers = buffers.into_iter().map(|(bytes, first, len)| (bytes, first..first + len)).collect_vec();
            let Placement { offsets, bytes } = Placement::new(&buffers);
            let meet = |a: &Range<usize>, b: &Range<usize>| a.start < b.end && b.start < a.end;
            let placed = buffers.iter().zip(offsets).map(|((bytes, life), at)| (at..at + bytes, life));
            for (a, b) in placed.clone().tuple_combinations() {
                prop_assert!(!(meet(&a.0, &b.0) && meet(a.1, b.1)));
            }
            prop_assert!(placed.clone().all(|(taken, _)| taken.end <= bytes));
        }
    }
}
