//! Captures and graphs, which hold timed kernels only. A graph is its own executable.

use crate::state::{CAPTURE_MODE, Capture, INVALID_HANDLE, INVALID_VALUE, Node, Object, Outcome, State};
use crate::timed;

fn nodes(state: &State, graph: usize) -> Outcome<Vec<usize>> {
    match state.objects.get(&graph) {
        Some(Object::Graph(nodes)) => Ok(nodes.clone()),
        _ => Err(INVALID_HANDLE),
    }
}

fn node(state: &State, handle: usize) -> Outcome<Node> {
    match state.objects.get(&handle) {
        Some(Object::Node(node)) => Ok(*node),
        _ => Err(INVALID_HANDLE),
    }
}

export! {
    cuStreamBeginCapture_v2(state, stream: usize, _: i32) { state.capture = Some(Capture { stream, nodes: Vec::new() }) }
    cuStreamEndCapture(state, _: usize, graph: *mut usize) {
        let capture = state.capture.take().ok_or(INVALID_VALUE)?;
        *graph = state.add(Object::Graph(capture.nodes));
    }
    cuStreamIsCapturing(state, stream: usize, status: *mut i32) {
        *status = state.capture.as_ref().is_some_and(|capture| capture.stream == stream).into();
    }
    cuThreadExchangeStreamCaptureMode(_, mode: *mut i32) { *mode = CAPTURE_MODE.replace(*mode) }
    cuGraphInstantiateWithFlags(_, executable: *mut usize, graph: usize, _: u64) { *executable = graph }
    cuGraphGetNodes(state, graph: usize, found: *mut usize, count: *mut usize) {
        let nodes = nodes(state, graph)?;
        if !found.is_null() {
            found.copy_from(nodes.as_ptr(), nodes.len().min(*count));
        }
        *count = nodes.len();
    }
    cuGraphNodeGetType(_, _: usize, kind: *mut i32) { *kind = 0 }
    cuGraphKernelNodeGetParams_v2(state, handle: usize, found: *mut Node) { *found = node(state, handle)? }
    cuGraphLaunch(state, graph: usize, stream: usize) {
        let length = |handle| timed::length(node(state, handle)?.function).ok_or(INVALID_HANDLE);
        let length = nodes(state, graph)?.into_iter().map(length).sum::<Outcome<u64>>()?;
        timed::run(state, length, stream)?;
    }
}
