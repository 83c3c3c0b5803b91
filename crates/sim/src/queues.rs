//! The hardware queues through which a process's launches reach the card.
//!
//! A launch that waits for the one before it in its stream holds up its whole queue. So a stream holds a
//! queue while it has launches that have not begun, and streams past the number of queues must share.

use std::collections::VecDeque;

use crate::stream::State;
use crate::world::{Queues, World};

impl Queues {
    pub fn new(queues: usize, streams: usize) -> Self {
        Self { lines: vec![VecDeque::new(); if streams > queues { queues } else { 0 }], turn: 0 }
    }

    pub fn are_shared(&self) -> bool {
        !self.lines.is_empty()
    }

    /// Puts a stream in an empty queue, or else in each in turn.
    fn join(&mut self, stream: usize) -> usize {
        let line = self.lines.iter().position(VecDeque::is_empty).unwrap_or_else(|| {
            let line = self.turn;
            self.turn = (line + 1) % self.lines.len();
            line
        });
        self.lines[line].push_back(stream);
        line
    }
}

impl World {
    /// Says whether a stream's next launch is first in its queue, and if so lets it out.
    pub fn pass_queue(&mut self, index: usize) -> bool {
        let stream = &mut self.streams[index];
        let queues = &mut self.clients[stream.client].queues;
        let line = *stream.queue.get_or_insert_with(|| queues.join(index));
        if queues.lines[line].front() != Some(&index) {
            stream.state = State::Aliased(self.now);
            return false;
        }
        stream.state = State::Idle;
        if stream.orders.len() > 1 || stream.orders[0].repeat > 1 {
            queues.lines[line].rotate_left(1);
            self.call_first(self.streams[index].client, line);
        } else {
            self.leave_queue(index);
        }
        true
    }

    /// Takes a stream out of its queue, if it is in one.
    pub fn leave_queue(&mut self, index: usize) {
        let client = self.streams[index].client;
        if let Some(line) = self.streams[index].queue.take() {
            self.clients[client].queues.lines[line].retain(|&other| other != index);
            self.call_first(client, line);
        }
    }

    fn call_first(&mut self, client: usize, line: usize) {
        if let Some(&first) = self.clients[client].queues.lines[line].front()
            && matches!(self.streams[first].state, State::Aliased(_))
        {
            self.timers.set(first, self.now);
        }
    }
}
