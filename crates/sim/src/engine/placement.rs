//! The hardware scheduler: which launch places blocks, and on which SMs.

use super::bank::Cohort;
use super::sm_set::SmSet;
use super::state::Engine;

impl Engine {
    /// Lets each launch in the queue place what it can. One that is left with blocks holds up all
    /// those behind it on its SMs: there is no backfilling.
    #[inline]
    pub(super) fn place(&mut self) {
        let (mut unclaimed, mut position) = (!SmSet::EMPTY, 0);
        while let Some(&stream) = self.queue.get(position) {
            let lane = self.launches[stream as usize].lane;
            if self.offer(stream, lane & unclaimed) {
                self.queue.remove(position);
            } else {
                unclaimed = unclaimed & !lane;
                position += 1;
            }
        }
    }

    /// Lets a launch place blocks on `sms`, where it is first in line, and says whether it has none left.
    #[inline(always)]
    pub(super) fn offer(&mut self, stream: u32, sms: SmSet) -> bool {
        let launch = &mut self.launches[stream as usize];
        launch.first_in_line = sms;
        if !(sms & self.open).is_empty() && launch.unplaced > 0 {
            if launch.grid.cluster > 1 {
                self.place_clusters(stream, sms);
            } else {
                let at_a_time = if self.shortcuts || launch.grid.cooperative { u32::MAX } else { 1 };
                if self.drifter.is_some_and(|drifter| drifter != stream) {
                    self.pack_blocks(stream, sms);
                }
                while self.place_blocks(stream, sms, at_a_time) && at_a_time == 1 {}
            }
        }
        self.launches[stream as usize].unplaced == 0
    }

    /// Places up to `most` blocks, each on the SM with room for the most, and says whether it placed any.
    #[inline(always)]
    fn place_blocks(&mut self, stream: u32, sms: SmSet, most: u32) -> bool {
        let launch = &self.launches[stream as usize];
        let blocks = launch.unplaced.min(most);
        let (mut total, mut deepest) = (0, 0);
        self.rooms.clear();
        for first in (sms & self.open).iter() {
            let bank = &self.banks[first];
            let room = bank.room.holds(&launch.grid.footprint);
            if room > 0 {
                self.rooms.push((first as u32, room));
                total += room * bank.sms;
                deepest = deepest.max(room);
            }
        }
        if total == 0 || blocks == 0 || (launch.grid.cooperative && total < blocks) {
            return false;
        }
        // Every SM is filled until it has `level` left; `extra` SMs then take one more each.
        let (level, mut extra) = if total <= blocks {
            (0, 0)
        } else {
            let rooms = self.rooms.iter().map(|&(first, room)| (self.banks[first as usize].sms, room));
            water_level(rooms, deepest, blocks)
        };
        for index in 0..self.rooms.len() {
            let (first, room) = (self.rooms[index].0 as usize, self.rooms[index].1);
            let (sms, each) = (self.banks[first].sms, room.saturating_sub(level));
            let fuller = if room >= level { extra.min(sms) } else { 0 };
            extra -= fuller;
            if 0 < fuller && fuller < sms {
                if !self.may_split(first) {
                    self.admit_padded(stream, first, each * sms + fuller);
                    continue;
                }
                self.split(first, fuller);
                self.admit(stream, first + fuller as usize, each);
            }
            self.admit(stream, first, each + u32::from(fuller > 0));
        }
        true
    }

