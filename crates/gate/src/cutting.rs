//! What the hooks of graphs do: a background's long graph is launched in parts, which follow its updates.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use cotenant_meter::{Key, MILLISECOND};

use crate::abi::{Code, Handle, SUCCESS};
use crate::environment::CUT_VARIABLE;
use crate::gate::Gate;
use crate::graphs::Graph;
use crate::launch::{Launch, Work};
use crate::state::State;
use crate::{calls, driver, os};

/// A graph that is updated more often than this is copied each time only while it is being cut.
const SELDOM: u64 = 1_000 * MILLISECOND;
/// For a graph that must be cut before its length is known.
const SOME_PARTS: usize = 32;

static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os(CUT_VARIABLE).is_none_or(|it| it != "0"));

pub fn instantiated(gate: &Gate, executable: Handle, source: Handle) {
    calls::look_up();
    gate.graphs.add(executable, source, gate.records);
    if may_cut(gate) {
        gate.graphs.get(executable).parts().follow(executable, source);
    }
}

/// The program has tried to update the whole of an `executable`.
pub fn updated(gate: &Gate, executable: Handle, source: Handle, code: Code) -> Code {
    let (graph, now) = (gate.graphs.get(executable), os::now());
    let is_seldom = now - graph.updated.swap(now, Relaxed).min(now) > SELDOM;
    match code == SUCCESS && may_cut(gate) && (is_seldom || wanted_parts(gate, &graph) > 1) {
        true => graph.parts().follow(executable, source),
        false => graph.parts().give_up(),
    }
    code
}

/// The program has set one node. Only an executable can be set in the same way, so the parts are made now.
pub fn node_set(gate: &Gate, executable: Handle, node: Handle, repeat: impl FnOnce(Handle, Handle) -> Code) {
    let graph = gate.graphs.get(executable);
    let mut parts = graph.parts();
    if !parts.is_cut() && !parts.stays_whole() {
        parts.cut(Some(wanted_parts(gate, &graph)).filter(|&count| count > 1).unwrap_or(SOME_PARTS));
    }
    parts.set(node, repeat);
}

/// The entry goes first, since another thread may be given the same handle at once.
pub fn destroy(gate: &Gate, executable: Handle, call: impl FnOnce() -> Code) -> Code {
    let (graph, code) = (gate.graphs.remove(executable), call());
    graph.filter(|_| code == SUCCESS).into_iter().for_each(|graph| graph.parts().destroy());
    code
}

pub fn launch(gate: &Gate, executable: Handle, stream: Handle, whole: impl FnOnce() -> Code) -> Code {
    if driver::is_capturing(stream) {
        return whole();
    }
    let graph = gate.graphs.get(executable);
    let code = launch_parts(gate, &graph, stream)
        .unwrap_or_else(|| gate.launch(Launch { stream, work: Work::Graph(graph.clone()) }, whole));
    if code == SUCCESS {
        let reports = &gate.link.page().reports;
        reports.graphs.fetch_add(1, Relaxed);
        reports.graph_kernels.fetch_add(graph.kernels, Relaxed);
    }
    code
}

/// Nothing if it is to be launched whole.
fn launch_parts(gate: &Gate, graph: &Graph, stream: Handle) -> Option<Code> {
    let mut parts = Some(graph.parts()).filter(|parts| !parts.stays_whole())?;
    let (on, count) = (driver::stream(stream), wanted_parts(gate, graph));
    if !parts.enter(on) || count < 2 {
        return None;
    }
    parts.cut(count);
    parts.is_cut().then(|| {
        gate.lock().meter.note_cut(Key::graph(graph.serial));
        parts.launch(on, |number, part| {
            let work = Work::Part(Key::part(graph.serial, number));
            gate.launch(Launch { stream, work }, || calls::cuGraphLaunch(part, stream))
        })
    })
}

fn may_cut(gate: &Gate) -> bool {
    *IS_ON && !gate.records && gate.enter(gate.link.page()).0.meter.may_cut()
}

/// A launch that is in flight may be the one that tells its length.
fn wanted_parts(gate: &Gate, graph: &Graph) -> usize {
    let (mut state, now) = gate.enter(gate.link.page());
    let State { meter, events, .. } = &mut *state;
    meter.parts(Key::graph(graph.serial), now, events)
}
