//! Captures and graphs, which hold timed kernels only. A graph is a chain, and an executable is a copy of one.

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
        Some(Object::Node(node, ..)) => Ok(*node),
        _ => Err(INVALID_HANDLE),
    }
}

fn copy(state: &mut State, graph: usize) -> Outcome<usize> {
    let (originals, copy) = (nodes(state, graph)?, state.add(Object::Graph(Vec::new())));
    let copies = originals.into_iter().map(|it| Ok(state.add(Object::Node(node(state, it)?, copy, it))));
    let copies = copies.collect::<Outcome<_>>()?;
    state.objects.insert(copy, Object::Graph(copies));
    Ok(copy)
}

fn find(state: &State, copy: usize, original: usize) -> Outcome<usize> {
    let is_its = |handle: &usize| matches!(state.objects[handle], Object::Node(.., of) if of == original);
    nodes(state, copy)?.into_iter().find(is_its).ok_or(INVALID_VALUE)
}

fn set(state: &mut State, handle: usize, to: Node) {
    if let Some(Object::Node(node, ..)) = state.objects.get_mut(&handle) {
        *node = to;
    }
}

fn destroy(state: &mut State, graph: usize) {
    nodes(state, graph)
        .expect("the graph is alive")
        .into_iter()
        .chain([graph])
        .for_each(|it| _ = state.remove(it));
}

export! {
    cuStreamBeginRecaptureToGraph(state, stream: usize) { state.capture = Some(Capture { stream, nodes: Vec::new() }) }
    cuStreamBeginCapture_v2(state, stream: usize, _: i32) { state.capture = Some(Capture { stream, nodes: Vec::new() }) }
    cuStreamEndCapture(state, _: usize, graph: *mut usize) {
        let capture = state.capture.take().ok_or(INVALID_VALUE)?;
        *graph = state.add(Object::Graph(capture.nodes));
    }
    cuStreamIsCapturing(state, stream: usize, status: *mut i32) {
        *status = state.capture.as_ref().is_some_and(|capture| capture.stream == stream).into();
    }
    cuThreadExchangeStreamCaptureMode(_, mode: *mut i32) { *mode = CAPTURE_MODE.replace(*mode) }
    cuGraphInstantiateWithFlags(state, executable: *mut usize, graph: usize, _: u64) { *executable = copy(state, graph)? }
    cuGraphClone(state, clone: *mut usize, graph: usize) { *clone = copy(state, graph)? }
    cuGraphDestroy(state, graph: usize) { destroy(state, graph) }
    cuGraphExecDestroy(state, executable: usize) { destroy(state, executable) }
    cuGraphExecGetFlags(_, _: usize, flags: *mut u64) { *flags = 0 }
    cuGraphNodeFindInClone(state, found: *mut usize, original: usize, clone: usize) { *found = find(state, clone, original)? }
    cuGraphDestroyNode(state, handle: usize) {
        let Some(Object::Node(_, graph, _)) = state.objects.remove(&handle) else { return Err(INVALID_HANDLE) };
        let rest = nodes(state, graph)?.into_iter().filter(|&it| it != handle).collect();
        state.objects.insert(graph, Object::Graph(rest));
    }
    cuGraphGetEdges(state, graph: usize, from: *mut usize, to: *mut usize, count: *mut usize) {
        let nodes = nodes(state, graph)?;
        *count = nodes.len() - 1;
        if !from.is_null() {
            from.copy_from(nodes.as_ptr(), *count);
            to.copy_from(nodes[1..].as_ptr(), *count);
        }
    }
    cuGraphExecUpdate_v2(state, executable: usize, graph: usize, _: usize) {
        for (old, new) in nodes(state, executable)?.into_iter().zip(nodes(state, graph)?) {
            set(state, old, node(state, new)?);
        }
    }
    cuGraphExecKernelNodeSetParams_v2(state, executable: usize, original: usize, to: *const Node) {
        set(state, find(state, executable, original)?, *to);
    }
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
