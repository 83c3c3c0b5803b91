//! What a tenant's clients and the operator are told of it.

use cotenant_core::WaitCause;

use super::context::Context;
use super::messages::ClientId;
use super::mps;
use super::tenant::Tenant;
use crate::wire::Reply;

impl Tenant {
    pub fn tell(&self, reply: &Reply, cx: &mut Context) {
        self.clients.iter().for_each(|client| cx.send(client.id, reply.clone()));
    }

    /// Tells the operator, and the tenant's user if a supervisor is there to pass it on.
    pub fn announce(&self, what: &str, cx: &mut Context) {
        let text = format!("{} {what}", self.record.name);
        if self.record.supervised && !cx.rules.observe {
            for client in self.clients.iter().filter(|client| client.joined) {
                cx.send(client.id, Reply::Notice { text: text.clone() });
            }
        }
        cx.say(text);
    }

    /// As `announce`, but not again for a retry that fails in the same way.
    pub fn complain(&mut self, what: String, cx: &mut Context) {
        if self.complaint.as_ref() != Some(&what) {
            self.announce(&what, cx);
            self.complaint = Some(what);
        }
    }

    pub fn tell_why_it_waits(&mut self, reason: String, cx: &mut Context) {
        let waits = if cx.rules.observe { "would wait" } else { "waits" };
        cx.say(format!("{} {waits}: {reason}", self.record.name));
        self.told = Some(reason.clone());
        if !self.admitted {
            self.tell(&Reply::Waiting { soon: self.waiting == Some(WaitCause::Releases), reason }, cx);
        }
    }

    pub fn admit(&mut self, cx: &mut Context) {
        if !std::mem::replace(&mut self.admitted, true) {
            cx.unsaved = true;
            self.clients.iter().for_each(|client| self.welcome(client.id, cx));
        }
    }

    /// Tells a client that the tenant may run, and how.
    pub fn welcome(&self, client: ClientId, cx: &mut Context) {
        let terms = mps::terms(&self.record, &cx.rules).map(Reply::Mps);
        terms.into_iter().chain([Reply::Admitted]).for_each(|reply| cx.send(client, reply));
    }
}
