//! What is inside each executable graph, noted while its source can still be asked.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use crate::abi::{Handle, Shape};
use crate::driver::{self, Compiled};

#[derive(Debug, Default)]
pub struct Graph {
    /// Unlike its handle, never used again.
    pub serial: u64,
    pub kernels: u64,
    /// Filled in only for a recording.
    pub nodes: Vec<(Arc<Compiled>, Shape)>,
}

#[derive(Debug, Default)]
pub struct Graphs(Mutex<(u64, BTreeMap<Handle, Arc<Graph>>)>);

impl Graphs {
    pub fn add(&self, executable: Handle, source: Handle, describe: bool) {
        let mut graph = Graph::default();
        driver::visit_kernels(source, &mut |node| {
            graph.kernels += 1;
            if describe {
                let (function, shape) = driver::kernel_of(node);
                graph.nodes.push((Arc::new(driver::describe(function)), shape));
            }
        });
        let (serial, graphs) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *serial += 1;
        graphs.insert(executable, Arc::new(Graph { serial: *serial, ..graph }));
    }

    pub fn get(&self, executable: Handle) -> Arc<Graph> {
        let known = self.0.lock().unwrap_or_else(PoisonError::into_inner).1.get(&executable).cloned();
        known.unwrap_or_else(|| Arc::new(Graph { serial: executable as u64, ..Graph::default() }))
    }
}
