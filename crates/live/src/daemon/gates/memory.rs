//! Carries what gates say of memory from their pages to the registry, and its orders back.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

use cotenant_gate::MemoryOrders;

use super::connection::Connection;
use crate::registry::{ClientId, GateReading, Registry};

pub fn read(connection: &Connection, registry: &mut Registry) {
    let page = connection.memory();
    let (report, is_busy) = (page.report(), page.busy.load(SeqCst) != 0);
    let has_called = page.called.load(SeqCst) != 0 && page.called.swap(0, SeqCst) != 0;
    let has_called = has_called || page.waiting.load(SeqCst) != 0;
    registry.gate_reported(
        connection.tenant,
        connection.client,
        &GateReading {
            report,
            is_busy,
            has_called,
            has_unseen_calls: page.has_unseen_calls.load(SeqCst) != 0,
        },
    );
}

pub fn write(connection: &Connection, orders: &BTreeMap<ClientId, MemoryOrders>) {
    orders.get(&connection.client).into_iter().for_each(|orders| connection.memory().order(orders));
}
