//! Sizes of seeded stores.

/// How much a seeded store holds.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Scale {
    /// Nodes, the two keystones among them.
    pub nodes: u64,
    /// Edges.
    pub edges: u64,
}

const EDGES_PER_NODE: u64 = 3;
/// The mean size of a seeded node with its edges.
const BYTES_PER_NODE: u64 = 3380;

impl Scale {
    /// About 400 kB.
    pub const TINY: Self = Self { nodes: 120, edges: 360 };
    /// About 2 MB, for most tests.
    pub const SMALL: Self = Self { nodes: 600, edges: 1800 };
    /// The counts of a real engram: about 36 MB.
    pub const REAL: Self = Self { nodes: 10_672, edges: 32_439 };

    /// A store of about this size. The daemon holds all of it in memory.
    pub const fn of_bytes(bytes: u64) -> Self {
        let nodes = bytes.div_ceil(BYTES_PER_NODE);
        Self { nodes, edges: nodes * EDGES_PER_NODE }
    }
}