    /// Fills one SM after another, as happens when their room comes free at slightly different times.
    /// The fullest get as many more than the mean as chance would give them.
    fn pack_blocks(&mut self, stream: u32, sms: SmSet) {
        let (launch, banks) = (&self.launches[stream as usize], (sms & self.open).iter());
        let (footprint, mut left) = (launch.grid.footprint, launch.unplaced);
        let room = |first: usize| self.banks[first].room.holds(&footprint) * self.banks[first].sms;
        if launch.grid.cooperative && banks.clone().map(room).sum::<u32>() < left {
            return;
        }
        let usable = banks.clone().filter(|&first| room(first) > 0).map(|first| self.banks[first].sms);
        let mean = f64::from(left) / f64::from(usable.sum::<u32>().max(1));
        // A cooperative grid has waited until the first SMs were empty.
        let most = if launch.grid.cooperative {
            u32::MAX
        } else {
            (mean + *self.physics.constants.unevenness * mean.sqrt()).ceil() as u32
        };
        for mut first in banks {
            let (room, mut sms) = (self.banks[first].room.holds(&footprint).min(most), self.banks[first].sms);
            while room > 0 && sms > 0 && left > 0 {
                let each = room.min(left);
                let filled = sms.min(left / each);
                if filled < sms {
                    if !self.may_split(first) {
                        return self.admit_padded(stream, first, left);
                    }
                    self.split(first, filled);
                }
                self.admit(stream, first, each);
                (first, sms, left) = (first + filled as usize, sms - filled, left - filled * each);
            }
        }
    }

    /// Spreads the work of a launch's last `blocks` evenly over the SMs of a bank.
    fn admit_padded(&mut self, stream: u32, first: usize, blocks: u32) {
        let (bank, launch) = (&mut self.banks[first], &mut self.launches[stream as usize]);
        let each = blocks.div_ceil(bank.sms);
        let added = each * bank.sms - blocks;
        (launch.unplaced, launch.sequels) = (launch.unplaced + added, launch.sequels + added);
        // However few they are, they take as long as one does.
        let time =
            |blocks| launch.grid.cost.pace(&self.physics, blocks, launch.grid.footprint.warps).time(1.0);
        let padding = (f64::from(added) / f64::from(blocks + added)).min(1.0 - time(1) / time(each));
        bank.cohorts.push(Cohort { stream, padding, ..Cohort::default() });
        self.admit(stream, first, each);
    }

    /// Puts `each` blocks on every SM of a bank.
    #[inline(always)]
    pub(super) fn admit(&mut self, stream: u32, first: usize, each: u32) {
        if each == 0 {
            return;
        }
        let (bank, launch) = (&mut self.banks[first], &mut self.launches[stream as usize]);
        bank.room.take(&launch.grid.footprint, each);
        launch.unplaced -= each * bank.sms;
        launch.resident += each * bank.sms;
        if bank.sms == 1 {
            launch.visited.set(first, true);
        } else if launch.visited != launch.lane {
            launch.visited |= SmSet::of(first as u32..first as u32 + bank.sms);
        }
        let two_stages = launch.grid.sequel.is_some();
        match bank.cohorts.last_mut() {
            Some(last) if last.stream == stream && !(two_stages && (last.batch > 0 || last.in_sequel)) => {
                if last.batch > 0 && launch.grid.exit.gathers {
                    last.reopen(self.now);
                }
                last.blocks += each
            }
            _ => bank.cohorts.push(Cohort { stream, blocks: each, ..Cohort::default() }),
        }
        self.open.set(first, !bank.room.is_full());
        self.busy.set(first, true);
        self.touched.insert(first);
    }
}

/// Given SMs and the room on each, which together exceed `blocks`: the least room that all can be left
/// with, and the blocks that are then still to place.
#[inline]
pub(super) fn water_level(
    rooms: impl Iterator<Item = (u32, u32)> + Clone,
    deepest: u32,
    blocks: u32,
) -> (u32, u32) {
    let (mut too_low, mut level, mut placed) = (0, deepest, 0);
    while level - too_low > 1 {
        let middle = too_low.midpoint(level);
        match rooms.clone().map(|(sms, room)| sms * room.saturating_sub(middle)).sum() {
            above if above <= blocks => (level, placed) = (middle, above),
            _ => too_low = middle,
        }
    }
    (level, blocks - placed)
}
