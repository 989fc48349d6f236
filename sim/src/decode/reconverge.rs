//! Orders a function's instructions so that diverged lanes reconverge.
//!
//! Each instruction gets its index in a topological order of the control-flow graph, and a warp
//! always runs the lanes whose index is lowest. In this order an instruction follows everything
//! that leads to it, and what comes after a loop follows all of the loop, wherever the compiler
//! placed the basic blocks. So lanes that are ahead wait at the join for those that are behind.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::{SmallVec, smallvec};

use super::Decoded;
use crate::code::{Instruction, Op, Pc};

/// Each loop is walked once, so this keeps the work linear.
const MAX_LOOP_DEPTH: u32 = 256;

type Edges = Vec<SmallVec<[usize; 2]>>;

/// Numbers the code of one function, whose first instruction is at `start`.
pub(super) fn assign(code: &mut [Instruction], start: Pc) -> Decoded {
    let successors: Edges =
        code.iter().enumerate().map(|(at, one)| successors(one, at, start)).collect();
    let (forward, backward) = split_edges(&successors);
    let mut predecessors: Edges = vec![smallvec![]; code.len()];
    for (from, targets) in forward.iter().enumerate() {
        targets.iter().for_each(|&to| predecessors[to].push(from));
    }
    let depth = loop_depths(&predecessors, &backward)?;

    let mut waiting: Vec<_> = predecessors.iter().map(SmallVec::len).collect();
    let mut ready = BinaryHeap::from([(0, Reverse(0))]);
    let mut topo_index = 0;
    while let Some((_, Reverse(at))) = ready.pop() {
        code[at].topo_index = topo_index;
        topo_index += 1;
        for &next in &forward[at] {
            waiting[next] -= 1;
            if waiting[next] == 0 {
                ready.push((depth[next], Reverse(next)));
            }
        }
    }
    Ok(())
}

fn successors(instruction: &Instruction, at: usize, start: Pc) -> SmallVec<[usize; 2]> {
    let local = |target: &Pc| (target - start) as usize;
    let mut targets = match &instruction.op {
        Op::Branch(target) => smallvec![local(target)],
        Op::BranchTable { targets, .. } => targets.iter().map(local).collect(),
        Op::Return | Op::Exit | Op::Trap => smallvec![],
        _ => return smallvec![at + 1],
    };
    targets.extend(instruction.guard.map(|_| at + 1));
    targets
}

/// The reachable edges: the forward ones by their source, and those that close a loop by its head.
fn split_edges(successors: &Edges) -> (Edges, Edges) {
    #[derive(Clone, Copy, PartialEq)]
    enum Visit {
        New,
        Open,
        Done,
    }
    let mut forward: Edges = vec![smallvec![]; successors.len()];
    let mut backward = forward.clone();
    let mut visits = vec![Visit::New; successors.len()];
    visits[0] = Visit::Open;
    let mut stack = vec![(0, successors[0].iter())];
    while let Some((from, targets)) = stack.last_mut() {
        let Some(&to) = targets.next() else {
            visits[*from] = Visit::Done;
            stack.pop();
            continue;
        };
        if visits[to] == Visit::Open {
            backward[to].push(*from);
            continue;
        }
        forward[*from].push(to);
        if visits[to] == Visit::New {
            visits[to] = Visit::Open;
            stack.push((to, successors[to].iter()));
        }
    }
    (forward, backward)
}

/// How many loops hold each instruction. A loop's header counts as outside it, so that an earlier
/// loop is numbered in full before this one starts.
fn loop_depths(predecessors: &Edges, backward: &Edges) -> Decoded<Vec<u32>> {
    let mut depth = vec![0; predecessors.len()];
    let mut counted_for = vec![usize::MAX; predecessors.len()];
    for (head, tails) in backward.iter().enumerate() {
        counted_for[head] = head;
        let mut stack = tails.to_vec();
        while let Some(at) = stack.pop() {
            if std::mem::replace(&mut counted_for[at], head) != head {
                depth[at] += 1;
                if depth[at] > MAX_LOOP_DEPTH {
                    return Err(format!("loops nest more than {MAX_LOOP_DEPTH} deep"));
                }
                stack.extend(&predecessors[at]);
            }
        }
    }
    Ok(depth)
}
