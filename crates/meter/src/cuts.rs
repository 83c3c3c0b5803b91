//! Where a graph can be cut into parts that run one after another.

use crate::time::{MICROSECOND, MILLISECOND};

/// A longer graph is cut into parts of about a slice, but into no more than take a fraction of a second to build.
const LONGEST_WHOLE: u64 = 2 * MILLISECOND;
const PART: u64 = 600 * MICROSECOND;
const MOST_PARTS: u64 = 512;

/// For a graph of that `length`.
pub fn parts_for(length: u64) -> usize {
    if length > LONGEST_WHOLE { (length / PART).min(MOST_PARTS) as usize } else { 1 }
}

/// One node, by its number, that another depends on.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "as above")]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    /// Whether `to` waits for all of `from`. Across any other edge the two may run together, and rely on it.
    pub is_plain: bool,
}

/// The nodes of each of at most so many `parts`, of about equal numbers.
///
/// A cut lies only where every node before it already had to end before any after it could begin. So the parts keep
/// apart no kernels that could have run together, and might wait for each other.
pub fn cut(nodes: usize, edges: &[Edge], parts: usize) -> Vec<Vec<usize>> {
    let (mut before, mut after) = (vec![Vec::new(); nodes], vec![Vec::new(); nodes]);
    for edge in edges {
        before[edge.to].push(edge.from);
        after[edge.from].push(edge);
    }
    let mut waits: Vec<_> = before.iter().map(Vec::len).collect();
    // Nodes that wait for none that is left, and nodes that have been placed and that no placed one follows.
    let (mut ready, mut last): (Vec<_>, Vec<_>) =
        ((0..nodes).filter(|&it| waits[it] == 0).collect(), Vec::new());
    let (mut cut, mut part, mut placed) = (Vec::new(), Vec::new(), 0);
    while let Some(node) = ready.pop() {
        last.retain(|other| !before[node].contains(other));
        last.push(node);
        part.push(node);
        placed += 1;
        for edge in &after[node] {
            waits[edge.to] -= 1;
            ready.extend((waits[edge.to] == 0).then_some(edge.to));
        }
        let is_due = part.len() * parts >= nodes && placed < nodes;
        let is_barrier = || ready.iter().all(|&next| last.iter().all(|it| before[next].contains(it)));
        let is_plain =
            || part.iter().flat_map(|&it| &after[it]).all(|it| it.is_plain || part.contains(&it.to));
        if is_due && is_barrier() && after[node].iter().all(|it| it.is_plain) && is_plain() {
            cut.push(std::mem::take(&mut part));
        }
    }
    cut.push(part);
    if placed == nodes { cut } else { vec![(0..nodes).collect()] }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(edges: &[(usize, usize)], programmatic: &[(usize, usize)], parts: usize) -> Vec<Vec<usize>> {
        let edge = |&(from, to): &_| Edge { from, to, is_plain: !programmatic.contains(&(from, to)) };
        let nodes = edges.iter().map(|it| it.0.max(it.1) + 1).max().unwrap();
        let mut found = cut(nodes, &edges.iter().map(edge).collect::<Vec<_>>(), parts);
        found.iter_mut().for_each(|part| part.sort_unstable());
        found
    }

    #[test]
    fn a_chain_is_cut_evenly_in_its_own_order() {
        let chain = [(5, 4), (4, 3), (3, 2), (2, 1), (1, 0)];
        assert_eq!(parts(&chain, &[], 3), [[4, 5], [2, 3], [0, 1]]);
        assert_eq!(parts(&chain, &[], 99).len(), 6);
        assert_eq!(parts(&chain, &[], 1).len(), 1);
    }

    #[test]
    fn branches_stay_together() {
        let diamond = [(0, 1), (0, 2), (2, 3), (1, 4), (3, 4), (4, 5)];
        assert_eq!(parts(&diamond, &[], 99), [vec![0], vec![1, 2, 3], vec![4], vec![5]]);
        assert_eq!(parts(&[(0, 1), (1, 2), (3, 4)], &[], 99).len(), 1);
    }

    #[test]
    fn a_programmatic_edge_is_never_cut() {
        assert_eq!(parts(&[(0, 1), (1, 2), (2, 3)], &[(1, 2)], 99), [vec![0], vec![1, 2], vec![3]]);
        assert_eq!(parts(&[(0, 1), (1, 2), (0, 2)], &[(0, 2)], 99), [[0, 1, 2]]);
    }
}
