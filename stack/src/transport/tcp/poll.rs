//! TCP's part of a turn of the loop: alarms, and then sending.

use smoltcp::time::Instant;

use super::segment::NEVER;
use super::table::Tcp;
use crate::net::Network;
use crate::transport::memory::Arena;

impl Tcp {
    #[inline]
    pub(crate) fn poll(&mut self, net: &mut Network, arena: &mut Arena, budget: usize) -> usize {
        // Timers go by the previous poll's time. If this thread has been held up, the ACKs that
        // came meanwhile are then read before anything is taken for lost.
        let then = core::mem::replace(&mut self.polled_at, net.now());
        self.polls = self.polls.wrapping_add(1);
        while let Some(index) = self.departing.pop() {
            self.connections[index].depart(then, net.now());
        }
        if let Some(index) = self.borrower.take() {
            self.take_tray_back(arena, index);
        }
        if self.timers.earliest() <= then {
            self.ring_alarms(net, arena, then, budget);
        }
        self.gate.expire(then);
        if self.has_senders() { self.transmit(net, arena, budget) } else { 0 }
    }

    #[inline(never)]
    fn take_tray_back(&mut self, arena: &mut Arena, index: u32) {
        let machine = &mut self.connections[index].machine;
        self.engine.catch_up(machine);
        self.tray = machine.tray.take();
        self.set_alarm(arena, index);
    }

    fn ring_alarms(&mut self, net: &mut Network, arena: &mut Arena, then: Instant, budget: usize) {
        for _ in 0..budget {
            let Some(index) = self.timers.pop(then) else { break };
            let connection = &mut self.connections[index];
            connection.expire(net, arena, then);
            connection.rewind(&mut self.engine, connection.sender.end);
            self.settle(arena, index);
        }
    }

    #[inline]
    fn has_senders(&self) -> bool {
        !self.egress.is_empty() || self.gate.can_admit()
    }

    fn transmit(&mut self, net: &mut Network, arena: &mut Arena, budget: usize) -> usize {
        let mut work = 0;
        for _ in 0..self.egress.len().min(budget) {
            let Some(index) = (work < budget).then(|| self.egress.pop()).flatten() else { break };
            let allowance = self.gate.allowance(&self.connections[index].sender);
            work += self.give_turn(net, arena, index, budget - work, allowance);
        }
        // Those who have waited get a budget of their own, so that ACKs cannot crowd them out.
        let mut admitted = 0;
        while admitted < budget
            && let Some(index) = self.gate.admit()
        {
            admitted +=
                self.give_turn(net, arena, index, budget - admitted, self.gate.room()).max(1);
        }
        work + admitted
    }

    /// Lets a connection send, and queues it again if it has more. Returns the work done.
    #[inline(never)]
    fn give_turn(
        &mut self,
        net: &mut Network,
        arena: &mut Arena,
        index: u32,
        budget: usize,
        allowance: usize,
    ) -> usize {
        let connection = &mut self.connections[index];
        let turn = connection.transmit(net, &mut self.engine, &mut self.pieces, budget, allowance);
        if turn.segments > 0 {
            connection.ticket = self.gate.issue(&connection.sender, turn.segments, net.now());
        }
        if turn.held {
            self.gate.hold(index);
        }
        if turn.unfinished {
            self.egress.push(index);
        }
        self.set_alarm(arena, index);
        turn.work
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        // What is departing is timed from the next poll, so no sleep may come before that.
        if !self.egress.is_empty() || !self.departing.is_empty() || self.borrower.is_some() {
            return Some(Instant::ZERO);
        }
        Some(self.timers.earliest().min(self.gate.deadline())).filter(|&at| at != NEVER)
    }
}
